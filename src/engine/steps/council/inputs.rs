//! Selects the inputs of each persona's prompt, and runs specialists.

use anyhow::Result;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::render::render_council;
use crate::engine::agent::{self, AgentIdentity, Prompt, ReplyOutcome, prompt};
use crate::engine::memory::links::{self, LinkedFiles};
use crate::engine::memory::{self, RelatedDocument};
use crate::engine::runtime::{Job, StepError};
use crate::engine::workspace::WorktreePool;
use crate::git::CommitId;
use crate::knowledge::DocumentSection;
use crate::model::journal::council::{CouncilState, PromptExcerpt, PromptInputs};
use crate::model::team::Persona;
use crate::policy::BackendKind;
use crate::policy::config::role::Role;
use crate::util::text::Digest;

/// Document limits: search results for the whole council, then documents for one persona.
const MAX_SEARCH_RESULTS: usize = 20;
const MAX_DOCUMENTS_PER_PERSONA: usize = 5;
const MAX_DOCUMENT_BYTES: usize = 8 << 10;

/// The files and documents related to the topic.
pub struct CouncilInputs {
    linked_files: LinkedFiles,
    related_documents: Vec<RelatedDocument>,
}

impl CouncilInputs {
    pub async fn collect(job: &Job, council: &CouncilState) -> Result<Self> {
        let extra_files = council.selection.as_ref().map_or(&[][..], |selection| &selection.files);
        let linked_files = links::collect_linked_files(job, extra_files, links::MAX_LINK_DEPTH)?;
        Ok(Self {
            linked_files,
            related_documents: memory::find_related_documents(
                job,
                &job.topic().body,
                MAX_SEARCH_RESULTS,
            )
            .await,
        })
    }

    /// Adds the files that the chairman requested.
    pub fn add_files(&mut self, job: &Job, extra_files: &[String]) -> Result<()> {
        if !extra_files.is_empty() {
            self.linked_files =
                links::collect_linked_files(job, extra_files, links::MAX_LINK_DEPTH)?;
        }
        Ok(())
    }

    pub fn report_link_errors(&self, job: &Job) -> Result<()> {
        self.linked_files.record_errors(job)
    }

    /// Returns the related documents that are not already among the linked files.
    fn iter_documents(&self) -> impl Iterator<Item = &RelatedDocument> {
        let is_file = |related: &RelatedDocument| {
            self.linked_files.files.iter().any(|file| file.path == related.id)
        };
        self.related_documents.iter().filter(move |related| !is_file(related))
    }

    /// Returns whether the topic links directly to a file in `persona.paths`, or one of the top
    /// three documents is in the persona's scope.
    pub fn is_relevant_to(&self, persona: &Persona) -> bool {
        self.linked_files
            .files
            .iter()
            .any(|file| file.depth == 1 && persona.paths.matches(&file.path))
            || self.iter_documents().take(3).any(|related| is_in_persona_scope(persona, related))
    }

    /// Returns the document titles and file paths for the chairman, which reads their content with
    /// its own tools.
    pub fn build_outline(&self) -> Value {
        let documents = self.iter_documents().map(|related| json!({"id": related.id, "cluster": related.cluster, "title": related.document.title}));
        json!({
            "documents": Value::from_iter(documents),
            "files": Value::from_iter(self.linked_files.files.iter().map(|file| &*file.path)),
            "faults": self.linked_files.errors,
        })
    }

