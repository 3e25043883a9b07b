//! Renders prompt templates. Each role's template is next to the code that runs the role; this
//! module provides the shared context: the repository's conventions and rules, and the topic.
//!
//! Every prompt starts with fixed text from orch, because a client executes a leading `/name` as a
//! command.

use std::sync::LazyLock;

use anyhow::{Context as _, Result};
use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Value, json};

use crate::engine::memory::{self, LessonList, RetrievalQuery, RetrievedKnowledge};
use crate::engine::runtime::Job;
use crate::model::journal::messages::Message;
use crate::model::journal::{TodoOutcome, TodoState, TopicState};
use crate::model::team::CHARTER_PATH;
use crate::policy::PathType;
use crate::policy::{BaseCommit, FileSource as _};
use crate::util::text::truncate_middle;
use crate::util::text::{markdown::format_code_block, to_single_line};

const INSTRUCTION_FILES: [&str; 4] = [CHARTER_PATH, "CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md"];
const MAX_DOCUMENT_BYTES: usize = 48 << 10;

/// A rendered prompt, with the state needed to deliver further messages and lessons during the run.
#[derive(Clone)]
pub struct Prompt {
    pub text: String,
    /// Number of messages in the topic when the prompt was rendered.
    pub(super) message_count: usize,
    /// Lessons not included in `text`. `None` if no lessons were retrieved.
    pub(super) omitted_lessons: Option<LessonList>,
}

/// Renders `template` with the JSON object `fields` and the shared context.
pub fn render_prompt(
    template: &str,
    job: &Job,
    state: &TopicState,
    fields: Value,
) -> Result<Prompt> {
    render_with_partials(template, &[], job, state, fields)
}

/// Renders a template that includes `knowledge`, with the lessons and documents relevant to
/// `query`.
pub async fn render_with_knowledge(
    template: &str,
    query: RetrievalQuery<'_>,
    job: &Job,
    state: &TopicState,
    mut fields: Value,
) -> Result<Prompt> {
    let RetrievedKnowledge { prompt_value: knowledge, omitted_lessons } =
        memory::retrieve_knowledge(job, query).await?;
    fields["knowledge"] = knowledge;
    Ok(Prompt {
        omitted_lessons: Some(omitted_lessons),
        ..render_prompt(template, job, state, fields)?
    })
}

/// Like [`render_prompt`], with `partials` as additional `(name, source)` templates to include.
pub fn render_with_partials(
    template: &str,
    partials: &[(&'static str, &'static str)],
    job: &Job,
    state: &TopicState,
    mut fields: Value,
) -> Result<Prompt> {
    let topic = job.topic();
    fields["documents"] = load_instruction_files(job)?;
    fields["policy"] = build_policy_context(&job.run_context.base);
    fields["topic"] = json!({
        "id": topic.id,
        "text": truncate_middle(if topic.body.is_empty() { &topic.title } else { &topic.body }, 4 * MAX_DOCUMENT_BYTES),
        "may_change": topic.may_change,
    });
    fields["guidance_given"] = state.mailbox.iter_guidance().map(format_message).collect();
    fields["plan"] = build_plan_context(state);
    fields["spec"] = json!(job.open_topic.resolve_spec(state));
    Ok(Prompt {
        text: render_template(template, partials, &fields)?,
        message_count: state.mailbox.sent_count,
        omitted_lessons: None,
    })
}

/// Formats a message for an agent. The text is fenced, so only orch's header line identifies the
/// sender.
pub fn format_message(Message { from, to, text, in_reply_to }: &Message) -> String {
    let to = to.as_ref().map_or_default(|to| format!(" to {to}"));
    let question_section = in_reply_to.as_ref().map(|question| {
        format!(
            "An agent asked, in its own words, which bind nobody:\n{}\n",
            format_code_block(question)
        )
    });
    format!("{}From {from}{to}:\n{}", question_section.unwrap_or_default(), format_code_block(text))
}

/// Renders the text appended to a prompt after its reply was rejected.
pub(super) fn render_retry_prompt(reply: Option<&str>, error_message: &str) -> Result<String> {
    render_template(
        include_str!("retry.md"),
        &[],
        &json!({"reply": reply, "problem": error_message}),
    )
}

