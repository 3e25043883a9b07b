//! Transfers LFS objects between the remote and orch's clone. git-lfs normally does this from a
//! hook or during checkout, but orch pushes with hooks disabled, and a worktree must not select the
//! server.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use anyhow::{Result, bail};
use bstr::ByteSlice as _;
use gix::objs::FindExt as _;

use super::Upstream;
use crate::git::command::TRANSFER_TIMEOUT;
use crate::git::trunk::format_git_error;
use crate::git::{ObjectStore, TreeId};
use crate::util::text::HintedError;

/// Size limit of a pointer file in the LFS specification.
const MAX_POINTER_BYTES: u64 = 1024;
const FILES_PER_UPLOAD: usize = 500;

/// The SHA-256 of an LFS object, in hex.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LfsObjectId(String);

impl LfsObjectId {
    fn parse_pointer(pointer: &[u8]) -> Option<Self> {
        let mut lines = pointer.strip_prefix(b"version https://git-lfs")?.lines();
        let hex = lines.find_map(|line| line.strip_prefix(b"oid sha256:"))?;
        (hex.len() == 64 && hex.iter().all(u8::is_ascii_hexdigit))
            .then(|| Self(hex.to_str_lossy().into_owned()))
    }

    fn get_object_path(&self, store: &ObjectStore) -> PathBuf {
        let Self(hex) = self;
        store.git_dir().join("lfs/objects").join(&hex[..2]).join(&hex[2..4]).join(hex)
    }
}

impl Upstream<'_> {
    /// Downloads the LFS objects of `tree`. Those of `cached_tree` are already present.
    pub async fn download_lfs_objects(
        &self,
        cached_tree: Option<TreeId>,
        tree: TreeId,
    ) -> Result<()> {
        let store = &self.repo.store;
        if cached_tree.is_none() && !has_lfs_attributes_recursive(store, tree)? {
            return Ok(());
        }
        // A change to `.gitattributes` can turn existing pointer files into LFS files.
        let keeps_attributes = |old: &TreeId| {
            let changes = store.diff_trees(*old, tree);
            changes.is_ok_and(|tree_changes| {
                !tree_changes.iter().any(|change| change.path.ends_with(b".gitattributes"))
            })
        };
        let old =
            cached_tree.filter(keeps_attributes).map_or_else(|| store.write_empty_tree(), Ok)?;
        let object_ids = find_added_lfs_objects(store, old, tree)?;
        if object_ids.iter().all(|object_id| object_id.get_object_path(store).exists()) {
            return Ok(());
        }
        let commit = store.write_commit(tree, &[], "Large files\n")?;
        self.run_lfs("download", &["fetch", &self.resolve_lfs_remote(), &commit.to_string()]).await
    }

    /// Uploads the LFS objects that `trees` reference and trunk does not.
    pub async fn upload_lfs_objects(&self, trees: &[TreeId]) -> Result<()> {
        let mut object_ids = BTreeSet::new();
        for &tree in trees {
            object_ids.extend(find_added_lfs_objects(&self.repo.store, self.trusted_tree, tree)?);
        }
        let (ids, remote): (Vec<&str>, _) =
            (object_ids.iter().map(|object_id| &*object_id.0).collect(), self.resolve_lfs_remote());
        for ids in ids.chunks(FILES_PER_UPLOAD) {
            self.run_lfs("upload", &[&["push", "--object-id", &remote], ids].concat()).await?;
        }
        Ok(())
    }

    async fn run_lfs(&self, operation: &str, args: &[&str]) -> Result<()> {
        if self.repo.git_config.get("filter.lfs.clean").is_none() {
            bail!(HintedError::new(
                format!(
                    "cannot {operation} LFS files: the git config of {} has no `filter.lfs.clean`",
                    self.repo.checkout.root.display()
                ),
                "install git-lfs, run `git lfs install` and restart orch",
            ));
        }
        let mut git = self.git.clone();
        // git-lfs checks the LFS storage next to each alternate object directory before it
        // downloads.
        if self.local_git_dir.join("lfs").is_dir() {
            git = git
                .with_env("GIT_ALTERNATE_OBJECT_DIRECTORIES", self.local_git_dir.join("objects"));
        }
        let committed_config = self.read_committed_config(".lfsconfig").await?;
        let user_config = self.user_config();
        let remote_key = self.remote.map(|remote| format!("remote.{remote}.lfsurl"));
        for key in ["lfs.url", "lfs.pushurl"].into_iter().chain(remote_key.as_deref()) {
            if let Some(url) =
                user_config.and_then(|config| config.get(key)).or(committed_config.get(key))
            {
                git = git.with_config(key, url);
            }
        }
        let output = git.run_supervised(&[&["lfs"], args].concat(), TRANSFER_TIMEOUT).await?;
        if !output.is_success() {
            bail!(HintedError::new(
                format!("cannot {operation} LFS files: {}", format_git_error(&output)),
                format!("check that `git lfs {}` works without a prompt", args[0]),
            ));
        }
        Ok(())
    }

    /// Returns the remote argument for git-lfs, which accepts a directory only as a `file:` URL.
    fn resolve_lfs_remote(&self) -> String {
        match self.repo.checkout.root.join(&self.url).canonicalize() {
            Ok(directory) if directory == self.repo.checkout.root => {
                format!("file://{}", self.repo.checkout.common_dir.display())
            }
            Ok(directory) => format!("file://{}", directory.display()),
            Err(_) => self.remote.unwrap_or(&self.url).to_owned(),
        }
    }
}

