//! The `[agent.mcp.NAME]` tables: additional MCP servers for todo agents.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct McpServerName(String);

impl McpServerName {
    pub const ORCH: &str = "orch";

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for McpServerName {
    type Error = String;

    /// Validates `name`. Clients join server and tool names with `__` or `-`, and the gate must be
    /// able to split them unambiguously.
    fn try_from(name: String) -> Result<Self, String> {
        let is_word =
            |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric());
        match &*name {
            Self::ORCH => Err(
                "the server name `orch` is reserved for orch's own MCP server; choose another name"
                    .to_owned(),
            ),
            valid_name if valid_name.split('_').all(is_word) => Ok(Self(name)),
            _ => Err(format!(
                "invalid server name `{name}`: use only letters, digits and single underscores"
            )),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "RawMcpServerConfig")]
pub enum McpServerConfig {
    /// A stdio server. The environment variables in `env` are passed only to this server.
    Program { command: Vec<String>, env: Vec<String> },
    /// A remote server. `token` is the environment variable that contains its bearer token.
    Remote { url: String, token: Option<String> },
}

impl McpServerConfig {
    pub fn get_variable_names(&self) -> &[String] {
        match self {
            Self::Program { env, .. } => env,
            Self::Remote { token, .. } => token.as_slice(),
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct RawMcpServerConfig {
    /// The command of a stdio server, run in the worktree.
    command: Vec<String>,
    /// Environment variables passed only to this server.
    env: Vec<String>,
    /// The URL of a remote server, as an alternative to `command`.
    url: Option<String>,
    /// The environment variable that contains the remote server's bearer token.
    token: Option<String>,
}

impl TryFrom<RawMcpServerConfig> for McpServerConfig {
    type Error = String;

    fn try_from(
        RawMcpServerConfig { command, env, url, token }: RawMcpServerConfig,
    ) -> Result<Self, String> {
        let is_variable_name = |name: &String| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        if let Some(index) = env.iter().chain(&token).position(|name| !is_variable_name(name)) {
            // The value may be a secret, so the message contains only its key.
            let key = if index < env.len() { format!("env[{index}]") } else { "token".to_owned() };
            return Err(format!(
                "`{key}` is invalid: `env` and `token` take environment variable names (letters, digits and underscores), not their values"
            ));
        }
        let is_http_url =
            |url: &str| url::Url::parse(url).is_ok_and(|url| url.scheme().starts_with("http"));
        match url {
            None if !command.is_empty() && token.is_none() => Ok(Self::Program { command, env }),
            Some(url) if !is_http_url(&url) => Err(format!(
                "the MCP server's `url` is not an http or https URL ({})",
                super::describe_invalid_url(&url)
            )),
            Some(url) if command.is_empty() && env.is_empty() => Ok(Self::Remote { url, token }),
            _ => {
                let keys = [
                    ("command", !command.is_empty()),
                    ("env", !env.is_empty()),
                    ("url", url.is_some()),
                    ("token", token.is_some()),
                ];
                let set_keys: Vec<_> =
                    keys.into_iter().filter_map(|(key, is_set)| is_set.then_some(key)).collect();
                Err(format!(
                    "an MCP server requires either `command` with optional `env`, or `url` with optional `token`; got the keys {set_keys:?}"
                ))
            }
        }
    }
}
