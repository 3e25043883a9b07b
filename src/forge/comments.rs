//! The comments of a pull request, one of which orch maintains.

use anyhow::Result;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::client::ignore_statuses;
use super::reviews::ForgeUser;
use super::{Forge, deserialize_or_default};

/// Maximum size of a comment or description, leaving a margin for `COMMENT_MARKER`.
pub const MAX_COMMENT_BYTES: usize = 65_000;
const COMMENT_MARKER: &str = "<!-- orch/verify -->";

#[derive(Clone, Debug, Deserialize)]
pub struct IssueComment {
    pub id: u64,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    pub body: String,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    user: ForgeUser,
}

impl IssueComment {
    pub fn author(&self) -> &str {
        &self.user.login
    }
}

impl Forge {
    /// Lists the comments of pull request `number`, oldest first.
    pub async fn list_comments(&self, number: u64) -> Result<Vec<IssueComment>> {
        self.client
            .fetch_list(self.build_repo_url(&["issues", &number.to_string(), "comments"]))
            .await
    }

    /// Creates or updates orch's comment on pull request `number` with `markdown`.
    pub async fn set_comment(&self, number: u64, markdown: &str) -> Result<()> {
        let body = format!("{COMMENT_MARKER}\n{}", markdown.trim_end());
        let fetch_login = || async {
            let user = self.client.get::<ForgeUser>(self.location.build_api_url(&["user"])).await;
            anyhow::Ok(ignore_statuses(&[403, 404], user)?.map(|user| user.login))
        };
        // Check the author: anyone can post the marker, and could edit that comment after orch
        // updates it.
        let login = self.token_login.get_or_try_init(fetch_login).await?;
        let mut existing = None;
        for candidate in self
            .list_comments(number)
            .await?
            .into_iter()
            .filter(|c| c.body.starts_with(COMMENT_MARKER))
        {
            let is_orch_comment = match login {
                Some(login) => login == candidate.author(),
                None => candidate.user.is_bot() || self.is_maintainer(candidate.author()).await?,
            };
            if is_orch_comment {
                existing = Some(candidate);
                break;
            }
        }
        let (method, url) = match existing {
            Some(existing) if existing.body == body => return Ok(()),
            Some(existing) => (
                Method::PATCH,
                self.build_repo_url(&["issues", "comments", &existing.id.to_string()]),
            ),
            None => {
                (Method::POST, self.build_repo_url(&["issues", &number.to_string(), "comments"]))
            }
        };
        self.client.send_json::<IssueComment>(method, url, &json!({"body": body})).await.map(drop)
    }
}
