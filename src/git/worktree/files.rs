//! Copies files between the clone, a worktree and its index.
//!
//! A file that needs no conversion is handled in process. A file that a `.gitattributes` may apply
//! to is delegated to git, which alone implements filters, encodings and line endings.

use std::io;

use anyhow::{Context as _, Result};
use bstr::{BStr, BString, ByteSlice as _};
use fs_err as fs;
use gix::index::entry::{Flags, Stat};
use gix::index::{Entry, State, write};

use super::disk::{DiskFile, build_index_stat, create_file, ensure_directory, is_directory};
use super::status::WorktreeStatus;
use super::{Worktree, iter_ancestors};
use crate::git::store::PATH_VALIDATION_OPTIONS;
use crate::git::{self, BlobId, TreeId};
use crate::util::fs::{remove_path, write_atomically};

const ATTRIBUTES_FILE: &[u8] = b".gitattributes";

/// Larger files are also delegated to git, to limit orch's memory use.
const MAX_IN_PROCESS_FILE_BYTES: u64 = 16 << 20;

impl Worktree {
    /// Updates the files and the index to match `tree`. Returns the paths that git must still
    /// write.
    pub(super) fn check_out_tree(
        &self,
        status: &mut WorktreeStatus,
        tree: TreeId,
    ) -> Result<Vec<BString>> {
        let old = &status.index;
        let mut new = self.build_index(tree)?;
        let mut missing_entry_indexes = Vec::new();
        let mut is_index_changed = !status.has_index;
        // The content of a file on disk also depends on its attributes.
        let attribute_directories: Vec<&[u8]> = join_indexes(old, &new)
            .filter_map(|(path, before, after)| {
                path.strip_suffix(ATTRIBUTES_FILE)
                    .filter(|_| convert_index_entry(before) != convert_index_entry(after))
            })
            .collect();
        let mut stats = Vec::with_capacity(new.entries().len());
        for (path, before, after) in join_indexes(old, &new) {
            let unchanged_entry = before.filter(|before| {
                let is_same = |after: &Entry| {
                    after.mode == before.mode
                        && (after.id == before.id || after.mode.is_submodule())
                };
                let is_stale = status.modified.contains(path)
                    || (!before.mode.is_submodule()
                        && attribute_directories.iter().any(|prefix| path.starts_with(prefix)));
                after.is_some_and(is_same) && !is_stale
            });
            is_index_changed |= unchanged_entry.is_none()
                || convert_index_entry(before) != convert_index_entry(after);
            if before.is_some() && unchanged_entry.is_none() {
                if self.has_no_symlink_ancestors(path) {
                    remove_path(&self.resolve_path(path))?;
                }
                // The parent directory may no longer be tracked.
                status.untracked.push(path.into());
            }
            if after.is_some() {
                missing_entry_indexes.extend(unchanged_entry.is_none().then_some(stats.len()));
                stats.push(unchanged_entry.map_or_default(|entry| entry.stat));
            }
        }

        let mut delegated_paths = Vec::new();
        let mut blobs = self.repo.store.create_blob_reader();
        // Checking all ancestors of a file costs more than writing it, so do it once per directory.
        let mut prepared_directory = None;
        let mut has_attributes = false;
        let write_entry = |&entry_index: &usize| {
            let entry = new.entry(entry_index);
            let path = entry.path(&new);
            let id = BlobId(entry.id);
            let absolute_path = self.resolve_path(path);
            let directory_length = path.rfind_byte(b'/').unwrap_or(0);
            let error_context = || {
                format!(
                    "cannot remove the existing entry or create the parent directories of {path}"
                )
            };
            if prepared_directory.replace(&path[..directory_length])
                != Some(&path[..directory_length])
            {
                self.ensure_parent_directories(path).with_context(error_context)?;
                has_attributes = self.has_attributes(&new, path);
            }
            remove_path(&absolute_path).with_context(error_context)?;
            if entry.mode.is_submodule() {
                fs::create_dir(&absolute_path)?;
            } else if !has_attributes
                && let Some(bytes) = blobs.read_with_limit(id, MAX_IN_PROCESS_FILE_BYTES)?
            {
                let write_result = create_file(&absolute_path, entry.mode, &bytes);
                stats[entry_index] = build_index_stat(
                    &write_result.with_context(|| format!("cannot write {path}"))?,
                );
            } else {
                delegated_paths.push(path.into());
            }
            anyhow::Ok(())
        };
        missing_entry_indexes.iter().try_for_each(write_entry)?;
        new.entries_mut().iter_mut().zip(stats).for_each(|(entry, stat)| entry.stat = stat);
        status.index = if is_index_changed { self.save_index(new)? } else { new };
        Ok(delegated_paths)
    }

