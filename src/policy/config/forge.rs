//! The `[forge]` table: forge settings that cannot be derived from the remote URL.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

pub const FORGE_TOKEN_VARIABLE: &str = "ORCH_FORGE_TOKEN";
pub const WEBHOOK_SECRET_VARIABLE: &str = "ORCH_WEBHOOK_SECRET";
pub const GITHUB_TOKEN_VARIABLES: [&str; 2] = ["GH_TOKEN", "GITHUB_TOKEN"];
pub const ENTERPRISE_TOKEN_VARIABLES: [&str; 2] =
    ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"];
pub const GITEA_TOKEN_VARIABLES: [&str; 2] = ["GITEA_TOKEN", "FORGEJO_TOKEN"];

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ForgeConfig {
    /// The forge type. By default it is detected from the remote's host. `github` includes GitHub
    /// Enterprise.
    pub kind: Option<ForgeKind>,
    /// The forge's base URL, if it differs from the remote's host, as with an SSH alias.
    pub url: Option<ForgeUrl>,
    /// The repository as `owner/name`, if the remote URL does not end with it.
    pub repository: Option<RepositoryName>,
    /// The environment variable that contains the token. If set, no other variable is read.
    pub token_env: Option<String>,
    /// Logins treated as maintainers regardless of their permissions on the forge.
    pub maintainers: Vec<String>,
    /// Verify pull requests in the daemon. Set to false if your CI verifies them.
    pub verify: bool,
    /// The socket address on which the daemon listens for webhooks, such as `127.0.0.1:8787`.
    /// Disabled by default.
    pub webhook: Option<SocketAddr>,
}

impl Default for ForgeConfig {
    fn default() -> Self {
        let (kind, url, repository, token_env, maintainers, webhook) = Default::default();
        Self { kind, url, repository, token_env, maintainers, verify: true, webhook }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(extend("enum" = ["github", "gitea", "forgejo"]))]
pub enum ForgeKind {
    GitHub,
    #[serde(alias = "forgejo")]
    Gitea,
}

/// The base URL of the forge's web interface.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct ForgeUrl(pub Url);

impl TryFrom<String> for ForgeUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        // Also accept the API base URL.
        let text = text.trim().trim_end_matches('/');
        let text = text.trim_end_matches("/api/v1").trim_end_matches("/api/v3");
        let url = Url::parse(&text.replace("://api.github.com", "://github.com"));
        match url.ok().filter(|url| matches!(url.scheme(), "http" | "https")) {
            Some(url) if url.username().is_empty() && url.password().is_none() => Ok(Self(url)),
            Some(_) => Err(
                "`forge.url` must not contain credentials; the token is read from the environment"
                    .to_owned(),
            ),
            None => Err(format!(
                "`forge.url` must be an http or https URL, such as \"https://git.example.com\" ({})",
                super::describe_invalid_url(text)
            )),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct RepositoryName {
    pub owner: String,
    pub name: String,
}

impl TryFrom<String> for RepositoryName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim().trim_matches('/');
        match text.trim_suffix(".git").split('/').collect::<Vec<_>>()[..] {
            [owner, name] if !name.is_empty() => {
                Ok(Self { owner: owner.into(), name: name.into() })
            }
            // A URL may contain credentials.
            _ if text.contains([':', '@']) => {
                Err("`forge.repository` must have the form \"owner/name\", got a URL".to_owned())
            }
            _ => Err(format!(
                "`forge.repository` must have the form \"owner/name\", got `{}`",
                crate::util::text::to_single_line(text, 80)
            )),
        }
    }
}
