//! An open knowledge base that keeps the index and the model in memory, synchronized with the
//! files.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::document_store::DocumentStore;
use super::embedding::{self, EmbeddingModel, ModelUnavailable};
use super::search::SearchIndex;
use super::{
    BrowseRequest, BrowseResponse, FetchRequest, FetchResponse, IndexingMode,
    KnowledgeBaseLocation, KnowledgeRequest, RebuildResponse, SearchHit, SearchMode, SearchRequest,
    SearchResponse,
};
use crate::util::text::{HintedError, format_count, to_single_line};

/// Upper bound on the interval between rescans. Below it, a burst of requests spends a tenth of its
/// time scanning for changed files.
const MAX_RESCAN_INTERVAL: Duration = Duration::from_millis(500);
/// Time that a best-effort request may spend embedding changed documents.
const EMBEDDING_TIME_BUDGET: Duration = Duration::from_millis(200);
const MAX_QUERY_BYTES: usize = 8 << 10;
const MAX_EXCERPT_CHARS: usize = 240;

pub struct KnowledgeSession {
    location: KnowledgeBaseLocation,
    indexing_mode: IndexingMode,
    store: Option<DocumentStore>,
    /// `store` is not rescanned before this time.
    next_rescan_at: Instant,
    /// The rescan interval to apply after the current request. Set once that request has scanned
    /// the files.
    rescan_interval: Option<Duration>,
    /// `None` before first use and after the documents change.
    index: Option<SearchIndex>,
    model: Option<EmbeddingModel>,
    is_long_lived: bool,
}

impl KnowledgeSession {
    /// Creates a session that loads the documents, index and model lazily.
    pub fn new(location: KnowledgeBaseLocation, indexing_mode: IndexingMode) -> Self {
        Self {
            location,
            indexing_mode,
            store: None,
            next_rescan_at: Instant::now(),
            rescan_interval: None,
            index: None,
            model: None,
            is_long_lived: false,
        }
    }

    /// Optimizes for many queries: the model loads more slowly and uses more memory, but embeds
    /// faster.
    pub fn with_prepacked_model(self) -> Self {
        Self { is_long_lived: true, ..self }
    }

    pub fn location(&self) -> &KnowledgeBaseLocation {
        &self.location
    }

    pub fn handle_request(&mut self, request: &KnowledgeRequest) -> Result<Value> {
        let response = self.dispatch_request(request);
        // Start the interval after the response; otherwise every request in a very large checkout
        // would rescan.
        if let Some(interval) = self.rescan_interval.take() {
            self.next_rescan_at = Instant::now() + interval;
        }
        response
    }

    fn dispatch_request(&mut self, request: &KnowledgeRequest) -> Result<Value> {
        Ok(match request {
            KnowledgeRequest::Search(search) => serde_json::to_value(self.search(search)?),
            KnowledgeRequest::Browse(browse) => serde_json::to_value(self.list_documents(browse)?),
            KnowledgeRequest::Fetch(fetch) => serde_json::to_value(self.fetch(fetch)?),
            KnowledgeRequest::Rebuild {} => serde_json::to_value(self.rebuild()?),
        }?)
    }

    fn list_documents(&mut self, request: &BrowseRequest) -> Result<BrowseResponse> {
        self.load_store()?.list_documents(request)
    }

    fn fetch(&mut self, request: &FetchRequest) -> Result<FetchResponse> {
        self.load_store()?.fetch(request)
    }

    fn search(&mut self, SearchRequest { query, limit }: &SearchRequest) -> Result<SearchResponse> {
        let query = query.trim();
        ensure!(
            !query.is_empty(),
            HintedError::new("the query is empty", "pass one or more search terms")
        );
        ensure!(
            (1..=SearchRequest::MAX_LIMIT).contains(limit),
            "the limit must be from 1 to {}, but is {limit}",
            SearchRequest::MAX_LIMIT
        );
        let query = &query[..query.floor_char_boundary(MAX_QUERY_BYTES)];
        let IndexStatus { mode, notice, pending, .. } = self.prepare_search()?;
        let query_embedding =
            self.model.as_mut().map(|model| model.embed_query(query)).transpose()?;
        let (Some(store), Some(index)) = (&self.store, &self.index) else {
            unreachable!("`prepare_search` opens the store and the index")
        };

        let ranked =
            index.search(query, query_embedding.as_ref(), self.location.config.fusion, *limit)?;
        let results = ranked.into_iter().map(|ranked| SearchHit {
            document: store.build_summary(&store.catalog.documents[ranked.document_index]),
            score: (f64::from(ranked.score) * 1e4).round() / 1e4,
            section: to_single_line(&ranked.passage.section, MAX_EXCERPT_CHARS),
            excerpt: ranked.passage.format_excerpt(MAX_EXCERPT_CHARS),
        });
        Ok(SearchResponse {
            results: results.collect(),
            mode,
            notice,
            pending,
            skipped: store.format_skipped_files(),
        })
    }

