//! The state of a topic, folded from its events. This module performs no I/O and does not read the
//! clock.

mod branch;
mod fold;
mod rollback;
#[cfg(test)]
mod tests;

pub use branch::BranchState;
pub use rollback::RollbackState;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;

use super::cost::Cost;
use super::council::CouncilState;
use super::event::{ApprovalRequest, LandedMilestone, SynthesisVerdict, TodoOutcome, TopicVersion};
use super::messages::{Mailbox, WaitCondition};
use super::notes::Notes;
use super::runs::{ActiveRuns, CostTracker};
use super::work::Work;
use crate::git::{CommitId, TreeId};
use crate::model::topic::{Milestone, Todo, TodoId};
use crate::util::text::Digest;

#[derive(Clone, Debug, Default)]
pub struct TopicState {
    /// The timestamp of the latest record.
    pub updated_at: Option<Timestamp>,
    pub version: Option<TopicVersion>,
    /// The number of manual retries of this version of the topic.
    pub retry_count: u32,
    pub landed: Vec<LandedMilestone>,
    /// The last milestone has landed.
    pub finished: bool,
    /// A user retried the topic, so an earlier completion on trunk is ignored.
    pub is_retry_requested: bool,
    /// The milestones that have not landed. The first is the current one.
    pub plan: VecDeque<Milestone>,
    pub current: MilestoneState,
    pub branch: BranchState,
    /// In an `Arc` because the topic state is cloned for each event and this field changes only
    /// while the council runs.
    pub council: Option<Arc<CouncilState>>,
    pub notes: Notes,
    pub mailbox: Arc<Mailbox>,
    /// The todos that users completed manually, each with its summary.
    pub manual_todos: Vec<(TodoId, String)>,
    /// The keys of the notifications sent for the current state.
    pub sent_notifications: Vec<Digest>,
    /// The milestones whose landing this journal recorded, each with its declared deviations.
    pub completed_milestones: Vec<(Milestone, Vec<String>)>,
    pub pending_approval: Option<ApprovalRequest>,
    pub approved: Vec<Digest>,
    pub suspend_reason: Option<SuspendReason>,
    pub rollback: RollbackState,
    pub active_runs: ActiveRuns,
    /// Usage counted against the budget. A retry resets it.
    pub budget_usage: BudgetUsage,
    pub cost: Cost,
    pub cost_tracker: CostTracker,
}

/// The state of the current milestone.
#[derive(Clone, Debug, Default)]
pub struct MilestoneState {
    pub work: Option<Work>,
    todos: BTreeMap<TodoId, TodoRecord>,
    deviations: Vec<String>,
    /// The todos that are waiting for an answer or for manual completion.
    pub waits: BTreeMap<TodoId, WaitCondition>,
    /// The waiting todos, in the order in which their waits started.
    wait_order: Vec<TodoId>,
    /// A user completed one of the todos, so the milestone's diff may be empty.
    pub has_manual_todo: bool,
    /// The reason for replanning, if a new plan is required.
    pub replan_reason: Option<String>,
    /// The synthesizer's latest verdict and its reason.
    pub synthesis: Option<(SynthesisVerdict, String)>,
    /// The number of verifications that ended in a rejection.
    pub rejection_count: u32,
    /// The name and tree of each recent check failure.
    pub failed_checks: Vec<(String, TreeId)>,
    pub judged_diff: Option<Digest>,
    /// The digest of the diff that each critic last passed.
    pub reviewed_diffs: BTreeMap<String, Digest>,
    /// The latest blocking findings of each critic.
    pub findings: BTreeMap<String, CriticFindings>,
    /// The number of push races lost.
    pub lost_race_count: u32,
    /// Commits whose push has not been confirmed on trunk.
    pub unconfirmed_commits: Vec<CommitId>,
    pub is_pushing: bool,
}

