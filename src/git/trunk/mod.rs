//! The branch from which orch reads topics and on which it lands changes.

pub mod branches;
pub mod claims;
pub mod name;
pub mod push;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use parking_lot::Mutex;

use super::command::{LISTING_TIMEOUT, TRANSFER_TIMEOUT};
use super::{CommitId, Git, Repo, TreeId, TrunkName, TrunkOptions};
use crate::sandbox::{ProcessExit, ProcessOutput};
use crate::util::file_lock::FileLock;
use crate::util::text::{Digest, HintedError, format_truncated_list, to_single_line};

/// The last tree whose LFS objects were all downloaded, keyed by upstream URL.
pub(super) type PrefetchedTrees = HashMap<String, TreeId>;

#[derive(Clone)]
pub struct Trunk {
    pub name: TrunkName,
    pub(super) repo: Repo,
    /// The time of the last successful fetch or push by this process.
    last_synced_at: Arc<Mutex<Option<Instant>>>,
    /// The tip that the remote advertised while the branch name was resolved. Consumed by the first
    /// fetch.
    advertised_tip: Arc<Mutex<Option<CommitId>>>,
    /// The ref prefix under which the clone tracks this trunk.
    ref_prefix: String,
    pub(super) prefetched_trees: Arc<tokio::sync::Mutex<PrefetchedTrees>>,
}

impl Trunk {
    /// Saves the name of this trunk for the query and control commands.
    pub fn save_name(&self) -> Result<()> {
        self.name.save(&self.repo.state)
    }

    /// Returns the trunk that the engine last used, unless `options` select another.
    pub async fn load_or_resolve(repo: &Repo, options: &TrunkOptions) -> Result<Self> {
        let is_unspecified = options.remote.is_none() && options.branch.is_none();
        match TrunkName::load(&repo.state) {
            Some(name)
                if is_unspecified
                    && name.remote.as_ref().is_some_and(|r| repo.remotes.contains(r)) =>
            {
                Ok(Self::new(repo, name))
            }
            _ => Self::resolve(repo, options).await,
        }
    }

    pub fn new(repo: &Repo, name: TrunkName) -> Self {
        let key = Digest::from_parts([name.remote.as_deref().unwrap_or_default(), &name.branch]);
        Self {
            ref_prefix: format!("refs/orch/trunks/{}", key.as_short_hex()),
            name,
            repo: repo.clone(),
            last_synced_at: Arc::default(),
            advertised_tip: Arc::default(),
            prefetched_trees: Arc::default(),
        }
    }

    pub async fn resolve(repo: &Repo, options: &TrunkOptions) -> Result<Self> {
        let (resolved, ()) = tokio::join!(TrunkName::resolve(repo, options), repo.begin_seeding());
        let (name, advertised_tip) = resolved?;
        Ok(Self { advertised_tip: Arc::new(Mutex::new(advertised_tip)), ..Self::new(repo, name) })
    }

    /// Returns the trunk tip as last fetched or pushed.
    pub fn read_tip(&self) -> Result<Option<CommitId>> {
        self.repo.store.find_ref(&self.format_local_ref("tip"))
    }

    pub async fn fetch(&self) -> Result<CommitId> {
        let lock = self.acquire_lock().await?;
        self.fetch_locked(&lock).await
    }

    /// Fetches if the remote tip differs from [`read_tip`](Self::read_tip). Otherwise it takes no
    /// lock, and so does not wait for a push in progress.
    pub(super) async fn fetch_if_moved(&self) -> Result<()> {
        if self.list_remote_tips().await?.trunk != self.read_tip()? {
            self.fetch().await?;
        }
        Ok(())
    }

    /// Like [`fetch`](Self::fetch), but reuses a tip that was fetched or pushed within the last
    /// second.
    pub async fn fetch_if_stale(&self) -> Result<CommitId> {
        let last_synced_at = *self.last_synced_at.lock();
        match self.read_tip()?.filter(|_| {
            last_synced_at
                .is_some_and(|last_synced_at| last_synced_at.elapsed() < Duration::from_secs(1))
        }) {
            Some(tip) => Ok(tip),
            None => self.fetch().await,
        }
    }

    /// Returns the git directory of the repository that hosts trunk, if it is on this machine.
    pub async fn find_local_git_dir(&self) -> Option<PathBuf> {
        let url = self
            .repo
            .git
            .run_for_text(&["ls-remote", "--get-url", "--", &self.get_remote_or_path()])
            .await
            .ok()?;
        let path = self.repo.checkout.root.join(url.trim_prefix("file://"));
        let git_dir =
            [path.join(".git"), path].into_iter().find(|directory| directory.join("refs").is_dir());
        git_dir?.canonicalize().ok()
    }

