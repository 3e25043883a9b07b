//! Evaluates the base's rules on the diff.

use std::collections::HashSet;

use super::finding::{DefectCause, StageFinding};
use crate::engine::runtime::StepError;
use crate::engine::steps::verify::Verification;
use crate::engine::steps::verify::approval::ApprovalRequirement;
use crate::engine::steps::verify::verdict::Rejection;
use crate::git::TreeChange;
use crate::policy::{Policy, Severity, Violation};
use crate::util::text::{format_count, format_truncated_list};

/// The rule id under which a change to a guarded file is listed.
pub(in crate::engine::steps::verify) const GUARDED_RULE_ID: &str = "guarded";
const MAX_JOURNALED_VIOLATIONS: usize = 100;

pub(super) fn evaluate_rules(
    verification: Verification<'_>,
) -> Result<Vec<StageFinding<'_>>, StepError> {
    let Verification { job, candidate, changes, .. } = verification;
    let violations = job.run_context.base.evaluate_tree(candidate.work, &job.topic().may_change)?;
    let mut protected = violations.clone();
    protected.retain(|violation| violation.severity == Severity::RequiresApproval);
    let guarded = list_guarded_files(job.policy(), changes, &protected);

    let mut findings = Vec::new();
    if let Some(rejection) = build_rejection(&violations) {
        findings
            .push(StageFinding::Defect { rejection, cause: DefectCause::Violations(violations) });
    }
    if !protected.is_empty() {
        let request = build_approval_request(&protected);
        findings.push(StageFinding::NeedsApproval { request, files: protected });
    }
    if !guarded.is_empty() {
        findings.push(StageFinding::ForReview(guarded));
    }
    Ok(findings)
}

/// Returns `None` if none of `violations` is denied.
fn build_rejection(violations: &[Violation]) -> Option<Rejection> {
    let denied = violations.iter().filter(|violation| violation.severity == Severity::Denied);
    let first = denied.clone().next()?;
    let problem = match violations.len() - 1 {
        0 => first.to_string(),
        other_count => format!("{first}, and {}", format_count(other_count, "more violation")),
    };
    let evidence: Vec<String> = violations.iter().map(Violation::to_string).collect();
    let rules = denied.map(|violation| violation.rule.clone()).take(MAX_JOURNALED_VIOLATIONS);
    Some(Rejection {
        rules: rules.collect(),
        ..Rejection::with_agent_repair(problem, &evidence.join("\n"))
    })
}

fn build_approval_request(protected: &[Violation]) -> ApprovalRequirement {
    let descriptions = protected.iter().map(|file| format!("{} ({})", file.path, file.message));
    ApprovalRequirement {
        key: "protected",
        reason: format!("it changes {}", format_truncated_list(descriptions, 3)),
        paths: protected.iter().map(|file| file.path.clone()).collect(),
        rules: protected.iter().map(|file| file.rule.clone()).collect(),
    }
}

/// Lists the guarded files that `changes` can weaken, except those already in `protected`.
pub(in crate::engine::steps::verify) fn list_guarded_files(
    policy: &Policy,
    changes: &[TreeChange],
    protected: &[Violation],
) -> Vec<Violation> {
    let protected_paths: HashSet<&str> = protected.iter().map(|file| &*file.path).collect();
    changes
        .iter()
        .filter(|change| policy.guarded.is_weakened_by(change))
        .map(|change| Violation {
            rule: GUARDED_RULE_ID.to_owned(),
            path: change.path.to_string(),
            line: None,
            message: "a test, or its runner's settings".to_owned(),
            severity: Severity::RequiresApproval,
        })
        .filter(|file| !protected_paths.contains(&*file.path))
        .collect()
}
