//! The council, which runs before the planner: select members, collect opinions, resolve conflicts
//! and record the spec. Agents provide the opinions; member selection, round limits and decisions
//! are deterministic code.
//!
//! Each reply is journaled on arrival and each stage starts from the journal, so an interrupted
//! council resumes without repeating runs.

mod chairman;
mod debate;
mod debate_rules;
mod inputs;
mod opinions;
mod render;
mod research;
pub mod review;
mod selection;
pub mod trigger;

pub use render::render_council;

use std::sync::Arc;

use futures_util::future::join_all;

use crate::engine::runtime::{Job, StepError};
use crate::model::journal::council::{CouncilEvent, CouncilState};
use crate::model::journal::{ApprovalRequest, ApprovalSubject, Event};
use crate::util::text::{Digest, to_single_line};
use inputs::CouncilInputs;

const MAX_LIST_ITEMS: usize = 10;
const MAX_ITEM_CHARS: usize = 500;

#[derive(PartialEq, Eq)]
pub enum CouncilOutcome {
    /// The spec is recorded in the journal.
    Agreed,
    /// An approval request is recorded in the journal.
    RequiresApproval,
}

/// Runs the remaining stages of a started council.
pub async fn run_council(job: &Job) -> Result<CouncilOutcome, StepError> {
    if load_council_state(job)?.spec.is_some() {
        return Ok(CouncilOutcome::Agreed);
    }
    let mut inputs = CouncilInputs::collect(job, &*load_council_state(job)?).await?;
    if load_council_state(job)?.selection.is_none() {
        chairman::select_council(job, &mut inputs).await?;
    }
    if load_council_state(job)?.draft_spec.is_none() {
        // A persona that submitted a question runs again with the research answer.
        while research::research_open_questions(job).await?
            || !opinions::has_all_opinions(&*load_council_state(job)?)
        {
            opinions::collect_opinions(job, &inputs).await?;
        }
        if opinions::require_critic_opinions(job)? == CouncilOutcome::RequiresApproval {
            return Ok(CouncilOutcome::RequiresApproval);
        }
        chairman::compare_opinions(job).await?;
    }
    if debate::run_debate(job, &inputs).await? == CouncilOutcome::RequiresApproval {
        return Ok(CouncilOutcome::RequiresApproval);
    }
    chairman::finalize_spec(job).await.map(|()| CouncilOutcome::Agreed)
}

fn load_council_state(job: &Job) -> anyhow::Result<Arc<CouncilState>> {
    Ok(job.load_topic_state()?.get_council_state())
}

pub fn record_council_event(job: &Job, event: CouncilEvent) -> Result<(), StepError> {
    job.update_journal(|transaction| {
        transaction.push(Event::Council(event));
        Ok(())
    })
}

/// Runs all futures to completion even if one fails, because their cost is already incurred.
async fn run_concurrently<T>(
    runs: impl IntoIterator<Item = impl Future<Output = Result<T, StepError>>>,
) -> Result<Vec<T>, StepError> {
    join_all(runs).await.into_iter().collect()
}

/// Returns whether a user approved continuing despite `deadlock_reason`. If not, records an
/// approval request.
fn check_or_request_override(job: &Job, deadlock_reason: &str) -> Result<bool, StepError> {
    job.update_journal(|transaction| {
        let digest = Digest::from_parts([
            deadlock_reason.as_bytes(),
            job.topic().compute_intent_digest().as_ref(),
        ]);
        let is_approved = transaction.approved.contains(&digest);
        if !is_approved {
            let approval = ApprovalRequest {
                digest,
                subject: ApprovalSubject::Council,
                reason: to_single_line(deadlock_reason, 600),
            };
            transaction.push(Event::ApprovalNeeded { approval });
        }
        Ok(is_approved)
    })
}

/// Returns the first `MAX_LIST_ITEMS` non-empty `items`, each truncated to one line of
/// `MAX_ITEM_CHARS`.
fn truncate_items(items: &[String]) -> Vec<String> {
    let lines = items.iter().map(|item| to_single_line(item, MAX_ITEM_CHARS));
    lines.filter(|line| !line.is_empty()).take(MAX_LIST_ITEMS).collect()
}

/// Rejects `constraints` that exceed the limits instead of truncating them, because they are
/// forwarded verbatim.
fn validate_constraints(constraints: &[String]) -> Result<Vec<String>, String> {
    let item_count = constraints.len();
    let max_char_count = constraints.iter().map(|text| text.chars().count()).max().unwrap_or(0);
    if item_count > MAX_LIST_ITEMS || max_char_count > MAX_ITEM_CHARS {
        Err(format!(
            "`constraints` has {item_count} items, and the longest has {max_char_count} characters; specify at most {MAX_LIST_ITEMS} constraints, of up to {MAX_ITEM_CHARS} characters each"
        ))
    } else {
        Ok(truncate_items(constraints))
    }
}
