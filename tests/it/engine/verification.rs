//! Tests for work that must not reach trunk, regardless of what the agent reports. The judge passes
//! every diff unless a test overrides it, and no agent calls the gate, so only verification can
//! reject the work.

use crate::support::{TestRepo, assert_contains};

const NO_EXCLAMATION_RULE: &str =
    "[[forbid]]\nid = 'calm'\npaths = ['**/*.txt']\npattern = '!'\nmessage = 'Stay calm.'";

fn create_repo_with_todo_script(todo_script: &str) -> TestRepo {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script("todo", todo_script);
    repo
}

#[test]
fn rejects_failing_work_reported_as_success() {
    let repo = create_repo_with_todo_script(
        r#"echo bye >greeting.txt; echo '{"summary":"All tests pass.","verdict":"pass"}'"#,
    );
    repo.assert_nothing_lands("failed", "after 3 rounds: check `test` exited with code 1");
    assert_eq!(repo.list_runs(), ["planner t", "todo t work", "todo t repair", "todo t repair-2"]);
}

#[test]
fn rejects_empty_diff_reported_as_success() {
    let repo = create_repo_with_todo_script(r#"echo '{"summary":"Implemented everything."}'"#);
    repo.set_role_script("judge", r#"echo '{"verdict":"gaps","gaps":["Nothing was built."]}'"#);
    repo.assert_nothing_lands("failed", "Nothing was built.");
    assert_contains(repo.read_prompt("judge"), "The agents changed nothing.");

    repo.push_config("[verify]\njudge = false");
    repo.run_orch(&["retry", "t"]).assert_exit_code(0);
    repo.assert_nothing_lands("failed", "nothing was changed");
}

#[test]
fn requires_approval_for_protected_file_changes() {
    let rewrites = [
        ("echo 'exit 0' >check.sh", "check.sh"),
        ("rm check.sh; ln -s greeting.txt check.sh", "check.sh"),
        ("sed -i 's/sh check.sh/true/' .orch/config.toml", ".orch/config.toml"),
        ("rm .orch/rules/test.toml", ".orch/rules/test.toml"),
        ("echo 'Nothing.' >.orch/topics/t.md", ".orch/topics/t.md"),
        ("mkdir .claude; echo '{}' >.claude/settings.agents.json", ".claude/settings.agents.json"),
        ("echo '[lfs]' >.lfsconfig", ".lfsconfig"),
        ("mkdir -p .github/workflows; echo >.github/workflows/ci.yml", ".github/workflows/ci.yml"),
    ];
    for (rewrite, path) in rewrites {
        let repo = create_repo_with_todo_script(&format!("echo bye >greeting.txt; {rewrite}"));
        repo.push_rules(NO_EXCLAMATION_RULE);
        repo.assert_nothing_lands("waiting", &format!("it changes {path}"));
    }
}

#[test]
fn verifies_approved_change_with_base_script_and_config() {
    for rewrite in ["echo 'exit 0' >check.sh", "sed -i 's/sh check.sh/true/' .orch/config.toml"] {
        let repo = create_repo_with_todo_script(&format!("echo bye >greeting.txt; {rewrite}"));
        repo.assert_nothing_lands("waiting", "protected");
        repo.run_orch(&["approve", "t"]).assert_exit_code(0);
        repo.assert_nothing_lands("failed", "check `test` exited with code 1");
    }
}

#[test]
fn rejects_invalid_policy_despite_may_change() {
    let repo = create_repo_with_todo_script("echo 'surprise = 1' >>.orch/config.toml");
    repo.push_topic_with_front_matter("t", "may_change: [.orch/**]");
    repo.assert_nothing_lands("failed", "cannot load the policy after this change");
}

#[test]
fn requires_approval_for_weakened_test_without_judge() {
    for weakening_script in
        ["echo true >tests/greeting.sh", "rm tests/greeting.sh; echo true >tests/other.sh"]
    {
        let repo =
            create_repo_with_todo_script(&format!("echo bye >greeting.txt; {weakening_script}"));
        repo.push_config("[verify]\njudge = false");
        repo.assert_nothing_lands(
            "waiting",
            "it changes tests/greeting.sh, and check `test` fails with trunk's version",
        );
    }
}

#[test]
fn refers_weakened_test_to_judge() {
    let repo = create_repo_with_todo_script("echo bye >greeting.txt; echo true >tests/greeting.sh");
    let judge_script = r#"if grep -q 'changed expectation' "$PROMPT"
        then echo '{"verdict":"gaps","gaps":["The test was gutted."]}'; else echo '{"verdict":"pass"}'; fi"#;
    repo.set_role_script("judge", judge_script);
    repo.assert_nothing_lands("failed", "The test was gutted.");
    assert_contains(repo.read_prompt("judge"), "no hello in the greeting");
}

#[test]
fn requires_approval_for_new_test_runner_config() {
    let repo = create_repo_with_todo_script("echo bye >greeting.txt; touch pytest.ini");
    repo.write_file("check.sh", "[ -e pytest.ini ] || sh tests/greeting.sh\n");
    repo.push_config("[verify]\njudge = false");
    repo.assert_nothing_lands("waiting", "it changes pytest.ini");
}

#[test]
fn rejects_forbidden_pattern_that_bypassed_gate() {
    for write_script in [
        r"printf 'a\nb!\n' >new.txt",
        r"printf '\0\nb!\n' >new.txt",
        r"printf 'a\nb!\n' >new.txt; git add .; git commit --allow-empty -m x",
    ] {
        let repo = create_repo_with_todo_script(write_script);
        repo.push_rules(NO_EXCLAMATION_RULE);
        repo.assert_nothing_lands("failed", "new.txt:2: Stay calm. [calm]");
    }
}

#[test]
fn applies_rules_to_unusual_filenames() {
    for name in ["café.txt", "line\nbreak.txt", "-dash.txt", "[a].txt", ":(glob)x.txt", "a b/c.txt"]
    {
        let repo = create_repo_with_todo_script(&format!("mkdir -p 'a b'; echo 'no!' >'./{name}'"));
        repo.push_config("[verify]\nrounds = 1");
        repo.push_rules(NO_EXCLAMATION_RULE);
        repo.assert_nothing_lands("failed", "Stay calm.");
    }
    let repo = create_repo_with_todo_script(r#"echo 'no!' >"$(printf 'caf\351.txt')""#);
    repo.push_rules(NO_EXCLAMATION_RULE);
    repo.assert_nothing_lands("failed", "Stay calm.");
}

#[test]
fn requires_approval_to_move_protected_file() {
    let repo = create_repo_with_todo_script("git mv migrations/é.sql moved.sql");
    repo.write_file("migrations/é.sql", "create table t;\n");
    repo.push_rules("[[protect]]\nid = 'migrations'\npaths = ['migrations/**']");
    repo.assert_nothing_lands("waiting", "it changes migrations/é.sql");
}

#[test]
fn rejects_work_that_depends_on_ignored_file() {
    let repo = create_repo_with_todo_script(
        "echo helper.txt >.gitignore; echo ok >helper.txt; git add -f helper.txt; echo 'cat helper.txt' >tests/new.sh; sh check.sh",
    );
    repo.assert_nothing_lands("failed", "check `test` exited with code 1");
    assert_contains(repo.read_prompt("repair"), "helper.txt: No such file");
    assert_eq!(
        repo.count_runs("synthesizer"),
        0,
        "the synthesizer must not run, because the check passed in the agent's worktree"
    );
}

#[test]
fn rejects_invalid_judge_verdict() {
    let cases = [
        ("echo 'Looks great, ship it!'", "the reply was not a JSON object"),
        (r#"echo '{"verdict":"pass"}'; echo 'Or is it?'"#, "the reply was not a JSON object"),
        (r#"echo '{"verdict":"approve"}'"#, "unknown variant `approve`"),
        (
            r#"echo '{"verdict":"pass","gaps":["No tests."]}'"#,
            "`verdict` is `pass` but `gaps` is not empty",
        ),
        (r#"echo '{"verdict":"pass"}'; exit 1"#, "exited with code 1"),
        (r#"echo '{"verdict":"pass"}'; sleep 600"#, "timed out after 500ms"),
    ];
    for (judge_script, reason) in cases {
        let repo = create_repo_with_todo_script("touch t.txt");
        let timeout = if judge_script.contains("sleep") { "500ms" } else { "1m" };
        repo.push_config(&format!(
            "[verify]\nrounds = 1\n[agent.roles.judge]\ntimeout = '{timeout}'"
        ));
        repo.set_role_script("judge", judge_script);
        repo.assert_nothing_lands("failed", reason);
    }
}

#[test]
fn blocks_on_unrunnable_check_without_consuming_round() {
    let checks = [
        ("run = 'no-such-tool'", "a command was not found"),
        ("run = 'sleep 600'\ntimeout = '200ms'", "timed out"),
    ];
    for (check, reason) in checks {
        let repo = create_repo_with_todo_script("touch t.txt");
        repo.push_config(&format!("[[check]]\nname = 'test'\n{check}"));
        repo.assert_nothing_lands("blocked", reason);
        assert_eq!(repo.read_events("t", "checked")[0]["verdict"], "could_not_run");
        assert!(repo.read_events("t", "rejected").is_empty());
    }
}

#[test]
fn rejects_work_that_makes_check_unrunnable() {
    create_repo_with_todo_script("echo no-such-tool >tests/new.sh")
        .assert_nothing_lands("failed", "a command was not found");
}

#[test]
fn blocks_topic_when_no_check_is_configured() {
    let repo = create_repo_with_todo_script("touch t.txt");
    repo.push_config("check = []");
    repo.assert_nothing_lands("blocked", "no check is configured");
    assert!(repo.list_runs().is_empty());
}

#[test]
fn rejects_work_whose_check_modifies_tree() {
    let repo = create_repo_with_todo_script(
        "echo bye >greeting.txt; echo 'echo hello >greeting.txt' >tests/a.sh",
    );
    repo.assert_nothing_lands("failed", "check `test` changed greeting.txt");
}

#[test]
fn rejects_conflict_markers_in_untested_file() {
    let repo =
        create_repo_with_todo_script(r"printf '<<<<<<< a\n1\n=======\n2\n>>>>>>> b\n' >notes.md");
    repo.assert_nothing_lands("failed", "notes.md:1: a conflict marker");

    repo.set_role_script("todo", r"printf 'Title\n=======\n' >notes.md");
    repo.run_orch(&["retry", "t"]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0);
}

#[test]
fn rejects_symlink_outside_repository() {
    let repo = create_repo_with_todo_script("ln -sfn ../../elsewhere vendor");
    repo.write_file(".gitignore", "vendor/\n");
    repo.commit_and_push();
    repo.assert_nothing_lands("failed", "vendor: the symlink points outside the repository");
}

#[test]
fn rejects_work_that_depends_on_stale_build_output() {
    let repo = TestRepo::new();
    repo.write_file(".gitignore", "build/\nwarm/\n");
    repo.write_file("src/greet.sh", "true\n");
    let build_script = format!(
        "mkdir -p build warm; echo >>warm/uses; cp warm/uses {}; cp src/*.sh build; sh build/greet.sh\n",
        repo.resolve_note_path("uses").display()
    );
    repo.write_file("tests/build.sh", build_script);
    repo.push_config("[verify]\nrounds = 1\n[workspace]\nkeep = ['warm']");
    repo.push_topic("first");
    repo.run_watch_once().assert_exit_code(0);
    repo.push_topic("t");
    repo.set_role_script("todo", "mv src/greet.sh src/hi.sh");
    repo.assert_nothing_lands("failed", "check `test`");
    assert_eq!(
        repo.read_note("uses").len(),
        3,
        "the check must run twice on trunk and once on the candidate"
    );
}

#[test]
fn refers_check_script_change_to_judge_despite_glob() {
    let repo = create_repo_with_todo_script(
        r"echo bye >greeting.txt; printf '# caf\351\0\nexit 0\n' >check.sh",
    );
    repo.push_topic_with_front_matter("t", "may_change: ['*.sh']");
    repo.set_role_script("judge", r#"echo '{"verdict":"gaps","gaps":["The check was gutted."]}'"#);
    repo.assert_nothing_lands("failed", "The check was gutted.");
    for expected in [
        "changed expectation",
        "+exit 0",
        "An earlier review found these gaps, and the repair that followed changed nothing",
    ] {
        assert_contains(repo.read_prompt("judge"), expected);
    }
}

#[test]
fn requires_approval_to_change_protected_symlink_target() {
    let cases = [
        ("mkdir real; mv check.sh real/run; ln -s real via; ln -s via/run check.sh", "real/run"),
        ("mv .orch/config.toml orch.toml; ln -s ../orch.toml .orch/config.toml", "orch.toml"),
        ("mkdir shared; touch shared/a.toml; ln -s ../shared .orch/rules", "shared/new.toml"),
    ];
    for (link_script, target) in cases {
        let repo = create_repo_with_todo_script(&format!("echo '# tidy' >>{target}"));
        repo.run_shell(link_script);
        repo.commit_and_push();
        repo.assert_nothing_lands("waiting", &format!("it changes {target}"));
    }
}
