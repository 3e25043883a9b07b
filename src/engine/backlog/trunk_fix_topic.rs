//! The generated topic that repairs a failing trunk.

use serde_json::json;

use super::LocalTopicFile;
use crate::model::journal::TrunkFailure;
use crate::model::topic::{TopicId, URGENT_PRIORITY};

pub fn get_topic_id(trunk_failure: &TrunkFailure) -> TopicId {
    TopicId::from_reference(&format!("fix-trunk-{}", trunk_failure.first_commit.to_short_hex()))
}

/// Generates the fix topic. Its text is constant while the failure lasts, so its work and budget
/// usage are preserved.
pub fn generate_topic(trunk_failure: &TrunkFailure) -> LocalTopicFile {
    let task = "Trunk's own checks fail, as the topic shows. Find the cause, with `git log` if it helps, \
                and mend it with the smallest change that keeps what the commits before it set out to do.";
    let front_matter = json!({"priority": URGENT_PRIORITY, "todos": [{"id": "fix", "task": task}]});
    let text = format!(
        "---\n{front_matter}\n---\n# Make trunk's checks pass again\n\n\
         orch wrote this topic when it found that trunk fails its own checks at {}. Make them pass \
         without weakening them. Their output follows, as data:\n\n{}\n",
        trunk_failure.first_commit,
        textwrap::indent(trunk_failure.evidence.trim_end(), "    ")
    );
    LocalTopicFile {
        id: get_topic_id(trunk_failure),
        name: format!("{}.md", get_topic_id(trunk_failure)),
        bytes: text.into(),
    }
}
