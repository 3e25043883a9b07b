//! Runs the checks with the base's version of each guarded file. A failure is evidence for the
//! review and not a defect, because a change may legitimately update what its tests expect.

use bstr::ByteSlice as _;

use super::StageContext;
use super::finding::StageFinding;
use crate::engine::runtime::StepError;
use crate::engine::steps::verify::Verification;
use crate::engine::workspace::CommandFailure;
use crate::git::TreeChange;

/// The checks that fail when the edits to `paths` are reverted.
#[derive(Default)]
pub(in crate::engine::steps::verify) struct ChangedExpectations {
    pub paths: Vec<String>,
    /// Each failure, with the name of its check.
    pub failures: Vec<(String, CommandFailure)>,
}

pub(super) async fn check_base_tests<'a, Target>(
    context: &mut StageContext<'a, Target>,
) -> Result<Vec<StageFinding<'a>>, StepError> {
    let Verification { job, candidate, .. } = context.verification;
    let changes = list_changes_to_revert(context.verification);
    let paths: Vec<String> = changes
        .iter()
        .filter(|change| change.before.is_some() || job.policy().guarded.is_weakened_by(change))
        .map(|change| change.path.to_str_lossy().into_owned())
        .collect();
    if !paths.is_empty() {
        // New tests are reverted too: they may depend on edited helpers and fail for that alone.
        let tree = job.store().revert_changes(candidate.tree, changes)?;
        let failures = context.runner.run_checks_on_variant(tree).await?;
        context.expectations = ChangedExpectations { paths, failures };
    }
    Ok(Vec::new())
}

fn list_changes_to_revert(verification: Verification<'_>) -> Vec<&TreeChange> {
    let policy = verification.job.policy();
    let mut changes: Vec<&TreeChange> = verification
        .changes
        .iter()
        .filter(|change| {
            !verification.is_declared(change) && policy.guarded.matches_path(&change.path)
        })
        .collect();
    // If `verify.judge` is set, also revert the check scripts that `may_change` matches. A glob can
    // match a script unintentionally, so the judge receives the failures of the base version.
    if policy.config.verify.judge {
        let scripts = verification.list_script_changes();
        changes.extend(scripts.filter(|change| verification.is_declared(change)));
    }
    changes
}
