//! The `orch man` command.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use fs_err as fs;

use crate::cli::{CommandStatus, output};

#[derive(Args)]
pub struct ManArgs {
    /// Write orch.1 and a page for each command into this directory [default: print orch.1]
    #[arg(value_name = "DIR")]
    output_directory: Option<PathBuf>,
}

pub fn run_man_command(ManArgs { output_directory }: ManArgs) -> Result<CommandStatus> {
    match output_directory {
        Some(output_directory) => fs::create_dir_all(&output_directory)
            .and_then(|()| {
                clap_mangen::generate_to(crate::cli::build_public_command(), &output_directory)
            })
            .with_context(|| format!("cannot write to {}", output_directory.display()))?,
        None => {
            let mut page = Vec::new();
            let command = crate::cli::build_public_command().disable_help_subcommand(true);
            clap_mangen::Man::new(command).render(&mut page)?;
            output::print_line(String::from_utf8(page)?.trim_end());
        }
    }
    Ok(CommandStatus::Success)
}
