//! The `orch init` command.

use anyhow::Result;
use clap::Args;

use crate::cli::CommandStatus;
use crate::cli::output::{self, print_line};
use crate::engine::control::event_text::EventLevel;
use crate::git::Checkout;
use crate::policy::CONFIG_PATH;
use crate::setup::{self, InitFile, RulePack};
use crate::util::text::replace_control_characters;

#[derive(Args)]
pub struct InitArgs {
    /// Rules and checks only: disable the judge, and do not write .claude/
    #[arg(long)]
    no_agents: bool,
    /// Add a rule pack; repeat the option, or separate names with commas
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    rules: Vec<RulePack>,
    /// Write a workflow that verifies every pull request
    #[arg(long, value_name = "FORGE")]
    ci: Option<setup::CiProvider>,
}

pub async fn run_init_command(
    InitArgs { no_agents, rules, ci }: InitArgs,
) -> Result<CommandStatus> {
    let checkout = Checkout::discover(&std::env::current_dir()?).await?;
    let protected_branch =
        if no_agents { None } else { setup::find_protected_trunk(&checkout).await };
    let by_pull_request = protected_branch.is_some();
    let options = setup::InitOptions { agents: !no_agents, packs: &rules, ci, by_pull_request };
    let result = setup::init_repository(&checkout.root, options)?;
    for InitFile { path, created } in &result.files {
        print_line(if *created {
            format!("{} wrote {path}", output::format_level_icon(EventLevel::Success))
        } else {
            format!("{} kept your {path}", output::format_level_icon(EventLevel::Info))
        });
    }
    if result.files[0].created {
        print_line(match &result.checks[..] {
            [] => format!(
                "{} found no test command: add a [[check]] to {CONFIG_PATH}",
                output::format_level_icon(EventLevel::Warning)
            ),
            checks => {
                format!(
                    "{} detected the check command `{}`",
                    output::format_level_icon(EventLevel::Success),
                    checks.join("`, `")
                )
            }
        });
    }
    let protection_hint = protected_branch.map(|branch| {
        let branch = replace_control_characters(&branch);
        format!("{branch} is protected: set `land = \"pr\"` under [watch], and submit your own commits as a pull request")
    });
    let pack_hints = rules.iter().filter_map(|pack| pack.format_setup_hint());
    for hint in pack_hints
        .chain(protection_hint)
        .chain(ci.iter().flat_map(|ci| ci.list_manual_steps(&checkout.root)))
    {
        print_line(format_args!("{} {hint}", output::format_level_icon(EventLevel::Warning)));
    }
    let paths: Vec<&str> = result.files.iter().map(|file| file.path).collect();
    // Many repositories ignore all of `.claude/`, which requires `git add -f`.
    let ignored = checkout
        .git
        .clone()
        .with_env("GIT_LITERAL_PATHSPECS", "0")
        .try_run_for_text(&[&["check-ignore"], &paths[..]].concat())
        .await
        // The result only selects a hint, and git rejects a path below a symbolic link.
        .unwrap_or_default();
    let add_command = ignored.map_or("git add .orch".to_owned(), |_| "git add -f .orch".to_owned());
    let other_paths = paths.iter().filter(|path| !path.starts_with(".orch/"));
    let other_paths: String = other_paths.map(|path| format!(" {path}")).collect();
    let push_suffix =
        if checkout.git.run_for_text(&["remote"]).await?.is_empty() { "" } else { " && git push" };
    let commit_command =
        format!("{add_command}{other_paths} && git commit -m \"Set up orch\"{push_suffix}");
    let steps: &[&str] = if no_agents {
        &["orch check --all", "orch hooks install", &commit_command]
    } else {
        &["orch doctor", "orch new \"What you want done\"", &commit_command, "orch watch"]
    };
    print_line(format_args!("\nNext:\n  {}", steps.join("\n  ")));
    Ok(CommandStatus::Success)
}
