//! Runs one todo in its own worktree and merges the result into the milestone's work.

mod agent_todo;
mod escalation;
mod manual_todo;
mod prompt;
mod recovery;
mod synthesis;

pub use escalation::MAX_NUDGES;
pub use manual_todo::{complete_referenced_todos, mark_done};
pub use recovery::recover_worktrees;
pub use synthesis::run_synthesizer;

use anyhow::Result;
use bstr::ByteSlice as _;

use crate::engine::runtime::{Job, StepError, codegen};
use crate::engine::workspace::{
    CommandFailure, CommandOutcome, UnsavedWork, Workspace, WorktreePool,
};
use crate::git::{EntryKind, TreeId, Worktree, WorktreeSnapshot, is_too_deep};
use crate::model::journal::{Event, TodoOutcome, TodoReport, TodoState, Transaction, Work};
use crate::model::team::{Persona, TeamMember};
use crate::model::topic::{Todo, TodoAction, TodoId};
use crate::policy::config::role::Role;
use crate::util::text::{format_truncated_list, to_single_line};

/// The maximum number of failed attempts for one todo.
const MAX_ATTEMPTS: u32 = 3;
/// Reached only by generators that change each other's sources without converging.
const MAX_TODOS: usize = 1000;

pub async fn run_todo(job: &Job, id: &TodoId) -> Result<(), StepError> {
    // The previous attempt could not record `TodoEnded` (for example on a full disk), so its edits
    // are still in a worktree.
    if job.load_topic_state()?.get_todo_record(id).state == TodoState::Running {
        recover_worktrees(&job.run_context.engine).await?;
    }
    let Some((todo, start)) = prepare_todo(job, id)? else { return Ok(()) };
    let persona = match resolve_assignee(job, &todo)? {
        Some(TeamMember::Person(person)) => return manual_todo::assign_to_person(job, id, &person),
        Some(TeamMember::Persona(persona)) => Some(persona),
        None => None,
    };
    let workspace = job.run_context.open_workspace(WorktreePool::Agents, start.commit).await?;
    if let Some(command) = workspace.get_pending_setup_command() {
        job.record_event(Event::SetupStarted { todo: id.clone(), command: command.to_owned() })?;
    }
    let setup_result = workspace
        .run_setup(&job.run_context.create_log_path("setup")?, &job.run_context.stop)
        .await;
    job.run_context.require_not_cancelled()?;
    // A failing setup command does not stop the todo: if the work broke it, the agent can fix it.
    setup_result?;

    let topic = job.topic().id.clone();
    let private_paths = workspace.iter_copied_paths().map(str::to_owned).collect();
    workspace.slot.mark_unsaved(&UnsavedWork {
        topic,
        todo: id.clone(),
        start: start.commit,
        private_paths,
    })?;
    job.record_event(Event::TodoStarted { todo: id.clone() })?;
    let run_result = execute_action(job, &workspace, &todo, persona.as_ref()).await;

    let snapshot = workspace.take_snapshot().await?;
    let (mut outcome, error) = match run_result {
        Ok(outcome) => (outcome, None),
        Err(error) => {
            // A provider error stops the agent between tool calls, so its edits are complete.
            let merged = todo.needs_agent() && matches!(error, StepError::Blocked { .. });
            (TodoOutcome::Interrupted { merged }, Some(error))
        }
    };
    if !snapshot.nested_paths.is_empty() {
        outcome = to_failed_outcome(save_uncommittable_files(job, &workspace, &snapshot)?);
    }
    job.update_journal(|transaction| {
        record_todo_result(job, transaction, &todo, start, snapshot.tree, outcome)
    })?;
    workspace.slot.mark_saved()?;
    error.map_or(Ok(()), Err)
}

/// Moves files that cannot be stored in a git tree out of the worktree, and returns the todo's
/// failure.
fn save_uncommittable_files(
    job: &Job,
    workspace: &Workspace,
    WorktreeSnapshot { tree, nested_paths }: &WorktreeSnapshot,
) -> Result<CommandFailure> {
    let directory = job
        .run_context
        .engine
        .repo
        .state
        .generate_recovery_path(&job.run_context.log_directory_name);
    workspace.move_paths_to(nested_paths, &directory)?;
    let entry = job.store().find_entry(*tree, nested_paths[0].trim_end_with(|c| c == '/'))?;
    let problem = match entry.map(|entry| entry.kind) {
        Some(EntryKind::Commit) => "changed the submodule".to_owned(),
        _ if is_too_deep(&nested_paths[0]) => format!(
            "exceeded the directory nesting limit (depth {}, or {} path bytes) in",
            Worktree::MAX_DIRECTORY_DEPTH,
            Worktree::MAX_DIRECTORY_PATH_BYTES
        ),
        _ => "created a nested git repository in".to_owned(),
    };
    let paths = format_truncated_list(
        nested_paths.iter().map(|path| to_single_line(&path.to_string(), 200)),
        3,
    );
    let directory = directory.display();
    Ok(CommandFailure::new(format!(
        "{problem} {paths}, which cannot be committed (moved to {directory})"
    )))
}

