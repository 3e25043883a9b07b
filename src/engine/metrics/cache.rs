//! Caches the metrics of every journal, and updates them by reading only the journals that changed.
//! The file can be rebuilt from the journals.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::MetricsReport;
use super::aggregate::{MetricsAggregator, TopicMetrics};
use crate::engine::runtime::Engine;
use crate::git::CommitId;
use crate::model::journal::{Journal, JournalCursor};
use crate::model::topic::TopicId;
use crate::policy::BaseCommit;
use crate::util::fs::{load_json, save_json};

/// Increment when the same events would produce different counts.
const CACHE_VERSION: u32 = 2;

#[derive(Default, Serialize, Deserialize)]
pub struct MetricsCache {
    version: u32,
    /// The last counted record and the metrics of each journal, keyed by journal key.
    #[serde(rename = "accounts")]
    journals: BTreeMap<String, (CommitId, TopicMetrics)>,
    /// Readers of the active journals, kept so that only new records are processed.
    #[serde(skip)]
    readers: HashMap<String, IncrementalReader>,
}

#[derive(Default)]
struct IncrementalReader {
    cursor: JournalCursor,
    aggregator: MetricsAggregator,
}

impl IncrementalReader {
    fn read_new_records(&mut self, journal: &Journal, key: &str) -> Result<()> {
        let is_resumed = !self.aggregator.is_new();
        for record in journal.read_new_records(key, &mut self.cursor)? {
            if record.is_first() && is_resumed {
                self.aggregator = MetricsAggregator::default();
            }
            record.events.iter().for_each(|event| self.aggregator.apply_event(record.at, event));
        }
        Ok(())
    }
}

impl MetricsCache {
    pub fn open(engine: &Engine) -> Result<Self> {
        let saved = load_json(&get_cache_path(engine))
            .filter(|saved: &Self| saved.version == CACHE_VERSION);
        let mut cache = saved.unwrap_or(Self { version: CACHE_VERSION, ..Self::default() });
        cache.refresh(engine)?;
        Ok(cache)
    }

    pub fn refresh(&mut self, engine: &Engine) -> Result<()> {
        let heads: HashMap<String, CommitId> = engine.journal.list_heads()?.into_iter().collect();
        let previous_count = self.journals.len();
        self.journals.retain(|key, _| heads.contains_key(key));
        let mut should_save = self.journals.len() < previous_count;
        for (key, head) in heads {
            let counted_head = self.journals.get(&key).map(|(counted_head, _)| *counted_head);
            if counted_head == Some(head) {
                continue;
            }
            let mut reader = self.readers.remove(&key).unwrap_or_default();
            let is_resumed = !reader.aggregator.is_new();
            reader.read_new_records(&engine.journal, &key)?;
            self.journals.insert(key.clone(), (head, reader.aggregator.build_metrics()));
            let is_active = counted_head.is_some() && reader.aggregator.is_active();
            // Do not save after an incremental update of an active journal: the next record would
            // make it obsolete.
            should_save |= !(is_resumed && is_active);
            if is_active {
                self.readers.insert(key, reader);
            }
        }
        if should_save {
            // Ignore write errors, so that queries still work on a full disk.
            save_json(&get_cache_path(engine), self).ok();
        }
        Ok(())
    }

    pub fn get_topic_metrics(&self, topic: &TopicId) -> Option<&TopicMetrics> {
        self.journals.get(&topic.to_storage_key()).map(|(_, metrics)| metrics)
    }

    pub fn iter_topic_metrics(&self) -> impl Iterator<Item = &TopicMetrics> {
        self.journals.values().map(|(_, metrics)| metrics)
    }

    /// Builds a report of the events at or after `since`.
    pub fn build_report(&self, engine: &Engine, since: Option<Timestamp>) -> Result<MetricsReport> {
        // If the policy is invalid, the report still lists the rules that have recorded violations.
        let base =
            engine.trunk.read_tip()?.and_then(|tip| BaseCommit::load(&engine.repo.store, tip).ok());
        let is_running = engine.is_daemon_running();
        // A run is in progress only while the engine is running and its timeout has not elapsed.
        let is_in_progress = |started_at: Timestamp, role| {
            let limit =
                |base: &BaseCommit| base.policy.config.agent.resolve_role_settings(role).timeout.0;
            let age = Timestamp::now().duration_since(started_at).unsigned_abs();
            is_running && base.as_ref().is_some_and(|base| age < limit(base))
        };
        let mut topic_metrics = Vec::new();
        for (key, (_, metrics)) in &self.journals {
            let mut metrics = Cow::Borrowed(metrics);
            if let Some(since) = since.filter(|&since| metrics.has_bucket_spanning(since)) {
                let aggregator = MetricsAggregator::with_start_time(since);
                let mut reader = IncrementalReader { cursor: JournalCursor::default(), aggregator };
                reader.read_new_records(&engine.journal, key)?;
                metrics = Cow::Owned(reader.aggregator.build_metrics());
            }
            topic_metrics
                .push(metrics.exclude_runs_in_progress(is_in_progress).map_or(metrics, Cow::Owned));
        }
        let report =
            MetricsReport::from_topic_metrics(topic_metrics.iter().map(Cow::as_ref), since);
        Ok(match base {
            Some(base) => report.with_rules(&base.policy.rules),
            None => report,
        })
    }
}

fn get_cache_path(engine: &Engine) -> PathBuf {
    engine.repo.state.get_metrics_cache_path()
}
