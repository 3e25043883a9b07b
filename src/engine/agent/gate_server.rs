//! The engine side of the gate. The policy, counters and call log are kept in the engine process,
//! where the agent cannot modify them; the hook only relays requests.

use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use anyhow::{Context as _, Result};
use fs_err::File;
use tokio_util::sync::CancellationToken;

use super::shell_wrapper::ShellWrapper;
use super::socket::{PendingConnection, RequestSocket};
use super::spiral::{SpiralAlert, SpiralMonitor};
use super::{RunSpec, ToolCallRecord};
use crate::git::TreeId;
use crate::model::journal::SPIRAL_RULE_ID;
use crate::model::topic::TodoAction;
use crate::policy::Severity;
use crate::policy::gate::hook::{self, HookEvent, HookReply, HookRequest};
use crate::policy::gate::{self, GateDecision, GateScope, ToolCall};
use crate::util::blocking::run_blocking;

/// Maximum number of times that an agent's stop is blocked. Verification rejects any remaining
/// violations.
const MAX_BLOCKED_STOPS: u32 = 2;

/// Counts a client's hook requests, for comparison with the tool calls in its event stream.
#[derive(Default)]
pub struct GateCounters {
    session_started: AtomicBool,
    allowed_call_count: AtomicUsize,
}

impl GateCounters {
    /// Returns whether the session-start hook ran and the gate allowed at least `call_count` calls.
    pub fn is_consistent_with(&self, call_count: usize) -> bool {
        self.session_started.load(Relaxed) && call_count <= self.allowed_call_count.load(Relaxed)
    }
}

pub struct GateServer<'a> {
    pub counters: Arc<GateCounters>,
    /// Wrapper that each allowed command is rewritten to use, for clients without a shell prefix
    /// setting.
    pub shell: Option<ShellWrapper>,
    run_spec: &'a RunSpec<'a>,
    socket: RequestSocket,
    temp_dir: PathBuf,
    /// Toolchain cache directory. `None` without the sandbox, since the caches are then not
    /// relocated.
    cache_dir: Option<PathBuf>,
    call_log: File,
    start_tree: TreeId,
    spiral_monitor: Option<SpiralMonitor>,
    blocked_stop_count: u32,
    cancel_token: &'a CancellationToken,
    abort_reason: Option<String>,
}

impl<'a> GateServer<'a> {
    /// Binds the gate socket. The server cancels `cancel_token` to abort the run.
    pub fn bind(run_spec: &'a RunSpec<'a>, cancel_token: &'a CancellationToken) -> Result<Self> {
        let RunSpec { workspace, settings, input, .. } = run_spec;
        let spiral_monitor = input
            .identity
            .role
            .can_edit_files()
            .then(|| SpiralMonitor::new(settings.spiral, workspace));
        let is_sandboxed = workspace.base.policy.config.workspace.sandbox;
        Ok(Self {
            counters: Arc::default(),
            shell: None,
            run_spec,
            socket: RequestSocket::bind(
                workspace.private_dir().join("gate"),
                hook::MAX_MESSAGE_BYTES,
            )?,
            temp_dir: workspace.get_temp_dir(),
            cache_dir: is_sandboxed.then(|| workspace.get_cache_dir()),
            call_log: File::create(run_spec.log_path.with_extension("calls.jsonl"))?,
            start_tree: workspace.current_tree(),
            spiral_monitor: spiral_monitor.transpose()?,
            blocked_stop_count: 0,
            cancel_token,
            abort_reason: None,
        })
    }

    pub fn socket(&self) -> &Path {
        self.socket.path()
    }

    /// Returns the reason if the gate aborted the run.
    pub fn into_abort_reason(self) -> Option<String> {
        self.abort_reason
    }

    pub async fn serve(&mut self) -> ! {
        loop {
            let (message, connection) = self.socket.accept_request().await;
            // The hook denies the call if it receives no response.
            if let Err(error) = self.handle_request(&message, connection).await {
                tracing::debug!("cannot respond to a hook request: {error:#}");
            }
        }
    }

    async fn handle_request(
        &mut self,
        message: &[u8],
        connection: PendingConnection,
    ) -> Result<()> {
        let request = HookRequest::decode_request(message).with_context(|| {
            format!(
                "cannot decode the hook request ({} bytes); it may be from another version of orch",
                message.len()
            )
        })?;
        let reply = match request.event {
            HookEvent::SessionStart => {
                self.counters.session_started.store(true, Relaxed);
                Ok(HookReply::Empty)
            }
            HookEvent::PreToolUse if request.payload == hook::PROBE_PAYLOAD => {
                Ok(HookReply::create_probe_denial())
            }
            HookEvent::PreToolUse => self.handle_pre_tool_use(&request).await,
            // The call was already counted in its `PreToolUse` request.
            HookEvent::PermissionRequest => {
                request.parse_tool_call().map(|call| HookReply::from(self.evaluate_call(&call)))
            }
            HookEvent::Stop => self
                .find_stop_blocker()
                .await
                .map(|reason| reason.map_or(HookReply::Empty, HookReply::BlockStop)),
        };
        let send_result = connection.send_response(&request.encode_response(reply)).await;
        if self.abort_reason.is_some() {
            self.cancel_token.cancel();
        }
        send_result
    }

