//! Computes each topic's state, the reason for it, and the suggested next command.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::Control;
use crate::engine::backlog::claims::ClaimAccess;
use crate::engine::backlog::{
    FinishedTopicSummary, LocalTopicFile, StatusDetail, TopicPhase, reconcile,
};
use crate::engine::runtime::{Engine, OpenTopic};
use crate::model::journal::{Cost, LandedMilestone, TopicState};
use crate::model::topic::{self, TOPICS_DIR, TopicId};
use crate::policy::{DirectoryFiles, FileSource as _};
use crate::util::text::quote_shell_word;

#[derive(Serialize)]
pub struct BacklogStatus {
    pub trunk: String,
    /// Whether an engine is running for this checkout.
    pub running: bool,
    /// Sorted with the topics that require user action first.
    pub topics: Vec<TopicStatus>,
    pub notes: Vec<StatusNote>,
}

#[derive(Serialize)]
pub struct TopicStatus {
    pub id: TopicId,
    #[serde(flatten)]
    pub detail: StatusDetail,
    /// Time of the last event, for an open topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    #[serde(flatten)]
    pub cost: Cost,
    /// Milestones that have not landed have no commit.
    pub milestones: Vec<LandedMilestone>,
}

/// A notice that is not part of any topic's state.
#[derive(Serialize)]
pub struct StatusNote {
    pub message: String,
    pub next: Option<String>,
}

impl Control {
    pub async fn load_status(&self) -> Result<BacklogStatus> {
        let backlog = &self.backlog;
        let state = &self.engine.repo.state;
        let running = self.engine.is_daemon_running();
        let finished = backlog.load_finished_summaries(&self.engine)?;
        let mut unfinished: BTreeSet<TopicId> =
            LocalTopicFile::load_registered(state).into_keys().collect();
        unfinished.retain(|id| !finished.contains_key(id));
        unfinished.extend(backlog.open_topics.keys().cloned());
        let is_known = |id: &TopicId| unfinished.contains(id) || finished.contains_key(id);

        let mut topics: Vec<TopicStatus> = unfinished
            .iter()
            .map(|id| self.load_topic_status(id.clone(), running))
            .collect::<Result<_>>()?;
        let (mut notes, unpushed) =
            tokio::try_join!(self.collect_notes(), self.find_unpushed_topics(is_known))?;
        for (id, detail) in unpushed {
            if is_known(&id) {
                notes.push(StatusNote {
                    message: format!("an edit to `{id}` is {}", detail.reason),
                    next: detail.next,
                });
            } else {
                topics.push(TopicStatus {
                    id,
                    detail,
                    since: None,
                    cost: Cost::default(),
                    milestones: Vec::new(),
                });
            }
        }
        topics.sort_by_key(|topic| (topic.detail.state, self.get_priority(&topic.id)));
        topics.extend(finished.into_iter().map(
            |(id, FinishedTopicSummary { cost, milestones })| TopicStatus {
                id,
                detail: StatusDetail::new(TopicPhase::Done, "", None),
                since: None,
                cost,
                milestones,
            },
        ));
        Ok(BacklogStatus { trunk: self.engine.trunk.name.to_string(), running, topics, notes })
    }

    /// Returns the status of the topics that `orch run` could start now, in priority order.
    pub fn load_ready_status(&self) -> Result<BacklogStatus> {
        let running = self.engine.is_daemon_running();
        let mut topics = Vec::new();
        for open_topic in self
            .backlog
            .open_topics
            .values()
            .flatten()
            .filter(|open_topic| open_topic.path.is_some())
        {
            let status = self.load_topic_status(open_topic.topic.id.clone(), true)?;
            let is_claimed_locally =
                running && self.claims.check_access(open_topic)? == ClaimAccess::Granted;
            if status.detail.state.is_active()
                && !is_claimed_locally
                && !self.is_reverted_without_retry(open_topic)?
            {
                topics.push(status);
            }
        }
        topics.sort_by_key(|topic| self.get_priority(&topic.id));
        Ok(BacklogStatus {
            trunk: self.engine.trunk.name.to_string(),
            running,
            topics,
            notes: self.collect_warnings(),
        })
    }

    /// Returns whether `open` was reverted on trunk and not retried. Until a worker processes it,
    /// only trunk's history shows the revert. A retry creates a claim, and an event in the journal
    /// of its machine.
    fn is_reverted_without_retry(&self, open_topic: &OpenTopic) -> Result<bool> {
        let id = &open_topic.topic.id;
        let Engine { repo, trunk, journal, .. } = &*self.engine;
        Ok(trunk.find_claim(&id.to_storage_key())?.is_none()
            && !journal.load_topic_state(id)?.is_retry_requested
            && reconcile::is_reverted(&repo.store, self.backlog.tip, open_topic)?)
    }

    /// Returns the command that resumes topic `id` when no engine is running.
    pub fn format_resume_command(&self, id: &TopicId) -> String {
        let local_file = LocalTopicFile::load_registered(&self.engine.repo.state).remove(id);
        let file = local_file.filter(|_| {
            self.backlog.get_valid_topic(id).is_none_or(|open_topic| open_topic.path.is_none())
        });
        file.map_or("orch watch".to_owned(), |file| {
            format!("orch run {}", quote_shell_word(&file.to_string_lossy()))
        })
    }

