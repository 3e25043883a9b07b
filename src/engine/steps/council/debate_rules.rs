//! Debate rules: selects the next speakers and decides each conflict. This module performs no I/O
//! and does not read the clock.

use crate::model::journal::council::{
    CouncilDecision, CouncilState, DebatePosition, DebateTurn, DecisionSource, Dispute, Dissent,
};
use crate::model::team::Persona;

pub const MAX_ROUNDS: u32 = 3;

#[derive(Debug, PartialEq)]
pub enum DebateAction<'a> {
    /// `speakers` have not yet replied in `round`.
    RunTurns {
        round: u32,
        speakers: Vec<&'a Persona>,
    },
    Decided(CouncilDecision),
    /// Only a user can resolve the conflict. `dissent` lists the positions that an approval
    /// overrides.
    Deadlock {
        reason: String,
        dissent: Vec<Dissent>,
    },
}

pub fn select_next_action<'a>(council: &'a CouncilState, dispute: &Dispute) -> DebateAction<'a> {
    let debate = Debate { council, dispute };
    for round in 1..=MAX_ROUNDS {
        let mut speakers = debate.list_speakers(round);
        speakers.retain(|persona| {
            !debate.iter_turns(round).any(|turn| turn.round == round && turn.persona == persona.id)
        });
        if !speakers.is_empty() {
            return DebateAction::RunTurns { round, speakers };
        }
        let has_new_participant =
            debate.list_participants(round + 1).len() > debate.list_participants(round).len();
        if debate.is_deadlocked(round)
            || (debate.list_objectors(round).is_empty() && !has_new_participant)
        {
            return debate.decide_conflict(round);
        }
    }
    debate.decide_conflict(MAX_ROUNDS)
}

/// Returns whether `persona` blocked before `round`, in which case it can block again only with a
/// fix.
pub fn has_blocked_before(dispute: &Dispute, persona: &Persona, round: u32) -> bool {
    let mut earlier_turns =
        dispute.turns.iter().filter(|turn| turn.persona == persona.id && turn.round < round);
    earlier_turns
        .any(|turn| matches!(turn.position, DebatePosition::Blocked | DebatePosition::Vetoes))
}

/// Returns the proposal under debate in `round`: the latest fix, preferring a veto's fix within a
/// round, or else the chairman's proposal.
pub fn find_current_proposal(dispute: &Dispute, round: u32) -> Option<&String> {
    let fixes = dispute.turns.iter().filter(|turn| turn.round < round && turn.fix.is_some());
    let latest = fixes
        .max_by_key(|turn| (turn.round, turn.position == DebatePosition::Vetoes, &turn.persona));
    latest.and_then(|turn| turn.fix.as_ref()).or(dispute.conflict.proposal.as_ref())
}

/// Returns the persona that breaks a tie. Roster personas take precedence over those that the
/// chairman created.
pub fn find_tie_breaker<'a>(council: &'a CouncilState, dispute: &Dispute) -> Option<&'a Persona> {
    let subject = dispute.conflict.subject.as_ref()?;
    let tie_breakers =
        council.personas().iter().filter(|persona| persona.last_word.contains(subject));
    tie_breakers.min_by_key(|persona| (!persona.veto, persona.is_ad_hoc))
}

/// Returns whether a block by `persona` is a veto even if not declared as one. The chairman chooses
/// the subject, so another tie-breaker cannot override a veto holder that has already objected or
/// vetoed.
pub fn has_implicit_veto(council: &CouncilState, dispute: &Dispute, persona: &Persona) -> bool {
    let is_own_subject = find_tie_breaker(council, dispute)
        .is_none_or(|tie_breaker| tie_breaker.id == persona.id || tie_breaker.is_ad_hoc);
    let has_objected =
        council.get_opinion(&persona.id).is_some_and(|opinion| opinion.objection.is_some());
    let has_vetoed = dispute
        .turns
        .iter()
        .any(|turn| turn.persona == persona.id && turn.position == DebatePosition::Vetoes);
    persona.veto && (is_own_subject || has_objected || has_vetoed)
}

struct Debate<'a, 'd> {
    council: &'a CouncilState,
    dispute: &'d Dispute,
}

