//! Runs a complete council with Claude Code.

use serde_json::json;

use super::{ClientFixture, claude};
use crate::support::assert_contains;
use crate::support::model::ModelTurn;

#[test]
#[ignore = "needs the real client"]
fn runs_council_debate_planning_and_review() {
    let fixture = ClientFixture::new(&claude::CLIENT);
    fixture.push_topic_with_front_matter("t", "council: full");
    let set_replies = |marker: &str, replies: &[serde_json::Value]| {
        fixture.model.set_script(marker, replies.iter().cloned().map(ModelTurn::StructuredReply));
    };
    let build_opinion =
        |constraint: &str| json!({"sections": [], "constraints": [constraint], "concerns": []});
    let satisfied_reply = json!({"status": "satisfied", "reason": "Good."});

    // If several markers match a request, the most recently set script is used.
    set_replies(
        "Choose who sits",
        &[json!({"seats": ["dev", "security"], "questions": ["Who is greeted?"]})],
    );
    let research_reply =
        json!({"title": "Greetings", "sections": [{"title": "Who", "content": "Everyone."}]});
    fixture.model.set_script(
        "You are a researcher",
        [ModelTurn::from_read_path("greeting.txt"), ModelTurn::StructuredReply(research_reply)],
    );
    let blocked_reply =
        json!({"status": "blocked", "reason": "Markup gets in.", "fix": "Escape the name."});
    set_replies(
        "You are Dev (",
        &[build_opinion("Keep it short."), satisfied_reply.clone(), satisfied_reply.clone()],
    );
    let security_replies = [
        build_opinion("Trust no name."),
        blocked_reply,
        satisfied_reply,
        json!({"blocking": [], "concerns": ["Well escaped."]}),
    ];
    let read_turn =
        ModelTurn::from_read_path(fixture.resolve_path("repo/check.sh").to_str().unwrap());
    fixture.model.set_script(
        "You are Security (",
        [read_turn].into_iter().chain(security_replies.map(ModelTurn::StructuredReply)),
    );
    let conflict = json!({"role_a": "dev", "role_b": "security", "description": "Raw names.", "subject": "security"});
    set_replies(
        "find where they disagree",
        &[json!({"spec": "Greet by name.", "conflicts": [conflict]})],
    );
    set_replies(
        "The debate on the topic below is over",
        &[json!({"spec": "Greet by the escaped name.", "dropped": []})],
    );
    fixture.set_todo_turns([]);

    let stdout = fixture.run_watch_once().assert_exit_code(0).stdout;
    for line in [
        "researched: Who is greeted?",
        "Security vetoes",
        "settled by agreement",
        "remark: Well escaped.",
    ] {
        assert_contains(&stdout, line);
    }
    assert_contains(
        fixture.read_trunk_file(".orch/context/topics/t/spec.json").unwrap(),
        "Escape the name.",
    );
    assert!(fixture.read_trunk_file(".orch/context/topics/t/research-greetings.json").is_some());

    let requests = fixture.model.list_requests();
    let specialist_requests = requests
        .iter()
        .filter(|request| request.body["messages"].to_string().contains("## Who you are"));
    let tools: Vec<_> = specialist_requests
        .flat_map(|request| request.body["tools"].as_array().unwrap())
        .map(|tool| &tool["name"])
        .collect();
    assert!(
        !tools.is_empty()
            && tools.iter().all(|name| ["StructuredOutput", "DeferredToolPlaceholder"]
                .contains(&name.as_str().unwrap())),
        "{tools:?}"
    );
    assert!(!fixture.model.concat_request_bodies().contains("for test in tests"));
}
