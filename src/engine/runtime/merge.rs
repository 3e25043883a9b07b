//! Merges a todo's result, or new trunk commits, into a milestone's work.

use anyhow::Result;
use bstr::BString;

use super::{Job, codegen};
use crate::git::{CommitId, TreeId};
use crate::knowledge::LESSONS_DIR;
use crate::model::journal::{Event, TodoState, Transaction, Work};
use crate::model::topic::TodoAction;
use crate::util::glob::is_within;
use crate::util::text::format_truncated_list;

const MAX_SIDE_DIFF_BYTES: usize = 12 << 10;

/// The inputs of a three-way merge: two trees derived from `ancestor`, and their conflict marker
/// labels.
struct MergeInputs<'a> {
    ancestor: TreeId,
    sides: [TreeId; 2],
    labels: [&'a str; 2],
}

impl Job {
    /// Rebases the work onto the trunk commit `tip`.
    pub fn rebase_work(&self, transaction: &mut Transaction, tip: CommitId) -> Result<()> {
        let Some(work) = transaction.current.work.filter(|work| work.base != tip) else {
            return Ok(());
        };
        let ancestor = self.store().get_commit_tree(work.base)?;
        let sides = [self.store().get_commit_tree(tip)?, work.tree];
        self.merge_into_work(
            transaction,
            tip,
            &MergeInputs { ancestor, sides, labels: ["trunk", "this topic"] },
        )
    }

    /// Merges a todo's changes, from the tree `start` to `result`, into the work. `label` names the
    /// todo in conflict markers.
    pub fn merge_todo_result(
        &self,
        transaction: &mut Transaction,
        start: TreeId,
        result: TreeId,
        label: &str,
    ) -> Result<()> {
        let work = self.get_current_work(transaction);
        let inputs = MergeInputs {
            ancestor: start,
            sides: [work.tree, result],
            labels: ["other todos", label],
        };
        self.merge_into_work(transaction, work.base, &inputs)
    }

    /// Merges `inputs` into the work. On conflict, adds a repair todo that precedes all pending
    /// todos.
    fn merge_into_work(
        &self,
        transaction: &mut Transaction,
        base: CommitId,
        inputs: &MergeInputs<'_>,
    ) -> Result<()> {
        let store = self.store();
        let policy = self.policy();
        let merged = store.merge_trees(inputs.ancestor, inputs.sides, inputs.labels)?;
        // A topic's branch may have incremented a lesson's counter. That conflict needs no repair
        // todo.
        let is_generated = |path: &BString| {
            policy.find_codegen_by_output(path).is_some() || is_within(path, LESSONS_DIR)
        };
        let (generated_paths, source_paths): (Vec<_>, Vec<_>) =
            merged.conflicts.into_iter().partition(is_generated);

        // Generated files are regenerated instead of merged.
        let ours =
            generated_paths.iter().map(|path| Ok((path, store.find_entry(inputs.sides[0], path)?)));
        let tree = store.edit_tree(merged.tree, ours.collect::<Result<Vec<_>>>()?)?;
        transaction.push(Event::WorkChanged { work: Work::from_tree(store, base, tree)? });
        for codegen_rule in
            generated_paths.iter().filter_map(|path| policy.find_codegen_by_output(path))
        {
            codegen::schedule_generator(transaction, codegen_rule, None);
        }

        if let Some(milestone) =
            transaction.current_milestone().filter(|_| !source_paths.is_empty())
        {
            let [ours, theirs] = inputs.labels;
            let problem = format!(
                "{ours} and {theirs} conflict in {}",
                format_truncated_list(&source_paths, 5)
            );
            let evidence = self.describe_conflict(inputs, &source_paths)?;
            let todo = milestone.create_todo(
                "merge",
                TodoAction::Repair { problem, evidence, has_judge_gaps: false },
            );
            let pending =
                transaction.iter_todos().filter(|(_, record)| record.state == TodoState::Pending);
            let before = pending.map(|(todo, _)| todo.id.clone()).collect();
            transaction.push(Event::TodoAdded { todo, before });
        }
        Ok(())
    }

    fn describe_conflict(&self, inputs: &MergeInputs<'_>, paths: &[BString]) -> Result<String> {
        let mut text = format!(
            "Where lines conflict, the file holds both sides between conflict markers. Where markers \
             are impossible, as for a deleted or binary file, it is as {} left it.\n",
            inputs.labels[0]
        );
        for (side, label) in inputs.sides.into_iter().zip(inputs.labels) {
            let mut changes = self.store().diff_trees(inputs.ancestor, side)?;
            changes.retain(|change| paths.contains(&change.path));
            text += &format!(
                "\nChanged by {label}:\n{}",
                self.store().format_patch(&changes, MAX_SIDE_DIFF_BYTES)?
            );
        }
        Ok(text)
    }
}
