//! Tests the schemas, shell completions and man pages with the programs that consume them.
//! `.ci/manual` runs the tests that require those programs.

use std::fs;
use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::docs::{DocPage, is_rule_file};
use crate::support::{CommandOutput, TestEnv, assert_contains, wait_until};

const CONFIG_PATH: &str = ".orch/config.toml";
const RULES_PATH: &str = ".orch/rules/secrets.toml";

fn build_tool_command(env: &TestEnv, name: &str) -> Command {
    env.build_command(PathBuf::from(std::env::var_os("ORCH_TEST_TOOLS").unwrap()).join(name))
}

fn create_initialized_repo() -> TestEnv {
    let env = TestEnv::new();
    env.write_file("Cargo.toml", "");
    env.run_orch(&["init", "--rules", "secrets,hygiene,determinism"]).assert_exit_code(0);
    env
}

/// Returns the first line of the file at `path`, which is its `#:schema` directive, followed by
/// `text`.
fn prepend_schema_directive(env: &TestEnv, path: &str, text: &str) -> String {
    format!("{}\n{text}", env.read_file(path).lines().next().unwrap())
}

#[test]
fn init_links_each_file_to_its_schema() {
    let env = create_initialized_repo();
    for (path, kind) in [(CONFIG_PATH, "config"), (RULES_PATH, "rules")] {
        let directive = prepend_schema_directive(&env, path, "");
        let schema_path = directive.trim().strip_prefix("#:schema ").unwrap();
        let schema =
            fs::read_to_string(env.resolve_path("repo").join(path).with_file_name(schema_path));
        assert_eq!(schema.unwrap(), env.run_orch(&["schema", kind]).assert_exit_code(0).stdout);
    }
    env.run_orch(&["check", "--all"]).assert_exit_code(0);
}

#[test]
fn bash_completes_visible_commands_options_and_values() {
    let env = TestEnv::new();
    env.write_file("orch.bash", env.run_orch(&["completions", "bash"]).assert_exit_code(0).stdout);
    let complete = |line: &str| {
        let script = r#". ./orch.bash; COMP_WORDS=(orch "$@"); COMP_CWORD=$#
            _orch orch "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"; echo "${COMPREPLY[*]}""#;
        let mut bash = env.build_command("bash");
        CommandOutput::from_command(bash.args(["-c", script, "bash"]).args(line.split(' ')))
            .assert_exit_code(0)
            .stdout
    };
    assert_eq!(complete("de"), "demo\n");
    assert_eq!(complete("status --re"), "--ready --remote\n");
    assert_eq!(complete("init --rules "), "determinism secrets hygiene\n");
    assert_eq!(complete("con"), "context\n");
}

#[test]
fn generates_man_page_for_every_command() {
    let env = TestEnv::new();
    env.run_orch(&["man", "share/man1"]).assert_exit_code(0);
    assert_eq!(env.read_file("share/man1/orch.1").trim(), env.run_orch(&["man"]).stdout.trim());
    for command in orch::internals::build_public_command().get_subcommands() {
        assert_contains(env.read_file(&format!("share/man1/orch-{command}.1")), ".SH SYNOPSIS");
    }
    env.run_orch(&["man", "share/man1/orch.1"])
        .assert_exit_code(2)
        .assert_stderr_contains("cannot write to");
}

#[test]
#[ignore = "needs zsh, fish and mandoc"]
fn zsh_fish_and_mandoc_accept_generated_files() {
    let env = TestEnv::new();
    env.write_file("_orch", env.run_orch(&["completions", "zsh"]).assert_exit_code(0).stdout);
    let load =
        "fpath+=$PWD; autoload compinit; compinit -uD; autoload +X _orch; echo $_comps[orch]";
    CommandOutput::from_command(build_tool_command(&env, "zsh").args(["-fec", load]))
        .assert_exit_code(0)
        .assert_stdout_contains("_orch");

    env.write_file("orch.fish", env.run_orch(&["completions", "fish"]).assert_exit_code(0).stdout);
    let completion_script = "source orch.fish; complete --do-complete 'orch hooks un'";
    CommandOutput::from_command(build_tool_command(&env, "fish").args(["-c", completion_script]))
        .assert_exit_code(0)
        .assert_stdout_contains("uninstall\tRemove orch's");

    env.run_orch(&["man", "man1"]).assert_exit_code(0);
    let pages =
        fs::read_dir(env.resolve_path("repo/man1")).unwrap().map(|page| page.unwrap().path());
    CommandOutput::from_command(
        build_tool_command(&env, "mandoc").args(["-Tlint", "-Werror"]).args(pages),
    )
    .assert_exit_code(0);
    CommandOutput::from_command(
        build_tool_command(&env, "mandoc").args(["-Thtml", "man1/orch-watch.1"]),
    )
    .assert_exit_code(0)
    .assert_stdout_contains("--once");
}

