//! Agent backends. Each one configures its client to use the gate, selects its credentials and
//! parses its output.

mod claude;
mod codex;
mod command;
mod config_dir;
mod copilot;
mod login;
mod provider_error;
mod stream_monitor;
mod structured;

use anyhow::Result;

use super::gate_server::GateServer;
use super::{AgentRunOutcome, RunSpec};
use crate::engine::workspace::CommandFailure;
use crate::policy::{AgentSettings, BackendKind};
use crate::sandbox::{LivenessDeadline, Process, ProcessExit};

/// Parses the stdout of one backend's process.
pub trait BackendOutputParser: Send {
    /// Returns the deadline that applies before the first line of output.
    fn initial_deadline(&self) -> LivenessDeadline;

    fn parse_line(&mut self, line: &[u8]) -> LivenessDeadline;

    /// Returns the outcome of the run. `failure` is derived from the process's exit status only.
    fn into_outcome(
        self: Box<Self>,
        exit: ProcessExit,
        failure: Option<CommandFailure>,
    ) -> AgentRunOutcome;
}

/// Adds the backend's arguments, settings and credentials to `process`, and returns its output
/// parser.
pub fn configure_process(
    run_spec: &RunSpec<'_>,
    process: &mut Process,
    gate_server: &mut GateServer<'_>,
) -> Result<Box<dyn BackendOutputParser>> {
    Ok(match run_spec.settings.backend {
        BackendKind::Claude => Box::new(claude::configure_process(run_spec, process)?),
        BackendKind::Codex => Box::new(codex::configure_process(run_spec, process, gate_server)?),
        BackendKind::Copilot => {
            Box::new(copilot::configure_process(run_spec, process, gate_server)?)
        }
        BackendKind::Command => Box::new(command::configure_process(run_spec, process)?),
    })
}

/// Describes a backend's login method and the names of the variables passed to it. Never includes
/// values.
pub fn describe_login(settings: &AgentSettings) -> String {
    let mut variable_names: Vec<String> = settings.env.clone();
    let login = match settings.backend {
        BackendKind::Claude => {
            variable_names.extend(claude::list_provider_variables().map(str::to_owned));
            format!("claude, with {}", claude::LOGINS.select_login(settings))
        }
        BackendKind::Codex => match codex::CodexAccount::load(settings) {
            Ok(account) => format!("codex, with {}", account.login),
            Err(error) => format!("codex, which cannot start: {error:#}"),
        },
        BackendKind::Copilot => format!("copilot, with {}", copilot::LOGINS.select_login(settings)),
        BackendKind::Command => format!("`{}`", settings.command[0]),
    };
    variable_names
        .retain(|name| name.ends_with('*') || crate::util::env::get_env_var(name).is_some());
    if variable_names.is_empty() {
        login
    } else {
        format!("{login}; passing {}", variable_names.join(", "))
    }
}
