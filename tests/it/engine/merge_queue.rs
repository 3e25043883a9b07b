//! Tests for the merge queue: stacked candidates, parallel checks and batched pushes.

use crate::support::{CommandOutput, DaemonProcess, TestRepo, assert_contains, wait_until};

/// The trace message of a milestone that cannot be stacked on the last merge queue entry.
const BLOCKED_IN_QUEUE: &str = "waiting for the preceding merge queue entry";

/// Creates the topics `a`, `b` and `c`, which each add one file and enter the merge queue in that
/// order. The script `check` can use `await`, `signal` and `$FILES`, the topics in the checked tree
/// (for example `ab`).
fn create_repo_with_three_topics(parallel: usize, check: &str) -> TestRepo {
    let repo = TestRepo::new();
    let notes_directory = repo.resolve_path("notes").display().to_string();
    repo.write_file(
        "tests/stack.sh",
        format!(
            r#"FILES=$(ls ?.txt 2>/dev/null | cut -c1 | tr -d '\n'); NOTES={notes_directory}
        await() {{ until [ -e $NOTES/$1 ]; do sleep 0.02; done; }}; signal() {{ : >$NOTES/$1; }}
        echo $FILES >>$NOTES/checked; signal in-line-$(echo $FILES | tail -c2); {check}"#
        ),
    );
    repo.push_config(&format!("[verify]\njudge = false\nrounds = 1\nparallel = {parallel}"));
    repo.set_role_script(
        "todo",
        "case $ORCH_TOPIC in b) await in-line-a;; c) await in-line-b;; esac; touch $ORCH_TOPIC.txt",
    );
    for id in ["a", "b", "c"] {
        repo.push_topic_with_front_matter(id, "todos: [{id: work, task: x}]");
    }
    repo.install_remote_hook("post-receive", "grep refs/heads >>$NOTES/pushes; true");
    repo
}

#[test]
fn checks_stacked_trees_concurrently_and_pushes_once() {
    let repo = create_repo_with_three_topics(3, "[ $FILES != a ] || await go");
    let daemon = DaemonProcess::start(&repo);
    wait_until("the checks of `b` and `c` to pass", || {
        daemon.read_output().matches("check test passed").count() == 2
    });
    assert!(repo.list_landed_milestones().is_empty());
    repo.send_signal("go");
    repo.wait_for_state("c", "done");
    assert_eq!(repo.read_note("checked"), "a\nab\nabc\n");
    assert_eq!(repo.list_landed_milestones(), ["a 1", "b 1", "c 1"]);
    wait_until("the push to end", || !repo.read_note("pushes").is_empty());
    assert_eq!(repo.read_note("pushes").lines().count(), 1);
    for line in repo
        .run_remote_git(&[
            "log",
            "-3",
            "--format=%T %(trailers:key=Orch-Verified-Tree,valueonly,separator=)",
        ])
        .lines()
    {
        let (tree, verified_tree) = line.split_once(' ').unwrap();
        assert_eq!(tree, verified_tree);
    }
}

#[test]
fn drops_failing_entry_and_restacks_successors() {
    let repo = create_repo_with_three_topics(
        3,
        "case $FILES in a) await in-line-c;; ab) await in-line-c; exit 1;; abc) exit 1;; esac",
    );
    repo.run_watch_once().assert_exit_code(1);
    assert_eq!(repo.list_landed_milestones(), ["a 1", "c 1"]);
    repo.assert_state("b", "failed", "check `test`");
    assert!(repo.read_events("c", "rejected").is_empty());
    assert_contains(repo.read_note("checked"), "\nac\n");
}

#[test]
fn rejects_second_of_two_incompatible_topics() {
    let repo =
        create_repo_with_three_topics(3, "case $FILES in a) await in-line-c;; a*c) exit 1;; esac");
    repo.run_watch_once().assert_exit_code(1);
    assert_eq!(repo.list_landed_milestones(), ["a 1", "b 1"]);
    repo.assert_state("c", "failed", "check `test`");
}

#[test]
fn cancels_check_on_obsolete_tree() {
    let repo = create_repo_with_three_topics(
        3,
        "case $FILES in a) await in-line-c; exit 1;; a*) sleep 600;; esac",
    );
    repo.run_watch_once().assert_exit_code(1);
    assert_eq!(repo.list_landed_milestones().len(), 2);
}

