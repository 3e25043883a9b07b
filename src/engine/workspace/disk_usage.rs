//! Measures free disk space and the disk usage of directories.

use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use fs_err as fs;
use walkdir::WalkDir;
use walkdir::os::unix::MetadataExt as _;

use crate::policy::StorageConfig;
use crate::util::fs::remove_path;
use crate::util::state_dir::StateDir;
use crate::util::text::HintedError;

/// Returns whether the filesystem of `state` has less free space than `limits.min_free`.
pub fn is_disk_space_low(state: &StateDir, limits: &StorageConfig) -> Result<bool> {
    let disk = rustix::fs::statvfs(state.path())?;
    Ok(ByteSize(disk.f_bavail.saturating_mul(disk.f_frsize)) < limits.min_free)
}

pub fn require_free_space(state: &StateDir, limits: &StorageConfig) -> Result<()> {
    if is_disk_space_low(state, limits)? {
        bail!(HintedError::new(
            format!(
                "the filesystem of {} has less than {} free",
                state.path().display(),
                limits.min_free
            ),
            "free disk space, or lower storage.min_free",
        ));
    }
    Ok(())
}

/// Returns the disk usage of `directory`, without following symlinks.
pub fn measure_disk_usage(directory: &Path) -> ByteSize {
    let files = walk_directory(directory).filter_map(|entry| entry.metadata().ok());
    ByteSize(files.map(|file| file.blocks() * 512).sum())
}

/// Removes `directory`, including read-only subdirectories such as those of the Go module cache.
/// Symlinks are removed, not followed.
pub fn force_remove_all(directory: &Path) -> std::io::Result<()> {
    remove_path(directory).or_else(|_| {
        for entry in walk_directory(directory).filter(|entry| entry.file_type().is_dir()) {
            fs::set_permissions(entry.path(), std::fs::Permissions::from_mode(0o700))?;
        }
        remove_path(directory)
    })
}

fn walk_directory(directory: &Path) -> impl Iterator<Item = walkdir::DirEntry> {
    WalkDir::new(directory).follow_root_links(false).max_open(10).into_iter().flatten()
}
