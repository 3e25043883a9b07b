//! A per-run client config directory, which isolates a run from the settings and hooks of the user
//! and of earlier runs.

use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use fs_err as fs;

use super::login;
use crate::engine::workspace::Workspace;
use crate::sandbox::Process;
use crate::util::fs::remove_path;
use crate::util::text::Digest;

/// The directory is removed on drop, since it may contain credentials.
pub struct ClientConfigDir(PathBuf);

impl ClientConfigDir {
    /// Creates an empty directory, makes it writable for `process`, and sets `variable` to its
    /// path.
    pub fn create(workspace: &Workspace, variable: &str, process: &mut Process) -> Result<Self> {
        // The name derives from the slot, so the slot's next run removes files left by a killed
        // orch.
        let slot_digest =
            Digest::from_parts([workspace.slot.directory.as_os_str().as_encoded_bytes()]);
        let path = workspace.get_client_config_root().join(slot_digest.as_short_hex());
        remove_path(&path)
            .and_then(|()| std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&path))
            .with_context(|| {
                format!("cannot create the client config directory {}", path.display())
            })?;
        process.set_env(variable, &path);
        login::grant_write_access([path.clone()], process);
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn write_file(&self, name: &str, content: &impl ToString) -> Result<()> {
        let file = self.0.join(name);
        fs::create_dir_all(file.parent().unwrap_or(&self.0))?;
        Ok(fs::write(file, content.to_string())?)
    }
}

impl Drop for ClientConfigDir {
    fn drop(&mut self) {
        remove_path(&self.0).ok();
    }
}
