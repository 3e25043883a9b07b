//! Tests for worktrees: their setup and reuse, the files excluded from a change, and the files that
//! orch must not modify.

use std::fs;

use proptest::prelude::RngExt as _;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::{DaemonProcess, TestRepo, assert_contains, is_process_alive, wait_until};

#[test]
fn runs_setup_first_and_reruns_on_lockfile_change() {
    let repo = TestRepo::new();
    repo.write_file(".gitignore", ".env.test\ndeps/\n");
    repo.write_file(".env.test", "SECRET=1\n");
    repo.write_file("deps.lock", "1\n");
    repo.write_file(
        "tests/deps.sh",
        "grep -q SECRET .env.test && [ $(cat deps/version) = $(cat deps.lock) ]\n",
    );
    let setup = format!(
        "mkdir -p deps; cp deps.lock deps/version; cat deps.lock >>{}",
        repo.resolve_note_path("setups").display()
    );
    repo.push_config(&format!("[workspace]\ncopy = ['.env.test']\nsetup = '{setup}'"));
    repo.push_topic_with_front_matter(
        "t",
        "todos: [{id: a, task: x}, {id: b, task: y}, {id: c, task: z}]",
    );
    repo.set_role_script(
        "todo",
        "sh check.sh || exit; touch $ORCH_TODO.txt; [ $ORCH_TODO != b ] || echo 2 >deps.lock",
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(
        repo.read_note("setups"),
        "1\n2\n2\n",
        "setup must run for todo `a`, for todo `c` and for verification"
    );
    assert_eq!(repo.count_runs("synthesizer"), 0);
    let setup_events = repo.read_events("t", "setup_started");
    assert_eq!(Vec::from_iter(setup_events.iter().map(|event| &event["todo"])), ["a", "c"]);
}

#[test]
fn blocks_on_setup_failure_without_consuming_attempt() {
    let cases = [
        ("setup = 'echo registry is down; exit 1'", "exited with code 1 (registry is down)"),
        ("setup = 'touch litter'", "changed litter, which git does not ignore"),
        ("copy = ['.env.test']", "`.env.test` is not in the checkout"),
    ];
    for (workspace, reason) in cases {
        let repo = TestRepo::new();
        repo.push_config(&format!("[workspace]\n{workspace}"));
        repo.push_topic_with_front_matter("t", "todos: [{id: a, task: x}]");
        repo.assert_nothing_lands("blocked", reason);
        assert!(repo.list_runs().is_empty() && repo.read_events("t", "todo_ended").is_empty());
        repo.push_config("");
        repo.run_watch_once().assert_exit_code(0);
    }
}

#[test]
fn repairs_work_that_breaks_setup() {
    let repo = TestRepo::new();
    repo.write_file("app.src", "good\n");
    repo.push_config("[workspace]\nsetup = '! grep bad app.src'");
    repo.push_topic("t");
    repo.set_role_script("todo", "[ $TRY = 1 ] && echo bad >app.src || echo better >app.src");
    repo.run_watch_once().assert_exit_code(0);
    assert_contains(repo.read_prompt("repair"), "the setup command exited with code 1");
}

#[test]
fn never_lands_copied_generated_or_internal_files() {
    let repo = TestRepo::new();
    repo.write_file("Cargo.toml", "");
    repo.write_file("../home/.config/git/ignore", "*.swp");
    repo.push_config("[workspace]\ncopy = ['.env.test']");
    repo.push_topic("t");
    repo.write_file(".env.test", "SECRET=1\n");
    repo.set_role_script("todo", "echo '!.env.test' >.gitignore; git add -A; mkdir target node_modules; touch target/a node_modules/b a.swp");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(
        repo.run_remote_git(&["diff", "--name-only", "--no-renames", "HEAD~", "HEAD"]),
        ".gitignore\n.orch/topics/done/t.md\n.orch/topics/t.md"
    );
}

#[test]
fn rejects_and_saves_nested_repository() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script(
        "todo",
        "touch t.txt; [ $TRY = 2 ] || { git init -q vendor; echo kept >vendor/file; }",
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_contains(repo.read_prompt("synthesizer"), "created a nested git repository in vendor/");
    assert!(!repo.run_remote_git(&["ls-tree", "HEAD"]).contains("vendor"));
    assert_eq!(repo.run_shell("cat ~/.local/state/orch/*/rescued/*/*/vendor/file"), "kept\n");
}

#[test]
fn lands_file_type_and_mode_changes() {
    let repo = TestRepo::new();
    repo.run_shell("mkdir flat linked real; echo 1 >flat/a; echo 2 >file; echo 3 >linked/a; echo 3 >real/a; touch tool");
    repo.push_topic("t");
    repo.set_role_script("todo", "rm -r flat file linked; echo 1 >flat; mkdir file; echo 2 >file/a; ln -s real linked; chmod +x tool; mkfifo pipe");
    repo.run_watch_once().assert_exit_code(0);
    let listing = repo.run_remote_git(&[
        "ls-tree",
        "-r",
        "--format=%(objectmode) %(path)",
        "HEAD",
        "file",
        "flat",
        "linked",
        "pipe",
        "tool",
    ]);
    assert_eq!(listing, "100644 file/a\n100644 flat\n120000 linked\n100755 tool");
}

#[test]
fn prewarms_worktrees_during_planning() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    let plan = r#"{"milestones":[{"title":"Do it","todos":[{"id":"work","task":"Do it"}]}]}"#;
    repo.set_role_script("planner", &format!("await stocked; echo '{plan}'"));
    repo.run_orch(&["status"]);
    let daemon = DaemonProcess::start(&repo);
    wait_until("the verification worktree to be created", || {
        repo.find_state_dir().join("verify/0/tree/.git/index").exists()
    });
    assert!(repo.find_state_dir().join("agents/0/tree/greeting.txt").exists());
    repo.send_signal("stocked");
    repo.wait_for_state("t", "done");
    daemon.stop();
    let slots = repo.run_shell("cd ~/.local/state/orch/*; echo */[0-9]*/tree");
    assert_eq!(slots.trim(), "agents/0/tree readers/0/tree verify/0/tree");
}

