//! User commands on a topic: approve, retry and cancel. Each appends a journal event and wakes the
//! engine.

use anyhow::{Context as _, Result, bail};

use super::Control;
use super::event_text::{self, council};
use crate::engine::backlog::claims::ClaimAccess;
use crate::engine::backlog::{TopicPhase, reconcile};
use crate::model::journal::messages::Participant;
use crate::model::journal::{
    ApprovalRequest, ApprovalSubject, Event, RepositoryEvent, RepositoryState, Transaction, Work,
};
use crate::model::topic::TopicId;
use crate::util::text::HintedError;

const MAX_DIFF_BYTES: usize = 4 << 20;

/// A topic's pending approval, with the plan or diff that it applies to.
pub struct PendingApproval {
    pub approval: ApprovalRequest,
    pub content: String,
}

/// The result of a command on a topic.
#[must_use]
pub enum TopicCommandOutcome<T = ()> {
    Applied(T),
    /// The command has no effect on a topic in this state.
    NotApplicable(TopicPhase),
}

impl Control {
    pub fn load_pending_approval(&self, id: &TopicId) -> Result<Option<PendingApproval>> {
        let is_imported = self.import_shared_journal(id)?;
        let store = &self.engine.repo.store;
        let topic_state = self.engine.journal.load_topic_state(id)?;
        let is_waiting = self.backlog.compute_status(id, &topic_state).state == TopicPhase::Waiting;
        let Some(approval) = topic_state.pending_approval.clone().filter(|_| is_waiting) else {
            if is_imported
                && let detail = self.load_topic_status(id.clone(), true)?.detail
                && detail.state == TopicPhase::Waiting
            {
                bail!(HintedError::new(
                    format!(
                        "the pending approval of `{id}` is on another worker: {}",
                        detail.reason
                    ),
                    "approve it on that worker, or set watch.share"
                ));
            }
            return Ok(None);
        };
        let content = match approval.subject {
            ApprovalSubject::Plan => {
                let spec = self
                    .backlog
                    .get_valid_topic(id)
                    .map_or_default(|open_topic| open_topic.resolve_spec(&topic_state));
                event_text::format_full_plan(&spec, topic_state.plan.iter())
            }
            ApprovalSubject::Council => {
                council::format_unresolved_disputes(&topic_state.get_council_state()).join("\n")
            }
            ApprovalSubject::Diff { .. } => topic_state
                .current
                .work
                .with_context(|| format!("there is no diff to approve for `{id}`"))?
                .format_patch(store, MAX_DIFF_BYTES)?,
        };
        Ok(Some(PendingApproval { approval, content }))
    }

    pub async fn approve_topic(&self, id: &TopicId, approval: &ApprovalRequest) -> Result<()> {
        self.update_topic(id, |transaction| {
            if transaction.pending_approval.as_ref() != Some(approval) {
                bail!(HintedError::new(
                    format!("`{id}` has changed since it was shown"),
                    "review the current version, then approve it again"
                ));
            }
            transaction.push(Event::Approved { digest: approval.digest.clone() });
            Ok(())
        })
        .await
    }

