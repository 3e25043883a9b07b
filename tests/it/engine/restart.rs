//! Tests that no work is lost or landed twice when orch is stopped at any point.

use std::fs;

use crate::support::{DaemonProcess, TestRepo, assert_contains, is_process_alive, wait_until};

#[test]
fn keeps_finished_todos_and_reruns_interrupted_todo() {
    for use_sigkill in [true, false] {
        let repo = TestRepo::new();
        repo.push_topic_with_front_matter("t", "todos: [{id: a, task: x}, {id: b, task: y}]");
        repo.set_role_script("todo", r#"echo $ORCH_TODO >>log.txt; [ $TRY != 2 ] || { echo $$ >"$NOTES/pid"; signal working; exec sleep 600; }"#);
        let daemon = DaemonProcess::start(&repo);
        repo.wait_for_signal("working");
        if use_sigkill {
            daemon.kill()
        } else {
            assert_eq!(daemon.stop(), Some(0))
        }
        wait_until("the agent process to exit", || !is_process_alive(&repo.read_note("pid")));

        repo.run_watch_once().assert_exit_code(0);
        assert_eq!(repo.list_runs(), ["todo t a", "todo t b", "todo t b", "judge t"]);
        assert_eq!(repo.read_trunk_file("log.txt").unwrap(), "a\nb\n");
        let snapshot =
            repo.read_events("t", "todo_ended")[1]["snapshot"].as_str().unwrap().to_owned();
        assert_contains(
            repo.read_prompt("b"),
            &format!("`git restore --source={snapshot} -- FILE…`"),
        );
    }
}

/// Kills orch while the agent's worktree contains a commit, a modified file and an untracked file.
fn create_repo_killed_during_todo() -> TestRepo {
    let repo = TestRepo::new();
    repo.push_topic("t");
    let edit_script = "echo committed >a.txt; git add .; git commit -qm x; echo edited >>greeting.txt; echo new >b.txt";
    repo.set_role_script(
        "todo",
        &format!(
            "if [ $TRY = 1 ]; then {edit_script}; signal working; exec sleep 600; fi; touch t.txt"
        ),
    );
    let daemon = DaemonProcess::start(&repo);
    repo.wait_for_signal("working");
    daemon.kill();
    repo
}

#[test]
fn saves_edits_before_worktree_reuse_and_gc() {
    let repo = create_repo_killed_during_todo();
    repo.run_watch_once().assert_exit_code(0);
    repo.run_clone_git(&["gc", "--quiet", "--prune=now"]);
    let snapshot = repo.read_events("t", "todo_ended")[0]["snapshot"].as_str().unwrap().to_owned();
    let saved_contents = ["a.txt", "b.txt", "greeting.txt"]
        .map(|file| repo.run_clone_git(&["show", &format!("{snapshot}:{file}")]));
    assert_eq!(saved_contents, ["committed", "new", "hello\nedited"]);
}

#[test]
fn preserves_worktree_when_snapshot_fails() {
    let repo = create_repo_killed_during_todo();
    let slot = repo.find_state_dir().join("agents/0");
    fs::write(slot.join("index"), "not an index").unwrap();
    repo.run_watch_once().assert_exit_code(0).assert_stderr_contains("its edits cannot be saved");
    assert_eq!(fs::read_to_string(slot.join("tree/b.txt")).unwrap(), "new\n");
}

#[test]
fn frees_slot_and_saves_edits_on_corrupt_unsaved_record() {
    for content in [&b""[..], &[0; 100], b"{\"topic\":"] {
        let repo = create_repo_killed_during_todo();
        let slot = repo.find_state_dir().join("agents/0");
        fs::write(slot.join("unsaved.json"), content).unwrap();
        let output = repo.run_watch_once().assert_exit_code(0);
        let mut backup_entries =
            fs::read_dir(repo.find_state_dir().join("rescued/slot-0")).unwrap();
        let backup_path = backup_entries.next().unwrap().unwrap().path();
        output.assert_stderr_contains(backup_path.to_str().unwrap());
        let edits = ["a.txt", "b.txt", "greeting.txt"]
            .map(|file| fs::read_to_string(backup_path.join(file)).unwrap());
        assert_eq!(edits, ["committed\n", "new\n", "hello\nedited\n"]);
        assert!(slot.join("tree/t.txt").exists(), "the retried todo did not reuse slot 0");
        assert_eq!(repo.list_landed_milestones(), ["t 1"]);
    }
}

#[test]
fn lands_each_milestone_once_when_killed_around_push() {
    for (hook, exit_code) in [("pre-receive", 1), ("post-receive", 0)] {
        for milestone in [1, 2] {
            let repo = TestRepo::new();
            repo.push_topic_with_front_matter("t", "milestones:\n- {title: One, todos: [{id: a, task: x}]}\n- {title: Two, todos: [{id: b, task: y}]}");
            repo.set_role_script("todo", "echo $ORCH_TODO >>log.txt");
            let pause_script = format!(
                r#"grep -q refs/heads || exit 0
                echo >>$NOTES/pushes; [ $(wc -l <$NOTES/pushes) = {milestone} ] || exit 0
                : >$NOTES/pushing; sleep 600; exit {exit_code}"#
            );
            repo.install_remote_hook(hook, &pause_script);
            let daemon = DaemonProcess::start(&repo);
            repo.wait_for_signal("pushing");
            assert_ne!(repo.list_landed_milestones().len() < milestone, hook == "post-receive");
            daemon.kill();
            if hook == "pre-receive" {
                repo.assert_state("t", "landing", "orch is not running");
            }

            repo.run_watch_once().assert_exit_code(0);
            assert_eq!(repo.list_landed_milestones(), ["t 1", "t 2"], "{hook} {milestone}");
            assert_eq!(repo.read_trunk_file("log.txt").unwrap(), "a\nb\n");
            assert_eq!(repo.list_runs(), ["todo t a", "judge t", "todo t b", "judge t"]);
            assert_eq!(repo.query_status("t")["milestones"][1]["commit"], repo.resolve_trunk());
        }
    }
}

#[test]
fn recovers_landed_milestones_from_trunk_without_state() {
    let repo = TestRepo::new();
    repo.push_topic_with_front_matter("t", "milestones:\n- {title: One, todos: [{id: a, task: x}]}\n- {title: Two, todos: [{id: b, task: y}]}");
    repo.set_role_script("todo", "[ $TRY != 2 ] || exit 75; echo $ORCH_TODO >>log.txt");
    repo.run_watch_once().assert_exit_code(1);
    fs::remove_dir_all(repo.find_state_dir()).unwrap();
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.list_landed_milestones(), ["t 1", "t 2"]);
    assert_eq!(repo.read_trunk_file("log.txt").unwrap(), "a\nb\n");

    let mut expected_status = repo.query_status("t");
    // Run counts are stored only in the journal, so they are lost with the state directory.
    expected_status["unpriced_runs"] = 0.into();
    fs::remove_dir_all(repo.find_state_dir()).unwrap();
    assert_eq!(repo.query_status("t"), expected_status);
}

#[test]
fn ignores_stale_lock_files_after_kill() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script("todo", "[ $TRY = 2 ] || exit 75; touch t.txt");
    repo.run_watch_once().assert_exit_code(1);
    let state_directory = repo.find_state_dir();
    for name in repo.run_clone_git(&["for-each-ref", "--format=%(refname)"]).lines() {
        fs::write(state_directory.join(format!("clone.git/{name}.lock")), "").unwrap();
    }
    fs::write(state_directory.join("agents/0/index.lock"), "").unwrap();
    repo.commit_and_push();
    repo.run_watch_once().assert_exit_code(0);
}
