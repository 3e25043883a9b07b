//! Renders a topic's agent runs: their timeline, and the gate's decision on each tool call.

use anyhow::Result;
use jiff::Timestamp;
use maud::{Html, html};

use super::TopicView;
use crate::engine::agent::ToolCallRecord;
use crate::engine::metrics::{format_compact_number, format_duration};
use crate::model::journal::CheckVerdict;
use crate::util::text::{format_count, truncate_middle};
use crate::web::pages::chart;
use crate::web::pages::components::{
    self, render_badge, render_empty_state, render_relative_time, render_text,
};
use crate::web::topic_history::AgentRunSummary;

const MAX_ROWS: usize = 200;
/// Number of recent runs whose tool calls are listed. Older runs' calls, and allowed calls before a
/// run's last `MAX_CALLS`, are only in the call log.
const MAX_RUNS_WITH_CALLS: usize = 60;
const MAX_CALLS: usize = 100;

impl TopicView<'_> {
    pub(super) fn is_run_in_progress(&self, run_index: usize) -> bool {
        self.history.is_run_in_progress(run_index)
            && self.status.detail.state.is_active()
            && self.app.is_engine_running()
    }
}

struct TimelineRow {
    name: Html,
    class: &'static str,
    started_at: Timestamp,
    /// `None` if the run was killed.
    ended_at: Option<Timestamp>,
    cost: Html,
}

pub fn render_timeline(view: &TopicView) -> Html {
    let mut rows = build_timeline_rows(view);
    rows.sort_by_key(|row| row.started_at);
    let omitted_count = rows.drain(..rows.len().saturating_sub(MAX_ROWS)).count();
    let times: Vec<(f64, f64)> = rows
        .iter()
        .map(|row| {
            let seconds = |time: Timestamp| time.duration_since(rows[0].started_at).as_secs_f64();
            (seconds(row.started_at), seconds(row.ended_at.unwrap_or(row.started_at)))
        })
        .collect();
    html! {
        @if !rows.is_empty() {
            section.panel #timeline {
                h3 { "Timeline" @if omitted_count > 0 { span.legend { (omitted_count) " earlier rows omitted" } } }
                table.timeline {
                    @for ((row, (from, to)), (start, end)) in rows.iter().zip(compress_idle_gaps(&times)).zip(&times) {
                        tr {
                            th.name { (row.name) }
                            td.wide { (chart::render_bar(from, to.max(from + f64::EPSILON), row.class)) }
                            td.number.faint { @if row.ended_at.is_some() { (format_duration(end - start)) } @else { "interrupted" } }
                            td.number { (row.cost) }
                        }
                    }
                }
            }
        }
    }
}

fn build_timeline_rows(view: &TopicView) -> Vec<TimelineRow> {
    let runs = view.history.runs.iter().enumerate().map(|(index, run)| {
        let is_in_progress = view.is_run_in_progress(index);
        TimelineRow {
            name: html! { a href={ (view.app.build_tab_url(view.id(), "calls")) "#run-" (index) } { (render_run_name(run)) } },
            class: get_run_class(run, is_in_progress),
            started_at: run.started_at,
            ended_at: run.ended_at.or(is_in_progress.then(Timestamp::now)),
            cost: if is_in_progress { render_badge("active", "running") } else { html! { (run.cost) } },
        }
    });
    let checks = view.history.verifications.iter().flat_map(|verification| &verification.checks);
    let checks = checks.filter(|check| check.verdict != CheckVerdict::Cached).map(|check| TimelineRow {
        name: html! { a href=(view.app.build_tab_url(view.id(), "checks")) { "check " span.mono { (check.name) } } },
        class: super::checks::get_verdict_style(check.verdict).0,
        started_at: check.started_at,
        ended_at: Some(check.ended_at),
        cost: html! {},
    });
    runs.chain(checks).collect()
}

/// Converts the sorted intervals `times` to fractions of the timeline. Each idle gap is limited to
/// 1/20 of the total active time, so that a long wait does not make the bars too narrow.
fn compress_idle_gaps(times: &[(f64, f64)]) -> Vec<(f64, f64)> {
    let mut max_end = 0.0_f64;
    let mut gaps = Vec::new();
    for &(from, to) in times {
        gaps.push((from - max_end).max(0.0));
        max_end = max_end.max(to);
    }
    let max_gap = (max_end - gaps.iter().sum::<f64>()) / 20.0;
    let excess_gaps = gaps.iter().map(|gap| (gap - max_gap).max(0.0));
    let total_duration = max_end - excess_gaps.clone().sum::<f64>();
    let mut removed_duration = 0.0;
    let fractions = times.iter().zip(excess_gaps).map(|((from, to), excess)| {
        removed_duration += excess;
        ((from - removed_duration) / total_duration, (to - removed_duration) / total_duration)
    });
    fractions.collect()
}

