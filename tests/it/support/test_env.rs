//! An isolated test environment: a temporary home directory and checkout, independent of the host
//! user's configuration.

use std::fs;
use std::io::Write as _;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::{assert_contains, wait_until};

/// The only programs on orch's `PATH`, so that it can never find a real agent client.
const ALLOWED_PROGRAMS: &str = "git sh bash cat cp mv rm ln ls mkdir mkfifo mktemp chmod touch grep sed cut sort head tail \
                     tr wc env sleep seq yes setsid nohup date dirname basename uname find true false";

const COMMAND_TIMEOUT: Duration = Duration::from_mins(5);

static ALLOWED_PROGRAM_PATHS: LazyLock<Vec<PathBuf>> =
    LazyLock::new(|| ALLOWED_PROGRAMS.split_whitespace().flat_map(which::which).collect());

pub struct TestEnv {
    root: PathBuf,
    _directory: TempDir,
}

impl TestEnv {
    pub fn new() -> Self {
        Self::with_init_options(&[])
    }

    /// Creates the environment, passing `options` to `git init`.
    pub fn with_init_options(options: &[&str]) -> Self {
        let directory = tempfile::Builder::new().prefix("orch-test-").tempdir().unwrap();
        let env = Self { root: directory.path().canonicalize().unwrap(), _directory: directory };
        for name in ["home", "repo", "notes", "tmp", "bin"] {
            fs::create_dir(env.resolve_path(name)).unwrap();
        }
        for tool in &*ALLOWED_PROGRAM_PATHS {
            std::os::unix::fs::symlink(
                tool,
                env.resolve_path("bin").join(tool.file_name().unwrap()),
            )
            .unwrap();
        }
        let config =
            "[user]\nname = Tester\nemail = tester@example.com\n[init]\ndefaultBranch = main\n";
        fs::write(env.resolve_path("home/.gitconfig"), config).unwrap();
        env.run_git(&[&["init", "--quiet"], options].concat());
        env
    }

    pub fn add_remote(&self) {
        self.run_git(&["clone", "--quiet", "--bare", ".", "../origin.git"]);
        self.run_git(&["remote", "add", "origin", "../origin.git"]);
        self.run_git(&["push", "--quiet", "--set-upstream", "origin", "HEAD"]);
    }

    /// Installs `script` as the hook `name` in the remote repository.
    pub fn install_remote_hook(&self, name: &str, script: &str) {
        let text =
            format!("#!/bin/sh\nNOTES='{}'\n{script}\n", self.resolve_path("notes").display());
        orch::internals::write_executable(&self.resolve_path("origin.git/hooks").join(name), &text)
            .unwrap();
    }

    /// Builds an orch command that runs as the worker `name`, with its own checkout and state
    /// directory.
    pub fn build_worker_command(&self, name: &str, args: &[&str]) -> Command {
        if !self.resolve_path(name).exists() {
            self.run_git(&["clone", "--quiet", "../origin.git", &format!("../{name}")]);
        }
        let mut command = self.build_orch_command(args);
        command
            .current_dir(self.resolve_path(name))
            .env("ORCH_WORKER", name)
            .env("XDG_STATE_HOME", self.resolve_path(&format!("{name}-state")));
        command
    }

    pub fn resolve_path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Returns the path of orch's state directory for the checkout.
    pub fn find_state_dir(&self) -> PathBuf {
        // The lock files of check resources are in the same directory.
        let entries = fs::read_dir(self.resolve_path("home/.local/state/orch")).unwrap();
        entries.map(|entry| entry.unwrap().path()).find(|path| path.is_dir()).unwrap()
    }

