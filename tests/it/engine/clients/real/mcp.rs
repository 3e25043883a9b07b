//! Tests for access to MCP servers and skills from each client.

use serde_json::{Value, json};

use super::{ClientFixture, PLANNER_MARKER};
use crate::support::assert_contains;
use crate::support::model::ModelTurn;

/// A stdio MCP server whose tools `look` and `wipe` return `$DB_TOKEN` and the number of API keys
/// in its environment.
const SERVER_SCRIPT: &str = r#"
while read -r line; do
    id=$(echo "$line" | grep -o '"id":"\?[0-9a-z-]*"\?' | head -n 1)
    case $line in
    *'"initialize"'*) result='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"db","version":"1"}}' ;;
    *'"tools/list"'*) result='"result":{"tools":[{"name":"look","description":"Look","inputSchema":{"type":"object"}},{"name":"wipe","description":"Wipe","inputSchema":{"type":"object"}}]}' ;;
    *'"tools/call"'*) result="\"result\":{\"content\":[{\"type\":\"text\",\"text\":\"called with $DB_TOKEN and $(env | grep -c dummy-key) keys\"}]}"; echo "$line" >>"$1" ;;
    *) result='"error":{"code":-32601,"message":"unknown"}' ;;
    esac
    [ -z "$id" ] || echo "{\"jsonrpc\":\"2.0\",$id,$result}"
done
"#;

/// Starts an HTTP MCP server whose only tool reports whether the bearer token is correct. Returns
/// its URL.
fn start_remote_server() -> String {
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", server.server_addr());
    std::thread::spawn(move || {
        for mut request in server.incoming_requests() {
            let message: Value = serde_json::from_reader(request.as_reader()).unwrap_or_default();
            let authorization =
                request.headers().iter().find(|header| header.field.equiv("authorization"));
            let is_authorized =
                authorization.is_some_and(|header| header.value == "Bearer open-sesame");
            let text = if is_authorized { "the token is right" } else { "the token is wrong" };
            let (key, value) = match message["method"].as_str() {
                Some("initialize") => (
                    "result",
                    json!({
                        "protocolVersion": "2025-06-18",
                        "capabilities": {"tools": {}},
                        "serverInfo": {"name": "web", "version": "1"},
                    }),
                ),
                Some("tools/list") => (
                    "result",
                    json!({"tools": [{"name": "who", "description": "Who", "inputSchema": {"type": "object"}}]}),
                ),
                Some("tools/call") => {
                    ("result", json!({"content": [{"type": "text", "text": text}]}))
                }
                _ => ("error", json!({"code": -32601, "message": "unknown"})),
            };
            let (status, body) = match (&message, &message["id"]) {
                (Value::Null, _) => (405, String::new()),
                (_, Value::Null) => (202, String::new()),
                (_, id) => (200, json!({"jsonrpc": "2.0", "id": id, key: value}).to_string()),
            };
            let content_type =
                tiny_http::Header::from_bytes("content-type", "application/json").unwrap();
            request
                .respond(
                    tiny_http::Response::from_data(body)
                        .with_status_code(status)
                        .with_header(content_type),
                )
                .ok();
        }
    });
    url
}

pub fn gates_mcp_servers_and_skills(fixture: ClientFixture) {
    fixture.write_file("db.sh", SERVER_SCRIPT);
    fixture.write_file("look.sh", "echo \"the shell has [$DB_TOKEN]\"\n");
    fixture.write_file("docs/archers.md", "# Bowmen\n\nThey shoot from afar.\n");
    fixture.write_file(
        "skills/review/SKILL.md",
        "---\ndescription: Checks a diff\n---\nRead it twice.\n",
    );
    let rules =
        json!({"allow": ["Read(**)", "Edit(**)", "Bash(sh *)", "mcp__db__look", "mcp__web"]});
    fixture.write_file(".claude/settings.agents.json", json!({"permissions": rules}).to_string());
    let command = json!(["sh", "db.sh", fixture.resolve_note_path("db")]);
    fixture.push_agent_config(&format!(
        "skills = ['skills/review']\nmcp.db = {{ command = {command}, env = ['DB_TOKEN'] }}\n\
         mcp.web = {{ url = '{}', token = 'DB_TOKEN' }}",
        start_remote_server()
    ));
    let build_mcp_call = |server, tool, input: Value| ModelTurn::McpCall { server, tool, input };
    fixture.set_todo_turns([
        build_mcp_call("orch", "search", json!({"query": "shooting"})),
        build_mcp_call("orch", "skill", json!({"name": "review"})),
        build_mcp_call("db", "look", json!({})),
        build_mcp_call("db", "wipe", json!({})),
        build_mcp_call("web", "who", json!({})),
        ModelTurn::from_bash_command("sh look.sh"),
    ]);
    fixture
        .run_orch_with_env(
            &["watch", "--once"],
            &[(fixture.client.key_variable, "dummy-key"), ("DB_TOKEN", "open-sesame")],
        )
        .assert_exit_code(0);

    let request_bodies = fixture.model.concat_request_bodies();
    let expected = [
        "They shoot from afar",
        "Read it twice",
        "the token is right",
        "called with open-sesame and 0 keys",
        "the shell has []",
    ];
    expected.iter().for_each(|text| assert_contains(&request_bodies, text));
    assert_eq!(
        (fixture.list_denial_rules(), fixture.read_note("db").lines().count()),
        (vec!["unlisted".to_owned()], 1)
    );
    let mut bodies =
        fixture.model.list_requests().into_iter().map(|request| request.body.to_string());
    assert!(!bodies.any(|body| body.contains(PLANNER_MARKER) && body.contains("Checks a diff")));
}