#[derive(Clone, Debug)]
pub struct CriticFindings {
    pub diff: Digest,
    /// The value of `rejection_count` at the time of the review.
    pub round: u32,
    pub blocking: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct TodoRecord {
    pub state: TodoState,
    pub failure_count: u32,
    pub last_outcome: Option<TodoOutcome>,
    pub snapshot: Option<CommitId>,
    /// The reason for each nudge since the director's last answer.
    pub nudges: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TodoState {
    #[default]
    Pending,
    /// Running now, or at the time orch was killed.
    Running,
    Failed,
    /// Done, with concerns that the synthesizer has not yet processed.
    DoneWithConcerns,
    Done,
    Skipped,
}

impl TodoState {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }

    /// Returns whether the synthesizer must decide how the milestone continues.
    pub fn needs_synthesis(self) -> bool {
        matches!(self, Self::Failed | Self::DoneWithConcerns)
    }

    pub fn is_complete(self) -> bool {
        matches!(self, Self::Done | Self::Skipped)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SuspendReason {
    Blocked {
        reason: String,
        until: Option<Timestamp>,
    },
    /// Suspended until trunk's checks pass.
    FailingTrunk,
    Failed {
        reason: String,
    },
    Cancelled,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct BudgetUsage {
    pub usd: f64,
    pub run_count: u32,
}

impl TopicState {
    pub fn current_milestone(&self) -> Option<&Milestone> {
        self.plan.front()
    }

    /// Returns the council state, or an empty one if no council has started.
    pub fn get_council_state(&self) -> Arc<CouncilState> {
        self.council.clone().unwrap_or_default()
    }

    pub fn is_on_last_milestone(&self) -> bool {
        self.plan.len() == 1
    }

    pub fn needs_plan(&self) -> bool {
        self.plan.is_empty() || self.current.replan_reason.is_some()
    }

    /// Returns the current milestone's todos, each with its record.
    pub fn iter_todos(&self) -> impl Iterator<Item = (&Todo, &TodoRecord)> {
        let todos = self.current_milestone().into_iter().flat_map(|milestone| &milestone.todos);
        todos.map(|todo| (todo, self.get_todo_record(&todo.id)))
    }

    pub fn get_todo_record(&self, todo: &TodoId) -> &TodoRecord {
        static DEFAULT_RECORD: TodoRecord = TodoRecord {
            state: TodoState::Pending,
            failure_count: 0,
            last_outcome: None,
            snapshot: None,
            nudges: Vec::new(),
        };
        self.current.todos.get(todo).unwrap_or(&DEFAULT_RECORD)
    }

    /// Returns the deviations of the completed milestones and of the current one.
    pub fn iter_deviations(&self) -> impl Iterator<Item = &String> {
        self.completed_milestones
            .iter()
            .flat_map(|(_, deviations)| deviations)
            .chain(&self.current.deviations)
    }

    /// Returns the oldest question for the director, which status shows and `orch say` answers.
    pub fn find_pending_question(&self) -> Option<(&TodoId, &WaitCondition)> {
        let mut waits = self
            .current
            .wait_order
            .iter()
            .filter_map(|todo| self.current.waits.get_key_value(todo));
        waits.find(|(_, condition)| matches!(condition, WaitCondition::Director { .. }))
    }

    /// Returns whether every todo in `todo.after` is complete.
    pub fn are_dependencies_complete(&self, todo: &Todo) -> bool {
        todo.after.iter().all(|id| self.get_todo_record(id).state.is_complete())
    }

    /// Returns the open todos that have complete dependencies and are not waiting. Includes running
    /// todos.
    pub fn iter_ready_todos(&self) -> impl Iterator<Item = &Todo> {
        let open_todos =
            self.iter_todos().filter(|(_, record)| record.state.is_open()).map(|(todo, _)| todo);
        open_todos.filter(|todo| {
            self.are_dependencies_complete(todo) && !self.current.waits.contains_key(&todo.id)
        })
    }

    /// Returns the todos with a question pending for the manager.
    pub fn iter_manager_questions(&self) -> impl Iterator<Item = &TodoId> {
        let waits = self.current.waits.iter();
        waits
            .filter(|(_, condition)| matches!(condition, WaitCondition::Manager { .. }))
            .map(|(id, _)| id)
    }

    /// Returns whether a todo is waiting and the topic still has a runnable step.
    pub fn is_runnable_while_waiting(&self) -> bool {
        let is_in_progress =
            |state: TodoState| state == TodoState::Running || state.needs_synthesis();
        self.pending_approval.is_none()
            && !self.current.waits.is_empty()
            && (self.needs_plan()
                || self.iter_todos().any(|(_, record)| is_in_progress(record.state))
                || self.iter_manager_questions().next().is_some()
                || self.iter_ready_todos().next().is_some())
    }

    /// Returns whether the topic is failed or cancelled. Only a user action resumes it.
    pub fn is_failed_or_cancelled(&self) -> bool {
        matches!(self.suspend_reason, Some(SuspendReason::Failed { .. } | SuspendReason::Cancelled))
    }
}
