//! A context document: the knowledge that the repository stores about one subject.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::util::format_version::FormatVersion;
use crate::util::glob::Globs;
use crate::util::text::{Diagnostic, SourceFile};

pub const CONTEXT_DIR: &str = ".orch/context";
pub const LESSONS_DIR: &str = ".orch/context/lessons";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Document {
    #[serde(default, skip_serializing)]
    pub version: FormatVersion,
    pub title: String,
    /// The group in which the document is listed. Defaults to its directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    pub sections: Vec<DocumentSection>,
    /// The files that the document describes. It is stale if they changed after it last changed.
    #[serde(default, skip_serializing_if = "Globs::is_empty")]
    pub paths: Globs,
    /// The ids of the rules that a lesson concerns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    /// The number of occurrences of the failure that a lesson describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DocumentSection {
    pub title: String,
    pub content: String,
}

impl Document {
    /// Parses `bytes` as the JSON document at `path`.
    pub fn parse(path: &str, bytes: &[u8]) -> Result<Self, Diagnostic> {
        let source = SourceFile::decode(path, bytes)?;
        FormatVersion::prefer_version_error(source.parse_json(), || source.parse_json())
    }

    /// Serializes the document as the content of its file.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a document has only string keys") + "\n"
    }

    /// Returns the path of the JSON document `id`.
    pub fn id_to_path(id: &str) -> String {
        format!("{CONTEXT_DIR}/{id}.json")
    }

    /// Returns the id of the document at `path`. The id of a Markdown file is its path.
    pub fn path_to_id(path: &str) -> &str {
        let relative_path = path.strip_prefix(CONTEXT_DIR).and_then(|rest| rest.strip_prefix('/'));
        relative_path.and_then(|rest| rest.strip_suffix(".json")).unwrap_or(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_through_json() {
        let text =
            r#"{"title": "T", "sections": [{"title": "S", "content": "c"}], "paths": ["src/"]}"#;
        let document = Document::parse("t.json", text.as_bytes()).unwrap();
        assert_eq!(Document::parse("t.json", document.to_json().as_bytes()), Ok(document));
    }

    #[test]
    fn reports_parse_error_with_line_number() {
        let error =
            Document::parse("t.json", b"{\n\"title\": \"T\",\n\"section\": []}").unwrap_err();
        assert!(error.to_string().starts_with("t.json:3: unknown key `section`; did you mean"));
    }
}
