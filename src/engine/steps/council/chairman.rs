//! The chairman's three runs: select the members, compare their opinions, and finalize the spec.
//! The chairman cannot decide a conflict, omit an objection or remove a winning constraint.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::inputs::{self, CouncilInputs};
use super::research::MAX_QUESTIONS;
use super::selection::{self, MAX_MEMBERS, MemberSelectionRequest};
use super::{load_council_state, record_council_event, render, truncate_items};
use crate::engine::agent::{self, AgentIdentity, ReplyOutcome};
use crate::engine::runtime::{Job, StepError};
use crate::engine::workspace::WorktreePool;
use crate::model::journal::council::{
    CouncilEvent, CouncilSelection, CouncilState, DecisionSource, OpinionConflict,
};
use crate::model::team::{CouncilParticipation, Persona, PersonaStance};
use crate::model::topic::{Critic, Spec};
use crate::policy::config::role::Role;
use crate::util::text::{normalize_optional_text, slugify, to_single_line, truncate_middle};

const MAX_CONFLICTS: usize = 5;
const MAX_SPEC_BYTES: usize = 16 << 10;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct SelectionReply {
    #[serde(flatten)]
    selection_request: MemberSelectionRequest,
    /// The paths of additional files that the council must read.
    files: Vec<String>,
    /// Questions for a researcher. Usually empty.
    questions: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
struct ComparisonReply {
    /// The specification of the change, in Markdown.
    spec: String,
    conflicts: Vec<ReportedConflict>,
}

#[derive(Deserialize, JsonSchema)]
struct ReportedConflict {
    role_a: String,
    role_b: String,
    /// The position of each persona, and why the two are incompatible.
    description: String,
    /// One of the `last_word` subjects of a persona. That persona breaks a tie.
    subject: Option<String>,
    /// The resolution that you propose.
    proposal: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
struct FinalSpecReply {
    /// The complete spec, updated with the decisions.
    spec: String,
    /// The numbers of the constraints that a decision has overturned.
    #[serde(default)]
    dropped: Vec<usize>,
}

pub async fn select_council(job: &Job, inputs: &mut CouncilInputs) -> Result<(), StepError> {
    let mut roster = job.run_context.load_roster()?.personas;
    roster.retain(|persona| persona.seat != CouncilParticipation::Never);
    let required_personas = roster.iter().filter(|persona| {
        persona.seat == CouncilParticipation::Always || inputs.is_relevant_to(persona)
    });
    let fields = json!({
        "roster": roster,
        "due": Value::from_iter(required_personas.map(|persona| &*persona.id)),
        "papers": inputs.build_outline(),
        "seats": MAX_MEMBERS,
        "questions": MAX_QUESTIONS,
    });
    let validate_reply =
        |reply: SelectionReply| reply.selection_request.validate(&roster).map(|()| reply);
    // If the reply is invalid, use the roster's default members.
    let reply =
        run_chairman(job, "seating", include_str!("prompts/selection.md"), fields, validate_reply)
            .await?
            .into_option()
            .unwrap_or_default();
    let personas = selection::select_members(
        &roster,
        |persona| inputs.is_relevant_to(persona),
        &reply.selection_request,
    );
    inputs.report_link_errors(job)?;
    let files = truncate_items(&reply.files);
    let questions = truncate_items(&reply.questions);
    record_council_event(
        job,
        CouncilEvent::MembersSelected(CouncilSelection {
            personas,
            files: files.clone(),
            questions,
        }),
    )?;
    Ok(inputs.add_files(job, &files)?)
}

pub async fn compare_opinions(job: &Job) -> Result<(), StepError> {
    let council = load_council_state(job)?;
    let validate_reply = |reply: ComparisonReply| {
        if reply.conflicts.len() > MAX_CONFLICTS {
            return Err(format!(
                "the reply lists {} conflicts, over the limit of {MAX_CONFLICTS}; merge the conflicts that describe the same issue",
                reply.conflicts.len()
            ));
        }
        let conflicts =
            reply.conflicts.iter().map(|reported| reported.to_validated_conflict(&council));
        Ok((
            truncate_middle(reply.spec.trim(), MAX_SPEC_BYTES),
            conflicts.collect::<Result<Vec<_>, _>>()?,
        ))
    };
    let fields = json!({"council": render::render_council(&council), "conflicts": MAX_CONFLICTS});
    let reply_outcome = run_chairman(
        job,
        "synthesis",
        include_str!("prompts/synthesis.md"),
        fields,
        validate_reply,
    )
    .await?;
    let (spec, mut conflicts) = match reply_outcome {
        ReplyOutcome::Valid(synthesis) => synthesis,
        ReplyOutcome::Invalid(problem) => {
            return Err(StepError::Failed(format!(
                "the chairman returned no valid synthesis in two attempts: {problem}"
            )));
        }
    };
    for persona in council.personas() {
        add_objection(&council, persona, &mut conflicts);
    }
    record_council_event(job, CouncilEvent::OpinionsCompared { spec, conflicts })
}

impl ReportedConflict {
    fn to_validated_conflict(&self, council: &CouncilState) -> Result<OpinionConflict, String> {
        let resolve_member = |name: &str| {
            let persona =
                Persona::find_by_mention(council.personas(), name.trim_start_matches('@'));
            persona
                .map(|persona| persona.id.clone())
                .ok_or_else(|| format!("`{name}` is not a member of this council"))
        };
        let role_a = resolve_member(&self.role_a)?;
        let role_b = resolve_member(&self.role_b)?;
        if role_a == role_b {
            return Err(format!(
                "`role_a` and `role_b` are both `{role_a}`; a conflict needs two different personas"
            ));
        }
        let description = normalize_optional_text(Some(&self.description)).ok_or_else(|| {
            format!("the conflict between `{role_a}` and `{role_b}` has an empty `description`")
        })?;
        let subject = normalize_optional_text(self.subject.as_deref()).as_deref().map(slugify);
        Ok(OpinionConflict {
            role_a,
            role_b,
            description,
            subject,
            proposal: normalize_optional_text(self.proposal.as_deref()),
        })
    }
}

/// Adds the objection of `persona` to `conflicts` verbatim, regardless of the chairman's summary.
fn add_objection(
    council: &CouncilState,
    persona: &Persona,
    conflicts: &mut Vec<OpinionConflict>,
) -> Option<()> {
    let objection = format!(
        "{} objects: {}",
        persona.name,
        council.get_opinion(&persona.id)?.objection.as_ref()?
    );
    if let Some(existing) = conflicts
        .iter_mut()
        .find(|conflict| [&conflict.role_a, &conflict.role_b].contains(&&persona.id))
    {
        existing.description = format!("{} {objection}", existing.description);
        return Some(());
    }
    let others = council.personas().iter().filter(|other| other.id != persona.id);
    let other = others.min_by_key(|other| {
        (other.stance != PersonaStance::Doer, other.domain != persona.domain)
    })?;
    conflicts.push(OpinionConflict {
        role_a: persona.id.clone(),
        role_b: other.id.clone(),
        description: objection,
        subject: persona.last_word.first().cloned(),
        proposal: None,
    });
    Some(())
}

/// Records the final spec. If there were no conflicts, the draft spec is used without another run.
pub async fn finalize_spec(job: &Job) -> Result<(), StepError> {
    let council = load_council_state(job)?;
    let mut text = council.draft_spec.clone().unwrap_or_default();
    let mut constraints = collect_constraints(&council);
    if !council.disputes.is_empty() {
        let numbered = (1..).zip(&constraints).map(|(number, Constraint { author, text, is_removable })| {
            json!({"number": number, "author": council.get_display_name(author), "text": text, "may_go": is_removable})
        });
        let disputes = council
            .disputes
            .iter()
            .map(|dispute| render::render_transcript(&council, dispute, u32::MAX));
        let fields = json!({
            "council": render::render_council(&council),
            "constraints": Value::from_iter(numbered),
            "disputes": Value::from_iter(disputes),
        });
        let reply: FinalSpecReply =
            run_chairman(job, "closing", include_str!("prompts/closing.md"), fields, Ok)
                .await?
                .into_option()
                .unwrap_or_default();
        // Use an empty spec instead of the draft if the reply is invalid, because the draft may
        // contain rejected proposals.
        text = truncate_middle(reply.spec.trim(), MAX_SPEC_BYTES);
        let retained = (1..).zip(constraints).filter(|(number, candidate)| {
            !(candidate.is_removable && reply.dropped.contains(number))
        });
        constraints = retained.map(|(_, constraint)| constraint).collect();
    }

    let rulings = council.disputes.iter().filter_map(|dispute| {
        let ruling =
            Some(&dispute.decision.as_ref()?.ruling).filter(|ruling| !ruling.is_empty())?;
        Some(format!(
            "Decided, over any other constraint: {ruling} (The dispute was: {})",
            to_single_line(&dispute.conflict.description, 200)
        ))
    });
    let mut merged_constraints: Vec<String> = rulings.collect();
    for Constraint { text, .. } in constraints {
        if !merged_constraints.contains(&text) {
            merged_constraints.push(text);
        }
    }
    let critics = council.personas().iter().filter(|persona| persona.is_required_approver());
    let critics = critics.map(|persona| {
        if persona.is_ad_hoc {
            Critic::AdHoc { name: persona.name.clone(), brief: persona.brief.clone() }
        } else {
            Critic::Named(persona.id.clone())
        }
    });
    record_council_event(
        job,
        CouncilEvent::Agreed {
            spec: Spec { text, constraints: merged_constraints, critics: critics.collect() },
        },
    )
}

struct Constraint<'a> {
    author: &'a str,
    text: String,
    /// The author has no veto and took part in a debate that another persona's proposal won.
    is_removable: bool,
}

fn collect_constraints(council: &CouncilState) -> Vec<Constraint<'_>> {
    let mut merged_constraints = Vec::new();
    for persona in council.personas() {
        let turns = council.disputes.iter().flat_map(|dispute| &dispute.turns);
        let turns = turns.filter(|turn| turn.persona == persona.id);
        let revising_turn =
            turns.clone().filter(|turn| turn.constraints.is_some()).max_by_key(|turn| turn.round);
        let initial_constraints = || Some(council.get_opinion(&persona.id)?.constraints.clone());
        let texts =
            revising_turn.and_then(|turn| turn.constraints.clone()).or_else(initial_constraints);

        let is_removable = !persona.veto
            && council.disputes.iter().any(|dispute| {
                let Some(decision) = &dispute.decision else { return false };
                let mut persona_turns =
                    dispute.turns.iter().filter(|turn| turn.persona == persona.id).peekable();
                persona_turns.peek().is_some()
                    && decision.by != DecisionSource::TieBreaker(persona.id.clone())
                    && persona_turns.all(|turn| turn.fix.as_ref() != Some(&decision.ruling))
            });
        merged_constraints.extend(texts.into_iter().flatten().map(|text| Constraint {
            author: &persona.id,
            text,
            is_removable,
        }));
    }
    merged_constraints
}

async fn run_chairman<Reply: DeserializeOwned + JsonSchema, T>(
    job: &Job,
    stage: &'static str,
    template: &str,
    fields: Value,
    validate_reply: impl Fn(Reply) -> Result<T, String>,
) -> Result<ReplyOutcome<T>, StepError> {
    let prompt = inputs::render_prompt(template, job, fields)?;
    let workspace =
        job.run_context.open_workspace(WorktreePool::Readers, job.run_context.base.commit).await?;
    agent::request_reply(
        job,
        &workspace,
        AgentIdentity::new(Role::Chairman, stage),
        &prompt,
        validate_reply,
    )
    .await
}
