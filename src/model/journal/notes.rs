//! A topic's documents and lessons that have not yet landed in the knowledge base. A stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::knowledge::Document;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Notes {
    pub documents: BTreeMap<DocumentKind, Document>,
    pub lessons: Vec<Lesson>,
}

/// Identifies one of a topic's documents.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DocumentKind {
    /// The context collected for planning.
    Spec,
    /// The description of the implemented change.
    Feature,
    /// The judge's review.
    Review,
    /// One memory page of the persona with this id.
    Memory(String, PersonaMemoryPage),
    /// A researcher's answer, identified by its file name.
    #[serde(untagged)]
    Research(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PersonaMemoryPage {
    Summary,
    Notes,
    Journal,
    Feedback,
}

/// A recorded mistake, shown to agents that later work on `paths`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lesson {
    pub cause: LessonCause,
    pub text: String,
    pub paths: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LessonCause {
    Rule(String),
    Replan,
    Spiral,
    Gap,
}

impl Notes {
    pub fn is_empty(&self) -> bool {
        self.documents.is_empty() && self.lessons.is_empty()
    }

    /// Returns the notes that remain valid even if the topic never lands: research and lessons.
    pub fn filter_durable_notes(&self) -> Self {
        let mut notes = self.clone();
        notes.documents.retain(|kind, _| matches!(kind, DocumentKind::Research(_)));
        notes
    }
}

impl DocumentKind {
    /// Returns whether the document describes the topic's own change.
    pub fn describes_change(&self) -> bool {
        matches!(self, Self::Spec | Self::Feature | Self::Review)
    }
}

impl std::fmt::Display for DocumentKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Spec => "spec",
            Self::Feature => "feature",
            Self::Review => "review",
            Self::Memory(persona, page) => return write!(f, "{persona}/{page}"),
            Self::Research(name) => name,
        })
    }
}

impl std::fmt::Display for PersonaMemoryPage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Summary => "summary",
            Self::Notes => "notes",
            Self::Journal => "journal",
            Self::Feedback => "feedback",
        })
    }
}