    pub(super) async fn fetch_locked(&self, lock: &FileLock) -> Result<CommitId> {
        self.last_synced_at.lock().take();
        let heads = self.list_remote_tips().await?;
        let Some(theirs) = heads.trunk else {
            let branch = &self.name.branch;
            let remote = self.name.remote.as_deref();
            bail!(match remote {
                Some(remote) => HintedError::new(
                    format!("the remote `{remote}` has no branch `{branch}`"),
                    format!("push it with `git push -u {remote} {branch}`, or pass --branch"),
                ),
                None => HintedError::new(
                    format!("the branch `{branch}` has no commits"),
                    "create a commit on the branch, or pass --branch",
                ),
            });
        };
        let theirs = self.fetch_branch(lock, &self.name.branch, "theirs", theirs).await?;
        let tip = match heads.landing {
            Some(ours) => {
                let ours =
                    self.fetch_branch(lock, &self.name.get_landing_branch(), "ours", ours).await?;
                self.merge_user_branch(ours, theirs).await?
            }
            None => theirs,
        };
        if self.name.remote.is_none() {
            self.repo.store.set_ref(lock, &self.format_local_ref("merged"), Some(theirs))?;
        }
        self.set_tip(lock, tip)?;
        Ok(tip)
    }

    pub(super) fn take_advertised_tip(&self) -> Option<CommitId> {
        self.advertised_tip.lock().take()
    }

    /// Lists the remote tips. This is faster than a no-op fetch and detects an unreachable remote
    /// sooner.
    async fn list_remote_tips(&self) -> Result<RemoteTips> {
        let advertised_tip = self.take_advertised_tip();
        // If a local tip exists, another process may have fetched a newer one than the advertised
        // tip.
        if advertised_tip.is_some() && self.read_tip()?.is_none() {
            return Ok(RemoteTips { trunk: advertised_tip, landing: None });
        }
        let [trunk, landing] = [&self.name.branch, &self.name.get_landing_branch()]
            .map(|name| format!("refs/heads/{name}"));
        let args = ["ls-remote", "--heads", "--", &self.get_remote_or_path(), &trunk, &landing];
        let listing =
            self.require_success(self.repo.git.run_supervised(&args, LISTING_TIMEOUT).await?)?;
        let find_tip = |name: &str| {
            let mut heads = listing.lines().filter_map(|line| line.split_once('\t'));
            let head = heads.find(|(_, ref_name)| *ref_name == name);
            head.map(|(id, _)| CommitId::try_from(id.to_owned())).transpose()
        };
        let landing = if self.name.remote.is_none() { find_tip(&landing)? } else { None };
        Ok(RemoteTips { trunk: find_tip(&trunk)?, landing })
    }

    /// Fetches `branch` into the local ref with `suffix`, unless the clone already has
    /// `advertised_tip`.
    async fn fetch_branch(
        &self,
        lock: &FileLock,
        branch: &str,
        suffix: &str,
        advertised_tip: CommitId,
    ) -> Result<CommitId> {
        let store = &self.repo.store;
        let ref_name = self.format_local_ref(suffix);
        if [store.find_ref(&ref_name)?, self.read_tip()?].contains(&Some(advertised_tip)) {
            return Ok(advertised_tip);
        }
        store.remove_stale_lock(&ref_name)?;
        // Seed from the checkout first, so that only the missing commits are downloaded.
        if self.read_tip()?.is_none()
            && let Some(seeded_tip) =
                self.repo.seed_branch(&self.name.format_checkout_ref(branch)).await
        {
            store.set_ref(lock, &ref_name, Some(seeded_tip))?;
            if seeded_tip == advertised_tip {
                return Ok(advertised_tip);
            }
        }
        let refspec = format!("+refs/heads/{branch}:{ref_name}");
        self.fetch_refspec(&refspec, &["--update-shallow"], TRANSFER_TIMEOUT).await?;
        store
            .find_ref(&ref_name)?
            .with_context(|| format!("the branch `{branch}` is missing after the fetch"))
    }

    pub(super) async fn fetch_refspec(
        &self,
        refspec: &str,
        options: &[&str],
        timeout: Duration,
    ) -> Result<()> {
        self.require_success(
            self.build_git_command()?
                .run_fetch(&self.get_remote_or_path(), refspec, options, timeout)
                .await?,
        )
        .map(drop)
    }

    /// Returns the git command for pushing, and for fetching into the refs of this trunk.
    pub(super) fn build_git_command(&self) -> Result<Git> {
        self.repo.build_transfer_command(&self.format_local_ref(""))
    }

