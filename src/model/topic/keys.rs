//! The keys of a topic's front matter.

use serde::{Deserialize, Deserializer};

use super::front_matter::{deserialize_list, deserialize_prose_list, deserialize_string_list};
use super::plan::{MilestoneDraft, TodoDraft};
use super::spec::Critic;
use crate::policy::CouncilMode;
use crate::util::format_version::FormatVersion;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TopicFrontMatter {
    #[serde(rename = "version")]
    _version: FormatVersion,
    pub priority: Option<i32>,
    #[serde(deserialize_with = "deserialize_string_list")]
    pub after: Vec<String>,
    #[serde(deserialize_with = "deserialize_string_list")]
    pub may_change: Vec<String>,
    pub assignee: Option<String>,
    pub council: Option<CouncilMode>,
    pub spec: Option<String>,
    #[serde(deserialize_with = "deserialize_prose_list")]
    pub constraints: Vec<String>,
    #[serde(deserialize_with = "deserialize_critics")]
    pub critics: Vec<Critic>,
    pub todos: Option<Vec<TodoDraft>>,
    pub milestones: Option<Vec<MilestoneDraft>>,
}

fn deserialize_critics<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<Critic>, D::Error> {
    deserialize_list(deserializer, Critic::Named)
}
