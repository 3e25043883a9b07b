//! The `[context]` table: knowledge base contents and search settings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::util::glob::Globs;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ContextConfig {
    /// The Markdown files to index in addition to the context documents.
    pub docs: Globs,
    /// Files to exclude from `docs`.
    pub exclude: Globs,
    /// Enable semantic search in addition to keyword search. If false, no model is downloaded.
    pub embeddings: bool,
    /// A local directory containing the embedding model. If set, no model is downloaded.
    pub model: Option<String>,
    /// The method for combining the keyword and semantic rankings.
    pub fusion: FusionMethod,
}

impl Default for ContextConfig {
    fn default() -> Self {
        Self {
            docs: Globs::from_builtin(&["**"]),
            exclude: Globs::from_builtin(&["**/node_modules/**", "**/vendor/**"]),
            embeddings: true,
            model: None,
            fusion: FusionMethod::default(),
        }
    }
}

/// The method for combining the keyword and semantic rankings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FusionMethod {
    /// The mean of the normalised scores.
    #[default]
    Scores,
    /// Reciprocal rank fusion.
    Rrf,
}
