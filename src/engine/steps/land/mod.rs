//! Lands a milestone whose todos are complete: merge, verify, commit, push.

mod merge_queue;
pub mod pull_request;

pub use merge_queue::MergeQueue;

use std::sync::Arc;

use anyhow::{Context as _, Result};
use tokio_util::sync::CancellationToken;

use crate::engine::memory;
use crate::engine::runtime::{Job, StepError, codegen};
use crate::engine::steps::verify::{
    self, Candidate, MilestoneVerdict, Rejection, RepairAction, verify_candidate,
};
use crate::git::{TreeEntry, TreeId};
use crate::model::journal::{
    Event, LandedMilestone, TodoOutcome, TopicState, Trailers, Transaction,
};
use crate::model::topic::{DEVIATIONS_HEADING, TodoAction};
use crate::policy::BaseCommit;
use crate::util::text::format_count;
use merge_queue::{CommitSpec, EnqueueOutcome, EntryGuard, LandOutcome};

/// Verifies and lands the current milestone. If trunk or the queue changed, returns without
/// recording an outcome, and the next tick retries.
pub async fn land_milestone(job: &Job, queue: &MergeQueue) -> Result<(), StepError> {
    if job.run_context.engine.trunk.fetch_if_stale().await? != job.run_context.base.commit {
        return Ok(());
    }
    job.update_journal(|transaction| {
        add_todo_for_unread_messages(job, transaction);
        Ok(job.rebase_work(transaction, job.run_context.base.commit)?)
    })?;
    let topic_state = job.load_topic_state()?;
    if topic_state.iter_todos().any(|(_, record)| record.state.is_open()) {
        return Ok(());
    }

    if pull_request::is_enabled(job, &topic_state) {
        return pull_request::stage_milestone(job, &topic_state).await;
    }

    let finalize = |tree| finalize_tree(job, &topic_state, tree);
    let entry = match queue.enqueue(job, job.get_current_work(&topic_state), finalize).await? {
        EnqueueOutcome::Enqueued(entry) => entry,
        EnqueueOutcome::Deferred(mut last_entry) => {
            tracing::trace!(topic = %job.topic().id, "waiting for the preceding merge queue entry");
            return last_entry.wait_for_outcome(&job.run_context.stop).await.map(drop);
        }
        EnqueueOutcome::Stale => return Ok(()),
    };
    let stacked_job = job.with_base(&entry.base);
    let outcome =
        verify_milestone(&stacked_job, &topic_state, &entry.candidate, &entry.cancellation).await;
    let verdict = match outcome {
        Ok(MilestoneOutcome::Outdated) => return Ok(()),
        Ok(MilestoneOutcome::Commit { message }) => {
            return push_milestone(job, &topic_state, entry, message).await;
        }
        Ok(MilestoneOutcome::NoCommit(verdict)) => Ok(verdict),
        Err(error) => Err(error),
    };
    // The verdict, or the error, is valid only if the entries ahead of this one land.
    let Some(tip) = entry.dequeue(job).await? else { return Ok(()) };
    record_verdict(
        &job.with_base(&Arc::new(BaseCommit::load(job.store(), tip)?)),
        &topic_state,
        verdict?,
    )
    .await
}

/// The action to take on a milestone after its verification.
enum MilestoneOutcome {
    /// Commit the candidate with `message`.
    Commit { message: String },
    /// Record the verdict. It is `Pass` if the candidate is identical to the base.
    NoCommit(MilestoneVerdict),
    /// The inputs changed during verification, so the next tick verifies again.
    Outdated,
}

/// Starts a verification round for the current milestone, and verifies `candidate` on the job's base.
async fn verify_milestone(
    job: &Job,
    topic_state: &TopicState,
    candidate: &Candidate,
    cancellation: &CancellationToken,
) -> Result<MilestoneOutcome, StepError> {
    job.record_event(Event::VerificationStarted {
        round: topic_state.current.rejection_count + 1,
    })?;
    let verdict = verify_candidate(job, candidate, cancellation).await?;
    Ok(if is_verdict_stale(job, topic_state, &verdict)? {
        MilestoneOutcome::Outdated
    } else if verdict.is_pass() && candidate.tree != job.run_context.base.tree {
        let title = require_milestone_title(job, topic_state)?;
        MilestoneOutcome::Commit {
            message: format_commit_message(job, topic_state, title, candidate.tree),
        }
    } else {
        MilestoneOutcome::NoCommit(verdict)
    })
}

/// Commits the verified candidate of `entry` through the merge queue and pushes it to trunk.
async fn push_milestone(
    job: &Job,
    topic_state: &TopicState,
    entry: EntryGuard<'_>,
    message: String,
) -> Result<(), StepError> {
    let finishes_topic = topic_state.is_on_last_milestone();
    // With `watch.share`, the claim is updated for every record, so deleting it in this push would
    // fail.
    let releases_claim = finishes_topic && !job.policy().config.watch.share;
    match entry.land_candidate(job, CommitSpec { message, finishes_topic, releases_claim }).await? {
        LandOutcome::Landed(_) | LandOutcome::Dropped => Ok(()),
        LandOutcome::PushRaceLost => Ok(job.record_event(Event::PushRaceLost)?),
        LandOutcome::Blocked(reason) => Err(StepError::Blocked { reason, until: None }),
    }
}

fn require_milestone_title<'a>(job: &Job, topic_state: &'a TopicState) -> Result<&'a str> {
    Ok(&topic_state
        .current_milestone()
        .with_context(|| {
            format!("cannot land `{}`: its plan has no remaining milestone", job.topic().id)
        })?
        .title)
}

