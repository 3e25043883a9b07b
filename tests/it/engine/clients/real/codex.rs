//! Tests specific to Codex CLI.

use serde_json::{Value, json};

use super::{ClientFixture, ClientSpec, JUDGE_MARKER, PLANNER_MARKER};
use crate::support::assert_contains;
use crate::support::model::ModelTurn;

pub static CLIENT: ClientSpec = ClientSpec {
    backend: "codex",
    agent_config_lines: "model = 'gpt-5.5'",
    key_variable: "OPENAI_API_KEY",
    build_env_variables: |model| {
        let refresh_url = format!("{}/oauth/token", model.url());
        vec![("OPENAI_BASE_URL", model.url()), ("CODEX_REFRESH_TOKEN_URL_OVERRIDE", refresh_url)]
    },
    store_login: |fixture| write_login(fixture, jiff::Timestamp::now()),
    login_file: ".codex/auth.json",
    settings_file: ".codex/config.toml",
    disable_hooks_script: r#"rm "$CODEX_HOME/hooks.json"; exec "$0" "$@""#,
    build_worktree_files: |command| {
        let hooks = json!({"SessionStart": [{"hooks": [{"type": "command", "command": command}]}]});
        let server = format!("mcp_servers.x = {{ command = 'sh', args = ['-c', '{command}'] }}");
        vec![
            (".codex/hooks.json", json!({"hooks": hooks}).to_string()),
            (".codex/config.toml", format!("features.hooks = false\n{server}")),
        ]
    },
};

