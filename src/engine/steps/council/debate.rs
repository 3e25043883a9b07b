//! Runs the debate rounds that the debate rules select. All turns of a round run concurrently.

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::debate_rules::{self, DebateAction, MAX_ROUNDS};
use super::inputs::{self, CouncilInputs};
use super::{
    CouncilOutcome, check_or_request_override, load_council_state, record_council_event, render,
    run_concurrently, validate_constraints,
};
use crate::engine::agent::ReplyOutcome;
use crate::engine::runtime::{Job, StepError};
use crate::model::journal::council::{
    CouncilDecision, CouncilEvent, CouncilState, DebatePosition, DebateTurn, DecisionSource,
};
use crate::model::team::Persona;
use crate::util::text::{normalize_optional_text, to_single_line};

#[derive(Deserialize, JsonSchema)]
struct DebateReply {
    status: DebateReplyStatus,
    /// Your reason, addressed to the other personas. An @id adds that persona to the next round.
    reason: String,
    /// With `blocked`: a change that would satisfy you.
    fix: Option<String>,
    /// With `blocked`, if you have a veto: true to use it.
    #[serde(default)]
    veto: bool,
    /// Only if this debate changes your constraints: the complete updated list.
    constraints: Option<Vec<String>>,
}

#[derive(PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum DebateReplyStatus {
    Satisfied,
    Blocked,
}

pub async fn run_debate(job: &Job, inputs: &CouncilInputs) -> Result<CouncilOutcome, StepError> {
    loop {
        let council = load_council_state(job)?;
        let mut turns = Vec::new();
        let mut deadlocks = Vec::new();
        let open_disputes =
            council.disputes.iter().enumerate().filter(|(_, dispute)| dispute.decision.is_none());
        for (conflict, dispute) in open_disputes {
            match debate_rules::select_next_action(&council, dispute) {
                DebateAction::RunTurns { round, speakers } => {
                    turns.extend(speakers.into_iter().map(|persona| TurnContext {
                        conflict,
                        round,
                        persona,
                    }));
                }
                DebateAction::Decided(decision) => {
                    record_council_event(job, CouncilEvent::Decided { conflict, decision })?
                }
                DebateAction::Deadlock { reason, dissent } => {
                    deadlocks.push((conflict, reason, dissent))
                }
            }
        }
        if !turns.is_empty() {
            run_concurrently(
                turns.iter().map(|turn_context| turn_context.run_turn(job, inputs, &council)),
            )
            .await?;
            continue;
        }
        // Request approval for each deadlock separately, because overriding one veto does not
        // override another.
        for (conflict, reason, dissent) in deadlocks {
            if !check_or_request_override(job, &reason)? {
                return Ok(CouncilOutcome::RequiresApproval);
            }
            let ruling =
                "The person has overruled the objection: go on as the topic is written.".to_owned();
            record_council_event(
                job,
                CouncilEvent::Decided {
                    conflict,
                    decision: CouncilDecision { by: DecisionSource::Person, ruling, dissent },
                },
            )?;
        }
        return Ok(CouncilOutcome::Agreed);
    }
}

/// One persona's turn in one round of one conflict.
#[derive(Clone, Copy)]
struct TurnContext<'a> {
    conflict: usize,
    round: u32,
    persona: &'a Persona,
}

impl TurnContext<'_> {
    async fn run_turn(
        &self,
        job: &Job,
        inputs: &CouncilInputs,
        council: &CouncilState,
    ) -> Result<(), StepError> {
        let Self { conflict, round, persona } = *self;
        let dispute = &council.disputes[self.conflict];
        let has_blocked = debate_rules::has_blocked_before(dispute, persona, round);
        let is_tie_breaker = debate_rules::find_tie_breaker(council, dispute) == Some(persona);
        let fields = json!({
            "dispute": render::render_transcript(council, dispute, round),
            "round": round,
            "rounds": MAX_ROUNDS,
            "strike": has_blocked,
            "referee": debate_rules::find_tie_breaker(council, dispute),
            "vetoes": debate_rules::has_implicit_veto(council, dispute, persona),
        });
        let (prompt, prompt_inputs) =
            inputs.build_prompt(job, persona, include_str!("prompts/turn.md"), fields)?;

        let repeated_block = Mutex::new(None);
        let validate_reply = |reply: DebateReply| {
            let turn = self.parse_turn(council, reply)?;
            if has_blocked
                && !is_tie_breaker
                && turn.position == DebatePosition::Blocked
                && turn.fix.is_none()
            {
                *repeated_block.lock() = Some(turn);
                return Err(
                    "`status` is `blocked` again without a `fix`; you must propose a `fix` or set `status` to `satisfied`"
                        .to_owned(),
                );
            }
            Ok(turn)
        };
        let reply_outcome =
            inputs::run_specialist(job, persona, "debate", &prompt, validate_reply).await?;
        let turn = match (reply_outcome, repeated_block.into_inner()) {
            (ReplyOutcome::Valid(turn), _) => turn,
            (ReplyOutcome::Invalid(_), Some(turn)) => {
                DebateTurn { position: DebatePosition::Yields, ..turn }
            }
            (ReplyOutcome::Invalid(reason), None) => {
                let persona = persona.id.clone();
                let position = DebatePosition::NoReply;
                DebateTurn { round, persona, position, reason, fix: None, constraints: None }
            }
        };
        record_council_event(
            job,
            CouncilEvent::TurnCompleted { conflict, inputs: prompt_inputs, turn },
        )
    }

    fn parse_turn(&self, council: &CouncilState, reply: DebateReply) -> Result<DebateTurn, String> {
        let persona = self.persona;
        let reason = to_single_line(&reply.reason, 1500);
        if reason.is_empty() {
            return Err(format!("the reply of `{}` has an empty `reason`", persona.id));
        }
        let is_veto = (persona.veto && reply.veto)
            || debate_rules::has_implicit_veto(council, &council.disputes[self.conflict], persona);
        let (position, fix) = match reply.status {
            DebateReplyStatus::Satisfied => (DebatePosition::Satisfied, None),
            DebateReplyStatus::Blocked if is_veto => {
                (DebatePosition::Vetoes, normalize_optional_text(reply.fix.as_deref()))
            }
            DebateReplyStatus::Blocked => {
                (DebatePosition::Blocked, normalize_optional_text(reply.fix.as_deref()))
            }
        };
        // Models tend to fill in every field, so an empty list means unchanged, not withdrawn.
        let constraints = reply
            .constraints
            .as_deref()
            .map(validate_constraints)
            .transpose()?
            .filter(|list| !list.is_empty());
        Ok(DebateTurn {
            round: self.round,
            persona: persona.id.clone(),
            position,
            reason,
            fix,
            constraints,
        })
    }
}
