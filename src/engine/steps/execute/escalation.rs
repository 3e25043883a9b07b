//! Nudges an agent that stalls or reports a blocker, then escalates to the director.
//!
//! The nudge count is folded from the journal, and only an answer or a retry resets it. Agent
//! activity does not reset it, because each nudge starts a new run.

use crate::model::journal::messages::{MessageEvent, TodoWait, WaitCondition};
use crate::model::journal::{Event, Transaction};
use crate::model::topic::Todo;
use crate::util::text::to_single_line;

pub const MAX_NUDGES: usize = 3;

pub enum NudgeReason {
    Stalled,
    /// Holds the agent's description of the blocker.
    Blocked(String),
}

pub fn nudge_or_escalate(transaction: &mut Transaction, todo: &Todo, nudge_reason: NudgeReason) {
    let (reason, question) = match nudge_reason {
        NudgeReason::Stalled => (
            "stopped responding".to_owned(),
            "Is the agent's provider available, and should the agent retry?".to_owned(),
        ),
        NudgeReason::Blocked(blocker) => {
            (format!("reported that it was blocked: {blocker}"), blocker)
        }
    };
    let event = if transaction.get_todo_record(&todo.id).nudges.len() < MAX_NUDGES {
        MessageEvent::Nudged { todo: todo.id.clone(), reason }
    } else {
        let task = to_single_line(&todo.action.to_string(), 120);
        let summary =
            format!("todo {} (\"{task}\") made no progress after {MAX_NUDGES} nudges", todo.id);
        MessageEvent::WaitStarted(TodoWait {
            todo: todo.id.clone(),
            condition: WaitCondition::Director { summary, question },
        })
    };
    transaction.push(Event::Message(event));
}
