//! Tracks the daemon's background tasks. At most one instance of each runs at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;
use tokio_util::task::JoinMap;

use crate::engine::runtime::Backoff;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BackgroundTask {
    Fetch,
    Claim,
    /// Checks whether a failing trunk still fails.
    Recheck,
    /// Creates worktrees before they are needed.
    Prewarm,
    Cleanup,
    /// Runs the manager on its unread messages.
    Chat,
    Notify,
}

#[derive(Default)]
pub struct BackgroundTasks {
    tasks: JoinMap<BackgroundTask, Result<()>>,
    not_before: BTreeMap<BackgroundTask, Instant>,
    /// The retry backoff of each failing task.
    backoffs: BTreeMap<BackgroundTask, Backoff>,
    /// The error of each task whose last run failed.
    pub errors: BTreeMap<BackgroundTask, anyhow::Error>,
}

impl BackgroundTasks {
    pub fn is_running(&self, task: BackgroundTask) -> bool {
        self.tasks.contains_key(&task)
    }

    pub fn can_start(&self, task: BackgroundTask) -> bool {
        !self.is_running(task)
            && self.not_before.get(&task).is_none_or(|&time| time <= Instant::now())
    }

    pub fn start(
        &mut self,
        task: BackgroundTask,
        future: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        self.not_before.remove(&task);
        self.tasks.spawn(task, future);
    }

    /// Sets the earliest start time of `task` to `time`, unless an earlier time is already set.
    pub fn schedule_at(&mut self, task: BackgroundTask, time: Instant) {
        let scheduled_time = self.not_before.entry(task).or_insert(time);
        *scheduled_time = time.min(*scheduled_time);
    }

    /// Delays `task` with exponential backoff from `initial_delay` if its last run failed;
    /// otherwise resets its backoff.
    pub fn update_backoff(&mut self, task: BackgroundTask, initial_delay: Duration) {
        if self.errors.contains_key(&task) {
            let deadline = self.backoffs.entry(task).or_default().start_next_delay(initial_delay);
            self.schedule_at(task, deadline);
        } else {
            self.backoffs.remove(&task);
        }
    }

    /// Returns the earliest start time after `since` among the tasks that are not running.
    pub fn find_next_start_time(&self, since: Instant) -> Option<Instant> {
        let idle = self.not_before.iter().filter(|(task, _)| !self.is_running(**task));
        idle.map(|(_, &time)| time).filter(|&time| time > since).min()
    }

    pub async fn join_next(&mut self) -> Option<BackgroundTask> {
        let (task, join_result) = self.tasks.join_next().await?;
        match join_result.unwrap_or_else(|panic| {
            Err(anyhow::anyhow!("internal error: the background task {task:?} panicked: {panic}"))
        }) {
            Ok(()) => self.errors.remove(&task),
            Err(error) => self.errors.insert(task, error),
        };
        Some(task)
    }
}
