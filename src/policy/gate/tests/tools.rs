use serde_json::{Value, json};

use super::{GateFixture, format_outcome};
use crate::policy::gate::{CallKind, ToolCall};
use crate::util::glob::Globs;

#[track_caller]
fn assert_tool_outcomes(fixture: &GateFixture, cases: &[(&str, Value, &str)]) {
    for (tool, input, expected) in cases {
        assert_eq!(
            format_outcome(&fixture.evaluate_tool(tool, input)),
            *expected,
            "{tool} {input}"
        );
    }
}

fn build_write_input(path: &str, content: &str) -> Value {
    json!({ "file_path": path, "content": content })
}

fn build_edit_input(old: &str, new: &str, replace_all: bool) -> Value {
    json!({ "file_path": "sim/old.rs", "old_string": old, "new_string": new, "replace_all": replace_all })
}

#[test]
fn applies_read_rules_to_read_and_search_tools() {
    assert_tool_outcomes(
        &GateFixture::new(),
        &[
            ("Read", json!({ "file_path": ".env.example" }), "allow"),
            ("Read", json!({ "file_path": "../scratch/note" }), "allow"),
            ("Read", json!({ "file_path": "sub/.env" }), "Read(.env)"),
            ("Read", json!({ "file_path": "secret" }), "Read(.env)"),
            ("Read", json!({ "file_path": "away/notes" }), "ask unlisted"),
            ("Grep", json!({ "pattern": ".env" }), "allow"),
            ("Grep", json!({ "pattern": "KEY", "path": ".env" }), "Read(.env)"),
            ("Grep", json!({ "pattern": "KEY", "glob": "**/.env*" }), "Read(.env)"),
            ("Grep", json!({ "pattern": "KEY", "glob": ".e*" }), "Read(.env)"),
            ("Grep", json!({ "pattern": "KEY", "glob": "*.rs,.?nv" }), "Read(.env)"),
            ("Grep", json!({ "pattern": "KEY", "glob": "*.{rs,env}" }), "Read(.env)"),
            ("Grep", json!({ "pattern": "KEY", "glob": "*.{rs,md} !.env" }), "allow"),
            ("Read", json!({ "file_path": "../caches/cargo/registry/a.rs" }), "allow"),
            ("Glob", json!({ "pattern": "**/*.*" }), "allow"),
            ("Glob", json!({ "pattern": "src/**/*.rs" }), "allow"),
            ("Glob", json!({ "pattern": "../home/.ssh/*" }), "Read(~/.ssh/**)"),
        ],
    );
}

#[test]
fn evaluates_only_added_lines_of_edits() {
    assert_tool_outcomes(
        &GateFixture::new(),
        &[
            ("Write", build_write_input("sim/old.rs", "fn a() {}\nuse HashMap;\n"), "allow"),
            ("Write", build_write_input("sim/new.rs", "use HashMap;\n"), "no-hashmap"),
            ("Write", build_write_input("schema/2.sql", ""), "migrations"),
            ("Write", build_write_input("out/generated/units.rs", ""), "units"),
            ("Edit", build_edit_input("use HashMap;", "use HashMap;\nuse Vec;", false), "allow"),
            ("Edit", build_edit_input(" Map", " HashMap", false), "allow"),
            ("Edit", build_edit_input(" Map", " HashMap", true), "no-hashmap"),
            ("Edit", build_edit_input("a: ", "a: Hash", false), "no-hashmap"),
            ("Edit", build_edit_input("not there", "HashMap", false), "no-hashmap"),
            (
                "NotebookEdit",
                json!({ "notebook_path": ".claude/a.ipynb", "new_source": "" }),
                "agent-settings",
            ),
        ],
    );
}

#[test]
fn limits_may_change_exemption_to_protected_paths() {
    let fixture = GateFixture { may_change: Globs::new(["**"]).unwrap(), ..GateFixture::new() };
    assert_tool_outcomes(
        &fixture,
        &[
            ("Write", build_write_input("db/migrations/2.sql", ""), "allow"),
            ("Write", build_write_input("out/generated/units.rs", ""), "units"),
            ("Write", build_write_input(".git/config", ""), "git-folder"),
        ],
    );
}

