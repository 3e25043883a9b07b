//! Applies each event to a [`TopicState`].

use std::sync::Arc;

use super::{
    BudgetUsage, CriticFindings, MilestoneState, SuspendReason, TodoRecord, TodoState, TopicState,
};
use crate::git::CommitId;
use crate::model::journal::event::{
    ApprovalSubject, CheckVerdict, Event, LandedMilestone, SynthesisVerdict, TodoOutcome,
    TopicVersion,
};
use crate::model::journal::messages::{MessageEvent, TodoWait, WaitCondition};
use crate::model::journal::notes::Notes;
use crate::model::topic::{TodoAction, TodoId};

impl TopicState {
    pub fn apply(&mut self, event: &Event) {
        if clears_suspension(event) && !self.is_failed_or_cancelled() {
            self.suspend_reason = None;
        }
        self.cost_tracker.apply_event(event, &mut self.cost);
        self.active_runs.apply(event);
        match event.clone() {
            Event::Opened { topic, title, blob, intent_digest, is_local } => {
                self.apply_version(TopicVersion { topic, title, blob, intent_digest, is_local });
            }
            Event::Council(council_event) => {
                Arc::make_mut(self.council.get_or_insert_default()).apply(council_event)
            }
            Event::Reviewed { persona, diff, blocking, .. } if blocking.is_empty() => {
                self.current.reviewed_diffs.insert(persona, diff);
            }
            Event::Reviewed { persona, diff, blocking, .. } => {
                let round = self.current.rejection_count;
                self.current.findings.insert(persona, CriticFindings { diff, round, blocking });
            }
            Event::Message(message_event) => self.apply_message_event(message_event),
            Event::BudgetReset => self.budget_usage = BudgetUsage::default(),
            Event::NotificationSent { key } => push_bounded(&mut self.sent_notifications, key),
            Event::DocumentWritten { kind, document } => {
                self.notes.documents.insert(kind, document);
            }
            Event::LessonRecorded { lesson } => self.notes.lessons.push(lesson),
            Event::NotesTransferred { .. } | Event::NotesDropped => self.notes = Notes::default(),
            Event::Planned { milestones } => {
                self.plan = milestones.into();
                self.current.todos.clear();
                self.current.waits.clear();
                self.current.replan_reason = None;
            }
            Event::TodoAdded { todo, before } => {
                for id in &before {
                    self.get_todo_record_mut(id).state = TodoState::Pending;
                }
                if let Some(milestone) = self.plan.front_mut() {
                    milestone.insert_todo(todo, &before);
                }
            }
            Event::TodoStarted { todo } => {
                self.get_todo_record_mut(&todo).state = TodoState::Running
            }
            Event::TodoEnded { todo, outcome, snapshot } => {
                self.apply_todo_outcome(&todo, outcome, snapshot)
            }
            Event::WorkChanged { work } => self.current.work = Some(work),
            Event::RunStarted { .. } => self.budget_usage.run_count += 1,
            Event::RunEnded { cost_usd, counts_toward_limit, .. } => {
                self.budget_usage.run_count =
                    self.budget_usage.run_count.saturating_sub(u32::from(!counts_toward_limit));
                self.budget_usage.usd += cost_usd.unwrap_or(0.0);
            }
            Event::Synthesized { verdict, reason } => self.apply_synthesis_verdict(verdict, reason),
            Event::Judged { diff } => self.current.judged_diff = Some(diff),
            Event::Rejected { .. } => self.current.rejection_count += 1,
            Event::ApprovalNeeded { approval } => self.pending_approval = Some(approval),
            Event::Approved { digest } => {
                self.pending_approval.take_if(|approval| approval.digest == digest);
                self.approved.push(digest);
                self.sent_notifications.clear();
            }
            Event::Committed { commit } => {
                push_bounded(&mut self.current.unconfirmed_commits, commit);
                self.current.is_pushing = true;
            }
            Event::VerificationStarted { .. } => self.current.is_pushing = false,
            Event::Landed { landed } => {
                if landed.commit.is_some() {
                    self.notes = Notes::default();
                }
                self.complete_milestone(landed);
                self.finished = self.plan.is_empty();
                self.is_retry_requested &= !self.finished;
                self.suspend_reason.take_if(|_| self.finished);
            }
            Event::Staged { .. }
            | Event::BranchMoved { .. }
            | Event::PullRequestOpened { .. }
            | Event::ChangesRequested { .. }
            | Event::PullRequestClosed { .. }
            | Event::Merged { .. } => self.apply_branch_event(event),
            Event::FinishedEarlier => {
                self.finished = true;
                self.plan.clear();
                self.current = MilestoneState::default();
            }
            Event::RolledBack { reason, checkpoint } => self.apply_rollback(reason, checkpoint),
            Event::RollbackAcknowledged => self.rollback.is_unacknowledged = false,
            Event::PushRaceLost => {
                self.current.lost_race_count += 1;
                self.current.is_pushing = false;
            }
            Event::FoundOnTrunk { landed } => self.apply_trunk_milestones(landed),
            Event::Blocked { .. } | Event::BlockedByFailingTrunk | Event::Failed { .. }
                if self.is_failed_or_cancelled() => {}
            Event::BlockedByFailingTrunk => self.suspend_reason = Some(SuspendReason::FailingTrunk),
            Event::Blocked { reason, until } => {
                self.suspend_reason = Some(SuspendReason::Blocked { reason, until })
            }
            Event::Failed { reason } => {
                self.suspend_reason = Some(SuspendReason::Failed { reason })
            }
            Event::Cancelled => self.suspend_reason = Some(SuspendReason::Cancelled),
            Event::Retried => self.apply_retry(),
            Event::Checked { name, tree, verdict: CheckVerdict::Failed } => {
                push_bounded(&mut self.current.failed_checks, (name, tree))
            }
            Event::CallDenied { .. }
            | Event::SetupStarted { .. }
            | Event::Checked { .. }
            | Event::LinksUnresolved { .. } => {}
        }
    }

