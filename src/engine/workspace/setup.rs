//! Adds untracked content to a worktree: copied files and the output of the setup command.

use std::path::Path;

use anyhow::{Result, bail};
use bstr::{BString, ByteSlice as _};
use fs_err as fs;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{CommandFailure, CommandOutcome, Workspace, WorktreePool};
use crate::git::TreeId;
use crate::util::blocking::run_blocking;
use crate::util::fs::{load_json, remove_path, save_json};
use crate::util::glob::Globs;
use crate::util::text::{HintedError, format_truncated_list};

pub(super) const SETUP_RECORD_FILE: &str = "installed.json";

/// Globs of the files that determine which dependencies are installed.
const DEPENDENCY_FILE_GLOBS: &[&str] = &[
    "**/{*.lock,*.lockb,*-lock.json,*-lock.yaml,npm-shrinkwrap.json,package.json,.npmrc}",
    "**/{*requirements*.txt,requirements/*.txt,constraints*.txt,pyproject.toml,setup.py,setup.cfg,Pipfile}",
    "**/{Cargo.toml,go.mod,go.sum,Gemfile,composer.json}",
];

/// Cache directories that their tools invalidate correctly when the tree changes.
const SAFE_CACHES: [&str; 7] =
    ["target", "node_modules", ".venv", ".yarn", ".gradle", ".mypy_cache", ".ruff_cache"];

/// The last successful setup in a slot.
#[derive(Serialize, Deserialize)]
struct SetupRecord {
    command: String,
    tree: TreeId,
    /// The ignored files and directories that existed after the setup.
    #[serde(rename = "made")]
    output_paths: Vec<String>,
    /// `false` if the setup also wrote tool config, which is removed before the next use.
    #[serde(default)]
    #[serde(rename = "is_lasting")]
    is_reusable: bool,
}

impl Workspace {
    /// Runs the setup and returns its failure if the changes in the tree caused it. A failure that
    /// also occurs on trunk is an environment problem and is returned as an error.
    pub async fn run_setup(
        &self,
        log: &Path,
        cancel: &CancellationToken,
    ) -> Result<Option<CommandFailure>> {
        let Some(failure) = self.try_run_setup(log, cancel).await? else { return Ok(None) };
        let commit = self.current_commit();
        let mut trunk_failure = Some(failure.clone());
        if self.repo.store.get_commit_tree(commit)? != self.base.tree {
            self.reset(self.base.commit).await?;
            trunk_failure = self.try_run_setup(&log.with_extension("trunk.log"), cancel).await?;
            self.reset(commit).await?;
        }
        match trunk_failure {
            None => Ok(Some(failure)),
            Some(failure) => bail!(HintedError::new(
                format!("the setup command {}", failure.format_summary()),
                format!("fix the command or workspace.setup; its output is in {}", log.display()),
            )),
        }
    }

    /// Returns the setup command, unless the result of its last run in this slot is still valid.
    pub fn get_pending_setup_command(&self) -> Option<&str> {
        let command = self.base.policy.config.workspace.setup.as_ref()?.as_str();
        let is_current = |record: SetupRecord| {
            record.is_reusable
                && record.command == command
                && self.has_same_dependencies(record.tree, self.current_tree())
        };
        let setup_record = load_json(&self.slot.directory.join(SETUP_RECORD_FILE));
        (!setup_record.is_some_and(is_current)).then_some(command)
    }

