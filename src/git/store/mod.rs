//! Reads and writes the objects of orch's clone in process.

pub mod blobs;
mod cache;
mod changed_paths;
pub mod corruption;
pub mod diff;
mod directory_sync;
pub mod reflog;
pub mod refs;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use bstr::{BString, ByteSlice as _};
use gix::object::tree::EntryKind;
use gix::objs::tree::Editor;
use gix::objs::{Data, Exists as _, Find, FindExt as _, Kind, Write as _, WriteTo};
use gix::odb::loose;
use gix::odb::pack::cache::lru::MemoryCappedHashmap;
use gix::validate::path::component;
use gix::zlib::Compression;
use parking_lot::{RwLock, RwLockReadGuard};

use super::{BlobId, CommitId, TreeId};
use cache::ObjectCache;
use directory_sync::DirectorySyncer;

/// Size of the delta cache of each thread-local repository handle.
const DELTA_CACHE_BYTES: usize = 16 << 20;

/// An object up to this size occupies one disk block even without compression.
const MAX_UNCOMPRESSED_BYTES: usize = 4096 - 64;

/// Git's default path validation, which rejects every filesystem alias of `.git` in a tree.
pub(super) const PATH_VALIDATION_OPTIONS: component::Options = component::Options {
    protect_windows: false,
    protect_hfs: cfg!(target_os = "macos"),
    protect_ntfs: true,
};

#[derive(Clone)]
pub struct ObjectStore {
    git_dir: Arc<Path>,
    shared_repo: Arc<RwLock<gix::ThreadSafeRepository>>,
    cache: ObjectCache,
    /// Whether new objects are synced. Only orch's own clone needs that.
    is_durable: bool,
    pub(super) syncer: Arc<DirectorySyncer>,
}

/// The kind and object id at one path of a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeEntry {
    pub kind: EntryKind,
    pub id: BlobId,
}

impl TreeEntry {
    pub fn from_blob(id: BlobId) -> Self {
        Self { kind: EntryKind::Blob, id }
    }

    pub fn is_file(&self) -> bool {
        matches!(self.kind, EntryKind::Blob | EntryKind::BlobExecutable)
    }
}

pub struct Commit {
    pub tree: TreeId,
    pub parents: Vec<CommitId>,
    pub message: String,
}

impl From<gix::objs::CommitRef<'_>> for Commit {
    fn from(commit: gix::objs::CommitRef<'_>) -> Self {
        let parents = commit.parents().map(CommitId).collect();
        Self { tree: TreeId(commit.tree()), parents, message: commit.message.to_string() }
    }
}

impl ObjectStore {
    pub fn open(git_dir: &Path) -> Result<Self> {
        let shared = Arc::new(RwLock::new(open_repository(git_dir)?));
        Ok(Self {
            git_dir: git_dir.into(),
            shared_repo: shared,
            cache: ObjectCache::default(),
            is_durable: false,
            syncer: Arc::default(),
        })
    }

    /// Opens a repository whose new objects must survive a power loss.
    pub(super) fn open_durable(git_dir: &Path) -> Result<Self> {
        Ok(Self { is_durable: true, ..Self::open(git_dir)? })
    }

    /// Releases the cached objects and the memory-mapped packs. They are reloaded on demand.
    pub fn clear_caches(&self) {
        self.cache.clear();
        // If the clone was deleted, the next access reports the error.
        if let Ok(repo) = open_repository(&self.git_dir) {
            *self.shared_repo.write() = repo;
        }
    }

