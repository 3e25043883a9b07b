//! The base commit of a change, together with the policy that the change is evaluated against.

use anyhow::{Context as _, Result, ensure};
use bstr::ByteSlice as _;
use rayon::prelude::*;

use super::file_source::PathType;
use super::{CONFIG_PATH, EditContent, FileSource, Policy, ProposedEdit, Severity, Violation};
use crate::git::{BlobReader, CommitId, EntryKind, ObjectStore, TreeChange, TreeEntry, TreeId};
use crate::util::blocking::run_blocking;
use crate::util::glob::{Globs, is_within};
use crate::util::text::SourceFile;

/// Minimum number of changes per worker thread. Evaluating fewer takes about as long as spawning a
/// thread.
const MIN_CHANGES_PER_THREAD: usize = 32;

pub struct BaseCommit {
    pub commit: CommitId,
    pub tree: TreeId,
    pub policy: Policy,
    store: ObjectStore,
}

impl BaseCommit {
    pub fn load(store: &ObjectStore, commit: CommitId) -> Result<Self> {
        let tree = store.get_commit_tree(commit)?;
        let policy = Policy::load(&TreeFiles { store, tree })?;
        Ok(Self { commit, tree, policy, store: store.clone() })
    }

    /// Pairs `commit` with a `policy` loaded from another source, such as the checkout.
    pub fn with_policy(policy: Policy, store: &ObjectStore, commit: CommitId) -> Result<Self> {
        Ok(Self { commit, tree: store.get_commit_tree(commit)?, policy, store: store.clone() })
    }

    pub fn as_file_source(&self) -> impl FileSource {
        TreeFiles { store: &self.store, tree: self.tree }
    }

    /// Returns the protected paths to list in agent prompts. Omits check scripts that do not exist,
    /// such as the `pytest.py` that would shadow `python -m pytest`: they are protected, but
    /// listing them is confusing.
    pub fn list_protected_paths_for_prompt(&self) -> Vec<&str> {
        let is_absent = |path: &str| matches!(self.store.find_entry(self.tree, path), Ok(None));
        let mut paths = self.policy.list_protected_paths();
        paths.retain(|path| !(self.policy.is_check_script(path.as_bytes()) && is_absent(path)));
        paths
    }

    pub fn diff_tree(&self, tree: TreeId) -> Result<Vec<TreeChange>> {
        self.store.diff_trees(self.tree, tree)
    }

    /// Returns the policy violations in the diff from this commit to `tree`.
    pub fn evaluate_tree(&self, tree: TreeId, may_change: &Globs) -> Result<Vec<Violation>> {
        let changes = self.diff_tree(tree)?;
        let mut violations =
            run_blocking(|| self.policy.evaluate_changes(&self.store, &changes, may_change))?;
        if let Some(change) =
            changes.iter().find(|change| self.policy.depends_on_path(&change.path))
        {
            violations.extend(Policy::check_policy_loads(&self.store, tree, change));
        }
        Ok(violations)
    }
}

impl Policy {
    /// Returns whether `tree` contains the orch config file.
    pub fn exists_in_tree(store: &ObjectStore, tree: TreeId) -> Result<bool> {
        Ok(store.find_entry(tree, CONFIG_PATH)?.is_some())
    }

    /// Returns whether `path` is inside `.orch` or `.claude`.
    pub fn is_policy_path(path: &[u8]) -> bool {
        is_within(path, ".orch") || is_within(path, ".claude")
    }

    /// Returns a violation attributed to `change` if the policy in `tree` fails to load.
    pub fn check_policy_loads(
        store: &ObjectStore,
        tree: TreeId,
        change: &TreeChange,
    ) -> Option<Violation> {
        Self::load(&TreeFiles { store, tree }).err().map(|error| Violation {
            rule: "valid-policy".to_owned(),
            path: change.path.to_string(),
            line: None,
            message: format!("cannot load the policy after this change: {error:#}"),
            severity: Severity::Denied,
        })
    }

