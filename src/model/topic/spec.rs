//! The spec of a topic: requirements that apply to every milestone of its plan.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    /// The description of what to build, in Markdown.
    pub text: String,
    /// Constraints included in the prompts of every todo and of the judge.
    pub constraints: Vec<String>,
    /// The personas that review the diff of each milestone.
    pub critics: Vec<Critic>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "each entry of `critics` must be a persona name or a {name, brief} mapping"
)]
pub enum Critic {
    /// A persona in the roster.
    Named(String),
    /// An ad hoc persona defined for this topic.
    AdHoc { name: String, brief: String },
}

impl Critic {
    pub fn name(&self) -> &str {
        let (Self::Named(name) | Self::AdHoc { name, .. }) = self;
        name
    }
}

impl Spec {
    /// Merges the user-written spec `overrides` into this one. Its text takes precedence, and its
    /// constraints and critics come first.
    pub fn with_overrides(mut self, overrides: &Self) -> Self {
        fn prepend_unique<T: Clone + PartialEq>(list: &mut Vec<T>, items: &[T]) {
            list.retain(|item| !items.contains(item));
            list.splice(0..0, items.iter().cloned());
        }
        if !overrides.text.is_empty() {
            self.text.clone_from(&overrides.text);
        }
        prepend_unique(&mut self.constraints, &overrides.constraints);
        prepend_unique(&mut self.critics, &overrides.critics);
        self
    }
}
