//! Produces a topic's plan, from its front matter or by running the planner.

mod planner;

use std::time::Duration;

use crate::engine::memory::{DocumentProposal, links};
use crate::engine::runtime::{Job, StepError, codegen};
use crate::engine::steps::council::{self, CouncilOutcome};
use crate::knowledge::DocumentSection;
use crate::model::journal::council::CouncilEvent;
use crate::model::journal::{
    ApprovalRequest, ApprovalSubject, DocumentKind, Event, Notes, TopicState, Transaction,
};
use crate::model::topic::{Milestone, Spec, Todo, TodoAction};
use crate::policy::CouncilMode;
use crate::util::file_lock::FileLock;
use crate::util::text::Digest;

/// Records a plan or an approval request in the journal.
pub async fn plan_topic(job: &Job) -> Result<(), StepError> {
    let _lock_guard = acquire_planning_lock(job).await?;
    let topic_state = job.load_topic_state()?;
    if !topic_state.needs_plan() || topic_state.pending_approval.is_some() {
        return Ok(());
    }
    validate_member_names(job)?;
    let (mut milestones, planner_context) = match &job.topic().plan {
        Some(explicit_plan) if topic_state.current.replan_reason.is_none() => {
            (skip_landed_milestones(explicit_plan, &topic_state), None)
        }
        _ if run_council_if_required(job, &topic_state).await?
            == CouncilOutcome::RequiresApproval =>
        {
            return Ok(());
        }
        _ => planner::run_planner(job, &*job.load_topic_state()?).await?,
    };
    for todo in milestones.iter_mut().flat_map(|milestone| &mut milestone.todos) {
        convert_generator_todo(job, todo);
        if matches!(todo.action, TodoAction::Task(_)) && todo.assignee.is_none() {
            todo.assignee.clone_from(&job.topic().assignee);
        }
    }
    job.update_journal(|transaction| {
        let digest =
            Digest::from_parts([serde_json::to_vec(&milestones).map_err(anyhow::Error::from)?]);
        transaction.push(Event::Planned { milestones });
        schedule_generators(job, transaction);
        record_notes(job, transaction, planner_context);
        if job.policy().config.planning.approve && job.open_topic.requires_changes() {
            let reason = "the plan needs approval".to_owned();
            transaction.push(Event::ApprovalNeeded {
                approval: ApprovalRequest { digest, subject: ApprovalSubject::Plan, reason },
            });
        }
        Ok(())
    })
}

/// Acquires the topic's planning lock, because `orch plan` may be running in another process.
async fn acquire_planning_lock(job: &Job) -> Result<FileLock, StepError> {
    let path = job
        .run_context
        .engine
        .repo
        .state
        .get_planning_lock_path(&job.run_context.log_directory_name);
    fs_err::create_dir_all(
        job.run_context.engine.repo.state.get_log_path(&job.run_context.log_directory_name),
    )
    .map_err(anyhow::Error::from)?;
    let lock_result = job
        .run_context
        .stop
        .run_until_cancelled(FileLock::acquire(&path, Duration::from_hours(24)))
        .await;
    lock_result.transpose()?.ok_or(StepError::Cancelled)
}

/// Validates assignee and critic names before any agent cost is incurred.
fn validate_member_names(job: &Job) -> Result<(), StepError> {
    let topic = job.topic();
    let todos = topic.plan.iter().flatten().flat_map(|milestone| &milestone.todos);
    let assignees: Vec<&String> =
        todos.flat_map(|todo| &todo.assignee).chain(&topic.assignee).collect();
    if assignees.is_empty() && topic.spec.critics.is_empty() {
        return Ok(());
    }
    let roster = job.run_context.load_roster()?;
    let critics = topic
        .spec
        .critics
        .iter()
        .map(|critic| (critic.name(), roster.resolve_critic(critic).err()));
    let mut errors =
        assignees.iter().map(|name| (name.as_str(), roster.find_member(name).err())).chain(critics);
    let error =
        errors.find_map(|(name, unknown)| Some(topic.source.create_error_at_match(name, unknown?)));
    error.map_or(Ok(()), |error| Err(StepError::Failed(error.to_string())))
}

