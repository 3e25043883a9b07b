//! The `orch metrics` command.

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::cli::output::{self, BOLD, DIM, apply_style, print_line};
use crate::cli::{CommandStatus, TrunkArgs};
use crate::engine::metrics::{
    MetricsCache, MetricsReport, NamedMetrics, ReportStartTime, UsageSummary, format_duration,
    format_percent, format_token_count,
};
use crate::util::text::{format_count, to_single_line};

/// The overview lists this many topics, in descending order of cost.
const MAX_OVERVIEW_TOPICS: usize = 10;

#[derive(Args)]
pub struct MetricsArgs {
    /// Start of the reporting period: a duration (7d, 12h), a date or a time
    #[arg(long, value_name = "WHEN")]
    since: Option<ReportStartTime>,
    /// Print only this table, in full
    #[arg(long, value_name = "WHAT")]
    by: Option<Breakdown>,
    /// Print all metrics and tables as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    trunk: TrunkArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Breakdown {
    Role,
    Model,
    Topic,
    Rule,
    Check,
    Day,
}

pub async fn run_metrics_command(
    MetricsArgs { since, by, json, trunk }: MetricsArgs,
) -> Result<CommandStatus> {
    let engine = trunk.open_engine().await?;
    let report = MetricsCache::open(&engine)?.build_report(&engine, since.map(|since| since.0))?;
    match by {
        _ if json => output::print_json(&report)?,
        Some(by) => print_table(&build_table(&report, by)),
        None if report.days.is_empty() && since.is_some() => {
            print_line("No events were recorded in the selected period.")
        }
        None if report.days.is_empty() => {
            print_line("No metrics yet: no topic has run in this repository.")
        }
        None => print_overview(&report),
    }
    Ok(CommandStatus::Success)
}

fn print_overview(report: &MetricsReport) {
    if let Some(since) = report.since {
        print_line(output::format_timestamp(since, "Since %a %d %b %Y, %H:%M %Z"));
    }
    for (heading, lines) in format_summary_sections(report) {
        for (heading, line) in std::iter::once(heading).chain(std::iter::repeat("")).zip(lines) {
            print_line(format_args!("{}  {line}", apply_style(BOLD, format_args!("{heading:10}"))));
        }
    }
    use Breakdown::{Check, Model, Role, Rule, Topic};
    for by in [Role, Model, Topic, Rule, Check] {
        let mut rows = build_table(report, by);
        let omitted_count = if matches!(by, Topic) {
            rows.len().saturating_sub(1 + MAX_OVERVIEW_TOPICS)
        } else {
            0
        };
        rows.truncate(rows.len() - omitted_count);
        if rows.len() > 1 {
            print_line("");
            print_table(&rows);
        }
        if omitted_count > 0 {
            print_line(apply_style(
                DIM,
                format_args!("and {omitted_count} more; `--by topic` lists them"),
            ));
        }
    }
}

