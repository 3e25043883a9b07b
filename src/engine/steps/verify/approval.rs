//! User approval of a diff.

use anyhow::Result;

use super::Verification;
use super::verdict::MilestoneVerdict;
use crate::model::journal::{ApprovalRequest, ApprovalSubject};

/// A condition that requires user approval. An approval covers one condition for one exact diff.
pub(super) struct ApprovalRequirement {
    /// Identifies the condition. It is hashed into the stored approval, so it must not change.
    pub key: &'static str,
    pub reason: String,
    pub paths: Vec<String>,
    /// The rule that protects each of `paths`, or empty if no rule is the cause.
    pub rules: Vec<String>,
}

impl ApprovalRequirement {
    /// Returns `Pass` if the requirement is already approved, and `RequiresApproval` otherwise.
    pub fn resolve_verdict(self, verification: Verification<'_>) -> Result<MilestoneVerdict> {
        let Self { key, reason, paths, rules } = self;
        let digest = verification.compute_digest(key);
        if verification.topic_state.approved.contains(&digest)
            || are_unchanged_since_branch(verification, &paths)?
        {
            return Ok(MilestoneVerdict::Pass);
        }
        Ok(MilestoneVerdict::RequiresApproval(ApprovalRequest {
            digest,
            subject: ApprovalSubject::Diff { paths, rules },
            reason,
        }))
    }
}

/// Returns whether `paths` have the same content as on the topic's branch. That content was
/// approved before it was committed, or was pushed by a user.
fn are_unchanged_since_branch(verification: Verification<'_>, paths: &[String]) -> Result<bool> {
    let Some(tip) = verification.topic_state.branch.tip else { return Ok(false) };
    let store = verification.job.store();
    let changes = store.diff_trees(store.get_commit_tree(tip)?, verification.candidate.work)?;
    Ok(!changes.iter().any(|change| paths.contains(&change.path.to_string())))
}
