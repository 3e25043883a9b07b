//! The daemon's event loop. Events only trigger a tick; each tick rereads trunk and the journals
//! and starts the due steps.

mod background_tasks;
mod cleanup;
mod notifications;
mod periodic_tasks;
mod ref_watcher;
mod scheduler;
mod status_messages;
mod step_runner;
mod tick;

pub use status_messages::DaemonMessage;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::engine::backlog::claims::Claims;
use crate::engine::backlog::{Backlog, LocalTopicFile};
use crate::engine::pull_requests::{PollerScope, PullRequestPoller};
use crate::engine::runtime::{Backoff, Engine};
use crate::engine::steps::execute;
use crate::git::CommitId;
use crate::model::journal::repair_clone;
use crate::model::topic::TopicId;
use crate::util::blocking::run_blocking;
use crate::util::file_lock::FileLock;
use crate::util::idle_trim::trim_memory_when_idle;
use crate::util::text::HintedError;
use crate::util::wakeup::WakeupPipe;
use background_tasks::{BackgroundTask, BackgroundTasks};
use step_runner::StepRunner;

/// Shutdown timeouts: first for steps to exit, then for claims to be released.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(6);
const CLAIM_RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub struct DaemonOptions {
    /// Exit when no step can start.
    pub once: bool,
    /// Process only this topic.
    pub only: Option<TopicId>,
    pub local_topic: Option<LocalTopicFile>,
}

pub enum DaemonExit {
    /// Holds the last backlog that was loaded.
    Finished(Option<Arc<Backlog>>),
    /// The state directory was deleted. A new engine can resume from trunk.
    StateLost,
}

pub struct Daemon<'a> {
    engine: Arc<Engine>,
    claims: Arc<Claims>,
    options: DaemonOptions,
    on_status_message: &'a (dyn Fn(DaemonMessage) + Sync),
    backlog: Option<Arc<Backlog>>,
    steps: StepRunner,
    background_tasks: BackgroundTasks,
    poller: PullRequestPoller,
    /// The topics in the claim push that is in progress.
    pending_claims: BTreeSet<TopicId>,
    /// For each topic, a trunk commit with which its journal is known to be consistent.
    reconciled_at: HashMap<TopicId, CommitId>,
    /// The number of concurrent topics for which the pools have been prewarmed.
    prewarmed_topic_count: usize,
    /// The last tick wrote events that require another tick immediately.
    needs_immediate_tick: bool,
    /// The backoff for rerunning the checks of a failing trunk that has not moved.
    recheck_backoff: Backoff,
    /// The status messages that have been emitted and still apply.
    active_messages: BTreeSet<DaemonMessage>,
    /// Cancels all steps and background tasks.
    stop: CancellationToken,
    instance_lock: FileLock,
    first_backlog_sender: Option<oneshot::Sender<Arc<Backlog>>>,
}

impl<'a> Daemon<'a> {
    pub fn new(
        engine: Arc<Engine>,
        options: DaemonOptions,
        on_status_message: &'a (dyn Fn(DaemonMessage) + Sync),
        stop: &CancellationToken,
    ) -> Result<Self> {
        let Some(instance_lock) = FileLock::try_acquire(&engine.repo.state.get_engine_lock_path())?
        else {
            bail!(HintedError::new(
                format!(
                    "orch is already running for this checkout: {} is locked",
                    engine.repo.state.get_engine_lock_path().display()
                ),
                "push the topic and monitor it with `orch status`, or stop the other orch process first",
            ));
        };
        let claims = Arc::new(Claims::new(&engine));
        let stop = stop.child_token();
        let poller = PullRequestPoller::new(
            &engine,
            PollerScope { once: options.once, only: options.only.clone() },
            &stop,
        );
        let (
            backlog,
            steps,
            background_tasks,
            pending_claims,
            reconciled_at,
            needs_immediate_tick,
            recheck_backoff,
            active_messages,
        ) = Default::default();
        Ok(Self {
            engine,
            claims,
            options,
            on_status_message,
            backlog,
            steps,
            background_tasks,
            poller,
            pending_claims,
            reconciled_at,
            prewarmed_topic_count: 0,
            needs_immediate_tick,
            recheck_backoff,
            active_messages,
            stop,
            instance_lock,
            first_backlog_sender: None,
        })
    }

    /// Returns a receiver for the first backlog that the loop loads.
    pub fn subscribe_first_backlog(&mut self) -> oneshot::Receiver<Arc<Backlog>> {
        let (sender, receiver) = oneshot::channel();
        self.first_backlog_sender = Some(sender);
        receiver
    }

    pub async fn run(self) -> Result<DaemonExit> {
        let engine = Arc::clone(&self.engine);
        let activity = Notify::new();
        tokio::select! {
            exit = self.run_event_loop(&activity) => exit,
            never = trim_memory_when_idle(&activity, || engine.clear_caches()) => never,
        }
    }

