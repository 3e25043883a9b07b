//! Landing with `land = "pr"`: milestones accumulate on a branch, and the last one pushes it and
//! opens a pull request. The branch is never rewritten, so user commits and review comments stay
//! valid.

mod body;
mod branch;
mod lifecycle;

pub use lifecycle::{PullRequestBlocker, record_pull_request_state, schedule_repairs};

use anyhow::{Context as _, Result};

use super::{MilestoneOutcome, require_milestone_title, verify_milestone};
use crate::engine::runtime::{Job, StepError};
use crate::engine::steps::verify::Candidate;
use crate::forge::{Forge, PullRequest, PullRequestState};
use crate::git::CommitId;
use crate::model::journal::{Event, LandedMilestone, PullRequestLink, TopicState, Work};
use crate::model::topic::{self, TopicId};
use crate::policy::LandMode;
use branch::{commit_on_branch, import_remote_branch, restore_topic_file};

/// Returns whether the topic lands by pull request. A topic that already has a branch keeps it even
/// if `watch.land` changes.
pub(super) fn is_enabled(job: &Job, topic_state: &TopicState) -> bool {
    job.policy().config.watch.land == LandMode::Pr || topic_state.branch.tip.is_some()
}

/// Runs before planning: checks access to the forge, and adopts an open pull request that the
/// journal does not record. Returns `true` if that pull request already completes the topic.
pub async fn adopt_existing_pull_request(job: &Job) -> Result<bool, StepError> {
    let topic_state = job.load_topic_state()?;
    if !is_enabled(job, &topic_state) || topic_state.branch.tip.is_some() {
        return Ok(false);
    }
    let prefix = format_branch_prefix(&job.topic().id);
    let pull_requests = connect_to_forge(job)
        .await?
        .list_open_pull_requests(&job.run_context.engine.trunk.name.branch)
        .await?;
    let mut branches = pull_requests
        .iter()
        .filter_map(|pull_request| Some((pull_request, pull_request.get_same_repo_branch()?)));
    let Some((pull_request, name)) = branches.find(|(_, name)| name.starts_with(&prefix)) else {
        return Ok(false);
    };
    let head = fetch_branch(job, name).await?;
    let trunk = job.run_context.engine.trunk.fetch().await?;
    let archived_text = job
        .store()
        .read_file(job.store().get_commit_tree(head)?, &job.topic().id.to_done_path())?;
    let is_same_text = archived_text.is_some_and(|archived_text| {
        topic::is_archived_copy(&job.topic().source.text, &archived_text)
    });
    job.update_journal(|transaction| {
        import_remote_branch(job, transaction, name, head, trunk)?;
        if is_same_text {
            transaction.push(Event::PullRequestOpened {
                pull_request: to_pull_request_link(pull_request),
                verified_on: None,
            });
        }
        Ok(is_same_text)
    })
}

/// Verifies the current milestone and commits it to the branch.
pub(super) async fn stage_milestone(job: &Job, topic_state: &TopicState) -> Result<(), StepError> {
    let mut target = None;
    if topic_state.is_on_last_milestone() {
        target = PushTarget::resolve(job, topic_state).await?;
        if target.is_none() {
            return Ok(());
        }
    }
    let work = job.get_current_work(topic_state).tree;
    let candidate = Candidate { work, tree: super::finalize_tree(job, topic_state, work)? };
    let message =
        match verify_milestone(job, topic_state, &candidate, &job.run_context.stop).await? {
            MilestoneOutcome::Commit { message } => message,
            MilestoneOutcome::NoCommit(verdict) => {
                return super::record_verdict(job, topic_state, verdict).await;
            }
            MilestoneOutcome::Outdated => return Ok(()),
        };

    let tree = candidate.tree;
    let tip = commit_on_branch(job, topic_state.branch.tip, tree, &message).await?;
    let mut opened_event = None;
    if let Some(target) = target {
        let Some(pull_request) = target.publish_pull_request(job, tip).await? else {
            return Ok(());
        };
        opened_event = Some(Event::PullRequestOpened {
            pull_request,
            verified_on: Some(job.run_context.base.commit),
        });
    }
    let work = Work::from_tree(
        job.store(),
        job.run_context.base.commit,
        restore_topic_file(job, tree, job.run_context.base.tree)?,
    )?;
    let commit =
        Some(tip).filter(|&tip| topic_state.landed.iter().all(|old| old.commit != Some(tip)));
    let landed =
        LandedMilestone { title: require_milestone_title(job, topic_state)?.to_owned(), commit };
    let events = [Event::WorkChanged { work }, Event::Staged { landed, tip }];
    Ok(job
        .run_context
        .engine
        .journal
        .append(&job.topic().id, events.into_iter().chain(opened_event))?)
}

/// The remote branch to which the last milestone is pushed.
struct PushTarget {
    forge: Forge,
    name: String,
    /// The head of the remote branch, if it exists.
    remote_head: Option<CommitId>,
}

