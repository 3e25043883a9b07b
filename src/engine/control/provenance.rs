//! Traces a commit to the topic that produced it and to the events of its verification.

use anyhow::Result;
use serde::Serialize;

use super::Control;
use super::event_text::TopicLogEntry;
use crate::engine::backlog::reconcile;
use crate::git::{CommitId, TreeId};
use crate::model::journal::{Event, Trailers};
use crate::model::topic::TopicId;
use crate::util::text::{HintedError, SourceFile};

#[derive(Serialize)]
pub struct Provenance {
    pub commit: CommitId,
    pub title: String,
    pub topic: TopicId,
    pub milestone: usize,
    pub verified_tree: TreeId,
    /// False if the commit has been amended, rebased or cherry-picked onto another tree.
    pub verified: bool,
    /// The topic's text at the time of the commit.
    #[serde(rename = "wish")]
    pub topic_text: Option<String>,
    /// The milestone's log entries. Empty if it was built on another machine.
    #[serde(skip)]
    pub entries: Vec<TopicLogEntry>,
}

impl Control {
    /// Returns the provenance of `revision`, or `None` if orch did not create the commit.
    pub async fn find_provenance(&self, revision: &str) -> Result<Option<Provenance>> {
        let repo = &self.engine.repo;
        let store = &self.engine.repo.store;
        let id = repo
            .checkout
            .resolve_revision(revision)
            .await?
            .or_else(|| store.resolve_id_prefix(revision));
        let id = id.ok_or_else(|| {
            HintedError::new(
                format!("there is no commit `{revision}`"),
                "`orch status --json` lists the landed commits",
            )
        })?;
        let commit = if store.has_commit(id)? {
            store.read_commit(id)?
        } else {
            repo.checkout.read_commit(id).await?
        };
        let Some(trailers) = Trailers::parse(&commit.message) else { return Ok(None) };

        let has_landed = |entry: &TopicLogEntry| {
            matches!(entry.event, Event::Landed { .. } | Event::Staged { .. })
        };
        let is_target_commit = |entry: &TopicLogEntry| matches!(&entry.event, Event::Landed { landed } | Event::Staged { landed, .. } if landed.commit == Some(id));
        reconcile::confirm_landing(&self.engine, &trailers.topic, self.backlog.tip)?;
        let mut entries = self.load_log(&trailers.topic)?;
        entries.truncate(entries.iter().position(is_target_commit).map_or(0, |end| end + 1));
        let previous_landing = entries.iter().rev().skip(1).position(has_landed);
        entries.drain(..previous_landing.map_or(0, |offset| entries.len() - 1 - offset));

        let topic_source = store
            .read_blob(trailers.blob)
            .ok()
            .and_then(|bytes| SourceFile::decode("", &bytes).ok());
        Ok(Some(Provenance {
            commit: id,
            title: reconcile::get_commit_subject(&commit),
            topic: trailers.topic,
            milestone: trailers.milestone,
            verified_tree: trailers.verified_tree,
            verified: trailers.verified_tree == commit.tree,
            topic_text: topic_source.map(|source| source.text),
            entries,
        }))
    }
}