#[test]
fn starts_next_topic_during_push_unless_serialized() {
    for (topic_limit, expected_run_count) in [(2, 3), (1, 1)] {
        let repo = TestRepo::new();
        repo.push_config(&format!("[watch]\ntopics = {topic_limit}"));
        repo.set_role_script("todo", "[ $ORCH_TOPIC = a ] || await go; touch $ORCH_TOPIC.txt");
        for id in ["a", "b", "c", "d"] {
            repo.push_topic_with_front_matter(id, "todos: [{id: work, task: x}]");
        }
        let blocking_script = ": >$NOTES/pushing; until [ -e $NOTES/go ]; do sleep 0.02; done";
        repo.install_remote_hook(
            "pre-receive",
            &format!("grep -q refs/heads || exit 0; {blocking_script}"),
        );
        let daemon = DaemonProcess::start_with_tracing(&repo);
        repo.wait_for_signal("pushing");
        wait_until("the todos to start", || repo.count_runs("todo") >= expected_run_count);
        // One step is the push of `a`, which replaces its todo in the count.
        assert_eq!(daemon.count_running_steps(&repo), expected_run_count);
        assert_eq!(repo.count_runs("todo"), expected_run_count);
        repo.send_signal("go");
        wait_until("4 topics to land", || repo.list_landed_milestones().len() == 4);
    }
}

#[test]
fn restacking_during_push_preserves_pushed_commits() {
    let repo =
        create_repo_with_three_topics(3, "case $FILES in a) await go;; abc) await pushed;; esac");
    // The hook unblocks the push once `c` is checked without `b`. It also times out, because on a
    // slow machine that check waits for the push.
    repo.install_remote_hook(
        "pre-receive",
        "grep -q refs/heads && mkdir $NOTES/pushing 2>/dev/null || exit 0
        for try in $(seq 150); do grep -qx ac $NOTES/checked || sleep 0.02; done; : >$NOTES/pushed",
    );
    let daemon = DaemonProcess::start(&repo);
    daemon.wait_for_output("b ✓ check test passed");
    repo.wait_for_signal("in-line-c");
    repo.send_signal("go");
    repo.wait_for_signal("pushing");
    repo.run_orch(&["cancel", "b"]);
    repo.wait_for_state("c", "done");
    assert_eq!(repo.list_landed_milestones(), ["a 1", "b 1", "c 1"]);
    assert_eq!(repo.read_trunk_file("b.txt").as_deref(), Some(""));
}

#[test]
fn limits_concurrent_checks_to_parallel_setting() {
    let repo =
        create_repo_with_three_topics(1, "mkdir $NOTES/busy && sleep 0.4 && rm -r $NOTES/busy");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.read_note("checked"), "a\nab\nabc\n");
}

#[test]
fn isolates_slots_and_temp_directories_and_serializes_resources() {
    let repo = create_repo_with_three_topics(
        3,
        r#"echo $ORCH_SLOT >>$NOTES/slots; echo $TMPDIR >>$NOTES/temps; await in-line-c"#,
    );
    let serve_command =
        format!("mkdir {0} && sleep 0.2 && rm -r {0}", repo.resolve_note_path("port").display());
    let checks_config = format!(
        "[[check]]\nname = 'test'\nrun = 'sh check.sh'\n[[check]]\nname = 'serve'\nrun = '{serve_command}'\nresource = 'port-3000'"
    );
    std::fs::remove_file(repo.resolve_path("origin.git/hooks/post-receive")).unwrap();
    repo.push_config(&format!(
        "[verify]\njudge = false\nrounds = 1\nparallel = 3\n{checks_config}"
    ));
    repo.run_watch_once().assert_exit_code(0);
    for note in ["slots", "temps"] {
        assert_eq!(
            repo.read_note(note).lines().collect::<std::collections::BTreeSet<_>>().len(),
            3
        );
    }
}

