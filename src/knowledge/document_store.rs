//! Lists and reads the documents of one knowledge base and computes their staleness. Needs no index
//! or model.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use bstr::BString;
use parking_lot::Mutex;
use pulldown_cmark::HeadingLevel;

use super::catalog::DocumentCatalog;
use super::source::{DocumentSource, SourceListing};
use super::staleness::StalenessChecker;
use super::{
    BrowseRequest, BrowseResponse, Document, DocumentCluster, DocumentMetadata, DocumentSection,
    DocumentSummary, FetchRequest, FetchResponse, KnowledgeBaseLocation, markdown,
};
use crate::util::fs::remove_path;
use crate::util::glob::is_within;
use crate::util::text::{
    Diagnostic, HintedError, SourceFile, find_similar_name, format_truncated_list, to_single_line,
};

const CATALOG_CACHE_FILE: &str = "catalog-2";
const HISTORY_CACHE_FILE: &str = "history-2";
/// Maximum number of malformed files reported in a response.
const MAX_REPORTED_SKIPPED_FILES: usize = 20;

pub struct DocumentStore {
    pub location: KnowledgeBaseLocation,
    pub source: DocumentSource,
    pub catalog: DocumentCatalog,
    untracked: Vec<BString>,
    /// Computed lazily, when a document with `paths` is first returned.
    staleness: Mutex<Option<StalenessChecker>>,
}

impl DocumentStore {
    pub fn open(location: KnowledgeBaseLocation, source: DocumentSource) -> Result<Self> {
        let catalog = DocumentCatalog::load(&location.get_cache_path(CATALOG_CACHE_FILE));
        let mut store =
            Self { location, source, catalog, untracked: Vec::new(), staleness: Mutex::default() };
        store.refresh()?;
        Ok(store)
    }

    /// Rescans the files and returns whether any document changed.
    pub fn refresh(&mut self) -> Result<bool> {
        self.staleness = Mutex::default();
        let SourceListing { documents, untracked } = self.source.list_documents(&self.location)?;
        self.untracked = untracked;
        self.catalog.update(
            &self.source,
            documents,
            &self.location.get_cache_path(CATALOG_CACHE_FILE),
        )
    }

    /// Deletes the caches and rereads every file.
    pub fn reload_all(&mut self) -> Result<()> {
        [CATALOG_CACHE_FILE, HISTORY_CACHE_FILE]
            .iter()
            .try_for_each(|name| remove_path(&self.location.get_cache_path(name)))?;
        self.catalog = DocumentCatalog::default();
        self.refresh().map(drop)
    }

    pub fn list_documents(
        &self,
        BrowseRequest { cluster, offset, limit }: &BrowseRequest,
    ) -> Result<BrowseResponse> {
        ensure!(*limit > 0, "the limit must be at least 1, but is {limit}");
        let requested_cluster = cluster.as_deref().map(|name| name.trim_end_matches('/'));
        let requested_cluster = requested_cluster.filter(|name| !name.is_empty());
        let mut groups: BTreeMap<&str, Vec<&DocumentMetadata>> = BTreeMap::new();
        for metadata in self.iter_visible_documents() {
            if requested_cluster.is_none_or(|name| is_within(metadata.cluster.as_bytes(), name)) {
                groups.entry(&metadata.cluster).or_default().push(metadata);
            }
        }
        if let Some(name) = requested_cluster.filter(|_| groups.is_empty()) {
            bail!(build_not_found_error(
                "cluster",
                name,
                self.iter_visible_documents().map(|metadata| &*metadata.cluster)
            ));
        }

        let mut clusters = Vec::new();
        let mut document_count = 0;
        let end = offset.saturating_add(*limit);
        for (name, members) in groups {
            let page = members
                .iter()
                .take(end.saturating_sub(document_count))
                .skip(offset.saturating_sub(document_count));
            let documents: Vec<DocumentSummary> =
                page.map(|metadata| self.build_summary(metadata)).collect();
            document_count += members.len();
            if !documents.is_empty() {
                clusters.push(DocumentCluster {
                    name: name.to_owned(),
                    total: members.len(),
                    documents,
                });
            }
        }
        Ok(BrowseResponse {
            clusters,
            next: (end < document_count).then_some(end),
            skipped: self.format_skipped_files(),
        })
    }

    pub fn fetch(&self, FetchRequest { id, section }: &FetchRequest) -> Result<FetchResponse> {
        let Some(metadata) = self.catalog.find(id) else {
            let matches_id = |diagnostic: &&Diagnostic| {
                [&diagnostic.file, Document::path_to_id(&diagnostic.file)].contains(&&**id)
            };
            match self.iter_visible_diagnostics().find(matches_id) {
                Some(diagnostic) => bail!(diagnostic.clone()),
                None => bail!(build_not_found_error(
                    "document",
                    id,
                    self.iter_visible_documents().map(DocumentMetadata::id)
                )),
            }
        };
        ensure!(
            self.location.is_visible(&metadata.file),
            "the manifest does not allow reading the file of the requested document"
        );
        let Document { mut sections, rules, count, .. } = metadata.read_document(&self.source)?.0;
        // A search hit in a short document has an empty `section`, which selects the whole
        // document.
        if let Some(title) = section.as_deref().filter(|title| !title.trim().is_empty()) {
            sections = self.select_sections(metadata, sections, title)?;
        }
        Ok(FetchResponse { document: self.build_summary(metadata), sections, rules, count })
    }

