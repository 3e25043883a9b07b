//! Wrapper through which every git subprocess is spawned.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use tokio::io::AsyncWriteExt as _;
use tokio_util::sync::CancellationToken;

use super::GitConfig;
use crate::sandbox::{Process, ProcessOutput};

/// Environment variables, set in hooks, that would redirect git to another repository.
const REPOSITORY_ENV_VARS: [&str; 10] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_QUARANTINE_PATH",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
    "GIT_SHALLOW_FILE",
];

/// Timeout of a command that lists the refs of a remote.
pub const LISTING_TIMEOUT: Duration = Duration::from_secs(20);
/// Timeout of a fetch or push.
pub const TRANSFER_TIMEOUT: Duration = Duration::from_mins(10);
/// Timeout of a local command. It normally takes seconds, but a signing program or a filter can
/// block indefinitely.
const LOCAL_TIMEOUT: Duration = Duration::from_mins(10);

/// Absolute path of git. With a relative program name or a working directory, the standard library
/// uses `fork`, which copies all of orch's page tables.
static GIT_EXECUTABLE: LazyLock<PathBuf> =
    LazyLock::new(|| which::which("git").unwrap_or_else(|_| "git".into()));

#[derive(Clone)]
pub struct Git {
    cwd: PathBuf,
    env: BTreeMap<OsString, OsString>,
    config_overrides: Vec<(String, String)>,
}

impl Git {
    pub fn new(cwd: &Path) -> Self {
        let inherited = std::env::vars_os()
            .filter(|(name, _)| !REPOSITORY_ENV_VARS.iter().any(|variable| name == variable));
        Self { cwd: cwd.to_owned(), env: inherited.collect(), config_overrides: Vec::new() }
            .with_env("GIT_OPTIONAL_LOCKS", "0")
            .with_env("GIT_TERMINAL_PROMPT", "0")
            .with_env("GIT_LITERAL_PATHSPECS", "1")
            // Anyone with push access can add a replace ref, so that a different commit would be
            // verified.
            .with_env("GIT_NO_REPLACE_OBJECTS", "1")
            // Before git 2.42, this setting takes precedence over `GIT_NO_REPLACE_OBJECTS`.
            .with_config("core.useReplaceRefs", "false")
    }

    pub fn with_current_dir(self, cwd: &Path) -> Self {
        Self { cwd: cwd.to_owned(), ..self }
    }

    pub fn with_env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Overrides the config `key`. The `value` is passed in the environment, which other users
    /// cannot read.
    pub fn with_config(mut self, key: &str, value: impl Into<String>) -> Self {
        self.config_overrides.push((key.to_owned(), value.into()));
        self
    }

    pub async fn run_for_bytes(&self, args: &[&str]) -> Result<Vec<u8>> {
        self.run_with_stdin(args, &[]).await
    }

    /// Runs git and returns stdout without trailing newlines.
    pub async fn run_for_text(&self, args: &[&str]) -> Result<String> {
        Ok(decode_output(&self.run_for_bytes(args).await?))
    }

    /// Runs a command whose exit code 1 means "no match", such as `rev-parse --verify --quiet`.
    /// Returns stdout, or `None` for exit code 1. Any other failure is an error.
    pub async fn try_run_for_text(&self, args: &[&str]) -> Result<Option<String>> {
        let output = self.capture_output(args, &[]).await?;
        if output.status.code() == Some(1) {
            return Ok(None);
        }
        Ok(Some(decode_output(&require_success(args[0], output)?)))
    }

    pub async fn run_with_stdin(&self, args: &[&str], stdin: &[u8]) -> Result<Vec<u8>> {
        require_success(args[0], self.capture_output(args, stdin).await?)
    }

    /// Runs a command that accesses another repository: without a controlling terminal, with
    /// `timeout`, and terminating its helper processes on exit.
    pub async fn run_supervised(&self, args: &[&str], timeout: Duration) -> Result<ProcessOutput> {
        self.build_process(args, timeout).run(&CancellationToken::new()).await
    }

