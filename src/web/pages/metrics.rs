//! Serves the metrics as a page of charts and in the Prometheus text format.

use std::sync::Arc;

use axum::extract::{self, Query};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use jiff::Span;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use maud::{Html, ToHtml, html};
use serde::Deserialize;

use super::chart::{self, ChartColumn};
use super::components::{self, render_empty_state, render_stat};
use super::layout::{self, NavSection};
use crate::engine::backlog::TopicPhase;
use crate::engine::metrics::{
    MetricsCache, MetricsReport, NamedMetrics, UsageSummary, format_duration, format_percent,
    format_token_count, prometheus,
};
use crate::engine::runtime::get_current_utc_date;
use crate::model::journal::Cost;
use crate::util::text::format_count;
use crate::web::error::HttpResult;
use crate::web::state::AppState;

/// Selectable ranges in days, including today; 0 means all time.
const RANGES: [(u16, &str); 5] =
    [(1, "Today"), (7, "7 days"), (30, "30 days"), (90, "90 days"), (0, "All time")];
const MAX_COLUMNS: usize = 90;
const MAX_TOPICS: usize = 10;

#[derive(Deserialize)]
pub struct MetricsPageQuery {
    days: Option<u16>,
}

pub async fn handle_prometheus_metrics(
    extract::State(app): extract::State<Arc<AppState>>,
) -> HttpResult<impl IntoResponse> {
    let status = app.open_control()?.load_status().await?;
    let states = TopicPhase::ALL.map(|state| {
        (
            state.to_string(),
            status.topics.iter().filter(|topic| topic.detail.state == state).count(),
        )
    });
    let report =
        app.with_metrics_cache(|metrics_cache| metrics_cache.build_report(&app.engine, None))?;
    Ok((
        [(CONTENT_TYPE, prometheus::CONTENT_TYPE)],
        prometheus::render_metrics(&report, &states, status.running),
    ))
}

/// Builds the report for the last `days` UTC days, the same days that the budget uses. 0 means all
/// time.
pub fn build_recent_report(
    app: &AppState,
    metrics_cache: &MetricsCache,
    days: u16,
) -> anyhow::Result<MetricsReport> {
    let since =
        compute_start_date(days).map(|day| TimeZone::UTC.to_timestamp(day.into())).transpose()?;
    metrics_cache.build_report(&app.engine, since)
}

fn compute_start_date(days: u16) -> Option<Date> {
    Some(get_current_utc_date().saturating_sub(Span::new().days(days.checked_sub(1)?)))
}

pub async fn handle_metrics_page(
    extract::State(app): extract::State<Arc<AppState>>,
    Query(MetricsPageQuery { days }): Query<MetricsPageQuery>,
) -> HttpResult {
    let days = days.unwrap_or(30);
    let report =
        app.with_metrics_cache(|metrics_cache| build_recent_report(&app, metrics_cache, days))?;
    let content = html! {
        div.heading { h1 { "Metrics" } }
        nav.tabs aria-label="Range" {
            @for (item, name) in RANGES {
                (components::render_tab(&app.build_url_with_query("/charts", &[("days", &item.to_string())]), name, None, item == days))
            }
        }
        @if let Some(first) = report.days.first() {
            (render_summary_stats(&report))
            (render_time_series(&report, compute_start_date(days).unwrap_or(first.date)))
            section { h2 { "Cost breakdown" } (render_cost_breakdown(&app, &report)) }
            section { h2 { "Rules and checks" } div.pair { (render_rule_table(&report)) (render_check_table(&report)) } }
            section { h2 { "Failures and retries" } (render_robustness_stats(&report)) }
        } @else {
            (render_empty_state("No metrics for this period", "Metrics are recorded when a topic runs on this machine."))
        }
    };
    Ok(layout::render_page(&app, NavSection::Metrics, "Metrics", content))
}

