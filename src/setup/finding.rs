//! The result of one `orch doctor` diagnostic.

use anyhow::Error;
use serde::Serialize;

use crate::util::text::HintedError;

#[derive(Clone, Serialize)]
pub struct DoctorFinding {
    pub name: String,
    pub health: FindingStatus,
    pub message: String,
    pub fix: Option<String>,
    /// The last lines of a failed check's output.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingStatus {
    Ok,
    Warning,
    Broken,
}

impl DoctorFinding {
    pub(super) fn ok(name: &str, message: impl Into<String>) -> Self {
        let name = name.to_owned();
        let message = message.into();
        Self { name, health: FindingStatus::Ok, message, fix: None, output: Vec::new() }
    }

    pub(super) fn new(
        status: FindingStatus,
        name: &str,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { health: status, fix: Some(fix.into()), ..Self::ok(name, message) }
    }

    pub(super) fn from_error(name: &str, error: &Error, default_hint: &str) -> Self {
        match error.downcast_ref::<HintedError>() {
            Some(HintedError { message, hint }) => {
                Self::new(FindingStatus::Broken, name, message, hint)
            }
            None => Self::new(FindingStatus::Broken, name, format!("{error:#}"), default_hint),
        }
    }
}
