//! The events of a topic. These types are a stored format: only backward-compatible additions are
//! allowed.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cost::TokenUsage;
use super::council::CouncilEvent;
use super::messages::MessageEvent;
use super::notes::{DocumentKind, Lesson};
use super::work::Work;
use crate::git::{BlobId, CommitId, TreeId};
use crate::knowledge::Document;
use crate::model::topic::{Milestone, Todo, TodoId, TopicId};
use crate::policy::config::role::Role;
use crate::util::text::Digest;

/// Rule id of the denial that aborts a run after too many searches without an edit.
pub const SPIRAL_RULE_ID: &str = "spiral";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// A new version of the topic file was read.
    Opened {
        topic: TopicId,
        title: String,
        blob: BlobId,
        #[serde(rename = "wish")]
        intent_digest: Digest,
        /// The topic is a local file that is not on trunk.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_local: bool,
    },
    /// Links in the topic were broken or not allowed. `errors` has one message for each.
    #[serde(rename = "links_unfollowed")]
    LinksUnresolved {
        #[serde(rename = "faults")]
        errors: Vec<String>,
    },
    Council(CouncilEvent),
    #[serde(rename = "mail")]
    Message(MessageEvent),
    /// A plan was created. It replaces the remaining milestones of the previous plan.
    Planned {
        milestones: Vec<Milestone>,
    },
    /// `todo` was added as a dependency of the todos in `before`, which are reset to pending.
    TodoAdded {
        todo: Todo,
        before: Vec<TodoId>,
    },
    /// The setup command started in the todo's worktree. It may take minutes.
    SetupStarted {
        todo: TodoId,
        command: String,
    },
    TodoStarted {
        todo: TodoId,
    },
    /// A todo ended. `snapshot` is the final content of its worktree, whether or not it was merged.
    TodoEnded {
        todo: TodoId,
        outcome: TodoOutcome,
        snapshot: Option<CommitId>,
    },
    WorkChanged {
        work: Work,
    },
    RunStarted {
        role: Role,
        todo: Option<TodoId>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        persona: Option<String>,
        log: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        backend: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        model: Option<String>,
    },
    /// An agent run ended. `counts_toward_limit` is `false` if the provider rejected the run.
    RunEnded {
        role: Role,
        cost_usd: Option<f64>,
        #[serde(rename = "counts")]
        counts_toward_limit: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tokens: Option<TokenUsage>,
        /// Equals `log` in the matching `RunStarted`, which distinguishes concurrent runs.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        log: Option<String>,
    },
    CallDenied {
        todo: Option<TodoId>,
        tool: String,
        call: String,
        rule: String,
        reason: String,
    },
    Synthesized {
        verdict: SynthesisVerdict,
        reason: String,
    },
    VerificationStarted {
        round: u32,
    },
    Checked {
        name: String,
        tree: TreeId,
        verdict: CheckVerdict,
    },
    /// The judge passed the diff with digest `diff`.
    Judged {
        diff: Digest,
    },
    /// A critic reviewed the diff with digest `diff`. The review passed if `blocking` is empty.
    Reviewed {
        persona: String,
        diff: Digest,
        blocking: Vec<String>,
        remarks: Vec<String>,
    },
    /// Replaces the pending document of this `kind`, which lands with the next milestone.
    #[serde(rename = "documented")]
    DocumentWritten {
        #[serde(rename = "chapter")]
        kind: DocumentKind,
        document: Document,
    },
    #[serde(rename = "learned")]
    LessonRecorded {
        lesson: Lesson,
    },
    /// The topic is abandoned, and its notes landed with `notes_topic`.
    #[serde(rename = "bequeathed")]
    NotesTransferred {
        #[serde(rename = "heir")]
        notes_topic: TopicId,
    },
    /// Another worker finished the topic, so the notes of the local attempt are discarded.
    NotesDropped,
    /// Verification rejected the milestone, which consumes one round.
    Rejected {
        problem: String,
        /// The rule id of each violation, if rules or generators caused the rejection.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        rules: Vec<String>,
    },
    ApprovalNeeded {
        approval: ApprovalRequest,
    },
    Approved {
        digest: Digest,
    },
    /// Written before the push, so that crash recovery can search trunk for `commit`.
    Committed {
        commit: CommitId,
    },
    /// Verification passed, but another push reached trunk first. No round is consumed.
    #[serde(rename = "overtaken")]
    PushRaceLost,
    /// The failing checks also fail on trunk. No round is consumed.
    #[serde(rename = "held_by_red_trunk")]
    BlockedByFailingTrunk,
    /// The milestones on trunk differ in number from those in the journal. `landed` replaces the
    /// journal's list.
    FoundOnTrunk {
        landed: Vec<LandedMilestone>,
    },
    /// A milestone landed. `landed.commit` is `None` if the judge found that no change was needed.
    Landed {
        landed: LandedMilestone,
    },
    /// A milestone was committed to the topic's branch, whose head is now `tip`.
    Staged {
        landed: LandedMilestone,
        tip: CommitId,
    },
    /// The topic's remote branch moved to `head`, by a push from orch or a user.
    BranchMoved {
        name: String,
        head: CommitId,
    },
    /// A pull request is open for the branch. `verified_on` is `None` if orch adopted an existing
    /// pull request.
    #[serde(rename = "proposed")]
    PullRequestOpened {
        #[serde(rename = "pull")]
        pull_request: PullRequestLink,
        verified_on: Option<CommitId>,
    },
    /// The pull request needs changes. `causes` identifies the reviews and failures, so that each
    /// is handled once.
    ChangesRequested {
        reason: String,
        causes: Vec<String>,
        by_ci: bool,
    },
    #[serde(rename = "pull_closed")]
    PullRequestClosed {
        number: u64,
    },
    /// The pull request was merged. `landed` has the trunk commit of each milestone.
    Merged {
        landed: Vec<LandedMilestone>,
    },
    /// Trunk's history shows that a topic with identical text was finished and its file was then
    /// restored.
    FinishedEarlier,
    /// A repair dropped the records that followed the previous one. `checkpoint` is the state after
    /// those records, or `None` if it is unknown.
    RolledBack {
        reason: String,
        checkpoint: Option<TopicCheckpoint>,
    },
    /// No step that started before the rollback is still running.
    RollbackAcknowledged,
    Blocked {
        reason: String,
        until: Option<Timestamp>,
    },
    Failed {
        reason: String,
    },
    Cancelled,
    Retried,
    /// Resets the budget usage. The chat's budget is reset on each message from the director.
    #[serde(rename = "renewed")]
    BudgetReset,
    /// A notification was sent. `key` is the digest of its channel, state and reason.
    #[serde(rename = "told")]
    NotificationSent {
        key: Digest,
    },
}

