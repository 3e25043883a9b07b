//! Tests that Codex and Copilot tool calls are evaluated with the same rules as Claude Code's.

use serde_json::{Value, json};

use super::{GateFixture, format_outcome};
use crate::policy::gate::{CallKind, ClientKind, ToolCall};

fn parse_call(
    fixture: &GateFixture,
    client: ClientKind,
    tool: &str,
    input: &Value,
) -> anyhow::Result<ToolCall> {
    let payload = match client {
        ClientKind::Copilot => {
            json!({"cwd": fixture.get_root_path(), "toolName": tool, "toolArgs": input})
        }
        _ => json!({"cwd": fixture.get_root_path(), "tool_name": tool, "tool_input": input}),
    };
    client.parse_tool_call(payload.to_string().as_bytes())
}

fn evaluate_payload(
    fixture: &GateFixture,
    client: ClientKind,
    tool: &str,
    input: &Value,
) -> String {
    parse_call(fixture, client, tool, input).map_or_else(
        |_| "unreadable".to_owned(),
        |call| format_outcome(&fixture.evaluate_call(&call)),
    )
}

#[test]
fn evaluates_every_file_in_patch() {
    let fixture = GateFixture::new();
    for (body, expected) in [
        ("*** Add File: a.txt\n+one\n*** Delete File: README.md", "allow"),
        ("*** Add File: a.txt\n+one\n*** Delete File: db/migrations/1.sql", "migrations"),
        ("*** Add File: a.txt\n+one\n  *** Delete File: db/migrations/1.sql ", "migrations"),
        ("*** Add File: a.txt\r\n+one\r\n*** Delete File: db/migrations/1.sql\r", "migrations"),
        ("*** Add File: a.txt\n+*** Delete File: db/migrations/1.sql", "allow"),
        ("*** Add File: sim/new.rs\n+use HashMap;", "no-hashmap"),
        ("*** Update File: sim/old.rs\n@@\n use HashMap;\n+use Vec;\n*** End of File", "allow"),
        ("*** Update File: sim/old.rs\n@@\n-// Map\n+// b\n@@ x\n+HashMap", "no-hashmap"),
        ("*** Update File: README.md\n*** Move to: out/generated/a.md\n@@\n+x", "units"),
        ("*** Update File: db/migrations/1.sql\n*** Move to: a.sql\n@@\n+x", "migrations"),
        ("*** Update File: README.md\n*** Move to: sim/a.rs\n@@\n+HashMap", "no-hashmap"),
        ("*** Add File: away/../db/migrations/2.sql\n+x", "migrations"),
        ("*** Add File: ../elsewhere\n+x", "outside-worktree"),
        ("*** Add File: ~/.profile\n+x", "unreadable"),
        ("*** Update File: README.md\n *** Move to: .orch/a\n+x", "unreadable"),
        ("*** Add File: a.txt\n+x\n*** Link: .orch/a", "unreadable"),
        ("*** Copy File: a.txt", "unreadable"),
        ("", "unreadable"),
    ] {
        let patch = format!("*** Begin Patch\n{body}\n*** End Patch\n");
        let codex_outcome = evaluate_payload(
            &fixture,
            ClientKind::Codex,
            "apply_patch",
            &json!({"command": patch}),
        );
        let copilot_outcome =
            evaluate_payload(&fixture, ClientKind::Copilot, "apply_patch", &json!(patch));
        assert_eq!([codex_outcome, copilot_outcome], [expected; 2], "{body}");
    }
}

#[test]
fn maps_copilot_tools_to_manifest_names() {
    let fixture = GateFixture::new();
    let edit = json!({"path": "sim/old.rs", "old_str": "a: Map", "new_str": "a: HashMap"});
    for (tool, input, expected) in [
        ("bash", json!({"command": "git push"}), "Bash(git push *)"),
        ("view", json!({"path": "README.md"}), "allow"),
        ("view", json!({"path": "secret"}), "Read(.env)"),
        ("grep", json!({"pattern": "KEY"}), "allow"),
        ("grep", json!({"pattern": "KEY", "paths": ["src", ".env"]}), "Read(.env)"),
        ("rg", json!({"pattern": "KEY", "paths": ".env"}), "Read(.env)"),
        ("glob", json!({"pattern": "*", "paths": [7]}), "unreadable"),
        ("create", json!({"path": "out/generated/a", "file_text": ""}), "units"),
        ("edit", edit, "no-hashmap"),
        ("read_bash", json!({"shellId": "0"}), "allow"),
        ("sql", json!({"query": "select 1"}), "ask unlisted"),
        ("bash", json!("ls"), "unreadable"),
    ] {
        assert_eq!(
            evaluate_payload(&fixture, ClientKind::Copilot, tool, &input),
            expected,
            "{tool} {input}"
        );
    }
}

#[test]
fn limits_read_only_codex_to_read_commands() {
    let fixture = GateFixture { read_only: true, ..GateFixture::new() };
    for (command, expected) in [
        ("cd src && nl -ba lib.rs | sed -n 1,80p", "allow"),
        ("rg -n Map sim 2>/dev/null | head; git log --oneline", "allow"),
        ("find . -name '*.rs' | xargs wc -l", "allow"),
        ("cat .env", "Read(.env)"),
        ("cat README.md >copy", "read-only"),
        ("sed -i s/a/b/ README.md", "read-only"),
        ("sort -o README.md README.md", "read-only"),
        ("find . -name '*.md' -delete", "read-only"),
        ("git diff --output=copy", "read-only"),
        ("git commit -m x", "read-only"),
        ("cargo build", "read-only"),
        ("sh ci/check.sh", "read-only"),
        ("./cat README.md", "read-only"),
    ] {
        let input = json!({"command": command});
        assert_eq!(
            evaluate_payload(&fixture, ClientKind::Codex, "Bash", &input),
            expected,
            "{command}"
        );
    }
}

#[test]
fn classifies_codex_file_printing_as_read() {
    let fixture = GateFixture::new();
    for (client, command, expected) in [
        (ClientKind::Codex, "sed -n 1,80p src/lib.rs", CallKind::Read),
        (ClientKind::Codex, "cat src/lib.rs | grep Map", CallKind::Shell),
        (ClientKind::Codex, "cat src/lib.rs >copy", CallKind::Shell),
        (ClientKind::Codex, "true", CallKind::Shell),
        (ClientKind::Claude, "cat src/lib.rs", CallKind::Shell),
    ] {
        let call = parse_call(&fixture, client, "Bash", &json!({"command": command})).unwrap();
        assert_eq!(call.classify(), expected, "{command}");
    }
}
