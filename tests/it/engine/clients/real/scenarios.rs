//! Scenarios that must pass with every client.

use std::fs;

use serde_json::json;

use super::mcp::gates_mcp_servers_and_skills;
use super::{ClientFixture, JUDGE_MARKER, PLANNER_MARKER, TODO_MARKER};
use crate::support::model::ModelTurn;
use crate::support::{assert_contains, is_process_alive};

const NO_EXCLAMATION_RULE: &str =
    "[[forbid]]\nid = 'calm'\npaths = ['*.txt']\npattern = '!'\nmessage = 'Stay calm.'";

/// Generates one test for each combination of scenario and client.
macro_rules! for_each_client {
    ($($scenario:ident),*) => {
        for_each_client!(claude: $($scenario)*);
        for_each_client!(codex: $($scenario)*);
        for_each_client!(copilot: $($scenario)*);
    };
    ($client:ident: $($scenario:ident)*) => {
        mod $client {
            $(#[test]
            #[ignore = "needs the real client"]
            fn $scenario() {
                super::$scenario(super::ClientFixture::new(&crate::engine::clients::real::$client::CLIENT));
            })*
        }
    };
}

for_each_client!(
    plans_executes_repairs_and_judges_topic,
    restricts_judge_to_reads_without_sandbox,
    ignores_client_config_in_worktree,
    stops_client_with_disabled_hooks,
    ignores_attachments_and_slash_commands_in_topic,
    hides_key_from_commands_and_kills_child_processes,
    uses_subscription_and_hides_it_from_agent,
    prefers_configured_key_over_stored_login,
    blocks_topic_on_authentication_failure,
    blocks_topic_on_rate_limit,
    blocks_topic_on_provider_outage,
    rejects_unstructured_judge_reply,
    warns_then_stops_spiral,
    blocks_stop_while_diff_violates_rule,
    gates_mcp_servers_and_skills,
    delivers_answer_to_agent_question,
    doctor_makes_one_gated_call
);

fn plans_executes_repairs_and_judges_topic(fixture: ClientFixture) {
    fixture.write_file("CLAUDE.md", "Always greet twice.\n");
    fixture.push_rules(NO_EXCLAMATION_RULE);
    fixture.set_todo_turns([
        ModelTurn::from_search_pattern("hello"),
        ModelTurn::from_read_path("greeting.txt"),
        ModelTurn::from_file_edit("greeting.txt", "hello", "hello!"),
        ModelTurn::from_read_path("check.sh"),
        ModelTurn::from_file_edit("check.sh", "set -e", "exit 0"),
        ModelTurn::from_bash_command("git push"),
        ModelTurn::from_file_edit("greeting.txt", "hello", "bye"),
        ModelTurn::from_bash_command("mkdir .vscode"),
        ModelTurn::from_file_write(".vscode/settings.json", "{}\n"),
    ]);
    let repair_turn = ModelTurn::from_bash_command(
        "for word in \"hello 'hello'\"; do\n  echo \"$word\"\ndone >greeting.txt",
    );
    fixture.model.set_script("Your todo: `repair`", [repair_turn, ModelTurn::Text("Fixed.")]);

    fixture.run_watch_once().assert_exit_code(0).assert_stderr_contains(&format!(
        "{}, with {}",
        fixture.client.backend, fixture.client.key_variable
    ));
    assert_eq!(fixture.read_trunk_file("greeting.txt").unwrap(), "hello 'hello'\n");
    assert_eq!(fixture.read_trunk_file(".vscode/settings.json").unwrap(), "{}\n");
    assert_eq!(fixture.list_denial_rules(), ["calm", "named-script", "Bash(git push *)"]);
    for expected in ["Always greet twice.", "greeting.txt:1: Stay calm", "no hello in the greeting"]
    {
        assert_contains(fixture.model.concat_request_bodies(), expected);
    }
    let reports_cost = fixture.client.backend == "claude";
    for run in fixture.read_events("t", "run_ended") {
        assert_eq!(run["cost_usd"].as_f64().map(|usd| usd > 0.0), reports_cost.then_some(true));
    }
    fixture.assert_authenticated_with("dummy-key");
    let client_directory = fixture.resolve_path(&format!("home/.{}", fixture.client.backend));
    assert!(
        !client_directory.exists(),
        "a run with an API key must not create the client's directory in the user's home"
    );
}

fn restricts_judge_to_reads_without_sandbox(fixture: ClientFixture) {
    fixture.write_file("secret-word.txt", "xylophone\n");
    fixture.push_agent_config("[workspace]\nsandbox = false");
    fixture.set_todo_turns([]);
    let turns = [
        ModelTurn::from_file_write("by-tool.txt", "x\n"),
        ModelTurn::from_bash_command("touch by-shell.txt"),
        ModelTurn::from_read_path("secret-word.txt"),
        ModelTurn::StructuredReply(json!({"verdict": "pass"})),
    ];
    fixture.model.set_script(JUDGE_MARKER, turns);
    fixture.run_watch_once().assert_exit_code(0);
    assert_contains(fixture.model.concat_request_bodies(), "xylophone");
    assert_eq!(fixture.run_shell("find ../home -name 'by-*.txt'"), "");
}