impl PushTarget {
    /// Returns `None`, after updating the journal, if the pull request has ended or the remote
    /// branch has moved.
    async fn resolve(job: &Job, topic_state: &TopicState) -> Result<Option<Self>, StepError> {
        let forge = connect_to_forge(job).await?;
        let id = &job.topic().id;
        let branch = &topic_state.branch;
        if detect_closed_pull_request(job, &forge, topic_state).await? {
            return Ok(None);
        }
        let prefix = format_branch_prefix(id);
        let remote_branches =
            job.run_context.engine.trunk.branch_remote().list_branches(&prefix).await?;
        let remote_head = |name: &str| {
            remote_branches.iter().find(|(other, _)| other == name).map(|(_, head)| *head)
        };
        // A push may have succeeded just before a crash. Any other branch with this prefix belongs
        // to an earlier topic.
        let unconfirmed = remote_branches
            .iter()
            .find(|(_, head)| topic_state.current.unconfirmed_commits.contains(head));
        let name = branch.pushed.as_ref().or(unconfirmed).map(|(name, _)| name.clone());
        let mut names =
            [prefix.clone()].into_iter().chain((2..).map(|suffix| format!("{prefix}-{suffix}")));
        let name = name
            .or_else(|| names.find(|name| remote_head(name).is_none()))
            .with_context(|| format!("no unused branch name with the prefix {prefix}"))?;

        let remote_head = remote_head(&name);
        if remote_head.is_some() && remote_head != branch.pushed.as_ref().map(|(_, head)| *head) {
            let head = fetch_branch(job, &name).await?;
            return job
                .update_journal(|transaction| {
                    Ok(import_remote_branch(
                        job,
                        transaction,
                        &name,
                        head,
                        job.run_context.base.commit,
                    )?)
                })
                .map(|()| None);
        }
        Ok(Some(Self { forge, name, remote_head }))
    }

    /// Pushes `head` and opens or updates the pull request. Returns `None` if the topic was
    /// cancelled or the remote branch has moved.
    async fn publish_pull_request(
        self,
        job: &Job,
        head: CommitId,
    ) -> Result<Option<PullRequestLink>, StepError> {
        let Self { forge, name, remote_head } = self;
        let trunk = &job.run_context.engine.trunk;
        let should_push = !detect_closed_pull_request(job, &forge, &*job.load_topic_state()?)
            .await?
            && job.update_journal(|transaction| {
                let should_push = !transaction.is_failed_or_cancelled();
                if should_push {
                    transaction.push(Event::Committed { commit: head });
                }
                Ok(should_push)
            })?;
        if !should_push
            || (remote_head != Some(head)
                && !trunk.branch_remote().push_branch(&name, remote_head, head).await?)
        {
            return Ok(None);
        }
        job.record_event(Event::BranchMoved { name: name.clone(), head })?;

        let mut open_pull_requests =
            forge.list_open_pull_requests(&trunk.name.branch).await?.into_iter();
        let pull_request = match open_pull_requests
            .find(|pull_request| pull_request.get_same_repo_branch() == Some(&name))
        {
            Some(pull_request) => {
                forge
                    .update_pull_request_body(
                        pull_request.number,
                        &body::update_body(job, head, &pull_request.body)?,
                    )
                    .await?
            }
            None => {
                let title = &job.topic().title;
                let body = body::update_body(job, head, "")?;
                forge.create_pull_request(&name, &trunk.name.branch, title, &body).await?
            }
        };
        Ok(Some(to_pull_request_link(&pull_request)))
    }
}

/// Records and returns whether the pull request was merged or closed while orch was working on it.
async fn detect_closed_pull_request(
    job: &Job,
    forge: &Forge,
    topic_state: &TopicState,
) -> Result<bool> {
    let Some(&PullRequestLink { number, .. }) = topic_state.branch.get_open_pull_request() else {
        return Ok(false);
    };
    let state = forge
        .refetch_pull_request(number)
        .await?
        .map_or(PullRequestState::Closed, |pull_request| pull_request.state());
    record_pull_request_state(&job.run_context.engine, &job.topic().id, number, state)
        .await
        .map(|()| state != PullRequestState::Open)
}

async fn connect_to_forge(job: &Job) -> Result<Forge> {
    let settings = job.policy().config.forge.clone().unwrap_or_default();
    let remote = job.run_context.engine.trunk.name.remote.as_deref();
    Forge::require_authenticated(&job.run_context.engine.repo.checkout, remote, &settings).await
}

async fn fetch_branch(job: &Job, branch: &str) -> Result<CommitId> {
    job.run_context
        .engine
        .trunk
        .branch_remote()
        .fetch_revision("topic", &format!("refs/heads/{branch}"))
        .await
}

fn format_branch_prefix(topic: &TopicId) -> String {
    format!("orch/{}", topic.to_storage_key())
}

fn to_pull_request_link(pull_request: &PullRequest) -> PullRequestLink {
    PullRequestLink { number: pull_request.number, url: pull_request.url.clone() }
}
