//! Caches the metadata of each document, so that only changed files are read.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::source::{DocumentSource, ListedFile};
use super::{CONTEXT_DIR, ContentHash, Document, cache_file, hash_content, markdown};
use crate::util::glob::Globs;
use crate::util::text::{Diagnostic, SourceFile, to_single_line};

const MAX_TITLE_CHARS: usize = 300;
const MAX_CLUSTER_CHARS: usize = 100;

/// The metadata of a document, without its text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DocumentMetadata {
    pub file: String,
    pub title: String,
    pub cluster: String,
    #[serde(default, skip_serializing_if = "Globs::is_empty")]
    pub paths: Globs,
    /// Hash of the file path and content.
    pub(super) key: ContentHash,
    stamp: Option<String>,
}

impl DocumentMetadata {
    pub fn id(&self) -> &str {
        Document::path_to_id(&self.file)
    }

    /// Reads the current document and returns it with its content hash.
    pub(super) fn read_document(
        &self,
        source: &DocumentSource,
    ) -> Result<(Document, ContentHash), Diagnostic> {
        load_document(source, &self.file, self.stamp.as_deref())
    }

    pub(super) fn read_bytes(&self, source: &DocumentSource) -> Result<Vec<u8>> {
        source.read_file(&self.file, self.stamp.as_deref())
    }

    fn from_listed_file(
        source: &DocumentSource,
        ListedFile { path, stamp }: ListedFile,
    ) -> Result<Self, Diagnostic> {
        let (Document { title, cluster, paths, .. }, key) =
            load_document(source, &path, stamp.as_deref())?;
        let title = to_single_line(&title, MAX_TITLE_CHARS);
        let cluster = cluster.as_deref().filter(|name| !name.trim().is_empty());
        let cluster =
            to_single_line(cluster.unwrap_or(get_default_cluster(&path)), MAX_CLUSTER_CHARS);
        Ok(Self { file: path, title, cluster, paths, key, stamp })
    }
}

#[derive(Default)]
pub struct DocumentCatalog {
    /// Sorted by file path.
    pub documents: Vec<DocumentMetadata>,
    /// Diagnostics for the files that are not valid documents. They are reread on every update.
    pub skipped: Vec<Diagnostic>,
}

impl DocumentCatalog {
    pub fn load(cache: &Path) -> Self {
        Self {
            documents: cache_file::load_with_checksum(cache).unwrap_or_default(),
            skipped: Vec::new(),
        }
    }

    /// Updates the catalog to match `files`, and returns whether any document changed.
    pub fn update(
        &mut self,
        source: &DocumentSource,
        files: Vec<ListedFile>,
        cache: &Path,
    ) -> Result<bool> {
        let keys: Vec<ContentHash> = self.documents.iter().map(|metadata| metadata.key).collect();
        let mut cached = std::mem::take(&mut self.documents).into_iter().peekable();
        let mut has_read_file = false;
        self.skipped.clear();
        for file in files {
            while cached.next_if(|metadata| metadata.file < file.path).is_some() {}
            let is_same = |metadata: &DocumentMetadata| {
                metadata.file == file.path
                    && metadata.stamp == file.stamp
                    && metadata.stamp.is_some()
            };
            let metadata = match cached.next_if(is_same) {
                Some(metadata) => Ok(metadata),
                None => DocumentMetadata::from_listed_file(source, file)
                    .inspect(|_| has_read_file = true),
            };
            match metadata {
                Ok(metadata) => self.documents.push(metadata),
                Err(diagnostic) => self.skipped.push(diagnostic),
            }
        }
        let has_changed = !self.documents.iter().map(|metadata| metadata.key).eq(keys);
        if has_changed || has_read_file {
            cache_file::save_with_checksum(cache, &self.documents)?;
        }
        Ok(has_changed)
    }

    /// Finds a document by its id, its file path, or the last component of its id if that is
    /// unique.
    pub fn find(&self, id: &str) -> Option<&DocumentMetadata> {
        let find_index = |file: &str| {
            self.documents.binary_search_by(|metadata| metadata.file.as_str().cmp(file)).ok()
        };
        if let Some(index) = find_index(&Document::id_to_path(id))
            .or_else(|| find_index(id.trim_start_matches("./")))
        {
            return Some(&self.documents[index]);
        }
        let mut matches =
            self.documents.iter().filter(|metadata| metadata.id().rsplit('/').next() == Some(id));
        matches.next().filter(|_| matches.next().is_none())
    }
}

fn load_document(
    source: &DocumentSource,
    path: &str,
    stamp: Option<&str>,
) -> Result<(Document, ContentHash), Diagnostic> {
    let bytes = source.read_file(path, stamp).map_err(|error| {
        let read_error =
            |error| Diagnostic::new(path, None, format!("cannot read the file: {error:#}"));
        error.downcast().unwrap_or_else(read_error)
    })?;
    let document = if markdown::is_markdown(path) {
        markdown::parse_document(&SourceFile::decode(path, &bytes)?)
    } else {
        Document::parse(path, &bytes)?
    };
    Ok((document, hash_content([path.as_bytes(), &bytes])))
}

/// Returns the cluster of a document that specifies none: its directory.
fn get_default_cluster(path: &str) -> &str {
    let relative_path = path.strip_prefix(CONTEXT_DIR).and_then(|rest| rest.strip_prefix('/'));
    relative_path.unwrap_or(path).rsplit_once('/').map_or("general", |(directory, _)| directory)
}
