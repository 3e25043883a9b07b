//! One poll of the forge. If nothing changed, it makes at most three requests regardless of the
//! number of open pull requests.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::managed::ManagedPullRequest;
use crate::engine::runtime::Engine;
use crate::engine::steps::land;
use crate::forge::{FailedCiJob, Forge, PullRequest, PullRequestState};

/// Forge timestamps have one-second resolution, so an update more recent than this may be followed
/// by another with the same timestamp.
const STABILITY_WINDOW: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct ForgeSnapshot {
    pub forge: Arc<Forge>,
    /// The open pull requests that target trunk.
    pub open_pull_requests: BTreeMap<u64, Arc<PullRequest>>,
    /// The failed CI jobs of each managed pull request.
    pub failed_jobs: BTreeMap<u64, Vec<FailedCiJob>>,
    recently_updated: Vec<PullRequest>,
    listed_at: Option<Timestamp>,
    /// The number of the managed pull request whose CI status was last polled.
    last_polled_number: u64,
}

impl ForgeSnapshot {
    pub fn new(forge: Forge) -> Self {
        let (open_pull_requests, failed_jobs, recently_updated, listed_at, last_polled_number) =
            Default::default();
        Self {
            forge: Arc::new(forge),
            open_pull_requests,
            failed_jobs,
            recently_updated,
            listed_at,
            last_polled_number,
        }
    }

    /// Returns whether `pull_request` was last updated more than `STABILITY_WINDOW` before it was
    /// listed.
    pub fn is_stable(&self, pull_request: &PullRequest) -> bool {
        self.listed_at
            .is_some_and(|listed_at| pull_request.updated_at + STABILITY_WINDOW < listed_at)
    }

    /// Returns the URLs of the other open pull requests with the same head as `pull_request`.
    pub fn list_same_head_urls(&self, pull_request: &PullRequest) -> Vec<String> {
        let others =
            self.open_pull_requests.values().filter(|other| other.number != pull_request.number);
        let duplicates = others.filter(|other| {
            other.parse_head_commit().ok() == pull_request.parse_head_commit().ok()
        });
        duplicates.map(|duplicate| duplicate.url.clone()).collect()
    }

    /// Returns an updated snapshot. On error the caller keeps its previous snapshot, so no pull
    /// request is treated as closed.
    pub async fn refresh(
        mut self,
        engine: &Engine,
        managed: &BTreeMap<u64, ManagedPullRequest>,
        is_full_refresh: bool,
    ) -> Result<Self> {
        let now = Timestamp::now();
        let recently_updated = self.forge.list_recent_pull_requests().await?;
        if is_full_refresh
            || recently_updated != self.recently_updated
            || !recently_updated.iter().all(|pull_request| self.is_stable(pull_request))
        {
            self.refresh_open_pull_requests(engine, managed).await?;
            (self.recently_updated, self.listed_at) = (recently_updated, Some(now));
        }

        // Commit statuses do not affect the listing, so each poll queries one managed pull request,
        // round-robin.
        self.failed_jobs.retain(|number, _| managed.contains_key(number));
        let waiting = managed.iter().filter(|(_, managed)| managed.is_awaiting_review());
        let mut waiting: Vec<_> =
            waiting.filter_map(|(number, _)| self.open_pull_requests.get(number)).collect();
        waiting.sort_by_key(|pull_request| pull_request.number <= self.last_polled_number);
        for pull_request in waiting.into_iter().take(if is_full_refresh { usize::MAX } else { 1 }) {
            self.failed_jobs.insert(
                pull_request.number,
                self.forge.list_failed_jobs(pull_request.parse_head_commit()?).await?,
            );
            self.last_polled_number = pull_request.number;
        }
        Ok(self)
    }

    async fn refresh_open_pull_requests(
        &mut self,
        engine: &Engine,
        managed: &BTreeMap<u64, ManagedPullRequest>,
    ) -> Result<()> {
        let trunk = &engine.trunk.name.branch;
        let listed = self.forge.list_open_pull_requests(trunk).await?.into_iter();
        let mut open_pull_requests: BTreeMap<_, _> =
            listed.map(|pull_request| (pull_request.number, Arc::new(pull_request))).collect();
        // Query each missing pull request: one that closes during pagination can cause another to
        // be skipped.
        let known_numbers = self.open_pull_requests.keys().chain(managed.keys());
        let missing: BTreeSet<u64> =
            known_numbers.filter(|n| !open_pull_requests.contains_key(n)).copied().collect();
        for number in missing {
            let pull_request = self.forge.refetch_pull_request(number).await?;
            match (
                pull_request.as_ref().map_or(PullRequestState::Closed, PullRequest::state),
                managed.get(&number),
            ) {
                (PullRequestState::Open, _) => {
                    let pull_request =
                        pull_request.filter(|pull_request| pull_request.base_branch() == trunk);
                    open_pull_requests
                        .extend(pull_request.map(|pull_request| (number, Arc::new(pull_request))));
                }
                (state, Some(managed)) => {
                    land::pull_request::record_pull_request_state(
                        engine,
                        &managed.open_topic.topic.id,
                        number,
                        state,
                    )
                    .await?
                }
                (_, None) => {}
            }
        }
        self.open_pull_requests = open_pull_requests;
        Ok(())
    }
}
