//! Runs one turn of the chat. Its messages, runs and cost are stored in a journal like a topic's.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::draft::DraftRequest;
use crate::engine::agent::{self, AgentIdentity, ReplyOutcome, prompt};
use crate::engine::backlog::Backlog;
use crate::engine::memory::RetrievalQuery;
use crate::engine::runtime::{Engine, Job, OpenTopic, StepError, TopicKind};
use crate::engine::workspace::WorktreePool;
use crate::model::journal::Event;
use crate::model::journal::messages::{Mailbox, Message, MessageEvent, Participant};
use crate::model::topic::TopicId;
use crate::policy::config::role::Role;
use crate::util::file_lock::FileLock;
use crate::util::text::{to_single_line, truncate_middle};

const READER_NAME: &str = "manager";
const MAX_LISTED_TOPICS: usize = 50;

#[derive(Deserialize, JsonSchema)]
struct ChatReply {
    /// For the director, in plain text.
    reply: String,
    #[serde(flatten)]
    draft_request: DraftRequest,
    /// Messages to the agents of open topics.
    #[serde(default)]
    say: Vec<TopicMessage>,
}

#[derive(Deserialize, JsonSchema)]
struct TopicMessage {
    topic: String,
    text: String,
}

pub fn has_unread_messages(engine: &Engine) -> Result<bool> {
    Ok(iter_unread_messages(&engine.journal.load_topic_state(&TopicId::for_chat())?.mailbox)
        .next()
        .is_some())
}

fn iter_unread_messages(mailbox: &Mailbox) -> impl Iterator<Item = &Message> {
    let messages = mailbox.iter_after(mailbox.get_cursor(READER_NAME)).map(|(_, message)| message);
    messages.filter(|message| message.to == Some(Participant::Manager))
}

/// Returns when all messages to the manager are answered, by this or another process. A message is
/// marked read atomically with its answer, so it is processed again after a crash.
pub async fn process_messages(
    engine: &Arc<Engine>,
    backlog: &Backlog,
    stop: &CancellationToken,
) -> Result<()> {
    let lock = engine.repo.state.get_chat_lock_path();
    let _lock_guard = stop
        .run_until_cancelled(FileLock::acquire(&lock, Duration::from_hours(24)))
        .await
        .transpose()?;
    while !stop.is_cancelled() && has_unread_messages(engine)? {
        let base = backlog
            .base
            .as_ref()
            .map_err(|problem| anyhow!("the manager cannot run: {problem}"))?;
        let open_topic = OpenTopic::create_synthetic(
            &engine.repo.store,
            TopicId::for_chat(),
            TopicKind::Chat,
            "# Chat",
        )?;
        let job = Job::new(engine, base, &Arc::new(open_topic), stop.child_token());
        match run_chat_turn(&job, backlog).await {
            Ok(()) | Err(StepError::Cancelled) => {}
            Err(error) => return Err(anyhow!("the manager run failed: {error}")),
        }
    }
    Ok(())
}

