//! The memory of a persona: four size-limited context documents that are included in its prompts.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::DocumentProposal;
use crate::engine::runtime::Job;
use crate::knowledge::{Document, DocumentSection};
use crate::model::journal::{DocumentKind, PersonaMemoryPage, Transaction};
use crate::model::team::Persona;
use crate::util::text::{to_single_line, truncate_middle};

pub(super) const SUBDIRECTORY: &str = "team";
const MAX_ENTRY_CHARS: usize = 400;
const MAX_SUMMARY_CHARS: usize = 2000;
const MAX_PAGE_BYTES: usize = 6 << 10;

/// An update to your memory. Only for a todo that is done as a persona.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MemoryUpdate {
    /// A one-paragraph summary of your knowledge of this project. It replaces your previous
    /// summary.
    summary: String,
    /// Notes to save for later todos, one sentence each.
    notes: Vec<String>,
    /// Feedback for other personas about their work.
    feedback: Vec<Feedback>,
}

#[derive(Deserialize, JsonSchema)]
struct Feedback {
    /// The id of the recipient persona.
    to: String,
    text: String,
}

impl MemoryUpdate {
    /// Adds this update to `transaction`. `todo_ref` is `topic/todo`, and `work_summary` describes
    /// what `persona` did.
    pub fn apply(
        self,
        transaction: &mut Transaction,
        persona: &Persona,
        team: &[Persona],
        todo_ref: &str,
        work_summary: &str,
    ) {
        write_memory_section(
            transaction,
            &persona.id,
            PersonaMemoryPage::Journal,
            todo_ref,
            &to_single_line(work_summary, MAX_ENTRY_CHARS),
        );
        write_memory_section(
            transaction,
            &persona.id,
            PersonaMemoryPage::Summary,
            "Summary",
            &to_single_line(&self.summary, MAX_SUMMARY_CHARS),
        );
        for note in self.notes.iter().take(5) {
            write_memory_section(
                transaction,
                &persona.id,
                PersonaMemoryPage::Notes,
                &to_single_line(note, 60),
                &to_single_line(note, MAX_ENTRY_CHARS),
            );
        }
        for Feedback { to, text } in self.feedback.iter().take(3) {
            if let Some(teammate) =
                Persona::find_by_mention(team, to).filter(|other| other.id != persona.id)
            {
                record_feedback(transaction, persona, &teammate.id, todo_ref, text);
            }
        }
    }
}

pub fn record_feedback(
    transaction: &mut Transaction,
    from: &Persona,
    to: &str,
    todo_ref: &str,
    text: &str,
) {
    write_memory_section(
        transaction,
        to,
        PersonaMemoryPage::Feedback,
        &format!("{} on {todo_ref}", from.name),
        &to_single_line(text, MAX_ENTRY_CHARS),
    );
}

fn write_memory_section(
    transaction: &mut Transaction,
    persona: &str,
    page: PersonaMemoryPage,
    title: &str,
    content: &str,
) {
    let proposal = DocumentProposal {
        title: format!("The {page} of {persona}"),
        cluster: SUBDIRECTORY.to_owned(),
        sections: vec![DocumentSection { title: title.to_owned(), content: content.to_owned() }],
        paths: Vec::new(),
    };
    proposal.apply(transaction, DocumentKind::Memory(persona.to_owned(), page));
}

pub(super) fn get_page_path(persona: &str, page: PersonaMemoryPage) -> String {
    Document::id_to_path(&format!("{SUBDIRECTORY}/{persona}/{page}"))
}

/// Loads the value of the `memory` prompt field for `persona`.
pub fn load_memory(job: &Job, persona: &Persona) -> Result<Value> {
    let mut pages = Vec::new();
    for page in [
        PersonaMemoryPage::Summary,
        PersonaMemoryPage::Notes,
        PersonaMemoryPage::Journal,
        PersonaMemoryPage::Feedback,
    ] {
        let path = get_page_path(&persona.id, page);
        let stored = job.store().read_file(job.run_context.base.tree, &path)?;
        if let Some(document) = stored.and_then(|bytes| Document::parse(&path, &bytes).ok()) {
            let entry = |DocumentSection { title, content }: &DocumentSection| match page {
                PersonaMemoryPage::Summary | PersonaMemoryPage::Notes => format!("- {content}\n"),
                PersonaMemoryPage::Journal | PersonaMemoryPage::Feedback => {
                    format!("- {title}: {content}\n")
                }
            };
            let text: String = document.sections.iter().map(entry).collect();
            pages.push(json!({"page": page, "text": truncate_middle(&text, MAX_PAGE_BYTES)}));
        }
    }
    Ok(pages.into())
}