#[test]
fn skips_check_cancelled_while_waiting_for_resource() {
    let repo = create_repo_with_three_topics(2, "await never");
    repo.push_config(
        "[verify]\njudge = false\nparallel = 2\n\
         [[check]]\nname = 'test'\nrun = 'sh check.sh'\nresource = 'port-3000'",
    );
    let daemon = DaemonProcess::start_with_command(
        &repo,
        repo.build_orch_command(&["watch"]).env("ORCH_LOG", "orch=debug"),
    );
    // The check of `a` holds the resource, so the second request is that of `b`.
    wait_until("`b` to request the resource", || {
        daemon.read_output().matches("is acquiring resource `port-3000`").count() == 2
    });
    daemon.stop();

    // A log file is created before its process is spawned.
    let logs = repo
        .run_shell(&format!("find '{}' -name '*-check-test.log'", repo.find_state_dir().display()));
    assert_eq!(logs.lines().count(), 1, "{logs}");
}

#[test]
fn ignores_shared_build_directory_from_environment() {
    // Like an incremental build tool, the check passes if `$OUT/built` exists, which the concurrent
    // check of `a` creates.
    let build_script = r#"OUT=${CARGO_TARGET_DIR:-$TMPDIR}; [ $FILES = a ] && touch $OUT/built; await in-line-c
        [ -e $OUT/built ] || [ ! -e c.txt ]"#;
    let repo = create_repo_with_three_topics(3, build_script);
    CommandOutput::from_command(
        repo.build_orch_command(&["watch", "--once"])
            .env("CARGO_TARGET_DIR", repo.resolve_path("notes")),
    )
    .assert_exit_code(1);
    assert_eq!(repo.list_landed_milestones(), ["a 1", "b 1"]);
}

#[test]
fn lands_policy_change_before_stacking_other_topics() {
    let repo = TestRepo::new();
    repo.push_config("[verify]\njudge = false\nrounds = 1\nparallel = 2");
    repo.write_file(
        "tests/slow.sh",
        format!(
            "touch {:?}; until [ -e {:?} ]; do sleep 0.02; done\n",
            repo.resolve_note_path("checking"),
            repo.resolve_note_path("queued")
        ),
    );
    repo.push_topic_with_front_matter("rule", "may_change: [.orch/rules/**]");
    repo.push_topic("t");
    let rule = r"[[forbid]]\nid = \047x\047\npaths = [\047*.txt\047]\npattern = \047no\047\nmessage = \047New rule.\047";
    repo.set_role_script("todo", &format!("if [ $ORCH_TOPIC = t ]; then await checking; echo no >t.txt; else mkdir .orch/rules; printf '{rule}' >.orch/rules/a.toml; fi"));
    let daemon = DaemonProcess::start_with_tracing(&repo);
    daemon.wait_for_output(BLOCKED_IN_QUEUE);
    repo.send_signal("queued");
    repo.wait_for_state("t", "failed");
    assert_eq!(repo.list_landed_milestones(), ["rule 1"]);
    repo.assert_state("t", "failed", "New rule.");
    assert_eq!(repo.read_events("t", "verification_started").len(), 1);
}

