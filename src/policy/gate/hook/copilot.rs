//! Parses Copilot CLI tool calls from `preToolUse` hook payloads.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use serde_json::{Value, json};

use super::patch;
use super::payload::{HookPayload, ToolInput};
use crate::policy::gate::{ContentChange, Replacement, ToolAction, ToolCall};

impl ToolCall {
    pub fn from_copilot(payload: &[u8]) -> Result<Self> {
        let mut payload = HookPayload::parse(payload)?;
        // The input of `apply_patch` is a string instead of an object.
        if payload.tool_input.is_string() {
            payload.tool_input = json!({"input": payload.tool_input});
        }
        // Only MCP tool names contain a dash, in the form `server-tool`.
        if let Some((server, tool)) = payload.tool_name.split_once('-') {
            payload.tool_name = format!("mcp__{server}__{tool}");
        }
        payload.into_call(parse_action)
    }
}

fn parse_action<'t>(tool: &'t str, input: &mut ToolInput<'_>) -> Result<(&'t str, ToolAction)> {
    let parse_path = || input.resolve_path(&input.require_string("path")?);
    let parse_search = |filter| -> Result<ToolAction> {
        let pattern = input.require_string("pattern")?;
        let filter = input.get_string(filter)?;
        Ok(ToolAction::Search { pattern, paths: parse_search_paths(input)?, filter })
    };
    Ok(match tool {
        "bash" => ("Bash", ToolAction::Shell { command: input.require_string("command")? }),
        "view" => ("Read", ToolAction::Read { path: parse_path()? }),
        // The name of this tool depends on the model.
        "grep" | "rg" => ("Grep", parse_search("glob")?),
        "glob" => ("Glob", parse_search("pattern")?),
        "create" => (
            "Write",
            ToolAction::from_edit(
                parse_path()?,
                ContentChange::Write(input.require_string("file_text")?),
            ),
        ),
        "edit" => {
            let old = input.require_string("old_str")?;
            let new = input.get_string("new_str")?;
            let replacement = Replacement { old, new: new.unwrap_or_default(), replace_all: false };
            (
                "Edit",
                ToolAction::from_edit(parse_path()?, ContentChange::Replace(vec![replacement])),
            )
        }
        "apply_patch" => ("Edit", patch::parse_patch(&input.require_string("input")?, input)?),
        "web_fetch" => ("WebFetch", ToolAction::Fetch { url: input.require_string("url")? }),
        "web_search" => ("WebSearch", ToolAction::Other),
        "task" => ("Agent", ToolAction::Invoke { name: input.require_string("agent_type")? }),
        "skill" => ("Skill", ToolAction::Invoke { name: input.require_string("skill")? }),
        "read_bash" | "stop_bash" | "list_bash" => (tool, ToolAction::ClientInternal),
        _ => (tool, ToolAction::Other),
    })
}

/// Parses the `paths` and `path` fields of a search, each of which is a string or an array.
fn parse_search_paths(input: &ToolInput<'_>) -> Result<Vec<PathBuf>> {
    let values = ["paths", "path"].into_iter().filter_map(|field| input.fields.get(field));
    let paths = values.flat_map(|value| match value {
        Value::Null => &[],
        Value::Array(paths) => &paths[..],
        path => std::slice::from_ref(path),
    });
    paths
        .map(|path| {
            input.resolve_path(path.as_str().with_context(|| {
                format!(
                    "the entry `{}` of `paths` or `path` is not a string",
                    crate::util::text::to_single_line(&path.to_string(), 80)
                )
            })?)
        })
        .collect()
}
