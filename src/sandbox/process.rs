//! Runs a supervised program to completion, enforcing timeouts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result};
use fs_err::File;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::output::{LineSplitter, OutputCapture};
use super::supervisor::{self, SpawnSpec};

/// Maximum time to keep reading output after the supervisor has exited.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Process {
    pub spec: SpawnSpec,
    /// The complete environment; no variables are inherited.
    pub env: BTreeMap<OsString, OsString>,
    pub timeout: Duration,
    pub log: Option<PathBuf>,
}

/// The event that must occur next, and its timeout, for a process not to be considered stalled.
#[derive(Clone, Copy, Debug)]
pub enum LivenessDeadline {
    Disabled,
    OutputWithin(Duration),
    ExitWithin(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessExit {
    Code(i32),
    TimedOut,
    /// The process missed its [`LivenessDeadline`].
    Stalled,
    /// The process was terminated because the cancellation token was triggered.
    Cancelled,
}

/// Formats a predicate whose subject is the process, such as "exited with code 1".
impl std::fmt::Display for ProcessExit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Stalled => f.write_str("stopped responding"),
            Self::Cancelled => f.write_str("was cancelled"),
        }
    }
}

#[derive(Debug)]
pub struct ProcessOutput {
    pub exit: ProcessExit,
    /// Beyond `CAPTURE_LIMIT`, only the head and the tail of stdout are kept.
    pub stdout: String,
    pub stderr: String,
    /// The error message, if the program could not be spawned.
    pub spawn_error: Option<String>,
}

impl ProcessOutput {
    pub fn is_success(&self) -> bool {
        self.exit == ProcessExit::Code(0)
    }
}

impl Process {
    pub fn new(argv: Vec<String>, cwd: &Path, timeout: Duration) -> Self {
        let spec = SpawnSpec { argv, cwd: cwd.into(), ..SpawnSpec::default() };
        Self { spec, env: BTreeMap::new(), timeout, log: None }
    }

    pub fn set_env(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.insert(name.into(), value.into());
    }

    pub async fn run(self, cancellation: &CancellationToken) -> Result<ProcessOutput> {
        self.run_streaming(cancellation, LivenessDeadline::Disabled, |_| LivenessDeadline::Disabled)
            .await
    }

    /// Like [`run`](Self::run), but calls `on_line` with each line of stdout to get the next
    /// liveness deadline. When this returns, the program and all of its descendants have exited.
    pub async fn run_streaming(
        self,
        cancellation: &CancellationToken,
        initial_deadline: LivenessDeadline,
        mut on_line: impl FnMut(&[u8]) -> LivenessDeadline,
    ) -> Result<ProcessOutput> {
        // Check before spawning: a program that is spawned and then signalled can still have side
        // effects.
        if cancellation.is_cancelled() {
            return Ok(ProcessOutput {
                exit: ProcessExit::Cancelled,
                stdout: String::new(),
                stderr: String::new(),
                spawn_error: None,
            });
        }
        tracing::debug!(argv = ?self.spec.argv, cwd = ?self.spec.cwd, "spawning");
        let log = self.log.as_ref().map(File::create).transpose()?;
        let mut stderr_capture = OutputCapture::new(log.as_ref().map(File::try_clone).transpose()?);
        let mut stdout_capture = OutputCapture::new(log);

        let (control_socket, supervisor_socket) = std::os::unix::net::UnixStream::pair()
            .context("cannot create the control socket for the process supervisor")?;
        control_socket.set_nonblocking(true)?;
        let (mut control_reader, control_writer) =
            UnixStream::from_std(control_socket)?.into_split();
        let mut child = tokio::process::Command::new(crate::util::env::get_orch_executable())
            .arg(supervisor::SUBCOMMAND)
            .env_clear()
            .envs(&self.env)
            .stdin(OwnedFd::from(supervisor_socket))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| {
                format!(
                    "cannot spawn the process supervisor {}",
                    crate::util::env::get_orch_executable().display()
                )
            })?;
        let mut control_pipe = Some(control_writer);
        let mut stdout = child.stdout.take();
        let mut stderr = child.stderr.take();
        let spec_json = serde_json::to_string(&self.spec)? + "\n";
        control_pipe
            .as_mut()
            .expect("`control_pipe` is open until termination")
            .write_all(spec_json.as_bytes())
            .await?;

