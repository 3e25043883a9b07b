//! The result of verifying a pull request, and its Markdown rendering for the forge.

use serde::Serialize;

use crate::engine::rule_check::{self, RuleCheckVerdict, RuleFinding};
use crate::git::CommitId;
use crate::model::journal::CheckVerdict;
use crate::policy::Violation;
use crate::util::text::markdown::{MarkdownBuilder, escape_text, format_code_span};
use crate::util::text::{format_count, truncate_middle};

/// Limits each list, so that one list cannot consume the whole comment size limit.
const MAX_LIST_ITEMS: usize = 50;
const MAX_OUTPUT_BYTES: usize = 6 << 10;

#[derive(Default)]
pub struct PullRequestReport {
    /// `None` if the base or head could not be resolved.
    pub commits: Option<MergeCommits>,
    /// Changes to protected and guarded files. They do not fail verification, because the reviewer
    /// approves them.
    pub for_review: Vec<Violation>,
    /// Conflicts, rule violations, stale generated files and errors.
    pub rule_report: rule_check::RuleCheckReport,
    pub checks: Vec<PullRequestCheckResult>,
    /// `None` if the judge did not run.
    pub gaps: Option<Vec<String>>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct MergeCommits {
    pub base: CommitId,
    pub head: CommitId,
}

#[derive(Serialize)]
pub struct PullRequestCheckResult {
    pub name: String,
    pub verdict: RuleCheckVerdict,
    pub cached: bool,
    pub flaky: bool,
    /// A predicate that follows the check's name in messages, such as "passed".
    pub reason: String,
    pub output: String,
}

impl PullRequestCheckResult {
    pub(super) fn from_pass(name: &str, verdict: CheckVerdict) -> Self {
        let cached = verdict == CheckVerdict::Cached;
        let flaky = verdict == CheckVerdict::Flaky;
        let reason = if flaky { "is flaky: it passed on a retry" } else { "passed" }.to_owned();
        let name = name.to_owned();
        let output = String::new();
        Self { name, verdict: RuleCheckVerdict::Pass, cached, flaky, reason, output }
    }
}

impl PullRequestReport {
    pub fn new(base: CommitId, head: CommitId) -> Self {
        Self { commits: Some(MergeCommits { base, head }), ..Self::default() }
    }

    /// Returns the overall verdict. `Fail` takes precedence over `Error`.
    pub fn compute_verdict(&self) -> RuleCheckVerdict {
        let gaps = self.gaps.iter().flatten().map(|_| RuleCheckVerdict::Fail);
        let checks = self.checks.iter().map(|check| check.verdict);
        let verdicts: Vec<RuleCheckVerdict> =
            checks.chain(gaps).chain([self.rule_report.verdict()]).collect();
        let worst = [RuleCheckVerdict::Fail, RuleCheckVerdict::Error]
            .into_iter()
            .find(|worst| verdicts.contains(worst));
        worst.unwrap_or(RuleCheckVerdict::Pass)
    }

    pub fn iter_violations(&self) -> impl Iterator<Item = &Violation> {
        self.rule_report.findings.iter().map(|finding| &finding.violation)
    }

    pub fn format_errors(&self) -> impl Iterator<Item = String> {
        self.rule_report.errors.iter().map(|error| format!("{error:#}"))
    }

    /// Returns a one-line summary with the first reason for the verdict.
    pub fn format_summary(&self) -> String {
        let checks = |verdict| {
            let checks = self.checks.iter().filter(move |check| check.verdict == verdict);
            checks.map(|check| format!("check {} {}", check.name, check.reason))
        };
        let rules = self
            .iter_violations()
            .map(|item| format!("{} at {}: {}", item.rule, format_location(item), item.message));
        let gaps = self.gaps.iter().flatten().map(|gap| format!("the judge found: {gap}"));
        let problems = rules
            .chain(checks(RuleCheckVerdict::Fail))
            .chain(gaps)
            .chain(checks(RuleCheckVerdict::Error));
        let mut problems = problems.chain(self.format_errors());
        match (problems.next(), problems.count(), self.for_review.len()) {
            (Some(problem), 0, _) => problem,
            (Some(first), remaining_count, _) => {
                format!("{} problems; {first}", remaining_count + 1)
            }
            (None, _, 0) => "passed".to_owned(),
            (None, _, file_count) => {
                format!("passed; review {}", format_count(file_count, "protected or guarded file"))
            }
        }
    }

    pub fn render_markdown(&self) -> MarkdownBuilder {
        let mut page = MarkdownBuilder::default();
        page.push_paragraph(match self.compute_verdict() {
            RuleCheckVerdict::Pass => "### ✓ orch verify passed",
            RuleCheckVerdict::Fail => "### ✗ orch verify failed",
            RuleCheckVerdict::Error => "### ! orch verify could not run",
        });
        if let Some(MergeCommits { base, head }) = self.commits {
            page.push_paragraph(format!("Head {head}, merged into base {base}."));
        }
        let format_violation = |item: &Violation| {
            format!(
                "{}: {} ({})",
                format_code_span(&format_location(item)),
                escape_text(&item.message),
                format_code_span(&item.rule)
            )
        };
        page.push_list(
            "Review these first",
            truncate_list(self.for_review.iter().map(format_violation)),
        );
        page.push_list("Violations", truncate_list(self.iter_violations().map(format_violation)));
        let checks = self.checks.iter().map(|check| {
            format!("{} {}", format_code_span(&check.name), escape_text(&check.reason))
        });
        page.push_list("Checks", checks);
        page.push_list(
            "Gaps found by the judge",
            truncate_list(self.gaps.iter().flatten().map(|gap| escape_text(gap))),
        );
        if self.gaps.as_ref().is_some_and(Vec::is_empty) {
            page.push_paragraph("The judge passed it.");
        }
        page.push_list("Could not run", self.format_errors().map(|error| escape_text(&error)));
        page.push_list("Notes", self.notes.iter().map(|note| escape_text(note)));
        let generators = self
            .rule_report
            .findings
            .iter()
            .map(|RuleFinding { violation, output, .. }| (&violation.rule, output));
        for (name, output) in
            self.checks.iter().map(|check| (&check.name, &check.output)).chain(generators)
        {
            page.push_code_block(
                &format!("Output of {}:", format_code_span(name)),
                &truncate_middle(output, MAX_OUTPUT_BYTES),
            );
        }
        page
    }
}

/// Formats a violation's location as `path` or `path:line`.
fn format_location(Violation { path, line, .. }: &Violation) -> String {
    line.map_or_else(|| path.clone(), |line| format!("{path}:{line}"))
}

fn truncate_list(mut items: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<String> = items.by_ref().take(MAX_LIST_ITEMS).collect();
    lines.extend(
        Some(items.count())
            .filter(|&remaining_count| remaining_count > 0)
            .map(|remaining_count| format!("and {remaining_count} more")),
    );
    lines
}
