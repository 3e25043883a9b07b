//! The hook that an agent's client invokes for each tool call. During a run it only relays requests
//! to the engine, so every call of an orphaned agent is denied. Outside a run it evaluates the
//! checkout's policy.

mod claude;
mod codex;
mod copilot;
mod patch;
pub mod payload;
mod reply;

pub use reply::HookReply;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use bstr::ByteSlice as _;

use super::{ClientKind, GateDecision, GateScope, ToolCall};
use crate::git::Checkout;
use crate::policy::{CONFIG_PATH, DirectoryFiles, Policy, RULES_DIR, gate};
use crate::util::glob::Globs;
use crate::util::socket::send_request;

/// Environment variable that contains the path of the gate socket during a run.
pub const SOCKET_VARIABLE: &str = "ORCH_GATE";
pub const MAX_MESSAGE_BYTES: u64 = 32 << 20;

/// Payload of the self-test. No client sends it, and it is neither counted nor logged.
pub const PROBE_PAYLOAD: &[u8] = b"orch self-test";
/// Hook timeout configured in a run's client. Some clients allow the call when it expires.
pub const CLIENT_HOOK_TIMEOUT: Duration = Duration::from_secs(120);
/// Timeout for the engine's response, which may require a worktree snapshot.
pub const RELAY_TIMEOUT: Duration = Duration::from_secs(100);
/// Timeout outside a run. Shorter than the default hook timeout of every client.
pub const STANDALONE_TIMEOUT: Duration = Duration::from_secs(20);

/// Returns the path of the gate socket, if this process is part of a run.
pub fn find_gate_socket() -> Option<PathBuf> {
    std::env::var_os(SOCKET_VARIABLE).map(PathBuf::from)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum HookEvent {
    SessionStart,
    PreToolUse,
    PermissionRequest,
    Stop,
}

impl HookEvent {
    const ALL: [Self; 4] =
        [Self::SessionStart, Self::PreToolUse, Self::PermissionRequest, Self::Stop];

    pub fn name(self) -> &'static str {
        match self {
            Self::SessionStart => "session-start",
            Self::PreToolUse => "pre-tool-use",
            Self::PermissionRequest => "permission-request",
            Self::Stop => "stop",
        }
    }

    /// Returns the orch arguments that handle this event for `client_kind`.
    pub fn build_arguments(self, client_kind: ClientKind) -> [&'static str; 4] {
        ["hook", self.name(), "--client", client_kind.name()]
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|event| event.name() == name)
    }
}

/// How to handle a call that the manifest does not allow, outside a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum UnlistedCallMode {
    #[default]
    Deny,
    /// Defer to the client's permission prompt.
    Ask,
}

/// Returns the nearest checkout that has a policy, valid or not. Searches the ancestors of `cwd`,
/// then those of `CLAUDE_PROJECT_DIR`.
fn find_policy_root(cwd: &Path) -> Option<PathBuf> {
    let path_exists = |path: PathBuf| {
        !path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    let has_policy = |directory: &PathBuf| {
        directory.join(".git").exists()
            && [CONFIG_PATH, RULES_DIR].iter().any(|path| path_exists(directory.join(path)))
    };
    // `start` may have been deleted since the client changed into it.
    let search_ancestors = |start: &Path| {
        let canonical_path =
            start.ancestors().find_map(|directory| directory.canonicalize().ok())?;
        canonical_path.ancestors().map(Path::to_owned).find(has_policy)
    };
    search_ancestors(cwd)
        .or_else(|| search_ancestors(std::env::var_os("CLAUDE_PROJECT_DIR")?.as_ref()))
}

pub struct HookRequest<'a> {
    pub event: HookEvent,
    pub client_kind: ClientKind,
    pub payload: &'a [u8],
}

impl<'a> HookRequest<'a> {
    pub fn parse_tool_call(&self) -> Result<ToolCall> {
        self.client_kind.parse_tool_call(self.payload)
    }

    /// Evaluates the request against the checkout's policy, outside a run. Returns the hook's
    /// stdout.
    pub fn evaluate_standalone(&self, unlisted: UnlistedCallMode) -> Result<String> {
        if matches!(self.event, HookEvent::SessionStart | HookEvent::Stop) {
            return HookReply::Empty.render(self);
        }
        let call = self.parse_tool_call()?;
        let is_interactive = unlisted == UnlistedCallMode::Ask;
        let root = if is_interactive {
            find_policy_root(&call.cwd)
        } else {
            Some(Checkout::find_root(&call.cwd)?)
        };
        let Some(root) = root else { return HookReply::Empty.render(self) };
        let policy = Policy::load(&DirectoryFiles(&root))?;
        let allowed_globs = Globs::default();
        let scope =
            GateScope { is_interactive, ..GateScope::for_checkout(&policy, &root, &allowed_globs) };
        let reply = match gate::evaluate_tool_call(&scope, &call) {
            GateDecision::Ask { rule, .. } if rule == gate::DEFER_TO_CLIENT_RULE_ID => {
                HookReply::Empty
            }
            GateDecision::Ask { rule, reason } if rule != gate::UNLISTED_RULE_ID => {
                HookReply::Ask(reason)
            }
            GateDecision::Ask { reason, .. } if is_interactive => match self.client_kind {
                // Codex does not support an `ask` decision from a hook, but applies its own
                // approval policy.
                ClientKind::Codex => HookReply::Empty,
                ClientKind::Claude | ClientKind::Copilot => HookReply::Ask(reason),
            },
            decision => decision.into(),
        };
        reply.render(self)
    }

    // Wire format in both directions: one header line, then the body until end of stream.

    /// Sends the request to the engine at `socket`. Returns the hook's stdout.
    pub fn relay_to_engine(&self, socket: &Path, timeout: Duration) -> Result<String> {
        let header = format!("{} {}\n", self.event.name(), self.client_kind.name());
        let response = send_request(socket, &[header.as_bytes(), self.payload].concat(), timeout)
            .with_context(|| {
            format!(
                "the engine that started this run does not respond on the socket {} (timeout {}); end this run",
                socket.display(), humantime::format_duration(timeout)
            )
        })?;
        match response.split_once('\n') {
            Some((length, text)) if length.parse() == Ok(text.len()) => Ok(text.to_owned()),
            Some(("error", message)) => bail!("{message}"),
            _ => bail!(
                "the engine's response was truncated after {} bytes; retry the call",
                response.len()
            ),
        }
    }

    pub fn decode_request(message: &'a [u8]) -> Option<Self> {
        let (header, payload) = message.split_once_str("\n")?;
        let (event, client_kind) = header.to_str().ok()?.split_once(' ')?;
        let client_kind =
            ClientKind::ALL.into_iter().find(|candidate| candidate.name() == client_kind)?;
        Some(Self { event: HookEvent::from_name(event)?, client_kind, payload })
    }

    pub fn encode_response(&self, reply: Result<HookReply>) -> Vec<u8> {
        match reply.and_then(|reply| reply.render(self)) {
            Ok(text) => format!("{}\n{text}", text.len()).into(),
            Err(error) => format!("error\n{error:#}").into(),
        }
    }
}
