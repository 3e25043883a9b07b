//! Evicts worktrees and caches that exceed their size limits. Both can be recreated; a worktree
//! that is in use or has unsaved edits is never evicted.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context as _, Result};
use bytesize::ByteSize;
use fs_err as fs;

use super::disk_usage::{force_remove_all, is_disk_space_low, measure_disk_usage};
use super::setup::SETUP_RECORD_FILE;
use super::{SLOT_HOME_DIR, WorktreePool, WorktreeSlot, temp_dir};
use crate::git::Repo;
use crate::policy::StorageConfig;
use crate::util::file_lock::FileLock;
use crate::util::fs::remove_path;

/// A directory is renamed to this before deletion, so that a kill cannot leave it partially deleted
/// and in use.
const TRASH_DIR: &str = "trash";

/// Enforces `limits`. A failure to remove one directory, such as one with container-owned files,
/// does not stop the other evictions.
pub fn enforce_storage_limits(repo: &Repo, limits: &StorageConfig) -> Result<()> {
    let result = evict_worktrees(repo, limits).and(evict_client_caches(repo, limits));
    WorktreePool::ALL
        .into_iter()
        .map(|pool| evict_pool_caches(repo, pool, limits))
        .fold(result, Result::and)
}

/// Evicts worktrees, least recently used first.
fn evict_worktrees(repo: &Repo, limits: &StorageConfig) -> Result<()> {
    let mut slots = Vec::new();
    for (index, slot_dir) in WorktreePool::ALL.into_iter().flat_map(|pool| pool.list_slots(repo)) {
        let last_used = fs::metadata(slot_dir.join(temp_dir::TEMP_DIRS_FILE))
            .and_then(|record| record.modified());
        let size = ByteSize(
            ["tree", SLOT_HOME_DIR, TRASH_DIR]
                .iter()
                .map(|name| measure_disk_usage(&slot_dir.join(name)).0)
                .sum(),
        );
        slots.push((last_used.unwrap_or(SystemTime::UNIX_EPOCH), size, index, slot_dir));
    }
    slots.sort();
    let mut total_size = ByteSize(slots.iter().map(|(_, size, ..)| size.0).sum());
    let mut result = Ok(());
    for (last_used, size, index, slot_dir) in slots {
        let should_evict = limits.is_expired(last_used)
            || total_size > limits.worktrees
            || is_disk_space_low(&repo.state, limits)?;
        if should_evict && let Some(slot) = WorktreeSlot::acquire_if_idle(slot_dir, index, false)? {
            match clear_slot(&slot.directory) {
                Ok(()) => total_size -= size,
                Err(error) => {
                    result = Err(error).context(format!(
                        "cannot empty the worktree slot {}",
                        slot.directory.display()
                    ))
                }
            }
        }
    }
    result
}

fn clear_slot(slot_dir: &Path) -> std::io::Result<()> {
    temp_dir::remove_previous_temp_dirs(slot_dir);
    for name in [SETUP_RECORD_FILE, "index", "submodules"] {
        remove_path(&slot_dir.join(name))?;
    }
    force_remove_all(&slot_dir.join(SLOT_HOME_DIR))?;
    move_to_trash(&slot_dir.join("tree"))?;
    force_remove_all(&slot_dir.join(TRASH_DIR))
}

/// Evicts the caches of `pool` entirely, because partial deletion could corrupt them.
fn evict_pool_caches(repo: &Repo, pool: WorktreePool, limits: &StorageConfig) -> Result<()> {
    let caches = pool.get_cache_dir(repo);
    if caches.exists()
        && (measure_disk_usage(&caches) > limits.caches || is_disk_space_low(&repo.state, limits)?)
        && let Some(_lock) = FileLock::try_acquire(&pool.get_cache_lock_path(repo))?
    {
        // Invalidate the setup records: installed dependencies may be in the caches or link to
        // them.
        pool.list_slots(repo)
            .iter()
            .try_for_each(|(_, slot_dir)| remove_path(&slot_dir.join(SETUP_RECORD_FILE)))?;
        move_to_trash(&caches)?;
    }
    force_remove_all(&caches.with_file_name(TRASH_DIR))
        .with_context(|| format!("cannot empty the cache directory {}", caches.display()))
}

/// Evicts the client caches, which grow with each client version. Requires the cache lock of every
/// pool, because a client may run in any.
fn evict_client_caches(repo: &Repo, limits: &StorageConfig) -> Result<()> {
    let caches = repo.state.get_client_caches_directory();
    if caches.exists()
        && (measure_disk_usage(&caches) > limits.caches || is_disk_space_low(&repo.state, limits)?)
    {
        let mut locks = Vec::new();
        for pool in WorktreePool::ALL {
            fs::create_dir_all(pool.get_directory(repo))?;
            locks.extend(FileLock::try_acquire(&pool.get_cache_lock_path(repo))?);
        }
        if locks.len() == WorktreePool::ALL.len() {
            move_to_trash(&caches)?;
        }
    }
    force_remove_all(&caches.with_file_name(TRASH_DIR))
        .with_context(|| format!("cannot empty the client cache directory {}", caches.display()))
}

fn move_to_trash(directory: &Path) -> std::io::Result<()> {
    let trash = directory.with_file_name(TRASH_DIR);
    force_remove_all(&trash)?;
    if directory.exists() { fs::rename(directory, trash) } else { Ok(()) }
}
