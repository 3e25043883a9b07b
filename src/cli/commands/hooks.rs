//! The `orch hooks` command.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use crate::cli::CommandStatus;
use crate::cli::output::{self, BOLD, DIM, apply_style, print_line};
use crate::engine::control::event_text::EventLevel;
use crate::git::Checkout;
use crate::setup::hooks::{ClaudeSettings, GitHooks, HookInstallState, HookInstaller, HookStatus};
use crate::util::text::replace_control_characters;

#[derive(Args)]
pub struct HooksArgs {
    #[command(subcommand)]
    action: HooksAction,
    /// Manage the gate hook in this agent client instead of the git hooks
    #[arg(long, global = true, value_name = "NAME")]
    client: Option<HooksClient>,
    /// Print the output as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Clone, Copy, Subcommand)]
enum HooksAction {
    /// Install orch's hooks; existing hooks continue to run
    Install,
    /// Remove orch's hooks and restore the previous ones
    Uninstall,
    /// Show whether each hook will run
    Status,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum HooksClient {
    Claude,
}

pub async fn run_hooks_command(
    HooksArgs { action, client, json }: HooksArgs,
) -> Result<CommandStatus> {
    let current_dir = std::env::current_dir()?;
    match client {
        None => run_hooks_action(&GitHooks::discover(&current_dir).await?, action, json),
        Some(HooksClient::Claude) => run_hooks_action(
            &ClaudeSettings::new(&Checkout::discover(&current_dir).await?.root),
            action,
            json,
        ),
    }
}

fn run_hooks_action(
    hooks: &impl HookInstaller,
    action: HooksAction,
    json: bool,
) -> Result<CommandStatus> {
    let files_before = hooks.read_shared_files();
    match action {
        HooksAction::Install => hooks.install()?,
        HooksAction::Uninstall => hooks.uninstall()?,
        HooksAction::Status => {}
    }
    let files_after = hooks.read_shared_files().into_iter();
    let changed_files: Vec<String> = files_after
        .filter(|(name, content)| files_before.get(name) != Some(content))
        .map(|(name, _)| name)
        .collect();
    let statuses = hooks.read_statuses()?;
    let notes = if statuses.iter().all(|s| s.state == HookInstallState::Absent) {
        vec![]
    } else {
        hooks.collect_notes()
    };
    if json {
        output::print_json(&json!({"hooks": statuses, "changed": changed_files, "notes": notes}))?;
    } else {
        statuses.iter().for_each(print_hook_status);
        if !changed_files.is_empty() {
            print_line(format_args!(
                "Changed in the checkout: {}",
                replace_control_characters(&changed_files.join(", "))
            ));
        }
        notes.iter().for_each(|note| print_line(apply_style(DIM, note)));
    }
    let all_active = statuses.iter().all(|status| status.state == HookInstallState::Active);
    Ok((all_active || !matches!(action, HooksAction::Status)).into())
}

fn print_hook_status(HookStatus { hook, state, detail }: &HookStatus) {
    let (level, label) = match state {
        HookInstallState::Active => (EventLevel::Success, "installed"),
        HookInstallState::Inactive => (EventLevel::Warning, "installed, but will not run"),
        HookInstallState::Absent => (EventLevel::Info, "not installed"),
    };
    let detail = detail
        .as_ref()
        .map_or_default(|detail| format!(": {}", replace_control_characters(detail)));
    print_line(format_args!(
        "{} {} {label}{detail}",
        output::format_level_icon(level),
        apply_style(BOLD, hook)
    ));
}
