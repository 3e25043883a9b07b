//! The policy and topics at one trunk commit. Together with the journals, this is the engine's
//! entire state.

pub mod claims;
mod finished_cache;
mod local_topic;
mod notes_topic;
pub mod reconcile;
mod status;
pub mod trunk_fix_topic;

pub use finished_cache::FinishedTopicSummary;
pub use local_topic::LocalTopicFile;
pub use notes_topic::NotesTopic;
pub use status::{StatusDetail, TopicPhase, compute_active_status};

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock, OnceLock};

use anyhow::Result;
use bstr::ByteSlice as _;

use crate::engine::runtime::{Engine, OpenTopic, TopicKind};
use crate::git::{CommitId, EntryKind, ObjectStore, TreeId};
use crate::model::journal::TrunkFailure;
use crate::model::topic::{self, DONE_DIR, TOPICS_DIR, Topic, TopicId};
use crate::policy::{BaseCommit, CONFIG_PATH};
use crate::sandbox::Sandbox;
use crate::util::text::{
    Diagnostic, HintedError, SourceFile, format_truncated_list, to_single_line,
};

pub type BacklogEntry = Result<Arc<OpenTopic>, Diagnostic>;

pub struct Backlog {
    pub tip: CommitId,
    /// An `Err` holds the reason why no step can start.
    pub base: Result<Arc<BaseCommit>, String>,
    pub open_topics: BTreeMap<TopicId, BacklogEntry>,
    pub trunk_failure: Option<TrunkFailure>,
    pub notes_topics: Vec<NotesTopic>,
    /// Warnings for entries in the topics directory that are not topics.
    pub ignored: Vec<Diagnostic>,
    /// The finished topics that an open topic lists in `after`.
    finished_dependencies: BTreeSet<TopicId>,
    /// All finished topic ids, loaded lazily after the first direct lookup misses.
    done_ids: OnceLock<BTreeSet<TopicId>>,
    /// The most similar existing id for each `after` entry that does not exist.
    suggestions: OnceLock<BTreeMap<TopicId, String>>,
    store: ObjectStore,
    tree: TreeId,
}

impl Backlog {
    /// Loads trunk's topics and adds the generated ones: the fix for a failing trunk, and the notes
    /// topics. `local_topic` overrides a trunk topic with the same id.
    pub fn load(
        engine: &Engine,
        tip: CommitId,
        local_topic: Option<&LocalTopicFile>,
    ) -> Result<Self> {
        let trunk_failure = engine.journal.load_repository_state()?.trunk_failure.clone();
        let mut backlog = Self::read_from_trunk(&engine.repo.store, tip, local_topic)?;
        if let Some(trunk_failure) = &trunk_failure
            && !backlog.is_done(&trunk_fix_topic::get_topic_id(trunk_failure))?
        {
            backlog.add_local_topic(
                &engine.repo.store,
                &trunk_fix_topic::generate_topic(trunk_failure),
                TopicKind::TrunkFix,
            )?;
        }
        let notes_topics = backlog.collect_notes_topics(engine)?;
        for notes_topic in &notes_topics {
            backlog.add_local_topic(
                &engine.repo.store,
                &notes_topic.to_topic_file(),
                TopicKind::Notes(notes_topic.orphaned_notes.clone()),
            )?;
        }
        Ok(Self { trunk_failure, notes_topics, ..backlog })
    }

    pub fn read_from_trunk(
        store: &ObjectStore,
        tip: CommitId,
        local_topic: Option<&LocalTopicFile>,
    ) -> Result<Self> {
        let tree = store.get_commit_tree(tip)?;
        let base = BaseCommit::load(store, tip).and_then(validate_policy);
        let base = base.map(Arc::new).map_err(|error| format!("{error:#}"));
        let (
            open_topics,
            trunk_failure,
            notes_topics,
            ignored,
            finished_dependencies,
            done_ids,
            suggestions,
        ) = Default::default();
        let mut backlog = Self {
            tip,
            base,
            open_topics,
            trunk_failure,
            notes_topics,
            ignored,
            finished_dependencies,
            done_ids,
            suggestions,
            store: store.clone(),
            tree,
        };
        backlog.read_topics(store, tree)?;
        if let Some(local_topic) = local_topic
            && !backlog.is_finished_on_trunk(local_topic)?
        {
            backlog.add_local_topic(store, local_topic, TopicKind::Requested)?;
        }
        backlog.reject_cycles();
        let dependencies: BTreeSet<TopicId> = backlog
            .open_topics
            .values()
            .flatten()
            .flat_map(|open_topic| open_topic.topic.after.clone())
            .collect();
        for id in dependencies {
            if backlog.is_done(&id)? {
                backlog.finished_dependencies.insert(id);
            }
        }
        Ok(backlog)
    }

