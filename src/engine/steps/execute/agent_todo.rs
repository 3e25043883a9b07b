//! Runs an agent on a todo and converts its reply to a `TodoOutcome`.

use super::escalation::{NudgeReason, nudge_or_escalate};
use super::prompt::{self, TodoReply};
use super::to_failed_outcome;
use crate::engine::agent::{self, AgentIdentity, AgentResponse};
use crate::engine::runtime::{Job, StepError};
use crate::engine::workspace::Workspace;
use crate::model::journal::messages::{MessageEvent, Participant, TodoWait, WaitCondition};
use crate::model::journal::{DocumentKind, Event, TodoOutcome, Transaction};
use crate::model::team::Persona;
use crate::model::topic::Todo;
use crate::policy::config::role::Role;

/// The edits are merged and the todo runs again without consuming an attempt.
const UNFINISHED: TodoOutcome = TodoOutcome::Interrupted { merged: true };

pub async fn run_agent_todo(
    job: &Job,
    workspace: &Workspace,
    todo: &Todo,
    persona: Option<&Persona>,
) -> Result<TodoOutcome, StepError> {
    let prompt = prompt::build_prompt(job, todo, persona).await?;
    let identity =
        AgentIdentity { persona: persona.map(|persona| &*persona.id), ..Role::Todo.into() };
    match agent::run_agent::<TodoReply>(job, workspace, identity, Some(todo), &prompt).await? {
        AgentResponse::Reply(reply) => job.update_journal(|transaction| {
            process_reply(job, transaction, todo, persona, TodoReply::from(&reply))
        }),
        AgentResponse::Stalled => job.update_journal(|transaction| {
            nudge_or_escalate(transaction, todo, NudgeReason::Stalled);
            Ok(UNFINISHED)
        }),
        // A failure on a full disk is not attributed to the todo.
        AgentResponse::Failed(failure) => {
            Ok(job.run_context.require_free_space().map(|()| to_failed_outcome(failure))?)
        }
        AgentResponse::OutOfBudget { .. } => Ok(UNFINISHED),
    }
}

fn process_reply(
    job: &Job,
    transaction: &mut Transaction,
    todo: &Todo,
    persona: Option<&Persona>,
    reply: TodoReply,
) -> Result<TodoOutcome, StepError> {
    let TodoReply { report, blocked, question, context, memory } = reply;
    context.unwrap_or_default().apply(transaction, DocumentKind::Feature);
    // Messages and answers that arrived after the agent's last tool call require another run.
    let mut unread_messages = transaction.mailbox.iter_after(
        transaction.mailbox.get_cursor(&agent::messaging::format_reader_name(&todo.id)),
    );
    let has_unread_messages = unread_messages.any(|(_, message)| {
        (message.from == Participant::Director || message.in_reply_to.is_some())
            && message.is_addressed_to(&todo.id)
    });
    drop(unread_messages);
    if has_unread_messages || transaction.current.waits.contains_key(&todo.id) {
        return Ok(UNFINISHED);
    }
    if let Some(question) = question {
        transaction.push(Event::Message(MessageEvent::WaitStarted(TodoWait {
            todo: todo.id.clone(),
            condition: WaitCondition::Manager { question },
        })));
        return Ok(UNFINISHED);
    }
    if let Some(reason) = blocked {
        nudge_or_escalate(transaction, todo, NudgeReason::Blocked(reason));
        return Ok(UNFINISHED);
    }
    if let Some(persona) = persona {
        let team = job.run_context.load_roster()?.personas;
        let source_label = format!("{}/{}", job.topic().id, todo.id);
        memory.unwrap_or_default().apply(
            transaction,
            persona,
            &team,
            &source_label,
            &report.summary,
        );
    }
    Ok(TodoOutcome::Done(report))
}
