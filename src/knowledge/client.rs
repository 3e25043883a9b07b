//! The engine's client for the knowledge base of one trunk commit.
//!
//! Searches run in a [`worker`] process, so the engine never loads the index or the model. No call
//! blocks on a download, and embedding time is limited to a short budget.

use anyhow::Result;

use super::document_store::DocumentStore;
use super::source::DocumentSource;
use super::{
    BrowseRequest, BrowseResponse, DocumentMetadata, FetchRequest, FetchResponse,
    KnowledgeBaseLocation, KnowledgeRequest, SearchMode, SearchRequest, SearchResponse, worker,
};
use crate::git::Repo;
use crate::policy::BaseCommit;

pub struct KnowledgeClient(DocumentStore);

impl KnowledgeClient {
    /// Opens the knowledge base at `base`, reading only the directories and documents that changed
    /// since the last call.
    pub fn open(repo: &Repo, base: &BaseCommit) -> Result<Self> {
        let source = DocumentSource::from_commit(repo.store.clone(), base.commit);
        DocumentStore::open(KnowledgeBaseLocation::from_commit(repo, base), source).map(Self)
    }

    /// Excludes the documents that fail `predicate`, before ranking.
    pub fn with_filter(mut self, predicate: impl Fn(&DocumentMetadata) -> bool) -> Self {
        let excluded = self.0.catalog.documents.iter().filter(|metadata| !predicate(metadata));
        self.0.location.hidden_files.extend(excluded.map(|metadata| metadata.file.clone()));
        self
    }

    pub fn list_documents(&self, request: &BrowseRequest) -> Result<BrowseResponse> {
        self.0.list_documents(request)
    }

    pub fn fetch(&self, id: &str) -> Result<FetchResponse> {
        self.0.fetch(&FetchRequest { id: id.to_owned(), section: None })
    }

    /// Searches for `query`, which may be an entire topic; a long query is truncated.
    pub async fn search(&self, query: &str, limit: usize) -> Result<SearchResponse> {
        if self.0.iter_visible_documents().next().is_none() {
            let results = Vec::new();
            let skipped = self.0.format_skipped_files();
            return Ok(SearchResponse {
                results,
                mode: SearchMode::Bm25,
                notice: None,
                pending: false,
                skipped,
            });
        }
        let request = KnowledgeRequest::Search(SearchRequest { query: query.to_owned(), limit });
        Ok(serde_json::from_value(worker::send_request(&self.0.location, request).await?)?)
    }
}