    /// Calls [`evaluate_change`](Self::evaluate_change) on each of `changes`, in parallel for large
    /// inputs. Preserves their order.
    pub fn evaluate_changes(
        &self,
        store: &ObjectStore,
        changes: &[TreeChange],
        may_change: &Globs,
    ) -> Result<Vec<Violation>> {
        let evaluate_chunk = |changes: &[TreeChange]| {
            let mut blobs = store.create_blob_reader();
            let mut violations = Vec::new();
            for change in changes {
                let result = self.evaluate_change(&mut blobs, change, may_change);
                violations
                    .extend(result.with_context(|| {
                        format!("cannot read the changed file {}", change.path)
                    })?);
            }
            Ok(violations)
        };
        if changes.len() <= MIN_CHANGES_PER_THREAD {
            return evaluate_chunk(changes);
        }
        let chunks: Result<Vec<_>> =
            changes.par_chunks(MIN_CHANGES_PER_THREAD).map(evaluate_chunk).collect();
        Ok(chunks?.into_iter().flatten().collect())
    }

    /// Reads the blobs of `change` and calls [`evaluate_edit`](Self::evaluate_edit) on them.
    pub fn evaluate_change(
        &self,
        blobs: &mut BlobReader,
        change: &TreeChange,
        may_change: &Globs,
    ) -> Result<Vec<Violation>> {
        let evaluate =
            |content| self.evaluate_edit(ProposedEdit { path: &change.path, content }, may_change);
        let is_submodule =
            |tree_entry: Option<TreeEntry>| tree_entry.is_some_and(|e| e.kind == EntryKind::Commit);
        if is_submodule(change.before) || is_submodule(change.after) {
            return Ok(evaluate(EditContent::Submodule));
        }
        let Some(entry) = change.after else { return Ok(evaluate(EditContent::Unknown)) };
        let after = blobs.read(entry.id)?;
        if entry.kind == EntryKind::Link {
            return Ok(evaluate(EditContent::Link { target: &after }));
        }
        // The old blob can only remove line violations, so read it only if there is one.
        let violations_without_diff = evaluate(EditContent::Text { before: &[], after: &after });
        let Some(old_entry) = change
            .before
            .filter(|_| violations_without_diff.iter().any(|violation| violation.line.is_some()))
        else {
            return Ok(violations_without_diff);
        };
        let before = blobs.read(old_entry.id)?;
        Ok(evaluate(EditContent::Text { before: &before, after: &after }))
    }
}

struct TreeFiles<'a> {
    store: &'a ObjectStore,
    tree: TreeId,
}

impl FileSource for TreeFiles<'_> {
    fn read_with_limit(&self, path: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let resolved_path = self.resolve_symlink_chain(path)?.pop().unwrap_or_default();
        let Some(file) =
            self.store.find_entry(self.tree, resolved_path)?.filter(TreeEntry::is_file)
        else {
            return Ok(None);
        };
        let size = self.store.get_blob_size(file.id)?;
        ensure!(size <= limit, SourceFile::create_size_error(path, size));
        self.store.read_blob(file.id).map(Some)
    }

    fn read_link(&self, path: &str) -> Result<Option<String>> {
        let link =
            self.store.find_entry(self.tree, path)?.filter(|entry| entry.kind == EntryKind::Link);
        link.map(|link| Ok(self.store.read_blob(link.id)?.to_str_lossy().into_owned())).transpose()
    }

    fn get_path_type(&self, path: &str) -> Result<Option<PathType>> {
        Ok(self.store.find_entry(self.tree, path)?.map(|entry| match entry.kind {
            EntryKind::Blob | EntryKind::BlobExecutable => PathType::File,
            EntryKind::Tree => PathType::Directory,
            EntryKind::Link | EntryKind::Commit => PathType::Other,
        }))
    }

    fn list_files(&self, directory: &str) -> Result<Vec<String>> {
        let entries = self
            .store
            .list_directory(
                self.tree,
                &self.resolve_symlink_chain(directory)?.pop().unwrap_or_default(),
            )?
            .into_iter();
        let files = entries.filter(|(_, entry)| entry.kind != EntryKind::Tree);
        Ok(files.map(|(name, _)| name.to_str_lossy().into_owned()).collect())
    }
}