/// Returns the LFS objects that the change from `old` to `new` adds.
fn find_added_lfs_objects(
    store: &ObjectStore,
    old: TreeId,
    new: TreeId,
) -> Result<BTreeSet<LfsObjectId>> {
    let changes = store.diff_trees(old, new)?;
    let mut object_ids = BTreeSet::new();
    let mut lfs_directories = HashMap::new();
    for change in &changes {
        let Some(file) = change.after.filter(|entry| entry.is_file()) else { continue };
        let mut has_lfs_filter = false;
        for length in change.path.find_iter("/").map(|slash| slash + 1).chain([0]) {
            let directory = &change.path[..length];
            if !lfs_directories.contains_key(directory) {
                lfs_directories.insert(directory, has_lfs_attributes(store, new, directory)?);
            }
            has_lfs_filter |= lfs_directories[directory];
        }
        if has_lfs_filter && store.get_blob_size(file.id)? < MAX_POINTER_BYTES {
            object_ids.extend(LfsObjectId::parse_pointer(&store.read_blob(file.id)?));
        }
    }
    Ok(object_ids)
}

/// Returns whether any `.gitattributes` in `tree` enables LFS. Much faster than listing all files,
/// which a repository without LFS can therefore skip.
fn has_lfs_attributes_recursive(store: &ObjectStore, tree: TreeId) -> Result<bool> {
    let mut pending_trees = vec![tree];
    let mut buffer = Vec::new();
    while let Some(directory) = pending_trees.pop() {
        for entry in store.find_tree_iter(&directory.0, &mut buffer)? {
            let entry = entry?;
            if entry.mode.is_tree() {
                pending_trees.push(TreeId(entry.oid.to_owned()));
            } else if entry.filename == ".gitattributes"
                && has_lfs_attributes(store, directory, b"")?
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn has_lfs_attributes(store: &ObjectStore, tree: TreeId, directory: &[u8]) -> Result<bool> {
    let attributes = store.find_entry(tree, [directory, b".gitattributes"].concat())?;
    let Some(file) = attributes.filter(|entry| entry.is_file()) else { return Ok(false) };
    Ok(store.read_blob(file.id)?.contains_str("filter=lfs"))
}
