//! The environment for untrusted work: a pooled worktree, a private temporary directory and a
//! sandbox.

mod caches;
pub mod disk_usage;
mod environment;
mod evict;
mod failure;
mod hidden_paths;
mod pool;
mod setup;
mod temp_dir;

pub use environment::format_declared_variables;
pub use evict::enforce_storage_limits;
pub use failure::{CommandFailure, CommandOutcome};
pub use pool::{UnsavedWork, WorktreePool, WorktreeSlot};

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use bstr::BString;
use fs_err as fs;
use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use crate::git::{CommitId, ObjectStore, Repo, TreeId, Worktree, WorktreeSnapshot};
use crate::knowledge::KnowledgeBaseLocation;
use crate::policy::{BaseCommit, CodegenRule};
use crate::sandbox::{Process, Sandbox};
use crate::util::blocking::run_blocking;
use crate::util::env::get_home_directory;
use crate::util::file_lock::FileLock;
use crate::util::fs::remove_path;
use caches::SandboxDirectories;
use temp_dir::WorkspaceTempDir;

/// Name of the `$HOME` directory inside a verification slot.
const SLOT_HOME_DIR: &str = "home";

pub struct Workspace {
    pub base: Arc<BaseCommit>,
    repo: Repo,
    pool: WorktreePool,
    worktree: Worktree,
    /// The commit of the last reset, and the tree of the last reset or snapshot.
    checked_out: Mutex<(CommitId, TreeId)>,
    private_dir: WorkspaceTempDir,
    _cache_lock: FileLock,
    // Declared last, so that the lease is released after the other fields are dropped.
    pub slot: WorktreeSlot,
}

impl Workspace {
    /// Acquires a worktree from `pool` and checks out `commit`, under the policy of `base`.
    pub async fn open(
        repo: &Repo,
        pool: WorktreePool,
        base: &Arc<BaseCommit>,
        commit: CommitId,
    ) -> Result<Self> {
        let mut first_index = 0;
        loop {
            let workspace =
                Self::from_slot(repo, pool, base, WorktreeSlot::acquire(repo, pool, first_index)?)?;
            match workspace.reinitialize_slot(commit).await {
                Ok(()) => return Ok(workspace),
                Err(error) if workspace.slot.is_new || first_index >= 64 => return Err(error),
                Err(error) => {
                    let slot_dir = workspace.slot.directory.display();
                    tracing::warn!(
                        "skipping the worktree slot {slot_dir} because it cannot be reset: {error:#}"
                    );
                    first_index = workspace.slot.index + 1;
                }
            }
        }
    }

    /// Creates the worktree at `index` of `pool` in advance, unless that slot already exists.
    pub async fn prewarm_slot(
        repo: &Repo,
        pool: WorktreePool,
        base: &Arc<BaseCommit>,
        index: usize,
    ) -> Result<()> {
        let Some(slot) = WorktreeSlot::acquire_new(repo, pool, index)? else { return Ok(()) };
        let workspace = Self::from_slot(repo, pool, base, slot)?;
        if base.policy.config.workspace.sandbox {
            run_blocking(|| workspace.get_sandbox_directories().create_directories())?;
        }
        workspace.reset(base.commit).await
    }

    fn from_slot(
        repo: &Repo,
        pool: WorktreePool,
        base: &Arc<BaseCommit>,
        slot: WorktreeSlot,
    ) -> Result<Self> {
        let private_dir = WorkspaceTempDir::create(&slot)?;
        fs::create_dir(private_dir.path().join("tmp"))?;
        let _cache_lock = FileLock::acquire_shared(&pool.get_cache_lock_path(repo))?;
        let worktree = Worktree::new(repo, &slot.directory);
        if !worktree.root.exists() {
            remove_path(&slot.directory.join(setup::SETUP_RECORD_FILE))?;
        }
        let (repo, base, checked_out) =
            (repo.clone(), Arc::clone(base), Mutex::new((base.commit, base.tree)));
        Ok(Self { base, repo, pool, worktree, checked_out, private_dir, _cache_lock, slot })
    }

    /// Removes the non-reusable state of the previous use of the slot, and checks out `commit`.
    async fn reinitialize_slot(&self, commit: CommitId) -> Result<()> {
        if self.pool == WorktreePool::Verification {
            run_blocking(|| self.get_sandbox_directories().remove_tool_config())?;
        }
        self.reset(commit).await
    }

