//! Determines the forge and repository from the URL of a remote.

use std::time::Duration;

use anyhow::Result;
use url::Url;

use super::http;
use crate::policy::config::forge::{ForgeConfig, ForgeKind, RepositoryName};

const PROBE_TIMEOUT: Duration = Duration::from_secs(4);

pub struct ForgeLocation {
    pub kind: ForgeKind,
    pub web_url: Url,
    pub repository: RepositoryName,
}

impl ForgeLocation {
    /// Detects the forge of `remote`. Returns `None` if it is not a supported forge.
    pub async fn detect(remote: &str, config: &ForgeConfig) -> Result<Option<Self>> {
        let (web_url, repository) = parse_remote_url(remote).unzip();
        let web_url = config.url.clone().map(|configured| configured.0).or(web_url);
        let Some((web_url, repository)) = web_url.zip(config.repository.clone().or(repository))
        else {
            return Ok(None);
        };
        if let Some(kind) = config.kind.or_else(|| infer_kind_from_host(&web_url)) {
            return Ok(Some(Self { kind, web_url, repository }));
        }
        // Probe without a token, because the host has not been identified yet.
        let client = http::build_client(&web_url)?;
        for (kind, path, key) in [
            (ForgeKind::Gitea, "version", "version"),
            (ForgeKind::GitHub, "meta", "installed_version"),
        ] {
            let candidate = Self { kind, web_url: web_url.clone(), repository: repository.clone() };
            let request = client.get(candidate.build_api_url(&[path])).timeout(PROBE_TIMEOUT);
            let Ok(response) = request.send().await else { break };
            let body: serde_json::Value = response.json().await.unwrap_or_default();
            if body[key].is_string() {
                return Ok(Some(candidate));
            }
        }
        Ok(None)
    }

    /// Returns the host, with the port unless it is the default.
    pub fn host(&self) -> &str {
        self.web_url.authority()
    }

    /// Returns whether the forge is hosted by GitHub, as opposed to an Enterprise Server.
    pub fn is_github_cloud(&self) -> bool {
        self.host() == "github.com" || self.host().ends_with(".ghe.com")
    }

    /// Builds an API URL. Each of `segments` is percent-encoded as a single path segment.
    pub fn build_api_url(&self, segments: &[&str]) -> Url {
        let mut url = self.web_url.clone();
        let prefix: &[&str] = match self.kind {
            ForgeKind::GitHub if self.is_github_cloud() => {
                url.set_host(Some(&format!("api.{}", self.host())))
                    .expect("a GitHub host is a valid domain");
                &[]
            }
            ForgeKind::GitHub => &["api", "v3"],
            ForgeKind::Gitea => &["api", "v1"],
        };
        let mut path = url.path_segments_mut().expect("an HTTP URL has path segments");
        path.pop_if_empty().extend(prefix).extend(segments);
        drop(path);
        url
    }
}

/// Parses `remote` into the web URL of the forge and the repository name. Returns `None` for a
/// local remote.
fn parse_remote_url(remote: &str) -> Option<(Url, RepositoryName)> {
    let url = gix::url::parse(remote).ok()?;
    let path = url.path.to_string();
    let segments: Vec<&str> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let (base_path, repository) = segments.split_at(segments.len().checked_sub(2)?);
    let host = url.host()?.to_lowercase();
    let web_url = match url.scheme.as_str() {
        scheme @ ("http" | "https") => {
            let port = url.port.map_or_default(|port| format!(":{port}"));
            format!("{scheme}://{host}{port}/{}", base_path.join("/"))
        }
        "ssh" | "git" if host == "ssh.github.com" => "https://github.com".to_owned(),
        "ssh" | "git" => format!("https://{host}"),
        _ => return None,
    };
    Some((web_url.parse().ok()?, repository.join("/").try_into().ok()?))
}

fn infer_kind_from_host(web_url: &Url) -> Option<ForgeKind> {
    let host = web_url.host_str()?;
    match host.split('.').next()? {
        "github" => Some(ForgeKind::GitHub),
        "gitea" | "forgejo" | "codeberg" => Some(ForgeKind::Gitea),
        _ => host.ends_with(".ghe.com").then_some(ForgeKind::GitHub),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn derive_api_url(remote: &str) -> Option<String> {
        let (web_url, repository) = parse_remote_url(remote)?;
        let location = ForgeLocation { kind: infer_kind_from_host(&web_url)?, web_url, repository };
        Some(
            location.build_api_url(&[&location.repository.owner, &location.repository.name]).into(),
        )
    }

    #[test]
    fn derives_api_url_from_remote() {
        for (remote, api) in [
            ("https://github.com/a/b", "https://api.github.com/a/b"),
            ("https://user:hush@GitHub.com/a/b.git/", "https://api.github.com/a/b"),
            ("git@github.com:a/b.git", "https://api.github.com/a/b"),
            ("ssh://git@ssh.github.com:443/a/b.git", "https://api.github.com/a/b"),
            ("git@example.ghe.com:a/b", "https://api.example.ghe.com/a/b"),
            ("git@github.example.com:a/b", "https://github.example.com/api/v3/a/b"),
            ("ssh://git@forgejo.example.com:2222/a/b", "https://forgejo.example.com/api/v1/a/b"),
            ("http://gitea.example:3000/git/a/b.git", "http://gitea.example:3000/git/api/v1/a/b"),
        ] {
            assert_eq!(derive_api_url(remote).as_deref(), Some(api), "{remote}");
        }
        for remote in ["../a/b.git", "file:///a/b", "https://github.com/a", "git@example.com:a/b"] {
            assert_eq!(derive_api_url(remote), None, "{remote}");
        }
    }
}
