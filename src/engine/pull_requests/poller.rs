//! Schedules the daemon's forge polls and pull request tasks.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::JoinMap;

use super::managed::ManagedPullRequest;
use super::process::{self, PullRequestTask, PullRequestTaskResult};
use super::snapshot::ForgeSnapshot;
use crate::engine::backlog::{Backlog, reconcile};
use crate::engine::runtime::{Backoff, Engine};
use crate::forge::webhook::{self, WebhookListener};
use crate::forge::{CommitStatusState, Forge, PullRequest};
use crate::git::CommitId;
use crate::model::topic::TopicId;
use crate::policy::BaseCommit;
use crate::policy::config::forge::ForgeConfig;
use crate::util::fs::{load_json, save_json};
use crate::util::text::Digest;
use crate::util::wakeup::WakeupPipe;

/// Debounces webhooks: one push, or one report from orch, triggers several.
const MIN_POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct PollerScope {
    /// Poll at startup, and afterwards only when orch pushes to a pull request.
    pub once: bool,
    /// Process only this topic's pull request.
    pub only: Option<TopicId>,
}

pub struct PullRequestPoller {
    engine: Arc<Engine>,
    scope: PollerScope,
    stop: CancellationToken,
    /// `None` while the forge is disabled in the config.
    state: Option<PollerState>,
    /// Cache of each pull request's state when it was last processed successfully.
    processed: BTreeMap<u64, ProcessedVersion>,
    /// Status messages for the daemon's output.
    pub status_messages: Vec<String>,
}

/// Poller state, which is reset when the `[forge]` config changes.
struct PollerState {
    settings: ForgeConfig,
    interval: Duration,
    snapshot: Option<ForgeSnapshot>,
    managed: BTreeMap<u64, ManagedPullRequest>,
    poll_task: JoinSet<Result<ForgeSnapshot>>,
    last_poll: Option<Instant>,
    /// A webhook or a push has signalled a change since the last poll.
    is_poll_requested: bool,
    poll_error: Option<Error>,
    webhook_signal: Arc<Notify>,
    listener: Option<Result<WebhookListener>>,
    tasks: JoinMap<RunningTask, PullRequestTaskResult>,
    retries: BTreeMap<u64, RetryState>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct ProcessedVersion {
    head: CommitId,
    /// The digest of all inputs of a [`PullRequestTask`].
    #[serde(rename = "stamp")]
    input_digest: Digest,
    /// If `false`, a later change may share the same `updated` timestamp, so the pull request is
    /// processed again after a restart.
    #[serde(default)]
    #[serde(rename = "is_settled")]
    is_stable: bool,
    at: Timestamp,
}

struct RunningTask {
    number: u64,
    version: ProcessedVersion,
    stop: CancellationToken,
}

/// A task is identified by its pull request number.
impl PartialEq for RunningTask {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl Eq for RunningTask {}

impl Hash for RunningTask {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.number.hash(state);
    }
}

struct RetryState {
    head: CommitId,
    error: Error,
    backoff: Backoff,
}

impl PullRequestPoller {
    pub fn new(engine: &Arc<Engine>, scope: PollerScope, stop: &CancellationToken) -> Self {
        let mut processed: BTreeMap<u64, ProcessedVersion> =
            load_json(&engine.repo.state.get_seen_pull_requests_path()).unwrap_or_default();
        let unstable = processed.values_mut().filter(|processed| !processed.is_stable);
        unstable.for_each(|processed| processed.input_digest = Digest::default());
        let engine = Arc::clone(engine);
        let stop = stop.clone();
        Self { engine, scope, stop, state: None, processed, status_messages: Vec::new() }
    }

