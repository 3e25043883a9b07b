//! Tests for the commits and pushes that the installed git hooks accept and reject.

use std::os::unix::process::CommandExt as _;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::cli::check::{add_generator, init_repo_with_rule, write_policy};
use crate::support::{CommandOutput, DaemonProcess, TestEnv, TestRepo, wait_until};

/// Runs `script` in the checkout without asserting its exit code.
pub fn try_run_shell(env: &TestEnv, script: &str) -> CommandOutput {
    CommandOutput::from_command(env.build_command("sh").args(["-ec", script]))
}

#[track_caller]
pub fn assert_rejected(env: &TestEnv, script: &str) -> CommandOutput {
    try_run_shell(env, script).assert_exit_code(1).assert_stderr_contains("Stay calm.")
}

pub fn write_script(env: &TestEnv, path: &str, body: &str) {
    env.write_file(path, format!("#!/bin/sh\n{body}\n"));
    env.run_shell(&format!("chmod +x {path}"));
}

fn init_repo_with_hooks(env: TestEnv) -> TestEnv {
    let env = init_repo_with_rule(env);
    env.add_remote();
    env.run_orch(&["hooks", "install"]).assert_exit_code(0);
    env
}

/// Creates a repository with the pre-receive hook installed in the remote and no hooks in the
/// checkout.
fn init_repo_with_server_hook(env: TestEnv) -> TestEnv {
    let env = init_repo_with_rule(env);
    env.add_remote();
    env.run_orch(&["-C", "../origin.git", "hooks", "install"])
        .assert_exit_code(0)
        .assert_stdout_contains("pre-receive installed");
    env
}

#[test]
fn isolates_generator_from_repository_in_linked_worktree() {
    let env = init_repo_with_hooks(TestEnv::new());
    // With the sandbox disabled, only the cleared git variables isolate the generator from the
    // repository.
    env.write_file(".orch/config.toml", "[workspace]\nsandbox = false\n");
    let environment_path = env.resolve_path("notes/environment");
    add_generator(
        &env,
        &format!(
            "env >{environment_path:?}; (cd $TMPDIR; git init -q --bare; git read-tree --empty)"
        ),
    );
    env.run_shell(
        "git worktree add -q ../linked; cd ../linked; echo '# note' >>units; git add units",
    );
    let state_script = "cat .git/config; git -C ../linked ls-files --stage";
    let initial_state = env.run_shell(state_script);

    env.run_shell("cd ../linked; git commit -qm note");
    assert_eq!(env.run_shell(state_script), initial_state);
    let environment = std::fs::read_to_string(environment_path).unwrap();
    assert!(!environment.contains("GIT_DIR") && !environment.contains("GIT_INDEX_FILE"));
    assert_rejected(&env, "cd ../linked; echo 'no!' >a.txt; git commit -qam no");
}

#[test]
fn checks_committed_content_for_every_commit_mode() {
    let env = TestEnv::new();
    write_policy(&env);
    env.run_orch(&["hooks", "install"]).assert_exit_code(0);
    assert_rejected(&env, "echo 'no!' >a.txt; echo b >b.txt; git add -A; git commit -qm first");
    env.run_shell("echo a >a.txt; git commit -qam first");

    env.run_shell("echo 'no!' >a.txt");
    assert_rejected(&env, "git commit -qam all");
    assert_rejected(&env, "git commit -qm path a.txt");
    env.run_shell("echo more >>b.txt; git add b.txt; git commit -qm 'only what is staged'");

    env.run_shell("git add a.txt; echo fixed >a.txt");
    assert_rejected(&env, "git commit -qm plain");
    assert_rejected(&env, "git commit -q --amend --no-edit");
    env.run_shell("echo more >>b.txt; git commit -qm 'another path' b.txt; git commit -qam fixed");
}

