//! `.orch/rules/*.toml`: content, codegen and protection rules.

pub mod evaluate;
pub mod guarded;
mod pattern;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::values::ShellCommandLine;
use crate::util::format_version::FormatVersion;
use crate::util::glob::Globs;
use crate::util::text::{Diagnostic, SourceFile};
use pattern::LineRegex;

const MAX_RULES: usize = 5_000;
/// Limit on the automaton states of all patterns combined, about 250 MB. It also bounds untrusted
/// input, since a pull request's rules are loaded for validation.
const MAX_REGEX_STATES: usize = 4_000_000;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = ".orch/rules/*.toml")]
pub struct Rules {
    pub version: FormatVersion,
    /// Patterns that must not be added to the specified files.
    pub forbid: Vec<ForbidRule>,
    /// Files that a command generates from source files.
    pub codegen: Vec<CodegenRule>,
    /// Files whose changes require human approval.
    pub protect: Vec<ProtectRule>,
}

impl Rules {
    /// Parses and validates the rule file `source`, and appends its rules.
    pub fn add_file(&mut self, source: &SourceFile) -> Result<(), Diagnostic> {
        let parsed: Self =
            FormatVersion::prefer_version_error(source.parse_toml(), || source.parse_toml())?;
        let create_error = |id: &RuleId, reason: &str| {
            source.create_error_at_offset(id.0.span().start, format!("rule `{id}` {reason}"))
        };
        let mut rule_ids: std::collections::BTreeSet<&str> =
            self.iter_rule_ids().map(|(id, _)| id.as_str()).collect();
        for (id, empty_key) in parsed.iter_rule_ids() {
            if !rule_ids.insert(id.as_str()) {
                return Err(create_error(id, "is defined twice; rename one"));
            }
            if rule_ids.len() > MAX_RULES {
                return Err(create_error(id, "exceeds the limit of 5,000 rules; merge some rules"));
            }
            if let Some(key) = empty_key {
                return Err(create_error(
                    id,
                    &format!("has an empty list of paths in `{key}`; add at least one glob"),
                ));
            }
        }
        let mut state_count: usize = self.forbid.iter().map(ForbidRule::count_regex_states).sum();
        for rule in &parsed.forbid {
            state_count = state_count.saturating_add(rule.count_regex_states());
            if state_count > MAX_REGEX_STATES {
                let reason = format!(
                    "makes the patterns too large ({state_count} regex states, limit {MAX_REGEX_STATES}); reduce repetition counts, \
                               or start it with `(?-u)` so that `\\w` means ASCII"
                );
                return Err(create_error(&rule.id, &reason));
            }
            rule.check_examples().map_err(|reason| create_error(&rule.id, &reason))?;
        }
        self.forbid.extend(parsed.forbid);
        self.codegen.extend(parsed.codegen);
        self.protect.extend(parsed.protect);
        Ok(())
    }

