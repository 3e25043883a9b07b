//! The `[web]` table: dashboard server settings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WebConfig {
    /// Serve the dashboard from `orch watch`. `orch ui` ignores this setting.
    pub enabled: bool,
    /// The loopback port. If it is 0 or in use, the operating system assigns a free port.
    pub port: u16,
    /// The host names of reverse proxies for the dashboard, such as `box.example.ts.net`.
    pub hosts: Vec<HostName>,
}

impl Default for WebConfig {
    fn default() -> Self {
        Self { enabled: true, port: 7420, hosts: Vec::new() }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct HostName(pub String);

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match url::Host::parse(&name) {
            Ok(host) if !name.contains('*') => Ok(Self(host.to_string())),
            _ => {
                Err(format!("`{name}` is not a valid host name; omit any scheme, port or wildcard"))
            }
        }
    }
}
