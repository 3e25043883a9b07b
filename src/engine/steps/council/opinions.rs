//! Collects each persona's initial opinion, independently of the other personas.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::inputs::{self, CouncilInputs};
use super::{
    CouncilOutcome, check_or_request_override, load_council_state, record_council_event, research,
    run_concurrently, truncate_items, validate_constraints,
};
use crate::engine::runtime::{Job, StepError};
use crate::knowledge::DocumentSection;
use crate::model::journal::council::{CouncilEvent, CouncilState, Opinion};
use crate::model::team::Persona;
use crate::util::text::{format_truncated_list, normalize_optional_text};

#[derive(Deserialize, JsonSchema)]
struct OpinionReply {
    /// The id of the persona that gives this opinion.
    #[serde(default, rename = "role")]
    _role: String,
    /// The recommendations, as one section for each subject.
    sections: Vec<DocumentSection>,
    /// Requirements for the result. They are passed verbatim to every implementing agent and to the
    /// judge.
    constraints: Vec<String>,
    /// Risks that the other personas should consider.
    concerns: Vec<String>,
    /// Only if the topic must not proceed as written: the reason.
    objection: Option<String>,
    /// Questions that block the recommendations and that can be answered from the repository.
    #[serde(default)]
    questions: Vec<String>,
}

pub async fn collect_opinions(job: &Job, inputs: &CouncilInputs) -> Result<(), StepError> {
    let council = load_council_state(job)?;
    run_concurrently(
        iter_pending_personas(&council).map(|persona| request_opinion(job, inputs, persona)),
    )
    .await
    .map(drop)
}

pub fn has_all_opinions(council: &CouncilState) -> bool {
    iter_pending_personas(council).next().is_none()
}

/// Returns the personas that have not submitted an opinion, or whose question was answered after
/// they did.
fn iter_pending_personas(council: &CouncilState) -> impl Iterator<Item = &Persona> {
    council.personas().iter().filter(|persona| {
        let Some(opinion) = council.opinions.get(&persona.id) else { return true };
        let seen_count = council.seen_research_counts.get(&persona.id).copied().unwrap_or(0);
        let mut answers = council
            .research
            .iter()
            .skip(seen_count)
            .filter(|research_result| !research_result.sections.is_empty());
        let questions = opinion.iter().flat_map(|opinion| &opinion.questions);
        answers.any(|research_result| {
            questions.clone().any(|question| {
                research::is_duplicate_question(question, &research_result.question)
            })
        })
    })
}

pub fn require_critic_opinions(job: &Job) -> Result<CouncilOutcome, StepError> {
    let council = load_council_state(job)?;
    let missing_critics = council.personas().iter().filter(|persona| {
        persona.is_required_approver() && council.get_opinion(&persona.id).is_none()
    });
    let (personas, names): (Vec<String>, Vec<&str>) =
        missing_critics.map(|persona| (persona.id.clone(), &*persona.name)).unzip();
    if personas.is_empty() {
        return Ok(CouncilOutcome::Agreed);
    }
    let deadlock_reason = format!(
        "no valid opinion came from {} in two tries, and a silent critic has not agreed",
        format_truncated_list(names, 11)
    );
    if !check_or_request_override(job, &deadlock_reason)? {
        return Ok(CouncilOutcome::RequiresApproval);
    }
    record_council_event(job, CouncilEvent::OpinionsWaived { personas })
        .map(|()| CouncilOutcome::Agreed)
}

async fn request_opinion(
    job: &Job,
    inputs: &CouncilInputs,
    persona: &Persona,
) -> Result<(), StepError> {
    let (prompt, prompt_inputs) =
        inputs.build_prompt(job, persona, include_str!("prompts/opinion.md"), json!({}))?;
    let validate_reply = |reply: OpinionReply| {
        Ok(Opinion {
            sections: inputs::truncate_sections(&reply.sections),
            constraints: validate_constraints(&reply.constraints)?,
            concerns: truncate_items(&reply.concerns),
            objection: normalize_optional_text(reply.objection.as_deref()),
            questions: truncate_items(&reply.questions),
        })
    };
    let opinion = inputs::run_specialist(job, persona, "opinion", &prompt, validate_reply)
        .await?
        .into_option();
    record_council_event(
        job,
        CouncilEvent::OpinionSubmitted {
            persona: persona.id.clone(),
            inputs: prompt_inputs,
            opinion,
        },
    )
}