    pub async fn reset(&self, commit: CommitId) -> Result<()> {
        let ignored =
            self.worktree.reset(commit, &Vec::from_iter(self.iter_copied_paths())).await?;
        *self.lock_checked_out() = (commit, self.repo.store.get_commit_tree(commit)?);
        run_blocking(|| self.remove_stale_output(&ignored))
    }

    pub fn root(&self) -> &Path {
        &self.worktree.root
    }

    /// Returns the directory for the files of a run, which is read-only in the sandbox.
    pub fn private_dir(&self) -> &Path {
        self.private_dir.path()
    }

    /// Returns the `$TMPDIR` of processes in this workspace.
    pub fn get_temp_dir(&self) -> PathBuf {
        self.private_dir().join("tmp")
    }

    /// Returns the toolchain cache directory of this workspace's pool.
    pub fn get_cache_dir(&self) -> PathBuf {
        self.pool.get_cache_dir(&self.repo)
    }

    /// Returns the cache and home directories. A verification slot shares no config directory and
    /// starts with an empty one: a file such as `.npmrc` left by a rejected tree could make every
    /// later check pass. The paths are stable per slot, because installed dependencies may refer to
    /// them.
    fn get_sandbox_directories(&self) -> SandboxDirectories {
        let caches = self.get_cache_dir();
        let (home_dir, cargo) = match (self.pool, self.slot.index) {
            (WorktreePool::Verification, 0) => {
                (self.slot.directory.join(SLOT_HOME_DIR), caches.join("cargo"))
            }
            (WorktreePool::Verification, index) => {
                (self.slot.directory.join(SLOT_HOME_DIR), caches.join(format!("cargo-{index}")))
            }
            _ => (caches.join("home"), caches.join("cargo")),
        };
        SandboxDirectories { caches, home: home_dir, cargo }
    }

    /// Returns the directory that agent clients persist between runs. No other process may write to
    /// it.
    pub fn get_client_cache_dir(&self) -> PathBuf {
        self.repo.state.get_client_caches_directory()
    }

    /// Returns the parent of the config directories of running clients, which hold credentials. No
    /// other process may read it.
    pub fn get_client_config_root(&self) -> PathBuf {
        self.repo.state.get_client_homes_directory()
    }

    /// Returns the location of the knowledge base of the base commit.
    pub fn get_knowledge_location(&self) -> KnowledgeBaseLocation {
        KnowledgeBaseLocation::from_commit(&self.repo, &self.base)
    }

    pub fn store(&self) -> &ObjectStore {
        &self.repo.store
    }

    pub fn current_tree(&self) -> TreeId {
        self.lock_checked_out().1
    }

    fn current_commit(&self) -> CommitId {
        self.lock_checked_out().0
    }

