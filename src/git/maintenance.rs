//! Packs the refs and objects of orch's clone while steps continue to use it.

use std::time::Duration;

use anyhow::{Result, bail};
use fs_err as fs;
use gix::refs::file::transaction::PackedRefs;
use gix::refs::transaction::PreviousValue;

use super::store::refs::build_ref_update;
use super::trunk::format_git_error;
use super::{ObjectStore, Repo};
use crate::util::file_lock::FileLock;

const REPACK_TIMEOUT: Duration = Duration::from_hours(1);
/// Fewer loose refs than this have a negligible cost and are not packed.
const MIN_LOOSE_REFS_TO_PACK: usize = 100;

impl ObjectStore {
    /// Moves the refs under `prefix` into `packed-refs`. They must be protected by `_lock` and
    /// never deleted, so that no other process rewrites that file. `git pack-refs` would pack all
    /// other refs too.
    pub fn pack_refs(&self, _lock: &FileLock, prefix: &str) -> Result<()> {
        let directory = self.git_dir().join(prefix);
        let file = self.git_dir().join("packed-refs");
        if file.exists() {
            self.create_transfer_view()?;
        }
        if fs::read_dir(directory).map_or(0, Iterator::count) < MIN_LOOSE_REFS_TO_PACK {
            return Ok(());
        }
        // After a manual `git gc` in the clone, `packed-refs` contains refs that other processes
        // may be deleting concurrently.
        let packed = if file.exists() { fs::read_to_string(&file)? } else { String::new() };
        if !packed.lines().all(|line| line.starts_with('#') || line.contains(prefix)) {
            return Ok(());
        }
        let mut edits = Vec::new();
        for (name, commit) in self.list_refs(prefix)? {
            if self.git_dir().join(&name).exists() {
                let expected = PreviousValue::MustExistAndMatch(commit.0.into());
                edits.push(build_ref_update(&name, expected, commit, None)?);
            }
        }
        // Two transactions, so that `packed-refs` is durable before any loose ref is removed.
        let refs_lock = self.lock_refs()?;
        for packing in [
            PackedRefs::DeletionsAndNonSymbolicUpdates(Box::new(self)),
            PackedRefs::DeletionsAndNonSymbolicUpdatesRemoveLooseSourceReference(Box::new(self)),
        ] {
            self.commit_ref_edits(&refs_lock, &edits, Some(packing))?;
        }
        self.create_transfer_view()
    }
}

impl Repo {
    /// Runs the subset of `git gc` that is safe here. The rest prunes unreachable objects, such as
    /// a tree under verification, and takes ref locks that orch would remove as stale.
    pub async fn repack_objects(&self) -> Result<()> {
        self.remove_stale_temp_packs()?;
        let args = ["repack", "-d", "-n", "-q", "--geometric=2", "--no-write-bitmap-index"];
        let output = self.git.run_supervised(&args, REPACK_TIMEOUT).await?;
        if !output.is_success() {
            bail!(
                "git repack failed in {}: {}",
                self.store.git_dir().display(),
                format_git_error(&output)
            );
        }
        Ok(())
    }

    /// Removes the temporary files of a killed fetch or repack that are too old to belong to a
    /// running one.
    fn remove_stale_temp_packs(&self) -> std::io::Result<()> {
        for file in fs::read_dir(self.store.git_dir().join("objects/pack"))?.flatten() {
            let name = file.file_name();
            let is_temporary = name.to_string_lossy().trim_start_matches('.').starts_with("tmp");
            let age = file.metadata().ok().and_then(|file| file.modified().ok()?.elapsed().ok());
            if is_temporary && age > Some(2 * REPACK_TIMEOUT) {
                fs::remove_file(file.path())?;
            }
        }
        Ok(())
    }
}
