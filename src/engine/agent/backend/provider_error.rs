//! Classifies the errors that make a backend unavailable, and provides a hint for each. They are
//! not agent failures, so they do not count toward a topic's attempt limit.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;

use super::login::Login;
use crate::engine::agent::RunTermination;
use crate::engine::workspace::CommandFailure;
use crate::util::text::to_single_line;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProviderErrorKind {
    Authentication,
    RateLimit,
    ModelNotFound,
    Outage,
}

/// `|`-separated substrings that classify an error message without an HTTP status. The first match
/// applies.
const ERROR_PATTERNS: [(ProviderErrorKind, &str); 4] = [
    (
        ProviderErrorKind::RateLimit,
        "usage limit|rate limit|quota|out of credits|credit balance|spend cap",
    ),
    (ProviderErrorKind::Authentication, "authenticat|sign in again|missing environment variable"),
    (
        ProviderErrorKind::ModelNotFound,
        "model_not_found|model is not supported|--model flag is not available",
    ),
    (
        ProviderErrorKind::Outage,
        "high demand|at capacity|overloaded|disconnected|connection|could not connect|timed out",
    ),
];

impl ProviderErrorKind {
    pub fn from_http_status(status: u16) -> Option<Self> {
        match status {
            401..=403 => Some(Self::Authentication),
            404 => Some(Self::ModelNotFound),
            429 => Some(Self::RateLimit),
            408 | 500.. => Some(Self::Outage),
            _ => None,
        }
    }

    pub fn from_message(message: &str) -> Option<Self> {
        static STATUS_REGEX: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("status:? ([0-9]{3})").expect("the pattern is valid"));
        let message = message.to_lowercase();
        let status = STATUS_REGEX.captures(&message).and_then(|captures| captures[1].parse().ok());
        status.and_then(Self::from_http_status).or_else(|| {
            let matches_any =
                |patterns: &str| patterns.split('|').any(|pattern| message.contains(pattern));
            ERROR_PATTERNS
                .into_iter()
                .find(|(_, patterns)| matches_any(patterns))
                .map(|(kind, _)| kind)
        })
    }

    /// Converts this error to `RunTermination::Unavailable`. `message` is the client's error text;
    /// `resets_at` is the reset time of a rate limit.
    pub fn to_termination(
        self,
        login: &Login,
        message: &str,
        resets_at: Option<Timestamp>,
    ) -> RunTermination {
        let (description, hint) = match self {
            Self::Authentication => ("failed to authenticate", &*login.format_fix_hint()),
            Self::RateLimit => ("is rate limited", "wait for the limit to reset, or raise it"),
            Self::ModelNotFound => ("cannot find the configured model", "correct agent.model"),
            Self::Outage => {
                ("cannot reach its provider", "check the network connection, or retry later")
            }
        };
        RunTermination::Unavailable {
            reason: format!(
                "{} {description} ({})",
                login.methods.backend,
                to_single_line(message, 300)
            ),
            hint: Some(hint.to_owned()),
            until: resets_at.filter(|&time| self == Self::RateLimit && time > Timestamp::now()),
        }
    }
}

pub fn build_gate_bypass_termination(login: &Login) -> RunTermination {
    let reason = format!(
        "{} started without orch's gate, so its process was terminated",
        login.methods.backend
    );
    let hint =
        "upgrade it, and check that neither agent.command nor managed settings disable hooks";
    RunTermination::Unavailable { reason, hint: Some(hint.to_owned()), until: None }
}

/// Returns the termination for a client that exited during startup.
pub fn classify_startup_failure(login: &Login, failure: &CommandFailure) -> RunTermination {
    let error = failure.output.lines().find_map(|line| line.strip_prefix("Error: "));
    match error.and_then(|message| Some((ProviderErrorKind::from_message(message)?, message))) {
        Some((kind, message)) => kind.to_termination(login, message, None),
        None => RunTermination::Unavailable {
            reason: format!(
                "{} failed to start: the process {}",
                login.methods.backend,
                failure.format_summary()
            ),
            hint: None,
            until: None,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::ProviderErrorKind::{self, *};

    #[test]
    fn classifies_provider_error_messages() {
        for (message, expected) in [
            ("unexpected status 401 Unauthorized: no", Some(Authentication)),
            (
                "Your access token could not be refreshed. Please sign in again.",
                Some(Authentication),
            ),
            ("exceeded retry limit, last status: 429 Too Many Requests", Some(RateLimit)),
            ("You’ve hit your usage limit.", Some(RateLimit)),
            ("unexpected status 503 Service Unavailable: quota service down", Some(Outage)),
            ("stream disconnected before completion: error sending request", Some(Outage)),
            ("Model \"x\" from --model flag is not available.", Some(ModelNotFound)),
            ("unexpected status 400 Bad Request: the input is too long", None),
        ] {
            assert_eq!(ProviderErrorKind::from_message(message), expected, "{message}");
        }
    }
}
