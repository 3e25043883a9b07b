//! Annotations and a job summary for GitHub Actions, whose runner interprets some output lines as
//! workflow commands.

use std::io::Write as _;

use anyhow::{Context as _, Result};
use fs_err::File;
use serde_json::Value;

use crate::cli::output;
use crate::engine::rule_check::RuleCheckVerdict;
use crate::engine::steps::verify::PullRequestReport;
use crate::policy::Violation;
use crate::util::env::get_env_var;
use crate::util::text::{replace_control_characters, truncate_middle};

/// The runner displays at most this many annotations per level and step.
const MAX_ANNOTATIONS_PER_LEVEL: usize = 10;
const MAX_MESSAGE_BYTES: usize = 2000;
/// Half of the per-step limit, since other programs may also append to the summary.
const MAX_SUMMARY_BYTES: usize = 512 << 10;

pub struct ActionsWorkflow;

/// Disables the runner's processing of workflow commands until dropped.
pub struct StopCommandsGuard(String);

impl ActionsWorkflow {
    pub fn detect() -> Option<Self> {
        (get_env_var("GITHUB_ACTIONS")? == "true").then_some(Self)
    }

    pub fn stop_commands(&self) -> Result<StopCommandsGuard> {
        let mut random_bytes = [0; 16];
        getrandom::fill(&mut random_bytes)?;
        let token = hex::encode(random_bytes);
        output::print_line(format_args!("::stop-commands::{token}"));
        Ok(StopCommandsGuard(token))
    }

    pub fn write_summary(&self, report: &PullRequestReport) -> Result<()> {
        let Some(path) = get_env_var("GITHUB_STEP_SUMMARY") else { return Ok(()) };
        let file = File::options().create(true).append(true).open(&path);
        file.and_then(|mut file| {
            file.write_all(report.render_markdown().render_with_limit(MAX_SUMMARY_BYTES).as_bytes())
        })
        .with_context(|| {
            format!("cannot write the job's summary to {path:?} (GITHUB_STEP_SUMMARY)")
        })
    }
}

impl Drop for StopCommandsGuard {
    fn drop(&mut self) {
        output::print_line(format_args!("::{}::", self.0));
    }
}

/// Prefix of the runner's legacy commands, which are recognized anywhere in a line.
const LEGACY_COMMAND_PREFIX: &str = "##[";

/// Escapes legacy commands in `text`. Does not escape `::`, so `text` must not start a line.
pub fn escape_workflow_commands(text: &str) -> String {
    text.replace(LEGACY_COMMAND_PREFIX, "## [")
}

pub fn serialize_escaped_json(value: &Value) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)?.replace(LEGACY_COMMAND_PREFIX, "#\\u0023["))
}

pub fn format_annotations(report: &PullRequestReport) -> Vec<String> {
    let format_file_annotation =
        |level, Violation { rule, path, line, message, .. }: &Violation| {
            let line = line.map_or_default(|line| format!(",line={line}"));
            format!(
                "::{level} file={}{line},title={}::{}",
                escape_property(path),
                escape_property(rule),
                escape_data(message)
            )
        };
    let format_error = |title: &str, text: &str| {
        format!("::error title={}::{}", escape_property(title), escape_data(text))
    };
    let failed_checks =
        report.checks.iter().filter(|check| check.verdict != RuleCheckVerdict::Pass);
    let errors = (report
        .iter_violations()
        .map(|violation| format_file_annotation("error", violation)))
    .chain(
        failed_checks.map(|c| format_error(&format!("check {} {}", c.name, c.reason), &c.output)),
    )
    .chain(report.gaps.iter().flatten().map(|gap| format_error("the judge found a gap", gap)))
    .chain(report.format_errors().map(|text| format_error("orch verify could not run", &text)));
    let warnings =
        report.for_review.iter().map(|violation| format_file_annotation("warning", violation));
    warnings.take(MAX_ANNOTATIONS_PER_LEVEL).chain(errors.take(MAX_ANNOTATIONS_PER_LEVEL)).collect()
}

fn escape_data(text: &str) -> String {
    let text = replace_control_characters(&strip_ansi_escapes::strip_str(truncate_middle(
        text,
        MAX_MESSAGE_BYTES,
    )));
    escape_workflow_commands(&text).replace('%', "%25").replace('\n', "%0A")
}

fn escape_property(text: &str) -> String {
    escape_data(text).replace(':', "%3A").replace(',', "%2C")
}
