//! Detects corrupt files in orch's clone.

use std::io::{self, Read as _};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Result, bail};
use fs_err::{self as fs, File};
use walkdir::WalkDir;

use crate::git::{CommitId, ObjectStore};
use crate::util::fs::write_atomically;
use crate::util::text::HintedError;

/// Exists from the detection of corruption until the end of its repair. Its content is unused.
const REPAIR_MARKER: &str = "repair-pending";

pub const REPAIR_HINT: &str = "run `orch status` to repair it, or wait for `orch watch` to do so";

/// Contains the boot id at the last scan of all objects. A power loss changes the boot id.
const SCAN_MARKER: &str = "scanned-boot-id";

/// The git directory of the clone that this process uses.
static CLONE_DIRECTORY: OnceLock<PathBuf> = OnceLock::new();

/// Fails with the remedy if a command that ended with `error` used a corrupt clone.
pub fn diagnose_command_error(error: &anyhow::Error) -> Result<()> {
    let message = format!("{error:#}");
    let git_dir = CLONE_DIRECTORY.get().filter(|_| !message.contains(REPAIR_HINT));
    let Some(Ok(store)) = git_dir.map(|git_dir| ObjectStore::open(git_dir)) else { return Ok(()) };
    store.require_no_corruption(&message)
}

impl ObjectStore {
    /// Returns whether the clone needs a repair. Objects are scanned only once per boot, so the
    /// usual cost is independent of their count.
    pub fn detect_corruption(&self) -> Result<bool> {
        CLONE_DIRECTORY.get_or_init(|| self.git_dir().to_owned());
        let scan_marker = self.git_dir().join(SCAN_MARKER);
        let boot_id = read_boot_id();
        if fs::read_to_string(&scan_marker).ok().as_ref() != Some(&boot_id) {
            if !(self.find_corrupt_files().is_empty() && self.find_corrupt_pack_files().is_empty())
            {
                self.request_repair()?;
            }
            // If this write is lost or fails, the next command only repeats the scan.
            fs::write(scan_marker, boot_id).ok();
        }
        Ok(self.get_repair_marker_path().exists() || !self.find_corrupt_metadata().is_empty())
    }

    /// Finds unparsable refs, and object and metadata files that are empty or zeroed. It opens every
    /// object file.
    pub fn find_corrupt_files(&self) -> Vec<PathBuf> {
        let objects = list_files(&self.git_dir().join("objects"))
            .filter(|path| is_object_data(path) && is_empty_or_zeroed(path));
        objects.chain(self.find_corrupt_metadata()).collect()
    }

    fn find_corrupt_metadata(&self) -> Vec<PathBuf> {
        let git_dir = self.git_dir();
        let metadata = ["HEAD", "config", "packed-refs", "shallow"].map(|name| git_dir.join(name));
        let refs = list_files(&git_dir.join("refs")).filter(|path| is_corrupt_ref(git_dir, path));
        metadata.into_iter().filter(|path| is_empty_or_zeroed(path)).chain(refs).collect()
    }

    /// Scans the clone, and requests a repair and returns the file if one is corrupt. Pack checksums
    /// are verified only if `error_message`, from the operation that failed, mentions a pack.
    pub fn request_repair_if_corrupt(&self, error_message: &str) -> Option<PathBuf> {
        let mut files = self.find_corrupt_files();
        if files.is_empty() && error_message.contains("pack") {
            files = self.find_corrupt_pack_files();
        }
        files.into_iter().next().inspect(|_| drop(self.request_repair()))
    }

    /// Finds the packs and pack indexes whose trailing checksum is wrong. Reads all of their data.
    pub fn find_corrupt_pack_files(&self) -> Vec<PathBuf> {
        let is_corrupt = |path: &PathBuf| {
            is_pack_data(path) && matches!(verify_checksum(path, self.hash_kind()), Ok(false))
        };
        list_files(&self.git_dir().join("objects/pack")).filter(is_corrupt).collect()
    }