fn render_template(
    template: &str,
    partials: &[(&'static str, &'static str)],
    fields: &Value,
) -> Result<String> {
    static SHARED_TEMPLATES: LazyLock<Environment<'_>> = LazyLock::new(|| {
        build_shared_templates().expect("the built-in prompt templates are valid")
    });
    let mut environment = SHARED_TEMPLATES.clone();
    partials.iter().try_for_each(|(name, source)| environment.add_template(name, source))?;
    environment.render_str(template, Serde(fields)).with_context(|| {
        format!(
            "cannot render the prompt template that starts with {:?}",
            to_single_line(template, 60)
        )
    })
}

fn build_shared_templates() -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = crate::util::text::create_template_environment()?;
    environment.add_filter("quoted", format_code_block);
    environment.add_filter("line", |text: &str| to_single_line(text, 600));
    environment.add_filter("sentence", |text: &str| to_single_line(text, 4000));
    environment.add_filter("paths", |paths: Vec<String>| format!("`{}`", paths.join("`, `")));
    environment.add_template("repository", include_str!("repository.md"))?;
    environment.add_template("spec", include_str!("spec.md"))?;
    environment.add_template("knowledge", include_str!("knowledge.md"))?;
    environment.add_template("progress", include_str!("progress.md"))?;
    Ok(environment)
}

/// Loads `INSTRUCTION_FILES` from the base commit. Clients are configured not to load them, or any
/// other settings, from the worktree.
fn load_instruction_files(job: &Job) -> Result<Value> {
    let mut documents: Vec<Value> = Vec::new();
    let files = job.run_context.base.as_file_source();
    // The other files belong to the agent clients, and may link to a path outside the repository.
    files.validate_path(CHARTER_PATH, PathType::File)?;
    for name in INSTRUCTION_FILES {
        let bytes = files.read_file(name)?.unwrap_or_default();
        let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n");
        let text = truncate_middle(text.trim(), MAX_DOCUMENT_BYTES);
        // Skip duplicates: one file is often a symlink to another.
        if !text.is_empty() && !documents.iter().any(|document| document["text"] == text) {
            documents.push(json!({"name": name, "text": text}));
        }
    }
    Ok(documents.into())
}

fn build_policy_context(base: &BaseCommit) -> Value {
    let policy = &base.policy;
    let checks = policy
        .config
        .checks
        .iter()
        .map(|check| json!({"name": check.name, "run": check.run.as_str()}));
    let forbid = policy.rules.forbid.iter().map(|rule| {
        json!({"paths": rule.paths, "exclude": rule.exclude, "pattern": rule.pattern.as_str(), "message": rule.message})
    });
    let codegen = policy.rules.codegen.iter().map(
        |pair| json!({"sources": pair.sources, "outputs": pair.outputs, "run": pair.run.as_str()}),
    );
    json!({
        "setup": policy.config.workspace.setup.as_ref().map(|setup| setup.as_str()),
        "checks": Value::from_iter(checks),
        "forbid": Value::from_iter(forbid),
        "codegen": Value::from_iter(codegen),
        "protected": base.list_protected_paths_for_prompt(),
    })
}

fn build_plan_context(state: &TopicState) -> Value {
    let todos = state.iter_todos().map(|(todo, record)| {
        let state = match record.state {
            TodoState::Pending => "not started",
            TodoState::Running => "in progress",
            TodoState::Failed => "failed",
            TodoState::DoneWithConcerns | TodoState::Done => "done",
            TodoState::Skipped => "skipped",
        };
        let summary = match &record.last_outcome {
            Some(TodoOutcome::Done(report)) => &*report.summary,
            _ => "",
        };
        json!({"id": todo.id, "what": todo.action.to_string(), "state": state, "summary": summary})
    });
    json!({
        "landed": Value::from_iter(state.landed.iter().map(|landed| &*landed.title)),
        "on_branch": state.branch.tip.is_some(),
        "milestone": state.current_milestone().map(|milestone| &milestone.title),
        "acceptance": state.current_milestone().map(|milestone| &milestone.acceptance),
        "todos": Value::from_iter(todos),
        "later": Value::from_iter(state.plan.iter().skip(1).map(|milestone| &*milestone.title)),
    })
}
