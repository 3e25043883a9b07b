//! A submodule, modelled as a nested worktree with its own index and disposable `.git`.

use anyhow::Result;
use bstr::{BString, ByteSlice as _};
use fs_err as fs;

use super::Worktree;
use crate::git::CommitId;
use crate::util::fs::remove_path;
use crate::util::text::Digest;

pub struct Submodule {
    pub path: BString,
    pub worktree: Worktree,
    commit: CommitId,
}

impl Submodule {
    pub fn new(parent: &Worktree, (path, commit): (BString, CommitId)) -> Self {
        let base_dir = parent
            .index
            .with_file_name("submodules")
            .join(Digest::from_parts([&path]).as_short_hex());
        Self {
            worktree: Worktree::with_root(&parent.repo, parent.resolve_path(&path), &base_dir),
            path,
            commit,
        }
    }

    /// Resets the submodule like [`Worktree::reset`]. As in git, an unfetched submodule becomes an
    /// empty directory.
    pub async fn reset(&self, private_paths: &[&str]) -> Result<Vec<BString>> {
        let Self { path, worktree, commit } = self;
        if !worktree.repo.store.has_commit(*commit)? {
            [&worktree.index, &worktree.root].into_iter().try_for_each(|path| remove_path(path))?;
            fs::create_dir(&worktree.root)?;
            return Ok(Vec::new());
        }
        let prefix = format!("{}/", path.to_str_lossy());
        let private_paths: Vec<_> =
            private_paths.iter().filter_map(|path| path.strip_prefix(&prefix)).collect();
        Ok(self.prefix_paths(Box::pin(worktree.reset(*commit, &private_paths)).await?))
    }

    pub fn prefix_paths(&self, paths: Vec<BString>) -> Vec<BString> {
        paths.iter().map(|path| bstr::join("/", [&self.path, path]).into()).collect()
    }

    pub fn is_checked_out(&self) -> bool {
        self.worktree.index.exists()
    }

    /// Returns whether the submodule has edits, commits or a stash that a reset would destroy.
    pub async fn has_local_changes(&self) -> Result<bool> {
        let root = &self.worktree.root;
        if !self.is_checked_out() {
            return Ok(fs::read_dir(root)?.next().is_some());
        }
        // Its `.git` initially has no objects, and every commit or stash adds some.
        let mut objects = fs::read_dir(root.join(".git/objects")).into_iter().flatten().flatten();
        Ok(objects.any(|entry| entry.file_name() != "info")
            || !Box::pin(self.worktree.list_dirty_paths(&[])).await?.is_empty())
    }
}