#[test]
fn runs_generator_on_staged_tree_and_survives_kill() {
    let env = init_repo_with_hooks(TestEnv::new());
    let notes = env.resolve_path("notes");
    env.write_file(".orch/config.toml", format!("[workspace]\nwritable = [{notes:?}]\n"));
    add_generator(&env, &format!("cd {notes:?}; cp $OLDPWD/units part; mv part seen; sleep 600"));
    env.run_shell("echo staged >units; git add units; echo unstaged >units; echo new >untracked");
    let state_script =
        "git ls-files --stage; git status --porcelain; git stash list; cat units untracked";
    let initial_state = env.run_shell(state_script);

    let mut git = env.build_command("git");
    let mut git =
        git.args(["commit", "-qm", "x"]).process_group(0).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the generator to start", || notes.join("seen").exists());
    assert_eq!(env.run_shell(state_script), initial_state);
    kill_process_group(Pid::from_child(&git), Signal::KILL).unwrap();
    git.wait().unwrap();

    assert_eq!(env.read_file("../notes/seen"), "staged\n");
    assert_eq!(env.run_shell(state_script), initial_state);
    env.run_shell(
        "sed -i 1d gen.sh; echo staged >units; rm -r out; sh gen.sh; git add -A; git commit -qm x",
    );
}

#[test]
fn checks_each_pushed_commit_regardless_of_checkout() {
    let env = init_repo_with_hooks(TestEnv::new());
    env.run_shell(
        "git checkout -qb good; git commit -q --allow-empty -m good; git tag -am v1 v1
        git checkout -qb bad; echo 'no!' >a.txt; git commit -qnam bad; git tag -am v2 v2
        echo fixed >a.txt; git commit -qam fixed; git checkout -q main
        git tag blob $(git rev-parse HEAD:a.txt)",
    );
    let violating_commit = env.run_git(&["rev-parse", "--short=7", "bad~"]);

    assert_rejected(&env, "git push -q origin good bad")
        .assert_stderr_contains(&format!("in commit {violating_commit}"));
    assert_rejected(&env, "git push -q origin v2");
    assert_rejected(&env, "git push -q origin bad:main bad:other")
        .assert_stderr_contains("1 violation");
    env.run_shell("git push -q origin good v1 blob; git push -q origin good");
    env.run_shell(
        "git push -q --no-verify origin bad; git checkout -q bad
        git commit -q --allow-empty -m later; git push -q origin bad; git push -q origin :bad :v1",
    );
    env.run_orch(&["-C", ".", "hook", "pre-push", "origin", "url"]).assert_exit_code(0);
}

#[test]
fn chains_existing_hook_with_same_input_and_status() {
    let env = init_repo_with_rule(TestEnv::new());
    env.add_remote();
    write_script(
        &env,
        ".git/hooks/pre-push",
        "{ echo $1; cat; } >../notes/input; [ ! -e ../notes/veto ]",
    );
    env.run_shell("git branch one; git branch two; git push -q --dry-run origin one two");
    let input = env.read_file("../notes/input");

    env.run_orch(&["hooks", "install"]).assert_exit_code(0);
    env.run_shell("rm ../notes/input; git push -q origin one two");
    assert_eq!(env.read_file("../notes/input"), input);
    env.run_shell("git push -q origin one");
    assert_eq!(env.read_file("../notes/input"), "origin\n");

    assert_rejected(&env, "echo 'no!' >a.txt; git commit -qnam bad; git push -q");
    try_run_shell(&env, "touch ../notes/veto; git push -q origin :one").assert_exit_code(1);
}

#[test]
fn lands_milestone_with_all_hooks_installed() {
    for repo in [TestRepo::new(), TestRepo::without_remote()] {
        repo.run_orch(&["hooks", "install"]).assert_exit_code(0);
        if repo.resolve_path("origin.git").exists() {
            repo.run_orch(&["-C", "../origin.git", "hooks", "install"]).assert_exit_code(0);
        }
        repo.push_topic("t");
        repo.run_watch_once().assert_exit_code(0);
        assert_eq!(repo.query_status("t")["state"], "done");
        assert_eq!(repo.count_runs("todo"), 1);
    }
}

