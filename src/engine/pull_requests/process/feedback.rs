//! Collects the change requests, CI failures and trunk conflicts that block a managed pull request.

use super::PullRequestTask;
use crate::engine::pull_requests::managed::ManagedPullRequest;
use crate::engine::runtime::{Job, StepError};
use crate::engine::steps::land;
use crate::engine::steps::land::pull_request::PullRequestBlocker;
use crate::forge::{ChangeRequest, FailedCiJob};
use crate::git::CommitId;
use crate::model::topic::TodoAction;

/// Schedules repairs if the pull request has blockers that have not been handled yet.
pub async fn handle_blockers(
    pull_request_task: &PullRequestTask,
    managed: &ManagedPullRequest,
    fails_verification: bool,
) -> Result<(), StepError> {
    let PullRequestTask { engine, forge, base, pull_request, .. } = pull_request_task;
    let head = pull_request.parse_head_commit()?;
    let number = pull_request.number;
    let is_handled = |cause: &str| {
        managed.branch.handled_causes.iter().any(|handled_cause| handled_cause == cause)
    };
    let reviews = forge.list_change_requests(number, |id| is_handled(&format!("review {id}")));
    let mut blockers: Vec<_> = reviews.await?.into_iter().map(convert_change_request).collect();
    // Fetch the failed jobs again, because the polled ones may belong to an earlier head.
    if !pull_request_task.failed_jobs.is_empty() {
        blockers.extend(
            forge
                .list_failed_jobs(head)
                .await?
                .into_iter()
                .map(|job| convert_failed_job(job, head)),
        );
    }
    pull_request_task.fetch_head().await?;
    let has_conflicts = !engine
        .trunk
        .branch_remote()
        .deepen_and_merge(base.commit, head)
        .await?
        .conflicts
        .is_empty();
    if has_conflicts || fails_verification {
        // No repair is specified: the landing step merges trunk, verifies, and determines the
        // repair.
        let reason = if has_conflicts {
            "the branch conflicts with trunk"
        } else {
            "the branch fails orch/verify"
        };
        let cause = format!("verify {head} {}", base.commit);
        let reason = reason.to_owned();
        blockers.push(PullRequestBlocker { cause, reason, repair: None, is_from_ci: false });
    }
    blockers.retain(|blocker| !is_handled(&blocker.cause));
    if blockers.is_empty() {
        return Ok(());
    }
    let job = Job::new(engine, base, &managed.open_topic, pull_request_task.stop.clone());
    land::pull_request::schedule_repairs(&job, head, blockers).await
}

fn convert_change_request(ChangeRequest { id, author, text }: ChangeRequest) -> PullRequestBlocker {
    let task = format!(
        "A maintainer, {author}, has reviewed the work and asks for this:\n\n{}",
        text.trim()
    );
    PullRequestBlocker {
        cause: format!("review {id}"),
        reason: format!("{author} requested changes"),
        repair: Some(TodoAction::Task(task)),
        is_from_ci: false,
    }
}

fn convert_failed_job(
    FailedCiJob { name, details: job_output }: FailedCiJob,
    head: CommitId,
) -> PullRequestBlocker {
    let reason = format!("the CI job `{name}` fails");
    let problem =
        format!("{reason} on its pull request, and the CI configuration says what it runs");
    PullRequestBlocker {
        cause: format!("ci {head} {name}"),
        reason,
        repair: Some(TodoAction::Repair { problem, evidence: job_output, has_judge_gaps: false }),
        is_from_ci: true,
    }
}
