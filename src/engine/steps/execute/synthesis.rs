//! Runs the synthesizer, which decides how a milestone continues after a todo fails or reports a
//! concern.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::MAX_ATTEMPTS;
use crate::engine::agent::{self, Prompt, ReplyOutcome, prompt};
use crate::engine::memory::lesson;
use crate::engine::runtime::{Job, StepError};
use crate::engine::workspace::{CommandFailure, WorktreePool};
use crate::model::journal::{Event, SynthesisVerdict, TodoOutcome, TodoState, TopicState};
use crate::policy::config::role::Role;
use crate::util::text::{split_words, to_single_line, truncate_middle};

const MAX_DIFF_BYTES: usize = 40 << 10;

#[derive(Deserialize, JsonSchema)]
struct SynthesizerReply {
    verdict: SynthesisVerdict,
    /// The reason, passed to the remaining todos, the planner or the user.
    reason: String,
    /// With `replan`: true if the previous plan was replaced for the same underlying reason.
    #[serde(default)]
    same_reason: bool,
}

pub async fn run_synthesizer(job: &Job) -> Result<(), StepError> {
    let topic_state = job.load_topic_state()?;
    let workspace = job
        .run_context
        .open_workspace(WorktreePool::Readers, job.get_current_work(&topic_state).commit)
        .await?;
    let reply_outcome = agent::request_reply(
        job,
        &workspace,
        Role::Synthesizer,
        &build_prompt(job, &topic_state)?,
        Ok,
    )
    .await?;
    // `Continue` is a safe default: attempts are limited and the milestone is still verified.
    let reply = match reply_outcome {
        ReplyOutcome::Valid(reply) => reply,
        ReplyOutcome::Invalid(problem) => {
            tracing::debug!("the synthesizer returned no valid verdict: {problem}");
            SynthesizerReply {
                verdict: SynthesisVerdict::Continue,
                reason: String::new(),
                same_reason: false,
            }
        }
    };
    let failure = find_failure_reason(&topic_state, &reply);
    let lesson = match reply.verdict {
        SynthesisVerdict::Replan => {
            lesson::build_replan_lesson(&reply.reason, &collect_affected_paths(job, &topic_state)?)
        }
        _ => None,
    };
    job.update_journal(|transaction| {
        transaction.push(Event::Synthesized {
            verdict: reply.verdict,
            reason: truncate_middle(&reply.reason, 4000),
        });
        lesson::add_lessons(transaction, lesson);
        failure.into_iter().for_each(|reason| transaction.push(Event::Failed { reason }));
        Ok(())
    })
}

/// Returns the `files` patterns of the todos that need synthesis, and the paths changed so far.
fn collect_affected_paths(job: &Job, topic_state: &TopicState) -> Result<Vec<String>> {
    let affected_todos =
        topic_state.iter_todos().filter(|(_, record)| record.state.needs_synthesis());
    let mut paths: Vec<String> =
        affected_todos.flat_map(|(todo, _)| todo.files.patterns()).cloned().collect();
    paths.extend(
        job.get_current_work(topic_state)
            .list_changes(job.store())?
            .iter()
            .map(|change| change.path.to_string()),
    );
    Ok(paths)
}

fn find_failure_reason(topic_state: &TopicState, reply: &SynthesizerReply) -> Option<String> {
    let reason = to_single_line(&reply.reason, 500);
    match reply.verdict {
        SynthesisVerdict::Failed => {
            Some(format!("the synthesizer marked the topic as failed: {reason}"))
        }
        SynthesisVerdict::Replan => get_last_replan_reason(topic_state)
            .filter(|last| reply.same_reason || split_words(last).eq(split_words(&reply.reason)))
            .map(|_| format!("two consecutive replans for the same reason: {reason}")),
        SynthesisVerdict::Continue => {
            topic_state.iter_todos().find_map(|(todo, record)| match &record.last_outcome {
                Some(TodoOutcome::Failed { reason, output })
                    if record.state == TodoState::Failed
                        && record.failure_count >= MAX_ATTEMPTS =>
                {
                    let last = CommandFailure {
                        output: output.clone(),
                        ..CommandFailure::new(reason.clone())
                    };
                    Some(format!(
                        "todo `{}` failed {MAX_ATTEMPTS} times; the last run {}",
                        todo.id,
                        last.format_summary()
                    ))
                }
                _ => None,
            })
        }
        SynthesisVerdict::Done => None,
    }
}

fn get_last_replan_reason(topic_state: &TopicState) -> Option<&str> {
    let last = topic_state.current.synthesis.as_ref();
    last.filter(|(verdict, _)| *verdict == SynthesisVerdict::Replan).map(|(_, reason)| &**reason)
}

fn build_prompt(job: &Job, topic_state: &TopicState) -> Result<Prompt> {
    let affected_todos = topic_state.iter_todos().filter_map(|(todo, record)| match (record.state, &record.last_outcome) {
        (TodoState::DoneWithConcerns, Some(TodoOutcome::Done(report))) => Some(json!({"id": todo.id, "concerns": report.concerns})),
        (TodoState::Failed, Some(TodoOutcome::Failed { reason, output })) => {
            Some(json!({"id": todo.id, "concerns": null, "reason": reason, "output": output, "failures": record.failure_count}))
        }
        _ => None,
    });
    let fields = json!({
        "setbacks": affected_todos.collect::<Vec<_>>(),
        "tries": MAX_ATTEMPTS,
        "diff": job.get_current_work(topic_state).format_patch(job.store(), MAX_DIFF_BYTES)?,
        "last_replan": get_last_replan_reason(topic_state),
    });
    prompt::render_prompt(include_str!("synthesizer.md"), job, topic_state, fields)
}
