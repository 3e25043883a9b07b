//! Formats a report for a terminal or a CI job log.

use crate::cli::diagnostics::render_diagnostics;
use crate::cli::output::{BOLD, DIM, apply_style, format_level_icon};
use crate::engine::control::event_text::EventLevel;
use crate::engine::rule_check::RuleCheckVerdict;
use crate::engine::steps::verify::PullRequestReport;
use crate::util::text::to_single_line;

pub fn format_report(report: &PullRequestReport) -> Vec<String> {
    let format_line =
        |level, text: &str| format!("{} {}", format_level_icon(level), to_single_line(text, 2000));
    let mut lines = Vec::new();
    for violation in &report.for_review {
        lines.push(format_line(EventLevel::Warning, &format!("review {violation}")));
    }
    lines.extend(report.notes.iter().map(|note| format_line(EventLevel::Info, note)));
    lines.extend(render_diagnostics(&report.rule_report));
    for check in &report.checks {
        let cached_suffix = if check.cached { " on these inputs before" } else { "" };
        let level =
            if check.flaky { EventLevel::Warning } else { get_verdict_level(check.verdict) };
        lines.push(format_line(
            level,
            &format!("check {} {}{cached_suffix}", check.name, check.reason),
        ));
        let output = strip_ansi_escapes::strip_str(check.output.replace('\t', "    "));
        lines.extend(
            output.lines().map(|output_line| apply_style(DIM, format!("  | {output_line}"))),
        );
    }
    if report.gaps.as_ref().is_some_and(Vec::is_empty) {
        lines.push(format_line(EventLevel::Success, "the judge passed it"));
    }
    lines.extend(
        report
            .gaps
            .iter()
            .flatten()
            .map(|gap| format_line(EventLevel::Failure, &format!("gap: {gap}"))),
    );
    lines.extend(
        report
            .format_errors()
            .map(|error| format_line(EventLevel::Failure, &format!("error: {error}"))),
    );

    let verdict = match report.compute_verdict() {
        RuleCheckVerdict::Pass => "passed",
        RuleCheckVerdict::Fail => "failed",
        RuleCheckVerdict::Error => "could not run",
    };
    let merge_suffix = report.commits.map(|commits| {
        format!(": {} merged into {}", commits.head.to_short_hex(), commits.base.to_short_hex())
    });
    let icon = format_level_icon(get_verdict_level(report.compute_verdict()));
    let verdict = apply_style(BOLD, verdict);
    lines.push(format!("{icon} {verdict}{}", merge_suffix.unwrap_or_default()));
    lines
}

fn get_verdict_level(verdict: RuleCheckVerdict) -> EventLevel {
    if verdict == RuleCheckVerdict::Pass { EventLevel::Success } else { EventLevel::Failure }
}
