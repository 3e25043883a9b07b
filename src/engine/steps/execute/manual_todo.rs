//! Todos assigned to a user. Such a todo waits until a trunk commit references it or a user marks
//! it done.

use std::sync::Arc;

use anyhow::Result;

use crate::engine::runtime::{Engine, Job, OpenTopic, StepError};
use crate::git::{Commit, CommitId, ObjectStore};
use crate::model::journal::messages::{MessageEvent, TodoWait, WaitCondition};
use crate::model::journal::{Event, TodoOutcome, TodoReport, TopicState, Trailers, Transaction};
use crate::model::team::Person;
use crate::model::topic::TodoId;
use crate::util::text::to_single_line;

const MAX_COMMITS: usize = 2000;

pub(super) fn assign_to_person(job: &Job, todo: &TodoId, person: &Person) -> Result<(), StepError> {
    job.update_journal(|transaction| {
        let condition =
            WaitCondition::Person { name: person.name.clone(), since: job.run_context.base.commit };
        transaction.push(Event::Message(MessageEvent::WaitStarted(TodoWait {
            todo: todo.clone(),
            condition,
        })));
        // The commit may have landed before the todo became ready.
        if let Some(summary) = find_referencing_commit(
            job.store(),
            &job.open_topic,
            transaction,
            todo,
            job.run_context.base.commit,
            None,
        )? {
            mark_done(transaction, todo, &summary);
        }
        Ok(())
    })
}

/// Completes the manual todos that a commit up to `tip` references, and returns the updated topic
/// state.
pub fn complete_referenced_todos(
    Engine { repo, journal, .. }: &Engine,
    open_topic: &OpenTopic,
    topic_state: Arc<TopicState>,
    tip: CommitId,
) -> Result<Arc<TopicState>> {
    let mut latest_state = Arc::clone(&topic_state);
    for (todo, condition) in &topic_state.current.waits {
        if let WaitCondition::Person { since, .. } = condition
            && let Some(summary) = find_referencing_commit(
                &repo.store,
                open_topic,
                &topic_state,
                todo,
                tip,
                Some(*since),
            )?
        {
            journal.update(&open_topic.topic.id, |transaction| {
                mark_done(transaction, todo, &summary);
                anyhow::Ok(())
            })?;
            latest_state = journal.load_topic_state(&open_topic.topic.id)?;
        }
    }
    Ok(latest_state)
}

/// Completes `todo` if it is waiting for manual completion; otherwise does nothing.
pub fn mark_done(transaction: &mut Transaction, todo: &TodoId, summary: &str) {
    if let Some(WaitCondition::Person { name, .. }) = transaction.current.waits.get(todo) {
        let report = TodoReport {
            summary: to_single_line(&format!("{name}: {summary}"), 1000),
            ..TodoReport::default()
        };
        transaction.push(Event::TodoEnded {
            todo: todo.clone(),
            outcome: TodoOutcome::Done(report),
            snapshot: None,
        });
    }
}

/// Returns the subject of a commit whose message contains `topic/todo`. Searches trunk back to
/// `since` or to the commit that added the topic, including merged branches.
fn find_referencing_commit(
    store: &ObjectStore,
    open_topic: &OpenTopic,
    topic_state: &TopicState,
    todo: &TodoId,
    tip: CommitId,
    since: Option<CommitId>,
) -> Result<Option<String>> {
    let reference = format!("{}/{todo}", open_topic.topic.id);
    let report = |id: CommitId, commit: &Commit| {
        // Skip commits already used for a todo with the same id in an earlier milestone, and orch's
        // own commits, whose messages contain agent output.
        let is_already_used = topic_state.manual_todos.iter().any(|(completed_todo, report)| {
            completed_todo == todo && report.contains(&id.to_short_hex())
        });
        let is_match = !is_already_used
            && !Trailers::is_present_in_message(&commit.message)
            && contains_reference(&commit.message, &reference);
        is_match.then(|| {
            format!(
                "{} ({})",
                to_single_line(commit.message.lines().next().unwrap_or_default(), 200),
                id.to_short_hex()
            )
        })
    };
    for entry in store.walk_first_parents(tip).take(MAX_COMMITS) {
        let (id, commit) = entry?;
        let Some(&first_parent) = commit.parents.first() else { break };
        if !store.has_commit(first_parent)? {
            break;
        }
        let topic_existed = match &open_topic.path {
            Some(path) => store.find_entry(store.get_commit_tree(first_parent)?, path)?.is_some(),
            None => since.is_some(),
        };
        if Some(id) == since || !topic_existed {
            break;
        }
        if let Some(summary) = report(id, &commit) {
            return Ok(Some(summary));
        }
        for merged_parent in store.filter_existing_commits(&commit.parents[1..])? {
            let merge_base = store.find_merge_base(first_parent, merged_parent)?;
            let mut merged = store
                .walk_first_parents(merged_parent)
                .flatten()
                .take(MAX_COMMITS)
                .take_while(|(id, _)| Some(*id) != merge_base);
            if let Some(summary) = merged.find_map(|(id, commit)| report(id, &commit)) {
                return Ok(Some(summary));
            }
        }
    }
    Ok(None)
}

/// Returns whether `message` contains `reference` as a whole token: `t/logo` does not match
/// `t/logo-2`, `art/logo` or `t/logo.png`.
fn contains_reference(message: &str, reference: &str) -> bool {
    let is_name_char = |c: char| c.is_alphanumeric() || "-_/".contains(c);
    message.match_indices(reference).any(|(offset, _)| {
        let suffix = &message[offset + reference.len()..];
        !message[..offset].ends_with(is_name_char)
            && !suffix.trim_prefix('.').starts_with(is_name_char)
    })
}
