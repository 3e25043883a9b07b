//! Schedules a generator run after each todo that changes the generator's sources.

use crate::model::journal::{Event, TodoRecord, Transaction};
use crate::model::topic::{Todo, TodoAction, TodoId};
use crate::policy::CodegenRule;

/// Adds a todo that runs the generator of `codegen_rule` after the todo `cause`, unless one is
/// already scheduled. Todos that depend on `cause` also depend on the new todo, so that their
/// worktrees contain the generated files.
pub fn schedule_generator(
    transaction: &mut Transaction,
    codegen_rule: &CodegenRule,
    cause: Option<&TodoId>,
) {
    let Some(milestone) = transaction.current_milestone() else { return };
    let action = TodoAction::Generate(codegen_rule.id.to_string());
    let dependents = cause.map(|cause| milestone.find_dependents(cause));
    let is_scheduled = |(todo, record): (&Todo, &TodoRecord)| {
        let is_dependent = dependents.as_ref().is_none_or(|ids| ids.contains(&todo.id));
        todo.action == action && record.state.is_open() && is_dependent
    };
    if transaction.iter_todos().any(is_scheduled) {
        return;
    }
    let mut todo = milestone.create_todo(&format!("generate-{}", codegen_rule.id), action);
    todo.files = codegen_rule.sources.union(&codegen_rule.outputs);
    todo.after = cause.into_iter().cloned().collect();
    let open_dependents = transaction.iter_todos().filter(|(dependent, record)| {
        record.state.is_open() && cause.is_some_and(|cause| dependent.after.contains(cause))
    });
    let before = open_dependents.map(|(dependent, _)| dependent.id.clone()).collect();
    transaction.push(Event::TodoAdded { todo, before });
}
