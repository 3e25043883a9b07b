//! Determines who has write access to the repository. If the forge does not disclose it, access is
//! assumed to be absent.

use std::collections::HashMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::client::ignore_statuses;
use super::reviews::ForgeUser;
use super::{Forge, deserialize_or_default};
use crate::policy::config::forge::ForgeKind;

#[derive(Clone, Deserialize)]
struct GiteaTeam {
    id: u64,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    units_map: HashMap<String, String>,
}

impl GiteaTeam {
    fn has_write_access(&self) -> bool {
        self.units_map.get("repo.code").is_some_and(|access| is_write_permission(access))
    }
}

fn is_write_permission(access: &str) -> bool {
    matches!(access, "write" | "admin" | "owner")
}

impl Forge {
    pub async fn is_maintainer(&self, login: &str) -> Result<bool> {
        if login.is_empty() {
            return Ok(false);
        }
        if self.maintainers.iter().any(|maintainer| is_same_login(maintainer, login)) {
            return Ok(true);
        }
        let request =
            self.client.get::<Value>(self.build_repo_url(&["collaborators", login, "permission"]));
        let is_gitea = self.kind() == ForgeKind::Gitea;
        // Gitea responds only to an administrator, and even then omits team permissions.
        let response = ignore_statuses(if is_gitea { &[403, 404] } else { &[404] }, request.await)?;
        let access = response.as_ref().and_then(|response| response["permission"].as_str());
        Ok(access.is_some_and(is_write_permission)
            || (is_gitea && self.has_gitea_write_access(login).await?))
    }

    /// Returns whether users with write access may go undetected, and no maintainers are configured
    /// to compensate.
    pub async fn has_undetectable_maintainers(&self) -> Result<bool> {
        Ok(self.kind() == ForgeKind::Gitea
            && self.maintainers.is_empty()
            && !self
                .list_teams()
                .await?
                .is_some_and(|teams| teams.iter().all(GiteaTeam::has_write_access)))
    }

    /// Returns whether `login` has write access on Gitea, where the assignees are the writers plus
    /// the members of any team.
    async fn has_gitea_write_access(&self, login: &str) -> Result<bool> {
        let assignees: Vec<ForgeUser> =
            self.client.fetch_list(self.build_repo_url(&["assignees"])).await?;
        if !assignees.iter().any(|user| user.login == login) {
            return Ok(false);
        }
        let teams = self.list_teams().await?;
        if teams.as_ref().is_some_and(|teams| teams.iter().all(GiteaTeam::has_write_access)) {
            return Ok(true);
        }
        for team in teams.iter().flatten().filter(|team| team.has_write_access()) {
            let url =
                self.location.build_api_url(&["teams", &team.id.to_string(), "members", login]);
            if ignore_statuses(&[403, 404], self.client.get::<ForgeUser>(url).await)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Lists the teams with access to the repository. Returns `None` if Gitea denies the request.
    async fn list_teams(&self) -> Result<Option<Vec<GiteaTeam>>> {
        // Gitea returns 405 for a user-owned repository, which has no teams.
        let result =
            ignore_statuses(&[405], self.client.fetch_list(self.build_repo_url(&["teams"])).await);
        ignore_statuses(&[403, 404], result.map(Option::unwrap_or_default))
    }
}

fn is_same_login(configured_login: &str, login: &str) -> bool {
    configured_login.trim().trim_start_matches('@').eq_ignore_ascii_case(login)
}