impl Event {
    /// Returns the commit that the journal must keep reachable for this event.
    pub(super) fn get_retained_commit(&self) -> Option<CommitId> {
        match self {
            Self::TodoEnded { snapshot, .. } => *snapshot,
            Self::WorkChanged { work } => Some(work.commit),
            Self::Committed { commit }
            | Self::Staged { tip: commit, .. }
            | Self::BranchMoved { head: commit, .. } => Some(*commit),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TodoOutcome {
    Done(TodoReport),
    Failed {
        reason: String,
        output: String,
    },
    /// The cause was external. The todo runs again without consuming an attempt.
    Interrupted {
        merged: bool,
    },
}

/// An agent's report on its todo. It is informational and does not affect verification.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TodoReport {
    /// A summary of the changes in one or two sentences. Passed to the agents of dependent todos.
    pub summary: String,
    /// Issues that require revising or aborting the plan. Usually empty.
    pub concerns: Vec<String>,
    /// Deviations from the topic or the task, each with its reason. Usually empty.
    pub deviations: Vec<String>,
}

/// The synthesizer's verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SynthesisVerdict {
    Continue,
    Replan,
    Done,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckVerdict {
    Passed,
    /// Passed on a retry.
    Flaky,
    /// Passed earlier, on the same inputs.
    Cached,
    Failed,
    CouldNotRun,
}

impl CheckVerdict {
    pub fn is_pass(self) -> bool {
        matches!(self, Self::Passed | Self::Flaky | Self::Cached)
    }
}

/// A request for user approval. An approval applies only to the content with this `digest`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApprovalRequest {
    pub digest: Digest,
    pub subject: ApprovalSubject,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalSubject {
    Plan,
    /// The council reached no agreement.
    Council,
    /// The diff, which needs approval because it changes `paths`.
    Diff {
        paths: Vec<String>,
        /// The id of the rule that protects each path, if rules caused the request.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        rules: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LandedMilestone {
    pub title: String,
    pub commit: Option<CommitId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PullRequestLink {
    pub number: u64,
    pub url: String,
}

/// One version of a topic's file, as [`Event::Opened`] records it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicVersion {
    pub topic: TopicId,
    pub title: String,
    pub blob: BlobId,
    pub intent_digest: Digest,
    pub is_local: bool,
}

/// The part of a topic's state that a rollback must not revert. A stored format: it is the reflog
/// message of each record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopicCheckpoint {
    pub version: Option<TopicVersion>,
    /// `None` while the milestones are on a pull request branch, which the rollback reverts too.
    pub landed: Option<Vec<LandedMilestone>>,
    pub is_finished: bool,
    pub is_cancelled: bool,
    pub is_failed: bool,
}
