//! The git hooks of one repository.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use fs_err as fs;

use super::manager::{HookManager, LEFTHOOK_JOBS_PATH};
use super::shim::HookShim;
use super::tracked::TrackedHook;
use super::{GitHook, HookInstaller, HookStatus};
use crate::engine::rule_check::DefaultBranch;
use crate::git::{Checkout, Git, ObjectStore};
use crate::policy::CONFIG_PATH;
use crate::util::env::get_orch_executable;
use crate::util::text::{HintedError, quote_shell_word};

pub struct GitHooks {
    /// The directory from which git runs hooks, with symlinks resolved.
    hooks_dir: PathBuf,
    git_dir: PathBuf,
    /// The worktree root, or `None` in a bare repository.
    root: Option<PathBuf>,
    managers: Vec<HookManager>,
    /// The files in `hooks_dir` that git tracks.
    tracked_files: Vec<PathBuf>,
    /// The worktrees whose hooks directory does not exist.
    worktrees_without_hooks: Vec<PathBuf>,
    /// Set only in a bare repository.
    default_branch: Option<DefaultBranch>,
}

impl GitHooks {
    pub async fn discover(directory: &Path) -> Result<Self> {
        let git = Git::new(directory);
        // If git fails, `Checkout::discover` below reports the error with a hint.
        if git
            .run_for_text(&["rev-parse", "--is-bare-repository"])
            .await
            .is_ok_and(|text| text == "true")
        {
            let git_dir = canonicalize_existing_prefix(
                git.run_for_text(&["rev-parse", "--absolute-git-dir"]).await?.as_ref(),
            );
            let hooks_dir = resolve_hooks_dir(&git_dir).await?;
            let default_branch = DefaultBranch::find(&git, &ObjectStore::open(&git_dir)?).await?;
            return Ok(Self {
                hooks_dir,
                git_dir,
                root: None,
                managers: vec![],
                tracked_files: vec![],
                worktrees_without_hooks: vec![],
                default_branch,
            });
        }
        let Checkout { root, common_dir, git, .. } = Checkout::discover(directory).await?;
        let hooks_dir = resolve_hooks_dir(&root).await?;
        let listing = git.run_for_text(&["worktree", "list", "--porcelain"]).await?;
        let mut worktrees_without_hooks = Vec::new();
        for worktree in listing.lines().filter_map(|line| line.strip_prefix("worktree ")) {
            if resolve_hooks_dir(worktree.as_ref()).await.is_ok_and(|other_hooks_dir| {
                other_hooks_dir != hooks_dir && !other_hooks_dir.is_dir()
            }) {
                worktrees_without_hooks.push(worktree.into());
            }
        }
        let managers = HookManager::find_all(&root, &hooks_dir);
        let git_dir = canonicalize_existing_prefix(&common_dir);
        let mut tracked = Vec::new();
        if hooks_dir.starts_with(&root) && !hooks_dir.starts_with(&git_dir) && hooks_dir.is_dir() {
            // Run `ls-files` inside the directory, since it may be a submodule.
            let listing = Git::new(&hooks_dir).run_for_text(&["ls-files", "-z"]).await?;
            tracked.extend(listing.split_terminator('\0').map(|name| hooks_dir.join(name)));
        }
        Ok(Self {
            hooks_dir,
            git_dir,
            root: Some(root),
            managers,
            tracked_files: tracked,
            worktrees_without_hooks,
            default_branch: None,
        })
    }

    fn list_supported_hooks(&self) -> &'static [GitHook] {
        match self.root {
            Some(_) => &[GitHook::PreCommit, GitHook::PrePush, GitHook::ReferenceTransaction],
            None => &[GitHook::PreReceive],
        }
    }

    fn find_manager(&self, hook: GitHook) -> Option<&HookManager> {
        self.managers.first().filter(|manager| manager.can_run(hook))
    }

    /// Returns the hook script that git tracks at the shim's path, unless it is a shim.
    fn find_tracked_hook(&self, hook: GitHook) -> Option<TrackedHook> {
        let shim = HookShim::new(&self.hooks_dir, hook);
        let is_tracked_hook = self.tracked_files.contains(&shim.path) && !shim.is_installed();
        is_tracked_hook.then_some(TrackedHook { hook, path: shim.path })
    }

    /// Returns whether `hooks_dir` and the backup directory next to it are inside this repository.
    fn is_hooks_dir_local(&self) -> bool {
        let mut roots = self.root.iter().chain([&self.git_dir]);
        roots.any(|root_dir| {
            self.hooks_dir.parent().is_some_and(|parent| parent.starts_with(root_dir))
        })
    }

    fn format_relative_path(&self, path: &Path) -> String {
        let base_dir = self.root.as_ref().unwrap_or(&self.git_dir);
        path.trim_prefix(base_dir).display().to_string()
    }

    fn format_server_note(&self) -> Option<String> {
        match &self.default_branch {
            Some(DefaultBranch { has_policy: true, name, head, .. }) => (name != head).then(|| {
                format!(
                    "HEAD points to the nonexistent branch {head}, so {name} is used as the default branch; run `git symbolic-ref HEAD {}` to fix it.",
                    quote_shell_word(name)
                )
            }),
            _ => Some(format!(
                "There is no policy to enforce: the default branch has no {CONFIG_PATH}. Until one is pushed, only branches that contain a policy are checked."
            )),
        }
    }

    fn read_hook_status(&self, hook: GitHook) -> HookStatus {
        let shim = HookShim::new(&self.hooks_dir, hook);
        if let Some(tracked) = self.find_tracked_hook(hook).filter(TrackedHook::is_installed) {
            return HookStatus::new_installed(
                hook.name(),
                self.format_relative_path(&tracked.path),
                tracked.find_inactive_reason(),
            );
        }
        match self.find_manager(hook).filter(|manager| manager.is_installed(hook)) {
            Some(manager) => {
                let location = format!(
                    "{}, run by {}",
                    self.format_relative_path(&manager.get_config_path(hook)),
                    manager.name()
                );
                HookStatus::new_installed(
                    hook.name(),
                    location,
                    manager.find_inactive_reason(&self.hooks_dir, hook),
                )
            }
            None if shim.is_installed() => HookStatus::new_installed(
                hook.name(),
                self.format_relative_path(&shim.path),
                shim.find_inactive_reason(),
            ),
            None if HookShim::new(&self.git_dir.join("hooks"), hook).is_installed() => {
                let inactive_reason = format!(
                    "core.hooksPath is set to {}",
                    self.format_relative_path(&self.hooks_dir)
                );
                let inactive_reason = format!("{inactive_reason}; run `orch hooks install`");
                HookStatus::new_installed(hook.name(), String::new(), Some(inactive_reason))
            }
            None => HookStatus::new_absent(hook.name()),
        }
    }
}

