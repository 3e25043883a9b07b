//! Workers claim topics with leased refs on the remote, to avoid duplicate work.
//!
//! Claims only reduce cost. Exactly-once landing depends only on the compare-and-swap of trunk, so
//! work continues when claims are unavailable.

mod claim;
mod renewal;

pub use renewal::ClaimRequest;

use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::{Backlog, StatusDetail, TopicPhase};
use crate::engine::runtime::{Engine, OpenTopic};
use crate::git::{ClaimUpdate, CommitId};
use crate::model::topic::TopicId;
use crate::util::text::{HintedError, to_single_line};
use claim::{Claim, ClaimSuspension, Worker};

pub struct Claims {
    engine: Arc<Engine>,
    worker: Worker,
}

/// Whether this worker may work on a topic.
#[derive(Debug, PartialEq, Eq)]
pub enum ClaimAccess {
    Granted,
    /// The topic is available once this worker claims it.
    Unclaimed,
    /// This worker suspended the topic. A user can resume it from any machine.
    Suspended,
    /// A user resumed the topic. Claiming it imports that decision into this worker's journal.
    Resumed,
    OtherWorker(StatusDetail),
}

impl Claims {
    pub fn new(engine: &Arc<Engine>) -> Self {
        Self { engine: Arc::clone(engine), worker: Worker::from_state_dir(&engine.repo.state) }
    }

    pub fn is_enabled(&self) -> bool {
        self.engine.trunk.name.remote.is_some()
    }

    fn find_claim(&self, topic: &TopicId) -> Result<Option<Claim>> {
        let commit = self.engine.trunk.find_claim(&topic.to_storage_key())?;
        Ok(commit.map(|commit| Claim::read(&self.engine.repo.store, commit)).transpose()?.flatten())
    }

    /// Returns an error value if the claim on `topic` has a newer format version.
    fn find_version_error(&self, topic: &TopicId) -> Result<Option<HintedError>> {
        let Some(commit) = self.engine.trunk.find_claim(&topic.to_storage_key())? else {
            return Ok(None);
        };
        let version_error = || {
            HintedError::new(format!("a newer orch version has claimed `{topic}`"), "upgrade orch")
        };
        Ok(Claim::has_newer_format(&self.engine.repo.store, commit)?.then(version_error))
    }

    pub fn check_access(&self, open_topic: &OpenTopic) -> Result<ClaimAccess> {
        if !self.is_enabled() {
            return Ok(ClaimAccess::Granted);
        }
        let id = &open_topic.topic.id;
        let Some(claim) = self.find_claim(id)? else {
            let blocked = |error: HintedError| {
                StatusDetail::new(TopicPhase::Blocked, error.to_string(), None)
            };
            return Ok(self
                .find_version_error(id)?
                .map(blocked)
                .map_or(ClaimAccess::Unclaimed, ClaimAccess::OtherWorker));
        };
        let is_owned = claim.worker == self.worker;
        let worker = to_single_line(&claim.worker.name, 80);
        Ok(match (claim.is_active(open_topic.blob, Timestamp::now()), is_owned, claim.suspension) {
            (false, false, _) if claim.is_resumed => ClaimAccess::Resumed,
            (false, ..) => ClaimAccess::Unclaimed,
            (true, true, None) => ClaimAccess::Granted,
            (true, true, Some(_)) => ClaimAccess::Suspended,
            (true, false, None) => ClaimAccess::OtherWorker(StatusDetail::new(
                TopicPhase::Blocked,
                format!("{worker} is working on it"),
                None,
            )),
            (true, false, Some(ClaimSuspension { state, reason, next, .. })) => {
                let next = next.map(|next| to_single_line(&next, 300));
                let next = next.unwrap_or(id.format_command(if state == TopicPhase::Waiting {
                    "approve"
                } else {
                    "retry"
                }));
                ClaimAccess::OtherWorker(StatusDetail::new(
                    state,
                    format!("on {worker}: {reason}"),
                    Some(next),
                ))
            }
        })
    }

