//! The report that orch posts on a pull request: a commit status and one comment.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::engine::rule_check::RuleCheckVerdict;
use crate::engine::steps::verify::PullRequestReport;
use crate::forge::{CommitStatus, CommitStatusState, Forge, MAX_COMMENT_BYTES, PullRequest};
use crate::git::CommitId;

#[derive(Clone, Serialize, Deserialize)]
pub struct ForgeStatusReport {
    pub status: CommitStatus,
    pub comment: String,
}

impl ForgeStatusReport {
    pub fn from_report(report: &PullRequestReport) -> Self {
        let state = match report.compute_verdict() {
            RuleCheckVerdict::Pass => CommitStatusState::Success,
            RuleCheckVerdict::Fail => CommitStatusState::Failure,
            RuleCheckVerdict::Error => CommitStatusState::Error,
        };
        let comment = report.render_markdown().render_with_limit(MAX_COMMENT_BYTES);
        Self { status: CommitStatus::new(state, &report.format_summary()), comment }
    }

    /// Posts the comment and the status. Each is attempted even if the other fails.
    pub async fn post(
        &self,
        forge: &Forge,
        pull_request: &PullRequest,
        head: CommitId,
    ) -> Result<()> {
        // Post the comment first, so that the details exist when the status appears.
        let comment_result = forge.set_comment(pull_request.number, &self.comment).await;
        forge.set_status(head, &self.status, &pull_request.url).await.and(comment_result)
    }
}
