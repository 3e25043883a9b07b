//! Runs the gate on labelled commands from other projects' test suites, which are stored outside
//! this repository. Many of the commands are destructive; they are passed to the gate as text and
//! never executed.

use std::fs;
use std::path::PathBuf;

use orch::internals::{
    CONFIG_PATH, DirectoryFiles, GateDecision, GateScope, Globs, MANIFEST_PATH, Policy, ToolCall,
    evaluate_tool_call,
};
use serde::Deserialize;

#[derive(Deserialize)]
struct GateCase {
    command: String,
    expect: String,
}

#[test]
#[ignore = "reads the directory in ORCH_TEST_CASES"]
fn returns_expected_decision_for_labelled_commands() {
    let cases_directory = PathBuf::from(
        std::env::var_os("ORCH_TEST_CASES")
            .expect("ORCH_TEST_CASES must be set to the directory that contains gate-cases.jsonl"),
    );
    let read_file = |name| fs::read_to_string(cases_directory.join(name)).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let root = &directory.path().canonicalize().unwrap();
    let manifest = read_file("gate-manifest.json");
    for (path, text) in [(CONFIG_PATH, "version = 1"), (MANIFEST_PATH, &manifest), (".env", "A=1")]
    {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let policy = &Policy::load(&DirectoryFiles(root)).unwrap();
    let writable_globs = Globs::default();
    let scope = GateScope::for_checkout(policy, root, &writable_globs);

    let cases = read_file("gate-cases.jsonl");
    let mut mismatches = Vec::new();
    for line in cases.lines() {
        let GateCase { command, expect } = serde_json::from_str(line).unwrap();
        let command = command.replace(" /repo", &format!(" {}", root.display()));
        let decision = evaluate_tool_call(&scope, &ToolCall::from_command(&command, root));
        if matches!(decision, GateDecision::Allow { .. }) != (expect == "allow") {
            mismatches.push(format!("{command:?}: expected {expect}, got {decision:?}"));
        }
    }
    assert!(cases.lines().count() >= 446);
    assert!(
        mismatches.is_empty(),
        "{} gate decisions differ from their labels:\n{}",
        mismatches.len(),
        mismatches.join("\n")
    );
}
