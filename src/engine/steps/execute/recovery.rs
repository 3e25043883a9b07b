//! Saves the edits that a killed orch process left in its worktrees, before they are reused.

use anyhow::Result;

use crate::engine::runtime::Engine;
use crate::engine::workspace::{UnsavedWork, WorktreeSlot};
use crate::git::{Worktree, WorktreeSnapshot};
use crate::model::journal::{Event, TodoOutcome, TodoState};
use crate::util::fs::{create_directories, sync_path};
use crate::util::text::format_truncated_list;

/// Saves the edits in each abandoned worktree. A worktree that cannot be saved is left unchanged
/// and is not reused.
pub async fn recover_worktrees(engine: &Engine) -> Result<()> {
    for (slot, unsaved) in WorktreeSlot::acquire_abandoned(&engine.repo).await? {
        let result = match unsaved {
            Some(unsaved) => save_worktree_edits(engine, &slot, unsaved).await,
            None => move_worktree_to_recovery(engine, &slot),
        };
        if let Err(error) = result {
            tracing::warn!(
                "skipping the worktree slot {} because its edits cannot be saved: {error:#}; copy the files that you need from its `tree` directory, then delete that directory",
                slot.directory.display()
            );
        }
    }
    Ok(())
}

/// Frees a slot whose edits cannot be attributed to a topic, by moving its worktree to `rescued/`.
fn move_worktree_to_recovery(engine: &Engine, slot: &WorktreeSlot) -> Result<()> {
    let worktree = Worktree::new(&engine.repo, &slot.directory);
    if worktree.root.exists() {
        let destination = engine.repo.state.generate_recovery_path(&format!("slot-{}", slot.index));
        let parent = destination.with_file_name("");
        create_directories(&parent)?;
        fs_err::rename(&worktree.root, &destination)?;
        // Sync the move first, so that a power loss cannot persist only the removal of the record.
        sync_path(&parent)?;
        tracing::warn!(
            "cannot read unsaved.json in {}; moved the worktree and its unsaved edits to {}",
            slot.directory.display(),
            destination.display()
        );
    }
    slot.mark_saved()
}

async fn save_worktree_edits(
    engine: &Engine,
    slot: &WorktreeSlot,
    UnsavedWork { topic, todo, start, private_paths }: UnsavedWork,
) -> Result<()> {
    let store = &engine.repo.store;
    let worktree = Worktree::new(&engine.repo, &slot.directory);
    // The worktree was deleted externally, so there are no edits to save.
    if !worktree.root.exists() {
        return slot.mark_saved();
    }
    let private_paths: Vec<&str> = private_paths.iter().map(String::as_str).collect();
    let WorktreeSnapshot { tree, nested_paths } =
        worktree.take_snapshot(store.get_commit_tree(start)?, &private_paths).await?;
    if !nested_paths.is_empty() {
        let directory = engine.repo.state.generate_recovery_path(&topic.to_storage_key());
        worktree.move_paths_to(&nested_paths, &directory)?;
        tracing::warn!(
            "{topic}: moved the uncommittable files of todo {todo} from {} to {}",
            format_truncated_list(&nested_paths, 3),
            directory.display()
        );
    }
    let message = format!("Todo {todo}, interrupted\n");
    let snapshot = (tree != store.get_commit_tree(start)?)
        .then(|| store.write_commit(tree, &[start], &message));
    let snapshot = snapshot.transpose()?;
    engine.journal.update(&topic, |transaction| {
        // In any other state, `TodoEnded` was written before the process was killed.
        if transaction.get_todo_record(&todo).state == TodoState::Running {
            transaction.push(Event::TodoEnded {
                todo,
                outcome: TodoOutcome::Interrupted { merged: false },
                snapshot,
            });
        }
        anyhow::Ok(())
    })?;
    slot.mark_saved()
}
