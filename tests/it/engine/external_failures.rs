//! Fault injection tests: remote failures, provider errors and user interference while orch runs.

use std::fs;

use crate::support::{DaemonProcess, TestRepo, assert_contains, is_process_alive, wait_until};

const TWO_MILESTONES: &str = "milestones:\n- {title: One, todos: [{id: a, task: x}]}\n- {title: Two, todos: [{id: b, task: y}]}";

/// Routes access to the remote through a mock ssh program that runs `prelude` before each
/// connection.
fn install_mock_ssh(repo: &TestRepo, prelude: &str) {
    let script = format!(
        "#!/bin/sh\nNOTES={}\nfor last; do :; done\n{prelude}\nexec sh -c \"git ${{last#git-}}\"\n",
        repo.resolve_path("notes").display()
    );
    orch::internals::write_executable(&repo.resolve_path("ssh"), &script).unwrap();
    repo.run_git(&["config", "core.sshCommand", repo.resolve_path("ssh").to_str().unwrap()]);
    repo.run_git(&["config", "ssh.variant", "simple"]);
    repo.run_git(&[
        "remote",
        "set-url",
        "origin",
        &format!("stand-in:{}", repo.resolve_path("origin.git").display()),
    ]);
}

#[test]
fn reports_remote_timeout_while_local_work_continues() {
    let repo = TestRepo::new();
    repo.push_topic_with_front_matter("t", "todos: [{id: a, task: x}, {id: b, task: y}]");
    install_mock_ssh(
        &repo,
        "[ ! -e $NOTES/hang ] || [ -e $NOTES/fixed ] || { echo $$ >>$NOTES/hung; true 2>/dev/null </dev/tty && : >$NOTES/terminal; exec sleep 600; }",
    );
    repo.set_role_script("todo", "signal hang; await hung; touch $ORCH_TODO.txt");
    let daemon = DaemonProcess::start(&repo);
    daemon.wait_for_output("todo b done");
    daemon.wait_for_output("cannot reach origin/main: git timed out");
    repo.send_signal("fixed");
    daemon.wait_for_output("the topic is done");
    assert!(
        !is_process_alive(repo.read_note("hung").lines().next().unwrap())
            && !repo.resolve_note_path("terminal").exists()
    );
}

#[test]
fn resumes_after_remote_outage_without_extra_runs() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    install_mock_ssh(&repo, "[ ! -e $NOTES/down ] || { echo 'connection refused' >&2; exit 255; }");
    repo.set_role_script("judge", r#"signal down; echo '{"verdict":"pass"}'"#);
    let daemon = DaemonProcess::start(&repo);
    daemon.wait_for_output("blocked: cannot reach origin/main: connection refused");
    repo.run_orch(&["status"])
        .assert_exit_code(0)
        .assert_stdout_contains("cannot reach origin/main");
    fs::remove_file(repo.resolve_note_path("down")).unwrap();
    repo.wait_for_state("t", "done");
    assert_eq!(repo.list_runs(), ["planner t", "todo t work", "judge t"]);
}

#[test]
fn lands_once_when_push_response_is_lost() {
    // In the second case the remote stays unreachable, so orch cannot query the result of the push.
    for after_push in ["", ": >$NOTES/down"] {
        let repo = TestRepo::new();
        repo.push_topic_with_front_matter("t", TWO_MILESTONES);
        repo.set_role_script("todo", "echo $ORCH_TODO >>log.txt");
        install_mock_ssh(&repo, "[ ! -e $NOTES/down ] || exit 255");
        repo.install_remote_hook("reference-transaction", &format!(
            "[ $1 = committed ] && grep -q refs/heads && mkdir $NOTES/lost 2>/dev/null || exit 0\n{after_push}\nkill -9 $PPID"
        ));
        repo.run_watch_once();
        assert!(repo.resolve_note_path("lost").exists());
        fs::remove_file(repo.resolve_note_path("down")).ok();
        repo.run_watch_once().assert_exit_code(0);
        assert_eq!(repo.list_landed_milestones(), ["t 1", "t 2"]);
        assert_eq!(repo.count_runs("todo"), 2);
    }
}

