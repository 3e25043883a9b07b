//! Aggregates the events of one journal into daily counters. Performs no I/O and does not read the
//! clock.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::counters::{Counters, RunLabels};
use crate::engine::runtime::to_utc_date;
use crate::model::journal::{
    ApprovalRequest, ApprovalSubject, CheckVerdict, Event, RunTracker, SPIRAL_RULE_ID,
    SynthesisVerdict, TodoOutcome, TodoState, TopicState,
};
use crate::model::topic::TopicId;
use crate::policy::config::role::Role;

/// The model label of a run whose start event has no backend.
const UNKNOWN_MODEL: &str = "unknown";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TopicMetrics {
    /// `None` for a journal without a topic, such as the chat journal.
    pub topic: Option<TopicId>,
    pub title: String,
    /// The time of the latest event.
    #[serde(rename = "latest")]
    pub last_event_at: Timestamp,
    pub(super) days: Vec<DailyCounters>,
    /// The start time and labels of each run without an end event, while the topic is active.
    #[serde(rename = "unended")]
    pub(super) open_runs: Vec<(Timestamp, RunLabels)>,
}

/// The counters for the events from `first` to `last` within one UTC day.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct DailyCounters {
    pub first: Timestamp,
    pub last: Timestamp,
    #[serde(rename = "tally")]
    pub counters: Counters,
}

impl TopicMetrics {
    /// Returns whether the counters of one day include events both before and at or after `time`.
    pub(super) fn has_bucket_spanning(&self, time: Timestamp) -> bool {
        self.days.iter().any(|day| day.first < time && time <= day.last)
    }

    /// Returns a copy in which the runs that satisfy `is_in_progress` are excluded from the run
    /// count, because they may still report a cost. Returns `None` if there are no such runs.
    pub(super) fn exclude_runs_in_progress(
        &self,
        is_in_progress: impl Fn(Timestamp, Role) -> bool,
    ) -> Option<Self> {
        let mut adjusted = None;
        for (timestamp, labels) in self
            .open_runs
            .iter()
            .filter(|(timestamp, labels)| is_in_progress(*timestamp, labels.role))
        {
            adjusted
                .get_or_insert_with(|| self.clone())
                .get_counters_mut(*timestamp)
                .usage
                .get_or_insert_default(labels)
                .in_progress += 1;
        }
        adjusted
    }

    fn get_counters_mut(&mut self, timestamp: Timestamp) -> &mut Counters {
        let existing_index =
            self.days.iter().rposition(|day| to_utc_date(day.first) == to_utc_date(timestamp));
        let index = existing_index.unwrap_or_else(|| {
            self.days.reserve_exact(1);
            self.days.push(DailyCounters {
                first: timestamp,
                last: timestamp,
                counters: Counters::default(),
            });
            self.days.len() - 1
        });
        let day = &mut self.days[index];
        (day.first, day.last) = (day.first.min(timestamp), day.last.max(timestamp));
        &mut day.counters
    }
}

/// Builds [`TopicMetrics`] from events, and holds the state needed to process the next one.
#[derive(Default)]
pub(super) struct MetricsAggregator {
    metrics: TopicMetrics,
    /// Events before this time are not counted.
    since: Option<Timestamp>,
    topic_state: TopicState,
    opened_at: Option<Timestamp>,
    runs: RunTracker<(Timestamp, RunLabels)>,
    /// Whether the current milestone has been rejected. Its round count cannot be used, because a
    /// retry resets it.
    was_rejected: bool,
}

impl MetricsAggregator {
    pub fn with_start_time(since: Timestamp) -> Self {
        Self { since: Some(since), ..Self::default() }
    }

    pub fn build_metrics(&self) -> TopicMetrics {
        let open_runs = self
            .runs
            .iter()
            .filter(|(timestamp, _)| self.is_active() && Some(*timestamp) >= self.since);
        TopicMetrics { open_runs: open_runs.cloned().collect(), ..self.metrics.clone() }
    }

