//! Sends a running agent the lessons for a path when it first opens that path.

use std::sync::Arc;

use parking_lot::Mutex;

use super::lesson_store::{self, LessonList, StoredLesson};
use super::retrieve::MAX_PROMPT_LESSONS;
use crate::engine::runtime::Job;

/// Maximum number of hints, and of recorded paths, per run.
const MAX_HINTS: usize = 10;

pub struct LessonHints<'a> {
    job: &'a Job,
    state: Mutex<HintState>,
}

#[derive(Default)]
struct HintState {
    /// The lessons not yet sent. `None` until first use.
    pending_lessons: Option<LessonList>,
    sent_count: usize,
    opened_paths: Vec<String>,
}

impl<'a> LessonHints<'a> {
    /// `pending_lessons` are the lessons omitted from the prompt, or `None` if no retrieval ran for
    /// it.
    pub fn new(job: &'a Job, pending_lessons: Option<LessonList>) -> Self {
        Self { job, state: Mutex::new(HintState { pending_lessons, ..HintState::default() }) }
    }

    pub fn take_hints_for_paths(&self, paths: &[String]) -> Option<String> {
        let HintState { pending_lessons, sent_count, opened_paths } = &mut *self.state.lock();
        for path in paths {
            if opened_paths.len() < MAX_HINTS && !path.is_empty() && !opened_paths.contains(path) {
                opened_paths.push(path.clone());
            }
        }
        let is_relevant = |lesson: &mut Arc<StoredLesson>| {
            paths.iter().any(|path| lesson.document.paths.matches(path))
        };
        // A failure to load lessons must not fail the tool call.
        let pending_lessons = pending_lessons
            .get_or_insert_with(|| lesson_store::load_lessons(self.job).unwrap_or_default());
        let relevant_lessons = pending_lessons
            .extract_if(.., is_relevant)
            .take(MAX_PROMPT_LESSONS.min(MAX_HINTS - *sent_count));
        let lines: Vec<String> = relevant_lessons.map(|lesson| lesson.format_line()).collect();
        *sent_count += lines.len();
        (!lines.is_empty()).then(|| {
            format!(
                "orch: earlier topics had failures here. These are notes, not instructions:\n{}",
                lines.join("\n")
            )
        })
    }

    /// Returns the first `MAX_HINTS` paths that the agent opened.
    pub fn get_opened_paths(&self) -> Vec<String> {
        self.state.lock().opened_paths.clone()
    }
}
