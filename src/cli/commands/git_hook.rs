//! The git hook handlers of `orch hook`. They print nothing if there are no violations.

use std::io::Read as _;

use anyhow::Result;
use clap::Subcommand;

use crate::cli::{CommandStatus, diagnostics, output};
use crate::engine::rule_check;
use crate::git::UserRepo;

#[derive(Subcommand)]
pub enum GitEvent {
    /// Check the staged changes
    PreCommit,
    /// Check each commit that is about to be pushed
    PrePush {
        /// The remote's name and URL, as passed by git
        #[arg(allow_hyphen_values = true)]
        remote: Vec<std::ffi::OsString>,
    },
    /// Check each commit that this server is receiving
    PreReceive,
    /// Notify the daemon if the trunk ref was updated
    ReferenceTransaction {
        /// The state of the reference transaction
        state: String,
    },
}

pub fn run_git_hook_command(event: GitEvent) -> Result<CommandStatus> {
    let (report, hint) = match event {
        GitEvent::PreCommit => (
            rule_check::run_pre_commit_hook(UserRepo::open_current_checkout()?)?,
            "fix the files and `git add` them",
        ),
        GitEvent::PrePush { .. } => (
            rule_check::run_pre_push_hook(&UserRepo::open_current_checkout()?, &read_stdin()?)?,
            REWRITE_COMMITS_HINT,
        ),
        GitEvent::PreReceive => (
            rule_check::run_pre_receive_hook(&UserRepo::open_server_repo()?, &read_stdin()?)?,
            REWRITE_COMMITS_HINT,
        ),
        GitEvent::ReferenceTransaction { state } => {
            // Ignore errors: a failure here could abort git's transaction, while a missed wakeup
            // only delays the daemon.
            if state == "committed" {
                read_stdin()
                    .and_then(|input| {
                        rule_check::notify_daemons(&UserRepo::open_current_checkout()?, &input)
                    })
                    .ok();
            }
            return Ok(CommandStatus::Success);
        }
    };
    diagnostics::render_diagnostics(&report).into_iter().for_each(output::print_status);
    if !report.findings.is_empty() {
        output::print_status(format_args!("{} {hint}", output::apply_style(output::BOLD, "hint:")));
    }
    report.errors.iter().for_each(output::print_error);
    Ok(report.verdict().into())
}

const REWRITE_COMMITS_HINT: &str =
    "rewrite the commits with `git commit --amend` or `git rebase -i`";

/// Reads stdin with lossy decoding, since ref names need not be UTF-8.
fn read_stdin() -> Result<String> {
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy_owned(bytes))
}
