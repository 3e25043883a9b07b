//! The results of analysing a shell command.

use std::collections::BTreeMap;
use std::ops::Range;

use super::ShellValue;
use super::analyzer::{INITIAL_FUEL, MAX_DEPTH};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShellEffect {
    Run(Invocation),
    /// A file access. `path` is absolute, and never [`ShellValue::Unknown`].
    File {
        path: ShellValue,
        access: FileAccess,
    },
    /// A control operator. `left` and `right` are the index ranges of its operands' effects; `left`
    /// covers all earlier commands of the pipeline or list.
    Control {
        operator: ControlOperator,
        left: Range<usize>,
        right: Range<usize>,
    },
    /// A redirection of the invocations in the effect index range `body`. `targets` contains the
    /// equivalent spellings of the target, and is empty if `operator` has no target.
    Redirection {
        operator: RedirectionOperator,
        body: Range<usize>,
        targets: Vec<ShellValue>,
    },
    Unknown(AnalysisError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControlOperator {
    Pipe,
    And,
    Or,
    /// `;`, a newline, or the `&` between two commands.
    Sequence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RedirectionOperator {
    Input,
    Output,
    /// A here-document or here-string.
    HereDocument,
    /// `&`, which detaches the command from the shell's stdin.
    Background,
}

/// One program with its arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invocation {
    /// Never empty. A command that only assigns variables has the program name `""`.
    pub words: Vec<ShellValue>,
    /// The index of the subcommand in `words`, for programs whose global options are known.
    pub subcommand: Option<usize>,
    pub required_rule: RequiredRule,
    /// The variables that the command line has assigned for this invocation, by name.
    pub assignments: BTreeMap<String, ShellValue>,
}

/// The kind of allow rule that an invocation requires. Deny and ask rules apply to every
/// invocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RequiredRule {
    /// No rule: the invocation only changes shell state, or wraps a command that is evaluated
    /// separately.
    NotRequired,
    AnyRule,
    /// A rule without wildcards.
    ExactRule,
    /// A rule that assigns this variable, which affects the programs that other commands run.
    Variable(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileAccess {
    /// An argument that may or may not be a file name.
    Mention,
    Read,
    /// Executed as a program or script.
    Execute,
    /// Created or modified, with unknown content.
    Change,
    Write(String),
    Append(String),
    /// Modified recursively.
    ChangeTree,
    /// Removed or replaced, unless it is a non-empty directory. A symlink is not followed.
    Unlink,
    /// Removed recursively. A symlink is not followed.
    Remove,
    /// The destination of a copy or move from this absolute path.
    CopyFrom(ShellValue),
}

/// A part of a command that cannot be analysed statically.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}{}; {hint}", .location.as_deref().unwrap_or_default())]
pub struct AnalysisError {
    reason: String,
    /// The suffix of `reason` that identifies the source text, in parentheses.
    location: Option<String>,
    hint: &'static str,
}

impl AnalysisError {
    pub fn new(reason: impl Into<String>, hint: &'static str) -> Self {
        Self { reason: reason.into(), location: None, hint }
    }

    /// Sets the description of the source text that caused the error.
    pub(super) fn set_location(&mut self, location: &str) {
        self.location = Some(format!(" ({location})"));
    }

    /// Creates the error for a `subject` that depends on a variable or on another command's output.
    pub fn from_dynamic_value(subject: impl std::fmt::Display) -> Self {
        let hint = "compute the value in one call, then pass it as a literal in the next";
        Self::new(format!("{subject} is only known at run time"), hint)
    }

    /// Like [`Self::from_dynamic_value`], for the argument `value` that `description` describes.
    pub fn from_dynamic_argument(description: &str, value: &ShellValue) -> Self {
        Self::from_dynamic_value(format!("{description} `{}`", value.format_excerpt()))
    }

    pub fn from_size_limit() -> Self {
        Self::new(
            format!(
                "the command exceeds the size limit ({INITIAL_FUEL} bytes processed) of the shell analysis"
            ),
            "split it into several commands",
        )
    }

    pub fn from_nesting_limit() -> Self {
        Self::new(
            format!(
                "the command exceeds the nesting limit ({MAX_DEPTH} levels) of the shell analysis"
            ),
            "split it into several commands",
        )
    }
}

impl Invocation {
    /// Returns the program's file name, without its directory.
    pub fn program(&self) -> &str {
        self.words[0].as_text().map_or("", get_file_name)
    }

    /// Returns whether the program is a bare name or is located in `/bin` or `/usr/bin`.
    pub fn is_system_program(&self) -> bool {
        self.words[0].as_text().is_some_and(is_system_program)
    }

    /// Returns the arguments, starting at the subcommand if there is one.
    pub fn arguments(&self) -> &[ShellValue] {
        &self.words[self.subcommand.unwrap_or(1)..]
    }
}

pub(super) fn get_file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(super) fn is_system_program(program: &str) -> bool {
    program.rsplit_once('/').is_none_or(|(directory, _)| matches!(directory, "/bin" | "/usr/bin"))
}
