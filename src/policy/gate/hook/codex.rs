//! Parses Codex CLI tool calls.

use anyhow::Result;

use super::patch;
use super::payload::{HookPayload, ToolInput};
use crate::policy::gate::{ToolAction, ToolCall};

impl ToolCall {
    pub fn from_codex(payload: &[u8]) -> Result<Self> {
        Ok(Self { reads_via_shell: true, ..HookPayload::parse(payload)?.into_call(parse_action)? })
    }
}

fn parse_action<'t>(tool: &'t str, input: &mut ToolInput<'_>) -> Result<(&'t str, ToolAction)> {
    Ok(match tool {
        "Bash" => (tool, ToolAction::Shell { command: input.require_string("command")? }),
        "apply_patch" => ("Edit", patch::parse_patch(&input.require_string("command")?, input)?),
        "view_image" => {
            ("Read", ToolAction::Read { path: input.resolve_path(&input.require_string("path")?)? })
        }
        "update_plan" => (tool, ToolAction::ClientInternal),
        _ => (tool, ToolAction::Other),
    })
}
