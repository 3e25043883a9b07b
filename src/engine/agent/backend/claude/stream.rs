//! Parses Claude Code's event stream. The exit code and `subtype` both indicate success after some
//! failures, so neither determines the outcome.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::engine::agent::backend::BackendOutputParser;
use crate::engine::agent::backend::login::Login;
use crate::engine::agent::backend::provider_error::{self, ProviderErrorKind};
use crate::engine::agent::{AgentRunOutcome, RunTermination};
use crate::engine::workspace::CommandFailure;
use crate::model::journal::TokenUsage;
use crate::sandbox::{LivenessDeadline, ProcessExit};
use crate::util::text::to_single_line;

/// Time allowed for the client to exit after its `result` event.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

pub struct ClaudeStreamParser {
    login: Login,
    idle_timeout: Duration,
    hook_state: HookState,
    /// Number of tool calls without a result. Tool calls have their own timeout.
    pending_call_count: usize,
    /// Reset time of the rate limit, if one was reached.
    resets_at: Option<Timestamp>,
    result: Option<ResultEvent>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum HookState {
    Unknown,
    Loaded,
    Missing,
}

#[derive(Deserialize)]
struct ResultEvent {
    is_error: bool,
    #[serde(default)]
    terminal_reason: String,
    result: Option<String>,
    #[serde(default)]
    errors: Vec<Value>,
    api_error: Option<Value>,
    api_error_status: Option<u16>,
    total_cost_usd: Option<f64>,
    #[serde(default)]
    structured_output: Value,
    /// Token usage per model. Unlike `usage`, it includes subagents.
    #[serde(default, rename = "modelUsage")]
    usage_by_model: Value,
}

impl ResultEvent {
    fn sum_tokens(&self) -> Option<TokenUsage> {
        let by_model = self.usage_by_model.as_object()?.values().map(|usage| {
            let get_count = |field: &str| usage[field].as_u64().unwrap_or(0);
            let cached = get_count("cacheReadInputTokens");
            let uncached =
                get_count("inputTokens").saturating_add(get_count("cacheCreationInputTokens"));
            TokenUsage {
                input: uncached.saturating_add(cached),
                cached,
                output: get_count("outputTokens"),
            }
        });
        by_model.reduce(|mut total, model_tokens| {
            total += model_tokens;
            total
        })
    }
}

impl ClaudeStreamParser {
    pub(super) fn new(login: Login, idle_timeout: Duration) -> Self {
        Self {
            login,
            idle_timeout,
            hook_state: HookState::Unknown,
            pending_call_count: 0,
            resets_at: None,
            result: None,
        }
    }

    fn classify_result(&self, result: ResultEvent) -> RunTermination {
        let errors = result.errors.iter().filter_map(Value::as_str);
        let message = to_single_line(
            &errors.chain(result.result.as_deref()).collect::<Vec<_>>().join(" "),
            300,
        );
        let error_kind = match (&*result.terminal_reason, result.api_error_status) {
            ("completed", _) if !result.is_error => {
                return RunTermination::Replied(result.structured_output);
            }
            ("budget_exhausted", _) => return RunTermination::OutOfBudget,
            ("structured_output_retry_exhausted", _) => {
                return RunTermination::Replied(Value::Null);
            }
            ("api_error", _) if result.api_error.is_some_and(|kind| kind == "no_credential") => {
                Some(ProviderErrorKind::Authentication)
            }
            ("api_error", None) => Some(ProviderErrorKind::Outage),
            // An account without credit receives a generic HTTP 400, so the message is matched too.
            ("api_error", Some(status)) => ProviderErrorKind::from_http_status(status)
                .or_else(|| ProviderErrorKind::from_message(&message)),
            _ => None,
        };
        match error_kind {
            Some(error_kind) => error_kind.to_termination(&self.login, &message, self.resets_at),
            None => RunTermination::Failed(CommandFailure::new(format!(
                "ended with {}: {message}",
                result.terminal_reason
            ))),
        }
    }
}

impl BackendOutputParser for ClaudeStreamParser {
    fn initial_deadline(&self) -> LivenessDeadline {
        LivenessDeadline::OutputWithin(self.idle_timeout)
    }

    fn parse_line(&mut self, line: &[u8]) -> LivenessDeadline {
        let event: Value = serde_json::from_slice(line).unwrap_or_default();
        let blocks = |kind: &str| {
            let blocks = event["message"]["content"].as_array().into_iter().flatten();
            blocks.filter(|block| block["type"] == kind).count()
        };
        match (event["type"].as_str(), event["subtype"].as_str()) {
            (Some("system"), Some("hook_response"))
                if self.hook_state == HookState::Unknown && event["outcome"] == "success" =>
            {
                self.hook_state = HookState::Loaded;
            }
            (Some("system"), Some("init")) if self.hook_state != HookState::Loaded => {
                self.hook_state = HookState::Missing;
                return LivenessDeadline::ExitWithin(Duration::ZERO);
            }
            (Some("assistant"), _) => self.pending_call_count += blocks("tool_use"),
            (Some("user"), _) => {
                self.pending_call_count =
                    self.pending_call_count.saturating_sub(blocks("tool_result"))
            }
            (Some("rate_limit_event"), _) => {
                let limit = &event["rate_limit_info"];
                let reset = limit["resetsAt"].as_i64().filter(|_| limit["status"] == "rejected");
                self.resets_at = reset.and_then(|second| Timestamp::from_second(second).ok());
            }
            (Some("result"), _) => {
                self.result = serde_json::from_value(event).ok();
                return LivenessDeadline::ExitWithin(EXIT_TIMEOUT);
            }
            _ => {}
        }
        if self.pending_call_count > 0 {
            LivenessDeadline::Disabled
        } else {
            LivenessDeadline::OutputWithin(self.idle_timeout)
        }
    }

    fn into_outcome(
        mut self: Box<Self>,
        exit: ProcessExit,
        failure: Option<CommandFailure>,
    ) -> AgentRunOutcome {
        let result = self.result.take();
        let cost_usd = result.as_ref().and_then(|result| result.total_cost_usd);
        let tokens = result.as_ref().and_then(ResultEvent::sum_tokens);
        let termination = match (self.hook_state, result, failure) {
            (HookState::Missing, ..) => provider_error::build_gate_bypass_termination(&self.login),
            (HookState::Unknown, None, Some(failure)) if matches!(exit, ProcessExit::Code(_)) => {
                provider_error::classify_startup_failure(&self.login, &failure)
            }
            // When orch interrupts the client, it reports an `aborted` error; `failure` has the
            // actual cause.
            (_, Some(result), Some(failure)) if result.terminal_reason.starts_with("aborted") => {
                RunTermination::Failed(CommandFailure::new(failure.reason))
            }
            (_, Some(result), _) => self.classify_result(result),
            (_, None, Some(failure)) => RunTermination::Failed(CommandFailure::new(failure.reason)),
            (_, None, None) => {
                RunTermination::Failed(CommandFailure::new("ended without a result".to_owned()))
            }
        };
        AgentRunOutcome { termination, cost_usd, tokens }
    }
}
