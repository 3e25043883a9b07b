//! Retrieves a bounded number of lessons and documents that are relevant to one agent run.

use anyhow::Result;
use serde_json::{Value, json};

use super::lesson_store::{self, LessonList};
use super::paths::mentions_path;
use super::search::find_context_documents;
use crate::engine::runtime::Job;
use crate::util::glob::Globs;
use crate::util::text::{extract_path_candidates, split_words};

pub(super) const MAX_PROMPT_LESSONS: usize = 5;
const MAX_PROMPT_DOCUMENTS: usize = 3;
const MAX_DOCUMENT_BYTES: usize = 6 << 10;

/// The task text and the files of an agent run.
#[derive(Clone, Copy)]
pub struct RetrievalQuery<'a> {
    text: &'a str,
    /// `None` if the files are not yet known.
    files: Option<&'a Globs>,
}

pub struct RetrievedKnowledge {
    /// The value of the `knowledge` prompt field.
    pub prompt_value: Value,
    /// The lessons that `prompt_value` omits.
    pub omitted_lessons: LessonList,
}

pub async fn retrieve_knowledge(
    job: &Job,
    query: RetrievalQuery<'_>,
) -> Result<RetrievedKnowledge> {
    let mut omitted_lessons = lesson_store::load_lessons(job)?;
    let selected_lessons = omitted_lessons
        .extract_if(.., |lesson| query.matches_paths(&lesson.document.paths))
        .take(MAX_PROMPT_LESSONS);
    let lessons: Vec<String> = selected_lessons.map(|lesson| lesson.format_line()).collect();

    // Search only context documents: an agent can find the repository's Markdown itself, but would
    // miss these.
    let is_relevant = |paths: &Globs| {
        paths.is_empty() || query.files.is_none_or(|files| files.may_overlap(paths))
    };
    let related = find_context_documents(job, query.text, MAX_PROMPT_DOCUMENTS, is_relevant).await;
    let documents = related
        .iter()
        .map(|related| related.to_prompt_value(&related.format_text(MAX_DOCUMENT_BYTES)));
    let prompt_value = json!({"lessons": lessons, "documents": Value::from_iter(documents)});
    Ok(RetrievedKnowledge { prompt_value, omitted_lessons })
}

impl<'a> RetrievalQuery<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, files: None }
    }

    pub fn with_files(self, files: &'a Globs) -> Self {
        Self { files: Some(files).filter(|files| !files.is_empty()), ..self }
    }

    fn matches_paths(&self, paths: &Globs) -> bool {
        if let Some(files) = self.files {
            return files.may_overlap(paths);
        }
        // Also match the file stem and its plural: "duel" or "duels" for `sim/duel.sh`.
        let mentions_stem = |path: &str| {
            let stem = std::path::Path::new(path).file_stem().and_then(|stem| stem.to_str());
            let stem = stem.filter(|stem| {
                stem.len() > 3 && !["main", "index", "test", "tests"].contains(stem)
            });
            stem.is_some_and(|stem| {
                split_words(self.text).any(|word| {
                    [&*word, word.trim_end_matches('s')].contains(&&*stem.to_lowercase())
                })
            })
        };
        extract_path_candidates(self.text).any(|word| paths.matches(word))
            || paths
                .patterns()
                .iter()
                .any(|path| mentions_path(self.text, path) || mentions_stem(path))
    }
}
