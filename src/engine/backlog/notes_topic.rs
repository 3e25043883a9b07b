//! The generated topic that lands the notes of an abandoned topic. It uses the normal pipeline:
//! claim, checks, merge queue and push.

use anyhow::Result;
use serde_json::json;

use super::{Backlog, LocalTopicFile};
use crate::engine::runtime::{Engine, OrphanedNotes};
use crate::model::journal::{Event, Notes, SuspendReason, TopicState};
use crate::model::topic::TopicId;
use crate::util::text::Digest;

#[derive(Clone, Debug, PartialEq)]
pub struct NotesTopic {
    id: TopicId,
    pub(super) orphaned_notes: OrphanedNotes,
}

/// The action for the notes of a topic that will not land them itself.
enum NotesAction {
    /// Lands the notes with this generated topic.
    Land(NotesTopic),
    /// Appends `event` to the journal of `topic`, because its notes no longer need to land.
    Clear { topic: TopicId, event: Box<Event> },
}

impl Backlog {
    /// Returns the generated topics that must land the notes of abandoned ones. Writes to no journal.
    pub fn collect_notes_topics(&self, engine: &Engine) -> Result<Vec<NotesTopic>> {
        let notes_topics =
            self.list_notes_actions(engine)?.into_iter().filter_map(|action| match action {
                NotesAction::Land(notes_topic) => Some(notes_topic),
                NotesAction::Clear { .. } => None,
            });
        Ok(notes_topics.collect())
    }

    /// Clears from the journals the notes that have landed, or whose topic was finished elsewhere.
    pub fn clear_obsolete_notes(&self, engine: &Engine) -> Result<()> {
        for action in self.list_notes_actions(engine)? {
            if let NotesAction::Clear { topic, event } = action {
                engine.journal.append(&topic, [*event])?;
            }
        }
        Ok(())
    }

    fn list_notes_actions(&self, engine: &Engine) -> Result<Vec<NotesAction>> {
        let mut actions = Vec::new();
        for topic_state in engine.journal.list_topics_with_notes()? {
            // Notes of a local topic file never land on trunk.
            let trunk_version = topic_state.version.as_ref().filter(|version| !version.is_local);
            let Some(topic) = trunk_version.map(|version| &version.topic) else { continue };
            // A push in progress may already include the notes.
            let is_removed =
                !self.open_topics.contains_key(topic) && !topic_state.current.is_pushing;
            if is_removed && self.is_done(topic)? {
                actions.push(NotesAction::Clear {
                    topic: topic.clone(),
                    event: Box::new(Event::NotesDropped),
                });
                continue;
            }
            let notes = topic_state.notes.filter_durable_notes();
            if notes.is_empty() || !(is_removed || is_abandoned(&topic_state, &notes)) {
                continue;
            }
            let notes_topic = NotesTopic::new(topic, notes);
            actions.push(if self.is_done(&notes_topic.id)? {
                NotesAction::Clear {
                    topic: topic.clone(),
                    event: Box::new(Event::NotesTransferred { notes_topic: notes_topic.id }),
                }
            } else {
                NotesAction::Land(notes_topic)
            });
        }
        Ok(actions)
    }
}

fn is_abandoned(topic_state: &TopicState, durable_notes: &Notes) -> bool {
    match topic_state.suspend_reason {
        Some(SuspendReason::Cancelled) => true,
        // Lessons can still land after a retry. Research is expensive, so it lands immediately.
        Some(SuspendReason::Failed { .. }) => !durable_notes.documents.is_empty(),
        _ => false,
    }
}

impl NotesTopic {
    /// Derives the id from a digest of `notes`, so that identical notes land only once.
    fn new(topic: &TopicId, notes: Notes) -> Self {
        let content = json!([Vec::from_iter(notes.documents.values()), notes.lessons]);
        let digest = Digest::from_parts([content.to_string()]);
        let id =
            TopicId::from_reference(&format!("notes-of-{topic}-{}", &digest.as_short_hex()[..6]));
        Self { id, orphaned_notes: OrphanedNotes { source_topic: topic.clone(), notes } }
    }

    pub(super) fn to_topic_file(&self) -> LocalTopicFile {
        let id = &self.id;
        let source_topic = &self.orphaned_notes.source_topic;
        let text = format!(
            "---\ntodos: [{{id: keep, run: 'true'}}]\n---\n# Keep what {source_topic} has learned\n\n\
             orch wrote this topic when `{source_topic}` was abandoned, to land its research and lessons.\n"
        );
        LocalTopicFile { id: id.clone(), name: format!("{id}.md"), bytes: text.into() }
    }
}
