//! A Unix socket for requests from a run's sandbox. Each connection carries one request and one
//! response.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use crate::util::text::HintedError;

/// Read and write timeout. Requests are handled sequentially, so a stalled peer would block all
/// others.
const IO_TIMEOUT: Duration = Duration::from_secs(10);

pub struct RequestSocket {
    listener: UnixListener,
    path: PathBuf,
    max_bytes: u64,
}

/// A connection whose request has been read and that awaits a response.
pub struct PendingConnection(UnixStream);

impl RequestSocket {
    pub fn bind(path: PathBuf, max_bytes: u64) -> Result<Self> {
        crate::util::fs::remove_path(&path)?;
        let listener = UnixListener::bind(&path).map_err(|error| {
            HintedError::new(
                format!("cannot bind the Unix socket {}: {error}", path.display()),
                "try a shorter TMPDIR",
            )
        })?;
        Ok(Self { listener, path, max_bytes })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Waits for the next request, truncated to `max_bytes`.
    pub async fn accept_request(&self) -> (Vec<u8>, PendingConnection) {
        loop {
            match self.try_accept_request().await {
                Ok(request) => return request,
                Err(error) => tracing::debug!(
                    "cannot receive a request on {}: {error:#}",
                    self.path.display()
                ),
            }
            // Avoid a busy loop: `accept` fails immediately while file descriptors are exhausted.
            sleep(Duration::from_millis(10)).await;
        }
    }

    async fn try_accept_request(&self) -> Result<(Vec<u8>, PendingConnection)> {
        let (mut stream, _) = self.listener.accept().await?;
        let mut message = Vec::with_capacity(4 << 10);
        timeout(IO_TIMEOUT, (&mut stream).take(self.max_bytes).read_to_end(&mut message)).await??;
        Ok((message, PendingConnection(stream)))
    }
}

impl PendingConnection {
    pub async fn send_response(mut self, response: &[u8]) -> Result<()> {
        Ok(timeout(IO_TIMEOUT, self.0.write_all(response)).await??)
    }
}
