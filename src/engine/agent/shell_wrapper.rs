//! Isolates agent commands from the client's credentials and config directory. Each command runs
//! through a wrapper script that reverts what the login added to the environment and the sandbox.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use fs_err as fs;

use crate::engine::workspace::Workspace;
use crate::sandbox::{Process, Sandbox, confinement};
use crate::util::env::get_orch_executable;
use crate::util::fs::write_executable;
use crate::util::text::quote_shell_word;

/// Environment variable that the client sets only when it starts an MCP server.
pub const MCP_SERVER_VARIABLE: &str = "ORCH_SERVING";

/// The environment and sandbox for an agent's commands.
pub struct Confinement {
    env: BTreeMap<OsString, OsString>,
    sandbox: Option<Sandbox>,
}

/// A script that runs its single argument as a confined command.
pub struct ShellWrapper(PathBuf);

impl Confinement {
    /// Captures the current environment and sandbox of `process`. Later additions apply only to the
    /// client.
    pub fn from_process(process: &Process) -> Self {
        Self { env: process.env.clone(), sandbox: process.spec.sandbox.clone() }
    }

    pub fn with_hidden_paths(mut self, paths: impl IntoIterator<Item = PathBuf>) -> Self {
        if let Some(sandbox) = &mut self.sandbox {
            sandbox.hidden.extend(paths);
        }
        self
    }

    pub fn into_shell_wrapper(
        self,
        client: &Process,
        workspace: &Workspace,
    ) -> Result<ShellWrapper> {
        // Claude Code also starts MCP servers through this wrapper. They have their own confinement
        // scripts.
        let server_branch = format!("[ -z \"${MCP_SERVER_VARIABLE}\" ] || exec bash -c \"$1\"");
        // Input that a client writes to a running command bypasses the hooks, so stdin is
        // `/dev/null`.
        let command =
            self.build_script_body("bash -c \"$1\" </dev/null", &[], client, workspace)?;
        let script = workspace.private_dir().join("shell");
        write_executable(&script, &format!("#!/bin/sh\n{server_branch}\n{command}"))?;
        Ok(ShellWrapper(script))
    }

    /// Writes a script that starts the MCP server `name`, and returns its path. The server also
    /// inherits the client's variables listed in `inherited_variables`.
    pub fn write_server_script(
        &self,
        name: &str,
        command: &[String],
        inherited_variables: &[String],
        client: &Process,
        workspace: &Workspace,
    ) -> Result<PathBuf> {
        let command = shlex::try_join(command.iter().map(String::as_str))?;
        let command = self.build_script_body(&command, inherited_variables, client, workspace)?;
        let script = workspace.private_dir().join(format!("server-{name}"));
        write_executable(&script, &format!("#!/bin/sh\nunset {MCP_SERVER_VARIABLE}\n{command}"))?;
        Ok(script)
    }

    /// Builds a script body that restores the captured environment and `exec`s `command` in the
    /// sandbox.
    fn build_script_body(
        &self,
        command: &str,
        inherited_variables: &[String],
        client: &Process,
        workspace: &Workspace,
    ) -> Result<String> {
        let quote = |text: &OsStr| quote_shell_word(&text.to_string_lossy());
        let mut lines = Vec::new();
        for (name, value) in &client.env {
            match self.env.get(name) {
                None if inherited_variables
                    .iter()
                    .any(|inherited_variables| name == &**inherited_variables) => {}
                None => lines.push(format!("unset {}", quote(name))),
                Some(captured_value) if captured_value != value => {
                    lines.push(format!("export {}={}", quote(name), quote(captured_value)));
                }
                Some(_) => {}
            }
        }
        let mut sandbox_prefix = String::new();
        if let Some(sandbox) = &self.sandbox {
            let file = workspace.private_dir().join("sandbox.json");
            fs::write(&file, serde_json::to_vec(sandbox)?)?;
            let arguments =
                [get_orch_executable().as_ref(), confinement::SUBCOMMAND.as_ref(), file.as_ref()];
            sandbox_prefix = arguments.map(quote).join(" ");
        }
        lines.push(format!("exec {sandbox_prefix} {command}\n"));
        Ok(lines.join("\n"))
    }
}

impl ShellWrapper {
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Returns a command line that runs `command` through this wrapper.
    pub fn wrap(&self, command: &str) -> Result<String> {
        shlex::try_join([&*self.0.to_string_lossy(), command]).with_context(|| {
            format!(
                "the command contains a NUL character at byte offset {}; remove it",
                command.find('\0').unwrap_or_default()
            )
        })
    }
}
