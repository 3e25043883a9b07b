//! Finds the branch whose policy a server uses as the fallback.

use anyhow::Result;

use crate::git::{CommitId, Git, ObjectStore, TrunkName};
use crate::policy::Policy;

pub struct DefaultBranch {
    /// The full name of the ref.
    pub name: String,
    pub tip: CommitId,
    pub has_policy: bool,
    /// The ref that HEAD points to. It becomes the default branch as soon as it is pushed.
    pub head: String,
}

impl DefaultBranch {
    /// Finds the branch that HEAD points to. `git init --bare` often leaves HEAD at a branch that
    /// is never pushed; the fallback is a branch that has a policy, preferably with a common trunk
    /// name.
    pub async fn find(git: &Git, store: &ObjectStore) -> Result<Option<Self>> {
        let head =
            git.try_run_for_text(&["symbolic-ref", "--quiet", "HEAD"]).await?.unwrap_or_default();
        let format = "--format=%(objectname) %(refname)";
        let listing = git.run_for_text(&["for-each-ref", format, "refs/heads"]).await?;
        let mut branches: Vec<_> =
            listing.lines().filter_map(|line| line.split_once(' ')).collect();
        branches.sort_by_key(|&(_, name)| {
            let common_name = TrunkName::COMMON_BRANCH_NAMES
                .iter()
                .position(|&common_name| name.strip_prefix("refs/heads/") == Some(common_name));
            (name != head, common_name.unwrap_or(TrunkName::COMMON_BRANCH_NAMES.len()))
        });
        for (tip, name) in branches {
            let tip = tip.to_owned().try_into()?;
            let has_policy = Policy::exists_in_tree(store, store.get_commit_tree(tip)?)?;
            if has_policy || name == head {
                return Ok(Some(Self { name: name.to_owned(), tip, has_policy, head }));
            }
        }
        Ok(None)
    }
}
