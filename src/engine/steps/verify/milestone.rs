//! Verifies a milestone. The first blocking finding determines its [`MilestoneVerdict`].

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::approval::ApprovalRequirement;
use super::check_runner::{CheckRunner, RunnerCommand};
use super::pipeline::{
    ChangedExpectations, DefectCause, Stage, StageFinding, VerificationTarget, run_pipeline,
};
use super::review::run_reviews;
use super::verdict::{MilestoneVerdict, Rejection};
use super::{Candidate, Verification};
use crate::engine::memory::lesson;
use crate::engine::runtime::{Job, RunContext, StepError};
use crate::engine::workspace::{CommandFailure, CommandOutcome};
use crate::model::journal::{CheckVerdict, Event};
use crate::policy::CheckConfig;
use crate::util::text::format_truncated_list;

/// Verifies `candidate` on the job's base. Cancelling `cancellation` stops the commands but not the
/// judge, whose verdict on the diff stays valid for another tree.
pub async fn verify_candidate(
    job: &Job,
    candidate: &Candidate,
    cancellation: &CancellationToken,
) -> Result<MilestoneVerdict, StepError> {
    let topic_state = job.load_topic_state()?;
    let changes = job.run_context.base.diff_tree(candidate.work)?;
    let verification =
        Verification { job, topic_state: &topic_state, candidate, changes: &changes };
    let run_context = RunContext { stop: cancellation.clone(), ..job.run_context.clone() };

    let mut target = MilestoneTarget::new(verification);
    let result = run_pipeline(verification, &run_context, &mut target).await;
    if result.is_err() || !target.verdict.is_pass() {
        // A failure after cancellation is not evidence about the change.
        run_context.require_not_cancelled()?;
    }
    result.map(|()| target.verdict)
}

struct MilestoneTarget<'a> {
    verification: Verification<'a>,
    uses_judge: bool,
    /// `Pass` until a finding blocks the milestone.
    verdict: MilestoneVerdict,
}

impl<'a> MilestoneTarget<'a> {
    fn new(verification: Verification<'a>) -> Self {
        let Verification { job, topic_state, changes, .. } = verification;
        let expects_changes = job.open_topic.requires_changes();
        let uses_judge = expects_changes && job.policy().config.verify.judge;
        // An empty diff is accepted only if the judge reviews it or a user completed a manual todo.
        let accepts_empty_diff =
            !expects_changes || uses_judge || topic_state.current.has_manual_todo;
        let verdict = if changes.is_empty() && !accepts_empty_diff {
            let evidence =
                "The work is identical to trunk. Files that git ignores are not part of it.";
            MilestoneVerdict::Rejected(Rejection::with_agent_repair(
                "nothing was changed".to_owned(),
                evidence,
            ))
        } else {
            MilestoneVerdict::Pass
        };
        Self { verification, uses_judge, verdict }
    }
}

impl VerificationTarget for MilestoneTarget<'_> {
    const FAIL_FAST: bool = true;

    fn should_run(&self, _stage: Stage) -> bool {
        self.verdict.is_pass()
    }

    async fn diagnose_failure(
        &self,
        runner: &mut CheckRunner<'_>,
        command: RunnerCommand<'_>,
        failure: &CommandFailure,
    ) -> Result<(), StepError> {
        runner.require_runnable_on_trunk(command, failure).await
    }

    fn record_check(
        &mut self,
        check: &CheckConfig,
        outcome: &CommandOutcome<CheckVerdict>,
    ) -> Result<()> {
        let Verification { job, topic_state, candidate, .. } = self.verification;
        let failed_earlier =
            topic_state.current.failed_checks.contains(&(check.name.clone(), candidate.tree));
        let verdict = match outcome {
            CommandOutcome::Succeeded(CheckVerdict::Passed) if failed_earlier => {
                CheckVerdict::Flaky
            }
            CommandOutcome::Succeeded(verdict) => *verdict,
            CommandOutcome::Failed(failure) if failure.inconclusive => CheckVerdict::CouldNotRun,
            CommandOutcome::Failed(_) => CheckVerdict::Failed,
        };
        job.record_event(Event::Checked { name: check.name.clone(), tree: candidate.tree, verdict })
    }

    fn record_finding(&mut self, finding: StageFinding<'_>) -> Result<(), StepError> {
        if !self.verdict.is_pass() {
            return Ok(());
        }
        let job = self.verification.job;
        self.verdict = match finding {
            StageFinding::Defect { rejection, cause } => {
                if let DefectCause::Violations(violations) = cause {
                    lesson::record_lessons(
                        job,
                        lesson::build_violation_lessons(job.policy(), &violations),
                    )?;
                }
                MilestoneVerdict::Rejected(rejection)
            }
            StageFinding::NeedsApproval { request, .. } => {
                request.resolve_verdict(self.verification)?
            }
            StageFinding::ForReview(_) => MilestoneVerdict::Pass,
        };
        Ok(())
    }

    async fn review_diff(&mut self, expectations: &ChangedExpectations) -> Result<(), StepError> {
        let judge_input = self.uses_judge.then_some(expectations);
        self.verdict = run_reviews(self.verification, judge_input).await?;
        // Without a judge, changes to the tests require user approval.
        if self.verdict.is_pass()
            && !self.uses_judge
            && let Some((check_name, _)) = expectations.failures.first()
        {
            let paths = expectations.paths.clone();
            let reason = format!(
                "it changes {}, and check `{check_name}` fails with trunk's version",
                format_truncated_list(&paths, 3)
            );
            let request = ApprovalRequirement { key: "guarded", reason, paths, rules: Vec::new() };
            self.verdict = request.resolve_verdict(self.verification)?;
        }
        Ok(())
    }
}
