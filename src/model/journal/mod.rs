//! Append-only event logs in git, under `refs/orch/`: one for each topic, one for the repository
//! and one for each day's cost. Any orch process may write to them, whether or not the daemon is
//! running.

mod chain;
mod cost;
pub mod council;
mod event;
pub mod messages;
mod notes;
mod repair;
mod repository;
mod runs;
mod scan;
mod topic_state;
mod trailers;
mod transaction;
mod work;

pub use chain::{JournalCursor, Record};
pub use cost::{Cost, TokenUsage};
pub use event::{
    ApprovalRequest, ApprovalSubject, CheckVerdict, Event, LandedMilestone, PullRequestLink,
    SPIRAL_RULE_ID, SynthesisVerdict, TodoOutcome, TodoReport, TopicVersion,
};
pub use notes::{DocumentKind, Lesson, LessonCause, Notes, PersonaMemoryPage};
pub use repair::repair_clone;
pub use repository::{BackendPause, RepositoryEvent, RepositoryState, TrunkFailure};
pub use runs::RunTracker;
pub use topic_state::{BranchState, SuspendReason, TodoRecord, TodoState, TopicState};
pub use trailers::Trailers;
pub use transaction::Transaction;
pub use work::Work;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::Date;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::git::{CommitId, ObjectStore, Repo};
use crate::model::topic::TopicId;
use crate::util::file_lock::FileLock;
use chain::RecordChain;
use repository::{DailyCost, DailyCostEvent};

const REPOSITORY_REF: &str = "refs/orch/repository";
const TOPICS_REF_PREFIX: &str = "refs/orch/topics/";
const DAILY_COST_REF_PREFIX: &str = "refs/orch/days/";
/// Marker refs for topics with unlanded notes. A deleted topic is not listed anywhere else.
const PENDING_NOTES_REF_PREFIX: &str = "refs/orch/noted/";

/// Called for each event that this process writes, with the topic state before that event.
pub type JournalListener = Box<dyn Fn(&TopicId, &Event, &TopicState) + Send + Sync>;

pub struct Journal {
    store: ObjectStore,
    lock_path: PathBuf,
    listener: Option<JournalListener>,
    topics: FoldCache<TopicState>,
    repository: FoldCache<RepositoryState>,
    days: FoldCache<DailyCost>,
}

impl Journal {
    pub fn new(repo: &Repo, listener: Option<JournalListener>) -> Self {
        let store = repo.store.clone();
        let lock_path = repo.state.get_journal_lock_path();
        let (topics, repository, days) = Default::default();
        Self { store, lock_path, listener, topics, repository, days }
    }

    pub fn load_topic_state(&self, topic: &TopicId) -> Result<Arc<TopicState>> {
        Ok(self.topics.load_state(self.open_chain(&format_topic_ref(topic)))?.1)
    }

    pub fn read_history(&self, topic: &TopicId) -> Result<Vec<Record<Event>>> {
        self.open_chain(&format_topic_ref(topic)).read_records(&mut JournalCursor::default())
    }

    pub fn append(&self, topic: &TopicId, events: impl IntoIterator<Item = Event>) -> Result<()> {
        self.update(topic, |transaction| {
            events.into_iter().for_each(|event| transaction.push(event));
            Ok(())
        })
    }