/// Returns the todo and its starting work, or `None` if the rebase added a repair todo that must
/// run first.
fn prepare_todo(job: &Job, id: &TodoId) -> Result<Option<(Todo, Work)>, StepError> {
    job.update_journal(|transaction| {
        let find_todo = |transaction: &Transaction| {
            transaction.current_milestone().and_then(|milestone| milestone.find_todo(id)).cloned()
        };
        // Do not rebase before a repair: it needs the exact tree that failed, and conflict markers
        // must not be merged again.
        if find_todo(transaction)
            .is_some_and(|todo| !matches!(todo.action, TodoAction::Repair { .. }))
        {
            job.rebase_work(
                transaction,
                job.run_context.engine.trunk.read_tip()?.unwrap_or(job.run_context.base.commit),
            )?;
        }
        let ready =
            find_todo(transaction).filter(|todo| transaction.are_dependencies_complete(todo));
        let work = job.get_current_work(transaction);
        // Record the work so that concurrent todos share one base even if trunk moves.
        if transaction.current.work.is_none() {
            transaction.push(Event::WorkChanged { work });
        }
        Ok(ready.map(|todo| (todo, work)))
    })
}

/// Resolves `todo.assignee`. An assignee missing from the roster blocks the topic until it is
/// restored on trunk or the topic is edited.
fn resolve_assignee(job: &Job, todo: &Todo) -> Result<Option<TeamMember>> {
    todo.assignee
        .as_ref()
        .map(|name| Ok(job.run_context.load_roster()?.find_member(name)?))
        .transpose()
}

async fn execute_action(
    job: &Job,
    workspace: &Workspace,
    todo: &Todo,
    persona: Option<&Persona>,
) -> Result<TodoOutcome, StepError> {
    let create_log_path = || job.run_context.create_log_path(&format!("todo {}", todo.id));
    let command_result = match &todo.action {
        TodoAction::Task(_) | TodoAction::Repair { .. } => {
            return agent_todo::run_agent_todo(job, workspace, todo, persona).await;
        }
        TodoAction::Run(command) => {
            let timeout = job.policy().config.agent.resolve_role_settings(Role::Todo).timeout.0;
            workspace
                .run_shell_script(command, timeout, &create_log_path()?, &job.run_context.stop)
                .await?
        }
        TodoAction::Generate(pair) => match job.policy().find_codegen_by_id(pair) {
            Some(pair) => {
                workspace.run_generator(pair, &create_log_path()?, &job.run_context.stop).await?
            }
            // The codegen rule was removed from trunk after the todo was added.
            None => CommandOutcome::Succeeded(()),
        },
    };
    job.run_context.require_not_cancelled()?;
    Ok(match command_result {
        CommandOutcome::Succeeded(()) => TodoOutcome::Done(TodoReport::default()),
        CommandOutcome::Failed(failure) => to_failed_outcome(failure),
    })
}

fn to_failed_outcome(CommandFailure { reason, output, .. }: CommandFailure) -> TodoOutcome {
    TodoOutcome::Failed { reason, output }
}

fn record_todo_result(
    job: &Job,
    transaction: &mut Transaction,
    todo: &Todo,
    start: Work,
    result: TreeId,
    outcome: TodoOutcome,
) -> Result<(), StepError> {
    let store = job.store();
    let changes = store.diff_trees(start.tree, result)?;
    // An agent resumes from partial work. A command restarts from a clean tree, because it may not
    // be idempotent.
    let should_merge = match &outcome {
        TodoOutcome::Done(_) => true,
        TodoOutcome::Failed { .. } => todo.needs_agent(),
        TodoOutcome::Interrupted { merged } => *merged,
    };
    let message = format!("Todo {}\n", todo.id);
    let snapshot =
        (!changes.is_empty()).then(|| store.write_commit(result, &[start.commit], &message));
    transaction.push(Event::TodoEnded {
        todo: todo.id.clone(),
        outcome: outcome.clone(),
        snapshot: snapshot.transpose()?,
    });

    if should_merge && !changes.is_empty() {
        job.merge_todo_result(transaction, start.tree, result, &format!("todo {}", todo.id))?;
        for codegen_rule in &job.policy().rules.codegen {
            let is_this_generator =
                todo.action == TodoAction::Generate(codegen_rule.id.to_string());
            if !is_this_generator
                && changes.iter().any(|change| codegen_rule.sources.matches(&change.path))
            {
                codegen::schedule_generator(transaction, codegen_rule, Some(&todo.id));
            }
        }
    }
    // A generator failure always requires a repair of its sources, so the synthesizer is skipped.
    if let (TodoAction::Generate(codegen_rule), TodoOutcome::Failed { reason, output }) =
        (&todo.action, outcome)
        && transaction.get_todo_record(&todo.id).failure_count < MAX_ATTEMPTS
        && let Some(milestone) = transaction.current_milestone()
    {
        let problem = format!("the generator `{codegen_rule}` {reason}");
        let repair = milestone.create_todo(
            "repair",
            TodoAction::Repair { problem, evidence: output, has_judge_gaps: false },
        );
        transaction.push(Event::TodoAdded { todo: repair, before: vec![todo.id.clone()] });
    }
    if transaction.iter_todos().count() > MAX_TODOS {
        transaction.push(Event::Failed {
            reason: format!("the milestone exceeds the limit of {MAX_TODOS} todos because its generators modify each other's sources in a cycle"),
        });
    }
    Ok(())
}
