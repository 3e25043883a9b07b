//! Checks whether generated files are up to date, by regenerating them in a copy of the tree.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use fs_err as fs;
use tokio_util::sync::CancellationToken;

use super::change_set::ChangeSet;
use super::{RuleCheckReport, RuleFinding};
use crate::engine::workspace::{CommandFailure, CommandOutcome, Workspace, WorktreePool};
use crate::git::{CommitId, ObjectStore, Repo, TreeChange, TreeId, UserRepo, block_on};
use crate::policy::{BaseCommit, CodegenRule, Policy, Severity, Violation};
use crate::sandbox::Sandbox;
use crate::util::state_dir::StateDir;
use crate::util::text::{HintedError, slugify};

/// Maps the index of each invalidated codegen pair in the policy to a changed path that invalidated
/// it.
pub type InvalidatedGenerators = BTreeMap<usize, String>;

/// The kind of machine on which the generators run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GeneratorHost {
    /// The copy is kept between runs, so that the output of the setup command is reused.
    Checkout,
    /// The code is untrusted: it is always sandboxed, and no state is kept for the next push.
    Server,
}

/// Runs the `invalidated` generators. Errors are added to the report instead of returned, because a
/// rule violation takes precedence over them.
pub fn verify_generated_files(
    user_repo: &UserRepo,
    policy: Policy,
    host: GeneratorHost,
    change_set: &ChangeSet,
    invalidated: &InvalidatedGenerators,
) -> RuleCheckReport {
    let mut report = RuleCheckReport::default();
    if let Err(error) =
        block_on(run_generators(user_repo, policy, host, change_set, invalidated, &mut report))
    {
        report.errors.push(error);
    }
    report
}

async fn run_generators(
    user_repo: &UserRepo,
    mut policy: Policy,
    host: GeneratorHost,
    change_set: &ChangeSet,
    invalidated: &InvalidatedGenerators,
    report: &mut RuleCheckReport,
) -> Result<()> {
    let settings = &mut policy.config.workspace;
    let temp_dir = (host == GeneratorHost::Server).then(tempfile::tempdir).transpose()?;
    let state_home = match &temp_dir {
        Some(directory) => {
            // Anyone with push access can change these settings, so a server ignores them.
            (settings.sandbox, settings.writable) = (true, Vec::new());
            (settings.env, settings.copy) = (Vec::new(), Vec::new());
            directory.path().to_owned()
        }
        None => StateDir::from_checkout_root(&user_repo.root).get_generator_state_home(),
    };
    if settings.sandbox && !Sandbox::is_available() {
        let hint = match host {
            GeneratorHost::Checkout => {
                "set workspace.sandbox = false to run the generator without a sandbox"
            }
            GeneratorHost::Server => "a server needs Linux with Landlock to verify generated files",
        };
        bail!(HintedError::new(
            "cannot run the code generators: workspace.sandbox is enabled, but this machine has no sandbox support",
            hint
        ));
    }

    let (repo, _lock) = user_repo.open_shared_clone(&state_home).await?;
    crate::model::journal::repair_clone(&repo).await?;
    let commit = repo.store.write_commit(change_set.write_tree(&repo.store)?, &[], "A copy\n")?;
    let base = Arc::new(BaseCommit::with_policy(policy, &repo.store, commit)?);
    let log_dir = repo.state.get_log_path("generators");
    fs::create_dir_all(&log_dir)?;
    for (&index, trigger_path) in invalidated {
        let codegen = &base.policy.rules.codegen[index];
        let run = GeneratorRun { codegen, trigger_path, commit: change_set.commit };
        run.report_outcome(regenerate_outputs(&repo, &base, codegen, &log_dir).await?, report);
    }
    Ok(())
}