    fn read_topics(&mut self, store: &ObjectStore, tree: TreeId) -> Result<()> {
        for (name, entry) in store.list_directory(tree, TOPICS_DIR)? {
            let name = name.to_str_lossy();
            let path = format!("{TOPICS_DIR}/{name}");
            let new_diagnostic =
                |message: &str| Diagnostic::new(&to_single_line(&path, 200), None, message);
            if topic::is_ignored_file(&name) || path == DONE_DIR {
                continue;
            }
            let Some(id) = TopicId::from_file_name(&name).filter(|_| entry.kind != EntryKind::Tree)
            else {
                self.ignored.push(new_diagnostic(
                    "ignored; a topic must be a .md file directly in this directory",
                ));
                continue;
            };
            let backlog_entry = if self.open_topics.contains_key(&id) {
                Err(new_diagnostic(
                    "another file has the same name apart from its extension; rename one",
                ))
            } else if !entry.is_file() {
                Err(new_diagnostic("a topic must be a regular file, not a symlink"))
            } else if store.get_blob_size(entry.id)? > SourceFile::MAX_BYTES as u64 {
                Err(SourceFile::create_size_error(&path, store.get_blob_size(entry.id)?))
            } else {
                let topic = Topic::parse(id.clone(), &path, &store.read_blob(entry.id)?);
                topic.map(|topic| Arc::new(OpenTopic::new(topic, entry.id, Some(path))))
            };
            self.open_topics.insert(id, backlog_entry);
        }
        Ok(())
    }

    /// Returns whether trunk has a finished topic with the text of `local_topic`, ignoring the
    /// deviations section.
    fn is_finished_on_trunk(&self, local_topic: &LocalTopicFile) -> Result<bool> {
        let archived_text = self
            .store
            .read_file(self.tree, &local_topic.id.to_done_path())?
            .filter(|_| !self.open_topics.contains_key(&local_topic.id));
        let source = SourceFile::decode(&local_topic.name, &local_topic.bytes).ok();
        Ok(archived_text.zip(source).is_some_and(|(archived_text, source)| {
            topic::is_archived_copy(&source.text, &archived_text)
        }))
    }

    fn add_local_topic(
        &mut self,
        store: &ObjectStore,
        local_topic: &LocalTopicFile,
        kind: TopicKind,
    ) -> Result<()> {
        let on_trunk = self.get_valid_topic(&local_topic.id);
        let path = on_trunk.and_then(|open_topic| open_topic.path.clone());
        let blob = store.write_blob(&local_topic.bytes)?;
        let topic = Topic::parse(local_topic.id.clone(), &local_topic.name, &local_topic.bytes);
        self.open_topics.insert(
            local_topic.id.clone(),
            topic.map(|topic| Arc::new(OpenTopic::new(topic, blob, path).with_kind(kind))),
        );
        Ok(())
    }

    fn reject_cycles(&mut self) {
        let valid_topics =
            || self.open_topics.values().flatten().map(|open_topic| &open_topic.topic);
        let graph = valid_topics().map(|topic| (&topic.id, &topic.after[..])).collect();
        let cycles = topic::find_cycles(&graph);
        let errors: Vec<(TopicId, BacklogEntry)> = valid_topics()
            .filter_map(|topic| {
                let cycle = cycles.get(&topic.id)?;
                let message = format!("dependency cycle ({cycle}); remove one `after`");
                Some((topic.id.clone(), Err(topic.source.create_error_at_match("after", message))))
            })
            .collect();
        self.open_topics.extend(errors);
    }

    /// Returns the open topic `id` if its file is valid.
    pub fn get_valid_topic(&self, id: &TopicId) -> Option<&Arc<OpenTopic>> {
        self.open_topics.get(id)?.as_ref().ok()
    }

    pub fn is_done(&self, id: &TopicId) -> Result<bool> {
        let on_trunk = matches!(self.open_topics.get(id), Some(Err(_)))
            || matches!(self.open_topics.get(id), Some(Ok(open_topic)) if open_topic.path.is_some());
        // A file that was moved to the done directory manually may have a different extension.
        Ok(!on_trunk
            && (self.store.find_entry(self.tree, id.to_done_path())?.is_some()
                || self.get_cached_done_ids()?.contains(id)))
    }

    fn get_cached_done_ids(&self) -> Result<&BTreeSet<TopicId>> {
        match self.done_ids.get() {
            Some(done_ids) => Ok(done_ids),
            None => self.list_done_ids().map(|done_ids| self.done_ids.get_or_init(|| done_ids)),
        }
    }

    /// Lists the finished topics. There may be thousands, so do not call this on every tick.
    pub fn list_done_ids(&self) -> Result<BTreeSet<TopicId>> {
        let files = self.store.list_directory(self.tree, DONE_DIR)?.into_iter();
        Ok(files.filter_map(|(name, _)| TopicId::from_file_name(&name.to_str_lossy())).collect())
    }

    pub fn describe_trunk_failure(&self) -> Option<String> {
        let trunk_failure = self.trunk_failure.as_ref()?;
        let checks =
            format_truncated_list(trunk_failure.checks.iter().map(|name| format!("`{name}`")), 3);
        Some(format!(
            "trunk is failing: {checks} fails on it; the generated fix topic is `{}`",
            trunk_fix_topic::get_topic_id(trunk_failure)
        ))
    }
}

/// Rejects a policy under which no work can land, before any agent cost is incurred.
fn validate_policy(base: BaseCommit) -> Result<BaseCommit> {
    let config = &base.policy.config;
    if config.checks.is_empty() {
        let hint = format!("add a [[check]] with a name and a run command to {CONFIG_PATH}");
        return Err(HintedError::new(
            "no check is configured, so changes cannot be verified",
            hint,
        )
        .into());
    }
    static HAS_SANDBOX: LazyLock<bool> = LazyLock::new(Sandbox::is_available);
    if config.workspace.sandbox && !*HAS_SANDBOX {
        let hint = format!(
            "to run agents unconfined, set `sandbox = false` under [workspace] in {CONFIG_PATH}"
        );
        return Err(HintedError::new(Sandbox::UNAVAILABLE_MESSAGE, hint).into());
    }
    Ok(base)
}
