//! Lists the changed paths in one directory, at a cost that is independent of the rest of the tree.

use anyhow::Result;
use bstr::BString;

use crate::git::{EntryKind, ObjectStore, TreeId};

impl ObjectStore {
    /// Returns the files at or under `directory` that differ between `old` and `new`. An empty
    /// `directory` is the root, and `None` for `old` is the empty tree.
    pub fn list_changed_paths(
        &self,
        directory: &str,
        old: Option<TreeId>,
        new: TreeId,
    ) -> Result<Vec<BString>> {
        let empty = || new.to_empty_tree();
        let mut trees = [old.unwrap_or_else(empty), new];
        let mut paths = vec![];
        let mut prefix = vec![];
        if !directory.is_empty() {
            let entries = [self.find_entry(trees[0], directory)?, self.find_entry(new, directory)?];
            if entries[0] == entries[1] {
                return Ok(paths);
            }
            if entries.iter().flatten().any(|entry| entry.kind != EntryKind::Tree) {
                paths.push(directory.into());
            }
            let directories =
                entries.map(|entry| entry.filter(|entry| entry.kind == EntryKind::Tree));
            trees = directories
                .map(|directory| directory.map_or_else(empty, |directory| TreeId(directory.id.0)));
            prefix = format!("{directory}/").into_bytes();
        }
        let changes = self.diff_trees(trees[0], trees[1])?;
        paths.extend(changes.iter().map(|change| [&prefix[..], &change.path].concat().into()));
        Ok(paths)
    }
}
