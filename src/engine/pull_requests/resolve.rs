//! Resolves and fetches the base and head commits for `orch verify`.
//!
//! The forge's test merge and the base in its event payload may be stale. The base is therefore the
//! current tip of the base branch, and the head is the pull request's last commit.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use serde_json::Value;

use crate::engine::runtime::Engine;
use crate::forge::{Forge, PullRequest};
use crate::git::{BranchRemote, Checkout, CommitId, Repo, Trunk, TrunkName, TrunkOptions};
use crate::policy::BaseCommit;
use crate::util::env::get_env_var;
use crate::util::state_dir::StateDir;
use crate::util::text::HintedError;

pub struct VerifyTargetQuery {
    pub base: Option<String>,
    pub head: Option<String>,
    pub number: Option<u64>,
    pub description: Option<String>,
    pub trunk: TrunkOptions,
}

pub struct ResolvedVerifyTarget {
    pub engine: Engine,
    pub base: CommitId,
    pub head: CommitId,
    pub description: Option<String>,
    /// Set only if the pull request was specified by number.
    pub pull_request: Option<(Arc<Forge>, PullRequest)>,
}

impl VerifyTargetQuery {
    pub async fn resolve(mut self, directory: &Path) -> Result<ResolvedVerifyTarget> {
        if self.base.is_none() && self.head.is_none() && self.number.is_none() {
            self.apply_workflow_event()?;
        }
        let checkout = Checkout::discover(directory).await?;
        let mut state = StateDir::from_checkout_root(&checkout.root);
        let is_shallow = checkout.common_dir.join("shallow").exists();
        // The daemon needs trunk's full history, so a shallow clone uses a separate namespace.
        if is_shallow {
            state = state.with_shallow_clone_namespace();
        }
        let repo = Repo::open_with_state_dir(checkout, state).await?;
        crate::model::journal::repair_clone(&repo).await?;
        let trunk = self.open_trunk(&repo).await?;
        let resolver = CommitResolver {
            repo: &repo,
            trunk: &trunk,
            branch_remote: trunk.branch_remote().with_shallow_fetch(is_shallow),
        };

        // Import the head first: objects in the checkout need no download, and they include most of
        // the base.
        let head_revision = self.head.as_deref().or(self.number.is_none().then_some("HEAD"));
        let mut head = match head_revision {
            Some(revision) => Some(resolver.resolve_revision("head", revision).await?),
            None => None,
        };
        let mut base = match &self.base {
            Some(revision) => resolver.resolve_revision("base", revision).await?,
            None => resolver.resolve_branch(&trunk.name.branch).await?,
        };
        let mut forge_pull_request = None;
        if let Some(number) = self.number {
            forge_pull_request = resolver.fetch_pull_request(base, number).await?;
            let pull_request = forge_pull_request.as_ref().map(|(_, pull_request)| pull_request);
            head = Some(resolver.fetch_pull_request_head(number, pull_request).await?);
            if let Some(pull_request) = pull_request {
                self.description.get_or_insert_with(|| pull_request.format_description());
                if self.base.is_none() && pull_request.base_branch() != trunk.name.branch {
                    base = resolver.resolve_branch(pull_request.base_branch()).await?;
                }
            }
        }
        let head = head.context("cannot determine the head commit; pass --head or --pr")?;
        let description = self.description;
        Ok(ResolvedVerifyTarget {
            engine: Engine::new(repo, trunk, None),
            base,
            head,
            description,
            pull_request: forge_pull_request,
        })
    }

    /// Reads the base, head and description from the GitHub Actions event payload.
    fn apply_workflow_event(&mut self) -> Result<()> {
        let Some(path) = get_env_var("GITHUB_EVENT_PATH") else { return Ok(()) };
        let read_event = || anyhow::Ok(serde_json::from_slice::<Value>(&fs_err::read(&path)?)?);
        let event = read_event().with_context(|| {
            format!("cannot read the workflow event payload {path} ($GITHUB_EVENT_PATH)")
        })?;
        let get_string =
            |pointer| event.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
        if let Some(title) = get_string("/pull_request/title") {
            let body = get_string("/pull_request/body").unwrap_or_default().replace("\r\n", "\n");
            self.description.get_or_insert(format!("{title}\n\n{body}"));
            self.trunk.branch = self.trunk.branch.take().or(get_string("/pull_request/base/ref"));
        }
        self.head = get_string("/pull_request/head/sha").or(get_string("/merge_group/head_sha"));
        // In a merge queue, the base is the preceding entry, which is not on any branch yet.
        self.base = get_string("/merge_group/base_sha");
        Ok(())
    }

