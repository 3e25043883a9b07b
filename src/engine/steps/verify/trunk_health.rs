//! Distinguishes a failing trunk from a failing change, and detects when trunk passes again.

use super::check_cache::CheckCache;
use super::{CheckRunner, Rejection};
use crate::engine::rule_check::GeneratorOutcome;
use crate::engine::runtime::{RunContext, StepError};
use crate::engine::workspace::{CommandFailure, CommandOutcome};
use crate::model::journal::{RepositoryEvent, TrunkFailure};

/// Returns whether all checks and generators in `names` also fail on the base commit. If so,
/// records the trunk failure.
pub async fn detect_trunk_failure(
    run_context: &RunContext,
    names: &[String],
) -> Result<bool, StepError> {
    let recorded_failure = run_context
        .engine
        .journal
        .load_repository_state()?
        .trunk_failure
        .clone()
        .filter(|trunk_failure| trunk_failure.commit == run_context.base.commit);
    if names.is_empty()
        || recorded_failure.is_some_and(|trunk_failure| {
            names.iter().all(|name| trunk_failure.checks.contains(name))
        })
    {
        return Ok(!names.is_empty());
    }
    let failures = collect_failures(run_context, names).await?;
    if failures.len() < names.len() {
        return Ok(false);
    }
    record_trunk_failure(run_context, &failures, false)?;
    Ok(true)
}

pub struct RecheckOptions {
    /// The fix topic has landed, so any failure is a new one.
    pub is_fixed: bool,
    /// Run the checks even if their inputs are unchanged.
    pub must_run: bool,
}

/// Checks whether `trunk_failure` still occurs on the base commit of `run_context`, and records the
/// result.
pub async fn recheck_trunk(
    run_context: &RunContext,
    trunk_failure: &TrunkFailure,
    RecheckOptions { is_fixed, must_run }: RecheckOptions,
) -> Result<(), StepError> {
    let store = run_context.store();
    let journal = &run_context.engine.journal;
    let is_unchanged = store.get_commit_tree(trunk_failure.commit).is_ok_and(|old_tree| {
        let find_config_entry = |tree| store.find_entry(tree, crate::policy::CONFIG_PATH).ok();
        let has_same_inputs = |name: &String| {
            let check = run_context.policy().config.checks.iter().find(|check| check.name == *name);
            check.is_some_and(|check| {
                CheckCache::new(run_context, check).has_same_inputs(old_tree, run_context.base.tree)
            })
        };
        find_config_entry(old_tree) == find_config_entry(run_context.base.tree)
            && trunk_failure.checks.iter().all(has_same_inputs)
    });
    if is_unchanged && !is_fixed && !must_run {
        let trunk_failure =
            TrunkFailure { commit: run_context.base.commit, ..trunk_failure.clone() };
        return Ok(journal.update_repository(|repository| {
            repository
                .trunk_failure
                .is_some()
                .then_some(RepositoryEvent::TrunkFailing { failure: trunk_failure })
        })?);
    }
    match &collect_failures(run_context, &trunk_failure.checks).await?[..] {
        [] => Ok(journal.update_repository(|_| Some(RepositoryEvent::TrunkPassing))?),
        failures => record_trunk_failure(run_context, failures, is_fixed),
    }
}

/// Runs the checks and generators in `names` and returns the failures. Bypasses the check cache,
/// because the cause may be outside the tree.
async fn collect_failures(
    run_context: &RunContext,
    names: &[String],
) -> Result<Vec<(String, CommandFailure)>, StepError> {
    let mut runner = CheckRunner::new(run_context);
    let mut failures = Vec::new();
    let tree = run_context.base.tree;
    for codegen_rule in run_context
        .policy()
        .rules
        .codegen
        .iter()
        .filter(|codegen_rule| names.contains(&codegen_rule.id.to_string()))
    {
        if let GeneratorOutcome::Failed(failure) = runner.run_generator(tree, codegen_rule).await? {
            failures.push((codegen_rule.id.to_string(), failure));
        }
    }
    for check in
        run_context.policy().config.checks.iter().filter(|check| names.contains(&check.name))
    {
        if let CommandOutcome::Failed(failure) = runner.run_check(tree, check).await? {
            CheckCache::new(run_context, check).clear()?;
            failures.push((check.name.clone(), failure));
        }
    }
    Ok(failures)
}

/// Records `failures`. Consecutive failing commits share one fix topic unless `is_new_failure` is
/// set.
fn record_trunk_failure(
    run_context: &RunContext,
    failures: &[(String, CommandFailure)],
    is_new_failure: bool,
) -> Result<(), StepError> {
    let commit = run_context.base.commit;
    let checks = failures.iter().map(|(name, _)| name.clone()).collect();
    Ok(run_context.engine.journal.update_repository(|repository| {
        let trunk_failure = match repository.trunk_failure.clone().filter(|_| !is_new_failure) {
            Some(trunk_failure) => TrunkFailure { commit, checks, ..trunk_failure },
            None => TrunkFailure {
                first_commit: commit,
                commit,
                checks,
                evidence: Rejection::format_evidence(failures),
            },
        };
        Some(RepositoryEvent::TrunkFailing { failure: trunk_failure })
    })?)
}
