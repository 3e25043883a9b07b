//! The `orch completions` command.

use anyhow::Result;
use clap::Args;
use clap_complete::Shell;

use crate::cli::{CommandStatus, output};

#[derive(Args)]
pub struct CompletionsArgs {
    /// The shell to generate completions for
    shell: Shell,
}

pub fn run_completions_command(
    CompletionsArgs { shell }: CompletionsArgs,
) -> Result<CommandStatus> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::cli::build_public_command(), "orch", &mut script);
    output::print_line(String::from_utf8(script)?.trim_end());
    Ok(CommandStatus::Success)
}
