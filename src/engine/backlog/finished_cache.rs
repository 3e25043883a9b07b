//! Caches the cost and milestones of finished topics in one file, so that listing thousands is
//! fast. The file can be rebuilt from the journals and trunk.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Backlog;
use super::reconcile::{self, ReconciledTopicState};
use crate::engine::runtime::Engine;
use crate::git::{CommitId, ObjectStore};
use crate::model::journal::{Cost, LandedMilestone, Trailers};
use crate::model::topic::{TOPICS_DIR, TopicId};
use crate::util::fs::{load_json, save_json};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FinishedTopicSummary {
    pub cost: Cost,
    pub milestones: Vec<LandedMilestone>,
}

#[derive(Serialize, Deserialize)]
struct FinishedTopicCache {
    tip: CommitId,
    topics: BTreeMap<TopicId, FinishedTopicSummary>,
}

struct FinishedTopics {
    summaries: BTreeMap<TopicId, FinishedTopicSummary>,
    /// The topics whose last landing is on trunk but not in their journal.
    unconfirmed: Vec<TopicId>,
}

impl Backlog {
    /// Returns the summary of each finished topic. Writes to no journal.
    pub fn load_finished_summaries(
        &self,
        engine: &Engine,
    ) -> Result<BTreeMap<TopicId, FinishedTopicSummary>> {
        Ok(self.load_finished_topics(engine)?.summaries)
    }

    /// Records each landing of a finished topic that its journal lacks, and refreshes the cache.
    pub fn confirm_finished_topics(&self, engine: &Engine) -> Result<()> {
        let unconfirmed = self.load_finished_topics(engine)?.unconfirmed;
        for id in &unconfirmed {
            reconcile::confirm_landing(engine, id, self.tip)?;
        }
        if !unconfirmed.is_empty() {
            self.load_finished_topics(engine)?;
        }
        Ok(())
    }

    fn load_finished_topics(&self, engine: &Engine) -> Result<FinishedTopics> {
        let mut unconfirmed = Vec::new();
        let store = &engine.repo.store;
        let file = engine.repo.state.get_finished_cache_path();
        let mut cached_summaries = match load_json::<FinishedTopicCache>(&file) {
            Some(cache) if cache.tip == self.tip => {
                return Ok(FinishedTopics { summaries: cache.topics, unconfirmed });
            }
            Some(cache) => filter_valid_summaries(store, cache, self.tip)?,
            None => BTreeMap::new(),
        };
        let mut topics = BTreeMap::new();
        let mut unjournaled = BTreeMap::new();
        for id in self.list_done_ids()?.into_iter().filter(|id| !self.open_topics.contains_key(id))
        {
            if let Some(summary) = cached_summaries.remove(&id) {
                topics.insert(id, summary);
                continue;
            }
            if engine.journal.find_head(&id)?.is_none() {
                unjournaled.insert(id, FinishedTopicSummary::default());
                continue;
            }
            let ReconciledTopicState { topic_state, is_journal_behind } =
                reconcile::load_reconciled_state(engine, &id, self.tip)?;
            if is_journal_behind {
                unconfirmed.push(id.clone());
            }
            let mut summary =
                FinishedTopicSummary { cost: topic_state.cost, milestones: Vec::new() };
            if topic_state.finished {
                summary.milestones.clone_from(&topic_state.landed);
                topics.insert(id, summary);
            } else {
                unjournaled.insert(id, summary);
            }
        }
        collect_trunk_milestones(store, self.tip, &mut unjournaled)?;
        topics.append(&mut unjournaled);
        let cache = FinishedTopicCache { tip: self.tip, topics };
        // A cached topic is not examined again, so an unconfirmed one would never be confirmed.
        if unconfirmed.is_empty() {
            // A full disk must not make the query fail.
            save_json(&file, &cache).ok();
        }
        Ok(FinishedTopics { summaries: cache.topics, unconfirmed })
    }
}

/// Returns the cached summaries of the topics that have no commit between `cache.tip` and `tip`.
fn filter_valid_summaries(
    store: &ObjectStore,
    mut cache: FinishedTopicCache,
    tip: CommitId,
) -> Result<BTreeMap<TopicId, FinishedTopicSummary>> {
    for entry in store.walk_first_parents(tip) {
        let (id, commit) = entry?;
        if id == cache.tip {
            return Ok(cache.topics);
        }
        Trailers::parse(&commit.message).and_then(|trailers| cache.topics.remove(&trailers.topic));
    }
    Ok(BTreeMap::new())
}

/// Fills `topics` with milestones from trunk's history, for topics that another worker finished or
/// whose journal is missing.
fn collect_trunk_milestones(
    store: &ObjectStore,
    tip: CommitId,
    topics: &mut BTreeMap<TopicId, FinishedTopicSummary>,
) -> Result<()> {
    let mut incomplete: BTreeMap<&TopicId, &mut FinishedTopicSummary> = topics.iter_mut().collect();
    let mut history = store.walk_first_parents(tip).zip(1..);
    while !incomplete.is_empty()
        && let Some((entry, depth)) = history.next()
    {
        let (id, commit) = entry?;
        match Trailers::parse(&commit.message) {
            Some(Trailers { topic, milestone, .. }) => {
                if let Some(summary) = incomplete.get_mut(&topic) {
                    summary.milestones.insert(
                        0,
                        LandedMilestone {
                            title: reconcile::get_commit_subject(&commit),
                            commit: Some(id),
                        },
                    );
                }
                if milestone == 1 {
                    incomplete.remove(&topic);
                }
            }
            // Stop at history that predates `TOPICS_DIR`. Reading a tree is slower than reading a
            // commit, so only every 31st is checked.
            None if depth % 31 == 0 && store.find_entry(commit.tree, TOPICS_DIR)?.is_none() => {
                break;
            }
            None => {}
        }
    }
    Ok(())
}