#[test]
fn worktree_creation_blocks_neither_reuse_nor_shutdown() {
    let repo = TestRepo::new();
    let blocking_marker = repo.resolve_note_path("held");
    let entered_marker = repo.resolve_note_path("inside");
    let filter = format!(
        "while [ -e {} ]; do touch {}; sleep 0.05; done; cat",
        blocking_marker.display(),
        entered_marker.display()
    );
    repo.run_git(&["config", "filter.slow.smudge", &filter]);
    repo.write_file(".gitattributes", "slow.txt filter=slow\n");
    repo.write_file("slow.txt", "x");
    repo.push_topic("first");
    repo.run_watch_once().assert_exit_code(0);

    fs::write(&blocking_marker, "").unwrap();
    repo.set_role_script("planner", "await never");
    repo.push_topic("a");
    repo.push_topic("b");
    let daemon = DaemonProcess::start(&repo);
    wait_until("the checkout of a second worktree to start", || entered_marker.exists());
    wait_until("a planner to start in the existing worktree", || repo.count_runs("planner") == 2);
    assert_eq!(daemon.stop(), Some(0));
    fs::remove_file(blocking_marker).unwrap();
    assert!(!repo.find_state_dir().join("readers/2").exists());
}

#[test]
fn leaves_locked_and_foreign_worktrees_unmodified() {
    let repo = TestRepo::new();
    repo.push_topic("first");
    repo.run_watch_once().assert_exit_code(0);
    repo.run_git(&["worktree", "add", "--quiet", "--detach", "../theirs"]);
    fs::rename(repo.resolve_path("theirs"), repo.resolve_path("briefly-elsewhere")).unwrap();
    let agent_pool_directory = repo.find_state_dir().join("agents");
    let lock =
        orch::internals::FileLock::acquire_shared(&agent_pool_directory.join("0/processes.lock"))
            .unwrap();
    fs::create_dir_all(agent_pool_directory.join("1/tree")).unwrap();
    for slot in ["0", "1"] {
        fs::write(agent_pool_directory.join(slot).join("tree/in-use"), "").unwrap();
    }

    repo.push_topic("second");
    repo.run_watch_once().assert_exit_code(0);
    drop(lock);
    assert!(
        agent_pool_directory.join("0/tree/in-use").exists()
            && agent_pool_directory.join("1/tree/in-use").exists()
    );
    fs::rename(repo.resolve_path("briefly-elsewhere"), repo.resolve_path("theirs")).unwrap();
    assert_eq!(repo.run_git(&["-C", "../theirs", "status", "--porcelain"]), "");
}

