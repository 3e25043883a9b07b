//! State shared by all steps in one process.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::StepError;
use crate::engine::workspace::WorktreePool;
use crate::git::{Repo, Trunk};
use crate::model::journal::{BackendPause, Journal, JournalListener, RepositoryEvent};
use crate::policy::BackendKind;
use crate::util::state_dir::StateDir;
use crate::util::wakeup::WakeupPipe;

pub struct Engine {
    pub repo: Repo,
    pub trunk: Trunk,
    pub journal: Journal,
    /// The value of `verify.parallel`, and a semaphore with that many permits.
    check_semaphore: Arc<Mutex<(usize, Arc<Semaphore>)>>,
    /// One lock for each pool, held while a worktree is being prewarmed.
    pub(super) prewarm_locks: HashMap<WorktreePool, tokio::sync::Mutex<()>>,
}

/// A permit to run checks on one tree, released on drop.
pub struct CheckPermit {
    _permit: OwnedSemaphorePermit,
}

impl Engine {
    pub fn new(repo: Repo, trunk: Trunk, listener: Option<JournalListener>) -> Self {
        let journal = Journal::new(&repo, listener);
        let check_semaphore = Mutex::new((0, Arc::new(Semaphore::new(0))));
        let prewarm_locks = WorktreePool::ALL.map(|pool| (pool, Default::default())).into();
        Self { repo, trunk, journal, check_semaphore: Arc::new(check_semaphore), prewarm_locks }
    }

    /// Returns an engine with separate worktrees, caches and check results under `state`. Budgets
    /// and check permits remain shared.
    pub fn with_state(&self, state: StateDir) -> Self {
        let mut repo = self.repo.clone();
        repo.state = state;
        Self {
            check_semaphore: Arc::clone(&self.check_semaphore),
            ..Self::new(repo, self.trunk.clone(), None)
        }
    }

    /// Returns whether a daemon is running for this checkout, in any process.
    pub fn is_daemon_running(&self) -> bool {
        WakeupPipe::has_listener(self.repo.state.path())
    }

    /// Triggers a tick of the daemon, if one is running.
    pub fn wake_daemon(&self) {
        WakeupPipe::send_wakeup(self.repo.state.path());
    }

    /// Clears in-memory caches. Their contents are reloaded on demand.
    pub fn clear_caches(&self) {
        self.journal.evict_finished_topics();
        self.repo.store.clear_caches();
    }

    /// Waits until fewer than `limit` trees are being checked. Permits are granted in FIFO order.
    pub async fn acquire_check_permit(&self, limit: usize) -> CheckPermit {
        let semaphore = {
            let mut check_semaphore = self.check_semaphore.lock();
            if check_semaphore.0 != limit {
                *check_semaphore =
                    (limit, Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS))));
            }
            Arc::clone(&check_semaphore.1)
        };
        CheckPermit {
            _permit: semaphore.acquire_owned().await.expect("the semaphore is never closed"),
        }
    }

    /// Pauses `backend` for all topics until `until`, the retry time given by its provider. The
    /// pause persists across restarts.
    pub fn pause_backend(
        &self,
        backend: BackendKind,
        reason: &str,
        until: Timestamp,
    ) -> Result<()> {
        let backend = backend.to_string();
        let pause = BackendPause { reason: reason.to_owned(), until };
        self.journal.update_repository(|_| Some(RepositoryEvent::Paused { backend, pause }))
    }

    pub fn require_backend_unpaused(&self, backend: BackendKind) -> Result<(), StepError> {
        let repository = self.journal.load_repository_state()?;
        match repository
            .pauses
            .get(&backend.to_string())
            .filter(|pause| pause.until > Timestamp::now())
        {
            Some(BackendPause { reason, until }) => {
                Err(StepError::Blocked { reason: reason.clone(), until: Some(*until) })
            }
            None => Ok(()),
        }
    }
}
