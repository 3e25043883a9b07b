//! Writes the notes of a topic into the tree that is about to land.
//!
//! That tree already includes every change ahead of it in the merge queue, so two topics that
//! increment the count of one lesson do so sequentially and never conflict.

use anyhow::Result;

use super::lesson_store::LessonStore;
use super::paths::{self, compile_valid_globs};
use super::persona;
use super::proposal::merge_documents;
use crate::engine::runtime::Job;
use crate::git::{TreeChange, TreeEntry, TreeId};
use crate::knowledge::Document;
use crate::model::journal::{DocumentKind, TopicState};
use crate::model::topic::{TodoAction, TopicId};
use crate::policy::{EditContent, Policy, ProposedEdit, Severity};
use crate::util::text::slugify;

/// A topic with a single todo and a diff smaller than this gets no documents that describe its
/// work.
const SMALL_DIFF_BYTES: usize = 2 << 10;

pub fn write_notes(job: &Job, state: &TopicState, tree: TreeId) -> Result<TreeId> {
    if state.notes.is_empty() {
        return Ok(tree);
    }
    let store = job.store();
    let changes = job.get_current_work(state).list_changes(job.store())?;
    let is_small = is_single_task_topic(state)
        && store.format_patch(&changes, 2 * SMALL_DIFF_BYTES)?.len() < SMALL_DIFF_BYTES;
    let mut notes = state.notes.clone();
    notes.documents.retain(|kind, _| !is_small || !kind.describes_change());
    let author = job.open_topic.get_notes_owner();

    let mut documents = Vec::new();
    for (kind, document) in notes.documents {
        let path = match &kind {
            DocumentKind::Memory(persona, page) => persona::get_page_path(persona, *page),
            _ => {
                Document::id_to_path(&format!("topics/{}/{kind}", get_topic_directory_name(author)))
            }
        };
        let existing =
            store.read_file(tree, &path)?.and_then(|bytes| Document::parse(&path, &bytes).ok());
        documents
            .push((path, fill_defaults(merge_documents(existing, document), &kind, job, &changes)));
    }
    let mut lesson_store = LessonStore::load(store, tree)?;
    notes.lessons.iter().for_each(|lesson| lesson_store.add(lesson, author));
    documents.extend(
        lesson_store.iter_modified().map(|lesson| (lesson.path.clone(), lesson.document.clone())),
    );

    let mut edits = Vec::new();
    for (path, document) in documents {
        // Do not overwrite a file that cannot be parsed: it may have a newer format, or be
        // handwritten with a syntax error.
        if let Some(Err(diagnostic)) =
            store.read_file(tree, &path)?.map(|bytes| Document::parse(&path, &bytes))
        {
            tracing::warn!(
                "{author}: cannot add the topic's notes to the invalid document {path}: {diagnostic}"
            );
            continue;
        }
        match find_violated_rule(job.policy(), &path, &document) {
            Some(rule) => tracing::warn!(
                "{author}: {path} is not written because it violates the rule `{rule}`"
            ),
            None => edits.push((
                path,
                Some(TreeEntry::from_blob(store.write_blob(document.to_json().as_bytes())?)),
            )),
        }
    }
    store.edit_tree(tree, edits)
}

fn is_single_task_topic(state: &TopicState) -> bool {
    let tasks = state.iter_todos().filter(|(todo, _)| matches!(todo.action, TodoAction::Task(_)));
    state.council.is_none() && state.landed.len() + state.plan.len() == 1 && tasks.count() <= 1
}

/// Returns a safe directory name for `topic`, whose id may be any string, including `.git`.
fn get_topic_directory_name(topic: &TopicId) -> String {
    Some(slugify(topic.as_str()))
        .filter(|slug_name| slug_name == topic.as_str())
        .unwrap_or_else(|| topic.to_storage_key())
}

/// Fills in the title, paths and cluster of `document` if the agent omitted them.
fn fill_defaults(
    mut document: Document,
    kind: &DocumentKind,
    job: &Job,
    changes: &[TreeChange],
) -> Document {
    if document.title.is_empty() {
        document.title = format!("{} ({kind})", job.topic().title);
    }
    if document.paths.is_empty() && kind.describes_change() {
        let existing_files =
            changes.iter().filter(|change| change.after.is_some()).take(paths::MAX_PATTERNS);
        document.paths = compile_valid_globs(
            &existing_files.map(|change| change.path.to_string()).collect::<Vec<_>>(),
        );
    }
    document.cluster = document.cluster.or_else(|| {
        let (directories, _) = document.paths.patterns().first()?.rsplit_once('/')?;
        let mut directories =
            directories.split('/').filter(|name| !["src", "lib", "**"].contains(name));
        directories.next().map(str::to_owned)
    });
    document
}

/// Returns the id of a rule that forbids the content of `document`. Rules also apply to
/// agent-written notes.
fn find_violated_rule(policy: &Policy, path: &str, document: &Document) -> Option<String> {
    // Check the raw text too: JSON escapes quotes and newlines, so a pattern could miss a secret.
    let sections =
        document.sections.iter().map(|section| format!("{}\n{}\n", section.title, section.content));
    let text = sections.collect::<String>() + &document.to_json();
    let content = EditContent::Text { before: &[], after: text.as_bytes() };
    let violations =
        policy.evaluate_edit(ProposedEdit { path: path.as_bytes(), content }, &Default::default());
    let denial = violations.into_iter().find(|violation| violation.severity == Severity::Denied);
    let find_redacting_rule = || {
        policy
            .rules
            .forbid
            .iter()
            .find(|rule| text.lines().any(|line| rule.redacts_line(line.as_bytes())))
    };
    denial
        .map(|violation| violation.rule)
        .or_else(|| find_redacting_rule().map(|rule| rule.id.to_string()))
}
