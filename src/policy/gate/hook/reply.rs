//! Serializes a hook reply in each client's format. A client treats an unrecognized format as no
//! reply, and may then run the call.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{HookEvent, HookRequest};
use crate::policy::gate::{ClientKind, GateDecision, HookPayload};

#[derive(Debug)]
pub enum HookReply {
    Empty,
    Allow {
        /// Additional context for the model.
        note: Option<String>,
        /// Replacement for the requested command.
        command: Option<String>,
    },
    Ask(String),
    Deny(String),
    /// Rejects the agent's attempt to stop, with the reason.
    BlockStop(String),
}

/// Maps `Ask` to `Deny`, for non-interactive runs.
impl From<GateDecision> for HookReply {
    fn from(decision: GateDecision) -> Self {
        match decision {
            GateDecision::Allow { .. } => Self::Allow { note: None, command: None },
            GateDecision::Ask { reason, .. } | GateDecision::Deny { reason, .. } => {
                Self::Deny(reason)
            }
        }
    }
}

impl HookReply {
    pub fn create_probe_denial() -> Self {
        Self::Deny("this is a self-test".to_owned())
    }

    pub fn with_note(self, note: Option<String>) -> Self {
        match (self, note) {
            (Self::Allow { command, .. }, note) => Self::Allow { note, command },
            (Self::Deny(reason), Some(note)) => Self::Deny(format!("{reason}\n{note}")),
            (reply, _) => reply,
        }
    }

    pub fn with_command(self, command: Option<String>) -> Self {
        match self {
            Self::Allow { note, .. } => Self::Allow { note, command },
            reply => reply,
        }
    }

    pub fn render(self, request: &HookRequest<'_>) -> Result<String> {
        let is_codex = request.client_kind == ClientKind::Codex;
        let build_decision = |decision: &str, reason: String| json!({"permissionDecision": decision, "permissionDecisionReason": reason});
        let fields = match self {
            Self::Empty => return Ok(String::new()),
            Self::BlockStop(reason) => {
                return Ok(format!("{}\n", json!({"decision": "block", "reason": reason})));
            }
            // Codex treats `ask` as a hook failure, and also `allow` unless it includes
            // `updatedInput`.
            Self::Allow { note: None, command: None } if is_codex => return Ok(String::new()),
            Self::Allow { note, command: None } if is_codex => json!({"additionalContext": note}),
            Self::Allow { note, command } => build_allow_fields(note, command, request)?,
            Self::Ask(reason) if !is_codex => build_decision("ask", reason),
            Self::Ask(reason) | Self::Deny(reason) => build_decision("deny", reason),
        };
        Ok(format!("{}\n", wrap_in_envelope(fields, request)?))
    }
}

fn build_allow_fields(
    note: Option<String>,
    command: Option<String>,
    request: &HookRequest<'_>,
) -> Result<Value> {
    let mut fields = json!({"permissionDecision": "allow"});
    if let Some(note) = note {
        fields["additionalContext"] = note.into();
    }
    if let Some(command) = command {
        let mut input = HookPayload::parse(request.payload)?.tool_input;
        input["command"] = command.into();
        let is_copilot = request.client_kind == ClientKind::Copilot;
        fields[if is_copilot { "modifiedArgs" } else { "updatedInput" }] = input;
    }
    Ok(fields)
}

fn wrap_in_envelope(mut fields: Value, request: &HookRequest<'_>) -> Result<Value> {
    match (request.event, request.client_kind) {
        (HookEvent::PermissionRequest, ClientKind::Claude) => {
            let decision = match fields["permissionDecision"].as_str() {
                Some("allow") => json!({"behavior": "allow"}),
                _ => json!({"behavior": "deny", "message": fields["permissionDecisionReason"]}),
            };
            fields = json!({"hookEventName": "PermissionRequest", "decision": decision});
        }
        (HookEvent::PermissionRequest, _) => {
            bail!(
                "only Claude Code supports the permission-request hook; use pre-tool-use for the client `{}`",
                request.client_kind.name()
            )
        }
        (_, ClientKind::Copilot) => return Ok(fields),
        (_, ClientKind::Claude | ClientKind::Codex) => {
            fields["hookEventName"] = "PreToolUse".into()
        }
    }
    Ok(json!({"hookSpecificOutput": fields}))
}
