//! Git operations on a topic's branch: committing a milestone, and importing commits pushed by
//! users.

use anyhow::{Context as _, Result};

use crate::engine::runtime::Job;
use crate::git::{CommitId, TreeId};
use crate::model::journal::{Event, Transaction, Work};

/// Returns a commit with `tree` that descends from both `tip` and the job's base.
pub async fn commit_on_branch(
    job: &Job,
    tip: Option<CommitId>,
    tree: TreeId,
    message: &str,
) -> Result<CommitId> {
    let repo = &job.run_context.engine.repo;
    let store = job.store();
    let trunk = job.run_context.base.commit;
    let mut parent = tip.unwrap_or(trunk);
    // Use a separate merge commit, because a rebase on the forge drops merge commits and their
    // changes.
    if !store.is_reachable_from(parent, trunk)? {
        let merged = store.merge_commits(parent, trunk)?.with_context(|| {
            format!("the topic's branch ({parent}) and trunk ({trunk}) have no common ancestor")
        })?;
        let resolved_entries =
            merged.conflicts.iter().map(|path| Ok((path, store.find_entry(tree, path)?)));
        let merged = store.edit_tree(merged.tree, resolved_entries.collect::<Result<Vec<_>>>()?)?;
        let message = format!("Merge branch '{}'\n", job.run_context.engine.trunk.name.branch);
        parent = repo.create_commit(merged, &[parent, trunk], &message).await?;
    }
    if store.get_commit_tree(parent)? == tree {
        Ok(parent)
    } else {
        repo.create_commit(tree, &[parent], message).await
    }
}

/// Merges the remote branch `name`, at `head`, into the work.
pub fn import_remote_branch(
    job: &Job,
    transaction: &mut Transaction,
    name: &str,
    head: CommitId,
    trunk: CommitId,
) -> Result<()> {
    let store = job.store();
    let work = job.get_current_work(transaction);
    let to_work_tree = |commit| restore_topic_file(job, store.get_commit_tree(commit)?, work.tree);
    let unconfirmed_head =
        Some(head).filter(|head| transaction.current.unconfirmed_commits.contains(head));
    let merge_ancestor = unconfirmed_head.or(transaction
        .branch
        .pushed
        .as_ref()
        .map(|(_, merge_ancestor)| *merge_ancestor));
    match merge_ancestor
        .map(to_work_tree)
        .transpose()?
        .filter(|merge_ancestor| *merge_ancestor != work.tree)
    {
        Some(merge_ancestor) => job.merge_todo_result(
            transaction,
            merge_ancestor,
            to_work_tree(head)?,
            "the pull request's branch",
        )?,
        // With no unpushed changes, the branch replaces the work, even if it was rebased.
        None => {
            let base = store.find_merge_base(trunk, head)?.with_context(|| {
                format!("the branch {name} ({head}) has no merge base with trunk ({trunk})")
            })?;
            let tree = restore_topic_file(
                job,
                store.get_commit_tree(head)?,
                store.get_commit_tree(base)?,
            )?;
            transaction.push(Event::WorkChanged { work: Work::from_tree(store, base, tree)? });
        }
    }
    transaction.push(Event::BranchMoved { name: name.to_owned(), head });
    Ok(())
}

/// Returns `tree` with the topic file's entries copied from `reference_tree`. Only the final commit
/// moves the file to `done/`; the work never does.
pub fn restore_topic_file(job: &Job, tree: TreeId, reference_tree: TreeId) -> Result<TreeId> {
    let paths = job.open_topic.path.clone().into_iter().chain([job.topic().id.to_done_path()]);
    let entries =
        paths.map(|path| job.store().find_entry(reference_tree, &path).map(|entry| (path, entry)));
    job.store().edit_tree(tree, entries.collect::<Result<Vec<_>>>()?)
}
