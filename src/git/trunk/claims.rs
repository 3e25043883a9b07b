//! Transfers the remote refs with which workers claim topics. Does not interpret their contents.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};

use super::{format_git_error, parse_rejections};
use crate::git::{CommitId, Trunk};
use crate::util::file_lock::FileLock;
use crate::util::text::{Digest, HintedError};

/// Timeout of a claim transfer, which includes the unlanded commits of a shared journal.
const CLAIM_TRANSFER_TIMEOUT: Duration = Duration::from_secs(60);
/// One failed push that leaves every claim unchanged does not prove a rejection: a competing worker
/// may have removed its claim since, or may still hold the remote's ref lock.
const PUSH_ATTEMPTS: usize = 2;

/// Compare-and-swap of the claim `key` on the remote, from `from` to `to`. `None` means that the
/// ref is absent.
pub struct ClaimUpdate {
    pub key: String,
    pub from: Option<CommitId>,
    pub to: Option<CommitId>,
}

impl Trunk {
    /// Returns the commit of the claim `key`, as last fetched or pushed.
    pub fn find_claim(&self, key: &str) -> Result<Option<CommitId>> {
        self.repo.store.find_ref(&self.format_local_claim_ref(key))
    }

    pub fn list_claims(&self) -> Result<BTreeMap<String, CommitId>> {
        let prefix = self.format_local_claim_ref("");
        let claims = self.repo.store.list_refs(&prefix)?.into_iter();
        Ok(claims.map(|(name, commit)| (name[prefix.len()..].to_owned(), commit)).collect())
    }

    pub async fn fetch_claims(&self) -> Result<()> {
        self.fetch_claims_locked(&self.lock_claims().await?).await
    }

    async fn fetch_claims_locked(&self, _lock: &FileLock) -> Result<()> {
        self.repo.store.remove_stale_locks(&self.format_local_claim_ref(""))?;
        let refspec =
            format!("+{}:{}", self.format_remote_claim_ref("*"), self.format_local_claim_ref("*"));
        self.fetch_refspec(&refspec, &["--prune"], CLAIM_TRANSFER_TIMEOUT).await
    }

    /// Pushes `updates`, each as an independent compare-and-swap. Afterwards the clone records which
    /// were applied and which lost to another worker. Fails if the remote rejects them all.
    pub async fn update_claims(&self, updates: &[ClaimUpdate]) -> Result<()> {
        let lock = self.lock_claims().await?;
        self.push_claims(&lock, updates).await?;
        // A topic may have been unclaimed because another worker had just finished it. Only a read
        // of trunk that starts after the claim exists is certain to show that.
        if updates.iter().any(|update| update.to.is_some()) {
            self.fetch_if_moved().await?;
        }
        Ok(())
    }

    async fn push_claims(&self, lock: &FileLock, updates: &[ClaimUpdate]) -> Result<()> {
        let mut reason = String::new();
        for _ in 0..PUSH_ATTEMPTS {
            let (leases, refspecs) = self.build_push_arguments(updates);
            let output = self.push_refspecs(leases, refspecs, CLAIM_TRANSFER_TIMEOUT).await?;
            if output.is_success() {
                return self.record_claim_updates(lock, updates);
            }
            // Only the remote's current refs distinguish a rejection from a lost race or a lost
            // response.
            self.fetch_claims_locked(lock).await?;
            let current = self.list_claims()?;
            if updates.iter().any(|update| current.get(&update.key).copied() != update.from) {
                return Ok(());
            }
            // One reason, without ref names, so that a repeated rejection has the same message.
            let first_rejection =
                parse_rejections(&output, &self.format_remote_claim_ref("")).next();
            reason = first_rejection.map_or_else(|| format_git_error(&output), str::to_owned);
        }
        bail!(HintedError::new(
            format!("{} rejects orch's claims: {reason}", self.name),
            "continuing without claims, so a second worker may duplicate work on the same topics",
        ))
    }

    /// Builds the updates that delete the existing claims among `keys`.
    pub fn build_claim_removals(&self, keys: &[String]) -> Result<Vec<ClaimUpdate>> {
        let mut removals = Vec::new();
        for key in keys {
            let removal = |from| ClaimUpdate { key: key.clone(), from: Some(from), to: None };
            removals.extend(self.find_claim(key)?.map(removal));
        }
        Ok(removals)
    }

    /// Returns the `git push` options and refspecs that apply `updates`.
    pub fn build_push_arguments(&self, updates: &[ClaimUpdate]) -> (Vec<String>, Vec<String>) {
        let format_id = |id: Option<CommitId>| id.map_or_default(String::from);
        let arguments = updates.iter().map(|ClaimUpdate { key, from, to }| {
            let claim = self.format_remote_claim_ref(key);
            (
                format!("--force-with-lease={claim}:{}", format_id(*from)),
                format!("{}:{claim}", format_id(*to)),
            )
        });
        arguments.unzip()
    }

    /// Applies `removals` to the local claim refs if the lock is free, so that a landing never
    /// blocks. Otherwise the next claim renewal fetches the change.
    pub fn try_record_removals(&self, removals: &[ClaimUpdate]) -> Result<()> {
        let lock = FileLock::try_acquire(&self.repo.state.get_claims_lock_path())?;
        lock.map_or(Ok(()), |lock| self.record_claim_updates(&lock, removals))
    }

    /// Applies `updates`, which the remote has accepted, to the local claim refs.
    fn record_claim_updates(&self, lock: &FileLock, updates: &[ClaimUpdate]) -> Result<()> {
        let store = &self.repo.store;
        updates.iter().try_for_each(|update| {
            store.set_ref(lock, &self.format_local_claim_ref(&update.key), update.to)
        })
    }

    async fn lock_claims(&self) -> Result<FileLock> {
        FileLock::acquire(&self.repo.state.get_claims_lock_path(), 3 * CLAIM_TRANSFER_TIMEOUT).await
    }

    fn format_local_claim_ref(&self, key: &str) -> String {
        self.format_local_ref(&format!("claims/{key}"))
    }

    /// Returns the remote ref name of the claim `key`. It includes a digest of the trunk branch,
    /// because two branches of one remote may have topics with the same name.
    fn format_remote_claim_ref(&self, key: &str) -> String {
        format!("refs/orch/claims/{}/{key}", Digest::from_parts([&self.name.branch]).as_short_hex())
    }
}
