//! Tests for `orch check`.

use serde_json::json;

use crate::support::{TestEnv, TestRepo};

pub const NO_EXCLAMATION_RULE: &str =
    "[[forbid]]\nid = 'calm'\npaths = ['**/*.txt']\npattern = '!+'\nmessage = 'Stay calm.'\n";

/// Creates one commit with a policy that forbids adding `!` to `.txt` files.
pub fn init_repo_with_rule(env: TestEnv) -> TestEnv {
    write_policy(&env);
    env.write_file("a.txt", "hello\n");
    env.commit_all();
    env
}

pub fn write_policy(env: &TestEnv) {
    env.write_file(".orch/config.toml", "version = 1\n");
    env.write_file(".orch/rules/calm.toml", NO_EXCLAMATION_RULE);
}

/// Commits a codegen rule whose `gen.sh` runs `prelude` and then writes a file in `out/` for each
/// line of `units`.
pub fn add_generator(env: &TestEnv, prelude: &str) {
    let rule =
        "[[codegen]]\nid = 'units'\nsources = ['units']\noutputs = ['out/**']\nrun = 'sh gen.sh'";
    env.write_file(".orch/rules/units.toml", rule);
    let body = "mkdir -p out\ngrep -v '^#' units | while read unit; do echo $unit >out/$unit; done";
    env.write_file("gen.sh", format!("{prelude}\n{body}\n"));
    env.write_file("units", "knight\n");
    env.write_file("out/knight", "knight\n");
    env.run_shell("git add -A; git commit -qm 'Add a generator' --no-verify");
}

/// Runs `orch check` with `args` and returns each violation as `rule path:line`. Asserts that the
/// exit code is 1 if there are violations and 0 otherwise.
#[track_caller]
pub fn list_violations(env: &TestEnv, args: &[&str]) -> Vec<String> {
    let output = env.run_orch(&[&["check", "--json"], args].concat());
    let report = output.parse_json();
    let violations = report["violations"].as_array().unwrap();
    output.assert_exit_code(i32::from(!violations.is_empty()));
    let descriptions = violations.iter().map(|violation| {
        format!("{} {}:{}", violation["rule"], violation["path"], violation["line"])
    });
    descriptions.map(|text| text.replace('"', "").replace(":null", "")).collect()
}

const NO_VIOLATIONS: [&str; 0] = [];

#[test]
fn checks_only_changes_in_selected_scope() {
    let env = init_repo_with_rule(TestEnv::new());
    env.run_shell(
        "echo 'old!' >old.txt; echo ignored.txt >.gitignore; git add -A; git commit -qm old
        echo calm >>old.txt; echo 'no!' >staged.txt; git add -A
        echo 'no!' >>a.txt; echo 'no!' >untracked.txt; echo 'no!' >ignored.txt",
    );
    let state_before = env.run_shell("git count-objects; git hash-object .git/index");

    assert_eq!(list_violations(&env, &["--staged"]), ["calm staged.txt:1"]);
    assert_eq!(
        list_violations(&env, &[]),
        ["calm a.txt:2", "calm staged.txt:1", "calm untracked.txt:1"]
    );
    assert_eq!(list_violations(&env, &["HEAD~.."]), ["calm old.txt:1"]);
    assert_eq!(list_violations(&env, &["--all"]).len(), 4);

    assert_eq!(env.run_shell("git count-objects; git hash-object .git/index"), state_before);
    assert!(
        !env.resolve_path("home/.local").exists(),
        "checking only rules must not create a state directory"
    );
}

#[test]
fn checks_range_from_merge_base() {
    let env = init_repo_with_rule(TestEnv::new());
    env.run_shell(
        "echo 'old!' >a.txt; git commit -qam old; git branch side
        echo calm >a.txt; git commit -qam calm
        git checkout -q side; echo 'new!' >b.txt; git add -A; git commit -qm new",
    );
    assert_eq!(list_violations(&env, &["main..side"]), ["calm b.txt:1"]);

    env.run_orch(&["check", "nowhere..HEAD"])
        .assert_exit_code(2)
        .assert_stderr_contains("`nowhere` is not a commit");
    env.run_shell("git checkout -q --orphan apart; git commit -qm apart");
    env.run_orch(&["check", "main..HEAD"])
        .assert_exit_code(2)
        .assert_stderr_contains("no common history");
}

