//! The `copilot` backend: configures Copilot CLI so that every tool call goes through the gate.

mod login;
mod stream;

pub use login::LOGINS;

use std::ffi::OsStr;
use std::io::Write as _;
use std::path::PathBuf;

use anyhow::Result;
use fs_err::{self as fs, File};
use serde_json::{Value, json};

use super::config_dir::ClientConfigDir;
use super::stream_monitor::StreamMonitor;
use crate::engine::agent::RunSpec;
use crate::engine::agent::gate_server::GateServer;
use crate::engine::agent::tools::RunMcpServers;
use crate::policy::gate::ClientKind;
use crate::policy::gate::hook::{CLIENT_HOOK_TIMEOUT, HookEvent};
use crate::sandbox::Process;
use crate::util::env::{get_env_var, get_orch_executable};

/// Omits `--allow-all-tools`, which would allow a call when the hook times out.
const ARGUMENTS: [&str; 7] = [
    "--output-format=json",
    "--no-auto-update",
    "--no-ask-user",
    "--no-remote-export",
    "--disable-builtin-mcps",
    "--disable-client-telemetry",
    // The prompt includes `AGENTS.md` from the base commit; the worktree's copy may be modified.
    "--no-custom-instructions",
];

// The subset of these tools that the client provides depends on the model.
const READ_TOOLS: &str = "view,grep,rg,glob";
const WRITE_TOOLS: &str = "bash,read_bash,stop_bash,create,edit,apply_patch";

pub fn configure_process(
    run_spec: &RunSpec<'_>,
    process: &mut Process,
    gate_server: &mut GateServer<'_>,
) -> Result<StreamMonitor> {
    let RunSpec { input, settings, workspace, .. } = run_spec;
    let tools = [Some(READ_TOOLS), input.identity.role.can_edit_files().then_some(WRITE_TOOLS)];
    let tools: Vec<_> = tools.into_iter().flatten().collect();
    let argv = &mut process.spec.argv;
    argv.extend(ARGUMENTS.map(str::to_owned));
    argv.extend(settings.model.iter().map(|model| format!("--model={model}")));
    // `COPILOT_ALLOW_ALL` would make the client trust the worktree and run its hooks.
    process.env.remove(OsStr::new("COPILOT_ALLOW_ALL"));
    append_schema_to_prompt(&input.schema, process)?;

    let login = LOGINS.select_login(settings);
    login::remove_provider_variables(process);
    let confinement =
        login.confine_commands(process).with_hidden_paths([login::resolve_config_dir()]);
    let config_dir = ClientConfigDir::create(workspace, "COPILOT_HOME", process)?;
    config_dir.write_file("hooks/orch.json", &build_hooks_config())?;
    login::apply_login(&login, process, &config_dir)?;
    configure_package_cache(workspace.get_client_cache_dir().join("copilot"), process)?;
    let servers = RunMcpServers::prepare(run_spec, &confinement, process)?;
    config_dir.write_file("mcp-config.json", &servers.to_json())?;
    let tools: Vec<&str> = tools.into_iter().chain(servers.names()).collect();
    process.spec.argv.push(format!("--available-tools={}", tools.join(",")));
    gate_server.shell = Some(confinement.into_shell_wrapper(process, workspace)?);
    Ok(StreamMonitor::new(
        stream::parse_event,
        login,
        settings.idle_timeout.0,
        &gate_server.counters,
        config_dir,
    ))
}

/// Appends `schema` to the prompt file, because the client has no option for an output schema.
fn append_schema_to_prompt(schema: &Value, process: &Process) -> Result<()> {
    let Some(prompt) = &process.spec.stdin else { return Ok(()) };
    Ok(writeln!(
        File::options().append(true).open(prompt)?,
        "\n\nA program reads your last message. Make it one JSON object that fits this schema, \
         with no words before or after it.\n\n{schema}"
    )?)
}

/// Sets the client's cache directories. The client extracts about 230 MB of code and later executes
/// it from any of them, so they persist across runs and are separate from the cache that agent
/// commands can write.
fn configure_package_cache(default_cache_dir: PathBuf, process: &mut Process) -> Result<()> {
    const PACKAGE_CACHE_VARIABLE: &str = "COPILOT_PKG_CACHE_HOME";
    let cache_dir = get_env_var(PACKAGE_CACHE_VARIABLE).map_or(default_cache_dir, PathBuf::from);
    fs::create_dir_all(&cache_dir)?;
    for name in [PACKAGE_CACHE_VARIABLE, "COPILOT_CACHE_HOME", "XDG_CACHE_HOME"] {
        process.set_env(name, &cache_dir);
    }
    super::login::grant_write_access([cache_dir], process);
    Ok(())
}

fn build_hooks_config() -> Value {
    let hook = |event: HookEvent| {
        json!([{
            "type": "command",
            "exec": get_orch_executable(),
            "args": event.build_arguments(ClientKind::Copilot),
            "timeoutSec": CLIENT_HOOK_TIMEOUT.as_secs(),
        }])
    };
    json!({"version": 1, "hooks": {
        "sessionStart": hook(HookEvent::SessionStart),
        "preToolUse": hook(HookEvent::PreToolUse),
        "agentStop": hook(HookEvent::Stop),
    }})
}
