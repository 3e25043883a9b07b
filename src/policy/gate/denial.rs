//! The rule and reason for denying a tool call.

use std::fmt::Display;

pub type GateResult<T = ()> = Result<T, Denial>;

pub struct Denial {
    pub rule: String,
    pub reason: String,
}

impl Denial {
    pub fn new(rule: impl Display, reason: impl Display) -> Self {
        Self { rule: rule.to_string(), reason: reason.to_string() }
    }

    pub fn with_reason(self, reason: impl Display) -> Self {
        Self { reason: reason.to_string(), ..self }
    }

    /// Creates a denial for a call that cannot be evaluated statically.
    pub fn from_analysis_failure(reason: impl Display) -> Self {
        Self::new("unknowable", reason)
    }
}
