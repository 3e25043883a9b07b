//! Builds the prompt for a todo's agent and parses its reply.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize as _;
use serde_json::{Value, json};

use crate::engine::agent::{Prompt, prompt};
use crate::engine::memory::persona::{self, MemoryUpdate};
use crate::engine::memory::{DocumentProposal, RetrievalQuery};
use crate::engine::runtime::Job;
use crate::model::journal::{SynthesisVerdict, TodoOutcome, TodoRecord, TodoReport};
use crate::model::team::Persona;
use crate::model::topic::{Todo, TodoAction};
use crate::policy::config::role::Role;
use crate::util::text::{normalize_optional_text, to_single_line};

const MAX_UNMERGED_DIFF_BYTES: usize = 30 << 10;
const MAX_REPORT_ITEMS: usize = 20;

pub async fn build_prompt(job: &Job, todo: &Todo, persona: Option<&Persona>) -> Result<Prompt> {
    let topic_state = job.load_topic_state()?;
    let config = &job.policy().config;
    let repair = match &todo.action {
        TodoAction::Repair { problem, evidence, .. } => {
            json!({"problem": problem, "evidence": evidence})
        }
        _ => Value::Null,
    };
    let guidance =
        topic_state.current.synthesis.as_ref().filter(|(verdict, reason)| {
            *verdict == SynthesisVerdict::Continue && !reason.is_empty()
        });
    let messages = topic_state.mailbox.iter_after(0).map(|(_, message)| message);
    let query = format!("{}\n\n{}", todo.action, job.topic().body);
    let fields = json!({
        "id": todo.id,
        "task": todo.action.to_string(),
        "files": todo.files,
        "repair": repair,
        "earlier": describe_previous_run(job, topic_state.get_todo_record(&todo.id))?,
        "guidance": guidance.map(|(_, reason)| reason),
        "persona": persona,
        "memory": persona.map(|persona| persona::load_memory(job, persona)).transpose()?,
        "mail": Value::from_iter(messages.filter(|message| message.is_from_agent() && message.is_visible_to(Some(&todo.id))).map(prompt::format_message)),
        "nudges": topic_state.get_todo_record(&todo.id).nudges,
        "most_nudges": super::MAX_NUDGES,
        "judged": config.verify.judge,
        "spiral": config.agent.resolve_role_settings(Role::Todo).spiral.kill,
    });
    let retrieval_query = RetrievalQuery::new(&query).with_files(&todo.files);
    prompt::render_with_knowledge(
        include_str!("todo.md"),
        retrieval_query,
        job,
        &topic_state,
        fields,
    )
    .await
}

fn describe_previous_run(job: &Job, record: &TodoRecord) -> Result<Value> {
    let store = job.store();
    Ok(match (&record.last_outcome, record.snapshot) {
        (Some(TodoOutcome::Failed { reason, .. }), _) => {
            json!({"reason": reason, "unmerged": null})
        }
        (Some(TodoOutcome::Interrupted { merged: true }), _) => {
            json!({"reason": "was interrupted", "unmerged": null})
        }
        (Some(TodoOutcome::Interrupted { merged: false }), Some(snapshot)) => {
            let commit = store.read_commit(snapshot)?;
            let changes =
                store.diff_trees(store.get_commit_tree(commit.parents[0])?, commit.tree)?;
            let unmerged = json!({"commit": snapshot, "diff": store.format_patch(&changes, MAX_UNMERGED_DIFF_BYTES)?});
            json!({"reason": "was interrupted", "unmerged": unmerged})
        }
        _ => Value::Null,
    })
}

#[derive(JsonSchema)]
pub struct TodoReply {
    #[serde(flatten)]
    pub report: TodoReport,
    /// Only if you cannot continue: the blocker, as a question that a user can answer.
    pub blocked: Option<String>,
    /// Replaces the `ask` tool for an agent that has no tools.
    #[schemars(skip)]
    pub question: Option<String>,
    pub context: Option<DocumentProposal>,
    pub memory: Option<MemoryUpdate>,
}

impl From<&Value> for TodoReply {
    /// Parses each field independently and ignores invalid ones, because a todo's reply is
    /// optional.
    fn from(reply: &Value) -> Self {
        Self {
            report: parse_report(reply),
            blocked: normalize_optional_text(reply["blocked"].as_str()),
            question: normalize_optional_text(reply["question"].as_str()),
            context: DocumentProposal::deserialize(&reply["context"]).ok(),
            memory: MemoryUpdate::deserialize(&reply["memory"]).ok(),
        }
    }
}

fn parse_report(reply: &Value) -> TodoReport {
    let text =
        |value: &Value| Some(to_single_line(value.as_str()?, 1000)).filter(|text| !text.is_empty());
    let parse_items = |list: &Value| {
        let items = list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice);
        items.iter().filter_map(text).take(MAX_REPORT_ITEMS).collect()
    };
    TodoReport {
        summary: text(&reply["summary"]).unwrap_or_default(),
        concerns: parse_items(&reply["concerns"]),
        deviations: parse_items(&reply["deviations"]),
    }
}
