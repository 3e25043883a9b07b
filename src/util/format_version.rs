//! Version markers of stored formats. A file without a marker has version 1.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::text::Diagnostic;

/// The optional `version` key of a repository file. Deserialisation fails for an unsupported
/// version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct FormatVersion;

/// Deserialises only the `version` key of a file and ignores all other keys.
#[derive(Default, Deserialize)]
pub struct VersionHeader {
    #[serde(default, rename = "version")]
    _version: FormatVersion,
}

impl FormatVersion {
    const CURRENT: u32 = 1;

    /// Returns `result`, replacing its error with that of `parse_header` if the version is
    /// unsupported. A newer format may have unknown keys, so the version error is more useful.
    pub fn prefer_version_error<T>(
        result: Result<T, Diagnostic>,
        parse_header: impl FnOnce() -> Result<VersionHeader, Diagnostic>,
    ) -> Result<T, Diagnostic> {
        result.or_else(|error| parse_header().and(Err(error)))
    }
}

impl TryFrom<serde_json::Value> for FormatVersion {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        let supported = Self::CURRENT;
        match value.as_u64() {
            Some(number) if number == u64::from(supported) => Ok(Self),
            Some(_) => Err(format!(
                "unsupported `version` {value}: this orch reads version {supported}; upgrade orch or set `version` to {supported}"
            )),
            None => Err(format!(
                "`version` must be an integer format version, got {value}; write {supported}, or remove it"
            )),
        }
    }
}

impl JsonSchema for FormatVersion {
    fn schema_name() -> Cow<'static, str> {
        "Version".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "The format version of this file. An unsupported version is rejected",
            "type": "integer",
            "enum": [Self::CURRENT],
            "default": Self::CURRENT,
        })
    }
}

/// Returns whether the JSON `record` has a `format` field greater than `supported_version`,
/// ignoring all other fields.
pub fn is_newer_format(record: &str, supported_version: u32) -> bool {
    #[derive(Deserialize)]
    struct FormatField {
        format: u32,
    }
    serde_json::from_str(record).is_ok_and(|FormatField { format }| format > supported_version)
}
