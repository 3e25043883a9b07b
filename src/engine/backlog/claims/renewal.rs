//! Computes the updates that acquire, renew, suspend, release and delete a worker's claims.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::Claims;
use super::claim::Claim;
use crate::engine::backlog::Backlog;
use crate::git::ClaimUpdate;
use crate::model::journal::Event;
use crate::model::topic::TopicId;

pub struct ClaimRequest {
    /// Topics that are about to start, or are running without a claim.
    pub topics: BTreeSet<TopicId>,
    /// The worker is shutting down, so its leases expire immediately.
    pub is_shutting_down: bool,
}

impl Claims {
    /// Returns the claim updates to push. For each topic in `request.topics`, the previous claim's
    /// journal is imported first, so that the new claim includes it.
    pub fn compute_updates(
        &self,
        backlog: &Backlog,
        request: &ClaimRequest,
    ) -> Result<Vec<ClaimUpdate>> {
        let Some(base) = backlog.base.as_ref().ok().filter(|_| self.is_enabled()) else {
            return Ok(Vec::new());
        };
        let store = &self.engine.repo.store;
        let trunk = &self.engine.trunk;
        let now = Timestamp::now();
        let lease = if request.is_shutting_down {
            Duration::ZERO
        } else {
            base.policy.config.watch.lease.0
        };
        let mut updates = Vec::new();
        let mut topics_to_renew = request.topics.clone();
        for (key, commit) in trunk.list_claims()? {
            let Some(old) = Claim::read(store, commit)? else { continue };
            let is_owned = old.worker == self.worker;
            match backlog.open_topics.get(&old.topic) {
                Some(Ok(_)) if request.topics.contains(&old.topic) && !is_owned => {
                    self.import_claim_state(&old)?
                }
                Some(Ok(open_topic)) if is_owned && old.is_active(open_topic.blob, now) => {
                    let new_claim = self.build_claim(backlog, open_topic, now + lease)?;
                    if is_outdated(&old, &new_claim, lease) {
                        topics_to_renew.insert(old.topic);
                    }
                }
                // Delete another worker's claim only after it expires: that worker may have a newer
                // trunk or a local topic file.
                None if is_owned || old.expires < now => {
                    updates.push(ClaimUpdate { key, from: Some(commit), to: None })
                }
                _ => {}
            }
        }
        for open_topic in
            topics_to_renew.iter().filter_map(|id| backlog.open_topics.get(id)?.as_ref().ok())
        {
            let key = open_topic.topic.id.to_storage_key();
            let to = self.build_claim(backlog, open_topic, now + lease)?.write(store)?;
            updates.push(ClaimUpdate { from: trunk.find_claim(&key)?, key, to: Some(to) });
        }
        Ok(updates)
    }

    fn import_claim_state(&self, old: &Claim) -> Result<()> {
        let journal = &self.engine.journal;
        match old.journal {
            Some(remote_head) => journal.import_topic(&old.topic, remote_head),
            // Approval requires a shared journal, so without one the user action was a retry.
            None if old.is_resumed => journal.update(&old.topic, |transaction| {
                if transaction.is_failed_or_cancelled()
                    || transaction.finished
                    || !transaction.is_retry_requested && transaction.plan.is_empty()
                {
                    transaction.push(Event::Retried);
                }
                Ok(())
            }),
            None => Ok(()),
        }
    }
}

/// Returns whether `old` must be replaced by `new`. A suspension is removed only by an explicit
/// claim request; until then any worker may claim the topic.
fn is_outdated(old: &Claim, new: &Claim, lease: Duration) -> bool {
    let is_expiring = lease.is_zero() || old.expires + lease / 3 < new.expires;
    (old.suspension.is_none() && is_expiring)
        || (new.suspension.is_some() && new.suspension != old.suspension)
        || new.journal != old.journal
}
