//! Lists, creates and edits pull requests.

use anyhow::Result;
use jiff::Timestamp;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::client::ignore_statuses;
use super::reviews::ForgeUser;
use super::{Forge, deserialize_or_default};
use crate::git::CommitId;
use crate::policy::config::forge::ForgeKind;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct PullRequest {
    pub number: u64,
    pub title: String,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    pub body: String,
    #[serde(rename = "html_url")]
    pub url: String,
    /// Updated by pushes, edits, comments and reviews, but not by commit statuses.
    #[serde(rename = "updated_at")]
    pub updated_at: Timestamp,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    user: ForgeUser,
    state: String,
    merged_at: Option<Timestamp>,
    head: PullRequestRef,
    base: PullRequestRef,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
struct PullRequestRef {
    #[serde(rename = "ref")]
    branch: String,
    /// Empty on Gitea if the commit no longer exists.
    sha: String,
    repo: Option<Repository>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
struct Repository {
    id: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullRequestState {
    Open,
    Merged,
    Closed,
}

impl PullRequest {
    pub fn parse_head_commit(&self) -> Result<CommitId> {
        self.head.sha.clone().try_into()
    }

    pub fn base_branch(&self) -> &str {
        &self.base.branch
    }

    /// Returns the head branch if it is in the base repository. Returns `None` for a fork or a push
    /// to `refs/for/`.
    pub fn get_same_repo_branch(&self) -> Option<&str> {
        let is_same_repo = self.head.repo.is_some() && self.head.repo == self.base.repo;
        Some(&*self.head.branch).filter(|branch| is_same_repo && !branch.starts_with("refs/"))
    }

    pub fn author(&self) -> &str {
        &self.user.login
    }

    pub fn state(&self) -> PullRequestState {
        match (&*self.state, self.merged_at) {
            ("open", _) => PullRequestState::Open,
            (_, Some(_)) => PullRequestState::Merged,
            (_, None) => PullRequestState::Closed,
        }
    }

    pub fn format_description(&self) -> String {
        format!("{}\n\n{}", self.title, self.body.replace("\r\n", "\n"))
    }
}

impl Forge {
    pub async fn fetch_pull_request(&self, number: u64) -> Result<Option<PullRequest>> {
        ignore_statuses(
            &[404],
            self.client.get(self.build_repo_url(&["pulls", &number.to_string()])).await,
        )
    }

    /// Fetches a pull request that is known to have existed. Returns `None` only if it was deleted;
    /// a 404 caused by revoked access is an error.
    pub async fn refetch_pull_request(&self, number: u64) -> Result<Option<PullRequest>> {
        match self.fetch_pull_request(number).await? {
            None => self.list_recent_pull_requests().await.map(|_| None),
            pull_request => Ok(pull_request),
        }
    }

    /// Lists the open pull requests that target `branch`.
    pub async fn list_open_pull_requests(&self, branch: &str) -> Result<Vec<PullRequest>> {
        let mut url = self.build_repo_url(&["pulls"]);
        let filter = match self.kind() {
            ForgeKind::GitHub => "base",
            ForgeKind::Gitea => "base_branch",
        };
        url.query_pairs_mut().append_pair("state", "open").append_pair(filter, branch);
        let mut pull_requests: Vec<PullRequest> = self.client.fetch_list(url).await?;
        pull_requests.retain(|pull_request| pull_request.base_branch() == branch);
        Ok(pull_requests)
    }

    /// Lists the five most recently updated pull requests in any state. If these are unchanged, so
    /// are all others.
    pub async fn list_recent_pull_requests(&self) -> Result<Vec<PullRequest>> {
        let mut url = self.build_repo_url(&["pulls"]);
        url.set_query(Some(match self.kind() {
            ForgeKind::GitHub => "state=all&sort=updated&direction=desc&per_page=5",
            ForgeKind::Gitea => "state=all&sort=recentupdate&limit=5",
        }));
        self.client.get(url).await
    }

    pub async fn create_pull_request(
        &self,
        head: &str,
        base: &str,
        title: &str,
        body: &str,
    ) -> Result<PullRequest> {
        let fields = json!({"head": head, "base": base, "title": title, "body": body});
        self.client.send_json(Method::POST, self.build_repo_url(&["pulls"]), &fields).await
    }

    pub async fn update_pull_request_body(&self, number: u64, body: &str) -> Result<PullRequest> {
        let url = self.build_repo_url(&["pulls", &number.to_string()]);
        self.client.send_json(Method::PATCH, url, &json!({"body": body})).await
    }
}
