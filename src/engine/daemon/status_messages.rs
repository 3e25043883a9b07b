//! Daemon status messages that are not topic events.

use std::collections::BTreeSet;

use super::Daemon;
use crate::engine::agent;
use crate::engine::backlog::Backlog;
use crate::git::TrunkName;
use crate::policy::config::role::Role;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DaemonMessage {
    Info(String),
    /// Applies until a [`DaemonMessage::Resolved`] with the same text.
    Problem(String),
    Resolved(String),
}

impl DaemonMessage {
    pub(super) fn from_trunk_name(trunk: &TrunkName) -> Self {
        let pull_hint = trunk
            .remote
            .is_none()
            .then(|| format!("; get landed commits with `{}`", trunk.format_pull_command()));
        Self::Info(format!("watching {trunk}{}", pull_hint.unwrap_or_default()))
    }
}

impl Daemon<'_> {
    /// Emits each problem once when it appears and once when it is resolved.
    pub(super) fn emit_status_messages(&mut self, tick_error: Option<anyhow::Error>) {
        self.poller
            .status_messages
            .drain(..)
            .map(DaemonMessage::Info)
            .for_each(self.on_status_message);
        let errors = tick_error.iter().chain(self.background_tasks.errors.values());
        let errors = errors.chain(self.poller.iter_errors());
        let mut current: BTreeSet<DaemonMessage> =
            errors.map(|error| DaemonMessage::Problem(format!("{error:#}"))).collect();
        current.extend(self.backlog.iter().flat_map(|backlog| collect_backlog_messages(backlog)));
        for resolved in self.active_messages.difference(&current) {
            if let DaemonMessage::Problem(text) = resolved {
                (self.on_status_message)(DaemonMessage::Resolved(text.clone()));
            }
        }
        current.difference(&self.active_messages).cloned().for_each(self.on_status_message);
        self.active_messages = current;
    }
}

fn collect_backlog_messages(backlog: &Backlog) -> Vec<DaemonMessage> {
    let diagnostics = backlog.open_topics.values().filter_map(|entry| entry.as_ref().err());
    let mut messages: Vec<_> = diagnostics
        .chain(&backlog.ignored)
        .map(|diagnostic| DaemonMessage::Problem(diagnostic.to_string()))
        .collect();
    messages.extend(backlog.describe_trunk_failure().map(DaemonMessage::Problem));
    match &backlog.base {
        Err(error) => messages.push(DaemonMessage::Problem(format!("no step can start: {error}"))),
        Ok(base) => {
            let logins = Role::ALL.map(|role| {
                agent::describe_login(&base.policy.config.agent.resolve_role_settings(role))
            });
            messages.extend(logins.map(|login| DaemonMessage::Info(format!("agents: {login}"))));
        }
    }
    messages
}
