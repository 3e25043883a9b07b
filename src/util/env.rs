//! The environment of the orch process.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Returns the path of the running executable. Cached, because `current_exe` changes when an
/// upgrade replaces the file.
pub fn get_orch_executable() -> &'static Path {
    static PATH: LazyLock<PathBuf> =
        LazyLock::new(|| std::env::current_exe().unwrap_or_else(|_| "orch".into()));
    &PATH
}

/// Returns the environment variable `name`, or `None` if it is unset or empty.
pub fn get_env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn get_home_directory() -> PathBuf {
    std::env::home_dir().unwrap_or_else(|| "/".into())
}

/// Returns the absolute path in the environment variable `name`, falling back to `default` relative
/// to the home directory.
pub fn resolve_env_directory(name: &str, default: &str) -> PathBuf {
    let configured_path = get_env_var(name).map(PathBuf::from).filter(|path| path.is_absolute());
    configured_path.unwrap_or_else(|| get_home_directory().join(default))
}
