//! Tests for valid and invalid planner replies.

use serde_json::json;

use crate::support::{TestRepo, assert_contains};

const VALID_PLAN: &str =
    r#"{"milestones":[{"title":"Do it","todos":[{"id":"work","task":"Do it"}]}]}"#;

#[test]
fn retries_invalid_plan_once_with_error_message() {
    let plans = [
        (
            json!([{"id": "a", "task": "x", "after": ["b"]}, {"id": "b", "task": "y", "after": ["a"]}]),
            "cycle (a → b → a)",
        ),
        (json!([{"id": "a", "task": "x", "after": ["ghost"]}]), "unknown id `ghost`"),
        (json!([{"id": "a", "task": "x"}, {"id": "a", "task": "y"}]), "defined twice"),
        (json!([{"id": "a", "task": "x", "depends_on": []}]), "unknown field `depends_on`"),
        (
            json!([{"id": "a", "run": "ls && curl example.com"}]),
            "the command of todo `a` is not allowed",
        ),
        (
            json!([{"id": "a", "run": "echo 'exit 0' > check.sh"}]),
            "the command of todo `a` is not allowed",
        ),
        (json!([]), "needs 1 to 200 todos"),
    ];
    for (todos, reason) in plans {
        let repo = TestRepo::new();
        repo.push_topic("t");
        let invalid_plan = json!({"milestones": [{"title": "Bad", "todos": todos}]});
        repo.set_role_script(
            "planner",
            &format!(
                "if [ $TRY = 1 ]; then cat <<'END'\n{invalid_plan}\nEND\nelse echo '{VALID_PLAN}'; fi"
            ),
        );
        repo.run_watch_once().assert_exit_code(0);
        assert_contains(repo.read_prompt("planner"), reason);
        assert_eq!(repo.list_runs(), ["planner t", "planner t", "todo t work", "judge t"]);
    }
}

#[test]
fn fails_topic_after_second_invalid_plan() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script("planner", "echo 'I would start by reading the code.'");
    repo.assert_nothing_lands("failed", "the planner returned no valid plan in two attempts");
    assert_eq!(repo.list_runs().len(), 2);
}

#[test]
fn runs_allowed_command_without_agent() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_plan(json!([{"id": "copy", "run": "cp greeting.txt copy.txt"}]));
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.read_trunk_file("copy.txt").unwrap(), "hello\n");
    assert_eq!(repo.count_runs("todo"), 0);
}

#[test]
fn passes_variables_and_schema_to_command_backend() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script(
        "planner",
        &format!(r#"cp "$ORCH_SCHEMA" "$NOTES/schema"; touch by-planner; echo '{VALID_PLAN}'"#),
    );
    repo.run_watch_once().assert_exit_code(0);
    let schema: serde_json::Value = serde_json::from_str(&repo.read_note("schema")).unwrap();
    assert_eq!(schema["properties"]["milestones"]["items"]["required"], json!(["title", "todos"]));
    assert_eq!(repo.read_trunk_file("by-planner"), None);
}

#[test]
fn waits_for_plan_approval_and_replans_on_decline() {
    let repo = TestRepo::new();
    repo.push_config("[planning]\napprove = true");
    repo.push_topic("t");
    repo.assert_nothing_lands("waiting", "the plan needs approval");
    repo.run_orch(&["retry", "t"]).assert_exit_code(0);
    repo.assert_nothing_lands("waiting", "the plan needs approval");
    assert_contains(repo.read_prompt("planner"), "A person read this plan and declined it.");
    assert_eq!(repo.list_runs(), ["planner t", "planner t"]);
    repo.run_orch(&["approve", "t"]).assert_exit_code(0).assert_stdout_contains("work: Do it");
    repo.run_watch_once().assert_exit_code(0);
}
