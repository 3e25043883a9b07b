//! Tests that run the real agent clients against a mock model. `.ci/real-clients` runs them.

mod claude;
mod codex;
mod copilot;
mod council;
mod mcp;
mod scenarios;

use std::fs;
use std::ops::Deref;
use std::path::Path;

use serde_json::json;

use crate::support::model::{MockModel, ModelTurn};
use crate::support::{CommandOutput, TestRepo};

const PLANNER_MARKER: &str = "You are the planner";
const TODO_MARKER: &str = "Your todo: `work`";
const SYNTHESIZER_MARKER: &str = "You are the synthesizer";
const JUDGE_MARKER: &str = "You are the judge";

/// The client-specific settings that the shared scenarios require.
struct ClientSpec {
    backend: &'static str,
    /// Additional lines for the `[agent]` table.
    agent_config_lines: &'static str,
    /// The name of the environment variable for the API key.
    key_variable: &'static str,
    /// Returns the environment variables that direct the client to the mock model.
    build_env_variables: fn(&MockModel) -> Vec<(&'static str, String)>,
    /// Stores a user login with the token `dummy-subscription`.
    store_login: fn(&ClientFixture),
    /// Path of the login file. This path and `settings_file` are relative to the home directory.
    login_file: &'static str,
    settings_file: &'static str,
    /// A script for [`ClientFixture::push_launcher_config`] that starts the client with its hooks
    /// disabled.
    disable_hooks_script: &'static str,
    /// Returns worktree files that would disable hooks or run `command` if the client loaded them.
    build_worktree_files: fn(command: &str) -> Vec<(&'static str, String)>,
}

struct ClientFixture {
    repo: TestRepo,
    model: MockModel,
    client: &'static ClientSpec,
}

impl Deref for ClientFixture {
    type Target = TestRepo;

    fn deref(&self) -> &TestRepo {
        &self.repo
    }
}

impl ClientFixture {
    /// Creates the topic `t`, with a planner that returns one todo and a judge that passes it.
    fn new(client: &'static ClientSpec) -> Self {
        let fixture = Self { repo: TestRepo::new(), model: MockModel::start(), client };
        fixture.push_agent_config("");
        fixture.push_topic("t");
        let plan =
            json!({"milestones": [{"title": "Do it", "todos": [{"id": "work", "task": "Do it"}]}]});
        fixture.model.set_script(PLANNER_MARKER, [ModelTurn::StructuredReply(plan)]);
        fixture
            .model
            .set_script(JUDGE_MARKER, [ModelTurn::StructuredReply(json!({"verdict": "pass"}))]);
        let failed_verdict = json!({"verdict": "failed", "reason": "Enough."});
        fixture.model.set_script(SYNTHESIZER_MARKER, [ModelTurn::StructuredReply(failed_verdict)]);
        fixture
    }

    /// Pushes a config with `toml` appended to the `[agent]` table.
    fn push_agent_config(&self, toml: &str) {
        self.push_launcher_config(r#"exec "$0" "$@""#, toml);
    }

    /// Pushes a config that starts the client through `script`, which receives the client path as
    /// `$0` and orch's arguments as `$@`.
    fn push_launcher_config(&self, script: &str, toml: &str) {
        let ClientSpec { backend, agent_config_lines: settings, .. } = self.client;
        let program = std::env::var(format!("ORCH_TEST_{}", backend.to_uppercase()));
        let command = json!([
            "sh",
            "-c",
            script,
            program.unwrap_or_else(|_| panic!(
                "ORCH_TEST_{} is not set; run this test with .ci/real-clients",
                backend.to_uppercase()
            ))
        ]);
        self.push_config(&format!(
            "[agent]\nbackend = '{backend}'\ncommand = {command}\n{settings}\n{toml}"
        ));
    }

    /// Scripts the todo agent to perform `turns`, then write `t.txt` and finish.
    fn set_todo_turns(&self, turns: impl IntoIterator<Item = ModelTurn>) {
        let final_turns = [
            ModelTurn::from_file_write("t.txt", "done\n"),
            ModelTurn::StructuredReply(json!({"summary": "Added t.txt."})),
        ];
        self.model.set_script(TODO_MARKER, turns.into_iter().chain(final_turns));
    }

    fn run_orch_with_env(&self, args: &[&str], env: &[(&str, &str)]) -> CommandOutput {
        let mut orch = self.build_orch_command(args);
        CommandOutput::from_command(
            orch.envs((self.client.build_env_variables)(&self.model)).envs(env.iter().copied()),
        )
    }

    fn run_watch_once(&self) -> CommandOutput {
        self.run_orch_with_env(&["watch", "--once"], &[(self.client.key_variable, "dummy-key")])
    }

    fn store_login(&self) {
        (self.client.store_login)(self);
    }

    fn write_home_file(&self, path: &str, content: impl ToString) {
        let path = self.resolve_path("home").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content.to_string()).unwrap();
    }

    fn read_home_file(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.resolve_path("home").join(path)).unwrap_or_default()
    }

    /// Returns the rule id of each denied call so far.
    fn list_denial_rules(&self) -> Vec<String> {
        let events = self.read_events("t", "call_denied");
        events.iter().map(|event| event["rule"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    fn assert_authenticated_with(&self, secret: &str) {
        assert!(!self.model.list_requests().is_empty());
        for request in self.model.list_requests() {
            let secrets: Vec<_> =
                request.headers.iter().filter(|header| header.contains("dummy")).collect();
            assert!(
                secrets.len() == 1 && secrets[0].ends_with(secret),
                "expected one credential header ending in `{secret}`, got {secrets:?}"
            );
        }
    }
}
