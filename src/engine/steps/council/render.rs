//! Converts the council state to prompt template fields.

use serde_json::{Value, json};

use crate::knowledge::DocumentSection;
use crate::model::journal::council::{CouncilState, DecisionSource, Dispute};

/// Returns the members, research, opinions and draft spec as template fields.
pub fn render_council(council: &CouncilState) -> Value {
    let research = council
        .research
        .iter()
        .map(|research_result| json!({"question": research_result.question, "answer": format_sections(&research_result.sections)}));
    let opinions = council.personas().iter().filter_map(|persona| {
        let opinion = council.get_opinion(&persona.id)?;
        let to_list_section = |title: &str, items: &[String]| {
            let content = items.iter().map(|item| format!("- {item}\n")).collect();
            (!items.is_empty()).then(|| DocumentSection { title: title.to_owned(), content })
        };
        let lists = [
            to_list_section("Constraints", &opinion.constraints),
            to_list_section("Concerns", &opinion.concerns),
            to_list_section("Objection", opinion.objection.as_slice()),
        ];
        let sections: Vec<DocumentSection> =
            opinion.sections.iter().cloned().chain(lists.into_iter().flatten()).collect();
        let has_dissent = council.iter_dissents(&persona.id).next().is_some();
        Some(json!({"lost": has_dissent, "id": persona.id, "name": persona.name, "text": format_sections(&sections)}))
    });
    json!({
        "personas": council.personas(),
        "research": Value::from_iter(research),
        "opinions": Value::from_iter(opinions),
        "draft": council.draft_spec,
    })
}

/// Returns one conflict as template fields, with the turns of the rounds before `before_round`.
pub fn render_transcript(council: &CouncilState, dispute: &Dispute, before_round: u32) -> Value {
    let turns = dispute.turns.iter().filter(|turn| turn.round < before_round).map(|turn| {
        let fix = turn.fix.as_ref().map_or_default(|fix| format!("\n  Proposes: {fix}"));
        format!(
            "Round {}, @{} {}: {}{fix}",
            turn.round,
            turn.persona,
            turn.position.as_verb(),
            turn.reason
        )
    });
    let decision = dispute.decision.as_ref().map(|decision| {
        let decision_source = match &decision.by {
            DecisionSource::Agreement => "agreement".to_owned(),
            DecisionSource::TieBreaker(id) => {
                format!("the last word of {}", council.get_display_name(id))
            }
            DecisionSource::Person => "the person".to_owned(),
        };
        let dissent =
            decision.dissent.iter().map(|dissent| council.get_display_name(&dissent.persona));
        json!({"by": decision_source, "ruling": decision.ruling, "dissent": Value::from_iter(dissent)})
    });
    json!({"conflict": dispute.conflict, "turns": Value::from_iter(turns), "standing": super::debate_rules::find_current_proposal(dispute, before_round), "decision": decision})
}

fn format_sections(sections: &[DocumentSection]) -> String {
    let paragraphs = sections
        .iter()
        .map(|DocumentSection { title, content }| format!("### {title}\n{}", content.trim()));
    paragraphs.collect::<Vec<_>>().join("\n\n")
}