    fn lock_checked_out(&self) -> MutexGuard<'_, (CommitId, TreeId)> {
        self.checked_out.lock()
    }

    /// Iterates over the paths copied from the checkout, which are never part of a snapshot.
    pub fn iter_copied_paths(&self) -> impl Iterator<Item = &str> {
        self.base.policy.config.workspace.copy.iter().map(|path| path.as_str())
    }

    /// Lists the paths that differ from [`current_tree`](Self::current_tree), except the copied
    /// paths.
    pub async fn list_dirty_paths(&self) -> Result<Vec<BString>> {
        self.worktree.list_dirty_paths(&Vec::from_iter(self.iter_copied_paths())).await
    }

    pub async fn take_snapshot(&self) -> Result<WorktreeSnapshot> {
        let snapshot = self
            .worktree
            .take_snapshot(self.current_tree(), &Vec::from_iter(self.iter_copied_paths()))
            .await?;
        self.lock_checked_out().1 = snapshot.tree;
        Ok(snapshot)
    }

    /// Moves `paths` from the worktree into `directory`, so that a reset does not delete them.
    pub fn move_paths_to(&self, paths: &[BString], directory: &Path) -> Result<()> {
        self.worktree.move_paths_to(paths, directory)
    }

    /// Builds a process that runs `argv` in this workspace, with the variables in `env` added to
    /// the allowlist.
    pub fn build_process(
        &self,
        argv: Vec<String>,
        env: &[String],
        timeout: Duration,
    ) -> Result<Process> {
        let config = &self.base.policy.config.workspace;
        let mut process = Process::new(argv, self.root(), timeout);
        process.env = environment::collect_allowed_variables(&[env, &config.env].concat());
        process
            .env
            .retain(|name, _| !self.base.policy.config.is_secret_variable(&name.to_string_lossy()));
        process.set_env("TMPDIR", self.get_temp_dir());
        process.set_env("ORCH_SLOT", self.slot.index.to_string());
        // If the `.git` of the worktree is removed, git must not discover a repository in a parent
        // directory.
        process.set_env("GIT_CEILING_DIRECTORIES", &self.slot.directory);
        // Python reuses stale bytecode if the source has the same size and the same mtime in
        // seconds.
        process.set_env("PYTHONDONTWRITEBYTECODE", "1");
        process.spec.shared_lock = Some(self.slot.get_process_lock_path());

        if config.sandbox {
            run_blocking(|| self.configure_sandbox(&mut process))?;
        } else {
            process
                .env
                .extend(environment::collect_allowed_variables(&caches::list_variable_names()));
        }
        Ok(process)
    }

    /// Enables the sandbox for `process` and redirects its tool caches to writable directories.
    fn configure_sandbox(&self, process: &mut Process) -> Result<()> {
        let mut writable = vec![self.root().to_owned(), self.get_temp_dir()];
        for path in &self.base.policy.config.workspace.writable {
            let path = self.repo.checkout.expand_path(path);
            // The sandbox can grant access only to an existing path, and the program may be unable
            // to create it.
            if !path.exists() {
                fs::create_dir_all(&path)?;
            }
            writable.push(path);
        }
        let directories = self.get_sandbox_directories().create_directories();
        let directories = directories.with_context(|| {
            format!("cannot prepare the sandbox cache directory {}", self.get_cache_dir().display())
        })?;
        for (variable, directory) in directories {
            let is_needed = match variable {
                caches::HOME_VAR => !writable
                    .iter()
                    .any(|writable_path| get_home_directory().starts_with(writable_path)),
                caches::PNPM_STORE_VAR => self.root().join("pnpm-lock.yaml").exists(),
                _ => true,
            };
            if is_needed {
                process.set_env(variable, &directory);
            }
            writable.push(directory);
        }
        let mut hidden_paths = environment::find_secret_git_configs();
        if !hidden_paths.is_empty() {
            process.set_env("GIT_CONFIG_GLOBAL", "/dev/null");
        }
        hidden_paths.extend(environment::list_credential_paths(&self.repo.checkout));
        // The sandbox can hide only existing paths, and a client may start while this process runs.
        for directory in [self.get_client_config_root(), self.repo.state.get_dashboard_directory()]
        {
            fs::create_dir_all(&directory)?;
            hidden_paths.push(directory);
        }
        hidden_paths.extend(hidden_paths::list_sibling_state_dirs(&self.repo.state));
        process.spec.sandbox = Some(Sandbox { writable, hidden: hidden_paths });
        Ok(())
    }

    /// Runs `script` with `sh -c`.
    pub async fn run_shell_script(
        &self,
        script: &str,
        timeout: Duration,
        log: &Path,
        cancel: &CancellationToken,
    ) -> Result<CommandOutcome> {
        let mut process =
            self.build_process(["sh", "-c", script].map(String::from).into(), &[], timeout)?;
        process.spec.merge_output = true;
        process.log = Some(log.to_owned());
        let sandboxed = process.spec.sandbox.is_some();
        let output = process.run(cancel).await?;
        if !output.is_success() {
            // Report a full disk as an orch error instead of a failure of the script.
            disk_usage::require_free_space(&self.repo.state, &self.base.policy.config.storage)?;
        }
        Ok(CommandFailure::from_output(&output, timeout, sandboxed)
            .map_or(CommandOutcome::Succeeded(()), CommandOutcome::Failed))
    }

    /// Deletes the outputs of `codegen` and runs its generator, so that obsolete outputs appear as
    /// deletions.
    pub async fn run_generator(
        &self,
        codegen: &CodegenRule,
        log: &Path,
        cancel: &CancellationToken,
    ) -> Result<CommandOutcome> {
        for path in self.worktree.list_tracked_paths()? {
            if codegen.generates_path(&path) {
                remove_path(&self.worktree.resolve_path(&path))?;
            }
        }
        self.run_shell_script(
            codegen.run.as_str(),
            self.base.policy.config.get_max_check_timeout(),
            log,
            cancel,
        )
        .await
    }
}
