//! Finds the token for one forge, without using the token of another.

use std::path::Path;
use std::time::Duration;

use reqwest::header::HeaderValue;
use tokio_util::sync::CancellationToken;

use super::location::ForgeLocation;
use crate::policy::config::forge::{
    ENTERPRISE_TOKEN_VARIABLES, FORGE_TOKEN_VARIABLE, ForgeConfig, ForgeKind,
    GITEA_TOKEN_VARIABLES, GITHUB_TOKEN_VARIABLES,
};
use crate::sandbox::Process;
use crate::util::env::get_env_var;

/// An API token. It implements neither `Debug` nor `Display`, so it cannot be logged.
pub struct ForgeToken(String);

impl ForgeToken {
    pub fn to_header_value(&self) -> Option<HeaderValue> {
        let mut value = HeaderValue::try_from(format!("token {}", self.0)).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    /// Redacts the token from `text`, because a proxy's error message may echo the request.
    pub fn redact(&self, text: &str) -> String {
        text.replace(&self.0, "[token]")
    }
}

pub async fn find_token(
    location: &ForgeLocation,
    config: &ForgeConfig,
    directory: &Path,
) -> Option<ForgeToken> {
    let mut token = list_token_variables(location, config).into_iter().find_map(get_env_var);
    if token.is_none() && should_query_gh(location, config) {
        let argv = ["gh", "auth", "token", "--hostname", location.host()].map(String::from);
        let mut gh = Process::new(argv.into(), directory, Duration::from_secs(10));
        gh.env = std::env::vars_os().collect();
        let output = gh.run(&CancellationToken::new()).await.ok()?;
        token = output.is_success().then_some(output.stdout);
    }
    let token = ForgeToken(token?.trim().to_owned());
    (!token.0.is_empty() && token.to_header_value().is_some()).then_some(token)
}

pub fn format_token_hint(location: &ForgeLocation, config: &ForgeConfig) -> String {
    let login_hint =
        if should_query_gh(location, config) { ", or run `gh auth login`" } else { "" };
    format!("set {}{login_hint}", list_token_variables(location, config).join(" or "))
}

fn should_query_gh(location: &ForgeLocation, config: &ForgeConfig) -> bool {
    location.kind == ForgeKind::GitHub && config.token_env.is_none()
}

fn list_token_variables<'a>(location: &ForgeLocation, config: &'a ForgeConfig) -> Vec<&'a str> {
    // In a workflow, `GITHUB_TOKEN` belongs to the server that runs the workflow.
    let workflow_server =
        get_env_var("GITHUB_SERVER_URL").and_then(|url| url.parse::<url::Url>().ok());
    let is_default_server = workflow_server
        .map_or(location.is_github_cloud(), |url| url.origin() == location.web_url.origin());
    let standard_variables = match location.kind {
        ForgeKind::GitHub if is_default_server => GITHUB_TOKEN_VARIABLES,
        ForgeKind::GitHub => ENTERPRISE_TOKEN_VARIABLES,
        ForgeKind::Gitea => GITEA_TOKEN_VARIABLES,
    };
    match &config.token_env {
        Some(name) => vec![name],
        None => [&[FORGE_TOKEN_VARIABLE], &standard_variables[..]].concat(),
    }
}
