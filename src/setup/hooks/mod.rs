//! Installs and uninstalls orch in a repository's git hooks or a user's agent client, preserving
//! existing hooks. Writes nothing outside the repository and changes no git setting.

mod block;
mod claude;
mod git;
mod manager;
mod shim;
mod tracked;

pub use claude::ClaudeSettings;
pub use git::GitHooks;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::Result;
use fs_err as fs;
use serde::Serialize;

/// A set of hooks. `install` and `uninstall` are idempotent.
pub trait HookInstaller {
    fn install(&self) -> Result<()>;
    fn uninstall(&self) -> Result<()>;
    fn read_statuses(&self) -> Result<Vec<HookStatus>>;
    /// Returns notes for the user that apply to all installed hooks.
    fn collect_notes(&self) -> Vec<String>;
    /// Returns the current content of each committable file that installation may modify.
    fn read_shared_files(&self) -> BTreeMap<String, Option<Vec<u8>>> {
        BTreeMap::new()
    }
}

#[derive(Serialize)]
pub struct HookStatus {
    pub hook: &'static str,
    pub state: HookInstallState,
    /// The location of an active hook, or the cause and fix for an inactive one.
    pub detail: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum HookInstallState {
    Active,
    /// Installed, but unable to run.
    Inactive,
    Absent,
}

impl HookStatus {
    fn new_absent(hook: &'static str) -> Self {
        Self { hook, state: HookInstallState::Absent, detail: None }
    }

    fn new_installed(
        hook: &'static str,
        location: String,
        inactive_reason: Option<String>,
    ) -> Self {
        let state = if inactive_reason.is_some() {
            HookInstallState::Inactive
        } else {
            HookInstallState::Active
        };
        Self { hook, state, detail: inactive_reason.or(Some(location)) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum GitHook {
    PreCommit,
    PrePush,
    PreReceive,
    ReferenceTransaction,
}

impl GitHook {
    fn name(self) -> &'static str {
        match self {
            Self::PreCommit => "pre-commit",
            Self::PrePush => "pre-push",
            Self::PreReceive => "pre-receive",
            Self::ReferenceTransaction => "reference-transaction",
        }
    }
}

/// Reads the text of `path`. Returns an empty string if the file does not exist.
fn read_text_or_empty(path: &Path) -> Result<String> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        result => Ok(result?),
    }
}

/// Returns whether the file at `path`, which may be binary, contains `text`.
fn file_contains(path: &Path, text: &str) -> bool {
    fs::read(path).is_ok_and(|bytes| bstr::ByteSlice::contains_str(&bytes[..], text))
}

fn is_executable(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

/// Returns an error message if `orch` is not on `PATH`. Shared files cannot use a user's absolute
/// path to orch.
fn check_orch_on_path() -> Option<String> {
    which::which("orch").is_err().then(|| "`orch` is not on PATH; add it".to_owned())
}
