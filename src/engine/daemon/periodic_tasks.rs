//! The start condition and the body of each background task.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use tokio::time::Instant;

use super::background_tasks::BackgroundTask;
use super::{Daemon, cleanup};
use crate::engine::backlog::claims::{ClaimAccess, ClaimRequest};
use crate::engine::backlog::{Backlog, trunk_fix_topic};
use crate::engine::runtime::{Backoff, OpenTopic, RunContext};
use crate::engine::steps::{manager, verify};
use crate::engine::workspace::WorktreePool;
use crate::model::journal::repair_clone;
use crate::model::topic::TopicId;
use crate::policy::BaseCommit;
use crate::util::blocking::run_blocking;

impl Daemon<'_> {
    pub(super) fn fetch_if_due(&mut self) {
        if !self.background_tasks.can_start(BackgroundTask::Fetch) {
            return;
        }
        // Fetch claims only while an open topic is claimed by another worker or is suspended.
        let mut open_topics =
            self.backlog.iter().flat_map(|backlog| backlog.open_topics.values().flatten());
        let is_contended = open_topics.any(|open_topic| {
            matches!(
                self.claims.check_access(open_topic),
                Ok(ClaimAccess::OtherWorker(_) | ClaimAccess::Suspended)
            )
        });
        let engine = Arc::clone(&self.engine);
        self.background_tasks.start(BackgroundTask::Fetch, async move {
            repair_clone(&engine.repo).await?;
            let trunk = &engine.trunk;
            // Fetch claims before trunk, so that if a claim was deleted because its topic landed,
            // the fetched trunk includes that landing.
            if is_contended {
                trunk.fetch_claims().await?;
            }
            trunk.fetch().await.map(drop)
        });
    }

    /// Claims `requested_topics` and renews this worker's other claims.
    pub(super) fn claim_if_due(
        &mut self,
        backlog: &Backlog,
        requested_topics: BTreeSet<TopicId>,
    ) -> Result<()> {
        if !self.background_tasks.can_start(BackgroundTask::Claim) {
            return Ok(());
        }
        let request = ClaimRequest { topics: requested_topics, is_shutting_down: false };
        let updates = self.claims.compute_updates(backlog, &request)?;
        // Defer deleting the claims of finished topics until there are other updates or no step is
        // running.
        if updates.is_empty()
            || (!self.steps.is_empty() && updates.iter().all(|update| update.to.is_none()))
        {
            return Ok(());
        }
        let engine = Arc::clone(&self.engine);
        self.background_tasks.start(BackgroundTask::Claim, async move {
            // Load the git identity concurrently with the push, because a landing will need it.
            tokio::join!(engine.trunk.update_claims(&updates), engine.repo.load_identity()).0
        });
        // The journals of these topics may have been replaced by another worker's, so reconcile
        // them again.
        self.reconciled_at.retain(|id, _| !request.topics.contains(id));
        self.pending_claims = request.topics;
        Ok(())
    }

    pub(super) async fn release_claims(&mut self) {
        while self.background_tasks.is_running(BackgroundTask::Claim)
            && self.background_tasks.join_next().await.is_some()
        {}
        let request = ClaimRequest { topics: BTreeSet::new(), is_shutting_down: true };
        let updates = self
            .backlog
            .as_ref()
            .and_then(|backlog| self.claims.compute_updates(backlog, &request).ok());
        if let Some(updates) = updates.filter(|updates| !updates.is_empty()) {
            // Ignore errors: the leases expire anyway.
            self.engine.trunk.update_claims(&updates).await.ok();
        }
    }

    /// Creates the worktrees that `starting_topics` will need, while they wait for a claim and the
    /// planner. This matters for a new state directory.
    pub(super) fn prewarm_if_due(
        &mut self,
        base: &Arc<BaseCommit>,
        starting_topics: &[&OpenTopic],
    ) {
        if starting_topics.len() <= self.prewarmed_topic_count
            || !self.background_tasks.can_start(BackgroundTask::Prewarm)
        {
            return;
        }
        self.prewarmed_topic_count = starting_topics.len();
        let counts = [
            (
                WorktreePool::Readers,
                starting_topics.iter().filter(|open_topic| open_topic.topic.plan.is_none()).count(),
            ),
            (
                WorktreePool::Agents,
                starting_topics.len().min(base.policy.config.watch.agents.get()),
            ),
            (WorktreePool::Verification, 1),
        ];
        let engine = Arc::clone(&self.engine);
        let base = Arc::clone(base);
        let stop = self.stop.clone();
        let run_context = RunContext { engine, base, stop, log_directory_name: String::new() };
        self.background_tasks.start(BackgroundTask::Prewarm, async move {
            for (pool, count) in counts {
                // Ignore errors: a step that needs the worktree gets the same error and reports it.
                run_context.prewarm_pool(pool, count).await.ok();
            }
            Ok(())
        });
    }

    pub(super) fn recheck_if_due(&mut self, backlog: &Backlog) -> Result<()> {
        let (Some(trunk_failure), Ok(base)) = (backlog.trunk_failure.clone(), &backlog.base) else {
            self.recheck_backoff = Backoff::default();
            return Ok(());
        };
        // The cause may be transient and outside the tree, so rerun the checks periodically.
        let must_run = self.recheck_backoff.has_elapsed()
            && !(self.options.once && self.recheck_backoff.has_started());
        if (trunk_failure.commit != backlog.tip || must_run)
            && self.background_tasks.can_start(BackgroundTask::Recheck)
        {
            if must_run {
                self.recheck_backoff.start_next_delay(self.get_poll_interval());
            }
            let engine = Arc::clone(&self.engine);
            let base = Arc::clone(base);
            let stop = self.stop.clone();
            let run_context = RunContext {
                engine,
                base,
                stop,
                log_directory_name: trunk_fix_topic::get_topic_id(&trunk_failure).to_storage_key(),
            };
            let recheck_options = verify::trunk_health::RecheckOptions {
                is_fixed: backlog.is_done(&trunk_fix_topic::get_topic_id(&trunk_failure))?,
                must_run,
            };
            self.background_tasks.start(BackgroundTask::Recheck, async move {
                verify::trunk_health::recheck_trunk(&run_context, &trunk_failure, recheck_options)
                    .await
                    .map_err(|error| anyhow!("cannot rerun the failing checks on trunk (failure recorded at commit {}): {error}", trunk_failure.commit.to_short_hex()))
            });
        }
        Ok(())
    }

    pub(super) fn run_manager_if_due(&mut self, backlog: &Arc<Backlog>) -> Result<()> {
        if self.options.only.is_none()
            && self.background_tasks.can_start(BackgroundTask::Chat)
            && manager::has_unread_messages(&self.engine)?
        {
            let engine = Arc::clone(&self.engine);
            let backlog = Arc::clone(backlog);
            let stop = self.stop.clone();
            self.background_tasks.start(BackgroundTask::Chat, async move {
                manager::process_messages(&engine, &backlog, &stop).await
            });
        }
        Ok(())
    }

    pub(super) fn clean_up_if_due(&mut self, backlog: &Arc<Backlog>) {
        let state = &self.engine.repo.state;
        let is_allowed = self.background_tasks.can_start(BackgroundTask::Cleanup);
        let is_due = if cleanup::is_low_on_space(state, backlog) {
            !self.background_tasks.is_running(BackgroundTask::Cleanup)
                && cleanup::try_start_cleanup(state, cleanup::LOW_SPACE_CLEANUP_INTERVAL)
        } else {
            is_allowed && cleanup::try_start_cleanup(state, cleanup::CLEANUP_INTERVAL)
        };
        if is_due || (is_allowed && !self.options.once) {
            let engine = Arc::clone(&self.engine);
            let backlog = Arc::clone(backlog);
            self.background_tasks.start(BackgroundTask::Cleanup, async move {
                if is_due {
                    cleanup::run_cleanup(Arc::clone(&engine), Arc::clone(&backlog)).await?;
                }
                run_blocking(|| backlog.confirm_finished_topics(&engine))
            });
        }
    }

    pub(super) fn handle_background_task_end(&mut self, task: BackgroundTask) {
        // Reload first, because this fetch may have changed `watch.poll`.
        self.refresh_backlog().ok();
        if task == BackgroundTask::Claim {
            self.pending_claims.clear();
        }
        match task {
            BackgroundTask::Fetch => {
                self.background_tasks.schedule_at(task, Instant::now() + self.get_poll_interval())
            }
            BackgroundTask::Cleanup => {
                self.background_tasks.schedule_at(task, Instant::now() + cleanup::CLEANUP_INTERVAL)
            }
            BackgroundTask::Prewarm => {}
            BackgroundTask::Claim
            | BackgroundTask::Recheck
            | BackgroundTask::Chat
            | BackgroundTask::Notify => {
                self.background_tasks.update_backoff(task, self.get_poll_interval())
            }
        }
    }

    /// Returns the time of the next lease renewal tick: one sixth of `watch.lease` from now, while
    /// topics are open.
    pub(super) fn compute_next_renewal_time(&self) -> Option<Instant> {
        let backlog = self
            .backlog
            .as_ref()
            .filter(|backlog| !backlog.open_topics.is_empty() && self.claims.is_enabled())?;
        Some(Instant::now() + backlog.base.as_ref().ok()?.policy.config.watch.lease.0 / 6)
    }
}
