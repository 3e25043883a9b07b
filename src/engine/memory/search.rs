//! Finds the documents related to a text, best match first. Lessons and persona memory are added to
//! prompts separately, and an index failure never fails a topic.

use anyhow::Result;
use serde_json::{Value, json};

use super::paths::compile_valid_globs;
use super::{lesson_store, persona};
use crate::engine::runtime::Job;
use crate::knowledge::{CONTEXT_DIR, Document, DocumentMetadata, FetchResponse, KnowledgeClient};
use crate::util::blocking::run_blocking;
use crate::util::glob::{Globs, is_within};

/// The subdirectories of the context directory that these searches exclude.
const EXCLUDED_DIRECTORIES: [&str; 2] = [lesson_store::SUBDIRECTORY, persona::SUBDIRECTORY];

/// A document returned by a search.
pub struct RelatedDocument {
    pub id: String,
    pub cluster: String,
    pub document: Document,
    is_stale: bool,
}

/// Searches the context documents and the repository's Markdown files.
pub async fn find_related_documents(job: &Job, text: &str, limit: usize) -> Vec<RelatedDocument> {
    unwrap_or_warn(job, search_documents(job, text, limit, |_| true).await)
}

/// Searches only the context documents whose `paths` satisfy `paths_filter`.
pub async fn find_context_documents(
    job: &Job,
    text: &str,
    limit: usize,
    paths_filter: impl Fn(&Globs) -> bool,
) -> Vec<RelatedDocument> {
    let predicate = |metadata: &DocumentMetadata| {
        metadata.file.ends_with(".json") && paths_filter(&metadata.paths)
    };
    match has_context_documents(job) {
        Ok(true) => unwrap_or_warn(job, search_documents(job, text, limit, predicate).await),
        result => unwrap_or_warn(job, result.map(|_| Vec::new())),
    }
}

/// Returns whether [`find_context_documents`] has anything to search. Avoids opening the knowledge
/// base, which lists all of trunk.
pub fn has_context_documents(job: &Job) -> Result<bool> {
    let entries = job.store().list_directory(job.run_context.base.tree, CONTEXT_DIR)?;
    Ok(entries
        .iter()
        .any(|(name, _)| !EXCLUDED_DIRECTORIES.iter().any(|directory| name == directory)))
}

fn unwrap_or_warn(job: &Job, result: Result<Vec<RelatedDocument>>) -> Vec<RelatedDocument> {
    result.unwrap_or_else(|error| {
        tracing::warn!("{}: continuing without the knowledge base: {error:#}", job.topic().id);
        Vec::new()
    })
}

async fn search_documents(
    job: &Job,
    text: &str,
    limit: usize,
    predicate: impl Fn(&DocumentMetadata) -> bool,
) -> Result<Vec<RelatedDocument>> {
    let excluded_directories =
        EXCLUDED_DIRECTORIES.map(|directory| format!("{CONTEXT_DIR}/{directory}"));
    let knowledge = run_blocking(|| {
        KnowledgeClient::open(&job.run_context.engine.repo, &job.run_context.base)
    })?
    .with_filter(|metadata| {
        !excluded_directories.iter().any(|directory| is_within(metadata.file.as_bytes(), directory))
            && predicate(metadata)
            && job.policy().is_readable_by_agents(&metadata.file)
    });
    let mut documents = Vec::new();
    for hit in knowledge.search(text, limit).await?.results {
        let FetchResponse { document: summary, mut sections, .. } =
            knowledge.fetch(&hit.document.id)?;
        // Put the matching section first, so that it survives truncation.
        sections.sort_by_key(|section| section.title != hit.section);
        let title = summary.title;
        let paths = compile_valid_globs(&summary.paths);
        let document = Document { title, sections, paths, ..Document::default() };
        documents.push(RelatedDocument {
            id: summary.id,
            cluster: summary.cluster,
            document,
            is_stale: summary.stale,
        });
    }
    Ok(documents)
}

impl RelatedDocument {
    pub fn format_text(&self, limit: usize) -> String {
        let sections = self.document.sections.iter();
        let body: String = sections
            .map(|section| format!("\n\n## {}\n\n{}", section.title, section.content.trim()))
            .collect();
        let text = format!("# {}{body}", self.document.title);
        if text.len() > limit {
            format!("{}\n[… the rest is left out …]", &text[..text.floor_char_boundary(limit)])
        } else {
            text
        }
    }

    /// Returns the value for a prompt template, with `text` as the document body.
    pub fn to_prompt_value(&self, text: &str) -> Value {
        json!({"id": self.id, "text": text, "stale": self.is_stale})
    }
}
