//! Repairs orch's clone: quarantines corrupt files and restores what the reflogs, the checkout and
//! the remote still have. The caller rolls back the journals that remain incomplete.

mod connectivity;
mod packs;

use std::path::Path;

use anyhow::{Result, bail};
use fs_err as fs;

use super::command::TRANSFER_TIMEOUT;
use super::trunk::format_git_error;
use super::{ObjectStore, Repo, Trunk, TrunkName, layout};
use crate::util::blocking::run_blocking;
use crate::util::file_lock::FileLock;
use crate::util::fs::{create_directories, remove_path, write_atomically};
use crate::util::text::HintedError;
use connectivity::ConnectivityChecker;

/// A repair in progress. If it is dropped before [`finish`](Self::finish), the next repair restarts
/// from the beginning.
pub struct CloneRepair {
    pub checker: ConnectivityChecker,
    store: ObjectStore,
    lock: FileLock,
}

impl CloneRepair {
    /// Deletes the incomplete refs that `is_cache` selects by name, so that they are fetched again.
    pub fn delete_incomplete_refs(&mut self, is_cache: impl Fn(&str) -> bool) -> Result<()> {
        for (name, commit) in self.store.list_refs("refs/orch/")? {
            if is_cache(&name) && !self.checker.is_complete(commit)? {
                self.store.set_ref(&self.lock, &name, None)?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        Ok(remove_path(&self.store.get_repair_marker_path())?)
    }
}

impl Repo {
    /// Quarantines corrupt files and restores trunk's objects. Returns `None` if the clone needs no
    /// repair. `is_journal_ref` selects, by name, the refs whose loss the caller must record.
    pub async fn begin_repair(
        &self,
        is_journal_ref: fn(&str) -> bool,
    ) -> Result<Option<CloneRepair>> {
        let store = &self.store;
        if !run_blocking(|| store.detect_corruption())? {
            return Ok(None);
        }
        let lock =
            FileLock::acquire(&self.state.get_repair_lock_path(), 2 * TRANSFER_TIMEOUT).await?;
        // Another process may have completed the repair while this one waited for the lock.
        if !run_blocking(|| store.detect_corruption())? {
            return Ok(None);
        }
        store.request_repair()?;
        run_blocking(|| self.quarantine_corrupt_files(is_journal_ref))?;
        self.repair_packs().await?;
        store.clear_caches();
        store.write_empty_tree()?;
        self.restore_trunk_objects().await?;
        let checker = ConnectivityChecker::new(store)?;
        Ok(Some(CloneRepair { checker, store: store.clone(), lock }))
    }

    fn quarantine_corrupt_files(&self, is_journal_ref: fn(&str) -> bool) -> Result<()> {
        let store = &self.store;
        layout::restore_metadata(store.git_dir(), &self.checkout)?;
        // No journal may be written between the removal of its ref and the ref's restoration.
        let refs_lock = store.lock_refs()?;
        for file in store.find_corrupt_files() {
            let name = file.strip_prefix(store.git_dir())?.to_string_lossy();
            if is_journal_ref(&name) && store.read_reflog(&name)?.is_empty() {
                // Without its ref, the journal would be indistinguishable from a new one. A ref to
                // a missing commit makes the caller roll it back, even after an interrupted repair.
                let missing_commit = "f".repeat(store.hash_kind().len_in_hex());
                write_atomically(&file, format!("{missing_commit}\n").as_bytes())?;
                tracing::warn!("the local file {} is corrupt and has no reflog", file.display());
            } else {
                self.quarantine_file(&file)?;
            }
        }
        store.restore_refs_from_reflogs(&refs_lock)?;
        drop(refs_lock);
        store.find_undecodable_objects().iter().try_for_each(|file| self.quarantine_file(file))
    }

    /// Moves `file` out of the clone. It is kept, since a partly zeroed pack still has usable data.
    fn quarantine_file(&self, file: &Path) -> Result<()> {
        let destination =
            self.state.get_quarantine_directory().join(file.strip_prefix(self.store.git_dir())?);
        create_directories(&destination.with_file_name(""))?;
        fs::rename(file, &destination)?;
        tracing::warn!(
            "the local file {} is corrupt; moved it to {} and started a repair",
            file.display(),
            destination.display()
        );
        Ok(())
    }

    /// Restores trunk's missing objects from the checkout, falling back to the remote. Journal
    /// snapshots reference trunk's history, so the journals are incomplete until trunk is restored.
    async fn restore_trunk_objects(&self) -> Result<()> {
        let saved_trunk = TrunkName::load(&self.state).map(|name| Trunk::new(self, name));
        // If the tip is unknown, any incomplete ref may be incomplete because trunk is.
        let roots = match saved_trunk.as_ref().map(Trunk::read_tip).transpose()?.flatten() {
            Some(tip) => vec![tip],
            None => self.store.list_refs("refs/orch/")?.into_values().collect(),
        };
        let are_roots_complete = || {
            let mut checker = ConnectivityChecker::new(&self.store)?;
            roots.iter().try_fold(true, |is_complete, &root| {
                anyhow::Ok(is_complete && checker.is_complete(root)?)
            })
        };
        if run_blocking(are_roots_complete)? {
            return Ok(());
        }
        self.seed_objects().await;
        if run_blocking(are_roots_complete)? {
            return Ok(());
        }
        let trunk = saved_trunk.unwrap_or_else(|| {
            let origin = self.remotes.iter().find(|remote| *remote == "origin");
            let remote = origin.or(self.remotes.first()).cloned();
            Trunk::new(self, TrunkName { remote, branch: "*".to_owned() })
        });
        self.refetch_trunk(&trunk).await
    }

    /// Fetches `trunk` through a temporary repository that shares the clone's objects but has no
    /// refs. With the clone's refs, fetch negotiation would report the missing objects as present.
    async fn refetch_trunk(&self, trunk: &Trunk) -> Result<()> {
        let git_dir = self.store.git_dir();
        let temp_directory = tempfile::tempdir_in(git_dir)?;
        layout::initialize_git_dir(temp_directory.path(), &self.checkout)?;
        let git = (self.git.clone().with_env("GIT_DIR", temp_directory.path()))
            .with_env("GIT_OBJECT_DIRECTORY", git_dir.join("objects"));
        // Without a remote, trunk consists of the user's branch and the landing branch, which may
        // not exist.
        let branch = if trunk.name.remote.is_some() { &trunk.name.branch } else { "*" };
        let refspec = format!("+refs/heads/{branch}:refs/heads/{branch}");
        let output = git
            .run_fetch(
                &trunk.get_remote_or_path(),
                &refspec,
                &["--update-shallow"],
                TRANSFER_TIMEOUT,
            )
            .await?;
        if !output.is_success() {
            bail!(HintedError::new(
                format!(
                    "the local clone {} is missing objects of {}, and fetching them failed: {}",
                    git_dir.display(),
                    trunk.name,
                    format_git_error(&output)
                ),
                "rerun the command once `git fetch` succeeds",
            ));
        }
        let fetched_shallow = temp_directory.path().join("shallow");
        if fetched_shallow.exists() && !git_dir.join("shallow").exists() {
            write_atomically(&git_dir.join("shallow"), &fs::read(fetched_shallow)?)?;
        }
        Ok(())
    }
}