    fn evaluate_call(&self, call: &ToolCall) -> GateDecision {
        let RunSpec { workspace, allowed_globs, input, .. } = self.run_spec;
        let is_exempt =
            matches!(call.action, gate::ToolAction::Reply | gate::ToolAction::ClientInternal);
        if !input.identity.role.has_tools() && !is_exempt {
            let reason = format!(
                "You have no tools in the {} role. Answer from the prompt alone.",
                input.identity.role
            );
            return GateDecision::Deny { rule: "no-tools".to_owned(), reason };
        }
        let scope = GateScope {
            policy: &workspace.base.policy,
            root: workspace.root(),
            may_change: allowed_globs,
            read_only: !input.identity.role.can_edit_files(),
            temp_directory: Some(&self.temp_dir),
            caches: self.cache_dir.as_deref(),
            is_interactive: false,
        };
        run_blocking(|| gate::evaluate_tool_call(&scope, call))
    }

    async fn handle_pre_tool_use(&mut self, request: &HookRequest<'_>) -> Result<HookReply> {
        let call = request.parse_tool_call()?;
        let mut decision = self.evaluate_call(&call);
        // A structured reply ends the run regardless of the Stop hook, so it must be blocked here.
        if matches!(call.action, gate::ToolAction::Reply)
            && let Some(reason) = self.find_stop_blocker().await?
        {
            decision = GateDecision::Deny { rule: "unfinished".to_owned(), reason };
        }
        let is_allowed = matches!(decision, GateDecision::Allow { .. });
        let alert = match &mut self.spiral_monitor {
            Some(monitor) => {
                monitor.record_call(call.classify(), is_allowed, self.run_spec.workspace).await?
            }
            None => None,
        };
        let mut note = None;
        match alert {
            Some(SpiralAlert::Warn { calls, limit }) => {
                note = Some(format!(
                    "orch: that is {calls} searches or commands in a row with no edit, and at {limit} \
                     this run ends. Make your planned edit now, or finish and report \
                     the blocker."
                ));
            }
            Some(SpiralAlert::Stop { calls }) => {
                self.abort_reason = Some(format!(
                    "was stopped after {calls} searches or commands in a row with no edit"
                ));
            }
            None => {}
        }
        if let Some(abort_reason) = &self.abort_reason {
            decision = GateDecision::Deny {
                rule: SPIRAL_RULE_ID.to_owned(),
                reason: format!("This run {abort_reason}."),
            };
        }

        let denial = match &decision {
            GateDecision::Allow { .. } => None,
            GateDecision::Ask { rule, reason } | GateDecision::Deny { rule, reason } => {
                Some((rule.clone(), reason.clone()))
            }
        };
        let wrapped_command = match (&call.action, &self.shell) {
            (gate::ToolAction::Shell { command }, Some(shell)) => Some(shell.wrap(command)?),
            _ => None,
        };
        let paths = call.list_referenced_paths(self.run_spec.workspace.root());
        let call = ToolCallRecord {
            tool: call.tool().to_owned(),
            summary: call.format_summary(),
            denial,
            paths,
        };
        self.call_log.write_all((serde_json::to_string(&call)? + "\n").as_bytes())?;
        let notes = note.into_iter().chain(self.run_spec.observer.handle_tool_call(&call));
        let note = notes.reduce(|left, right| format!("{left}\n\n{right}"));
        self.counters.allowed_call_count.fetch_add(usize::from(call.denial.is_none()), Relaxed);
        Ok(HookReply::from(decision).with_note(note).with_command(wrapped_command))
    }

    /// Returns the reason to block the agent's stop: unread messages or rule violations. Continuing
    /// with the agent's current context costs less than a repair round.
    async fn find_stop_blocker(&mut self) -> Result<Option<String>> {
        let RunSpec { workspace, allowed_globs, input, .. } = self.run_spec;
        if let Some(message_text) = self.run_spec.observer.take_unread_messages() {
            return Ok(Some(format!(
                "{message_text}\n\nTake that into account, then finish again."
            )));
        }
        if !input.identity.role.can_edit_files() || self.blocked_stop_count >= MAX_BLOCKED_STOPS {
            return Ok(None);
        }
        let tree = workspace.take_snapshot().await?.tree;
        let changes = workspace.store().diff_trees(self.start_tree, tree)?;
        let is_repair =
            input.todo.is_some_and(|todo| matches!(todo.action, TodoAction::Repair { .. }));
        let mut violations = workspace.base.evaluate_tree(tree, allowed_globs)?;
        violations.retain(|violation| {
            changes.iter().any(|change| change.path == violation.path)
                || (is_repair && violation.severity == Severity::Denied)
        });
        if violations.is_empty() {
            return Ok(None);
        }
        self.blocked_stop_count += 1;
        self.run_spec.observer.handle_stop_blocked(&violations);
        let violation_lines: Vec<String> =
            violations.iter().take(20).map(|violation| format!("- {violation}")).collect();
        Ok(Some(format!(
            "orch cannot land your changes as they are:\n{}\nFix these violations, then finish again. If the \
             task requires one of them, keep that change and report it as a concern.",
            violation_lines.join("\n")
        )))
    }
}