        let mut deadlines = Deadlines { overall: Instant::now() + self.timeout, liveness: None };
        deadlines.update_liveness(initial_deadline);
        let mut lines = LineSplitter::default();
        let mut termination_cause = None;
        let mut status = None;
        let mut stdout_buffer = vec![0; 16 << 10];
        let mut stderr_buffer = vec![0; 4 << 10];
        let mut drain_deadline = None;
        while status.is_none() || stdout.is_some() || stderr.is_some() {
            let is_running = status.is_none() && termination_cause.is_none();
            tokio::select! {
                bytes = read_chunk(&mut stdout, &mut stdout_buffer) => {
                    stdout_capture.push(bytes);
                    lines.push(bytes, |line| deadlines.update_liveness(on_line(line)));
                }
                bytes = read_chunk(&mut stderr, &mut stderr_buffer) => stderr_capture.push(bytes),
                wait_result = child.wait(), if status.is_none() => {
                    status = Some(wait_result?);
                    drain_deadline = Some(Instant::now() + DRAIN_TIMEOUT);
                }
                () = cancellation.cancelled(), if is_running => termination_cause = Some(ProcessExit::Cancelled),
                () = sleep_until(deadlines.overall), if is_running => termination_cause = Some(ProcessExit::TimedOut),
                () = wait_for_deadline(deadlines.liveness.map(|(deadline, _)| deadline)), if is_running => {
                    termination_cause = Some(ProcessExit::Stalled);
                }
                () = wait_for_deadline(drain_deadline) => break,
            }
            if termination_cause.is_some() {
                drop(control_pipe.take());
            }
        }
        lines.flush(|line| deadlines.update_liveness(on_line(line)));

        let code = status.map_or(-1, supervisor::to_shell_exit_code);
        let exit = termination_cause.unwrap_or(ProcessExit::Code(code));
        let mut spawn_error = String::new();
        if matches!(exit, ProcessExit::Code(126 | 127)) {
            // The supervisor has exited, so this reaches the end of the stream without waiting.
            control_reader.read_to_string(&mut spawn_error).await.ok();
        }
        let spawn_error = Some(spawn_error).filter(|message| !message.is_empty());
        Ok(ProcessOutput {
            exit,
            stdout: stdout_capture.into_text(),
            stderr: stderr_capture.into_text(),
            spawn_error,
        })
    }
}

struct Deadlines {
    overall: Instant,
    liveness: Option<(Instant, LivenessDeadline)>,
}

impl Deadlines {
    fn update_liveness(&mut self, requirement: LivenessDeadline) {
        self.liveness = match (self.liveness, requirement) {
            // Further output does not extend a pending `ExitWithin` deadline.
            (pending @ Some((_, LivenessDeadline::ExitWithin(_))), _) => pending,
            (_, LivenessDeadline::Disabled) => None,
            (
                _,
                LivenessDeadline::OutputWithin(timeout) | LivenessDeadline::ExitWithin(timeout),
            ) => Some((Instant::now() + timeout, requirement)),
        };
    }
}

/// Reads the next bytes from `pipe` into `buffer`. Sets `pipe` to `None` at EOF, after which the
/// future stays pending.
async fn read_chunk<'a>(
    pipe: &mut Option<impl tokio::io::AsyncRead + Unpin>,
    buffer: &'a mut [u8],
) -> &'a [u8] {
    let Some(reader) = pipe else { return std::future::pending().await };
    let length = reader.read(buffer).await.unwrap_or(0);
    if length == 0 {
        *pipe = None;
    }
    &buffer[..length]
}

async fn wait_for_deadline(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
