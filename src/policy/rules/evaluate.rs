//! Evaluates a file change against the policy. All entry points share this implementation.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::fmt;
use std::path::{Component, Path};
use std::time::{Duration, Instant};

use bstr::ByteSlice as _;
use serde::Serialize;
use similar::{Algorithm, DiffTag};

use crate::policy::{CodegenRule, Policy, ScriptCaller};
use crate::util::glob::{Globs, is_within};

/// Maximum number of violations reported for one rule in one file.
const MAX_REPORTED_LINES: usize = 100;

/// Paths that are always protected, as `(rule id, description, paths)`.
const BUILTIN_PROTECTIONS: &[(&str, &str, &[&str])] = &[
    ("orch-files", "orch's own settings, rules and topics", &[".orch"]),
    ("agent-settings", "the agents' permissions", &[".claude"]),
    ("git-sources", "the submodule and Git LFS configuration", &[".gitmodules", ".lfsconfig"]),
    (
        "ci-workflows",
        "the CI configuration",
        &[
            ".github/workflows",
            ".github/actions",
            ".gitea/workflows",
            ".forgejo/workflows",
            ".gitlab-ci.yml",
            ".gitlab/ci",
            ".circleci",
            ".buildkite",
            ".ci",
            ".travis.yml",
            "azure-pipelines.yml",
            "bitbucket-pipelines.yml",
            "Jenkinsfile",
        ],
    ),
];

/// A change to one path, with its content if known.
#[derive(Clone, Copy)]
pub struct ProposedEdit<'a> {
    /// The path relative to the repository root.
    pub path: &'a [u8],
    pub content: EditContent<'a>,
}

#[derive(Clone, Copy)]
pub enum EditContent<'a> {
    /// A deletion, or a write whose content is not known in advance.
    Unknown,
    /// `before` is empty for a new file.
    Text {
        before: &'a [u8],
        after: &'a [u8],
    },
    Link {
        target: &'a [u8],
    },
    Submodule,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Violation {
    pub rule: String,
    pub path: String,
    pub line: Option<usize>,
    pub message: String,
    #[serde(skip)]
    pub severity: Severity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Denied,
    RequiresApproval,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map_or_default(|line| format!(":{line}"));
        write!(f, "{}{line}: {} [{}]", self.path, self.message, self.rule)
    }
}

impl Policy {
    /// Returns the policy violations in `edit`. Paths that match `may_change` are exempt from
    /// protection.
    ///
    /// Generated files are not checked here, because their correctness depends on the whole tree.
    pub fn evaluate_edit(&self, edit: ProposedEdit<'_>, may_change: &Globs) -> Vec<Violation> {
        let path = edit.path;
        let mut violations = Vec::new();
        let mut report = |severity, rule: &str, line, message: &str| {
            let rule = rule.to_owned();
            let message = message.to_owned();
            violations.push(Violation {
                rule,
                path: path.as_bstr().to_string(),
                line,
                message,
                severity,
            });
        };

        if let Some((rule, message)) =
            self.find_protection(path).filter(|_| !may_change.matches(path))
        {
            report(Severity::RequiresApproval, rule, None, &message);
        }
        match edit.content {
            EditContent::Text { before, after } => {
                for (rule, line, message) in self.find_forbidden_lines(path, before, after) {
                    report(Severity::Denied, rule, Some(line), &message);
                }
            }
            EditContent::Link { target } if escapes_repository(path, target) => {
                let message = &format!(
                    "the symlink points outside the repository (target `{}`); use a regular file or a target inside it",
                    target.as_bstr()
                );
                report(Severity::Denied, "outside-link", None, message);
            }
            EditContent::Submodule if !may_change.matches(path) => {
                report(Severity::RequiresApproval, "submodule", None, "a submodule");
            }
            EditContent::Unknown | EditContent::Link { .. } | EditContent::Submodule => {}
        }
        violations
    }

    /// Returns whether a change to `path` can make the outputs of `rule` stale.
    pub fn invalidates_outputs(&self, rule: &CodegenRule, path: &[u8]) -> bool {
        let is_rule_generator =
            |caller: &_| matches!(caller, ScriptCaller::Generator(id) if id == rule.id.as_str());
        rule.sources.matches(path)
            || rule.outputs.matches(path)
            || self
                .scripts
                .iter()
                .any(|script| script.has_path(path) && is_rule_generator(&script.caller))
    }

    /// Returns the id of the rule that protects `path`, and the reason.
    fn find_protection(&self, path: &[u8]) -> Option<(&str, String)> {
        let contains_path =
            |paths: &[&str]| paths.iter().any(|directory| is_within(path, directory));
        if let Some((rule, description, _)) =
            BUILTIN_PROTECTIONS.iter().find(|(.., paths)| contains_path(paths))
        {
            return Some((rule, format!("protected as part of {description}")));
        }
        if self.depends_on_path(path) {
            return Some(("orch-files", "protected because the policy links to it".to_owned()));
        }
        if let Some(script) = self.scripts.iter().find(|script| script.has_path(path)) {
            return Some(("named-script", format!("protected because {} runs it", script.caller)));
        }
        let rule = self.rules.protect.iter().find(|rule| rule.paths.matches(path))?;
        Some((rule.id.as_str(), "protected by the repository's rules".to_owned()))
    }