#[test]
fn leaves_no_remote_lock_when_killed_during_push() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.install_remote_hook(
        "reference-transaction",
        "[ $1 = prepared ] && grep -q refs/heads || exit 0; touch $NOTES/locked; sleep 0.3",
    );
    let daemon = DaemonProcess::start(&repo);
    wait_until("the remote to lock trunk", || repo.resolve_note_path("locked").exists());
    daemon.kill();
    wait_until("the orphaned push to complete", || repo.list_landed_milestones() == ["t 1"]);
    assert!(!repo.resolve_path("origin.git/refs/heads/main.lock").exists());
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.list_landed_milestones(), ["t 1"]);
}

#[test]
fn lands_on_force_pushed_trunk_without_removed_commits() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.write_file("secret.txt", "oops\n");
    repo.commit_and_push();
    repo.set_role_script("judge", r#"signal judging; await rewritten; echo '{"verdict":"pass"}'"#);
    let _daemon = DaemonProcess::start(&repo);
    repo.wait_for_signal("judging");
    repo.run_shell("git reset -q --hard HEAD~; git push -qf");
    let rewritten_trunk = repo.resolve_trunk();
    repo.send_signal("rewritten");
    repo.wait_for_state("t", "done");
    assert_eq!(repo.run_remote_git(&["rev-parse", "HEAD~"]), rewritten_trunk);
    assert!(
        repo.read_trunk_file("t.txt").is_some() && repo.read_trunk_file("secret.txt").is_none()
    );
}

#[test]
fn fails_topic_only_when_force_push_removes_milestone() {
    for (rewrite_command, removes_milestone) in [
        ("git reset -q --hard HEAD~", true),
        ("git commit -q --amend --no-edit --date=2020-01-01T00:00", false),
    ] {
        let repo = TestRepo::new();
        repo.push_topic_with_front_matter("t", TWO_MILESTONES);
        repo.set_role_script("todo", "[ $TRY != 2 ] || exit 75; echo $ORCH_TODO >>log.txt");
        repo.run_watch_once().assert_exit_code(1);
        repo.run_shell(&format!("git pull -q; {rewrite_command}; git push -qf"));
        if removes_milestone {
            repo.assert_nothing_lands("failed", "trunk was rewritten");
            repo.run_orch(&["retry", "t"]).assert_exit_code(0);
        }
        repo.run_watch_once().assert_exit_code(0);
        assert_eq!(repo.list_landed_milestones(), ["t 1", "t 2"]);
        assert_eq!(repo.read_trunk_file("log.txt").unwrap(), "a\nb\n");
    }
}

#[test]
fn recreates_state_directory_deleted_under_running_daemon() {
    let repo = TestRepo::new();
    repo.push_topic_with_front_matter("t", TWO_MILESTONES);
    repo.set_role_script(
        "todo",
        "echo $ORCH_TODO >>log.txt; [ $TRY != 2 ] || { signal working; exec sleep 600; }",
    );
    let daemon = DaemonProcess::start(&repo);
    repo.wait_for_signal("working");
    let state_directory = repo.find_state_dir();
    wait_until("the state directory to be removed", || {
        fs::remove_dir_all(&state_directory).is_ok()
    });
    daemon.wait_for_output("was deleted; starting again from trunk");
    daemon.wait_for_output("the topic is done");
    assert_eq!(repo.list_landed_milestones(), ["t 1", "t 2"]);
    assert_eq!(repo.read_trunk_file("log.txt").unwrap(), "a\nb\n");
}