#[test]
fn requires_absolute_rule_for_writes_outside_worktree() {
    let fixture = GateFixture::with_permissions(json!({
        "allow": ["Write", "Edit(~/notes/**)", "Edit(../**/*.md)", "NotebookEdit(**)"],
        "deny": ["Write(*.lock)"],
    }));
    assert_tool_outcomes(
        &fixture,
        &[
            ("Write", build_write_input("a.txt", ""), "allow"),
            ("Write", build_write_input("../home/notes/a", ""), "allow"),
            ("Write", build_write_input("../home/a.md", ""), "outside-worktree"),
            ("Write", build_write_input("../home/a", ""), "outside-worktree"),
            ("Write", build_write_input("Cargo.lock", ""), "Write(*.lock)"),
            ("Edit", build_edit_input("a", "b", false), "ask unlisted"),
            ("NotebookEdit", json!({ "notebook_path": "a.ipynb" }), "ask unlisted"),
        ],
    );
}

#[test]
fn allows_only_read_and_reply_when_read_only() {
    assert_tool_outcomes(
        &GateFixture { read_only: true, ..GateFixture::new() },
        &[
            ("Read", json!({ "file_path": "README.md" }), "allow"),
            ("StructuredOutput", json!({}), "allow"),
            ("Write", build_write_input("a", ""), "read-only"),
            ("Monitor", json!({ "command": "ls" }), "read-only"),
        ],
    );
}

#[test]
fn requires_allow_rule_for_other_tools() {
    let fixture = GateFixture::with_permissions(json!({
        "allow": ["WebFetch(domain:*.example.com)", "WebFetch(domain:docs.*)", "mcp__docs",
                  "mcp__db__get_*", "Agent(Explore)", "Bash(ls *)"],
        "ask": ["Bash(run_in_background:true)"],
        "deny": ["Agent(model:op*)", "mcp__*__drop", "Structured*"],
    }));
    let url = |url| json!({ "url": url });
    assert_tool_outcomes(
        &fixture,
        &[
            ("WebFetch", url("https://a.b.EXAMPLE.com.:8/x"), "allow"),
            ("WebFetch", url("https://docs.test"), "allow"),
            ("WebFetch", url("https://example.com"), "ask unlisted"),
            ("WebFetch", url("https://docs.other.test"), "ask unlisted"),
            ("WebFetch", url("https://a.example.com@other.test"), "ask unlisted"),
            ("WebFetch", url("https://other.test\\@a.example.com"), "ask unlisted"),
            ("mcp__docs__search", json!({}), "allow"),
            ("mcp__docs2__search", json!({}), "ask unlisted"),
            ("mcp__db__get_row", json!({}), "allow"),
            ("mcp__docs__drop", json!({}), "mcp__*__drop"),
            ("Agent", json!({ "subagent_type": "Explore" }), "allow"),
            ("Agent", json!({ "subagent_type": "Explore", "model": "opus" }), "Agent(model:op*)"),
            ("Agent", json!({}), "ask unlisted"),
            ("Monitor", json!({ "command": "ls" }), "allow"),
            ("Monitor", json!({ "command": "id" }), "ask unlisted"),
            (
                "Bash",
                json!({ "command": "ls", "run_in_background": true }),
                "ask Bash(run_in_background:true)",
            ),
            ("StructuredOutput", json!({}), "allow"),
            ("EnterWorktree", json!({}), "ask unlisted"),
        ],
    );
}

#[test]
fn rejects_malformed_or_oversized_payloads() {
    let payload = |tool: &str, input: Value| {
        json!({ "cwd": "/r", "tool_name": tool, "tool_input": input }).to_string()
    };
    let call =
        ToolCall::from_claude(payload("Write", build_write_input("/r/src/a.rs", "")).as_bytes())
            .unwrap();
    assert_eq!(
        (call.tool(), call.classify(), &*call.format_summary()),
        ("Write", CallKind::Edit, "src/a.rs")
    );

    let cases = [
        ("{".to_owned(), "not a hook payload"),
        ("[".repeat(100_000), "not a hook payload"),
        (payload("Bash", json!({})), "`command` is missing"),
        (payload("Bash", json!({ "command": ["ls"] })), "`command` is not a string"),
        (payload("Read", json!({})).replace("/r", "r"), "not an absolute path"),
        (" ".repeat(ToolCall::MAX_PAYLOAD_BYTES + 1), "over 8 MiB"),
    ];
    for (payload, expected) in cases {
        let error = format!("{:#}", ToolCall::from_claude(payload.as_bytes()).unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
}
