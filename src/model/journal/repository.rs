//! The repository-wide journal: failing checks on trunk, and paused backends.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::git::CommitId;

/// A stored format, like the events of a topic.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum RepositoryEvent {
    #[serde(rename = "trunk_red")]
    TrunkFailing {
        #[serde(rename = "red")]
        failure: TrunkFailure,
    },
    #[serde(rename = "trunk_green")]
    TrunkPassing,
    Paused {
        backend: String,
        pause: BackendPause,
    },
    /// A user requested an immediate retry, which clears all pauses.
    Resumed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrunkFailure {
    /// The commit on which the failure was first detected. The fix topic's id is derived from it.
    #[serde(rename = "since")]
    pub first_commit: CommitId,
    /// The latest commit that is known to fail.
    pub commit: CommitId,
    /// The names of the checks that fail on `commit`.
    pub checks: Vec<String>,
    /// The output of the checks on `first_commit`.
    pub evidence: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackendPause {
    pub reason: String,
    pub until: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct RepositoryState {
    pub trunk_failure: Option<TrunkFailure>,
    pub pauses: BTreeMap<String, BackendPause>,
}

impl super::Fold for RepositoryState {
    type Event = RepositoryEvent;

    fn apply(&mut self, event: &RepositoryEvent) {
        match event.clone() {
            RepositoryEvent::TrunkFailing { failure: trunk_failure } => {
                self.trunk_failure = Some(trunk_failure)
            }
            RepositoryEvent::TrunkPassing => self.trunk_failure = None,
            RepositoryEvent::Paused { backend, pause } => drop(self.pauses.insert(backend, pause)),
            RepositoryEvent::Resumed => self.pauses.clear(),
        }
    }
}

/// The cost in USD of all topics on one day.
#[derive(Clone, Copy, Debug, Default)]
pub struct DailyCost(pub f64);

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum DailyCostEvent {
    Spent { usd: f64 },
}

impl super::Fold for DailyCost {
    type Event = DailyCostEvent;

    fn apply(&mut self, DailyCostEvent::Spent { usd }: &DailyCostEvent) {
        self.0 += usd;
    }
}