    pub fn build_command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.resolve_path("repo")).env_clear().stdin(Stdio::null());
        command.env("PATH", self.resolve_path("bin"));
        command.env("HOME", self.resolve_path("home")).env("TMPDIR", self.resolve_path("tmp"));
        command.env("GIT_CONFIG_NOSYSTEM", "1").env("TZ", "UTC");
        // Prevent tests from downloading the embedding model unless they unset this variable.
        command.env("HF_HUB_OFFLINE", "1");
        command
    }

    pub fn build_orch_command(&self, args: &[&str]) -> Command {
        // `ORCH_TEST_BINARY` lets long-running tests use a faster release build.
        let binary =
            std::env::var_os("ORCH_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_orch").into());
        let mut command = self.build_command(binary);
        command.args(args);
        command
    }

    pub fn run_orch(&self, args: &[&str]) -> CommandOutput {
        CommandOutput::from_command(&mut self.build_orch_command(args))
    }

    #[track_caller]
    pub fn run_git(&self, args: &[&str]) -> String {
        CommandOutput::from_command(self.build_command("git").args(args))
            .assert_exit_code(0)
            .stdout
            .trim_end()
            .to_owned()
    }

    /// Runs git with `args` in the remote repository and returns its stdout.
    #[track_caller]
    pub fn run_remote_git(&self, args: &[&str]) -> String {
        self.run_git(&[&["-C", "../origin.git"], args].concat())
    }

    /// Runs `script` with `sh -e` in the checkout and returns its stdout.
    #[track_caller]
    pub fn run_shell(&self, script: &str) -> String {
        CommandOutput::from_command(self.build_command("sh").args(["-ec", script]))
            .assert_exit_code(0)
            .stdout
    }

    pub fn write_file(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.resolve_path("repo").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    #[track_caller]
    pub fn read_file(&self, path: &str) -> String {
        fs::read_to_string(self.resolve_path("repo").join(path)).unwrap()
    }

    #[track_caller]
    pub fn commit_all(&self) {
        self.run_shell("git add -A; git commit --quiet --allow-empty -m 'A change by a person'");
    }

    /// Commits all changes and pushes them, rebasing onto any commits that orch has landed
    /// concurrently.
    #[track_caller]
    pub fn commit_and_push(&self) {
        self.commit_all();
        if self.resolve_path("origin.git").exists() {
            self.run_shell(
                "for try in 1 2 3 4 5; do git push -q && exit; git pull -q --rebase; done; exit 1",
            );
        }
    }

    pub fn resolve_trunk(&self) -> String {
        self.run_remote_git(&["rev-parse", "HEAD"])
    }

    pub fn read_trunk_file(&self, path: &str) -> Option<String> {
        let output = CommandOutput::from_command(self.build_command("git").args([
            "-C",
            "../origin.git",
            "show",
            &format!("HEAD:{path}"),
        ]));
        (output.exit_code == Some(0)).then_some(output.stdout)
    }

    /// Returns `"<topic> <milestone>"` for each commit that orch has landed, oldest first.
    pub fn list_landed_milestones(&self) -> Vec<String> {
        let format =
            "--format=%(trailers:key=Orch-Topic,key=Orch-Milestone,valueonly,separator=%x20)";
        let log = self.run_remote_git(&["log", "--reverse", format]);
        log.lines().filter(|line| !line.is_empty()).map(str::to_owned).collect()
    }

    /// Returns the entry for the topic `id` in `orch status --json`, or `null` if there is none.
    #[track_caller]
    pub fn query_status(&self, id: &str) -> Value {
        let status = self.run_orch(&["status", "--json"]).assert_exit_code(0).parse_json();
        let topic = status["topics"].as_array().unwrap().iter().find(|topic| topic["id"] == id);
        topic.cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn assert_state(&self, id: &str, state: &str, reason: &str) {
        let status = self.query_status(id);
        assert_eq!(
            status["state"],
            state,
            "unexpected state of topic `{id}`; status: {status:#}\n{}",
            self.run_orch(&["log", id]).stdout
        );
        assert_contains(status["reason"].as_str().unwrap(), reason);
    }

    #[track_caller]
    pub fn wait_for_state(&self, id: &str, state: &str) {
        wait_until(&format!("`{id}` to be {state}"), || self.query_status(id)["state"] == state);
    }

    /// Returns the events of type `kind` in the journal of the topic `id`.
    pub fn read_events(&self, id: &str, kind: &str) -> Vec<Value> {
        let log = self.run_orch(&["log", id, "--json"]).assert_exit_code(0).parse_json();
        log["events"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["event"] == kind)
            .cloned()
            .collect()
    }

    /// Runs git with `args` in orch's private clone and returns its stdout.
    #[track_caller]
    pub fn run_clone_git(&self, args: &[&str]) -> String {
        self.run_git(
            &[&["-C", self.find_state_dir().join("clone.git").to_str().unwrap()], args].concat(),
        )
    }
}

#[derive(Debug)]
pub struct CommandOutput {
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    #[track_caller]
    pub fn from_command(command: &mut Command) -> Self {
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self::wait_with_timeout(child, command)
    }

    #[track_caller]
    pub fn from_command_with_stdin(command: &mut Command, stdin: impl AsRef<[u8]>) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        let input = stdin.as_ref().to_owned();
        // The write blocks if the child does not read, so it must not delay the timeout.
        std::thread::spawn(move || pipe.write_all(&input).ok());
        Self::wait_with_timeout(child, command)
    }

    /// Collects the output of `child`, which `command` has spawned. Kills it and panics if it has
    /// not exited and closed its pipes within [`COMMAND_TIMEOUT`].
    #[track_caller]
    pub fn wait_with_timeout(child: Child, command: &Command) -> Self {
        let pid = Pid::from_child(&child);
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || sender.send(child.wait_with_output().unwrap()).ok());
        if let Ok(output) = receiver.recv_timeout(COMMAND_TIMEOUT) {
            return output.into();
        }
        kill_process(pid, Signal::KILL).ok();
        let partial_output = receiver.recv_timeout(Duration::from_secs(5)).map(Self::from);
        panic!("timed out after {COMMAND_TIMEOUT:?} waiting for {command:?}: {partial_output:?}");
    }

    #[track_caller]
    pub fn assert_exit_code(self, expected: i32) -> Self {
        assert_eq!(
            self.exit_code,
            Some(expected),
            "unexpected exit code; output:\n{}",
            self.to_combined_text()
        );
        self
    }

    #[track_caller]
    pub fn assert_stdout_contains(self, expected: &str) -> Self {
        assert!(
            self.stdout.contains(expected),
            "expected `{expected}` in stdout:\n{}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn assert_stderr_contains(self, expected: &str) -> Self {
        assert!(
            self.stderr.contains(expected),
            "expected `{expected}` in stderr:\n{}\nstdout:\n{}",
            self.stderr,
            self.stdout
        );
        self
    }

    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| {
            panic!("cannot parse stdout as JSON: {error}; output:\n{}", self.to_combined_text())
        })
    }

    pub fn to_combined_text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

impl From<std::process::Output> for CommandOutput {
    fn from(output: std::process::Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(String::from_utf8_lossy_owned);
        Self { exit_code: output.status.code(), stdout, stderr }
    }
}