    /// Returns the rule id, line number and message for each added line that matches a forbid rule
    /// or is a conflict marker.
    fn find_forbidden_lines(
        &self,
        path: &[u8],
        before: &[u8],
        after: &[u8],
    ) -> Vec<(&str, usize, String)> {
        let applicable_rules = self.rules.forbid.iter().filter(|rule| rule.applies_to_path(path));
        let rules: Vec<_> =
            applicable_rules.filter(|rule| rule.may_reject_any_line(strip_bom(after))).collect();
        if rules.is_empty() && after.find("<<<<<<< ").is_none() && after.find(">>>>>>> ").is_none()
        {
            return Vec::new();
        }
        // Compute the diff lazily: most changes contain no matching line.
        let is_added = LazyCell::new(|| mark_added_lines(before, after));
        let mut violations = Vec::new();
        let mut counts = HashMap::new();
        for (line, number) in split_lines(after).zip(1..) {
            // Ignore `=======`, which is also a Markdown heading underline.
            let marker = (line.starts_with(b"<<<<<<< ") || line.starts_with(b">>>>>>> "))
                .then_some((
                    "conflict-marker",
                    "a conflict marker; merge the changes of both sides and remove the markers",
                ));
            let violated_rules = rules.iter().filter(|rule| rule.rejects_line(line));
            let violated_rules = violated_rules.map(|rule| (rule.id.as_str(), &*rule.message));
            for (rule, message) in
                marker.into_iter().chain(violated_rules).filter(|_| is_added[number - 1])
            {
                let count = counts.entry(rule).or_insert(0);
                *count += 1;
                violations
                    .extend((*count <= MAX_REPORTED_LINES).then_some((rule, number, message)));
            }
        }
        // Append the total count to each rule's first violation, which is shown even in a truncated
        // report.
        let reported = violations.into_iter().map(|(rule, number, message)| match counts.remove(rule) {
            Some(count) if count > MAX_REPORTED_LINES => (
                rule,
                number,
                format!("{message} The file has {count} such lines; the first {MAX_REPORTED_LINES} are listed."),
            ),
            _ => (rule, number, message.to_owned()),
        });
        reported.collect()
    }
}

fn split_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    strip_bom(text).lines()
}

fn strip_bom(text: &[u8]) -> &[u8] {
    text.trim_prefix("\u{feff}".as_bytes())
}

/// Returns, for each line of `after`, whether it was added relative to `before`. Ignores line
/// endings.
fn mark_added_lines(before: &[u8], after: &[u8]) -> Vec<bool> {
    let (before, after): (Vec<_>, Vec<_>) =
        (split_lines(before).collect(), split_lines(after).collect());
    // After `deadline` the diff is approximate, which can only mark more lines as added.
    let deadline = Instant::now() + Duration::from_secs(2);
    similar::capture_diff_slices_deadline(Algorithm::Myers, &before, &after, Some(deadline))
        .iter()
        .flat_map(|op| op.new_range().map(|_| op.tag() != DiffTag::Equal))
        .collect()
}

fn escapes_repository(link: &[u8], target: &[u8]) -> bool {
    let mut depth = link.iter().filter(|&&byte| byte == b'/').count();
    let mut descended = false;
    for component in Path::new(&*target.to_os_str_lossy()).components() {
        match component {
            Component::CurDir => {}
            // A `..` after a named component is rejected, because that component may be a symlink
            // to any directory.
            Component::ParentDir if depth > 0 && !descended => depth -= 1,
            Component::Normal(name) if name != ".git" => descended = true,
            _ => return true,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn detects_symlink_targets_outside_repository() {
        let cases = [
            ("a/link", "../b", false),
            ("a/link", "../../b", true),
            ("link", "/etc/hosts", true),
            ("link", "other-link/../x", true),
            ("link", ".git/config", true),
        ];
        for (link, target, expected) in cases {
            assert_eq!(
                escapes_repository(link.as_bytes(), target.as_bytes()),
                expected,
                "{target}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn marks_only_inserted_line_as_added(old in prop::collection::vec("[a-c]{1,2}", 1..20), at: usize) {
            let at = at % old.len();
            let mut new = old.clone();
            new.insert(at, "new".to_owned());
            let added = mark_added_lines(old.join("\n").as_bytes(), new.join("\r\n").as_bytes());
            prop_assert_eq!(added, (0..new.len()).map(|index| index == at).collect::<Vec<_>>());
        }
    }
}
