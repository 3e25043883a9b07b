//! Enforces the policy in `orch check` and in the pre-commit, pre-push and pre-receive hooks.
//!
//! Only rules and codegen pairs are evaluated; no configured check runs. A user makes the change,
//! so changes that require approval pass. Nothing here writes to the repository, its index or its
//! files.

mod change_set;
mod checker;
mod default_branch;
mod generators;
mod push;
mod reference_transaction;
mod report;

pub use default_branch::DefaultBranch;
pub use generators::{GeneratorOutcome, GeneratorRun};
pub use push::{run_pre_push_hook, run_pre_receive_hook};
pub use reference_transaction::notify_daemons;
pub use report::{RuleCheckReport, RuleCheckVerdict, RuleFinding};

use std::panic::resume_unwind;
use std::str::FromStr;
use std::thread;

use anyhow::Result;

use crate::git::UserRepo;
use crate::policy::{CONFIG_PATH, DirectoryFiles, Policy};
use change_set::ChangeSet;
use checker::RuleChecker;
use generators::GeneratorHost;

/// The changes that `orch check` evaluates.
pub enum CheckTarget {
    /// Staged, unstaged and untracked changes.
    Uncommitted,
    Staged,
    /// Every file that git does not ignore, with all lines treated as added.
    All,
    Range(CommitRange),
}

/// The changes in `head` since its merge base with `base`.
#[derive(Clone)]
pub struct CommitRange {
    base: String,
    head: String,
}

impl FromStr for CommitRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let endpoints = text.split_once("...").or_else(|| text.split_once(".."));
        let (base, head) = endpoints.ok_or("expected a range such as origin/main..HEAD")?;
        let or_head =
            |endpoint: &str| if endpoint.is_empty() { "HEAD" } else { endpoint }.to_owned();
        Ok(Self { base: or_head(base), head: or_head(head) })
    }
}

pub fn check_target(user_repo: UserRepo, target: &CheckTarget) -> Result<RuleCheckReport> {
    let root = user_repo.root.clone();
    // Run in parallel: compiling the rules and reading the index take about the same time.
    let (policy, collected) = thread::scope(|scope| {
        let loader = scope.spawn(|| Policy::load(&DirectoryFiles(&root)));
        let collected = collect_changes(user_repo, target);
        (loader.join().unwrap_or_else(|panic| resume_unwind(panic)), collected)
    });
    let policy = policy?;
    let (user_repo, change_set) = collected?;
    RuleChecker::new(&user_repo, policy, GeneratorHost::Checkout)
        .check_change_sets([Ok(change_set)])
}

/// Returns the change set of `target` and a view of the repository that contains its objects.
fn collect_changes(user_repo: UserRepo, target: &CheckTarget) -> Result<(UserRepo, ChangeSet)> {
    let user_repo = match target {
        CheckTarget::Uncommitted | CheckTarget::All => user_repo.with_all_files_staged()?,
        CheckTarget::Staged | CheckTarget::Range(_) => user_repo,
    };
    let change_set = match target {
        CheckTarget::Uncommitted | CheckTarget::Staged => ChangeSet::from_staged(&user_repo)?,
        CheckTarget::All => ChangeSet::from_all_files(&user_repo)?,
        CheckTarget::Range(range) => ChangeSet::from_range(&user_repo, range)?,
    };
    Ok((user_repo, change_set))
}

pub fn run_pre_commit_hook(user_repo: UserRepo) -> Result<RuleCheckReport> {
    if has_policy_file(&user_repo) {
        check_target(user_repo, &CheckTarget::Staged)
    } else {
        Ok(RuleCheckReport::default())
    }
}

/// Returns whether the checkout has a policy. Hooks run for every branch and worktree, and some may
/// have none.
fn has_policy_file(user_repo: &UserRepo) -> bool {
    user_repo.root.join(CONFIG_PATH).symlink_metadata().is_ok()
}
