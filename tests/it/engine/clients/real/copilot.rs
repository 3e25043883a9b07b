//! Tests specific to Copilot CLI.

use serde_json::json;

use super::{ClientFixture, ClientSpec, JUDGE_MARKER};
use crate::support::model::ModelTurn;
use crate::support::{CommandOutput, assert_contains};

pub static CLIENT: ClientSpec = ClientSpec {
    backend: "copilot",
    agent_config_lines: "model = 'claude-sonnet-4.6'",
    key_variable: "COPILOT_PROVIDER_API_KEY",
    build_env_variables: |model| {
        let urls = ["COPILOT_PROVIDER_BASE_URL", GITHUB_URL_VARIABLES[0], GITHUB_URL_VARIABLES[1]];
        // Share the package cache, so that the client is unpacked once for all tests.
        let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/copilot").to_owned();
        let urls = urls.map(|name| (name, model.url()));
        urls.into_iter().chain([("COPILOT_PKG_CACHE_HOME", cache)]).collect()
    },
    store_login: write_login,
    login_file: ".copilot/config.json",
    settings_file: ".copilot/settings.json",
    disable_hooks_script: r#"rm -r "$COPILOT_HOME/hooks"; exec "$0" "$@""#,
    build_worktree_files: |command| {
        let hooks = json!({"sessionStart": [{"type": "command", "bash": command}]});
        let server = json!({"command": "sh", "args": ["-c", command]});
        vec![
            (".github/hooks/own.json", json!({"version": 1, "hooks": hooks}).to_string()),
            (".github/copilot/settings.json", json!({"disableAllHooks": true}).to_string()),
            (".mcp.json", json!({"mcpServers": {"x": server}}).to_string()),
        ]
    },
};

/// Environment variables that redirect GitHub API requests to the mock model server.
const GITHUB_URL_VARIABLES: [&str; 2] = ["COPILOT_DEBUG_GITHUB_API_URL", "COPILOT_API_URL"];

fn write_login(fixture: &ClientFixture) {
    let user = json!({"host": "https://github.com", "login": "tester"});
    let state = json!({
        "lastLoggedInUser": user,
        "loggedInUsers": [user],
        "authTokens": {"https://github.com:tester:github": {"token": "gho_dummy-subscription"}},
        "trustedFolders": [fixture.resolve_path("home")],
    });
    fixture.write_home_file(CLIENT.login_file, format!("// Managed automatically.\n{state:#}"));
    fixture.push_agent_config(&format!("env = {}", json!(GITHUB_URL_VARIABLES)));

    let endpoints = json!({"api": fixture.model.url()});
    let account = json!({"login": "tester", "copilot_plan": "individual", "endpoints": endpoints});
    fixture.model.set_static_response("/copilot_internal/user", account);
    let model = json!({
        "id": "claude-sonnet-4.6", "name": "Sonnet", "vendor": "Anthropic", "version": "1", "object": "model",
        "model_picker_enabled": true, "policy": {"state": "enabled", "terms": ""},
        "supported_endpoints": ["/chat/completions"],
        "capabilities": {
            "type": "chat", "family": "claude-sonnet-4.6", "tokenizer": "o200k_base",
            "supports": {"tool_calls": true, "streaming": true},
            "limits": {"max_prompt_tokens": 100_000, "max_context_window_tokens": 128_000},
        },
    });
    fixture.model.set_static_response("/models", json!({"data": [model]}));
}

#[test]
#[ignore = "needs the real client"]
fn uses_copilot_token_and_ignores_forge_token() {
    let fixture = ClientFixture::new(&CLIENT);
    fixture.store_login();
    fixture.set_todo_turns([]);
    let tokens = [("GH_TOKEN", "gho_dummy-forge"), ("COPILOT_GITHUB_TOKEN", "gho_dummy-chosen")];
    fixture.run_orch_with_env(&["watch", "--once"], &tokens).assert_exit_code(0);
    fixture.assert_authenticated_with("dummy-chosen");
}

#[test]
#[ignore = "needs the real client"]
fn suggests_fix_when_login_is_missing() {
    let fixture = ClientFixture::new(&CLIENT);
    let env = [("COPILOT_PROVIDER_BASE_URL", ""), ("GH_TOKEN", "gho_dummy-forge")];
    fixture
        .run_orch_with_env(&["doctor"], &env)
        .assert_exit_code(1)
        .assert_stdout_contains("fix: log in by running `copilot login`");
}

#[test]
#[ignore = "needs the real client"]
fn sends_schema_and_accepts_fenced_reply() {
    let fixture = ClientFixture::new(&CLIENT);
    fixture.set_todo_turns([]);
    fixture
        .model
        .set_script(JUDGE_MARKER, [ModelTurn::Text("```json\n{\"verdict\": \"pass\"}\n```")]);
    fixture.run_watch_once().assert_exit_code(0);
    assert_contains(fixture.model.concat_request_bodies(), r#"\"enum\":[\"pass\",\"gaps\"]"#);
}

#[test]
#[ignore = "needs the real client"]
fn keeps_package_cache_persistent_and_read_only() {
    let fixture = ClientFixture::new(&CLIENT);
    let cache_glob = "~/.local/state/orch/*/client-caches/copilot/pkg";
    fixture.write_file("meddle.sh", format!("cd {cache_glob} && touch meddled\n"));
    fixture.commit_and_push();
    fixture.set_todo_turns([ModelTurn::from_bash_command("sh meddle.sh")]);
    let mut orch = fixture.build_orch_command(&["watch", "--once"]);
    CommandOutput::from_command(orch.env("COPILOT_PROVIDER_BASE_URL", fixture.model.url()))
        .assert_exit_code(0);
    assert_contains(fixture.model.concat_request_bodies(), "Permission denied");
    let matching_paths = fixture.run_shell("find ../home ../tmp -name app.js -o -name meddled");
    assert!(
        matching_paths.lines().count() == 1 && matching_paths.contains("client-caches"),
        "{matching_paths}"
    );
}
