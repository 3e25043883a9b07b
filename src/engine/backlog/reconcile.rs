//! Reconciles the journal's landed milestones with trunk, which is the source of truth.

use std::sync::Arc;

use anyhow::Result;
use bstr::ByteSlice as _;

use crate::engine::runtime::{Engine, OpenTopic};
use crate::git::{Commit, CommitId, ObjectStore, TreeId};
use crate::model::journal::{Event, LandedMilestone, TopicState, Trailers, Transaction};
use crate::model::topic::{self, TOPICS_DIR, Topic, TopicId};

/// Records the current milestone as landed if one of its unconfirmed commits is an ancestor of
/// `tip`.
pub fn confirm_landing(engine: &Engine, topic: &TopicId, tip: CommitId) -> Result<()> {
    let store = &engine.repo.store;
    // The common case needs no lock.
    if find_unrecorded_landing(store, topic, &*engine.journal.load_topic_state(topic)?, tip)?
        .is_none()
    {
        return Ok(());
    }
    engine.journal.update(topic, |transaction| {
        if let Some(event) = find_unrecorded_landing(store, topic, transaction, tip)? {
            transaction.push(event);
        }
        Ok(())
    })
}

/// The state of a topic, including a landing that trunk has and its journal lacks.
pub struct ReconciledTopicState {
    pub topic_state: Arc<TopicState>,
    /// Whether [`confirm_landing`] has an event to write.
    pub is_journal_behind: bool,
}

/// Returns the state that [`confirm_landing`] would produce, without writing to the journal.
pub fn load_reconciled_state(
    engine: &Engine,
    topic: &TopicId,
    tip: CommitId,
) -> Result<ReconciledTopicState> {
    let mut topic_state = engine.journal.load_topic_state(topic)?;
    let landing = find_unrecorded_landing(&engine.repo.store, topic, &topic_state, tip)?;
    if let Some(event) = &landing {
        Arc::make_mut(&mut topic_state).apply(event);
    }
    Ok(ReconciledTopicState { topic_state, is_journal_behind: landing.is_some() })
}

/// Returns the event for a landing that is in the history of `tip` and not in `topic_state`.
fn find_unrecorded_landing(
    store: &ObjectStore,
    topic: &TopicId,
    topic_state: &TopicState,
    tip: CommitId,
) -> Result<Option<Event>> {
    if topic_state.branch.pull_request.is_some() {
        return find_unrecorded_merge(store, topic, topic_state, tip);
    }
    for &commit in &topic_state.current.unconfirmed_commits {
        if store.is_reachable_from(tip, commit)? {
            let title = get_commit_subject(&store.read_commit(commit)?);
            return Ok(Some(Event::Landed {
                landed: LandedMilestone { title, commit: Some(commit) },
            }));
        }
    }
    Ok(None)
}

/// Detects the merge of a pull request by the move of the topic's file to `done/` on trunk. Squash
/// and rebase merges create new commits, so only that move is common to every merge method.
fn find_unrecorded_merge(
    store: &ObjectStore,
    topic: &TopicId,
    topic_state: &TopicState,
    tip: CommitId,
) -> Result<Option<Event>> {
    let Some(work) = topic_state.branch.work.filter(|_| !topic_state.finished) else {
        return Ok(None);
    };
    let find_topic_files = |tree: TreeId| {
        let mut names = store.list_directory(tree, TOPICS_DIR)?.into_iter().map(|(name, _)| name);
        let is_open =
            names.any(|name| TopicId::from_file_name(&name.to_str_lossy()).as_ref() == Some(topic));
        anyhow::Ok((is_open, store.find_entry(tree, topic.to_done_path())?))
    };
    let base_files = find_topic_files(store.get_commit_tree(work.base)?)?;
    let mut merge_commit = None;
    for entry in store.walk_first_parents(tip) {
        let (id, commit) = entry?;
        match find_topic_files(commit.tree)? {
            current_files @ (false, Some(_)) if current_files != base_files => {
                merge_commit = Some(id)
            }
            _ => break,
        }
    }
    merge_commit.map(|merge| build_merge_event(store, topic_state, merge)).transpose()
}

/// Builds the `Merged` event. A milestone whose commit is not an ancestor of `merge` is attributed
/// to `merge`.
pub fn build_merge_event(
    store: &ObjectStore,
    topic_state: &TopicState,
    merge: CommitId,
) -> Result<Event> {
    let mut landed: Vec<LandedMilestone> = topic_state.landed.clone();
    for commit in landed.iter_mut().filter_map(|landed| landed.commit.as_mut()) {
        if !store.is_reachable_from(merge, *commit)? {
            *commit = merge;
        }
    }
    Ok(Event::Merged { landed })
}

/// Records `Opened` for this version of the topic file, unless the journal already has it.
pub fn record_topic_version(open_topic: &OpenTopic, transaction: &mut Transaction) {
    if !transaction.version.as_ref().is_some_and(|version| open_topic.matches_version(version)) {
        let Topic { id, title, .. } = &open_topic.topic;
        let intent_digest = open_topic.topic.compute_intent_digest();
        transaction.push(Event::Opened {
            topic: id.clone(),
            title: title.clone(),
            blob: open_topic.blob,
            intent_digest,
            is_local: open_topic.path.is_none(),
        });
    }
}

