//! A view of the clone for pushes and fetches that omits `packed-refs`, which holds finished
//! journals.
//!
//! Git resolves the commit of every ref before a fetch, so the cost of a fetch would otherwise grow
//! with the number of finished topics.

use anyhow::Result;
use fs_err as fs;
use fs_err::os::unix::fs::symlink;

use super::store::refs::VIEW_DIR;
use super::{Git, ObjectStore, Repo};
use crate::util::fs::{create_directory_atomically, remove_path};

const SYMLINKED_ENTRIES: [&str; 4] = ["config", "objects", "refs", "shallow"];

impl ObjectStore {
    pub(super) fn create_transfer_view(&self) -> Result<()> {
        if !self.has_transfer_view() {
            let view = self.git_dir().join(VIEW_DIR);
            remove_path(&view)?;
            create_directory_atomically(&view, |directory| {
                for entry in SYMLINKED_ENTRIES {
                    symlink(format!("../{entry}"), directory.join(entry))?;
                }
                fs::copy(self.git_dir().join("HEAD"), directory.join("HEAD")).map(drop)
            })?;
        }
        Ok(())
    }

    /// Returns whether the view is intact. Copying the state directory may drop or dereference the
    /// symlinks.
    fn has_transfer_view(&self) -> bool {
        let view = self.git_dir().join(VIEW_DIR);
        SYMLINKED_ENTRIES.iter().all(|entry| view.join(entry).is_symlink())
            && fs::read(view.join("HEAD")).is_ok_and(|head| head.starts_with(b"ref: "))
    }
}

impl Repo {
    /// Returns the git command for a transfer that accesses only refs under `prefix`.
    pub(super) fn build_transfer_command(&self, prefix: &str) -> Result<Git> {
        let clone = self.store.git_dir();
        let git = self.git.clone();
        // Git would delete the `shallow` symlink instead of its target, and a manual `git gc` in
        // the clone packs all refs.
        let can_use_view = self.store.has_transfer_view()
            && !clone.join("shallow").exists()
            && self.store.list_packed_refs(prefix)?.is_empty();
        Ok(if can_use_view { git.with_env("GIT_DIR", clone.join(VIEW_DIR)) } else { git })
    }
}
