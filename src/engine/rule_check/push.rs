//! Checks a push commit by commit, on the sending or the receiving side.

use std::collections::HashSet;

use anyhow::{Context as _, Result, bail};

use super::change_set::ChangeSet;
use super::checker::RuleChecker;
use super::generators::GeneratorHost;
use super::{DefaultBranch, RuleCheckReport, RuleFinding, has_policy_file};
use crate::git::{CommitExclusion, CommitId, UserRepo, block_on};
use crate::policy::{BaseCommit, CONFIG_PATH, DirectoryFiles, Policy, Severity, Violation};
use crate::util::text::{HintedError, to_single_line};

/// One ref that a push creates or moves.
struct RefUpdate {
    /// `None` if the ref is new, or points to an object that this repository does not have.
    old: Option<CommitId>,
    new: CommitId,
}

impl RefUpdate {
    /// Resolves the ids `old` and `new`. Returns `None` for a deletion or a tag of a non-commit
    /// object.
    fn resolve(user_repo: &UserRepo, old: &str, new: &str) -> Result<Option<Self>> {
        let is_null = |id: &str| id.bytes().all(|digit| digit == b'0');
        if is_null(new) {
            return Ok(None);
        }
        let Some(new_commit) = user_repo.resolve_revision(new)? else {
            // `resolve_revision` also returns `None` for a missing object, which must not bypass
            // the rules.
            block_on(user_repo.build_git_command().run_for_bytes(&[
                "cat-file",
                "-e",
                "--end-of-options",
                &format!("{new}^{{}}"),
            ]))
            .with_context(|| format!("cannot read the pushed object {new}"))?;
            return Ok(None);
        };
        let old = if is_null(old) { None } else { user_repo.resolve_revision(old)? };
        Ok(Some(Self { old, new: new_commit }))
    }
}

/// Runs the pre-push hook. `input` has one line per ref: `LOCAL-NAME NEW REMOTE-NAME OLD`.
pub fn run_pre_push_hook(user_repo: &UserRepo, input: &str) -> Result<RuleCheckReport> {
    let mut report = RuleCheckReport::default();
    let mut seen = HashSet::new();
    for line in input.lines().filter(|line| !line.is_empty()) {
        // Split from the right: the local name is user input and may contain spaces, as in `HEAD@{1
        // day ago}`.
        let [old, _, new, _] = line.rsplitn(4, ' ').collect::<Vec<_>>()[..] else {
            bail!(build_invalid_input_error(line));
        };
        let Some(RefUpdate { old, new }) = RefUpdate::resolve(user_repo, old, new)? else {
            continue;
        };
        let exclusions: Vec<_> = old
            .map(CommitExclusion::AncestorsOf)
            .into_iter()
            .chain([CommitExclusion::OnRemotes])
            .collect();
        let mut commits = Vec::new();
        for commit in user_repo.list_commits(new, &exclusions)? {
            // Skip commits without a policy, such as history that predates orch.
            if seen.insert(commit)
                && Policy::exists_in_tree(
                    &user_repo.store,
                    user_repo.store.get_commit_tree(commit)?,
                )?
            {
                commits.push(commit);
            }
        }
        let Some(&newest) = commits.last() else { continue };
        // The pushed branch may have a policy even if the checked-out one does not.
        let policy = if has_policy_file(user_repo) {
            Policy::load(&DirectoryFiles(&user_repo.root))?
        } else {
            BaseCommit::load(&user_repo.store, newest)
                .map_err(|e| build_policy_load_error(newest, &e))?
                .policy
        };
        report.merge(check_commits(user_repo, policy, GeneratorHost::Checkout, &commits)?);
    }
    Ok(report)
}

/// Runs the pre-receive hook. `input` has one line per ref: `OLD NEW NAME`.
pub fn run_pre_receive_hook(user_repo: &UserRepo, input: &str) -> Result<RuleCheckReport> {
    let mut report = RuleCheckReport::default();
    let default_branch =
        block_on(DefaultBranch::find(&user_repo.build_git_command(), &user_repo.store))?;
    for line in input.lines().filter(|line| !line.is_empty()) {
        let [old, new, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            bail!(build_invalid_input_error(line));
        };
        let update = RefUpdate::resolve(user_repo, old, new)?;
        if let Some(default_branch) = &default_branch {
            let tip = update.as_ref().map(|update| update.new);
            report.findings.extend(detect_policy_removal(user_repo, default_branch, name, tip)?);
        }
        if let Some(update) = update {
            let result = check_ref_update(
                user_repo,
                &update,
                default_branch.as_ref().map(|branch| branch.tip),
            );
            report.merge(result.with_context(|| format!("cannot check the ref {name}"))?);
        }
    }
    Ok(report)
}

