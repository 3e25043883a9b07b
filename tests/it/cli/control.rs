//! Tests for `orch status`, `log`, `why`, `approve`, `retry` and `cancel`.

use crate::support::{DaemonProcess, TestRepo, assert_contains, is_process_alive, wait_until};

/// Creates a repository in which the topic `t` has changed a protected and an unprotected file and
/// awaits approval.
fn create_repo_awaiting_approval() -> TestRepo {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script("todo", "echo '# tidy' >>check.sh; touch t.txt");
    repo.assert_nothing_lands("waiting", "check.sh");
    repo
}

#[test]
fn status_shows_reason_and_next_step_per_topic() {
    let repo = create_repo_awaiting_approval();
    repo.push_topic_with_front_matter("follower", "after: t");
    repo.push_topic("queued");
    repo.push_topic("dropped");
    repo.run_orch(&["cancel", "dropped"]).assert_exit_code(0);
    repo.write_file(".orch/topics/unpushed.md", "# Unpushed\n");
    repo.write_file(".orch/topics/queued.md", "# Edited\n");
    repo.commit_all();
    repo.write_file(".orch/topics/a draft.md", "# Draft\n");
    insta::assert_snapshot!(repo.run_orch(&["status"]).assert_exit_code(0).stdout, @r"
    origin/main (orch is not running)
    ! unpushed  waiting    committed but not pushed
                next: git push origin HEAD:main
    ! a draft   waiting    not committed
                next: git add '.orch/topics/a draft.md' && git commit
    ! t         waiting    it changes check.sh (protected because check `test` runs it)  cost unknown
                next: orch approve t
    ! follower  blocked    depends on `t`
                next: orch log t
    · queued    queued     orch is not running
                next: orch watch
    · dropped   cancelled  cancelled by a user
                next: orch retry dropped
    ! an edit to `queued` is committed but not pushed
      next: git push origin HEAD:main
    ");
}

#[test]
fn approve_shows_diff_and_wakes_daemon() {
    let repo = create_repo_awaiting_approval();
    repo.push_config("[watch]\npoll = '1h'");
    let daemon = DaemonProcess::start(&repo);
    daemon.wait_for_output("agents:");
    repo.run_orch(&["approve", "t"]).assert_exit_code(0).assert_stdout_contains("+# tidy");
    daemon.wait_for_output("the topic is done");
    assert_contains(repo.read_trunk_file("check.sh").unwrap(), "# tidy");
    repo.run_orch(&["approve", "t"])
        .assert_exit_code(1)
        .assert_stderr_contains("Nothing to approve: `t` is done");
}

#[test]
fn approval_does_not_cover_later_diff() {
    let repo = create_repo_awaiting_approval();
    repo.set_role_script("judge", r#"echo '{"verdict":"gaps","gaps":["More."]}'"#);
    repo.run_orch(&["approve", "t"]).assert_exit_code(0);
    repo.assert_nothing_lands("waiting", "check.sh");
    assert_eq!(repo.read_events("t", "approval_needed").len(), 2);
}

#[test]
fn retry_discards_only_protected_edits() {
    let repo = create_repo_awaiting_approval();
    repo.run_orch(&["retry", "t"]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0);
    assert!(
        repo.read_trunk_file("t.txt").is_some()
            && !repo.read_trunk_file("check.sh").unwrap().contains("tidy")
    );
}

#[test]
fn resumes_same_work_after_may_change_is_added() {
    let repo = create_repo_awaiting_approval();
    repo.push_topic_with_front_matter("t", "may_change: [check.sh]");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.list_runs(), ["planner t", "todo t work", "judge t"]);
}

#[test]
fn cancel_stops_running_agent_and_retry_resumes() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script("todo", r#"touch t.txt; [ $TRY = 2 ] || { echo $$ >"$NOTES/pid"; signal working; exec sleep 600; }"#);
    let _daemon = DaemonProcess::start(&repo);
    repo.wait_for_signal("working");
    repo.assert_state("t", "executing", "0 of 1 todos done, running work");
    repo.run_orch(&["retry", "t"]).assert_exit_code(1).assert_stderr_contains("Nothing to retry");
    repo.run_orch(&["cancel", "t"]).assert_exit_code(0);
    wait_until("the agent process to exit", || !is_process_alive(&repo.read_note("pid")));
    repo.assert_state("t", "cancelled", "");
    repo.run_orch(&["retry", "t"]).assert_exit_code(0);
    repo.wait_for_state("t", "done");
    assert_eq!(repo.count_runs("planner"), 1);
}

#[test]
fn cancels_topic_before_first_run() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.run_orch(&["cancel", "t"]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0);
    assert!(repo.list_runs().is_empty());
}

