//! Runs the checks with the base's version of each check script that the change edits. A user can
//! approve a new script, but the change that introduces it must still pass the old one.

use super::StageContext;
use super::finding::{DefectCause, StageFinding};
use crate::engine::runtime::StepError;
use crate::engine::steps::verify::verdict::Rejection;

pub(super) async fn check_base_scripts<'a, Target>(
    context: &mut StageContext<'a, Target>,
) -> Result<Vec<StageFinding<'a>>, StepError> {
    let verification = context.verification;
    let scripts: Vec<_> = verification
        .list_script_changes()
        .filter(|change| !verification.is_declared(change))
        .collect();
    let Some(first_script) = scripts.first() else { return Ok(Vec::new()) };
    let path = first_script.path.to_string();

    let tree = verification.job.store().revert_changes(verification.candidate.tree, scripts)?;
    let failures = context.runner.run_checks_on_variant(tree).await?;
    if failures.is_empty() {
        return Ok(Vec::new());
    }
    let rejection = Rejection::from_failures(&failures, " with trunk's version of its script");
    let cause = DefectCause::File { rule_id: "named-script", path };
    Ok(vec![StageFinding::Defect { rejection, cause }])
}
