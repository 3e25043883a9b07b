//! The verification pipeline, shared by milestones and pull requests.
//!
//! A [`Stage`] examines the candidate and returns [`StageFinding`]s, independently of the target. A
//! [`VerificationTarget`] handles the findings: a milestone is repaired or waits for approval, and
//! a pull request gets a report.
//!
//! To add a stage, write a module with a function that returns its findings, and add it to
//! [`Stage`], [`Stage::ALL`] and [`StageContext::run_stage`]. Both targets then handle its
//! findings.

mod base_scripts;
mod base_tests;
mod checks;
mod finding;
mod generated_files;
mod rules;

pub(super) use base_tests::ChangedExpectations;
pub(super) use finding::{DefectCause, StageFinding};
pub(super) use rules::{GUARDED_RULE_ID, list_guarded_files};

use anyhow::Result;

use super::Verification;
use super::check_runner::{CheckRunner, RunnerCommand};
use crate::engine::runtime::{RunContext, StepError};
use crate::engine::workspace::{CommandFailure, CommandOutcome};
use crate::model::journal::CheckVerdict;
use crate::policy::CheckConfig;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// The diff violates no rule.
    Rules,
    /// Each generator reproduces its committed outputs.
    GeneratedFiles,
    /// Each check passes on the candidate.
    Checks,
    /// Each check passes with the base's version of its script.
    BaseScripts,
    /// Collects, for the review, the checks that fail with the base's tests.
    BaseTests,
    /// Agents review the diff.
    Review,
}

impl Stage {
    /// In execution order, cheapest first.
    const ALL: [Self; 6] = [
        Self::Rules,
        Self::GeneratedFiles,
        Self::Checks,
        Self::BaseScripts,
        Self::BaseTests,
        Self::Review,
    ];

    /// Returns whether the stage can start a process, and so needs a worktree and the sandbox.
    pub fn runs_processes(self) -> bool {
        self != Self::Rules
    }
}

/// Runs the stages in order until `target.should_run` returns `false`. Commands run in
/// `run_context`.
pub(super) async fn run_pipeline(
    verification: Verification<'_>,
    run_context: &RunContext,
    target: &mut impl VerificationTarget,
) -> Result<(), StepError> {
    let mut context = StageContext {
        verification,
        runner: CheckRunner::new(run_context),
        target,
        expectations: ChangedExpectations::default(),
    };
    for stage in Stage::ALL {
        if !context.target.should_run(stage) {
            break;
        }
        context.target.prepare_stage(stage).await?;
        for finding in context.run_stage(stage).await? {
            context.target.record_finding(finding)?;
        }
    }
    Ok(())
}

/// The state that the stages of one verification share.
struct StageContext<'a, Target> {
    verification: Verification<'a>,
    runner: CheckRunner<'a>,
    target: &'a mut Target,
    /// Written by [`Stage::BaseTests`] and read by [`Stage::Review`].
    expectations: ChangedExpectations,
}

impl<'a, Target: VerificationTarget> StageContext<'a, Target> {
    async fn run_stage(&mut self, stage: Stage) -> Result<Vec<StageFinding<'a>>, StepError> {
        match stage {
            Stage::Rules => rules::evaluate_rules(self.verification),
            Stage::GeneratedFiles => generated_files::run_generators(self).await,
            Stage::Checks => checks::run_checks(self).await,
            Stage::BaseScripts => base_scripts::check_base_scripts(self).await,
            Stage::BaseTests => base_tests::check_base_tests(self).await,
            Stage::Review => {
                // A review can take minutes, and other candidates are waiting for the worktree.
                self.runner.release_worktree()?;
                self.target.review_diff(&self.expectations).await?;
                Ok(Vec::new())
            }
        }
    }
}

/// The behavior that differs between verifying a milestone and verifying a pull request.
pub(super) trait VerificationTarget {
    /// Whether only the first finding is used, so that a stage may skip its remaining commands.
    const FAIL_FAST: bool;

    /// Returns whether `stage` should run, given the findings so far.
    fn should_run(&self, stage: Stage) -> bool;

    /// Called before `stage` runs.
    async fn prepare_stage(&mut self, _stage: Stage) -> Result<(), StepError> {
        Ok(())
    }

    /// Called before `command` runs on the candidate.
    fn report_progress(&self, _command: RunnerCommand<'_>) {}

    /// Called when `command` has failed on the candidate. An error aborts the verification.
    async fn diagnose_failure(
        &self,
        _runner: &mut CheckRunner<'_>,
        _command: RunnerCommand<'_>,
        _failure: &CommandFailure,
    ) -> Result<(), StepError> {
        Ok(())
    }

    /// Records the outcome of `check` on the candidate, as soon as it is known.
    fn record_check(
        &mut self,
        check: &CheckConfig,
        outcome: &CommandOutcome<CheckVerdict>,
    ) -> Result<()>;

    fn record_finding(&mut self, finding: StageFinding<'_>) -> Result<(), StepError>;

    /// Runs the target's reviewers and records their result.
    async fn review_diff(&mut self, expectations: &ChangedExpectations) -> Result<(), StepError>;
}