    /// Starts due polls and tasks, and cancels obsolete tasks.
    pub fn tick(&mut self, backlog: &Backlog) -> Result<()> {
        let (previous_state, Ok(base)) = (self.state.take(), &backlog.base) else { return Ok(()) };
        let config = &base.policy.config;
        let Some(settings) = config.resolve_forge_config() else { return Ok(()) };
        let mut poller_state = previous_state
            .filter(|poller_state| poller_state.settings == settings)
            .unwrap_or_else(|| PollerState::new(settings));
        poller_state.interval = config.watch.poll.0;
        let sync_result = self.sync_managed_pull_requests(&mut poller_state, backlog);
        self.ensure_webhook_listener(&mut poller_state);
        if self
            .compute_next_poll_time(&poller_state)
            .is_some_and(|deadline| deadline <= Instant::now())
        {
            self.start_poll(&mut poller_state);
        }
        self.start_tasks(&mut poller_state, base);
        self.state = Some(poller_state);
        sync_result
    }

    /// Waits until [`tick`](Self::tick) may have work to do.
    pub async fn wait_for_change(&mut self) {
        let deadline =
            self.state.as_ref().and_then(|poller_state| self.compute_next_poll_time(poller_state));
        let Some(poller_state) = &mut self.state else { return std::future::pending().await };
        tokio::select! {
            () = poller_state.webhook_signal.notified() => poller_state.is_poll_requested = true,
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            Some(poll_result) = poller_state.poll_task.join_next() => {
                match poll_result.unwrap_or_else(|panic| Err(anyhow!("internal error: the forge poll panicked: {panic}"))) {
                    Ok(snapshot) => {
                        self.processed.retain(|&n, _| snapshot.open_pull_requests.contains_key(&n) || poller_state.has_running_task(n));
                        poller_state.retries.retain(|number, _| snapshot.open_pull_requests.contains_key(number));
                        (poller_state.snapshot, poller_state.poll_error) = (Some(snapshot), None);
                    }
                    Err(error) => poller_state.poll_error = Some(error),
                }
            }
            Some((running, join_result)) = poller_state.tasks.join_next() => {
                let task_result = join_result.unwrap_or_else(|panic| {
                    PullRequestTaskResult { new_status: None, error: Some(anyhow!("internal error: the task for pull request #{} panicked: {panic}", running.number)) }
                });
                self.handle_task_result(running, task_result);
            }
        }
    }

    pub fn is_idle(&self) -> bool {
        self.state.as_ref().is_none_or(|poller_state| {
            poller_state.poll_task.is_empty()
                && poller_state.tasks.is_empty()
                && self.compute_next_poll_time(poller_state).is_none()
        })
    }

    pub fn iter_errors(&self) -> impl Iterator<Item = &Error> {
        self.state.iter().flat_map(|poller_state| {
            let listener_errors =
                poller_state.listener.iter().filter_map(|listener| listener.as_ref().err());
            listener_errors
                .chain(&poller_state.poll_error)
                .chain(poller_state.retries.values().map(|retry| &retry.error))
        })
    }

    /// Waits for the cancelled tasks to exit.
    pub async fn join_tasks(&mut self) {
        if let Some(poller_state) = &mut self.state {
            while poller_state.tasks.join_next().await.is_some() {}
        }
    }

    fn should_verify_all(&self, poller_state: &PollerState) -> bool {
        poller_state.settings.verify && self.scope.only.is_none()
    }

    fn sync_managed_pull_requests(
        &self,
        poller_state: &mut PollerState,
        backlog: &Backlog,
    ) -> Result<()> {
        let mut managed = ManagedPullRequest::load_all(&self.engine, backlog)?;
        managed.retain(|_, managed| {
            self.scope.only.as_ref().is_none_or(|id| *id == managed.open_topic.topic.id)
        });
        poller_state.is_poll_requested |= managed.iter().any(|(number, managed)| {
            let was_awaiting_review = |old: &ManagedPullRequest| {
                old.is_awaiting_review() && old.branch.pushed == managed.branch.pushed
            };
            managed.is_awaiting_review()
                && !poller_state.managed.get(number).is_some_and(was_awaiting_review)
        });
        // A topic is removed from the backlog when its pull request is merged.
        let previous = std::mem::replace(&mut poller_state.managed, managed);
        let mut previous_topics = previous.values().map(|managed| &managed.open_topic.topic.id);
        previous_topics.try_for_each(|id| {
            if backlog.open_topics.contains_key(id) {
                Ok(())
            } else {
                reconcile::confirm_landing(&self.engine, id, backlog.tip)
            }
        })
    }

