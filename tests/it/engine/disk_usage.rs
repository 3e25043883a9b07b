//! Tests for disk usage limits, cleanup, and recovery from a full disk.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::support::{CommandOutput, DaemonProcess, TestRepo, wait_until};

/// Backdates the last cleanup so that one is due, and runs `orch watch --once`.
fn run_cleanup(repo: &TestRepo) -> CommandOutput {
    repo.run_shell("touch -t 200001010000 ~/.local/state/orch/*/tidied");
    repo.run_watch_once()
}

fn create_repo_with_landed_topic() -> TestRepo {
    let repo = TestRepo::new();
    repo.push_topic("first");
    repo.run_watch_once().assert_exit_code(0);
    repo
}

/// Returns the paths in the state directory that match the glob `pattern`, separated by spaces.
fn glob_state_dir(repo: &TestRepo, pattern: &str) -> String {
    let list_command = format!("cd ~/.local/state/orch/*; ls -d {pattern} 2>/dev/null || true");
    repo.run_shell(&list_command).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn blocks_topics_below_min_free_space() {
    let repo = TestRepo::new();
    repo.push_config("[storage]\nmin_free = '1000 PiB'");
    repo.push_topic("t");
    repo.assert_nothing_lands("blocked", "lower storage.min_free");
    assert!(repo.list_runs().is_empty());
    repo.push_config("");
    repo.run_watch_once().assert_exit_code(0);
}

#[test]
fn cleans_up_early_below_min_free_space() {
    let repo = create_repo_with_landed_topic();
    repo.push_config("[storage]\nmin_free = '1000 PiB'");
    repo.run_shell("touch -d '2 minutes ago' ~/.local/state/orch/*/tidied");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(glob_state_dir(&repo, "*/0/tree"), "");
}

#[test]
fn evicts_worktrees_by_age_then_lru_size() {
    let repo = create_repo_with_landed_topic();
    run_cleanup(&repo).assert_exit_code(0);
    assert_eq!(glob_state_dir(&repo, "*/0/tree"), "agents/0/tree readers/0/tree verify/0/tree");

    repo.run_shell("touch -t 200001010000 ~/.local/state/orch/*/readers/0/temp.json");
    run_cleanup(&repo).assert_exit_code(0);
    assert_eq!(glob_state_dir(&repo, "*/0/tree"), "agents/0/tree verify/0/tree");

    for pool in ["agents", "verify"] {
        fs::write(repo.find_state_dir().join(pool).join("0/tree/output"), vec![1; 2 << 20])
            .unwrap();
    }
    repo.push_config("[storage]\nworktrees = '3 MiB'");
    run_cleanup(&repo).assert_exit_code(0);
    assert_eq!(glob_state_dir(&repo, "*/0/tree"), "verify/0/tree");
}

#[test]
fn evicts_logs_except_those_of_open_topics() {
    let repo = create_repo_with_landed_topic();
    repo.push_topic("second");
    repo.run_watch_once().assert_exit_code(0);
    repo.push_config("[planning]\napprove = true");
    repo.push_topic("open");
    repo.run_watch_once().assert_exit_code(1);
    repo.run_shell("cd ~/.local/state/orch/*/logs; touch -t 200001010000 first*/* open*/*");
    let list_retained_logs = || {
        ["first", "second", "open"]
            .map(|id| !glob_state_dir(&repo, &format!("logs/{id}*")).is_empty())
    };
    run_cleanup(&repo).assert_exit_code(1);
    assert_eq!(list_retained_logs(), [false, true, true]);

    repo.push_config("[planning]\napprove = true\n[storage]\nlogs = '1 B'");
    run_cleanup(&repo).assert_exit_code(1);
    assert_eq!(list_retained_logs(), [false, false, true]);
    repo.run_orch(&["log", "first"]).assert_exit_code(0).assert_stdout_contains("landed");
}

#[test]
fn reruns_setup_after_worktree_or_cache_eviction() {
    for limit_key in ["worktrees", "caches"] {
        let repo = TestRepo::new();
        repo.write_file(".gitignore", "deps\n");
        repo.write_file("tests/deps.sh", "test -e deps\n");
        let config =
            "[workspace]\nsetup = 'mkdir -p $GOPATH; echo 1 >$GOPATH/deps; ln -sf $GOPATH/deps .'";
        repo.push_config(&format!("{config}\n[storage]\n{limit_key} = '1 B'"));
        repo.push_topic("first");
        repo.run_watch_once().assert_exit_code(0);
        run_cleanup(&repo).assert_exit_code(0);
        assert_eq!(
            glob_state_dir(&repo, "verify/0/tree/deps").is_empty(),
            limit_key == "worktrees"
        );
        assert_eq!(glob_state_dir(&repo, "*/caches/go").is_empty(), limit_key == "caches");
        repo.push_topic("second");
        repo.run_watch_once().assert_exit_code(0);
        assert_eq!(repo.count_runs("todo"), 2);
    }
}

#[test]
fn preserves_unlanded_work_under_all_storage_limits() {
    let repo = TestRepo::new();
    repo.push_config("[storage]\nworktrees = 0\ncaches = 0\nlogs = 0\nkeep = '1ms'");
    repo.push_topic("t");
    repo.set_role_script("todo", "[ $TRY = 1 ] && git init -q vendor || { echo precious >t.txt; signal working; sleep 600; }");
    let daemon = DaemonProcess::start(&repo);
    repo.wait_for_signal("working");
    daemon.kill();
    repo.run_orch(&["cancel", "t"]).assert_exit_code(0);
    // A directory in place of the index makes the snapshot fail, so the worktree holds the only
    // copy of the edits.
    let slot = repo.find_state_dir().join("agents/0");
    fs::create_dir(repo.resolve_path("in-the-way")).unwrap();
    fs::rename(slot.join("index"), repo.resolve_path("index")).unwrap();
    fs::rename(repo.resolve_path("in-the-way"), slot.join("index")).unwrap();
    run_cleanup(&repo).assert_stderr_contains("cannot be saved");
    assert_eq!(glob_state_dir(&repo, "*/0/tree"), "agents/0/tree");

    fs::remove_dir(slot.join("index")).unwrap();
    fs::rename(repo.resolve_path("index"), slot.join("index")).unwrap();
    run_cleanup(&repo);
    assert_eq!(glob_state_dir(&repo, "*/0/tree"), "");
    let end_event = repo.read_events("t", "todo_ended").pop().unwrap();
    let snapshot_path = format!("{}:t.txt", end_event["snapshot"].as_str().unwrap());
    assert_eq!(repo.run_clone_git(&["show", &snapshot_path]), "precious");
    assert_ne!(glob_state_dir(&repo, "rescued/*/*/vendor/.git"), "");
}

#[test]
fn repacks_clone_concurrently_without_losing_objects() {
    let repo = create_repo_with_landed_topic();
    let unreachable_blob = repo.run_shell(
        "cd ~/.local/state/orch/*/clone.git; echo loose | git hash-object -w --stdin
        touch -t 200001010000 objects/??/* objects/pack/tmp_pack_broken ../tidied",
    );
    repo.push_topic("t");
    repo.set_role_script("todo", "await packed; touch t.txt");
    let _daemon = DaemonProcess::start(&repo);
    let loose_path =
        format!("clone.git/objects/{}/{}", &unreachable_blob[..2], unreachable_blob[2..].trim());
    wait_until("the loose object to be packed", || glob_state_dir(&repo, &loose_path).is_empty());
    repo.send_signal("packed");
    repo.wait_for_state("t", "done");
    assert_eq!(repo.run_clone_git(&["cat-file", "blob", unreachable_blob.trim()]), "loose");
    assert_eq!(glob_state_dir(&repo, "clone.git/objects/pack/tmp*"), "");
    repo.run_clone_git(&["fsck"]);
}

#[test]
#[cfg(target_os = "linux")]
fn unmaps_packs_when_idle_and_reloads_them() {
    let repo = create_repo_with_landed_topic();
    repo.run_clone_git(&["repack", "-adq"]);
    repo.push_config("[watch]\npoll = '1h'");
    repo.push_topic("t");
    repo.set_role_script("todo", "await go; touch $ORCH_TOPIC.txt");
    let daemon = DaemonProcess::start(&repo);
    let maps_path = format!("/proc/{}/maps", daemon.pid());
    let has_mapped_packs = || fs::read_to_string(&maps_path).unwrap().contains("/objects/pack/");
    wait_until("a pack file to be mapped", has_mapped_packs);
    repo.send_signal("go");
    repo.wait_for_state("t", "done");
    wait_until("the pack files to be unmapped", || !has_mapped_packs());
    repo.push_topic("u");
    repo.wait_for_state("u", "done");
}

#[test]
fn never_follows_symlinks_during_removal() {
    let repo = TestRepo::new();
    repo.run_shell("mkdir ../real tracked; echo kept >../real/sentinel; touch tracked/sentinel; echo ignored >.gitignore");
    repo.push_config("[storage]\nworktrees = 0\ncaches = 0");
    let link_target = repo.resolve_path("real").display().to_string();
    let link_script = format!(
        "for link in ignored node_modules $CARGO_HOME/linked; do ln -sfn {link_target} $link; done\n"
    );
    repo.write_file("tests/links.sh", &link_script);
    repo.push_topic("first");
    repo.set_role_script("todo", &(link_script + "touch $ORCH_TOPIC.txt"));
    repo.run_watch_once().assert_exit_code(0);
    repo.run_shell(&format!("cd ~/.local/state/orch/*/verify/0/tree; rm -r tracked; ln -s {link_target} tracked; ln -s {link_target} stray"));
    repo.push_topic("second");
    repo.run_watch_once().assert_exit_code(0);
    run_cleanup(&repo).assert_exit_code(0);
    assert_eq!(glob_state_dir(&repo, "*/0/tree */caches"), "");
    assert_eq!(repo.run_shell("ls ../real; cat ../real/sentinel"), "sentinel\nkept\n");
}

#[test]
fn creates_24_worktrees_concurrently() {
    let repo = TestRepo::new();
    repo.push_config("[watch]\nagents = 24");
    let todos: Vec<_> =
        (0..24).map(|n| format!("{{id: n{n}, task: x, files: [n{n}.txt]}}")).collect();
    repo.push_topic_with_front_matter("t", &format!("todos: [{}]", todos.join(", ")));
    repo.set_role_script(
        "todo",
        r#"pwd >$ORCH_TODO.txt; for wait in $(seq 300); do [ $(grep -c ^todo "$NOTES/runs") = 24 ] && break; sleep 0.2; done"#,
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.run_shell("git pull -q; cat n* | sort -u | wc -l").trim(), "24");
}

#[test]
fn recreates_incomplete_or_deleted_worktree() {
    let repo = TestRepo::new();
    repo.write_file(".gitignore", "deps\n");
    repo.push_config("[workspace]\nsetup = 'touch deps'");
    repo.push_topic("first");
    repo.run_watch_once().assert_exit_code(0);
    repo.set_role_script("todo", "set -e; test -e deps; cp greeting.txt $ORCH_TOPIC.txt");
    let corruption_scripts = [
        "rm -r 0/tree",
        "rm -r 0",
        "rm 0/index 0/tree/greeting.txt; touch 0/index.lock",
        "echo torn >0/index",
    ];
    for (index, script) in corruption_scripts.iter().enumerate() {
        repo.run_shell(&format!("cd ~/.local/state/orch/*/agents; {script}"));
        repo.push_topic(&format!("t{index}"));
        repo.run_watch_once().assert_exit_code(0);
        assert_eq!(glob_state_dir(&repo, "agents/*/tree"), "agents/0/tree", "after `{script}`");
    }
    assert_eq!(repo.count_runs("synthesizer"), 0);
}

/// A 16 MiB tmpfs that is unmounted on drop.
struct TmpfsMount(PathBuf);

impl TmpfsMount {
    fn mount(directory: PathBuf) -> Self {
        fs::create_dir_all(&directory).unwrap();
        CommandOutput::from_command(
            Command::new("mount")
                .args(["-t", "tmpfs", "-o", "size=16m", "orch-test"])
                .arg(&directory),
        )
        .assert_exit_code(0);
        Self(directory)
    }

    fn fill_to_capacity(&self) {
        let error = fs::write(self.0.join("filler"), vec![1; 16 << 20]).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }

    fn remove_filler_file(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for TmpfsMount {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).status().ok();
    }
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn recovers_from_full_disk_without_corrupting_state() {
    for failing_stage in ["todo", "check"] {
        let repo = TestRepo::new();
        let disk = TmpfsMount::mount(repo.resolve_path("home/.local/state"));
        repo.push_config("[storage]\nmin_free = '1 MiB'");
        let notes_directory = repo.resolve_path("notes").display().to_string();
        let build_pause_script = |name| {
            format!(
                "touch {notes_directory}/{name}; until [ {name} != {failing_stage} -o -e {notes_directory}/full ]; do sleep 0.02; done"
            )
        };
        repo.write_file(
            "tests/build.sh",
            build_pause_script("check") + "; echo built >node_modules\n",
        );
        repo.push_topic("t");
        repo.set_role_script(
            "todo",
            &format!("echo try $TRY >t.txt; {}", build_pause_script("todo")),
        );
        let daemon = DaemonProcess::start(&repo);
        repo.wait_for_signal(failing_stage);
        disk.fill_to_capacity();
        repo.send_signal("full");
        daemon.wait_for_output("No space left");
        assert_ne!(repo.query_status("t")["state"], "done");
        repo.run_orch(&["log", "t"])
            .assert_exit_code(0)
            .assert_stdout_contains("todo work started");

        disk.remove_filler_file();
        repo.wait_for_state("t", "done");
        assert_eq!(repo.list_landed_milestones(), ["t 1"]);
        assert!(repo.read_events("t", "rejected").is_empty());
        let first_end_event = repo.read_events("t", "todo_ended").remove(0);
        let snapshot_path = format!("{}:t.txt", first_end_event["snapshot"].as_str().unwrap());
        assert_eq!(repo.run_clone_git(&["show", &snapshot_path]), "try 1");
        repo.run_clone_git(&["fsck"]);
    }
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn continues_cleanup_after_worktree_removal_fails() {
    let repo = create_repo_with_landed_topic();
    repo.push_config("[storage]\nworktrees = 0\ncaches = 0");
    let _blocking_mount = TmpfsMount::mount(repo.find_state_dir().join("readers/0/trash"));
    repo.run_shell("touch -t 200001010000 ~/.local/state/orch/*/readers/0/temp.json");
    run_cleanup(&repo).assert_stderr_contains("cannot empty");
    assert_eq!(glob_state_dir(&repo, "agents/0/tree verify/0/tree */caches"), "");
}
