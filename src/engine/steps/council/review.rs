//! Reviews each milestone's diff with the council's critics.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{inputs, truncate_items};
use crate::engine::agent::ReplyOutcome;
use crate::engine::memory::persona::record_feedback;
use crate::engine::runtime::{Job, StepError};
use crate::git::TreeChange;
use crate::model::journal::{Event, TopicState};
use crate::model::team::{Persona, Roster, TeamMember};
use crate::util::text::{Digest, normalize_optional_text};

/// A critic has no tools, so its prompt contains the diff. A larger diff is split into chunks, with
/// one run for each.
const MAX_CHUNK_BYTES: usize = 120 << 10;
const MAX_CHUNKS: usize = 8;

#[derive(Deserialize, JsonSchema)]
struct ReviewReply {
    /// Required changes. Each names the file, the defect and the expected behavior.
    blocking: Option<Vec<String>>,
    /// Non-blocking comments.
    #[serde(default)]
    concerns: Vec<String>,
    /// Accepts the opinion reply format, which a command backend may return for every stage.
    #[schemars(skip)]
    role: Option<String>,
    #[schemars(skip)]
    objection: Option<String>,
}

impl ReviewReply {
    /// Returns the blocking findings and the non-blocking comments.
    fn into_findings(self) -> Result<[Vec<String>; 2], String> {
        let as_opinion = self.role.map(|_| Vec::new());
        let mut blocking =
            self.blocking.or(as_opinion).ok_or("the reply has no `blocking` list")?;
        blocking.extend(normalize_optional_text(self.objection.as_deref()));
        Ok([truncate_items(&blocking), truncate_items(&self.concerns)])
    }
}

/// One critic's blocking findings for a diff.
pub struct CriticReview {
    pub critic: String,
    pub findings: ReplyOutcome<Vec<String>>,
}

/// Splits the diff into chunks for the critics. Returns an empty list if there are no critics, and
/// `None` if the diff exceeds `MAX_CHUNKS`.
pub fn split_diff(
    job: &Job,
    topic_state: &TopicState,
    changes: &[TreeChange],
) -> anyhow::Result<Option<Vec<String>>> {
    if job.open_topic.resolve_spec(topic_state).critics.is_empty() {
        return Ok(Some(Vec::new()));
    }
    let mut chunks: Vec<String> = Vec::new();
    for change in
        changes.iter().filter(|change| job.policy().find_codegen_by_output(&change.path).is_none())
    {
        let patch = job
            .store()
            .format_patch(std::slice::from_ref(change), 2 * MAX_CHUNKS * MAX_CHUNK_BYTES)?;
        let mut rest = &*patch;
        while !rest.is_empty() {
            let (piece, remainder) = rest.split_at(rest.floor_char_boundary(MAX_CHUNK_BYTES));
            match chunks.last_mut().filter(|chunk| chunk.len() + piece.len() <= MAX_CHUNK_BYTES) {
                Some(chunk) if rest.len() == patch.len() => chunk.push_str(piece),
                _ if rest.len() == patch.len() => chunks.push(piece.to_owned()),
                _ => chunks.push(format!("[{} goes on]\n{piece}", change.path)),
            }
            rest = remainder;
        }
        if chunks.len() > MAX_CHUNKS {
            return Ok(None);
        }
    }
    Ok(Some(chunks))
}

/// Runs each critic that has not yet passed the diff with this `digest`.
pub async fn run_critics(
    job: &Job,
    chunks: &[String],
    digest: &Digest,
) -> Result<Vec<Result<CriticReview, StepError>>, StepError> {
    let topic_state = job.load_topic_state()?;
    let spec_critics = job.open_topic.resolve_spec(&topic_state).critics;
    if chunks.is_empty() {
        return Ok(Vec::new());
    }
    let roster = job.run_context.load_roster()?;
    let mut critics = Vec::<Persona>::new();
    for critic in &spec_critics {
        // A critic that was removed from the roster after the council still reviews this topic.
        let find_council_member =
            || topic_state.council.as_ref()?.find_persona(critic.name()).cloned();
        let critic = roster.resolve_critic(critic).or_else(|unknown| {
            find_council_member().ok_or(StepError::Failed(unknown.to_string()))
        })?;
        if topic_state.current.reviewed_diffs.get(&critic.id) != Some(digest)
            && !critics.contains(&critic)
        {
            critics.push(critic);
        }
    }
    let reviews = critics.iter().map(|critic| run_critic(job, &roster, critic, chunks, digest));
    Ok(join_all(reviews).await)
}

async fn run_critic(
    job: &Job,
    roster: &Roster,
    critic: &Persona,
    chunks: &[String],
    digest: &Digest,
) -> Result<CriticReview, StepError> {
    let topic_state = job.load_topic_state()?;
    let to_review = |findings| CriticReview { critic: critic.name.clone(), findings };
    let previous_findings = topic_state.current.findings.get(&critic.id);
    // The process crashed before the repair started. Reuse the findings, because a second run is
    // nondeterministic.
    if let Some(recorded) = previous_findings.filter(|recorded| {
        recorded.diff == *digest && recorded.round == topic_state.current.rejection_count
    }) {
        return Ok(to_review(ReplyOutcome::Valid(recorded.blocking.clone())));
    }
    let council = topic_state.get_council_state();
    let dissent_reasons: Vec<&String> =
        council.iter_dissents(&critic.id).map(|dissent| &dissent.reason).collect();
    let review_chunk = async |index: usize| {
        let fields = json!({
            "persona": critic,
            "diff": chunks[index],
            "part": index + 1,
            "parts": chunks.len(),
            "concerns": council.get_opinion(&critic.id).map(|opinion| &opinion.concerns),
            "lost": dissent_reasons,
            "earlier": previous_findings.map(|recorded| &recorded.blocking),
            "deviations": topic_state.iter_deviations().collect::<Vec<_>>(),
            "rounds": job.policy().config.verify.rounds,
        });
        let prompt = inputs::render_prompt(include_str!("prompts/review.md"), job, fields)?;
        inputs::run_specialist(job, critic, "review", &prompt, ReviewReply::into_findings).await
    };
    let mut blocking = Vec::new();
    let mut comments = Vec::new();
    for index in 0..chunks.len() {
        match review_chunk(index).await? {
            ReplyOutcome::Valid([chunk_findings, chunk_comments]) => {
                blocking.extend(chunk_findings);
                comments.extend(chunk_comments);
            }
            ReplyOutcome::Invalid(problem) => return Ok(to_review(ReplyOutcome::Invalid(problem))),
        }
    }
    let persona = critic.id.clone();
    let diff = digest.clone();
    job.update_journal(|transaction| {
        transaction.push(Event::Reviewed {
            persona,
            diff,
            blocking: blocking.clone(),
            remarks: comments,
        });
        let assignees = topic_state
            .iter_todos()
            .filter_map(|(todo, _)| roster.find_member(todo.assignee.as_ref()?).ok());
        let assignee_ids: BTreeSet<String> = assignees
            .filter(|member| matches!(member, TeamMember::Persona(_)))
            .map(|member| member.id().to_owned())
            .collect();
        for assignee_id in assignee_ids {
            record_feedback(
                transaction,
                critic,
                &assignee_id,
                job.topic().id.as_str(),
                &blocking.join(" "),
            );
        }
        Ok(())
    })?;
    Ok(to_review(ReplyOutcome::Valid(blocking)))
}
