//! Classifies shell commands as read-only, for clients that can read files only through a shell.

use std::path::Path;

use crate::shell::wildcard::is_listed;
use crate::shell::{self, FileAccess, Invocation, RequiredRule, ShellEffect, ShellEnvironment};

const FILE_PRINT_PROGRAMS: &str = "cat head tail nl sed";
const SEARCH_PROGRAMS: &str = "ls find grep rg wc sort cut tr diff cmp stat pwd echo printf";
const READ_ONLY_GIT_SUBCOMMANDS: &str =
    "status diff log show blame grep ls-files ls-tree cat-file rev-parse";

pub const READ_ONLY_HINT: &str =
    "this run is read-only; use only cat, sed -n, grep, rg, ls, find and git's log, show and diff";

pub fn is_read_only_effect(effect: &ShellEffect) -> bool {
    is_read_only_with_programs(effect, |invocation| match invocation.program() {
        "git" => invocation
            .arguments()
            .first()
            .and_then(|word| word.as_text())
            .is_some_and(|word| is_listed(word, READ_ONLY_GIT_SUBCOMMANDS)),
        program => is_listed(program, FILE_PRINT_PROGRAMS) || is_listed(program, SEARCH_PROGRAMS),
    })
}

/// Returns whether `command` only prints files, like the `Read` tool of other clients.
pub fn is_file_print_command(command: &str, cwd: &Path) -> bool {
    let environment = ShellEnvironment {
        cwd,
        root: cwd,
        home: None,
        temp: None,
        caches: None,
        is_directory: |_| true,
    };
    let effects = shell::analyze_command(command, environment);
    effects
        .iter()
        .any(|effect| matches!(effect, ShellEffect::File { access: FileAccess::Read, .. }))
        && effects.iter().all(|effect| {
            is_read_only_with_programs(effect, |invocation| {
                is_listed(invocation.program(), FILE_PRINT_PROGRAMS)
            })
        })
}

fn is_read_only_with_programs(
    effect: &ShellEffect,
    is_allowed_program: impl Fn(&Invocation) -> bool,
) -> bool {
    match effect {
        ShellEffect::Run(invocation) => {
            invocation.required_rule == RequiredRule::NotRequired
                || (invocation.is_system_program() && is_allowed_program(invocation))
        }
        ShellEffect::File { access, .. } => {
            matches!(access, FileAccess::Mention | FileAccess::Read)
        }
        ShellEffect::Control { .. } | ShellEffect::Redirection { .. } => true,
        ShellEffect::Unknown(_) => false,
    }
}