/// Runs the council if one is required. It runs once for each topic text; a replan reuses its spec.
async fn run_council_if_required(
    job: &Job,
    topic_state: &TopicState,
) -> Result<CouncilOutcome, StepError> {
    if topic_state.council.is_none() && topic_state.current.replan_reason.is_none() {
        match council::trigger::collect_trigger_reasons(job).await? {
            reasons if reasons.is_empty() => links::report_broken_links(job)?,
            reasons => council::record_council_event(job, CouncilEvent::Started { reasons })?,
        }
    }
    let is_off = council::trigger::get_council_mode(job) == CouncilMode::Off;
    if job.load_topic_state()?.council.is_some() && !is_off {
        council::run_council(job).await
    } else {
        Ok(CouncilOutcome::Agreed)
    }
}

/// Records the inherited notes and the spec document.
fn record_notes(
    job: &Job,
    transaction: &mut Transaction,
    planner_context: Option<DocumentProposal>,
) {
    if let Some(inherited) =
        job.open_topic.get_inherited_notes().filter(|_| transaction.notes.is_empty())
    {
        let Notes { documents, lessons } = inherited.clone();
        documents.into_iter().for_each(|(kind, document)| {
            transaction.push(Event::DocumentWritten { kind, document })
        });
        lessons.into_iter().for_each(|lesson| transaction.push(Event::LessonRecorded { lesson }));
    }
    let mut proposal = planner_context.unwrap_or_default();
    let Spec { text, constraints, .. } = job.open_topic.resolve_spec(transaction);
    let spec_sections = [
        ("Spec", text),
        ("Constraints", constraints.iter().map(|line| format!("- {line}\n")).collect()),
    ];
    proposal.sections.splice(
        0..0,
        spec_sections.map(|(title, content)| DocumentSection { title: title.to_owned(), content }),
    );
    proposal.apply(transaction, DocumentKind::Spec);
}

/// Removes the landed milestones from `explicit_plan`, so that the topic resumes after an edit or
/// the loss of its journal.
fn skip_landed_milestones(explicit_plan: &[Milestone], topic_state: &TopicState) -> Vec<Milestone> {
    // Match by title or by todos, because a user may have edited either since the milestone landed.
    let is_same = |milestone: &Milestone, title: &str| {
        let completed = topic_state
            .completed_milestones
            .iter()
            .map(|(completed, _)| completed)
            .find(|completed| completed.title == title);
        let contains_todo = |completed: &Milestone, todo: &Todo| {
            completed
                .find_todo(&todo.id)
                .is_some_and(|completed_todo| completed_todo.action == todo.action)
        };
        milestone.title == title
            || completed.is_some_and(|completed| {
                milestone.todos.iter().all(|todo| contains_todo(completed, todo))
            })
    };
    let mut remaining = explicit_plan;
    for landed in &topic_state.landed {
        // The last milestone is never removed, because it closes the topic.
        if let Some(index) = remaining[..remaining.len() - 1]
            .iter()
            .position(|milestone| is_same(milestone, &landed.title))
        {
            remaining = &remaining[index + 1..];
        }
    }
    remaining.to_vec()
}

/// Converts `todo` to `TodoAction::Generate` if it runs a generator's command.
fn convert_generator_todo(job: &Job, todo: &mut Todo) {
    if let TodoAction::Run(command) = &todo.action
        && let Some(codegen_rule) = job.policy().find_codegen_by_command(command)
    {
        todo.action = TodoAction::Generate(codegen_rule.id.to_string());
    }
}

/// Schedules generators after the first milestone's todos whose `files` overlap a generator's
/// sources. For other todos, generators are scheduled from the actual diff.
fn schedule_generators(job: &Job, transaction: &mut Transaction) {
    let todos: Vec<Todo> = transaction.iter_todos().map(|(todo, _)| todo.clone()).collect();
    for todo in todos.iter().filter(|todo| !matches!(todo.action, TodoAction::Generate(_))) {
        for codegen_rule in &job.policy().rules.codegen {
            if todo.files.may_overlap(&codegen_rule.sources) {
                codegen::schedule_generator(transaction, codegen_rule, Some(&todo.id));
            }
        }
    }
}
