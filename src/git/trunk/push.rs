//! Updates trunk on the remote by compare-and-swap, and determines the outcome.

use std::time::Duration;

use anyhow::Result;

use super::format_git_error;
use crate::git::command::TRANSFER_TIMEOUT;
use crate::git::{ClaimUpdate, CommitId, TreeId, Trunk};
use crate::sandbox::ProcessOutput;

#[derive(Debug, PartialEq, Eq)]
pub enum PushOutcome {
    Accepted,
    /// The trunk tip is no longer the parent of the commit.
    RemoteMoved,
    Rejected(String),
}

impl Trunk {
    /// Moves trunk to `commit` if its tip is still `parent`. The claims in `released_claims` are
    /// deleted in the same push, if the remote allows it.
    pub async fn push(
        &self,
        commit: CommitId,
        parent: CommitId,
        released_claims: &[String],
    ) -> Result<PushOutcome> {
        // Upload first, so that trunk never references a missing LFS object.
        self.build_upstream(parent)?
            .upload_lfs_objects(&self.list_trees_between(parent, commit)?)
            .await?;
        let removals = self.build_claim_removals(released_claims)?;
        match self.push_with_claims(commit, parent, &removals).await? {
            PushOutcome::Accepted if !removals.is_empty() => {
                self.try_record_removals(&removals).ok();
                Ok(PushOutcome::Accepted)
            }
            PushOutcome::Rejected(_) if !removals.is_empty() => {
                self.push_with_claims(commit, parent, &[]).await
            }
            outcome => Ok(outcome),
        }
    }

    async fn push_with_claims(
        &self,
        commit: CommitId,
        parent: CommitId,
        claims: &[ClaimUpdate],
    ) -> Result<PushOutcome> {
        let lock = self.acquire_lock().await?;
        if self.name.remote.is_none() && self.fetch_locked(&lock).await? != parent {
            return Ok(PushOutcome::RemoteMoved);
        }
        // The lease also rejects the push if trunk was rewound, which a plain push would undo.
        let lease = format!("--force-with-lease=refs/heads/{}:{parent}", self.name.branch);
        let (mut options, mut refspecs) = self.build_push_arguments(claims);
        options.extend(self.name.remote.is_some().then_some(lease));
        // Without `--atomic`, a rejected trunk update would still delete the claim ref.
        options.extend((!claims.is_empty()).then(|| "--atomic".to_owned()));
        refspecs.push(self.format_trunk_refspec(commit));
        let output = self.push_refspecs(options, refspecs, TRANSFER_TIMEOUT).await?;
        if output.is_success() {
            self.set_tip(&lock, commit)?;
            return Ok(PushOutcome::Accepted);
        }
        // The response may have been lost after the push succeeded, so fetch to determine the
        // outcome.
        let tip = self.fetch_locked(&lock).await?;
        Ok(if self.repo.store.is_reachable_from(tip, commit)? {
            PushOutcome::Accepted
        } else if tip == parent {
            PushOutcome::Rejected(format_git_error(&output))
        } else {
            PushOutcome::RemoteMoved
        })
    }

    fn list_trees_between(&self, ancestor: CommitId, tip: CommitId) -> Result<Vec<TreeId>> {
        let history = self.repo.store.walk_first_parents(tip);
        let new_commits =
            history.take_while(|step| !matches!(step, Ok((id, _)) if *id == ancestor));
        new_commits.map(|step| Ok(step?.1.tree)).collect()
    }

    /// Checks push permission with `git push --dry-run`, which does not run server-side hooks.
    pub async fn push_dry_run(&self, tip: CommitId) -> Result<()> {
        self.require_success(self.push_commit(tip, Some("--dry-run".to_owned())).await?).map(drop)
    }

    pub async fn push_commit(
        &self,
        commit: CommitId,
        option: Option<String>,
    ) -> Result<ProcessOutput> {
        let refspec = self.format_trunk_refspec(commit);
        self.push_refspecs(option.into_iter().collect(), vec![refspec], TRANSFER_TIMEOUT).await
    }

    fn format_trunk_refspec(&self, commit: CommitId) -> String {
        format!("{commit}:refs/heads/{}", self.name.get_landing_branch())
    }

    pub async fn push_refspecs(
        &self,
        options: Vec<String>,
        refspecs: Vec<String>,
        timeout: Duration,
    ) -> Result<ProcessOutput> {
        let default_options =
            ["--porcelain", "--no-verify", "--no-follow-tags", "--recurse-submodules=no"];
        let mut args: Vec<String> =
            default_options.map(String::from).into_iter().chain(options).collect();
        if self.name.remote.is_none() {
            // Never update a checked-out branch, regardless of the config of the checkout.
            let config_options = "-c receive.denyCurrentBranch=refuse -c receive.autoGc=false";
            args.push(format!(
                "--receive-pack=git {config_options} -c core.hooksPath=/dev/null receive-pack"
            ));
        }
        args.extend(["--".to_owned(), self.get_remote_or_path()].into_iter().chain(refspecs));
        let args: Vec<&str> = args.iter().map(String::as_str).collect();
        let output = self.build_git_command()?.run_push(&args, timeout).await?;
        if !output.is_success() {
            self.repo.store.require_no_corruption(&output.stderr)?;
        }
        Ok(output)
    }
}
