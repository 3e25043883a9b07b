//! Seeds orch's clone by copying the object files of the checkout, like a local `git clone`.
//!
//! A fetch would traverse every tree in history, and each landing adds a version of the directory
//! of finished topics. The cost of copying depends only on file size. Hard links are not used,
//! because git would then also change the mtimes in the checkout.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use fs_err::{self as fs, File};

use super::checkout::BranchTips;
use super::store::corruption::is_empty_or_zeroed;
use super::{CommitId, EntryKind, Repo};
use crate::util::fs::replace_file_atomically;

impl Repo {
    /// Starts seeding a new clone, concurrently with the first query to the remote.
    pub(super) async fn begin_seeding(&self) {
        if !self.store.git_dir().join("refs/orch").exists() {
            self.seed_all_branches().await;
        }
    }

    /// Returns the tip of `branch` in the checkout, if seeding copied its complete history.
    pub(super) async fn seed_branch(&self, branch: &str) -> Option<CommitId> {
        self.seed_all_branches().await.get(branch).copied().filter(|&tip| self.has_all_blobs(tip))
    }

    /// Copies the objects of the checkout and returns whether the clone now has the complete
    /// history of `commit`.
    pub(super) async fn seed_commit(&self, commit: CommitId) -> bool {
        self.seed_objects().await && self.has_all_blobs(commit)
    }

    /// Copies the objects of the checkout and returns whether that succeeded.
    pub(super) async fn seed_objects(&self) -> bool {
        self.is_checkout_complete() && self.copy_checkout_objects().await.is_ok()
    }

    async fn seed_all_branches(&self) -> &BranchTips {
        let seed_branches = async || {
            ensure!(
                self.is_checkout_complete(),
                "the checkout {} is shallow, partial or uses alternates",
                self.checkout.root.display()
            );
            // List the branches before copying, so that the copy includes all their objects.
            let branches = self.checkout.list_branches().await?;
            // Fails if `git gc` removes a file concurrently; everything is then fetched from the
            // remote.
            self.copy_checkout_objects().await?;
            Ok(branches)
        };
        self.seeded_branches.get_or_init(async || seed_branches().await.unwrap_or_default()).await
    }

    async fn copy_checkout_objects(&self) -> io::Result<()> {
        let [from, to] = [&*self.checkout.common_dir, self.store.git_dir()]
            .map(|git_dir| git_dir.join("objects"));
        tokio::task::spawn_blocking(move || copy_object_directory(&from, &to)).await?
    }

    /// Returns whether every blob in the tree of `commit` is present. Objects missing from a
    /// corrupt checkout must be fetched from the remote instead.
    fn has_all_blobs(&self, commit: CommitId) -> bool {
        let store = &self.store;
        let objects = self.store.to_thread_local();
        let files = store
            .get_commit_tree(commit)
            .and_then(|tree| store.diff_trees(tree.to_empty_tree(), tree));
        files.is_ok_and(|files| {
            let mut entries = files.iter().filter_map(|file| file.after);
            entries.all(|entry| {
                entry.kind == EntryKind::Commit || objects.has_object(entry.id.0).unwrap_or(false)
            })
        })
    }

    /// Returns whether the checkout stores all its objects: it is not shallow or partial and has no
    /// alternates.
    fn is_checkout_complete(&self) -> bool {
        let exists = |file: &str| self.checkout.common_dir.join(file).exists();
        !exists("shallow")
            && !exists("objects/info/alternates")
            && self.git_config.iter_subsections("remote", "promisor").next().is_none()
            && self.git_config.get("extensions.partialclone").is_none()
    }
}

/// Copies loose objects before packs, because a loose object that disappears concurrently has been
/// packed.
fn copy_object_directory(from: &Path, to: &Path) -> io::Result<()> {
    for directory in list_file_names(from, |name| name.len() == 2)? {
        fs::create_dir_all(to.join(&directory))?;
        for object in list_file_names(&from.join(&directory), |name| !name.starts_with("tmp"))? {
            copy_file_atomically(
                &from.join(&directory).join(&object),
                &to.join(&directory).join(&object),
            )?;
        }
    }
    let from = from.join("pack");
    let to = to.join("pack");
    for index in list_file_names(&from, |name| name.ends_with(".idx") && !name.starts_with('.'))? {
        // Copy the index last, because git uses a pack as soon as its index exists.
        for file in [index.with_extension("pack"), index] {
            copy_file_atomically(&from.join(&file), &to.join(&file))?;
        }
    }
    Ok(())
}

fn list_file_names(directory: &Path, predicate: impl Fn(&str) -> bool) -> io::Result<Vec<PathBuf>> {
    let names = fs::read_dir(directory)?.map(|item| Ok(PathBuf::from(item?.file_name())));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| name.to_str().is_some_and(&predicate));
    Ok(names)
}

/// Copies `from` to `to` atomically, unless `to` exists.
fn copy_file_atomically(from: &Path, to: &Path) -> io::Result<()> {
    if !to.exists() {
        if is_empty_or_zeroed(from) {
            return Err(io::Error::other(format!("{} is empty or zeroed", from.display())));
        }
        replace_file_atomically(to, |file| io::copy(&mut File::open(from)?, file).map(drop))?;
    }
    Ok(())
}
