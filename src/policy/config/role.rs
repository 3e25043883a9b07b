//! Agent roles and their capabilities.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Planner,
    Todo,
    Synthesizer,
    Judge,
    Chairman,
    Specialist,
    Researcher,
    Manager,
}

impl Role {
    pub const ALL: [Self; 8] = [
        Self::Planner,
        Self::Todo,
        Self::Synthesizer,
        Self::Judge,
        Self::Chairman,
        Self::Specialist,
        Self::Researcher,
        Self::Manager,
    ];

    /// Returns whether the role may edit files. All roles except `Todo` have at most read access.
    pub fn can_edit_files(self) -> bool {
        self == Self::Todo
    }

    /// Returns whether the role uses the planner's settings when it has no table of its own.
    pub fn inherits_planner_config(self) -> bool {
        !matches!(self, Self::Todo | Self::Synthesizer | Self::Judge)
    }

    /// Returns whether the role can call tools. A specialist receives only its prompt.
    pub fn has_tools(self) -> bool {
        self != Self::Specialist
    }
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Planner => "planner",
            Self::Todo => "todo",
            Self::Synthesizer => "synthesizer",
            Self::Judge => "judge",
            Self::Chairman => "chairman",
            Self::Specialist => "specialist",
            Self::Researcher => "researcher",
            Self::Manager => "manager",
        })
    }
}
