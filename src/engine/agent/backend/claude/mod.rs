//! The `claude` backend: configures Claude Code so that every tool call goes through the gate.

mod login;
mod stream;

pub use login::{LOGINS, list_provider_variables};

use std::time::Duration;

use anyhow::Result;
use fs_err as fs;
use serde_json::{Value, json};

use crate::engine::agent::RunSpec;
use crate::engine::agent::tools::RunMcpServers;
use crate::policy::gate::hook::{CLIENT_HOOK_TIMEOUT, HookEvent};
use crate::sandbox::Process;
use crate::util::env::get_orch_executable;
use stream::ClaudeStreamParser;

const DEFAULT_ENV: [(&str, &str); 8] = [
    // Prevents `@path` in a quoted diff or topic from attaching that file without a hook call.
    ("CLAUDE_CODE_DISABLE_FILE_MENTIONS", "1"),
    // Runs must not share state, and writes to the memory directory bypass the hooks.
    ("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1"),
    // A background command keeps the client alive after its result.
    ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
    // orch creates the commits.
    ("CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS", "1"),
    // The default retries for three minutes, even with an invalid key. orch has its own retries.
    ("CLAUDE_CODE_MAX_RETRIES", "3"),
    ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    ("DISABLE_AUTOUPDATER", "1"),
    ("DISABLE_TELEMETRY", "1"),
];

pub fn configure_process(
    run_spec: &RunSpec<'_>,
    process: &mut Process,
) -> Result<ClaudeStreamParser> {
    let RunSpec { input, settings, workspace, .. } = run_spec;
    let settings_file = workspace.private_dir().join("settings.json");
    fs::write(&settings_file, build_client_settings().to_string())?;

    let tools = match input.identity.role {
        role if role.can_edit_files() => "Bash,Read,Write,Edit,NotebookEdit,Grep,Glob",
        role if role.has_tools() => "Read,Grep,Glob",
        _ => "",
    };
    let options = [
        ("--output-format", "stream-json"),
        // Without `--model`, the client silently falls back to an older model after a bad request.
        ("--model", settings.model.as_deref().unwrap_or_default()),
        ("--settings", &settings_file.to_string_lossy()),
        // Settings in the worktree could disable orch's hooks or add other hooks.
        ("--setting-sources", ""),
        ("--permission-mode", "manual"),
        ("--tools", tools),
        ("--max-budget-usd", &format!("{:.4}", run_spec.budget_usd.max(0.0001))),
        ("--json-schema", &input.schema.to_string()),
    ];
    let flags = ["-p", "--verbose", "--strict-mcp-config", "--no-session-persistence"];
    let options = options.into_iter().flat_map(|(name, value)| [name, value]);
    process.spec.argv.extend(flags.into_iter().chain(options).map(str::to_owned));
    process.spec.interrupt_first = true;

    for (name, value) in DEFAULT_ENV {
        process.env.entry(name.into()).or_insert(value.into());
    }
    process.set_env("CLAUDE_CODE_TMPDIR", workspace.get_temp_dir());
    let bash_timeout =
        workspace.base.policy.config.get_max_check_timeout().max(Duration::from_mins(2));
    process.set_env("BASH_DEFAULT_TIMEOUT_MS", bash_timeout.as_millis().to_string());
    process.set_env("BASH_MAX_TIMEOUT_MS", bash_timeout.as_millis().to_string());
    // Shorter than orch's idle timeout, so that the client can retry before it is terminated.
    process.set_env("API_TIMEOUT_MS", (settings.idle_timeout.0 * 2 / 3).as_millis().to_string());

    // The gate parses commands as bash.
    process.env.remove(std::ffi::OsStr::new("SHELL"));
    if let Ok(bash) = which::which("bash") {
        process.set_env("SHELL", bash);
    }

    let login = LOGINS.select_login(settings);
    let confinement = login.confine_commands(process);
    login::apply_login(&login, process, &workspace.private_dir().join("claude"))?;
    if let Some(servers) =
        RunMcpServers::prepare(run_spec, &confinement, process)?.write_config(run_spec)?
    {
        process.spec.argv.push(format!("--mcp-config={}", servers.display()));
    }
    let shell = confinement.into_shell_wrapper(process, workspace)?;
    process.set_env("CLAUDE_CODE_SHELL_PREFIX", shell.path());
    Ok(ClaudeStreamParser::new(login, settings.idle_timeout.0))
}

/// Builds the client's `settings.json`. By default Claude Code allows a call when a hook crashes,
/// times out or prints nothing. With these settings every tool requires permission, only the gate
/// can grant it, and a hook failure blocks the call.
fn build_client_settings() -> Value {
    let hook = |event: HookEvent| {
        let command = json!({
            "type": "command",
            "command": get_orch_executable(),
            "args": ["hook", event.name()],
            "timeout": CLIENT_HOOK_TIMEOUT.as_secs(),
            "onFailure": "block",
        });
        json!([{"matcher": "*", "hooks": [command]}])
    };
    json!({
        "disableAllHooks": false,
        "permissions": {"ask": ["Bash", "Read", "Grep", "Glob"]},
        "hooks": {
            // Detects that this file was loaded: the client silently ignores the whole file if one
            // field is invalid.
            "SessionStart": hook(HookEvent::SessionStart),
            "PreToolUse": hook(HookEvent::PreToolUse),
            "PermissionRequest": hook(HookEvent::PermissionRequest),
            "Stop": hook(HookEvent::Stop),
        },
    })
}
