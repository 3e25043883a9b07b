//! Replays observed exit and hang behaviors of Claude Code with a mock client.

use serde_json::{Value, json};

use crate::support::{TestRepo, is_process_alive};

const STARTUP_SCRIPT: &str = r#"
echo '{"type":"system","subtype":"hook_response","hook_event":"SessionStart","outcome":"success"}'
echo '{"type":"system","subtype":"init"}'
echo '{"type":"a_kind_from_the_future"}'
echo done >"$ORCH_TODO.txt"
"#;

/// Creates the topic `t` with two sequential todos, and a synthesizer that fails the topic instead
/// of retrying.
fn create_repo_with_mock_client(final_script: &str) -> TestRepo {
    let repo = TestRepo::new();
    let command = json!(["sh", repo.resolve_path("agent.sh")]);
    repo.push_config(&format!(
        "[agent.roles.todo]\nbackend = 'claude'\ncommand = {command}\nidle = '2s'"
    ));
    repo.push_topic_with_front_matter(
        "t",
        "todos: [{id: first, task: x}, {id: second, task: y, after: first}]",
    );
    repo.set_role_script("todo", &format!("{STARTUP_SCRIPT}{final_script}"));
    repo.set_role_script("synthesizer", r#"echo '{"verdict":"failed","reason":"Enough."}'"#);
    repo
}

fn format_result_event(fields: Value) -> String {
    let mut result = json!({"type": "result", "subtype": "success", "is_error": false, "terminal_reason": "completed"});
    result.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    format!("echo '{result}'\n")
}

#[test]
fn fails_run_on_error_flag_or_missing_result() {
    let cases = [
        (
            format_result_event(json!({"is_error": true, "result": "Credit balance is too low"})),
            "failed",
        ),
        (
            format_result_event(
                json!({"is_error": true, "terminal_reason": "api_error", "api_error_status": 529}),
            ),
            "blocked",
        ),
        (
            format_result_event(
                json!({"is_error": true, "terminal_reason": "api_error", "api_error_status": 400, "result": "Credit balance is too low"}),
            ),
            "blocked",
        ),
        (format_result_event(json!({"terminal_reason": "hook_stopped"})), "failed"),
        ("exit 0".to_owned(), "failed"),
    ];
    for (final_script, state) in cases {
        let repo = create_repo_with_mock_client(&final_script);
        repo.assert_nothing_lands(state, "");
        assert_eq!(
            repo.count_runs("todo"),
            1,
            "the second todo must not start after the first has failed"
        );
        let snapshot = repo.read_events("t", "todo_ended")[0]["snapshot"].clone();
        assert_eq!(
            repo.run_clone_git(&["show", &format!("{}:first.txt", snapshot.as_str().unwrap())]),
            "done"
        );
    }
}

#[test]
fn kills_client_still_running_after_result() {
    let repo = create_repo_with_mock_client(
        &(format_result_event(json!({}))
            + r#"[ "$TRY" = 2 ] || { echo $$ >"$NOTES/pid"; while :; do echo; echo '{}'; sleep 0.2; done; }"#),
    );
    repo.run_watch_once().assert_exit_code(0);
    assert!(!is_process_alive(&repo.read_note("pid")));
}

#[test]
fn nudges_stalled_stream_then_escalates() {
    let repo = create_repo_with_mock_client("exec sleep 600");
    repo.run_watch_once()
        .assert_exit_code(1)
        .assert_stdout_contains("nudge 3 of 3 for todo first, which stopped responding");
    repo.assert_state("t", "waiting", "made no progress after 3 nudges");
}

#[test]
fn does_not_treat_long_tool_call_as_stall() {
    let tool_call_script = r#"echo '{"type":"assistant","message":{"content":[{"type":"tool_use"}]}}'; [ "$TRY" = 2 ] || sleep 3; "#;
    create_repo_with_mock_client(&(tool_call_script.to_owned() + &format_result_event(json!({}))))
        .run_watch_once()
        .assert_exit_code(0);
}

#[test]
fn ignores_rate_limit_warning() {
    let warning = json!({"type": "rate_limit_event", "rate_limit_info": {"status": "allowed_warning", "resetsAt": 9_999_999_999_u64}});
    create_repo_with_mock_client(&format!("echo '{warning}'\n{}", format_result_event(json!({}))))
        .run_watch_once()
        .assert_exit_code(0);
}

#[test]
fn blocks_on_missing_client_and_suggests_fix() {
    let repo = TestRepo::new();
    repo.push_config("[agent]\nbackend = 'claude'\ncommand = ['claude']");
    repo.push_topic("t");
    repo.assert_nothing_lands(
        "blocked",
        "cannot run `claude`: No such file or directory (os error 2); install it",
    );
}

#[test]
fn sums_tokens_across_models_in_run() {
    let usage = json!({"inputTokens": 10, "cacheCreationInputTokens": 20, "cacheReadInputTokens": 300, "outputTokens": 4});
    let repo = create_repo_with_mock_client(&format_result_event(
        json!({"modelUsage": {"large": usage, "small": usage}}),
    ));
    repo.run_watch_once().assert_exit_code(0);
    let tokens = json!({"input": 660, "cached": 600, "output": 8});
    assert_eq!(repo.read_events("t", "run_ended")[0]["tokens"], tokens);
    let start_event = &repo.read_events("t", "run_started")[0];
    assert_eq!([&start_event["backend"], &start_event["model"]], ["claude", "sonnet"]);
}
