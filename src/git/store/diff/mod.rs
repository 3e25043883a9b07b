//! Tree diffs and three-way merges that need no working tree.

mod bounded;

use std::fmt::Write as _;
use std::time::Duration;

use anyhow::{Result, ensure};
use bstr::{BString, ByteSlice as _};
use gix::diff::tree::recorder::Change as Recorded;
use gix::merge::blob::builtin_driver::text::Labels;
use gix::merge::tree::TreatAsUnresolved;
use gix::object::tree::EntryKind;
use gix::objs::FindExt as _;

use crate::git::{BlobId, ObjectStore, TreeEntry, TreeId};
use crate::util::blocking::run_blocking;
use crate::util::text::{Digest, HintedError, truncate_middle};
use bounded::BoundedRecorder;

/// A patch lists only the name of a file larger than this.
const MAX_PATCH_FILE_BYTES: u64 = 2 << 20;

/// One changed path. A rename is a deletion plus an addition, so that rules apply to both paths.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeChange {
    pub path: BString,
    pub before: Option<TreeEntry>,
    pub after: Option<TreeEntry>,
}

impl TreeChange {
    /// Returns a digest of `changes` that is independent of the tree they apply to.
    pub fn compute_digest(changes: &[Self]) -> Digest {
        let format_entry =
            |entry: Option<TreeEntry>| entry.map(|e| format!("{:o} {}", e.kind as u16, e.id));
        Digest::from_parts(changes.iter().flat_map(|change| {
            let [before, after] = [change.before, change.after].map(format_entry);
            [
                change.path.to_vec(),
                before.unwrap_or_default().into(),
                after.unwrap_or_default().into(),
            ]
        }))
    }
}

pub struct TreeMergeResult {
    /// The merged tree. A conflict that cannot be written with markers keeps the `ours` version.
    pub tree: TreeId,
    pub conflicts: Vec<BString>,
}

/// A unified diff.
pub struct Patch {
    pub text: String,
    /// Whether `text` omits content, because of a size limit or a binary file.
    pub is_truncated: bool,
}

impl Patch {
    fn truncate(&mut self, limit: usize) {
        self.is_truncated |= self.text.len() > limit;
        self.text = truncate_middle(&self.text, limit);
    }
}

impl ObjectStore {
    /// Returns the changes from `old` to `new`, sorted by path.
    pub fn diff_trees(&self, old: TreeId, new: TreeId) -> Result<Vec<TreeChange>> {
        let mut old_data = Vec::new();
        let mut new_data = Vec::new();
        let old_entries = self.find_tree_iter(&old.0, &mut old_data)?;
        let new_entries = self.find_tree_iter(&new.0, &mut new_data)?;
        let mut visitor = BoundedRecorder::default();
        let diff_result = run_blocking(|| {
            gix::diff::tree(
                old_entries,
                new_entries,
                gix::diff::tree::State::default(),
                self,
                &mut visitor,
            )
        });
        ensure!(
            !visitor.is_exceeded(),
            HintedError::new(
                format!(
                    "the diff from tree {old} to tree {new} exceeds the limit: over 2,000,000 files and directories differ"
                ),
                "split the change"
            )
        );
        diff_result?;

        let to_tree_entry = |mode: gix::object::tree::EntryMode, id| {
            (!mode.is_tree()).then(|| TreeEntry { kind: mode.kind(), id: BlobId(id) })
        };
        let changes = visitor.recorder.records.into_iter().map(|record| match record {
            Recorded::Addition { entry_mode, oid, path, .. } => {
                TreeChange { path, before: None, after: to_tree_entry(entry_mode, oid) }
            }
            Recorded::Deletion { entry_mode, oid, path, .. } => {
                TreeChange { path, before: to_tree_entry(entry_mode, oid), after: None }
            }
            Recorded::Modification { previous_entry_mode, previous_oid, entry_mode, oid, path } => {
                let before = to_tree_entry(previous_entry_mode, previous_oid);
                TreeChange { path, before, after: to_tree_entry(entry_mode, oid) }
            }
        });
        let mut changes: Vec<_> = changes.filter(|change| change.before != change.after).collect();
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(changes)
    }

