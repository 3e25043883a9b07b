//! Tests for a trunk that fails its own checks.

use crate::support::{DaemonProcess, TestRepo, assert_contains};

/// Pushes a commit that fails the check. Returns the id of the fix topic that orch will generate.
fn break_trunk(repo: &TestRepo) -> String {
    repo.write_file("greeting.txt", "bye\n");
    repo.commit_and_push();
    format!("fix-trunk-{}", &repo.resolve_trunk()[..7])
}

#[test]
fn creates_one_priority_fix_without_rejecting_candidates() {
    let repo = TestRepo::new();
    repo.push_config("[verify]\nrounds = 1");
    repo.push_topic("a");
    repo.push_topic("b");
    let fix_id = break_trunk(&repo);
    repo.set_role_script(
        "todo",
        "case $ORCH_TODO in fix) echo hello >greeting.txt;; *) touch $ORCH_TOPIC.txt;; esac",
    );
    repo.run_watch_once()
        .assert_exit_code(0)
        .assert_stderr_contains("trunk is failing: `test` fails on it");

    assert_eq!(repo.list_landed_milestones()[0], format!("{fix_id} 1"));
    assert_eq!((repo.list_landed_milestones().len(), repo.count_runs("todo")), (3, 3));
    assert!(
        repo.read_events("a", "rejected").is_empty()
            && repo.read_events("b", "rejected").is_empty()
    );
    assert_contains(repo.read_prompt("fix"), "no hello in the greeting");
    repo.assert_state(&fix_id, "done", "");
}

/// Creates a repository in which the topic `t` is blocked by a failing trunk and the fix topic has
/// failed. Returns it with the id of the fix topic.
fn create_repo_with_failed_fix() -> (TestRepo, String) {
    let repo = TestRepo::new();
    repo.push_config("[verify]\nrounds = 1");
    repo.push_topic("t");
    let fix_id = break_trunk(&repo);
    repo.assert_nothing_lands("blocked", "trunk is failing");
    repo.assert_state(&fix_id, "failed", "check `test`");
    (repo, fix_id)
}

#[test]
fn lands_candidate_that_fixes_trunk() {
    let (repo, fix_id) = create_repo_with_failed_fix();
    repo.push_topic_with_front_matter("fix", "todos: [{id: a, run: echo hello >greeting.txt}]");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.list_landed_milestones(), ["fix 1", "t 1"]);
    assert!(repo.query_status(&fix_id).is_null());
}

#[test]
fn reuses_fix_topic_and_unblocks_after_trunk_passes() {
    let (repo, fix_id) = create_repo_with_failed_fix();
    let runs = repo.list_runs();
    repo.write_file("unrelated.txt", "");
    repo.commit_and_push();
    repo.assert_nothing_lands("blocked", &fix_id);
    assert_eq!(repo.list_runs(), runs);

    let daemon = DaemonProcess::start(&repo);
    repo.write_file("greeting.txt", "hello\n");
    repo.commit_and_push();
    repo.wait_for_state("t", "done");
    daemon.wait_for_output("the topic is done");
    assert_eq!(repo.list_landed_milestones(), ["t 1"]);
}

#[test]
fn rechecks_trunk_after_restart() {
    let repo = TestRepo::new();
    repo.write_file(
        "tests/database.sh",
        format!("[ -e {} ]\n", repo.resolve_note_path("database").display()),
    );
    repo.push_config("[verify]\nrounds = 1");
    repo.push_topic("t");
    repo.assert_nothing_lands("blocked", "trunk is failing");
    repo.send_signal("database");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.list_landed_milestones(), ["t 1"]);
}

#[test]
fn rejects_candidate_for_check_that_trunk_passes() {
    let repo = TestRepo::new();
    repo.push_config("[verify]\nrounds = 1\n[[check]]\nname = 'red'\nrun = 'false'\n[[check]]\nname = 'tidy'\nrun = '[ ! -e t.txt ]'");
    repo.push_topic("t");
    repo.assert_nothing_lands("failed", "check `tidy`");
}

#[test]
fn run_command_fixes_trunk_before_its_topic() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.push_topic("other");
    let fix_id = break_trunk(&repo);
    repo.set_role_script(
        "todo",
        "case $ORCH_TODO in fix) echo hello >greeting.txt;; *) touch t.txt;; esac",
    );
    repo.run_orch(&["run", "t"]).assert_exit_code(0);
    assert_eq!(repo.list_landed_milestones(), [format!("{fix_id} 1"), "t 1".to_owned()]);
}

#[test]
fn recovers_from_transient_trunk_failure() {
    let repo = TestRepo::new();
    repo.write_file(
        "tests/registry.sh",
        format!("[ ! -e {} ]\n", repo.resolve_note_path("outage").display()),
    );
    repo.push_config("[verify]\nrounds = 1");
    repo.push_topic("first");
    let daemon = DaemonProcess::start(&repo);
    repo.wait_for_state("first", "done");
    repo.send_signal("outage");
    repo.push_topic("t");
    daemon.wait_for_output("failed: after 1 round");
    repo.assert_state("t", "blocked", "trunk is failing");
    std::fs::remove_file(repo.resolve_note_path("outage")).unwrap();
    repo.wait_for_state("t", "done");
    assert!(repo.read_events("t", "rejected").is_empty());
}

#[test]
fn treats_generator_failure_as_trunk_failure() {
    let repo = TestRepo::new();
    repo.write_file("units.txt", "bad\n");
    repo.push_rules("[[codegen]]\nid = 'units'\nsources = ['units.txt']\noutputs = ['out']\nrun = '! grep bad units.txt'");
    repo.push_topic("t");
    repo.set_role_script(
        "todo",
        "case $ORCH_TODO in fix) echo good >units.txt;; *) touch t.txt;; esac",
    );
    repo.run_watch_once()
        .assert_exit_code(0)
        .assert_stderr_contains("trunk is failing: `units` fails on it");
    assert!(repo.read_events("t", "rejected").is_empty());
}

#[test]
fn does_not_treat_minimum_priority_topic_as_trunk_fix() {
    let repo = TestRepo::new();
    repo.push_config("[verify]\nrounds = 1");
    repo.push_topic_with_front_matter("t", &format!("priority: {}", i32::MIN));
    break_trunk(&repo);
    repo.assert_nothing_lands("blocked", "trunk is failing");
    assert!(repo.read_events("t", "rejected").is_empty());
}