#[test]
fn stops_running_topic_when_edited_or_deleted() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script(
        "todo",
        r#"echo $$ >"$NOTES/pid-$TRY"; touch t.txt; signal try-$TRY; exec sleep 600"#,
    );
    let _daemon = DaemonProcess::start(&repo);
    repo.wait_for_signal("try-1");
    repo.write_file(".orch/topics/t.md", "# Something else\n");
    repo.commit_and_push();
    repo.wait_for_signal("try-2");
    assert!(!is_process_alive(&repo.read_note("pid-1")));
    assert_contains(repo.read_prompt("planner"), "Something else");

    repo.run_git(&["rm", ".orch/topics/t.md"]);
    repo.commit_and_push();
    wait_until("the agent process to exit", || !is_process_alive(&repo.read_note("pid-2")));
    assert!(repo.list_landed_milestones().is_empty());
}

#[test]
fn log_prints_command_to_recover_unlanded_work() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script("todo", "echo bye >greeting.txt");
    repo.run_watch_once().assert_exit_code(1);
    let log = repo
        .run_orch(&["log", "t"])
        .assert_exit_code(0)
        .assert_stdout_contains("| no hello in the greeting")
        .assert_stdout_contains("next: orch retry t")
        .stdout;
    let command = log.lines().find_map(|line| line.strip_prefix("Unlanded work: ")).unwrap();
    assert_contains(repo.run_shell(command), "+bye");
}

#[test]
fn why_traces_commit_to_topic_and_check_results() {
    let repo = TestRepo::new();
    repo.push_topic_with_front_matter("t", "milestones:\n- {title: One, todos: [{id: a, run: touch a}]}\n- {title: Two, todos: [{id: b, run: touch b}]}");
    repo.run_watch_once().assert_exit_code(0);
    let why = repo
        .run_orch(&["why", &repo.resolve_trunk()[..8]])
        .assert_exit_code(0)
        .assert_stdout_contains("> # The t topic")
        .assert_stdout_contains("Milestone 2")
        .assert_stdout_contains("check test passed");
    assert!(why.stdout.contains("todo b done") && !why.stdout.contains("todo a done"));
    repo.run_orch(&["why", "HEAD"])
        .assert_exit_code(1)
        .assert_stderr_contains("orch did not create HEAD");
    repo.run_orch(&["why", "nonsense"]).assert_exit_code(2);

    repo.run_shell("git pull -q; echo sneaked >b; git commit -qa --amend --no-edit");
    assert_eq!(
        repo.run_orch(&["why", "HEAD", "--json"]).assert_exit_code(1).parse_json()["verified"],
        false
    );
}

#[test]
fn status_reports_unrecorded_landing_without_journal_write() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.install_remote_hook(
        "post-receive",
        "grep -q refs/heads || exit 0; : >$NOTES/pushed; sleep 600",
    );
    let daemon = DaemonProcess::start(&repo);
    repo.wait_for_signal("pushed");
    daemon.kill();
    repo.install_remote_hook("post-receive", "true");

    let list_journal_heads = || repo.run_clone_git(&["for-each-ref", "refs/orch/topics/"]);
    let heads_after_kill = list_journal_heads();
    repo.assert_state("t", "done", "");
    assert_eq!(repo.query_status("t")["milestones"][0]["commit"], repo.resolve_trunk());
    assert_eq!(list_journal_heads(), heads_after_kill);

    let _daemon = DaemonProcess::start(&repo);
    wait_until("the daemon to record the landing", || list_journal_heads() != heads_after_kill);
    assert_eq!(repo.read_events("t", "landed").len(), 1);
}
