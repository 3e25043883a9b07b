//! The content of a claim: the worker that owns a topic, and the lease expiry.

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::engine::backlog::TopicPhase;
use crate::git::{BlobId, CommitId, ObjectStore};
use crate::model::topic::TopicId;
use crate::util::env::get_env_var;
use crate::util::format_version;
use crate::util::state_dir::StateDir;
use crate::util::text::Digest;

const FORMAT_VERSION: u32 = 1;

/// A stored format: the message of a commit whose optional parent is the head of the topic's
/// journal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub topic: TopicId,
    pub worker: Worker,
    pub expires: Timestamp,
    /// Set while the topic needs a user action. It outlives the lease, so that no other worker
    /// repeats the work.
    #[serde(rename = "parked")]
    pub suspension: Option<ClaimSuspension>,
    /// The claim has no owner: a user approved or retried the topic, possibly from another machine.
    #[serde(rename = "steered")]
    pub is_resumed: bool,
    #[serde(skip)]
    pub journal: Option<CommitId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimSuspension {
    /// The blob of the topic file. Editing the file releases the claim.
    pub blob: BlobId,
    pub state: TopicPhase,
    pub reason: String,
    /// The command that advances the topic.
    #[serde(default)]
    pub next: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worker {
    pub name: String,
    id: Digest,
}

impl Worker {
    /// Returns the identity of this worker, which is stable across restarts and deletion of the
    /// state directory.
    pub fn from_state_dir(state: &StateDir) -> Self {
        let get_host_name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name = get_env_var("ORCH_WORKER").unwrap_or_else(get_host_name);
        let machine_id = fs_err::read("/etc/machine-id").unwrap_or_default();
        let id = Digest::from_parts([
            name.as_bytes(),
            &machine_id,
            state.path().as_os_str().as_encoded_bytes(),
        ]);
        Self { name, id }
    }
}

impl Claim {
    /// Reads the claim in commit `id`. Returns `None` if it is malformed or has a newer format
    /// version.
    pub fn read(store: &ObjectStore, id: CommitId) -> Result<Option<Self>> {
        let commit = store.read_commit(id)?;
        let claim = serde_json::from_str::<Self>(&commit.message).ok();
        let claim =
            claim.filter(|_| !format_version::is_newer_format(&commit.message, FORMAT_VERSION));
        Ok(claim.map(|claim| Self { journal: commit.parents.first().copied(), ..claim }))
    }

    pub fn has_newer_format(store: &ObjectStore, id: CommitId) -> Result<bool> {
        Ok(format_version::is_newer_format(&store.read_commit(id)?.message, FORMAT_VERSION))
    }

    pub fn write(&self, store: &ObjectStore) -> Result<CommitId> {
        let mut record = serde_json::to_value(self)?;
        record["format"] = FORMAT_VERSION.into();
        store.write_commit(
            store.write_empty_tree()?,
            self.journal.as_slice(),
            &format!("{record}\n"),
        )
    }

    /// Returns whether the claim excludes other workers at time `now`, given the topic file's
    /// current `blob`.
    pub fn is_active(&self, blob: BlobId, now: Timestamp) -> bool {
        match &self.suspension {
            Some(suspension) => suspension.blob == blob,
            None => self.expires > now,
        }
    }
}
