//! Handles the lifecycle of a topic's pull request: change requests, closing and merging.

use anyhow::{Context as _, Result};

use super::branch::import_remote_branch;
use crate::engine::backlog::reconcile::{build_merge_event, confirm_landing};
use crate::engine::runtime::{Engine, Job, StepError};
use crate::forge::PullRequestState;
use crate::git::CommitId;
use crate::model::journal::{BranchState, Event};
use crate::model::topic::{Milestone, TodoAction, TopicId};
use crate::util::text::{format_count, format_truncated_list};

/// A review, CI failure or conflict that blocks a pull request.
pub struct PullRequestBlocker {
    /// A stable id, used to handle each blocker once.
    pub cause: String,
    pub reason: String,
    /// `None` means that verification determines the repair.
    pub repair: Option<TodoAction>,
    pub is_from_ci: bool,
}

/// Adds a milestone that addresses `blockers` to a topic awaiting review. `head` is the branch's
/// head and must exist in the clone.
pub async fn schedule_repairs(
    job: &Job,
    head: CommitId,
    blockers: Vec<PullRequestBlocker>,
) -> Result<(), StepError> {
    let trunk = job.run_context.engine.trunk.fetch_if_stale().await?;
    let reason = format_truncated_list(blockers.iter().map(|blocker| &blocker.reason), 3);
    let repairs = || blockers.iter().filter(|blocker| blocker.repair.is_some());
    let is_reviewed = repairs().any(|blocker| !blocker.is_from_ci);
    let by_ci = !is_reviewed && repairs().next().is_some();
    let mut milestone = Milestone::with_title(match (is_reviewed, by_ci) {
        (true, _) => "Address the review",
        (_, true) => "Make CI pass",
        _ => BranchState::UPDATE_TITLE,
    });
    for action in blockers.iter().filter_map(|blocker| blocker.repair.clone()) {
        milestone.todos.push(milestone.create_todo("repair", action));
    }
    job.update_journal(|transaction| {
        if !transaction.branch.is_awaiting_review || transaction.is_failed_or_cancelled() {
            return Ok(());
        }
        let (name, _) = transaction.branch.pushed.clone().with_context(|| {
            format!(
                "cannot schedule repairs: the branch of `{}` has not been pushed",
                job.topic().id
            )
        })?;
        let causes = blockers.iter().map(|blocker| blocker.cause.clone()).collect();
        let repair_count = transaction.branch.ci_repair_count;
        transaction.push(Event::ChangesRequested { reason: reason.clone(), causes, by_ci });
        transaction.push(Event::Planned { milestones: vec![milestone] });
        import_remote_branch(job, transaction, &name, head, trunk)?;
        job.rebase_work(transaction, trunk)?;
        if by_ci && repair_count >= job.policy().config.verify.rounds.get() {
            let reason =
                format!("after {}: {reason}", format_count(repair_count as usize, "repair"));
            transaction.push(Event::Failed { reason });
        }
        Ok(())
    })
}

/// Records that the pull request `number` was merged or closed, according to `state`.
pub async fn record_pull_request_state(
    engine: &Engine,
    topic: &TopicId,
    number: u64,
    state: PullRequestState,
) -> Result<()> {
    let mut merge_tip = None;
    if state == PullRequestState::Merged {
        let tip = *merge_tip.insert(engine.trunk.fetch().await?);
        confirm_landing(engine, topic, tip)?;
    }
    engine.journal.update(topic, |transaction| {
        match (
            transaction
                .branch
                .get_open_pull_request()
                .is_some_and(|pull_request| pull_request.number == number),
            merge_tip,
        ) {
            // The topic is still open on trunk, so the merge has already been reverted.
            (true, Some(tip)) => {
                transaction.push(build_merge_event(&engine.repo.store, transaction, tip)?)
            }
            (true, None) if state == PullRequestState::Closed => {
                transaction.push(Event::PullRequestClosed { number })
            }
            _ => {}
        }
        Ok(())
    })
}
