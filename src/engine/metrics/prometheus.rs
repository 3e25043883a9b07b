//! Renders a report in the Prometheus text format. Topic ids are not labels, because their
//! cardinality is unbounded.

use std::fmt::{Display, Write as _};

use super::MetricsReport;
use super::counters::UsageCounters;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Histogram bucket bounds in seconds, from one minute to one week.
const LEAD_TIME_BUCKETS: [u32; 8] = [60, 300, 900, 1800, 3600, 14_400, 86_400, 604_800];

/// Renders `report`. `states` holds the current number of topics in each state.
pub fn render_metrics(
    report: &MetricsReport,
    states: &[(String, usize)],
    is_running: bool,
) -> String {
    let mut writer = ExpositionWriter::default();
    let counters = &report.counters;
    writer.begin_family(
        "engine_running",
        "gauge",
        "Whether an engine is running for this checkout.",
    );
    writer.write_sample(&[], u8::from(is_running));
    writer.begin_family("topics", "gauge", "Topics, by state.");
    states.iter().for_each(|(state, topics)| writer.write_sample(&[("state", state)], topics));

    for (name, help, value) in [
        ("milestones_landed", "Milestones landed.", counters.landed),
        ("milestones_first_pass", "Milestones landed with no rejection.", counters.first_pass),
        ("topic_failures", "Times that a topic failed.", counters.failures),
        ("rejections", "Verifications that rejected the work.", counters.rejections),
        ("spiral_stops", "Runs stopped for searching without an edit.", counters.spiral_stops),
        ("replans", "Replans requested by the synthesizer.", counters.replans),
        ("restarts", "Todos that were interrupted and restarted.", counters.restarts),
    ] {
        writer.begin_counter(name, help);
        writer.write_sample(&[], value);
    }

    // Omit the sample for a value that no run has reported.
    let mut write_usage_counter = |name, help, metric_value: fn(&UsageCounters) -> Option<f64>| {
        writer.begin_counter(name, help);
        for (run_labels, usage) in counters.usage.iter() {
            let labels = [("role", &*run_labels.role.to_string()), ("model", &run_labels.model)];
            metric_value(usage)
                .into_iter()
                .for_each(|metric_value| writer.write_sample(&labels, metric_value));
        }
    };
    write_usage_counter("runs", "Agent runs started.", |run_usage| Some(run_usage.started as f64));
    write_usage_counter("runs_refused", "Runs that the provider rejected.", |run_usage| {
        Some(run_usage.refused as f64)
    });
    write_usage_counter("runs_priced", "Runs that reported a cost.", |run_usage| {
        Some(run_usage.priced as f64)
    });
    write_usage_counter("runs_metered", "Runs that reported tokens.", |run_usage| {
        Some(run_usage.metered as f64)
    });
    write_usage_counter(
        "cost_usd",
        "Cost in US dollars of the runs that reported a cost.",
        |run_usage| (run_usage.priced > 0).then_some(run_usage.usd),
    );
    write_usage_counter("input_tokens", "Input tokens.", |run_usage| {
        (run_usage.metered > 0).then_some(run_usage.tokens.input as f64)
    });
    write_usage_counter("cached_tokens", "Input tokens read from cache.", |run_usage| {
        (run_usage.metered > 0).then_some(run_usage.tokens.cached as f64)
    });
    write_usage_counter("output_tokens", "Output tokens.", |run_usage| {
        (run_usage.metered > 0).then_some(run_usage.tokens.output as f64)
    });

    writer.begin_counter("denials", "Tool calls that the gate denied.");
    counters
        .rules
        .iter()
        .for_each(|(rule, counts)| writer.write_sample(&[("rule", rule)], counts.denials));
    writer.begin_counter("violations", "Violations caught at verification.");
    counters
        .rules
        .iter()
        .for_each(|(rule, counts)| writer.write_sample(&[("rule", rule)], counts.violations));
    writer.begin_counter("checks", "Verdicts of checks.");
    for (check, verdicts) in counters.checks.iter() {
        for (verdict, count) in verdicts.to_labeled_counts() {
            writer.write_sample(&[("check", check), ("verdict", verdict)], count);
        }
    }
    writer.write_lead_time_histogram(&counters.lead_times);
    writer.text
}

#[derive(Default)]
struct ExpositionWriter {
    text: String,
    family: String,
}

impl ExpositionWriter {
    fn begin_family(&mut self, name: &str, kind: &str, help: &str) {
        self.family = format!("orch_{name}");
        writeln!(self.text, "# HELP orch_{name} {help}\n# TYPE orch_{name} {kind}").ok();
    }

    fn begin_counter(&mut self, name: &str, help: &str) {
        self.begin_family(&format!("{name}_total"), "counter", help);
    }

    fn write_sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.write_suffixed_sample("", labels, value);
    }

    fn write_suffixed_sample(
        &mut self,
        suffix: &str,
        labels: &[(&str, &str)],
        value: impl Display,
    ) {
        let labels = labels.iter().map(|(name, value)| {
            let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            format!("{name}=\"{value}\"")
        });
        let labels = labels.reduce(|joined, next| format!("{joined},{next}"));
        let labels = labels.map_or_default(|labels| format!("{{{labels}}}"));
        writeln!(self.text, "{}{suffix}{labels} {value}", self.family).ok();
    }

    fn write_lead_time_histogram(&mut self, sorted_seconds: &[f64]) {
        self.begin_family(
            "lead_time_seconds",
            "histogram",
            "Seconds from the opening of a topic to the landing of its last milestone.",
        );
        for bound in LEAD_TIME_BUCKETS {
            let bucket_count =
                sorted_seconds.partition_point(|&seconds| seconds <= f64::from(bound));
            self.write_suffixed_sample("_bucket", &[("le", &bound.to_string())], bucket_count);
        }
        self.write_suffixed_sample("_bucket", &[("le", "+Inf")], sorted_seconds.len());
        self.write_suffixed_sample(
            "_sum",
            &[],
            sorted_seconds.iter().fold(0.0, |sum, seconds| sum + seconds),
        );
        self.write_suffixed_sample("_count", &[], sorted_seconds.len());
    }
}
