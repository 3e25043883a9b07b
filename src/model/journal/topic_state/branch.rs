//! The state of a topic that lands by pull request. Milestones accumulate on a branch. The work is
//! the branch's entire diff against trunk, so trunk's policy is applied to all of it.

use std::collections::BTreeMap;

use super::{MilestoneState, SuspendReason, TopicState};
use crate::git::CommitId;
use crate::knowledge::Document;
use crate::model::journal::{DocumentKind, Event, PullRequestLink, Work};
use crate::model::topic::Milestone;

#[derive(Clone, Debug, Default)]
pub struct BranchState {
    /// The branch's latest commit, which may be unpushed.
    pub tip: Option<CommitId>,
    /// The work contained in `tip`.
    pub work: Option<Work>,
    /// The remote branch name and its last known head.
    pub pushed: Option<(String, CommitId)>,
    pub pull_request: Option<PullRequestLink>,
    /// `pull_request` was closed without being merged.
    pub is_closed: bool,
    /// All commits are pushed and the pull request is awaiting review.
    pub is_awaiting_review: bool,
    /// A head that passed verification, and the trunk commit that it was verified against.
    pub verified: Option<(CommitId, CommitId)>,
    /// The ids of the reviews and failures that have already triggered a repair.
    pub handled_causes: Vec<String>,
    /// The number of repairs for CI failures since the last user action.
    pub ci_repair_count: u32,
    /// Research documents in the branch's commits, which land even if the branch is never merged.
    research: BTreeMap<DocumentKind, Document>,
}

impl BranchState {
    /// The title of a milestone that only merges trunk and verifies.
    pub const UPDATE_TITLE: &str = "Bring the branch up to date";

    pub fn get_open_pull_request(&self) -> Option<&PullRequestLink> {
        self.pull_request.as_ref().filter(|_| !self.is_closed)
    }
}

impl TopicState {
    pub(super) fn apply_branch_event(&mut self, event: &Event) {
        let branch = &mut self.branch;
        match event.clone() {
            Event::Staged { landed, tip } => {
                let work = self.current.work;
                (branch.tip, branch.work) = (Some(tip), work);
                branch
                    .research
                    .extend(std::mem::take(&mut self.notes).filter_durable_notes().documents);
                self.complete_milestone(landed);
                self.current.work = work;
            }
            Event::BranchMoved { name, head } => {
                (branch.tip, branch.pushed) = (Some(head), Some((name, head)));
            }
            Event::PullRequestOpened { pull_request, verified_on } => {
                (branch.pull_request, branch.is_closed, branch.is_awaiting_review) =
                    (Some(pull_request), false, true);
                (branch.verified, branch.work) = (branch.tip.zip(verified_on), self.current.work);
            }
            Event::ChangesRequested { causes, by_ci, .. } => {
                branch.is_awaiting_review = false;
                branch.handled_causes.extend(causes);
                branch.ci_repair_count = if by_ci { branch.ci_repair_count + 1 } else { 0 };
            }
            Event::PullRequestClosed { .. } => {
                (branch.is_closed, self.suspend_reason) = (true, Some(SuspendReason::Cancelled));
                self.notes.documents.append(&mut branch.research);
            }
            Event::Merged { landed } => {
                (self.landed, self.finished, self.is_retry_requested) = (landed, true, false);
                self.plan.clear();
                (
                    self.branch,
                    self.current,
                    self.suspend_reason,
                    self.pending_approval,
                    self.notes,
                ) = Default::default();
            }
            _ => {}
        }
    }

    /// Handles a retry or an edit: a branch awaiting review is scheduled to be verified and pushed
    /// again.
    pub(super) fn schedule_branch_update(&mut self) {
        self.branch.ci_repair_count = 0;
        if std::mem::take(&mut self.branch.is_awaiting_review) {
            self.plan.push_back(Milestone::with_title(BranchState::UPDATE_TITLE));
        }
    }

    /// Resets the current milestone to the branch's work, so that a changed intent is planned on
    /// top of it.
    pub(super) fn reset_to_branch(&mut self) {
        self.branch.is_awaiting_review = false;
        self.current = MilestoneState::default();
        self.current.work = self.branch.work;
    }
}