    /// Builds this worker's claim on `open_topic` from the topic's current status.
    fn build_claim(
        &self,
        backlog: &Backlog,
        open_topic: &OpenTopic,
        expires: Timestamp,
    ) -> Result<Claim> {
        let topic = open_topic.topic.id.clone();
        let journal = &self.engine.journal;
        let topic_state = journal.load_topic_state(&topic)?;
        let StatusDetail { state, reason, next } = backlog.compute_status(&topic, &topic_state);
        let needs_user_action = matches!(state, TopicPhase::Failed | TopicPhase::Cancelled)
            || (state == TopicPhase::Waiting && !topic_state.is_runnable_while_waiting());
        let suspension = needs_user_action.then(|| ClaimSuspension {
            blob: open_topic.blob,
            state,
            reason: to_single_line(&reason, 300),
            next,
        });
        let is_shared = backlog.base.as_ref().is_ok_and(|base| base.policy.config.watch.share);
        let journal = if is_shared { journal.find_head(&topic)? } else { None };
        Ok(Claim {
            topic,
            worker: self.worker.clone(),
            expires,
            suspension,
            is_resumed: false,
            journal,
        })
    }

    /// Imports the shared journal of a topic whose claim by another worker is expired or suspended,
    /// so that a user can control the topic from this checkout. Returns whether such a claim
    /// exists.
    pub fn import_inactive_claim(&self, open_topic: &OpenTopic) -> Result<bool> {
        let id = &open_topic.topic.id;
        let Some(claim) = self.find_claim(id)?.filter(|claim| claim.worker != self.worker) else {
            return self.find_version_error(id)?.map_or(Ok(false), |error| Err(error.into()));
        };
        if claim.suspension.is_none() && claim.is_active(open_topic.blob, Timestamp::now()) {
            let worker = to_single_line(&claim.worker.name, 80);
            bail!(HintedError::new(
                format!("`{id}` is claimed by the worker {worker}, which is running it"),
                "run this command on that worker, or edit or delete the topic on trunk"
            ));
        }
        claim
            .journal
            .map_or(Ok(()), |remote_head| self.engine.journal.import_topic(id, remote_head))?;
        Ok(true)
    }

    /// Fails if another worker suspended the topic `id` without sharing its journal, because that
    /// worker would never read a local write.
    pub fn require_writable_journal(&self, id: &TopicId) -> Result<()> {
        match self.find_claim(id)?.filter(|claim| {
            claim.worker != self.worker && claim.suspension.is_some() && claim.journal.is_none()
        }) {
            Some(claim) => bail!(HintedError::new(
                format!(
                    "`{id}` is suspended on the worker {}",
                    to_single_line(&claim.worker.name, 80)
                ),
                "run this command on that worker, or set watch.share"
            )),
            None => Ok(()),
        }
    }

    /// Pushes a claim with the topic's status after a user action, so that all workers see it.
    pub async fn publish_status(&self, backlog: &Backlog, open_topic: &OpenTopic) -> Result<()> {
        let trunk = &self.engine.trunk;
        let key = open_topic.topic.id.to_storage_key();
        let from = trunk.find_claim(&key)?;
        let claim = self.build_claim(backlog, open_topic, Timestamp::now())?;
        // An unclaimed topic is already available to all workers, unless trunk shows it as
        // reverted.
        let is_retry_requested =
            self.engine.journal.load_topic_state(&open_topic.topic.id)?.is_retry_requested;
        if !self.is_enabled()
            || (from.is_none() && claim.suspension.is_none() && !is_retry_requested)
        {
            return Ok(());
        }
        let claim = Claim { is_resumed: claim.suspension.is_none(), ..claim };
        let to: Option<CommitId> = Some(claim.write(&self.engine.repo.store)?);
        trunk.update_claims(&[ClaimUpdate { key: key.clone(), from, to }]).await?;
        if trunk.find_claim(&key)? != to {
            bail!(HintedError::new(
                format!(
                    "cannot update the claim on `{}`: another worker claimed it concurrently",
                    open_topic.topic.id
                ),
                "run this command on that worker, or edit or delete the topic on trunk"
            ));
        }
        Ok(())
    }
}
