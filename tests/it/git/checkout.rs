//! Tests that orch never modifies the user's checkout.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{CommandOutput, DaemonProcess, TestRepo, assert_contains, wait_until};

/// Returns the content and modification time of every file under `directory`, including `.git`.
fn snapshot_directory(directory: &Path) -> BTreeMap<PathBuf, (Vec<u8>, std::time::SystemTime)> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let path = entry.path();
        let metadata = entry.metadata().unwrap();
        if metadata.is_dir() {
            files.extend(snapshot_directory(&path));
        } else {
            files.insert(path.clone(), (fs::read(path).unwrap(), metadata.modified().unwrap()));
        }
    }
    files
}

#[test]
fn leaves_checkout_index_and_refs_unchanged() {
    let repo = TestRepo::new();
    repo.write_file(".gitignore", "local/\n");
    repo.push_topic("t");
    repo.run_shell("echo stashed >>greeting.txt; git stash -q; echo staged >>greeting.txt; git add .; echo unstaged >>greeting.txt");
    repo.run_shell("echo untracked >t.txt; mkdir local; echo ignored >local/file; touch check.sh");
    repo.set_role_script("todo", "echo hello there >greeting.txt; echo landed >t.txt; : >.gitignore; mkdir local; echo landed >local/file");
    let initial_snapshot = snapshot_directory(&repo.resolve_path("repo"));

    repo.run_watch_once().assert_exit_code(0);
    for query in [&["status"][..], &["log", "t"], &["why", &repo.resolve_trunk()]] {
        repo.run_orch(query).assert_exit_code(0);
    }
    repo.set_role_script("todo", "true");
    repo.run_orch(&["doctor"]).assert_exit_code(0);
    assert!(snapshot_directory(&repo.resolve_path("repo")) == initial_snapshot);
    assert_eq!(repo.read_trunk_file("local/file").unwrap(), "landed\n");
}

#[test]
fn never_updates_checked_out_branch() {
    let repo = TestRepo::without_remote();
    repo.run_git(&["config", "receive.denyCurrentBranch", "ignore"]);
    repo.push_topic("t");
    let head = repo.run_git(&["rev-parse", "HEAD"]);
    repo.run_git(&["worktree", "add", "--quiet", "-b", "orch/main", "../look"]);
    repo.run_watch_once().assert_exit_code(1);
    repo.assert_state("t", "blocked", "checked out");
    assert_eq!(repo.run_git(&["rev-parse", "main", "orch/main"]), format!("{head}\n{head}"));

    repo.run_git(&["worktree", "remove", "../look"]);
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.run_git(&["rev-parse", "main"]), head);
    repo.run_orch(&["status"])
        .assert_stdout_contains("your checkout is behind orch/main")
        .assert_stdout_contains("git merge orch/main");
}

#[test]
fn preserves_head_moved_by_user_during_run() {
    let git_commands = [
        "git reset -q --hard HEAD~",
        "git switch -qc elsewhere HEAD~",
        "GIT_SEQUENCE_EDITOR='sed -i s/pick/edit/' git rebase -qi HEAD~",
    ];
    for git_command in git_commands {
        let repo = TestRepo::new();
        repo.push_topic("t");
        repo.set_role_script("todo", "signal working; await moved; touch t.txt");
        let _daemon = DaemonProcess::start(&repo);
        repo.wait_for_signal("working");
        repo.run_shell(git_command);
        let initial_snapshot = snapshot_directory(&repo.resolve_path("repo"));
        repo.send_signal("moved");
        repo.wait_for_state("t", "done");
        assert!(
            snapshot_directory(&repo.resolve_path("repo")) == initial_snapshot,
            "{git_command}"
        );
    }
}

#[test]
fn keeps_local_trunk_when_user_switches_branch() {
    let repo = TestRepo::without_remote();
    repo.push_topic("t");
    repo.set_role_script("todo", "signal working; await moved; touch t.txt");
    let _daemon = DaemonProcess::start(&repo);
    repo.wait_for_signal("working");
    repo.run_git(&["switch", "-qc", "elsewhere"]);
    repo.send_signal("moved");
    wait_until("the branch orch/main to be created", || {
        repo.run_git(&["branch"]).contains("orch/main")
    });
    assert_eq!(repo.run_git(&["branch"]), "* elsewhere\n  main\n  orch/main");
}