    pub(super) fn lock_shared_repo(&self) -> RwLockReadGuard<'_, gix::ThreadSafeRepository> {
        self.shared_repo.read()
    }

    pub(super) fn to_thread_local(&self) -> gix::Repository {
        let mut repo = self.lock_shared_repo().to_thread_local();
        // Verify the objects that a clone would receive; clones do not fetch replace refs.
        repo.objects.ignore_replacements = true;
        // Without a pack cache, each packed object is rebuilt from the base of its delta chain.
        repo.objects.set_pack_cache(|| Box::new(MemoryCappedHashmap::new(DELTA_CACHE_BYTES)));
        repo
    }

    pub fn git_dir(&self) -> &Path {
        &self.git_dir
    }

    pub(super) fn hash_kind(&self) -> gix::hash::Kind {
        self.lock_shared_repo().objects.object_hash()
    }

    /// Requests a repair of orch's own clone. gix does not classify every decoding error as
    /// corruption, so any failed read counts.
    fn report_read_error(&self) {
        if self.is_durable {
            self.request_repair().ok();
        }
    }

    pub fn has_commit(&self, commit: CommitId) -> Result<bool> {
        Ok(self.to_thread_local().has_object(commit.0)?)
    }

    /// Returns the `commits` that exist in the store. A shallow history references missing parents.
    pub fn filter_existing_commits(&self, commits: &[CommitId]) -> Result<Vec<CommitId>> {
        let present = commits.iter().map(|&commit| Ok(self.has_commit(commit)?.then_some(commit)));
        present.filter_map(Result::transpose).collect()
    }

    /// Resolves the abbreviated id `prefix` to a commit.
    pub fn resolve_id_prefix(&self, prefix: &str) -> Option<CommitId> {
        let repo = self.to_thread_local();
        let prefix = gix::hash::Prefix::from_hex(prefix).ok()?;
        let id = repo.objects.lookup_prefix(prefix, None).ok()??.ok()?;
        repo.find_commit(id).is_ok().then_some(CommitId(id))
    }

    pub fn read_commit(&self, id: CommitId) -> Result<Commit> {
        let mut buffer = Vec::new();
        Ok(Commit::from(self.find_commit(&id.0, &mut buffer)?))
    }

    pub fn get_commit_tree(&self, commit: CommitId) -> Result<TreeId> {
        Ok(self.read_commit(commit)?.tree)
    }

    /// Iterates over `tip` and its first-parent ancestors, newest first.
    pub fn walk_first_parents(
        &self,
        tip: CommitId,
    ) -> impl Iterator<Item = Result<(CommitId, Commit)>> {
        // Use one handle for the whole traversal and bypass the object cache, which a long history
        // would flush.
        let repo = self.to_thread_local();
        let mut next = Some(tip);
        let mut read_next_commit = move || {
            let Some(id) = next.take() else { return Ok(None) };
            let Some(object) =
                repo.try_find_object(id.0).inspect_err(|_| self.report_read_error())?
            else {
                // A shallow history references missing parents.
                ensure!(id != tip, "the commit {id} is missing from the object store");
                return Ok(None);
            };
            let commit = Commit::from(object.try_into_commit()?.decode()?);
            next = commit.parents.first().copied();
            Ok(Some((id, commit)))
        };
        std::iter::from_fn(move || read_next_commit().transpose())
    }

    /// Returns whether `commit` is `tip` or one of its ancestors.
    pub fn is_reachable_from(&self, tip: CommitId, commit: CommitId) -> Result<bool> {
        Ok(tip == commit
            || (self.has_commit(commit)? && self.to_thread_local().is_ancestor(commit.0, tip.0)?))
    }

    pub fn find_merge_base(&self, first: CommitId, second: CommitId) -> Result<Option<CommitId>> {
        Ok(self
            .to_thread_local()
            .merge_base(first.0, second.0)?
            .map(|base| CommitId(base.detach())))
    }

    pub fn read_blob(&self, id: BlobId) -> Result<Vec<u8>> {
        let mut buffer = Vec::new();
        self.find_blob(&id.0, &mut buffer)?;
        Ok(buffer)
    }

    pub fn get_blob_size(&self, id: BlobId) -> Result<u64> {
        match self.cache.get(&id.0) {
            Some((_, bytes)) => Ok(bytes.len() as u64),
            None => Ok(self.to_thread_local().find_header(id.0)?.size()),
        }
    }

    pub fn find_entry(&self, tree: TreeId, path: impl AsRef<[u8]>) -> Result<Option<TreeEntry>> {
        let mut root = Vec::new();
        let mut subtree_buffer = Vec::new();
        let segments = path.as_ref().split_str("/");
        let entry = self.find_tree_iter(&tree.0, &mut root)?.lookup_entry(
            self,
            &mut subtree_buffer,
            segments,
        )?;
        Ok(entry.map(|entry| TreeEntry { kind: entry.mode.kind(), id: BlobId(entry.oid) }))
    }

    /// Reads the regular file at `path` in `tree`.
    pub fn read_file(&self, tree: TreeId, path: &str) -> Result<Option<Vec<u8>>> {
        self.find_entry(tree, path)?
            .filter(TreeEntry::is_file)
            .map(|file| self.read_blob(file.id))
            .transpose()
    }

    /// Lists the direct children of `directory` in `tree`, sorted by name.
    pub fn list_directory(
        &self,
        tree: TreeId,
        directory: &str,
    ) -> Result<Vec<(BString, TreeEntry)>> {
        let Some(TreeEntry { kind: EntryKind::Tree, id }) = self.find_entry(tree, directory)?
        else {
            return Ok(Vec::new());
        };
        let mut buffer = Vec::new();
        let entries = self.find_tree(&id.0, &mut buffer)?.entries.into_iter().map(|entry| {
            let tree_entry =
                TreeEntry { kind: entry.mode.kind(), id: BlobId(entry.oid.to_owned()) };
            (entry.filename.to_owned(), tree_entry)
        });
        Ok(entries.collect())
    }

    pub fn write_empty_tree(&self) -> Result<TreeId> {
        self.write_object(&gix::objs::Tree::empty()).map(TreeId)
    }

    fn write_object(&self, object: &impl WriteTo) -> Result<gix::ObjectId> {
        let kind = object.kind();
        let mut data = Vec::new();
        object.write_to(&mut data)?;
        let id = gix::objs::compute_hash(self.hash_kind(), kind, &data)?;
        // A commit contains a timestamp and is almost always new, so skip the existence check.
        if kind == Kind::Commit || !self.is_stored(id)? {
            let compression = if data.len() <= MAX_UNCOMPRESSED_BYTES {
                Compression::NONE
            } else {
                Compression::BEST_SPEED
            };
            let sync_method = self.lock_shared_repo().refs.sync_method.filter(|_| self.is_durable);
            let options = loose::Options { compression, sync_method, ..Default::default() };
            let objects = loose::Store::at_opts(self.git_dir.join("objects"), id.kind(), options);
            objects.write_buf_with_known_id(kind, &data, id)?;
        }
        self.cache.insert(id, kind, &data);
        Ok(id)
    }

    /// Returns whether the object `id` is on disk. Bypasses the cache, since another process may
    /// have quarantined the object's file.
    fn is_stored(&self, id: gix::ObjectId) -> Result<bool> {
        let mut repo = self.to_thread_local();
        // A new object is expected to be missing, so do not rescan the pack directory on a miss.
        repo.objects.refresh_never();
        Ok(repo.objects.exists(&id)?)
    }

    /// Writes the trees of `editor`. Avoids the gix equivalent, which looks up every entry, because
    /// a directory may have thousands.
    pub(super) fn write_edited_tree(&self, mut editor: Editor<'_>) -> Result<TreeId> {
        let write = |tree: &gix::objs::Tree| {
            for entry in &tree.entries {
                let name = entry.filename.as_ref();
                let is_symlink = entry.mode.is_link();
                component(
                    name,
                    is_symlink.then_some(component::Mode::Symlink),
                    PATH_VALIDATION_OPTIONS,
                )
                .with_context(|| format!("the file name `{name}` is not valid in a git tree"))?;
            }
            self.write_object(tree)
        };
        editor.write(write).map(TreeId)
    }

    pub fn write_blob(&self, bytes: &[u8]) -> Result<BlobId> {
        self.write_object(&gix::objs::BlobRef { data: bytes }).map(BlobId)
    }

    /// Writes a copy of `tree` in which each path in `edits` is set to its entry, or removed for
    /// `None`.
    pub fn edit_tree<Path: AsRef<[u8]>>(
        &self,
        tree: TreeId,
        edits: impl IntoIterator<Item = (Path, Option<TreeEntry>)>,
    ) -> Result<TreeId> {
        let root = self.find_tree(&tree.0, &mut Vec::new())?.into();
        let mut editor = Editor::new(root, self, self.hash_kind());
        let mut edits: Vec<_> = edits.into_iter().collect();
        // Apply removals first, so that a file can replace a directory and vice versa.
        edits.sort_by_key(|(_, entry)| entry.is_some());
        for (path, entry) in edits {
            let path = path.as_ref().split_str("/").map(|name| name.as_bstr());
            match entry {
                Some(TreeEntry { kind, id }) => editor.upsert(path, kind, id.0)?,
                None => editor.remove(path)?,
            };
        }
        self.write_edited_tree(editor)
    }

    /// Writes an internal commit. It is never pushed to trunk and therefore never signed.
    pub fn write_commit(
        &self,
        tree: TreeId,
        parents: &[CommitId],
        message: &str,
    ) -> Result<CommitId> {
        let time = gix::date::Time::new(jiff::Timestamp::now().as_second(), 0);
        let signature = gix::actor::Signature { name: "orch".into(), email: "".into(), time };
        self.write_commit_with_identity([signature.clone(), signature], tree, parents, message)
    }

    pub(super) fn write_commit_with_identity(
        &self,
        [author, committer]: [gix::actor::Signature; 2],
        tree: TreeId,
        parents: &[CommitId],
        message: &str,
    ) -> Result<CommitId> {
        let commit = gix::objs::Commit {
            tree: tree.0,
            parents: parents.iter().map(|parent| parent.0).collect(),
            author,
            committer,
            encoding: None,
            message: message.into(),
            extra_headers: Vec::new(),
        };
        self.write_object(&commit).map(CommitId)
    }
}