async fn run_chat_turn(job: &Job, backlog: &Backlog) -> Result<(), StepError> {
    let topic_state = job.load_topic_state()?;
    let roster = job.run_context.load_roster()?;
    let mailbox = &topic_state.mailbox;
    let new_text: String =
        iter_unread_messages(mailbox).map(|message| format!("{}\n", message.text)).collect();
    let mut unread_messages = mailbox
        .iter_after(mailbox.get_cursor(READER_NAME))
        .filter(|(_, message)| message.to == Some(Participant::Manager));
    let first_unread_number =
        unread_messages.next().map_or(0, |(sequence_number, _)| sequence_number);
    let format_messages = |is_new: bool| {
        let selected = mailbox.iter_after(0).filter(move |(sequence_number, _)| {
            (*sequence_number >= first_unread_number) == is_new
        });
        Value::from_iter(selected.map(|(_, message)| prompt::format_message(message)))
    };
    let fields = json!({
        "earlier": format_messages(false),
        "new": format_messages(true),
        "draft": mailbox.draft,
        "topics": format_open_topics(job, backlog)?,
        "team": roster.format_members(),
    });
    let prompt = prompt::render_with_knowledge(
        include_str!("chat.md"),
        RetrievalQuery::new(&new_text),
        job,
        &topic_state,
        fields,
    )
    .await?;
    let workspace =
        job.run_context.open_workspace(WorktreePool::Readers, job.run_context.base.commit).await?;
    let validate_reply = |ChatReply { reply, draft_request, say: topic_messages }| {
        let resolve_recipient =
            |topic_message: TopicMessage| match TopicId::from_reference(&topic_message.topic) {
                id if backlog.open_topics.contains_key(&id) => {
                    Ok((id, to_single_line(&topic_message.text, Message::MAX_AGENT_CHARS)))
                }
                id => Err(format!("`{id}` in `say` is not an open topic")),
            };
        let topic_messages = topic_messages
            .into_iter()
            .take(10)
            .map(resolve_recipient)
            .collect::<Result<Vec<_>, _>>()?;
        Ok((
            truncate_middle(reply.trim(), Message::MAX_DIRECTOR_CHARS),
            draft_request.build_draft(job, backlog, &roster)?,
            topic_messages,
        ))
    };
    let reply_outcome = agent::request_reply(
        job,
        &workspace,
        AgentIdentity::new(Role::Manager, "chat"),
        &prompt,
        validate_reply,
    )
    .await?;
    let (text, manager_draft, topic_messages) = match reply_outcome {
        ReplyOutcome::Valid(reply) => reply,
        ReplyOutcome::Invalid(problem) => (
            format!(
                "(The manager returned no valid reply in two attempts: {problem}. Send the message again to retry.)"
            ),
            None,
            Vec::new(),
        ),
    };

    // Only a message from the director allows the manager to answer a pending question or create a
    // draft.
    let is_from_director =
        iter_unread_messages(mailbox).any(|message| message.from == Participant::Director);
    for (id, text) in topic_messages {
        job.run_context.engine.journal.update(&id, |transaction| {
            transaction.send_message(Participant::Manager, &id, &text, is_from_director);
            anyhow::Ok(())
        })?;
        job.run_context.engine.wake_daemon();
    }
    let message = Message::new(Participant::Manager, Some(Participant::Director), text);
    let read_event =
        MessageEvent::Read { reader: READER_NAME.to_owned(), through: mailbox.sent_count };
    let events = [
        Some(read_event),
        Some(MessageEvent::Sent(message)),
        manager_draft.filter(|_| is_from_director).map(MessageEvent::Drafted),
    ];
    Ok(job
        .run_context
        .engine
        .journal
        .append(&TopicId::for_chat(), events.into_iter().flatten().map(Event::Message))?)
}

/// Returns one line for each open topic, with those that need a user action first.
fn format_open_topics(job: &Job, backlog: &Backlog) -> Result<Vec<String>> {
    let mut topics = Vec::new();
    for (id, entry) in &backlog.open_topics {
        let status =
            backlog.compute_status(id, &*job.run_context.engine.journal.load_topic_state(id)?);
        let details = entry.as_ref().map_or(String::new(), |open_topic| {
            format!(" \"{}\", priority {},", open_topic.topic.title, open_topic.topic.priority)
        });
        let next = status.next.map_or_default(|next| format!(" Next: {next}"));
        topics.push((
            status.state,
            format!(
                "`{id}`{details} is {}: {}.{next}",
                status.state,
                to_single_line(&status.reason, 900)
            ),
        ));
    }
    topics.sort();
    let omitted = topics
        .len()
        .checked_sub(MAX_LISTED_TOPICS + 1)
        .map(|omitted| format!("And {} more.", omitted + 1));
    Ok(topics.into_iter().take(MAX_LISTED_TOPICS).map(|(_, line)| line).chain(omitted).collect())
}