fn render_run_name(run: &AgentRunSummary) -> Html {
    let detail = run.todo.as_ref().map(ToString::to_string).or(run.persona.clone());
    html! { (run.role) @if let Some(detail) = detail { " " span.mono { (detail) } } }
}

fn get_run_class(run: &AgentRunSummary, is_in_progress: bool) -> &'static str {
    match run.ended_at {
        _ if is_in_progress => "active pulse",
        None => "warning",
        Some(_) if run.has_failed => "bad",
        Some(_) if run.role.can_edit_files() => "active",
        Some(_) => "thought",
    }
}

pub fn render_calls_tab(view: &TopicView) -> Result<Html> {
    let runs = view.history.runs.iter().enumerate().rev();
    Ok(html! {
        @if view.history.runs.is_empty() {
            (render_empty_state("No agent has run yet", "Each run will be listed here, with the gate's decision on every tool call."))
        }
        div.stack.tight {
            @for (age, (index, run)) in runs.take(MAX_ROWS).enumerate() {
                @let calls = view.logs.read_tool_calls(run).filter(|_| age < MAX_RUNS_WITH_CALLS).map(Vec::from_iter);
                (render_run(view, index, run, calls.as_deref()))
            }
        }
    })
}

fn render_run(
    view: &TopicView,
    index: usize,
    run: &AgentRunSummary,
    calls: Option<&[ToolCallRecord]>,
) -> Html {
    let is_in_progress = view.is_run_in_progress(index);
    let all_calls = calls.unwrap_or_default();
    let denied_count = all_calls.iter().filter(|call| call.denial.is_some()).count();
    let files = [("prompt.md", "Prompt"), ("log", "Transcript"), ("calls.jsonl", "All calls")];
    let files: Vec<_> = files
        .iter()
        .filter_map(|(extension, name)| Some((view.logs.find_run_file(run, extension)?, name)))
        .collect();
    let first_visible_index = all_calls.len().saturating_sub(MAX_CALLS);
    let visible_calls = all_calls
        .iter()
        .enumerate()
        .filter(|(call_index, call)| *call_index >= first_visible_index || call.denial.is_some());
    html! {
        details.fold id={ "run-" (index) } open[is_in_progress || denied_count > 0] {
            summary data-item {
                span.dot.(get_run_class(run, is_in_progress)) {}
                strong { (render_run_name(run)) }
                @if calls.is_some() { span.faint { (format_count(all_calls.len(), "call")) } }
                @if denied_count > 0 { (render_badge("bad", format_args!("{denied_count} denied"))) }
                span.meta {
                    @if let Some(model) = &run.model { span.mono { (model) } }
                    @if let Some(tokens) = run.tokens { span { (format_compact_number(tokens.total())) " tokens" } }
                    @if !is_in_progress { (components::render_cost(run.cost)) }
                    (render_relative_time(run.started_at))
                }
            }
            @if !all_calls.is_empty() {
                table.calls { @for (call_index, call) in visible_calls.take(2 * MAX_CALLS) { (render_call_row(call_index + 1, call)) } }
            }
            p.links {
                @if files.is_empty() { span.faint { "Its logs are on another machine, or have been deleted. Denials remain in the log tab." } }
                @for (file, name) in files { a href=(view.build_log_url(&file)) { (name) } }
            }
        }
    }
}

fn render_call_row(number: usize, call: &ToolCallRecord) -> Html {
    html! {
        tr.denied[call.denial.is_some()] {
            td.number.faint { (number) }
            td { @if call.denial.is_some() { (render_badge("bad", "denied")) } @else { span.faint { "allowed" } } }
            th { (call.tool) }
            td.wide {
                span.mono.text { (truncate_middle(&call.summary, 2000)) }
                @if let Some((rule, reason)) = &call.denial { p.result.bad { code { (rule) } " " (render_text(&truncate_middle(reason, 2000))) } }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn limits_idle_gap_width_in_timeline() {
        let fractions =
            super::compress_idle_gaps(&[(0.0, 10.0), (5.0, 10.0), (86_000.0, 86_010.0)]);
        assert_eq!(fractions, [(0.0, 10.0 / 21.0), (5.0 / 21.0, 10.0 / 21.0), (11.0 / 21.0, 1.0)]);
    }
}
