//! Topics that are not on trunk: files passed to `orch run`, and generated topics.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use crate::model::topic::TopicId;
use crate::util::fs::{load_json_or_warn, save_json};
use crate::util::state_dir::StateDir;

#[derive(Clone)]
pub struct LocalTopicFile {
    pub id: TopicId,
    pub name: String,
    pub bytes: Vec<u8>,
}

impl LocalTopicFile {
    /// Saves the id and path in the state directory, so that status can list a topic that is not on
    /// trunk.
    pub fn register(&self, state: &StateDir) -> Result<()> {
        let mut files = Self::load_registered(state);
        files.insert(self.id.clone(), std::path::absolute(&self.name)?);
        save_json(&state.get_local_topics_path(), &files)
    }

    pub fn load_registered(state: &StateDir) -> BTreeMap<TopicId, PathBuf> {
        let remedy = "resume each unpushed topic with `orch run FILE`";
        load_json_or_warn(&state.get_local_topics_path(), remedy).unwrap_or_default()
    }
}