#[test]
#[ignore = "needs taplo"]
fn taplo_and_orch_accept_and_reject_same_files() {
    let env = create_initialized_repo();
    let packs = ["hygiene", "determinism"].map(|pack| format!(".orch/rules/{pack}.toml"));
    CommandOutput::from_command(
        build_tool_command(&env, "taplo").args(["lint", CONFIG_PATH, RULES_PATH]).args(packs),
    )
    .assert_exit_code(0);
    let validate = |text: &str| {
        let path = if is_rule_file(text) { RULES_PATH } else { CONFIG_PATH };
        let original_content = env.read_file(path);
        env.write_file(path, prepend_schema_directive(&env, path, text));
        let taplo =
            CommandOutput::from_command(build_tool_command(&env, "taplo").args(["lint", path]));
        let is_loadable = orch::internals::Policy::load(&orch::internals::DirectoryFiles(
            &env.resolve_path("repo"),
        ))
        .is_ok();
        env.write_file(path, original_content);
        (taplo.exit_code == Some(0), is_loadable)
    };

    let valid_files = [
        include_str!("../../../.orch/config.toml"),
        include_str!("../../../.orch/rules/project.toml"),
        include_str!("../../../fixtures/demo/orch/config.toml"),
        include_str!("../../../fixtures/demo/orch/rules.toml"),
        "forge.kind = 'forgejo'\nstorage.logs = 1024\nwatch.poll = '1m 30s'\nbudget.day_usd = 0.5",
        "[agent.roles.todo]\nskills = ['s']\nmcp.db.command = ['db']\nspiral.kill = 20",
    ];
    let documented_examples =
        DocPage::load_all().into_iter().flat_map(|page| page.extract_code_blocks("toml"));
    for text in documented_examples.chain(valid_files.map(str::to_owned)) {
        let text = text.replace("no-hashmap", "another-id");
        assert_eq!(validate(&text), (true, true), "{text}");
    }
    for text in [
        "version = 2",
        "[wach]",
        "watch.poll = 30",
        "watch.poll = '30'",
        "watch.topics = 0",
        "watch.land = 'merge'",
        "agent.command = 'claude'",
        "agent.roles.jury.model = 'opus'",
        "agent.roles.judge.modell = 'opus'",
        "agent.roles.judge.skills = []",
        "agent.mcp.db.comand = ['db']",
        "budget.day_usd = -1",
        "notify.on = ['landed']",
        "web.port = 70000",
        "[[check]]\nname = 'test'",
        "[[check]]\nname = 'test'\nrun = ' '",
        "[[protect]]\nid = 'a'\npaths = []",
        "[[protect]]\nid = 'a'\npaths = 'src'",
        "[[forbid]]\nid = 'a'\npaths = ['*']\npattern = 'x'",
        "[[codegen]]\nid = 'a'\nsources = ['a']\noutput = ['b']\nrun = 'make'",
    ] {
        assert_eq!(validate(text), (false, false), "{text}");
    }
}

#[test]
#[ignore = "needs taplo"]
fn language_server_completes_keys_and_values_with_descriptions() {
    let env = create_initialized_repo();
    let mut client = LspClient::start(&env);
    for (path, input, expected) in [
        (CONFIG_PATH, "[watch]\nle", "stops renewing it"),
        (CONFIG_PATH, "[agent]\nbackend = ", "copilot"),
        (CONFIG_PATH, "[agent.roles.judge]\nmo", "passed to the client"),
        (RULES_PATH, "[[forbid]]\n", "from diagnostics"),
    ] {
        let uri = format!("file://{}", env.resolve_path("repo").join(path).display());
        let text = prepend_schema_directive(&env, path, input);
        let (line, last) = text.split('\n').enumerate().last().unwrap();
        let end = json!({"line": line, "character": last.len()});
        let document = json!({"uri": uri, "languageId": "toml", "version": 1, "text": text});
        wait_until(expected, || {
            client.send_message(
                json!({"method": "textDocument/didOpen", "params": {"textDocument": document}}),
            );
            let position_params = json!({"textDocument": {"uri": uri}, "position": end});
            client
                .send_request("textDocument/completion", position_params)
                .to_string()
                .contains(expected)
        });
    }
}

/// A client for Taplo's language server, which the Even Better TOML extension also uses.
struct LspClient {
    server: Child,
    output: BufReader<ChildStdout>,
    request_count: u32,
}

impl LspClient {
    fn start(env: &TestEnv) -> Self {
        let mut taplo = build_tool_command(env, "taplo");
        taplo.args(["lsp", "stdio"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = taplo.stderr(Stdio::null()).spawn().unwrap();
        let output = BufReader::new(server.stdout.take().unwrap());
        let mut client = Self { server, output, request_count: 0 };
        let directory = json!({"name": "repo", "uri": format!("file://{}", env.resolve_path("repo").display())});
        client.send_request(
            "initialize",
            json!({"capabilities": {}, "workspaceFolders": [directory]}),
        );
        client.send_message(json!({"method": "initialized", "params": {}}));
        client
    }

    fn send_message(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let input = self.server.stdin.as_mut().unwrap();
        let body = message.to_string();
        write!(input, "Content-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    }

    fn receive_message(&mut self) -> Value {
        let mut headers = String::new();
        while !headers.ends_with("\r\n\r\n") {
            assert_ne!(
                self.output.read_line(&mut headers).unwrap(),
                0,
                "taplo closed stdout before sending a complete header"
            );
        }
        let mut body = vec![0; headers.split_whitespace().nth(1).unwrap().parse().unwrap()];
        self.output.read_exact(&mut body).unwrap();
        serde_json::from_slice(&body).unwrap()
    }

    fn send_request(&mut self, method: &str, params: Value) -> Value {
        self.request_count += 1;
        self.send_message(json!({"id": self.request_count, "method": method, "params": params}));
        loop {
            let message = self.receive_message();
            if message["method"] == "workspace/configuration" {
                // With no schema catalogs, the schema can only come from the file's `#:schema`
                // directive.
                let settings = json!({"schema": {"enabled": true, "catalogs": []}});
                let results =
                    message["params"]["items"].as_array().unwrap().iter().map(|_| settings.clone());
                self.send_message(
                    json!({"id": message["id"], "result": Value::from_iter(results)}),
                );
            } else if message["method"].is_null() && message["id"] == self.request_count {
                return message;
            }
        }
    }
}

impl Drop for LspClient {
    fn drop(&mut self) {
        self.server.kill().ok();
        self.server.wait().ok();
    }
}
