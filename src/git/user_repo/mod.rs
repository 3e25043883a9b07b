//! The repository in which a git hook runs: a user's checkout or a server's repository.
//!
//! It is read in process where that is fast and reliable, and never written. Git's repository
//! environment variables are read once here; child processes do not inherit them.

mod overlay;
mod staged;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};

use super::{Checkout, CommitId, Git, ObjectStore, TreeId};
use crate::util::env::get_env_var;
use crate::util::text::HintedError;
use overlay::ObjectOverlay;

/// Until a push is accepted, its objects are quarantined in the directory that
/// `GIT_OBJECT_DIRECTORY` names.
const QUARANTINE_ENV_VARS: [&str; 2] = ["GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES"];

pub struct UserRepo {
    /// The root of the checkout, or the git directory on a server.
    pub root: PathBuf,
    pub store: ObjectStore,
    pub(super) git_dir: PathBuf,
    pub(super) common_dir: PathBuf,
    pub(super) index: PathBuf,
    /// Additional objects that `store` can read but the repository does not contain.
    pub(super) overlay: Option<ObjectOverlay>,
}

/// A set of commits that the receiver of a push already has.
#[derive(Clone, Copy)]
pub enum CommitExclusion {
    AncestorsOf(CommitId),
    OnRemotes,
    OnAnyRef,
}

impl UserRepo {
    /// Opens the checkout that `GIT_DIR` names or, if it is unset, the one that contains the
    /// current directory.
    pub fn open_current_checkout() -> Result<Self> {
        let current_dir = std::env::current_dir()?;
        let (git_dir, root) = match get_env_var("GIT_DIR") {
            Some(git_dir) => {
                let work_tree = get_env_var("GIT_WORK_TREE").map(|root| current_dir.join(root));
                (
                    current_dir.join(git_dir),
                    work_tree.or_else(|| Checkout::find_root(&current_dir).ok()),
                )
            }
            None => discover_repository(&current_dir)?,
        };
        let Some(root) = root else {
            bail!(HintedError::new(
                format!("the repository {} has no working tree", git_dir.display()),
                "run orch inside a git checkout"
            ));
        };
        Self::open(git_dir, fs_err::canonicalize(root)?)
    }

    /// Opens the checkout at `root`, ignoring `GIT_DIR` and `GIT_WORK_TREE`.
    pub fn open_checkout(root: &Path) -> Result<Self> {
        Self::open(discover_repository(root)?.0, root.to_owned())
    }

    /// Opens the repository that is receiving a push, including the quarantined objects.
    pub fn open_server_repo() -> Result<Self> {
        let current_dir = std::env::current_dir()?;
        let git_dir = match get_env_var("GIT_DIR") {
            Some(git_dir) => fs_err::canonicalize(current_dir.join(git_dir))?,
            None => discover_repository(&current_dir)?.0,
        };
        let repo = Self::open(git_dir.clone(), git_dir)?;
        let quarantine =
            get_env_var(QUARANTINE_ENV_VARS[0]).map(|directory| current_dir.join(directory));
        let overlay = ObjectOverlay::new(&repo, quarantine)?;
        Ok(Self { store: overlay.store.clone(), overlay: Some(overlay), ..repo })
    }

    fn open(git_dir: PathBuf, root: PathBuf) -> Result<Self> {
        let store = ObjectStore::open(&git_dir)?;
        let common_dir = fs_err::canonicalize(store.to_thread_local().common_dir())?;
        // `git commit -a` and `git commit PATH` build the commit in a temporary index.
        let index = get_env_var("GIT_INDEX_FILE").map_or(git_dir.join("index"), |i| root.join(i));
        Ok(Self { root, store, git_dir, common_dir, index, overlay: None })
    }

    pub fn build_git_command(&self) -> Git {
        let git = Git::new(&self.root).with_env("GIT_DIR", &self.git_dir);
        let quarantine =
            QUARANTINE_ENV_VARS.into_iter().filter_map(|name| Some((name, get_env_var(name)?)));
        quarantine.fold(git, |git, (name, value)| git.with_env(name, value))
    }

