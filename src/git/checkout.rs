//! Read-only access to the user's checkout. orch never writes its files, index or branches.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};

use super::{BlobId, Commit, CommitId, Git};
use crate::util::text::HintedError;

/// Tips of the local and remote-tracking branches, keyed by full ref name.
pub(super) type BranchTips = HashMap<String, CommitId>;

#[derive(Clone)]
pub struct Checkout {
    pub root: PathBuf,
    /// The `.git` directory that linked worktrees share.
    pub common_dir: PathBuf,
    pub(super) object_format: String,
    pub git: Git,
}

impl Checkout {
    /// Discovers the checkout that contains `directory`.
    pub async fn discover(directory: &Path) -> Result<Self> {
        let git = Git::new(directory);
        let query_flags = ["--show-toplevel", "--git-common-dir", "--show-object-format"];
        let args = [&["rev-parse", "--path-format=absolute"], &query_flags[..]].concat();
        let output = git.run_for_text(&args).await.map_err(|error| {
            HintedError::new(
                format!("{} is not in a git checkout ({error:#})", directory.display()),
                "run orch inside a git checkout, or create one with `git init`",
            )
        })?;
        let output: Vec<&str> = output.lines().collect();
        let [root, common_dir, object_format] = output[..] else {
            let message = format!(
                "orch requires git 2.31 or later: `git rev-parse` printed {} lines in {}, expected 3",
                output.len(),
                directory.display()
            );
            bail!(HintedError::new(message, "upgrade git"));
        };
        let root = fs_err::canonicalize(root)?;
        let git = git.with_current_dir(&root);
        Ok(Self { root, common_dir: common_dir.into(), object_format: object_format.into(), git })
    }

    /// Returns the minimal git config of a repository that can share objects with this one.
    pub(super) fn format_core_config(&self, is_bare: bool) -> String {
        let format = match &*self.object_format {
            "sha1" => "repositoryFormatVersion = 0\n".to_owned(),
            algorithm => {
                format!("repositoryFormatVersion = 1\n[extensions]\nobjectFormat = {algorithm}\n")
            }
        };
        format!("[core]\nbare = {is_bare}\nfileMode = true\n{format}")
    }

    /// Returns the root of the checkout that contains `directory`, without spawning git.
    pub fn find_root(directory: &Path) -> Result<PathBuf> {
        let canonical_path = fs_err::canonicalize(directory)?;
        let root = canonical_path.ancestors().find(|directory| directory.join(".git").exists());
        Ok(root
            .with_context(|| format!("{} is not in a git checkout", directory.display()))?
            .to_owned())
    }

    /// Expands a `path` from a config file, which may start with `~` or be relative to the checkout
    /// root.
    pub fn expand_path(&self, path: &str) -> PathBuf {
        Self::expand_path_from_root(&self.root, path)
    }

    pub fn expand_path_from_root(root: &Path, path: &str) -> PathBuf {
        match Path::new(path).strip_prefix("~") {
            Ok(rest) => crate::util::env::get_home_directory().join(rest),
            Err(_) => root.join(path),
        }
    }

    pub async fn get_current_branch(&self) -> Result<Option<String>> {
        self.resolve_symbolic_ref("HEAD", "refs/heads/").await
    }

    /// Returns the target of the symbolic ref `name` with `prefix` removed.
    pub(super) async fn resolve_symbolic_ref(
        &self,
        name: &str,
        prefix: &str,
    ) -> Result<Option<String>> {
        let target = self.git.try_run_for_text(&["symbolic-ref", "--quiet", name]).await?;
        Ok(target.and_then(|target| Some(target.strip_prefix(prefix)?.to_owned())))
    }

    pub(super) async fn list_branches(&self) -> Result<BranchTips> {
        let args =
            ["for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/remotes"];
        let listing = self.git.run_for_text(&args).await?;
        let branches = listing.lines().filter_map(|line| line.split_once(' '));
        branches.map(|(name, id)| Ok((name.to_owned(), id.to_owned().try_into()?))).collect()
    }

    /// Lists the files directly in `directory` at HEAD.
    pub async fn list_committed_files(&self, directory: &str) -> Result<Vec<(String, BlobId)>> {
        if self.resolve_revision("HEAD").await?.is_none() {
            return Ok(Vec::new());
        }
        let listing = self
            .git
            .run_for_text(&["ls-tree", "-z", "HEAD", "--", &format!("{directory}/")])
            .await?;
        let files = listing.split_terminator('\0').filter_map(|line| {
            let (entry, path) = line.split_once('\t')?;
            let id = entry.split_once(" blob ")?.1.to_owned().try_into().ok()?;
            Some((path.rsplit('/').next()?.to_owned(), id))
        });
        Ok(files.collect())
    }

    /// Lists the paths under `directory` that differ between HEAD and its merge base with
    /// `other_ref`.
    pub async fn list_changed_paths(
        &self,
        other_ref: &str,
        directory: &str,
    ) -> Result<Vec<String>> {
        let Some(base) = self.find_merge_base_with_head(other_ref).await? else {
            return Ok(Vec::new());
        };
        let args =
            ["diff-tree", "-r", "-z", "--name-only", &base.to_string(), "HEAD", "--", directory];
        let listing = self.git.run_for_text(&args).await?;
        Ok(listing.split_terminator('\0').map(str::to_owned).collect())
    }

    /// Reads commit `id` from the checkout; orch's clone may not contain it.
    pub async fn read_commit(&self, id: CommitId) -> Result<Commit> {
        let raw = self.git.run_for_bytes(&["cat-file", "commit", &id.to_string()]).await?;
        Ok(gix::objs::CommitRef::from_bytes(&raw, id.0.kind())?.into())
    }

    /// Returns whether the file at `path` is identical to its version at HEAD.
    pub async fn is_unchanged(&self, path: &str) -> Result<bool> {
        Ok(self
            .git
            .run_for_bytes(&["status", "--porcelain", "--ignored", "--", path])
            .await?
            .is_empty())
    }

    /// Returns whether `commit` is reachable from HEAD.
    pub async fn contains_commit(&self, commit: CommitId) -> Result<bool> {
        Ok(self.find_merge_base_with_head(&commit.to_string()).await? == Some(commit))
    }

    /// Returns `None` if HEAD is unborn, `revision` does not exist, or their histories are unrelated.
    async fn find_merge_base_with_head(&self, revision: &str) -> Result<Option<CommitId>> {
        let (Some(head), Some(other_commit)) =
            tokio::try_join!(self.resolve_revision("HEAD"), self.resolve_revision(revision))?
        else {
            return Ok(None);
        };
        let base = self
            .git
            .try_run_for_text(&["merge-base", &head.to_string(), &other_commit.to_string()])
            .await?;
        base.map(CommitId::try_from).transpose()
    }

    pub async fn resolve_revision(&self, revision: &str) -> Result<Option<CommitId>> {
        let commit = format!("{revision}^{{commit}}");
        let args = ["rev-parse", "--verify", "--quiet", "--end-of-options", &commit];
        self.git.try_run_for_text(&args).await?.map(CommitId::try_from).transpose()
    }
}