#[test]
fn denies_agent_access_to_user_checkout() {
    let repo = TestRepo::new();
    // Worst case: the state directory is inside another git repository.
    repo.run_git(&["init", "--quiet", "../home"]);
    repo.push_topic("t");
    let checkout = repo.resolve_path("repo").display().to_string();
    repo.set_role_script(
        "todo",
        &format!(
            r#"
        gate Write '{{"file_path":"{checkout}/x","content":""}}' >"$NOTES/gate"
        (cd {checkout} && echo bye >greeting.txt) 2>"$NOTES/write"
        rm -rf .git; git rev-parse --show-toplevel >"$NOTES/top" 2>&1
        touch t.txt"#
        ),
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_contains(repo.read_note("gate"), r#""deny""#);
    assert_contains(repo.read_note("write"), "Permission denied");
    assert_contains(repo.read_note("top"), "not a git repository");
    assert_eq!(repo.read_file("greeting.txt"), "hello\n");
    assert!(repo.read_trunk_file("t.txt").is_some());
}

#[test]
fn isolates_agent_git_state_without_sandbox() {
    let repo = TestRepo::new();
    repo.push_config("[workspace]\nsandbox = false");
    repo.push_topic_with_front_matter("t", "todos: [{id: a, task: x}, {id: b, task: y}]");
    repo.run_shell("git branch precious; echo mine >>greeting.txt; git stash -q");
    let script = r#"
        git stash pop; git branch -D precious; git config user.name Mallory
        git config core.fsmonitor "touch $NOTES/ran-by-orch"
        touch $ORCH_TODO.txt; echo $ORCH_TODO >>greeting.txt; git -c core.fsmonitor= stash; rm -f $NOTES/ran-by-orch"#;
    repo.set_role_script("todo", script);
    let initial_snapshot = snapshot_directory(&repo.resolve_path("repo"));
    repo.run_watch_once().assert_exit_code(0);
    assert!(snapshot_directory(&repo.resolve_path("repo")) == initial_snapshot);
    assert_eq!(
        repo.read_trunk_file("greeting.txt").unwrap(),
        "hello\n",
        "greeting.txt changed: an agent popped a stash from another worktree"
    );
    assert_eq!(repo.run_remote_git(&["log", "-1", "--format=%an"]), "Tester");
    assert!(!repo.resolve_note_path("ran-by-orch").exists());
}

#[test]
fn ignores_git_variables_inherited_from_hook() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    let initial_snapshot = snapshot_directory(&repo.resolve_path("repo"));
    let mut orch = repo.build_orch_command(&["watch", "--once"]);
    CommandOutput::from_command(
        orch.env("GIT_DIR", repo.resolve_path("repo/.git"))
            .env("GIT_INDEX_FILE", repo.resolve_path("repo/.git/index")),
    )
    .assert_exit_code(0);
    assert!(snapshot_directory(&repo.resolve_path("repo")) == initial_snapshot);
}

#[test]
fn uses_checkout_identity_but_ignores_hooks_and_autocrlf() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.run_shell("git config user.name 'At Work'; git config --global core.autocrlf true; git config --global core.hooksPath ~/hooks");
    repo.run_shell(
        "mkdir ~/hooks; printf '#!/bin/sh\nexit 1' >~/hooks/pre-push; chmod +x ~/hooks/pre-push",
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.run_remote_git(&["log", "-1", "--format=%an %cn"]), "At Work At Work");
}

#[test]
fn preserves_credential_helper_order_of_checkout() {
    let server = std::sync::Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap());
    let url = format!("http://{}/repo.git", server.server_addr());
    let responder = std::thread::spawn({
        let server = std::sync::Arc::clone(&server);
        move || {
            for request in server.incoming_requests() {
                let challenge: tiny_http::Header = "WWW-Authenticate: Basic".parse().unwrap();
                request.respond(tiny_http::Response::empty(401).with_header(challenge)).ok();
            }
        }
    });
    // `conditional` is a file that the global config includes first, for this checkout only.
    for (entries, expected_calls) in [
        ("global:a local: local:b local:a", "b a"),
        ("global:a local:b", "a b"),
        ("conditional:b global:a", "b a"),
    ] {
        let repo = TestRepo::new();
        repo.run_git(&["remote", "set-url", "origin", &url]);
        let condition = format!("includeIf.gitdir:{}/.path", repo.resolve_path("repo").display());
        repo.run_git(&["config", "--global", &condition, "conditional"]);
        for (scope, name) in entries.split(' ').filter_map(|entry| entry.split_once(':')) {
            let scope = match scope {
                "conditional" => "--file=../home/conditional".to_owned(),
                _ => format!("--{scope}"),
            };
            let helper = match name {
                "" => String::new(),
                _ => format!("!echo {name} >>{:?}; :", repo.resolve_note_path("calls")),
            };
            repo.run_git(&["config", &scope, "--add", "credential.helper", &helper]);
        }
        repo.run_orch(&["watch", "--once", "--branch", "main"]).assert_exit_code(2);
        assert_eq!(
            Vec::from_iter(repo.read_note("calls").lines()).join(" "),
            expected_calls,
            "{entries}"
        );
    }
    server.unblock();
    responder.join().unwrap();
}