    /// Runs `git push` with `args`, like [`run_supervised`](Self::run_supervised).
    pub(super) async fn run_push(&self, args: &[&str], timeout: Duration) -> Result<ProcessOutput> {
        let mut process = self.build_process(&[&["push"], args].concat(), timeout);
        // For a local remote, `receive-pack` is a child of the push. A signal could leave its ref
        // locks in place, which would block all later pushes.
        process.spec.wait_before_signal = true;
        process.run(&CancellationToken::new()).await
    }

    fn build_process(&self, args: &[&str], timeout: Duration) -> Process {
        let argv = ["git"].iter().chain(args).map(|&arg| arg.to_owned()).collect();
        Process { env: self.build_environment(), ..Process::new(argv, &self.cwd, timeout) }
    }

    /// Fetches only `refspec` from `source`.
    pub(super) async fn run_fetch(
        &self,
        source: &str,
        refspec: &str,
        options: &[&str],
        timeout: Duration,
    ) -> Result<ProcessOutput> {
        let default_options = [
            "--quiet",
            "--no-tags",
            "--no-auto-gc",
            "--no-recurse-submodules",
            "--no-write-fetch-head",
        ];
        let operands = ["--refmap=", "--", source, refspec];
        self.run_supervised(
            &[&["fetch"], &default_options[..], options, &operands].concat(),
            timeout,
        )
        .await
    }

    async fn capture_output(&self, args: &[&str], stdin: &[u8]) -> Result<Output> {
        tracing::debug!(?args, cwd = ?self.cwd, "git");
        let mut child = tokio::process::Command::new(&*GIT_EXECUTABLE)
            .arg("-C")
            .arg(&self.cwd)
            .args(args)
            .env_clear()
            .envs(self.build_environment())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            // A separate process group, so that Ctrl-C does not kill the git commands of the
            // snapshot it triggers.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| {
                format!(
                    "cannot run git {} in {}; install git and add it to PATH",
                    args[0],
                    self.cwd.display()
                )
            })?;
        let mut pipe = child.stdin.take().expect("stdin is piped");
        // Write errors are ignored: if git closes stdin early, its exit status reports the cause.
        let write = async move { pipe.write_all(stdin).await.ok() };
        let completion = async { tokio::join!(write, child.wait_with_output()).1 };
        let output = tokio::time::timeout(LOCAL_TIMEOUT, completion).await;
        Ok(output.with_context(|| {
            format!(
                "git {} timed out after {}s in {}",
                args[0],
                LOCAL_TIMEOUT.as_secs(),
                self.cwd.display()
            )
        })??)
    }

    fn build_environment(&self) -> BTreeMap<OsString, OsString> {
        let mut env = self.env.clone();
        let count_variable = OsString::from("GIT_CONFIG_COUNT");
        let inherited_count =
            env.get(&count_variable).and_then(|n| n.to_str()?.parse().ok()).unwrap_or(0usize);
        for (index, (key, value)) in (inherited_count..).zip(&self.config_overrides) {
            env.insert(format!("GIT_CONFIG_KEY_{index}").into(), key.into());
            env.insert(format!("GIT_CONFIG_VALUE_{index}").into(), value.into());
        }
        env.insert(
            count_variable,
            (inherited_count + self.config_overrides.len()).to_string().into(),
        );
        env
    }

    /// Reads all effective config entries, or those of the source that `options` select.
    pub async fn read_config(&self, options: &[&str]) -> Result<GitConfig> {
        Ok(GitConfig::parse(
            &self.run_for_text(&[&["config", "--list", "-z"], options].concat()).await?,
        ))
    }
}

/// Returns stdout, or an error with the exit status and stderr of `git <subcommand>`.
fn require_success(subcommand: &str, output: Output) -> Result<Vec<u8>> {
    if !output.status.success() {
        bail!("git {subcommand} failed: {} ({})", decode_output(&output.stderr), output.status);
    }
    Ok(output.stdout)
}

fn decode_output(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim_end_matches('\n').to_owned()
}
