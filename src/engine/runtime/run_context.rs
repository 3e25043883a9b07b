//! The context in which commands run: base commit, cancellation token and log directory.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::{Engine, StepError};
use crate::engine::workspace::{Workspace, WorktreePool, disk_usage};
use crate::git::{CommitId, ObjectStore};
use crate::model::team::Roster;
use crate::policy::{BaseCommit, Policy};
use crate::util::text::slugify;

#[derive(Clone)]
pub struct RunContext {
    pub engine: Arc<Engine>,
    /// The trunk commit at the start of the step.
    pub base: Arc<BaseCommit>,
    pub stop: CancellationToken,
    /// The name of the log directory.
    pub log_directory_name: String,
}

impl RunContext {
    pub fn policy(&self) -> &Policy {
        &self.base.policy
    }

    pub fn load_roster(&self) -> Result<Roster> {
        Roster::load(&self.base.as_file_source())
    }

    pub fn store(&self) -> &ObjectStore {
        &self.engine.repo.store
    }

    /// Returns [`StepError::Cancelled`] if `stop` is cancelled, so that a killed command is not
    /// treated as a failure of the work.
    pub fn require_not_cancelled(&self) -> Result<(), StepError> {
        if self.stop.is_cancelled() { Err(StepError::Cancelled) } else { Ok(()) }
    }

    pub fn require_free_space(&self) -> Result<()> {
        disk_usage::require_free_space(&self.engine.repo.state, &self.policy().config.storage)
    }

    /// Opens a workspace from `pool` at `commit`. Every agent, check and generator runs in one.
    pub async fn open_workspace(
        &self,
        pool: WorktreePool,
        commit: CommitId,
    ) -> Result<Workspace, StepError> {
        self.require_free_space()?;
        // Prefetch the base too, because the workspace may be reset to it for comparison.
        self.engine.trunk.prefetch_commit(self.base.commit).await?;
        self.engine.trunk.prefetch_commit(commit).await?;
        let repo = &self.engine.repo;
        let prewarm_lock = &self.engine.prewarm_locks[&pool];
        // Waiting for the worktree that is being prewarmed is faster than creating another.
        if prewarm_lock.try_lock().is_err() && !pool.has_idle_slot(repo) {
            drop(
                self.stop
                    .run_until_cancelled(prewarm_lock.lock())
                    .await
                    .ok_or(StepError::Cancelled)?,
            );
        }
        Ok(Workspace::open(repo, pool, &self.base, commit).await?)
    }

    /// Creates worktrees sequentially until `pool` has `count` of them.
    pub async fn prewarm_pool(&self, pool: WorktreePool, count: usize) -> Result<()> {
        self.engine.trunk.prefetch_commit(self.base.commit).await?;
        for index in (0..count).take_while(|_| !self.stop.is_cancelled()) {
            let _prewarm_guard = self.engine.prewarm_locks[&pool].lock().await;
            self.require_free_space()?;
            Workspace::prewarm_slot(&self.engine.repo, pool, &self.base, index).await?;
        }
        Ok(())
    }

    /// Creates the log directory and returns a new log path. Log names sort chronologically.
    pub fn create_log_path(&self, name: &str) -> Result<PathBuf> {
        let directory = self.engine.repo.state.get_log_path(&self.log_directory_name);
        fs_err::create_dir_all(&directory)?;
        Ok(directory.join(format_log_name(Timestamp::now(), name)))
    }
}

pub fn format_log_name(start_time: Timestamp, name: &str) -> String {
    format!("{}-{}.log", start_time.strftime("%Y%m%d-%H%M%S%.6f"), slugify(name))
}
