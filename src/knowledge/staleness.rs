//! Determines whether the files that a document describes changed after the document's last change.
//! It uses only the first-parent git history, so it also works for manually written documents.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::Result;
use bstr::{BString, ByteSlice as _};
use serde::{Deserialize, Serialize};

use super::source::DocumentSource;
use super::{CONTEXT_DIR, DocumentMetadata, cache_file};
use crate::git::{CommitId, ObjectStore, TreeId};
use crate::util::glob::is_within;

pub struct StalenessChecker {
    store: ObjectStore,
    history: Option<DocumentHistory>,
    uncommitted: Vec<BString>,
    /// Cache of the paths that changed in a directory between a commit and the tip.
    changed_paths: HashMap<(CommitId, String), Vec<BString>>,
}

impl StalenessChecker {
    pub fn new(
        source: &DocumentSource,
        documents: &[DocumentMetadata],
        untracked: &[BString],
        cache: &Path,
    ) -> Result<Self> {
        let store = source.store().clone();
        let history = source
            .resolve_tip()?
            .map(|tip| DocumentHistory::compute(&store, tip, documents, cache));
        let history = history.transpose()?;
        let mut uncommitted = source.list_modified_paths()?;
        uncommitted.extend_from_slice(untracked);
        uncommitted.sort_unstable();
        Ok(Self { store, history, uncommitted, changed_paths: HashMap::new() })
    }

    pub fn is_stale(&mut self, metadata: &DocumentMetadata) -> Result<bool> {
        let Self { store, history: Some(history), uncommitted, changed_paths } = self else {
            return Ok(false);
        };
        let Some(&last_modified) = history.last_modified.get(&metadata.file) else {
            return Ok(false);
        };
        if uncommitted.binary_search_by(|path| path[..].cmp(metadata.file.as_bytes())).is_ok() {
            return Ok(false);
        }
        // Changes to other context documents do not make this one stale.
        let is_described =
            |path: &BString| metadata.paths.matches(path) && !is_within(path, CONTEXT_DIR);
        if uncommitted.iter().any(is_described) {
            return Ok(true);
        }
        for directory in metadata.paths.iter_base_paths() {
            let key = (last_modified, directory.to_owned());
            if !changed_paths.contains_key(&key) {
                let old_tree = store.get_commit_tree(last_modified)?;
                let tip_tree = store.get_commit_tree(history.tip)?;
                changed_paths.insert(
                    key.clone(),
                    store.list_changed_paths(directory, Some(old_tree), tip_tree)?,
                );
            }
            if changed_paths[&key].iter().any(is_described) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The commit that last changed each document that has `paths`.
#[derive(Serialize, Deserialize)]
struct DocumentHistory {
    tip: CommitId,
    #[serde(rename = "written")]
    last_modified: HashMap<String, CommitId>,
}

impl DocumentHistory {
    /// Traverses the history from `tip` until it reaches the cached tip or has resolved every
    /// document.
    fn compute(
        store: &ObjectStore,
        tip: CommitId,
        documents: &[DocumentMetadata],
        cache: &Path,
    ) -> Result<Self> {
        let mut cached: Option<Self> = cache_file::load_with_checksum(cache);
        let is_new_tip = cached.as_ref().is_none_or(|cached| cached.tip != tip);
        let documents_with_paths = documents.iter().filter(|metadata| !metadata.paths.is_empty());
        let covers_all = |cached: &mut Self| {
            documents_with_paths
                .clone()
                .all(|metadata| cached.last_modified.contains_key(&metadata.file))
        };
        if let Some(cached) = cached.take_if(|cached| !is_new_tip && covers_all(cached)) {
            return Ok(cached);
        }
        // Exclude uncommitted documents, which would cause a traversal of the entire history.
        let mut unresolved = list_changed_documents(store, None, store.get_commit_tree(tip)?)?;
        unresolved =
            documents_with_paths.filter_map(|metadata| unresolved.take(&metadata.file)).collect();

        let mut last_modified = HashMap::new();
        let mut commits = store.walk_first_parents(tip).peekable();
        while !unresolved.is_empty()
            && let Some((id, commit)) = commits.next().transpose()?
        {
            if let Some(cached) = cached.take_if(|cached| cached.tip == id) {
                last_modified.extend(
                    cached.last_modified.into_iter().filter(|(file, _)| unresolved.remove(file)),
                );
            }
            let parent_tree = commits.peek().and_then(|parent| Some(parent.as_ref().ok()?.1.tree));
            let changed = list_changed_documents(store, parent_tree, commit.tree)?.into_iter();
            last_modified
                .extend(changed.filter(|file| unresolved.remove(file)).map(|file| (file, id)));
        }
        let history = Self { tip, last_modified };
        if is_new_tip {
            cache_file::save_with_checksum(cache, &history)?;
        }
        Ok(history)
    }
}

fn list_changed_documents(
    store: &ObjectStore,
    old: Option<TreeId>,
    new: TreeId,
) -> Result<BTreeSet<String>> {
    let paths = store.list_changed_paths(CONTEXT_DIR, old, new)?;
    Ok(paths.iter().map(|path| path.to_str_lossy().into_owned()).collect())
}