    async fn try_run_setup(
        &self,
        log: &Path,
        cancel: &CancellationToken,
    ) -> Result<Option<CommandFailure>> {
        let config = &self.base.policy.config;
        self.iter_copied_paths()
            .try_for_each(|path| run_blocking(|| self.copy_from_checkout(path)))?;
        let Some(command) = self.get_pending_setup_command() else { return Ok(None) };
        let record_path = self.slot.directory.join(SETUP_RECORD_FILE);
        let tree = self.current_tree();
        remove_path(&record_path)?;
        run_blocking(|| self.remove_stale_output(&self.worktree.list_ignored_paths()?))?;
        self.iter_copied_paths()
            .try_for_each(|path| run_blocking(|| self.copy_from_checkout(path)))?;
        if let CommandOutcome::Failed(failure) =
            self.run_shell_script(command, config.get_max_check_timeout(), log, cancel).await?
        {
            return Ok(Some(failure));
        }
        let dirty_paths = self.list_dirty_paths().await?;
        if !dirty_paths.is_empty() {
            return Ok(Some(CommandFailure::new(format!(
                "changed {}, which git does not ignore",
                format_truncated_list(dirty_paths, 3)
            ))));
        }
        let output_paths =
            self.worktree.list_ignored_paths()?.iter().map(ToString::to_string).collect();
        let is_reusable = self.pool != WorktreePool::Verification
            || !self.get_sandbox_directories().has_tool_config();
        let setup_record =
            SetupRecord { command: command.to_owned(), tree, output_paths, is_reusable };
        save_json(&record_path, &setup_record).map(|()| None)
    }

    /// Removes the `ignored` paths in a verification slot, so that build output from one tree
    /// cannot make the next pass. Keeps the setup output, `SAFE_CACHES` and `workspace.keep`.
    pub(super) fn remove_stale_output(&self, ignored: &[BString]) -> Result<()> {
        if self.pool != WorktreePool::Verification {
            return Ok(());
        }
        let output_paths = load_json::<SetupRecord>(&self.slot.directory.join(SETUP_RECORD_FILE))
            .map(|setup_record| setup_record.output_paths);
        let keep_globs = &self.base.policy.config.workspace.keep;
        for path in ignored {
            let is_cache = path
                .split_str("/")
                .any(|name| SAFE_CACHES.iter().any(|cache| name == cache.as_bytes()));
            let is_installed = output_paths.iter().flatten().any(|output_path| path == output_path);
            if !is_cache && !is_installed && !keep_globs.matches(path) {
                remove_path(&self.worktree.resolve_path(path))?;
            }
        }
        Ok(())
    }

    fn has_same_dependencies(&self, old_tree: TreeId, new_tree: TreeId) -> bool {
        let lock_files = Globs::from_builtin(DEPENDENCY_FILE_GLOBS);
        let affects_setup =
            |path: &[u8]| lock_files.matches(path) || self.base.policy.is_check_script(path);
        let changes = self.repo.store.diff_trees(old_tree, new_tree);
        changes.is_ok_and(|changes| !changes.iter().any(|change| affects_setup(&change.path)))
    }

    fn copy_from_checkout(&self, path: &str) -> Result<()> {
        let from = self.repo.checkout.root.join(path);
        let to = self.root().join(path);
        let problem = if !from.exists() {
            "is not in the checkout"
        } else if self.repo.store.find_entry(self.base.tree, path)?.is_some() {
            "is tracked by git, so every worktree already contains it"
        } else {
            // The tree is untrusted: a symlinked ancestor could redirect the copy to any path.
            let ancestors =
                to.ancestors().skip(1).take_while(|directory| *directory != self.root());
            if let Some(link) = ancestors.into_iter().find(|directory| directory.is_symlink()) {
                bail!(
                    "cannot copy {path} into the worktree: its ancestor {} is a symlink",
                    link.display()
                );
            }
            remove_path(&to)?;
            return Ok(copy_recursively(&from, &to)?);
        };
        bail!(HintedError::new(format!("`{path}` {problem}"), "correct workspace.copy"))
    }
}

fn copy_recursively(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        match fs::read_link(entry.path()) {
            Ok(target) => {
                fs::create_dir_all(to)?;
                fs::os::unix::fs::symlink(target, to.join(entry.file_name()))?;
            }
            Err(_) => copy_recursively(&entry.path(), &to.join(entry.file_name()))?,
        }
    }
    Ok(())
}
