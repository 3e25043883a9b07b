//! Runs a read-only researcher on the council's questions and stores the answers as documents.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{inputs, load_council_state, run_concurrently};
use crate::engine::agent;
use crate::engine::memory::DocumentProposal;
use crate::engine::runtime::{Job, StepError};
use crate::engine::workspace::WorktreePool;
use crate::model::journal::council::{CouncilEvent, ResearchResult};
use crate::model::journal::{DocumentKind, Event};
use crate::policy::config::role::Role;
use crate::util::text::{compute_jaccard_similarity, slugify};

/// The maximum number of research questions for one council.
pub const MAX_QUESTIONS: usize = 3;
/// The word similarity at which two questions are treated as duplicates.
const DUPLICATE_THRESHOLD: f64 = 0.7;

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
struct ResearchReply(DocumentProposal);

/// Runs a researcher for each unanswered question. Returns whether there were any.
pub async fn research_open_questions(job: &Job) -> Result<bool, StepError> {
    let council = load_council_state(job)?;
    let chairman_questions = council.selection.iter().flat_map(|selection| &selection.questions);
    let opinions = council.personas().iter().filter_map(|persona| council.get_opinion(&persona.id));
    let mut questions: Vec<&String> =
        council.research.iter().map(|research_result| &research_result.question).collect();
    for question in chairman_questions.chain(opinions.flat_map(|opinion| &opinion.questions)) {
        if questions.len() < MAX_QUESTIONS
            && !questions.iter().any(|other| is_duplicate_question(other, question))
        {
            questions.push(question);
        }
    }
    let unanswered = &questions[council.research.len()..];
    run_concurrently(unanswered.iter().map(|question| run_researcher(job, question)))
        .await
        .map(|_| !unanswered.is_empty())
}

pub fn is_duplicate_question(question: &str, other: &str) -> bool {
    compute_jaccard_similarity(question, other) >= DUPLICATE_THRESHOLD
}

async fn run_researcher(job: &Job, question: &str) -> Result<(), StepError> {
    let prompt = inputs::render_prompt(
        include_str!("prompts/researcher.md"),
        job,
        json!({"question": question}),
    )?;
    let workspace =
        job.run_context.open_workspace(WorktreePool::Readers, job.run_context.base.commit).await?;
    let validate_reply = |ResearchReply(answer)| {
        if answer.sections.is_empty() {
            Err(
        "the reply has no `sections`; if the repository has no answer, state that in a section"
            .to_owned(),
    )
        } else {
            Ok(answer)
        }
    };
    let mut answer =
        agent::request_reply(job, &workspace, Role::Researcher, &prompt, validate_reply)
            .await?
            .into_option()
            .unwrap_or_default();
    if answer.title.is_empty() {
        question.clone_into(&mut answer.title);
    }
    job.update_journal(|transaction| {
        let research = ResearchResult {
            question: question.to_owned(),
            sections: inputs::truncate_sections(&answer.sections),
        };
        transaction.push(Event::Council(CouncilEvent::Researched(research)));
        let name = slugify(&format!("research {}", answer.title));
        answer.apply(transaction, DocumentKind::Research(name));
        Ok(())
    })
}
