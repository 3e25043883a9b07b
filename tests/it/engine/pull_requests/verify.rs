//! Tests for `orch verify` without a forge.

use serde_json::{Value, json};

use super::RULE;
use crate::support::{CommandOutput, TestRepo, assert_contains};

fn create_repo_with_rule() -> TestRepo {
    let repo = TestRepo::new();
    repo.write_file(".orch/rules/test.toml", RULE);
    repo.push_config(&repo.build_recording_check(""));
    repo
}

#[track_caller]
fn run_verify(repo: &TestRepo, expected_exit_code: i32) -> Value {
    repo.run_orch(&["verify", "--json"]).assert_exit_code(expected_exit_code).parse_json()
}

#[test]
fn reports_violation_location_and_passes_after_fix() {
    let repo = create_repo_with_rule();
    let head = repo.commit_to_branch("work", "echo SHOUT >>greeting.txt");
    let violation = json!({"rule": "no-shouting", "path": "greeting.txt", "line": 2, "message": "Say it quietly."});
    let result = run_verify(&repo, 1);
    assert_eq!((&result["verdict"], &result["violations"]), (&json!("fail"), &json!([violation])));
    assert_eq!((&result["head"], &result["base"]), (&json!(head), &json!(repo.resolve_trunk())));
    repo.run_orch(&["verify"])
        .assert_exit_code(1)
        .assert_stdout_contains("greeting.txt:2")
        .assert_stdout_contains("2 | SHOUT");
    assert_eq!((repo.count_check_runs(), repo.list_runs().len()), (0, 0));

    repo.commit_to_branch("work", "echo 'hello there' >greeting.txt");
    let result = run_verify(&repo, 0);
    assert_eq!(
        (&result["checks"][0]["verdict"], &result["judge"]["verdict"]),
        (&json!("pass"), &json!("pass"))
    );
    assert_eq!(repo.run_git(&["status", "--porcelain"]), "");
}

#[test]
fn caches_results_without_reusing_them_for_landing() {
    let repo = create_repo_with_rule();
    repo.commit_to_branch("work", "echo done >t.txt");
    run_verify(&repo, 0);
    assert_eq!(run_verify(&repo, 0)["checks"][0]["cached"], true);
    assert_eq!((repo.count_check_runs(), repo.count_runs("judge")), (1, 1));

    repo.run_git(&["checkout", "-q", "main"]);
    repo.push_topic("t");
    repo.run_watch_once().assert_exit_code(0);
    let check_directories = repo.read_note("checked");
    assert_eq!(
        std::collections::BTreeSet::from_iter(check_directories.lines()).len(),
        2,
        "{check_directories}"
    );
}

#[test]
fn checks_merge_with_current_base() {
    let repo = create_repo_with_rule();
    repo.push_branch(
        "work",
        "echo 'grep -q world greeting.txt || test -e old.txt' >tests/world.sh; touch old.txt",
    );
    repo.push_branch("later", "echo 'test ! -e old.txt' >tests/tidy.sh");
    repo.run_git(&["checkout", "-q", "work"]);
    run_verify(&repo, 0);
    // The checkout's remote-tracking ref `origin/main` is now stale.
    repo.run_remote_git(&["update-ref", "refs/heads/main", "later"]);
    let result = run_verify(&repo, 1);
    assert_eq!(
        (&result["checks"][0]["verdict"], &result["base"]),
        (&json!("fail"), &json!(repo.resolve_trunk()))
    );
    repo.run_orch(&["verify", "--base", "origin/main"]).assert_exit_code(0);
}

#[test]
fn fails_on_merge_conflict() {
    let repo = create_repo_with_rule();
    repo.push_branch("work", "echo 'hello you' >greeting.txt");
    repo.write_file("greeting.txt", "hello all\n");
    repo.commit_and_push();
    let result =
        repo.run_orch(&["verify", "--head", "work", "--json"]).assert_exit_code(1).parse_json();
    assert_eq!(result["violations"][0]["rule"], "merge-conflict");
    assert_eq!(result["violations"][0]["path"], "greeting.txt");
}

