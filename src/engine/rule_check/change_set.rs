//! A set of changes to check against the policy.

use anyhow::Result;

use super::CommitRange;
use crate::git::{CommitId, ObjectStore, TreeChange, TreeId, UserRepo};
use crate::util::text::HintedError;

pub struct ChangeSet {
    /// The commit that makes these changes, if they are checked as part of a push.
    pub commit: Option<CommitId>,
    /// Sorted by path.
    pub changes: Vec<TreeChange>,
    /// The trees of the other parents of a merge. Content that one of them contains does not count
    /// as added.
    pub merge_parents: Vec<TreeId>,
    parent: TreeId,
}

impl ChangeSet {
    pub fn from_staged(user_repo: &UserRepo) -> Result<Self> {
        let head = user_repo
            .resolve_head()?
            .map(|head| user_repo.store.get_commit_tree(head))
            .transpose()?;
        let parent = head.unwrap_or(user_repo.empty_tree_id());
        let merge_parents = user_repo
            .read_merge_heads()?
            .into_iter()
            .map(|head| user_repo.store.get_commit_tree(head));
        let merge_parents = merge_parents.collect::<Result<_>>()?;
        Ok(Self { commit: None, changes: user_repo.diff_index(parent)?, merge_parents, parent })
    }

    pub fn from_all_files(user_repo: &UserRepo) -> Result<Self> {
        let parent = user_repo.empty_tree_id();
        Ok(Self {
            commit: None,
            changes: user_repo.diff_index(parent)?,
            merge_parents: Vec::new(),
            parent,
        })
    }

    pub fn from_range(
        user_repo: &UserRepo,
        CommitRange { base, head }: &CommitRange,
    ) -> Result<Self> {
        let resolve = |name: &str| {
            let unknown_revision =
                || HintedError::new(format!("`{name}` is not a commit"), "fetch or correct it");
            anyhow::Ok(user_repo.resolve_revision(name)?.ok_or_else(unknown_revision)?)
        };
        let store = &user_repo.store;
        let tip = resolve(head)?;
        let merge_base = store.find_merge_base(resolve(base)?, tip)?.ok_or_else(|| {
            HintedError::new(
                format!("`{base}` and `{head}` have no common history in this clone"),
                "in a shallow clone, run `git fetch --unshallow`",
            )
        })?;
        let parent = store.get_commit_tree(merge_base)?;
        let changes = store.diff_trees(parent, store.get_commit_tree(tip)?)?;
        Ok(Self { commit: None, changes, merge_parents: Vec::new(), parent })
    }

    pub fn from_commit(user_repo: &UserRepo, id: CommitId) -> Result<Self> {
        let store = &user_repo.store;
        let commit = user_repo.store.read_commit(id)?;
        let parents = store.filter_existing_commits(&commit.parents)?.into_iter();
        let mut parents = parents.map(|parent| store.get_commit_tree(parent));
        let parent = parents.next().transpose()?.unwrap_or(user_repo.empty_tree_id());
        let changes = store.diff_trees(parent, commit.tree)?;
        let merge_parents = parents.collect::<Result<_>>()?;
        Ok(Self { commit: Some(id), changes, merge_parents, parent })
    }

    /// Writes the resulting tree to `store`, which must not be the user's object store.
    pub fn write_tree(&self, store: &ObjectStore) -> Result<TreeId> {
        store.edit_tree(self.parent, self.changes.iter().map(|change| (&change.path, change.after)))
    }
}
