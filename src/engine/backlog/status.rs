//! The status of an open topic: its phase, the reason, and the command that advances it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Backlog;
use crate::engine::runtime::OpenTopic;
use crate::model::journal::council::CouncilState;
use crate::model::journal::{SuspendReason, TodoState, TopicState};
use crate::model::topic::TopicId;
use crate::policy::config::role::Role;
use crate::util::text::{
    find_similar_name, format_count, format_local_time, format_truncated_list,
};

/// Limits suggestions for mistyped ids, because each one scans all topics.
const MAX_SUGGESTIONS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TopicPhase {
    /// Waiting for a user action.
    Waiting,
    Failed,
    /// Resumes without a user action.
    Blocked,
    Landing,
    Verifying,
    Executing,
    Planning,
    Queued,
    Cancelled,
    Done,
}

impl TopicPhase {
    pub const ALL: [Self; 10] = [
        Self::Waiting,
        Self::Failed,
        Self::Blocked,
        Self::Landing,
        Self::Verifying,
        Self::Executing,
        Self::Planning,
        Self::Queued,
        Self::Cancelled,
        Self::Done,
    ];

    pub fn needs_user_action(self) -> bool {
        matches!(self, Self::Waiting | Self::Failed)
    }

    /// Returns whether the topic has a step that is running or can be scheduled.
    pub fn is_active(self) -> bool {
        (Self::Landing..=Self::Queued).contains(&self)
    }
}

impl fmt::Display for TopicPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Waiting => "waiting",
            Self::Failed => "failed",
            Self::Blocked => "blocked",
            Self::Landing => "landing",
            Self::Verifying => "verifying",
            Self::Executing => "executing",
            Self::Planning => "planning",
            Self::Queued => "queued",
            Self::Cancelled => "cancelled",
            Self::Done => "done",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StatusDetail {
    pub state: TopicPhase,
    pub reason: String,
    /// The command that advances the topic.
    pub next: Option<String>,
}

impl StatusDetail {
    pub fn new(state: TopicPhase, reason: impl Into<String>, next: Option<String>) -> Self {
        Self { state, reason: reason.into(), next }
    }
}

impl Backlog {
    pub fn compute_status(&self, id: &TopicId, topic_state: &TopicState) -> StatusDetail {
        let open_topic = match self.open_topics.get(id) {
            Some(Ok(open_topic)) => open_topic,
            Some(Err(diagnostic)) => {
                let next = format!("edit {}, then commit and push", diagnostic.file);
                return StatusDetail::new(TopicPhase::Failed, diagnostic.to_string(), Some(next));
            }
            None if self.is_done(id).unwrap_or(false) => {
                return StatusDetail::new(TopicPhase::Done, "", None);
            }
            None => {
                return self
                    .get_suspended_status(id, topic_state)
                    .unwrap_or_else(|| compute_active_status(topic_state));
            }
        };
        // Journal state for an earlier version of the topic file is ignored, unless a rollback may
        // have dropped the record of the current version.
        let is_current =
            topic_state.version.as_ref().is_some_and(|version| version.blob == open_topic.blob)
                || (topic_state.rollback.requires_retry && !topic_state.finished);
        let default_state = TopicState::default();
        let topic_state = if is_current { topic_state } else { &default_state };
        if topic_state.finished {
            return match open_topic.path {
                Some(_) => StatusDetail::new(
                    TopicPhase::Cancelled,
                    "the topic landed and was then reverted",
                    Some(id.format_command("retry")),
                ),
                None => StatusDetail::new(TopicPhase::Done, "", None),
            };
        }
        let suspended_status = self.get_suspended_status(id, topic_state);
        let user_action_status = suspended_status
            .clone()
            .filter(|suspended_status| suspended_status.state != TopicPhase::Blocked);
        user_action_status
            .or_else(|| self.find_blocker(open_topic))
            .or(suspended_status)
            .unwrap_or_else(|| compute_active_status(topic_state))
    }

