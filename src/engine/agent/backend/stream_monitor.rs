//! Monitors the event stream of a Codex or Copilot run. Neither client reports whether its hooks
//! are loaded, so the tool calls in the stream are compared with the `GateCounters`. Neither
//! reports a cost in USD.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::config_dir::ClientConfigDir;
use super::login::Login;
use super::provider_error::{self, ProviderErrorKind};
use super::{BackendOutputParser, structured};
use crate::engine::agent::gate_server::GateCounters;
use crate::engine::agent::{AgentRunOutcome, RunTermination};
use crate::engine::workspace::CommandFailure;
use crate::model::journal::TokenUsage;
use crate::sandbox::{LivenessDeadline, ProcessExit};
use crate::util::text::to_single_line;

/// Time allowed for the client to exit after its final event.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);
/// Idle timeout after a rate limit error. Codex sleeps until the limit resets, which can take
/// hours; the run is ended and the topic blocked instead.
const RATE_LIMIT_IDLE_TIMEOUT: Duration = Duration::from_mins(2);

/// A client event, normalized across backends.
pub enum StreamEvent {
    /// The client has passed the point at which it calls the session-start hook.
    Active,
    /// A tool call started. `approved` is true if the event proves that the hook allowed the call.
    CallStarted {
        approved: bool,
    },
    CallEnded {
        approved: bool,
    },
    Message(String),
    /// An error from which the client may still recover.
    Error(ProviderError),
    Completed(Option<TokenUsage>),
    /// The run failed. With `None`, the cause is the most recent `Error`.
    Failed(Option<ProviderError>),
}

pub struct ProviderError {
    pub kind: Option<ProviderErrorKind>,
    pub message: String,
}

pub struct StreamMonitor {
    parse_event: fn(&Value) -> Option<StreamEvent>,
    login: Login,
    idle_timeout: Duration,
    gate_counters: Arc<GateCounters>,
    state: MonitorState,
    /// Number of tool calls without a result. The idle timeout is suspended while this is nonzero.
    pending_call_count: usize,
    approved_call_count: usize,
    last_message: String,
    last_error: Option<ProviderError>,
    tokens: Option<TokenUsage>,
    _config_dir: ClientConfigDir,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum MonitorState {
    Starting,
    Running,
    GateBypassed,
    Completed,
    Failed,
}

impl StreamMonitor {
    pub fn new(
        parse_event: fn(&Value) -> Option<StreamEvent>,
        login: Login,
        idle_timeout: Duration,
        gate_counters: &Arc<GateCounters>,
        config_dir: ClientConfigDir,
    ) -> Self {
        Self {
            parse_event,
            login,
            idle_timeout,
            gate_counters: Arc::clone(gate_counters),
            state: MonitorState::Starting,
            pending_call_count: 0,
            approved_call_count: 0,
            last_message: String::new(),
            last_error: None,
            tokens: None,
            _config_dir: config_dir,
        }
    }

    fn apply_event(&mut self, event: StreamEvent) -> MonitorState {
        let mut next_state = MonitorState::Running;
        let is_progress = matches!(
            event,
            StreamEvent::Active | StreamEvent::Message(_) | StreamEvent::CallStarted { .. }
        );
        self.last_error.take_if(|_| is_progress);
        match event {
            StreamEvent::Active => {}
            StreamEvent::CallStarted { approved } => {
                self.pending_call_count += 1;
                self.approved_call_count += usize::from(approved);
                // A message that precedes a tool call is not the final reply.
                self.last_message.clear();
            }
            StreamEvent::CallEnded { approved } => {
                self.pending_call_count = self.pending_call_count.saturating_sub(1);
                self.approved_call_count += usize::from(approved);
            }
            StreamEvent::Message(message) => self.last_message = message,
            StreamEvent::Completed(tokens) => {
                (self.tokens, next_state) = (tokens, MonitorState::Completed)
            }
            // Skip the gate check: a client can fail before it calls its first hook.
            StreamEvent::Error(error) => {
                self.last_error = Some(error);
                return self.state;
            }
            StreamEvent::Failed(error) => {
                self.last_error = error.or(self.last_error.take());
                return MonitorState::Failed;
            }
        }
        if self.gate_counters.is_consistent_with(self.approved_call_count) {
            next_state
        } else {
            MonitorState::GateBypassed
        }
    }
}

impl BackendOutputParser for StreamMonitor {
    fn initial_deadline(&self) -> LivenessDeadline {
        LivenessDeadline::OutputWithin(self.idle_timeout)
    }

    fn parse_line(&mut self, line: &[u8]) -> LivenessDeadline {
        if matches!(self.state, MonitorState::Starting | MonitorState::Running)
            && let Some(event) =
                (self.parse_event)(&serde_json::from_slice(line).unwrap_or_default())
        {
            self.state = self.apply_event(event);
        }
        match self.state {
            MonitorState::GateBypassed => LivenessDeadline::ExitWithin(Duration::ZERO),
            MonitorState::Completed | MonitorState::Failed => {
                LivenessDeadline::ExitWithin(EXIT_TIMEOUT)
            }
            _ if self
                .last_error
                .as_ref()
                .is_some_and(|error| error.kind == Some(ProviderErrorKind::RateLimit)) =>
            {
                LivenessDeadline::OutputWithin(self.idle_timeout.min(RATE_LIMIT_IDLE_TIMEOUT))
            }
            _ if self.pending_call_count > 0 => LivenessDeadline::Disabled,
            _ => LivenessDeadline::OutputWithin(self.idle_timeout),
        }
    }

    fn into_outcome(
        self: Box<Self>,
        exit: ProcessExit,
        failure: Option<CommandFailure>,
    ) -> AgentRunOutcome {
        let Self { state, login, last_error, last_message, tokens, .. } = *self;
        let to_failure = |reason| RunTermination::Failed(CommandFailure::new(reason));
        let termination = match (state, last_error, failure) {
            (MonitorState::GateBypassed, ..) => {
                provider_error::build_gate_bypass_termination(&login)
            }
            // A client that is terminated on timeout may still emit a successful final event.
            (_, _, Some(failure)) if exit == ProcessExit::TimedOut => to_failure(failure.reason),
            (MonitorState::Completed, ..) => {
                RunTermination::Replied(structured::parse_reply(&last_message))
            }
            (_, Some(ProviderError { kind: Some(kind), message }), _) => {
                kind.to_termination(&login, &message, None)
            }
            (MonitorState::Failed, Some(ProviderError { message, .. }), _) => {
                to_failure(format!("ended with an error: {}", to_single_line(&message, 300)))
            }
            (MonitorState::Starting, _, Some(failure)) if matches!(exit, ProcessExit::Code(_)) => {
                provider_error::classify_startup_failure(&login, &failure)
            }
            (_, _, Some(failure)) => to_failure(failure.reason),
            (_, _, None) => to_failure("ended without a result".to_owned()),
        };
        AgentRunOutcome { termination, cost_usd: None, tokens }
    }
}
