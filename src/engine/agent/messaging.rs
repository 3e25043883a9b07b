//! Sends and receives the messages of one run. The sender is derived from the run's socket, so an
//! agent cannot specify it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{AgentIdentity, generate_schema, prompt};
use crate::engine::runtime::Job;
use crate::model::journal::Event;
use crate::model::journal::messages::{
    Message, MessageEvent, Participant, TodoWait, WaitCondition,
};
use crate::model::topic::{Todo, TodoId, TopicId};
use crate::policy::config::role::Role;
use crate::util::text::{format_truncated_list, to_single_line};

/// Maximum number of messages and questions that one run may send.
const MAX_MESSAGES_PER_RUN: usize = 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SendToolArguments {
    /// The id of another todo of this milestone, `team` for all of them, `manager`, or `director`.
    to: String,
    text: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AskToolArguments {
    /// One self-contained question: state the decision to make and your proposed option.
    question: String,
}

/// Returns the reader name under which the message cursor of `todo` is stored.
pub fn format_reader_name(todo: &TodoId) -> String {
    format!("todo {todo}")
}

pub struct RunMessages<'a> {
    job: &'a Job,
    todo: Option<&'a Todo>,
    /// The reader name. `None` for the manager, which reads its messages between runs.
    reader: Option<String>,
    /// Number of the topic's messages delivered to this run.
    delivered_count: AtomicUsize,
    sent_count: AtomicUsize,
}

impl<'a> RunMessages<'a> {
    /// Marks the topic's first `delivered_count` messages as read, since the prompt includes them.
    pub fn open(
        job: &'a Job,
        identity: AgentIdentity<'_>,
        todo: Option<&'a Todo>,
        delivered_count: usize,
    ) -> Result<Self> {
        let reader = todo.map_or(identity.format_label(), |todo| format_reader_name(&todo.id));
        let reader = (identity.role != Role::Manager).then_some(reader);
        let run_messages = Self {
            job,
            todo,
            reader,
            delivered_count: delivered_count.into(),
            sent_count: 0.into(),
        };
        run_messages.mark_read(delivered_count)?;
        Ok(run_messages)
    }

    /// Returns the messages received since the previous call. If this run crashes, the next run's
    /// prompt includes them again.
    pub fn take_unread(&self) -> Result<Option<String>> {
        let state = self.job.load_topic_state()?;
        if self.reader.is_none() || state.mailbox.sent_count == self.delivered_count.load(Relaxed) {
            return Ok(None);
        }
        let messages =
            state.mailbox.iter_after(self.delivered_count.swap(state.mailbox.sent_count, Relaxed));
        let addressed_messages =
            messages.filter(|(_, message)| message.is_visible_to(self.todo.map(|todo| &todo.id)));
        let formatted_messages: Vec<String> =
            addressed_messages.map(|(_, message)| prompt::format_message(message)).collect();
        self.mark_read(state.mailbox.sent_count)?;
        Ok((!formatted_messages.is_empty())
            .then(|| format!("orch: you have mail.\n\n{}", formatted_messages.join("\n\n"))))
    }

    fn mark_read(&self, through: usize) -> Result<()> {
        match &self.reader {
            Some(reader) if self.job.load_topic_state()?.mailbox.get_cursor(reader) < through => {
                self.job.record_event(Event::Message(MessageEvent::Read {
                    reader: reader.clone(),
                    through,
                }))
            }
            _ => Ok(()),
        }
    }

    /// Returns the MCP definitions of the `send` and `ask` tools.
    pub fn build_tool_definitions() -> [Value; 2] {
        let tool = |name, description, schema| json!({"name": name, "description": description, "inputSchema": schema});
        [
            tool(
                "send",
                "Write to another todo's agent, the manager or the director. No answer is waited for.",
                generate_schema::<SendToolArguments>(),
            ),
            tool(
                "ask",
                "Ask what only the topic's author can decide. The manager answers if it can; otherwise the todo waits for the person.",
                generate_schema::<AskToolArguments>(),
            ),
        ]
    }