#[test]
fn reports_and_keeps_worktree_when_reset_fails() {
    let repo = TestRepo::new();
    repo.push_topic("first");
    repo.run_watch_once().assert_exit_code(0);
    let slot = repo.find_state_dir().join("agents/0");
    fs::remove_file(slot.join("index")).unwrap();
    fs::create_dir(slot.join("index")).unwrap();
    repo.push_topic("second");
    repo.run_watch_once().assert_exit_code(0).assert_stderr_contains("cannot be reset");
    assert!(slot.join("tree/first.txt").exists());
}

#[test]
fn preserves_ignored_output_and_unchanged_file_mtimes() {
    let repo = TestRepo::new();
    repo.write_file(".gitignore", "build\n");
    repo.push_topic_with_front_matter("t", "todos: [{id: a, task: x}, {id: b, task: y}]");
    repo.set_role_script("todo", r#"echo $ORCH_TODO >>build; cp build "$NOTES"; ls -i --full-time greeting.txt >"$NOTES/$ORCH_TODO"; touch $ORCH_TODO.txt"#);
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.read_note("build"), "a\nb\n");
    assert_eq!(repo.read_note("a"), repo.read_note("b"));
}

#[test]
fn kills_detached_child_processes_after_run() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    let build_spawn_script = |name| {
        format!(
            "sleep 600 & echo $! >{0}-1; setsid sh -c 'sleep 600 & echo $! >{0}-2'\n",
            repo.resolve_note_path(name).display()
        )
    };
    repo.write_file("tests/server.sh", build_spawn_script("check"));
    repo.commit_and_push();
    repo.set_role_script("todo", &(build_spawn_script("agent") + "touch t.txt"));
    repo.run_watch_once().assert_exit_code(0);
    for pid in ["agent-1", "agent-2", "check-1", "check-2"] {
        assert!(!is_process_alive(&repo.read_note(pid)), "{pid}");
    }
}