#[test]
fn renders_violation_as_source_excerpt_and_json() {
    let env = init_repo_with_rule(TestEnv::new());
    env.write_file("docs/b.txt", "fine\r\n\u{1b}é, oh!! no\r\n");
    insta::assert_snapshot!(env.run_orch(&["-C", "docs", "check"]).assert_exit_code(1).stdout, @r"
    error[calm]: Stay calm.
     --> docs/b.txt:2:7
      |
    2 | �é, oh!! no
      |       ^^

    1 violation
    ");
    let violation =
        json!({"rule": "calm", "path": "docs/b.txt", "line": 2, "message": "Stay calm."});
    assert_eq!(
        env.run_orch(&["check", "--json"]).parse_json(),
        json!({"verdict": "fail", "violations": [violation], "checks": [], "errors": []})
    );
}

#[test]
fn reports_violations_in_unusual_filenames_and_contents() {
    let env = init_repo_with_rule(TestEnv::new());
    env.write_file("long.txt", format!("{0}!{0}", "é".repeat(100_000)));
    env.write_file("binary.txt", b"\0\xff!\xfe");
    env.write_file("new\nline.txt", "!");
    env.run_shell(r"echo ! >$(printf 'latin\351.txt')");
    let output =
        env.run_orch(&["check"]).assert_exit_code(1).assert_stdout_contains("4 violations");
    assert!(output.stdout.len() < 2000, "{}", output.stdout);
}

#[test]
fn exits_with_error_without_valid_policy() {
    let env = TestEnv::new();
    env.run_orch(&["check"]).assert_exit_code(2).assert_stderr_contains("orch init");
    env.write_file(".orch/config.toml", "verson = 1\n");
    let output = env
        .run_orch(&["check", "--json"])
        .assert_exit_code(2)
        .assert_stdout_contains("did you mean `version`");
    assert_eq!(output.parse_json()["verdict"], "error");
}

#[test]
fn allows_protected_edits_but_rejects_staged_invalid_policy() {
    let env = init_repo_with_rule(TestEnv::new());
    env.write_file(".github/workflows/ci.yml", "on: push\n");
    env.write_file(".orch/rules/more.toml", "[[protect]]\nid = 'a'\npaths = ['a.txt']\n");
    env.write_file("a.txt", "changed\n");
    assert_eq!(list_violations(&env, &[]), NO_VIOLATIONS);

    env.run_shell("echo '[[oops' >.orch/rules/more.toml; git add -A; rm .orch/rules/more.toml");
    assert_eq!(list_violations(&env, &["--staged"]), ["valid-policy .orch/rules/more.toml"]);
}

#[test]
fn matches_git_staged_files_in_every_index_format() {
    let index_commands = [
        "true",
        "git update-index --index-version 4",
        "git update-index --split-index",
        "git sparse-checkout set --sparse-index .orch kept file-to-be",
    ];
    for index_command in index_commands {
        let env = init_repo_with_rule(TestEnv::new());
        env.run_shell(&format!(
            "mkdir -p kept/deep far/deep gone file-to-be
            for f in kept/deep/a kept/deep.b far/deep/a gone/a file-to-be/a former-file mode; do echo $f >$f; done
            git add -A; git commit -qm files; echo ! >far/deep/new.txt; git rm -qr gone; git add -A; git commit -qm far
            {index_command}; git reset -q --soft HEAD~
            rm -r file-to-be former-file; mkdir former-file; touch file-to-be; chmod +x mode
            echo ! >former-file/new.txt; echo ! >kept/deep/new.txt; git add -A --sparse
            echo ! >intended.txt; git add -N intended.txt"
        ));
        let expected =
            ["far/deep", "former-file", "kept/deep"].map(|f| format!("calm {f}/new.txt:1"));
        assert_eq!(list_violations(&env, &["--staged"]), expected, "{index_command}");

        env.write_file(".orch/rules/calm.toml", "");
        let file_count =
            env.run_git(&["diff", "--cached", "--no-renames", "--name-only"]).lines().count();
        env.run_orch(&["check", "--staged"])
            .assert_exit_code(0)
            .assert_stdout_contains(&format!("in {file_count} files"));
    }
}

#[test]
fn reports_violations_from_many_files_in_order() {
    let env = init_repo_with_rule(TestEnv::new());
    env.run_shell("for n in $(seq 100 299); do echo ! >$n.txt; done");
    let expected: Vec<_> = (100..300).map(|n| format!("calm {n}.txt:1")).collect();
    assert_eq!(list_violations(&env, &[]), expected);
    env.run_orch(&["check"]).assert_stdout_contains("200 violations; the first 50 are shown");
}

#[test]
fn runs_generator_to_detect_stale_outputs() {
    let env = init_repo_with_rule(TestEnv::new());
    add_generator(&env, "");
    let cases: [(&str, &[&str]); 7] = [
        ("echo '# a comment' >>units", &[]),
        ("echo archer >>units; sh gen.sh", &[]),
        ("echo archer >>units", &["units out/archer"]),
        ("echo archer >>units; sh gen.sh; echo monk >>units", &["units out/monk"]),
        ("echo by hand >out/knight", &["units out/knight"]),
        ("touch out/extra", &["units out/extra"]),
        ("echo 'touch out/more' >>gen.sh", &["units out/more"]),
    ];
    for (change, expected) in cases {
        env.run_shell(&format!("git reset -q --hard; git clean -fdq; {change}"));
        let status = env.run_git(&["status", "--porcelain"]);
        assert_eq!(list_violations(&env, &[]), expected, "{change}");
        assert_eq!(env.run_git(&["status", "--porcelain"]), status);
    }
}

#[test]
fn distinguishes_generator_failure_from_execution_error() {
    let env = init_repo_with_rule(TestEnv::new());
    add_generator(&env, "echo 'bad units'; exit 3");
    env.write_file("units", "archer\n");
    env.run_orch(&["check"])
        .assert_exit_code(1)
        .assert_stdout_contains("`units` exited with code 3")
        .assert_stdout_contains("bad units");

    env.write_file("gen.sh", "no-such-tool\n");
    env.run_orch(&["check"]).assert_exit_code(2).assert_stderr_contains("a command was not found");
    env.write_file("b.txt", "no!\n");
    env.run_orch(&["check"])
        .assert_exit_code(1)
        .assert_stdout_contains("Stay calm.")
        .assert_stderr_contains("a command was not found");
}

#[test]
fn prevents_generator_writes_outside_workspace() {
    let env = init_repo_with_rule(TestEnv::new());
    add_generator(&env, &format!("touch {:?}", env.resolve_path("repo/escaped")));
    env.run_orch(&["check", "--all"]).assert_exit_code(0);
    assert!(!env.resolve_path("repo/escaped").exists());
}

#[test]
fn skips_untracked_nested_repository() {
    let env = init_repo_with_rule(TestEnv::new());
    env.run_shell("git init -q nest; git init -q 'deep/n*'; echo 'no!' >nest/a.txt");
    assert_eq!(list_violations(&env, &[]), NO_VIOLATIONS);
    env.run_shell("mkdir deep/near; echo 'no!' >deep/near/b.txt");
    for args in [&[][..], &["--all"]] {
        assert_eq!(list_violations(&env, args), ["calm deep/near/b.txt:1"]);
    }
}

#[test]
fn rejects_policy_with_invalid_symlink() {
    let long_chain = "touch link0; for n in $(seq 8); do ln -s link$((n-1)) link$n; done";
    for (script, expected_error) in [
        ("ln -s missing .orch/rules/a.toml", "points to .orch/rules/missing, which does not exist"),
        ("ln -s a.toml .orch/rules/a.toml", "the symbolic link .orch/rules/a.toml loops"),
        (&format!("{long_chain}; ln -s ../../link8 .orch/rules/a.toml"), "more than 8 links"),
        ("ln -s ../../../notes .orch/rules/a.toml", "leaves the repository"),
        ("ln -s ../../tests .orch/rules/a.toml", "a.toml: it is not a regular file"),
        ("rm -r .orch/rules; ln -s missing .orch/rules", "points to .orch/missing"),
        ("ln -s missing .claude/settings.agents.json", "points to .claude/missing"),
        ("rm -r .claude; ln -s missing .claude", "the symbolic link .claude points to missing"),
    ] {
        let repo = TestRepo::new();
        repo.run_shell(&format!("mkdir -p .claude .orch/rules; {script}"));
        repo.push_topic("t");
        repo.run_orch(&["check"]).assert_exit_code(2).assert_stderr_contains(expected_error);
        repo.run_watch_once().assert_stdout_contains(expected_error);
        assert_eq!(repo.list_runs(), [""; 0], "{script}");
    }
}