fn format_summary_sections(report: &MetricsReport) -> [(&'static str, Vec<String>); 4] {
    let MetricsReport { completion, cost, safety, robustness, .. } = report;
    let format_total = |number: u64, noun| format_count(number as usize, noun);

    let mut completion_lines = vec![format!(
        "{} done, {} landed, {}",
        format_count(completion.topics_done, "topic"),
        format_total(completion.milestones_landed, "milestone"),
        format_total(completion.failures, "failure")
    )];
    let first_pass = completion.first_pass_rate.map(format_percent);
    completion_lines
        .extend(first_pass.map(|rate| format!("{rate} passed verification the first time")));
    completion_lines.extend(completion.lead_time_seconds.map(|time| {
        format!(
            "lead time: median {}, 90th percentile {}",
            format_duration(time.median),
            format_duration(time.p90)
        )
    }));

    let total = cost.total;
    let mut cost_lines = vec![format!(
        "{}; tokens: {}; runs: {}",
        total.to_cost(),
        total.format_token_count(),
        total.runs
    )];
    cost_lines.extend(cost.per_milestone.zip(cost.get_cost_per_milestone()).map(
        |(average, cost_text)| {
            let tokens = format_token_count(average.tokens, total.unmetered_runs);
            format!(
                "per landed milestone: {cost_text}; tokens: {tokens}; runs: {:.1}",
                average.runs
            )
        },
    ));
    if total.unpriced_runs > 0 {
        cost_lines.push(format!("{} reported no cost", format_total(total.unpriced_runs, "run")));
    }

    let safety_line = format!(
        "{} denied, {} caught at verification",
        format_total(safety.total.denials, "tool call"),
        format_total(safety.total.violations, "violation")
    );
    let robustness_counts = [
        format_total(robustness.rejections, "rejection"),
        format_total(robustness.spiral_stops, "spiral stop"),
        format_total(robustness.replans, "replan"),
        format_total(robustness.flaky_checks, "flaky check"),
        format_total(robustness.restarts, "restart"),
    ];
    [
        ("Completion", completion_lines),
        ("Cost", cost_lines),
        ("Safety", vec![safety_line]),
        ("Robustness", vec![robustness_counts.join(", ")]),
    ]
}

/// Builds the table for the breakdown `by`. The first row contains the column headers.
fn build_table(report: &MetricsReport, by: Breakdown) -> Vec<Vec<String>> {
    let build_cost_row = |name: &str, usage: &UsageSummary, extra_cells: &[String]| {
        let cost_cells =
            [usage.to_cost().to_string(), usage.format_token_count(), usage.runs.to_string()];
        [&[to_single_line(name, 60)], &cost_cells[..], extra_cells].concat()
    };
    let build_cost_rows = |rows: &[NamedMetrics<UsageSummary>]| {
        rows.iter().map(|row| build_cost_row(&row.name, &row.values, &[])).collect()
    };
    let build_count_row = |name: &str, counts: &[u64]| {
        std::iter::once(to_single_line(name, 60)).chain(counts.iter().map(u64::to_string)).collect()
    };
    let (headers, rows): (&str, Vec<Vec<String>>) = match by {
        Breakdown::Role => ("Role,Cost,Tokens,Runs", build_cost_rows(&report.roles)),
        Breakdown::Model => ("Model,Cost,Tokens,Runs", build_cost_rows(&report.models)),
        Breakdown::Topic => {
            let rows = report.topics.iter().map(|topic| {
                let extra_cells = [
                    topic.milestones_landed.to_string(),
                    topic.rejections.to_string(),
                    topic.lead_time_seconds.map_or("-".to_owned(), format_duration),
                ];
                build_cost_row(topic.id.as_str(), &topic.usage, &extra_cells)
            });
            ("Topic,Cost,Tokens,Runs,Landed,Rejected,Lead time", rows.collect())
        }
        Breakdown::Day => {
            let rows = report.days.iter().map(|day| {
                build_cost_row(
                    &day.date.to_string(),
                    &day.usage,
                    &[day.milestones_landed.to_string()],
                )
            });
            ("Day (UTC),Cost,Tokens,Runs,Landed", rows.collect())
        }
        Breakdown::Rule => {
            let rows = report.safety.rules.iter().map(|NamedMetrics { name, values }| {
                build_count_row(name, &[values.denials, values.violations])
            });
            ("Rule,Denied calls,Violations", rows.collect())
        }
        Breakdown::Check => {
            let rows = report.robustness.checks.iter().map(|NamedMetrics { name, values }| {
                build_count_row(name, &values.to_labeled_counts().map(|(_, count)| count))
            });
            ("Check,Passed,Cached,Flaky,Failed,Could not run", rows.collect())
        }
    };
    std::iter::once(headers.split(',').map(str::to_owned).collect()).chain(rows).collect()
}

/// Prints `rows` with the first column left-aligned and the others right-aligned.
fn print_table(rows: &[Vec<String>]) {
    let compute_width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..rows[0].len()).filter_map(compute_width).collect();
    for (row_index, row) in rows.iter().enumerate() {
        let mut line = format!("{:1$}", row[0], widths[0]);
        line.extend(
            row.iter()
                .zip(&widths)
                .skip(1)
                .map(|(cell, compute_width)| format!("  {cell:>compute_width$}")),
        );
        print_line(apply_style(if row_index == 0 { BOLD } else { Default::default() }, line));
    }
}
