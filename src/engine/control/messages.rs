//! Sends the director's messages to a topic's agents, and completes manual todos.

use anyhow::{Result, bail};

use super::{Control, TopicCommandOutcome};
use crate::engine::backlog::{TopicPhase, reconcile};
use crate::engine::steps::execute;
use crate::model::journal::messages::{Message, Participant, WaitCondition};
use crate::model::journal::{ApprovalSubject, Event, Transaction};
use crate::model::topic::TopicId;
use crate::util::text::{Digest, HintedError, format_truncated_list};

/// How the director's message to a topic is interpreted.
#[derive(Clone, PartialEq, Eq)]
pub enum MessageIntent {
    /// An answer if an agent's question is open, otherwise a comment.
    Auto,
    Comment,
    /// An answer that applies only to the question with this digest.
    Answer(Digest),
}

/// How a message to a topic is delivered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MessageDelivery {
    /// The message answers the question that the topic was waiting on.
    Answer,
    /// A running agent receives the message with its next tool call.
    NextCall,
    NextPrompt,
}

impl Control {
    /// Sends `text` to the agents of the topic `id`, unless it is done.
    pub async fn send_to_topic(
        &self,
        id: &TopicId,
        text: &str,
        intent: MessageIntent,
    ) -> Result<TopicCommandOutcome<MessageDelivery>> {
        let text = validate_message(text)?;
        self.claims.require_writable_journal(id)?;
        self.update_topic(id, |transaction| {
            let state = self.backlog.compute_status(id, transaction).state;
            if state == TopicPhase::Done {
                return Ok(TopicCommandOutcome::NotApplicable(state));
            }
            self.backlog.get_valid_topic(id).into_iter().for_each(|open| reconcile::record_topic_version(open, transaction));
            let open = transaction.find_pending_question().and_then(|(todo, condition)| condition.compute_question_digest(todo));
            if matches!(&intent, MessageIntent::Answer(expected_digest) if Some(expected_digest) != open.as_ref()) {
                bail!(HintedError::new(format!("the question of topic `{id}` is no longer open"), "reload the topic"));
            }
            let is_answer = transaction.send_message(Participant::Director, id, text, intent != MessageIntent::Comment);
            // Only `approve` overrides a council. A message from the director restarts its debate.
            let restarts_council = state == TopicPhase::Waiting
                && transaction.pending_approval.as_ref().is_some_and(|approval| approval.subject == ApprovalSubject::Council);
            if restarts_council {
                transaction.push(Event::Retried);
            }
            Ok(TopicCommandOutcome::Applied(if is_answer || restarts_council {
                MessageDelivery::Answer
            } else if !transaction.active_runs.is_empty() && self.engine.is_daemon_running() {
                MessageDelivery::NextCall
            } else {
                MessageDelivery::NextPrompt
            }))
        })
        .await
    }

    /// Marks a manual todo as done. `todo` may be `None` if only one is waiting.
    pub async fn mark_todo_done(
        &self,
        id: &TopicId,
        todo: Option<&str>,
        note: Option<&str>,
    ) -> Result<()> {
        self.claims.require_writable_journal(id)?;
        self.update_topic(id, |transaction: &mut Transaction| {
            let manual_waits = transaction
                .current
                .waits
                .iter()
                .filter(|(_, condition)| matches!(condition, WaitCondition::Person { .. }));
            let waiting_todos: Vec<_> = manual_waits.map(|(todo, _)| todo.clone()).collect();
            let matching_todos: Vec<_> = waiting_todos
                .iter()
                .filter(|id| todo.is_none_or(|name| id.to_string() == name))
                .collect();
            match (&matching_todos[..], waiting_todos.is_empty()) {
                ([todo_id], _) => {
                    execute::mark_done(transaction, todo_id, note.unwrap_or("marked it as done"))
                }
                (_, true) => bail!(HintedError::new(
                    format!("no todo of `{id}` is waiting for a user"),
                    "`orch status` shows the topic's current state"
                )),
                (_, false) => bail!(HintedError::new(
                    format!("cannot determine which waiting todo of `{id}` to mark as done"),
                    format!("specify one of: {}", format_truncated_list(&waiting_todos, 20))
                )),
            }
            Ok(())
        })
        .await
    }
}

pub(super) fn validate_message(text: &str) -> Result<&str, HintedError> {
    match (text.trim(), Message::MAX_DIRECTOR_CHARS) {
        ("", _) => Err(HintedError::new("the message is empty", "provide the message text")),
        (text, limit) if text.chars().count() > limit => Err(HintedError::new(
            format!(
                "the message is over {limit} characters (actual length: {})",
                text.chars().count()
            ),
            "shorten it, or commit it as a file and refer to its path",
        )),
        (text, _) => Ok(text),
    }
}
