//! Hook payload parsing shared by all clients. Client-specific tools are parsed in each client's
//! module.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::policy::gate::call::SKILL_TOOL;
use crate::policy::gate::{ToolAction, ToolCall};
use crate::shell::normalize_path_lexically;

/// The input fields that specify a tool's target. Rules match them through the tool's specifier,
/// not as `field:value`.
const TARGET_FIELDS: [&str; 6] = ["command", "file_path", "path", "paths", "notebook_path", "url"];

/// The agent client whose payload and reply formats a hook uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ClientKind {
    #[default]
    Claude,
    Codex,
    Copilot,
}

impl ClientKind {
    pub const ALL: [Self; 3] = [Self::Claude, Self::Codex, Self::Copilot];

    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Copilot => "copilot",
        }
    }

    /// Parses the `payload` of a pre-tool-use hook.
    pub fn parse_tool_call(self, payload: &[u8]) -> Result<ToolCall> {
        match self {
            Self::Claude => ToolCall::from_claude(payload),
            Self::Codex => ToolCall::from_codex(payload),
            Self::Copilot => ToolCall::from_copilot(payload),
        }
    }
}

impl ToolCall {
    pub const MAX_PAYLOAD_BYTES: usize = 8 << 20;
}

#[derive(Deserialize)]
pub struct HookPayload {
    cwd: PathBuf,
    #[serde(alias = "toolName")]
    pub tool_name: String,
    #[serde(alias = "toolArgs")]
    pub tool_input: Value,
}

impl HookPayload {
    pub fn parse(payload: &[u8]) -> Result<Self> {
        ensure!(
            payload.len() <= ToolCall::MAX_PAYLOAD_BYTES,
            "the tool call is over {1} MiB ({0} bytes); split it into smaller calls",
            payload.len(),
            ToolCall::MAX_PAYLOAD_BYTES >> 20
        );
        let payload: Self = serde_json::from_slice(payload).with_context(|| {
            format!("the input is not a hook payload ({} bytes)", payload.len())
        })?;
        ensure!(
            payload.cwd.is_absolute(),
            "the payload's `cwd` is not an absolute path: {}",
            payload.cwd.display()
        );
        Ok(payload)
    }

    /// Converts the payload to a [`ToolCall`]. `parse` receives the client's tool name and returns
    /// the manifest's tool name and the action.
    pub fn into_call(
        self,
        parse: impl for<'t> FnOnce(&'t str, &mut ToolInput<'_>) -> Result<(&'t str, ToolAction)>,
    ) -> Result<ToolCall> {
        let Self { cwd, tool_name, tool_input } = self;
        let error_context = || format!("cannot parse the `{tool_name}` tool call");
        let fields = match tool_input {
            Value::Object(fields) => fields,
            value => anyhow::bail!(
                "{}: `tool_input` is not a JSON object, got `{}`",
                error_context(),
                crate::util::text::to_single_line(&value.to_string(), 80)
            ),
        };
        let mut input = ToolInput { cwd: &cwd, fields };
        let parse = match &*tool_name {
            SKILL_TOOL => {
                input.require_string("name").map(|name| (SKILL_TOOL, ToolAction::Invoke { name }))
            }
            tool => parse(tool, &mut input),
        };
        let (tool, action) = parse.with_context(error_context)?;
        let has_target =
            TARGET_FIELDS.iter().any(|name| *name != "url" && input.fields.contains_key(*name));
        let fields = input.into_scalar_fields();
        Ok(ToolCall {
            cwd,
            action,
            tool: tool.to_owned(),
            fields,
            has_target,
            reads_via_shell: false,
        })
    }
}

pub struct ToolInput<'a> {
    pub cwd: &'a Path,
    pub fields: Map<String, Value>,
}

impl ToolInput<'_> {
    pub fn require_string(&self, field: &str) -> Result<String> {
        self.get_string(field)?.with_context(|| format!("`{field}` is missing"))
    }

    pub fn get_string(&self, field: &str) -> Result<Option<String>> {
        let Some(value) = self.fields.get(field).filter(|value| !value.is_null()) else {
            return Ok(None);
        };
        Ok(Some(
            value
                .as_str()
                .with_context(|| {
                    format!(
                        "`{field}` is not a string, got `{}`",
                        crate::util::text::to_single_line(&value.to_string(), 80)
                    )
                })?
                .to_owned(),
        ))
    }

    /// Makes the model-supplied `path` absolute as clients do: `..` is normalised lexically, before
    /// any symlink is resolved.
    pub fn resolve_path(&self, path: &str) -> Result<PathBuf> {
        // Reject `~`: some tools expand it to the home directory and others treat it as a file
        // name.
        ensure!(
            !Path::new(path).starts_with("~"),
            "`{path}` starts with `~`; use an absolute path"
        );
        Ok(normalize_path_lexically(&self.cwd.join(path)))
    }

    fn into_scalar_fields(self) -> Vec<(String, String)> {
        let other_fields =
            self.fields.into_iter().filter(|(name, _)| !TARGET_FIELDS.contains(&&**name));
        let scalars = other_fields.filter_map(|(name, value)| match value {
            Value::String(text) => Some((name, text)),
            Value::Bool(_) | Value::Number(_) => Some((name, value.to_string())),
            Value::Null | Value::Array(_) | Value::Object(_) => None,
        });
        scalars.collect()
    }
}
