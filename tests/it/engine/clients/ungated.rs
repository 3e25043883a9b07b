//! Tests with mock clients that skip their hooks or exit without a result. Codex and Copilot do not
//! report whether they call their hooks.

use serde_json::{Value, json};

use crate::support::TestRepo;

const SESSION_START_HOOK: &str = r#""$ORCH_BIN" hook session-start </dev/null"#;

fn create_repo_with_mock_client(backend: &str, prelude: &str, events: &[Value]) -> TestRepo {
    let repo = TestRepo::new();
    let command = json!(["sh", repo.resolve_path("agent.sh")]);
    repo.push_config(&format!("[agent.roles.todo]\nbackend = '{backend}'\ncommand = {command}"));
    repo.push_topic_with_front_matter("t", "todos: [{id: work, task: x}]");
    let events: String = events.iter().map(|event| format!("echo '{event}'\n")).collect();
    repo.set_role_script("todo", &format!("{prelude}\necho done >t.txt\n{events}"));
    repo.set_role_script("synthesizer", r#"echo '{"verdict":"failed","reason":"Enough."}'"#);
    repo
}

/// Returns each client's events for one executed tool call and a successful exit.
fn build_event_streams() -> [(&'static str, [Value; 2]); 2] {
    let codex_events = [
        json!({"type": "item.started", "item": {"type": "file_change"}}),
        json!({"type": "turn.completed"}),
    ];
    let copilot_events = [
        json!({"type": "tool.execution_complete", "data": {"success": true}}),
        json!({"type": "result", "exitCode": 0}),
    ];
    [("codex", codex_events), ("copilot", copilot_events)]
}

#[test]
fn requires_gate_approval_for_each_executed_call() {
    for (backend, events) in build_event_streams() {
        let build_gate_script =
            |command| format!("{SESSION_START_HOOK}\ngate Bash '{}'", json!({"command": command}));
        create_repo_with_mock_client(backend, &build_gate_script("ls"), &events)
            .run_watch_once()
            .assert_exit_code(0);
        create_repo_with_mock_client(backend, &build_gate_script("git push"), &events)
            .assert_nothing_lands("blocked", "without orch's gate");
    }
}

#[test]
fn rejects_reply_from_client_without_hook_calls() {
    for (backend, events) in build_event_streams() {
        create_repo_with_mock_client(backend, "", &events[1..])
            .assert_nothing_lands("blocked", "without orch's gate");
    }
}

#[test]
fn fails_run_when_stream_ends_without_result() {
    for backend in ["codex", "copilot"] {
        create_repo_with_mock_client(backend, SESSION_START_HOOK, &[])
            .run_watch_once()
            .assert_exit_code(1)
            .assert_stdout_contains("ended without a result");
    }
}