    /// Merges the user's branch (`theirs`) into orch's landing branch (`ours`). Without a remote,
    /// the result is trunk.
    async fn merge_user_branch(&self, ours: CommitId, theirs: CommitId) -> Result<CommitId> {
        let store = &self.repo.store;
        if store.is_reachable_from(ours, theirs)? {
            return Ok(ours);
        }
        let branch = &self.name.branch;
        let landing = self.name.get_landing_branch();
        let Some(mut base) = store.find_merge_base(ours, theirs)? else {
            let reason = "the branches have no merge base in this clone; if the checkout is shallow, run `git fetch --unshallow`";
            bail!(HintedError::new(
                format!("cannot merge `{branch}` into `{landing}`"),
                format!("{reason}; otherwise delete `{landing}`")
            ));
        };
        if base == ours {
            return Ok(theirs);
        }
        // If the user amended the last merged commit, use that commit as the base so that only the
        // amendment is applied.
        if let Some(merged) = store.find_ref(&self.format_local_ref("merged"))?
            && store.is_reachable_from(ours, merged)?
            && store.is_reachable_from(merged, base)?
        {
            base = merged;
        }
        let base = store.get_commit_tree(base)?;
        let sides = [store.get_commit_tree(ours)?, store.get_commit_tree(theirs)?];
        let merged = store.merge_trees(base, sides, [&landing, branch])?;
        if !merged.conflicts.is_empty() {
            bail!(HintedError::new(
                format!(
                    "`{branch}` and `{landing}` conflict in {}",
                    format_truncated_list(&merged.conflicts, 3)
                ),
                format!("resolve the conflict with `{}`", self.name.format_pull_command()),
            ));
        }
        let message = format!("Merge branch '{branch}' into {landing}\n");
        let merge = self.repo.create_commit(merged.tree, &[ours, theirs], &message).await?;
        self.require_success(self.push_commit(merge, None).await?)?;
        Ok(merge)
    }

    pub(super) fn set_tip(&self, lock: &FileLock, tip: CommitId) -> Result<()> {
        self.repo.store.set_ref(lock, &self.format_local_ref("tip"), Some(tip))?;
        *self.last_synced_at.lock() = Some(Instant::now());
        Ok(())
    }

    /// Serializes transfers across all orch processes, so that the `tip` ref is never set to an
    /// older value.
    pub(super) async fn acquire_lock(&self) -> Result<FileLock> {
        FileLock::acquire(&self.repo.state.get_trunk_lock_path(), 2 * TRANSFER_TIMEOUT).await
    }

    pub(super) fn format_local_ref(&self, suffix: &str) -> String {
        format!("{}/{suffix}", self.ref_prefix)
    }

    pub(super) fn get_remote_or_path(&self) -> String {
        let checkout = || self.repo.checkout.common_dir.to_string_lossy().into_owned();
        self.name.remote.clone().unwrap_or_else(checkout)
    }

    pub(super) fn require_success(&self, output: ProcessOutput) -> Result<String> {
        if !output.is_success() {
            self.repo.store.require_no_corruption(&output.stderr)?;
            let hint = match &self.name.remote {
                Some(remote) => format!("check that `git fetch {remote}` works without a prompt"),
                None => format!("check that `{}` is not checked out", self.name),
            };
            bail!(HintedError::new(
                format!("cannot reach {}: {}", self.name, format_git_error(&output)),
                hint
            ));
        }
        Ok(output.stdout)
    }
}

struct RemoteTips {
    trunk: Option<CommitId>,
    /// The tip of `orch/<branch>`. Set only when there is no remote.
    landing: Option<CommitId>,
}

/// Returns the rejection reasons of the refs under `prefix`, parsed from the stdout of `git push
/// --porcelain`.
pub(super) fn parse_rejections<'a>(
    output: &'a ProcessOutput,
    prefix: &str,
) -> impl Iterator<Item = &'a str> {
    let lines = output.stdout.lines().filter_map(|line| line.strip_prefix("!\t")?.split_once('\t'));
    let target = format!(":{prefix}");
    lines.filter(move |(refspec, _)| refspec.contains(&target)).map(|(_, reason)| reason)
}

pub(super) fn format_git_error(output: &ProcessOutput) -> String {
    match output.exit {
        ProcessExit::TimedOut => "git timed out".to_owned(),
        _ => {
            let boilerplate_prefixes = [
                "hint:",
                "error: failed to push",
                "fatal: Could not read from",
                "Please make sure",
                "and the repository exists",
            ];
            let error_lines = output
                .stderr
                .lines()
                .filter(|line| !boilerplate_prefixes.iter().any(|prefix| line.starts_with(prefix)));
            to_single_line(
                &error_lines.chain(parse_rejections(output, "")).collect::<Vec<_>>().join(" "),
                400,
            )
        }
    }
}
