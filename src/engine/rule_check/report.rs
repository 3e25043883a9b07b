//! The results of a rule check.

use std::ops::Range;

use bstr::ByteSlice as _;
use serde::Serialize;

use crate::git::CommitId;
use crate::policy::{Policy, Violation};
use crate::util::text::replace_control_characters;

/// Maximum bytes kept of a match and on each side of it, because a minified file is a single line.
const EXCERPT_BYTES: usize = 400;

#[derive(Default)]
pub struct RuleCheckReport {
    /// The number of changed files that were checked.
    pub file_count: usize,
    pub findings: Vec<RuleFinding>,
    /// Errors that prevented part of the check.
    pub errors: Vec<anyhow::Error>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RuleCheckVerdict {
    Pass,
    Fail,
    Error,
}

impl RuleCheckReport {
    pub fn verdict(&self) -> RuleCheckVerdict {
        match (self.findings.is_empty(), self.errors.is_empty()) {
            (false, _) => RuleCheckVerdict::Fail,
            (true, false) => RuleCheckVerdict::Error,
            (true, true) => RuleCheckVerdict::Pass,
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.file_count += other.file_count;
        self.findings.extend(other.findings);
        self.errors.extend(other.errors);
    }
}

impl From<anyhow::Error> for RuleCheckReport {
    fn from(error: anyhow::Error) -> Self {
        Self { errors: vec![error], ..Self::default() }
    }
}

/// A violation and the context needed to display it.
pub struct RuleFinding {
    pub violation: Violation,
    /// The pushed commit that contains the violation.
    pub commit: Option<CommitId>,
    pub excerpt: Option<SourceExcerpt>,
    /// The output of a failed generator.
    pub output: String,
}

impl RuleFinding {
    /// Creates findings for the `violations` of one file, each with an excerpt from `text`.
    pub fn from_violations(violations: &[Violation], text: &[u8], policy: &Policy) -> Vec<Self> {
        let (lines, rules): (Vec<&[u8]>, _) = (text.lines().collect(), &policy.rules.forbid);
        let findings = violations.iter().map(|violation| {
            let rule = rules.iter().find(|rule| rule.id.as_str() == violation.rule);
            let line = violation.line.and_then(|number| lines.get(number - 1));
            let excerpt = line.map(|line| {
                if rules.iter().any(|rule| rule.redacts_line(line)) {
                    return SourceExcerpt::new_redacted();
                }
                SourceExcerpt::from_line(
                    line,
                    rule.and_then(|r| r.pattern.find(line)).unwrap_or(0..line.len()),
                )
            });
            Self { excerpt, ..Self::new(violation.clone(), None) }
        });
        findings.collect()
    }

    pub fn new(violation: Violation, commit: Option<CommitId>) -> Self {
        Self { violation, commit, excerpt: None, output: String::new() }
    }
}

/// An offending line, sanitized for printing.
pub struct SourceExcerpt {
    pub text: String,
    /// The byte range of `text` that the rule matched.
    pub span: Range<usize>,
}

impl SourceExcerpt {
    /// Returns a placeholder for an entire line, because a pattern may match only the start of a
    /// secret.
    pub(super) fn new_redacted() -> Self {
        let text = "[redacted]".to_owned();
        Self { span: 0..text.len(), text }
    }

    pub(super) fn from_line(line: &[u8], Range { start, end }: Range<usize>) -> Self {
        let end = end.min(start + EXCERPT_BYTES);
        let from = start.saturating_sub(EXCERPT_BYTES);
        let to = line.len().min(end + EXCERPT_BYTES);
        let [before, matched, after] = [from..start, start..end, end..to]
            .map(|part| replace_control_characters(&line[part].to_str_lossy()));
        let span = before.len()..before.len() + matched.len();
        Self { text: before + &matched + &after, span }
    }
}
