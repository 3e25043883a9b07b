//! Test harness: a user's checkout, its remote and a scripted agent in one temporary directory.

mod daemon;
pub mod model;
mod test_env;

pub use daemon::{DaemonProcess, is_process_alive, wait_until};
pub use test_env::{CommandOutput, TestEnv};

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;

use serde_json::Value;

/// The mock agent. It saves each prompt in `$NOTES` and sources the script that the test set for
/// `$ORCH_ROLE`. `$TRY` is the 1-based run count of that role for the topic.
const AGENT_SCRIPT: &str = r#"
PROMPT=$(mktemp); cat >"$PROMPT"
echo "$ORCH_ROLE $ORCH_TOPIC $ORCH_TODO" >>"$NOTES/runs"
TRY=$(grep -cF "$ORCH_ROLE $ORCH_TOPIC " "$NOTES/runs")
cp "$PROMPT" "$NOTES/prompt-$ORCH_ROLE-$ORCH_TODO"
cp "$PROMPT" "$NOTES/prompt-$ORCH_TOPIC.$ORCH_ROLE${ORCH_STAGE:+.$ORCH_STAGE}${ORCH_PERSONA:+.$ORCH_PERSONA}-"
await() { until [ -e "$NOTES/$1" ]; do sleep 0.02; done; }
signal() { : >"$NOTES/$1"; }
gate() { printf '{"cwd":"%s","tool_name":"%s","tool_input":%s}' "$PWD" "$1" "$2" | "$ORCH_BIN" hook pre-tool-use; }
. "$NOTES/../roles/$ORCH_ROLE.sh"
"#;

const DEFAULT_CONFIG: &str = r#"
[watch]
poll = "100ms"

[[check]]
name = "test"
run = "sh check.sh"
"#;

/// A repository with one check, which runs `tests/*.sh`, and one test, which requires `hello` in
/// `greeting.txt`.
pub struct TestRepo {
    env: TestEnv,
}

impl Deref for TestRepo {
    type Target = TestEnv;

    fn deref(&self) -> &TestEnv {
        &self.env
    }
}

impl TestRepo {
    pub fn new() -> Self {
        let repo = Self::without_remote();
        repo.add_remote();
        repo
    }

    pub fn without_remote() -> Self {
        Self::from_env(TestEnv::new())
    }

