//! A workspace's temporary directory. It is outside the state directory, whose path can be too long
//! for a Unix socket.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};

use super::WorktreeSlot;
use super::disk_usage::force_remove_all;
use crate::util::blocking::run_blocking;
use crate::util::fs::{load_json, save_json};

/// Lists each temporary directory of a slot from before its creation until after its removal, so
/// that a kill cannot leak one. It is rewritten on each use, so its mtime is the time of the last
/// use.
pub const TEMP_DIRS_FILE: &str = "temp.json";

pub struct WorkspaceTempDir(PathBuf);

impl WorkspaceTempDir {
    pub fn create(slot: &WorktreeSlot) -> Result<Self> {
        let name = format!("orch-{:012x}", getrandom::u64()? >> 16);
        let directory = fs_err::canonicalize(std::env::temp_dir())?.join(name);
        let mut temp_dirs = remove_previous_temp_dirs(&slot.directory);
        temp_dirs.push(directory.clone());
        save_json(&slot.directory.join(TEMP_DIRS_FILE), &temp_dirs)?;
        DirBuilder::new()
            .mode(0o700)
            .create(&directory)
            .with_context(|| format!("cannot create the directory {}", directory.display()))?;
        Ok(Self(directory))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for WorkspaceTempDir {
    fn drop(&mut self) {
        run_blocking(|| force_remove_all(&self.0)).ok();
    }
}

/// Removes the temporary directories recorded for the slot at `slot_dir`, and returns those that
/// remain.
pub fn remove_previous_temp_dirs(slot_dir: &Path) -> Vec<PathBuf> {
    let mut directories: Vec<PathBuf> =
        load_json(&slot_dir.join(TEMP_DIRS_FILE)).unwrap_or_default();
    directories.retain(|directory| {
        directory.exists() && run_blocking(|| force_remove_all(directory)).is_err()
    });
    directories
}
