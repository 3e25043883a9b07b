//! Renders a council: its members, their opinions, and the resolution of their conflicts.

use anyhow::Result;
use maud::{Html, html};

use super::TopicView;
use crate::knowledge::DocumentSection;
use crate::model::journal::council::{
    CouncilDecision, CouncilState, DebatePosition, DebateTurn, DecisionSource, Dispute,
};
use crate::model::team::Persona;
use crate::web::pages::components::{
    render_badge, render_bullet_list, render_empty_state, render_text,
};

pub fn render_debate_tab(view: &TopicView) -> Result<Html> {
    let Some(council) = &view.history.topic_state.council else {
        let hint = "A council runs for a topic that is large or touches several areas. Set `council: full` in a topic's front matter to require one.";
        return Ok(render_empty_state("No council has run for this topic", hint));
    };
    Ok(html! {
        @if council.draft_spec.is_some() {
            section #conflicts {
                h2 { "Conflicts " span.count { (council.disputes.len()) } }
                @if council.disputes.is_empty() { p.calm { span.dot.good {} "The chairman found no conflicts between the opinions." } }
                div.stack { @for dispute in &council.disputes { (render_dispute(council, dispute)) } }
            }
        }
        section #opinions {
            h2 { "Members" }
            @if council.personas().is_empty() { p.faint { "The chairman is selecting the members." } }
            div.cards { @for persona in council.personas() { (render_opinion(council, persona)) } }
        }
        @if !council.research.is_empty() {
            section #research {
                h2 { "Research" }
                div.cards {
                    @for research_result in &council.research {
                        article.panel {
                            h3 { (research_result.question) }
                            @if research_result.sections.is_empty() { p.faint { "The researcher gave no answer." } }
                            (render_sections(&research_result.sections))
                        }
                    }
                }
            }
        }
    })
}

fn render_sections(sections: &[DocumentSection]) -> Html {
    html! { @for section in sections { h4 { (section.title) } p.text { (render_text(&section.content)) } } }
}

fn render_opinion(council: &CouncilState, persona: &Persona) -> Html {
    html! {
        article.panel {
            h3 { (persona.name) span.legend { (persona.stance) " in " (persona.domain) } @if persona.veto { (render_badge("aside", "has a veto")) } }
            @match council.opinions.get(&persona.id) {
                None => p.faint { "No opinion yet." },
                Some(None) => p.faint { "This member returned no valid opinion." },
                Some(Some(opinion)) => {
                    @if let Some(objection) = &opinion.objection { p.result.bad { (render_text(objection)) } }
                    (render_sections(&opinion.sections))
                    @for (name, items) in [("Constraints", &opinion.constraints), ("Concerns", &opinion.concerns), ("Questions", &opinion.questions)] {
                        @if !items.is_empty() { h4 { (name) } (render_bullet_list(items)) }
                    }
                }
            }
        }
    }
}

fn render_dispute(council: &CouncilState, Dispute { conflict, turns, decision }: &Dispute) -> Html {
    html! {
        article.panel {
            h3 {
                (council.get_display_name(&conflict.role_a)) " and " (council.get_display_name(&conflict.role_b))
                @if decision.is_some() { (render_badge("good", "settled")) } @else { (render_badge("warning", "open")) }
            }
            p.text { (render_text(&conflict.description)) }
            @if let Some(proposal) = &conflict.proposal { p.faint { "The chairman proposes: " (render_text(proposal)) } }
            ol.talk { @for turn in turns { (render_turn(council, turn, turn.persona == conflict.role_b)) } }
            @if let Some(decision) = decision { (render_decision(council, decision)) }
        }
    }
}

fn render_turn(council: &CouncilState, turn: &DebateTurn, is_other_side: bool) -> Html {
    let class = match turn.position {
        DebatePosition::Satisfied => "good",
        DebatePosition::Blocked => "warning",
        DebatePosition::Vetoes => "bad",
        DebatePosition::Yields | DebatePosition::NoReply => "aside",
    };
    html! {
        li.across[is_other_side] {
            header { strong { (council.get_display_name(&turn.persona)) } (render_badge(class, turn.position.as_verb())) span.faint { "round " (turn.round) } }
            p.text { (render_text(&turn.reason)) }
            @if let Some(fix) = &turn.fix { p.text.faint { "Proposes: " (render_text(fix)) } }
        }
    }
}

fn render_decision(
    council: &CouncilState,
    CouncilDecision { by, ruling, dissent }: &CouncilDecision,
) -> Html {
    html! {
        p.result.good {
            strong {
                @match by {
                    DecisionSource::Agreement => "Settled by agreement.",
                    DecisionSource::TieBreaker(id) => { (council.get_display_name(id)) " made the final decision." }
                    DecisionSource::Person => "Settled by a person.",
                }
            }
            " " (render_text(ruling))
        }
        @for dissenter in dissent { p.result.warning { strong { (council.get_display_name(&dissenter.persona)) " dissents." } " " (render_text(&dissenter.reason)) } }
    }
}
