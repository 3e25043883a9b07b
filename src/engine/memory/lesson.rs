//! Creates lessons from failures and detects duplicate lessons.

use std::sync::LazyLock;

use regex::Regex;

use super::paths::{compile_valid_globs, mentions_path};
use crate::engine::runtime::{Job, StepError};
use crate::git::TreeChange;
use crate::model::journal::{Event, Lesson, LessonCause, Transaction};
use crate::model::topic::Todo;
use crate::policy::{Policy, Violation};
use crate::util::glob::Globs;
use crate::util::text::{compute_jaccard_similarity, to_single_line};

const MAX_TEXT_CHARS: usize = 400;
const MAX_LESSON_PATHS: usize = 8;
/// More lessons than this in one milestone indicate a problem specific to that topic.
const MAX_LESSONS_PER_MILESTONE: usize = 8;
/// Minimum word similarity at which two lesson texts are duplicates.
const DUPLICATE_SIMILARITY_THRESHOLD: f64 = 0.5;

/// Adds the `lessons` that the topic has not already recorded to `transaction`.
pub fn add_lessons(transaction: &mut Transaction, lessons: impl IntoIterator<Item = Lesson>) {
    for lesson in lessons {
        let existing = &transaction.notes.lessons;
        let covers = |old: &Lesson| {
            is_duplicate(old, &lesson) && lesson.paths.iter().all(|path| old.paths.contains(path))
        };
        if existing.len() < MAX_LESSONS_PER_MILESTONE && !existing.iter().any(covers) {
            transaction.push(Event::LessonRecorded { lesson });
        }
    }
}

/// Runs [`add_lessons`] in its own journal transaction.
pub fn record_lessons(
    job: &Job,
    lessons: impl IntoIterator<Item = Lesson>,
) -> Result<(), StepError> {
    job.update_journal(|transaction| {
        add_lessons(transaction, lessons);
        Ok(())
    })
}

pub(super) fn is_duplicate(first: &Lesson, second: &Lesson) -> bool {
    let paths_overlap =
        || compile_valid_globs(&first.paths).may_overlap(&compile_valid_globs(&second.paths));
    first.cause == second.cause
        && match first.cause {
            LessonCause::Rule(_) => true,
            LessonCause::Spiral => paths_overlap(),
            LessonCause::Replan | LessonCause::Gap => {
                compute_jaccard_similarity(&first.text, &second.text)
                    >= DUPLICATE_SIMILARITY_THRESHOLD
                    && paths_overlap()
            }
        }
}

/// Creates a lesson for the rule `id`, if the repository defines it. Uses only the text of the
/// rule, because the offending line may contain a secret.
pub fn build_rule_lesson(policy: &Policy, id: &str, paths: &[String]) -> Option<Lesson> {
    let rules = &policy.rules;
    let (rule_paths, advice): (&Globs, String) = if let Some(rule) =
        rules.forbid.iter().find(|rule| rule.id.as_str() == id)
    {
        (&rule.paths, rule.message.clone())
    } else if let Some(codegen) = policy.find_codegen_by_id(id) {
        let sources = codegen.sources.patterns().join(", ");
        (&codegen.outputs, format!("This is generated. Edit {sources}, and orch does the rest."))
    } else {
        let rule = rules.protect.iter().find(|rule| rule.id.as_str() == id)?;
        (&rule.paths, "Only a person may change this, unless the topic opens it.".to_owned())
    };
    let paths = paths.iter().filter(|path| rule_paths.matches(path)).cloned();
    build_lesson(
        LessonCause::Rule(id.to_owned()),
        &format!("An agent broke the rule `{id}` here. {advice}"),
        paths,
    )
}

pub fn build_violation_lessons(policy: &Policy, violations: &[Violation]) -> Vec<Lesson> {
    let lesson = |violation: &Violation| {
        build_rule_lesson(policy, &violation.rule, std::slice::from_ref(&violation.path))
    };
    violations.iter().take(MAX_LESSONS_PER_MILESTONE).filter_map(lesson).collect()
}

/// Creates a lesson from a spiral. `opened_paths` are the paths that the agent read.
pub fn build_spiral_lesson(todo: &Todo, opened_paths: &[String]) -> Option<Lesson> {
    let text = format!(
        "An agent was stopped here for searching on and on without an edit. Tasks in this area need \
         the exact places named. Its task was: {}",
        todo.action
    );
    let paths = if todo.files.is_empty() { opened_paths } else { todo.files.patterns() };
    build_lesson(LessonCause::Spiral, &text, paths.iter().cloned())
}

/// Creates a lesson from a replan. `paths` are those of the failed todos and the changed files.
pub fn build_replan_lesson(reason: &str, paths: &[String]) -> Option<Lesson> {
    build_lesson(LessonCause::Replan, reason, select_mentioned_paths(reason, paths))
}

/// Creates a lesson from a review gap. String literals added by `diff` are redacted, because the
/// gap may quote a secret that never lands.
pub fn build_gap_lesson(gap: &str, changes: &[TreeChange], diff: &str) -> Option<Lesson> {
    static STRING_LITERAL_REGEX: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""([^"\n]{6,})"|'([^'\n]{6,})'"#).expect("the string literal regex is valid")
    });
    let added_lines = diff.lines().filter(|line| line.starts_with('+'));
    let strings = added_lines
        .flat_map(|line| STRING_LITERAL_REGEX.captures_iter(line))
        .map(|captures| captures.extract::<1>().1[0]);
    let text = strings.fold(gap.to_owned(), |text, string| text.replace(string, "…"));
    let changed_paths: Vec<String> = changes.iter().map(|change| change.path.to_string()).collect();
    build_lesson(LessonCause::Gap, &text, select_mentioned_paths(gap, &changed_paths))
}

/// Returns the `paths` that `text` mentions, or all of them if it mentions none.
fn select_mentioned_paths(text: &str, paths: &[String]) -> Vec<String> {
    let mentioned_paths: Vec<String> =
        paths.iter().filter(|path| mentions_path(text, path)).cloned().collect();
    if mentioned_paths.is_empty() { paths.to_vec() } else { mentioned_paths }
}

/// Returns whether `word` resembles a key or password: long, with both letters and digits.
fn is_possible_secret(word: &str) -> bool {
    word.len() >= 10
        && word.contains(char::is_alphabetic)
        && word.contains(|c: char| c.is_ascii_digit())
}

/// Builds a lesson with possible secrets redacted. Returns `None` without `paths`, because such a
/// lesson would match every task.
fn build_lesson(
    cause: LessonCause,
    text: &str,
    paths: impl IntoIterator<Item = String>,
) -> Option<Lesson> {
    let paths: Vec<String> =
        paths.into_iter().filter(|path| path != "**").take(MAX_LESSON_PATHS).collect();
    let is_safe = |word: &str| {
        !is_possible_secret(word) || paths.iter().any(|path| mentions_path(word, path))
    };
    let words = text.split_whitespace().map(|word| match cause {
        LessonCause::Rule(_) => word,
        _ if is_safe(word) => word,
        _ => "…",
    });
    let text = to_single_line(&words.collect::<Vec<_>>().join(" "), MAX_TEXT_CHARS);
    (!paths.is_empty() && !text.is_empty()).then_some(Lesson { cause, text, paths })
}