    pub(super) fn complete_milestone(&mut self, landed: LandedMilestone) {
        self.landed.push(landed);
        let deviations = std::mem::take(&mut self.current).deviations;
        self.completed_milestones
            .extend(self.plan.pop_front().map(|milestone| (milestone, deviations)));
        self.pending_approval = None;
    }

    fn get_todo_record_mut(&mut self, todo: &TodoId) -> &mut TodoRecord {
        self.current.todos.entry(todo.clone()).or_default()
    }

    fn apply_message_event(&mut self, message_event: MessageEvent) {
        match message_event {
            MessageEvent::WaitStarted(TodoWait { todo, condition }) => {
                self.current.wait_order.retain(|waiting_todo| *waiting_todo != todo);
                self.current.wait_order.push(todo.clone());
                self.current.waits.insert(todo, condition);
            }
            MessageEvent::WaitResolved { todo } => {
                // Only the director's answer resets the nudge count. Otherwise the manager's
                // answers could prevent escalation to a user.
                if let Some(WaitCondition::Director { .. }) = self.current.waits.remove(&todo) {
                    self.get_todo_record_mut(&todo).nudges.clear();
                    self.sent_notifications.clear();
                }
            }
            MessageEvent::Nudged { todo, reason } => {
                self.get_todo_record_mut(&todo).nudges.push(reason)
            }
            message_event => Arc::make_mut(&mut self.mailbox).apply(message_event),
        }
    }

    /// Applies a new version of the topic file. Limits are reset as for a retry. The plan and the
    /// work are kept unless `intent_digest` changed.
    pub(super) fn apply_version(&mut self, version: TopicVersion) {
        if self.finished {
            self.reset_finished_topic();
        } else if self
            .version
            .as_ref()
            .is_some_and(|previous| previous.intent_digest != version.intent_digest)
        {
            self.plan.clear();
            self.reset_to_branch();
            self.pending_approval = None;
            self.council = None;
            self.notes = self.notes.filter_durable_notes();
        }
        // The edit may have added the paths to `may_change`. If not, verification requests approval
        // again.
        self.pending_approval.take_if(|approval| approval.subject != ApprovalSubject::Plan);
        self.version = Some(version);
        self.retry_count = 0;
        // After a rollback, `version` may only be new because the record that opened it is lost.
        let retained_reason = self.suspend_reason.take_if(|_| self.rollback.requires_retry);
        self.reset_limits();
        self.suspend_reason = retained_reason;
    }

    fn apply_retry(&mut self) {
        self.retry_count += 1;
        self.rollback.requires_retry = false;
        self.is_retry_requested = true;
        if self.finished {
            self.reset_finished_topic();
        }
        // A cancelled topic resumes with its pending approval request intact.
        let declined = self
            .pending_approval
            .take_if(|_| self.suspend_reason != Some(SuspendReason::Cancelled));
        match declined.map(|approval| approval.subject) {
            Some(ApprovalSubject::Plan) => {
                self.current.replan_reason =
                    Some("A person read this plan and declined it.".to_owned());
            }
            Some(ApprovalSubject::Council) => {
                self.council
                    .iter_mut()
                    .for_each(|council| Arc::make_mut(council).reset_unresolved());
            }
            _ => {}
        }
        self.reset_limits();
    }

