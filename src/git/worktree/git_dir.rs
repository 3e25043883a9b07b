//! The disposable `.git` of a worktree, which uses the objects of the clone as alternates. It gives
//! processes in the worktree an isolated stash, config and branches.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::ffi::OsStringExt as _;
use std::path::PathBuf;

use fs_err as fs;

use super::Worktree;
use super::disk::{ensure_directory, overwrite_file};
use crate::git::CommitId;
use crate::util::fs::remove_path;

impl Worktree {
    pub(super) fn reset_git_dir(&self, head: CommitId) -> io::Result<()> {
        let git_dir = self.root.join(".git");
        let clone = self.repo.store.git_dir();
        let core = self.repo.checkout.format_core_config(false);
        let identity = "[user]\nname = orch agent\nemail = agent@orch.invalid\n";
        let config = format!("{core}{identity}[commit]\ngpgSign = false\n");
        let mut pending_files = BTreeMap::from([
            (git_dir.join("config"), config.into_bytes()),
            (git_dir.join("HEAD"), format!("{head}\n").into_bytes()),
            (git_dir.join("index"), fs::read(&self.index)?),
            (
                git_dir.join("objects/info/alternates"),
                clone.join("objects").into_os_string().into_vec(),
            ),
            (git_dir.join("info/exclude"), fs::read(&self.excludes)?),
        ]);

        // Overwrite files in place, because creating and deleting them dominates the cost of a
        // small reset.
        let directories = ["", "refs", "info", "objects", "objects/info"];
        let directories =
            directories.map(|directory| git_dir.join(directory).components().collect::<PathBuf>());
        for directory in &directories {
            ensure_directory(directory)?;
            for item in fs::read_dir(directory)? {
                let path = item?.path();
                if pending_files
                    .get(&path)
                    .is_some_and(|bytes| overwrite_file(&path, bytes).is_ok())
                {
                    pending_files.remove(&path);
                } else if !directories.contains(&path) {
                    remove_path(&path)?;
                }
            }
        }
        pending_files.iter().try_for_each(|(path, bytes)| fs::write(path, bytes))?;
        // Without the `shallow` file, `git log` reports the shallow boundary as corruption.
        if clone.join("shallow").exists() {
            fs::copy(clone.join("shallow"), git_dir.join("shallow"))?;
        }
        // Git treats entries that are as new as the index as racily clean, so the copy must keep
        // the original mtime.
        let index_mtime = fs::metadata(&self.index)?.modified()?;
        fs::File::options().write(true).open(git_dir.join("index"))?.set_modified(index_mtime)
    }
}
