//! Integration with hook managers (husky, lefthook, pre-commit). They overwrite the hooks
//! directory, so orch adds itself to their configuration, which the team shares.

use std::path::{Path, PathBuf};

use anyhow::Result;
use fs_err as fs;

use super::{GitHook, block, check_orch_on_path, file_contains, is_executable, read_text_or_empty};
use crate::util::fs::{remove_path, write_executable};
use crate::util::text::HintedError;

const LEFTHOOK_CONFIGS: [&str; 3] = ["lefthook", ".lefthook", ".config/lefthook"];
const LEFTHOOK_FORMATS: [&str; 5] = ["yml", "yaml", "toml", "json", "jsonc"];
pub const LEFTHOOK_JOBS_PATH: &str = ".orch/lefthook.yml";

pub enum HookManager {
    Husky { scripts: PathBuf },
    Lefthook { config: PathBuf, jobs: PathBuf },
    PreCommit { config: PathBuf },
}

impl HookManager {
    /// Returns the hook managers configured in the checkout. The one that git invokes from
    /// `hooks_dir` is first.
    pub fn find_all(root: &Path, hooks_dir: &Path) -> Vec<Self> {
        // husky 9 sets `core.hooksPath` to `.husky/_`, and husky 8 to `.husky`.
        let scripts = hooks_dir.ancestors().take(2).find(|hooks_dir| hooks_dir.ends_with(".husky"));
        let husky = scripts.map(|scripts| Self::Husky { scripts: scripts.to_owned() });

        let mut configs = LEFTHOOK_FORMATS
            .iter()
            .flat_map(|format| LEFTHOOK_CONFIGS.map(|name| root.join(format!("{name}.{format}"))));
        let jobs = root.join(LEFTHOOK_JOBS_PATH);
        let lefthook = configs.find(|c| c.is_file()).map(|config| Self::Lefthook { config, jobs });

        let config = root.join(".pre-commit-config.yaml");
        let pre_commit = config.is_file().then_some(Self::PreCommit { config });

        let mut managers: Vec<Self> = [husky, lefthook, pre_commit].into_iter().flatten().collect();
        managers.sort_by_key(|manager| !manager.is_called_by(hooks_dir, GitHook::PreCommit));
        managers
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Husky { .. } => "husky",
            Self::Lefthook { .. } => "lefthook",
            Self::PreCommit { .. } => "pre-commit",
        }
    }

    pub fn can_run(&self, hook: GitHook) -> bool {
        match self {
            // pre-commit passes only one pushed ref to its pre-push hooks.
            Self::PreCommit { .. } => hook == GitHook::PreCommit,
            _ => matches!(hook, GitHook::PreCommit | GitHook::PrePush),
        }
    }

    /// Returns the path of the file that configures `hook`.
    pub fn get_config_path(&self, hook: GitHook) -> PathBuf {
        match self {
            Self::Husky { scripts } => scripts.join(hook.name()),
            Self::Lefthook { config, .. } | Self::PreCommit { config } => config.clone(),
        }
    }

    /// Returns whether the configuration for `hook` invokes orch, in orch's block or in the user's
    /// own lines.
    pub fn is_installed(&self, hook: GitHook) -> bool {
        let calls_orch = |file: &Path| file_contains(file, &format!("orch hook {}", hook.name()));
        calls_orch(&self.get_config_path(hook))
            || matches!(self, Self::Lefthook { config, jobs } if file_contains(config, LEFTHOOK_JOBS_PATH) && calls_orch(jobs))
    }

    pub fn find_inactive_reason(&self, hooks_dir: &Path, hook: GitHook) -> Option<String> {
        if self.is_called_by(hooks_dir, hook) {
            return check_orch_on_path();
        }
        let command = match self {
            Self::Husky { .. } => "npx husky".to_owned(),
            _ => format!("{} install", self.name()),
        };
        Some(format!(
            "git does not call {} for the {} hook yet; run `{command}`",
            self.name(),
            hook.name()
        ))
    }

    fn is_called_by(&self, hooks_dir: &Path, hook: GitHook) -> bool {
        let script = hooks_dir.join(hook.name());
        is_executable(&script)
            && match self {
                Self::Husky { .. } => true,
                Self::Lefthook { .. } => file_contains(&script, "lefthook"),
                Self::PreCommit { .. } => file_contains(&script, "hook-impl"),
            }
    }

    pub fn install_hook(&self, hook: GitHook) -> Result<()> {
        if let Self::Lefthook { jobs, .. } = self
            && !self.is_installed(hook)
        {
            fs::create_dir_all(jobs.parent().unwrap_or(jobs))?;
            fs::write(jobs, include_str!("../../../hooks/lefthook.yml"))?;
        }
        if self.is_installed(hook) {
            return Ok(());
        }
        let file = self.get_config_path(hook);
        let text = block::remove_block(&read_text_or_empty(&file)?);
        let add_list_item = |key: &str, item: &str| {
            block::add_block_to_list(&text, key, item).ok_or_else(|| {
                HintedError::new(
                    format!("orch cannot edit {} and preserve its formatting", file.display()),
                    format!("add this to its `{key}` list, then install again:\n{item}"),
                )
            })
        };
        let edited = match self {
            Self::Husky { .. } if hook == GitHook::PrePush => {
                block::add_block_to_script(&text, include_str!("../../../hooks/husky-pre-push.sh"))
            }
            Self::Husky { .. } => {
                block::add_block_to_script(&text, "orch hook pre-commit || exit\n")
            }
            Self::Lefthook { .. } => {
                add_list_item("extends", &format!("- {LEFTHOOK_JOBS_PATH}\n"))?
            }
            Self::PreCommit { .. } => {
                add_list_item("repos", include_str!("../../../hooks/pre-commit.yaml"))?
            }
        };
        let write_result =
            if file.exists() { fs::write(&file, edited) } else { write_executable(&file, &edited) };
        Ok(write_result?)
    }

    pub fn uninstall_hook(&self, hook: GitHook) -> Result<()> {
        let file = self.get_config_path(hook);
        let text = read_text_or_empty(&file)?;
        if !block::contains_block(&text) {
            return Ok(());
        }
        match (self, block::remove_block(&text)) {
            (Self::Husky { .. }, rest) if rest.is_empty() => remove_path(&file)?,
            (_, rest) => fs::write(&file, rest)?,
        }
        if let Self::Lefthook { jobs, .. } = self {
            remove_path(jobs)?;
        }
        Ok(())
    }
}
