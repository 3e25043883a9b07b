//! The context of a step: the shared engine, one topic, and its base commit.

mod backoff;
mod budget;
pub mod codegen;
mod engine;
mod error;
mod merge;
mod open_topic;
mod run_context;

pub use backoff::Backoff;
pub use budget::{get_current_utc_date, to_utc_date};
pub use engine::{CheckPermit, Engine};
pub use error::StepError;
pub use open_topic::{OpenTopic, OrphanedNotes, TopicKind};
pub use run_context::{RunContext, format_log_name};

use std::sync::Arc;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use crate::git::ObjectStore;
use crate::model::journal::{Event, TopicState, TopicVersion, Transaction, Work};
use crate::model::topic::Topic;
use crate::policy::{BaseCommit, Policy};

/// A [`RunContext`] bound to one topic.
pub struct Job {
    pub run_context: RunContext,
    pub open_topic: Arc<OpenTopic>,
}

impl Job {
    pub fn new(
        engine: &Arc<Engine>,
        base: &Arc<BaseCommit>,
        open_topic: &Arc<OpenTopic>,
        stop: CancellationToken,
    ) -> Self {
        let run_context = RunContext {
            engine: Arc::clone(engine),
            base: Arc::clone(base),
            stop,
            log_directory_name: open_topic.topic.id.to_storage_key(),
        };
        Self { run_context, open_topic: Arc::clone(open_topic) }
    }

    /// Returns a copy of this job with a different `base`.
    pub fn with_base(&self, base: &Arc<BaseCommit>) -> Self {
        Self::new(&self.run_context.engine, base, &self.open_topic, self.run_context.stop.clone())
    }

    pub fn policy(&self) -> &Policy {
        self.run_context.policy()
    }

    pub fn store(&self) -> &ObjectStore {
        self.run_context.store()
    }

    pub fn topic(&self) -> &Topic {
        &self.open_topic.topic
    }

    pub fn load_topic_state(&self) -> Result<Arc<TopicState>> {
        self.run_context.engine.journal.load_topic_state(&self.topic().id)
    }

    pub fn record_event(&self, event: Event) -> Result<()> {
        self.run_context.engine.journal.append(&self.topic().id, [event])
    }

    /// Runs `build_events` in a journal transaction. Returns [`StepError::Cancelled`] without
    /// writing if another process has opened a version of the topic with a different intent.
    pub fn update_journal<T>(
        &self,
        build_events: impl FnOnce(&mut Transaction) -> Result<T, StepError>,
    ) -> Result<T, StepError> {
        let is_different_version = |version: &TopicVersion| {
            version.blob != self.open_topic.blob
                && version.intent_digest != self.topic().compute_intent_digest()
        };
        self.run_context.engine.journal.update(&self.topic().id, |transaction| {
            match &transaction.version {
                Some(version) if is_different_version(version) => Err(StepError::Cancelled),
                _ => build_events(transaction),
            }
        })
    }

    /// Returns the current milestone's work, or the base commit if there is no work yet.
    pub fn get_current_work(&self, topic_state: &TopicState) -> Work {
        let BaseCommit { commit, tree, .. } = *self.run_context.base;
        topic_state.current.work.unwrap_or(Work { base: commit, tree, commit })
    }
}
