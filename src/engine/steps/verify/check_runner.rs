//! Runs generators and checks on trees.

use std::time::Duration;

use anyhow::{Context as _, Result};

use super::Rejection;
use super::check_cache::CheckCache;
use crate::engine::rule_check::GeneratorOutcome;
use crate::engine::runtime::{CheckPermit, RunContext, StepError};
use crate::engine::workspace::{CommandFailure, CommandOutcome, Workspace, WorktreePool};
use crate::git::TreeId;
use crate::model::journal::{CheckVerdict, Work};
use crate::policy::{CheckConfig, CodegenRule};
use crate::util::file_lock::FileLock;
use crate::util::text::format_truncated_list;

/// A verification worktree, opened when the first command needs it.
pub struct CheckRunner<'a> {
    run_context: &'a RunContext,
    /// The workspace is dropped before the permit, so that the next permit holder can reuse the
    /// worktree.
    workspace: Option<(Workspace, CheckPermit)>,
    /// The tree that is checked out, set up and unmodified.
    prepared_tree: Option<TreeId>,
}

impl<'a> CheckRunner<'a> {
    pub fn new(run_context: &'a RunContext) -> Self {
        Self { run_context, workspace: None, prepared_tree: None }
    }

    /// Returns the worktree to its pool. Fails if `run_context` is cancelled.
    pub(super) fn release_worktree(&mut self) -> Result<(), StepError> {
        self.workspace = None;
        self.prepared_tree = None;
        self.run_context.require_not_cancelled()
    }

    /// Returns the workspace with exactly `tree` checked out. Does not run the setup command.
    async fn check_out_tree(&mut self, tree: TreeId) -> Result<&Workspace, StepError> {
        let run_context = self.run_context;
        if self.prepared_tree != Some(tree) {
            self.prepared_tree = None;
            let commit =
                Work::from_tree(run_context.store(), run_context.base.commit, tree)?.commit;
            if let Some((workspace, _)) = &self.workspace {
                workspace.reset(commit).await?;
            } else {
                let permit = run_context
                    .engine
                    .acquire_check_permit(run_context.policy().config.verify.parallel.get());
                let permit = run_context
                    .stop
                    .run_until_cancelled(permit)
                    .await
                    .ok_or(StepError::Cancelled)?;
                self.workspace = Some((
                    run_context.open_workspace(WorktreePool::Verification, commit).await?,
                    permit,
                ));
            }
        }
        Ok(&self.workspace.as_ref().expect("the workspace was opened above").0)
    }

    /// Runs `command` in a worktree that is set up for `tree`, and returns the resulting tree.
    async fn run_command(
        &mut self,
        tree: TreeId,
        command: RunnerCommand<'_>,
    ) -> Result<CommandOutcome<TreeId>, StepError> {
        let run_context = self.run_context;
        let is_set_up = self.prepared_tree == Some(tree);
        let workspace = self.check_out_tree(tree).await?;
        if !is_set_up
            && let Some(mut failure) = workspace
                .run_setup(&run_context.create_log_path("setup")?, &run_context.stop)
                .await?
        {
            failure.reason =
                format!("could not start, because the setup command {}", failure.reason);
            return Ok(CommandOutcome::Failed(CommandFailure { inconclusive: false, ..failure }));
        }
        let result = match command {
            RunnerCommand::Check(check) => {
                let lock_result = run_context
                    .stop
                    .run_until_cancelled(acquire_resource_lock(run_context, check))
                    .await;
                let _resource_lock = lock_result.ok_or(StepError::Cancelled)??;
                let log = run_context.create_log_path(&format!("check {}", check.name))?;
                workspace
                    .run_shell_script(check.run.as_str(), check.timeout.0, &log, &run_context.stop)
                    .await?
            }
            RunnerCommand::Generator(codegen_rule) => {
                workspace
                    .run_generator(
                        codegen_rule,
                        &run_context.create_log_path(codegen_rule.id.as_str())?,
                        &run_context.stop,
                    )
                    .await?
            }
        };
        run_context.require_not_cancelled()?;
        let resulting_tree = workspace.take_snapshot().await?;
        self.prepared_tree =
            (resulting_tree.tree == tree && resulting_tree.nested_paths.is_empty()).then_some(tree);
        Ok(result.map(|()| resulting_tree.tree))
    }

    /// Runs the generator of `codegen_rule` on `tree` and compares the result with `tree`.
    pub(super) async fn run_generator(
        &mut self,
        tree: TreeId,
        codegen_rule: &CodegenRule,
    ) -> Result<GeneratorOutcome, StepError> {
        let generated_tree = self.run_command(tree, RunnerCommand::Generator(codegen_rule)).await?;
        Ok(GeneratorOutcome::compare_trees(self.run_context.store(), tree, generated_tree)?)
    }

    /// Returns the rejection for the first codegen rule whose outputs are not up to date in `tree`.
    pub async fn verify_generated_files(
        &mut self,
        tree: TreeId,
    ) -> Result<Option<Rejection>, StepError> {
        for codegen_rule in &self.run_context.policy().rules.codegen {
            let outcome = self.run_generator(tree, codegen_rule).await?;
            if let GeneratorOutcome::Failed(failure) = &outcome {
                self.require_runnable_on_trunk(RunnerCommand::Generator(codegen_rule), failure)
                    .await?;
            }
            if let Some(rejection) = Rejection::from_generator(codegen_rule, &outcome) {
                return Ok(Some(rejection));
            }
        }
        Ok(None)
    }

