//! The source of documents: a checkout on disk or a single commit.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use bstr::{BString, ByteSlice as _};
use fs_err as fs;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{CONTEXT_DIR, candidates, markdown};
use crate::git::{BlobReader, Checkout, CommitId, ObjectStore, Repo, UserRepo, block_on};
use crate::policy::{
    BaseCommit, CONFIG_PATH, Config, ContextConfig, DirectoryFiles, FileSource as _, Policy,
};
use crate::util::env::get_env_var;
use crate::util::glob::is_within;
use crate::util::state_dir::StateDir;
use crate::util::text::SourceFile;

/// Environment variable with the model directory. It overrides the shared config.
const MODEL_VARIABLE: &str = "ORCH_EMBEDDING_MODEL";
const CANDIDATES_CACHE_FILE: &str = "candidates-1";
/// File timestamps are coarse: a file newer than this could change again without a new timestamp.
const TIMESTAMP_GRANULARITY: Duration = Duration::from_millis(20);

/// The parameters that a process needs to open a knowledge base.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KnowledgeBaseLocation {
    /// The root of the checkout or, for a commit, the path of orch's clone.
    repository: PathBuf,
    commit: Option<CommitId>,
    pub(super) cache: PathBuf,
    pub(super) config: ContextConfig,
    /// The model directory configured by the user.
    pub(super) model: Option<PathBuf>,
    /// Files that must not appear in any response. They remain in the caches, which all callers
    /// share.
    #[serde(rename = "withheld")]
    pub(super) hidden_files: BTreeSet<String>,
}

impl KnowledgeBaseLocation {
    /// Returns the location for the checkout that contains `directory`. The config file is
    /// optional.
    pub fn from_checkout(directory: &Path) -> Result<Self> {
        let root = Checkout::find_root(directory)?;
        let config = DirectoryFiles(&root)
            .read_source(CONFIG_PATH)?
            .as_ref()
            .map(Config::parse)
            .transpose()?;
        let state = StateDir::from_checkout_root(&root).create()?;
        Ok(Self::new(&root, &state, config.unwrap_or_default().context))
    }

    pub fn from_commit(repo: &Repo, base: &BaseCommit) -> Self {
        let location =
            Self::new(&repo.checkout.root, &repo.state, base.policy.config.context.clone());
        Self { repository: repo.store.git_dir().to_owned(), commit: Some(base.commit), ..location }
    }

    fn new(root: &Path, state: &StateDir, config: ContextConfig) -> Self {
        let configured_model = get_env_var(MODEL_VARIABLE).or_else(|| config.model.clone());
        let model =
            configured_model.map(|directory| Checkout::expand_path_from_root(root, &directory));
        let cache = state.get_knowledge_cache_directory();
        let hidden_files = BTreeSet::new();
        Self { repository: root.to_owned(), commit: None, cache, config, model, hidden_files }
    }

    /// Hides the files for which `may_read` returns `false`.
    pub fn with_read_filter(self, may_read: impl Fn(&str) -> bool) -> Result<Self> {
        let files =
            self.open_source()?.list_documents(&self)?.documents.into_iter().map(|file| file.path);
        Ok(Self { hidden_files: files.filter(|file| !may_read(file)).collect(), ..self })
    }

    pub(super) fn is_visible(&self, file: &str) -> bool {
        !self.hidden_files.contains(file)
    }

    /// Returns the path of the cache `name`, which is separate for the checkout and for trunk.
    pub(super) fn get_cache_path(&self, name: &str) -> PathBuf {
        let prefix = if self.commit.is_some() { "trunk" } else { "checkout" };
        self.cache.join(format!("{prefix}-{name}"))
    }

    pub(super) fn open_source(&self) -> Result<DocumentSource> {
        Ok(match self.commit {
            Some(commit) => {
                DocumentSource::from_commit(ObjectStore::open(&self.repository)?, commit)
            }
            None => DocumentSource::Checkout(Box::new(UserRepo::open_checkout(&self.repository)?)),
        })
    }
}

pub enum DocumentSource {
    Checkout(Box<UserRepo>),
    Commit { store: ObjectStore, commit: CommitId, blobs: Box<Mutex<BlobReader>> },
}

pub struct SourceListing {
    /// Sorted by path.
    pub documents: Vec<ListedFile>,
    /// All untracked files that are not ignored.
    pub untracked: Vec<BString>,
}

/// A file that is expected to be a document.
pub struct ListedFile {
    pub path: String,
    /// Changes whenever the file changes: the blob id in a commit, metadata in a checkout. `None`
    /// if the file is too new for a reliable stamp.
    pub stamp: Option<String>,
}

impl DocumentSource {
    pub fn from_commit(store: ObjectStore, commit: CommitId) -> Self {
        Self::Commit { blobs: Box::new(store.create_blob_reader().into()), store, commit }
    }

