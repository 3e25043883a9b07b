//! The inputs and outcomes of one agent run.

use std::path::Path;

use jiff::Timestamp;
use serde_json::Value;

use super::{AgentIdentity, GateObserver};
use crate::engine::workspace::{CommandFailure, Workspace};
use crate::model::journal::TokenUsage;
use crate::model::topic::Todo;
use crate::policy::AgentSettings;
use crate::util::glob::Globs;
use crate::util::text::HintedError;

pub struct RunInput<'a> {
    pub identity: AgentIdentity<'a>,
    pub todo: Option<&'a Todo>,
    pub prompt: &'a str,
    pub schema: Value,
}

pub struct RunSpec<'a> {
    pub input: RunInput<'a>,
    pub settings: &'a AgentSettings,
    pub workspace: &'a Workspace,
    pub topic: &'a str,
    pub allowed_globs: &'a Globs,
    pub budget_usd: f64,
    /// Path of the transcript. The prompt and the call log are written to the same directory.
    pub log_path: &'a Path,
    pub observer: &'a dyn GateObserver,
}

pub struct AgentRunOutcome {
    pub termination: RunTermination,
    /// `None` means that the cost is unknown, not zero.
    pub cost_usd: Option<f64>,
    pub tokens: Option<TokenUsage>,
}

impl AgentRunOutcome {
    /// Returns the outcome of a run that failed to start with `error`.
    pub(super) fn from_startup_error(error: &anyhow::Error) -> Self {
        let mut hint = None;
        let mut messages = Vec::new();
        for cause in error.chain() {
            let hinted_error = cause.downcast_ref::<HintedError>();
            messages.push(
                hinted_error.map_or_else(|| cause.to_string(), |error| error.message.clone()),
            );
            hint = hint.or_else(|| hinted_error.map(|error| error.hint.clone()));
        }
        let termination =
            RunTermination::Unavailable { reason: messages.join(": "), hint, until: None };
        Self { termination, cost_usd: None, tokens: None }
    }
}

#[derive(Debug)]
pub enum RunTermination {
    Replied(Value),
    Failed(CommandFailure),
    /// The backend is not installed, not authenticated, rate limited or unreachable.
    Unavailable {
        reason: String,
        /// The action that makes the backend available, if one is known.
        hint: Option<String>,
        until: Option<Timestamp>,
    },
    Stalled,
    OutOfBudget,
    Cancelled,
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn takes_startup_hint_from_error_type() {
        for (error, expected_reason, expected_hint) in [
            (
                anyhow!(HintedError::new("a; b", "c; d")).context("start"),
                "start: a; b",
                Some("c; d"),
            ),
            (anyhow!("a; b"), "a; b", None),
        ] {
            let termination = AgentRunOutcome::from_startup_error(&error).termination;
            let RunTermination::Unavailable { reason, hint, .. } = termination else {
                panic!("expected `Unavailable`, got {termination:?}")
            };
            assert_eq!((&*reason, hint.as_deref()), (expected_reason, expected_hint));
        }
    }
}