/// Returns a finding if the update removes the policy from the default branch. All other refs fall
/// back to that policy, so its removal would disable enforcement.
fn detect_policy_removal(
    user_repo: &UserRepo,
    default_branch: &DefaultBranch,
    name: &str,
    tip: Option<CommitId>,
) -> Result<Option<RuleFinding>> {
    let is_default = name == default_branch.name || name == default_branch.head;
    if !is_default
        || !default_branch.has_policy
        || find_commit_with_policy(user_repo, tip)?.is_some()
    {
        return Ok(None);
    }
    let violation = Violation {
        rule: "keep-policy".to_owned(),
        path: CONFIG_PATH.to_owned(),
        line: None,
        message: format!(
            "this push would leave the default branch, {name}, without a policy; \
             keep it, or run `orch hooks uninstall` on the server first"
        ),
        severity: Severity::Denied,
    };
    Ok(Some(RuleFinding::new(violation, tip)))
}

/// Returns the first of `commits` that has a policy.
fn find_commit_with_policy(
    user_repo: &UserRepo,
    commits: impl IntoIterator<Item = CommitId>,
) -> Result<Option<CommitId>> {
    for commit in commits {
        if Policy::exists_in_tree(&user_repo.store, user_repo.store.get_commit_tree(commit)?)? {
            return Ok(Some(commit));
        }
    }
    Ok(None)
}

fn check_ref_update(
    user_repo: &UserRepo,
    update: &RefUpdate,
    default_branch: Option<CommitId>,
) -> Result<RuleCheckReport> {
    let Some(base) =
        find_commit_with_policy(user_repo, update.old.into_iter().chain(default_branch))?
    else {
        return Ok(RuleCheckReport::default());
    };
    let policy = match BaseCommit::load(&user_repo.store, base) {
        Ok(base) => base.policy,
        // Accept a push that only fixes the policy; otherwise an invalid policy could never be
        // fixed.
        Err(_) if is_policy_fix_only(user_repo, base, update.new)? => {
            return Ok(RuleCheckReport::default());
        }
        Err(error) => bail!(build_policy_load_error(base, &error)),
    };
    // A commit that was accepted on another branch, under different rules, is checked again.
    let exclusions: Vec<_> = match update.old {
        Some(old) => {
            [old].into_iter().chain(default_branch).map(CommitExclusion::AncestorsOf).collect()
        }
        None => vec![CommitExclusion::OnAnyRef],
    };
    check_commits(
        user_repo,
        policy,
        GeneratorHost::Server,
        &user_repo.list_commits(update.new, &exclusions)?,
    )
}

fn is_policy_fix_only(user_repo: &UserRepo, base: CommitId, tip: CommitId) -> Result<bool> {
    for commit in user_repo.list_commits(tip, &[CommitExclusion::AncestorsOf(base)])? {
        let changes = ChangeSet::from_commit(user_repo, commit)?.changes;
        if !changes.iter().all(|change| Policy::is_policy_path(&change.path)) {
            return Ok(false);
        }
    }
    Ok(BaseCommit::load(&user_repo.store, tip).is_ok())
}

fn check_commits(
    user_repo: &UserRepo,
    policy: Policy,
    host: GeneratorHost,
    commits: &[CommitId],
) -> Result<RuleCheckReport> {
    let change_sets = commits.iter().map(|&commit| ChangeSet::from_commit(user_repo, commit));
    RuleChecker::new(user_repo, policy, host).check_change_sets(change_sets)
}

fn build_policy_load_error(commit: CommitId, error: &anyhow::Error) -> HintedError {
    HintedError::new(
        format!("cannot load the policy of commit {}: {error:#}", commit.to_short_hex()),
        "push a commit that fixes the policy and changes nothing else",
    )
}

fn build_invalid_input_error(line: &str) -> HintedError {
    HintedError::new(
        format!("`{}` is not a ref update", to_single_line(line, 200)),
        "pass git's input to the hook unmodified",
    )
}
