//! Processes one pull request. The task is idempotent and can be interrupted at any point.

mod feedback;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::authorization::{Authorization, IsolatedEngine};
use super::managed::ManagedPullRequest;
use super::status_report::ForgeStatusReport;
use crate::engine::runtime::{Engine, StepError};
use crate::engine::steps::verify::{MergeVerificationRequest, PullRequestReport};
use crate::forge::{CommitStatus, CommitStatusState, FailedCiJob, Forge, PullRequest};
use crate::git::CommitId;
use crate::policy::BaseCommit;
use crate::util::blocking::run_blocking;
use crate::util::fs::{load_json, remove_path, save_json};
use crate::util::text::Digest;
use crate::util::text::literal::format_option_literal;

pub struct PullRequestTask {
    pub engine: Arc<Engine>,
    pub forge: Arc<Forge>,
    pub base: Arc<BaseCommit>,
    pub pull_request: Arc<PullRequest>,
    /// The URLs of the other open pull requests with the same head.
    pub same_head_urls: Vec<String>,
    pub managed: Option<ManagedPullRequest>,
    pub failed_jobs: Vec<FailedCiJob>,
    /// Whether the daemon verifies this pull request.
    pub should_verify: bool,
    pub stop: CancellationToken,
}

/// The latest verdict, saved so that a failure to post it does not repeat the verification.
#[derive(Serialize, Deserialize)]
struct VerdictRecord {
    /// The digest of the head and its authorization.
    #[serde(rename = "subject")]
    head_digest: Digest,
    /// The digest of all inputs of the verdict. `None` if the verification should be retried.
    #[serde(rename = "grounds")]
    input_digest: Option<Digest>,
    #[serde(rename = "posting")]
    status_report: ForgeStatusReport,
    is_posted: bool,
}

#[derive(Default)]
pub struct PullRequestTaskResult {
    /// The status computed by this task, if any.
    pub new_status: Option<CommitStatus>,
    pub error: Option<anyhow::Error>,
}

impl PullRequestTask {
    pub async fn run(self) -> PullRequestTaskResult {
        let mut new_status = None;
        let error = self
            .process_pull_request(&mut new_status)
            .await
            .err()
            .map(|step_error| anyhow!("{step_error}"));
        PullRequestTaskResult { new_status, error }
    }

    async fn process_pull_request(
        &self,
        new_status: &mut Option<CommitStatus>,
    ) -> Result<(), StepError> {
        if let Some(managed) = &self.managed
            && managed.is_head_stale(&self.engine, self.pull_request.parse_head_commit()?).await?
        {
            return Ok(());
        }
        let mut post_result = Ok(());
        let mut has_failed = false;
        if self.should_verify {
            let record = self.compute_verdict(new_status).await?;
            has_failed = record.status_report.status.state == CommitStatusState::Failure;
            post_result = self.post_report(record).await;
        }
        if let Some(managed) = self.managed.as_ref().filter(|managed| managed.is_awaiting_review())
        {
            feedback::handle_blockers(self, managed, has_failed).await?;
        }
        Ok(post_result?)
    }

    async fn compute_verdict(
        &self,
        new_status: &mut Option<CommitStatus>,
    ) -> Result<VerdictRecord, StepError> {
        let head = self.pull_request.parse_head_commit()?;
        let previous = load_json::<VerdictRecord>(&self.get_record_path());
        let authorization =
            Authorization::fetch(&self.forge, &self.pull_request, self.managed.is_some()).await?;
        let head_digest =
            Digest::from_parts([format!("{head} {}", format_authorization_key(authorization))]);
        let verified = self.managed.as_ref().and_then(|managed| managed.branch.verified);
        let input_digest = Digest::from_parts([if authorization.allows_execution() {
            let verified = format_verified_key(verified);
            format!(
                "{head_digest} {} {verified} {}",
                self.base.commit,
                self.pull_request.format_description()
            )
        } else {
            head_digest.to_string()
        }]);
        let is_new = previous.as_ref().is_none_or(|previous| previous.head_digest != head_digest);
        if let Some(previous) =
            previous.filter(|previous| previous.input_digest.as_ref() == Some(&input_digest))
        {
            return Ok(previous);
        }

        let (status_report, is_final) = if !authorization.allows_execution() {
            (Authorization::build_pending_report(head), true)
        } else if verified == Some((head, self.base.commit)) {
            let mut report = PullRequestReport::new(self.base.commit, head);
            report.notes.push("orch verified this before pushing it; see the description".into());
            (ForgeStatusReport::from_report(&report), true)
        } else {
            // If only the base has moved, keep the previous status until the new verdict is
            // available.
            if is_new {
                let pending = CommitStatus::new(CommitStatusState::Pending, "verifying");
                self.forge.set_status(head, &pending, &self.pull_request.url).await.ok();
            }
            let is_judged = verified.is_some_and(|(verified_head, _)| verified_head == head);
            let report = self.run_verification(authorization, !is_judged).await?;
            (ForgeStatusReport::from_report(&report), report.rule_report.errors.is_empty())
        };
        *new_status = Some(status_report.status.clone());
        let record = VerdictRecord {
            head_digest,
            input_digest: is_final.then_some(input_digest),
            status_report,
            is_posted: false,
        };
        self.save_record(&record)?;
        Ok(record)
    }

