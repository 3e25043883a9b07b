//! A git-native workflow engine for coding agents. `docs/architecture.md` has the code map.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod cli;
mod engine;
mod forge;
mod git;
mod knowledge;
mod mcp;
mod model;
mod policy;
mod sandbox;
mod setup;
mod shell;
mod util;
mod web;

pub use crate::cli::main;

/// Items used by the integration tests in `tests/`. This is not a stable API and may change in any
/// release.
///
/// rustc treats public items, and everything reachable from them, as used. The module is therefore
/// excluded from the unit test build, where the `dead_code` lint then covers the whole crate.
#[cfg(not(test))]
#[doc(hidden)]
pub mod internals {
    pub use crate::cli::build_public_command;
    pub use crate::knowledge::Document;
    pub use crate::model::journal::{Event, Record, TopicState};
    pub use crate::model::topic::{Topic, TopicId};
    pub use crate::policy::gate::{GateDecision, GateScope, ToolCall, evaluate_tool_call};
    pub use crate::policy::schema::SchemaKind;
    pub use crate::policy::{
        CONFIG_PATH, Config, DirectoryFiles, MANIFEST_PATH, Manifest, Policy, Rules,
    };
    pub use crate::util::file_lock::FileLock;
    pub use crate::util::fs::write_executable;
    pub use crate::util::glob::Globs;
    pub use crate::util::state_dir::StateDir;
    pub use crate::util::text::{Digest, SourceFile};
    pub use crate::util::wakeup::WakeupPipe;
}

/// Returns a proptest configuration with a fixed seed, so that every run generates the same cases.
#[cfg(test)]
fn create_proptest_config() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
