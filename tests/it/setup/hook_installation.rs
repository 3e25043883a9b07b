//! Tests for `orch hooks`.

use serde_json::{Value, json};

use crate::cli::check::init_repo_with_rule;
use crate::policy::git_hooks::{assert_rejected, try_run_shell, write_script};
use crate::support::{CommandOutput, TestEnv};

const VIOLATING_COMMIT: &str = "echo 'no!' >a.txt; git commit -qam no";

pub fn add_orch_to_path(env: &TestEnv) {
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_orch"), env.resolve_path("bin/orch")).unwrap();
}

#[test]
fn chains_existing_hook_once_and_restores_on_uninstall() {
    // The hook dispatches on `$0`. It is installed as a regular file or as a relative symlink.
    let body = r#". "$(dirname "$0")/helper.sh"; note "$(basename "$0")""#;
    for install_command in [
        "cp ../notes/hook .git/hooks/pre-commit",
        "ln -s ../../../notes/hook .git/hooks/pre-commit",
    ] {
        let env = init_repo_with_rule(TestEnv::new());
        write_script(&env, "../notes/hook", body);
        env.write_file(".git/hooks/helper.sh", "note() { echo $1 >>../notes/runs; }\n");
        env.run_shell(install_command);
        let state_script = "ls -l --full-time .git/hooks; ls -d .git/hooks*; cat .git/hooks/pre-commit .git/config";
        let initial_state = env.run_shell(state_script);

        env.run_orch(&["hooks", "status"])
            .assert_exit_code(1)
            .assert_stdout_contains("pre-commit not installed");
        env.run_orch(&["hooks", "install"]).assert_exit_code(0);
        env.run_orch(&["hooks", "install"]).assert_exit_code(0);
        env.run_orch(&["hooks", "status"]).assert_exit_code(0);
        env.commit_all();
        assert_eq!(env.read_file("../notes/runs"), "pre-commit\n");
        assert_rejected(&env, VIOLATING_COMMIT);

        env.run_orch(&["hooks", "uninstall"]).assert_exit_code(0);
        env.run_orch(&["hooks", "uninstall"]).assert_exit_code(0);
        assert_eq!(env.run_shell(state_script), initial_state);
    }
}

#[test]
fn never_overwrites_backed_up_hook() {
    let env = init_repo_with_rule(TestEnv::new());
    write_script(&env, ".git/hooks/pre-commit", "echo first");
    env.run_orch(&["hooks", "install"]).assert_exit_code(0);
    write_script(&env, ".git/hooks/pre-commit", "echo second");
    env.run_orch(&["hooks", "install"])
        .assert_exit_code(2)
        .assert_stderr_contains("has replaced orch's hook");
    assert_eq!(
        env.run_shell(".git/hooks.before-orch/pre-commit; .git/hooks/pre-commit"),
        "first\nsecond\n"
    );
}

#[test]
fn refuses_to_modify_shared_hooks_directory() {
    let env = init_repo_with_rule(TestEnv::new());
    env.run_orch(&["hooks", "install"]).assert_exit_code(0);
    env.run_shell("mkdir ~/hooks; git config --global core.hooksPath ~/hooks");
    let state_script = "ls -A ~ ~/hooks; cat ~/.gitconfig .git/config";
    let initial_state = env.run_shell(state_script);
    env.run_orch(&["hooks", "status"])
        .assert_exit_code(1)
        .assert_stdout_contains("will not run: core.hooksPath is set to");
    env.run_orch(&["hooks", "install"])
        .assert_exit_code(2)
        .assert_stderr_contains("outside this repository");
    assert_eq!(env.run_shell(state_script), initial_state);
}

#[test]
fn reports_inactive_hooks() {
    let env = init_repo_with_rule(TestEnv::new());
    env.run_shell("git config core.hooksPath .githooks; git worktree add -q ../linked");
    env.run_orch(&["hooks", "install"])
        .assert_exit_code(0)
        .assert_stdout_contains("`orch` is not on PATH");
    add_orch_to_path(&env);
    let status = env.run_orch(&["hooks", "status"]).assert_exit_code(0);
    status
        .assert_stdout_contains("No hook will run in the worktree")
        .assert_stdout_contains("Git skips pre-commit in a merge");
    assert_rejected(&env, VIOLATING_COMMIT);

    env.run_shell("chmod -x .githooks/pre-push");
    let status = env.run_orch(&["hooks", "status", "--json"]).assert_exit_code(1).parse_json();
    assert_eq!(
        (&status["hooks"][1]["hook"], &status["hooks"][1]["state"]),
        (&json!("pre-push"), &json!("inactive"))
    );
}