    /// Rebuilds the catalog and the index. Valid vectors are kept, because they are keyed by
    /// content and checksummed.
    fn rebuild(&mut self) -> Result<RebuildResponse> {
        self.load_store()?.reload_all()?;
        self.rescan_interval.get_or_insert_default();
        self.index = None;
        SearchIndex::delete(&self.location)?;
        let IndexStatus { mode, notice, pending, embedded } = match self.download_model() {
            Ok(()) => self.prepare_search()?,
            Err(error) => {
                self.open_index()?;
                ModelUnavailable::DownloadFailed(format!("{error:#}")).into()
            }
        };
        let passages = self.index.as_ref().map_or(0, SearchIndex::passage_count);
        let store = self.load_store()?;
        let documents = store.catalog.documents.len();
        let skipped = store.format_skipped_files();
        Ok(RebuildResponse { documents, passages, embedded, mode, notice, pending, skipped })
    }

    /// Completes the download and embedding that a response reported as `pending`.
    pub(super) fn complete_pending_work(&mut self) -> Result<()> {
        self.download_model()?;
        self.prepare_search().map(drop)
    }

    fn download_model(&self) -> Result<()> {
        match &self.indexing_mode {
            IndexingMode::Complete(on_progress) => {
                embedding::download_model_if_needed(&self.location, on_progress)
            }
            IndexingMode::BestEffort => Ok(()),
        }
    }

    fn load_store(&mut self) -> Result<&mut DocumentStore> {
        let start = Instant::now();
        let is_current = self.rescan_interval.is_some() || start < self.next_rescan_at;
        let store = match self.store.take() {
            Some(store) if is_current => store,
            Some(mut store) => {
                if store.refresh()? {
                    self.index = None;
                }
                self.rescan_interval = Some((start.elapsed() * 9).min(MAX_RESCAN_INTERVAL));
                store
            }
            None => {
                (self.index, self.rescan_interval) = (None, Some(Duration::ZERO));
                DocumentStore::open(self.location.clone(), self.location.open_source()?)?
            }
        };
        Ok(self.store.insert(store))
    }

    fn open_index(&mut self) -> Result<()> {
        self.load_store()?;
        if let (Some(store), None) = (&self.store, &self.index) {
            self.index = Some(SearchIndex::open(store)?);
        }
        Ok(())
    }

    /// Opens the index and the model, and embeds as much as `indexing_mode` allows.
    fn prepare_search(&mut self) -> Result<IndexStatus> {
        if self.model.is_some() {
            self.open_index()?;
        } else {
            // Loading the model dominates a cold start, so open the index concurrently.
            let location = self.location.clone();
            let is_long_lived = self.is_long_lived;
            let loader = thread::spawn(move || EmbeddingModel::load(&location, is_long_lived));
            self.open_index()?;
            match loader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                Ok(model) => self.model = Some(model),
                Err(reason) => return Ok(reason.into()),
            }
        }
        let (Some(index), Some(model)) = (&mut self.index, &self.model) else {
            unreachable!("the index and the model were opened above")
        };
        let embedded = match &self.indexing_mode {
            IndexingMode::BestEffort => index.embed_missing_windows(
                model,
                Some(Instant::now() + EMBEDDING_TIME_BUDGET),
                &|_| {},
            )?,
            IndexingMode::Complete(on_progress) => {
                index.embed_missing_windows(model, None, on_progress)?
            }
        };
        let notice = Some(index.count_unembedded_documents())
            .filter(|&unembedded_count| unembedded_count > 0)
            .map(|unembedded_count| {
                format!(
                    "{} not embedded yet, and matched by lexical search only",
                    format_count(unembedded_count, "document")
                )
            });
        Ok(IndexStatus { mode: SearchMode::Hybrid, pending: notice.is_some(), notice, embedded })
    }
}

struct IndexStatus {
    mode: SearchMode,
    notice: Option<String>,
    pending: bool,
    embedded: usize,
}

impl From<ModelUnavailable> for IndexStatus {
    fn from(reason: ModelUnavailable) -> Self {
        let notice = Some(format!("using lexical search only (BM25): {reason}"));
        Self {
            mode: SearchMode::Bm25,
            notice,
            pending: reason == ModelUnavailable::DownloadPending,
            embedded: 0,
        }
    }
}
