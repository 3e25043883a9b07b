//! Tests for todos assigned to personas and to people.

use serde_json::{Value, json};

use super::set_role_reply;
use crate::support::{TestRepo, assert_contains};

fn create_repo_with_human_assignee(front_matter: &str) -> TestRepo {
    let repo = TestRepo::new();
    repo.write_file(
        ".orch/team/artist.md",
        "---\nperson: true\nname: The artist\npaths: assets/\n---\nDraws.",
    );
    repo.push_topic_with_front_matter("t", front_matter);
    repo
}

const LOGO_TODOS: &str =
    "todos: [{id: logo, task: Draw it, assignee: artist}, {id: use, task: Use it, after: logo}]";

fn push_commit(repo: &TestRepo, message: &str) {
    repo.run_shell(&format!("echo '{message}' >>logo.svg; git add -A; git commit -qm '{message}'; git pull -q --rebase; git push -q"));
}

#[test]
fn completes_manual_todo_when_commit_references_it() {
    let repo = create_repo_with_human_assignee(LOGO_TODOS);
    repo.set_role_script("todo", "cp logo.svg t.txt");
    repo.assert_nothing_lands(
        "waiting",
        "todo logo is assigned to The artist; a commit on trunk with `t/logo`",
    );
    assert_eq!(repo.query_status("t")["next"], "orch done t logo");
    push_commit(&repo, "Sketch for t/logo-2, t/logo.png and art/logo");
    repo.assert_nothing_lands("waiting", "todo logo is assigned to");

    push_commit(&repo, "Draw the logo (t/logo)");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.list_runs(), ["todo t use", "judge t"]);
    assert_contains(repo.read_prompt("use"), "The artist: Draw the logo");
    assert_contains(repo.read_trunk_file("t.txt").unwrap(), "Draw the logo");
}

#[test]
fn completes_manual_todo_by_early_commit_or_command() {
    let early_commit_repo = create_repo_with_human_assignee(LOGO_TODOS);
    push_commit(&early_commit_repo, "Do t/logo");
    early_commit_repo.run_watch_once().assert_exit_code(0);

    let repo = create_repo_with_human_assignee("assignee: The artist");
    repo.push_config("[verify]\njudge = false");
    repo.run_orch(&["done", "t"])
        .assert_exit_code(2)
        .assert_stderr_contains("no todo of `t` is waiting for a user");
    repo.assert_nothing_lands("waiting", "todo work is assigned to The artist");
    repo.run_orch(&["done", "t", "-m", "It is on paper."]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.list_runs(), ["planner t"]);
}

#[test]
fn reports_unknown_assignee_before_any_run() {
    let repo = create_repo_with_human_assignee(
        "todos:\n  - {id: a, task: x}\n  - {id: b, task: y, assignee: artiste}",
    );
    repo.assert_nothing_lands(
        "failed",
        ".orch/topics/t.md:4: `artiste` is not in .orch/team/; the closest match is `artist`",
    );
    repo.run_orch(&["team"])
        .assert_exit_code(0)
        .assert_stdout_contains("artist: The artist, a person; owns assets/**")
        .assert_stdout_contains("security: Security, a critic");
}

#[test]
fn includes_persona_brief_and_bounded_memory_in_prompt() {
    let repo = TestRepo::new();
    let reply_with_memory = r#"{\"summary\":\"Did $TRY.\",\"memory\":{\"summary\":\"I know $ORCH_TODO.\",\"notes\":[\"Note $ORCH_TODO.\"],\"feedback\":[{\"to\":\"qa\",\"text\":\"Good tests.\"}]}}"#;
    repo.set_role_script(
        "todo",
        &format!(r#"echo $TRY >$ORCH_TOPIC.txt; echo "{reply_with_memory}""#),
    );
    repo.set_role_script("specialist", r#"[ $TRY = 1 ] && echo '{"blocking":["Too terse."],"concerns":[]}' || echo '{"blocking":[]}'"#);
    let todos: Vec<Value> = (1..=14).map(|n| json!({"id": format!("n{n}"), "task": "x"})).collect();
    repo.push_topic_with_front_matter(
        "t",
        &format!("assignee: dev\ncritics: sre\ntodos: {}", json!(todos)),
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_contains(
        repo.read_trunk_file(".orch/context/team/qa/feedback.json").unwrap(),
        "Good tests.",
    );

    set_role_reply(&repo, "todo", json!({}));
    repo.push_topic_with_front_matter(
        "u",
        "todos: [{id: next, task: x, assignee: dev}, {id: plain, task: y}]",
    );
    repo.run_watch_once().assert_exit_code(0);
    let prompt = repo.read_prompt("next");
    for expected in [
        "You are the engineer who would build this",
        "- I know n14.",
        "- Note n3.",
        "- t/n14: Did 14.",
        "- SRE on t: Too terse.",
    ] {
        assert_contains(&prompt, expected);
    }
    assert!(!prompt.contains("Note n2.") && !prompt.contains("I know n13."));
    assert!(!repo.read_prompt("plain").contains("I know"));
}

#[test]
fn runs_other_todos_while_manual_todo_waits() {
    let repo = create_repo_with_human_assignee(
        "todos: [{id: logo, task: x, files: l, assignee: artist}, {id: a, task: y, files: a}, {id: b, task: z, files: b, after: a}]",
    );
    repo.assert_nothing_lands("waiting", "todo logo is assigned to");
    assert_eq!(repo.list_runs(), ["todo t a", "todo t b"]);
}

#[test]
fn merged_branch_completes_only_one_matching_todo() {
    let build_milestone = |title| json!({"title": title, "todos": [{"id": "logo", "task": "x", "assignee": "artist"}]});
    let repo = create_repo_with_human_assignee(&format!(
        "milestones: {}",
        json!([build_milestone("Draft"), build_milestone("Sign off")])
    ));
    repo.run_shell("git switch -qc art HEAD~; git commit -q --allow-empty -m 'Draw t/logo.'; git commit -q --allow-empty -m More
              git switch -q main; git merge -q --no-ff art -m Merge; git push -q");
    repo.run_watch_once().assert_exit_code(1);
    repo.assert_state("t", "waiting", "todo logo is assigned to");
    assert_eq!(repo.read_events("t", "todo_ended").len(), 1);
}
