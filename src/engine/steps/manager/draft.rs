//! Converts the manager's reply to draft files and commits confirmed drafts to trunk. orch
//! generates the front matter, so a draft cannot allow changes to protected paths or run commands.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::backlog::Backlog;
use crate::engine::runtime::{Engine, Job};
use crate::git::{CommitId, PushOutcome, TreeEntry};
use crate::model::journal::messages::{DraftFile, ManagerDraft};
use crate::model::team::{CHARTER_PATH, Roster};
use crate::model::topic::{self, DEFAULT_PRIORITY, TOPICS_DIR, Topic, TopicId};
use crate::policy::{EditContent, ProposedEdit, Severity};
use crate::util::text::{HintedError, format_count, slugify, to_single_line};

const MAX_TOPICS: usize = 20;
const MAX_FILE_BYTES: usize = 48 << 10;
/// Limits the retries after losing a push race.
const MAX_PUSH_ATTEMPTS: usize = 5;

#[derive(Deserialize, JsonSchema)]
pub struct DraftRequest {
    #[serde(default)]
    topics: Vec<NewTopic>,
    /// The complete new text of the charter.
    charter: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct NewTopic {
    /// A short file name. Defaults to a slug of the title.
    id: Option<String>,
    title: String,
    /// The requirements and acceptance criteria, in Markdown.
    body: String,
    #[serde(flatten)]
    front_matter: DraftFrontMatter,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct DraftFrontMatter {
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u8>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    after: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    assignee: Option<String>,
}

impl DraftRequest {
    /// Builds the draft, or returns `None` if the request is empty. An error message is returned to
    /// the manager.
    pub fn build_draft(
        &self,
        job: &Job,
        backlog: &Backlog,
        roster: &Roster,
    ) -> Result<Option<ManagerDraft>, String> {
        if self.topics.len() > MAX_TOPICS {
            return Err(format!(
                "the draft has {} topics, over the limit of {MAX_TOPICS}",
                self.topics.len()
            ));
        }
        let mut files = Vec::new();
        let mut topics: Vec<Topic> = Vec::new();
        for new_topic in &self.topics {
            let (topic, file) =
                new_topic.render_file(roster).map_err(|error| format!("{error:#}"))?;
            let is_duplicate = backlog.open_topics.contains_key(&topic.id)
                || backlog.is_done(&topic.id).unwrap_or(true);
            if is_duplicate || topics.iter().any(|other| other.id == topic.id) {
                return Err(format!(
                    "a topic is already named `{}`; specify a different `id`",
                    topic.id
                ));
            }
            topics.push(topic);
            files.push(file);
        }
        check_dependencies(&topics, backlog)?;

        let charter = self.charter.as_deref().map(str::trim).filter(|text| !text.is_empty());
        if let Some(text) = charter {
            let old = job
                .store()
                .find_entry(job.run_context.base.tree, CHARTER_PATH)
                .map_err(|error| error.to_string())?;
            files.push(DraftFile {
                path: CHARTER_PATH.to_owned(),
                replaces: old.map(|old| old.id),
                text: format!("{text}\n"),
            });
        }
        files.iter().try_for_each(|file| check_content(job, file))?;
        let title = match (&topics[..], charter) {
            ([], None) => return Ok(None),
            ([], Some(_)) => "Change the charter".to_owned(),
            ([topic_entry], None) => format!("Ask for: {}", topic_entry.title),
            (all_topics, None) => format!("Ask for {}", format_count(all_topics.len(), "topic")),
            (all_topics, Some(_)) => {
                format!(
                    "Ask for {}, and change the charter",
                    format_count(all_topics.len(), "topic")
                )
            }
        };
        Ok(Some(ManagerDraft { title, files }))
    }
}

impl NewTopic {
    fn render_file(&self, roster: &Roster) -> Result<(Topic, DraftFile)> {
        let name = self
            .id
            .as_deref()
            .map(slugify)
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| slugify(&self.title));
        if name.is_empty() {
            bail!(
                "cannot derive a file name from the `title` {:?}; specify a non-empty `title` or an `id`",
                self.title
            );
        }
        let mut metadata = self.front_matter.clone();
        let assignee = metadata.assignee.take().filter(|name| !name.trim().is_empty());
        metadata.assignee = assignee
            .map(|name| roster.find_member(&name).map(|member| member.id().to_owned()))
            .transpose()?;
        metadata.priority.take_if(|priority| i32::from(*priority) == DEFAULT_PRIORITY);
        let front_matter = if metadata == DraftFrontMatter::default() {
            String::new()
        } else {
            format!("---\n{}---\n", serde_saphyr::to_string(&metadata)?)
        };
        let text = format!(
            "{front_matter}# {}\n\n{}\n",
            to_single_line(&self.title, 200),
            self.body.trim()
        );
        let path = format!("{TOPICS_DIR}/{name}.md");
        let topic = Topic::parse(TopicId::from_reference(&path), &path, text.as_bytes())?;
        Ok((topic, DraftFile { path, replaces: None, text }))
    }
}

fn check_dependencies(topics: &[Topic], backlog: &Backlog) -> Result<(), String> {
    let graph: BTreeMap<_, _> = topics.iter().map(|topic| (&topic.id, &topic.after[..])).collect();
    let is_known = |id| {
        graph.contains_key(id)
            || backlog.open_topics.contains_key(id)
            || backlog.is_done(id).unwrap_or(false)
    };
    for topic in topics {
        if let Some(unknown) = topic.after.iter().find(|id| !is_known(*id)) {
            return Err(format!(
                "`{}` depends on `{unknown}`, and there is no such topic",
                topic.id
            ));
        }
    }
    if let Some((_, cycle)) = topic::find_cycles(&graph).pop_first() {
        return Err(format!("the topics have a dependency cycle ({cycle})"));
    }
    Ok(())
}

fn check_content(job: &Job, DraftFile { path, text, .. }: &DraftFile) -> Result<(), String> {
    if text.len() > MAX_FILE_BYTES {
        return Err(format!(
            "{path} is {} bytes, over the {} KiB limit; shorten it",
            text.len(),
            MAX_FILE_BYTES >> 10
        ));
    }
    let edit = ProposedEdit {
        path: path.as_bytes(),
        content: EditContent::Text { before: &[], after: text.as_bytes() },
    };
    let violations = job.policy().evaluate_edit(edit, &Default::default());
    violations
        .iter()
        .find(|violation| violation.severity == Severity::Denied)
        .map_or(Ok(()), |violation| Err(violation.to_string()))
}

/// Commits a confirmed draft to trunk with the director as author.
pub async fn commit_draft(engine: &Engine, manager_draft: &ManagerDraft) -> Result<CommitId> {
    let store = &engine.repo.store;
    let trunk = &engine.trunk;
    for _ in 0..MAX_PUSH_ATTEMPTS {
        let tip = trunk.fetch().await?;
        let tip_tree = store.get_commit_tree(tip)?;
        let mut edits = Vec::new();
        for DraftFile { path, replaces, text } in &manager_draft.files {
            let current_blob = store.find_entry(tip_tree, path)?.map(|entry| entry.id);
            let blob = store.write_blob(text.as_bytes())?;
            if current_blob != *replaces && current_blob != Some(blob) {
                bail!(HintedError::new(
                    format!("{path} has changed on trunk since it was drafted"),
                    "request a new draft from the manager"
                ));
            }
            edits.push((path, Some(TreeEntry::from_blob(blob))));
        }
        let tree = store.edit_tree(tip_tree, edits)?;
        // An earlier push succeeded but its response was lost.
        if tree == tip_tree {
            return Ok(tip);
        }
        let commit =
            engine.repo.create_commit(tree, &[tip], &format!("{}\n", manager_draft.title)).await?;
        match trunk.push(commit, tip, &[]).await? {
            PushOutcome::Accepted => return Ok(commit),
            PushOutcome::RemoteMoved => {}
            PushOutcome::Rejected(reason) => bail!(HintedError::new(
                format!("{} rejected the push ({reason})", trunk.name),
                "`orch chat --take` writes the draft into your checkout, for a pull request",
            )),
        }
    }
    bail!(HintedError::new(
        format!("{} moved during each of {MAX_PUSH_ATTEMPTS} push attempts", trunk.name),
        "confirm the draft again"
    ))
}