    /// Stages the modified files and `new_paths` from disk. Returns the paths that git must still
    /// stage.
    pub(super) fn stage_files(
        &self,
        status: &mut WorktreeStatus,
        new_paths: Vec<BString>,
    ) -> Result<Vec<BString>> {
        let mut modified_paths = std::mem::take(&mut status.modified);
        let index = &mut status.index;
        modified_paths.extend(new_paths);
        if modified_paths.is_empty() {
            return Ok(Vec::new());
        }
        let mut staged = Vec::new();
        let mut delegated_paths = Vec::new();
        for path in modified_paths.iter().map(|path| path.as_bstr()) {
            let absolute_path = self.resolve_path(path);
            // A path that is behind a symlink, or is now a directory or FIFO, is no longer a
            // tracked file.
            let metadata = match absolute_path.symlink_metadata() {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    return Err(error).with_context(|| format!("cannot read {path}"));
                }
                metadata => metadata.ok().filter(|_| self.has_no_symlink_ancestors(path)),
            };
            match metadata.filter(|metadata| metadata.is_file() || metadata.is_symlink()) {
                None => status.untracked.push(path.into()),
                Some(metadata)
                    if metadata.len() > MAX_IN_PROCESS_FILE_BYTES
                        || self.has_attributes(index, path) =>
                {
                    // Keep the old entry, whose line endings git inspects, with zeroed stat data to
                    // force git to read the file.
                    let old = index.entry_by_path(path).filter(|old| !old.mode.is_submodule());
                    staged.extend(old.map(|old| (path, Stat::default(), old.id, old.mode)));
                    delegated_paths.push(path.into());
                }
                Some(_) => {
                    let file = DiskFile::read(&absolute_path)
                        .with_context(|| format!("cannot read {path}"))?;
                    if let Some(file) = file {
                        let id = self.repo.store.write_blob(&file.bytes)?.0;
                        staged.push((path, build_index_stat(&file.metadata), id, file.mode()));
                    }
                }
            }
        }
        index.remove_entries(|_, path, _| modified_paths.contains(path));
        for (path, stat, id, mode) in staged {
            index.dangerously_push_entry(stat, id, Flags::empty(), mode, path);
        }
        index.sort_entries();
        *index = self.save_index(std::mem::replace(index, State::new(self.hash_kind())))?;
        Ok(delegated_paths)
    }

    /// Writes the tree of `index` by editing `base_tree`. The cost grows with the difference
    /// between them.
    pub(super) fn write_index_tree(&self, index: &State, base_tree: TreeId) -> Result<TreeId> {
        let old = self.build_index(base_tree)?;
        let changed = join_indexes(&old, index).filter(|(_, before, after)| {
            convert_index_entry(*before) != convert_index_entry(*after)
        });
        let edits: Vec<_> =
            changed.map(|(path, _, after)| (path, convert_index_entry(after))).collect();
        if edits.is_empty() { Ok(base_tree) } else { self.repo.store.edit_tree(base_tree, edits) }
    }

    fn build_index(&self, tree: TreeId) -> Result<State> {
        Ok(State::from_tree(&tree.0, &self.repo.store, PATH_VALIDATION_OPTIONS)?)
    }

    fn save_index(&self, index: State) -> Result<State> {
        let file = gix::index::File::from_state(index, &self.index);
        let mut bytes = Vec::new();
        let options = write::Options { extensions: write::Extensions::None, skip_hash: false };
        file.write_to(&mut bytes, options)?;
        write_atomically(&self.index, &bytes)?;
        Ok(file.into_parts().0)
    }

    fn has_attributes(&self, index: &State, path: &BStr) -> bool {
        let starts = path.find_iter("/").map(|slash| slash + 1).chain([0]);
        let mut attributes = starts.map(|start| [&path[..start], ATTRIBUTES_FILE].concat());
        attributes.any(|file| {
            index.entry_by_path(file.as_bstr()).is_some() || self.resolve_path(&file).exists()
        })
    }

    /// Returns whether every ancestor of `path` is a directory and not a symlink.
    fn has_no_symlink_ancestors(&self, path: &BStr) -> bool {
        iter_ancestors(path).all(|directory| is_directory(&self.resolve_path(directory)))
    }

    /// Ensures that every ancestor of `path` is a directory, replacing files and symlinks.
    fn ensure_parent_directories(&self, path: &BStr) -> io::Result<()> {
        iter_ancestors(path)
            .try_for_each(|directory| ensure_directory(&self.resolve_path(directory)))
    }
}

fn convert_index_entry(entry: Option<&Entry>) -> Option<git::TreeEntry> {
    let entry = entry?;
    Some(git::TreeEntry { kind: entry.mode.to_tree_entry_mode()?.kind(), id: BlobId(entry.id) })
}

/// Iterates in order over the paths of both indexes, with the entry in `left` and in `right`.
fn join_indexes<'a>(
    left: &'a State,
    right: &'a State,
) -> impl Iterator<Item = (&'a BStr, Option<&'a Entry>, Option<&'a Entry>)> {
    let [mut left, mut right] = [left, right].map(|index| {
        index.entries().iter().map(move |entry| (entry.path(index), entry)).peekable()
    });
    std::iter::from_fn(move || {
        let path = [left.peek(), right.peek()].into_iter().flatten().map(|next| next.0).min()?;
        let [left, right] =
            [&mut left, &mut right].map(|side| Some(side.next_if(|next| next.0 == path)?.1));
        Some((path, left, right))
    })
}
