//! The `[agent]` table: the backend and limits for each role.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::role::Role;
use crate::policy::values::{ConfigDuration, RelativePath};
use crate::policy::{McpServerConfig, McpServerName};

const DEFAULT_RUN_TIMEOUT: ConfigDuration = ConfigDuration(Duration::from_mins(30));
const DEFAULT_IDLE_TIMEOUT: ConfigDuration = ConfigDuration(Duration::from_mins(15));

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    #[default]
    Claude,
    Codex,
    Copilot,
    Command,
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Copilot => "copilot",
            Self::Command => "command",
        })
    }
}

/// Limits on consecutive search or shell calls without an edit.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SpiralLimits {
    /// The number of calls at which a todo agent is warned.
    pub warn: usize,
    /// The number of calls at which the run is terminated.
    pub kill: usize,
}

impl Default for SpiralLimits {
    fn default() -> Self {
        Self { warn: 8, kill: 12 }
    }
}

/// The `[agent]` table. Each `[agent.roles.*]` table has the same keys.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentConfig {
    /// The agent client. Use `command` to run an arbitrary program as the agent.
    #[schemars(extend("default" = BackendKind::default()))]
    backend: Option<BackendKind>,
    /// The program and its leading arguments. Defaults to the backend's name.
    command: Option<Vec<String>>,
    /// The model name passed to the client. Defaults to `sonnet` for Claude Code, and to the
    /// client's default otherwise.
    model: Option<String>,
    /// Environment variables passed to agents, in addition to a safe base set and their
    /// credentials. `NAME_*` matches any suffix.
    env: Option<Vec<String>>,
    /// The timeout for one agent run.
    #[schemars(extend("default" = DEFAULT_RUN_TIMEOUT))]
    timeout: Option<ConfigDuration>,
    /// The maximum time without client output outside a tool call, after which the agent is nudged.
    #[schemars(extend("default" = DEFAULT_IDLE_TIMEOUT))]
    idle: Option<ConfigDuration>,
    spiral: Option<SpiralLimits>,
    /// Additional MCP servers for todo agents, by name.
    #[schemars(with = "Option<BTreeMap<String, McpServerConfig>>")]
    mcp: Option<BTreeMap<McpServerName, McpServerConfig>>,
    /// Skill directories for todo agents, each containing a `SKILL.md`.
    skills: Option<Vec<RelativePath>>,
    /// Per-role overrides of any of these keys. A role with a different `backend` does not inherit
    /// `command` or `model`.
    #[schemars(schema_with = "build_roles_schema")]
    roles: BTreeMap<Role, AgentConfig>,
}

/// Returns a placeholder schema for `roles`, which `schema::add_role_schemas` completes.
fn build_roles_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object"})
}

/// The resolved settings of one role, with defaults applied.
#[derive(Clone, Debug)]
pub struct AgentSettings {
    pub backend: BackendKind,
    pub command: Vec<String>,
    pub model: Option<String>,
    pub env: Vec<String>,
    pub timeout: ConfigDuration,
    /// The maximum time without output from a client that streams its progress.
    pub idle_timeout: ConfigDuration,
    pub spiral: SpiralLimits,
    pub mcp: BTreeMap<McpServerName, McpServerConfig>,
    /// Skill directories, each containing a `SKILL.md`.
    pub skills: Vec<RelativePath>,
}

impl AgentConfig {
    pub fn resolve_role_settings(&self, role: Role) -> AgentSettings {
        let get_planner_config =
            || self.roles.get(&Role::Planner).filter(|_| role.inherits_planner_config());
        let role_config = self.roles.get(&role).or_else(get_planner_config).unwrap_or(self);
        let shared_backend = self.backend.unwrap_or_default();
        let backend = role_config.backend.unwrap_or(shared_backend);
        // Inherit `command` and `model` only if the role uses the same backend.
        let backend_defaults = if backend == shared_backend { self } else { role_config };
        let (command, model) = match backend {
            BackendKind::Claude => (vec!["claude".to_owned()], Some("sonnet".to_owned())),
            BackendKind::Codex | BackendKind::Copilot => (vec![backend.to_string()], None),
            BackendKind::Command => (vec![], None),
        };
        AgentSettings {
            backend,
            command: role_config
                .command
                .clone()
                .or(backend_defaults.command.clone())
                .unwrap_or(command),
            model: role_config.model.clone().or(backend_defaults.model.clone()).or(model),
            env: role_config.env.clone().or(self.env.clone()).unwrap_or_default(),
            timeout: role_config.timeout.or(self.timeout).unwrap_or(DEFAULT_RUN_TIMEOUT),
            idle_timeout: role_config.idle.or(self.idle).unwrap_or(DEFAULT_IDLE_TIMEOUT),
            spiral: role_config.spiral.or(self.spiral).unwrap_or_default(),
            mcp: role_config.mcp.clone().or(self.mcp.clone()).unwrap_or_default(),
            skills: role_config.skills.clone().or(self.skills.clone()).unwrap_or_default(),
        }
    }

    /// Returns whether any of `backend`, `command`, `model` or `roles` is set.
    pub fn is_configured(&self) -> bool {
        self.backend.is_some()
            || self.command.is_some()
            || self.model.is_some()
            || !self.roles.is_empty()
    }

    pub fn validate(&self) -> Result<(), (String, String)> {
        if let Some((role, _)) =
            self.roles.iter().find(|(_, role_config)| !role_config.roles.is_empty())
        {
            return Err((
                format!("{role}.roles"),
                format!("`agent.roles.{role}` cannot contain a nested `roles` table"),
            ));
        }
        let has_tools =
            |role_config: &Self| role_config.mcp.is_some() || role_config.skills.is_some();
        if let Some((role, _)) = self
            .roles
            .iter()
            .find(|(role, role_config)| !role.can_edit_files() && has_tools(role_config))
        {
            let message = format!(
                "`agent.roles.{role}` cannot set `mcp` or `skills`: only todo agents get MCP servers and skills"
            );
            return Err((format!("roles.{role}"), message));
        }
        for role in Role::ALL {
            let AgentSettings { command, spiral, .. } = self.resolve_role_settings(role);
            // `Role::ALL` starts with the planner, so an inherited table is reported as its own.
            let format_table = |has_key: fn(&Self) -> bool| match self.roles.get(&role) {
                Some(role_config) if has_key(role_config) => format!("agent.roles.{role}"),
                _ => "agent".to_owned(),
            };
            if command.is_empty() {
                let message = format!(
                    "the role `{role}` has no program; set command = [\"program\"] under [{}]",
                    format_table(|config| config.backend.is_some() || config.command.is_some())
                );
                return Err(("command".to_owned(), message));
            }
            if spiral.warn == 0 || spiral.kill <= spiral.warn {
                let message = format!(
                    "spiral.warn must be at least 1, and less than spiral.kill; got warn = {}, kill = {} under [{}]",
                    spiral.warn,
                    spiral.kill,
                    format_table(|config| config.spiral.is_some())
                );
                return Err(("spiral".to_owned(), message));
            }
        }
        Ok(())
    }
}
