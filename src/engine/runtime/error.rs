//! The error type of a step.

use jiff::Timestamp;

#[derive(Debug)]
pub enum StepError {
    /// orch is shutting down, or the topic was cancelled or edited.
    Cancelled,
    /// The cause is external to the topic. The step is retried without consuming a round.
    Blocked {
        reason: String,
        until: Option<Timestamp>,
    },
    Failed(String),
}

impl std::fmt::Display for StepError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cancelled => f.write_str("stopped"),
            Self::Blocked { reason, .. } | Self::Failed(reason) => f.write_str(reason),
        }
    }
}

/// System, git and remote errors are external to the topic, so they block it instead of failing it.
impl From<anyhow::Error> for StepError {
    fn from(error: anyhow::Error) -> Self {
        Self::Blocked { reason: format!("{error:#}"), until: None }
    }
}