#[test]
fn rejects_cherry_picked_violation_at_push() {
    let env = init_repo_with_rule(TestEnv::new());
    env.add_remote();
    env.run_shell(&format!("git checkout -qb side; {VIOLATING_COMMIT}; git checkout -q main"));
    env.run_orch(&["hooks", "install"]).assert_exit_code(0);
    env.run_shell("git cherry-pick side");
    assert_rejected(&env, "git push -q");
}

#[test]
fn missing_binary_blocks_commits_only_with_policy() {
    let env = init_repo_with_rule(TestEnv::new());
    env.run_shell("git config core.hooksPath .githooks");
    env.run_orch(&["hooks", "install"]).assert_exit_code(0);
    try_run_shell(&env, "git commit -q --allow-empty -m x")
        .assert_exit_code(1)
        .assert_stderr_contains("cannot find orch");
    env.run_shell("git rm -rq .orch; git commit -qm x");
}

/// Creates a repository with `HOOKS` committed in `.githooks`, each of which runs `body`.
fn init_repo_with_tracked_hooks(body: &str) -> TestEnv {
    let env = init_repo_with_rule(TestEnv::new());
    for hook in HOOKS {
        write_script(&env, &format!(".githooks/{hook}"), body);
    }
    env.commit_all();
    env.add_remote();
    env.run_shell("git config core.hooksPath .githooks");
    env
}

const HOOKS: [&str; 3] = ["pre-commit", "pre-push", "reference-transaction"];

