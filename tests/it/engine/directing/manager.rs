//! Tests for `orch chat`.

use serde_json::{Value, json};

use super::{create_repo_with_todo, set_role_reply};
use crate::support::{DaemonProcess, TestRepo, assert_contains, wait_until};

fn build_two_topic_draft() -> Value {
    json!({"reply": "Two topics, then.", "charter": "Keep it simple.", "topics": [
        {"title": "Export CSV", "body": "---\nmay_change: ['**']\n---\nAs a file.", "priority": 1, "assignee": "Dev"},
        {"id": "docs", "title": "Document it", "body": "In the README.", "after": ["export-csv"]},
    ]})
}

#[test]
fn creates_topics_only_after_draft_is_confirmed() {
    let repo = TestRepo::new();
    set_role_reply(&repo, "manager", build_two_topic_draft());
    let initial_trunk = repo.resolve_trunk();
    repo.run_orch(&["chat", "I want CSV export."])
        .assert_exit_code(0)
        .assert_stdout_contains("Two topics, then.")
        .assert_stdout_contains("| # Export CSV")
        .assert_stderr_contains("--confirm");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!((repo.resolve_trunk(), repo.list_runs().len()), (initial_trunk, 1));

    set_role_reply(&repo, "manager", json!({"reply": "Yes."}));
    repo.run_orch(&["chat", "Is that all?"])
        .assert_exit_code(0)
        .assert_stdout_contains("| # Export CSV");
    insta::assert_snapshot!("manager.chat", repo.read_prompt("manager"));

    repo.run_orch(&["chat", "--confirm"])
        .assert_exit_code(0)
        .assert_stderr_contains("Ask for 2 topics, and change the charter");
    repo.run_orch(&["chat", "--confirm"]).assert_exit_code(2).assert_stderr_contains("no draft");
    assert!(
        repo.read_trunk_file(".orch/topics/export-csv.md")
            .unwrap()
            .starts_with("---\npriority: 1\nassignee: dev\n---\n# Export CSV\n")
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.list_landed_milestones(), ["export-csv 1", "docs 1"]);
    let prompt = repo.read_prompt("export-csv.todo.dev");
    assert!(prompt.contains("Keep it simple.") && !prompt.contains("As an exception"));
    assert_eq!(repo.count_runs("manager"), 2);
}

#[test]
fn rejects_cancelling_chat() {
    let repo = TestRepo::new();
    set_role_reply(&repo, "manager", json!({"reply": "Still here."}));
    repo.run_orch(&["chat", "Hello."]).assert_exit_code(0);
    repo.run_orch(&["cancel", ".chat"])
        .assert_exit_code(2)
        .assert_stderr_contains("the chat is not a topic");
    repo.run_orch(&["chat", "Hello again."])
        .assert_exit_code(0)
        .assert_stdout_contains("Still here.");
}

#[test]
fn retries_invalid_draft_with_error_message() {
    let build_draft = |overrides: Value| {
        let mut topic = json!({"title": "New", "body": "Text."});
        topic.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
        json!({"reply": "Done.", "topics": [topic]})
    };
    let repo = create_repo_with_todo("true");
    repo.push_rules("[[forbid]]\nid = 'secret'\npaths = ['.orch/topics/**']\npattern = 'hunter[0-9]'\nmessage = 'No secrets.'");
    for (reply, reason) in [
        (build_draft(json!({"id": "../t"})), "a topic is already named `t`"),
        (build_draft(json!({"after": ["ghost"]})), "there is no such topic"),
        (build_draft(json!({"after": ["new"]})), "have a dependency cycle"),
        (build_draft(json!({"assignee": "devv"})), "the closest match is `dev`"),
        (build_draft(json!({"body": "Log in with hunter2."})), "No secrets."),
        (
            json!({"reply": "Told.", "say": [{"topic": "ghost", "text": "x"}]}),
            "is not an open topic",
        ),
    ] {
        set_role_reply(&repo, "manager", reply);
        let conversation =
            repo.run_orch(&["chat", "Go.", "--json"]).assert_exit_code(0).parse_json();
        assert_contains(repo.read_prompt("manager").split("## Second try").nth(1).unwrap(), reason);
        assert_eq!(conversation["draft"], Value::Null);
    }
}

#[test]
fn draft_never_overwrites_and_supports_protected_trunk() {
    let repo = TestRepo::new();
    set_role_reply(&repo, "manager", build_two_topic_draft());
    repo.run_orch(&["chat", "Go."]).assert_exit_code(0);
    repo.write_file(".orch/charter.md", "Mine.");
    repo.commit_and_push();
    repo.run_orch(&["chat", "--confirm"])
        .assert_exit_code(2)
        .assert_stderr_contains("charter.md has changed on trunk");
    repo.run_orch(&["chat", "--take"])
        .assert_exit_code(2)
        .assert_stderr_contains("your checkout has a different version of");

    repo.run_orch(&["chat", "Again."]).assert_exit_code(0);
    repo.install_remote_hook("pre-receive", "exit 1");
    repo.run_orch(&["chat", "--confirm"]).assert_exit_code(2).assert_stderr_contains("--take");
    repo.run_orch(&["chat", "--take"]).assert_exit_code(0);
    assert_eq!(repo.read_file(".orch/charter.md"), "Keep it simple.\n");
}

#[test]
fn forwards_chat_answer_to_topic() {
    let repo = create_repo_with_todo(
        r#"touch t.txt; [ $TRY = 1 ] && echo '{"question":"Which bucket?"}'; true"#,
    );
    set_role_reply(&repo, "manager", json!({}));
    repo.assert_nothing_lands("waiting", "Which bucket?");
    set_role_reply(
        &repo,
        "manager",
        json!({"reply": "Told.", "say": [{"topic": "t", "text": "The archive."}]}),
    );
    repo.run_orch(&["chat", "Use the archive."]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0);
    assert_contains(
        repo.read_prompt("work"),
        "From the manager to the agent of t/work:\n```\nThe archive.",
    );
}

#[test]
fn daemon_answers_pending_message_once() {
    let repo = TestRepo::new();
    repo.set_role_script("manager", "exit 75");
    repo.run_orch(&["chat", "Hello?"])
        .assert_exit_code(2)
        .assert_stderr_contains("your message is saved");
    set_role_reply(&repo, "manager", json!({"reply": "Hello."}));
    let daemon = DaemonProcess::start(&repo);
    wait_until("the manager's reply", || repo.run_orch(&["chat"]).stdout.contains("Hello."));
    repo.push_topic("t");
    repo.wait_for_state("t", "done");
    daemon.stop();
    assert_eq!(repo.count_runs("manager"), 2);
}