    /// Runs all checks on `tree`, a candidate with some files reverted to trunk's version, and
    /// returns the failures.
    pub async fn run_checks_on_variant(
        &mut self,
        tree: TreeId,
    ) -> Result<Vec<(String, CommandFailure)>, StepError> {
        let mut failures = Vec::new();
        let run_context = self.run_context;
        for check in &run_context.policy().config.checks {
            let cache = CheckCache::new(run_context, check);
            if cache.has_passed(tree) {
                continue;
            }
            match self.run_with_retries(tree, check).await? {
                CommandOutcome::Succeeded((resulting_tree, _)) if resulting_tree == tree => {
                    cache.insert(tree)?
                }
                // Ignore modifications: old settings may rewrite a new lock file, and this tree
                // never lands.
                CommandOutcome::Succeeded(_) => {}
                CommandOutcome::Failed(failure) => failures.push((check.name.clone(), failure)),
            }
        }
        Ok(failures)
    }

    pub(super) async fn run_cached_check(
        &mut self,
        tree: TreeId,
        check: &CheckConfig,
    ) -> Result<CommandOutcome<CheckVerdict>, StepError> {
        let cache = CheckCache::new(self.run_context, check);
        if cache.has_passed(tree) {
            return Ok(CommandOutcome::Succeeded(CheckVerdict::Cached));
        }
        let outcome = self.run_check(tree, check).await?;
        if let CommandOutcome::Succeeded(_) = outcome {
            cache.insert(tree)?;
        }
        Ok(outcome)
    }

    /// Runs `check` with its retries, bypassing the cache.
    pub async fn run_check(
        &mut self,
        tree: TreeId,
        check: &CheckConfig,
    ) -> Result<CommandOutcome<CheckVerdict>, StepError> {
        Ok(match self.run_with_retries(tree, check).await? {
            CommandOutcome::Succeeded((resulting_tree, verdict)) if resulting_tree == tree => {
                CommandOutcome::Succeeded(verdict)
            }
            // The check modified the tree, so the tested tree differs from the candidate.
            CommandOutcome::Succeeded((resulting_tree, _)) => {
                let changed_paths = self.format_changed_paths(tree, resulting_tree)?;
                let output = format!(
                    "A check must not modify the tree, and this one changed {changed_paths}.\nInclude the updated files in the change, or add them to .gitignore."
                );
                CommandOutcome::Failed(CommandFailure {
                    output,
                    ..CommandFailure::new(format!("changed {changed_paths}"))
                })
            }
            CommandOutcome::Failed(failure) => CommandOutcome::Failed(failure),
        })
    }

    /// Runs `check` until it exits 0 or has no retries left. Returns the resulting tree and whether
    /// a retry was needed.
    async fn run_with_retries(
        &mut self,
        tree: TreeId,
        check: &CheckConfig,
    ) -> Result<CommandOutcome<(TreeId, CheckVerdict)>, StepError> {
        let mut retries = check.retries;
        let mut verdict = CheckVerdict::Passed;
        loop {
            match self.run_command(tree, RunnerCommand::Check(check)).await? {
                CommandOutcome::Failed(failure) if retries > 0 && !failure.inconclusive => {
                    (retries, verdict) = (retries - 1, CheckVerdict::Flaky)
                }
                result => return Ok(result.map(|resulting_tree| (resulting_tree, verdict))),
            }
        }
    }

    /// Blocks the step if `command` cannot run on trunk either, because an agent cannot repair
    /// that.
    pub(super) async fn require_runnable_on_trunk(
        &mut self,
        command: RunnerCommand<'_>,
        failure: &CommandFailure,
    ) -> Result<(), StepError> {
        if failure.inconclusive
            && let CommandOutcome::Failed(on_trunk) =
                self.run_command(self.run_context.base.tree, command).await?
            && on_trunk.inconclusive
        {
            let reason = format!(
                "{command} {}, on trunk as well; fix this machine's environment or the command",
                failure.format_summary()
            );
            return Err(StepError::Blocked { reason, until: None });
        }
        Ok(())
    }

    fn format_changed_paths(&self, before: TreeId, after: TreeId) -> Result<String> {
        Ok(format_truncated_list(
            self.run_context.store().diff_trees(before, after)?.iter().map(|change| &change.path),
            5,
        ))
    }
}

/// Acquires the lock for `check.resource`, which is shared by all orch processes of this user.
async fn acquire_resource_lock(
    run_context: &RunContext,
    check: &CheckConfig,
) -> Result<Option<FileLock>> {
    let Some(resource) = &check.resource else { return Ok(None) };
    tracing::debug!("check `{}` is acquiring resource `{resource}`", check.name);
    let path = run_context.engine.repo.state.get_resource_lock_path(resource);
    let lock = FileLock::acquire(&path, Duration::from_hours(24)).await;
    lock.with_context(|| {
        format!("cannot lock the resource `{resource}` for check `{}`", check.name)
    })
    .map(Some)
}

#[derive(Clone, Copy)]
pub(super) enum RunnerCommand<'a> {
    Check(&'a CheckConfig),
    Generator(&'a CodegenRule),
}

impl std::fmt::Display for RunnerCommand<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Check(check) => write!(f, "check `{}`", check.name),
            Self::Generator(codegen_rule) => write!(f, "the generator `{}`", codegen_rule.id),
        }
    }
}
