//! Council events and the state folded from them. A stored format, like the other events of a
//! topic.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::git::CommitId;
use crate::knowledge::DocumentSection;
use crate::model::team::Persona;
use crate::model::topic::Spec;
use crate::util::text::Digest;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "minute", rename_all = "snake_case")]
pub enum CouncilEvent {
    #[serde(rename = "convened")]
    Started {
        reasons: Vec<String>,
    },
    #[serde(rename = "seated")]
    MembersSelected(CouncilSelection),
    Researched(ResearchResult),
    /// `opinion` is `None` if two attempts produced no valid reply.
    #[serde(rename = "advised")]
    OpinionSubmitted {
        persona: String,
        #[serde(rename = "saw")]
        inputs: PromptInputs,
        opinion: Option<Opinion>,
    },
    #[serde(rename = "compared")]
    OpinionsCompared {
        spec: String,
        conflicts: Vec<OpinionConflict>,
    },
    /// `conflict` is a 0-based index into the `conflicts` of `OpinionsCompared`.
    #[serde(rename = "spoke")]
    TurnCompleted {
        conflict: usize,
        #[serde(rename = "saw")]
        inputs: PromptInputs,
        turn: DebateTurn,
    },
    Decided {
        conflict: usize,
        decision: CouncilDecision,
    },
    /// A user approved continuing without the opinions of `personas`.
    #[serde(rename = "excused")]
    OpinionsWaived {
        personas: Vec<String>,
    },
    Agreed {
        spec: Spec,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CouncilSelection {
    pub personas: Vec<Persona>,
    /// Files that the chairman added to those referenced by the topic.
    pub files: Vec<String>,
    /// The chairman's questions for the researcher.
    pub questions: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResearchResult {
    pub question: String,
    /// Empty if the researcher gave no answer.
    pub sections: Vec<DocumentSection>,
}

/// The inputs of a specialist's prompt, other than the topic and the debate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PromptInputs {
    /// The trunk commit from which the inputs were read.
    pub commit: CommitId,
    pub documents: Vec<PromptExcerpt>,
    pub files: Vec<PromptExcerpt>,
    /// The research questions whose answers were included.
    pub research: Vec<String>,
    /// The digest of the prompt text, which is stored in the topic's logs.
    pub prompt: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PromptExcerpt {
    pub name: String,
    pub bytes: usize,
    #[serde(rename = "is_whole")]
    pub is_complete: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Opinion {
    pub sections: Vec<DocumentSection>,
    pub constraints: Vec<String>,
    pub concerns: Vec<String>,
    /// The reason why the topic must not proceed as written.
    pub objection: Option<String>,
    pub questions: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpinionConflict {
    pub role_a: String,
    pub role_b: String,
    pub description: String,
    /// The persona whose `last_word` contains this subject breaks a tie.
    pub subject: Option<String>,
    /// The resolution that the chairman proposes.
    pub proposal: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DebateTurn {
    /// The 1-based round number.
    pub round: u32,
    pub persona: String,
    pub position: DebatePosition,
    pub reason: String,
    pub fix: Option<String>,
    /// The persona's complete list of constraints, if it revised them.
    pub constraints: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DebatePosition {
    Satisfied,
    Blocked,
    /// Blocked by a persona that used its veto.
    Vetoes,
    /// The persona blocked a second time without proposing a fix.
    Yields,
    /// Two attempts produced no valid reply.
    #[serde(rename = "silent")]
    NoReply,
}

impl DebatePosition {
    pub fn as_verb(self) -> &'static str {
        match self {
            Self::Satisfied => "is satisfied",
            Self::Blocked => "blocks",
            Self::Vetoes => "vetoes",
            Self::Yields => "yields",
            Self::NoReply => "is silent",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CouncilDecision {
    pub by: DecisionSource,
    /// The text of the decision.
    pub ruling: String,
    pub dissent: Vec<Dissent>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DecisionSource {
    Agreement,
    #[serde(rename = "last_word")]
    TieBreaker(String),
    Person,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dissent {
    pub persona: String,
    pub reason: String,
}

/// The current state of a council.
#[derive(Clone, Debug, Default)]
pub struct CouncilState {
    pub selection: Option<CouncilSelection>,
    pub research: Vec<ResearchResult>,
    pub opinions: BTreeMap<String, Option<Opinion>>,
    /// The number of research answers that each persona had received when it submitted its opinion.
    pub seen_research_counts: BTreeMap<String, usize>,
    /// The chairman's first draft of the spec, once the opinions have been compared.
    pub draft_spec: Option<String>,
    pub disputes: Vec<Dispute>,
    pub spec: Option<Spec>,
}

#[derive(Clone, Debug)]
pub struct Dispute {
    pub conflict: OpinionConflict,
    pub turns: Vec<DebateTurn>,
    pub decision: Option<CouncilDecision>,
}

impl CouncilState {
    pub fn personas(&self) -> &[Persona] {
        self.selection.as_ref().map_or(&[], |selection| &selection.personas)
    }

    pub fn find_persona(&self, id: &str) -> Option<&Persona> {
        self.personas().iter().find(|persona| persona.id == id)
    }

    /// Returns the display name of the persona `id`, or `id` if it is not a member.
    pub fn get_display_name<'a>(&'a self, id: &'a str) -> &'a str {
        self.find_persona(id).map_or(id, |persona| &persona.name)
    }

    pub fn get_opinion(&self, id: &str) -> Option<&Opinion> {
        self.opinions.get(id)?.as_ref()
    }

    /// Returns the dissents recorded for the persona `id`.
    pub fn iter_dissents(&self, id: &str) -> impl Iterator<Item = &Dissent> {
        let decisions = self.disputes.iter().filter_map(|dispute| dispute.decision.as_ref());
        decisions
            .flat_map(|decision| &decision.dissent)
            .filter(move |dissent| dissent.persona == id)
    }

    pub(super) fn apply(&mut self, event: CouncilEvent) {
        match event {
            CouncilEvent::Started { .. } => {}
            CouncilEvent::MembersSelected(selection) => self.selection = Some(selection),
            CouncilEvent::Researched(research) => self.research.push(research),
            CouncilEvent::OpinionSubmitted { persona, inputs, opinion } => {
                self.seen_research_counts.insert(persona.clone(), inputs.research.len());
                // Keep the previous opinion, and any objection in it, if the second request
                // produced none.
                let stored_opinion = self.opinions.entry(persona).or_default();
                *stored_opinion = opinion.or(stored_opinion.take());
            }
            CouncilEvent::OpinionsCompared { spec, conflicts } => {
                let new_dispute =
                    |conflict| Dispute { conflict, turns: Vec::new(), decision: None };
                self.disputes = conflicts.into_iter().map(new_dispute).collect();
                self.draft_spec = Some(spec);
            }
            CouncilEvent::TurnCompleted { conflict, turn, .. } => {
                if let Some(dispute) = self.disputes.get_mut(conflict) {
                    dispute.turns.push(turn);
                    // Sort so that the order within a round is independent of response time.
                    dispute.turns.sort_by_key(|turn| (turn.round, turn.persona.clone()));
                }
            }
            CouncilEvent::Decided { conflict, decision } => {
                if let Some(dispute) = self.disputes.get_mut(conflict) {
                    dispute.decision = Some(decision);
                }
            }
            CouncilEvent::OpinionsWaived { personas } => {
                self.opinions.extend(personas.into_iter().map(|id| (id, Some(Opinion::default()))));
            }
            CouncilEvent::Agreed { spec } => self.spec = Some(spec),
        }
    }

    /// Clears missing opinions and undecided debates, so that a manual retry runs them again.
    pub(super) fn reset_unresolved(&mut self) {
        if self.draft_spec.is_none() {
            self.opinions.retain(|_, opinion| opinion.is_some());
        }
        for dispute in self.disputes.iter_mut().filter(|dispute| dispute.decision.is_none()) {
            dispute.turns.clear();
        }
    }
}
