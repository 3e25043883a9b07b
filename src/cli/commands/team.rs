//! The `orch team` command.

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::cli::{CommandStatus, output};
use crate::git::Checkout;
use crate::model::team::Roster;
use crate::policy::DirectoryFiles;
use crate::util::text::replace_control_characters;

#[derive(Args)]
pub struct TeamArgs {
    /// Print the output as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run_team_command(TeamArgs { json }: TeamArgs) -> Result<CommandStatus> {
    let roster =
        Roster::load(&DirectoryFiles(&Checkout::discover(&std::env::current_dir()?).await?.root))?;
    if json {
        output::print_json(&json!({"personas": roster.personas, "people": roster.people}))?;
    } else {
        output::print_line(replace_control_characters(&roster.format_members().join("\n")));
    }
    Ok(CommandStatus::Success)
}
