//! Tests for multiple workers that share one remote.

use crate::support::{
    CommandOutput, DaemonProcess, TestRepo, assert_contains, is_process_alive, wait_until,
};

fn run_worker(repo: &TestRepo, worker: &str, args: &[&str]) -> CommandOutput {
    CommandOutput::from_command(&mut repo.build_worker_command(worker, args))
}

fn start_worker_daemon(repo: &TestRepo, worker: &str) -> DaemonProcess {
    DaemonProcess::start_with_command(repo, &mut repo.build_worker_command(worker, &["watch"]))
}

fn list_ready_topics(repo: &TestRepo) -> Vec<String> {
    let status = run_worker(repo, "scheduler", &["status", "--ready", "--json"])
        .assert_exit_code(0)
        .parse_json();
    status["topics"]
        .as_array()
        .unwrap()
        .iter()
        .map(|topic| topic["id"].as_str().unwrap().to_owned())
        .collect()
}

fn count_claims(repo: &TestRepo) -> usize {
    repo.run_remote_git(&["for-each-ref", "refs/orch"]).lines().count()
}

#[test]
fn runs_each_topic_once_across_two_daemons() {
    let repo = TestRepo::new();
    repo.push_config("[watch]\ntopics = 2");
    // Todos block until three have started, which exceeds the limit of one daemon.
    repo.set_role_script("todo", r#"until [ $(grep -c ^todo "$NOTES/runs") -ge 3 ]; do sleep 0.02; done; touch $ORCH_TOPIC.txt"#);
    let _daemons = ["one", "two"].map(|name| start_worker_daemon(&repo, name));
    (0..6).for_each(|n| repo.write_file(&format!(".orch/topics/t{n}.md"), "# A topic\n"));
    repo.commit_and_push();
    wait_until("6 topics to land", || repo.list_landed_milestones().len() == 6);
    assert_eq!(["planner", "todo", "judge"].map(|role| repo.count_runs(role)), [6; 3]);
    wait_until("all claims to be released", || count_claims(&repo) == 0);
}

/// Makes the worker `two` run `script` as the remote's `git receive-pack`. `$PUSH` counts its pushes
/// from 1, and `pause NAME` signals `NAME` and then waits for the signal `NAME-resume`.
fn intercept_pushes_of_worker_two(repo: &TestRepo, script: &str) {
    let prelude = format!(
        r#"NOTES={:?}; echo >>"$NOTES/pushes"; PUSH=$(wc -l <"$NOTES/pushes")
        pause() {{ touch "$NOTES/$1"; until [ -e "$NOTES/$1-resume" ]; do sleep 0.02; done; }}"#,
        repo.resolve_path("notes")
    );
    let path = repo.resolve_path("receive-pack.sh");
    std::fs::write(&path, format!("{prelude}\n{script}\n")).unwrap();
    let setting = format!("remote.origin.receivepack=sh {path:?}");
    repo.run_git(&["clone", "--quiet", "--config", &setting, "../origin.git", "../two"]);
}

#[test]
fn does_not_report_lost_claim_race_as_rejection() {
    let repo = TestRepo::new();
    repo.push_config("[watch]\ntopics = 1");
    repo.push_topic("a");
    repo.push_topic("b");
    repo.set_role_script("todo", "signal working; await finish; touch $ORCH_TOPIC.txt");
    intercept_pushes_of_worker_two(
        &repo,
        r#"[ $PUSH != 2 ] || pause second-push
        git receive-pack "$@"
        [ $PUSH != 1 ] || pause claim-lost"#,
    );
    let mut worker_one = repo.build_worker_command("one", &["run", "a"]);
    std::thread::scope(|scope| {
        let first_run = scope.spawn(|| CommandOutput::from_command(&mut worker_one));
        repo.wait_for_signal("working");
        let second_run = scope.spawn(|| run_worker(&repo, "two", &["watch", "--once"]));
        // The claim on `a` is removed between the failed push of `two` and its fetch of the claims.
        repo.wait_for_signal("claim-lost");
        repo.send_signal("finish");
        first_run.join().unwrap().assert_exit_code(0);
        repo.send_signal("claim-lost-resume");
        repo.wait_for_signal("second-push");
        run_worker(&repo, "one", &["run", "b"]).assert_exit_code(0);
        repo.send_signal("second-push-resume");
        let output = second_run.join().unwrap().assert_exit_code(0).to_combined_text();
        assert_eq!(repo.count_runs("planner"), 2, "{output}");
        assert!(!output.contains("rejects orch's claims"), "{output}");
    });
}

#[test]
fn does_not_replan_topic_finished_during_claim_push() {
    let repo = TestRepo::new();
    repo.push_config("[watch]\npoll = '1h'");
    repo.push_topic("t");
    // The hook runs after the remote has advertised its refs, and before it creates the claim.
    repo.install_remote_hook(
        "pre-receive",
        "mkdir $NOTES/claiming 2>/dev/null || exit 0; until [ -e $NOTES/landed ]; do sleep 0.02; done",
    );
    std::thread::scope(|scope| {
        let delayed_run = scope.spawn(|| run_worker(&repo, "two", &["watch", "--once"]));
        repo.wait_for_signal("claiming");
        run_worker(&repo, "one", &["run", "t"]).assert_exit_code(0);
        repo.send_signal("landed");
        delayed_run.join().unwrap().assert_exit_code(0);
    });
    assert_eq!(repo.list_runs(), ["planner t", "todo t work", "judge t"]);
    assert_eq!(count_claims(&repo), 0);
}

/// Starts the worker `one` and waits until it is running the second of two todos.
fn start_topic_until_second_todo(config: &str) -> (TestRepo, DaemonProcess) {
    let repo = TestRepo::new();
    repo.push_config(config);
    repo.push_topic_with_front_matter("t", "todos: [{id: a, task: x}, {id: b, task: y}]");
    repo.set_role_script("todo", r#"echo $ORCH_TODO >>log.txt; [ $TRY != 2 ] || { echo $$ >"$NOTES/pid"; signal working; exec sleep 600; }"#);
    let first_daemon = start_worker_daemon(&repo, "one");
    repo.wait_for_signal("working");
    (repo, first_daemon)
}

#[test]
fn keeps_claim_of_live_worker_beyond_lease_duration() {
    let (repo, _first_daemon) = start_topic_until_second_todo("[watch]\nlease = '4s'");
    let read_expiry = || -> jiff::Timestamp {
        let claim =
            repo.run_remote_git(&["for-each-ref", "--format=%(contents)", "refs/orch/claims"]);
        serde_json::from_str::<serde_json::Value>(&claim).unwrap()["expires"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    };
    let first_expiry = read_expiry();
    wait_until("the first lease to expire", || jiff::Timestamp::now() > first_expiry);
    assert!(
        read_expiry() > first_expiry,
        "the lease was not renewed: the claim does not expire after {first_expiry}"
    );
    run_worker(&repo, "two", &["run", "t"])
        .assert_exit_code(1)
        .assert_stdout_contains("one is working on it");
    run_worker(&repo, "two", &["cancel", "t"])
        .assert_exit_code(2)
        .assert_stderr_contains("run this command on that worker");
    assert!(list_ready_topics(&repo).is_empty());
    assert_eq!(repo.list_runs().len(), 2);
}

#[test]
fn resumes_dead_worker_topic_from_shared_snapshot() {
    for (share, later_runs) in [(true, &["todo t b"][..]), (false, &["todo t a", "todo t b"])] {
        let (repo, first_daemon) =
            start_topic_until_second_todo(&format!("[watch]\nlease = '2s'\nshare = {share}"));
        let has_shared_snapshot =
            || repo.run_remote_git(&["log", "--all", "--format=%s"]).contains("todo_ended");
        wait_until("the remote's snapshots to match `watch.share`", || {
            has_shared_snapshot() == share
        });
        first_daemon.kill();
        let _second_daemon = start_worker_daemon(&repo, "two");
        wait_until("topic `t` to land", || !repo.list_landed_milestones().is_empty());
        assert_eq!(repo.list_runs()[2..], [later_runs, &["judge t"]].concat());
        assert_eq!(repo.read_trunk_file("log.txt").unwrap(), "a\nb\n");
    }
}

#[test]
fn releases_claims_on_graceful_shutdown() {
    let (repo, first_daemon) = start_topic_until_second_todo("");
    assert_eq!(first_daemon.stop(), Some(0));
    assert_eq!(list_ready_topics(&repo), ["t"]);
    run_worker(&repo, "two", &["run", "t"]).assert_exit_code(0);
    assert_eq!(count_claims(&repo), 0);
}

#[test]
fn stops_agent_after_losing_claim() {
    let (repo, first_daemon) = start_topic_until_second_todo("[watch]\nlease = '2s'");
    first_daemon.send_signal(rustix::process::Signal::STOP);
    wait_until("the lease to expire", || list_ready_topics(&repo) == ["t"]);
    repo.set_role_script("todo", "signal taken; sleep 600");
    let _second_daemon = start_worker_daemon(&repo, "two");
    repo.wait_for_signal("taken");
    first_daemon.send_signal(rustix::process::Signal::CONT);
    wait_until("the agent process to exit", || !is_process_alive(&repo.read_note("pid")));
}

#[test]
fn excludes_failed_topic_from_ready_list_until_retry() {
    let repo = TestRepo::new();
    repo.push_config("[verify]\nrounds = 1");
    repo.push_topic("t");
    repo.push_topic_with_front_matter("urgent", "priority: 1");
    repo.push_topic_with_front_matter("later", "after: t");
    repo.push_topic_with_front_matter("broken", "nonsense: 1");
    assert_eq!(list_ready_topics(&repo), ["urgent", "t"]);

    repo.set_role_script("todo", "echo bye >greeting.txt");
    run_worker(&repo, "job-1", &["run", "t"]).assert_exit_code(1);
    assert_eq!(list_ready_topics(&repo), ["urgent"]);
    run_worker(&repo, "job-2", &["run", "t"]).assert_exit_code(1);
    assert_eq!(repo.count_runs("todo"), 1);
    repo.assert_state("t", "failed", "on job-1: after 1 round");

    repo.run_orch(&["retry", "t"]).assert_exit_code(0);
    assert_eq!(list_ready_topics(&repo), ["urgent", "t"]);
    repo.set_role_script("todo", "touch t.txt");
    run_worker(&repo, "job-3", &["run", "t"]).assert_exit_code(0);
    assert_eq!(list_ready_topics(&repo), ["urgent", "later"]);
}

#[test]
fn approves_shared_topic_from_any_worker() {
    for share in [true, false] {
        let repo = TestRepo::new();
        repo.push_config(&format!("[watch]\nshare = {share}"));
        repo.push_topic("t");
        repo.set_role_script("todo", "echo '# tidy' >>check.sh");
        run_worker(&repo, "job-1", &["run", "t"]).assert_exit_code(1);
        if !share {
            repo.run_orch(&["approve", "t"])
                .assert_exit_code(2)
                .assert_stderr_contains("approve it on that worker, or set watch.share");
            continue;
        }
        repo.run_orch(&["approve", "t"]).assert_exit_code(0).assert_stdout_contains("+# tidy");
        run_worker(&repo, "job-2", &["run", "t"]).assert_exit_code(0);
        assert_eq!(repo.list_runs(), ["planner t", "todo t work", "judge t"]);
    }
}

#[test]
fn lands_without_custom_refs_or_atomic_push_support() {
    let repo = TestRepo::new();
    repo.push_topic("a");
    repo.push_topic_with_front_matter("b", "after: a");
    repo.run_remote_git(&["config", "receive.advertiseAtomic", "false"]);
    repo.install_remote_hook("pre-receive", "! grep -v refs/heads/");
    let output = repo.run_watch_once().assert_exit_code(0).to_combined_text();
    assert_eq!(output.matches("rejects orch's claims").count(), 1, "{output}");
    assert_eq!(repo.list_landed_milestones(), ["a 1", "b 1"]);
}

#[test]
fn deletes_claim_in_or_after_final_push() {
    for (is_atomic, expected_ref_counts) in [(true, "1\n1\n2\n"), (false, "1\n1\n1\n1\n")] {
        let repo = TestRepo::new();
        repo.push_topic_with_front_matter("t", TWO_MILESTONES);
        repo.set_role_script("todo", "echo $ORCH_TODO >>log.txt");
        repo.run_remote_git(&["config", "receive.advertiseAtomic", &is_atomic.to_string()]);
        repo.install_remote_hook("post-receive", "wc -l >>$NOTES/refs-in-each-push");
        repo.run_watch_once().assert_exit_code(0);
        assert_eq!(repo.list_landed_milestones(), ["t 1", "t 2"]);
        assert_eq!(
            (&*repo.read_note("refs-in-each-push"), count_claims(&repo)),
            (expected_ref_counts, 0)
        );
    }
}

#[test]
fn keeps_claim_when_push_is_rejected() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.install_remote_hook("update", "[ $1 != refs/heads/main ]");
    let _first_daemon = start_worker_daemon(&repo, "one");
    wait_until("the status to report the rejected push", || {
        run_worker(&repo, "one", &["status"]).to_combined_text().contains("rejected the push")
    });
    assert_eq!(count_claims(&repo), 1);
    assert!(list_ready_topics(&repo).is_empty());
}

#[test]
fn watches_multiple_repositories_in_one_daemon() {
    let first_repo = TestRepo::new();
    let second_repo = TestRepo::new();
    std::fs::rename(second_repo.resolve_path("repo"), second_repo.resolve_path("other")).unwrap();
    std::os::unix::fs::symlink("other", second_repo.resolve_path("repo")).unwrap();
    let second_repo_path = second_repo.resolve_path("other");
    let daemon = DaemonProcess::start_with_command(
        &first_repo,
        &mut first_repo.build_orch_command(&[
            "watch",
            "--repo",
            ".",
            "--repo",
            second_repo_path.to_str().unwrap(),
        ]),
    );
    first_repo.push_topic("a");
    second_repo.push_topic("b");
    wait_until("both topics to land", || {
        daemon.read_output().matches("the topic is done").count() == 2
    });
    assert_contains(daemon.read_output(), "other: b ✓ landed");
    assert_eq!(
        [first_repo.list_landed_milestones(), second_repo.list_landed_milestones()],
        [["a 1"], ["b 1"]]
    );
}

const TWO_MILESTONES: &str = "milestones:\n- {title: One, todos: [{id: a, task: x}]}\n- {title: Two, todos: [{id: b, task: y}]}";

#[test]
fn skips_landed_milestones_after_takeover() {
    for share in [true, false] {
        let repo = TestRepo::new();
        repo.push_config(&format!("[watch]\nlease = '2s'\nshare = {share}"));
        repo.push_topic_with_front_matter("t", TWO_MILESTONES);
        repo.set_role_script("todo", "echo $ORCH_TODO >>log.txt");
        // Worker `two` reads the topic before worker `one` lands a milestone, and `one` is killed
        // during that push.
        repo.push_topic_with_front_matter("other", "todos: [{id: a, run: touch other}]");
        repo.install_remote_hook(
            "post-receive",
            "grep -q refs/heads && mkdir $NOTES/pushed && sleep 600; true",
        );
        repo.send_signal("pushed");
        run_worker(&repo, "two", &["retry", "t"]).assert_exit_code(1);
        run_worker(&repo, "two", &["run", "other"]).assert_exit_code(0);
        std::fs::remove_file(repo.resolve_note_path("pushed")).unwrap();
        let first_daemon = start_worker_daemon(&repo, "one");
        repo.wait_for_signal("pushed");
        first_daemon.kill();

        let second_daemon = start_worker_daemon(&repo, "two");
        second_daemon.wait_for_output("the topic is done");
        assert_eq!(repo.list_landed_milestones(), ["other 1", "t 1", "t 2"]);
        assert_eq!(repo.read_trunk_file("log.txt").unwrap(), "a\nb\n");
    }
}

#[test]
fn skips_reverted_topic_on_all_workers_until_retry() {
    let repo = TestRepo::new();
    let daemons = ["one", "two"].map(|name| start_worker_daemon(&repo, name));
    repo.push_topic("t");
    wait_until("topic `t` to land and its claim to be released", || {
        repo.list_landed_milestones().len() == 1 && count_claims(&repo) == 0
    });
    repo.run_shell("git pull -q; git revert --no-edit HEAD; git push -q");
    wait_until("a daemon to detect the revert", || {
        daemons.iter().any(|daemon| daemon.read_output().contains("has been reverted"))
    });
    wait_until("topic `t` to be cancelled", || repo.query_status("t")["state"] == "cancelled");
    assert_eq!(repo.list_runs().len(), 3);
    repo.run_orch(&["retry", "t"]).assert_exit_code(0);
    wait_until("topic `t` to land again", || repo.list_landed_milestones().len() == 2);
}

#[test]
fn excludes_reverted_topic_from_new_worker_ready_list() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    run_worker(&repo, "job-1", &["run", "t"]).assert_exit_code(0);
    repo.run_shell("git pull -q; git revert --no-edit HEAD; git push -q");
    assert!(list_ready_topics(&repo).is_empty());
    repo.run_orch(&["retry", "t"]).assert_exit_code(0);
    assert_eq!(list_ready_topics(&repo), ["t"]);
    run_worker(&repo, "job-2", &["run", "t"]).assert_exit_code(0);
    assert_eq!(repo.list_landed_milestones().len(), 2);
}

#[test]
fn claims_next_topic_during_push_and_starts_afterwards() {
    let repo = TestRepo::new();
    repo.push_config("[watch]\ntopics = 1");
    ["a", "b", "c"].iter().for_each(|id| repo.push_topic(id));
    repo.install_remote_hook(
        "pre-receive",
        "grep -q refs/heads || exit 0; touch $NOTES/pushing; until [ -e $NOTES/seen ]; do sleep 0.02; done",
    );
    let _first_daemon = start_worker_daemon(&repo, "one");
    repo.wait_for_signal("pushing");
    wait_until("the second claim", || count_claims(&repo) == 2);
    assert_eq!(list_ready_topics(&repo), ["c"]);
    assert_eq!(repo.count_runs("planner"), 1);
    repo.send_signal("seen");
    wait_until("3 topics to land and their claims to be released", || {
        repo.list_landed_milestones().len() == 3 && count_claims(&repo) == 0
    });
}

#[test]
fn applies_commands_from_another_checkout_to_running_daemon() {
    for share in [true, false] {
        let repo = TestRepo::new();
        repo.push_config(&format!("[verify]\nrounds = 1\n[watch]\nshare = {share}"));
        repo.push_topic("t");
        repo.push_topic_with_front_matter("later", "after: t");
        repo.set_role_script(
            "todo",
            "[ $TRY = 1 ] && echo bye >greeting.txt || echo hello again >greeting.txt",
        );
        let _first_daemon = start_worker_daemon(&repo, "one");
        repo.wait_for_state("t", "failed");
        repo.run_orch(&["cancel", "later"]).assert_exit_code(0);
        repo.run_orch(&["retry", "t"]).assert_exit_code(0);
        wait_until("topic `t` to land", || !repo.list_landed_milestones().is_empty());
        wait_until("worker `one` to report the cancellation", || {
            run_worker(&repo, "one", &["status"]).stdout.contains("cancelled by a user")
        });
        assert_eq!(repo.list_runs(), ["planner t", "todo t work", "todo t repair", "judge t"]);
    }
}

#[test]
fn restores_claims_after_remote_stops_rejecting_them() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script("todo", "signal working; sleep 600");
    repo.install_remote_hook("pre-receive", "[ -e $NOTES/fixed ]");
    let first_daemon = start_worker_daemon(&repo, "one");
    repo.wait_for_signal("working");
    repo.send_signal("fixed");
    first_daemon.wait_for_output("resolved: origin/main rejects orch's claims");
    assert!(list_ready_topics(&repo).is_empty());
}

#[test]
fn restarts_immediately_when_remote_hides_claim_refs() {
    let repo = TestRepo::new();
    repo.run_remote_git(&["config", "uploadpack.hideRefs", "refs/orch"]);
    repo.push_topic("t");
    repo.set_role_script("todo", "[ $TRY = 2 ] || exit 75; touch t.txt");
    repo.run_watch_once().assert_exit_code(1);
    repo.run_orch(&["status"]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0);
}