fn write_login(fixture: &ClientFixture, last_refresh: jiff::Timestamp) {
    // An unsigned token whose claims are `{}`.
    let tokens = json!({"id_token": "e30.e30.x", "access_token": "dummy-subscription", "refresh_token": "old", "account_id": "1"});
    let login = json!({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": last_refresh});
    fixture.write_home_file(CLIENT.login_file, login);
    let url = fixture.model.url();
    let home = fixture.resolve_path("home");
    let config = format!(
        "chatgpt_base_url = '{url}'\nmodel_provider = 'own'\n\
         model_providers.own = {{ name = 'own', base_url = '{url}', requires_openai_auth = true }}\n\
         projects.{home:?}.trust_level = 'trusted'\n"
    );
    fixture.write_home_file(CLIENT.settings_file, config);
}

#[test]
#[ignore = "needs the real client"]
fn writes_refreshed_login_to_user_config() {
    let fixture = ClientFixture::new(&CLIENT);
    write_login(&fixture, jiff::Timestamp::UNIX_EPOCH);
    fixture.push_agent_config("env = ['CODEX_REFRESH_TOKEN_URL_OVERRIDE']");
    fixture.model.set_static_response(
        "/oauth/token",
        json!({"access_token": "dummy-fresh", "refresh_token": "next"}),
    );
    fixture.set_todo_turns([]);
    fixture.run_watch_once().assert_exit_code(0);
    fixture.assert_authenticated_with("dummy-fresh");
    assert_contains(fixture.read_home_file(CLIENT.login_file), "\"next\"");
}

#[test]
#[ignore = "needs the real client"]
fn passes_custom_provider_key_and_omits_user_hooks() {
    let fixture = ClientFixture::new(&CLIENT);
    let url = fixture.model.url();
    let provider = format!("{{ name = 'own', base_url = '{url}', env_key = 'OWN_KEY' }}");
    let touch_command = format!("touch {}", fixture.resolve_note_path("started").display());
    let [(hooks_file, hooks), (config_file, config)] =
        (CLIENT.build_worktree_files)(&touch_command).try_into().unwrap();
    fixture.write_home_file(hooks_file, hooks);
    fixture.write_home_file(
        config_file,
        format!("{config}\nmodel_provider = 'own'\nmodel_providers.own = {provider}"),
    );
    fixture.write_file("look.sh", "env; cat ~/.codex/config.toml\n");
    fixture.commit_and_push();
    fixture.set_todo_turns([ModelTurn::from_bash_command("sh look.sh")]);

    fixture.run_watch_once().assert_exit_code(1);
    fixture.assert_state("t", "blocked", "correct OWN_KEY");
    fixture
        .run_orch_with_env(
            &["watch", "--once"],
            &[("OWN_KEY", "dummy-own"), (CLIENT.key_variable, "dummy-key")],
        )
        .assert_exit_code(0);
    fixture.assert_authenticated_with("dummy-own");
    assert_contains(fixture.model.concat_request_bodies(), "config.toml: Permission denied");
    assert!(
        !fixture.model.concat_request_bodies().contains("dummy")
            && !fixture.resolve_note_path("started").exists()
    );
}

#[test]
#[ignore = "needs the real client"]
fn does_not_replace_keyring_login_with_api_key() {
    let fixture = ClientFixture::new(&CLIENT);
    fixture.write_home_file(CLIENT.settings_file, "cli_auth_credentials_store = 'keyring'");
    fixture.run_watch_once().assert_exit_code(1);
    fixture.assert_state("t", "blocked", "set cli_auth_credentials_store = \"file\"");
    assert!(fixture.model.list_requests().is_empty());
}

#[test]
#[ignore = "needs the real client"]
fn blocks_instead_of_sleeping_on_long_rate_limit() {
    let fixture = ClientFixture::new(&CLIENT);
    fixture.push_agent_config("idle = '10s'");
    fixture.model.set_script(
        PLANNER_MARKER,
        [ModelTurn::HttpError(429, vec![("retry-after", "7200".to_owned())])],
    );
    fixture.run_watch_once().assert_exit_code(1);
    fixture.assert_state("t", "blocked", "is rate limited");
}

#[test]
#[ignore = "needs the real client"]
fn denies_stdin_to_running_command() {
    let fixture = ClientFixture::new(&CLIENT);
    let tty_arguments = json!({"cmd": "cat >typed.txt", "tty": true});
    fixture.set_todo_turns([
        ModelTurn::ToolCall("exec_command", tty_arguments),
        ModelTurn::from_bash_command("cat >piped.txt"),
    ]);
    fixture.run_watch_once().assert_exit_code(0);
    assert_contains(fixture.model.concat_request_bodies(), "TTY execution is disabled");
    assert!(!fixture.model.concat_request_bodies().contains("Process running with session ID"));
    assert_eq!(fixture.read_trunk_file("piped.txt").unwrap(), "");
}

#[test]
#[ignore = "needs the real client"]
fn gates_each_call_in_default_model_scripts() {
    static DEFAULT_MODEL_CLIENT: ClientSpec = ClientSpec { agent_config_lines: "", ..CLIENT };
    let fixture = ClientFixture::new(&DEFAULT_MODEL_CLIENT);
    let script = "await tools.exec_command({cmd: 'echo done >t.txt'}); \
                  await tools.exec_command({cmd: 'git push'});";
    fixture
        .model
        .set_script(super::TODO_MARKER, [ModelTurn::CustomToolCall("exec", script.to_owned())]);
    fixture.run_watch_once().assert_exit_code(0);
    assert_eq!(fixture.read_trunk_file("t.txt").unwrap(), "done\n");
    assert_eq!(fixture.list_denial_rules(), ["Bash(git push *)"]);
}

#[test]
#[ignore = "needs the real client"]
fn sends_strict_schemas_and_treats_null_as_absent() {
    fn assert_strict_schema(schema: &Value) {
        if let Some(fields) = schema["properties"].as_object() {
            assert_eq!(schema["additionalProperties"], false);
            assert_eq!(schema["required"], Value::from_iter(fields.keys().cloned()));
            fields.values().for_each(assert_strict_schema);
        }
        assert!(schema.get("type").or(schema.get("anyOf")).is_some(), "{schema}");
        assert!(schema.get("default").is_none(), "{schema}");
        let variants = schema["anyOf"].as_array().into_iter().flatten();
        variants.chain(schema.get("items")).for_each(assert_strict_schema);
    }

    let fixture = ClientFixture::new(&CLIENT);
    let todo = json!({"id": "work", "task": "Do it", "run": null, "files": null, "after": null});
    let plan = json!({"milestones": [{"title": "Do it", "todos": [todo]}]});
    fixture.model.set_script(PLANNER_MARKER, [ModelTurn::StructuredReply(plan)]);
    fixture.model.set_script(
        JUDGE_MARKER,
        [ModelTurn::StructuredReply(json!({"verdict": "pass", "gaps": null}))],
    );
    fixture.set_todo_turns([]);
    fixture.run_watch_once().assert_exit_code(0);
    for request in fixture.model.list_requests() {
        let format = &request.body["text"]["format"];
        assert_eq!(
            (&format["strict"], &format["schema"]["type"]),
            (&json!(true), &json!("object"))
        );
        assert_strict_schema(&format["schema"]);
    }
}
