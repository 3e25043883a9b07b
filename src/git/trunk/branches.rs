//! Fetches non-trunk commits into the clone with enough history to merge them, and pushes topic
//! branches.

use anyhow::{Context as _, Result, bail};

use super::format_git_error;
use crate::git::command::{LISTING_TIMEOUT, TRANSFER_TIMEOUT};
use crate::git::{CommitId, ObjectStore, TreeId, TreeMergeResult, Trunk};
use crate::sandbox::ProcessOutput;
use crate::util::file_lock::FileLock;
use crate::util::text::HintedError;

/// A ref under this prefix marks its commit as completely fetched.
const HEADS_REF_PREFIX: &str = "refs/orch/heads";
/// Fetch depth of each successive attempt to deepen a shallow history.
const FETCH_DEPTHS: [u32; 4] = [64, 512, 4096, 32768];

/// Transfers non-trunk commits. The `label` parameter of each method names the ref that retains the
/// commit until the label is reused.
pub struct BranchRemote<'a> {
    trunk: &'a Trunk,
    /// Whether to fetch only recent history, deepening it when a merge requires more.
    is_shallow: bool,
}

impl Trunk {
    pub fn branch_remote(&self) -> BranchRemote<'_> {
        BranchRemote { trunk: self, is_shallow: false }
    }
}

