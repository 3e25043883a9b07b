//! File system helpers. Writes are atomic and durable unless stated otherwise: after a crash or a
//! power loss, a path has either its old content or its new content.

use std::io::{self, Write as _};
use std::path::Path;

use anyhow::Result;
use fs_err::{self as fs, File};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;
use walkdir::WalkDir;

/// Prefix of temporary files. `git prune` and orch's maintenance remove stale files with this
/// prefix from `objects/`.
const TEMP_PREFIX: &str = "tmp_";

/// Atomically replaces the content of `path` with `bytes`. The new file has mode 0600.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace_file_atomically(path, |file| file.write_all(bytes))
}

/// Atomically replaces `path` with a temporary file whose content `write` produces.
pub fn replace_file_atomically<E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&mut File) -> Result<(), E>,
) -> Result<(), E> {
    let directory = get_parent_directory(path);
    let (file, mut temp_path) = NamedTempFile::with_prefix_in(TEMP_PREFIX, directory)?.into_parts();
    // Report the destination `path` in I/O errors, instead of the random temporary path.
    let mut file = File::from_parts(file, path);
    write(&mut file)?;
    file.sync_all()?;
    fs::rename(&temp_path, path)?;
    temp_path.disable_cleanup(true);
    Ok(sync_path(directory)?)
}

/// Atomically creates the directory `path` with the content that `populate` writes. Returns `false`
/// if `path` already exists or a concurrent process creates it first.
pub fn create_directory_atomically(
    path: &Path,
    populate: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<bool> {
    if path.exists() {
        return Ok(false);
    }
    let parent = get_parent_directory(path);
    create_directories(parent)?;
    let temp_directory = tempfile::tempdir_in(parent)?;
    populate(temp_directory.path())?;
    for entry in WalkDir::new(temp_directory.path()) {
        let entry = entry?;
        if !entry.path_is_symlink() {
            sync_path(entry.path())?;
        }
    }
    match fs::rename(temp_directory.path(), path) {
        Ok(()) => sync_path(parent).map(|()| true),
        Err(_) if path.exists() => Ok(false),
        Err(error) => Err(error),
    }
}

/// Creates `path` and its missing ancestors, and syncs each new directory entry.
pub fn create_directories(path: &Path) -> io::Result<()> {
    let missing_directories: Vec<&Path> =
        path.ancestors().take_while(|path| !path.exists()).collect();
    fs::create_dir_all(path)?;
    missing_directories
        .into_iter()
        .try_for_each(|directory| sync_path(get_parent_directory(directory)))
}

/// Calls `fsync` on the file or directory at `path`.
pub fn sync_path(path: &Path) -> io::Result<()> {
    match File::open(path)?.sync_all() {
        // Some network and virtual machine file systems do not implement `fsync` for directories.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput && path.is_dir() => Ok(()),
        result => result,
    }
}

fn get_parent_directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes a script with mode 0755. The write is neither atomic nor durable.
pub fn write_executable(path: &Path, content: &str) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt as _;
    fs::write(path, content)?;
    fs::set_permissions(path, std::fs::Permissions::from_mode(0o755))
}

/// Removes the file, symlink or directory at `path`, if it exists. Never follows symlinks.
pub fn remove_path(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// Writes `value` to `path` as JSON, atomically.
pub fn save_json(path: &Path, value: &impl Serialize) -> Result<()> {
    Ok(write_atomically(path, &serde_json::to_vec(value)?)?)
}

/// Reads a value written by [`save_json`]. Returns `None` if the file is missing or invalid.
pub fn load_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// Like [`load_json`], for a file that is not a cache. Removes a corrupt file and logs a warning
/// that ends with `hint`.
pub fn load_json_or_warn<T: DeserializeOwned>(path: &Path, hint: &str) -> Option<T> {
    let parsed = serde_json::from_slice(&fs::read(path).ok()?);
    if let Err(error) = &parsed {
        tracing::warn!("removing the corrupt file {} ({error}); {hint}", path.display());
        fs::remove_file(path).ok();
    }
    parsed.ok()
}