    /// Iterates over the rule ids, each with the key of the rule's first empty path list, if any.
    fn iter_rule_ids(&self) -> impl Iterator<Item = (&RuleId, Option<&'static str>)> {
        let find_empty_key = |rule: &CodegenRule| {
            rule.sources
                .is_empty()
                .then_some("sources")
                .or(rule.outputs.is_empty().then_some("outputs"))
        };
        (self.forbid.iter().map(|rule| (&rule.id, rule.paths.is_empty().then_some("paths"))))
            .chain(self.codegen.iter().map(move |rule| (&rule.id, find_empty_key(rule))))
            .chain(
                self.protect
                    .iter()
                    .map(|rule| (&rule.id, rule.paths.is_empty().then_some("paths"))),
            )
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct RuleId(#[schemars(with = "String")] Spanned<String>);

impl RuleId {
    pub fn as_str(&self) -> &str {
        self.0.get_ref()
    }
}

impl std::fmt::Display for RuleId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A pattern that must not be added to the specified files.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForbidRule {
    /// The unique id of the rule, shown in reports.
    pub id: RuleId,
    /// The files to which the rule applies.
    #[schemars(length(min = 1))]
    pub paths: Globs,
    /// Files to exclude from `paths`.
    #[serde(default)]
    pub exclude: Globs,
    /// A regular expression in the syntax of Rust's `regex` crate, matched against each added line.
    /// Write it in single quotes.
    pub pattern: LineRegex,
    /// Lines that also match this regular expression are allowed.
    except: Option<LineRegex>,
    /// The violation message: the reason for the rule and the alternative to use.
    pub message: String,
    /// Redact matching lines from diagnostics, which are written to logs.
    #[serde(default)]
    redact: bool,
    /// Examples that the rule must reject, tested when the rule loads.
    #[serde(default)]
    bad: Vec<String>,
    /// Examples that the rule must accept.
    #[serde(default)]
    good: Vec<String>,
}

impl ForbidRule {
    pub fn applies_to_path(&self, path: &[u8]) -> bool {
        self.paths.matches(path) && !self.exclude.matches(path)
    }

    pub fn rejects_line(&self, line: &[u8]) -> bool {
        self.pattern.is_match(line) && !self.except.as_ref().is_some_and(|e| e.is_match(line))
    }

    /// Returns whether `line` must be redacted. Ignores `paths` and `except`, because a line that
    /// they exempt may appear in another rule's diagnostic.
    pub fn redacts_line(&self, line: &[u8]) -> bool {
        self.redact && self.pattern.is_match(line)
    }

    /// Returns `false` only if no line of `text` is rejected. One search of the whole text is much
    /// faster than one search per line.
    pub fn may_reject_any_line(&self, text: &[u8]) -> bool {
        self.pattern.may_be_anchored() || self.pattern.is_match(text)
    }

    fn count_regex_states(&self) -> usize {
        self.pattern.steps.saturating_add(self.except.as_ref().map_or(0, |except| except.steps))
    }

    fn check_examples(&self) -> Result<(), String> {
        let is_rejected =
            |example: &str| example.lines().any(|line| self.rejects_line(line.as_bytes()));
        if let Some(example) = self.bad.iter().find(|example| !is_rejected(example)) {
            return Err(format!(
                "does not match its `bad` example `{example}`; fix the pattern or the example"
            ));
        }
        if let Some(example) = self.good.iter().find(|example| is_rejected(example)) {
            return Err(format!(
                "rejects its `good` example `{example}`; fix the pattern or the example"
            ));
        }
        Ok(())
    }
}

/// Files that a command generates from source files.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CodegenRule {
    /// The unique id of the rule, shown in reports.
    pub id: RuleId,
    /// The files that the generator reads.
    #[schemars(length(min = 1))]
    pub sources: Globs,
    /// The files that the generator writes. Agents may not edit them.
    #[schemars(length(min = 1))]
    pub outputs: Globs,
    /// The generator command, run with `sh -c` in the repository root.
    pub run: ShellCommandLine,
}

impl CodegenRule {
    pub fn generates_path(&self, path: &[u8]) -> bool {
        self.outputs.matches(path) && !self.sources.matches(path)
    }
}

/// Files whose changes require human approval.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProtectRule {
    /// The unique id of the rule, shown in reports.
    pub id: RuleId,
    /// The files that an agent may change only if the topic's `may_change` matches them or a user
    /// approves.
    #[schemars(length(min = 1))]
    pub paths: Globs,
}

#[cfg(test)]
mod tests {
    use bstr::ByteSlice as _;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn finds_every_rejected_line_in_prefilter(
            pattern in r"(a|b|\.|\^|\$|\\A|\\z|\\b|\\B|\\s|\[\^a\]){1,3}",
            text in "[ab \r\n]{1,12}",
        ) {
            let rule = format!("id = 'x'\npaths = ['*']\npattern = '{pattern}'\nmessage = ''");
            let rule: ForbidRule = toml::from_str(&rule).unwrap();
            let has_bad_line = text.as_bytes().lines().any(|line| rule.rejects_line(line));
            prop_assert!(!has_bad_line || rule.may_reject_any_line(text.as_bytes()));
        }
    }
}
