//! The schema and validation of `.orch/config.toml`.

pub mod agent;
pub mod context;
pub mod council;
pub mod forge;
pub mod mcp;
pub mod notify;
pub mod role;
pub mod web;

use std::collections::BTreeSet;
use std::num::{NonZeroU32, NonZeroUsize};
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CouncilMode;
use super::values::{ConfigDuration, RelativePath, ShellCommandLine, UsdLimit};
use crate::util::format_version::FormatVersion;
use crate::util::glob::Globs;
use crate::util::text::{Diagnostic, SourceFile};
use agent::AgentConfig;
use context::ContextConfig;
use web::WebConfig;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = ".orch/config.toml")]
pub struct Config {
    pub version: FormatVersion,
    /// Daemon settings.
    pub watch: WatchConfig,
    /// The backend and limits for each role.
    pub agent: AgentConfig,
    /// Worktree contents and sandbox permissions.
    pub workspace: WorkspaceConfig,
    /// A command that must pass before a change lands. At least one is required.
    #[serde(rename = "check")]
    pub checks: Vec<CheckConfig>,
    /// Milestone verification settings.
    pub verify: VerifyConfig,
    /// Topic planning settings.
    pub planning: PlanningConfig,
    /// Knowledge base contents and search settings.
    pub context: ContextConfig,
    /// Limits on agent cost and run count.
    pub budget: BudgetConfig,
    /// Disk usage limits.
    pub storage: StorageConfig,
    /// Notifications for topics that are waiting, have failed or have landed.
    pub notify: notify::NotifyConfig,
    /// Forge settings that cannot be derived from the remote URL. If this table is present, even
    /// empty, the daemon verifies pull requests.
    pub forge: Option<forge::ForgeConfig>,
    /// Dashboard settings.
    pub web: WebConfig,
}

/// Describes why `text` is not an HTTP URL. Omits `text`, which may contain credentials.
fn describe_invalid_url(text: &str) -> String {
    match url::Url::parse(text) {
        Ok(_) => "unsupported scheme".to_owned(),
        Err(error) => error.to_string(),
    }
}

impl Config {
    pub fn parse(source: &SourceFile) -> Result<Self, Diagnostic> {
        let config: Self =
            FormatVersion::prefer_version_error(source.parse_toml(), || source.parse_toml())?;
        config
            .validate()
            .map_err(|(needle, message)| source.create_error_at_match(&needle, message))?;
        let mut names = BTreeSet::new();
        if let Some(duplicate_index) =
            config.checks.iter().position(|check| !names.insert(&check.name))
        {
            let header_offset = source
                .text
                .match_indices("[[check]]")
                .nth(duplicate_index)
                .map_or(0, |(offset, _)| offset);
            let message = format!(
                "two checks are named `{}`; rename one",
                config.checks[duplicate_index].name
            );
            return Err(source.create_error_at_offset(header_offset, message));
        }
        Ok(config)
    }

    /// Validates constraints between keys. On failure, returns a substring that locates the invalid
    /// line, and the error message.
    fn validate(&self) -> Result<(), (String, String)> {
        self.agent.validate()
    }

    /// Returns the effective forge settings, or `None` if forge integration is disabled.
    pub fn resolve_forge_config(&self) -> Option<forge::ForgeConfig> {
        self.forge
            .clone()
            .or_else(|| (self.watch.land == LandMode::Pr).then(forge::ForgeConfig::default))
    }

    /// Returns whether `variable` contains a forge secret. Such a variable is never passed to
    /// agents or checks, even if an `env` list includes it.
    pub fn is_secret_variable(&self, variable: &str) -> bool {
        let default_token_variables = [
            forge::GITHUB_TOKEN_VARIABLES,
            forge::ENTERPRISE_TOKEN_VARIABLES,
            forge::GITEA_TOKEN_VARIABLES,
        ];
        [forge::FORGE_TOKEN_VARIABLE, forge::WEBHOOK_SECRET_VARIABLE].contains(&variable)
            || self.resolve_forge_config().is_some_and(|forge| match forge.token_env {
                Some(token_variable) => token_variable == variable,
                None => default_token_variables.as_flattened().contains(&variable),
            })
    }