    /// Renders `template` for `persona`, with the inputs in its scope and those in no member's
    /// scope.
    pub fn build_prompt(
        &self,
        job: &Job,
        persona: &Persona,
        template: &str,
        mut fields: Value,
    ) -> Result<(Prompt, PromptInputs)> {
        let topic_state = job.load_topic_state()?;
        let council = topic_state.get_council_state();
        let members = council.personas();
        let files = self.linked_files.files.iter().filter(|file| {
            let matches_path = |persona: &Persona| persona.paths.matches(&file.path);
            persona.paths.is_empty() || matches_path(persona) || !members.iter().any(matches_path)
        });
        let documents = self.iter_documents().filter(|related| {
            is_in_persona_scope(persona, related)
                || (persona.clusters.is_empty()
                    && !members.iter().any(|other| is_in_persona_scope(other, related)))
        });
        let documents: Vec<_> = documents
            .take(MAX_DOCUMENTS_PER_PERSONA)
            .map(|related| (related, related.format_text(MAX_DOCUMENT_BYTES)))
            .collect();

        fields["persona"] = json!(persona);
        fields["council"] = render_council(&council);
        fields["papers"] = json!({
            "files": Value::from_iter(files.clone().map(|file| json!({"path": file.path, "text": file.text}))),
            "documents": Value::from_iter(documents.iter().map(|(related, text)| related.to_prompt_value(text))),
            "faults": self.linked_files.errors,
        });
        let prompt = render_prompt(template, job, fields)?;
        let build_excerpt = |name: &String, text: &String, is_complete| PromptExcerpt {
            name: name.clone(),
            bytes: text.len(),
            is_complete,
        };
        let prompt_inputs = PromptInputs {
            commit: job.run_context.base.commit,
            documents: documents
                .iter()
                .map(|(related, text)| {
                    build_excerpt(&related.id, text, text.len() <= MAX_DOCUMENT_BYTES)
                })
                .collect(),
            files: files
                .map(|file| build_excerpt(&file.path, &file.text, file.is_complete))
                .collect(),
            research: council.research.iter().map(|research| research.question.clone()).collect(),
            prompt: Digest::from_parts([&prompt.text]),
        };
        Ok((prompt, prompt_inputs))
    }
}

fn is_in_persona_scope(persona: &Persona, related: &RelatedDocument) -> bool {
    persona.has_cluster(&related.cluster)
        || persona.paths.matches(&related.id)
        || persona.paths.may_overlap(&related.document.paths)
}

pub fn render_prompt(template: &str, job: &Job, fields: Value) -> Result<Prompt> {
    let partials = [
        ("persona", include_str!("prompts/persona.md")),
        ("papers", include_str!("prompts/inputs.md")),
        ("table", include_str!("prompts/members.md")),
        ("research", include_str!("prompts/research.md")),
        ("opinions", include_str!("prompts/opinions.md")),
        ("dispute", include_str!("prompts/dispute.md")),
    ];
    prompt::render_with_partials(template, &partials, job, &*job.load_topic_state()?, fields)
}

pub async fn run_specialist<Reply: DeserializeOwned + JsonSchema, T>(
    job: &Job,
    persona: &Persona,
    stage: &'static str,
    prompt: &Prompt,
    validate_reply: impl Fn(Reply) -> Result<T, String>,
) -> Result<ReplyOutcome<T>, StepError> {
    let workspace = job
        .run_context
        .open_workspace(WorktreePool::Specialists, select_workspace_commit(job)?)
        .await?;
    let identity = AgentIdentity::new(Role::Specialist, stage).with_persona(&persona.id);
    agent::request_reply(job, &workspace, identity, prompt, validate_reply).await
}

/// Returns the commit to check out for a specialist. Specialists have no tools, so it is an empty
/// commit unless the agent command needs repository files.
fn select_workspace_commit(job: &Job) -> Result<CommitId> {
    let store = job.store();
    let agent = job.policy().config.agent.resolve_role_settings(Role::Specialist);
    let is_in_trunk = |argument: &String| {
        matches!(
            store.find_entry(job.run_context.base.tree, argument.trim_start_matches("./")),
            Ok(Some(_))
        )
    };
    if agent.backend == BackendKind::Command || agent.command.iter().any(is_in_trunk) {
        return Ok(job.run_context.base.commit);
    }
    store.write_commit(store.write_empty_tree()?, &[], "Nothing\n")
}

/// Returns the first six of `sections`, with titles and content truncated.
pub fn truncate_sections(sections: &[DocumentSection]) -> Vec<DocumentSection> {
    let truncate = |DocumentSection { title, content }: &DocumentSection| DocumentSection {
        title: crate::util::text::to_single_line(title, 100),
        content: crate::util::text::truncate_middle(content.trim(), 2 << 10),
    };
    sections.iter().take(6).map(truncate).collect()
}