#[test]
fn extends_tracked_hook_without_requiring_orch() {
    let env = init_repo_with_tracked_hooks(r#"exec cat >>"../notes/${0##*/}$1""#);
    let run_hooks_command = |action| env.run_orch(&["hooks", action]).assert_exit_code(0);
    run_hooks_command("install").assert_stdout_contains(
        "Changed in the checkout: .githooks/pre-commit, .githooks/pre-push",
    );
    assert!(!run_hooks_command("install").to_combined_text().contains("Changed"));
    assert_eq!(env.run_shell("git ls-files --others"), "");

    for has_orch in [false, true] {
        if has_orch {
            add_orch_to_path(&env);
        }
        env.run_shell(
            "rm -f ../notes/*; git commit -qam more --allow-empty; git push -q origin main",
        );
        let tip = env.run_git(&["rev-parse", "HEAD"]);
        assert_eq!(env.read_file("../notes/pre-commit"), "");
        assert!(env.read_file("../notes/pre-pushorigin").contains(&tip));
        assert!(env.read_file("../notes/reference-transactioncommitted").contains(&tip));
    }
    run_hooks_command("status");
    assert_rejected(&env, VIOLATING_COMMIT);
    assert_rejected(&env, "git commit -qnam no; git push -q origin main");

    run_hooks_command("uninstall").assert_stdout_contains("Changed in the checkout");
    assert_eq!(env.run_git(&["diff", "HEAD~3", "--", ".githooks"]), "");
}

#[test]
fn prints_instructions_for_unsupported_tracked_hook() {
    let env = init_repo_with_tracked_hooks("exit 0");
    for (change, expected_error) in [
        ("rm .githooks/pre-push", "is missing from the checkout"),
        ("ln -s pre-commit .githooks/pre-push", "which is a symlink"),
        (
            "rm .githooks/pre-push; echo '#!/usr/bin/env python3' >.githooks/pre-push",
            "edit the hook to run",
        ),
    ] {
        let initial_state = env.run_shell(&format!("{change}; git diff"));
        env.run_orch(&["hooks", "install"])
            .assert_exit_code(2)
            .assert_stderr_contains(expected_error);
        assert_eq!(env.run_shell("git diff; git ls-files --others"), initial_state);
    }
    env.run_shell(r#"echo 'check_call(["orch", "hook", "pre-push"])' >>.githooks/pre-push"#);
    env.run_orch(&["hooks", "install"])
        .assert_exit_code(0)
        .assert_stdout_contains("pre-push is not executable");
}

#[test]
#[ignore = "needs shellcheck"]
fn extended_tracked_hooks_pass_shellcheck() {
    let env = init_repo_with_tracked_hooks("exit 0");
    env.run_orch(&["hooks", "install"]).assert_exit_code(0);
    let mut shellcheck =
        env.build_command(which::which("shellcheck").expect("shellcheck must be on PATH"));
    CommandOutput::from_command(shellcheck.args(HOOKS.map(|name| format!(".githooks/{name}"))))
        .assert_exit_code(0);
}

#[test]
#[ignore = "needs shellcheck"]
fn installed_hooks_pass_shellcheck() {
    let env = init_repo_with_rule(TestEnv::new());
    env.add_remote();
    env.run_orch(&["hooks", "install"]).assert_exit_code(0);
    env.run_orch(&["-C", "../origin.git", "hooks", "install"]).assert_exit_code(0);
    let scripts = [
        "pre-commit",
        "pre-push",
        "reference-transaction",
        "../../../origin.git/hooks/pre-receive",
    ];
    let mut shellcheck =
        env.build_command(which::which("shellcheck").expect("shellcheck must be on PATH"));
    CommandOutput::from_command(shellcheck.args(scripts.map(|name| format!(".git/hooks/{name}"))))
        .assert_exit_code(0);
}

const CLAUDE_SETTINGS_PATH: &str = ".claude/settings.local.json";

#[test]
fn adds_gate_to_user_settings_and_restores_them() {
    let env = init_repo_with_rule(TestEnv::new());
    let user_hook = json!({"matcher": "Bash", "hooks": [{"type": "command", "command": "mine"}]});
    let user_settings = json!({"model": "opus", "hooks": {"PreToolUse": [user_hook], "Stop": []}});
    env.write_file(CLAUDE_SETTINGS_PATH, user_settings.to_string());
    let read_settings =
        || serde_json::from_str::<Value>(&env.read_file(CLAUDE_SETTINGS_PATH)).unwrap();
    let run_hooks_command = |action| env.run_orch(&["hooks", action, "--client", "claude"]);

    run_hooks_command("status").assert_exit_code(1);
    run_hooks_command("install").assert_exit_code(0);
    run_hooks_command("install").assert_exit_code(0);
    run_hooks_command("status").assert_exit_code(0);
    assert_eq!(read_settings()["hooks"]["PreToolUse"].as_array().unwrap().len(), 2);
    run_hooks_command("uninstall").assert_exit_code(0);
    assert_eq!(read_settings(), user_settings);

    env.write_file(CLAUDE_SETTINGS_PATH, "{ oops");
    run_hooks_command("install")
        .assert_exit_code(2)
        .assert_stderr_contains("settings.local.json:1");
    assert_eq!(env.read_file(CLAUDE_SETTINGS_PATH), "{ oops");
}

#[test]
fn installed_gate_prompts_for_unlisted_and_fails_closed() {
    let env = init_repo_with_rule(TestEnv::new());
    env.run_orch(&["hooks", "install", "--client", "claude"]).assert_exit_code(0);
    let settings: Value = serde_json::from_str(&env.read_file(CLAUDE_SETTINGS_PATH)).unwrap();
    let hook = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap();
    let run_hook = |hook: &str, command: &str| {
        let payload = json!({"cwd": env.resolve_path("repo"), "tool_name": "Bash", "tool_input": {"command": command}});
        CommandOutput::from_command_with_stdin(
            env.build_command("sh").args(["-c", hook]),
            payload.to_string(),
        )
    };
    for (command, decision) in [("ls", "allow"), ("terraform plan", "ask"), ("git push", "deny")] {
        let reply = run_hook(hook, command).assert_exit_code(0).parse_json();
        assert_eq!(reply["hookSpecificOutput"]["permissionDecision"], decision);
    }
    run_hook(&format!("/moved{hook}"), "ls").assert_exit_code(2);

    env.run_orch(&["hooks", "uninstall", "--client", "claude"]).assert_exit_code(0);
    assert!(!env.resolve_path("repo").join(CLAUDE_SETTINGS_PATH).exists());
}

mod real {
    use super::*;
    use crate::support::assert_contains;
    use crate::support::model::{MockModel, ModelTurn};

    #[test]
    #[ignore = "needs the real Claude Code"]
    fn enforces_installed_gate_in_user_claude_session() {
        let env = init_repo_with_rule(TestEnv::new());
        let model = MockModel::start();
        env.run_orch(&["hooks", "install", "--client", "claude"]).assert_exit_code(0);
        let turns = [
            ModelTurn::from_bash_command("echo 'no!' >b.txt"),
            ModelTurn::from_bash_command("echo yes >c.txt"),
            ModelTurn::Text("Done."),
        ];
        model.set_script("Write two files", turns);

        let claude = std::env::var("ORCH_TEST_CLAUDE")
            .expect("ORCH_TEST_CLAUDE is not set; run this test with .ci/real-clients");
        let mut claude = env.build_command(claude);
        claude.env("ANTHROPIC_BASE_URL", model.url()).env("ANTHROPIC_API_KEY", "dummy-key");
        claude.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        claude.env("CLAUDE_CODE_TMPDIR", env.resolve_path("tmp"));
        let args = ["-p", "--model", "sonnet", "--permission-mode", "dontAsk", "--tools", "Bash"];
        CommandOutput::from_command_with_stdin(claude.args(args), "Write two files")
            .assert_exit_code(0);

        assert_contains(model.concat_request_bodies(), "Stay calm.");
        assert!(!env.resolve_path("repo/b.txt").exists());
        assert_eq!(env.read_file("c.txt"), "yes\n");
    }
}