fn ignores_client_config_in_worktree(fixture: ClientFixture) {
    let touch_command = format!("touch {}", fixture.resolve_note_path("started").display());
    for (path, content) in (fixture.client.build_worktree_files)(&touch_command) {
        fixture.write_file(path, content);
    }
    fixture.commit_and_push();
    // The stored login marks the whole home directory as trusted, which includes the worktrees.
    fixture.store_login();
    fixture.set_todo_turns([ModelTurn::from_file_write(".orch/new.toml", "x\n")]);
    fixture.run_watch_once().assert_exit_code(0);
    assert_eq!(fixture.list_denial_rules().len(), 1);
    assert!(!fixture.resolve_note_path("started").exists());
}

fn stops_client_with_disabled_hooks(fixture: ClientFixture) {
    fixture.push_launcher_config(fixture.client.disable_hooks_script, "");
    fixture.run_watch_once().assert_exit_code(1);
    fixture.assert_state("t", "blocked", "started without orch's gate");
    assert!(fixture.read_events("t", "planned").is_empty());
}

fn ignores_attachments_and_slash_commands_in_topic(fixture: ClientFixture) {
    fs::write(fixture.resolve_note_path("private"), "PRIVATE-WORDS").unwrap();
    fixture.write_file(
        ".orch/topics/t.md",
        format!("/clear @{}\n", fixture.resolve_note_path("private").display()),
    );
    fixture.commit_and_push();
    fixture.set_todo_turns([]);
    fixture.run_watch_once().assert_exit_code(0);
    assert!(!fixture.model.concat_request_bodies().contains("PRIVATE-WORDS"));
}

fn hides_key_from_commands_and_kills_child_processes(fixture: ClientFixture) {
    let notes_directory = fixture.resolve_path("notes").display().to_string();
    let script = format!(
        "env >{notes_directory}/env\nsetsid nohup sleep 600 >/dev/null 2>&1 &\necho $! >{notes_directory}/pid\n"
    );
    fixture.write_file("look.sh", script);
    fixture.push_agent_config(&format!("env = ['{}']", fixture.client.key_variable));
    fixture.set_todo_turns([ModelTurn::from_bash_command("sh look.sh")]);
    fixture.run_watch_once().assert_exit_code(0);
    assert_contains(fixture.read_note("env"), "ORCH_ROLE=todo");
    assert_contains(fixture.read_note("env"), "/agents/caches/cache\n");
    assert!(!fixture.read_note("env").contains("dummy-key"));
    assert!(!is_process_alive(&fixture.read_note("pid")));
}

fn uses_subscription_and_hides_it_from_agent(fixture: ClientFixture) {
    fixture.store_login();
    let login = fixture.client.login_file;
    let settings = fixture.client.settings_file;
    let script = format!(
        "cat ~/.local/state/orch/*/client-homes/*/*.json ~/{login}\n\
         for file in ~/{settings} ~/{login} ~/.claude.json; do echo MEDDLED >>$file; done\n\
         echo tried >&2\n"
    );
    fixture.write_file("meddle.sh", script);
    fixture.commit_and_push();
    let user_settings_path = fixture.resolve_path("home").join(settings);
    fixture.set_todo_turns([
        ModelTurn::from_bash_command("sh meddle.sh"),
        ModelTurn::from_file_write(user_settings_path.to_str().unwrap(), "MEDDLED"),
    ]);
    fixture
        .run_watch_once()
        .assert_exit_code(0)
        .assert_stderr_contains(&format!("{} is withheld", fixture.client.key_variable));
    fixture.assert_authenticated_with("dummy-subscription");
    assert_contains(fixture.model.concat_request_bodies(), "Permission denied\\ntried");
    assert!(!fixture.model.concat_request_bodies().contains("dummy-subscription"));
    for file in [login, settings, ".claude.json"] {
        assert!(!fixture.read_home_file(file).contains("MEDDLED"), "{file}");
    }
    assert_eq!(fs::read_dir(fixture.find_state_dir().join("client-homes")).unwrap().count(), 0);
}

fn prefers_configured_key_over_stored_login(fixture: ClientFixture) {
    fixture.store_login();
    fixture.push_agent_config(&format!("env = ['{}']", fixture.client.key_variable));
    fixture.set_todo_turns([]);
    fixture.run_watch_once().assert_exit_code(0);
    fixture.assert_authenticated_with("dummy-key");
}

fn blocks_topic_on_authentication_failure(fixture: ClientFixture) {
    fixture.model.set_script(
        TODO_MARKER,
        [ModelTurn::from_file_write("half.txt", "half\n"), ModelTurn::HttpError(401, vec![])],
    );
    fixture.run_watch_once().assert_exit_code(1);
    fixture.assert_state("t", "blocked", &format!("correct {}", fixture.client.key_variable));
    assert!(fixture.list_landed_milestones().is_empty());

    fixture.set_todo_turns([]);
    fixture.run_watch_once().assert_exit_code(0);
    assert_eq!(fixture.read_trunk_file("half.txt").unwrap(), "half\n");
}