    pub(super) fn hash_kind(&self) -> gix::hash::Kind {
        self.store.to_thread_local().object_hash()
    }

    /// Returns the id of the empty tree, which is readable without being stored.
    pub fn empty_tree_id(&self) -> TreeId {
        TreeId(self.hash_kind().empty_tree())
    }

    /// Returns the commit at HEAD, or `None` before the first commit.
    pub fn resolve_head(&self) -> Result<Option<CommitId>> {
        // gix cannot read the reftable format, and an overlay has no refs.
        if self.overlay.is_some() || self.common_dir.join("reftable").is_dir() {
            return self.resolve_revision("HEAD");
        }
        Ok(self.store.to_thread_local().head()?.id().map(|id| CommitId(id.detach())))
    }

    /// Returns the commits in `MERGE_HEAD`: the additional parents of the commit in progress.
    pub fn read_merge_heads(&self) -> Result<Vec<CommitId>> {
        let listing = fs_err::read_to_string(self.git_dir.join("MERGE_HEAD")).unwrap_or_default();
        // An id may refer to an annotated tag, which must be peeled.
        listing.lines().filter_map(|id| self.resolve_revision(id).transpose()).collect()
    }

    /// Resolves `revision` to a commit, peeling tags.
    pub fn resolve_revision(&self, revision: &str) -> Result<Option<CommitId>> {
        let commit = format!("{revision}^{{commit}}");
        let args = ["rev-parse", "--verify", "--quiet", "--end-of-options", &commit];
        block_on(self.build_git_command().try_run_for_text(&args))?
            .map(CommitId::try_from)
            .transpose()
    }

    /// Lists the commits reachable from `tip` and not in `exclusions`, parents before children.
    pub fn list_commits(
        &self,
        tip: CommitId,
        exclusions: &[CommitExclusion],
    ) -> Result<Vec<CommitId>> {
        let exclusions = exclusions.iter().map(|exclusion| match exclusion {
            CommitExclusion::AncestorsOf(commit) => commit.to_string(),
            CommitExclusion::OnRemotes => "--remotes".to_owned(),
            CommitExclusion::OnAnyRef => "--all".to_owned(),
        });
        let tip = tip.to_string();
        let exclusions = exclusions.collect::<Vec<_>>();
        let mut args = vec!["rev-list", "--topo-order", "--reverse", &tip, "--not"];
        args.extend(exclusions.iter().map(String::as_str));
        args.push("--");
        let listing = block_on(self.build_git_command().run_for_text(&args))?;
        listing.lines().map(|id| id.to_owned().try_into()).collect()
    }

    /// Lists the roots of all worktrees of this repository, including this one.
    pub fn list_checkouts(&self) -> Result<Vec<PathBuf>> {
        let repo = self.store.to_thread_local();
        let linked = repo.worktrees()?.into_iter().filter_map(|worktree| worktree.base().ok());
        let main = self.common_dir.parent().map(Path::to_owned);
        let roots = linked.chain(main).filter_map(|root| root.canonicalize().ok());
        Ok(roots.filter(|root| *root != self.root).chain([self.root.clone()]).collect())
    }
}

/// Returns the git directory of the repository that contains `directory`, and its working tree if
/// it has one.
fn discover_repository(directory: &Path) -> Result<(PathBuf, Option<PathBuf>)> {
    let repo_path = gix::discover::upwards(directory).map_err(|_| {
        HintedError::new(
            format!("{} is not in a git checkout", directory.display()),
            "run orch inside a git checkout, or create one with `git init`",
        )
    })?;
    Ok(repo_path.into_repository_and_work_tree_directories())
}

/// Runs `future` on a temporary runtime. Hooks start without a runtime, because most commits need
/// no subprocess.
pub fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.context("cannot create the async runtime for a child process")?.block_on(future)
}
