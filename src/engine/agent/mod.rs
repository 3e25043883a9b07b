//! Runs one agent: renders its prompt, starts its backend and serves the gate.
//!
//! [`run_agent`] journals the run and executes a [`RunSpec`]. While the backend process is running,
//! its hook sends each tool call to the `GateServer`, and its MCP server sends requests to the
//! `ToolServer` in [`tools`].

mod backend;
mod gate_server;
mod identity;
mod journaling_observer;
pub mod messaging;
mod observer;
pub mod prompt;
mod run;
mod run_spec;
mod self_test;
mod shell_wrapper;
mod socket;
mod spiral;
pub mod tools;

pub use backend::describe_login;
pub use identity::AgentIdentity;
pub use observer::{GateObserver, ToolCallRecord};
pub use prompt::Prompt;
pub use run_spec::{AgentRunOutcome, RunInput, RunSpec, RunTermination};

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::engine::runtime::{Job, StepError};
use crate::engine::workspace::{CommandFailure, Workspace};
use crate::model::journal::{Event, SuspendReason};
use crate::model::topic::Todo;
use crate::util::text::{HintedError, to_single_line, truncate_middle};
use journaling_observer::JournalingObserver;

/// The result of a run that was neither cancelled nor blocked by an unavailable backend.
pub enum AgentResponse {
    /// The agent's reply; `Null` if it produced no JSON.
    Reply(Value),
    Failed(CommandFailure),
    /// The idle timeout expired with no tool call in progress.
    Stalled,
    /// The run exhausted its own budget. The topic may have budget left.
    OutOfBudget {
        budget_usd: f64,
    },
}

/// Runs one agent for `job` within its budgets, and journals `RunStarted` and `RunEnded`.
pub async fn run_agent<Reply: JsonSchema>(
    job: &Job,
    workspace: &Workspace,
    identity: AgentIdentity<'_>,
    todo: Option<&Todo>,
    prompt: &Prompt,
) -> Result<AgentResponse, StepError> {
    let role = identity.role;
    let settings = job.policy().config.agent.resolve_role_settings(role);
    job.run_context.require_not_cancelled()?;
    job.run_context.engine.require_backend_unpaused(settings.backend)?;
    let log = job.run_context.create_log_path(
        &todo.map_or(identity.format_label(), |todo| format!("todo {}", todo.id)),
    )?;
    let budget_usd = job.update_journal(|transaction| {
        if transaction.suspend_reason == Some(SuspendReason::Cancelled) {
            return Err(StepError::Cancelled);
        }
        let budget = job.compute_run_budget(transaction, role)?;
        transaction.push(Event::RunStarted {
            role,
            todo: todo.map(|todo| todo.id.clone()),
            persona: identity.persona.map(str::to_owned),
            log: log.display().to_string(),
            backend: Some(settings.backend.to_string()),
            model: settings.model.clone(),
        });
        Ok(budget)
    })?;

    let observer = JournalingObserver::new(job, identity, todo, prompt)?;
    let run_spec = RunSpec {
        input: RunInput {
            identity,
            todo,
            prompt: &prompt.text,
            schema: generate_schema::<Reply>(),
        },
        settings: &settings,
        workspace,
        topic: job.topic().id.as_str(),
        allowed_globs: &job.topic().may_change,
        budget_usd,
        log_path: &log,
        observer: &observer,
    };
    let AgentRunOutcome { termination, cost_usd, tokens } = run_spec
        .run(&job.run_context.stop)
        .await
        .unwrap_or_else(|error| AgentRunOutcome::from_startup_error(&error));

    let charged_usd = cost_usd.filter(|&usd| usd > 0.0);
    if let Some(usd) = charged_usd {
        job.record_daily_cost(usd)?;
    }
    let counts_toward_limit =
        charged_usd.is_some() || !matches!(termination, RunTermination::Unavailable { .. });
    let log = Some(log.display().to_string());
    job.record_event(Event::RunEnded { role, cost_usd, counts_toward_limit, tokens, log })?;
    match termination {
        RunTermination::Replied(reply) => Ok(AgentResponse::Reply(reply)),
        RunTermination::Failed(failure) => Ok(AgentResponse::Failed(failure)),
        RunTermination::Stalled => Ok(AgentResponse::Stalled),
        RunTermination::OutOfBudget => Ok(AgentResponse::OutOfBudget { budget_usd }),
        RunTermination::Cancelled => Err(StepError::Cancelled),
        RunTermination::Unavailable { reason, hint, until } => {
            let reason = match hint {
                Some(hint) => HintedError::new(reason, hint).to_string(),
                None => reason,
            };
            if let Some(until) = until {
                job.run_context.engine.pause_backend(settings.backend, &reason, until)?;
            }
            Err(StepError::Blocked { reason, until })
        }
    }
}

/// The result of [`request_reply`].
pub enum ReplyOutcome<T> {
    Valid(T),
    /// No attempt produced a valid reply. Contains the reason for the last failure.
    Invalid(String),
}

impl<T> ReplyOutcome<T> {
    /// Returns the valid reply, discarding the reason if there is none.
    pub fn into_option(self) -> Option<T> {
        match self {
            Self::Valid(reply) => Some(reply),
            Self::Invalid(_) => None,
        }
    }
}

/// Runs the agent `identity` and passes its parsed `Reply` to `validate`. Retries once after a
/// failure; the retry prompt includes an invalid reply and its validation error.
pub async fn request_reply<Reply: DeserializeOwned + JsonSchema, T>(
    job: &Job,
    workspace: &Workspace,
    identity: impl Into<AgentIdentity<'_>>,
    prompt: &Prompt,
    validate: impl Fn(Reply) -> Result<T, String>,
) -> Result<ReplyOutcome<T>, StepError> {
    let identity = identity.into();
    let mut prompt = prompt.clone();
    let mut error_message = String::new();
    for _ in 0..2 {
        match run_agent::<Reply>(job, workspace, identity, None, &prompt).await? {
            AgentResponse::Reply(reply) => {
                error_message = match parse_reply(&reply).and_then(&validate) {
                    Ok(value) => return Ok(ReplyOutcome::Valid(value)),
                    Err(error_message) => error_message,
                };
                let rejected_reply =
                    (!reply.is_null()).then(|| truncate_middle(&reply.to_string(), 16 << 10));
                prompt.text +=
                    &prompt::render_retry_prompt(rejected_reply.as_deref(), &error_message)?;
            }
            AgentResponse::Failed(failure) => {
                error_message = format!("the agent {}", failure.format_summary())
            }
            AgentResponse::Stalled => {
                error_message = format!(
                    "the agent produced no output within its idle timeout of {}",
                    humantime::format_duration(
                        job.policy()
                            .config
                            .agent
                            .resolve_role_settings(identity.role)
                            .idle_timeout
                            .0
                    )
                )
            }
            AgentResponse::OutOfBudget { budget_usd } => {
                error_message = format!("the agent exhausted its run budget of ${budget_usd:.2}")
            }
        }
    }
    Ok(ReplyOutcome::Invalid(to_single_line(&error_message, 500)))
}

fn parse_reply<Reply: DeserializeOwned>(reply: &Value) -> Result<Reply, String> {
    if !reply.is_object() {
        return Err("the reply was not a JSON object".to_owned());
    }
    serde_path_to_error::deserialize(reply)
        .map_err(|error| format!("the reply does not match the schema: {error}"))
}

/// Generates the JSON Schema of `Reply` with inlined subschemas, which every client supports.
pub fn generate_schema<Reply: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings.into_generator().into_root_schema_for::<Reply>().to_value()
}
