//! Event storage: a chain of commits on one ref.
//!
//! Each commit message is one [`Record`] as JSON. The first parent is the previous record. The
//! other parents are the snapshots that the events reference, which protects them from garbage
//! collection.

use anyhow::{Context as _, Result, bail};
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::git::{CommitId, ObjectStore, REPAIR_HINT};
use crate::util::blocking::run_blocking;
use crate::util::file_lock::FileLock;
use crate::util::format_version;
use crate::util::text::HintedError;

const FORMAT_VERSION: u32 = 1;

/// A batch of events that is written atomically.
#[derive(Serialize, Deserialize)]
pub struct Record<Event> {
    format: u32,
    index: u64,
    pub at: Timestamp,
    pub events: Vec<Event>,
}

impl<Event> Record<Event> {
    /// Returns whether this record starts its chain. A reader that receives it after other records
    /// must reset its state, because the chain was replaced.
    pub fn is_first(&self) -> bool {
        self.index == 0
    }
}

/// A reader's position in a chain.
#[derive(Clone, Copy, Debug, Default)]
pub struct JournalCursor {
    head: Option<CommitId>,
    record_count: u64,
}

#[derive(Clone, Copy)]
pub struct RecordChain<'a> {
    pub store: &'a ObjectStore,
    pub ref_name: &'a str,
}

impl RecordChain<'_> {
    /// Returns the records after `cursor`, oldest first, and advances `cursor` to the head.
    pub fn read_records<E: DeserializeOwned>(
        &self,
        cursor: &mut JournalCursor,
    ) -> Result<Vec<Record<E>>> {
        self.read_records_until(self.store.find_ref(self.ref_name)?, cursor)
    }

    pub fn read_records_until<E: DeserializeOwned>(
        &self,
        head: Option<CommitId>,
        cursor: &mut JournalCursor,
    ) -> Result<Vec<Record<E>>> {
        let mut records: Vec<Record<E>> = Vec::new();
        let mut commits = head.into_iter().flat_map(|head| self.store.walk_first_parents(head));
        let mut next = head;
        while let Some(commit_id) = next
            && next != cursor.head
        {
            let read_result = commits
                .next()
                .with_context(|| format!("the commit {commit_id} is missing"))
                .flatten();
            let (_, commit) = read_result.map_err(|error| {
                self.store.request_repair().ok();
                let message = format!("cannot read the local journal {}: {error:#}", self.ref_name);
                HintedError::new(message, REPAIR_HINT)
            })?;
            let record = self.parse_record(commit_id, &commit.message)?;
            next = commit.parents.first().copied().filter(|_| record.index > 0);
            records.push(record);
        }
        records.reverse();
        *cursor = JournalCursor {
            head,
            record_count: records.last().map_or(cursor.record_count, |last| last.index + 1),
        };
        Ok(records)
    }

    /// Returns the commits of `head` and its preceding records, newest first, up to the first
    /// unreadable one.
    pub fn list_readable_commits(&self, head: CommitId) -> Vec<CommitId> {
        let mut commits = Vec::new();
        for (id, commit) in self.store.walk_first_parents(head).map_while(Result::ok) {
            let Ok(record) = self.parse_record::<IgnoredAny>(id, &commit.message) else { break };
            commits.push(id);
            // The first parent of the first record is a snapshot.
            if record.is_first() {
                break;
            }
        }
        commits
    }

    fn parse_record<E: DeserializeOwned>(
        &self,
        commit_id: CommitId,
        message: &str,
    ) -> Result<Record<E>> {
        let parse_error = match serde_json::from_str::<Record<E>>(message) {
            Ok(record) if record.format <= FORMAT_VERSION => return Ok(record),
            other => other.err(),
        };
        // New event types do not increment `FORMAT_VERSION`, so an unknown event also indicates a
        // newer writer.
        let is_newer = format_version::is_newer_format(message, FORMAT_VERSION)
            || serde_json::from_str::<Record<IgnoredAny>>(message).is_ok();
        match parse_error.filter(|_| !is_newer) {
            Some(parse_error) => Err(parse_error).with_context(|| {
                format!(
                    "the journal {} is corrupt: cannot parse the record in commit {commit_id}",
                    self.ref_name
                )
            }),
            None => bail!(HintedError::new(
                format!(
                    "a newer orch version wrote the journal {} (commit {commit_id})",
                    self.ref_name
                ),
                "upgrade orch"
            )),
        }
    }

    /// Appends a record of `events`. Fails if the head has moved past `cursor`. The record is
    /// durable on return. `checkpoint` is the state that a repair restores if it drops this
    /// record.
    pub fn append<E: Serialize>(
        &self,
        lock: &FileLock,
        cursor: JournalCursor,
        events: &[E],
        retained_commits: impl IntoIterator<Item = CommitId>,
        checkpoint: &impl Serialize,
    ) -> Result<JournalCursor> {
        run_blocking(|| {
            let commit = self.write_record(cursor, events, retained_commits)?;
            self.update_head(lock, cursor.head, commit, checkpoint)?;
            Ok(JournalCursor { head: Some(commit), record_count: cursor.record_count + 1 })
        })
    }

    /// Replaces the records after `base`, up to `head`, with one record of `events`.
    pub fn reset_and_append<E: Serialize>(
        &self,
        lock: &FileLock,
        head: CommitId,
        base: Option<CommitId>,
        events: &[E],
        checkpoint: &impl Serialize,
    ) -> Result<()> {
        let mut cursor = JournalCursor::default();
        self.read_records_until::<IgnoredAny>(base, &mut cursor)?;
        let commit = self.write_record(cursor, events, [])?;
        self.update_head(lock, Some(head), commit, checkpoint)
    }

    pub fn update_head(
        &self,
        lock: &FileLock,
        from: Option<CommitId>,
        to: CommitId,
        checkpoint: &impl Serialize,
    ) -> Result<()> {
        self.store.compare_and_swap_ref(
            lock,
            self.ref_name,
            from,
            to,
            &serde_json::to_string(checkpoint)?,
        )
    }

    fn write_record<E: Serialize>(
        &self,
        cursor: JournalCursor,
        events: &[E],
        retained_commits: impl IntoIterator<Item = CommitId>,
    ) -> Result<CommitId> {
        let events = events.iter().collect();
        let record = Record {
            format: FORMAT_VERSION,
            index: cursor.record_count,
            at: Timestamp::now(),
            events,
        };
        let mut parents: Vec<CommitId> = cursor.head.into_iter().chain(retained_commits).collect();
        parents.dedup();
        let message = serde_json::to_string(&record)? + "\n";
        self.store.write_commit(self.store.write_empty_tree()?, &parents, &message)
    }
}
