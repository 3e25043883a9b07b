//! Commit statuses: orch's own and those of other CI systems.

use anyhow::Result;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::ignore_statuses;
use super::{Forge, deserialize_or_default};
use crate::git::CommitId;
use crate::policy::config::forge::ForgeKind;
use crate::util::text::{to_single_line, truncate_middle};

/// The status context by which branch protection can require orch's verdict.
pub const STATUS_CONTEXT: &str = "orch/verify";
const MAX_DESCRIPTION_CHARS: usize = 140;
const MAX_JOB_DETAILS_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitStatus {
    pub state: CommitStatusState,
    pub description: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CommitStatusState {
    Pending,
    Success,
    Failure,
    Error,
}

impl CommitStatus {
    pub fn new(state: CommitStatusState, description: &str) -> Self {
        // GitHub rejects characters that take four bytes in UTF-8, such as most emoji.
        let description = description.replace(|c| c > '\u{ffff}', "\u{fffd}");
        Self { state, description: to_single_line(&description, MAX_DESCRIPTION_CHARS) }
    }
}

/// A failed job of another CI system.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailedCiJob {
    pub name: String,
    /// The failure details that the forge provides.
    pub details: String,
}

#[derive(Clone, Deserialize)]
struct CombinedStatus {
    #[serde(default, deserialize_with = "deserialize_or_default")]
    statuses: Vec<ReportedStatus>,
}

#[derive(Clone, Deserialize)]
struct ReportedStatus {
    context: String,
    #[serde(alias = "status")]
    state: String,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    description: String,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    target_url: String,
}

#[derive(Clone, Deserialize)]
struct CheckRuns {
    check_runs: Vec<CheckRun>,
}

#[derive(Clone, Deserialize)]
struct CheckRun {
    name: String,
    conclusion: Option<String>,
    html_url: Option<String>,
    #[serde(default)]
    output: Value,
}

impl Forge {
    /// Sets orch's status on `commit`, unless it already has the same state and description.
    pub async fn set_status(
        &self,
        commit: CommitId,
        status: &CommitStatus,
        link: &str,
    ) -> Result<()> {
        let is_same = |existing: &ReportedStatus| {
            existing.context == STATUS_CONTEXT
                && json!(status.state) == existing.state
                && existing.description == status.description
        };
        if self.list_statuses(commit).await?.iter().any(is_same) {
            return Ok(());
        }
        let CommitStatus { state, description } = status;
        let fields = json!({"context": STATUS_CONTEXT, "state": state, "description": description, "target_url": link});
        let url = self.build_repo_url(&["statuses", &commit.to_string()]);
        self.client.send_json::<Value>(Method::POST, url, &fields).await.map(drop)
    }

    /// Returns the target URL of orch's status on `commit`, which is the URL of its pull request.
    pub async fn fetch_status_url(&self, commit: CommitId) -> Result<Option<String>> {
        let orch_status = self
            .list_statuses(commit)
            .await?
            .into_iter()
            .find(|existing| existing.context == STATUS_CONTEXT);
        Ok(orch_status.map(|orch_status| orch_status.target_url))
    }

    pub async fn list_failed_jobs(&self, commit: CommitId) -> Result<Vec<FailedCiJob>> {
        let build_job = |name: String, parts: &[&str]| FailedCiJob {
            name: to_single_line(&name, 100),
            details: truncate_middle(parts.join("\n").trim(), MAX_JOB_DETAILS_BYTES),
        };
        let mut failed_jobs = Vec::new();
        for ReportedStatus { context, state, description, target_url } in
            self.list_statuses(commit).await?
        {
            if state == "failure" && context != STATUS_CONTEXT {
                failed_jobs.push(build_job(context, &[&description, &target_url]));
            }
        }
        if self.kind() == ForgeKind::GitHub {
            let runs = self.client.fetch_pages(self.build_repo_url(&[
                "commits",
                &commit.to_string(),
                "check-runs",
            ]));
            // Some token types cannot read check runs.
            let pages: Vec<CheckRuns> = ignore_statuses(&[403], runs.await)?.unwrap_or_default();
            for run in pages.into_iter().flat_map(|page| page.check_runs) {
                if matches!(run.conclusion.as_deref(), Some("failure" | "timed_out")) {
                    let output_fields =
                        ["title", "summary", "text"].map(|key| run.output[key].as_str());
                    let parts =
                        output_fields.into_iter().chain([run.html_url.as_deref()]).flatten();
                    failed_jobs.push(build_job(run.name.clone(), &parts.collect::<Vec<_>>()));
                }
            }
        }
        Ok(failed_jobs)
    }

    /// Lists the latest status of `commit` for each context.
    async fn list_statuses(&self, commit: CommitId) -> Result<Vec<ReportedStatus>> {
        let pages: Vec<CombinedStatus> = self
            .client
            .fetch_pages(self.build_repo_url(&["commits", &commit.to_string(), "status"]))
            .await?;
        Ok(pages.into_iter().flat_map(|page| page.statuses).collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn sanitizes_any_description_for_github(text in "(\\PC|🎉|\n){0,300}") {
            let description = CommitStatus::new(CommitStatusState::Failure, &text).description;
            prop_assert!(description.encode_utf16().count() == description.chars().count());
            prop_assert!(description.chars().count() <= 140);
        }
    }
}