/// Adds a repair todo for director messages that arrived after the last agent run, if no judge will
/// read them.
fn add_todo_for_unread_messages(job: &Job, transaction: &mut Transaction) {
    let has_agents = transaction.iter_todos().any(|(todo, _)| todo.needs_agent());
    let evidence: String = transaction
        .mailbox
        .iter_undelivered_messages()
        .map(|director_message| format!("{}\n", director_message.text))
        .collect();
    if let Some(milestone) = transaction
        .current_milestone()
        .filter(|_| has_agents && !evidence.is_empty() && !job.policy().config.verify.judge)
    {
        let problem = "the director sent a message after the work was done".to_owned();
        let todo = milestone
            .create_todo("heed", TodoAction::Repair { problem, evidence, has_judge_gaps: false });
        transaction.push(Event::TodoAdded { todo, before: Vec::new() });
    }
}

/// Returns whether a passing `verdict` is stale: the judge wrote a document, which changes the tree
/// to commit, or a message arrived during verification.
fn is_verdict_stale(
    job: &Job,
    previous_state: &TopicState,
    verdict: &MilestoneVerdict,
) -> Result<bool> {
    let current_state = job.load_topic_state()?;
    Ok(matches!(verdict, MilestoneVerdict::Pass)
        && (current_state.notes != previous_state.notes
            || current_state.mailbox.sent_count != previous_state.mailbox.sent_count))
}

/// Records a verdict that produces no commit, and rebases the work onto the job's base.
async fn record_verdict(
    job: &Job,
    topic_state: &TopicState,
    verdict: MilestoneVerdict,
) -> Result<(), StepError> {
    let title = require_milestone_title(job, topic_state)?;
    if let MilestoneVerdict::Rejected(rejection) = &verdict
        && !job.open_topic.is_trunk_fix()
        && verify::trunk_health::detect_trunk_failure(&job.run_context, &rejection.checks).await?
    {
        return Ok(job.record_event(Event::BlockedByFailingTrunk)?);
    }
    job.update_journal(|transaction| {
        job.rebase_work(transaction, job.run_context.base.commit)?;
        match verdict {
            MilestoneVerdict::Pass => transaction.push(Event::Landed {
                landed: LandedMilestone { title: title.to_owned(), commit: None },
            }),
            MilestoneVerdict::RequiresApproval(approval) => {
                transaction.push(Event::ApprovalNeeded { approval })
            }
            MilestoneVerdict::Rejected(rejection) => record_rejection(job, transaction, rejection),
        }
        Ok(())
    })
}

/// Returns `tree` with the topic's notes added and, for the last milestone, the topic file closed.
fn finalize_tree(job: &Job, topic_state: &TopicState, tree: TreeId) -> Result<TreeId> {
    let tree = memory::write_notes(job, topic_state, tree)?;
    if topic_state.is_on_last_milestone() { close_topic(job, topic_state, tree) } else { Ok(tree) }
}

/// Returns `tree` with the topic file moved to `done/` and the deviations appended to it.
fn close_topic(job: &Job, topic_state: &TopicState, tree: TreeId) -> Result<TreeId> {
    let store = job.store();
    let topic = job.topic();
    let mut blob = job.open_topic.blob;
    let deviation_list: String =
        topic_state.iter_deviations().map(|text| format!("- {text}\n")).collect();
    if !deviation_list.is_empty() {
        let text =
            format!("{}\n\n{DEVIATIONS_HEADING}\n\n{deviation_list}", topic.source.text.trim_end());
        blob = store.write_blob(text.as_bytes())?;
    }
    let removal = job.open_topic.path.clone().map(|path| (path, None));
    store.edit_tree(
        tree,
        removal.into_iter().chain([(topic.id.to_done_path(), Some(TreeEntry::from_blob(blob)))]),
    )
}

/// Records the rejection and schedules its repair. The repair is scheduled even after the last
/// round, so that `orch retry` starts with it.
fn record_rejection(
    job: &Job,
    transaction: &mut Transaction,
    Rejection { problem, repair_action, rules, .. }: Rejection,
) {
    transaction.push(Event::Rejected { problem: problem.clone(), rules });
    match (repair_action, transaction.current_milestone()) {
        (RepairAction::Agent { evidence, has_judge_gaps }, Some(milestone)) => {
            let todo = milestone.create_todo(
                "repair",
                TodoAction::Repair { problem: problem.clone(), evidence, has_judge_gaps },
            );
            transaction.push(Event::TodoAdded { todo, before: Vec::new() });
        }
        (RepairAction::Regenerate(id), _) => {
            if let Some(codegen_rule) = job.policy().find_codegen_by_id(&id) {
                codegen::schedule_generator(transaction, codegen_rule, None);
            }
        }
        _ => {}
    }
    let round_count = transaction.current.rejection_count;
    if round_count >= job.policy().config.verify.rounds.get() {
        transaction.push(Event::Failed {
            reason: format!("after {}: {problem}", format_count(round_count as usize, "round")),
        });
    }
}

fn format_commit_message(
    job: &Job,
    topic_state: &TopicState,
    title: &str,
    verified_tree: TreeId,
) -> String {
    let summaries = topic_state.iter_todos().filter_map(|(_, record)| match &record.last_outcome {
        Some(TodoOutcome::Done(report)) if !report.summary.is_empty() => Some(&report.summary),
        _ => None,
    });
    let options =
        textwrap::Options::new(72).initial_indent("- ").subsequent_indent("  ").break_words(false);
    let body: String = summaries.map(|summary| textwrap::fill(summary, &options) + "\n").collect();
    let trailers = Trailers {
        topic: job.topic().id.clone(),
        blob: job.open_topic.blob,
        retry: topic_state.retry_count,
        milestone: topic_state.landed.len() + 1,
        verified_tree,
    };
    format!("{title}\n\n{body}{}{trailers}", if body.is_empty() { "" } else { "\n" })
}