    /// Replaces the landed milestones with those on trunk. The plan is kept only if the new ones
    /// match its next milestones.
    fn apply_trunk_milestones(&mut self, landed: Vec<LandedMilestone>) {
        let known_count = self.landed.iter().filter(|landed| landed.commit.is_some()).count();
        let mut is_next = |new: &LandedMilestone| {
            self.plan.pop_front().is_some_and(|next| next.title == new.title)
        };
        if !landed.get(known_count..).is_some_and(|new| new.iter().all(&mut is_next)) {
            self.plan.clear();
        }
        self.completed_milestones.truncate(landed.len());
        self.landed = landed;
        self.current = MilestoneState::default();
        self.pending_approval = None;
    }

    pub(super) fn reset_finished_topic(&mut self) {
        self.finished = false;
        self.branch = Default::default();
        self.landed.clear();
        self.completed_milestones.clear();
        self.approved.clear();
        self.council = None;
        self.mailbox = Arc::default();
    }

    fn reset_limits(&mut self) {
        self.schedule_branch_update();
        self.suspend_reason = None;
        self.budget_usage = BudgetUsage::default();
        self.current.rejection_count = 0;
        self.current.synthesis = None;
        self.sent_notifications.clear();
        for record in self.current.todos.values_mut() {
            record.nudges.clear();
            record.failure_count = 0;
            if record.state == TodoState::Failed {
                record.state = TodoState::Pending;
            }
        }
    }

    fn apply_todo_outcome(
        &mut self,
        todo: &TodoId,
        outcome: TodoOutcome,
        snapshot: Option<CommitId>,
    ) {
        let state = match &outcome {
            TodoOutcome::Done(report) => {
                let new_deviations =
                    report.deviations.iter().filter(|text| !self.current.deviations.contains(text));
                self.current.deviations.extend(new_deviations.cloned().collect::<Vec<_>>());
                if report.concerns.is_empty() {
                    TodoState::Done
                } else {
                    TodoState::DoneWithConcerns
                }
            }
            TodoOutcome::Failed { .. } => TodoState::Failed,
            TodoOutcome::Interrupted { .. } => TodoState::Pending,
        };
        if let TodoOutcome::Done(report) = &outcome
            && let Some(WaitCondition::Person { .. }) = self.current.waits.remove(todo)
        {
            self.manual_todos.push((todo.clone(), report.summary.clone()));
            self.current.has_manual_todo = true;
        }
        let record = self.get_todo_record_mut(todo);
        record.state = state;
        record.failure_count += u32::from(state == TodoState::Failed);
        // A run that was interrupted without changes does not overwrite the previous outcome.
        if state != TodoState::Pending || snapshot.is_some() {
            (record.last_outcome, record.snapshot) = (Some(outcome), snapshot);
        }
    }

    fn apply_synthesis_verdict(&mut self, verdict: SynthesisVerdict, reason: String) {
        let states = self.iter_todos().map(|(todo, record)| {
            let is_generator = matches!(todo.action, TodoAction::Generate(_));
            let state = match (verdict, record.state) {
                (_, TodoState::Done | TodoState::DoneWithConcerns) => TodoState::Done,
                (SynthesisVerdict::Continue, TodoState::Failed) => TodoState::Pending,
                // Generator todos are never skipped, because changes must land with their generated
                // files.
                (SynthesisVerdict::Done, state) if !(is_generator && state.is_open()) => {
                    TodoState::Skipped
                }
                (_, state) => state,
            };
            (todo.id.clone(), state)
        });
        for (id, state) in states.collect::<Vec<_>>() {
            self.get_todo_record_mut(&id).state = state;
            if state.is_complete() {
                self.current.waits.remove(&id);
            }
        }
        self.current.replan_reason = (verdict == SynthesisVerdict::Replan).then(|| reason.clone());
        self.current.synthesis = Some((verdict, reason));
    }
}

/// Returns whether `event` implies that the topic is no longer blocked.
fn clears_suspension(event: &Event) -> bool {
    matches!(
        event,
        Event::Planned { .. }
            | Event::TodoStarted { .. }
            | Event::RunStarted { .. }
            | Event::VerificationStarted { .. }
            | Event::Landed { .. }
            | Event::PullRequestOpened { .. }
    )
}

/// Appends `item` and keeps the last 16 items. A blocked topic can be retried indefinitely, and
/// only recent attempts are relevant.
fn push_bounded<T>(items: &mut Vec<T>, item: T) {
    items.push(item);
    items.drain(..items.len().saturating_sub(16));
}
