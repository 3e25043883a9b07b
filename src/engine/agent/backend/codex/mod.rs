//! The `codex` backend: configures Codex CLI so that every tool call goes through the gate.

mod account;
mod stream;

pub use account::CodexAccount;

use anyhow::Result;
use fs_err as fs;
use serde_json::{Value, json};
use toml::{Table, toml};

use super::config_dir::ClientConfigDir;
use super::stream_monitor::StreamMonitor;
use super::structured;
use crate::engine::agent::RunSpec;
use crate::engine::agent::gate_server::GateServer;
use crate::engine::agent::tools::RunMcpServers;
use crate::policy::gate::ClientKind;
use crate::policy::gate::hook::{CLIENT_HOOK_TIMEOUT, HookEvent};
use crate::sandbox::Process;
use crate::util::env::get_orch_executable;
use crate::util::text::quote_shell_word;

const ARGUMENTS: [&str; 8] = [
    "exec",
    "--json",
    "--ephemeral",
    "--skip-git-repo-check",
    "--ignore-rules",
    // Without this flag Codex silently skips orch's hooks. `CODEX_HOME` contains no other hooks.
    "--dangerously-bypass-hook-trust",
    // Codex's sandbox cannot be nested in orch's sandbox, which still applies.
    "--sandbox",
    "danger-full-access",
];

pub fn configure_process(
    run_spec: &RunSpec<'_>,
    process: &mut Process,
    gate_server: &mut GateServer<'_>,
) -> Result<StreamMonitor> {
    let RunSpec { input, settings, workspace, .. } = run_spec;
    let schema = workspace.private_dir().join("strict-schema.json");
    fs::write(&schema, structured::to_strict_schema(&input.schema).to_string())?;
    let argv = &mut process.spec.argv;
    argv.extend(ARGUMENTS.map(str::to_owned));
    argv.extend(settings.model.iter().map(|model| format!("--model={model}")));
    argv.extend([format!("--output-schema={}", schema.display()), "-".to_owned()]);

    let account = CodexAccount::load(settings)?;
    let confinement =
        account.login.confine_commands(process).with_hidden_paths(account::list_secret_files());
    let config_dir = ClientConfigDir::create(workspace, "CODEX_HOME", process)?;
    account.apply(process, &config_dir)?;
    let mut config = account.config;
    config.extend(build_config_overrides(run_spec));
    let servers = RunMcpServers::prepare(run_spec, &confinement, process)?;
    config.insert("mcp_servers".to_owned(), servers.to_codex_config(process)?);
    config_dir.write_file("config.toml", &config)?;
    config_dir.write_file("hooks.json", &build_hooks_config())?;
    gate_server.shell = Some(confinement.into_shell_wrapper(process, workspace)?);
    Ok(StreamMonitor::new(
        stream::parse_event,
        account.login,
        settings.idle_timeout.0,
        &gate_server.counters,
        config_dir,
    ))
}

fn build_config_overrides(run_spec: &RunSpec<'_>) -> Table {
    let mut config = toml! {
        approval_policy = "never"
        check_for_update_on_startup = false
        web_search = "disabled"
        // A login shell would source the user's profile and export any keys in it.
        allow_login_shell = false
        // The prompt includes `AGENTS.md` from the base commit; the worktree's copy may be
        // modified.
        project_doc_max_bytes = 0
        analytics = { enabled = false }
        agents = { enabled = false }
        skills = { include_instructions = false, bundled = { enabled = false } }

        [features]
        hooks = true
        // Input written to a terminal bypasses the hooks.
        unified_exec_tty = false
        // A snapshot contains the client's environment, including its API key.
        shell_snapshot = false
        // Would retry indefinitely during an outage. orch has its own retries.
        unbounded_connection_retries = false
        apps = false
        plugins = false
        goals = false
        image_generation = false
    };
    // Codex would load the config and hooks of a trusted worktree.
    let root = run_spec.workspace.root().display().to_string();
    let projects = Table::from_iter([(root, toml! { trust_level = "untrusted" }.into())]);
    config.insert("projects".to_owned(), projects.into());
    config
}

fn build_hooks_config() -> Value {
    let hook = |event: HookEvent| {
        let orch = quote_shell_word(&get_orch_executable().to_string_lossy());
        let command = json!({
            "type": "command",
            "command": format!("{orch} {}", event.build_arguments(ClientKind::Codex).join(" ")),
            "timeout": CLIENT_HOOK_TIMEOUT.as_secs(),
            // By default, a call is allowed if the hook crashes or times out.
            "onFailure": "block",
        });
        json!([{"hooks": [command]}])
    };
    json!({"hooks": {
        "SessionStart": hook(HookEvent::SessionStart),
        "PreToolUse": hook(HookEvent::PreToolUse),
        "Stop": hook(HookEvent::Stop),
    }})
}
