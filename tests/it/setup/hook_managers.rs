//! Tests for the integration with husky, lefthook and pre-commit. `.ci/hook-managers` runs the
//! tests that require those programs.

use super::hook_installation::add_orch_to_path;
use crate::cli::check::init_repo_with_rule;
use crate::policy::git_hooks::assert_rejected;
use crate::support::{TestEnv, assert_contains};

const LEFTHOOK_CONFIG: &str = "# Ours.
pre-commit:
  jobs:
    - run: echo commit >>../notes/runs
pre-push:
  jobs:
    - run: cat >>../notes/pushed
      use_stdin: true
";

const PRE_COMMIT_CONFIG: &str = "default_install_hook_types: [pre-commit, pre-push]
repos:
-   repo: local
    hooks:
    -   id: ours
        name: ours
        entry: sh -c 'echo commit >>../notes/runs'
        language: system
        stages: [pre-commit]
        always_run: true
    -   id: ours-on-push
        name: ours
        entry: sh -c 'echo $PRE_COMMIT_REMOTE_BRANCH >>../notes/pushed'
        language: system
        stages: [pre-push]
        always_run: true
";

#[test]
fn extends_manager_config_and_restores_on_uninstall() {
    for (config, text, next_step) in [
        ("lefthook.yml", LEFTHOOK_CONFIG, "run `lefthook install`"),
        (".pre-commit-config.yaml", PRE_COMMIT_CONFIG, "run `pre-commit install`"),
    ] {
        let env = init_repo_with_rule(TestEnv::new());
        env.write_file(config, text);
        env.commit_all();
        env.run_orch(&["hooks", "install"]).assert_exit_code(0).assert_stdout_contains(next_step);
        assert!(!env.resolve_path("repo/.git/hooks/pre-commit").exists());
        let extended_config = env.read_file(config);
        env.run_orch(&["hooks", "install"]).assert_exit_code(0);
        assert!(extended_config != text && extended_config == env.read_file(config));

        env.run_orch(&["hooks", "uninstall"]).assert_exit_code(0);
        assert_eq!(env.run_git(&["status", "--porcelain"]), "");
    }
}

#[test]
fn prints_required_lines_for_uneditable_config() {
    let env = init_repo_with_rule(TestEnv::new());
    env.write_file("lefthook.toml", "[pre-commit]\n");
    env.run_orch(&["hooks", "install"])
        .assert_exit_code(2)
        .assert_stderr_contains("- .orch/lefthook.yml");
    env.write_file("lefthook.toml", "extends = ['.orch/lefthook.yml']\n");
    env.run_orch(&["hooks", "install"])
        .assert_exit_code(0)
        .assert_stdout_contains("lefthook install");
}

mod real_managers {
    use super::*;

    /// Creates a repository that contains `files`, and runs `script` to install the hook manager
    /// `manager`.
    fn init_repo_with_manager(manager: &str, files: &[(&str, &str)], script: &str) -> TestEnv {
        let env = init_repo_with_rule(TestEnv::new());
        env.add_remote();
        add_orch_to_path(&env);
        let directory = std::env::var("ORCH_TEST_MANAGERS")
            .expect("ORCH_TEST_MANAGERS is not set; run this test with .ci/hook-managers");
        env.run_shell(&format!("ln -s '{directory}/{manager}' '{directory}/node' ../bin/"));
        files.iter().for_each(|(path, text)| env.write_file(path, text));
        env.commit_and_push();
        env.run_shell(script);
        env
    }

    /// Asserts that orch's hooks and the manager's hooks both run after `reinstall`, the manager's
    /// own install command.
    fn assert_both_hooks_run(env: &TestEnv, reinstall: &str) {
        env.run_orch(&["hooks", "install"]).assert_exit_code(0);
        env.run_shell(reinstall);
        env.run_orch(&["hooks", "status"]).assert_exit_code(0);
        env.run_shell("git add -A; git commit -qm 'Join orch'; git push -q");
        assert_eq!(env.read_file("../notes/runs"), "commit\n");
        assert_contains(env.read_file("../notes/pushed"), "refs/heads/main");

        assert_rejected(env, "git checkout -qb bad; echo 'no!' >a.txt; git commit -qam no");
        env.run_shell(
            "git commit -qnam no; git checkout -qb good main; git commit -qn --allow-empty -m ok",
        );
        assert_rejected(env, "git checkout -q main; git push -q origin good bad");

        env.run_orch(&["hooks", "uninstall"]).assert_exit_code(0);
        assert_eq!(env.run_git(&["diff", "HEAD~"]), "");
        env.run_shell("git commit -qam 'Leave orch'; git push -q origin bad");
        assert!(env.read_file("../notes/runs").ends_with("commit\ncommit\n"));
    }

    #[test]
    #[ignore = "needs the real husky"]
    fn integrates_with_husky() {
        let files = [
            (".husky/pre-commit", "echo commit >>../notes/runs\nexit 0\n"),
            (".husky/pre-push", "cat >>../notes/pushed\n"),
        ];
        assert_both_hooks_run(&init_repo_with_manager("husky", &files, "husky"), "husky");
    }

    #[test]
    #[ignore = "needs the real lefthook"]
    fn integrates_with_lefthook() {
        let env = init_repo_with_manager(
            "lefthook",
            &[("lefthook.yml", LEFTHOOK_CONFIG)],
            "lefthook install",
        );
        assert_both_hooks_run(&env, "lefthook install");
    }

    #[test]
    #[ignore = "needs the real pre-commit and prek"]
    fn integrates_with_pre_commit_and_prek() {
        for manager in ["pre-commit", "prek"] {
            let files = [(".pre-commit-config.yaml", PRE_COMMIT_CONFIG)];
            let install = format!("{manager} install");
            // The manager's pre-push hook may be installed before or after orch's.
            for initial_install in [install.clone(), format!("{install} -t pre-commit")] {
                assert_both_hooks_run(
                    &init_repo_with_manager(manager, &files, &initial_install),
                    &install,
                );
            }
        }
    }
}
