//! Prefetches the external content that a tree references: submodule commits and LFS objects.
//!
//! Both are fetched with the user's credentials, so every URL comes from trunk or from the config
//! of the checkout, never from the tree being prefetched.

mod lfs;
mod submodules;

use std::path::PathBuf;

use anyhow::{Context as _, Result};

use super::trunk::PrefetchedTrees;
use super::{CommitId, Git, GitConfig, Repo, TreeId, Trunk};

/// The repository or one of its submodules, as configured on trunk.
pub(super) struct Upstream<'a> {
    pub repo: &'a Repo,
    pub git: Git,
    pub url: String,
    /// The name of the remote in the checkout, under which additional config may be set.
    pub remote: Option<&'a str>,
    /// The tree from which `.gitmodules` and `.lfsconfig` are read.
    pub trusted_tree: TreeId,
    /// The git directory of the user's copy, which is checked before downloading.
    pub local_git_dir: PathBuf,
}

impl Trunk {
    /// Fetches everything needed to check out `commit` without network access.
    pub async fn prefetch_commit(&self, commit: CommitId) -> Result<()> {
        let Some(tip) = self.read_tip()? else { return Ok(()) };
        self.prefetch_tree(tip, self.repo.store.get_commit_tree(commit)?).await
    }

    /// Prefetches the content of `tree`, using the URLs in `trusted_commit`.
    pub async fn prefetch_tree(&self, trusted_commit: CommitId, tree: TreeId) -> Result<()> {
        self.build_upstream(trusted_commit)?
            .prefetch_recursively(tree, &mut *self.prefetched_trees.lock().await)
            .await
    }

    pub(super) fn build_upstream(&self, tip: CommitId) -> Result<Upstream<'_>> {
        let repo = &self.repo;
        let remote = self.name.remote.as_deref();
        let url = remote.and_then(|remote| repo.git_config.get(&format!("remote.{remote}.url")));
        Ok(Upstream {
            repo,
            git: repo.git.clone(),
            url: url.map_or_else(|| repo.checkout.root.display().to_string(), str::to_owned),
            remote,
            trusted_tree: repo.store.get_commit_tree(tip)?,
            local_git_dir: repo.checkout.common_dir.clone(),
        })
    }
}

impl Upstream<'_> {
    async fn prefetch_recursively(
        &self,
        tree: TreeId,
        prefetched_trees: &mut PrefetchedTrees,
    ) -> Result<()> {
        self.download_lfs_objects(prefetched_trees.get(&self.url).copied(), tree).await?;
        prefetched_trees.insert(self.url.clone(), tree);
        for (submodule, tree) in self.fetch_submodules(tree).await? {
            Box::pin(submodule.prefetch_recursively(tree, prefetched_trees)).await?;
        }
        Ok(())
    }

    /// Returns the config of the checkout for the top-level repository, and `None` for a submodule.
    pub fn user_config(&self) -> Option<&GitConfig> {
        (self.local_git_dir == self.repo.checkout.common_dir).then_some(&self.repo.git_config)
    }

    /// Parses the file `name` of the trusted tree in git config format.
    pub async fn read_committed_config(&self, name: &str) -> Result<GitConfig> {
        match self.repo.store.find_entry(self.trusted_tree, name)?.filter(|entry| entry.is_file()) {
            Some(file) => {
                (self.git.read_config(&["--no-includes", "--blob", &file.id.to_string()]))
                    .await
                    .with_context(|| format!("cannot read the config file {name} on trunk"))
            }
            None => Ok(GitConfig::default()),
        }
    }
}