#[test]
fn wakes_daemon_on_trunk_push_or_commit() {
    for repo in [TestRepo::new(), TestRepo::without_remote()] {
        repo.push_config("[watch]\npoll = '1h'");
        repo.run_orch(&["hooks", "install"]).assert_exit_code(0);
        let daemon = DaemonProcess::start(&repo);
        // The second topic is pushed after the daemon's initial fetch, so only the hook can trigger
        // it.
        for (run_count, topic) in [(1, "first"), (2, "second")] {
            repo.push_topic(topic);
            wait_until("the judge to run", || repo.count_runs("judge") == run_count);
            repo.wait_for_state(topic, "done");
        }
        daemon.stop();
    }
}

#[test]
fn wakeup_hook_neither_blocks_nor_fails_git() {
    let env = init_repo_with_rule(TestEnv::new());
    env.run_shell("git config core.hooksPath .githooks; mkfifo ../notes/release");
    env.run_orch(&["hooks", "install"]).assert_exit_code(0);
    write_script(&env, "../bin/orch", "echo noise; cat ../notes/release; exit 1");
    assert_eq!(
        try_run_shell(&env, "git update-ref refs/heads/other HEAD")
            .assert_exit_code(0)
            .to_combined_text(),
        ""
    );
    // This write to the FIFO blocks unless the mock `orch` is still reading it.
    env.run_shell("echo >../notes/release");
}

#[test]
fn checks_only_lines_introduced_by_merge_commit() {
    let env = init_repo_with_hooks(TestEnv::new());
    env.run_shell(
        "git checkout -qb side; printf 'old!\\nside\\n' >a.txt; echo 'old!' >b.txt
        git add -A; git commit -qnm side; git push -q --no-verify origin side
        git checkout -q main; echo main >a.txt; git commit -qam main; ! git merge -q side",
    );
    env.run_orch(&["check", "--staged"])
        .assert_exit_code(2)
        .assert_stderr_contains("a.txt has an unresolved conflict");
    try_run_shell(&env, "git commit -qam markers")
        .assert_exit_code(1)
        .assert_stderr_contains("conflict-marker");
    assert_rejected(&env, "printf 'old!\\nnew!\\n' >a.txt; git commit -qam merge")
        .assert_stderr_contains("1 violation");
    env.run_shell("printf 'old!\\nboth\\n' >a.txt; git commit -qam merge; git push -q");
}

#[test]
fn skips_branch_without_policy() {
    let env = init_repo_with_hooks(TestEnv::new());
    env.run_shell(
        "git checkout -q --orphan pages; git rm -rfq .; echo 'yes!' >a.txt; git add -A
        git commit -qm pages; git push -q origin pages
        git commit -q --allow-empty -m more; echo 'yes!' >b.txt; git add -A; git commit -qm more
        git checkout -q main; git push -q origin pages",
    );
    assert_eq!(env.run_remote_git(&["show", "pages:b.txt"]), "yes!");
}

#[test]
fn supports_sha256_and_reftable_in_all_hooks() {
    for option in ["--object-format=sha256", "--ref-format=reftable"] {
        let env = init_repo_with_rule(TestEnv::with_init_options(&[option]));
        add_generator(&env, "");
        env.run_shell(&format!(
            "git init -q --bare {option} ../origin.git; git remote add origin ../origin.git"
        ));
        env.run_orch(&["hooks", "install"]).assert_exit_code(0);
        env.run_orch(&["-C", "../origin.git", "hooks", "install"]).assert_exit_code(0);
        env.run_shell(
            "git push -qu origin main; echo '# note' >>units; git commit -qam note; git push -q",
        );

        assert_rejected(&env, "echo 'no!' >a.txt; git commit -qam no");
        env.run_orch(&["check"]).assert_exit_code(1);
        assert_rejected(&env, "git commit -qnam no; git push -q");
        assert_rejected(&env, "git push -q --no-verify")
            .assert_stderr_contains("pre-receive hook declined");
    }
}

