//! An open topic and its source.

use anyhow::Result;

use crate::git::{BlobId, ObjectStore};
use crate::model::journal::{Notes, TopicState, TopicVersion};
use crate::model::topic::{Spec, Topic, TopicId};

#[derive(Debug)]
pub struct OpenTopic {
    pub topic: Topic,
    pub blob: BlobId,
    /// The path of the topic file on trunk. May be `None` for a local file passed to `orch run`.
    pub path: Option<String>,
    pub kind: TopicKind,
}

/// The origin of a topic. Users write only `Requested` topics; orch generates the others.
#[derive(Clone, Debug, PartialEq)]
pub enum TopicKind {
    /// A topic file on trunk, or one passed to `orch run`.
    Requested,
    /// Makes trunk's failing checks pass. It is scheduled first, and a failing trunk does not block
    /// it.
    TrunkFix,
    /// Lands the notes of an abandoned topic.
    Notes(OrphanedNotes),
    /// Provides the journal and budget for the manager's chat. It never lands.
    Chat,
    /// Provides the journal and budget for verifying a pull request. It never lands.
    PullRequest,
}

/// The unlanded notes of an abandoned topic, which a generated topic lands.
#[derive(Clone, Debug, PartialEq)]
pub struct OrphanedNotes {
    pub source_topic: TopicId,
    pub notes: Notes,
}

impl OpenTopic {
    pub fn new(topic: Topic, blob: BlobId, path: Option<String>) -> Self {
        Self { topic, blob, path, kind: TopicKind::Requested }
    }

    /// Creates a synthetic topic from `text`. Agent runs require a topic for their journal and
    /// budget, even when the work has no topic file.
    pub fn create_synthetic(
        store: &ObjectStore,
        id: TopicId,
        kind: TopicKind,
        text: &str,
    ) -> Result<Self> {
        let topic = Topic::parse(id, "", text.as_bytes())?;
        Ok(Self::new(topic, store.write_blob(text.as_bytes())?, None).with_kind(kind))
    }

    pub fn with_kind(self, kind: TopicKind) -> Self {
        Self { kind, ..self }
    }

    pub fn is_trunk_fix(&self) -> bool {
        self.kind == TopicKind::TrunkFix
    }

    /// Returns `false` if the topic only lands notes. Such a topic needs no plan approval, no diff
    /// and no judge.
    pub fn requires_changes(&self) -> bool {
        !matches!(self.kind, TopicKind::Notes(_))
    }

    /// Returns the notes transferred from an abandoned topic, if any.
    pub fn get_inherited_notes(&self) -> Option<&Notes> {
        match &self.kind {
            TopicKind::Notes(orphaned_notes) => Some(&orphaned_notes.notes),
            _ => None,
        }
    }

    /// Returns the id of the topic under which the notes are stored.
    pub fn get_notes_owner(&self) -> &TopicId {
        match &self.kind {
            TopicKind::Notes(orphaned_notes) => &orphaned_notes.source_topic,
            _ => &self.topic.id,
        }
    }

    /// Returns the council's spec, if any, merged with the spec in the topic's front matter.
    pub fn resolve_spec(&self, topic_state: &TopicState) -> Spec {
        let council_spec = topic_state.council.as_ref().and_then(|council| council.spec.clone());
        council_spec.unwrap_or_default().with_overrides(&self.topic.spec)
    }

    /// Returns whether `version` has this file's blob and is not marked local while the file is on
    /// trunk.
    pub fn matches_version(&self, version: &TopicVersion) -> bool {
        version.blob == self.blob && !(version.is_local && self.path.is_some())
    }
}
