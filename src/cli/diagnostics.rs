//! Renders violations as rustc-style diagnostics.

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::output::{self, BOLD};
use crate::engine::rule_check::{RuleCheckReport, RuleFinding};
use crate::util::text::{
    format_count, replace_control_characters, to_single_line, truncate_middle,
};

/// Limits the output so that the first diagnostic stays in the scrollback.
const MAX_DIAGNOSTICS: usize = 50;
const MAX_OUTPUT_BYTES: usize = 2000;

/// Renders one diagnostic per finding, followed by the total. Returns an empty list if there are no
/// findings.
pub fn render_diagnostics(report: &RuleCheckReport) -> Vec<String> {
    let total = report.findings.len();
    let mut paragraphs: Vec<String> =
        report.findings.iter().take(MAX_DIAGNOSTICS).map(render_diagnostic).collect();
    let violations = format_count(total, "violation");
    match total {
        0 => {}
        1..=MAX_DIAGNOSTICS => paragraphs.push(output::apply_style(BOLD, violations)),
        _ => paragraphs.push(output::apply_style(
            BOLD,
            format!("{violations}; the first {MAX_DIAGNOSTICS} are shown"),
        )),
    }
    paragraphs
}

fn render_diagnostic(RuleFinding { violation, commit, excerpt, output }: &RuleFinding) -> String {
    let title = Level::ERROR.primary_title(replace_control_characters(&violation.message));
    let group = Group::with_title(title.id(to_single_line(&violation.rule, 80)));
    let path = replace_control_characters(&violation.path).replace('\n', "\\n");
    let group = match excerpt.as_ref().zip(violation.line) {
        Some((excerpt, line)) => {
            let snippet = Snippet::source(&excerpt.text).path(path).line_start(line);
            group.element(snippet.annotation(AnnotationKind::Primary.span(excerpt.span.clone())))
        }
        None => group.element(Origin::path(path)),
    };
    let output_note = (!output.is_empty())
        .then(|| replace_control_characters(&truncate_middle(output, MAX_OUTPUT_BYTES)));
    let commit = commit.map(|commit| format!("in commit {}", commit.to_short_hex()));
    let notes = output_note.into_iter().chain(commit).map(|note| Level::NOTE.message(note));
    Renderer::styled().render(&[group.elements(notes)]) + "\n"
}
