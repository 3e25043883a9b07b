//! Messages, questions and manager drafts, stored as events in the journal of a topic or of the
//! chat. A stored format. The engine sets each message's sender, so a sender cannot be spoofed.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::git::{BlobId, CommitId};
use crate::model::topic::{TodoId, TopicId};
use crate::util::text::Digest;

/// The number of messages retained from the director, from the manager, and from agents to each
/// recipient. Older messages remain in the journal but are omitted from prompts.
const MAX_MESSAGES_PER_GROUP: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "post", rename_all = "snake_case")]
pub enum MessageEvent {
    Sent(Message),
    /// The first `through` messages were delivered to `reader`.
    Read {
        reader: String,
        through: usize,
    },
    /// Suspends the todo until `WaitResolved`. Replaces any previous wait of the same todo.
    #[serde(rename = "raised")]
    WaitStarted(TodoWait),
    #[serde(rename = "settled")]
    WaitResolved {
        todo: TodoId,
    },
    Nudged {
        todo: TodoId,
        reason: String,
    },
    /// Replaces the previous draft.
    Drafted(ManagerDraft),
    /// `commit` is `None` if the draft was declined.
    DraftClosed {
        commit: Option<CommitId>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub from: Participant,
    /// `None` broadcasts to all agents of the topic.
    pub to: Option<Participant>,
    pub text: String,
    /// The question that this message answers. It is agent output and is never attributed to the
    /// sender.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "answers")]
    pub in_reply_to: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Participant {
    Director,
    Manager,
    Agent { topic: TopicId, todo: TodoId },
}

/// A suspended todo and the condition that resumes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TodoWait {
    pub todo: TodoId,
    #[serde(flatten)]
    pub condition: WaitCondition,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "for", rename_all = "snake_case")]
pub enum WaitCondition {
    Manager {
        question: String,
    },
    Director {
        summary: String,
        question: String,
    },
    /// The todo is assigned to the user `name`. No commit up to `since` references it.
    Person {
        name: String,
        since: CommitId,
    },
}

/// A commit proposed by the manager.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManagerDraft {
    pub title: String,
    pub files: Vec<DraftFile>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DraftFile {
    pub path: String,
    /// The blob at `path` on trunk when the draft was created.
    pub replaces: Option<BlobId>,
    pub text: String,
}

#[derive(Clone, Debug, Default)]
pub struct Mailbox {
    /// The retained messages, each with its 1-based sequence number.
    recent_messages: VecDeque<(usize, Message)>,
    /// The total number of messages sent.
    pub sent_count: usize,
    cursors: BTreeMap<String, usize>,
    pub draft: Option<ManagerDraft>,
}

impl Mailbox {
    /// Returns the messages after the first `read_count`, each with its 1-based sequence number.
    pub fn iter_after(
        &self,
        read_count: usize,
    ) -> impl DoubleEndedIterator<Item = (usize, &Message)> {
        self.recent_messages
            .iter()
            .filter(move |(sequence_number, _)| *sequence_number > read_count)
            .map(|(sequence_number, message)| (*sequence_number, message))
    }

    pub fn get_cursor(&self, reader: &str) -> usize {
        self.cursors.get(reader).copied().unwrap_or(0)
    }

    /// Returns the director's messages that have not been delivered to any agent.
    pub fn iter_undelivered_messages(&self) -> impl Iterator<Item = &Message> {
        let messages = self.iter_after(self.cursors.values().copied().max().unwrap_or(0));
        messages.map(|(_, message)| message).filter(|message| message.from == Participant::Director)
    }

    /// Returns the messages from the director and the manager, which apply to the whole topic.
    pub fn iter_guidance(&self) -> impl Iterator<Item = &Message> {
        self.iter_after(0).map(|(_, message)| message).filter(|message| !message.is_from_agent())
    }

