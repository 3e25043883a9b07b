//! The `orch why` command.

use anyhow::Result;
use clap::Args;

use super::log::{print_log_entries, serialize_events};
use crate::cli::output::{self, BOLD, apply_style, print_line};
use crate::cli::{CommandStatus, TrunkArgs};
use crate::engine::control::event_text::EventLevel;
use crate::util::text::replace_control_characters;

#[derive(Args)]
pub struct WhyArgs {
    /// Any git revision that resolves to a commit
    commit: String,
    /// Print the output as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    trunk: TrunkArgs,
}

pub async fn run_why_command(WhyArgs { commit, json, trunk }: WhyArgs) -> Result<CommandStatus> {
    let Some(provenance) = trunk.open_control().await?.find_provenance(&commit).await? else {
        output::print_status(format_args!(
            "orch did not create {commit}: it has no Orch-Topic trailer."
        ));
        return Ok(CommandStatus::Failure);
    };
    if json {
        let mut output = serde_json::to_value(&provenance)?;
        output["events"] = serialize_events(&provenance.entries)?.into();
        return output::print_json(&output).map(|()| provenance.verified.into());
    }
    print_line(format_args!(
        "{} {}",
        apply_style(BOLD, provenance.commit.to_short_hex()),
        replace_control_characters(&provenance.title)
    ));
    print_line(format_args!(
        "Milestone {} of the topic {}",
        provenance.milestone,
        apply_style(BOLD, &provenance.topic)
    ));
    let tree = provenance.verified_tree.to_short_hex();
    print_line(if provenance.verified {
        format!(
            "{} Its tree is {tree}, which matches the verified tree in its trailer",
            output::format_level_icon(EventLevel::Success)
        )
    } else {
        format!(
            "{} The commit was modified after verification: the verified tree is {tree}",
            output::format_level_icon(EventLevel::Failure)
        )
    });
    if let Some(topic_text) = &provenance.topic_text {
        print_line(format_args!(
            "\n{}",
            replace_control_characters(textwrap::indent(topic_text.trim(), "  > ").as_str())
        ));
    }
    print_line("");
    print_log_entries(&provenance.entries);
    Ok(provenance.verified.into())
}