/// Renders `cost` for a summary statistic, marking any runs of unknown cost.
pub fn render_usd_cost(cost: Cost) -> Html {
    html! {
        @if cost.usd > 0.0 && cost.unpriced_runs > 0 {
            (Cost { unpriced_runs: 0, ..cost }) small { " + unknown" }
        } @else {
            (cost)
        }
    }
}

fn render_summary_stats(MetricsReport { completion, cost, .. }: &MetricsReport) -> Html {
    let or_dash = |text: Option<String>| text.unwrap_or("–".to_owned());
    let time = completion.lead_time_seconds;
    let runs = match cost.total.unpriced_runs {
        0 => format!("runs: {}, tokens: {}", cost.total.runs, cost.total.format_token_count()),
        unpriced_count => format!("{unpriced_count} of {} runs reported no cost", cost.total.runs),
    };
    let average = cost.per_milestone.map(|average| {
        format!(
            "runs: {:.1}, tokens: {}",
            average.runs,
            format_token_count(average.tokens, cost.total.unmetered_runs)
        )
    });
    html! {
        dl.stats {
            (render_stat("Milestones landed", completion.milestones_landed, format!("topics done: {}", completion.topics_done)))
            (render_stat("First-pass rate", or_dash(completion.first_pass_rate.map(format_percent)), "landed with no rejection"))
            (render_stat("Lead time", or_dash(time.map(|time| format_duration(time.median))),
                time.map_or_default(|time| format!("median; 90% within {}", format_duration(time.p90)))))
            (render_stat("Spent", render_usd_cost(cost.total.to_cost()), runs))
            (render_stat("Per milestone", cost.get_cost_per_milestone().map_or("–".to_html(), render_usd_cost), average.unwrap_or_default()))
        }
    }
}

/// Renders the cost and milestone charts. Each column is one day, or several if there are more than
/// `MAX_COLUMNS` days.
fn render_time_series(report: &MetricsReport, first: Date) -> Html {
    let days = &report.days;
    let total = report.cost.total;
    let dates: Vec<Date> = first
        .series(Span::new().days(1))
        .take_while(|date| *date <= get_current_utc_date())
        .collect();
    let mut cost_columns = Vec::new();
    let mut milestone_columns = Vec::new();
    for dates in dates.chunks(dates.len().div_ceil(MAX_COLUMNS).max(1)) {
        let mut cost = Cost::default();
        let mut landed_count = 0;
        let mut first_pass_count = 0;
        for day in days.iter().filter(|day| (dates[0]..=dates[dates.len() - 1]).contains(&day.date))
        {
            cost += day.usage.to_cost();
            (landed_count, first_pass_count) =
                (landed_count + day.milestones_landed, first_pass_count + day.first_pass);
        }
        let label = dates[0].strftime("%-d %b").to_string();
        cost_columns.push(ChartColumn {
            label: label.clone(),
            segments: vec![(cost.usd, "active")],
            tooltip: cost.to_string(),
        });
        milestone_columns.push(ChartColumn {
            label,
            segments: vec![
                (first_pass_count as f64, "good"),
                ((landed_count - first_pass_count) as f64, "warning"),
            ],
            tooltip: format!("{landed_count} landed, {first_pass_count} on the first attempt"),
        });
    }
    html! {
        div.pair {
            div.panel {
                h3 {
                    "Spending"
                    @if total.unpriced_runs > 0 { span.legend { "without " (format_count(total.unpriced_runs as usize, "run")) " of unknown cost" } }
                }
                @if total.usd.is_none() {
                    p.faint { "No run has reported a cost." }
                } @else {
                    (chart::render_column_chart("Cost in USD over time", &cost_columns, |usd| format!("${usd:.*}", if usd.fract() == 0.0 { 0 } else { 2 })))
                }
            }
            div.panel {
                h3 { "Milestones landed" span.legend { span.dot.good {} "first attempt" span.dot.warning {} "after repair" } }
                (chart::render_column_chart("Milestones landed over time", &milestone_columns, |milestone_columns| milestone_columns.to_string()))
            }
        }
    }
}

