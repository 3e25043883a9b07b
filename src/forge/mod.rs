//! A common interface to GitHub and Gitea (including Forgejo). Each submodule handles the few API
//! differences of its own resource.

mod client;
mod comments;
mod http;
mod location;
mod maintainers;
mod pull_requests;
mod reviews;
mod statuses;
mod token;
pub mod webhook;

pub use comments::MAX_COMMENT_BYTES;
pub use pull_requests::{PullRequest, PullRequestState};
pub use reviews::{BranchProtection, ChangeRequest};
pub use statuses::{CommitStatus, CommitStatusState, FailedCiJob};

use anyhow::Result;
use serde::Deserialize;
use tokio::sync::OnceCell;

use crate::git::Checkout;
use crate::policy::config::forge::{ForgeConfig, ForgeKind};
use crate::util::text::HintedError;
use client::ForgeClient;
use location::ForgeLocation;

/// One repository on a forge.
pub struct Forge {
    location: ForgeLocation,
    client: ForgeClient,
    /// Maintainers from the config, in addition to those that the forge reports.
    maintainers: Vec<String>,
    /// The login of the token's owner, if the forge discloses it.
    token_login: OnceCell<Option<String>>,
}

impl Forge {
    /// Detects the forge that hosts `remote`, if any. The result may have no token.
    pub async fn detect(
        checkout: &Checkout,
        remote: Option<&str>,
        config: &ForgeConfig,
    ) -> Result<Option<Self>> {
        let Some(remote) = remote else { return Ok(None) };
        let url = checkout.git.run_for_text(&["ls-remote", "--get-url", "--", remote]).await?;
        let Some(location) = ForgeLocation::detect(&url, config).await? else { return Ok(None) };
        let token = token::find_token(&location, config, &checkout.root).await;
        let client = ForgeClient::new(&location, token, &checkout.root)?;
        let maintainers = config.maintainers.clone();
        Ok(Some(Self { location, client, maintainers, token_login: OnceCell::new() }))
    }

    /// Like [`detect`](Self::detect), but fails unless there is a forge and a token for it.
    pub async fn require_authenticated(
        checkout: &Checkout,
        remote: Option<&str>,
        config: &ForgeConfig,
    ) -> Result<Self> {
        let forge = Self::detect(checkout, remote, config).await?.ok_or_else(|| {
            HintedError::new(
                format!("pull requests need a remote on GitHub, Gitea or Forgejo, but no forge was detected (remote: {})", remote.unwrap_or("none")),
                "set `kind`, `url` and `repository` in the [forge] config table",
            )
        })?;
        if !forge.client.has_token() {
            let hint = token::format_token_hint(&forge.location, config);
            return Err(HintedError::new(format!("there is no token for {forge}"), hint).into());
        }
        Ok(forge)
    }

    fn kind(&self) -> ForgeKind {
        self.location.kind
    }

    /// Builds the API URL of `path` under this repository.
    fn build_repo_url(&self, path: &[&str]) -> url::Url {
        let repository = &self.location.repository;
        self.location
            .build_api_url(&[&["repos", &repository.owner, &repository.name], path].concat())
    }
}

impl std::fmt::Display for Forge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let repository = &self.location.repository;
        write!(f, "{}/{} on {}", repository.owner, repository.name, self.location.host())
    }
}

/// Deserializes `null`, which both forges return for empty text, an empty list or a deleted user,
/// as the default value.
fn deserialize_or_default<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
