//! Advisory file locks. The kernel releases them on process exit, so a killed process leaves no
//! stale lock.

use std::fs::TryLockError;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result};
use fs_err::File;

use super::blocking::run_blocking;

/// A file lock that is released on drop.
#[derive(Debug)]
pub struct FileLock(File);

impl FileLock {
    /// Acquires an exclusive lock on `path`, blocking the thread. Use only for locks that are held
    /// briefly.
    pub fn acquire_blocking(path: &Path) -> Result<Self> {
        let file = open_lock_file(path)?;
        run_blocking(|| file.lock())?;
        Ok(Self(file))
    }

    pub fn try_acquire(path: &Path) -> Result<Option<Self>> {
        let file = open_lock_file(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock {}", path.display()))
            }
        }
    }

    /// Waits for the exclusive lock on `path`, and fails after `timeout`.
    pub async fn acquire(path: &Path, timeout: Duration) -> Result<Self> {
        Self::try_acquire_with_timeout(path, timeout).await?.with_context(|| {
            let timeout = humantime::format_duration(timeout);
            format!("timed out after {timeout} waiting for the lock {}", path.display())
        })
    }

    /// Polls for an exclusive lock on `path`. Returns `None` if it is still held elsewhere after
    /// `timeout`.
    pub async fn try_acquire_with_timeout(path: &Path, timeout: Duration) -> Result<Option<Self>> {
        let deadline = tokio::time::Instant::now() + timeout;
        loop {
            let lock = Self::try_acquire(path)?;
            if lock.is_some() || tokio::time::Instant::now() >= deadline {
                return Ok(lock);
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Returns `false` once the lock file has been unlinked, after which the lock no longer
    /// provides mutual exclusion.
    pub fn is_linked(&self) -> bool {
        self.0.metadata().is_ok_and(|metadata| std::os::unix::fs::MetadataExt::nlink(&metadata) > 0)
    }

    /// Acquires a shared lock on `path`, which blocks exclusive locks but not other shared locks.
    pub fn acquire_shared(path: &Path) -> Result<Self> {
        let file = open_lock_file(path)?;
        run_blocking(|| file.lock_shared())?;
        Ok(Self(file))
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Unlock explicitly: a child process that is being spawned holds a duplicate of the file
        // descriptor.
        self.0.unlock().ok();
    }
}

fn open_lock_file(path: &Path) -> Result<File> {
    Ok(File::options().create(true).append(true).open(path)?)
}