#[test]
fn handles_criss_cross_merge_without_conflict() {
    let repo = create_repo_with_rule();
    repo.commit_to_branch("one", "echo 1 >one.txt");
    repo.commit_to_branch("two", "echo 2 >two.txt");
    repo.run_shell("git merge -q --no-edit one; git checkout -q one; git merge -q --no-edit two^");
    repo.commit_to_branch("one", "echo 11 >one.txt; echo 22 >two.txt");
    repo.run_orch(&["verify", "--base", "two"]).assert_exit_code(0);
}

#[test]
fn exits_2_on_unrunnable_check_unless_another_fails() {
    let repo = TestRepo::new();
    repo.push_config(
        "check = [{name = 'lint', run = 'no-such-tool'}, {name = 'test', run = 'sh check.sh'}]",
    );
    repo.commit_to_branch("work", "echo x >x.txt");
    let result = run_verify(&repo, 2);
    assert_eq!(
        (&result["verdict"], &result["checks"][0]["verdict"]),
        (&json!("error"), &json!("error"))
    );
    assert_eq!(repo.count_runs("judge"), 0);
    repo.commit_to_branch("work", "echo bye >greeting.txt");
    repo.run_orch(&["verify"])
        .assert_exit_code(1)
        .assert_stdout_contains("no hello in the greeting");
}

#[test]
fn applies_base_rules_and_scripts_to_head() {
    let repo = create_repo_with_rule();
    repo.commit_to_branch("rules", "rm .orch/rules/test.toml; echo SHOUT >loud.txt");
    assert_eq!(run_verify(&repo, 1)["violations"][0]["rule"], "no-shouting");
    repo.commit_to_branch("script", "echo true >check.sh; echo bye >greeting.txt");
    let result = run_verify(&repo, 1);
    assert_eq!(result["violations"][0]["path"], "check.sh");
    assert_contains(result["violations"][0]["message"].to_string(), "version of its script");
}

