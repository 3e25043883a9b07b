//! Loads the config, rules and manifest of a commit or checkout, and evaluates changes against
//! them. This module never runs a command.

mod base;
pub mod config;
mod file_source;
pub mod gate;
pub mod manifest;
mod rules;
pub mod schema;
mod values;

pub use base::BaseCommit;
pub use config::agent::{AgentSettings, BackendKind, SpiralLimits};
pub use config::context::{ContextConfig, FusionMethod};
pub use config::council::CouncilMode;
pub use config::mcp::{McpServerConfig, McpServerName};
pub use config::notify::{NotifyTrigger, WebhookTarget};
pub use config::web::WebConfig;
pub use config::{CheckConfig, Config, LandMode, StorageConfig, WorkspaceConfig};
pub use file_source::{DirectoryFiles, FileSource};
pub use manifest::Manifest;
pub use rules::evaluate::{EditContent, ProposedEdit, Severity, Violation};
pub use rules::guarded::GuardedPaths;
pub use rules::{CodegenRule, Rules};
pub use values::RelativePath;

use anyhow::Result;

use crate::shell;
use crate::util::text::{HintedError, SourceFile};
pub use file_source::PathType;

pub const CONFIG_PATH: &str = ".orch/config.toml";
pub const RULES_DIR: &str = ".orch/rules";
pub const MANIFEST_PATH: &str = ".claude/settings.agents.json";

/// The manifest used when the repository has none.
pub const DEFAULT_MANIFEST: &str = include_str!("../../.claude/settings.agents.json");

#[derive(Debug)]
pub struct Policy {
    pub config: Config,
    pub rules: Rules,
    pub manifest: Manifest,
    pub guarded: GuardedPaths,
    scripts: Vec<ReferencedScript>,
    /// Paths outside `.orch` and `.claude` that are symlink targets of policy files.
    symlink_targets: Vec<String>,
}

impl Policy {
    pub fn load(files: &impl FileSource) -> Result<Self> {
        let config = files.read_source(CONFIG_PATH)?.ok_or_else(|| {
            HintedError::new(
                format!("the config file {CONFIG_PATH} does not exist"),
                "run `orch init` and commit its files",
            )
        })?;
        let config = Config::parse(&config)?;

        let mut rules = Rules::default();
        let mut policy_paths = [CONFIG_PATH, RULES_DIR, MANIFEST_PATH].map(String::from).to_vec();
        for name in files.list_sources(RULES_DIR)? {
            if Self::is_rule_file_name(&name)
                && let Some(source) = files.read_source(&format!("{RULES_DIR}/{name}"))?
            {
                rules.add_file(&source)?;
                policy_paths.push(source.name);
            }
        }

        let default_manifest =
            || SourceFile { name: MANIFEST_PATH.into(), text: DEFAULT_MANIFEST.into() };
        let manifest =
            Manifest::parse(&files.read_source(MANIFEST_PATH)?.unwrap_or_else(default_manifest))?;

        let guarded = GuardedPaths::new(config.verify.guarded.as_ref());
        // Symlink targets are part of the policy, like the symlinks themselves.
        let mut scripts = Vec::new();
        let mut symlink_targets = Vec::new();
        for ReferencedScript { path, caller } in ReferencedScript::find_all(&config, &rules) {
            scripts.extend(
                files
                    .resolve_symlink_chain(&path)?
                    .into_iter()
                    .map(|path| ReferencedScript { path, caller: caller.clone() }),
            );
        }
        for path in policy_paths {
            symlink_targets.extend(
                files
                    .resolve_symlink_chain(&path)?
                    .into_iter()
                    .filter(|path| !Self::is_policy_path(path.as_bytes())),
            );
        }
        Ok(Self { config, rules, manifest, guarded, scripts, symlink_targets })
    }

    /// Returns whether the entry `name` of `RULES_DIR` is loaded as a rule file.
    pub fn is_rule_file_name(name: &str) -> bool {
        name.to_lowercase().ends_with(".toml") && !name.starts_with('.')
    }

    /// Returns whether a change to `path` can change the policy.
    pub fn depends_on_path(&self, path: &[u8]) -> bool {
        Self::is_policy_path(path)
            || self.symlink_targets.iter().any(|target| crate::util::glob::is_within(path, target))
    }

    /// Returns whether the manifest allows agents to read `path`, and therefore whether its content
    /// may be included in a prompt.
    pub fn is_readable_by_agents(&self, path: &str) -> bool {
        let root = std::path::Path::new("/repository");
        let path_context = manifest::PathContext { path: &root.join(path), root, home: None };
        let rule_match = self.manifest.match_path(manifest::PathAccess::Read, path_context);
        matches!(rule_match, manifest::RuleMatch::Allow(_) | manifest::RuleMatch::Unlisted)
    }

    /// Finds the codegen rule that generates `path`.
    pub fn find_codegen_by_output(&self, path: &[u8]) -> Option<&CodegenRule> {
        self.rules.codegen.iter().find(|rule| rule.generates_path(path))
    }

    pub fn find_codegen_by_id(&self, id: &str) -> Option<&CodegenRule> {
        self.rules.codegen.iter().find(|rule| rule.id.as_str() == id)
    }

    /// Finds the codegen rule whose `run` equals `command`.
    pub fn find_codegen_by_command(&self, command: &str) -> Option<&CodegenRule> {
        self.rules.codegen.iter().find(|rule| rule.run.as_str() == command)
    }

    /// Returns the protected paths, omitting the long built-in list of CI files.
    pub fn list_protected_paths(&self) -> Vec<&str> {
        let scripts = self.scripts.iter().map(|script| &*script.path);
        let rule_patterns = self.rules.protect.iter().flat_map(|rule| rule.paths.patterns());
        let mut paths: Vec<&str> = [".orch/", ".claude/"].into_iter().chain(scripts).collect();
        paths.extend(rule_patterns.map(String::as_str));
        paths.dedup();
        paths
    }

    /// Returns whether a check or the setup command executes the file at `path`.
    pub fn is_check_script(&self, path: &[u8]) -> bool {
        let is_generator =
            |script: &ReferencedScript| matches!(script.caller, ScriptCaller::Generator(_));
        self.scripts.iter().any(|script| script.has_path(path) && !is_generator(script))
    }
}

/// A script file that a command in the policy executes.
#[derive(Debug)]
struct ReferencedScript {
    path: String,
    caller: ScriptCaller,
}

#[derive(Clone, Debug)]
enum ScriptCaller {
    Setup,
    Check(String),
    Generator(String),
}

impl ReferencedScript {
    fn find_all(config: &Config, rules: &Rules) -> Vec<Self> {
        let setup = config.workspace.setup.iter().map(|run| (run, ScriptCaller::Setup));
        let checks = config.checks.iter().map(|c| (&c.run, ScriptCaller::Check(c.name.clone())));
        let generators =
            rules.codegen.iter().map(|c| (&c.run, ScriptCaller::Generator(c.id.to_string())));
        let scripts = setup.chain(checks).chain(generators).flat_map(|(run, caller)| {
            let paths = shell::find_executed_scripts(run.as_str()).into_iter();
            paths.map(move |path| Self { path, caller: caller.clone() })
        });
        scripts.collect()
    }

    fn has_path(&self, path: &[u8]) -> bool {
        self.path.as_bytes() == path
    }
}

impl std::fmt::Display for ScriptCaller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Setup => f.write_str("the setup command"),
            Self::Check(name) => write!(f, "check `{name}`"),
            Self::Generator(id) => write!(f, "generator `{id}`"),
        }
    }
}
