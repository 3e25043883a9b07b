//! The directories that replace the user's for sandboxed programs: a cache for each toolchain, and
//! a home directory for tools that write dotfiles.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use fs_err as fs;

use super::disk_usage::force_remove_all;
use super::environment::get_cargo_home;
use crate::util::env::get_home_directory;
use crate::util::fs::remove_path;

pub const HOME_VAR: &str = "HOME";
const CARGO_HOME_VAR: &str = "CARGO_HOME";
/// npm warns about this variable on every run, so it is set only for projects that use pnpm.
pub const PNPM_STORE_VAR: &str = "npm_config_store_dir";

/// Cargo config files, which are in the same directory as its cache.
const CARGO_CONFIG_FILES: [&str; 2] = ["config.toml", "config"];

/// The environment variable and directory name of each remaining cache.
const CACHE_DIRECTORIES: [(&str, &str); 8] = [
    ("XDG_CACHE_HOME", "cache"),
    ("XDG_STATE_HOME", "state"),
    ("npm_config_cache", "npm"),
    (PNPM_STORE_VAR, "pnpm"),
    ("PNPM_HOME", "pnpm-home"),
    ("YARN_GLOBAL_FOLDER", "yarn"),
    ("GOPATH", "go"),
    ("GRADLE_USER_HOME", "gradle"),
];

/// Lists the environment variables that [`SandboxDirectories`] overrides.
pub fn list_variable_names() -> Vec<String> {
    CACHE_DIRECTORIES
        .iter()
        .map(|(variable, _)| *variable)
        .chain([HOME_VAR, CARGO_HOME_VAR])
        .map(str::to_owned)
        .collect()
}

/// The cache and home directories of one workspace.
pub struct SandboxDirectories {
    pub caches: PathBuf,
    pub home: PathBuf,
    pub cargo: PathBuf,
}

impl SandboxDirectories {
    /// Creates the directories and returns each with its environment variable. The sandbox must
    /// make them writable but not their parents: orch writes in them, so no program may replace one
    /// with a symlink.
    pub fn create_directories(&self) -> io::Result<Vec<(&'static str, PathBuf)>> {
        let caches = CACHE_DIRECTORIES
            .into_iter()
            .map(|(variable, name)| (variable, self.caches.join(name)));
        let directories: Vec<_> = caches
            .chain([(HOME_VAR, self.home.clone()), (CARGO_HOME_VAR, self.cargo.clone())])
            .collect();
        for (_, directory) in &directories {
            if !directory.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                // `remove_file` does not remove a directory, which a concurrent run may have
                // created.
                fs::remove_file(directory).ok();
                fs::create_dir_all(directory)?;
            }
        }
        for user_path in CARGO_CONFIG_FILES.map(|name| get_cargo_home().join(name)) {
            if user_path.exists() {
                create_symlink(&user_path, &self.cargo)?;
            }
        }
        remove_dangling_symlinks(&self.cargo, &get_cargo_home())?;
        mirror_home_directory(&self.home)?;
        Ok(directories)
    }

    /// Removes the files that programs wrote to the config locations of tools.
    pub fn remove_tool_config(&self) -> io::Result<()> {
        let cargo = CARGO_CONFIG_FILES.map(|name| self.cargo.join(name));
        cargo.iter().chain([&self.home]).try_for_each(|path| force_remove_all(path))
    }

    /// Returns whether a program has written to a config location.
    pub fn has_tool_config(&self) -> bool {
        let is_private = |path: &Path, user_path: &Path| {
            path.symlink_metadata().is_ok() && find_mirrored_target(user_path, path).is_none()
        };
        list_entries(&self.home).any(|path| is_private(&path, &get_home_directory()))
            || CARGO_CONFIG_FILES
                .iter()
                .any(|name| is_private(&self.cargo.join(name), &get_cargo_home()))
    }
}

/// Symlinks each entry of the user's home into `sandbox_home`. The sandbox applies permissions to
/// the symlink target, so existing entries keep their restrictions and only new entries are
/// private.
fn mirror_home_directory(sandbox_home: &Path) -> io::Result<()> {
    remove_dangling_symlinks(sandbox_home, &get_home_directory())?;
    list_entries(&get_home_directory())
        .filter(|path| path.exists())
        .try_for_each(|path| create_symlink(&path, sandbox_home))
}

/// Removes the symlinks in `directory` whose targets no longer exist in `user_path`.
fn remove_dangling_symlinks(directory: &Path, user_path: &Path) -> io::Result<()> {
    let is_dangling = |link_path: &PathBuf| {
        find_mirrored_target(user_path, link_path).is_some_and(|target| !target.exists())
    };
    list_entries(directory).filter(is_dangling).try_for_each(|link_path| remove_path(&link_path))
}

/// Returns the target of `path` if it is a symlink to the entry of the same name in `directory`.
fn find_mirrored_target(directory: &Path, path: &Path) -> Option<PathBuf> {
    let expected_target = directory.join(path.file_name()?);
    fs::read_link(path).ok().filter(|target| *target == expected_target)
}

fn list_entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Creates a symlink to `target` in `directory`, with the same file name.
fn create_symlink(target: &Path, directory: &Path) -> io::Result<()> {
    let link = directory.join(target.file_name().unwrap_or_default());
    match fs::read_link(&link) {
        Ok(current_target) if current_target == target => return Ok(()),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        _ => force_remove_all(&link)?,
    }
    // Ignore errors: a concurrent run may have created the symlink.
    fs::os::unix::fs::symlink(target, link).ok();
    Ok(())
}
