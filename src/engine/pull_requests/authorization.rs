//! Authorizes and isolates the execution of pull request code on this machine.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};

use super::ForgeStatusReport;
use crate::engine::runtime::Engine;
use crate::engine::workspace::disk_usage::force_remove_all;
use crate::forge::{CommitStatus, CommitStatusState, Forge, PullRequest};
use crate::git::CommitId;
use crate::util::file_lock::FileLock;

const VERIFY_COMMAND: &str = "/orch verify";

#[derive(Clone, Copy, Debug)]
pub struct Authorization {
    /// The pull request is from a branch of this repository and was opened by a maintainer or by
    /// orch.
    pub is_trusted: bool,
    /// The id of the latest maintainer comment that requests verification of this exact head.
    pub request: Option<u64>,
}

impl Authorization {
    pub async fn fetch(
        forge: &Forge,
        pull_request: &PullRequest,
        is_managed: bool,
    ) -> Result<Self> {
        let head = pull_request.parse_head_commit()?;
        let mut request = None;
        for comment in forge.list_comments(pull_request.number).await?.iter().rev() {
            if is_verify_command(&comment.body, head)
                && forge.is_maintainer(comment.author()).await?
            {
                request = Some(comment.id);
                break;
            }
        }
        let is_trusted = pull_request.get_same_repo_branch().is_some()
            && (is_managed || forge.is_maintainer(pull_request.author()).await?);
        Ok(Self { is_trusted, request })
    }

    pub fn allows_execution(self) -> bool {
        self.is_trusted || self.request.is_some()
    }

    /// Returns the status and comment for a pull request that is not authorized to run.
    pub fn build_pending_report(head: CommitId) -> ForgeStatusReport {
        let status = CommitStatus::new(
            CommitStatusState::Pending,
            "waits for a maintainer to approve this commit",
        );
        let comment = format!(
            "### orch verify waits for a maintainer\n\nThis pull request is from a fork or its author is not a maintainer, so orch has not run its code. To authorize the run, a maintainer must review commit {head} and comment:\n\n```\n{VERIFY_COMMAND} {head}\n```\n"
        );
        ForgeStatusReport { status, comment }
    }
}

/// Returns whether `comment` is the verify command for `head`. The full id is required, because an
/// author can create commits with colliding prefixes.
fn is_verify_command(comment: &str, head: CommitId) -> bool {
    let line = comment.trim().lines().next().unwrap_or_default().trim_matches(['`', ' ']);
    line.strip_prefix(VERIFY_COMMAND)
        .is_some_and(|id| id.trim().eq_ignore_ascii_case(&head.to_string()))
}

/// An engine with a separate state namespace for running pull request code.
pub struct IsolatedEngine {
    pub engine: Arc<Engine>,
    /// For an untrusted pull request, the directory of its worktrees and caches. It starts empty
    /// and is deleted on drop.
    temp_directory: Option<(PathBuf, FileLock)>,
}

impl IsolatedEngine {
    pub fn create_persistent(engine: &Engine) -> Self {
        Self {
            engine: Arc::new(engine.with_state(engine.repo.state.with_pull_request_namespace())),
            temp_directory: None,
        }
    }

    pub async fn create_ephemeral(engine: &Engine, number: u64) -> Result<Self> {
        let state = engine.repo.state.with_isolated_namespace(number);
        let directory = state.namespace_directory().to_owned();
        fs_err::create_dir_all(directory.with_file_name(""))?;
        let lock =
            FileLock::acquire(&directory.with_extension("lock"), Duration::from_hours(1)).await?;
        // Remove files left by a killed process.
        force_remove_all(&directory)
            .with_context(|| format!("cannot clear the directory {}", directory.display()))?;
        Ok(Self {
            engine: Arc::new(engine.with_state(state)),
            temp_directory: Some((directory, lock)),
        })
    }
}

impl Drop for IsolatedEngine {
    fn drop(&mut self) {
        if let Some((directory, _lock)) = &self.temp_directory
            && let Err(error) = force_remove_all(directory)
        {
            tracing::warn!("cannot remove {}: {error}", directory.display());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_only_leading_command_with_full_commit_id() {
        let id = "ab".repeat(20);
        let head = CommitId::try_from(id.clone()).unwrap();
        for (comment, expected) in [
            (format!("/orch verify {id}"), true),
            (format!("\r\n `/orch verify  {}` \r\nThanks!", id.to_uppercase()), true),
            (format!("/orch verify {}", &id[..12]), false),
            (format!("> /orch verify {id}\n\nWhy should I?"), false),
            (format!("Never write this:\n/orch verify {id}"), false),
            (Authorization::build_pending_report(head).comment, false),
        ] {
            assert_eq!(is_verify_command(&comment, head), expected, "{comment}");
        }
    }
}
