//! A client-independent representation of one tool call.

use std::path::{Path, PathBuf};

use super::{ContentChange, read_only};
use crate::util::text::{extract_path_candidates, to_single_line};

/// The tool of orch's MCP server through which every client loads the configured skills.
pub(super) const SKILL_TOOL: &str = "mcp__orch__skill";

#[derive(Clone, Debug)]
pub struct ToolCall {
    /// The absolute working directory, against which relative paths in `action` are resolved.
    pub cwd: PathBuf,
    pub action: ToolAction,
    /// The tool name used in manifest rules.
    pub(super) tool: String,
    /// The scalar inputs other than the primary one, for rules such as `Agent(model:opus)`.
    pub(super) fields: Vec<(String, String)>,
    /// Whether the input has a file or command field, even if the tool is unknown.
    pub(super) has_target: bool,
    /// Whether the client has no read or search tool other than its shell.
    pub(super) reads_via_shell: bool,
}

#[derive(Clone, Debug)]
pub enum ToolAction {
    Shell {
        command: String,
    },
    Read {
        path: PathBuf,
    },
    /// If `paths` is empty, the search starts in the working directory.
    Search {
        pattern: String,
        paths: Vec<PathBuf>,
        /// A glob that selects the files to search.
        filter: Option<String>,
    },
    Edit(Vec<FileEdit>),
    Fetch {
        url: String,
    },
    /// Starts a subagent or a skill, which rules match by `name`.
    Invoke {
        name: String,
    },
    /// The agent's structured output.
    Reply,
    /// Affects only the client's internal state: its plan, or a previously allowed command.
    ClientInternal,
    Other,
}

impl ToolAction {
    pub(super) fn from_edit(path: impl Into<PathBuf>, change: ContentChange) -> Self {
        Self::Edit(vec![FileEdit { path: path.into(), change }])
    }
}

#[derive(Clone, Debug)]
pub struct FileEdit {
    pub path: PathBuf,
    pub change: ContentChange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    Read,
    Search,
    Shell,
    Edit,
    Other,
}

impl ToolCall {
    pub fn from_command(command: &str, cwd: &Path) -> Self {
        Self::new("Bash", ToolAction::Shell { command: command.to_owned() }, cwd)
    }

    pub fn from_read_path(path: &Path, cwd: &Path) -> Self {
        Self::new("Read", ToolAction::Read { path: path.to_owned() }, cwd)
    }

    /// Creates an edit call for `path` with unknown content.
    pub fn from_edit_path(path: &Path, cwd: &Path) -> Self {
        Self::new("Edit", ToolAction::from_edit(path, ContentChange::Unknown), cwd)
    }

    fn new(tool: &str, action: ToolAction, cwd: &Path) -> Self {
        Self {
            cwd: cwd.to_owned(),
            action,
            tool: tool.to_owned(),
            fields: Vec::new(),
            has_target: true,
            reads_via_shell: false,
        }
    }

    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// Returns whether the tool belongs to orch's MCP server, whose tools need no allow rule.
    pub(super) fn is_orch_tool(&self) -> bool {
        self.tool.strip_prefix("mcp__orch__").is_some_and(|tool| !tool.contains("__"))
    }

    pub fn classify(&self) -> CallKind {
        match &self.action {
            ToolAction::Shell { command }
                if self.reads_via_shell && read_only::is_file_print_command(command, &self.cwd) =>
            {
                CallKind::Read
            }
            ToolAction::Shell { .. } => CallKind::Shell,
            ToolAction::Read { .. } => CallKind::Read,
            ToolAction::Search { .. } => CallKind::Search,
            ToolAction::Edit(_) => CallKind::Edit,
            ToolAction::Fetch { .. }
            | ToolAction::Invoke { .. }
            | ToolAction::Reply
            | ToolAction::ClientInternal
            | ToolAction::Other => CallKind::Other,
        }
    }

    /// Returns the paths under `root` that the call references, relative to `root`. For a shell
    /// command, includes every word that may be a path.
    pub fn list_referenced_paths(&self, root: &Path) -> Vec<String> {
        const MAX_PATH_CANDIDATES: usize = 64;
        let candidates: Vec<&Path> = match &self.action {
            ToolAction::Read { path } => vec![path],
            ToolAction::Search { paths, .. } => paths.iter().map(PathBuf::as_path).collect(),
            ToolAction::Edit(edits) => edits.iter().map(|edit| &*edit.path).collect(),
            ToolAction::Shell { command } => {
                extract_path_candidates(command).take(MAX_PATH_CANDIDATES).map(Path::new).collect()
            }
            _ => Vec::new(),
        };
        let to_relative = |path: &Path| {
            let path: PathBuf = self.cwd.join(path).components().collect();
            Some(path.strip_prefix(root).ok()?.to_str()?.to_owned())
        };
        candidates.into_iter().filter_map(to_relative).collect()
    }

    /// Formats the call's primary argument as one short line. Returns an empty string if there is
    /// none.
    pub fn format_summary(&self) -> String {
        let format_path = |path: &Path| path.trim_prefix(&self.cwd).display().to_string();
        let subject = match &self.action {
            ToolAction::Shell { command: text }
            | ToolAction::Search { pattern: text, .. }
            | ToolAction::Fetch { url: text }
            | ToolAction::Invoke { name: text } => text,
            ToolAction::Read { path } => &format_path(path),
            ToolAction::Edit(edits) => {
                &edits.iter().map(|edit| format_path(&edit.path)).collect::<Vec<_>>().join(", ")
            }
            ToolAction::Reply | ToolAction::ClientInternal | ToolAction::Other => "",
        };
        to_single_line(subject, 120)
    }
}