    /// Creates the repository in `env`, whose checkout must be empty.
    pub fn from_env(env: TestEnv) -> Self {
        let repo = Self { env };
        fs::create_dir(repo.resolve_path("roles")).unwrap();
        let notes = repo.resolve_path("notes");
        fs::write(
            repo.resolve_path("agent.sh"),
            format!("NOTES='{}'{AGENT_SCRIPT}", notes.display()),
        )
        .unwrap();
        repo.set_role_script(
            "planner",
            r#"echo '{"milestones":[{"title":"Do it","todos":[{"id":"work","task":"Do it"}]}]}'"#,
        );
        repo.set_role_script("todo", r#"echo done >"$ORCH_TOPIC.txt""#);
        repo.set_role_script(
            "synthesizer",
            r#"echo '{"verdict":"continue","reason":"Try again."}'"#,
        );
        repo.set_role_script("judge", r#"echo '{"verdict":"pass"}'"#);

        repo.write_file("greeting.txt", "hello\n");
        repo.write_file("check.sh", "set -e\nfor test in tests/*.sh; do sh \"$test\"; done\n");
        repo.write_file(
            "tests/greeting.sh",
            "grep -q hello greeting.txt || { echo 'no hello in the greeting'; exit 1; }\n",
        );
        repo.write_config("");
        repo.commit_all();
        repo
    }

    pub fn set_role_script(&self, role: &str, script: &str) {
        fs::write(self.resolve_path(&format!("roles/{role}.sh")), script).unwrap();
    }

    /// Sets the planner's reply to a plan with one milestone that contains `todos`.
    pub fn set_plan(&self, todos: Value) {
        let plan = serde_json::json!({"milestones": [{"title": "Do it", "todos": todos}]});
        self.set_role_script("planner", &format!("cat <<'END'\n{plan}\nEND"));
    }

    /// Pushes the default config, merged with the tables in `toml`.
    pub fn push_config(&self, toml: &str) {
        self.write_config(toml);
        self.commit_and_push();
    }

    pub fn write_config(&self, toml: &str) {
        let agent = self.resolve_path("agent.sh");
        let notes = self.resolve_path("notes");
        let agent_config = format!(
            "[agent]\nbackend = 'command'\ncommand = ['sh', {agent:?}]\n[workspace]\nwritable = [{notes:?}]"
        );
        let mut config: toml::Table = format!("{agent_config}{DEFAULT_CONFIG}").parse().unwrap();
        for (key, value) in toml.parse::<toml::Table>().unwrap() {
            match (config.get_mut(&key), value) {
                (Some(toml::Value::Table(table)), toml::Value::Table(overrides)) => {
                    table.extend(overrides)
                }
                (_, value) => drop(config.insert(key, value)),
            }
        }
        self.write_file(".orch/config.toml", config.to_string());
    }

    pub fn push_rules(&self, toml: &str) {
        self.write_file(".orch/rules/test.toml", toml);
        self.commit_and_push();
    }

    /// Pushes the topic `id` with empty front matter.
    pub fn push_topic(&self, id: &str) {
        self.push_topic_with_front_matter(id, "");
    }

    pub fn push_topic_with_front_matter(&self, id: &str, front_matter: &str) {
        self.write_file(
            &format!(".orch/topics/{id}.md"),
            format!("---\n{front_matter}\n---\n# The {id} topic\n"),
        );
        self.commit_and_push();
    }

    pub fn run_watch_once(&self) -> CommandOutput {
        self.run_orch(&["watch", "--once"])
    }

    /// Runs `orch watch --once`, then asserts that trunk is unchanged and that the topic `t` has
    /// `state` and `reason`.
    #[track_caller]
    pub fn assert_nothing_lands(&self, state: &str, reason: &str) {
        let trunk_before = self.resolve_trunk();
        self.run_watch_once().assert_exit_code(1);
        assert_eq!(self.resolve_trunk(), trunk_before, "trunk must not change during this run");
        self.assert_state("t", state, reason);
    }

    /// Returns `"<role> <topic> <todo>"` for each agent run so far.
    pub fn list_runs(&self) -> Vec<String> {
        self.read_note("runs").lines().map(|run| run.trim().to_owned()).collect()
    }

    pub fn count_runs(&self, role: &str) -> usize {
        self.list_runs().iter().filter(|run| run.starts_with(role)).count()
    }

    /// Returns the latest prompt for `role_or_todo`: a role, a todo id, or
    /// `topic.role.stage.persona`.
    #[track_caller]
    pub fn read_prompt(&self, role_or_todo: &str) -> String {
        let names = [format!("prompt-{role_or_todo}-"), format!("prompt-todo-{role_or_todo}")];
        let prompt = names.iter().map(|name| self.read_note(name)).find(|text| !text.is_empty());
        prompt.unwrap_or_else(|| {
            panic!("no prompt was recorded for `{role_or_todo}`; runs: {:?}", self.list_runs())
        })
    }

    /// Returns the content that an agent or a check wrote to `$NOTES/<name>`, or an empty string.
    pub fn read_note(&self, name: &str) -> String {
        fs::read_to_string(self.resolve_note_path(name)).unwrap_or_default()
    }

    pub fn resolve_note_path(&self, name: &str) -> PathBuf {
        self.resolve_path("notes").join(name)
    }

    /// Unblocks scripts that are waiting in `await <name>`.
    pub fn send_signal(&self, name: &str) {
        fs::write(self.resolve_note_path(name), "").unwrap();
    }

    /// Blocks until a script runs `signal <name>`.
    #[track_caller]
    pub fn wait_for_signal(&self, name: &str) {
        wait_until(name, || self.resolve_note_path(name).exists());
    }
}

#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, expected: &str) {
    assert!(text.as_ref().contains(expected), "expected `{expected}` in:\n{}", text.as_ref());
}
