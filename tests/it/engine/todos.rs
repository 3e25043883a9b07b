//! Tests for parallel todos and for the synthesizer's handling of todo failures.

use serde_json::json;

use crate::support::{DaemonProcess, TestRepo, assert_contains};

fn create_repo_with_plan(todos: serde_json::Value, todo_script: &str) -> TestRepo {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_plan(todos);
    repo.set_role_script("todo", todo_script);
    repo
}

fn build_single_file_todo(id: &str) -> serde_json::Value {
    json!({"id": id, "task": format!("Task {id}"), "files": [format!("{id}.txt")]})
}

fn build_synthesizer_script(script: &str) -> String {
    format!(r#"verdict() {{ echo "{{\"verdict\":\"$1\",\"reason\":\"$2\"$3}}"; }}; {script}"#)
}

#[test]
fn runs_three_todos_concurrently_and_reuses_free_worker() {
    // `a` and `b` block until `d` has run, and `d` can start only on the worker that `c` releases.
    let script = r#"
        signal $ORCH_TODO; pwd >"$NOTES/pwd-$ORCH_TODO"
        case $ORCH_TODO in
            a | b) await d ;;
            c) await finish-c ;;
        esac
        touch $ORCH_TODO.txt"#;
    let repo =
        create_repo_with_plan(json!(["a", "b", "c", "d"].map(build_single_file_todo)), script);
    let daemon = DaemonProcess::start_with_tracing(&repo);
    for todo in ["a", "b", "c"] {
        repo.wait_for_signal(todo);
    }
    assert_eq!(daemon.count_running_steps(&repo), 3);
    repo.send_signal("finish-c");
    repo.wait_for_state("t", "done");
    let directories: std::collections::BTreeSet<_> =
        ["a", "b", "d"].map(|id| repo.read_note(&format!("pwd-{id}"))).into();
    assert_eq!(directories.len(), 3);
    assert!(
        ["a", "b", "c", "d"].iter().all(|id| repo.read_trunk_file(&format!("{id}.txt")).is_some())
    );
    assert_eq!(repo.count_runs("synthesizer"), 0);
}

#[test]
fn runs_overlapping_todos_sequentially() {
    let todos = json!([{"id": "a", "task": "x", "files": ["*.txt"]}, {"id": "b", "task": "y", "files": ["log.txt"]}, {"id": "c", "task": "z"}]);
    let repo = create_repo_with_plan(
        todos,
        r#"sleep 0.1; echo $ORCH_TODO >>log.txt; echo "{\"summary\":\"Wrote $ORCH_TODO.\"}""#,
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.read_trunk_file("log.txt").unwrap(), "a\nb\nc\n");
    assert_contains(repo.read_prompt("c"), "Reported: Wrote b.");
}

#[test]
fn repairs_conflict_between_parallel_todos() {
    let script = "if [ $ORCH_TODO = merge ]; then echo both; else signal $ORCH_TODO; await a; await b; echo $ORCH_TODO; fi >shared.txt";
    let repo = create_repo_with_plan(json!(["a", "b"].map(build_single_file_todo)), script);
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.read_trunk_file("shared.txt").unwrap(), "both\n");
}

#[test]
fn continue_verdict_reruns_todo_on_partial_work() {
    let repo = create_repo_with_plan(
        json!([build_single_file_todo("a")]),
        "echo $TRY >>a.txt; [ $TRY = 2 ] || { echo 'out of ideas' >&2; exit 3; }",
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_contains(repo.read_prompt("synthesizer"), "out of ideas");
    assert_contains(repo.read_prompt("a"), "Try again.");
    assert_eq!(repo.read_trunk_file("a.txt").unwrap(), "1\n2\n");
}

#[test]
fn runs_synthesizer_on_concern_before_next_todo() {
    let todos = json!([build_single_file_todo("a"), {"id": "b", "task": "y", "after": ["a"]}]);
    let repo = create_repo_with_plan(
        todos,
        r#"touch $ORCH_TODO.txt; [ $TRY = 2 ] || echo '{"concerns":["The API differs."]}'"#,
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.list_runs(), ["planner t", "todo t a", "synthesizer t", "todo t b", "judge t"]);
    assert_contains(repo.read_prompt("synthesizer"), "The API differs.");
}

#[test]
fn done_verdict_skips_remaining_todos_but_not_verification() {
    let todos = json!([build_single_file_todo("a"), {"id": "b", "task": "y", "after": ["a"]}]);
    let repo = create_repo_with_plan(
        todos,
        "[ $ORCH_TODO = repair ] && echo hello again >greeting.txt || { echo bye >greeting.txt; exit 1; }",
    );
    repo.set_role_script("synthesizer", &build_synthesizer_script("verdict done Enough."));
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(
        repo.list_runs(),
        ["planner t", "todo t a", "synthesizer t", "todo t repair", "judge t"]
    );
}

#[test]
fn failed_verdict_fails_topic_with_reason() {
    let repo = create_repo_with_plan(json!([build_single_file_todo("a")]), "exit 1");
    repo.set_role_script(
        "synthesizer",
        &build_synthesizer_script("verdict failed 'It needs a password.'"),
    );
    repo.assert_nothing_lands("failed", "It needs a password.");
}

#[test]
fn replan_preserves_work_and_passes_reason_to_planner() {
    let repo = create_repo_with_plan(
        json!([build_single_file_todo("a")]),
        "echo $TRY >>a.txt; [ $TRY = 3 ]",
    );
    repo.set_role_script(
        "synthesizer",
        &build_synthesizer_script(r#"verdict replan "Problem number $TRY.""#),
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_contains(repo.read_prompt("planner"), "Problem number 2.");
    assert_contains(repo.read_prompt("planner"), "+1\n+2\n");
    assert_eq!(repo.read_trunk_file("a.txt").unwrap(), "1\n2\n3\n");
}

#[test]
fn fails_topic_after_two_replans_with_same_reason() {
    for second_verdict in [
        "verdict replan 'the  library is MISSING!'",
        r#"verdict replan 'It is still not there.' ',"same_reason":true'"#,
    ] {
        let repo = create_repo_with_plan(json!([build_single_file_todo("a")]), "exit 1");
        repo.set_role_script(
            "synthesizer",
            &build_synthesizer_script(&format!(
                "[ $TRY = 1 ] && verdict replan 'The library is missing.' || {second_verdict}"
            )),
        );
        repo.assert_nothing_lands("failed", "two consecutive replans for the same reason");
        assert_eq!(repo.count_runs("planner"), 2);
    }
}

#[test]
fn reruns_failed_command_on_clean_worktree() {
    let repo = TestRepo::new();
    let marker_path = repo.resolve_note_path("once");
    repo.push_topic_with_front_matter(
        "t",
        &format!(
            "todos: [{{id: a, run: 'echo line >>log.txt; ! mkdir {}'}}]",
            marker_path.display()
        ),
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.read_trunk_file("log.txt").unwrap(), "line\n");
}