fn render_cost_breakdown(app: &AppState, report: &MetricsReport) -> Html {
    let to_rows = |rows: &[NamedMetrics<UsageSummary>]| -> Vec<_> {
        rows.iter().map(|row| (row.name.to_html(), row.values)).collect()
    };
    let topics = report.topics.iter().take(MAX_TOPICS).map(|topic| {
        (html! { a href=(app.build_topic_url(&topic.id, "")) { (topic.title) } }, topic.usage)
    });
    html! {
        div.pair {
            div.stack { (render_cost_table("Role", &to_rows(&report.roles))) (render_cost_table("Model", &to_rows(&report.models))) }
            (render_cost_table("Costliest topics", &topics.collect::<Vec<_>>()))
        }
    }
}

/// Renders a cost table. The bars represent USD, or run counts if no cost is known.
fn render_cost_table(heading: &str, rows: &[(Html, UsageSummary)]) -> Html {
    let has_usd_cost = rows.iter().any(|(_, usage)| usage.to_cost().usd > 0.0);
    let get_bar_value = |summary: &UsageSummary| {
        if has_usd_cost { summary.to_cost().usd } else { summary.runs as f64 }
    };
    let max_value = rows.iter().map(|(_, usage)| get_bar_value(usage)).fold(0.0, f64::max);
    html! {
        div.panel.flush { table {
            thead { tr { th { (heading) } td.wide {} th.number { "Cost" } th.number { "Tokens" } th.number { "Runs" } } }
            tbody {
                @for (name, usage) in rows {
                    tr {
                        th.name { (name) }
                        td.wide { (chart::render_bar(0.0, get_bar_value(usage) / max_value, "active")) }
                        td.number { (render_usd_cost(usage.to_cost())) }
                        td.number { (usage.format_token_count()) }
                        td.number { (usage.runs) }
                    }
                }
            }
        } }
    }
}

fn render_rule_table(report: &MetricsReport) -> Html {
    let rules = &report.safety.rules;
    let totals = rules.iter().map(|rule| (rule.values.denials + rule.values.violations) as f64);
    let max_value = totals.clone().fold(0.0, f64::max);
    html! {
        div.panel.flush { table {
            thead { tr { th { "Rule" } td.wide {} th.number { "At the gate" } th.number { "At verification" } } }
            tbody {
                @for (NamedMetrics { name, values: counts }, total) in rules.iter().zip(totals) {
                    tr.faint[total == 0.0] {
                        th.name.mono title=(name) { (name) }
                        td.wide { (chart::render_bar(0.0, total / max_value, "warning")) }
                        td.number { (counts.denials) }
                        td.number { (counts.violations) }
                    }
                }
                @if rules.is_empty() { tr { td.faint colspan="4" { "There are no rules, and the gate has denied nothing." } } }
            }
        } }
    }
}

fn render_check_table(report: &MetricsReport) -> Html {
    let checks = &report.robustness.checks;
    html! {
        div.panel.flush { table {
            thead { tr { th { "Check" } @for name in ["Passed", "Cached", "Flaky", "Failed", "Not run"] { th.number { (name) } } } }
            tbody {
                @for NamedMetrics { name, values: counts } in checks {
                    tr { th.name.mono { (name) } @for (_, occurrences) in counts.to_labeled_counts() { td.number.faint[occurrences == 0] { (occurrences) } } }
                }
                @if checks.is_empty() { tr { td.faint colspan="6" { "No check has run." } } }
            }
        } }
    }
}

fn render_robustness_stats(MetricsReport { completion, robustness, .. }: &MetricsReport) -> Html {
    html! {
        dl.stats {
            (render_stat("Rejections", robustness.rejections, "rejected by verification"))
            (render_stat("Spiral stops", robustness.spiral_stops, "searched without editing"))
            (render_stat("Replans", robustness.replans, "plans regenerated"))
            (render_stat("Flaky checks", robustness.flaky_checks, "passed on a retry"))
            (render_stat("Restarts", robustness.restarts, "todos interrupted"))
            (render_stat("Failures", completion.failures, "escalated to a person"))
        }
    }
}