    async fn run_verification(
        &self,
        authorization: Authorization,
        should_judge: bool,
    ) -> Result<PullRequestReport, StepError> {
        self.fetch_head().await?;
        let isolated_engine = if authorization.is_trusted {
            IsolatedEngine::create_persistent(&self.engine)
        } else {
            IsolatedEngine::create_ephemeral(&self.engine, self.pull_request.number).await?
        };
        let request = MergeVerificationRequest {
            name: self.pull_request.number.to_string(),
            base: self.base.commit,
            head: self.pull_request.parse_head_commit()?,
            description: Some(self.pull_request.format_description()),
            is_untrusted: !authorization.is_trusted,
            judge: should_judge,
            sandbox: true,
            on_step: &|_| {},
        };
        let report = request.verify(&isolated_engine.engine, &self.stop).await;
        run_blocking(|| drop(isolated_engine));
        if self.stop.is_cancelled() { Err(StepError::Cancelled) } else { Ok(report) }
    }

    /// Posts `record` at most once, so that two daemons do not repeatedly overwrite the same
    /// comment.
    async fn post_report(&self, mut record: VerdictRecord) -> Result<()> {
        if !record.is_posted {
            let status_report = &record.status_report;
            let head = self.pull_request.parse_head_commit()?;
            if status_report.status.state == CommitStatusState::Pending
                && self.has_status_from_other_pull_request(head).await?
            {
                self.forge.set_comment(self.pull_request.number, &status_report.comment).await?;
            } else {
                status_report.post(&self.forge, &self.pull_request, head).await?;
            }
            record.is_posted = true;
            self.save_record(&record)?;
        }
        let incomplete_error = || {
            anyhow!(
                "the verification of #{} was incomplete and will be retried",
                self.pull_request.number
            )
        };
        record.input_digest.map(drop).ok_or_else(incomplete_error)
    }

    /// Returns whether the status of `head` was set for another pull request. Statuses belong to
    /// commits, and anyone can open a pull request for a trusted commit, so a pending status must
    /// not overwrite that verdict.
    async fn has_status_from_other_pull_request(&self, head: CommitId) -> Result<bool> {
        Ok(!self.same_head_urls.is_empty()
            && self
                .forge
                .fetch_status_url(head)
                .await?
                .is_some_and(|link| self.same_head_urls.contains(&link)))
    }

    async fn fetch_head(&self) -> Result<()> {
        let number = self.pull_request.number;
        let branch_remote = self.engine.trunk.branch_remote();
        let name = format!("refs/pull/{number}/head");
        branch_remote
            .fetch_commit(&format_ref_label(number), &name, self.pull_request.parse_head_commit()?)
            .await
    }

    fn get_record_path(&self) -> PathBuf {
        get_record_path(&self.engine, self.pull_request.number)
    }

    fn save_record(&self, record: &VerdictRecord) -> Result<()> {
        fs_err::create_dir_all(self.engine.repo.state.get_pull_requests_directory())?;
        save_json(&self.get_record_path(), record)
    }
}

/// Removes the stored state of the closed pull request `number`.
pub async fn remove_pull_request_state(engine: &Engine, number: u64) -> Result<()> {
    let record = get_record_path(engine, number);
    let ephemeral_engine = IsolatedEngine::create_ephemeral(engine, number).await?;
    drop(ephemeral_engine);
    let lock = record.with_file_name(format!("cold-{number}.lock"));
    [record.with_extension("judged.json"), lock, record]
        .iter()
        .try_for_each(|file| remove_path(file))?;
    engine.trunk.branch_remote().delete_ref(&format_ref_label(number)).await
}

fn get_record_path(engine: &Engine, number: u64) -> PathBuf {
    engine.repo.state.get_pull_request_record_path(number)
}

fn format_ref_label(number: u64) -> String {
    format!("pull-{number}")
}

/// Formats an [`Authorization`] for the stored digests of a [`VerdictRecord`]. If this text
/// changes, every open pull request is verified and commented on again.
fn format_authorization_key(
    Authorization { is_trusted: is_insider, request }: Authorization,
) -> String {
    format!("Clearance {{ is_insider: {is_insider}, request: {} }}", format_option_literal(request))
}

/// Formats the head and base that orch verified before its push. As with
/// [`format_authorization_key`], the text must not change.
fn format_verified_key(verified: Option<(CommitId, CommitId)>) -> String {
    let format_commit = |commit: CommitId| {
        let hex = commit.to_string();
        let algorithm = if hex.len() == 40 { "Sha1" } else { "Sha256" };
        format!("CommitId({algorithm}({hex}))")
    };
    format_option_literal(
        verified.map(|(head, base)| format!("({}, {})", format_commit(head), format_commit(base))),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn record_keys_match_the_stored_format() {
        assert_eq!(
            format_authorization_key(Authorization { is_trusted: false, request: Some(7) }),
            "Clearance { is_insider: false, request: Some(7) }"
        );
        for (algorithm, length) in [("Sha1", 40), ("Sha256", 64)] {
            let hex = "a".repeat(length);
            let commit = CommitId::try_from(hex.clone()).unwrap();
            assert_eq!(
                format_verified_key(Some((commit, commit))),
                format!("Some((CommitId({algorithm}({hex})), CommitId({algorithm}({hex}))))")
            );
        }
    }
}