impl<'a, 'd> Debate<'a, 'd> {
    /// Returns the turns up to and including `round`.
    fn iter_turns(&self, round: u32) -> impl DoubleEndedIterator<Item = &'d DebateTurn> {
        self.dispute.turns.iter().filter(move |turn| turn.round <= round)
    }

    fn find_latest_turn(&self, persona: &Persona, round: u32) -> Option<&'d DebateTurn> {
        self.iter_turns(round).rfind(|turn| turn.persona == persona.id)
    }

    /// Returns the two personas in conflict and those @mentioned before `round`.
    fn list_participants(&self, round: u32) -> Vec<&'a Persona> {
        let conflict = &self.dispute.conflict;
        let texts = self
            .iter_turns(round - 1)
            .flat_map(|turn| [Some(&turn.reason), turn.fix.as_ref()])
            .flatten();
        let mentioned: Vec<&Persona> = texts
            .flat_map(|text| parse_mentions(text))
            .filter_map(|name| Persona::find_by_mention(self.council.personas(), name))
            .collect();
        let is_participant = |persona: &&Persona| {
            [&conflict.role_a, &conflict.role_b].contains(&&persona.id)
                || mentioned.contains(persona)
        };
        self.council.personas().iter().filter(is_participant).collect()
    }

    /// Returns the participants that have not withdrawn, plus the tie-breaker if objections remain
    /// in the last round.
    fn list_speakers(&self, round: u32) -> Vec<&'a Persona> {
        let mut speakers = self.list_participants(round);
        let is_tied = round == MAX_ROUNDS && !self.list_objectors(round - 1).is_empty();
        let extra_speaker = find_tie_breaker(self.council, self.dispute)
            .filter(|tie_breaker| is_tied && !speakers.contains(tie_breaker));
        speakers.extend(extra_speaker);
        speakers.retain(|persona| {
            !self.find_latest_turn(persona, round - 1).is_some_and(|turn| self.is_withdrawal(turn))
        });
        speakers
    }

    /// Returns whether `turn` withdraws its persona. A critic's missing reply is not a withdrawal.
    fn is_withdrawal(&self, turn: &DebateTurn) -> bool {
        let must_agree =
            self.council.find_persona(&turn.persona).is_some_and(Persona::is_required_approver);
        turn.position == DebatePosition::Yields
            || (turn.position == DebatePosition::NoReply && !must_agree)
    }

    fn iter_latest_turns(&self, round: u32) -> impl Iterator<Item = (&'a Persona, &'d DebateTurn)> {
        self.council
            .personas()
            .iter()
            .filter_map(move |persona| Some((persona, self.find_latest_turn(persona, round)?)))
    }

    /// Returns the personas that have neither agreed nor withdrawn after `round`.
    fn list_objectors(&self, round: u32) -> Vec<(&'a Persona, &'d DebateTurn)> {
        self.iter_latest_turns(round)
            .filter(|(_, turn)| {
                turn.position != DebatePosition::Satisfied && !self.is_withdrawal(turn)
            })
            .collect()
    }

    /// Returns whether a veto was repeated without a fix. A veto cannot be forced to yield, so
    /// further rounds cannot resolve it.
    fn is_deadlocked(&self, round: u32) -> bool {
        self.list_objectors(round).iter().any(|(persona, turn)| {
            turn.position == DebatePosition::Vetoes
                && turn.fix.is_none()
                && has_blocked_before(self.dispute, persona, turn.round)
        })
    }

    fn decide_conflict(&self, round: u32) -> DebateAction<'a> {
        let objectors = self.list_objectors(round);
        let collect_dissent = |winner: Option<&Persona>| {
            let dissenters = self.iter_latest_turns(round).filter(|(persona, turn)| {
                turn.position != DebatePosition::Satisfied && Some(*persona) != winner
            });
            dissenters
                .map(|(persona, turn)| Dissent {
                    persona: persona.id.clone(),
                    reason: turn.reason.clone(),
                })
                .collect()
        };
        let build_deadlock =
            |reason: String| DebateAction::Deadlock { reason, dissent: collect_dissent(None) };
        let find_objector = |position| objectors.iter().find(|(_, turn)| turn.position == position);
        let description = &self.dispute.conflict.description;

        if let Some((persona, turn)) = find_objector(DebatePosition::Vetoes) {
            return build_deadlock(format!("the veto of {} stands: {}", persona.name, turn.reason));
        }
        if let Some((persona, _)) = find_objector(DebatePosition::NoReply) {
            return build_deadlock(format!(
                "{} stayed silent, and so has not agreed on: {description}",
                persona.name
            ));
        }
        let is_any_satisfied = self
            .iter_latest_turns(round)
            .any(|(_, turn)| turn.position == DebatePosition::Satisfied);
        if objectors.is_empty() && is_any_satisfied {
            let ruling = find_current_proposal(self.dispute, round).cloned().unwrap_or_default();
            return DebateAction::Decided(CouncilDecision {
                by: DecisionSource::Agreement,
                ruling,
                dissent: collect_dissent(None),
            });
        }
        let tie_breaker = find_tie_breaker(self.council, self.dispute);
        let tie_breaker_turn = tie_breaker.and_then(|tie_breaker| {
            Some((tie_breaker, self.find_latest_turn(tie_breaker, round)?))
        });
        let tie_breaker_turn =
            tie_breaker_turn.filter(|(_, turn)| turn.position != DebatePosition::NoReply);
        // A sole remaining objector wins without a tie-breaker.
        let sole_objector =
            objectors.first().copied().filter(|_| objectors.len() == 1 && !is_any_satisfied);
        let Some((winner, turn)) = sole_objector.or(tie_breaker_turn) else {
            return build_deadlock(format!(
                "the council is tied, and nobody has the last word on: {description}"
            ));
        };
        let is_new_fix = turn.position != DebatePosition::Satisfied
            && turn.fix.is_some()
            && turn.fix.as_ref() != find_current_proposal(self.dispute, round);
        if let Some((veto_holder, _)) = self
            .iter_latest_turns(round)
            .find(|(persona, _)| is_new_fix && persona.veto && *persona != winner)
        {
            return build_deadlock(format!(
                "{} has the last word, and a fix that {} has not seen, on: {description}",
                winner.name, veto_holder.name
            ));
        }
        let ruling = match turn.position {
            DebatePosition::Satisfied => find_current_proposal(self.dispute, turn.round),
            _ => turn.fix.as_ref(),
        };
        let by = DecisionSource::TieBreaker(winner.id.clone());
        let ruling = ruling.unwrap_or(&turn.reason).clone();
        DebateAction::Decided(CouncilDecision {
            by,
            ruling,
            dissent: collect_dissent(Some(winner)),
        })
    }
}

