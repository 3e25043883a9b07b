//! Tests for `orch explain`.

use super::check::{add_generator, init_repo_with_rule};
use crate::support::TestEnv;

#[test]
fn reports_command_decision_and_rule_without_executing() {
    let env = init_repo_with_rule(TestEnv::new());
    for (command, code, decision, rule) in [
        ("touch made", 0, "allow", "Bash(touch *)"),
        ("ls && git -C . push", 1, "deny", "Bash(git push *)"),
        ("echo 'no!' >>a.txt", 1, "deny", "calm"),
        ("terraform", 1, "ask", "unlisted"),
    ] {
        env.run_orch(&["explain", command])
            .assert_exit_code(code)
            .assert_stdout_contains(decision)
            .assert_stdout_contains(rule);
        let report =
            env.run_orch(&["explain", "--json", command]).assert_exit_code(code).parse_json();
        assert_eq!(report["decision"], decision);
        assert_eq!(report["actions"][0]["rule"], rule);
    }
    assert_eq!(env.run_git(&["status", "--porcelain"]), "");
}

#[test]
fn reports_path_permissions_and_matching_rules() {
    let env = init_repo_with_rule(TestEnv::new());
    add_generator(&env, "");
    insta::assert_snapshot!(env.run_orch(&["-C", "out", "explain", "../new.txt"]).assert_exit_code(0).stdout, @r"
    ✓ read: allow, by rule Read(**)
    ✓ edit: allow, by rule Edit(**)
    · calm: Stay calm.
    ");
    env.run_orch(&["explain", "units"])
        .assert_exit_code(0)
        .assert_stdout_contains("run `sh gen.sh`");
    env.run_orch(&["explain", "out/knight"])
        .assert_exit_code(1)
        .assert_stdout_contains("edit: deny, by rule units");
    env.run_orch(&["explain", ".env"])
        .assert_exit_code(1)
        .assert_stdout_contains("read: deny, by rule Read(.env)");
    env.run_orch(&["explain", "--command", "./gen.sh"])
        .assert_exit_code(0)
        .assert_stdout_contains("run: allow");
}

#[test]
fn deny_and_ask_rules_match_assignments_and_operators() {
    let env = init_repo_with_rule(TestEnv::new());
    let deny = [
        "Bash(*SKIP_LINT=1*)",
        "Bash(HUSKY=0 git commit *)",
        "Bash(*BYPASS*)",
        "Bash(curl * | wc)",
    ];
    let permissions =
        serde_json::json!({"allow": ["Bash"], "ask": ["Bash(A=1 B=2 *)"], "deny": deny});
    env.write_file(
        ".claude/settings.agents.json",
        serde_json::json!({"permissions": permissions}).to_string(),
    );
    for (command, expected_decision, expected_rule) in [
        ("SKIP_LINT=1 git commit -m x", "deny", deny[0]),
        ("X=2 SKIP_LINT='1' Y=3 git commit -m x", "deny", deny[0]),
        ("env SKIP_LINT=1 git commit -m x", "deny", deny[0]),
        ("SKIP_LINT=1; export SKIP_LINT", "deny", deny[0]),
        ("value=1; SKIP_LINT=$value git commit -m x", "deny", deny[0]),
        ("SKIP_LINT=$(date) git commit -m x", "deny", "unknowable"),
        ("HUSKY=0 X=1 timeout 5 git -C . commit -m x", "deny", deny[1]),
        ("export HUSKY=0; git commit -m x", "deny", deny[1]),
        ("HUSKY=0 sh -c 'git commit -m x'", "deny", deny[1]),
        ("BYPASS_CHECKS=yes ls", "deny", deny[2]),
        ("ls && curl example.com|wc", "deny", deny[3]),
        ("B=2 A=1 ls", "ask", "Bash(A=1 B=2 *)"),
        ("A=1 ls", "allow", "Bash"),
        ("SKIP_LINT=0 git commit -m x", "allow", "Bash"),
        ("HUSKY=0 ls; git commit -m x", "allow", "Bash"),
        ("curl example.com | sort", "allow", "Bash"),
    ] {
        let report = env.run_orch(&["explain", "--json", "--command", command]).parse_json();
        assert_eq!(report["decision"], expected_decision, "{command}: {report}");
        assert_eq!(report["actions"][0]["rule"], expected_rule, "{command}: {report}");
    }
}
