//! Tracks running steps and the retry times of blocked topics.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::JoinMap;

use super::scheduler::Step;
use crate::engine::runtime::{Backoff, Job, StepError};
use crate::engine::steps::land::{self, MergeQueue};
use crate::engine::steps::{execute, manager, plan};
use crate::git::CommitId;
use crate::model::topic::TopicId;

#[derive(Default)]
pub struct StepRunner {
    tasks: JoinMap<RunningStep, Result<(), StepError>>,
    retry_delays: HashMap<TopicId, RetryDelay>,
    pub queue: Arc<MergeQueue>,
}

pub struct RunningStep {
    pub topic: TopicId,
    pub step: Step,
    pub base: CommitId,
    stop: CancellationToken,
}

/// A task is identified by its topic and step.
impl PartialEq for RunningStep {
    fn eq(&self, other: &Self) -> bool {
        self.topic == other.topic && self.step == other.step
    }
}

impl Eq for RunningStep {}

impl Hash for RunningStep {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.topic.hash(state);
        self.step.hash(state);
    }
}

pub struct CompletedStep {
    pub step: RunningStep,
    pub result: Result<(), StepError>,
}

/// Not persisted, so a topic is retried immediately after a restart, which often follows a fix.
struct RetryDelay {
    until: Instant,
    backoff: Backoff,
    /// The trunk tip when the delay started. A new commit may fix the cause, so it ends the delay.
    tip: CommitId,
    /// Whether the journal has the reason. If so, `orch retry` ends the delay by clearing it.
    is_recorded: bool,
}

impl StepRunner {
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn iter_running(&self) -> impl Iterator<Item = &RunningStep> {
        self.tasks.keys()
    }

    pub fn list_topic_steps(&self, topic: &TopicId) -> Vec<&Step> {
        self.iter_running()
            .filter(|running| running.topic == *topic)
            .map(|running| &running.step)
            .collect()
    }

    pub fn start_step(&mut self, job: Job, step: Step) {
        let topic = job.topic().id.clone();
        let stop = job.run_context.stop.clone();
        let running =
            RunningStep { topic, step: step.clone(), base: job.run_context.base.commit, stop };
        let queue = Arc::clone(&self.queue);
        self.tasks.spawn(running, async move {
            match step {
                Step::Plan if land::pull_request::adopt_existing_pull_request(&job).await? => {
                    Ok(())
                }
                Step::Plan => plan::plan_topic(&job).await,
                Step::Todo(id) => execute::run_todo(&job, &id).await,
                Step::Answer(id) => manager::answer_question(&job, &id).await,
                Step::Synthesize => execute::run_synthesizer(&job).await,
                Step::Land => land::land_milestone(&job, &queue).await,
            }
        });
    }

    pub fn cancel_matching(&self, should_cancel: impl Fn(&TopicId) -> bool) {
        self.iter_running()
            .filter(|running| should_cancel(&running.topic))
            .for_each(|running| running.stop.cancel());
    }

    /// Waits for the next step to finish. A panic fails only that step, not the daemon.
    pub async fn join_next(&mut self) -> Option<CompletedStep> {
        let (step, join_result) = self.tasks.join_next().await?;
        let result = join_result.unwrap_or_else(|panic| {
            Err(anyhow::anyhow!(
                "internal error: the step {:?} of `{}` panicked: {panic}",
                step.step,
                step.topic
            )
            .into())
        });
        Some(CompletedStep { step, result })
    }

    /// Delays `topic` until `retry_at`, or with exponential backoff from `initial_delay` if that is
    /// `None` or in the past.
    pub fn delay_topic(
        &mut self,
        topic: &TopicId,
        tip: CommitId,
        initial_delay: Duration,
        retry_at: Option<Timestamp>,
        is_recorded: bool,
    ) {
        let mut backoff = self.retry_delays.get(topic).map_or_default(|previous| previous.backoff);
        let retry_at = retry_at.and_then(|deadline| {
            Duration::try_from(deadline.duration_since(Timestamp::now())).ok()
        });
        let until = retry_at.map_or_else(
            || backoff.start_next_delay(initial_delay),
            |duration| Instant::now() + duration,
        );
        self.retry_delays.insert(topic.clone(), RetryDelay { until, backoff, tip, is_recorded });
    }

    pub fn clear_delay(&mut self, topic: &TopicId) {
        self.retry_delays.remove(topic);
    }

    /// Returns whether `topic` is delayed. `is_blocked` is its state in the journal. With
    /// `ignore_deadline`, the delay never expires.
    pub fn is_delayed(
        &self,
        topic: &TopicId,
        tip: CommitId,
        is_blocked: bool,
        ignore_deadline: bool,
    ) -> bool {
        self.retry_delays.get(topic).is_some_and(|delay| {
            (is_blocked || !delay.is_recorded)
                && delay.tip == tip
                && (ignore_deadline || delay.until > Instant::now())
        })
    }

    /// Returns the earliest delay deadline after `since`.
    pub fn find_next_retry_time(&self, since: Instant) -> Option<Instant> {
        self.retry_delays.values().map(|delay| delay.until).filter(|&until| until > since).min()
    }
}
