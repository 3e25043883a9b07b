//! The requests of the knowledge base. The field doc comments are shown to agents.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "lowercase")]
pub enum KnowledgeRequest {
    Search(SearchRequest),
    Browse(BrowseRequest),
    Fetch(FetchRequest),
    Rebuild {},
}

impl KnowledgeRequest {
    /// Parses an MCP tool call.
    pub fn from_tool_call(name: &str, arguments: Value) -> Result<Self> {
        Ok(serde_path_to_error::deserialize(json!({"name": name, "arguments": arguments}))?)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchRequest {
    /// A question, keywords or an identifier. There is no query syntax.
    pub query: String,
    /// Maximum number of documents to return.
    #[serde(default = "SearchRequest::default_limit")]
    #[schemars(range(min = 1, max = 1000))]
    pub limit: usize,
}

impl SearchRequest {
    pub const MAX_LIMIT: usize = 1000;

    pub const fn default_limit() -> usize {
        10
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BrowseRequest {
    /// List only this cluster and its subclusters.
    #[serde(default)]
    pub cluster: Option<String>,
    /// Number of documents to skip: the `next` value of the previous page.
    #[serde(default)]
    pub offset: usize,
    /// Maximum number of documents to list.
    #[serde(default = "BrowseRequest::default_limit")]
    #[schemars(range(min = 1))]
    pub limit: usize,
}

impl BrowseRequest {
    pub const ALL_DOCUMENTS: Self = Self { cluster: None, offset: 0, limit: usize::MAX };

    fn default_limit() -> usize {
        100
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FetchRequest {
    /// The document id, as returned by search and browse.
    pub id: String,
    /// Return only the sections with this title, and their subsections.
    #[serde(default)]
    pub section: Option<String>,
}