    /// Lists the document files. Symlinks are excluded because they can point to any path.
    pub fn list_documents(&self, location: &KnowledgeBaseLocation) -> Result<SourceListing> {
        let KnowledgeBaseLocation { cache, config, .. } = location;
        fs::create_dir_all(cache)?;
        match self {
            Self::Commit { store, commit, .. } => {
                let tree = store.get_commit_tree(*commit)?;
                let cache = location.get_cache_path(CANDIDATES_CACHE_FILE);
                let files = candidates::list_candidates(store, tree, &cache)?.into_iter();
                let documents = files
                    .filter(|(path, _)| is_document(path, config))
                    .map(|(path, blob)| ListedFile { path, stamp: Some(blob.into()) });
                Ok(SourceListing { documents: documents.collect(), untracked: Vec::new() })
            }
            Self::Checkout(repo) => list_checkout_documents(repo, config),
        }
    }

    /// Reads the file at `path`. An oversized file is not read and fails with a
    /// [`Diagnostic`](crate::util::text::Diagnostic).
    pub fn read_file(&self, path: &str, stamp: Option<&str>) -> Result<Vec<u8>> {
        let limit = SourceFile::MAX_BYTES as u64;
        match self {
            // Read by blob id: looking up each path would be quadratic in the size of its
            // directory.
            Self::Commit { blobs, .. } => {
                let blob = stamp.unwrap_or_default().to_owned().try_into()?;
                let bytes = blobs.lock().read_with_limit(blob, limit)?;
                match bytes {
                    Some(bytes) => Ok(bytes),
                    None => {
                        Err(SourceFile::create_size_error(path, self.store().get_blob_size(blob)?)
                            .into())
                    }
                }
            }
            Self::Checkout(repo) => {
                let file = repo.root.join(path);
                let size = fs::metadata(&file)?.len();
                anyhow::ensure!(size <= limit, SourceFile::create_size_error(path, size));
                Ok(fs::read(file)?)
            }
        }
    }

    pub fn store(&self) -> &ObjectStore {
        match self {
            Self::Commit { store, .. } => store,
            Self::Checkout(repo) => &repo.store,
        }
    }

    /// Returns the tip commit, or `None` before the first commit.
    pub fn resolve_tip(&self) -> Result<Option<CommitId>> {
        match self {
            Self::Commit { commit, .. } => Ok(Some(*commit)),
            Self::Checkout(repo) => repo.resolve_head(),
        }
    }

    /// Lists the tracked paths that differ from the tip.
    pub fn list_modified_paths(&self) -> Result<Vec<BString>> {
        let Self::Checkout(repo) = self else { return Ok(Vec::new()) };
        let args = ["status", "--porcelain", "-z", "--untracked-files=no", "--no-renames"];
        let status = block_on(repo.build_git_command().run_for_bytes(&args))?;
        Ok(status.split_str("\0").filter_map(|line| Some(line.get(3..)?.into())).collect())
    }
}

fn list_checkout_documents(repo: &UserRepo, config: &ContextConfig) -> Result<SourceListing> {
    let args = ["ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard"];
    let mut paths = Vec::new();
    let mut untracked = Vec::new();
    let listing = block_on(repo.build_git_command().run_for_bytes(&args))?;
    for (tag, path) in listing.split_str("\0").filter_map(|line| line.split_once_str(" ")) {
        untracked.extend((tag == b"?").then(|| BString::from(path)));
        paths.extend(path.to_str().ok().filter(|path| is_document(path, config)));
    }
    paths.sort_unstable();
    paths.dedup();
    let documents = paths.into_iter().filter_map(|path| {
        let file = fs::symlink_metadata(repo.root.join(path)).ok()?;
        file.is_file()
            .then(|| ListedFile { path: path.to_owned(), stamp: compute_file_stamp(&file) })
    });
    Ok(SourceListing { documents: documents.collect(), untracked })
}

fn is_document(path: &str, config: &ContextConfig) -> bool {
    let is_included = if is_within(path.as_bytes(), CONTEXT_DIR) {
        // Editors store lock and backup files under hidden names.
        let is_hidden = path.rsplit('/').next().is_some_and(|name| name.starts_with('.'));
        !is_hidden && (path.ends_with(".json") || markdown::is_markdown(path))
    } else {
        markdown::is_markdown(path)
            && !Policy::is_policy_path(path.as_bytes())
            && config.docs.matches(path)
    };
    is_included && !config.exclude.matches(path)
}

/// Returns a stamp that changes whenever the file content changes, or `None` if the file is too
/// new.
pub fn compute_file_stamp(metadata: &Metadata) -> Option<String> {
    let is_too_new =
        metadata.modified().ok()?.elapsed().is_ok_and(|age| age < TIMESTAMP_GRANULARITY);
    let size = metadata.len();
    let seconds = metadata.ctime();
    let nanoseconds = metadata.ctime_nsec();
    (!is_too_new).then(|| format!("{size} {seconds}.{nanoseconds} {}", metadata.ino()))
}
