//! A hook script that is committed to the repository. Moving it would affect every user, so orch
//! adds a marked block instead, which is a no-op if orch is not installed.

use std::path::PathBuf;

use anyhow::{Result, bail};
use fs_err as fs;
use minijinja::context;

use super::{GitHook, block, check_orch_on_path, is_executable};
use crate::util::text::{self, HintedError};

const SHELLS: [&str; 6] = ["sh", "ash", "bash", "dash", "ksh", "zsh"];

pub struct TrackedHook {
    pub hook: GitHook,
    pub path: PathBuf,
}

impl TrackedHook {
    /// Returns whether the script, in any language, invokes `orch hook`, in orch's block or in
    /// other lines.
    pub fn is_installed(&self) -> bool {
        let bytes = fs::read(&self.path).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let code = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let words = code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '-'));
        let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
        words.windows(3).any(|words| words == ["orch", "hook", self.hook.name()])
    }

    pub fn find_inactive_reason(&self) -> Option<String> {
        if is_executable(&self.path) {
            check_orch_on_path()
        } else {
            Some(format!("{} is not executable; `chmod +x` it", self.path.display()))
        }
    }

    pub fn ensure_installable(&self) -> Result<()> {
        if !self.is_installed() {
            self.read_shell_script()?;
        }
        Ok(())
    }

    pub fn install(&self) -> Result<()> {
        if self.is_installed() {
            return Ok(());
        }
        let template = include_str!("../../../hooks/tracked.sh.jinja");
        let body = text::create_template_environment()?
            .render_str(template, context! { hook => self.hook.name() })?;
        let script = block::remove_block(&self.read_shell_script()?);
        self.write_script(&block::add_block_to_script(&script, &format!("{}\n", body.trim_end())))
    }

    pub fn uninstall(&self) -> Result<()> {
        match self.read_shell_script() {
            Ok(script) if block::contains_block(&script) => {
                self.write_script(&block::remove_block(&script))
            }
            _ => Ok(()),
        }
    }

    /// Reads the script. Fails if it is missing, a symlink, or not a shell script.
    fn read_shell_script(&self) -> Result<String> {
        let path = self.path.display();
        let hook = self.hook.name();
        let Ok(metadata) = self.path.symlink_metadata() else {
            bail!(HintedError::new(
                format!("the tracked hook {path} is missing from the checkout"),
                "restore it or `git rm` it, then install again",
            ));
        };
        let kind = match fs::read_to_string(&self.path) {
            // The symlink's target may be shared with other hooks.
            _ if metadata.is_symlink() => "a symlink",
            Ok(script) if is_shell_script(&script) => return Ok(script),
            Err(error) if error.kind() != std::io::ErrorKind::InvalidData => {
                return Err(error.into());
            }
            _ => "not a shell script",
        };
        bail!(HintedError::new(
            format!("orch cannot add itself to the tracked hook {path}, which is {kind}"),
            format!(
                "edit the hook to run `orch hook {hook}` with git's arguments and input, \
                 and to fail on a nonzero exit code; then install again"
            ),
        ))
    }

    fn write_script(&self, script: &str) -> Result<()> {
        Ok(fs::write(&self.path, script)?)
    }
}

fn is_shell_script(script: &str) -> bool {
    match script.lines().next().and_then(|line| line.strip_prefix("#!")) {
        Some(line) => {
            let mut programs = line.split_whitespace().filter_map(|word| word.rsplit('/').next());
            programs.any(|program| SHELLS.contains(&program))
        }
        // Git runs a file without a shebang with `sh`.
        None => !script.contains('\0'),
    }
}
