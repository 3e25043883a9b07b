//! Tests for the built-in rule packs.

use crate::cli::check::list_violations;
use crate::support::TestEnv;

fn init_repo_with_packs() -> TestEnv {
    let env = TestEnv::new();
    let init_args = ["init", "--no-agents", "--rules", "determinism,secrets", "--rules", "hygiene"];
    env.run_orch(&init_args)
        .assert_exit_code(0)
        .assert_stdout_contains("adjust `paths` in .orch/rules/determinism.toml");
    env
}

#[test]
fn packs_have_examples_and_pass_their_own_rules() {
    let env = init_repo_with_packs();
    for name in ["determinism", "secrets", "hygiene"] {
        let pack: toml::Table = env.read_file(&format!(".orch/rules/{name}.toml")).parse().unwrap();
        for rule in pack["forbid"].as_array().unwrap() {
            assert!(["bad", "good"].iter().all(|key| rule[key].get(0).is_some()), "{rule}");
        }
    }
    env.run_orch(&["check", "--all"]).assert_exit_code(0);
}

#[test]
fn packs_report_only_expected_violations() {
    let env = init_repo_with_packs();
    let hash_map = "use std::collections::HashMap;\n";
    env.write_file(
        "sim/src/lib.rs",
        format!("{hash_map}// Not Instant::now(), which differs.\nx.sqrt()\n"),
    );
    env.write_file("sim/tests/replay.rs", format!("{hash_map}#[ignore]\n"));
    env.write_file(".env", format!("TOKEN=ghp_{}\n", "a1".repeat(18)));
    env.write_file("README.md", "Licence\n=======\n");
    env.write_file("main.py", "<<<<<<< ours\n=======\n");
    let expected = [
        "no-service-token .env:1",
        "conflict-marker main.py:1",
        "no-conflict-remains main.py:2",
        "no-hash-order sim/src/lib.rs:1",
        "no-platform-float sim/src/lib.rs:3",
        "no-skipped-test sim/tests/replay.rs:2",
    ];
    assert_eq!(list_violations(&env, &[]), expected);
}

#[test]
fn keeps_edited_pack_and_rejects_unknown_pack() {
    let env = init_repo_with_packs();
    env.write_file(".orch/rules/secrets.toml", "# Ours.\n");
    env.run_orch(&["init", "--rules", "secrets"])
        .assert_exit_code(0)
        .assert_stdout_contains("kept your .orch/rules/secrets.toml");
    assert_eq!(env.read_file(".orch/rules/secrets.toml"), "# Ours.\n");
    env.run_orch(&["init", "--rules", "secret"])
        .assert_exit_code(2)
        .assert_stderr_contains("determinism, secrets, hygiene");
}

#[test]
fn redacts_secrets_in_all_diagnostics() {
    let env = init_repo_with_packs();
    let secret = "a1".repeat(41);
    // The secret in `lib.rs` also violates a rule that does not redact. The one in `key.json`
    // extends beyond the pattern's match.
    env.write_file("lib.rs", format!("HashMap::from(\"github_pat_{secret}\");\nHashSet::new();\n"));
    env.write_file("key.json", format!("-----{} PRIVATE KEY-----\\n{secret}\n", "BEGIN"));
    env.write_file("url", format!("postgres://app:{secret}@db.acme.io\nAIza{secret}\n"));
    let output = env
        .run_orch(&["check"])
        .assert_exit_code(1)
        .assert_stdout_contains("6 violations")
        .assert_stdout_contains("[redacted]");
    assert!(!output.assert_stdout_contains("HashSet::new();").to_combined_text().contains("a1a1"));
    assert!(!env.run_orch(&["check", "--json"]).to_combined_text().contains("a1a1"));
}