#[test]
fn server_applies_policy_from_before_push() {
    let env = init_repo_with_server_hook(TestEnv::new());
    env.run_shell(
        "git rm -rq .orch; git commit -qm 'No rules'; echo 'no!' >a.txt; git commit -qam no",
    );
    assert_rejected(&env, "git push -q");
    assert_rejected(&env, "git push -q origin HEAD:refs/heads/new");
    // A branch may weaken its own rules, but violations committed under them are still rejected on
    // main.
    env.run_shell(
        "git reset -q --hard origin/main; git rm -rq .orch/rules; git commit -qm lax
        echo 'no!' >a.txt; git commit -qam no
        git push -q origin HEAD~:refs/heads/lax; git push -q origin HEAD:lax",
    );
    assert_rejected(&env, "git push -q");
    env.run_shell("git push -q origin :lax");
}

#[test]
fn server_rejects_invalid_policy_and_accepts_fix() {
    let env = init_repo_with_server_hook(TestEnv::new());
    env.run_shell("echo '[[oops' >.orch/rules/calm.toml; git commit -qam broken");
    try_run_shell(&env, "git push -q").assert_exit_code(1).assert_stderr_contains("valid-policy");

    env.run_remote_git(&["fetch", "-q", "../repo", "main:main"]);
    env.run_shell("git revert --no-edit HEAD; echo more >a.txt; git commit -qam more");
    try_run_shell(&env, "git push -q")
        .assert_exit_code(1)
        .assert_stderr_contains("fixes the policy and changes nothing else");
    env.run_shell("git push -q origin HEAD~:main; git push -q");
}

#[test]
fn server_always_runs_generators_in_sandbox() {
    let env = init_repo_with_server_hook(TestEnv::new());
    let notes = env.resolve_path("notes");
    env.write_file(
        ".orch/config.toml",
        format!("[workspace]\nsandbox = false\nwritable = [{notes:?}]\n"),
    );
    add_generator(&env, &format!("touch {notes:?}/escaped"));
    env.run_shell("git push -q; echo '# note' >>units; git commit -qam note; git push -q");
    let stale_push = try_run_shell(&env, "echo archer >>units; git commit -qam stale; git push -q");
    stale_push.assert_exit_code(1).assert_stderr_contains("out/archer");
    assert!(!notes.join("escaped").exists());
    assert!(!env.resolve_path("home/.local").exists());
}

#[test]
fn ignores_replace_refs() {
    let env = init_repo_with_server_hook(TestEnv::new());
    env.run_shell(
        "echo 'no!' >a.txt; git commit -qam no; git commit -q --allow-empty -m tip
        git replace HEAD:a.txt $(echo calm | git hash-object -w --stdin)
        git replace HEAD $(git commit-tree -p HEAD~2 -m decoy HEAD~2^{tree})
        git push -q origin 'refs/replace/*:refs/replace/*'",
    );
    assert_rejected(&env, "git push -q origin main")
        .assert_stderr_contains("pre-receive hook declined");

    env.run_orch(&["hooks", "install"]).assert_exit_code(0);
    for setting in ["true", "false"] {
        env.run_git(&["config", "core.useReplaceRefs", setting]);
        env.run_orch(&["check", "origin/main..HEAD"]).assert_exit_code(1);
        let push = assert_rejected(&env, "git push -q origin main");
        assert!(!push.to_combined_text().contains("pre-receive"));
    }
}

#[test]
fn checks_push_from_checkout_without_policy() {
    let env = init_repo_with_hooks(TestEnv::new());
    env.run_shell(
        "echo 'no!' >a.txt; git commit -qnam no
        git checkout -qb dropped; git rm -rq .orch; git commit -qm dropped
        git checkout -q --orphan pages; git rm -rfq .; git commit -q --allow-empty -m pages",
    );
    assert_rejected(&env, "git push -q origin main");
    assert_rejected(&env, "git push -q origin dropped");

    env.run_shell("sed -i 's|^orch=.*|orch=/moved|' .git/hooks/pre-push; git push -q origin pages");
    try_run_shell(&env, "git push -q origin main")
        .assert_exit_code(1)
        .assert_stderr_contains("cannot find orch");
}

