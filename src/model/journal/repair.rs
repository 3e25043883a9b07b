//! Repairs orch's clone, and rolls each journal that has a missing object back to its last complete
//! record.
//!
//! Unlike a crash, a rollback can drop records whose effects are permanent, such as a landing or a
//! cancellation. The reflog message of each record therefore has a checkpoint that restores them: a
//! [`TopicCheckpoint`], or a day's total cost.

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::event::TopicCheckpoint;
use super::repository::DailyCostEvent;
use super::{
    DAILY_COST_REF_PREFIX, Event, Journal, PENDING_NOTES_REF_PREFIX, REPOSITORY_REF,
    RepositoryEvent, TOPICS_REF_PREFIX,
};
use crate::git::{CloneRepair, CommitId, ReflogEntry, Repo};
use crate::util::blocking::run_blocking;
use crate::util::file_lock::FileLock;

/// Repairs the clone of `repo` if one of its files is corrupt or an earlier read requested a
/// repair.
pub async fn repair_clone(repo: &Repo) -> Result<()> {
    let Some(mut repair) = repo.begin_repair(is_journal_ref).await? else { return Ok(()) };
    run_blocking(|| {
        repair.delete_incomplete_refs(|name| !is_journal_ref(name))?;
        Journal::new(repo, None).roll_back_incomplete_journals(&mut repair)?;
        repair.finish()
    })
}

fn is_journal_ref(name: &str) -> bool {
    name == REPOSITORY_REF
        || name.starts_with(TOPICS_REF_PREFIX)
        || name.starts_with(DAILY_COST_REF_PREFIX)
}

impl Journal {
    fn roll_back_incomplete_journals(&self, repair: &mut CloneRepair) -> Result<()> {
        let lock = FileLock::acquire_blocking(&self.lock_path)?;
        let mut journals = self.store.list_refs("refs/orch/")?;
        journals.retain(|name, _| is_journal_ref(name));
        for (name, head) in journals {
            if !repair.checker.is_complete(head)? {
                self.roll_back_journal(&lock, repair, &name, head)?;
                self.store.prune_reflog(&name, |commit| repair.checker.is_complete(commit))?;
            }
            if name.starts_with(TOPICS_REF_PREFIX) {
                self.restore_notes_marker(&lock, &name)?;
            }
        }
        Ok(())
    }

    fn roll_back_journal(
        &self,
        lock: &FileLock,
        repair: &mut CloneRepair,
        name: &str,
        head: CommitId,
    ) -> Result<()> {
        let reflog = self.store.read_reflog(name)?;
        let base = self.find_rollback_base(repair, name, head, &reflog)?;
        let outcome = match base {
            Some(base) => {
                format!("resuming from its last complete record, {}", base.to_short_hex())
            }
            None => "no complete record remains, so restarting from trunk".to_owned(),
        };
        let reason = format!("the journal {name} at {head} is missing objects; {outcome}");
        tracing::warn!("{reason}");

        let chain = self.open_chain(name);
        if name.starts_with(TOPICS_REF_PREFIX) {
            let checkpoint: Option<TopicCheckpoint> =
                parse_checkpoint(&reflog, head).or_else(|| {
                    let (_, topic_state) = self.topics.load_state(chain).ok()?;
                    Some(topic_state.build_checkpoint())
                });
            let event = Event::RolledBack { reason, checkpoint: checkpoint.clone() };
            chain.reset_and_append(lock, head, base, &[event], &checkpoint)
        } else if name.starts_with(DAILY_COST_REF_PREFIX) {
            let total: Vec<DailyCostEvent> = parse_checkpoint(&reflog, head).unwrap_or_default();
            chain.reset_and_append(lock, head, base.filter(|_| total.is_empty()), &total, &total)
        } else {
            chain.reset_and_append::<RepositoryEvent>(lock, head, base, &[], &())
        }
    }

    /// Returns the latest complete record among the readable ancestors of `head`, the entries of
    /// `reflog`, and the packed value of the ref `name`.
    fn find_rollback_base(
        &self,
        repair: &mut CloneRepair,
        name: &str,
        head: CommitId,
        reflog: &[ReflogEntry],
    ) -> Result<Option<CommitId>> {
        let mut candidates = self.open_chain(name).list_readable_commits(head);
        for entry in reflog.iter().rev() {
            candidates.push(entry.commit);
        }
        // The oldest entry may have ancestors that predate the reflog.
        if let Some(oldest) = reflog.first() {
            candidates.extend(self.open_chain(name).list_readable_commits(oldest.commit));
        }
        candidates.extend(self.store.list_packed_refs(name)?.remove(name));
        for commit in candidates {
            if repair.checker.is_complete(commit)? {
                return Ok(Some(commit));
            }
        }
        Ok(None)
    }

    /// Recreates the notes marker ref of the topic journal `name`, which may itself have been
    /// corrupt or incomplete.
    fn restore_notes_marker(&self, lock: &FileLock, name: &str) -> Result<()> {
        // A journal in a newer format blocks only its own topic, which reports the error.
        let Ok((_, topic_state)) = self.topics.load_state(self.open_chain(name)) else {
            return Ok(());
        };
        let target = self.store.find_ref(name)?.filter(|_| !topic_state.notes.is_empty());
        self.store.set_ref(
            lock,
            &name.replacen(TOPICS_REF_PREFIX, PENDING_NOTES_REF_PREFIX, 1),
            target,
        )
    }
}

/// Returns the checkpoint of the record `head`, or `None` if `reflog` does not end with that record.
fn parse_checkpoint<T: DeserializeOwned>(reflog: &[ReflogEntry], head: CommitId) -> Option<T> {
    let entry = reflog.last().filter(|entry| entry.commit == head)?;
    serde_json::from_str(&entry.message).ok()
}
