//! Renders each verification of a topic, with the output of its checks.

use anyhow::Result;
use maud::{Html, html};

use super::TopicView;
use crate::engine::metrics::format_duration;
use crate::model::journal::CheckVerdict;
use crate::web::pages::components::{
    render_badge, render_empty_state, render_event_line, render_relative_time,
};
use crate::web::topic_history::{CheckRunSummary, VerificationSummary};

const MAX_VERIFICATIONS: usize = 20;
const MAX_OUTPUT_BYTES: u64 = 16 << 10;

pub fn render_checks_tab(view: &TopicView) -> Result<Html> {
    let verifications = &view.history.verifications;
    Ok(html! {
        @if verifications.is_empty() {
            (render_empty_state("Nothing has been verified yet", "Once a milestone's todos are done, its checks and their output appear here."))
        }
        @for (index, verification_summary) in verifications.iter().enumerate().rev().take(MAX_VERIFICATIONS) {
            (render_verification(view, index, verification_summary))
        }
        @if verifications.len() > MAX_VERIFICATIONS { p.faint { "Earlier verifications are in the log tab." } }
    })
}

fn render_verification(
    view: &TopicView,
    index: usize,
    verification_summary: &VerificationSummary,
) -> Html {
    let findings = verification_summary
        .finding_indices
        .iter()
        .filter_map(|&entry_index| view.entries[entry_index].line.as_ref());
    html! {
        section id={ "verification-" (index) } {
            h2 { span.title { (verification_summary.milestone) } " " span.count { "round " (verification_summary.round) } span.meta { (render_relative_time(verification_summary.started_at)) } }
            div.stack.tight {
                @for check in &verification_summary.checks { (render_check(view, check)) }
                ol.story.bare { @for line in findings { (render_event_line(html! {}, line)) } }
            }
        }
    }
}

fn render_check(view: &TopicView, check: &CheckRunSummary) -> Html {
    let (class, verdict) = get_verdict_style(check.verdict);
    let log_names: Vec<&str> = view.logs.find_check_logs(check).collect();
    html! {
        details.fold open[!check.verdict.is_pass()] {
            summary data-item {
                strong.mono { (check.name) }
                (render_badge(class, verdict))
                span.meta { (format_duration(check.ended_at.duration_since(check.started_at).as_secs_f64())) }
            }
            @for name in &log_names {
                @match view.logs.read_tail(name, MAX_OUTPUT_BYTES).filter(|output| !output.is_empty()) {
                    Some(output) => {
                        pre.output tabindex="0" { (output) }
                        p.links { a href=(view.build_log_url(name)) { "Full output" } }
                    }
                    None => p.links.faint { "The check produced no output." },
                }
            }
            @if log_names.is_empty() {
                p.links.faint {
                    @if check.verdict == CheckVerdict::Cached { "The check was skipped, because it passed earlier on the same inputs." }
                    @else { "The check's log is not stored on this machine." }
                }
            }
        }
    }
}

pub fn get_verdict_style(verdict: CheckVerdict) -> (&'static str, &'static str) {
    match verdict {
        CheckVerdict::Passed => ("good", "passed"),
        CheckVerdict::Cached => ("good", "cached"),
        CheckVerdict::Flaky => ("warning", "flaky"),
        CheckVerdict::Failed => ("bad", "failed"),
        CheckVerdict::CouldNotRun => ("bad", "could not run"),
    }
}
