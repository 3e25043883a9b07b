//! Static analysis of shell commands. This module never executes a command.
//!
//! `syntax` parses the text into a tree. The analyzer interprets the tree abstractly with bash
//! semantics, tracking variables and the working directory, and uses `programs` to model how each
//! program uses its arguments. The result is a list of [`ShellEffect`]s, with a separate entry for
//! anything that cannot be determined. All limits are counts, not timeouts, so results do not
//! depend on system load.

mod analyzer;
mod effect;
mod escapes;
mod filter;
mod programs;
mod scripts;
mod syntax;
#[cfg(test)]
mod tests;
mod value;
pub mod wildcard;

use std::path::{Component, Path, PathBuf};

pub use effect::{
    AnalysisError, ControlOperator, FileAccess, Invocation, RedirectionOperator, RequiredRule,
    ShellEffect,
};
pub use filter::PathFilter;
pub use scripts::find_executed_scripts;
pub use value::ShellValue;

/// The environment in which a command starts. All paths are absolute.
#[derive(Clone, Copy)]
pub struct ShellEnvironment<'a> {
    pub cwd: &'a Path,
    pub root: &'a Path,
    pub home: Option<&'a Path>,
    pub temp: Option<&'a Path>,
    /// The parent directory of `$CARGO_HOME` and `$GOPATH`.
    pub caches: Option<&'a Path>,
    /// Returns whether a path is a directory, in which case `cd` to it is assumed to succeed.
    pub is_directory: fn(&Path) -> bool,
}

/// Returns the possible effects of `command` on all control flow paths.
pub fn analyze_command(command: &str, environment: ShellEnvironment<'_>) -> Vec<ShellEffect> {
    let mut analyzer = analyzer::Analyzer::new(environment);
    analyzer.analyze_source(command, &value::Stream::Unknown);
    analyzer.into_effects()
}

/// Normalises `.` and `..` in the absolute `path` without accessing the file system.
pub fn normalize_path_lexically(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = normalized.pop(),
            other => normalized.push(other),
        }
    }
    normalized
}
