//! Describes the failure of a command that orch ran.

use std::time::Duration;

use crate::sandbox::{ProcessExit, ProcessOutput};
use crate::util::text::{to_single_line, truncate_middle};

/// Maximum size of the command output included in a prompt or the journal.
const MAX_OUTPUT_BYTES: usize = 16 << 10;

/// The result of a command that ran. An error in orch itself is the `Err` of an enclosing `Result`.
#[must_use]
pub enum CommandOutcome<T = ()> {
    Succeeded(T),
    Failed(CommandFailure),
}

impl<T> CommandOutcome<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> CommandOutcome<U> {
        match self {
            Self::Succeeded(value) => CommandOutcome::Succeeded(convert(value)),
            Self::Failed(failure) => CommandOutcome::Failed(failure),
        }
    }
}

#[derive(Clone, Debug)]
pub struct CommandFailure {
    /// A predicate whose subject is the command, such as "exited with code 1".
    pub reason: String,
    pub output: String,
    /// The failure is not evidence about the code: for example, the command was missing or timed
    /// out.
    pub inconclusive: bool,
}

impl CommandFailure {
    pub fn new(reason: String) -> Self {
        Self { reason, output: String::new(), inconclusive: false }
    }

    pub fn from_output(
        process_output: &ProcessOutput,
        timeout: Duration,
        sandboxed: bool,
    ) -> Option<Self> {
        let (mut reason, inconclusive) = match process_output.exit {
            ProcessExit::Code(0) => return None,
            ProcessExit::Code(127) => ("could not run: a command was not found".to_owned(), true),
            ProcessExit::Code(126) => {
                ("could not run: a command is not executable".to_owned(), true)
            }
            ProcessExit::Code(code) => (format!("exited with code {code}"), false),
            ProcessExit::TimedOut => {
                (format!("timed out after {}", humantime::format_duration(timeout)), true)
            }
            ProcessExit::Stalled => ("stopped responding".to_owned(), true),
            ProcessExit::Cancelled => ("was cancelled".to_owned(), true),
        };
        let output =
            [process_output.stdout.trim_end(), process_output.stderr.trim_end()].join("\n");
        if sandboxed && !inconclusive && contains_permission_error(&output) {
            reason += " with a permission error, probably caused by the sandbox (workspace.writable allows writes to a directory)";
        }
        Some(Self {
            reason,
            output: truncate_middle(output.trim_matches('\n'), MAX_OUTPUT_BYTES),
            inconclusive,
        })
    }

    /// Formats the reason and one output line for a status: the last permission error that contains
    /// a path, or the last non-empty line.
    pub fn format_summary(&self) -> String {
        let mut lines = self.output.lines();
        let permission_error =
            lines.clone().rfind(|line| contains_permission_error(line) && line.contains('/'));
        match permission_error.or_else(|| lines.rfind(|line| !line.trim().is_empty())) {
            Some(line) => format!("{} ({})", self.reason, to_single_line(line, 160)),
            None => self.reason.clone(),
        }
    }

    /// Returns the last `limit` non-empty output lines, or none if the summary already contains the
    /// only one.
    pub fn get_last_lines(&self, limit: usize) -> Vec<String> {
        let lines: Vec<&str> = self.output.lines().filter(|line| !line.trim().is_empty()).collect();
        let start = if lines.len() == 1 { 1 } else { lines.len().saturating_sub(limit) };
        lines[start..].iter().map(strip_ansi_escapes::strip_str).collect()
    }
}

fn contains_permission_error(output: &str) -> bool {
    ["Permission denied", "permission denied", "EACCES"]
        .iter()
        .any(|pattern| output.contains(pattern))
}
