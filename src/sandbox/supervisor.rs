//! The supervisor process, which spawns a program for orch and kills its process tree.
//!
//! Its stdin is the control socket. The first line is the [`SpawnSpec`] as JSON, and EOF requests
//! termination, whether orch closed the socket or was killed. If the program cannot be spawned, the
//! supervisor writes the error to the socket.
//!
//! The supervisor is a subreaper: orphaned descendants are reparented to it, so it finds them by
//! parent pid even if they started a new session. It signals no other process.

use std::ffi::OsString;
use std::io::{self, Write as _};
use std::os::fd::{AsFd as _, AsRawFd as _, BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use fs_err::File;
use nix::poll::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};

use super::Sandbox;
use crate::util::file_lock::FileLock;

pub const SUBCOMMAND: &str = "supervise";

/// Time that a program has to exit after each signal, before the next one is sent.
const GRACE_PERIOD: Duration = Duration::from_millis(1500);
/// Interval for reaping orphans. Until it is reaped, a zombie appears alive to processes that poll
/// its pid.
const REAP_INTERVAL_MS: u16 = 20;

#[derive(Default, Serialize, Deserialize)]
pub struct SpawnSpec {
    pub argv: Vec<String>,
    /// The working directory. The supervisor calls `chdir` itself, so that orch can spawn it
    /// without an expensive `fork`.
    pub cwd: OsString,
    pub stdin: Option<PathBuf>,
    /// Redirects stderr to stdout, which preserves their relative order.
    pub merge_output: bool,
    /// Sends SIGINT before SIGTERM, for a program that reports its cost on SIGINT.
    pub interrupt_first: bool,
    /// Waits up to `GRACE_PERIOD` for the program and its child processes to exit before sending
    /// any signal.
    #[serde(rename = "may_finish")]
    pub wait_before_signal: bool,
    pub secret: Option<PipedSecret>,
    pub sandbox: Option<Sandbox>,
    /// A file on which to hold a shared lock until every process in the tree has exited.
    #[serde(rename = "hold")]
    pub shared_lock: Option<PathBuf>,
}

/// A secret passed to the program through a pipe instead of the environment, so that its children
/// do not inherit it.
#[derive(Serialize, Deserialize)]
pub struct PipedSecret {
    /// The environment variable that receives the pipe's file descriptor number.
    pub descriptor_variable: String,
    pub value: String,
}

/// Runs the program described by the [`SpawnSpec`] on stdin and returns its shell-style exit code.
pub fn run_supervisor() -> Result<i32> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let spec: SpawnSpec =
        serde_json::from_str(&line).context("cannot parse the spawn specification on stdin")?;
    std::env::set_current_dir(&spec.cwd).with_context(|| {
        format!("cannot change to the working directory {}", spec.cwd.display())
    })?;
    let _shared_lock = spec.shared_lock.as_deref().map(FileLock::acquire_shared).transpose()?;
    // Detach from the controlling terminal, so that the program cannot prompt and only orch
    // receives Ctrl-C.
    rustix::process::setsid()?;
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;

    let spawn_result = match spec.sandbox {
        // Landlock restricts the calling thread, so spawn from a separate thread and keep this one
        // unrestricted for cleanup.
        Some(_) => std::thread::scope(|scope| scope.spawn(|| spawn_program(&spec)).join())
            .expect("the spawning thread does not panic"),
        None => spawn_program(&spec),
    };
    let program = match spawn_result? {
        SpawnOutcome::Spawned(program) => program,
        SpawnOutcome::Failed(error) => {
            let message = format!("cannot run `{}`: {error}", spec.argv[0]);
            writeln!(io::stderr(), "{message}")?;
            // The program cannot write to this socket, so it cannot forge a spawn error.
            rustix::io::write(io::stdin(), message.as_bytes()).ok();
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
        }
    };

    let child = ChildProcess::new(program);
    let code = child.wait(Some(io::stdin().as_fd()), Duration::MAX);
    let code = code.unwrap_or_else(|| child.terminate(&spec));
    if spec.wait_before_signal && code != 0 {
        wait_for_process_group(program);
    }
    kill_descendants(program);
    Ok(code)
}

/// The result of spawning the program, once its stdio and sandbox are set up.
enum SpawnOutcome {
    Spawned(Pid),
    Failed(io::Error),
}

