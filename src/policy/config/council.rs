//! The `planning.council` setting.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// When a council runs during planning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CouncilMode {
    Off,
    #[default]
    Auto,
    Full,
}