    async fn open_trunk(&mut self, repo: &Repo) -> Result<Trunk> {
        if self.trunk.branch.is_none() && self.base.is_some() {
            // Only the remote name is used, so skip querying the remote's default branch.
            self.trunk.branch = Some(TrunkName::COMMON_BRANCH_NAMES[0].to_owned());
        } else if self.trunk.branch.is_none()
            && TrunkName::load(&repo.state).is_none()
            && !repo.has_remote()
        {
            // The daemon's default is the current branch, but here that is the head being verified.
            for name in TrunkName::COMMON_BRANCH_NAMES.into_iter().rev() {
                if repo.checkout.resolve_revision(&format!("refs/heads/{name}")).await?.is_some() {
                    self.trunk.branch = Some(name.to_owned());
                }
            }
        }
        Trunk::load_or_resolve(repo, &self.trunk).await
    }
}

struct CommitResolver<'a> {
    repo: &'a Repo,
    trunk: &'a Trunk,
    branch_remote: BranchRemote<'a>,
}

impl CommitResolver<'_> {
    /// Resolves `revision` in the checkout, falling back to the remote because CI often fetches a
    /// single commit.
    async fn resolve_revision(&self, label: &str, revision: &str) -> Result<CommitId> {
        if let Some(commit) = self.repo.checkout.resolve_revision(revision).await? {
            return self.branch_remote.import_commit(label, commit).await;
        }
        let remote = self.trunk.name.remote.as_deref().unwrap_or_default();
        let name = revision.trim_prefix(&format!("{remote}/"));
        self.branch_remote.fetch_revision(label, name).await.map_err(|error| {
            let problem =
                format!("cannot resolve `{revision}` in the checkout or on the remote: {error:#}");
            HintedError::new(problem, format!("correct --{label}")).into()
        })
    }

    async fn resolve_branch(&self, branch: &str) -> Result<CommitId> {
        let name = format!("refs/heads/{branch}");
        if self.trunk.name.remote.is_none() {
            return self.resolve_revision("base", &name).await;
        }
        self.branch_remote.fetch_branch("base", branch).await.map_err(|error| {
            HintedError::new(
                format!("{error:#}"),
                "to skip the remote, specify a commit with --base",
            )
            .into()
        })
    }

    /// Fetches the pull request `number`, or returns `None` if there is no forge. The forge
    /// settings come from `base`, so the head cannot redirect the token.
    async fn fetch_pull_request(
        &self,
        base: CommitId,
        number: u64,
    ) -> Result<Option<(Arc<Forge>, PullRequest)>> {
        let policy = BaseCommit::load(&self.repo.store, base).ok().map(|base| base.policy);
        let settings = policy.and_then(|policy| policy.config.forge).unwrap_or_default();
        let remote = self.trunk.name.remote.as_deref();
        let Some(forge) = Forge::detect(&self.repo.checkout, remote, &settings).await? else {
            return Ok(None);
        };
        let Some(pull_request) = forge.fetch_pull_request(number).await? else {
            let hint = "correct --pr; a private repository also needs a token";
            bail!(HintedError::new(format!("{forge} has no pull request #{number}"), hint));
        };
        Ok(Some((Arc::new(forge), pull_request)))
    }

    async fn fetch_pull_request_head(
        &self,
        number: u64,
        pull_request: Option<&PullRequest>,
    ) -> Result<CommitId> {
        let name = format!("refs/pull/{number}/head");
        if let Some(head) = pull_request.map(PullRequest::parse_head_commit).transpose()? {
            return self.branch_remote.fetch_commit("head", &name, head).await.map(|()| head);
        }
        match self.branch_remote.fetch_revision("head", &name).await {
            Err(error) => {
                let gitlab_ref = format!("refs/merge-requests/{number}/head");
                self.branch_remote.fetch_revision("head", &gitlab_ref).await.or(Err(error))
            }
            result => result,
        }
    }
}
