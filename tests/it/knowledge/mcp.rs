//! Tests for `orch mcp` outside an agent run.

use std::io::{BufRead as _, BufReader, Write as _};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::{KnowledgeTestExt as _, create_env_with_documents, extract_ids};
use crate::support::{CommandOutput, assert_contains, wait_until};

pub struct McpTestClient(Child);

impl McpTestClient {
    pub fn start(orch: &mut Command) -> Self {
        let mut client = Self(orch.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let client_info = json!({"name": "test", "version": "1"});
        client.send_request(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client_info}),
        );
        client.send_message(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        client
    }

    fn send_message(&mut self, message: &Value) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn send_request(&mut self, method: &str, params: Value) -> Value {
        self.send_message(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        let line = BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        serde_json::from_str::<Value>(&line).unwrap()["result"].take()
    }

    /// Calls the tool `name` and returns its structured result, or the error text.
    pub fn call_tool(&mut self, name: &str, arguments: Value) -> Value {
        let mut result =
            self.send_request("tools/call", json!({"name": name, "arguments": arguments}));
        if result["isError"] == true {
            result["content"][0]["text"].take()
        } else {
            result["structuredContent"].take()
        }
    }
}

impl Drop for McpTestClient {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        self.0.wait().ok();
    }
}

#[test]
fn server_tracks_file_changes_and_survives_cache_deletion() {
    let env = create_env_with_documents();
    let mut client = McpTestClient::start(&mut env.build_orch_command(&["mcp"]));
    let mut search_ids =
        |query: &str| extract_ids(&client.call_tool("search", json!({"query": query}))["results"]);
    assert_eq!(search_ids("arrows"), ["game/archers"]);
    env.write_document("new", "Catapults", "");
    wait_until("the new document", || search_ids("catapult") == ["new"]);
    std::fs::remove_dir_all(env.find_state_dir()).unwrap();
    env.write_document("newer", "Rams", "");
    wait_until("the newer document", || search_ids("ram") == ["newer"]);
}

#[test]
fn server_reloads_config() {
    let env = create_env_with_documents();
    env.write_file("docs/siege.md", "# Trebuchets\n");
    let mut client = McpTestClient::start(&mut env.build_orch_command(&["mcp"]));
    let mut run_search = || client.call_tool("search", json!({"query": "trebuchets"}));
    assert_eq!(extract_ids(&run_search()["results"]), ["docs/siege.md"]);
    env.write_file(".orch/config.toml", "[context]\nexclud = ['docs']");
    assert_contains(run_search().as_str().unwrap(), "config.toml:2: unknown key `exclud`");
    env.write_file(".orch/config.toml", "[context]\nexclude = ['docs']\nembeddings = false");
    assert_eq!(run_search()["results"], json!([]));
}

#[test]
fn returns_descriptive_error_for_invalid_call() {
    let env = create_env_with_documents();
    let mut client = McpTestClient::start(&mut env.build_orch_command(&["mcp"]));
    let cases = [
        ("search", json!({}), "missing field `query`"),
        ("search", json!({"query": "a", "limit": -1}), "limit"),
        ("browse", json!({"limit": 0}), "at least 1"),
        ("fetch", json!({"id": "/etc/passwd"}), "there is no document"),
        ("erase", json!({}), "expected one of `search`"),
    ];
    for (tool, arguments, expected) in cases {
        assert_contains(client.call_tool(tool, arguments).as_str().unwrap(), expected);
    }
}

#[test]
fn bounds_response_size() {
    let env = create_env_with_documents();
    env.write_document("long", "Long", &"é ".repeat(200_000));
    (0..150).for_each(|index| env.write_document(&format!("many/{index}"), "One of many", ""));
    let mut client = McpTestClient::start(&mut env.build_orch_command(&["mcp"]));
    let document = client.call_tool("fetch", json!({"id": "long"}));
    assert!(document.to_string().len() < 42_000 && document["notice"].is_string());

    let list_ids = |page: &Value| -> Vec<String> {
        page["clusters"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|cluster| extract_ids(&cluster["documents"]))
            .collect()
    };
    let first_page = client.call_tool("browse", json!({}));
    let second_page = client.call_tool("browse", json!({"offset": first_page["next"]}));
    assert!(list_ids(&first_page).len() == 100 && second_page["next"].is_null());
    assert_eq!(
        [list_ids(&first_page), list_ids(&second_page)].concat(),
        list_ids(&env.run_context(&["browse"]))
    );
}

#[test]
#[ignore = "needs the official Python SDK; .ci/knowledge runs it"]
fn official_sdk_calls_every_tool() {
    let env = create_env_with_documents();
    let python = std::env::var("ORCH_TEST_PYTHON").unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/knowledge/sdk_client.py");
    let output = CommandOutput::from_command(
        env.build_command(python).args([script, env!("CARGO_BIN_EXE_orch")]),
    );
    let results = output.assert_exit_code(0).parse_json();
    assert_eq!(results["tools"], json!(["search", "browse", "fetch", "rebuild"]));
    assert_eq!(extract_ids(&results["search"]["results"]), ["game/saves"]);
    assert_eq!(results["browse"]["clusters"][1]["name"], "game");
    assert_eq!(results["fetch"]["title"], "Billing");
    assert_eq!(results["rebuild"]["documents"], 3);
    assert_eq!(results["unknown_id_is_an_error"], true);
}
