//! Generates each client's configuration for a run's MCP servers.
//!
//! A client starts servers with its credentials in their environment, so each server is wrapped in
//! a script that applies the same confinement as for agent commands, but preserves stdin and the
//! server's configured variables.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use fs_err as fs;
use serde_json::{Map, Value, json};

use crate::engine::agent::RunSpec;
use crate::engine::agent::shell_wrapper::{Confinement, MCP_SERVER_VARIABLE};
use crate::policy::{McpServerConfig, McpServerName};
use crate::sandbox::Process;
use crate::util::env::{get_env_var, get_orch_executable};

#[derive(Default)]
pub struct RunMcpServers(BTreeMap<String, ServerEndpoint>);

enum ServerEndpoint {
    Script(PathBuf),
    Remote { url: String, token: Option<String> },
}

impl RunMcpServers {
    /// Prepares the servers of a run; empty unless the role edits files. Must be called after the
    /// rest of the environment of `client` is set.
    pub fn prepare(
        run_spec: &RunSpec<'_>,
        confinement: &Confinement,
        client: &mut Process,
    ) -> Result<Self> {
        let RunSpec { input, settings, workspace, .. } = run_spec;
        if !input.identity.role.can_edit_files() {
            return Ok(Self::default());
        }
        for name in settings.mcp.values().flat_map(McpServerConfig::get_variable_names) {
            get_env_var(name).into_iter().for_each(|value| client.set_env(name, value));
        }
        let command = vec![get_orch_executable().to_string_lossy().into_owned(), "mcp".to_owned()];
        let orch_server = McpServerConfig::Program { command, env: Vec::new() };
        let configured_servers = settings.mcp.iter().map(|(name, server)| (name.as_str(), server));
        let mut servers = BTreeMap::new();
        for (name, server) in configured_servers.chain([(McpServerName::ORCH, &orch_server)]) {
            let endpoint = match server.clone() {
                McpServerConfig::Program { command, env } => ServerEndpoint::Script(
                    confinement.write_server_script(name, &command, &env, client, workspace)?,
                ),
                McpServerConfig::Remote { url, token } => ServerEndpoint::Remote { url, token },
            };
            servers.insert(name.to_owned(), endpoint);
        }
        Ok(Self(servers))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Writes the servers in `.mcp.json` format and returns the path, or `None` if there are no
    /// servers.
    pub fn write_config(&self, run_spec: &RunSpec<'_>) -> Result<Option<PathBuf>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let file = run_spec.workspace.private_dir().join("mcp.json");
        fs::write(&file, self.to_json().to_string())?;
        Ok(Some(file))
    }

    pub fn to_json(&self) -> Value {
        let build_entry = |endpoint: &ServerEndpoint| match endpoint {
            ServerEndpoint::Script(script) => {
                json!({"type": "stdio", "command": script, "args": [], "env": {MCP_SERVER_VARIABLE: "1"}})
            }
            ServerEndpoint::Remote { url, token: None } => json!({"type": "http", "url": url}),
            ServerEndpoint::Remote { url, token: Some(token) } => {
                let headers = json!({"Authorization": format!("Bearer ${{{token}}}")});
                json!({"type": "http", "url": url, "headers": headers})
            }
        };
        json!({"mcpServers": self.map_entries(build_entry)})
    }

    /// Returns Codex's `mcp_servers` table. Codex forwards only the variables listed in `env_vars`.
    pub fn to_codex_config(&self, client: &Process) -> Result<toml::Value> {
        let names: Vec<_> = client.env.keys().map(|name| name.to_string_lossy()).collect();
        Ok(toml::Value::try_from(self.map_entries(|endpoint| match endpoint {
            ServerEndpoint::Script(script) => json!({"command": script, "env_vars": names}),
            ServerEndpoint::Remote { url, token: None } => json!({"url": url}),
            ServerEndpoint::Remote { url, token } => {
                json!({"url": url, "bearer_token_env_var": token})
            }
        }))?)
    }

    fn map_entries(&self, build_entry: impl Fn(&ServerEndpoint) -> Value) -> Map<String, Value> {
        self.0.iter().map(|(name, endpoint)| (name.clone(), build_entry(endpoint))).collect()
    }
}
