//! Queries and commands for the user interfaces. They operate on trunk and the journals, whether or
//! not the daemon is running.

mod chat;
mod commands;
pub mod event_text;
mod messages;
mod plan;
mod provenance;
mod status;

pub use chat::{ChatMessage, Conversation};
pub use commands::{PendingApproval, TopicCommandOutcome};
pub use messages::{MessageDelivery, MessageIntent};
pub use plan::{PlanOutcome, TopicPlan};
pub use status::{StatusNote, TopicStatus};

use std::sync::Arc;

use anyhow::{Result, bail};

use crate::engine::backlog::claims::Claims;
use crate::engine::backlog::{Backlog, reconcile};
use crate::engine::runtime::Engine;
use crate::git::CommitId;
use crate::model::topic::TopicId;
use crate::util::text::{HintedError, find_similar_name};

pub struct Control {
    pub engine: Arc<Engine>,
    pub backlog: Arc<Backlog>,
    claims: Claims,
    /// The fetch error, if `backlog` may be out of date.
    fetch_error: Option<String>,
}

impl Control {
    pub fn new(engine: Arc<Engine>, backlog: Arc<Backlog>) -> Self {
        Self { claims: Claims::new(&engine), engine, backlog, fetch_error: None }
    }

    /// Loads the backlog from trunk, fetching first if necessary. Falls back to the cached tip if
    /// the fetch fails.
    pub async fn open(engine: Arc<Engine>) -> Result<Self> {
        let trunk = &engine.trunk;
        let cached_tip = engine.trunk.read_tip()?;
        let fetch = async || {
            // Ignore errors from fetching claims: they are optional, and some hosts do not support
            // them.
            let claims =
                async { trunk.name.remote.is_none() || trunk.fetch_claims().await.is_ok() };
            tokio::join!(trunk.fetch(), claims).0
        };
        let (tip, fetch_error) = match cached_tip {
            Some(tip) if is_up_to_date(&engine, tip).await? => (tip, None),
            Some(cached_tip) => fetch()
                .await
                .map_or_else(|error| (cached_tip, Some(format!("{error:#}"))), |tip| (tip, None)),
            None => (fetch().await?, None),
        };
        if Some(tip) != cached_tip {
            engine.wake_daemon();
        }
        let backlog = Arc::new(Backlog::load(&engine, tip, None)?);
        Ok(Self { fetch_error, ..Self::new(engine, backlog) })
    }

    /// Resolves `reference`, a topic id or file name, and reconciles the topic's journal with
    /// trunk.
    pub fn resolve_topic(&self, reference: &str) -> Result<TopicId> {
        let id = TopicId::from_reference(reference);
        let backlog = &self.backlog;
        if !backlog.open_topics.contains_key(&id)
            && !backlog.is_done(&id)?
            && self.engine.journal.find_head(&id)?.is_none()
        {
            let done_ids = backlog.list_done_ids()?;
            let hint = match find_similar_name(
                id.as_str(),
                backlog.open_topics.keys().chain(&done_ids).map(TopicId::as_str),
            ) {
                Some(suggestion) => {
                    format!("did you mean `{suggestion}`? `orch status` lists all topics")
                }
                None => "`orch status` lists all topics, including those that are not pushed yet"
                    .to_owned(),
            };
            bail!(HintedError::new(
                format!("{} has no topic `{id}`", self.engine.trunk.name),
                hint
            ));
        }
        reconcile::confirm_landing(&self.engine, &id, backlog.tip)?;
        Ok(id)
    }
}

/// Returns whether the fetch can be skipped: a running engine fetches periodically, and the
/// checkout has no trunk commit newer than `tip`.
async fn is_up_to_date(engine: &Engine, tip: CommitId) -> Result<bool> {
    let repo = &engine.repo;
    let trunk = &engine.trunk.name;
    if trunk.remote.is_none() || !engine.is_daemon_running() {
        return Ok(false);
    }
    let checkout_tip =
        repo.checkout.resolve_revision(&trunk.format_checkout_ref(&trunk.branch)).await?;
    // Test ancestry, not existence: a fetch stores the commit before it updates the tip.
    checkout_tip.map_or(Ok(false), |commit| repo.store.is_reachable_from(tip, commit))
}