    fn get_priority(&self, id: &TopicId) -> Option<i32> {
        self.backlog.get_valid_topic(id).map(|open_topic| open_topic.topic.priority)
    }

    pub fn load_topic_status(&self, id: TopicId, running: bool) -> Result<TopicStatus> {
        let topic_state =
            reconcile::load_reconciled_state(&self.engine, &id, self.backlog.tip)?.topic_state;
        let mut detail = match self
            .backlog
            .get_valid_topic(&id)
            .map(|open_topic| self.claims.check_access(open_topic))
            .transpose()?
        {
            Some(ClaimAccess::OtherWorker(detail)) => detail,
            _ => self.backlog.compute_status(&id, &topic_state),
        };
        if detail.state.is_active() && !running {
            let reason_prefix = if topic_state.plan.is_empty() {
                String::new()
            } else {
                format!("{}; ", detail.reason)
            };
            detail.reason = format!("{reason_prefix}orch is not running");
            detail.next = Some(self.format_resume_command(&id));
        }
        let milestones = list_milestones(&topic_state, detail.state);
        Ok(TopicStatus {
            id,
            detail,
            since: topic_state.updated_at,
            cost: topic_state.cost,
            milestones,
        })
    }

    /// Returns the conditions that block all topics or make the status unreliable.
    fn collect_warnings(&self) -> Vec<StatusNote> {
        let backlog = &self.backlog;
        let to_note = |message| StatusNote { message, next: None };
        let stale = self
            .fetch_error
            .as_ref()
            .map(|reason| to_note(format!("the status may be out of date: {reason}")));
        let policy_error = backlog.base.as_ref().err().map(|reason| StatusNote {
            message: format!("no step can start: {reason}"),
            next: Some("orch doctor".to_owned()),
        });
        let ignored = backlog.ignored.iter().map(|file| to_note(file.to_string()));
        stale
            .into_iter()
            .chain(policy_error)
            .chain(backlog.describe_trunk_failure().map(to_note))
            .chain(ignored)
            .collect()
    }

    async fn collect_notes(&self) -> Result<Vec<StatusNote>> {
        let mut notes = self.collect_warnings();
        let trunk = &self.engine.trunk.name;
        if !self.engine.repo.checkout.contains_commit(self.backlog.tip).await? {
            notes.push(StatusNote {
                message: format!("your checkout is behind {trunk}"),
                next: Some(trunk.format_pull_command()),
            });
        }
        Ok(notes)
    }

    /// Finds the topics and topic edits that exist only in the checkout.
    async fn find_unpushed_topics(
        &self,
        is_known: impl Fn(&TopicId) -> bool,
    ) -> Result<Vec<(TopicId, StatusDetail)>> {
        let repo = &self.engine.repo;
        let trunk = &self.engine.trunk.name;
        let trunk_ref = trunk.format_checkout_ref(&trunk.branch);
        let (committed_files, edited_paths) = tokio::try_join!(
            repo.checkout.list_committed_files(TOPICS_DIR),
            repo.checkout.list_changed_paths(&trunk_ref, TOPICS_DIR),
        )?;
        let mut unpushed_topics = Vec::new();
        for (name, blob) in committed_files.iter().filter(|(name, _)| !topic::is_ignored_file(name))
        {
            let is_edit = |id: &TopicId| {
                edited_paths.contains(&format!("{TOPICS_DIR}/{name}"))
                    && self
                        .backlog
                        .get_valid_topic(id)
                        .is_none_or(|open_topic| open_topic.blob != *blob)
            };
            if let Some(id) =
                TopicId::from_file_name(name).filter(|id| !is_known(id) || is_edit(id))
            {
                let reason = if trunk.remote.is_some() {
                    "committed but not pushed"
                } else {
                    "committed on another branch"
                };
                unpushed_topics.push((
                    id,
                    StatusDetail::new(
                        TopicPhase::Waiting,
                        reason,
                        Some(trunk.format_push_command()),
                    ),
                ));
            }
        }
        for name in DirectoryFiles(&repo.checkout.root).list_files(TOPICS_DIR)? {
            if let Some(id) = TopicId::from_file_name(&name)
                .filter(|id| !is_known(id) && !topic::is_ignored_file(&name))
                && !committed_files.iter().any(|(other, _)| *other == name)
            {
                let next = format!(
                    "git add {} && git commit",
                    quote_shell_word(&format!("{TOPICS_DIR}/{name}"))
                );
                unpushed_topics.push((
                    id,
                    StatusDetail::new(TopicPhase::Waiting, "not committed", Some(next)),
                ));
            }
        }
        Ok(unpushed_topics)
    }
}

fn list_milestones(topic_state: &TopicState, state: TopicPhase) -> Vec<LandedMilestone> {
    let planned_milestones = topic_state.plan.iter().filter(|_| state != TopicPhase::Done);
    let planned_milestones = planned_milestones
        .map(|milestone| LandedMilestone { title: milestone.title.clone(), commit: None });
    let is_on_branch = topic_state.branch.tip.is_some();
    let landed_milestones = topic_state.landed.iter().map(|landed| LandedMilestone {
        title: landed.title.clone(),
        commit: landed.commit.filter(|_| !is_on_branch),
    });
    landed_milestones.chain(planned_milestones).collect()
}