#[test]
fn passes_and_lists_protected_and_guarded_files_first() {
    let repo = TestRepo::new();
    repo.push_config("verify.judge = false");
    repo.commit_to_branch("work", "echo bye >greeting.txt; echo true >tests/greeting.sh; echo true >tests/new.sh; echo x >.orch/charter.md");
    let stdout = repo.run_orch(&["verify"]).assert_exit_code(0).stdout;
    insta::assert_snapshot!(stdout.rsplit_once(": ").unwrap().0, @r"
    ! review .orch/charter.md: protected as part of orch's own settings, rules and topics [orch-files]
    ! review tests/greeting.sh: a test, or its runner's settings; check `test` fails with the base's tests [guarded]
    ✓ check test passed
    ✓ passed
    ");
    assert_eq!(run_verify(&repo, 0)["violations"], json!([]));
}

#[test]
fn reports_stale_generated_files() {
    let repo = TestRepo::new();
    repo.run_shell("echo a >source.txt; cp source.txt made.txt");
    repo.push_rules("[[codegen]]\nid = 'copy'\nsources = ['source.txt']\noutputs = ['made.txt']\nrun = 'cp source.txt made.txt'");
    repo.commit_to_branch("work", "echo b >source.txt");
    let result = &run_verify(&repo, 1)["violations"][0];
    assert_eq!((&result["rule"], &result["path"]), (&json!("copy"), &json!("made.txt")));
    repo.commit_to_branch("work", "echo b >made.txt");
    run_verify(&repo, 0);
}

#[test]
fn judges_diff_against_description() {
    let repo = create_repo_with_rule();
    repo.write_file("AGENTS.md", "Be brief.\n");
    repo.commit_and_push();
    repo.commit_to_branch(
        "work",
        "echo bye >greeting.txt; echo 'grep -q bye greeting.txt' >tests/greeting.sh",
    );
    repo.set_role_script(
        "judge",
        r#"echo '{"verdict":"gaps","gaps":["greeting.txt does not wave"]}'"#,
    );
    let args = ["verify", "--description", "Say bye\n```\nand wave"];
    repo.run_orch(&args)
        .assert_exit_code(1)
        .assert_stdout_contains("gap: greeting.txt does not wave");
    insta::assert_snapshot!("pull_judge", repo.read_prompt("judge"));

    // The verdict is cached, so repeating the command does not run the judge again.
    repo.set_role_script("judge", r#"echo '{"verdict":"pass"}'"#);
    repo.run_orch(&args).assert_exit_code(1);
    repo.run_orch(&["verify"]).assert_exit_code(0);
    assert_contains(repo.read_prompt("judge"), "A change by a person");

    repo.set_role_script("judge", "echo 'Looks good to me'");
    repo.run_orch(&["verify", "--description", "Other"])
        .assert_exit_code(2)
        .assert_stdout_contains("the judge returned no valid verdict");
    repo.run_orch(&["verify", "--description", "Other", "--no-judge"])
        .assert_exit_code(0)
        .assert_stdout_contains("the judge was skipped");
}

#[test]
fn limits_judge_budget_per_head_without_creating_topic() {
    let repo = TestRepo::new();
    repo.push_config("budget.topic_usd = 1");
    repo.set_role_script("judge", r#"echo '{"verdict":"pass","cost_usd":1}'"#);
    repo.commit_to_branch("work", "echo x >x.txt");
    repo.run_orch(&["verify"]).assert_exit_code(0);
    repo.run_orch(&["verify", "--description", "Other"])
        .assert_exit_code(2)
        .assert_stdout_contains("budget is exhausted");
    repo.commit_to_branch("work", "echo y >x.txt");
    repo.run_orch(&["verify"]).assert_exit_code(0);
    repo.run_orch(&["metrics"]).assert_exit_code(0).assert_stdout_contains("$2.00");
    assert_eq!(repo.run_orch(&["status", "--json"]).parse_json()["topics"], json!([]));
}

#[test]
fn uses_head_policy_when_base_has_none() {
    let repo = create_repo_with_rule();
    repo.run_shell("git rm -rq .orch");
    repo.commit_and_push();
    repo.commit_to_branch("plain", "echo x >x.txt");
    repo.run_orch(&["verify"]).assert_exit_code(2).assert_stdout_contains("orch init");
    repo.commit_to_branch("adopt", "git checkout -q main^ -- .orch");
    repo.run_orch(&["verify"])
        .assert_exit_code(0)
        .assert_stdout_contains("the head's policy was used");
    repo.commit_to_branch("adopt", "echo SHOUT >loud.txt");
    run_verify(&repo, 1);
}

/// Runs `orch verify` with `args` in a depth-1 clone of `branch`, as in CI.
fn run_verify_in_shallow_clone(repo: &TestRepo, branch: &str, args: &[&str]) -> CommandOutput {
    let url = format!("file://{}", repo.resolve_path("origin.git").display());
    if !repo.resolve_path("ci").exists() {
        repo.run_git(&["clone", "-q", "--depth=1", "--branch", branch, &url, "../ci"]);
    }
    CommandOutput::from_command(
        repo.build_orch_command(&[&["verify"], args].concat()).current_dir(repo.resolve_path("ci")),
    )
}

#[test]
fn deepens_shallow_clone_until_merge_base_is_found() {
    let repo = create_repo_with_rule();
    let add_commits_script = "for n in $(seq 70); do git commit -q --allow-empty -m $n; done";
    repo.push_branch("work", &format!("echo SHOUT >loud.txt; git add .; {add_commits_script}"));
    repo.run_shell(&format!("echo SHOUT >old.txt; git add .; {add_commits_script}"));
    repo.commit_and_push();
    let result =
        run_verify_in_shallow_clone(&repo, "work", &["--json"]).assert_exit_code(1).parse_json();
    assert_eq!(result["violations"].as_array().unwrap().len(), 1, "{result:#}");
    assert_eq!(result["violations"][0]["path"], "loud.txt");
    assert_eq!(repo.run_git(&["-C", "../ci", "rev-list", "--count", "HEAD"]), "1");
}

#[test]
fn runs_checks_in_shallow_clone_missing_base() {
    let repo = create_repo_with_rule();
    repo.push_branch("work", "echo x >x.txt");
    run_verify_in_shallow_clone(&repo, "work", &["--base", "origin/main"])
        .assert_exit_code(0)
        .assert_stdout_contains("check test passed");
}

#[test]
fn reports_error_when_shallow_clone_cannot_be_deepened() {
    let repo = create_repo_with_rule();
    repo.push_branch("work", "echo SHOUT >loud.txt; git add .; git commit -qm Shout");
    run_verify_in_shallow_clone(&repo, "work", &["--base", "no-such"])
        .assert_exit_code(2)
        .assert_stdout_contains("correct --base");
    repo.run_shell(
        "cd ../ci; git fetch -q --depth=1 origin main:main; git remote set-url origin ../gone.git",
    );
    let result = run_verify_in_shallow_clone(&repo, "work", &["--base", "main", "--json"])
        .assert_exit_code(2)
        .parse_json();
    assert_contains(result["errors"].to_string(), "git fetch --unshallow");
}

#[test]
fn rejects_unrelated_histories() {
    let repo = create_repo_with_rule();
    repo.run_shell("git checkout -q --orphan other");
    repo.commit_all();
    repo.run_orch(&["verify"]).assert_exit_code(2).assert_stdout_contains("share no history");
}

#[test]
fn defaults_base_to_main_without_remote() {
    let repo = TestRepo::without_remote();
    repo.commit_to_branch("work", "echo bye >greeting.txt");
    assert_eq!(run_verify(&repo, 1)["base"], repo.run_git(&["rev-parse", "main"]));
}

#[test]
fn resolves_pull_request_number_to_remote_ref_without_forge() {
    let repo = create_repo_with_rule();
    let head = repo.commit_to_branch("work", "echo SHOUT >loud.txt");
    repo.run_shell("git push -q origin HEAD:refs/merge-requests/7/head; git checkout -q main");
    assert_eq!(
        repo.run_orch(&["verify", "--pr", "7", "--json"]).assert_exit_code(1).parse_json()["head"],
        head
    );
    repo.run_orch(&["verify", "--pr", "8"])
        .assert_exit_code(2)
        .assert_stdout_contains("refs/pull/8/head");
}

#[test]
fn writes_sarif_locations_and_tolerates_write_failure() {
    let repo = create_repo_with_rule();
    repo.commit_to_branch("work", "echo SHOUT >'a b#1.txt'; echo x >.orch/charter.md");
    repo.run_orch(&["verify", "--sarif", "../found.sarif"]).assert_exit_code(1);
    let log: Value = serde_json::from_str(&repo.read_file("../found.sarif")).unwrap();
    let [note, error] = &log["runs"][0]["results"].as_array().unwrap()[..] else {
        panic!("expected exactly two SARIF results in {log:#}")
    };
    assert_eq!((&note["level"], &error["ruleId"]), (&json!("note"), &json!("no-shouting")));
    let expected_location =
        json!({"artifactLocation": {"uri": "a%20b%231.txt"}, "region": {"startLine": 1}});
    assert_eq!(error["locations"][0]["physicalLocation"], expected_location);

    repo.commit_to_branch("good", "echo x >x.txt");
    repo.run_orch(&["verify", "--sarif", "no/such/directory"])
        .assert_exit_code(0)
        .assert_stderr_contains("warning: cannot write");
}

#[test]
fn isolates_untrusted_pull_request_despite_head_policy() {
    let repo = TestRepo::new();
    repo.run_shell("git rm -rq .orch");
    repo.commit_and_push();
    let config = "workspace = {env = ['*'], sandbox = false}\n[[check]]\nname = 'look'\n\
                  run = 'echo \"in $PWD has $GH_TOKEN\"; touch ~/left; exit 1'\n";
    repo.write_file(".orch/config.toml", config);
    repo.commit_to_branch("adopt", "");
    repo.run_shell("git push -q origin HEAD:refs/pull/7/head; git checkout -q main");
    let mut verify = repo.build_orch_command(&["verify", "--pr", "7", "--json"]);
    let result = CommandOutput::from_command(verify.env("GH_TOKEN", "dummy-token"))
        .assert_exit_code(1)
        .parse_json();
    let output = result["checks"][0]["output"].as_str().unwrap();
    assert!(!output.contains("dummy-token"), "{output}");
    assert!(!repo.resolve_path("home/left").exists());
    let worktree = output.strip_prefix("in ").unwrap().split_once(" has").unwrap().0;
    assert!(!std::path::Path::new(worktree).exists(), "the worktree {worktree} was not removed");
}

#[test]
fn skips_fetch_when_base_is_unchanged() {
    let repo = create_repo_with_rule();
    repo.commit_to_branch("work", "echo x >x.txt");
    run_verify(&repo, 0);
    let trace = repo.resolve_path("trace");
    CommandOutput::from_command(repo.build_orch_command(&["verify"]).env("GIT_TRACE", &trace))
        .assert_exit_code(0);
    let trace = std::fs::read_to_string(trace).unwrap();
    assert!(trace.contains("git ls-remote") && !trace.contains("git fetch"), "{trace}");
}
