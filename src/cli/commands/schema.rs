//! The `orch schema` command.

use anyhow::Result;
use clap::Args;

use crate::cli::{CommandStatus, output};
use crate::policy::schema::SchemaKind;

#[derive(Args)]
pub struct SchemaArgs {
    /// The kind of file
    file: SchemaKind,
}

pub fn run_schema_command(SchemaArgs { file }: SchemaArgs) -> Result<CommandStatus> {
    output::print_json(&file.generate_schema())?;
    Ok(CommandStatus::Success)
}