#[test]
fn pauses_all_topics_until_rate_limit_resets() {
    let repo = TestRepo::new();
    repo.push_config("[watch]\npoll = '1h'\ntopics = 1\n[budget]\ntopic_runs = 3");
    repo.push_topic("a");
    repo.push_topic("b");
    repo.set_role_script("planner", r#"echo '{"retry_after":3600}'; exit 75"#);
    repo.run_watch_once().assert_exit_code(1);
    repo.push_topic("c");
    repo.run_watch_once().assert_exit_code(1);
    assert_eq!(repo.list_runs(), ["planner a"]);
    repo.assert_state("c", "blocked", "resumes at");

    repo.set_plan(serde_json::json!([{"id": "work", "task": "x"}]));
    repo.set_role_script(
        "todo",
        r#"[ $TRY != 1 ] || { echo '{"retry_after":1}'; exit 75; }; touch t.txt"#,
    );
    repo.run_orch(&["retry", "a"]).assert_exit_code(0);
    let daemon = DaemonProcess::start(&repo);
    wait_until("topic `a` to land", || repo.list_landed_milestones().contains(&"a 1".to_owned()));
    assert_contains(daemon.read_output(), "blocked: the agent is rate limited");
}

#[test]
fn wakes_daemon_on_local_push_without_polling() {
    let repo = TestRepo::new();
    repo.push_config("[watch]\npoll = '1h'");
    let daemon = DaemonProcess::start(&repo);
    daemon.wait_for_output("agents:");
    repo.push_topic("t");
    daemon.wait_for_output("the topic is done");
}

#[test]
fn tolerates_lost_and_duplicate_wakeups() {
    for wakeup_count in [0, 20] {
        let repo = TestRepo::new();
        // Refs of an ssh remote are not watched, so only polling and the wakeup pipe trigger a
        // tick.
        install_mock_ssh(&repo, "");
        let daemon = DaemonProcess::start(&repo);
        repo.push_topic_with_front_matter("t", TWO_MILESTONES);
        repo.set_role_script("todo", "echo $ORCH_TODO >>log.txt");
        wait_until("topic `t` to land", || {
            (0..wakeup_count)
                .for_each(|_| orch::internals::WakeupPipe::send_wakeup(&repo.find_state_dir()));
            daemon.read_output().contains("the topic is done")
        });
        assert_eq!(repo.list_runs(), ["todo t a", "judge t", "todo t b", "judge t"]);
        assert_eq!(repo.list_landed_milestones(), ["t 1", "t 2"]);
    }
}

#[test]
fn excludes_second_engine_only_while_first_is_alive() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script(
        "todo",
        "[ $TRY = 2 ] || { signal working; exec sleep 600; }; touch t.txt",
    );
    let daemon = DaemonProcess::start(&repo);
    repo.wait_for_signal("working");
    repo.run_watch_once().assert_exit_code(2).assert_stderr_contains("already running");
    daemon.kill();
    // orch must not wait for or signal a process whose pid is written in the lock file.
    let mut unrelated_process = repo.build_command("sleep").arg("600").spawn().unwrap();
    fs::write(repo.find_state_dir().join("engine.lock"), unrelated_process.id().to_string())
        .unwrap();
    repo.run_watch_once().assert_exit_code(0);
    assert!(unrelated_process.try_wait().unwrap().is_none());
    unrelated_process.kill().unwrap();
    unrelated_process.wait().unwrap();
}

#[test]
fn sigint_kills_unresponsive_check_without_consuming_round() {
    let repo = TestRepo::new();
    let pid_path = repo.resolve_note_path("pid").display().to_string();
    repo.write_file("tests/stubborn.sh", format!("[ ! -e {pid_path} ] || exit 0; trap '' TERM INT; echo $$ >{pid_path}; while :; do sleep 1; done\n"));
    repo.push_config("[verify]\nrounds = 1");
    repo.push_topic("t");
    let daemon = DaemonProcess::start(&repo);
    wait_until("the check to start", || !repo.read_note("pid").is_empty());
    daemon.send_signal(rustix::process::Signal::INT);
    daemon.wait_for_output("Stopped.");
    assert!(!is_process_alive(&repo.read_note("pid")));
    repo.run_watch_once().assert_exit_code(0);
}
