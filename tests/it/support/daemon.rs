//! Runs `orch watch` as a background process, and provides polling helpers.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::TestEnv;

pub struct DaemonProcess {
    child: Child,
    log_path: PathBuf,
}

impl DaemonProcess {
    pub fn start(env: &TestEnv) -> Self {
        Self::start_with_command(env, &mut env.build_orch_command(&["watch"]))
    }

    /// Starts the daemon with trace logging of the scheduler and the merge queue.
    pub fn start_with_tracing(env: &TestEnv) -> Self {
        let mut command = env.build_orch_command(&["watch"]);
        Self::start_with_command(env, command.env("ORCH_LOG", "orch=trace"))
    }

    /// Returns the number of running steps once the scheduler has started all that it can.
    /// Requires [`start_with_tracing`](Self::start_with_tracing).
    #[track_caller]
    pub fn count_running_steps(&self, env: &TestEnv) -> usize {
        let read_counts = || -> Vec<usize> {
            let output = self.read_output();
            let counts =
                output.lines().filter_map(|line| line.split_once("scheduler idle step_count="));
            counts.filter_map(|(_, count)| count.parse().ok()).collect()
        };
        // The next log line may be from a pass that began before this call, so wait for two.
        let index = read_counts().len() + 1;
        wait_until("the scheduler to be idle", || {
            orch::internals::WakeupPipe::send_wakeup(&env.find_state_dir());
            read_counts().len() > index
        });
        read_counts()[index]
    }

    pub fn start_with_command(env: &TestEnv, command: &mut Command) -> Self {
        let (file, log_path) =
            tempfile::NamedTempFile::new_in(env.resolve_path("")).unwrap().keep().unwrap();
        let child = command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        let daemon = Self { child, log_path };
        daemon.wait_for_output("watching");
        daemon
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn read_output(&self) -> String {
        fs::read_to_string(&self.log_path).unwrap()
    }

    #[track_caller]
    pub fn wait_for_output(&self, expected: &str) {
        wait_until(expected, || self.read_output().contains(expected));
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends SIGTERM, waits for the process and returns its exit code.
    #[track_caller]
    pub fn stop(mut self) -> Option<i32> {
        self.send_signal(Signal::TERM);
        wait_until("the daemon to exit", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }

    /// Sends SIGKILL by dropping `self`.
    pub fn kill(self) {}
}

impl Drop for DaemonProcess {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            std::io::Write::write_all(&mut std::io::stderr(), self.read_output().as_bytes()).ok();
        }
    }
}

#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out after 60s waiting for {description}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn is_process_alive(pid: &str) -> bool {
    rustix::process::test_kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap()).is_ok()
}