    async fn run_event_loop(mut self, activity: &Notify) -> Result<DaemonExit> {
        let trunk = self.engine.trunk.clone();
        let state = self.engine.repo.state.clone();
        let mut wakeup_pipe = WakeupPipe::listen(state.path())?;
        trunk.save_name()?;
        self.options.local_topic.iter().try_for_each(|local_topic| local_topic.register(&state))?;
        let mut _watcher = None;
        if !self.options.once {
            _watcher = trunk.find_local_git_dir().await.and_then(|git_dir| {
                ref_watcher::watch_branch(&git_dir, &trunk.name.branch, state.path())
            });
            (self.on_status_message)(DaemonMessage::from_trunk_name(&trunk.name));
        }
        run_blocking(|| self.engine.repo.store.request_repair_if_corrupt(""));
        // Recovery needs an intact clone. If the repair fails, the first fetch reports the error.
        self.stop.run_until_cancelled(repair_clone(&self.engine.repo)).await;
        // A recovery that is cancelled is repeated at the next start, as after a kill.
        self.stop
            .run_until_cancelled(execute::recover_worktrees(&self.engine))
            .await
            .transpose()?;

        // Do not tick before the first fetch, because the trunk fetched by an earlier process may
        // be stale.
        let mut has_fetched = false;
        let queue = Arc::clone(&self.steps.queue);
        while !self.stop.is_cancelled() && self.instance_lock.is_linked() {
            let tick_start = Instant::now();
            if has_fetched {
                activity.notify_one();
                let tick_error = run_blocking(|| {
                    let tick_result = self.tick();
                    let poller_result =
                        self.backlog.iter().try_for_each(|backlog| self.poller.tick(backlog));
                    tick_result.and(poller_result).err().inspect(|error| {
                        self.engine.repo.store.request_repair_if_corrupt(&format!("{error:#}"));
                    })
                });
                self.emit_status_messages(tick_error);
                if let Some(backlog) = &self.backlog
                    && let Some(sender) = self.first_backlog_sender.take()
                {
                    sender.send(Arc::clone(backlog)).ok();
                }
                if std::mem::take(&mut self.needs_immediate_tick) {
                    continue;
                }
                if self.options.once && self.is_idle() {
                    break;
                }
            }
            if has_fetched && !self.background_tasks.is_running(BackgroundTask::Claim) {
                tracing::trace!(step_count = self.steps.iter_running().count(), "scheduler idle");
            }
            self.fetch_if_due();
            let wake_at = [
                self.background_tasks.find_next_start_time(tick_start),
                self.steps.find_next_retry_time(tick_start),
                self.compute_next_renewal_time(),
            ]
            .into_iter()
            .flatten()
            .min();
            tokio::select! {
                () = self.stop.cancelled() => {}
                () = wakeup_pipe.wait_for_wakeup() => self.background_tasks.schedule_at(BackgroundTask::Fetch, Instant::now()),
                () = sleep_until(wake_at.unwrap_or(tick_start)), if wake_at.is_some() => {}
                () = queue.changed.notified() => {}
                () = self.poller.wait_for_change() => {}
                Some(completed_step) = self.steps.join_next() => self.handle_step_result(completed_step).await,
                Some(task) = self.background_tasks.join_next() => {
                    if self.options.once && !has_fetched && let Some(error) = self.background_tasks.errors.remove(&task) {
                        return Err(error);
                    }
                    has_fetched = true;
                    self.handle_background_task_end(task);
                }
            }
        }
        self.shut_down().await
    }

    fn is_idle(&self) -> bool {
        self.steps.is_empty()
            && self.poller.is_idle()
            && ![
                BackgroundTask::Claim,
                BackgroundTask::Recheck,
                BackgroundTask::Cleanup,
                BackgroundTask::Chat,
                BackgroundTask::Notify,
            ]
            .iter()
            .any(|&task| self.background_tasks.is_running(task))
    }

    /// Cancels all tasks and releases the claims. Steps that exceed `SHUTDOWN_TIMEOUT` are handled
    /// by crash recovery on the next start.
    async fn shut_down(mut self) -> Result<DaemonExit> {
        self.stop.cancel();
        let steps = async {
            while let Some(completed_step) = self.steps.join_next().await {
                self.handle_step_result(completed_step).await;
            }
            self.poller.join_tasks().await;
        };
        tokio::time::timeout(SHUTDOWN_TIMEOUT, steps).await.ok();
        if !self.instance_lock.is_linked() {
            return Ok(DaemonExit::StateLost);
        }
        self.refresh_backlog()?;
        tokio::time::timeout(CLAIM_RELEASE_TIMEOUT, self.release_claims()).await.ok();
        Ok(DaemonExit::Finished(self.backlog))
    }

    fn get_poll_interval(&self) -> Duration {
        match self.backlog.as_ref().map(|backlog| &backlog.base) {
            Some(Ok(base)) => base.policy.config.watch.poll.0,
            // The config is missing or invalid and is probably being edited, so poll frequently.
            _ => Duration::from_secs(5),
        }
    }
}
