//! The lessons stored in a tree, as one context document each in the `lessons` directory.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::Result;
use bstr::ByteSlice as _;

use super::lesson::is_duplicate;
use super::paths::compile_valid_globs;
use crate::engine::runtime::Job;
use crate::git::{ObjectStore, TreeId};
use crate::knowledge::{Document, DocumentSection, LESSONS_DIR};
use crate::model::journal::{Lesson, LessonCause};
use crate::model::topic::TopicId;
use crate::util::blocking::run_blocking;
use crate::util::text::{Digest, SourceFile, slugify, to_single_line};

pub(super) const SUBDIRECTORY: &str = "lessons";
const TOPICS_SECTION_TITLE: &str = "Seen in";
const MAX_LISTED_TOPICS: usize = 10;

/// The title of the first section of a lesson file, which encodes its cause.
const CAUSE_HEADINGS: [(LessonCause, &str); 3] = [
    (LessonCause::Replan, "Why a plan was dropped"),
    (LessonCause::Spiral, "Why an agent was stopped"),
    (LessonCause::Gap, "What a review found"),
];
const RULE_HEADING: &str = "A rule that was broken";

pub struct LessonStore(Vec<Arc<StoredLesson>>);

pub struct StoredLesson {
    pub path: String,
    pub document: Document,
    pub lesson: Lesson,
    /// Whether it was created or modified after the tree was read.
    is_modified: bool,
}

/// Lessons sorted by descending occurrence count.
pub type LessonList = Vec<Arc<StoredLesson>>;

/// Loads the lessons on trunk and the unlanded lessons of other topics.
pub(super) fn load_lessons(job: &Job) -> Result<LessonList> {
    let mut lessons = LessonStore::load(job.store(), job.run_context.base.tree)?;
    for state in job.run_context.engine.journal.list_topics_with_notes()? {
        let author = state.version.as_ref().map(|version| &version.topic);
        if let Some(other_topic) = author.filter(|author| **author != job.topic().id) {
            state.notes.lessons.iter().for_each(|lesson| lessons.add(lesson, other_topic));
        }
    }
    lessons.0.sort_by_key(|lesson| Reverse(lesson.occurrence_count()));
    Ok(lessons.0)
}

impl LessonStore {
    /// Loads the lessons in `tree`. Malformed documents are skipped; search reports them with a
    /// line number.
    pub fn load(store: &ObjectStore, tree: TreeId) -> Result<Self> {
        run_blocking(|| {
            let mut lessons = Vec::new();
            for (name, entry) in store.list_directory(tree, LESSONS_DIR)? {
                let path = format!("{LESSONS_DIR}/{}", name.to_str_lossy());
                if entry.is_file()
                    && path.ends_with(".json")
                    && store.get_blob_size(entry.id)? <= SourceFile::MAX_BYTES as u64
                    && let Ok(document) = Document::parse(&path, &store.read_blob(entry.id)?)
                {
                    lessons.push(StoredLesson::new(path, document, false));
                }
            }
            Ok(Self(lessons))
        })
    }

    /// Iterates over the lessons that [`add`](Self::add) created or incremented.
    pub fn iter_modified(&self) -> impl Iterator<Item = &Arc<StoredLesson>> {
        self.0.iter().filter(|stored| stored.is_modified)
    }

    /// Adds `lesson`. A duplicate increments the count of the existing lesson, at most once per
    /// `topic`.
    pub fn add(&mut self, lesson: &Lesson, topic: &TopicId) {
        let (path, mut document) =
            match self.0.iter().position(|stored| is_duplicate(&stored.lesson, lesson)) {
                Some(index) => {
                    let old = self.0.remove(index);
                    (old.path.clone(), old.document.clone())
                }
                None => create_lesson_document(lesson),
            };
        document.paths = compile_valid_globs(lesson.paths.iter().chain(document.paths.patterns()));
        let topic_list = document
            .sections
            .extract_if(.., |section| section.title == TOPICS_SECTION_TITLE)
            .next();
        let topic_list = topic_list.map_or_default(|section| section.content);
        let mut topics: Vec<&str> = topic_list.lines().collect();
        if !topics.contains(&topic.as_str()) {
            topics.push(topic.as_str());
            document.count = Some(document.count.unwrap_or(1).saturating_add(1));
        }
        let content = topics[topics.len().saturating_sub(MAX_LISTED_TOPICS)..].join("\n");
        document.sections.push(DocumentSection { title: TOPICS_SECTION_TITLE.to_owned(), content });
        self.0.push(StoredLesson::new(path, document, true));
    }
}

fn create_lesson_document(Lesson { cause, text, paths }: &Lesson) -> (String, Document) {
    let heading =
        CAUSE_HEADINGS.iter().find(|(kind, _)| kind == cause).map(|(_, heading)| *heading);
    let (name, identity, rules) = match cause {
        LessonCause::Rule(id) => {
            (slugify(&format!("rule {id}")), Digest::from_parts([id]), vec![id.clone()])
        }
        _ => (slugify(text), Digest::from_parts([text].into_iter().chain(paths)), Vec::new()),
    };
    let section = DocumentSection {
        title: heading.unwrap_or(RULE_HEADING).to_owned(),
        content: text.clone(),
    };
    let document = Document {
        title: to_single_line(text, 72),
        cluster: Some(SUBDIRECTORY.to_owned()),
        sections: vec![section],
        rules,
        count: Some(0),
        ..Document::default()
    };
    (
        Document::id_to_path(&format!("{SUBDIRECTORY}/{name}-{}", &identity.as_short_hex()[..6])),
        document,
    )
}

impl StoredLesson {
    fn new(path: String, document: Document, is_modified: bool) -> Arc<Self> {
        let first_section = document.sections.first();
        let cause_from_heading = || {
            let heading = CAUSE_HEADINGS.iter().find(|(_, heading)| {
                first_section.is_some_and(|first_section| first_section.title == *heading)
            });
            heading.map_or(LessonCause::Gap, |(cause, _)| cause.clone())
        };
        let lesson = Lesson {
            cause: document
                .rules
                .first()
                .cloned()
                .map_or_else(cause_from_heading, LessonCause::Rule),
            text: to_single_line(
                first_section.map_or(&document.title, |section| &section.content),
                600,
            ),
            paths: document.paths.patterns().to_vec(),
        };
        Arc::new(Self { path, document, lesson, is_modified })
    }

    pub fn occurrence_count(&self) -> u32 {
        self.document.count.unwrap_or(1)
    }

    /// Formats the lesson as one line for an agent.
    pub fn format_line(&self) -> String {
        let Lesson { cause, text, paths } = &self.lesson;
        let kind = match cause {
            LessonCause::Replan => "A plan was dropped: ",
            LessonCause::Gap => "A review found: ",
            LessonCause::Rule(_) | LessonCause::Spiral => "",
        };
        let count_suffix = if self.occurrence_count() > 1 {
            format!(", in {} topics", self.occurrence_count())
        } else {
            String::new()
        };
        format!(
            "- {kind}{text} ({}{count_suffix})",
            to_single_line(&crate::util::text::format_truncated_list(paths, 3), 200)
        )
    }
}
