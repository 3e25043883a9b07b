//! The director's conversation with the manager, and the manager's drafts.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::Control;
use super::messages::validate_message;
use crate::engine::steps::manager;
use crate::git::CommitId;
use crate::model::journal::Event;
use crate::model::journal::messages::{ManagerDraft, Message, MessageEvent, Participant};
use crate::model::topic::TopicId;
use crate::util::file_lock::FileLock;
use crate::util::text::{Digest, HintedError, to_single_line};

#[derive(Serialize)]
pub struct Conversation {
    /// The messages, oldest first.
    pub messages: Vec<ChatMessage>,
    /// The draft that awaits confirmation.
    pub draft: Option<ManagerDraft>,
    /// Whether the manager has unanswered messages.
    pub is_unanswered: bool,
}

#[derive(Serialize)]
pub struct ChatMessage {
    pub at: Timestamp,
    #[serde(flatten)]
    pub message: Message,
}

impl Control {
    pub fn load_conversation(&self) -> Result<Conversation> {
        let journal = &self.engine.journal;
        let mut messages = Vec::new();
        for record in journal.read_history(&TopicId::for_chat())? {
            messages.extend(record.events.into_iter().filter_map(|event| match event {
                Event::Message(MessageEvent::Sent(message)) => {
                    Some(ChatMessage { at: record.at, message })
                }
                _ => None,
            }));
        }
        let draft = journal.load_topic_state(&TopicId::for_chat())?.mailbox.draft.clone();
        Ok(Conversation {
            messages,
            draft,
            is_unanswered: manager::has_unread_messages(&self.engine)?,
        })
    }

    /// Sends `text` to the manager. A running daemon processes it; otherwise call
    /// [`wait_for_manager`](Self::wait_for_manager).
    pub fn send_to_manager(&self, text: &str) -> Result<()> {
        let message = Message::new(
            Participant::Director,
            Some(Participant::Manager),
            validate_message(text)?,
        );
        self.engine.journal.append(
            &TopicId::for_chat(),
            [Event::BudgetReset, Event::Message(MessageEvent::Sent(message))],
        )?;
        self.engine.wake_daemon();
        Ok(())
    }

    /// Waits until the manager has answered all its messages, in this process or another.
    pub async fn wait_for_manager(&self, cancel_token: &CancellationToken) -> Result<()> {
        manager::process_messages(&self.engine, &self.backlog, cancel_token).await
    }

    /// Commits the draft identified by `digest` to trunk.
    pub async fn confirm_draft(&self, digest: &Digest) -> Result<CommitId> {
        let _lock = FileLock::acquire(
            &self.engine.repo.state.get_draft_confirmation_lock_path(),
            std::time::Duration::from_mins(5),
        )
        .await?;
        let pending_draft = require_draft(
            self.engine.journal.load_topic_state(&TopicId::for_chat())?.mailbox.draft.as_ref(),
            digest,
        )?
        .clone();
        let commit = manager::commit_draft(&self.engine, &pending_draft).await?;
        // Ignore the error if a newer draft has replaced this one; that draft stays open.
        self.close_draft(digest, Some(commit)).ok();
        self.engine.wake_daemon();
        Ok(commit)
    }

    pub fn decline_draft(&self, digest: &Digest) -> Result<()> {
        self.close_draft(digest, None)
    }

    fn close_draft(&self, digest: &Digest, commit: Option<CommitId>) -> Result<()> {
        self.engine.journal.update(&TopicId::for_chat(), |transaction| {
            let title = require_draft(transaction.mailbox.draft.as_ref(), digest)?.title.clone();
            let text = match commit {
                Some(commit) => format!("Confirmed \"{title}\" as {}.", commit.to_short_hex()),
                None => format!("Discarded the draft \"{title}\"."),
            };
            transaction.push(Event::Message(MessageEvent::DraftClosed { commit }));
            // The message has no recipient, so it appears in the manager's next prompt without
            // triggering a run.
            transaction.push(Event::Message(MessageEvent::Sent(Message::new(
                Participant::Director,
                None,
                text,
            ))));
            Ok(())
        })
    }
}

fn require_draft<'a>(
    draft: Option<&'a ManagerDraft>,
    digest: &Digest,
) -> Result<&'a ManagerDraft, HintedError> {
    let hint = "`orch chat` shows the current draft, if any";
    draft.filter(|draft| draft.compute_digest() == *digest).ok_or_else(|| {
        HintedError::new(
            format!(
                "the requested draft is no longer open (digest {})",
                to_single_line(&digest.to_string(), 80)
            ),
            hint,
        )
    })
}
