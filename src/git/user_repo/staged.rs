//! Diffs the index against a tree.
//!
//! The cache-tree extension of the index records the tree id of each unchanged directory, so the
//! traversal enters only changed directories.

use std::cmp::Ordering;

use anyhow::{Context as _, Result, bail};
use bstr::ByteSlice as _;
use gix::index::entry::{Flags, Stage};
use gix::index::extension::Tree as Cached;
use gix::objs::TreeRefIter;
use gix::objs::tree::EntryRef;

use crate::git::{BlobId, TreeChange, TreeEntry, TreeId, UserRepo};
use crate::util::text::HintedError;

impl UserRepo {
    /// Returns the staged changes relative to `base`, sorted by path.
    pub fn diff_index(&self, base: TreeId) -> Result<Vec<TreeChange>> {
        // Skip the checksum, as git does: verifying it costs more than the whole diff.
        let index =
            gix::index::File::at_or_default(&self.index, self.hash_kind(), true, <_>::default())
                .with_context(|| format!("cannot read the git index {}", self.index.display()))?;
        let mut differ = IndexDiffer {
            user_repo: self,
            repo: self.store.to_thread_local(),
            index: &index,
            changes: Vec::new(),
        };
        differ.diff_directory(b"", index.entries(), index.tree(), base)?;
        Ok(differ.changes)
    }
}

struct IndexDiffer<'a> {
    user_repo: &'a UserRepo,
    repo: gix::Repository,
    index: &'a gix::index::State,
    changes: Vec<TreeChange>,
}

impl IndexDiffer<'_> {
    /// Diffs one directory. `staged` holds all index entries that start with `prefix`, which is
    /// empty or ends in a slash.
    fn diff_directory(
        &mut self,
        prefix: &[u8],
        mut staged: &[gix::index::Entry],
        cached: Option<&Cached>,
        old: TreeId,
    ) -> Result<()> {
        if cached.is_some_and(|cached| cached.num_entries.is_some() && cached.id == old.0) {
            return Ok(());
        }
        // A sparse index has a single entry for a directory that is not checked out.
        if let [sole_entry] = staged
            && sole_entry.mode.is_sparse()
            && sole_entry.path(self.index) == prefix
        {
            return self.record_tree_changes(prefix, old, TreeId(sole_entry.id));
        }

        let index = self.index;
        let old = self.repo.find_tree(old.0)?.detach();
        let old = TreeRefIter::from_bytes(&old.data, old.id.kind()).entries()?;
        // Trees and the index have the same sort order, so one pass matches their entries.
        let mut old = old.into_iter().peekable();
        while let Some(first) = staged.first() {
            let path = first.path(index).as_bytes();
            let rest = &path[prefix.len()..];
            let key = rest.find_byte(b'/').map_or(rest, |slash| &rest[..=slash]);
            while let Some(removed_entry) =
                old.next_if(|entry| compare_entry_name(entry, key).is_lt())
            {
                self.record_removal(prefix, removed_entry)?;
            }
            let before = old.next_if(|entry| compare_entry_name(entry, key).is_eq());

            let Some(name) = key.strip_suffix(b"/") else {
                self.record_file_change(
                    path,
                    before.map(convert_tree_entry),
                    convert_index_entry(first, path)?,
                );
                staged = &staged[1..];
                continue;
            };
            let child_prefix = &path[..prefix.len() + key.len()];
            let count = staged.partition_point(|entry| entry.path(index).starts_with(child_prefix));
            let cached = cached.and_then(|cached| {
                let position = cached.children.binary_search_by(|child| child.name[..].cmp(name));
                cached.children.get(position.ok()?)
            });
            let before =
                before.map_or_else(|| self.user_repo.empty_tree_id(), |e| TreeId(e.oid.into()));
            self.diff_directory(child_prefix, &staged[..count], cached, before)?;
            staged = &staged[count..];
        }
        old.try_for_each(|removed_entry| self.record_removal(prefix, removed_entry))
    }

    fn record_removal(&mut self, prefix: &[u8], removed_entry: EntryRef<'_>) -> Result<()> {
        let path = [prefix, removed_entry.filename].concat();
        if removed_entry.mode.is_tree() {
            let prefix = [&path[..], b"/"].concat();
            return self.record_tree_changes(
                &prefix,
                TreeId(removed_entry.oid.into()),
                self.user_repo.empty_tree_id(),
            );
        }
        self.record_file_change(&path, Some(convert_tree_entry(removed_entry)), None);
        Ok(())
    }

    fn record_file_change(
        &mut self,
        path: &[u8],
        before: Option<TreeEntry>,
        after: Option<TreeEntry>,
    ) {
        if before != after {
            self.changes.push(TreeChange { path: path.into(), before, after });
        }
    }

    fn record_tree_changes(&mut self, prefix: &[u8], old: TreeId, new: TreeId) -> Result<()> {
        for TreeChange { path, before, after } in self.user_repo.store.diff_trees(old, new)? {
            self.record_file_change(&[prefix, &path].concat(), before, after);
        }
        Ok(())
    }
}

/// Compares `entry` with `key` in git's order, in which a directory name ends in a slash, as it
/// does in `key`.
fn compare_entry_name(entry: &EntryRef<'_>, key: &[u8]) -> Ordering {
    if entry.mode.is_tree() {
        entry.filename.iter().chain(b"/").cmp(key)
    } else {
        entry.filename.as_bytes().cmp(key)
    }
}

fn convert_tree_entry(entry: EntryRef<'_>) -> TreeEntry {
    TreeEntry { kind: entry.mode.kind(), id: BlobId(entry.oid.into()) }
}

/// Returns the tree entry that a commit would record for `staged`, or `None` for an intent-to-add
/// entry.
fn convert_index_entry(staged: &gix::index::Entry, path: &[u8]) -> Result<Option<TreeEntry>> {
    if staged.stage() != Stage::Unconflicted {
        let message = format!("{} has an unresolved conflict", path.as_bstr());
        bail!(HintedError::new(message, "resolve the conflict, then `git add` the file"));
    }
    let mode = staged
        .mode
        .to_tree_entry_mode()
        .with_context(|| format!("the index entry {} has an unknown file mode", path.as_bstr()))?;
    let entry = TreeEntry { kind: mode.kind(), id: BlobId(staged.id) };
    Ok((!staged.flags.contains(Flags::INTENT_TO_ADD)).then_some(entry))
}
