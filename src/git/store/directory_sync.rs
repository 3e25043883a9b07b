//! Syncs directories of orch's clone. git and gix sync a file before they rename it, but neither
//! syncs the directory, so the rename alone does not survive a power loss.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fs_err as fs;
use parking_lot::Mutex;

use crate::util::fs::sync_path;

/// The modification time of each directory when this process last synced it.
#[derive(Default)]
pub struct DirectorySyncer(Mutex<HashMap<PathBuf, SystemTime>>);

impl DirectorySyncer {
    /// Syncs `directory` and its direct subdirectories.
    pub fn sync_with_children(&self, directory: &Path) -> io::Result<()> {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) {
                self.sync_if_modified(&entry.path())?;
            }
        }
        self.sync_if_modified(directory)
    }

    /// Syncs each directory that contains `file`, up to and including `root`.
    pub fn sync_ancestors(&self, file: &Path, root: &Path) -> io::Result<()> {
        let mut ancestors = file.ancestors().skip(1).take_while(|path| path.starts_with(root));
        ancestors.try_for_each(|directory| self.sync_if_modified(directory))
    }

    fn sync_if_modified(&self, directory: &Path) -> io::Result<()> {
        match self.sync_existing_directory(directory) {
            // git and gix remove directories that become empty.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn sync_existing_directory(&self, directory: &Path) -> io::Result<()> {
        let modified = fs::metadata(directory)?.modified()?;
        if self.0.lock().get(directory) == Some(&modified) {
            return Ok(());
        }
        let can_cache = !is_racy(modified);
        sync_path(directory)?;
        if can_cache {
            self.0.lock().insert(directory.to_owned(), modified);
        }
        Ok(())
    }
}

/// Returns whether a later change could have the same timestamp as `modified`.
fn is_racy(modified: SystemTime) -> bool {
    let has_subseconds =
        modified.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|time| time.subsec_nanos() > 0);
    let resolution = Duration::from_millis(if has_subseconds { 20 } else { 2020 });
    !modified.elapsed().is_ok_and(|age| age > resolution)
}