fn spawn_program(spec: &SpawnSpec) -> Result<SpawnOutcome> {
    let (program, args) = spec.argv.split_first().context("no program to run: `argv` is empty")?;
    let mut command = Command::new(program);
    command.args(args).process_group(0).stdin(Stdio::null());
    if let Some(path) = &spec.stdin {
        command.stdin(File::open(path)?.into_file());
    }
    if spec.merge_output {
        command.stderr(io::stdout().as_fd().try_clone_to_owned()?);
    }
    let mut secret_reader = None;
    if let Some(secret) = &spec.secret {
        let (reader, writer) = rustix::pipe::pipe()?;
        std::fs::File::from(writer).write_all(secret.value.as_bytes())?;
        command.env(&secret.descriptor_variable, reader.as_raw_fd().to_string());
        secret_reader = Some(reader);
    }
    if let Some(sandbox) = &spec.sandbox {
        sandbox.restrict_current_thread()?;
    }
    let child = command.spawn();
    drop(secret_reader);
    Ok(child
        .map_or_else(SpawnOutcome::Failed, |child| SpawnOutcome::Spawned(Pid::from_child(&child))))
}

/// The running program. It is polled instead of waited for on a thread, which would dominate the
/// supervisor's overhead.
struct ChildProcess {
    pid: Pid,
    /// Becomes readable when the process exits. `None` on systems without `pidfd_open`.
    pidfd: Option<OwnedFd>,
}

impl ChildProcess {
    fn new(pid: Pid) -> Self {
        let pidfd = cfg_select! {
            target_os = "linux" => rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()).ok(),
            _ => None,
        };
        Self { pid, pidfd }
    }

    /// Waits for the process and returns its exit code, or `None` if `control_pipe` closes or
    /// `timeout` elapses first. Also reaps orphans.
    fn wait(&self, control_pipe: Option<BorrowedFd<'_>>, timeout: Duration) -> Option<i32> {
        let poll_fds = control_pipe.into_iter().chain(self.pidfd.as_ref().map(OwnedFd::as_fd));
        let mut poll_fds: Vec<_> = poll_fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let start_time = Instant::now();
        loop {
            poll(&mut poll_fds, REAP_INTERVAL_MS).ok();
            while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
                if pid == self.pid {
                    return Some(to_shell_exit_code(ExitStatus::from_raw(status.as_raw())));
                }
            }
            let is_pipe_closed = control_pipe.is_some() && poll_fds[0].any() != Some(false);
            if is_pipe_closed || start_time.elapsed() >= timeout {
                return None;
            }
        }
    }

    fn terminate(&self, spec: &SpawnSpec) -> i32 {
        let exit_code = spec.wait_before_signal.then(|| self.wait(None, GRACE_PERIOD)).flatten();
        let signals = [Signal::INT, Signal::TERM, Signal::KILL];
        let send_signals = || {
            signals.into_iter().skip(usize::from(!spec.interrupt_first)).find_map(|signal| {
                rustix::process::kill_process_group(self.pid, signal).ok();
                rustix::process::kill_process(self.pid, signal).ok();
                self.wait(None, GRACE_PERIOD)
            })
        };
        exit_code.or_else(send_signals).unwrap_or(128 + Signal::KILL.as_raw())
    }
}

/// Waits up to `GRACE_PERIOD` for the remaining processes in the process group of `program` to
/// exit.
fn wait_for_process_group(program: Pid) {
    let deadline = Instant::now() + GRACE_PERIOD;
    while rustix::process::test_kill_process_group(program).is_ok() && Instant::now() < deadline {
        rustix::process::wait(WaitOptions::NOHANG).ok();
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Kills child processes until none remain. The children of each killed process are reparented to
/// this subreaper and killed in the next iteration.
fn kill_descendants(program: Pid) {
    if cfg!(not(target_os = "linux")) {
        rustix::process::kill_process_group(program, Signal::KILL).ok();
    }
    while let Ok(reaped) = rustix::process::wait(WaitOptions::NOHANG) {
        if reaped.is_none() {
            let killed = list_child_pids()
                .filter(|&pid| rustix::process::kill_process(pid, Signal::KILL).is_ok());
            if killed.count() == 0 {
                return;
            }
            rustix::process::wait(WaitOptions::empty()).ok();
        }
    }
}

fn list_child_pids() -> impl Iterator<Item = Pid> {
    let supervisor_pid = std::process::id().to_string();
    fs_err::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs_err::read(entry.path().join("stat")).ok()?;
        // The format is `pid (name) state ppid …`, and `name` may contain any character, including
        // `)`.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let parent = str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?;
        (parent == supervisor_pid).then_some(pid)
    })
}

pub(super) fn to_shell_exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}