impl HookInstaller for GitHooks {
    fn install(&self) -> Result<()> {
        if !self.is_hooks_dir_local() {
            let default_hooks_dir = quote_shell_word(&self.git_dir.join("hooks").to_string_lossy());
            bail!(HintedError::new(
                format!(
                    "git runs hooks from {}, which is outside this repository and may be shared with others",
                    self.hooks_dir.display()
                ),
                format!(
                    "run `git config core.hooksPath {default_hooks_dir}` first, or call `orch hook` from those hooks"
                ),
            ));
        }
        // Validate first, so that an error leaves every file unchanged.
        let unmanaged =
            self.list_supported_hooks().iter().filter(|&&hook| self.find_manager(hook).is_none());
        unmanaged
            .filter_map(|&hook| self.find_tracked_hook(hook))
            .try_for_each(|t| t.ensure_installable())?;
        // A hook in the checkout may be committed, so it must not contain this machine's path to
        // orch.
        let program = self.hooks_dir.starts_with(&self.git_dir).then(get_orch_executable);
        for &hook in self.list_supported_hooks() {
            let shim = HookShim::new(&self.hooks_dir, hook);
            match (self.find_manager(hook), self.find_tracked_hook(hook)) {
                (Some(manager), _) => manager.install_hook(hook).and_then(|()| shim.uninstall())?,
                (None, Some(tracked)) => tracked.install()?,
                (None, None) => shim.install(program)?,
            }
        }
        Ok(())
    }

    fn uninstall(&self) -> Result<()> {
        for &hook in self.list_supported_hooks() {
            for manager in self.managers.iter().filter(|manager| manager.can_run(hook)) {
                manager.uninstall_hook(hook)?;
            }
            if let Some(tracked) = self.find_tracked_hook(hook) {
                tracked.uninstall()?;
            }
            // Also clean the default directory: `core.hooksPath` may have been set after
            // installation.
            HookShim::new(&self.git_dir.join("hooks"), hook).uninstall()?;
            if self.is_hooks_dir_local() {
                HookShim::new(&self.hooks_dir, hook).uninstall()?;
            }
        }
        Ok(())
    }

    fn read_statuses(&self) -> Result<Vec<HookStatus>> {
        Ok(self.list_supported_hooks().iter().map(|&hook| self.read_hook_status(hook)).collect())
    }

    fn read_shared_files(&self) -> BTreeMap<String, Option<Vec<u8>>> {
        let Some(root) = &self.root else { return BTreeMap::new() };
        let mut files = vec![root.join(LEFTHOOK_JOBS_PATH)];
        for &hook in self.list_supported_hooks() {
            let shim = HookShim::new(&self.hooks_dir, hook);
            files.extend([shim.get_backup_path(), shim.path]);
            files.extend(self.managers.iter().map(|manager| manager.get_config_path(hook)));
        }
        files.retain(|file| file.starts_with(root) && !file.starts_with(&self.git_dir));
        files.iter().map(|file| (self.format_relative_path(file), fs::read(file).ok())).collect()
    }

    fn collect_notes(&self) -> Vec<String> {
        let Some(root) = &self.root else { return self.format_server_note().into_iter().collect() };
        let mut notes = Vec::new();
        if !root.join(CONFIG_PATH).exists() {
            notes.push(format!(
                "There is no {CONFIG_PATH}, so the hooks accept every commit; run `orch init`."
            ));
        }
        notes.extend(self.worktrees_without_hooks.iter().map(|worktree| {
            let worktree = worktree.display();
            let hooks_dir = self.format_relative_path(&self.hooks_dir);
            format!("No hook will run in the worktree {worktree}, which has no {hooks_dir}.")
        }));
        notes.push(
            "Git skips pre-commit in a merge, rebase or cherry-pick; pre-push checks those commits.".into(),
        );
        notes
    }
}

async fn resolve_hooks_dir(repository: &Path) -> Result<PathBuf> {
    let hooks_dir =
        Git::new(repository).run_for_text(&["rev-parse", "--git-path", "hooks"]).await?;
    Ok(canonicalize_existing_prefix(&repository.join(hooks_dir)))
}

/// Resolves symlinks in the longest existing prefix of `path`.
fn canonicalize_existing_prefix(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => canonicalize_existing_prefix(parent).join(name),
        _ => path.to_owned(),
    })
}