    /// Returns the largest `timeout` of all checks.
    pub fn get_max_check_timeout(&self) -> Duration {
        self.checks
            .iter()
            .map(|check| check.timeout.0)
            .max()
            .unwrap_or(CheckConfig::get_default_timeout().0)
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WatchConfig {
    /// The interval for fetching trunk and polling the forge.
    pub poll: ConfigDuration,
    /// The maximum number of concurrent topics; 1 is a strictly sequential queue.
    pub topics: NonZeroUsize,
    /// The maximum number of concurrent todos, across all topics.
    pub agents: NonZeroUsize,
    /// With `pr`, each topic becomes a pull request.
    pub land: LandMode,
    /// Also push each topic's journal and unlanded work, so that another machine can resume it.
    pub share: bool,
    /// How long a claim on a topic remains valid after its worker stops renewing it.
    pub lease: ConfigDuration,
}

impl Default for WatchConfig {
    fn default() -> Self {
        const DEFAULT_CONCURRENCY: NonZeroUsize = NonZeroUsize::new(3).unwrap();
        let poll = ConfigDuration(Duration::from_secs(30));
        Self {
            poll,
            topics: DEFAULT_CONCURRENCY,
            agents: DEFAULT_CONCURRENCY,
            land: LandMode::Push,
            share: false,
            lease: ConfigDuration(Duration::from_mins(5)),
        }
    }
}

#[derive(Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LandMode {
    Push,
    Pr,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WorkspaceConfig {
    /// A command that prepares each worktree, such as `npm ci`. It runs again when a lock file
    /// changes.
    pub setup: Option<ShellCommandLine>,
    /// Ignored files or directories to copy from your checkout into worktrees. They are never
    /// committed.
    pub copy: Vec<RelativePath>,
    /// Environment variables passed to agents, checks, generators and the setup command. `APP_*`
    /// matches any suffix.
    pub env: Vec<String>,
    /// Additional writable directories in the sandbox: `~/x`, absolute, or relative to the
    /// checkout.
    pub writable: Vec<String>,
    /// Ignored build output that is preserved in verification worktrees between runs.
    pub keep: Globs,
    /// Run agents and checks in a sandbox. If no sandbox is available, nothing runs until this is
    /// false.
    pub sandbox: bool,
}

impl Default for WorkspaceConfig {
    fn default() -> Self {
        Self {
            setup: None,
            copy: vec![],
            env: vec![],
            writable: vec![],
            keep: Globs::default(),
            sandbox: true,
        }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckConfig {
    /// The name of the check in reports.
    pub name: String,
    /// The command, run with `sh -c` in the repository root.
    pub run: ShellCommandLine,
    /// The input files: a passing result is cached until one of them changes. Defaults to
    /// everything outside `.orch/`.
    pub paths: Option<Globs>,
    /// The timeout for one run. A check that times out does not pass.
    #[serde(default = "CheckConfig::get_default_timeout")]
    pub timeout: ConfigDuration,
    /// The number of retries after a failure. A check that passes on a retry is reported as flaky.
    #[serde(default)]
    pub retries: u8,
    /// The name of an exclusive resource, such as a port. Checks with the same resource never run
    /// concurrently.
    pub resource: Option<String>,
}

impl CheckConfig {
    fn get_default_timeout() -> ConfigDuration {
        ConfigDuration(Duration::from_mins(20))
    }

    /// Returns whether `path` is an input of this check.
    pub fn has_input(&self, path: &[u8]) -> bool {
        self.paths.as_ref().map_or(!path.starts_with(b".orch/"), |paths| paths.matches(path))
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct VerifyConfig {
    /// Run an agent in a new session to compare each change with its topic.
    pub judge: bool,
    /// The maximum number of verification rounds for one milestone, with repairs between them,
    /// before the topic fails.
    pub rounds: NonZeroU32,
    /// The number of stacked trees to check concurrently.
    pub parallel: NonZeroUsize,
    /// Globs of test files and test runner configuration. Replaces the default list, which covers
    /// common ecosystems.
    pub guarded: Option<Globs>,
}

impl Default for VerifyConfig {
    fn default() -> Self {
        let rounds = const { NonZeroU32::new(3).unwrap() };
        Self { judge: true, rounds, parallel: NonZeroUsize::MIN, guarded: None }
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PlanningConfig {
    /// When a council advises the planner: never, for a large or high-risk topic, or always.
    pub council: CouncilMode,
    /// Require `orch approve` before each plan is executed.
    pub approve: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BudgetConfig {
    /// The cost limit for one topic, in US dollars.
    pub topic_usd: UsdLimit,
    /// The daily cost limit across all topics, in US dollars. It resets at 00:00 UTC.
    pub day_usd: UsdLimit,
    /// The maximum number of agent runs for one topic. This also limits backends that report no
    /// cost.
    pub topic_runs: NonZeroU32,
}

impl Default for BudgetConfig {
    fn default() -> Self {
        let topic_runs = const { NonZeroU32::new(60).unwrap() };
        Self { topic_usd: UsdLimit(10.0), day_usd: UsdLimit(50.0), topic_runs }
    }
}

/// Disk usage limits.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StorageConfig {
    /// The minimum free disk space required to start an agent or check.
    #[schemars(schema_with = "build_byte_size_schema")]
    pub min_free: ByteSize,
    /// The total size limit for all worktrees, including build output.
    #[schemars(schema_with = "build_byte_size_schema")]
    pub worktrees: ByteSize,
    /// The size limit for toolchain caches, applied separately to agents and to verification.
    #[schemars(schema_with = "build_byte_size_schema")]
    pub caches: ByteSize,
    /// The size limit for prompts, transcripts and command output.
    #[schemars(schema_with = "build_byte_size_schema")]
    pub logs: ByteSize,
    /// Idle worktrees and logs older than this are removed. At most 30 days.
    keep: ConfigDuration,
}

/// Returns the schema of a byte size: a string such as `"20 GiB"`, or an integer.
fn build_byte_size_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": ["string", "integer"]})
}

impl StorageConfig {
    /// Returns whether `last_used` is older than the retention period `keep`.
    pub fn is_expired(&self, last_used: SystemTime) -> bool {
        last_used.elapsed().is_ok_and(|age| age > self.keep.0)
    }
}

impl Default for StorageConfig {
    fn default() -> Self {
        Self {
            min_free: ByteSize::gib(1),
            worktrees: ByteSize::gib(20),
            caches: ByteSize::gib(10),
            logs: ByteSize::gib(1),
            keep: ConfigDuration(Duration::from_hours(14 * 24)),
        }
    }
}