    pub fn is_blocked_by_trunk(&self, open_topic: &OpenTopic) -> bool {
        self.base.is_err()
            || !open_topic.topic.after.iter().all(|id| self.finished_dependencies.contains(id))
    }

    /// Returns a blocked status if trunk's policy is invalid or `open_topic` has an unfinished
    /// dependency.
    fn find_blocker(&self, open_topic: &OpenTopic) -> Option<StatusDetail> {
        if let Err(error) = &self.base {
            return Some(StatusDetail::new(
                TopicPhase::Blocked,
                error,
                Some("orch doctor".to_owned()),
            ));
        }
        let dependency =
            open_topic.topic.after.iter().find(|id| !self.finished_dependencies.contains(id))?;
        if self.open_topics.contains_key(dependency) {
            return Some(StatusDetail::new(
                TopicPhase::Blocked,
                format!("depends on `{dependency}`"),
                Some(dependency.format_command("log")),
            ));
        }
        let suggestion =
            self.suggestions.get_or_init(|| self.suggest_missing_dependencies()).get(dependency);
        let suggestion = suggestion.map_or_default(|id| format!(" (the closest match is `{id}`)"));
        let reason = format!("depends on `{dependency}`, and there is no such topic{suggestion}");
        Some(StatusDetail::new(
            TopicPhase::Blocked,
            reason,
            Some(format!("push that topic, or edit {}", open_topic.topic.source.name)),
        ))
    }

    fn suggest_missing_dependencies(&self) -> BTreeMap<TopicId, String> {
        let mut dependents: BTreeMap<&TopicId, BTreeSet<&TopicId>> = BTreeMap::new();
        for topic in self.open_topics.values().flatten().map(|open_topic| &open_topic.topic) {
            let dependency = topic.after.iter().find(|id| !self.finished_dependencies.contains(id));
            if let Some(missing) = dependency.filter(|id| !self.open_topics.contains_key(id)) {
                dependents.entry(missing).or_default().insert(&topic.id);
            }
        }
        let suggestions =
            dependents.into_iter().take(MAX_SUGGESTIONS).filter_map(|(missing, dependents)| {
                let known_ids =
                    self.open_topics.keys().chain(self.get_cached_done_ids().into_iter().flatten());
                let candidates =
                    known_ids.filter(|id| !dependents.contains(id)).map(TopicId::as_str);
                Some((missing.clone(), find_similar_name(missing.as_str(), candidates)?.to_owned()))
            });
        suggestions.collect()
    }

    fn get_suspended_status(&self, id: &TopicId, topic_state: &TopicState) -> Option<StatusDetail> {
        let retry = Some(id.format_command("retry"));
        Some(match (&topic_state.suspend_reason, &topic_state.pending_approval) {
            (Some(SuspendReason::Cancelled), _) => {
                let closed = topic_state
                    .branch
                    .pull_request
                    .as_ref()
                    .filter(|_| topic_state.branch.is_closed);
                let closed = closed.map(|pull_request| {
                    format!("pull request #{} was closed", pull_request.number)
                });
                StatusDetail::new(
                    TopicPhase::Cancelled,
                    closed.as_deref().unwrap_or("cancelled by a user"),
                    retry,
                )
            }
            (Some(SuspendReason::Failed { reason }), _) => {
                StatusDetail::new(TopicPhase::Failed, reason, retry)
            }
            (_, Some(approval)) => StatusDetail::new(
                TopicPhase::Waiting,
                &approval.reason,
                Some(id.format_command("approve")),
            ),
            (Some(SuspendReason::Blocked { reason, until }), _) => {
                let retry_text = until.map_or("orch retries automatically".to_owned(), |time| {
                    format!("resumes at {}", format_local_time(time, "%a %H:%M %Z"))
                });
                StatusDetail::new(TopicPhase::Blocked, format!("{reason}; {retry_text}"), retry)
            }
            (Some(SuspendReason::FailingTrunk), _) => {
                let next = super::trunk_fix_topic::get_topic_id(self.trunk_failure.as_ref()?)
                    .format_command("log");
                StatusDetail::new(TopicPhase::Blocked, self.describe_trunk_failure()?, Some(next))
            }
            (None, None) => {
                let waits = topic_state.current.waits.iter();
                let user_waits = waits
                    .clone()
                    .filter(|(todo, wait)| wait.format_user_action(id, todo).is_some());
                if let Some((todo, wait)) =
                    topic_state.find_pending_question().or(user_waits.clone().next())
                {
                    let (mut reason, next) = wait.format_user_action(id, todo)?;
                    reason.extend((user_waits.clone().count() > 1).then(|| {
                        format!(
                            " ({} need a user action)",
                            format_count(user_waits.count(), "todo")
                        )
                    }));
                    return Some(StatusDetail::new(TopicPhase::Waiting, reason, Some(next)));
                }
                let pull_request = topic_state
                    .branch
                    .get_open_pull_request()
                    .filter(|_| topic_state.branch.is_awaiting_review)?;
                let reason = format!("pull request #{} is open", pull_request.number);
                StatusDetail::new(
                    TopicPhase::Waiting,
                    reason,
                    Some(format!("review and merge {}", pull_request.url)),
                )
            }
        })
    }
}

