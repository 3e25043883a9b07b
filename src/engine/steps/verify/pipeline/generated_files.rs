//! Runs each generator and compares its outputs with the candidate's.

use super::finding::{DefectCause, StageFinding};
use super::{StageContext, VerificationTarget};
use crate::engine::rule_check::GeneratorOutcome;
use crate::engine::runtime::StepError;
use crate::engine::steps::verify::check_runner::RunnerCommand;
use crate::engine::steps::verify::verdict::Rejection;

pub(super) async fn run_generators<'a, Target: VerificationTarget>(
    context: &mut StageContext<'a, Target>,
) -> Result<Vec<StageFinding<'a>>, StepError> {
    let StageContext { verification, runner, target, .. } = context;
    let mut findings = Vec::new();
    for codegen_rule in &verification.job.policy().rules.codegen {
        let command = RunnerCommand::Generator(codegen_rule);
        target.report_progress(command);
        let outcome = runner.run_generator(verification.candidate.tree, codegen_rule).await?;
        if let GeneratorOutcome::Failed(failure) = &outcome {
            target.diagnose_failure(runner, command, failure).await?;
        }
        if let Some(rejection) = Rejection::from_generator(codegen_rule, &outcome) {
            let cause = DefectCause::Generator { codegen_rule, outcome };
            findings.push(StageFinding::Defect { rejection, cause });
            if Target::FAIL_FAST {
                break;
            }
        }
    }
    Ok(findings)
}