    /// Executes `tool`. Returns `None` if it is neither `send` nor `ask`.
    pub fn call_tool(&self, tool: &str, arguments: &Value) -> Option<Result<Value>> {
        let result = match tool {
            "send" => {
                SendToolArguments::deserialize(arguments).map(|message| self.send_message(&message))
            }
            "ask" => AskToolArguments::deserialize(arguments)
                .map(|question| self.submit_question(&question)),
            _ => return None,
        };
        Some(result.unwrap_or_else(|error| Err(error.into())).map(|text| json!({"result": text})))
    }

    fn send_message(&self, SendToolArguments { to, text }: &SendToolArguments) -> Result<String> {
        let (todo, text) = self.validate_outgoing(text)?;
        let topic = self.job.topic().id.clone();
        let state = self.job.load_topic_state()?;
        let recipient_todo =
            state.iter_todos().map(|(other, _)| &other.id).find(|id| id.to_string() == *to);
        let (journal, to) = match (&**to, recipient_todo) {
            ("director", _) => (TopicId::for_chat(), Some(Participant::Director)),
            ("manager", _) => (TopicId::for_chat(), Some(Participant::Manager)),
            (_, Some(other)) if state.get_todo_record(other).state.is_complete() => {
                bail!("todo `{other}` is finished and cannot receive messages")
            }
            (_, Some(other)) => (
                topic.clone(),
                Some(Participant::Agent { topic: topic.clone(), todo: other.clone() }),
            ),
            ("team", None) => (topic.clone(), None),
            _ => {
                let other_todos = format_truncated_list(
                    state.iter_todos().map(|(other, _)| &other.id).filter(|id| *id != todo),
                    20,
                );
                bail!(
                    "unknown recipient `{}`; expected team, manager, director or one of: {other_todos}",
                    to_single_line(to, 80)
                );
            }
        };
        let message = Message::new(Participant::Agent { topic, todo: todo.clone() }, to, text);
        self.job
            .run_context
            .engine
            .journal
            .append(&journal, [Event::Message(MessageEvent::Sent(message))])?;
        self.job.run_context.engine.wake_daemon();
        Ok("Sent. Go on with your todo; any reply reaches you as mail.".to_owned())
    }

    fn submit_question(&self, AskToolArguments { question }: &AskToolArguments) -> Result<String> {
        let (todo, question) = self.validate_outgoing(question)?;
        self.job.run_context.engine.journal.update(&self.job.topic().id, |transaction| {
            ensure!(
                !transaction.current.waits.contains_key(todo),
                "the previous question of todo `{todo}` is still pending; wait for its answer"
            );
            transaction.push(Event::Message(MessageEvent::WaitStarted(TodoWait {
                todo: todo.clone(),
                condition: WaitCondition::Manager { question },
            })));
            Ok(())
        })?;
        self.job.run_context.engine.wake_daemon();
        Ok("Asked. The answer reaches you with a later tool call, so do what does not depend on it. \
            If nothing is left, give your reply and stop: your edits are kept, and the todo goes on \
            when the answer is there."
            .to_owned())
    }

    fn validate_outgoing(&self, text: &str) -> Result<(&TodoId, String)> {
        let Some(todo) = self.todo else {
            bail!(
                "only a todo's agent can send messages; this run of `{}` has no todo",
                self.job.topic().id
            )
        };
        let limit = Message::MAX_AGENT_CHARS;
        ensure!(!text.trim().is_empty(), "the message text is empty");
        ensure!(
            text.chars().count() <= limit,
            "the message has {} characters, over the limit of {limit}; shorten it",
            text.chars().count()
        );
        ensure!(
            self.sent_count.fetch_add(1, Relaxed) < MAX_MESSAGES_PER_RUN,
            "one run may send at most {MAX_MESSAGES_PER_RUN} messages; include any further information in your reply"
        );
        Ok((&todo.id, text.trim().to_owned()))
    }
}