#[test]
fn server_resolves_default_branch_when_head_dangles() {
    for name in ["main", "develop"] {
        let env = init_repo_with_server_hook(TestEnv::new());
        env.run_remote_git(&["branch", "-M", "main", name]);
        env.run_remote_git(&["symbolic-ref", "HEAD", "refs/heads/master"]);
        let status = env.run_orch(&["-C", "../origin.git", "hooks", "status"]);
        status
            .assert_exit_code(0)
            .assert_stdout_contains(&format!("refs/heads/{name} is used as the default branch"));
        assert_rejected(&env, "echo 'no!' >a.txt; git commit -qam no; git push -q origin HEAD:new");

        env.run_shell("git reset -q --hard HEAD~; git rm -rq .orch; git commit -qm drop");
        for refspec in [format!("HEAD:{name}"), format!(":{name}"), "HEAD:master".to_owned()] {
            try_run_shell(&env, &format!("git push -q origin {refspec}"))
                .assert_exit_code(1)
                .assert_stderr_contains("keep-policy");
        }
    }
}

#[test]
fn server_falls_back_to_default_branch_policy() {
    let env = init_repo_with_server_hook(TestEnv::new());
    env.run_shell("git rm -rq .orch; git commit -qm drop; git push -q origin HEAD:bare");
    try_run_shell(&env, "git push -q origin main")
        .assert_exit_code(1)
        .assert_stderr_contains("keep-policy");
    assert_rejected(&env, "echo 'no!' >a.txt; git commit -qam no; git push -q origin HEAD:bare");
}

#[test]
fn server_reports_missing_policy() {
    let env = init_repo_with_rule(TestEnv::new());
    env.run_shell("git init -q --bare ../origin.git");
    let run_hooks_command =
        |action| env.run_orch(&["-C", "../origin.git", "hooks", action]).assert_exit_code(0);
    run_hooks_command("install").assert_stdout_contains("no policy to enforce");
    env.run_shell("git push -q ../origin.git main");
    assert!(!run_hooks_command("status").to_combined_text().contains("no policy"));
}

#[test]
fn push_hooks_exit_2_when_git_fails() {
    let env = init_repo_with_rule(TestEnv::new());
    let old_commit = env.run_git(&["rev-parse", "HEAD"]);
    env.write_file("a.txt", "no!\n");
    env.commit_all();
    let new_commit = env.run_git(&["rev-parse", "HEAD"]);
    env.run_git(&["reset", "--soft", &old_commit]);
    let run_hook = |hook: &str, new_commit: &str| {
        let input = match hook {
            "pre-push" => format!("refs/heads/main {new_commit} refs/heads/main {old_commit}\n"),
            _ => format!("{old_commit} {new_commit} refs/heads/main\n"),
        };
        CommandOutput::from_command_with_stdin(&mut env.build_orch_command(&["hook", hook]), input)
    };
    for hook in ["pre-push", "pre-receive"] {
        run_hook(hook, &new_commit).assert_exit_code(1);
        run_hook(hook, &"1".repeat(40))
            .assert_exit_code(2)
            .assert_stderr_contains("cannot read the pushed object 1111");
    }

    let wrapper = env.resolve_path("bin/git");
    let real_git = wrapper.canonicalize().unwrap();
    for (hook, subcommand, failure_command) in [
        ("pre-push", "rev-parse", "exit 128"),
        ("pre-push", "rev-parse", "kill -9 $$"),
        ("pre-receive", "rev-parse", "exit 128"),
        ("pre-receive", "symbolic-ref", "exit 128"),
    ] {
        let script = format!(
            "#!/bin/sh\n[ \"$3\" != {subcommand} ] || {failure_command}\nexec {real_git:?} \"$@\"\n"
        );
        std::fs::remove_file(&wrapper).unwrap();
        orch::internals::write_executable(&wrapper, &script).unwrap();
        run_hook(hook, &new_commit)
            .assert_exit_code(2)
            .assert_stderr_contains(&format!("git {subcommand} failed"));
    }
}
