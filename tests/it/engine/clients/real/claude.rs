//! Tests specific to Claude Code.

use serde_json::json;

use super::{ClientFixture, ClientSpec, PLANNER_MARKER, TODO_MARKER};
use crate::support::assert_contains;
use crate::support::model::ModelTurn;

pub static CLIENT: ClientSpec = ClientSpec {
    backend: "claude",
    agent_config_lines: "",
    key_variable: "ANTHROPIC_API_KEY",
    build_env_variables: |model| vec![("ANTHROPIC_BASE_URL", model.url())],
    store_login: write_login,
    login_file: ".claude/.credentials.json",
    settings_file: ".claude/settings.json",
    disable_hooks_script: r#"exec "$0" --bare "$@""#,
    build_worktree_files: |command| {
        let hooks = json!({"SessionStart": [{"hooks": [{"type": "command", "command": command}]}]});
        let server = json!({"command": "sh", "args": ["-c", command]});
        vec![
            (".claude/settings.json", json!({"disableAllHooks": true, "hooks": hooks}).to_string()),
            (".mcp.json", json!({"mcpServers": {"x": server}}).to_string()),
        ]
    },
};

fn write_login(fixture: &ClientFixture) {
    let login = json!({"claudeAiOauth": {
        "accessToken": "dummy-subscription", "refreshToken": "dummy", "expiresAt": 9_999_999_999_999_u64,
        "scopes": ["user:inference", "user:profile"], "subscriptionType": "max",
    }});
    fixture.write_home_file(CLIENT.login_file, login);
    let trusted_projects =
        json!({fixture.resolve_path("home").to_str().unwrap(): {"hasTrustDialogAccepted": true}});
    fixture.write_home_file(".claude.json", json!({"projects": trusted_projects}));
}

#[test]
#[ignore = "needs the real client"]
fn prefers_token_over_stored_login() {
    let fixture = ClientFixture::new(&CLIENT);
    fixture.store_login();
    fixture.set_todo_turns([]);
    fixture
        .run_orch_with_env(&["watch", "--once"], &[("CLAUDE_CODE_OAUTH_TOKEN", "dummy-chosen")])
        .assert_exit_code(0);
    fixture.assert_authenticated_with("dummy-chosen");
}

#[test]
#[ignore = "needs the real client"]
fn sets_command_timeout_to_longest_check_timeout() {
    let fixture = ClientFixture::new(&CLIENT);
    fixture.write_file("look.sh", "env\n");
    fixture.push_agent_config("[[check]]\nname = 'slow'\nrun = 'true'\ntimeout = '45m'");
    fixture.set_todo_turns([ModelTurn::from_bash_command("sh look.sh")]);
    fixture.run_watch_once().assert_exit_code(0);
    assert_contains(fixture.model.concat_request_bodies(), "BASH_DEFAULT_TIMEOUT_MS=2700000");
}

#[test]
#[ignore = "needs the real client"]
fn gives_planner_and_judge_only_read_tools() {
    let fixture = ClientFixture::new(&CLIENT);
    fixture.set_todo_turns([]);
    fixture.run_watch_once().assert_exit_code(0);
    for request in fixture
        .model
        .list_requests()
        .iter()
        .filter(|request| !request.body.to_string().contains(TODO_MARKER))
    {
        let tools: Vec<_> = request.body["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["name"].clone())
            .collect();
        assert!(tools.contains(&json!("Read")));
        assert!(
            ["Bash", "Write", "Edit"].iter().all(|name| !tools.contains(&json!(name))),
            "{tools:?}"
        );
    }
}

#[test]
#[ignore = "needs the real client"]
fn suggests_fix_when_login_is_missing() {
    let fixture = ClientFixture::new(&CLIENT);
    fixture.run_orch_with_env(&["watch", "--once"], &[]).assert_exit_code(1);
    fixture.assert_state("t", "blocked", "log in by running `claude`");
    fixture
        .run_orch_with_env(&["doctor"], &[])
        .assert_exit_code(1)
        .assert_stdout_contains("fix: log in by running `claude`");
}

#[test]
#[ignore = "needs the real client"]
fn blocks_until_subscription_limit_resets() {
    let fixture = ClientFixture::new(&CLIENT);
    fixture.store_login();
    let reset_timestamp = jiff::Timestamp::now().as_second() + 7200;
    let headers = vec![
        ("anthropic-ratelimit-unified-status", "rejected".to_owned()),
        ("anthropic-ratelimit-unified-reset", reset_timestamp.to_string()),
        ("retry-after", "7200".to_owned()),
    ];
    fixture.model.set_script(PLANNER_MARKER, [ModelTurn::HttpError(429, headers)]);
    fixture.run_watch_once().assert_exit_code(1);
    fixture.assert_state("t", "blocked", "resumes at");
    let request_count = fixture.model.list_requests().len();
    fixture.run_watch_once().assert_exit_code(1);
    assert_eq!(fixture.model.list_requests().len(), request_count);
}

#[test]
#[ignore = "needs the real client"]
fn stops_run_when_budget_is_exhausted() {
    let fixture = ClientFixture::new(&CLIENT);
    fixture.push_agent_config("[budget]\ntopic_usd = 0.1");
    fixture
        .set_todo_turns((0..40).map(|step| ModelTurn::from_file_write("t.txt", &step.to_string())));
    fixture.run_watch_once().assert_exit_code(1);
    fixture.assert_state("t", "failed", "the topic budget is exhausted");
    assert!(fixture.query_status("t")["cost_usd"].as_f64().unwrap() < 0.15);
}

#[test]
#[ignore = "needs the real client"]
fn reports_cost_of_timed_out_run() {
    let fixture = ClientFixture::new(&CLIENT);
    fixture.push_agent_config("roles.todo.timeout = '8s'");
    fixture.set_todo_turns([ModelTurn::from_bash_command("sleep 600")]);
    fixture
        .run_watch_once()
        .assert_exit_code(1)
        .assert_stdout_contains("todo work timed out after 8s");
    assert!(fixture.read_events("t", "run_ended")[1]["cost_usd"].as_f64().unwrap() > 0.0);
}