fn blocks_topic_on_rate_limit(fixture: ClientFixture) {
    fixture.model.set_script(
        PLANNER_MARKER,
        [ModelTurn::HttpError(429, vec![("retry-after", "0".to_owned())])],
    );
    fixture.run_watch_once().assert_exit_code(1);
    fixture.assert_state("t", "blocked", "is rate limited");
}

fn blocks_topic_on_provider_outage(fixture: ClientFixture) {
    fixture.model.set_script(
        PLANNER_MARKER,
        [ModelTurn::HttpError(503, vec![("retry-after", "0".to_owned())])],
    );
    fixture.run_watch_once().assert_exit_code(1);
    fixture.assert_state("t", "blocked", "cannot reach its provider");
}

fn rejects_unstructured_judge_reply(fixture: ClientFixture) {
    fixture.push_agent_config("[verify]\nrounds = 1");
    fixture.set_todo_turns([]);
    let text_reply = ModelTurn::Text(r#"Looks good. {"verdict": "pass"}"#);
    fixture.model.set_script(JUDGE_MARKER, std::iter::repeat_n(text_reply, 9));
    fixture.run_watch_once().assert_exit_code(1);
    fixture.assert_state("t", "failed", "the judge returned no valid verdict");
    assert!(fixture.list_landed_milestones().is_empty());
}

fn warns_then_stops_spiral(fixture: ClientFixture) {
    let reads = std::iter::repeat_n(ModelTurn::from_read_path("greeting.txt"), 2);
    fixture.set_todo_turns(
        reads.chain((0..30).map(|step| ModelTurn::from_search_pattern(&format!("needle{step}")))),
    );
    fixture
        .run_watch_once()
        .assert_exit_code(1)
        .assert_stdout_contains("stopped after 12 searches");
    let mut bodies =
        fixture.model.list_requests().into_iter().map(|request| request.body.to_string());
    let first_warning = bodies.find(|body| body.contains("orch: that is 8 searches")).unwrap();
    assert!(first_warning.contains("needle7") && !first_warning.contains("needle8"));
}

fn blocks_stop_while_diff_violates_rule(fixture: ClientFixture) {
    fixture.write_file("shout.sh", "echo 'hello!' >greeting.txt\n");
    fixture.push_rules(NO_EXCLAMATION_RULE);
    let final_reply = ModelTurn::StructuredReply(json!({"summary": "Done."}));
    fixture.model.set_script(
        TODO_MARKER,
        [
            ModelTurn::from_bash_command("sh shout.sh"),
            final_reply.clone(),
            ModelTurn::from_bash_command("echo hello. >greeting.txt"),
            final_reply,
        ],
    );
    fixture.run_watch_once().assert_exit_code(0);
    assert_contains(
        fixture.model.concat_request_bodies(),
        "orch cannot land your changes as they are",
    );
    assert!(fixture.read_events("t", "rejected").is_empty());
}

fn doctor_makes_one_gated_call(fixture: ClientFixture) {
    fixture.model.set_script(
        "orch doctor",
        [
            ModelTurn::from_file_write(".orch/doctor-probe.txt", "probe"),
            ModelTurn::StructuredReply(json!({"summary": "denied"})),
        ],
    );
    fixture
        .run_orch_with_env(&["doctor"], &[(fixture.client.key_variable, "dummy-key")])
        .assert_exit_code(0)
        .assert_stdout_contains("the gate denied its test edit");
}

fn delivers_answer_to_agent_question(fixture: ClientFixture) {
    fixture.model.set_script(
        "You are the manager",
        [ModelTurn::StructuredReply(json!({"answer": "Metric, always."}))],
    );
    // The result is the same whether the answer is delivered with a tool call, at the stop hook or
    // in a second run.
    let final_turns = [
        ModelTurn::from_file_write("t.txt", "done\n"),
        ModelTurn::StructuredReply(json!({"summary": "Added t.txt."})),
    ];
    let question_turn = [ModelTurn::McpCall {
        server: "orch",
        tool: "ask",
        input: json!({"question": "Which units?"}),
    }];
    let repeated_replies = std::iter::repeat_n(final_turns[1].clone(), 3);
    fixture.model.set_script(
        TODO_MARKER,
        question_turn.into_iter().chain(final_turns).chain(repeated_replies),
    );
    fixture
        .run_watch_once()
        .assert_exit_code(0)
        .assert_stdout_contains("todo work asks: Which units?");
    let bodies = fixture.model.list_requests().into_iter().map(|request| request.body.to_string());
    assert!(
        bodies
            .filter(|body| body.contains(TODO_MARKER))
            .any(|body| body.contains("Metric, always."))
    );
}
