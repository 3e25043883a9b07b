//! The state that survives when a repair drops the latest records of a topic's journal.

use super::{MilestoneState, SuspendReason, TopicState};
use crate::model::journal::event::{Event, LandedMilestone, TopicCheckpoint};

#[derive(Clone, Copy, Debug, Default)]
pub struct RollbackState {
    /// The journal was rolled back at least once, so it may lack a landing.
    pub has_occurred: bool,
    /// Steps that started before the rollback may still be running. They must not push.
    pub is_unacknowledged: bool,
    /// The state before the rollback is unknown, so only a retry resumes the topic.
    pub requires_retry: bool,
}

impl TopicState {
    pub fn build_checkpoint(&self) -> TopicCheckpoint {
        TopicCheckpoint {
            version: self.version.clone(),
            landed: self.branch.tip.is_none().then(|| self.landed.clone()),
            is_finished: self.finished,
            is_cancelled: self.suspend_reason == Some(SuspendReason::Cancelled),
            is_failed: matches!(self.suspend_reason, Some(SuspendReason::Failed { .. })),
        }
    }

    pub(super) fn apply_rollback(&mut self, reason: String, checkpoint: Option<TopicCheckpoint>) {
        let requires_retry = checkpoint.as_ref().is_none_or(|checkpoint| checkpoint.is_failed);
        let is_cancelled = checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.is_cancelled);
        if let Some(checkpoint) = checkpoint {
            self.restore_checkpoint(checkpoint);
        }
        self.rollback =
            RollbackState { has_occurred: true, is_unacknowledged: true, requires_retry };
        self.suspend_reason = if self.finished {
            None
        } else if is_cancelled {
            Some(SuspendReason::Cancelled)
        } else if requires_retry {
            let reason = format!("{reason}; run `orch retry` if the topic should continue");
            Some(SuspendReason::Failed { reason })
        } else {
            Some(SuspendReason::Blocked { reason, until: None })
        };
    }

    fn restore_checkpoint(&mut self, checkpoint: TopicCheckpoint) {
        if self.finished {
            self.reset_finished_topic();
        }
        if let Some(version) = checkpoint.version
            && self.version.as_ref() != Some(&version)
        {
            self.apply_version(version);
        }
        if let Some(landed) = checkpoint.landed {
            self.restore_landed_milestones(landed);
        }
        self.finished = checkpoint.is_finished;
        if self.finished {
            self.plan.clear();
            (self.branch, self.current, self.pending_approval) = Default::default();
        }
    }

    /// The plan is kept only if its next milestones are the ones that `landed` adds.
    fn restore_landed_milestones(&mut self, landed: Vec<LandedMilestone>) {
        if !landed.starts_with(&self.landed) {
            self.landed.clear();
            self.completed_milestones.clear();
            self.plan.clear();
            self.current = MilestoneState::default();
        }
        for landed in landed.into_iter().skip(self.landed.len()) {
            if self.plan.front().is_some_and(|next| next.title != landed.title) {
                self.plan.clear();
            }
            self.apply(&Event::Landed { landed });
        }
    }
}
