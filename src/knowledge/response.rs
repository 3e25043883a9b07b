//! The responses of the knowledge base, as serialized for `--json` and MCP.

use serde::{Deserialize, Serialize};

use super::DocumentSection;

/// The list entry of one document.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DocumentSummary {
    pub id: String,
    pub title: String,
    pub cluster: String,
    pub file: String,
    pub paths: Vec<String>,
    /// Whether files matching `paths` changed after the document last changed.
    pub stale: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SearchHit {
    #[serde(flatten)]
    pub document: DocumentSummary,
    /// From 0 to 1. Comparable only among the hits of one query.
    pub score: f64,
    /// The title of the best-matching section. May be empty.
    pub section: String,
    /// The start of the best-matching passage.
    pub excerpt: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SearchMode {
    Hybrid,
    Bm25,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SearchResponse {
    /// Sorted by descending score.
    pub results: Vec<SearchHit>,
    pub mode: SearchMode,
    /// The reason why semantic search was unavailable for some or all documents.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    /// Whether a model download or embedding is outstanding and able to run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pending: bool,
    /// One diagnostic, with a line number, for each file that is not a valid document.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BrowseResponse {
    pub clusters: Vec<DocumentCluster>,
    /// The offset of the next page, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DocumentCluster {
    pub name: String,
    /// The number of documents in the cluster across all pages.
    pub total: usize,
    pub documents: Vec<DocumentSummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FetchResponse {
    #[serde(flatten)]
    pub document: DocumentSummary,
    pub sections: Vec<DocumentSection>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RebuildResponse {
    pub documents: usize,
    pub passages: usize,
    /// The number of newly embedded texts.
    pub embedded: usize,
    pub mode: SearchMode,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pending: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<String>,
}
