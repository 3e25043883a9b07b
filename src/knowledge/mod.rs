//! The knowledge base: context documents, Markdown files and search over both.
//!
//! The documents are stored in git. Everything under `context/` in the state directory is a cache,
//! which is validated when opened and rebuilt if corrupt. A [`KnowledgeSession`] serves requests
//! for a checkout or a commit; the engine uses [`KnowledgeClient`], which runs searches in a
//! separate process.

mod cache_file;
mod candidates;
mod catalog;
mod client;
mod document;
mod document_store;
mod embedding;
mod indexing_mode;
mod markdown;
mod request;
mod response;
mod search;
mod session;
mod source;
mod staleness;
mod tokenize;
pub mod worker;

pub use catalog::DocumentMetadata;
pub use client::KnowledgeClient;
pub use document::{CONTEXT_DIR, Document, DocumentSection, LESSONS_DIR};
pub use indexing_mode::{IndexingMode, IndexingProgress};
pub use request::{BrowseRequest, FetchRequest, KnowledgeRequest, SearchRequest};
pub use response::{
    BrowseResponse, DocumentCluster, DocumentSummary, FetchResponse, RebuildResponse, SearchHit,
    SearchMode, SearchResponse,
};
pub use session::KnowledgeSession;
pub use source::KnowledgeBaseLocation;

/// Identifies content in the caches.
type ContentHash = u64;

fn hash_content<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> ContentHash {
    let digest = crate::util::text::Digest::from_parts(parts).to_string();
    ContentHash::from_str_radix(&digest[..16], 16).expect("a digest is hexadecimal")
}
