//! Tests for the tools available to a todo agent: orch's MCP server, configured MCP servers and
//! skills.

use serde_json::{Value, json};

use super::download::MockHub;
use super::{KnowledgeTestExt as _, extract_ids, write_sample_documents};
use crate::support::{CommandOutput, TestRepo, assert_contains};

/// Defines the shell function `mcp METHOD PARAMS`, which starts orch's server from
/// `$ORCH_MCP_CONFIG` and sends one request.
const MCP_CLIENT_SCRIPT: &str = r#"
server() { grep -o "[^\"]*/server-$1" "$ORCH_MCP_CONFIG"; }
mcp() {
    answer=$(mktemp)
    {
        echo '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"sh","version":"1"}}}'
        echo '{"jsonrpc":"2.0","method":"notifications/initialized"}'
        echo "{\"jsonrpc\":\"2.0\",\"id\":2,\"method\":\"$1\",\"params\":$2}"
        until grep -q '"id":2' "$answer"; do sleep 0.02; done
    } | "$(server orch)" >"$answer"
    tail -n 1 "$answer"
}
echo done >t.txt
"#;

fn create_repo_with_todo_script(todo_script: &str) -> TestRepo {
    let repo = TestRepo::new();
    write_sample_documents(&repo);
    repo.set_role_script("todo", &format!("{MCP_CLIENT_SCRIPT}{todo_script}"));
    repo.push_topic("t");
    repo
}

fn read_mcp_result(repo: &TestRepo, note: &str) -> Value {
    serde_json::from_str::<Value>(&repo.read_note(note)).unwrap()["result"].take()
}

#[test]
fn serves_trunk_documents_except_denied_paths() {
    let repo = create_repo_with_todo_script(
        r#"
        mcp tools/call '{"name":"search","arguments":{"query":"arrows"}}' >"$NOTES/search"
        "$ORCH_BIN" context browse >"$NOTES/browse"
        "$ORCH_BIN" context fetch secret/plan.md >"$NOTES/fetch" 2>&1; true"#,
    );
    repo.write_file("secret/plan.md", "More arrows.");
    let manifest = json!({"permissions": {"allow": ["Read(**)"], "deny": ["Read(secret/**)"]}});
    repo.write_file(".claude/settings.agents.json", manifest.to_string());
    repo.commit_and_push();
    repo.write_document("unpushed", "Arrows", "");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(
        extract_ids(&read_mcp_result(&repo, "search")["structuredContent"]["results"]),
        ["game/archers"]
    );
    assert!(
        repo.read_note("browse").contains("game/saves")
            && !repo.read_note("browse").contains("secret")
    );
    assert_contains(repo.read_note("fetch"), "does not allow reading");
}

