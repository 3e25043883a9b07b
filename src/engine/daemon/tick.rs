//! One iteration of the event loop over trunk and the journals.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::Daemon;
use super::background_tasks::BackgroundTask;
use super::scheduler::{Capacity, SchedulableTopic, Step, schedule_after_landings, schedule_steps};
use super::step_runner::CompletedStep;
use crate::engine::backlog::claims::ClaimAccess;
use crate::engine::backlog::{Backlog, reconcile};
use crate::engine::runtime::{Engine, Job, OpenTopic, StepError};
use crate::engine::steps::execute;
use crate::git::CommitId;
use crate::model::journal::{Event, SuspendReason, TopicState};
use crate::model::topic::TopicId;
use crate::policy::BaseCommit;
use crate::util::blocking::run_blocking;

/// A topic that is neither suspended nor blocked, but may not be claimed yet.
struct ReadyTopic<'a> {
    open_topic: &'a Arc<OpenTopic>,
    topic_state: Arc<TopicState>,
    access: ClaimAccess,
}

impl Daemon<'_> {
    pub(super) fn refresh_backlog(&mut self) -> Result<()> {
        let Some(tip) = self.engine.trunk.read_tip()? else { return Ok(()) };
        let trunk_failure = &self.engine.journal.load_repository_state()?.trunk_failure;
        let is_current = match &self.backlog {
            Some(backlog) if backlog.tip == tip && backlog.trunk_failure == *trunk_failure => {
                backlog.notes_topics == backlog.collect_notes_topics(&self.engine)?
            }
            _ => false,
        };
        if !is_current {
            let backlog = run_blocking(|| {
                Backlog::load(&self.engine, tip, self.options.local_topic.as_ref())
            })?;
            self.engine.journal.retain_cached_topics(backlog.open_topics.keys());
            self.reconciled_at.retain(|id, _| backlog.open_topics.contains_key(id));
            self.backlog = Some(Arc::new(backlog));
        }
        self.backlog.as_ref().map_or(Ok(()), |backlog| backlog.clear_obsolete_notes(&self.engine))
    }

    /// Runs one tick. An error in one topic does not stop the others; the last such error is
    /// returned.
    pub(super) fn tick(&mut self) -> Result<()> {
        tracing::trace!("tick");
        self.refresh_backlog()?;
        let Some(backlog) = self.backlog.clone() else { return Ok(()) };
        self.steps.cancel_matching(|id| !matches!(backlog.open_topics.get(id), Some(Ok(_))));

        // The fix for a failing trunk is selected even with `options.only`, because no topic can
        // land without it.
        let only = self.options.only.clone();
        let is_selected = |open_topic: &&Arc<OpenTopic>| {
            open_topic.is_trunk_fix() || only.as_ref().is_none_or(|id| *id == open_topic.topic.id)
        };
        let mut ready = Vec::new();
        let mut topics_to_claim = BTreeSet::new();
        let mut result = Ok(());
        for open_topic in backlog.open_topics.values().flatten().filter(is_selected) {
            let evaluation = match self.acknowledge_rollback(&open_topic.topic.id) {
                Ok(true) => self.evaluate_topic(&backlog, open_topic, &mut topics_to_claim),
                other => other.map(|_| None),
            };
            match evaluation {
                Ok(ready_topic) => ready.extend(ready_topic),
                Err(error) => result = Err(error.context(open_topic.topic.id.to_string())),
            }
        }
        self.recheck_if_due(&backlog)?;
        self.clean_up_if_due(&backlog);
        result = self.run_manager_if_due(&backlog).and(self.notify_if_due(&backlog)).and(result);
        if let Ok(base) = &backlog.base {
            result = self.start_steps(base, &ready, &mut topics_to_claim).and(result);
        }
        self.claim_if_due(&backlog, topics_to_claim)?;
        result
    }

    /// Starts the scheduled steps, and adds unclaimed topics that are running or scheduled to
    /// `topics_to_claim`.
    fn start_steps(
        &mut self,
        base: &Arc<BaseCommit>,
        ready: &[ReadyTopic<'_>],
        topics_to_claim: &mut BTreeSet<TopicId>,
    ) -> Result<()> {
        let schedulable_topics: Vec<SchedulableTopic<'_>> = ready
            .iter()
            .map(|ReadyTopic { open_topic, topic_state, .. }| SchedulableTopic {
                priority: open_topic.topic.priority,
                is_trunk_fix: open_topic.is_trunk_fix(),
                topic_state,
                running_steps: self.steps.list_topic_steps(&open_topic.topic.id),
            })
            .collect();
        let is_ready = |id: &TopicId| ready.iter().any(|ready| ready.open_topic.topic.id == *id);
        let stopping_topics: BTreeSet<_> = self
            .steps
            .iter_running()
            .map(|running| &running.topic)
            .filter(|id| !is_ready(id))
            .collect();
        let limits = &base.policy.config.watch;
        let running_todo_count = self
            .steps
            .iter_running()
            .filter(|running| matches!(running.step, Step::Todo(_)))
            .count();
        let capacity = Capacity {
            topics: limits.topics.get().saturating_sub(stopping_topics.len()),
            todos: limits.agents.get().saturating_sub(running_todo_count),
            is_sequential: limits.topics.get() == 1,
        };

        // If claiming fails, steps run without claims and claiming is retried later.
        let can_run_unclaimed = self.background_tasks.errors.contains_key(&BackgroundTask::Claim);
        let scheduled = schedule_steps(&schedulable_topics, capacity);
        let mut result = Ok(());
        // Once one topic is about to land, claim the successors of all queued topics in one push.
        let has_finishing_topic = self.steps.queue.has_finishing_topic();
        let upcoming = if has_finishing_topic {
            schedule_after_landings(&schedulable_topics, capacity)
        } else {
            scheduled.clone()
        };
        let planning_steps = scheduled.iter().filter(|(_, step)| *step == Step::Plan);
        self.prewarm_if_due(
            base,
            &Vec::from_iter(
                planning_steps.map(|&(topic_index, _)| &**ready[topic_index].open_topic),
            ),
        );
        for (index, ReadyTopic { open_topic, access, .. }) in ready.iter().enumerate() {
            let id = &open_topic.topic.id;
            let steps: Vec<&Step> = scheduled
                .iter()
                .filter(|(topic_index, _)| *topic_index == index)
                .map(|(_, step)| step)
                .collect();
            let is_idle = self.steps.list_topic_steps(id).is_empty();
            if *access != ClaimAccess::Granted
                && (!is_idle || upcoming.iter().any(|(topic_index, _)| *topic_index == index))
            {
                topics_to_claim.insert(id.clone());
            }
            // A new claim is valid only after the claim task has confirmed that the topic is still
            // open.
            let is_claimed = *access == ClaimAccess::Granted && !self.pending_claims.contains(id);
            if steps.is_empty() || !(is_claimed || can_run_unclaimed) {
                continue;
            }
            match if is_idle { self.reconcile_journal(open_topic, base.commit) } else { Ok(true) } {
                Ok(true) => {
                    for step in steps {
                        self.steps.start_step(
                            Job::new(&self.engine, base, open_topic, self.stop.child_token()),
                            step.clone(),
                        );
                    }
                }
                Ok(false) => self.needs_immediate_tick = true,
                Err(error) => result = Err(error.context(id.to_string())),
            }
        }
        result
    }

    /// Handles a rollback of the journal of `id`, which any process may have made: cancels the
    /// topic's steps and forces a full reconciliation. Returns `false` until those steps have exited.
    fn acknowledge_rollback(&mut self, id: &TopicId) -> Result<bool> {
        if !self.engine.journal.load_topic_state(id)?.rollback.is_unacknowledged {
            return Ok(true);
        }
        if !self.steps.list_topic_steps(id).is_empty() {
            self.steps.cancel_matching(|topic| topic == id);
            return Ok(false);
        }
        self.reconciled_at.remove(id);
        self.steps.clear_delay(id);
        self.engine.journal.append(id, [Event::RollbackAcknowledged])?;
        Ok(true)
    }

    /// Reconciles the journal with `tip` and returns whether it was already consistent. Starting a
    /// step on a stale journal could land a milestone twice.
    fn reconcile_journal(&mut self, open_topic: &OpenTopic, tip: CommitId) -> Result<bool> {
        let id = &open_topic.topic.id;
        let Engine { repo, journal, .. } = &*self.engine;
        let previous_head = journal.find_head(id)?;
        let reconciled_at = self.reconciled_at.get(id).copied();
        journal.update(id, |transaction| {
            reconcile::reconcile_with_trunk(
                &repo.store,
                tip,
                reconciled_at,
                open_topic,
                transaction,
            )
        })?;
        self.reconciled_at.insert(id.clone(), tip);
        Ok(journal.find_head(id)? == previous_head)
    }

    fn evaluate_topic<'a>(
        &self,
        backlog: &Backlog,
        open_topic: &'a Arc<OpenTopic>,
        topics_to_claim: &mut BTreeSet<TopicId>,
    ) -> Result<Option<ReadyTopic<'a>>> {
        let id = &open_topic.topic.id;
        let access = self.claims.check_access(open_topic)?;
        if matches!(access, ClaimAccess::OtherWorker(_)) {
            self.steps.cancel_matching(|topic| topic == id);
            return Ok(None);
        }
        let Some(topic_state) = self.sync_topic_state(backlog, open_topic)? else {
            return Ok(None);
        };
        let is_suspended = match &topic_state.suspend_reason {
            Some(SuspendReason::Cancelled) => {
                self.steps.cancel_matching(|topic| topic == id);
                true
            }
            Some(SuspendReason::Failed { .. }) => true,
            Some(SuspendReason::FailingTrunk) => backlog.trunk_failure.is_some(),
            Some(SuspendReason::Blocked { until: Some(until), .. }) => *until > Timestamp::now(),
            suspend_reason => {
                self.steps.is_delayed(id, backlog.tip, suspend_reason.is_some(), self.options.once)
            }
        };
        let is_runnable = !is_suspended
            && !topic_state.finished
            && topic_state.pending_approval.is_none()
            && !topic_state.branch.is_awaiting_review
            && !backlog.is_blocked_by_trunk(open_topic);
        // Claim a resumed topic, because the user's decision may remove the local suspension.
        if access == ClaimAccess::Resumed && !is_runnable {
            topics_to_claim.insert(id.clone());
        }
        Ok(is_runnable.then_some(ReadyTopic { open_topic, topic_state, access }))
    }

    /// Records the current version of the topic file and returns the topic state. Returns `None` if
    /// running steps must exit first.
    fn sync_topic_state(
        &self,
        backlog: &Backlog,
        open_topic: &OpenTopic,
    ) -> Result<Option<Arc<TopicState>>> {
        let id = &open_topic.topic.id;
        let journal = &self.engine.journal;
        let is_idle = self.steps.list_topic_steps(id).is_empty();
        if is_idle {
            reconcile::confirm_landing(&self.engine, id, backlog.tip)?;
        }
        let mut topic_state = journal.load_topic_state(id)?;
        match &topic_state.version {
            Some(version) if open_topic.matches_version(version) => {}
            // Steps for an outdated intent must exit first, so that they cannot write events for
            // the new version.
            Some(version)
                if !is_idle
                    && version.intent_digest != open_topic.topic.compute_intent_digest() =>
            {
                self.steps.cancel_matching(|topic| topic == id);
                return Ok(None);
            }
            _ => {
                journal.update(id, |transaction| {
                    reconcile::record_topic_version(open_topic, transaction);
                    anyhow::Ok(())
                })?;
                topic_state = journal.load_topic_state(id)?;
            }
        }
        execute::complete_referenced_todos(&self.engine, open_topic, topic_state, backlog.tip)
            .map(Some)
    }

    pub(super) async fn handle_step_result(
        &mut self,
        CompletedStep { step, result }: CompletedStep,
    ) {
        let event = match result {
            Ok(()) => return self.steps.clear_delay(&step.topic),
            Err(StepError::Cancelled) => return,
            Err(StepError::Failed(reason)) => Event::Failed { reason },
            Err(StepError::Blocked { reason, until }) => {
                run_blocking(|| self.engine.repo.store.request_repair_if_corrupt(&reason));
                Event::Blocked { reason, until }
            }
        };
        let until = if let Event::Blocked { until, .. } = event { until } else { None };
        let recovery_result = execute::recover_worktrees(&self.engine).await;
        let append_result = self.engine.journal.append(&step.topic, [event]);
        let tip = self.engine.trunk.read_tip().ok().flatten().unwrap_or(step.base);
        self.steps.delay_topic(
            &step.topic,
            tip,
            self.get_poll_interval(),
            until,
            append_result.is_ok(),
        );
        if let Err(error) = append_result.and(recovery_result) {
            tracing::warn!("{}: {error:#}", step.topic);
        }
    }
}
