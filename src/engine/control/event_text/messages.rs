//! Formats message events as text.

use super::{EventLevel, EventLine};
use crate::engine::steps::execute::MAX_NUDGES;
use crate::model::journal::TopicState;
use crate::model::journal::messages::{Message, MessageEvent, TodoWait, WaitCondition};
use crate::model::topic::TopicId;
use crate::util::text::to_single_line;

pub fn format_message_event(
    id: &TopicId,
    event: &MessageEvent,
    previous_state: &TopicState,
) -> Option<EventLine> {
    let mut details = Vec::new();
    let (level, text) = match event {
        MessageEvent::Sent(Message { from, to, text, .. }) => {
            details.push(textwrap::fill(text, 96));
            let to = to.as_ref().map_or_default(|to| format!(" to {to}"));
            (EventLevel::Info, format!("{from} says{to}:"))
        }
        MessageEvent::Read { reader, .. } => {
            (EventLevel::Verbose, format!("messages delivered to: {reader}"))
        }
        MessageEvent::WaitStarted(TodoWait {
            todo,
            condition: WaitCondition::Manager { question },
        }) => (EventLevel::Info, format!("todo {todo} asks: {question}")),
        MessageEvent::WaitStarted(TodoWait { todo, condition }) => {
            let (reason, next) = condition.format_user_action(id, todo)?;
            details.push(format!("next: {next}"));
            (EventLevel::Warning, format!("waiting for a person: {reason}"))
        }
        MessageEvent::WaitResolved { .. } | MessageEvent::DraftClosed { .. } => return None,
        MessageEvent::Nudged { todo, reason } => {
            let number = previous_state.get_todo_record(todo).nudges.len() + 1;
            (
                EventLevel::Warning,
                format!("nudge {number} of {MAX_NUDGES} for todo {todo}, which {reason}"),
            )
        }
        MessageEvent::Drafted(draft) => {
            details.push("next: orch chat".to_owned());
            (EventLevel::Warning, format!("the manager has drafted: {}", draft.title))
        }
    };
    Some(EventLine { level, text: to_single_line(&text, 600), details })
}