/// Returns the name after each `@` that starts a word.
fn parse_mentions(text: &str) -> impl Iterator<Item = &str> {
    let is_name_char = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
    text.match_indices('@')
        .filter(move |(offset, _)| !text[..*offset].ends_with(is_name_char))
        .filter_map(move |(offset, _)| text[offset + 1..].split(|c| !is_name_char(c)).next())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::journal::council::{CouncilSelection, OpinionConflict};
    use crate::model::team::Roster;
    use crate::policy::DirectoryFiles;

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        /// For any replies, the debate ends within `MAX_ROUNDS`, only selected speakers reply, and
        /// no decision overrides a veto or a critic's missing reply.
        #[test]
        fn terminates_within_round_limit_and_respects_vetoes(
            subject in prop::option::of("security|scope|design|weather"),
            other in "security|qa|pm",
            replies in prop::collection::vec((0usize..5, any::<bool>(), "|||@sre|ask @Security.|a@pm"), 15),
        ) {
            let personas = Roster::load(&DirectoryFiles(tempfile::tempdir().unwrap().path())).unwrap().personas;
            let council = CouncilState { selection: Some(CouncilSelection { personas, ..CouncilSelection::default() }), ..CouncilState::default() };
            let conflict = OpinionConflict { role_a: "dev".into(), role_b: other.clone(), description: "d".into(), subject, proposal: None };
            let (mut dispute, mut replies) = (Dispute { conflict, turns: Vec::new(), decision: None }, replies.into_iter());
            let final_action = loop {
                let DebateAction::RunTurns { round, speakers } = select_next_action(&council, &dispute) else { break select_next_action(&council, &dispute) };
                prop_assert!(round <= MAX_ROUNDS);
                // Submit one turn at a time, as when resuming after a crash.
                let (speaker, (position, has_fix, reason)) = (speakers[0], replies.next().unwrap());
                let is_mentioned = dispute.turns.iter().any(|turn| turn.round < round && !turn.reason.starts_with("a@") && turn.reason.to_lowercase().contains(&speaker.id));
                let is_tie_breaker = round == MAX_ROUNDS && find_tie_breaker(&council, &dispute) == Some(speaker);
                prop_assert!(speaker.id == "dev" || speaker.id == other || is_mentioned || is_tie_breaker);
                let blocking_position = if speaker.veto { DebatePosition::Vetoes } else { DebatePosition::Blocked };
                let position = [DebatePosition::Satisfied, DebatePosition::Satisfied, blocking_position, DebatePosition::Yields, DebatePosition::NoReply][position];
                let fix = has_fix.then(|| "fix".to_owned());
                dispute.turns.push(DebateTurn { round, persona: speaker.id.clone(), position, reason, fix, constraints: None });
            };
            let has_objection = council.personas().iter().any(|persona| {
                let last_turn = dispute.turns.iter().rfind(|turn| turn.persona == persona.id);
                last_turn.is_some_and(|turn| turn.position == DebatePosition::Vetoes || (turn.position == DebatePosition::NoReply && persona.is_required_approver()))
            });
            let is_deadlock = matches!(final_action, DebateAction::Deadlock { .. });
            prop_assert!(is_deadlock || !has_objection);
        }
    }
}
