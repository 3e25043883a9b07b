//! The dashboard's port and access token.
//!
//! The token is regenerated at each start, so an old token is invalid even if it remains in a
//! browser's history or an old tab sends it to another process on the same port.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt as _;

use anyhow::{Context as _, Result};
use fs_err as fs;

use crate::util::file_lock::FileLock;
use crate::util::fs::write_atomically;
use crate::util::state_dir::StateDir;
use crate::util::text::Digest;

pub struct DashboardAddress {
    port: u16,
    pub(super) token: DashboardToken,
}

/// The access token. Implements neither `Debug` nor `Display`, so that it cannot be logged by
/// accident.
#[derive(Clone)]
pub(super) struct DashboardToken(String);

impl DashboardToken {
    pub fn expose_secret(&self) -> &str {
        &self.0
    }

    /// Returns whether `candidate` equals the token. Compares digests, so that timing does not leak
    /// the token.
    pub fn matches_token(&self, candidate: &str) -> bool {
        Digest::from_parts([candidate]) == Digest::from_parts([&self.0])
    }
}

impl DashboardAddress {
    pub(super) fn new(port: u16) -> Result<Self> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).context("cannot generate the dashboard token")?;
        Ok(Self { port, token: DashboardToken(hex::encode(bytes)) })
    }

    /// Returns the base URL, without the token.
    pub fn format_origin(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn format_url(&self) -> String {
        format!("{}/?token={}", self.format_origin(), self.token.expose_secret())
    }

    /// Writes the port and token to `state`, for `orch ui` and Prometheus. They are valid while the
    /// returned lock is held.
    pub fn write_address_files(&self, state: &StateDir) -> Result<FileLock> {
        let directory = state.get_dashboard_directory();
        fs::create_dir_all(&directory)?;
        fs::set_permissions(&directory, Permissions::from_mode(0o700))?;
        write_atomically(&directory.join("token"), self.token.expose_secret().as_bytes())?;
        write_atomically(&directory.join("port"), self.port.to_string().as_bytes())?;
        FileLock::acquire_blocking(&directory.join("lock"))
    }

    /// Returns the address published by this checkout's running engine, if it serves a dashboard.
    pub fn load_published(state: &StateDir) -> Option<Self> {
        let directory = state.get_dashboard_directory();
        let read = |name| fs::read_to_string(directory.join(name)).ok();
        match FileLock::try_acquire(&directory.join("lock")).ok()? {
            Some(_stale_lock) => None,
            None => Some(Self {
                port: read("port")?.parse().ok()?,
                token: DashboardToken(read("token")?),
            }),
        }
    }
}
