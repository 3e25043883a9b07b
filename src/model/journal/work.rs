//! The accumulated changes of a milestone. A stored format.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::git::{CommitId, ObjectStore, TreeChange, TreeId};

/// A snapshot of the work: `commit` has the tree `tree` and the trunk commit `base` as its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    pub base: CommitId,
    pub tree: TreeId,
    pub commit: CommitId,
}

impl Work {
    /// Writes a work commit with `tree` on top of the trunk commit `base`.
    pub fn from_tree(store: &ObjectStore, base: CommitId, tree: TreeId) -> Result<Self> {
        Ok(Self { base, tree, commit: store.write_commit(tree, &[base], "Work in progress\n")? })
    }

    pub fn list_changes(&self, store: &ObjectStore) -> Result<Vec<TreeChange>> {
        store.diff_trees(store.get_commit_tree(self.base)?, self.tree)
    }

    pub fn format_patch(&self, store: &ObjectStore, limit: usize) -> Result<String> {
        store.format_patch(&self.list_changes(store)?, limit)
    }
}
