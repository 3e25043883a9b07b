//! Snapshot tests for the prompt that each agent receives.

use serde_json::json;

use crate::support::TestRepo;

#[test]
fn prompts_match_snapshots() {
    let repo = TestRepo::new();
    repo.write_file("AGENTS.md", "Keep greetings short.\r\n");
    repo.run_shell("ln -s AGENTS.md CLAUDE.md");
    repo.push_rules(
        "[[forbid]]\nid = 'calm'\npaths = ['*.txt']\npattern = '!'\nmessage = 'Use a full stop.'
         [[codegen]]\nid = 'copy'\nsources = ['a.in']\noutputs = ['a.out']\nrun = 'true'",
    );
    repo.write_file(
        ".orch/topics/t.md",
        "---\nmay_change: [docs/**]\n---\n# Greet in French\n\nSay `bonjour`.\n",
    );
    repo.commit_and_push();
    repo.set_plan(
        json!([{"id": "greet", "task": "Change the greeting.", "files": ["greeting.txt"]}]),
    );
    let todo_script = r#"case $TRY in
        1) echo 'I am stuck.' >&2; exit 1 ;;
        2) echo bonjour >greeting.txt; echo '{"summary":"Translated it."}' ;;
        3) sed -i s/hello/bonjour/g tests/greeting.sh; echo '{"deviations":["The test now expects French."]}' ;;
    esac"#;
    repo.set_role_script("todo", todo_script);
    repo.run_watch_once().assert_exit_code(0);
    for name in ["planner", "greet", "synthesizer", "repair", "judge"] {
        insta::assert_snapshot!(name, repo.read_prompt(name));
    }
}

#[test]
fn lists_only_existing_scripts_as_protected() {
    let repo = TestRepo::new();
    repo.push_config("[workspace]\nsetup = 'true || .venv/bin/python -m venv'");
    repo.push_topic("t");
    repo.run_watch_once().assert_exit_code(0);
    let prompt = repo.read_prompt("t.todo");
    let line = prompt.lines().find(|line| line.contains("Only a person")).unwrap();
    assert!(line.ends_with("`.claude/`, `check.sh` or the CI workflows."), "{line}");
}
