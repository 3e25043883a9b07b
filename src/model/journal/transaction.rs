//! A pending batch of events for a topic's journal.

use std::sync::Arc;

use super::messages::{Message, MessageEvent, Participant, WaitCondition};
use super::{Event, TopicState};
use crate::model::topic::{TodoId, TopicId};

/// Uncommitted events. Dereferences to the [`TopicState`] with those events applied.
pub struct Transaction {
    pub(super) topic_state: Arc<TopicState>,
    pub(super) events: Vec<Event>,
}

impl Transaction {
    pub fn push(&mut self, event: Event) {
        Arc::make_mut(&mut self.topic_state).apply(&event);
        self.events.push(event);
    }

    /// Sends `text` to the topic's agents. If `may_answer` is set and a question for the director
    /// is pending, sends it as the answer to that question. Returns whether a question was
    /// answered.
    pub fn send_message(
        &mut self,
        from: Participant,
        topic: &TopicId,
        text: &str,
        may_answer: bool,
    ) -> bool {
        let asking_todo =
            self.find_pending_question().filter(|_| may_answer).map(|(todo, _)| todo.clone());
        match &asking_todo {
            Some(todo) => self.answer_question(from, topic, todo, text),
            None => self.push(Event::Message(MessageEvent::Sent(Message::new(from, None, text)))),
        }
        asking_todo.is_some()
    }

    /// Sends `answer` to the pending question of `todo`. The message includes the question, because
    /// a different agent run may read it.
    pub fn answer_question(
        &mut self,
        from: Participant,
        topic: &TopicId,
        todo: &TodoId,
        answer: &str,
    ) {
        let (Some(WaitCondition::Manager { question })
        | Some(WaitCondition::Director { question, .. })) = self.current.waits.get(todo)
        else {
            return;
        };
        let to = Some(Participant::Agent { topic: topic.clone(), todo: todo.clone() });
        let message =
            Message { in_reply_to: Some(question.clone()), ..Message::new(from, to, answer) };
        self.push(Event::Message(MessageEvent::Sent(message)));
        self.push(Event::Message(MessageEvent::WaitResolved { todo: todo.clone() }));
    }
}

impl std::ops::Deref for Transaction {
    type Target = TopicState;

    fn deref(&self) -> &TopicState {
        &self.topic_state
    }
}
