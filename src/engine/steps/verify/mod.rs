//! Decides whether a change may land. Only the base commit's policy applies, and commands run in
//! worktrees that no agent has used.
//!
//! [`pipeline`] defines the stages. [`milestone`] and [`pull_request`] are its two targets: they
//! convert the findings of the stages to a [`MilestoneVerdict`] and a [`PullRequestReport`].

mod approval;
mod check_cache;
mod check_runner;
mod judge;
mod milestone;
mod pipeline;
mod pull_request;
mod review;
pub mod trunk_health;
mod verdict;

pub use check_runner::CheckRunner;
pub use milestone::verify_candidate;
pub use pull_request::{MergeVerificationRequest, PullRequestReport, list_files_for_review};
pub use verdict::{MilestoneVerdict, Rejection, RepairAction};

use crate::engine::runtime::Job;
use crate::git::{TreeChange, TreeId};
use crate::model::journal::TopicState;
use crate::util::text::Digest;

/// The trees to land on the job's base.
pub struct Candidate {
    /// The tree with only the work.
    pub work: TreeId,
    /// The tree that is checked and committed: the work, plus the move of a finished topic's file.
    pub tree: TreeId,
}

/// The input of every stage.
#[derive(Clone, Copy)]
struct Verification<'a> {
    job: &'a Job,
    topic_state: &'a TopicState,
    candidate: &'a Candidate,
    /// The diff from the base to `candidate.work`.
    changes: &'a [TreeChange],
}

impl<'a> Verification<'a> {
    /// Returns the digest of `purpose` and this exact diff, under which an approval or a verdict is
    /// stored.
    fn compute_digest(self, purpose: &str) -> Digest {
        Digest::from_parts([purpose.as_bytes(), TreeChange::compute_digest(self.changes).as_ref()])
    }

    /// Returns whether the topic's `may_change` covers the path of `change`.
    fn is_declared(self, change: &TreeChange) -> bool {
        self.job.topic().may_change.matches(&change.path)
    }

    /// Returns the changes that modify or delete a script that a check runs.
    fn list_script_changes(self) -> impl Iterator<Item = &'a TreeChange> {
        let policy = self.job.policy();
        let existing = self.changes.iter().filter(|change| change.before.is_some());
        existing.filter(|change| policy.is_check_script(&change.path))
    }
}
