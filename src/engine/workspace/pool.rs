//! The worktree pool. Slots are reset instead of recreated, so that build output is reused.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use fs_err as fs;
use serde::{Deserialize, Serialize};

use crate::git::{CommitId, Repo};
use crate::model::topic::{TodoId, TopicId};
use crate::util::file_lock::FileLock;
use crate::util::fs::{create_directory_atomically, load_json, save_json};

/// A directory without this file was not created by orch and is never modified.
const MARKER_FILE: &str = "orch-slot";
const UNSAVED_WORK_FILE: &str = "unsaved.json";

/// Verification has separate slots and caches, so that files left by an agent cannot make a check
/// pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WorktreePool {
    Agents,
    Verification,
    /// For read-only roles, so that they do not invalidate the build output of other worktrees.
    Readers,
    /// For the role that has no tools. These worktrees are usually empty.
    Specialists,
}

impl WorktreePool {
    pub const ALL: [Self; 4] = [Self::Agents, Self::Verification, Self::Readers, Self::Specialists];

    /// Lists the index and directory of each slot that orch created.
    pub(super) fn list_slots(self, repo: &Repo) -> Vec<(usize, PathBuf)> {
        let entries = fs::read_dir(self.get_directory(repo)).into_iter().flatten().flatten();
        let indexed_dirs = entries.filter_map(|slot_dir| {
            Some((slot_dir.file_name().to_str()?.parse().ok()?, slot_dir.path()))
        });
        indexed_dirs.filter(|(_, slot_dir)| slot_dir.join(MARKER_FILE).exists()).collect()
    }

    pub fn has_idle_slot(self, repo: &Repo) -> bool {
        let mut slots = self.list_slots(repo).into_iter();
        slots.any(|(index, slot_dir)| {
            matches!(WorktreeSlot::acquire_if_idle(slot_dir, index, false), Ok(Some(_)))
        })
    }

    pub(super) fn get_cache_dir(self, repo: &Repo) -> PathBuf {
        self.get_directory(repo).join("caches")
    }

    /// Returns the path of the lock that every workspace using the caches holds in shared mode.
    pub(super) fn get_cache_lock_path(self, repo: &Repo) -> PathBuf {
        self.get_directory(repo).join("caches.lock")
    }

    pub(super) fn get_directory(self, repo: &Repo) -> PathBuf {
        repo.state.get_pool_directory(match self {
            Self::Agents => "agents",
            Self::Verification => "verify",
            Self::Readers => "readers",
            Self::Specialists => "specialists",
        })
    }
}

/// Identifies the todo whose edits are in a slot but not yet in the journal.
#[derive(Serialize, Deserialize)]
pub struct UnsavedWork {
    pub topic: TopicId,
    pub todo: TodoId,
    pub start: CommitId,
    /// Paths copied from the checkout, which must be excluded from snapshots.
    #[serde(rename = "private")]
    pub private_paths: Vec<String>,
}

pub struct WorktreeSlot {
    pub directory: PathBuf,
    pub index: usize,
    /// Whether the slot was created by this acquisition.
    pub is_new: bool,
    _lease: FileLock,
}

impl WorktreeSlot {
    /// Acquires the first slot at or after `first_index` that belongs to orch, is idle and has no
    /// unsaved work.
    pub fn acquire(repo: &Repo, pool: WorktreePool, first_index: usize) -> Result<Self> {
        let pool_dir = pool.get_directory(repo);
        for index in first_index.. {
            let slot_dir = pool_dir.join(index.to_string());
            let is_new = create_slot_directory(&slot_dir)?;
            if let Some(slot) = Self::acquire_if_idle(slot_dir, index, is_new)? {
                return Ok(slot);
            }
        }
        unreachable!("a new slot is always free")
    }

    /// Creates and acquires the slot at `index`. Returns `None` if it already exists.
    pub(super) fn acquire_new(
        repo: &Repo,
        pool: WorktreePool,
        index: usize,
    ) -> Result<Option<Self>> {
        let slot_dir = pool.get_directory(repo).join(index.to_string());
        if create_slot_directory(&slot_dir)? {
            Self::acquire_if_idle(slot_dir, index, true)
        } else {
            Ok(None)
        }
    }

    pub(super) fn acquire_if_idle(
        slot_dir: PathBuf,
        index: usize,
        is_new: bool,
    ) -> Result<Option<Self>> {
        let Some(slot) = Self::try_acquire_lease(slot_dir, index, is_new)? else { return Ok(None) };
        let is_idle = !slot.directory.join(UNSAVED_WORK_FILE).exists()
            && FileLock::try_acquire(&slot.get_process_lock_path())?.is_some();
        Ok(is_idle.then_some(slot))
    }

    fn try_acquire_lease(slot_dir: PathBuf, index: usize, is_new: bool) -> Result<Option<Self>> {
        let marker = slot_dir.join(MARKER_FILE);
        let lease = if marker.exists() { FileLock::try_acquire(&marker)? } else { None };
        Ok(lease.map(|_lease| Self { directory: slot_dir, index, is_new, _lease }))
    }

    /// Acquires the slots that a terminated orch process left with unsaved edits, once no process
    /// runs in them. The record is `None` if its file cannot be read or parsed.
    pub async fn acquire_abandoned(repo: &Repo) -> Result<Vec<(Self, Option<UnsavedWork>)>> {
        let mut abandoned_slots = Vec::new();
        let slots = WorktreePool::Agents.list_slots(repo).into_iter();
        for (index, slot_dir) in
            slots.filter(|(_, slot_dir)| slot_dir.join(UNSAVED_WORK_FILE).exists())
        {
            if let Some(slot) = Self::try_acquire_lease(slot_dir, index, false)?
                // The previous holder of the lease may have saved the edits in the meantime.
                && slot.directory.join(UNSAVED_WORK_FILE).exists()
                && FileLock::try_acquire_with_timeout(&slot.get_process_lock_path(), Duration::from_secs(10)).await?.is_some()
            {
                let unsaved = load_json(&slot.directory.join(UNSAVED_WORK_FILE));
                abandoned_slots.push((slot, unsaved));
            }
        }
        Ok(abandoned_slots)
    }

    /// Returns the path of the lock that the supervisor of each process in this slot holds in
    /// shared mode.
    pub fn get_process_lock_path(&self) -> PathBuf {
        self.directory.join("processes.lock")
    }

    /// Prevents this slot from being reset until [`mark_saved`](Self::mark_saved) is called.
    pub fn mark_unsaved(&self, unsaved: &UnsavedWork) -> Result<()> {
        save_json(&self.directory.join(UNSAVED_WORK_FILE), unsaved)
    }

    pub fn mark_saved(&self) -> Result<()> {
        Ok(fs::remove_file(self.directory.join(UNSAVED_WORK_FILE))?)
    }
}

/// Creates `slot_dir` atomically. Returns `false` if it already exists or another process created
/// it concurrently.
fn create_slot_directory(slot_dir: &Path) -> Result<bool> {
    create_directory_atomically(slot_dir, |directory| fs::write(directory.join(MARKER_FILE), ""))
        .with_context(|| format!("cannot create a worktree in {}", slot_dir.display()))
}