#[test]
fn resolves_generated_file_conflicts_by_regenerating() {
    let repo = TestRepo::new();
    repo.run_shell("mkdir units; echo knight >units/knight; cat units/* >all.txt");
    repo.push_rules("[[codegen]]\nid = 'all'\nsources = ['units/**']\noutputs = ['all.txt']\nrun = 'cat units/* >all.txt'");
    repo.push_topic("archer");
    repo.push_topic("bard");
    repo.set_role_script(
        "todo",
        "signal $ORCH_TOPIC; await archer; await bard; echo $ORCH_TOPIC >units/$ORCH_TOPIC",
    );
    repo.set_role_script("judge", r#"await queued; echo '{"verdict":"pass"}'"#);
    let daemon = DaemonProcess::start_with_tracing(&repo);
    daemon.wait_for_output(BLOCKED_IN_QUEUE);
    repo.send_signal("queued");
    wait_until("both topics to land", || repo.list_landed_milestones().len() == 2);
    assert_eq!(repo.read_trunk_file("all.txt").unwrap(), "archer\nbard\nknight\n");
    assert_eq!(repo.count_runs("todo"), 2);
}

#[test]
fn invalidates_approval_when_trunk_changes_diff() {
    let repo = TestRepo::new();
    repo.write_file("check.sh", format!("# top\n\n\n\n{}", repo.read_file("check.sh")));
    repo.push_topic("t");
    repo.set_role_script("todo", "echo '# bottom' >>check.sh");
    repo.assert_nothing_lands("waiting", "check.sh");
    repo.run_orch(&["approve", "t"]).assert_exit_code(0);
    repo.write_file("check.sh", repo.read_file("check.sh").replace("top", "moved"));
    repo.commit_and_push();
    repo.assert_nothing_lands("waiting", "check.sh");
}

#[test]
fn retries_flaky_check_up_to_limit_and_reports() {
    let repo = TestRepo::new();
    let attempts_path = repo.resolve_note_path("tries").display().to_string();
    repo.push_config(&format!("[verify]\nrounds = 1\n[[check]]\nname = 'test'\nretries = 2\nrun = '[ ! -e t.txt ] || {{ echo >>{attempts_path}; [ $(wc -l <{attempts_path}) = 5 ]; }}'"));
    repo.push_topic("t");
    repo.assert_nothing_lands("failed", "check `test`");
    assert_eq!(repo.read_note("tries").len(), 3);
    let since =
        repo.query_status("t")["since"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(since <= jiff::Timestamp::now());
    repo.run_orch(&["retry", "t"]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0).assert_stdout_contains("check test is flaky");
}

#[test]
fn caches_check_result_by_inputs_across_restarts() {
    let repo = TestRepo::new();
    let check_config = format!(
        "[[check]]\nname = 'test'\npaths = ['src/**']\nrun = 'echo >>{}'",
        repo.resolve_note_path("checked").display()
    );
    repo.write_file(".gitignore", ".env\n");
    repo.write_file(".env", "1");
    repo.push_config(&format!(
        "[verify]\njudge = false\n[workspace]\ncopy = ['.env']\n{check_config}"
    ));
    let count_checks_after = |id: &str, run: &str| {
        repo.push_topic_with_front_matter(id, &format!("todos: [{{id: a, run: '{run}'}}]"));
        repo.run_watch_once().assert_exit_code(0);
        repo.read_note("checked").len()
    };
    assert_eq!(count_checks_after("a", "touch a.md"), 1);
    assert_eq!(count_checks_after("b", "touch b.md"), 1);
    assert_eq!(count_checks_after("c", "mkdir src; touch src/c"), 2);
    repo.write_file(".env", "22");
    assert_eq!(count_checks_after("d", "touch d.md"), 3);
}

#[test]
fn reports_lost_push_races_without_consuming_rounds() {
    let repo = TestRepo::new();
    let notes_directory = repo.resolve_path("notes").display().to_string();
    repo.write_file("tests/wait.sh", format!("n=$(ls person-* 2>/dev/null | wc -l); : >{notes_directory}/checking-$n; until [ -e {notes_directory}/go-$n ]; do sleep 0.02; done\n"));
    repo.push_config("[verify]\nrounds = 1");
    repo.push_topic("t");
    let _daemon = DaemonProcess::start(&repo);
    for race_index in 0..3 {
        repo.wait_for_signal(&format!("checking-{race_index}"));
        repo.write_file(&format!("person-{race_index}"), "");
        repo.commit_and_push();
        repo.send_signal(&format!("go-{race_index}"));
    }
    repo.wait_for_signal("checking-3");
    repo.assert_state("t", "verifying", "caused 3 push rejections");
    repo.send_signal("go-3");
    repo.wait_for_state("t", "done");
    assert_eq!(repo.count_runs("judge"), 1);
}

#[test]
fn blocks_only_commit_rejected_by_remote() {
    let repo = create_repo_with_three_topics(3, "await in-line-c");
    repo.install_remote_hook("pre-receive", r#"while read old new ref; do [ $ref != refs/heads/main ] || ! git cat-file -e $new:b.txt 2>/dev/null || exit 1; done"#);
    repo.run_watch_once().assert_exit_code(1);
    assert_eq!(repo.list_landed_milestones(), ["a 1", "c 1"]);
    assert!(
        repo.read_events("a", "blocked").is_empty() && repo.read_events("c", "blocked").is_empty()
    );
}