fn describe_council_stage(council: &CouncilState) -> String {
    let member_count = council.personas().len();
    let opinion_count = council.opinions.len();
    let completed_count =
        council.disputes.iter().filter(|dispute| dispute.decision.is_some()).count();
    match (&council.draft_spec, council.disputes.len()) {
        _ if member_count == 0 => "selecting the council members".to_owned(),
        (None, _) => format!("the council has received {opinion_count} of {member_count} opinions"),
        (_, conflict_count) => {
            format!(
                "the council has resolved {completed_count} of {}",
                format_count(conflict_count, "conflict")
            )
        }
    }
}

/// Returns the status of a topic that is neither suspended nor blocked.
pub fn compute_active_status(topic_state: &TopicState) -> StatusDetail {
    let build_status = |state, reason: String| StatusDetail::new(state, reason, None);
    let Some(milestone) =
        topic_state.current_milestone().filter(|_| topic_state.current.replan_reason.is_none())
    else {
        return match topic_state.council.as_deref() {
            _ if topic_state.active_runs.contains_role(Role::Planner) => {
                build_status(TopicPhase::Planning, "the planner is running".to_owned())
            }
            Some(council) if council.spec.is_none() => {
                build_status(TopicPhase::Planning, describe_council_stage(council))
            }
            _ => build_status(TopicPhase::Queued, "waiting to be scheduled".to_owned()),
        };
    };
    let number = topic_state.landed.len() + 1;
    let total = topic_state.landed.len() + topic_state.plan.len();
    let milestone_label = format!("milestone {number} of {total}");
    let race_hint = match topic_state.current.lost_race_count {
        0 | 1 => String::new(),
        lost_count => format!(
            "; concurrent pushes to trunk caused {lost_count} push rejections; narrow the `paths` of the checks to shorten reverification"
        ),
    };
    let completed_count =
        topic_state.iter_todos().filter(|(_, record)| record.state.is_complete()).count();
    if completed_count < milestone.todos.len() {
        let running =
            topic_state.iter_todos().filter(|(_, record)| record.state == TodoState::Running);
        let running = format_truncated_list(running.map(|(todo, _)| &todo.id), 3);
        let running = if running.is_empty() { running } else { format!(", running {running}") };
        build_status(
            TopicPhase::Executing,
            format!(
                "{milestone_label}: {completed_count} of {} todos done{running}",
                milestone.todos.len()
            ),
        )
    } else if !topic_state.current.is_pushing {
        build_status(
            TopicPhase::Verifying,
            format!(
                "{milestone_label}, round {}{race_hint}",
                topic_state.current.rejection_count + 1
            ),
        )
    } else {
        build_status(
            TopicPhase::Landing,
            format!("{milestone_label} is verified and is being pushed to trunk{race_hint}"),
        )
    }
}