    fn ensure_webhook_listener(&mut self, poller_state: &mut PollerState) {
        let Some(address) = poller_state.settings.webhook.filter(|_| !self.scope.once) else {
            return;
        };
        if !matches!(poller_state.listener, Some(Ok(_))) {
            let webhook_signal = Arc::clone(&poller_state.webhook_signal);
            let state_dir = self.engine.repo.state.clone();
            let listener = WebhookListener::start(address, move || {
                webhook_signal.notify_one();
                // The webhook may also indicate a push to trunk.
                WakeupPipe::send_wakeup(state_dir.path());
            });
            if let Ok(WebhookListener { address, .. }) = &listener {
                self.status_messages.push(format!(
                    "listening for webhooks at http://{address}{}",
                    webhook::WEBHOOK_PATH
                ));
            }
            poller_state.listener = Some(listener);
        }
    }

    fn compute_next_poll_time(&self, poller_state: &PollerState) -> Option<Instant> {
        if !poller_state.poll_task.is_empty()
            || (poller_state.managed.is_empty() && !self.should_verify_all(poller_state))
        {
            return None;
        }
        match poller_state.last_poll {
            None => Some(Instant::now() - Duration::from_millis(1)),
            Some(last) if poller_state.is_poll_requested => {
                Some(last + MIN_POLL_INTERVAL.min(poller_state.interval))
            }
            Some(last) => (!self.scope.once).then(|| last + poller_state.interval),
        }
    }

    fn start_poll(&self, poller_state: &mut PollerState) {
        let is_full_refresh =
            std::mem::take(&mut poller_state.is_poll_requested) || poller_state.snapshot.is_none();
        let engine = Arc::clone(&self.engine);
        let settings = poller_state.settings.clone();
        let snapshot = poller_state.snapshot.clone();
        let managed = poller_state.managed.clone();
        let known_numbers: Vec<u64> =
            self.processed.keys().copied().filter(|&n| !poller_state.has_running_task(n)).collect();
        poller_state.last_poll = Some(Instant::now());
        poller_state.poll_task.spawn(async move {
            let checkout = &engine.repo.checkout;
            let remote = engine.trunk.name.remote.as_deref();
            let snapshot = match snapshot {
                Some(snapshot) => snapshot,
                None => ForgeSnapshot::new(
                    Forge::require_authenticated(checkout, remote, &settings).await?,
                ),
            };
            let snapshot = snapshot.refresh(&engine, &managed, is_full_refresh).await?;
            for number in known_numbers
                .into_iter()
                .filter(|number| !snapshot.open_pull_requests.contains_key(number))
            {
                // Ignore errors: a failure only leaves a few small files.
                process::remove_pull_request_state(&engine, number).await.ok();
            }
            Ok(snapshot)
        });
    }

    fn start_tasks(&self, poller_state: &mut PollerState, base: &Arc<BaseCommit>) {
        let Some(snapshot) =
            poller_state.snapshot.as_ref().filter(|_| poller_state.poll_error.is_none())
        else {
            return;
        };
        // Cancel a task only when its head changes. Cancelling on base changes would starve tasks
        // on a busy trunk.
        for RunningTask { number, version, stop } in poller_state.tasks.keys() {
            if snapshot
                .open_pull_requests
                .get(number)
                .and_then(|pull_request| pull_request.parse_head_commit().ok())
                != Some(version.head)
            {
                stop.cancel();
            }
        }
        let max_tasks = base.policy.config.verify.parallel.get() + 1;
        let pending = snapshot.open_pull_requests.values().filter_map(|pull_request| {
            Some((pull_request, self.find_unprocessed_version(poller_state, base, pull_request)?))
        });
        let mut pending: Vec<_> = pending.collect();
        // Order new heads first, then the least recently processed.
        pending.sort_by_key(|(pull_request, current)| {
            self.processed.get(&pull_request.number).map(|old| (old.head == current.head, old.at))
        });
        for (pull_request, version) in
            pending.into_iter().take(max_tasks.saturating_sub(poller_state.tasks.len()))
        {
            let number = pull_request.number;
            let stop = self.stop.child_token();
            let pull_request_task = PullRequestTask {
                engine: Arc::clone(&self.engine),
                forge: Arc::clone(&snapshot.forge),
                base: Arc::clone(base),
                pull_request: Arc::clone(pull_request),
                same_head_urls: snapshot.list_same_head_urls(pull_request),
                managed: poller_state.managed.get(&number).cloned(),
                failed_jobs: snapshot.failed_jobs.get(&number).cloned().unwrap_or_default(),
                should_verify: poller_state.settings.verify,
                stop: stop.clone(),
            };
            poller_state
                .tasks
                .spawn(RunningTask { number, version, stop }, pull_request_task.run());
        }
    }

