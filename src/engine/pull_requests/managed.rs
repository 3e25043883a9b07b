//! The pull requests that orch has opened.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use crate::engine::backlog::Backlog;
use crate::engine::runtime::{Engine, OpenTopic};
use crate::git::CommitId;
use crate::model::journal::{BranchState, TopicState};

#[derive(Clone)]
pub struct ManagedPullRequest {
    pub open_topic: Arc<OpenTopic>,
    pub branch: BranchState,
    is_failed_or_cancelled: bool,
}

impl ManagedPullRequest {
    /// Returns all managed pull requests, keyed by number.
    pub fn load_all(engine: &Engine, backlog: &Backlog) -> Result<BTreeMap<u64, Self>> {
        let mut managed = BTreeMap::new();
        for open_topic in backlog.open_topics.values().flatten() {
            let topic_state: Arc<TopicState> =
                engine.journal.load_topic_state(&open_topic.topic.id)?;
            if let Some(link) = topic_state.branch.get_open_pull_request() {
                let open_topic = Arc::clone(open_topic);
                let branch = topic_state.branch.clone();
                managed.insert(
                    link.number,
                    Self {
                        open_topic,
                        branch,
                        is_failed_or_cancelled: topic_state.is_failed_or_cancelled(),
                    },
                );
            }
        }
        Ok(managed)
    }

    pub fn is_awaiting_review(&self) -> bool {
        self.branch.is_awaiting_review && !self.is_failed_or_cancelled
    }

    /// Returns whether orch is working on the pull request, in which case its head will be
    /// replaced.
    pub fn is_in_progress(&self) -> bool {
        !self.branch.is_awaiting_review && !self.is_failed_or_cancelled
    }

    /// Returns whether `head` is stale because the forge has not yet processed orch's last push.
    pub async fn is_head_stale(&self, engine: &Engine, head: CommitId) -> Result<bool> {
        let Some(pushed) =
            self.branch.pushed.clone().filter(|(_, pushed_head)| *pushed_head != head)
        else {
            return Ok(false);
        };
        Ok(engine.trunk.branch_remote().list_branches(&pushed.0).await?.contains(&pushed))
    }
}
