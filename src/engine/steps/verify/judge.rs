//! Runs the judge: a read-only agent with a new context that compares the diff with the topic and
//! the plan.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::Verification;
use super::pipeline::ChangedExpectations;
use crate::engine::agent::{self, ReplyOutcome, prompt};
use crate::engine::memory::DocumentProposal;
use crate::engine::runtime::StepError;
use crate::engine::workspace::WorktreePool;
use crate::model::journal::{DocumentKind, Event, Work};
use crate::model::topic::TodoAction;
use crate::policy::config::role::Role;

pub(super) const JUDGE_NAME: &str = "the judge";
const MAX_DIFF_BYTES: usize = 120 << 10;

#[derive(Deserialize, JsonSchema)]
struct JudgeReply {
    verdict: JudgeVerdict,
    /// Each gap names the file, the defect and the expected behavior. Empty for a pass.
    #[serde(default)]
    gaps: Vec<String>,
    context: Option<DocumentProposal>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum JudgeVerdict {
    Pass,
    Gaps,
}

impl JudgeReply {
    fn into_gaps(self) -> Result<Vec<String>, String> {
        match (self.verdict, self.gaps.is_empty()) {
            (JudgeVerdict::Pass, true) | (JudgeVerdict::Gaps, false) => Ok(self.gaps),
            (JudgeVerdict::Pass, false) => Err(format!(
                "`verdict` is `pass` but `gaps` is not empty (length {})",
                self.gaps.len()
            )),
            (JudgeVerdict::Gaps, true) => Err("`verdict` is `gaps` but `gaps` is empty".to_owned()),
        }
    }
}

/// A validated reply of the judge.
pub(super) struct Judgement {
    /// Empty if the change passes.
    pub gaps: Vec<String>,
    /// A document for the knowledge base.
    proposal: Option<DocumentProposal>,
}

/// Returns the gaps that the judge finds in a milestone.
pub(super) async fn find_milestone_gaps(
    verification: Verification<'_>,
    expectations: &ChangedExpectations,
    review_context: &str,
) -> Result<ReplyOutcome<Vec<String>>, StepError> {
    let Verification { job, topic_state, .. } = verification;
    // If only trunk has moved, the digest is unchanged and the previous verdict is reused.
    let digest_key =
        if expectations.failures.is_empty() { "judge" } else { "judge, with questions" };
    let diff_digest = verification.compute_digest(&format!("{digest_key}{review_context}"));
    if topic_state.current.judged_diff.as_ref() == Some(&diff_digest) {
        return Ok(ReplyOutcome::Valid(Vec::new()));
    }

    let previous_repairs =
        topic_state.iter_todos().filter_map(|(todo, record)| match &todo.action {
            TodoAction::Repair { evidence, has_judge_gaps: true, .. } => {
                Some(json!({"gaps": evidence, "untouched": record.snapshot.is_none()}))
            }
            _ => None,
        });
    let fields = json!({
        "earlier": previous_repairs.last(),
        "deviations": topic_state.iter_deviations().collect::<Vec<_>>(),
        "rounds": job.policy().config.verify.rounds,
    });
    let template = include_str!("judge.md");
    let Judgement { gaps, proposal } =
        match run_judge(verification, expectations, template, fields).await? {
            ReplyOutcome::Valid(judgement) => judgement,
            ReplyOutcome::Invalid(problem) => return Ok(ReplyOutcome::Invalid(problem)),
        };
    if gaps.is_empty() {
        job.update_journal(|transaction| {
            transaction.push(Event::Judged { diff: diff_digest });
            proposal.unwrap_or_default().apply(transaction, DocumentKind::Review);
            Ok(())
        })?;
    }
    Ok(ReplyOutcome::Valid(gaps))
}

/// Runs the judge in a read-only worktree of the candidate. `template` is rendered with `fields`,
/// the diff and `expectations`.
pub(super) async fn run_judge(
    verification: Verification<'_>,
    expectations: &ChangedExpectations,
    template: &str,
    mut fields: serde_json::Value,
) -> Result<ReplyOutcome<Judgement>, StepError> {
    let Verification { job, topic_state, candidate, changes } = verification;
    let patch = job.store().build_patch(changes, MAX_DIFF_BYTES)?;
    let questions = expectations.failures.iter().map(
        |(name, failure)| json!({"name": name, "reason": failure.reason, "output": failure.output}),
    );
    fields["clipped"] = json!(patch.is_truncated);
    fields["diff"] = json!(patch.text);
    fields["guarded"] = json!(expectations.paths);
    fields["questions"] = questions.collect();
    let prompt = prompt::render_prompt(template, job, topic_state, fields)?;

    let commit = Work::from_tree(job.store(), job.run_context.base.commit, candidate.tree)?.commit;
    let workspace = job.run_context.open_workspace(WorktreePool::Readers, commit).await?;
    let validate_reply = |mut reply: JudgeReply| {
        let proposal = reply.context.take();
        Ok(Judgement { gaps: reply.into_gaps()?, proposal })
    };
    agent::request_reply(job, &workspace, Role::Judge, &prompt, validate_reply).await
}