/// Records external changes to a topic on trunk: another worker's milestones, a revert or a
/// force-push. `reconciled_at` is a trunk commit with which the journal is known to be consistent.
pub fn reconcile_with_trunk(
    store: &ObjectStore,
    tip: CommitId,
    reconciled_at: Option<CommitId>,
    open_topic: &OpenTopic,
    transaction: &mut Transaction,
) -> Result<()> {
    // Milestones on a pull request branch are not expected to be on trunk.
    if transaction.finished || transaction.branch.tip.is_some() {
        return Ok(());
    }
    if open_topic.path.is_none() && transaction.rollback.has_occurred {
        let landed = find_local_topic_milestones(store, tip, reconciled_at, open_topic)?;
        if landed.len() > transaction.landed.iter().filter_map(|landed| landed.commit).count() {
            transaction.push(Event::FoundOnTrunk { landed });
        }
        return Ok(());
    }
    let Some(TrunkHistory { landed, is_reverted }) =
        TrunkHistory::load(store, tip, reconciled_at, open_topic)?
    else {
        return Ok(());
    };

    // Compare counts instead of ids, because a rebase changes commit ids without losing milestones.
    let journaled: Vec<CommitId> =
        transaction.landed.iter().filter_map(|landed| landed.commit).collect();
    if is_reverted && !transaction.is_retry_requested {
        transaction.push(Event::FinishedEarlier);
    } else if landed.len() > journaled.len() {
        transaction.push(Event::FoundOnTrunk { landed });
    } else if landed.len() < journaled.len()
        && !store.is_reachable_from(tip, journaled[journaled.len() - 1])?
    {
        // The remaining plan depends on the missing milestone, and only a user can decide whether
        // its removal was intended.
        let reason = "trunk was rewritten and no longer contains a landed milestone; a retry replans the remaining work";
        transaction.push(Event::FoundOnTrunk { landed });
        transaction.push(Event::Failed { reason: reason.to_owned() });
    }
    Ok(())
}

/// Returns the landed milestones of a topic that has no file on trunk to delimit its history. The
/// result is empty if the latest one precedes `reconciled_at` or belongs to another version.
fn find_local_topic_milestones(
    store: &ObjectStore,
    tip: CommitId,
    reconciled_at: Option<CommitId>,
    open_topic: &OpenTopic,
) -> Result<Vec<LandedMilestone>> {
    let mut landed = Vec::new();
    for entry in store.walk_first_parents(tip) {
        let (id, commit) = entry?;
        if landed.is_empty() && Some(id) == reconciled_at {
            break;
        }
        let trailers = Trailers::parse(&commit.message);
        let Some(trailers) = trailers.filter(|trailers| trailers.topic == open_topic.topic.id)
        else {
            continue;
        };
        if landed.is_empty() && trailers.blob != open_topic.blob {
            break;
        }
        landed.insert(0, LandedMilestone { title: get_commit_subject(&commit), commit: Some(id) });
        if trailers.milestone == 1 {
            break;
        }
    }
    Ok(landed)
}

/// Returns whether a topic with identical text was finished on trunk and its file was then
/// restored.
pub fn is_reverted(store: &ObjectStore, tip: CommitId, open_topic: &OpenTopic) -> Result<bool> {
    Ok(TrunkHistory::load(store, tip, None, open_topic)?.is_some_and(|history| history.is_reverted))
}

/// A topic's history on trunk since the commit that added its file.
struct TrunkHistory {
    landed: Vec<LandedMilestone>,
    is_reverted: bool,
}

impl TrunkHistory {
    /// Returns `None` if the topic is not on trunk or has no milestone commit after
    /// `reconciled_at`.
    fn load(
        store: &ObjectStore,
        tip: CommitId,
        reconciled_at: Option<CommitId>,
        open_topic: &OpenTopic,
    ) -> Result<Option<Self>> {
        let Some(path) = &open_topic.path else { return Ok(None) };
        let mut landed = Vec::new();
        let mut is_reverted = false;
        for entry in store.walk_first_parents(tip) {
            let (id, commit) = entry?;
            if Some(id) == reconciled_at && landed.is_empty() {
                return Ok(None);
            }
            if store.find_entry(commit.tree, path)?.is_none() {
                let archived_text =
                    store.read_file(commit.tree, &open_topic.topic.id.to_done_path())?;
                is_reverted = landed.is_empty()
                    && archived_text.is_some_and(|archived_text| {
                        topic::is_archived_copy(&open_topic.topic.source.text, &archived_text)
                    });
                break;
            }
            if Trailers::parse(&commit.message)
                .is_some_and(|trailers| trailers.topic == open_topic.topic.id)
            {
                landed.insert(
                    0,
                    LandedMilestone { title: get_commit_subject(&commit), commit: Some(id) },
                );
            }
        }
        Ok(Some(Self { landed, is_reverted }))
    }
}

pub fn get_commit_subject(commit: &Commit) -> String {
    commit.message.lines().next().unwrap_or_default().to_owned()
}
