//! The outcome of verifying a milestone.

use crate::engine::rule_check::GeneratorOutcome;
use crate::engine::workspace::CommandFailure;
use crate::model::journal::ApprovalRequest;
use crate::policy::CodegenRule;
use crate::util::text::{format_truncated_list, truncate_middle};

const MAX_EVIDENCE_BYTES: usize = 32 << 10;

pub enum MilestoneVerdict {
    Pass,
    Rejected(Rejection),
    RequiresApproval(ApprovalRequest),
}

impl MilestoneVerdict {
    pub fn is_pass(&self) -> bool {
        matches!(self, Self::Pass)
    }
}

pub struct Rejection {
    /// A one-line summary.
    pub problem: String,
    pub repair_action: RepairAction,
    /// The checks or generators that failed on the candidate tree. They may also fail on trunk.
    pub checks: Vec<String>,
    /// The rule id of each violation.
    pub rules: Vec<String>,
}

pub enum RepairAction {
    Agent {
        evidence: String,
        /// Whether `evidence` lists gaps that the judge found.
        has_judge_gaps: bool,
    },
    /// Runs the generator of the codegen rule with this id.
    Regenerate(String),
    /// No defect was found in the work, so verification is repeated.
    VerifyAgain,
}

impl Rejection {
    pub(super) fn new(problem: String, repair_action: RepairAction) -> Self {
        Self { problem, repair_action, checks: Vec::new(), rules: Vec::new() }
    }

    pub(super) fn with_agent_repair(problem: String, evidence: &str) -> Self {
        Self::new(
            problem,
            RepairAction::Agent {
                evidence: truncate_middle(evidence, MAX_EVIDENCE_BYTES),
                has_judge_gaps: false,
            },
        )
    }

    /// Creates a rejection whose evidence is `gaps`, the findings of the judge and the critics.
    pub(super) fn from_review(problem: String, gaps: &str, has_judge_gaps: bool) -> Self {
        Self::new(
            problem,
            RepairAction::Agent {
                evidence: truncate_middle(gaps, MAX_EVIDENCE_BYTES),
                has_judge_gaps,
            },
        )
    }

    /// Returns `None` if the outputs of `codegen_rule` are up to date.
    pub(super) fn from_generator(
        codegen_rule: &CodegenRule,
        outcome: &GeneratorOutcome,
    ) -> Option<Self> {
        let id = codegen_rule.id.to_string();
        match outcome {
            GeneratorOutcome::UpToDate => None,
            GeneratorOutcome::Stale(changes) => {
                let paths = format_truncated_list(changes.iter().map(|change| &change.path), 5);
                let problem = format!("{paths} differs from what the generator `{id}` produces");
                Some(Self {
                    rules: vec![id.clone()],
                    ..Self::new(problem, RepairAction::Regenerate(id))
                })
            }
            GeneratorOutcome::Failed(failure) => {
                let problem = format!("the generator `{id}` {}", failure.reason);
                Some(Self { checks: vec![id], ..Self::with_agent_repair(problem, &failure.output) })
            }
        }
    }

    pub(super) fn from_failures(failures: &[(String, CommandFailure)], suffix: &str) -> Self {
        let problems =
            failures.iter().map(|(name, failure)| format!("check `{name}` {}", failure.reason));
        Self::with_agent_repair(
            format_truncated_list(problems, 3) + suffix,
            &Self::format_evidence(failures),
        )
    }

    pub(super) fn format_evidence(failures: &[(String, CommandFailure)]) -> String {
        let outputs =
            failures.iter().map(|(name, failure)| format!("== {name} ==\n{}\n", failure.output));
        truncate_middle(&outputs.collect::<String>(), MAX_EVIDENCE_BYTES)
    }
}