    /// Writes the events that `build_events` pushes as one record. The journal lock is held
    /// throughout, so the state read from the transaction cannot change before the write.
    pub fn update<T, E: From<anyhow::Error>>(
        &self,
        topic: &TopicId,
        build_events: impl FnOnce(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        let lock = FileLock::acquire_blocking(&self.lock_path)?;
        let ref_name = format_topic_ref(topic);
        let (cursor, previous_state) = self.topics.load_state(self.open_chain(&ref_name))?;
        let mut transaction =
            Transaction { topic_state: Arc::clone(&previous_state), events: Vec::new() };
        let result = build_events(&mut transaction)?;
        if transaction.events.is_empty() {
            return Ok(result);
        }
        // Set the marker before the append and remove it afterwards, so that a crash can leave a
        // stale marker but never a missing one.
        if !(transaction.notes.is_empty() && previous_state.notes.is_empty()) {
            self.set_notes_marker(&lock, topic, true)?;
        }
        let retained_commits = transaction.events.iter().filter_map(Event::get_retained_commit);
        let checkpoint = transaction.build_checkpoint();
        let head = self.open_chain(&ref_name).append(
            &lock,
            cursor,
            &transaction.events,
            retained_commits,
            &checkpoint,
        )?;
        if transaction.notes.is_empty() && !previous_state.notes.is_empty() {
            self.set_notes_marker(&lock, topic, false)?;
        }
        Arc::make_mut(&mut transaction.topic_state).set_updated_at(Timestamp::now());
        self.topics.lock().insert(ref_name, (head, transaction.topic_state));
        drop(lock);

        let mut topic_state = Arc::unwrap_or_clone(previous_state);
        for event in &transaction.events {
            tracing::trace!("journaled {}", serde_json::json!(event));
            self.listener.iter().for_each(|listener| listener(topic, event, &topic_state));
            topic_state.apply(event);
        }
        Ok(result)
    }

    fn set_notes_marker(&self, lock: &FileLock, topic: &TopicId, has_notes: bool) -> Result<()> {
        self.store.set_ref(
            lock,
            &format!("{PENDING_NOTES_REF_PREFIX}{}", topic.to_storage_key()),
            self.find_head(topic)?.filter(|_| has_notes),
        )
    }

    /// Returns the state of each topic whose notes have not landed.
    pub fn list_topics_with_notes(&self) -> Result<Vec<Arc<TopicState>>> {
        let marker_refs = self.store.list_refs(PENDING_NOTES_REF_PREFIX)?.into_keys();
        let load_marked_topic = |name: String| {
            self.topics.load_state(self.open_chain(&name.replacen(
                PENDING_NOTES_REF_PREFIX,
                TOPICS_REF_PREFIX,
                1,
            )))
        };
        marker_refs.map(|name| Ok(load_marked_topic(name)?.1)).collect()
    }

    /// Returns the commit of the topic's latest record. All of the topic's work is reachable from
    /// it.
    pub fn find_head(&self, topic: &TopicId) -> Result<Option<CommitId>> {
        self.store.find_ref(&format_topic_ref(topic))
    }

    /// Replaces the journal of `topic` with another worker's journal, `theirs`. Work that exists
    /// only locally stays reachable from a backup ref.
    pub fn import_topic(&self, topic: &TopicId, theirs: CommitId) -> Result<()> {
        let lock = FileLock::acquire_blocking(&self.lock_path)?;
        let ours = self.find_head(topic)?;
        if let Some(ours) = ours {
            if self.store.is_reachable_from(ours, theirs)? {
                return Ok(());
            }
            if self.load_topic_state(topic)?.current.work.is_some()
                && !self.store.is_reachable_from(theirs, ours)?
            {
                let backup_ref = format!(
                    "refs/orch/replaced/{}-{}",
                    topic.to_storage_key(),
                    ours.to_short_hex()
                );
                self.store.set_ref(&lock, &backup_ref, Some(ours))?;
            }
        }
        let name = format_topic_ref(topic);
        let records = self
            .open_chain(&name)
            .read_records_until(Some(theirs), &mut JournalCursor::default())?;
        let mut imported_state = TopicState::default();
        records
            .iter()
            .flat_map(|record| &record.events)
            .for_each(|event| imported_state.apply(event));
        self.open_chain(&name).update_head(
            &lock,
            ours,
            theirs,
            &imported_state.build_checkpoint(),
        )?;
        self.set_notes_marker(&lock, topic, !self.load_topic_state(topic)?.notes.is_empty())
    }

    /// Evicts the cached state of all topics except `retained`. Evicted state is reloaded on
    /// demand.
    pub fn retain_cached_topics<'a>(&self, retained: impl Iterator<Item = &'a TopicId>) {
        let retained: std::collections::HashSet<String> = retained.map(format_topic_ref).collect();
        self.topics.lock().retain(|name, _| retained.contains(name));
    }