/// Runs the generator of `codegen` in a copy of the tree of `base`.
async fn regenerate_outputs(
    repo: &Repo,
    base: &Arc<BaseCommit>,
    codegen: &CodegenRule,
    log_dir: &Path,
) -> Result<GeneratorOutcome> {
    // Never cancelled: an interrupt terminates orch, and the supervisor then terminates the
    // generator.
    let cancel_token = CancellationToken::new();
    let workspace = Workspace::open(repo, WorktreePool::Verification, base, base.commit).await;
    let workspace = workspace
        .with_context(|| format!("cannot create a worktree for the generator `{}`", codegen.id))?;
    if let Some(failure) = workspace.run_setup(&log_dir.join("setup.log"), &cancel_token).await? {
        return Ok(GeneratorOutcome::Failed(failure));
    }
    let log = log_dir.join(format!("{}.log", slugify(codegen.id.as_str())));
    let generated = match workspace.run_generator(codegen, &log, &cancel_token).await? {
        CommandOutcome::Succeeded(()) => {
            CommandOutcome::Succeeded(workspace.take_snapshot().await?.tree)
        }
        CommandOutcome::Failed(failure) => CommandOutcome::Failed(failure),
    };
    GeneratorOutcome::compare_trees(&repo.store, base.tree, generated)
}

/// The result of comparing a tree's generated files with the output of their generator.
pub enum GeneratorOutcome {
    UpToDate,
    /// The changes that the generator makes to the tree. Never empty.
    Stale(Vec<TreeChange>),
    Failed(CommandFailure),
}

impl GeneratorOutcome {
    /// Compares `tree` with `generated`, the tree that results from running a generator on it.
    pub fn compare_trees(
        store: &ObjectStore,
        tree: TreeId,
        generated: CommandOutcome<TreeId>,
    ) -> Result<Self> {
        Ok(match generated {
            CommandOutcome::Succeeded(generated) => {
                let changes = store.diff_trees(tree, generated)?;
                if changes.is_empty() { Self::UpToDate } else { Self::Stale(changes) }
            }
            CommandOutcome::Failed(failure) => Self::Failed(failure),
        })
    }
}

/// One generator run, whose outcome is converted into findings and errors.
pub struct GeneratorRun<'a> {
    pub codegen: &'a CodegenRule,
    /// The changed file to which a failure is attributed.
    pub trigger_path: &'a str,
    pub commit: Option<CommitId>,
}

impl GeneratorRun<'_> {
    /// Adds the findings or the error for `outcome` to `report`.
    pub fn report_outcome(&self, outcome: GeneratorOutcome, report: &mut RuleCheckReport) {
        match outcome {
            GeneratorOutcome::UpToDate => {}
            GeneratorOutcome::Stale(changes) => {
                report
                    .findings
                    .extend(changes.iter().map(|change| self.build_stale_finding(change)));
            }
            GeneratorOutcome::Failed(failure) if failure.inconclusive => {
                report.errors.push(self.build_inconclusive_error(&failure));
            }
            GeneratorOutcome::Failed(failure) => {
                report.findings.push(self.build_failure_finding(failure))
            }
        }
    }

    fn build_stale_finding(&self, TreeChange { path, before, after }: &TreeChange) -> RuleFinding {
        let CodegenRule { id, run, .. } = self.codegen;
        let problem = match (before, after) {
            (None, _) => format!("is missing, although the generator `{id}` produces it"),
            (_, None) => format!("is not produced by the generator `{id}`"),
            _ => format!("differs from what the generator `{id}` produces"),
        };
        let fix_hint =
            if after.is_some() { format!("run `{}`", run.as_str()) } else { "delete it".into() };
        self.build_finding(
            path.to_string(),
            format!("this file {problem}; {fix_hint} and add the result"),
        )
    }

    fn build_failure_finding(
        &self,
        CommandFailure { reason, output, .. }: CommandFailure,
    ) -> RuleFinding {
        let message = format!("the generator `{}` {reason}", self.codegen.id);
        RuleFinding { output, ..self.build_finding(self.trigger_path.to_owned(), message) }
    }

    fn build_inconclusive_error(&self, failure: &CommandFailure) -> anyhow::Error {
        let CodegenRule { id, run, .. } = self.codegen;
        let hint = format!("check that `{}` works in a fresh clone on this machine", run.as_str());
        HintedError::new(format!("the generator `{id}` {}", failure.format_summary()), hint).into()
    }

    fn build_finding(&self, path: String, message: String) -> RuleFinding {
        let rule = self.codegen.id.to_string();
        let severity = Severity::Denied;
        RuleFinding::new(Violation { rule, path, line: None, message, severity }, self.commit)
    }
}
