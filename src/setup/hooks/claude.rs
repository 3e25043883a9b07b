//! Installs the gate hook in the user's Claude Code settings for one checkout.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use fs_err as fs;
use serde_json::{Map, Value, json};

use super::{HookInstaller, HookStatus, is_executable, read_text_or_empty};
use crate::policy::{DirectoryFiles, Policy};
use crate::util::env::get_orch_executable;
use crate::util::fs::remove_path;
use crate::util::text::{HintedError, SourceFile, quote_shell_word};

/// The per-user settings file, which is not committed.
const SETTINGS_PATH: &str = ".claude/settings.local.json";
const EVENT: &str = "PreToolUse";

/// `|| exit 2` is required because the client allows a call on any other exit code, such as 127 for
/// a missing program.
const HOOK_ARGUMENTS: &str = " hook pre-tool-use --unlisted ask || exit 2";

type SettingsJson = Map<String, Value>;

pub struct ClaudeSettings {
    root: PathBuf,
    path: PathBuf,
}

impl ClaudeSettings {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), path: root.join(SETTINGS_PATH) }
    }

    fn load(&self) -> Result<SettingsJson> {
        let source = SourceFile::decode(SETTINGS_PATH, read_text_or_empty(&self.path)?.as_bytes())?;
        Ok(if source.text.trim().is_empty() { Map::new() } else { source.parse_json()? })
    }

    fn save(&self, settings: &SettingsJson) -> Result<()> {
        fs::create_dir_all(self.root.join(".claude"))?;
        let text = serde_json::to_string_pretty(settings)? + "\n";
        Ok(fs::write(&self.path, text)?)
    }
}

impl HookInstaller for ClaudeSettings {
    fn install(&self) -> Result<()> {
        // Fail if the policy does not load, since the gate would then deny every call.
        Policy::load(&DirectoryFiles(&self.root))?;
        let mut settings = self.load()?;
        remove_gate(&mut settings);
        let Some(events) = settings.entry("hooks").or_insert(json!({})).as_object_mut() else {
            bail!(HintedError::new(
                format!("`hooks` in {SETTINGS_PATH} is not an object"),
                "change it to a JSON object"
            ));
        };
        let Some(groups) = events.entry(EVENT).or_insert(json!([])).as_array_mut() else {
            bail!(HintedError::new(
                format!("`hooks.{EVENT}` in {SETTINGS_PATH} is not a list"),
                "change it to a JSON array"
            ));
        };
        let command = quote_shell_word(&get_orch_executable().to_string_lossy()) + HOOK_ARGUMENTS;
        let gate =
            json!({"type": "command", "command": command, "timeout": 30, "onFailure": "block"});
        groups.push(json!({"matcher": "*", "hooks": [gate]}));
        self.save(&settings)
    }

    fn uninstall(&self) -> Result<()> {
        let mut settings = self.load()?;
        match remove_gate(&mut settings) {
            None => Ok(()),
            Some(_) if settings.is_empty() => Ok(remove_path(&self.path)?),
            Some(_) => self.save(&settings),
        }
    }

    fn read_statuses(&self) -> Result<Vec<HookStatus>> {
        const HOOK: &str = "pre-tool-use";
        let mut settings = self.load()?;
        let Some(program) = remove_gate(&mut settings) else {
            return Ok(vec![HookStatus::new_absent(HOOK)]);
        };
        let inactive_reason = if settings.get("disableAllHooks") == Some(&Value::Bool(true)) {
            Some(format!("{SETTINGS_PATH} sets disableAllHooks; remove that key"))
        } else {
            let format_missing_program = || {
                let cause = if program.exists() { "is not executable" } else { "does not exist" };
                format!("{} {cause}, so every call is denied; install again", program.display())
            };
            (!is_executable(&program)).then(format_missing_program)
        };
        Ok(vec![HookStatus::new_installed(HOOK, SETTINGS_PATH.to_owned(), inactive_reason)])
    }

    fn collect_notes(&self) -> Vec<String> {
        vec![format!("{SETTINGS_PATH} contains a machine-specific path; do not commit it.")]
    }
}

/// Removes the gate hook and any containers that become empty. Returns the program that the hook
/// ran.
fn remove_gate(settings: &mut SettingsJson) -> Option<PathBuf> {
    let events = settings.get_mut("hooks")?.as_object_mut()?;
    let groups = events.get_mut(EVENT)?.as_array_mut()?;
    let parse_gate_program =
        |hook: &Value| shlex::split(hook["command"].as_str()?.strip_suffix(HOOK_ARGUMENTS)?)?.pop();
    let mut program = None;
    groups.retain_mut(|group| {
        let Some(hooks) = group.get_mut("hooks").and_then(Value::as_array_mut) else { return true };
        let Some(gate_program) = hooks.iter().find_map(parse_gate_program) else { return true };
        program = Some(gate_program);
        hooks.retain(|hook| parse_gate_program(hook).is_none());
        !hooks.is_empty()
    });
    let program = program?;
    if groups.is_empty() {
        events.shift_remove(EVENT);
    }
    if events.is_empty() {
        settings.shift_remove("hooks");
    }
    Some(program.into())
}