    pub fn is_new(&self) -> bool {
        self.opened_at.is_none()
    }

    /// Returns whether the topic is not finished, failed or cancelled, so that more events are
    /// likely.
    pub fn is_active(&self) -> bool {
        !self.topic_state.finished && !self.topic_state.is_failed_or_cancelled()
    }

    pub fn apply_event(&mut self, timestamp: Timestamp, event: &Event) {
        self.metrics.last_event_at = timestamp;
        self.count_event(timestamp, event);
        let was_finished = self.topic_state.finished;
        self.topic_state.apply(event);
        match (was_finished, self.topic_state.finished, self.opened_at) {
            (false, true, Some(opened_at)) if !matches!(event, Event::FinishedEarlier) => {
                let seconds = timestamp.duration_since(opened_at).as_secs_f64().max(0.0);
                self.update_counters(timestamp, |counters| counters.lead_times.push(seconds));
            }
            (true, false, _) | (_, _, None) => self.opened_at = Some(timestamp),
            _ => {}
        }
    }

    fn update_counters(&mut self, timestamp: Timestamp, update: impl FnOnce(&mut Counters)) {
        if self.since.is_none_or(|since| timestamp >= since) {
            update(self.metrics.get_counters_mut(timestamp));
        }
    }

    fn count_event(&mut self, timestamp: Timestamp, event: &Event) {
        match event {
            Event::Opened { topic, title, .. } => {
                (self.metrics.topic, self.metrics.title) = (Some(topic.clone()), title.clone());
            }
            Event::RunStarted { role, log, backend, model, .. } => {
                let model = match (backend, model) {
                    (Some(backend), Some(model)) => format!("{backend}/{model}"),
                    (backend, _) => backend.as_deref().unwrap_or(UNKNOWN_MODEL).to_owned(),
                };
                let labels = RunLabels { role: *role, model };
                self.update_counters(timestamp, |counters| {
                    counters.usage.get_or_insert_default(&labels).started += 1
                });
                self.runs.start_run(*role, log, (timestamp, labels));
            }
            // Attribute the cost to the start time of the run, so that no interval has a cost
            // without its run.
            Event::RunEnded { cost_usd, counts_toward_limit, tokens, .. } => {
                let Some((started_at, labels)) = self.runs.end_run(event) else { return };
                self.update_counters(started_at, |counters| {
                    let usage = counters.usage.get_or_insert_default(&labels);
                    usage.refused += u64::from(!counts_toward_limit);
                    usage.priced += u64::from(*counts_toward_limit && cost_usd.is_some());
                    usage.metered += u64::from(*counts_toward_limit && tokens.is_some());
                    usage.usd += cost_usd.unwrap_or(0.0);
                    usage.tokens += tokens.unwrap_or_default();
                });
            }
            Event::CallDenied { rule, .. } if rule == SPIRAL_RULE_ID => {
                self.update_counters(timestamp, |counters| counters.spiral_stops += 1);
            }
            Event::CallDenied { rule, .. } => {
                self.update_counters(timestamp, |counters| {
                    counters.rules.get_or_insert_default(rule).denials += 1
                });
            }
            Event::Rejected { rules, .. } => {
                self.was_rejected = true;
                self.update_counters(timestamp, |counters| {
                    counters.rejections += 1;
                    rules.iter().for_each(|rule| {
                        counters.rules.get_or_insert_default(rule).violations += 1
                    });
                });
            }
            Event::ApprovalNeeded {
                approval: ApprovalRequest { subject: ApprovalSubject::Diff { rules, .. }, .. },
            } => {
                self.update_counters(timestamp, |counters| {
                    rules
                        .iter()
                        .for_each(|rule| counters.rules.get_or_insert_default(rule).violations += 1)
                });
            }
            Event::Checked { name, verdict, .. } => self.update_counters(timestamp, |counters| {
                let verdicts = counters.checks.get_or_insert_default(name);
                *match verdict {
                    CheckVerdict::Passed => &mut verdicts.passed,
                    CheckVerdict::Cached => &mut verdicts.cached,
                    CheckVerdict::Flaky => &mut verdicts.flaky,
                    CheckVerdict::Failed => &mut verdicts.failed,
                    CheckVerdict::CouldNotRun => &mut verdicts.could_not_run,
                } += 1;
            }),
            Event::Landed { landed } | Event::Staged { landed, .. } => {
                let is_first_pass = !std::mem::take(&mut self.was_rejected);
                if landed.commit.is_some() {
                    self.update_counters(timestamp, |counters| {
                        counters.landed += 1;
                        counters.first_pass += u64::from(is_first_pass);
                    });
                }
            }
            Event::Synthesized { verdict: SynthesisVerdict::Replan, .. } => {
                self.update_counters(timestamp, |counters| counters.replans += 1);
            }
            Event::TodoEnded { outcome: TodoOutcome::Interrupted { .. }, .. } => {
                self.update_counters(timestamp, |counters| counters.restarts += 1);
            }
            // A kill that left no changes to save records no end event, so count the second start
            // as a restart.
            Event::TodoStarted { todo }
                if self.topic_state.get_todo_record(todo).state == TodoState::Running =>
            {
                self.update_counters(timestamp, |counters| counters.restarts += 1);
            }
            Event::Failed { .. } if !self.topic_state.is_failed_or_cancelled() => {
                self.update_counters(timestamp, |counters| counters.failures += 1);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn generate_event() -> impl Strategy<Value = Event> {
        let log = || (0..3).prop_map(|n| format!("{n}.log"));
        let id = "0".repeat(40);
        let costs = prop::option::of((0..8).prop_map(|n| f64::from(n) / 4.0));
        prop_oneof![
            log().prop_map(|log| json!({"event": "run_started", "role": "todo", "log": log})),
            (prop::option::of(log()), costs, any::<bool>()).prop_map(|(log, usd, counts_toward_limit)| {
                json!({"event": "run_ended", "role": "todo", "log": log, "cost_usd": usd, "counts": counts_toward_limit})
            }),
            Just(json!({"event": "rejected", "problem": "", "rules": ["a", "b"]})),
            Just(json!({"event": "landed", "landed": {"title": "", "commit": id}})),
            Just(json!({"event": "todo_started", "todo": "x"})),
            Just(json!({"event": "retried"})),
        ]
        .prop_map(|event| serde_json::from_value(event).unwrap())
    }

    fn timestamp_from_hours(hours: i64) -> Timestamp {
        Timestamp::from_second(hours * 3600).unwrap()
    }

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        /// `MetricsCache` recounts only the topics with a daily bucket that spans the start time.
        #[test]
        fn daily_buckets_match_full_recount(
            steps in prop::collection::vec((0..20_i64, generate_event()), 0..30),
            from in 0..200_i64,
        ) {
            let (mut all, mut later) = (MetricsAggregator::default(), MetricsAggregator::with_start_time(timestamp_from_hours(from)));
            let mut now = 0;
            for (wait, event) in &steps {
                now += wait;
                all.apply_event(timestamp_from_hours(now), event);
                later.apply_event(timestamp_from_hours(now), event);
            }
            let sum = |account: &TopicMetrics| {
                let mut sum = Counters::default();
                account.days.iter().filter(|day| day.first >= timestamp_from_hours(from)).for_each(|day| sum += &day.counters);
                sum
            };
            let usage = sum(&later.metrics).usage.sum_values();
            prop_assert!(usage.priced + usage.refused <= usage.started);
            if !all.metrics.has_bucket_spanning(timestamp_from_hours(from)) {
                prop_assert_eq!(sum(&all.metrics), sum(&later.metrics));
            }
        }
    }
}