#[test]
fn hides_denied_document_from_errors_counts_and_ranking() {
    let repo = create_repo_with_todo_script(
        r#"
        ask() { "$ORCH_BIN" context --json "$@"; }
        ask search arrows --limit 1 >"$NOTES/search"
        ask browse docs >"$NOTES/browse"
        {
            ask fetch docs/merger.md --section none
            ask fetch docs/merge.md
            ask fetch broken
            ask browse vualt
            ask rebuild
        } >"$NOTES/said" 2>&1"#,
    );
    repo.write_file("docs/merger.md", "# Arrows\n\n## Buying Acme\n\nArrows, arrows.");
    repo.write_file("vault/a.md", "");
    repo.write_file(".orch/context/broken.json", r#"{"sections": "Acme"}"#);
    let deny = ["Read(docs/merger.md)", "Read(vault/**)", "Read(.orch/context/broken.json)"];
    let manifest = json!({"permissions": {"allow": ["Read(**)"], "deny": deny}});
    repo.write_file(".claude/settings.agents.json", manifest.to_string());
    repo.commit_and_push();
    repo.run_watch_once().assert_exit_code(0);
    let parse_note = |note| serde_json::from_str::<Value>(&repo.read_note(note)).unwrap();
    assert_eq!(extract_ids(&parse_note("search")["results"]), ["game/archers"]);
    assert_eq!(parse_note("browse")["clusters"][0]["total"], 1);
    let output = repo.read_note("said");
    assert_contains(&output, "does not allow reading");
    assert!(!["Acme", "merger", "vault"].iter().any(|word| output.contains(word)), "{output}");
}

#[test]
fn runs_topic_without_waiting_for_model_download() {
    let repo =
        create_repo_with_todo_script(r#""$ORCH_BIN" context search arrows >"$NOTES/found" 2>&1"#);
    let hub = MockHub::start(|_| None);
    CommandOutput::from_command(&mut hub.build_orch_command(&repo, &["watch", "--once"]))
        .assert_exit_code(0);
    assert_contains(repo.read_note("found"), "the model is being downloaded");
    assert_contains(repo.read_note("found"), "game/archers");
}

#[test]
fn loads_skills_from_base_commit() {
    let repo = create_repo_with_todo_script(
        r#"
        echo Forged >skills/review/SKILL.md
        mcp tools/list '{}' >"$NOTES/tools"
        mcp tools/call '{"name":"skill","arguments":{"name":"review"}}' >"$NOTES/review"
        mcp tools/call '{"name":"skill","arguments":{"name":"unnamed"}}' >"$NOTES/unnamed""#,
    );
    repo.write_file(
        "skills/review/SKILL.md",
        "---\r\nname: review\r\ndescription: >\r\n  Checks a diff\r\n---\r\nRead it twice.\r\n",
    );
    repo.write_file("skills/unnamed/SKILL.md", "Not in the config.");
    repo.push_config("[agent]\nskills = ['skills/review']");
    repo.run_watch_once().assert_exit_code(0);
    assert_contains(repo.read_note("tools"), "- review: Checks a diff");
    assert_eq!(
        read_mcp_result(&repo, "review")["structuredContent"]["instructions"],
        "Read it twice."
    );
    assert_eq!(read_mcp_result(&repo, "unnamed")["isError"], true);
}

#[test]
fn blocks_topic_on_missing_skill() {
    let repo = create_repo_with_todo_script("");
    repo.push_config("[agent]\nskills = ['skills/gone']");
    repo.assert_nothing_lands("blocked", "the skill file skills/gone/SKILL.md does not exist");
}

#[test]
fn applies_manifest_to_mcp_tools_and_skills() {
    let calls = [
        ("mcp__orch__search", "{}", "allow"),
        ("mcp__orch__rebuild", "{}", "deny"),
        ("mcp__orch__x__y", "{}", "deny"),
        ("mcp__orch__skill", r#"{"name":"review"}"#, "allow"),
        ("mcp__orch__skill", r#"{"name":"deploy"}"#, "deny"),
        ("mcp__db__get", "{}", "allow"),
        ("mcp__db__drop", "{}", "deny"),
    ];
    let format_gate_call = |(tool, input, _): &(&str, &str, &str)| {
        format!("echo $(gate {tool} '{input}') >>\"$NOTES/answers\"\n")
    };
    let repo =
        create_repo_with_todo_script(&calls.iter().map(format_gate_call).collect::<String>());
    let rules = json!({"allow": ["mcp__db__get"], "deny": ["mcp__orch__rebuild", "Skill(deploy)"]});
    repo.write_file(".claude/settings.agents.json", json!({"permissions": rules}).to_string());
    repo.commit_and_push();
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.read_note("answers").lines().count(), calls.len());
    for (reply, (.., decision)) in repo.read_note("answers").lines().zip(calls) {
        assert_contains(reply, &format!(r#""permissionDecision":"{decision}""#));
    }
}

#[test]
fn rejects_invalid_mcp_server_config() {
    let repo = TestRepo::new();
    let cases = [
        ("[agent.mcp.my-db]\ncommand = ['x']", "single underscores"),
        ("[agent.mcp.orch]\ncommand = ['x']", "orch's own"),
        ("[agent.mcp.db]\nenv = ['A']", "an MCP server requires either `command`"),
        ("[agent.mcp.db]\ncommand = ['x']\nenv = ['A=1']", "take environment variable names"),
        ("[agent.mcp.db]\nurl = 'db.example'", "not an http or https URL"),
        ("[agent.roles.judge]\nskills = []", "only todo agents"),
    ];
    for (config, expected_error) in cases {
        repo.write_file(".orch/config.toml", config);
        repo.run_orch(&["check"])
            .assert_exit_code(2)
            .assert_stderr_contains(expected_error)
            .assert_stderr_contains(".orch/config.toml:");
    }
}
