//! Runs the planner and validates its plan against the policy for agents.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::engine::agent::{self, ReplyOutcome, prompt};
use crate::engine::memory::{DocumentProposal, RetrievalQuery};
use crate::engine::runtime::{Job, StepError};
use crate::engine::steps::council;
use crate::engine::workspace::{Workspace, WorktreePool};
use crate::model::journal::TopicState;
use crate::model::team::TEAM_DIR;
use crate::model::topic::{Milestone, MilestoneDraft, Todo, TodoAction, plan};
use crate::policy::FileSource as _;
use crate::policy::config::role::Role;
use crate::policy::gate::{self, GateDecision, GateScope, ToolCall};

const MAX_DIFF_BYTES: usize = 40 << 10;

#[derive(Deserialize, JsonSchema)]
struct PlannerReply {
    /// The milestones, in landing order.
    milestones: Vec<MilestoneDraft>,
    context: Option<DocumentProposal>,
}

/// Returns the plan and the planner's proposed document for the knowledge base.
pub async fn run_planner(
    job: &Job,
    topic_state: &TopicState,
) -> Result<(Vec<Milestone>, Option<DocumentProposal>), StepError> {
    let work = job.get_current_work(topic_state);
    let roster = job.run_context.load_roster()?;
    let has_team = !job.run_context.base.as_file_source().list_sources(TEAM_DIR)?.is_empty();
    let fields = json!({
        "replan": topic_state.current.replan_reason,
        "diff": work.format_patch(job.store(), MAX_DIFF_BYTES)?,
        "council": topic_state.council.as_deref().map(council::render_council),
        "team": has_team.then(|| roster.format_members()),
        "agents": job.policy().config.watch.agents,
    });
    let retrieval_query = RetrievalQuery::new(&job.topic().body);
    let prompt = prompt::render_with_knowledge(
        include_str!("planner.md"),
        retrieval_query,
        job,
        topic_state,
        fields,
    )
    .await?;
    let workspace = job.run_context.open_workspace(WorktreePool::Readers, work.commit).await?;
    let validate_reply = |reply: PlannerReply| {
        let milestones =
            plan::validate_plan(&reply.milestones).map_err(|error| error.to_string())?;
        let mut todos = milestones.iter().flat_map(|milestone| &milestone.todos);
        todos.try_for_each(|todo| {
            todo.assignee
                .iter()
                .try_for_each(|name| roster.find_member(name).map(drop))
                .map_err(|unknown| unknown.to_string())?;
            require_allowed_command(job, &workspace, todo)
        })?;
        Ok((milestones, reply.context))
    };
    match agent::request_reply(job, &workspace, Role::Planner, &prompt, validate_reply).await? {
        ReplyOutcome::Valid(plan) => Ok(plan),
        ReplyOutcome::Invalid(problem) => Err(StepError::Failed(format!(
            "the planner returned no valid plan in two attempts: {problem}"
        ))),
    }
}

/// Evaluates the command of `todo` with the gate, because a planned command is agent output.
fn require_allowed_command(job: &Job, workspace: &Workspace, todo: &Todo) -> Result<(), String> {
    let TodoAction::Run(command) = &todo.action else { return Ok(()) };
    if job.policy().find_codegen_by_command(command).is_some() {
        return Ok(());
    }
    let policy = job.policy();
    let root = workspace.root();
    let allowed_paths = &job.topic().may_change;
    let temp_directory = workspace.get_temp_dir();
    let caches = workspace.get_cache_dir();
    let scope = GateScope {
        temp_directory: Some(&temp_directory),
        caches: policy.config.workspace.sandbox.then_some(&caches),
        ..GateScope::for_checkout(policy, root, allowed_paths)
    };
    match gate::evaluate_tool_call(&scope, &ToolCall::from_command(command, root)) {
        GateDecision::Allow { .. } => Ok(()),
        GateDecision::Ask { reason, .. } | GateDecision::Deny { reason, .. } => {
            Err(format!("the command of todo `{}` is not allowed: {reason}", todo.id))
        }
    }
}