    /// Finds the loose objects that cannot be decompressed, such as truncated ones.
    pub fn find_undecodable_objects(&self) -> Vec<PathBuf> {
        let objects = gix::odb::loose::Store::at(self.git_dir().join("objects"), self.hash_kind());
        let mut buffer = Vec::new();
        let undecodable = objects.iter().flatten().filter(|id| {
            objects.try_find(id, &mut buffer).is_err_and(|error| error.is_corrupted())
        });
        undecodable.map(|id| objects.object_path(&id)).collect()
    }

    /// Fails if the clone is corrupt. Called after an operation failed with `error_message`, so
    /// that local corruption is not reported as another error, such as an unreachable remote.
    pub fn require_no_corruption(&self, error_message: &str) -> Result<()> {
        if let Some(file) = self.request_repair_if_corrupt(error_message) {
            bail!(HintedError::new(
                format!("the local file {} is corrupt", file.display()),
                REPAIR_HINT
            ));
        }
        if self.get_repair_marker_path().exists() {
            let message = format!("the local clone {} is corrupt", self.git_dir().display());
            bail!(HintedError::new(message, REPAIR_HINT));
        }
        Ok(())
    }

    /// Creates the repair marker, so that the next repair verifies all objects and refs even if no
    /// file is empty or zeroed.
    pub fn request_repair(&self) -> io::Result<()> {
        write_atomically(&self.get_repair_marker_path(), b"")
    }

    pub fn get_repair_marker_path(&self) -> PathBuf {
        self.git_dir().join(REPAIR_MARKER)
    }
}

/// Returns whether the file at `path` is empty or starts with a NUL byte, which no file format in a
/// git directory does. Returns `false` for a missing file.
pub fn is_empty_or_zeroed(path: &Path) -> bool {
    let mut first_byte = [0];
    File::open(path).and_then(|mut file| file.read(&mut first_byte)).is_ok() && first_byte == [0]
}

/// Returns a value that changes on each boot.
#[cfg(not(target_os = "macos"))]
fn read_boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| format_current_hour())
}

/// Returns a value that changes on each boot.
#[cfg(target_os = "macos")]
fn read_boot_id() -> String {
    let mut command = std::process::Command::new("/usr/sbin/sysctl");
    let output = command.args(["-n", "kern.bootsessionuuid"]).output().ok();
    let boot_id = output.and_then(|output| String::from_utf8(output.stdout).ok());
    boot_id.filter(|boot_id| !boot_id.is_empty()).unwrap_or_else(format_current_hour)
}

/// The fallback for an unreadable boot id, which results in one scan per hour.
fn format_current_hour() -> String {
    jiff::Timestamp::now().strftime("%FT%H").to_string()
}

fn list_files(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = WalkDir::new(directory).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path)
}

/// Returns whether `path` is a loose object, a pack file or an object index. Excludes temporary
/// files, and markers such as `.keep` that may be empty.
fn is_object_data(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_loose_object = name.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_loose_object || is_pack_data(path) || ["multi-pack-index", "commit-graph"].contains(&&*name)
}

fn is_pack_data(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let extensions = [".pack", ".idx", ".rev", ".bitmap", ".mtimes"];
    name.starts_with("pack-") && extensions.iter().any(|extension| name.ends_with(extension))
}

fn is_corrupt_ref(git_dir: &Path, path: &Path) -> bool {
    let name = path.strip_prefix(git_dir).unwrap_or(path).to_string_lossy();
    gix::validate::reference::name((*name).into()).is_ok()
        && fs::read(path).is_ok_and(|content| {
            let target = String::from_utf8_lossy(content.trim_ascii_end());
            CommitId::try_from(target.into_owned()).is_err()
        })
}

/// Returns whether the file at `path` ends with the hash of its preceding bytes.
fn verify_checksum(path: &Path, hash_kind: gix::hash::Kind) -> Result<bool> {
    let mut file = File::open(path)?;
    let mut checksum = vec![0; hash_kind.len_in_bytes()];
    let Some(content_size) = file.metadata()?.len().checked_sub(checksum.len() as u64) else {
        return Ok(false);
    };
    let mut writer = gix::hash::io::Write::new(io::sink(), hash_kind);
    io::copy(&mut file.by_ref().take(content_size), &mut writer)?;
    file.read_exact(&mut checksum)?;
    Ok(writer.hash.try_finalize()?.as_bytes() == checksum)
}
