//! Value types shared by the config and the rules, validated during deserialisation.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A finite, non-negative limit in US dollars.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(extend("minimum" = 0))]
pub struct UsdLimit(pub f64);

impl TryFrom<f64> for UsdLimit {
    type Error = String;

    fn try_from(dollars: f64) -> Result<Self, Self::Error> {
        let is_valid = dollars.is_finite() && dollars >= 0.0;
        is_valid.then_some(Self(dollars)).ok_or_else(|| {
            format!("a budget must be a finite, non-negative number of US dollars, got {dollars}")
        })
    }
}

/// A duration with a unit: `30s`, `20m`, `1h 30m`.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "toml::Value", into = "String")]
#[schemars(with = "String", extend("pattern" = r"^\s*[0-9].*[^0-9\s]\s*$"))]
pub struct ConfigDuration(pub Duration);

impl TryFrom<toml::Value> for ConfigDuration {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let range = Duration::from_millis(1)..=Duration::from_hours(30 * 24);
        let duration = value.as_str().and_then(|text| humantime::parse_duration(text).ok());
        duration.filter(|duration| range.contains(duration)).map(Self).ok_or_else(|| {
            format!("{value} is not a duration from 1 ms to 30 days; specify a unit, as in \"30s\" or \"20m\"")
        })
    }
}

impl From<ConfigDuration> for String {
    fn from(duration: ConfigDuration) -> Self {
        duration.to_string()
    }
}

impl fmt::Display for ConfigDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// A command line for `sh -c`. It must not be empty, because an empty command always succeeds.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("pattern" = r"\S"))]
pub struct ShellCommandLine(String);

impl ShellCommandLine {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for ShellCommandLine {
    type Error = String;

    fn try_from(script: String) -> Result<Self, Self::Error> {
        match script.trim() {
            "" => Err("the command is empty; write the command that orch should run".to_owned()),
            script => Ok(Self(script.to_owned())),
        }
    }
}

/// A file or directory path relative to the repository root.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct RelativePath(String);

impl RelativePath {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for RelativePath {
    type Error = String;

    fn try_from(raw_path: String) -> Result<Self, String> {
        let path = raw_path.trim_start_matches("./").trim_end_matches('/');
        if let Some(segment) =
            path.split('/').find(|segment| matches!(*segment, "" | "." | ".." | ".git"))
        {
            return Err(format!(
                "`{raw_path}` is not a path inside the repository: it has the segment {segment:?}"
            ));
        }
        Ok(Self(path.to_owned()))
    }
}
