//! Git access: the user's checkout, orch's bare clone of it, trunk and worktrees.

mod checkout;
mod command;
mod commit;
mod config;
mod id;
mod layout;
mod local_clone;
mod maintenance;
mod prefetch;
mod repair;
mod store;
mod transfer_view;
mod trunk;
mod user_repo;
mod worktree;

pub use checkout::Checkout;
pub use command::Git;
pub use config::GitConfig;
pub use gix::object::tree::EntryKind;
pub use id::{BlobId, CommitId, TreeId};
pub use repair::CloneRepair;
pub use store::blobs::BlobReader;
pub use store::corruption::{REPAIR_HINT, diagnose_command_error};
pub use store::diff::{TreeChange, TreeMergeResult};
pub use store::reflog::ReflogEntry;
pub use store::{Commit, ObjectStore, TreeEntry};
pub use trunk::Trunk;
pub use trunk::branches::BranchRemote;
pub use trunk::claims::ClaimUpdate;
pub use trunk::name::{TrunkName, TrunkOptions};
pub use trunk::push::PushOutcome;
pub use user_repo::{CommitExclusion, UserRepo, block_on};
pub use worktree::{Worktree, WorktreeSnapshot, is_too_deep};

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result};

use crate::util::fs::create_directory_atomically;
use crate::util::state_dir::StateDir;

/// Prefixes of the config keys inherited from the checkout: the user's identity and remote access.
const INHERITED_KEY_PREFIXES: [&str; 14] = [
    "user.",
    "author.",
    "committer.",
    "commit.gpgsign",
    "gpg.",
    "credential.",
    "http.",
    "url.",
    "ssh.",
    "core.sshcommand",
    "core.askpass",
    "protocol.",
    "filter.",
    "lfs.",
];
/// These keys apply only to the top-level repository, so they are passed only to its LFS transfers.
const NON_INHERITED_KEYS: [&str; 2] = ["lfs.url", "lfs.pushurl"];
const INHERITED_REMOTE_KEY_SUFFIXES: [&str; 5] =
    [".url", ".pushurl", ".uploadpack", ".receivepack", ".proxy"];

/// Overrides for user settings that would make a worktree differ from its tree, or run the user's
/// hooks.
const CONFIG_OVERRIDES: [(&str, &str); 13] = [
    ("core.hooksPath", "/dev/null"),
    ("core.attributesFile", "/dev/null"),
    ("core.autocrlf", "false"),
    ("core.safecrlf", "false"),
    ("core.fsmonitor", "false"),
    ("core.ignoreStat", "false"),
    ("core.checkStat", "default"),
    ("core.trustCtime", "true"),
    ("core.untrackedCache", "false"),
    ("core.sparseCheckout", "false"),
    ("core.splitIndex", "false"),
    ("lfs.storage", "lfs"),
    ("submodule.recurse", "false"),
];

/// By default git syncs neither loose objects nor refs, and on macOS it does not flush the disk cache.
const FSYNC_SETTINGS: [(&str, &str); 2] = [("core.fsync", "all"), ("core.fsyncMethod", "fsync")];

/// orch's bare clone and the checkout that it mirrors.
#[derive(Clone)]
pub struct Repo {
    pub checkout: Checkout,
    pub state: StateDir,
    pub store: ObjectStore,
    git: Git,
    remotes: Vec<String>,
    /// The effective git config of the checkout.
    git_config: Arc<GitConfig>,
    /// The user's global ignore file (`core.excludesFile`).
    ignore_file: PathBuf,
    /// The branches whose objects have been copied from the checkout.
    seeded_branches: Arc<tokio::sync::OnceCell<checkout::BranchTips>>,
    /// The author and the committer of landed commits, loaded on first use.
    identity: Arc<tokio::sync::OnceCell<[gix::actor::Signature; 2]>>,
}

impl Repo {
    /// Opens the clone of the checkout that contains `directory`, creating it on first use.
    pub async fn open(directory: &Path) -> Result<Self> {
        let checkout = Checkout::discover(directory).await?;
        let state = StateDir::from_checkout_root(&checkout.root);
        Self::open_with_state_dir(checkout, state).await
    }

    pub async fn open_with_state_dir(checkout: Checkout, state: StateDir) -> Result<Self> {
        let state = state.create()?;
        let git_dir = state.get_clone_directory();
        // Git runs in the checkout directory, so that a relative remote URL or key file path
        // resolves correctly.
        let mut git = checkout.git.clone().with_env("GIT_DIR", &git_dir);
        create_directory_atomically(&git_dir, |path| layout::initialize_git_dir(path, &checkout))
            .with_context(|| format!("cannot create orch's clone at {}", git_dir.display()))?;
        layout::restore_metadata(&git_dir, &checkout)?;
        let (checkout_config, clone_config) =
            tokio::try_join!(checkout.git.read_config(&[]), git.read_config(&[]))?;
        for (key, value) in checkout_config.compute_overrides(&clone_config) {
            if is_inherited_key(key) {
                git = git.with_config(key, value);
            }
        }
        let identity = [("user.name", "orch"), ("user.email", "orch@localhost")];
        let missing = identity.into_iter().filter(|&(key, _)| checkout_config.get(key).is_none());
        for (key, value) in missing.chain(CONFIG_OVERRIDES).chain(FSYNC_SETTINGS) {
            git = git.with_config(key, value);
        }

        let ignore_file = match checkout_config.get("core.excludesfile") {
            Some(path) => checkout.expand_path(path),
            None => crate::util::env::resolve_env_directory("XDG_CONFIG_HOME", ".config")
                .join("git/ignore"),
        };
        let mut remotes: Vec<String> = checkout_config
            .iter_subsections("remote", "url")
            .map(|(name, _)| name.to_owned())
            .collect();
        remotes.dedup();
        Ok(Self {
            store: ObjectStore::open_durable(&git_dir)?,
            checkout,
            state,
            git,
            remotes,
            git_config: Arc::new(checkout_config),
            ignore_file,
            seeded_branches: Arc::default(),
            identity: Arc::default(),
        })
    }

    pub fn has_remote(&self) -> bool {
        !self.remotes.is_empty()
    }

    /// Reopens the clone after the state directory was deleted. Removes any partial clone that a
    /// step left by writing during the deletion.
    pub async fn recreate_clone(self) -> Result<Self> {
        if !self.store.git_dir().join("HEAD").exists() {
            crate::util::fs::remove_path(self.state.path())?;
        }
        Self::open_with_state_dir(self.checkout, self.state).await
    }
}

fn is_inherited_key(key: &str) -> bool {
    (INHERITED_KEY_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
        && !NON_INHERITED_KEYS.contains(&key))
        || (key.starts_with("remote.")
            && INHERITED_REMOTE_KEY_SUFFIXES.iter().any(|suffix| key.ends_with(suffix)))
}
