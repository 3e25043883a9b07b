//! Configures `tracing` output, as human-readable text or as JSON lines.

use std::io::IsTerminal as _;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clap::ValueEnum;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::SubscriberBuilder;
use tracing_subscriber::fmt::format::{DefaultFields, Format as Layout};

use crate::engine::control::event_text;
use crate::engine::daemon::DaemonMessage;
use crate::model::journal::{Event, TopicState};
use crate::model::topic::TopicId;

static IS_STRUCTURED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl LogFormat {
    /// Applies this format. The JSON subscriber is installed immediately, since all status and
    /// error output goes through it.
    pub fn activate(self) {
        if self == Self::Json {
            IS_STRUCTURED.store(true, Relaxed);
            build_subscriber("orch=info").json().flatten_event(true).init();
        }
    }
}

pub fn is_structured() -> bool {
    IS_STRUCTURED.load(Relaxed)
}

/// Installs the text subscriber, unless the format is JSON. The default level is `warn`;
/// `ORCH_LOG=debug` also logs each command that orch runs.
pub fn init_logging() {
    if !is_structured() {
        build_subscriber("orch=warn").with_ansi(std::io::stderr().is_terminal()).init();
    }
}

type Stderr = fn() -> std::io::Stderr;

fn build_subscriber(
    default_filter: &str,
) -> SubscriberBuilder<DefaultFields, Layout, EnvFilter, Stderr> {
    let filter = EnvFilter::try_from_env("ORCH_LOG").unwrap_or_else(|_| default_filter.into());
    let writer: Stderr = std::io::stderr;
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(writer).with_target(false)
}

/// Logs a journal event with structured fields. `label` is empty or `"<repository>: "`.
pub fn log_event(label: &str, id: &TopicId, event: &Event, previous_state: &TopicState) {
    let fields = serde_json::json!(event);
    let get_field = |name: &str| fields[name].as_str();
    let message = event_text::format_event(id, event, previous_state).map(|line| line.text);
    tracing::info!(
        repository = label.strip_suffix(": "),
        topic = id.as_str(),
        event = get_field("event"),
        role = get_field("role"),
        todo = get_field("todo"),
        rule = get_field("rule"),
        verdict = get_field("verdict"),
        cost_usd = fields["cost_usd"].as_f64(),
        "{}",
        message.as_deref().or(get_field("event")).unwrap_or_default()
    );
}

pub fn log_daemon_message(label: &str, message: DaemonMessage) {
    let repository = label.strip_suffix(": ");
    match message {
        DaemonMessage::Info(text) => tracing::info!(repository, "{text}"),
        DaemonMessage::Problem(text) => tracing::error!(repository, "{text}"),
        DaemonMessage::Resolved(text) => tracing::info!(repository, "resolved: {text}"),
    }
}