#[test]
fn kills_signal_ignoring_agent_at_timeout() {
    let repo = TestRepo::new();
    repo.push_config("[agent.roles.todo]\ntimeout = '1s'");
    repo.push_topic("t");
    repo.set_role_script("todo", r#"echo $TRY >>t.txt; [ $TRY = 2 ] || { trap '' TERM INT; echo $$ >"$NOTES/pid"; while :; do sleep 1; done; }"#);
    repo.run_watch_once()
        .assert_exit_code(0)
        .assert_stdout_contains("todo work timed out after 1s");
    assert!(!is_process_alive(&repo.read_note("pid")));
}

#[test]
fn truncates_large_check_log_in_repair_prompt() {
    let repo = TestRepo::new();
    repo.write_file("tests/loud.sh", "[ -e bad ] || exit 0; echo first words; yes noise | head -c 5000000; printf '\\033[31mlast words\\033[0m\\n'; exit 1\n");
    repo.push_topic("t");
    repo.set_role_script("todo", "[ $TRY = 1 ] && touch bad || mv bad good");
    repo.run_watch_once().assert_exit_code(0);
    let prompt = repo.read_prompt("repair");
    assert!(
        prompt.len() < 40_000 && prompt.contains("first words") && prompt.contains("last words\n")
    );
}

#[test]
fn restores_externally_modified_idle_worktree() {
    let repo = TestRepo::new();
    repo.run_shell(
        "mkdir -p deep/er gone; echo 1 >deep/er/file; echo 2 >gone/file; echo 3 >deep/tool",
    );
    repo.push_topic("first");
    repo.run_watch_once().assert_exit_code(0);
    let modifications = [
        "touch -r deep/er/file ../time; echo 9 >deep/er/file; touch -r ../time deep/er/file",
        "rm -r gone",
        "chmod +x deep/tool",
        "mkdir -p deep/er/new/empty; touch deep/er/stray",
        "git init -q deep",
        "mv deep/er ../er; ln -s ../../er deep/er",
        "seq 100 | while read n; do touch deep/$n; done",
    ];
    let list_files = "find deep gone | sort; find deep -type f -perm -100; cat deep/er/file";
    repo.set_role_script(
        "todo",
        &format!(r#"({list_files}) >"$NOTES/seen"; touch $ORCH_TOPIC.txt"#),
    );
    for (index, script) in modifications.iter().enumerate() {
        repo.run_shell(&format!("cd ~/.local/state/orch/*/agents/0/tree; {script}"));
        repo.push_topic(&format!("t{index}"));
        repo.run_watch_once().assert_exit_code(0);
        assert_eq!(repo.read_note("seen"), repo.run_shell(list_files), "after `{script}`");
    }
}

#[test]
fn lands_edit_with_unchanged_size_and_mtime() {
    let repo = TestRepo::new();
    repo.write_file("value", "1\n");
    repo.push_topic("t");
    repo.set_role_script(
        "todo",
        "touch -r value $TMPDIR/time; echo 2 >value; touch -r $TMPDIR/time value",
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.read_trunk_file("value").unwrap(), "2\n");
}

/// Runs `script` both as a todo and in the checkout, and asserts that the landed tree equals the
/// tree that git stages.
#[track_caller]
fn assert_landed_tree_matches_git(repo: &TestRepo, script: &str) {
    repo.push_topic("t");
    repo.set_role_script("todo", script);
    repo.run_watch_once().assert_exit_code(0);
    repo.run_shell(&format!("{script}\ngit add --all; git fetch -q"));
    assert_eq!(
        repo.run_git(&["diff", "--cached", "--stat", "origin/main", "--", ":!.orch"]),
        "",
        "{script}"
    );
}

#[test]
fn matches_git_for_random_files_and_ignore_rules() {
    const RULES: [&str; 10] =
        ["a", "/a", "b/", "!a", "!b/", "*.o", "!b.o", "a/*", "**/b/a", "!.gitignore"];
    let mut rng = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut choose_random = |choices: &[&'static str]| choices[rng.random_range(0..choices.len())];
    for _ in 0..8 {
        let mut generate_script = |count: usize| {
            let generate_operation = |_| {
                let directory = [(); 2].map(|()| choose_random(&[".", "a", "b"])).join("/");
                let name = choose_random(&["a", "b", "b.o", "c"]);
                let rule = choose_random(&RULES);
                let operation = choose_random(&[
                    "rm -rf $name; echo $rule >$name",
                    "rm -rf $name; echo $rule >$name; chmod +x $name",
                    "rm -rf $name; ln -s nowhere $name",
                    "rm -rf $name",
                    "echo $rule >>.gitignore",
                ]);
                format!(
                    "(set -f; name={name} rule='{rule}'; mkdir -p {directory} && cd {directory} && {{ {operation}; }}) 2>/dev/null || true\n"
                )
            };
            (0..count).map(generate_operation).collect::<String>()
        };
        let repo = TestRepo::new();
        repo.run_shell(&(generate_script(12) + "git add --all --force"));
        assert_landed_tree_matches_git(&repo, &(generate_script(20) + "touch t.txt"));
    }
}

#[test]
fn matches_git_for_filters_eol_and_large_files() {
    let repo = TestRepo::new();
    repo.run_shell(
        r"git config filter.upper.smudge 'tr a-z A-Z'; git config filter.upper.clean 'tr A-Z a-z'
        mkdir -p in/deep; printf 'old\r\n' >in/legacy; git add in
        printf '* text=auto\n*.bat eol=crlf\n*.up filter=upper\n' >in/.gitattributes
        printf 'one\r\n' >in/deep/a.bat; echo ONE >in/a.up; head -c 17000000 /dev/zero >large",
    );
    repo.write_file(
        "tests/converted.sh",
        "grep -q ONE in/a.up && [ $(wc -c <in/deep/a.bat) -ge 5 ]\n",
    );
    assert_landed_tree_matches_git(
        &repo,
        r"set -e; sh tests/converted.sh; echo TWO >>in/a.up; echo more >>large
        for file in in/deep/a.bat in/legacy in/new plain; do printf 'two\r\n' >>$file; done",
    );
    assert_eq!(repo.read_trunk_file("in/a.up").unwrap(), "one\ntwo\n");
    assert_eq!(
        repo.run_shell("git show :in/deep/a.bat :in/legacy :in/new :plain"),
        "one\ntwo\nold\r\ntwo\r\ntwo\ntwo\r\n"
    );
}

#[test]
fn resets_worktree_and_git_state_between_todos() {
    let repo = TestRepo::new();
    repo.run_shell("mkdir -p old/deep; touch old/deep/file");
    repo.push_topic_with_front_matter("t", "todos: [{id: a, task: x}, {id: b, task: y}]");
    repo.set_role_script("todo", r#"if [ $ORCH_TODO = a ]; then
            rm old/deep/file; mkdir -p new/empty; touch new/file; mkfifo new/pipe; git branch mine; git config my.key 1
        else (find old new; git status --short; git for-each-ref; git config my.key) >"$NOTES/seen" 2>/dev/null; touch b.txt; fi"#);
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.read_note("seen"), "new\nnew/file\n");
}

#[test]
fn preserves_unreadable_directory_and_omits_invalid_git_paths() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script(
        "todo",
        r"mkdir new; touch new/file new/.git 'a\.git' '.git\b' 'a\b'; chmod 600 tests new",
    );
    repo.run_watch_once().assert_exit_code(0);
    let changed_paths =
        repo.run_remote_git(&["show", "--format=", "--name-status", "-z", "--", ":!.orch"]);
    assert_eq!(changed_paths, "A\0a\\b\0A\0new/file\0");
}

#[test]
fn refetches_after_missing_object_or_empty_ref() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.run_shell("git repack -qad; mv .git/objects/pack/*.pack ../all.pack; rm -f .git/objects/pack/*; git unpack-objects -q <../all.pack
              rm -f .git/objects/$(git rev-parse HEAD:greeting.txt | sed 's|..|&/|')");
    repo.run_watch_once().assert_exit_code(0);
    repo.run_shell(&format!(
        "for ref in $(find {:?} -name tip); do : >$ref; done",
        repo.find_state_dir().join("clone.git/refs")
    ));
    assert_eq!(repo.query_status("t")["state"], "done");
}

#[test]
fn ignores_coverage_artifacts_from_test_run() {
    let repo = TestRepo::new();
    repo.write_file("package.json", "{}");
    repo.write_file(
        "tests/cover.sh",
        "mkdir -p coverage .nyc_output; touch coverage/lcov.info .nyc_output/1.json .coverage\n",
    );
    repo.push_topic("t");
    repo.set_role_script("todo", "sh tests/cover.sh; touch t.txt");
    repo.run_watch_once().assert_exit_code(0);
    let changed_paths =
        repo.run_remote_git(&["diff", "--name-only", "HEAD~", "HEAD", "--", ":!.orch"]);
    assert_eq!(changed_paths, "t.txt");
}

#[test]
fn reruns_setup_when_any_requirements_file_changes() {
    for requirements_path in ["requirements/tests.txt", "test-requirements.txt"] {
        let repo = TestRepo::new();
        repo.write_file(requirements_path, "old\n");
        repo.write_file(".gitignore", "installed\n");
        repo.write_file(
            "tests/installed.sh",
            format!("[ $(cat {requirements_path}) = $(cat installed) ]\n"),
        );
        repo.push_config(&format!("[workspace]\nsetup = 'cp {requirements_path} installed'"));
        repo.push_topic("first");
        repo.run_watch_once().assert_exit_code(0);
        repo.push_topic("t");
        repo.set_role_script("todo", &format!("echo new >{requirements_path}"));
        repo.run_watch_once().assert_exit_code(0);
    }
}
