//! Parses Claude Code tool calls. Manifest rules use Claude Code's tool names.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use serde_json::{Map, Value};

use super::payload::{HookPayload, ToolInput};
use crate::policy::gate::{ContentChange, Replacement, ToolAction, ToolCall};

impl ToolCall {
    pub fn from_claude(payload: &[u8]) -> Result<Self> {
        HookPayload::parse(payload)?.into_call(|tool, input| Ok((tool, parse_action(tool, input)?)))
    }
}

fn parse_action(tool: &str, input: &mut ToolInput<'_>) -> Result<ToolAction> {
    Ok(match tool {
        // Without `command`, `Monitor` watches a WebSocket.
        "Monitor" if !input.fields.contains_key("command") => ToolAction::Other,
        "Bash" | "Monitor" => ToolAction::Shell { command: input.require_string("command")? },
        "Read" => ToolAction::Read { path: input.require_string("file_path")?.into() },
        "Grep" | "Glob" => ToolAction::Search {
            pattern: input.require_string("pattern")?,
            paths: input.get_string("path")?.into_iter().map(PathBuf::from).collect(),
            filter: input.get_string(if tool == "Glob" { "pattern" } else { "glob" })?,
        },
        "Write" => ToolAction::from_edit(
            input.require_string("file_path")?,
            ContentChange::Write(input.require_string("content")?),
        ),
        "Edit" => ToolAction::from_edit(
            input.require_string("file_path")?,
            ContentChange::Replace(vec![parse_replacement(input)?]),
        ),
        "MultiEdit" => {
            let edits = input.fields.remove("edits").context("`edits` is missing")?;
            let edits: Vec<Map<String, Value>> =
                serde_json::from_value(edits).context("`edits` is not an array of objects")?;
            let edits =
                edits.into_iter().map(|fields| parse_replacement(&ToolInput { fields, ..*input }));
            let change = ContentChange::Replace(edits.collect::<Result<_>>()?);
            ToolAction::from_edit(input.require_string("file_path")?, change)
        }
        "NotebookEdit" => {
            let change = input
                .get_string("new_source")?
                .map_or(ContentChange::Unknown, ContentChange::Append);
            ToolAction::from_edit(input.require_string("notebook_path")?, change)
        }
        "WebFetch" => ToolAction::Fetch { url: input.require_string("url")? },
        "Agent" | "Task" => {
            let name = input.get_string("subagent_type")?;
            ToolAction::Invoke { name: name.unwrap_or_else(|| "general-purpose".to_owned()) }
        }
        "Skill" => ToolAction::Invoke { name: input.require_string("skill")? },
        "StructuredOutput" => ToolAction::Reply,
        _ => ToolAction::Other,
    })
}

fn parse_replacement(input: &ToolInput<'_>) -> Result<Replacement> {
    // Treat any `replace_all` value other than absent, null or `false` as `true`, the broader
    // change.
    let is_single =
        matches!(input.fields.get("replace_all"), None | Some(Value::Null | Value::Bool(false)));
    let old = input.require_string("old_string")?;
    let new = input.require_string("new_string")?;
    Ok(Replacement { old, new, replace_all: !is_single })
}
