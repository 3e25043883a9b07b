//! Runs the judge and the council's critics concurrently, and combines their findings into one
//! repair.

use super::approval::ApprovalRequirement;
use super::pipeline::ChangedExpectations;
use super::{MilestoneVerdict, Rejection, RepairAction, Verification, judge};
use crate::engine::agent::ReplyOutcome;
use crate::engine::memory::lesson;
use crate::engine::runtime::StepError;
use crate::engine::steps::council::review::{self, CriticReview};
use crate::model::topic::Spec;
use crate::util::text::{format_count, format_truncated_list, to_single_line};

/// Runs the critics, and also the judge if `expectations` is `Some`.
pub(super) async fn run_reviews(
    verification: Verification<'_>,
    expectations: Option<&ChangedExpectations>,
) -> Result<MilestoneVerdict, StepError> {
    let Verification { job, topic_state, changes, .. } = verification;
    // A cached verdict is valid only for the same spec, constraints and messages.
    let Spec { text, constraints, .. } = job.open_topic.resolve_spec(topic_state);
    let messages: String =
        topic_state.mailbox.iter_guidance().map(|message| &*message.text).collect();
    let review_context = text + &constraints.concat() + &messages;
    let digest = verification.compute_digest(&format!("critics{review_context}"));
    let judge_future = async {
        match expectations {
            Some(expectations) => {
                judge::find_milestone_gaps(verification, expectations, &review_context).await
            }
            None => Ok(ReplyOutcome::Valid(Vec::new())),
        }
    };
    let chunks = review::split_diff(job, topic_state, changes)?;
    if chunks.is_none() {
        let reason = "the diff exceeds the limit for review by critics (960 KiB)".to_owned();
        let request =
            ApprovalRequirement { key: "unreviewed", reason, paths: Vec::new(), rules: Vec::new() };
        let verdict = request.resolve_verdict(verification)?;
        if !verdict.is_pass() {
            return Ok(verdict);
        }
    }
    let chunks = chunks.unwrap_or_default();
    let (judge_result, critic_results) =
        tokio::join!(judge_future, review::run_critics(job, &chunks, &digest));
    let has_judge_gaps = matches!(&judge_result, Ok(ReplyOutcome::Valid(gaps)) if !gaps.is_empty());
    let judge_review = judge_result
        .map(|findings| CriticReview { critic: judge::JUDGE_NAME.to_owned(), findings });

    let mut reviewer_names = Vec::new();
    let mut gaps = Vec::new();
    let mut gap_list = String::new();
    let mut missing_verdict = None;
    let mut step_error = None;
    for review in [judge_review].into_iter().chain(critic_results?) {
        // An error from one reviewer, such as a rate limit, must not discard the findings of the
        // others.
        let Ok(CriticReview { critic, findings }) = review else {
            step_error = step_error.or(review.err());
            continue;
        };
        match findings {
            ReplyOutcome::Valid(reviewer_gaps) if reviewer_gaps.is_empty() => {}
            ReplyOutcome::Valid(reviewer_gaps) => {
                let label =
                    if critic == judge::JUDGE_NAME { String::new() } else { format!("{critic}: ") };
                gap_list.extend(reviewer_gaps.iter().map(|gap| format!("- {label}{gap}\n")));
                gaps.extend(reviewer_gaps);
                reviewer_names.push(critic);
            }
            ReplyOutcome::Invalid(problem) => {
                missing_verdict = missing_verdict
                    .or(Some(format!("{critic} returned no valid verdict: {problem}")))
            }
        }
    }
    if let Some(first) = gaps.first() {
        let diff = job.store().format_patch(changes, 1 << 20)?;
        lesson::record_lessons(
            job,
            gaps.iter().take(3).filter_map(|gap| lesson::build_gap_lesson(gap, changes, &diff)),
        )?;
        let problem = format!(
            "{} found {}: {}",
            format_truncated_list(reviewer_names, 4),
            format_count(gaps.len(), "gap"),
            to_single_line(first, 200)
        );
        return Ok(MilestoneVerdict::Rejected(Rejection::from_review(
            problem,
            gap_list.trim_end(),
            has_judge_gaps,
        )));
    }
    step_error.map_or(Ok(()), Err)?;
    Ok(missing_verdict.map_or(MilestoneVerdict::Pass, |problem| {
        MilestoneVerdict::Rejected(Rejection::new(problem, RepairAction::VerifyAgain))
    }))
}
