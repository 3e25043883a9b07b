//! Runs every check on the candidate. All of them run, so that one repair can address every failure.

use super::finding::{DefectCause, StageFinding};
use super::{StageContext, VerificationTarget};
use crate::engine::runtime::StepError;
use crate::engine::steps::verify::check_runner::RunnerCommand;
use crate::engine::steps::verify::verdict::Rejection;
use crate::engine::workspace::CommandOutcome;

pub(super) async fn run_checks<'a>(
    context: &mut StageContext<'a, impl VerificationTarget>,
) -> Result<Vec<StageFinding<'a>>, StepError> {
    let StageContext { verification, runner, target, .. } = context;
    let mut failures = Vec::new();
    for check in &verification.job.policy().config.checks {
        let command = RunnerCommand::Check(check);
        target.report_progress(command);
        let outcome = runner.run_cached_check(verification.candidate.tree, check).await?;
        target.record_check(check, &outcome)?;
        if let CommandOutcome::Failed(failure) = outcome {
            target.diagnose_failure(runner, command, &failure).await?;
            failures.push((check.name.clone(), failure));
        }
    }
    if failures.is_empty() {
        return Ok(Vec::new());
    }
    let checks = failures.iter().map(|(name, _)| name.clone()).collect();
    let rejection = Rejection { checks, ..Rejection::from_failures(&failures, "") };
    Ok(vec![StageFinding::Defect { rejection, cause: DefectCause::Checks }])
}
