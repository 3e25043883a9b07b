//! Writes the findings of the pipeline into a [`PullRequestReport`].

use anyhow::{Result, anyhow};

use super::judge::judge_pull_request;
use super::report::{PullRequestCheckResult, PullRequestReport};
use super::{MergeVerificationRequest, create_denied_finding, redact_secrets};
use crate::engine::rule_check::{GeneratorOutcome, GeneratorRun, RuleCheckVerdict, RuleFinding};
use crate::engine::runtime::StepError;
use crate::engine::steps::verify::check_runner::RunnerCommand;
use crate::engine::steps::verify::pipeline::{
    ChangedExpectations, DefectCause, GUARDED_RULE_ID, Stage, StageFinding, VerificationTarget,
};
use crate::engine::steps::verify::{Rejection, RepairAction, Verification};
use crate::engine::workspace::CommandOutcome;
use crate::model::journal::CheckVerdict;
use crate::policy::{CONFIG_PATH, CheckConfig, CodegenRule, Severity, Violation};
use crate::sandbox::Sandbox;
use crate::util::text::HintedError;

pub(super) struct PullRequestTarget<'a> {
    request: &'a MergeVerificationRequest<'a>,
    verification: Verification<'a>,
    report: &'a mut PullRequestReport,
    is_environment_prepared: bool,
}

impl VerificationTarget for PullRequestTarget<'_> {
    const FAIL_FAST: bool = false;

    fn should_run(&self, stage: Stage) -> bool {
        match self.report.compute_verdict() {
            RuleCheckVerdict::Pass => true,
            // After a generator that could not run, a check can still give a definite failure.
            RuleCheckVerdict::Error => stage == Stage::Checks,
            RuleCheckVerdict::Fail => false,
        }
    }

    async fn prepare_stage(&mut self, stage: Stage) -> Result<(), StepError> {
        if stage.runs_processes() && !self.is_environment_prepared {
            self.prepare_environment().await?;
            self.is_environment_prepared = true;
        }
        if stage == Stage::Checks && self.verification.job.policy().config.checks.is_empty() {
            self.report.notes.push("no check is configured".to_owned());
        }
        Ok(())
    }

    fn report_progress(&self, command: RunnerCommand<'_>) {
        (self.request.on_step)(&match command {
            RunnerCommand::Check(check) => format!("check {}", check.name),
            RunnerCommand::Generator(codegen_rule) => format!("generator {}", codegen_rule.id),
        });
    }

    fn record_check(
        &mut self,
        check: &CheckConfig,
        outcome: &CommandOutcome<CheckVerdict>,
    ) -> Result<()> {
        self.report.checks.push(match outcome {
            CommandOutcome::Succeeded(verdict) => {
                PullRequestCheckResult::from_pass(&check.name, *verdict)
            }
            CommandOutcome::Failed(failure) => PullRequestCheckResult {
                name: check.name.clone(),
                verdict: if failure.inconclusive {
                    RuleCheckVerdict::Error
                } else {
                    RuleCheckVerdict::Fail
                },
                cached: false,
                flaky: false,
                reason: failure.reason.clone(),
                output: redact_secrets(self.verification.job.policy(), &failure.output),
            },
        });
        Ok(())
    }

    fn record_finding(&mut self, finding: StageFinding<'_>) -> Result<(), StepError> {
        match finding {
            StageFinding::Defect { rejection, cause } => match cause {
                DefectCause::Violations(violations) => self.record_violations(violations)?,
                DefectCause::Generator { codegen_rule, outcome } => {
                    self.record_generator(codegen_rule, outcome)
                }
                DefectCause::Checks => {}
                DefectCause::File { rule_id, path } => {
                    self.record_rejection(rule_id, path, rejection)
                }
            },
            StageFinding::NeedsApproval { files, .. } | StageFinding::ForReview(files) => {
                self.report.for_review.extend(files);
            }
        }
        Ok(())
    }

    async fn review_diff(&mut self, expectations: &ChangedExpectations) -> Result<(), StepError> {
        let Self { request, verification, report, .. } = self;
        if let Some((check_name, _)) = expectations.failures.first() {
            for file in report.for_review.iter_mut().filter(|file| file.rule == GUARDED_RULE_ID) {
                file.message += &format!("; check `{check_name}` fails with the base's tests");
            }
        }
        let is_judge_configured = verification.job.policy().config.verify.judge;
        if verification.changes.is_empty() {
            report.notes.push("merging the head does not change the base tree".to_owned());
        } else if is_judge_configured && !request.judge {
            report.notes.push("the judge was skipped".to_owned());
        } else if is_judge_configured {
            report.gaps = Some(judge_pull_request(request, *verification, expectations).await?);
        }
        Ok(())
    }
}

impl<'a> PullRequestTarget<'a> {
    pub fn new(
        request: &'a MergeVerificationRequest<'a>,
        verification: Verification<'a>,
        report: &'a mut PullRequestReport,
    ) -> Self {
        Self { request, verification, report, is_environment_prepared: false }
    }

    /// Requires the sandbox, and fetches the LFS objects and submodules that the base's policy allows.
    async fn prepare_environment(&self) -> Result<()> {
        let Verification { job, candidate, .. } = self.verification;
        if job.policy().config.workspace.sandbox && !Sandbox::is_available() {
            let hint = "on a disposable machine, pass --no-sandbox";
            return Err(anyhow!(HintedError::new(Sandbox::UNAVAILABLE_MESSAGE, hint)));
        }
        for tree in [job.run_context.base.tree, candidate.tree] {
            job.run_context.engine.trunk.prefetch_tree(job.run_context.base.commit, tree).await?;
        }
        Ok(())
    }

    /// Records the denied `violations`, each with an excerpt of its line.
    fn record_violations(&mut self, mut violations: Vec<Violation>) -> Result<()> {
        let Verification { job, candidate, .. } = self.verification;
        violations.retain(|violation| violation.severity == Severity::Denied);
        for file_violations in violations.chunk_by(|left, right| left.path == right.path) {
            let text = job
                .store()
                .read_file(candidate.tree, &file_violations[0].path)?
                .unwrap_or_default();
            self.report.rule_report.findings.extend(RuleFinding::from_violations(
                file_violations,
                &text,
                job.policy(),
            ));
        }
        Ok(())
    }

    fn record_generator(&mut self, codegen_rule: &CodegenRule, mut outcome: GeneratorOutcome) {
        let policy = self.verification.job.policy();
        if let GeneratorOutcome::Failed(failure) = &mut outcome {
            failure.output = redact_secrets(policy, &failure.output);
        }
        let mut paths = self.verification.changes.iter().map(|change| &change.path);
        let cause = paths.find(|path| policy.invalidates_outputs(codegen_rule, path));
        let cause = cause.map_or(CONFIG_PATH.to_owned(), ToString::to_string);
        GeneratorRun { codegen: codegen_rule, trigger_path: &cause, commit: None }
            .report_outcome(outcome, &mut self.report.rule_report);
    }

    fn record_rejection(&mut self, rule_id: &str, path: String, rejection: Rejection) {
        let mut finding = create_denied_finding(rule_id, path, &rejection.problem);
        if let RepairAction::Agent { evidence, .. } = rejection.repair_action {
            finding.output = redact_secrets(self.verification.job.policy(), &evidence);
        }
        self.report.rule_report.findings.push(finding);
    }
}