    /// Returns `tree` with `changes` reverted.
    pub fn revert_changes<'a>(
        &self,
        tree: TreeId,
        changes: impl IntoIterator<Item = &'a TreeChange>,
    ) -> Result<TreeId> {
        self.edit_tree(tree, changes.into_iter().map(|change| (&change.path, change.before)))
    }

    /// Formats a unified diff of at most about `limit` bytes. Small files are included in full and
    /// large files share the remaining bytes, so that one large file cannot displace the others.
    pub fn format_patch(&self, changes: &[TreeChange], limit: usize) -> Result<String> {
        Ok(self.build_patch(changes, limit)?.text)
    }

    /// Like [`format_patch`](Self::format_patch), but also reports whether any content was omitted.
    pub fn build_patch(&self, changes: &[TreeChange], limit: usize) -> Result<Patch> {
        let mut patches =
            changes.iter().map(|c| self.format_file_patch(c)).collect::<Result<Vec<_>>>()?;
        let mut by_size: Vec<&mut Patch> = patches.iter_mut().collect();
        by_size.sort_by_key(|patch| patch.text.len());
        let mut remaining_bytes = limit;
        for (patch, remaining_files) in by_size.into_iter().zip((1..=changes.len()).rev()) {
            patch.truncate((remaining_bytes / remaining_files).max(400));
            remaining_bytes = remaining_bytes.saturating_sub(patch.text.len());
        }
        let mut combined = Patch {
            text: patches.iter().map(|patch| patch.text.as_str()).collect(),
            is_truncated: patches.iter().any(|patch| patch.is_truncated),
        };
        combined.truncate(limit + limit / 8);
        Ok(combined)
    }

    fn format_file_patch(&self, change: &TreeChange) -> Result<Patch> {
        let format_path = |side: Option<TreeEntry>, prefix| match side {
            Some(_) => format!("{prefix}/{}", change.path.to_str_lossy().replace('\n', "\\n")),
            None => "/dev/null".to_owned(),
        };
        let mut patch = format!(
            "--- {}\n+++ {}\n",
            format_path(change.before, "a"),
            format_path(change.after, "b")
        );
        let kinds = [change.before, change.after].map(|side| side.map(|entry| entry.kind));
        if let [before, Some(after)] = kinds
            && before.unwrap_or(EntryKind::Blob) != after
        {
            writeln!(patch, "new mode {:o}", after as u16)?;
        }
        match (self.read_diff_text(change.before)?, self.read_diff_text(change.after)?) {
            (Some(before), Some(after)) => {
                let mut config = similar::TextDiff::configure();
                let diff = config.timeout(Duration::from_secs(1)).diff_lines(&before, &after);
                write!(patch, "{}", diff.unified_diff())?;
                Ok(Patch { text: patch, is_truncated: false })
            }
            _ => {
                patch.push_str("[… a binary or very large file, whose bytes are left out …]\n");
                Ok(Patch { text: patch, is_truncated: true })
            }
        }
    }

    fn read_diff_text(&self, side: Option<TreeEntry>) -> Result<Option<String>> {
        Ok(match side {
            None => Some(String::new()),
            Some(TreeEntry { kind: EntryKind::Commit, id }) => Some(format!("submodule at {id}\n")),
            Some(entry) if self.get_blob_size(entry.id)? > MAX_PATCH_FILE_BYTES => None,
            Some(entry) => {
                // Git's NUL byte heuristic is not used: a NUL in a comment would hide the changes
                // to a source file.
                let text = self.read_blob(entry.id)?.to_str_lossy().into_owned();
                let is_non_text = |c: char| {
                    c == char::REPLACEMENT_CHARACTER || (c.is_control() && !c.is_whitespace())
                };
                (text.len() < 4096 || text.matches(is_non_text).count() * 10 < text.len())
                    .then_some(text)
            }
        })
    }

    /// Performs a three-way merge of `ours` and `theirs` against `base`. `labels` are used in
    /// conflict markers.
    pub fn merge_trees(
        &self,
        base: TreeId,
        [ours, theirs]: [TreeId; 2],
        labels: [&str; 2],
    ) -> Result<TreeMergeResult> {
        if base == ours || base == theirs || ours == theirs {
            return Ok(TreeMergeResult {
                tree: if base == ours { theirs } else { ours },
                conflicts: vec![],
            });
        }
        let repo = self.to_thread_local();
        let [current, other] = labels.map(|label| Some(label.into()));
        let labels = Labels { ancestor: None, current, other };
        let options = repo.tree_merge_options()?.with_rewrites(Some(Default::default()));
        let outcome = run_blocking(|| repo.merge_trees(base.0, ours.0, theirs.0, labels, options))?;
        let tree = self.write_edited_tree(outcome.tree.detach())?;

        let unresolved = outcome.conflicts.iter();
        let mut conflicts: Vec<BString> = unresolved
            .filter(|conflict| conflict.is_unresolved(TreatAsUnresolved::git()))
            .flat_map(|conflict| [conflict.ours.location(), conflict.theirs.location()])
            .map(ToOwned::to_owned)
            .collect();
        conflicts.sort();
        conflicts.dedup();

        // Conflict markers block landing until they are resolved. Revert conflicts without markers
        // to `ours`; otherwise a no-op repair could silently discard our changes.
        let mut unmarked = self.diff_trees(ours, tree)?;
        unmarked.retain(|change| {
            let text = change
                .after
                .filter(TreeEntry::is_file)
                .and_then(|file| self.read_blob(file.id).ok());
            conflicts.binary_search(&change.path).is_ok()
                && !text.is_some_and(|text| text.contains_str("<<<<<<< "))
        });
        Ok(TreeMergeResult { tree: self.revert_changes(tree, &unmarked)?, conflicts })
    }
}