    pub(super) fn apply(&mut self, event: MessageEvent) {
        match event {
            MessageEvent::Sent(message) => {
                self.sent_count += 1;
                // Evict only within the same group, so that one sender cannot evict another group's
                // messages.
                let is_same_group = |(_, existing): &(usize, Message)| {
                    if message.is_from_agent() {
                        existing.is_from_agent() && existing.to == message.to
                    } else {
                        existing.from == message.from
                    }
                };
                if self.recent_messages.iter().filter(|existing| is_same_group(existing)).count()
                    == MAX_MESSAGES_PER_GROUP
                {
                    self.recent_messages
                        .iter()
                        .position(is_same_group)
                        .and_then(|oldest| self.recent_messages.remove(oldest));
                }
                self.recent_messages.push_back((self.sent_count, message));
            }
            MessageEvent::Read { reader, through } => drop(self.cursors.insert(reader, through)),
            MessageEvent::Drafted(draft) => self.draft = Some(draft),
            MessageEvent::DraftClosed { .. } => self.draft = None,
            MessageEvent::WaitStarted(_)
            | MessageEvent::WaitResolved { .. }
            | MessageEvent::Nudged { .. } => {}
        }
    }
}

impl Message {
    /// The length limit of chat messages and of messages from the director to a topic.
    pub const MAX_DIRECTOR_CHARS: usize = 8000;
    /// The length limit of messages from an agent, and from the manager to an agent.
    pub const MAX_AGENT_CHARS: usize = 2000;

    pub fn new(from: Participant, to: Option<Participant>, text: impl Into<String>) -> Self {
        Self { from, to, text: text.into(), in_reply_to: None }
    }

    pub fn is_from_agent(&self) -> bool {
        matches!(self.from, Participant::Agent { .. })
    }

    pub fn is_addressed_to(&self, todo: &TodoId) -> bool {
        self.to.as_ref().is_none_or(
            |to| matches!(to, Participant::Agent { todo: recipient, .. } if recipient == todo),
        )
    }

    /// Returns whether the message is visible to the agent of `todo`, or to other roles if `todo`
    /// is `None`.
    pub fn is_visible_to(&self, todo: Option<&TodoId>) -> bool {
        match (&self.from, todo) {
            (Participant::Agent { todo: sender, .. }, Some(todo)) => {
                sender != todo && self.is_addressed_to(todo)
            }
            (Participant::Agent { .. }, None) => false,
            _ => true,
        }
    }
}

impl std::fmt::Display for Participant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Director => f.write_str("the director"),
            Self::Manager => f.write_str("the manager"),
            Self::Agent { topic, todo } => write!(f, "the agent of {topic}/{todo}"),
        }
    }
}

impl WaitCondition {
    /// Returns the digest that an answer must match, or `None` if this is not a question for the
    /// director.
    pub fn compute_question_digest(&self, todo: &TodoId) -> Option<Digest> {
        let Self::Director { question, .. } = self else { return None };
        Some(Digest::from_parts([&todo.to_string(), question]))
    }

    /// Returns the status message and the command that resolves the wait, or `None` if no user
    /// action is needed yet.
    pub fn format_user_action(&self, topic: &TopicId, todo: &TodoId) -> Option<(String, String)> {
        match self {
            Self::Manager { .. } => None,
            Self::Director { summary, question } => Some((
                format!(
                    "{summary}{} Question: {question}",
                    if summary.ends_with(['.', '?', '!']) { "" } else { "." }
                ),
                format!("{} ANSWER", topic.format_command("say")),
            )),
            Self::Person { name, .. } => Some((
                format!(
                    "todo {todo} is assigned to {name}; a commit on trunk with `{topic}/{todo}` in its message completes it"
                ),
                format!(
                    "{} {}",
                    topic.format_command("done"),
                    crate::util::text::quote_shell_word(&todo.to_string())
                ),
            )),
        }
    }
}

impl ManagerDraft {
    /// Returns the digest that a confirmation must match.
    pub fn compute_digest(&self) -> Digest {
        Digest::from_parts(self.files.iter().flat_map(|file| [&file.path, &file.text]))
    }
}