    /// Resets the topic's round count and budget, and keeps its work. Rejects a pending approval: a
    /// plan is regenerated, and a diff's changes that require approval are reverted.
    pub async fn retry_topic(&self, id: &TopicId) -> Result<TopicCommandOutcome> {
        let store = &self.engine.repo.store;
        if let Some(Err(parse_error)) = self.backlog.open_topics.get(id) {
            bail!(HintedError::new(
                parse_error.to_string(),
                "a retry cannot fix an invalid topic file; push a corrected file"
            ));
        }
        // If another worker suspended the topic without sharing its journal, the retry only
        // releases the claim.
        let is_imported = self.import_shared_journal(id)?;
        let retry_result = self
            .update_topic(id, |transaction| {
                // Reconcile first, because only trunk's history shows that a topic was reverted.
                if let Some(open_topic) =
                    self.backlog.get_valid_topic(id).filter(|_| transaction.version.is_none())
                {
                    reconcile::record_topic_version(open_topic, transaction);
                    reconcile::reconcile_with_trunk(
                        store,
                        self.backlog.tip,
                        None,
                        open_topic,
                        transaction,
                    )?;
                }
                let state = self.backlog.compute_status(id, transaction).state;
                if state == TopicPhase::Done || state.is_active() {
                    return Ok(if is_imported {
                        TopicCommandOutcome::Applied(())
                    } else {
                        TopicCommandOutcome::NotApplicable(state)
                    });
                }
                if let (
                    TopicPhase::Waiting,
                    Some(ApprovalRequest { subject: ApprovalSubject::Diff { paths, .. }, .. }),
                    Some(work),
                ) = (state, &transaction.pending_approval, transaction.current.work)
                {
                    let mut declined_changes = work.list_changes(store)?;
                    declined_changes.retain(|change| paths.contains(&change.path.to_string()));
                    let work = Work::from_tree(
                        store,
                        work.base,
                        store.revert_changes(work.tree, &declined_changes)?,
                    )?;
                    transaction.push(Event::WorkChanged { work });
                }
                while state == TopicPhase::Waiting && transaction.find_pending_question().is_some()
                {
                    transaction.send_message(
                        Participant::Director,
                        id,
                        "I give no answer. Decide as best you can, and report it as a deviation.",
                        true,
                    );
                }
                transaction.push(Event::Retried);
                Ok(TopicCommandOutcome::Applied(()))
            })
            .await?;
        // Resume paused backends, since the user may have replaced the key or raised the provider's
        // limit.
        let resume = |repository: &RepositoryState| {
            (matches!(retry_result, TopicCommandOutcome::Applied(()))
                && !repository.pauses.is_empty())
            .then_some(RepositoryEvent::Resumed)
        };
        self.engine.journal.update_repository(resume)?;
        Ok(retry_result)
    }

    /// Cancels the topic `id`, unless it is done.
    pub async fn cancel_topic(&self, id: &TopicId) -> Result<TopicCommandOutcome> {
        // Cancelling the chat would leave the manager's messages unread and trigger manager runs
        // indefinitely.
        if *id == TopicId::for_chat() {
            bail!(HintedError::new(
                format!("cannot cancel `{id}`: the chat is not a topic"),
                "`orch chat --decline` discards its draft"
            ));
        }
        self.update_topic(id, |transaction| {
            let state = self.backlog.compute_status(id, transaction).state;
            if state == TopicPhase::Done {
                return Ok(TopicCommandOutcome::NotApplicable(state));
            }
            // A cancellation applies to one version of the topic file, which may not be journaled
            // yet.
            if let Some(open_topic) = self.backlog.get_valid_topic(id) {
                reconcile::record_topic_version(open_topic, transaction);
            }
            transaction.push(Event::Cancelled);
            Ok(TopicCommandOutcome::Applied(()))
        })
        .await
    }

    fn import_shared_journal(&self, id: &TopicId) -> Result<bool> {
        self.backlog
            .get_valid_topic(id)
            .map_or(Ok(false), |open_topic| self.claims.import_inactive_claim(open_topic))
    }

    pub(super) async fn update_topic<T>(
        &self,
        id: &TopicId,
        update: impl FnOnce(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        let is_imported = self.import_shared_journal(id)?;
        let previous_head = self.engine.journal.find_head(id)?;
        let result = self.engine.journal.update(id, update)?;
        let has_changed = is_imported || self.engine.journal.find_head(id)? != previous_head;
        if let Some(open_topic) = self.backlog.get_valid_topic(id).filter(|_| has_changed) {
            // A local engine publishes the claims that it holds; otherwise this process must
            // publish the change.
            let is_engine_claim = self.engine.is_daemon_running()
                && matches!(
                    self.claims.check_access(open_topic)?,
                    ClaimAccess::Granted | ClaimAccess::Suspended
                );
            if !is_engine_claim
                && let Err(error) = self.claims.publish_status(&self.backlog, open_topic).await
            {
                if is_imported {
                    return Err(error);
                }
                tracing::warn!(
                    "the change to `{id}` applies only to this checkout, because it cannot be published to other workers: {error:#}"
                );
            }
        }
        self.engine.wake_daemon();
        Ok(result)
    }
}