    /// Evicts the cached state of finished topics.
    pub fn evict_finished_topics(&self) {
        self.topics.lock().retain(|_, (_, topic_state)| !topic_state.finished);
    }

    pub fn load_repository_state(&self) -> Result<Arc<RepositoryState>> {
        Ok(self.repository.load_state(self.open_chain(REPOSITORY_REF))?.1)
    }

    /// Appends the event, if any, that `build_events` returns for the current repository state.
    pub fn update_repository(
        &self,
        build_events: impl FnOnce(&RepositoryState) -> Option<RepositoryEvent>,
    ) -> Result<()> {
        let lock = FileLock::acquire_blocking(&self.lock_path)?;
        let chain = self.open_chain(REPOSITORY_REF);
        let (cursor, repository) = self.repository.load_state(chain)?;
        build_events(&repository)
            .map_or(Ok(()), |event| chain.append(&lock, cursor, &[event], [], &()).map(drop))
    }

    /// Returns the cost in USD of all topics on `day`.
    pub fn load_daily_cost(&self, day: Date) -> Result<f64> {
        Ok(self.days.load_state(self.open_chain(&format_day_ref(day)))?.1.0)
    }

    pub fn add_daily_cost(&self, day: Date, usd: f64) -> Result<()> {
        let lock = FileLock::acquire_blocking(&self.lock_path)?;
        let name = format_day_ref(day);
        let (cursor, daily_cost) = self.days.load_state(self.open_chain(&name))?;
        let checkpoint = [DailyCostEvent::Spent { usd: daily_cost.0 + usd }];
        self.open_chain(&name)
            .append(&lock, cursor, &[DailyCostEvent::Spent { usd }], [], &checkpoint)
            .map(drop)
    }

    fn open_chain<'a>(&'a self, name: &'a str) -> RecordChain<'a> {
        RecordChain { store: &self.store, ref_name: name }
    }
}

/// State that is computed by applying events in order.
trait Fold: Clone + Default {
    type Event: Serialize + DeserializeOwned;

    fn apply(&mut self, event: &Self::Event);

    fn set_updated_at(&mut self, _timestamp: Timestamp) {}
}

impl Fold for TopicState {
    type Event = Event;

    fn apply(&mut self, event: &Event) {
        Self::apply(self, event);
    }

    fn set_updated_at(&mut self, timestamp: Timestamp) {
        self.updated_at = Some(timestamp);
    }
}

/// Cache of folded states by ref name, so that a read only applies new records.
#[derive(Default)]
struct FoldCache<State>(Mutex<HashMap<String, (JournalCursor, Arc<State>)>>);

impl<State: Fold> FoldCache<State> {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, (JournalCursor, Arc<State>)>> {
        self.0.lock()
    }

    fn load_state(&self, chain: RecordChain<'_>) -> Result<(JournalCursor, Arc<State>)> {
        let mut cache = self.lock();
        let (cursor, state) = cache.entry(chain.ref_name.to_owned()).or_default();
        for record in chain.read_records(cursor)? {
            if record.is_first() {
                *state = Arc::default();
            }
            record.events.iter().for_each(|event| Arc::make_mut(state).apply(event));
            Arc::make_mut(state).set_updated_at(record.at);
        }
        Ok((*cursor, Arc::clone(state)))
    }
}

fn format_topic_ref(topic: &TopicId) -> String {
    format!("{TOPICS_REF_PREFIX}{}", topic.to_storage_key())
}

fn format_day_ref(day: Date) -> String {
    format!("{DAILY_COST_REF_PREFIX}{day}")
}