impl BranchRemote<'_> {
    /// Sets `is_shallow`. Enable it only for a clone that does not need the full trunk history.
    pub fn with_shallow_fetch(self, is_shallow: bool) -> Self {
        Self { is_shallow, ..self }
    }

    /// Imports `commit` from the checkout into the clone.
    pub async fn import_commit(&self, label: &str, commit: CommitId) -> Result<CommitId> {
        let repo = &self.trunk.repo;
        if self.store().list_refs("refs/orch/")?.is_empty() {
            let seeded = repo.seed_commit(commit).await.then_some(commit);
            self.store().set_ref(
                &self.acquire_lock().await?,
                &format!("{HEADS_REF_PREFIX}/{label}"),
                seeded,
            )?;
        }
        let checkout = repo.checkout.common_dir.to_string_lossy();
        if self.has_commit(label, commit)?
            || self.fetch_into_ref(&checkout, &commit.to_string(), label).await.is_ok()
        {
            return Ok(commit);
        }
        // A partial clone cannot serve the objects it lacks, so fall back to the remote.
        self.fetch_revision(label, &commit.to_string()).await
    }

    /// Fetches `name`, a ref name or commit id, from the remote.
    pub async fn fetch_revision(&self, label: &str, name: &str) -> Result<CommitId> {
        self.fetch_into_ref(self.require_remote()?, name, label).await
    }

    /// Fetches the remote `branch`, unless its tip was just advertised and is already in the clone.
    pub async fn fetch_branch(&self, label: &str, branch: &str) -> Result<CommitId> {
        match self.trunk.take_advertised_tip().filter(|_| branch == self.trunk.name.branch) {
            Some(tip) if self.has_commit(label, tip)? => Ok(tip),
            _ => self.fetch_revision(label, &format!("refs/heads/{branch}")).await,
        }
    }

    /// Fetches exactly `commit`, which the remote ref `name` recently pointed to.
    pub async fn fetch_commit(&self, label: &str, name: &str, commit: CommitId) -> Result<()> {
        if !self.has_commit(label, commit)?
            && self.fetch_revision(label, name).await.ok() != Some(commit)
        {
            self.fetch_revision(label, &commit.to_string()).await?;
        }
        Ok(())
    }

    pub async fn delete_ref(&self, label: &str) -> Result<()> {
        self.store().set_ref(
            &self.acquire_lock().await?,
            &format!("{HEADS_REF_PREFIX}/{label}"),
            None,
        )
    }

    /// Merges `head` into `base`, deepening a shallow history until it contains a merge base.
    pub async fn deepen_and_merge(
        &self,
        base: CommitId,
        head: CommitId,
    ) -> Result<TreeMergeResult> {
        let mut depths = FETCH_DEPTHS.into_iter();
        loop {
            if let Some(merged) = self.store().merge_commits(base, head)? {
                return Ok(merged);
            }
            let boundaries = self.find_shallow_boundaries([base, head]).await?;
            let unrelated_message =
                format!("{} and {} share no history", base.to_short_hex(), head.to_short_hex());
            if boundaries.is_empty() {
                bail!(HintedError::new(unrelated_message, "specify the base commit of the change"));
            }
            let shallow_error = |reason: String| {
                HintedError::new(
                    format!("{unrelated_message} in this shallow clone, and {reason}"),
                    "fetch the full history with `git fetch --unshallow`",
                )
            };
            let Some((depth, remote)) = depths.next().zip(self.require_remote().ok()) else {
                bail!(shallow_error(match self.require_remote() {
                    Ok(remote) => format!(
                        "fetching from `{remote}` reached the depth limit of {} commits",
                        FETCH_DEPTHS[FETCH_DEPTHS.len() - 1]
                    ),
                    Err(error) => error.to_string(),
                }));
            };
            let _lock = self.acquire_lock().await?;
            let depth = format!("--depth={depth}");
            let options = ["--quiet", "--no-tags", "--no-auto-gc", "--no-write-fetch-head", &depth];
            let boundaries: Vec<&str> = boundaries.iter().map(String::as_str).collect();
            let args = [&["fetch"], &options[..], &["--", remote], &boundaries].concat();
            let output = self.trunk.repo.git.run_supervised(&args, TRANSFER_TIMEOUT).await?;
            if !output.is_success() {
                bail!(shallow_error(format!(
                    "fetching from `{remote}` with {depth} failed: {}",
                    format_git_error(&output)
                )));
            }
        }
    }

    /// Lists the remote branches whose names start with `prefix`.
    pub async fn list_branches(&self, prefix: &str) -> Result<Vec<(String, CommitId)>> {
        let args = [
            "ls-remote",
            "--heads",
            "--",
            self.require_remote()?,
            &format!("refs/heads/{prefix}*"),
        ];
        let listing = self
            .trunk
            .require_success(self.trunk.repo.git.run_supervised(&args, LISTING_TIMEOUT).await?)?;
        let branches = listing.lines().filter_map(|line| line.split_once("\trefs/heads/"));
        branches.map(|(id, name)| Ok((name.to_owned(), id.to_owned().try_into()?))).collect()
    }

    /// Moves the remote `branch` from `expected_tip` to `commit`. Returns `false` if it was not at
    /// `expected_tip`.
    pub async fn push_branch(
        &self,
        branch: &str,
        expected_tip: Option<CommitId>,
        commit: CommitId,
    ) -> Result<bool> {
        let tip = self.trunk.read_tip()?.with_context(|| {
            format!("cannot push `{branch}`: {} has not been fetched", self.trunk.name)
        })?;
        let mut trees = Vec::new();
        for step in self.store().walk_first_parents(commit) {
            let (id, commit) = step?;
            if Some(id) == expected_tip || self.store().is_reachable_from(tip, id)? {
                break;
            }
            trees.push(commit.tree);
        }
        self.trunk.build_upstream(tip)?.upload_lfs_objects(&trees).await?;

        let expected = expected_tip.map_or_default(String::from);
        let lease = format!("--force-with-lease=refs/heads/{branch}:{expected}");
        let refspec = format!("{commit}:refs/heads/{branch}");
        let output = self.trunk.push_refspecs(vec![lease], vec![refspec], TRANSFER_TIMEOUT).await?;
        if output.is_success() {
            return Ok(true);
        }
        let remote_branch =
            self.list_branches(branch).await?.into_iter().find(|(name, _)| name == branch);
        if remote_branch.map(|(_, commit)| commit) == expected_tip {
            let message = format!(
                "the remote `{}` rejected the push to the branch `{branch}` ({})",
                self.require_remote()?,
                format_git_error(&output)
            );
            bail!(HintedError::new(
                message,
                "allow orch to push to branches that start with `orch/`"
            ));
        }
        Ok(false)
    }

    fn has_commit(&self, label: &str, commit: CommitId) -> Result<bool> {
        let local_tips = [
            self.store().find_ref(&format!("{HEADS_REF_PREFIX}/{label}"))?,
            self.trunk.read_tip()?,
        ];
        Ok(local_tips.contains(&Some(commit)))
    }

    async fn fetch_into_ref(&self, source: &str, name: &str, label: &str) -> Result<CommitId> {
        let _lock = self.acquire_lock().await?;
        let local_ref = format!("{HEADS_REF_PREFIX}/{label}");
        self.store().remove_stale_lock(&local_ref)?;
        let depth = format!("--depth={}", FETCH_DEPTHS[0]);
        let is_shallow_fetch =
            self.is_shallow && self.require_remote().is_ok_and(|remote| remote == source);
        let option = if is_shallow_fetch { &depth } else { "--update-shallow" };
        let git = &self.trunk.repo.git;
        let refspec = format!("+{name}:{local_ref}");
        let output: ProcessOutput =
            git.run_fetch(source, &refspec, &[option], TRANSFER_TIMEOUT).await?;
        if !output.is_success() {
            bail!("cannot fetch `{name}` from {source}: {}", format_git_error(&output));
        }
        self.store()
            .find_ref(&local_ref)?
            .with_context(|| format!("`{name}` is missing after fetching it from {source}"))
    }

    /// Returns the shallow boundary commits that are reachable from `tips`.
    async fn find_shallow_boundaries(&self, tips: [CommitId; 2]) -> Result<Vec<String>> {
        let shallow = fs_err::read_to_string(self.store().git_dir().join("shallow"));
        let shallow = shallow.unwrap_or_default();
        let [first_tip, second_tip] = tips.map(String::from);
        let roots = self
            .trunk
            .repo
            .git
            .run_for_text(&["rev-list", "--max-parents=0", &first_tip, &second_tip])
            .await?;
        let has_parents = |id: &&str| {
            let commit =
                CommitId::try_from((*id).to_owned()).and_then(|id| self.store().read_commit(id));
            shallow.contains(id) && commit.is_ok_and(|commit| !commit.parents.is_empty())
        };
        Ok(roots.lines().filter(has_parents).map(str::to_owned).collect())
    }

    fn require_remote(&self) -> Result<&str> {
        self.trunk.name.remote.as_deref().with_context(|| {
            format!(
                "the checkout {} has no remote to fetch from",
                self.trunk.repo.checkout.root.display()
            )
        })
    }

    fn store(&self) -> &ObjectStore {
        &self.trunk.repo.store
    }

    async fn acquire_lock(&self) -> Result<FileLock> {
        FileLock::acquire(&self.trunk.repo.state.get_branches_lock_path(), 2 * TRANSFER_TIMEOUT)
            .await
    }
}

impl ObjectStore {
    /// Merges `ours` and `theirs` as `git merge` would. Returns `None` if the store has no merge
    /// base for them.
    pub fn merge_commits(
        &self,
        ours: CommitId,
        theirs: CommitId,
    ) -> Result<Option<TreeMergeResult>> {
        let repo = self.to_thread_local();
        let ancestor = match &repo.merge_bases_many(ours.0, &[theirs.0])?[..] {
            [] => return Ok(None),
            [merge_base] => self.get_commit_tree(CommitId(merge_base.detach()))?,
            // A criss-cross merge has several merge bases, which must be combined into a virtual
            // one.
            merge_bases => {
                let merge_bases = merge_bases.iter().map(|id| id.detach());
                TreeId(
                    repo.virtual_merge_base(merge_bases, repo.tree_merge_options()?)?
                        .tree_id
                        .detach(),
                )
            }
        };
        let sides = [self.get_commit_tree(ours)?, self.get_commit_tree(theirs)?];
        // The merge has no path limit, so enforce the limit of `diff_trees` first.
        self.diff_trees(ancestor, sides[1])?;
        self.merge_trees(ancestor, sides, ["base", "head"]).map(Some)
    }
}
