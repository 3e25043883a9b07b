//! Access to all topic journals, for callers that maintain their own fold.

use anyhow::Result;

use super::{Event, Journal, JournalCursor, Record, TOPICS_REF_PREFIX};
use crate::git::CommitId;
use crate::util::file_lock::FileLock;

impl Journal {
    /// Returns each journal's [storage key](crate::model::topic::TopicId::to_storage_key) and the
    /// commit of its latest record.
    pub fn list_heads(&self) -> Result<Vec<(String, CommitId)>> {
        let refs = self.store.list_refs(TOPICS_REF_PREFIX)?.into_iter();
        Ok(refs.map(|(name, head)| (name[TOPICS_REF_PREFIX.len()..].to_owned(), head)).collect())
    }

    /// Packs the journal refs, because every push and fetch reads all loose refs.
    pub fn pack_heads(&self) -> Result<()> {
        self.store.pack_refs(&FileLock::acquire_blocking(&self.lock_path)?, TOPICS_REF_PREFIX)
    }

    /// Returns the records of the journal `key` after `cursor`, and advances `cursor` to the head.
    pub fn read_new_records(
        &self,
        key: &str,
        cursor: &mut JournalCursor,
    ) -> Result<Vec<Record<Event>>> {
        self.open_chain(&format!("{TOPICS_REF_PREFIX}{key}")).read_records(cursor)
    }
}