fn open_repository(git_dir: &Path) -> Result<gix::ThreadSafeRepository> {
    let options = gix::open::Options::isolated().config_overrides([
        "core.fsync=all",
        "core.fsyncMethod=fsync",
        // A newly fetched pack must be visible immediately.
        "gitoxide.objects.refreshAfter=0",
        // Disable the size limits for untrusted repositories: in a container another user often
        // owns the checkout, and its large files must be checked too.
        "gitoxide.objects.maxDecodeWorkspaceBytes=0",
        "gitoxide.objects.maxPackEntryBytes=0",
    ]);
    gix::ThreadSafeRepository::open_opts(git_dir, options)
        .with_context(|| format!("cannot open the git repository {}", git_dir.display()))
}

impl Find for ObjectStore {
    fn try_find<'a>(
        &self,
        id: &gix::oid,
        buffer: &'a mut Vec<u8>,
    ) -> gix::Result<Option<Data<'a>>> {
        let cached = self.cache.get(id);
        if let Some((kind, data)) = cached {
            buffer.clear();
            buffer.extend_from_slice(&data);
            return Ok(Some(Data { kind, object_hash: id.kind(), data: buffer }));
        }
        // `try_find_object` returns the empty tree even if it is not stored.
        let repo = self.to_thread_local();
        let lookup_result = repo.try_find_object(id).inspect_err(|_| self.report_read_error());
        let Some(mut object) = lookup_result? else { return Ok(None) };
        if !id.is_empty_tree() && !id.is_empty_blob() {
            self.cache.insert(object.id, object.kind, &object.data);
        }
        *buffer = std::mem::take(&mut object.data);
        Ok(Some(Data { kind: object.kind, object_hash: id.kind(), data: buffer }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{MAX_UNCOMPRESSED_BYTES, ObjectStore};
    use crate::git::Git;
    use crate::git::id::BlobId;

    #[tokio::test]
    async fn finds_pack_added_after_lookup_miss() {
        let directory = tempfile::tempdir().unwrap();
        gix::init_bare(directory.path()).unwrap();
        let store = ObjectStore::open(directory.path()).unwrap();
        let id = BlobId(
            gix::objs::compute_hash(store.hash_kind(), gix::objs::Kind::Blob, b"x").unwrap(),
        );
        assert!(store.read_blob(id).is_err());
        let git = Git::new(directory.path()).with_env("GIT_DIR", directory.path());
        let git = git.with_config("fastimport.unpackLimit", "0");
        git.run_with_stdin(&["fast-import"], b"blob\ndata 1\nx\n").await.unwrap();
        assert_eq!(store.read_blob(id).unwrap(), b"x");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::create_proptest_config() })]

        #[test]
        fn round_trips_blobs_near_compression_threshold(
            size in prop_oneof![0..3usize, MAX_UNCOMPRESSED_BYTES - 2..MAX_UNCOMPRESSED_BYTES + 3],
            fill in prop::collection::vec(any::<u8>(), 1..MAX_UNCOMPRESSED_BYTES),
        ) {
            let directory = tempfile::tempdir().unwrap();
            gix::init_bare(directory.path()).unwrap();
            let bytes: Vec<u8> = fill.into_iter().cycle().take(size).collect();
            let id: BlobId = ObjectStore::open(directory.path()).unwrap().write_blob(&bytes).unwrap();
            prop_assert_eq!(ObjectStore::open(directory.path()).unwrap().read_blob(id).unwrap(), bytes);
        }
    }
}
