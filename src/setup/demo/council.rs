//! Scripted replies of the demo's council. Member selection and the debate rules run in the engine.

use serde_json::{Value, json};

const SPEC: &str = "Add the archer to the table of units. Before a duel, the unit with the longer \
                    range gets one free shot for each step of the difference.";

pub fn build_council_reply(stage: &str, persona: &str, prompt: &str) -> Option<Value> {
    let build_opinion = |advice: &str, constraints: &[&str]| {
        let sections = [json!({"title": "Advice", "content": advice})];
        json!({"role": persona, "sections": sections, "constraints": constraints, "concerns": []})
    };
    Some(match (stage, persona) {
        ("seating", _) => json!({"domains": ["code"], "seats": ["simulation", "networking"]}),
        ("opinion", "simulation") => {
            build_opinion("Let a free shot miss now and then; it is more fun.", &[])
        }
        ("opinion", "security") => build_opinion("Nothing here takes untrusted input.", &[]),
        ("opinion", _) => build_opinion(
            "A replay has no seed.",
            &["A duel's winner follows from the two units' stats alone."],
        ),
        ("synthesis", _) => json!({"spec": SPEC, "conflicts": [{
            "role_a": "simulation",
            "role_b": "networking",
            "description": "Shots that may miss would make replays differ.",
            "subject": "replays",
            "proposal": "Shots may miss, by a seed that is stored in the replay.",
        }]}),
        ("debate", "networking") if prompt.contains("round 1 of") => json!({
            "status": "blocked",
            "reason": "The replays that players have saved hold no seed.",
            "fix": "Every free shot hits.",
        }),
        ("debate", "networking") => {
            json!({"status": "satisfied", "reason": "Old replays stay true."})
        }
        ("debate", _) => json!({"status": "satisfied", "reason": "That will do."}),
        ("closing", _) => json!({"spec": format!("{SPEC} Every free shot hits.")}),
        ("review", _) => json!({"blocking": [], "concerns": []}),
        _ => return None,
    })
}
