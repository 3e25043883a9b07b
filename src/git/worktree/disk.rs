//! Reads and creates individual worktree files and directories without following symlinks.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::{self, Read as _, Write as _};
use std::os::unix::ffi::{OsStrExt as _, OsStringExt as _};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _};
use std::path::Path;

use fs_err::os::unix::fs::OpenOptionsExt as _;
use fs_err::{self as fs, File, OpenOptions};
use gix::index::entry::{Mode, Stat, stat::Time};
use rustix::fs::OFlags;

use crate::util::fs::remove_path;

/// The metadata and content of a regular file or symlink.
pub struct DiskFile {
    pub metadata: Metadata,
    pub bytes: Vec<u8>,
}

impl DiskFile {
    /// Reads `path`. Returns `None` if it is not a regular file or a symlink.
    pub fn read(path: &Path) -> io::Result<Option<Self>> {
        let (Ok(metadata), mut bytes) = (path.symlink_metadata(), Vec::new()) else {
            return Ok(None);
        };
        if metadata.is_symlink() {
            bytes = fs::read_link(path)?.into_os_string().into_vec();
        } else if metadata.is_file() {
            open_no_follow(File::options().read(true), path)?.read_to_end(&mut bytes)?;
        } else {
            return Ok(None);
        }
        Ok(Some(Self { metadata, bytes }))
    }

    pub fn mode(&self) -> Mode {
        match self.metadata.mode() & 0o100 {
            _ if self.metadata.is_symlink() => Mode::SYMLINK,
            0 => Mode::FILE,
            _ => Mode::FILE_EXECUTABLE,
        }
    }
}

/// Converts `metadata` to the stat data of an index entry: the low 32 bits of each field.
pub fn build_index_stat(metadata: &Metadata) -> Stat {
    let time = |secs: i64, nsecs: i64| Time { secs: secs as u32, nsecs: nsecs as u32 };
    Stat {
        mtime: time(metadata.mtime(), metadata.mtime_nsec()),
        ctime: time(metadata.ctime(), metadata.ctime_nsec()),
        dev: metadata.dev() as u32,
        ino: metadata.ino() as u32,
        uid: metadata.uid(),
        gid: metadata.gid(),
        size: metadata.size() as u32,
    }
}

/// Ensures that `path` is a directory, replacing any file or symlink there.
pub fn ensure_directory(path: &Path) -> io::Result<()> {
    if is_directory(path) { Ok(()) } else { remove_path(path).and_then(|()| fs::create_dir(path)) }
}

/// Lists the entries of `directory`. Git does not track directory modes, so missing owner
/// permissions, as after `chmod 644 *`, are restored; otherwise its files would appear deleted.
pub fn list_directory(directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    if let Ok(metadata) = directory.symlink_metadata()
        && metadata.is_dir()
        && metadata.mode() & 0o700 != 0o700
    {
        fs::set_permissions(directory, std::fs::Permissions::from_mode(metadata.mode() | 0o700))
            .ok();
    }
    fs::read_dir(directory).into_iter().flatten().flatten()
}

pub fn is_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

/// Overwrites the file at `path`. Fails unless it is a non-executable regular file with a single
/// hard link.
pub fn overwrite_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = open_no_follow(File::options().write(true), path)?;
    let metadata = file.metadata()?;
    if !(metadata.is_file() && metadata.nlink() == 1 && metadata.mode() & 0o700 == 0o600) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    // Truncate after writing: ext4 flushes a file immediately if it was first truncated to zero
    // length.
    file.write_all(bytes)?;
    if metadata.len() > bytes.len() as u64 { file.set_len(bytes.len() as u64) } else { Ok(()) }
}

/// Opens `path` with `O_NOFOLLOW | O_NONBLOCK`: a running agent may have replaced the file with a
/// symlink or FIFO.
fn open_no_follow(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    options.custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed()).open(path)
}

pub fn create_file(path: &Path, mode: Mode, bytes: &[u8]) -> io::Result<Metadata> {
    if mode == Mode::SYMLINK {
        fs::os::unix::fs::symlink(OsStr::from_bytes(bytes), path)?;
    } else {
        let permissions = if mode == Mode::FILE_EXECUTABLE { 0o777 } else { 0o666 };
        File::options()
            .write(true)
            .create_new(true)
            .mode(permissions)
            .open(path)?
            .write_all(bytes)?;
    }
    fs::symlink_metadata(path)
}
