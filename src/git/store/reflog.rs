//! The reflogs of the journals: a second record of each ref's values, which only a repair reads.

use anyhow::Result;
use gix::refs::transaction::PreviousValue;
use walkdir::WalkDir;

use super::refs::build_ref_update;
use crate::git::{CommitId, ObjectStore};
use crate::util::file_lock::FileLock;
use crate::util::fs::write_atomically;

pub struct ReflogEntry {
    pub commit: CommitId,
    pub message: String,
}

impl ObjectStore {
    /// Returns the reflog entries of the ref `name`, oldest first. Skips corrupt lines.
    pub fn read_reflog(&self, name: &str) -> Result<Vec<ReflogEntry>> {
        let mut buffer = Vec::new();
        let repo = self.to_thread_local();
        let mut entries = Vec::new();
        for line in repo.refs.reflog_iter(name, &mut buffer)?.into_iter().flatten().flatten() {
            // The ref may be older than its reflog.
            if entries.is_empty() && !line.previous_oid().is_null() {
                let commit = CommitId(line.previous_oid());
                entries.push(ReflogEntry { commit, message: String::new() });
            }
            let commit = CommitId(line.new_oid());
            entries.push(ReflogEntry { commit, message: line.message.to_string() });
        }
        Ok(entries)
    }

    /// Removes the commits that `is_valid` rejects from the reflog of the ref `name`. `git fsck` and
    /// `git gc` fail on a reflog that names a commit with missing objects.
    pub fn prune_reflog(
        &self,
        name: &str,
        mut is_valid: impl FnMut(CommitId) -> Result<bool>,
    ) -> Result<()> {
        let _refs_lock = self.lock_refs()?;
        let mut buffer = Vec::new();
        let repo = self.to_thread_local();
        let mut content = Vec::new();
        for line in repo.refs.reflog_iter(name, &mut buffer)?.into_iter().flatten().flatten() {
            let mut line = line.to_owned();
            if !is_valid(CommitId(line.previous_oid))? {
                line.previous_oid = self.hash_kind().null();
            }
            if is_valid(CommitId(line.new_oid))? {
                line.write_to(&mut content)?;
            }
        }
        Ok(write_atomically(&self.git_dir().join("logs").join(name), &content)?)
    }

    /// Sets each ref that is missing, or that has fallen back to an older value in `packed-refs`,
    /// to the last value in its reflog.
    pub fn restore_refs_from_reflogs(&self, refs_lock: &FileLock) -> Result<()> {
        let logs = self.git_dir().join("logs");
        let mut edits = Vec::new();
        for file in WalkDir::new(&logs).into_iter().flatten() {
            let name = file.path().strip_prefix(&logs)?.to_string_lossy();
            if !file.file_type().is_file()
                || gix::validate::reference::name((*name).into()).is_err()
            {
                continue;
            }
            let entries = self.read_reflog(&name)?;
            let Some(last) = entries.last() else { continue };
            let is_outdated = self.find_ref(&name)?.is_none_or(|current| {
                current != last.commit && entries.iter().any(|entry| entry.commit == current)
            });
            if is_outdated {
                let message = Some(&*last.message);
                edits.push(build_ref_update(&name, PreviousValue::Any, last.commit, message)?);
            }
        }
        self.commit_ref_edits(refs_lock, &edits, None)
    }
}