    /// Returns the sections titled `title`, with their subsections.
    fn select_sections(
        &self,
        metadata: &DocumentMetadata,
        sections: Vec<DocumentSection>,
        title: &str,
    ) -> Result<Vec<DocumentSection>> {
        let requested_title = to_single_line(title, 300);
        let matches_title = |title: &str| {
            to_single_line(title, 300).to_lowercase() == requested_title.to_lowercase()
        };
        if !sections.iter().any(|section| matches_title(&section.title)) {
            if matches_title(&metadata.title) {
                return Ok(sections);
            }
            let titled_sections = sections.iter().filter(|section| !section.title.is_empty());
            let titles = format_truncated_list(
                titled_sections.map(|s| format!("`{}`", to_single_line(&s.title, 80))),
                30,
            );
            let hint =
                format!("available sections: {}", if titles.is_empty() { "none" } else { &titles });
            bail!(HintedError::new(
                format!("the document `{}` has no section `{requested_title}`", metadata.id()),
                hint
            ));
        }
        let levels = if markdown::is_markdown(&metadata.file) {
            markdown::parse_heading_levels(&SourceFile::decode(
                &metadata.file,
                &metadata.read_bytes(&self.source)?,
            )?)
        } else {
            vec![HeadingLevel::H1; sections.len()]
        };
        let mut matched_level = None;
        let selected = sections.into_iter().zip(levels).filter_map(|(section, level)| {
            let level_if_match = || matches_title(&section.title).then_some(level);
            matched_level =
                matched_level.filter(|&parent_level| parent_level < level).or_else(level_if_match);
            matched_level.map(|_| section)
        });
        Ok(selected.collect())
    }

    /// Iterates over the documents that the caller may read.
    pub fn iter_visible_documents(&self) -> impl Iterator<Item = &DocumentMetadata> {
        self.catalog.documents.iter().filter(|metadata| self.location.is_visible(&metadata.file))
    }

    /// Iterates over the diagnostics of the files that the caller may read, because a diagnostic
    /// can quote its file.
    fn iter_visible_diagnostics(&self) -> impl Iterator<Item = &Diagnostic> {
        self.catalog.skipped.iter().filter(|diagnostic| self.location.is_visible(&diagnostic.file))
    }

    pub fn build_summary(&self, metadata: &DocumentMetadata) -> DocumentSummary {
        // An unreadable history, as in a treeless clone, must not fail the request.
        let stale = self.is_stale(metadata).unwrap_or_else(|error| {
            tracing::debug!("cannot determine whether {} is stale: {error:#}", metadata.file);
            false
        });
        let DocumentMetadata { title, cluster, file, paths, .. } = metadata.clone();
        DocumentSummary {
            id: metadata.id().to_owned(),
            title,
            cluster,
            file,
            paths: paths.into(),
            stale,
        }
    }

    fn is_stale(&self, metadata: &DocumentMetadata) -> Result<bool> {
        if metadata.paths.is_empty() {
            return Ok(false);
        }
        let mut staleness = self.staleness.lock();
        let checker = match staleness.take() {
            Some(checker) => checker,
            None => StalenessChecker::new(
                &self.source,
                &self.catalog.documents,
                &self.untracked,
                &self.location.get_cache_path(HISTORY_CACHE_FILE),
            )?,
        };
        staleness.insert(checker).is_stale(metadata)
    }

    pub fn format_skipped_files(&self) -> Vec<String> {
        let diagnostics: Vec<_> = self.iter_visible_diagnostics().collect();
        let messages = diagnostics
            .iter()
            .take(MAX_REPORTED_SKIPPED_FILES)
            .map(|diagnostic| to_single_line(&diagnostic.to_string(), 500));
        let omitted_count = diagnostics
            .len()
            .checked_sub(MAX_REPORTED_SKIPPED_FILES)
            .filter(|&omitted_count| omitted_count > 0);
        messages
            .chain(omitted_count.map(|omitted_count| format!("and {omitted_count} more")))
            .collect()
    }
}

fn build_not_found_error<'a>(
    kind: &str,
    name: &str,
    candidates: impl Iterator<Item = &'a str>,
) -> HintedError {
    let name = to_single_line(name, 200);
    let hint = match find_similar_name(&name, candidates) {
        Some(suggestion) => format!("did you mean `{suggestion}`?"),
        None => format!("use `browse` to list each {kind}"),
    };
    HintedError::new(format!("there is no {kind} `{name}`"), hint)
}
