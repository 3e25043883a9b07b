//! Displays engine progress: one line per event and, in a terminal, one spinner per active topic.

use std::collections::HashMap;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::logging;
use super::output::{self, BOLD};
use crate::engine::backlog;
use crate::engine::control::event_text::{self, EventLevel};
use crate::engine::daemon::DaemonMessage;
use crate::model::journal::{Event, TopicState};
use crate::model::topic::TopicId;
use crate::util::text::replace_control_characters;

pub struct ProgressDisplay {
    multi_progress: MultiProgress,
    spinners: Mutex<HashMap<String, ProgressBar>>,
}

impl ProgressDisplay {
    pub fn new() -> Self {
        // Preload the system time zone: the lookup scans a directory and would delay the first
        // event.
        tokio::task::spawn_blocking(jiff::tz::TimeZone::system);
        let multi_progress = MultiProgress::with_draw_target(ProgressDrawTarget::stdout());
        Self { multi_progress, spinners: Mutex::default() }
    }

    pub fn print_event(
        &self,
        label: &str,
        id: &TopicId,
        event: &Event,
        previous_state: &TopicState,
    ) {
        if logging::is_structured() {
            return logging::log_event(label, id, event, previous_state);
        }
        let name = format!("{label}{id}");
        if let Some(line) = event_text::format_event(id, event, previous_state)
            .filter(|line| line.level != EventLevel::Verbose)
        {
            let prefix = format!("{} {}", format_current_time(), output::apply_style(BOLD, &name));
            self.multi_progress
                .suspend(|| output::print_line(output::format_event_line(&prefix, &line)));
        }
        if !self.multi_progress.is_hidden() {
            let mut next_state = previous_state.clone();
            next_state.apply(event);
            self.update_spinner(name, &next_state);
        }
    }

    fn update_spinner(&self, name: String, state: &TopicState) {
        let mut spinners = self.spinners.lock();
        let is_queued = state.plan.is_empty() && state.active_runs.is_empty();
        if is_queued || state.suspend_reason.is_some() || state.pending_approval.is_some() {
            spinners.remove(&name).inspect(|spinner| spinner.finish_and_clear());
            return;
        }
        let spinner = spinners.entry(name.clone()).or_insert_with(|| {
            let style =
                ProgressStyle::with_template("{spinner} {prefix:.bold} {wide_msg} {elapsed:.dim}");
            let spinner = self.multi_progress.add(
                ProgressBar::new_spinner()
                    .with_style(style.expect("the spinner template must be valid")),
            );
            spinner.enable_steady_tick(Duration::from_millis(120));
            spinner.with_prefix(name)
        });
        let status = backlog::compute_active_status(state);
        spinner.set_message(format!("{}: {} · cost {}", status.state, status.reason, state.cost));
    }

    pub fn print_daemon_message(&self, label: &str, message: DaemonMessage) {
        if logging::is_structured() {
            return logging::log_daemon_message(label, message);
        }
        let (level, text) = match message {
            DaemonMessage::Info(text) => (EventLevel::Info, text),
            DaemonMessage::Problem(text) => (EventLevel::Failure, text),
            DaemonMessage::Resolved(text) => (EventLevel::Success, format!("resolved: {text}")),
        };
        self.multi_progress.suspend(|| {
            output::print_status(format_args!(
                "{} {} {}",
                format_current_time(),
                output::format_level_icon(level),
                replace_control_characters(&format!("{label}{text}"))
            ))
        });
    }

    pub fn finish(&self) {
        let mut spinners = self.spinners.lock();
        spinners.drain().for_each(|(_, spinner)| spinner.finish_and_clear());
    }
}

fn format_current_time() -> String {
    output::format_timestamp(Timestamp::now(), "%H:%M:%S")
}
