//! Runs the judge on a pull request, once for each description and diff, even if the base moves.

use anyhow::anyhow;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{MergeVerificationRequest, redact_secrets};
use crate::engine::agent::ReplyOutcome;
use crate::engine::runtime::StepError;
use crate::engine::steps::verify::Verification;
use crate::engine::steps::verify::judge::run_judge;
use crate::engine::steps::verify::pipeline::ChangedExpectations;
use crate::git::CommitId;
use crate::model::journal::Event;
use crate::policy::AgentSettings;
use crate::policy::config::role::Role;
use crate::util::fs::{load_json, save_json};
use crate::util::text::literal::{
    format_list_literal, format_option_literal, format_string_literal,
};
use crate::util::text::{Digest, truncate_middle};

const MAX_DESCRIPTION_BYTES: usize = 32 << 10;

/// The latest run of the judge on a pull request. This is a stored format.
#[derive(Serialize, Deserialize)]
struct CachedJudgement {
    head: CommitId,
    /// The digest of the judge's settings and inputs.
    #[serde(rename = "case")]
    key: Digest,
    /// `None` if the run gave no verdict.
    gaps: Option<Vec<String>>,
}

/// Returns the gaps that the judge finds, with secrets redacted.
pub(super) async fn judge_pull_request(
    request: &MergeVerificationRequest<'_>,
    verification: Verification<'_>,
    expectations: &ChangedExpectations,
) -> Result<Vec<String>, StepError> {
    let job = verification.job;
    let head = request.head;
    let description =
        truncate_middle(&request.build_description(job.store())?, MAX_DESCRIPTION_BYTES);
    let agent_key = format_agent_key(&job.policy().config.agent.resolve_role_settings(Role::Judge));
    let failure_count = expectations.failures.len();
    let key = verification.compute_digest(&format!("{agent_key} {failure_count} {description}"));

    let cache_directory = job.run_context.engine.repo.state.get_pull_requests_directory();
    let cache_path =
        job.run_context.engine.repo.state.get_pull_request_judgement_path(&request.name);
    let cached = load_json::<CachedJudgement>(&cache_path);
    if let Some(CachedJudgement { key: cached_key, gaps: Some(gaps), .. }) = &cached
        && *cached_key == key
    {
        return Ok(gaps.clone());
    }

    (request.on_step)("the judge");
    // `Retried` resets the budget, so that each head gets the full topic budget.
    if cached.is_none_or(|cached| cached.head != head) {
        job.record_event(Event::Retried)?;
    }
    fs_err::create_dir_all(&cache_directory).map_err(anyhow::Error::from)?;
    save_json(&cache_path, &CachedJudgement { head, key: key.clone(), gaps: None })?;

    let fields = json!({"description": description});
    let judgement =
        match run_judge(verification, expectations, include_str!("judge.md"), fields).await? {
            ReplyOutcome::Valid(judgement) => judgement,
            ReplyOutcome::Invalid(problem) => {
                return Err(anyhow!(
                    "the judge returned no valid verdict for commit {}: {problem}",
                    head.to_short_hex()
                )
                .into());
            }
        };
    let gaps: Vec<_> = judgement.gaps.iter().map(|gap| redact_secrets(job.policy(), gap)).collect();
    save_json(&cache_path, &CachedJudgement { head, key, gaps: Some(gaps.clone()) })?;
    Ok(gaps)
}

/// Formats the judge's part of the cache key. If this text changes, the judge runs again on every
/// open pull request, at full cost.
fn format_agent_key(settings: &AgentSettings) -> String {
    let command = format_list_literal(
        settings.command.iter().map(|argument| format_string_literal(argument)),
    );
    let model = format_option_literal(settings.model.as_deref().map(format_string_literal));
    format!("{} {command} {model}", settings.backend)
}