    /// Returns the current version of `pull_request` if it needs to be processed now.
    fn find_unprocessed_version(
        &self,
        poller_state: &PollerState,
        base: &BaseCommit,
        pull_request: &PullRequest,
    ) -> Option<ProcessedVersion> {
        let number = pull_request.number;
        let head = pull_request.parse_head_commit().ok()?;
        let snapshot = poller_state.snapshot.as_ref()?;
        let managed = poller_state.managed.get(&number);
        let is_backing_off = |retry: &RetryState| {
            retry.head == head && (self.scope.once || !retry.backoff.has_elapsed())
        };
        if managed.map_or(!self.should_verify_all(poller_state), ManagedPullRequest::is_in_progress)
            || poller_state.has_running_task(number)
            || poller_state.retries.get(&number).is_some_and(is_backing_off)
        {
            return None;
        }
        let managed = managed.map(|managed| {
            let failed_jobs = snapshot.failed_jobs.get(&number).into_iter().flatten();
            let failed_jobs: Vec<_> = failed_jobs.map(|job| [&job.name, &job.details]).collect();
            json!([managed.is_awaiting_review(), managed.branch.verified, failed_jobs])
        });
        let is_stable = snapshot.is_stable(pull_request);
        let input_digest = Digest::from_parts([json!([
            head,
            base.commit,
            pull_request.updated_at,
            is_stable,
            managed
        ])
        .to_string()]);
        let has_changed =
            self.processed.get(&number).is_none_or(|version| version.input_digest != input_digest);
        has_changed.then(|| ProcessedVersion {
            head,
            input_digest,
            is_stable,
            at: Timestamp::now(),
        })
    }

    fn handle_task_result(
        &mut self,
        running: RunningTask,
        PullRequestTaskResult { new_status, error }: PullRequestTaskResult,
    ) {
        let Some(poller_state) = &mut self.state else { return };
        let RunningTask { number, version, stop } = running;
        self.status_messages.extend(new_status.map(|status| {
            let verdict = match status.state {
                CommitStatusState::Failure => "fails: ",
                CommitStatusState::Error => "could not be verified: ",
                CommitStatusState::Pending | CommitStatusState::Success => "",
            };
            format!("#{number} at {} {verdict}{}", version.head.to_short_hex(), status.description)
        }));
        let mut backoff = poller_state.retries.remove(&number).map_or_default(|old| old.backoff);
        match error {
            Some(_) if stop.is_cancelled() => {}
            Some(error) => {
                backoff.start_next_delay(poller_state.interval);
                poller_state
                    .retries
                    .insert(number, RetryState { head: version.head, error, backoff });
            }
            None => {
                self.processed.insert(number, version);
                save_json(&self.engine.repo.state.get_seen_pull_requests_path(), &self.processed)
                    .ok();
            }
        }
    }
}

impl PollerState {
    fn has_running_task(&self, number: u64) -> bool {
        self.tasks.keys().any(|running| running.number == number)
    }

    fn new(settings: ForgeConfig) -> Self {
        let (interval, snapshot, managed, poll_task, last_poll, is_poll_requested, poll_error) =
            Default::default();
        let (webhook_signal, listener, tasks, retries) = Default::default();
        Self {
            settings,
            interval,
            snapshot,
            managed,
            poll_task,
            last_poll,
            is_poll_requested,
            poll_error,
            webhook_signal,
            listener,
            tasks,
            retries,
        }
    }
}
