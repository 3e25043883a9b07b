//! A context document that an agent proposes in its reply.

use schemars::JsonSchema;
use serde::Deserialize;

use super::paths::compile_valid_globs;
use crate::knowledge::{Document, DocumentSection};
use crate::model::journal::{DocumentKind, Event, Transaction};
use crate::util::text::{to_single_line, truncate_middle};

const MAX_SECTIONS: usize = 12;
const MAX_SECTION_BYTES: usize = 4 << 10;
/// Large enough for the complete spec or constraints of a council.
const MAX_SPEC_SECTION_BYTES: usize = 64 << 10;

/// Information that a later agent needs and cannot derive from the code. Usually omitted.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DocumentProposal {
    /// The subject, in a few words.
    pub title: String,
    /// The area of the project: one or two words, consistent with other documents.
    pub cluster: String,
    pub sections: Vec<DocumentSection>,
    /// Globs of the files that it describes.
    pub paths: Vec<String>,
}

impl DocumentProposal {
    /// Merges this proposal into the pending document of type `kind` in `transaction`.
    pub fn apply(self, transaction: &mut Transaction, kind: DocumentKind) {
        let limit =
            if kind == DocumentKind::Spec { MAX_SPEC_SECTION_BYTES } else { MAX_SECTION_BYTES };
        let sections = self.sections.iter().filter(|section| !section.content.trim().is_empty());
        let sections = sections.map(|DocumentSection { title, content }| DocumentSection {
            title: to_single_line(title, 100),
            content: truncate_middle(content.trim(), limit),
        });
        let new = Document {
            title: to_single_line(&self.title, 100),
            cluster: Some(to_single_line(&self.cluster, 40)).filter(|cluster| !cluster.is_empty()),
            sections: sections.collect(),
            paths: compile_valid_globs(&self.paths),
            ..Document::default()
        };
        if !new.sections.is_empty() {
            let document = merge_documents(transaction.notes.documents.get(&kind).cloned(), new);
            transaction.push(Event::DocumentWritten { kind, document });
        }
    }
}

/// Merges `new` into `old`. A section replaces one with the same title, and the oldest sections
/// beyond `MAX_SECTIONS` are dropped.
pub(super) fn merge_documents(old: Option<Document>, new: Document) -> Document {
    let mut document = old.unwrap_or_default();
    let is_replaced = |old: &DocumentSection| new.sections.iter().any(|new| new.title == old.title);
    document.sections.retain(|section| !is_replaced(section));
    document.sections.extend(new.sections);
    document.sections.drain(..document.sections.len().saturating_sub(MAX_SECTIONS));
    if document.title.is_empty() {
        document.title = new.title;
    }
    document.cluster = document.cluster.or(new.cluster);
    document.paths =
        compile_valid_globs(new.paths.patterns().iter().chain(document.paths.patterns()));
    document
}
