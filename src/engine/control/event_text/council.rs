//! Formats council events as text.

use super::{EventLevel, EventLine};
use crate::model::journal::council::{
    CouncilDecision, CouncilEvent, CouncilState, DebatePosition, DebateTurn, DecisionSource,
    Opinion, PromptInputs,
};
use crate::model::topic::Spec;
use crate::util::text::{format_count, format_truncated_list, to_single_line};

const WRAP_WIDTH: usize = 96;

pub fn format_council_event(event: &CouncilEvent, previous_state: &CouncilState) -> EventLine {
    let mut details = Vec::new();
    let (level, text) = match event {
        CouncilEvent::Started { reasons } => {
            (EventLevel::Info, format!("council started: {}", reasons.join("; ")))
        }
        CouncilEvent::MembersSelected(selection) => {
            details.extend(selection.personas.iter().map(|persona| {
                let origin_suffix = if persona.is_ad_hoc { ", created for this topic" } else { "" };
                format!("{}: {} in {}{origin_suffix}", persona.name, persona.stance, persona.domain)
            }));
            (
                EventLevel::Info,
                format!(
                    "the chairman selects {}",
                    format_count(selection.personas.len(), "persona")
                ),
            )
        }
        CouncilEvent::Researched(research) => match research.sections.first() {
            Some(first) => {
                details.push(to_single_line(&first.content, 400));
                (EventLevel::Success, format!("researched: {}", research.question))
            }
            None => (
                EventLevel::Warning,
                format!("the researcher returned no answer for: {}", research.question),
            ),
        },
        CouncilEvent::OpinionSubmitted { persona, inputs, opinion: Some(opinion) } => {
            details = format_opinion(opinion);
            let verb = if opinion.objection.is_some() { "objects" } else { "advises" };
            (
                EventLevel::Info,
                format!(
                    "{} {verb}{}",
                    previous_state.get_display_name(persona),
                    format_inputs_suffix(inputs)
                ),
            )
        }
        CouncilEvent::OpinionSubmitted { persona, .. } => (
            EventLevel::Warning,
            format!("{} gave no valid opinion", previous_state.get_display_name(persona)),
        ),
        CouncilEvent::OpinionsCompared { conflicts, .. } => {
            for (number, conflict) in (1..).zip(conflicts) {
                let [one, other] = [&conflict.role_a, &conflict.role_b]
                    .map(|id| previous_state.get_display_name(id));
                details.push(format!("{number}. {one} and {other}: {}", conflict.description));
                details.extend(conflict.proposal.iter().map(|text| format!("   proposal: {text}")));
            }
            (
                EventLevel::Info,
                format!("the chairman finds {}", format_count(conflicts.len(), "conflict")),
            )
        }
        CouncilEvent::TurnCompleted {
            conflict,
            turn: DebateTurn { round, persona, position, reason, fix, .. },
            ..
        } => {
            details.push(format!("\"{reason}\""));
            details.extend(fix.iter().map(|fix| format!("proposes: {fix}")));
            let level = if *position == DebatePosition::Satisfied {
                EventLevel::Info
            } else {
                EventLevel::Warning
            };
            (
                level,
                format!(
                    "conflict {}, round {round}: {} {}",
                    conflict + 1,
                    previous_state.get_display_name(persona),
                    position.as_verb()
                ),
            )
        }
        CouncilEvent::Decided { conflict, decision: CouncilDecision { by, ruling, dissent } } => {
            details.extend(Some(ruling.clone()).filter(|ruling| !ruling.is_empty()));
            details.extend(dissent.iter().map(|one| {
                format!(
                    "{} dissents: {}",
                    previous_state.get_display_name(&one.persona),
                    one.reason
                )
            }));
            let method = match by {
                DecisionSource::Agreement => "by agreement".to_owned(),
                DecisionSource::TieBreaker(id) => {
                    format!("by the decision of {}", previous_state.get_display_name(id))
                }
                DecisionSource::Person => "by a person".to_owned(),
            };
            (EventLevel::Success, format!("conflict {} is settled {method}", conflict + 1))
        }
        CouncilEvent::OpinionsWaived { personas } => (
            EventLevel::Warning,
            format!(
                "continuing without {}",
                format_truncated_list(
                    personas.iter().map(|id| previous_state.get_display_name(id)),
                    11
                )
            ),
        ),
        CouncilEvent::Agreed { spec } => {
            details.extend(spec.constraints.iter().map(|text| format!("- {text}")));
            (
                EventLevel::Success,
                format!(
                    "the council has agreed on a spec and {}",
                    format_count(spec.constraints.len(), "constraint")
                ),
            )
        }
    };
    let options = textwrap::Options::new(WRAP_WIDTH).subsequent_indent("   ").break_words(false);
    EventLine {
        level,
        text: to_single_line(&text, 600),
        details: details.iter().map(|text| textwrap::fill(text, &options)).collect(),
    }
}

fn format_opinion(opinion: &Opinion) -> Vec<String> {
    let sections = opinion
        .sections
        .iter()
        .map(|section| format!("{}: {}", section.title, to_single_line(&section.content, 400)));
    let prefix_with_label = |label: &str, items: &[String]| {
        items.iter().map(|text| format!("{label}: {text}")).collect::<Vec<_>>()
    };
    let lists = [
        ("objection", opinion.objection.as_slice()),
        ("constraint", &opinion.constraints),
        ("concern", &opinion.concerns),
        ("question", &opinion.questions),
    ];
    sections
        .chain(lists.into_iter().flat_map(|(label, items)| prefix_with_label(label, items)))
        .collect()
}

fn format_inputs_suffix(inputs: &PromptInputs) -> String {
    match format_truncated_list(
        inputs.files.iter().chain(&inputs.documents).map(|excerpt| &excerpt.name),
        4,
    ) {
        names if names.is_empty() => names,
        names => format!(", with inputs {names}"),
    }
}

/// Formats the unresolved disputes, for the user who must decide them.
pub fn format_unresolved_disputes(council: &CouncilState) -> Vec<String> {
    let mut lines = Vec::new();
    for dispute in council.disputes.iter().filter(|dispute| dispute.decision.is_none()) {
        lines.push(dispute.conflict.description.clone());
        for DebateTurn { round, persona, position, reason, fix, .. } in &dispute.turns {
            lines.push(format!(
                "  {round}. {} {}: {reason}",
                council.get_display_name(persona),
                position.as_verb()
            ));
            lines.extend(fix.iter().map(|fix| format!("     proposes: {fix}")));
        }
    }
    lines
}

/// Formats a spec as the lines that precede its plan.
pub fn format_spec(Spec { text, constraints, critics }: &Spec) -> Vec<String> {
    let mut lines = Vec::new();
    if !text.is_empty() {
        lines.extend([text.clone(), String::new()]);
    }
    if !constraints.is_empty() {
        lines.push("Constraints:".to_owned());
        lines.extend(constraints.iter().map(|text| format!("- {text}")).chain([String::new()]));
    }
    if !critics.is_empty() {
        lines.extend([
            format!(
                "Reviewed by {}.",
                format_truncated_list(critics.iter().map(|critic| critic.name()), 11)
            ),
            String::new(),
        ]);
    }
    lines
}
