//! A named pipe that wakes the engine. A write carries no data and only triggers a new poll, so a
//! lost wakeup causes a delay but no incorrect state.

use std::io::Write as _;
use std::path::Path;

use anyhow::{Context as _, Result};
use fs_err::File;
use rustix::fs::{Mode, OFlags};
use tokio::io::AsyncReadExt as _;
use tokio::net::unix::pipe;

const PIPE_FILE_NAME: &str = "wake";

pub struct WakeupPipe(pipe::Receiver);

impl WakeupPipe {
    pub fn listen(directory: &Path) -> Result<Self> {
        let path = directory.join(PIPE_FILE_NAME);
        if !path.exists() {
            nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU)
                .with_context(|| format!("cannot create the named pipe {}", path.display()))?;
        }
        // Open for writing too; otherwise reads would return EOF whenever no writer is connected.
        let pipe = File::options().read(true).write(true).open(&path)?;
        pipe::Receiver::from_file(pipe.into_file())
            .map(Self)
            .with_context(|| format!("cannot listen on the named pipe {}", path.display()))
    }

    pub async fn wait_for_wakeup(&mut self) {
        // Drain the pending wakeups in one read, since they are equivalent.
        let _bytes_read = self.0.read(&mut [0; 256]).await;
    }

    pub fn send_wakeup(directory: &Path) {
        if let Some(mut pipe) = open_writer(directory) {
            // Ignore the error: a full pipe already has wakeups pending.
            pipe.write_all(b"\n").ok();
        }
    }

    /// Returns whether an engine has the pipe in `directory` open for reading.
    pub fn has_listener(directory: &Path) -> bool {
        open_writer(directory).is_some()
    }
}

/// Opens the pipe in `directory` for non-blocking writes. Returns `None` if it has no reader.
fn open_writer(directory: &Path) -> Option<std::fs::File> {
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(directory.join(PIPE_FILE_NAME), flags, Mode::empty())
        .ok()
        .map(std::fs::File::from)
}
