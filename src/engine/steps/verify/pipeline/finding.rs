//! The results of a stage. A stage that passes returns no finding.

use crate::engine::rule_check::GeneratorOutcome;
use crate::engine::steps::verify::approval::ApprovalRequirement;
use crate::engine::steps::verify::verdict::Rejection;
use crate::policy::{CodegenRule, Violation};

/// | Finding | Milestone | Pull request |
/// |---|---|---|
/// | `Defect` | Is rejected with `rejection` | Fails, with the details in `cause` |
/// | `NeedsApproval` | Waits until `request` is approved | Lists `files` for its reviewer |
/// | `ForReview` | Is unaffected | Lists the files for its reviewer |
pub(in crate::engine::steps::verify) enum StageFinding<'a> {
    /// The change must not land as it is.
    Defect { rejection: Rejection, cause: DefectCause<'a> },
    /// The change to `files` requires user approval.
    NeedsApproval { request: ApprovalRequirement, files: Vec<Violation> },
    /// Files that a human reviewer should read first.
    ForReview(Vec<Violation>),
}

/// The structured details behind a [`Rejection`].
pub(in crate::engine::steps::verify) enum DefectCause<'a> {
    /// Rule violations, grouped by path. At least one is denied.
    Violations(Vec<Violation>),
    /// The generator of `codegen_rule` failed, or its outputs are stale.
    Generator { codegen_rule: &'a CodegenRule, outcome: GeneratorOutcome },
    /// Checks failed. Each outcome has already been passed to `record_check`.
    Checks,
    /// The rejection describes the defect in full, and is reported at `path` under `rule_id`.
    File { rule_id: &'static str, path: String },
}
