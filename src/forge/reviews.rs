//! Reads pull request reviews and branch protection.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::client::ignore_statuses;
use super::{Forge, deserialize_or_default};
use crate::policy::config::forge::ForgeKind;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub(super) struct ForgeUser {
    pub login: String,
    #[serde(default)]
    id: i64,
    #[serde(default, rename = "type")]
    kind: String,
}

impl ForgeUser {
    /// Returns whether this is a bot account. Gitea's system accounts, such as that of Actions,
    /// have negative ids.
    pub fn is_bot(&self) -> bool {
        self.kind == "Bot" || self.id < 0
    }
}

/// A maintainer's review that requests changes to a pull request.
pub struct ChangeRequest {
    pub id: u64,
    pub author: String,
    /// The body of the review, followed by its line comments.
    pub text: String,
}

#[derive(Clone, Deserialize)]
struct Review {
    id: u64,
    state: String,
    #[serde(default)]
    dismissed: bool,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    body: String,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    user: ForgeUser,
}

#[derive(Clone, Deserialize)]
struct ReviewComment {
    path: String,
    body: String,
    /// The diff hunk, ending at the commented line.
    #[serde(default, deserialize_with = "deserialize_or_default")]
    diff_hunk: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchProtection {
    None,
    /// The branch has rules, and the forge does not report whether they apply to the token's owner.
    Unknown,
    RejectsPushes,
}

impl Forge {
    /// Lists the maintainer reviews that request changes, are not superseded by an approval, and do
    /// not satisfy `is_processed`.
    pub async fn list_change_requests(
        &self,
        number: u64,
        is_processed: impl Fn(u64) -> bool,
    ) -> Result<Vec<ChangeRequest>> {
        let number = number.to_string();
        let mut reviews_by_author = BTreeMap::new();
        let mut reviews: Vec<Review> =
            self.client.fetch_list(self.build_repo_url(&["pulls", &number, "reviews"])).await?;
        reviews.sort_by_key(|review| review.id);
        for review in reviews {
            match &*review.state {
                "CHANGES_REQUESTED" | "REQUEST_CHANGES" if !review.dismissed => {
                    reviews_by_author
                        .entry(review.user.login.clone())
                        .or_insert(Vec::new())
                        .push(review);
                }
                "APPROVED" => drop(reviews_by_author.remove(&review.user.login)),
                _ => {}
            }
        }
        let mut requests = Vec::new();
        for Review { id, body: mut text, user, .. } in reviews_by_author.into_values().flatten() {
            if is_processed(id) || !self.is_maintainer(&user.login).await? {
                continue;
            }
            let url =
                self.build_repo_url(&["pulls", &number, "reviews", &id.to_string(), "comments"]);
            for ReviewComment { path, body, diff_hunk } in self.client.fetch_list(url).await? {
                let line = diff_hunk.lines().last().and_then(|line| line.get(1..));
                text +=
                    &format!("\n\nIn {path}, at `{}`:\n{body}", line.unwrap_or_default().trim());
            }
            requests.push(ChangeRequest { id, author: user.login, text });
        }
        Ok(requests)
    }

    pub async fn fetch_default_branch(&self) -> Result<Option<String>> {
        let repository: Value = self.client.get(self.build_repo_url(&[])).await?;
        Ok(repository["default_branch"].as_str().map(str::to_owned))
    }

    pub async fn fetch_branch_protection(&self, branch: &str) -> Result<BranchProtection> {
        let branch_info: Value =
            self.client.get(self.build_repo_url(&["branches", branch])).await?;
        let is_protected = match self.kind() {
            ForgeKind::Gitea => {
                branch_info["protected"] == true && branch_info["user_can_push"] == false
            }
            ForgeKind::GitHub => {
                let rules = self
                    .client
                    .fetch_list::<Value>(self.build_repo_url(&["rules", "branches", branch]));
                let blocking_rule_types =
                    ["pull_request", "required_status_checks", "merge_queue", "update"];
                let is_blocking =
                    |rule: &Value| blocking_rule_types.iter().any(|kind| rule["type"] == *kind);
                ignore_statuses(&[403, 404], rules.await)?
                    .unwrap_or_default()
                    .iter()
                    .any(is_blocking)
                    || (branch_info["protected"] == true
                        && branch_info["protection"]["enabled"] != false)
            }
        };
        Ok(match is_protected {
            true if self.kind() == ForgeKind::Gitea && self.client.has_token() => {
                BranchProtection::RejectsPushes
            }
            true => BranchProtection::Unknown,
            false => BranchProtection::None,
        })
    }
}
