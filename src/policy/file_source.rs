//! File sources from which a policy is loaded.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};

use crate::util::text::SourceFile;

const MAX_SYMLINK_DEPTH: usize = 8;

/// The type of a directory entry. A symbolic link is not followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PathType {
    File,
    Directory,
    /// A symbolic link, a submodule or a special file.
    Other,
}

/// Read access to the files of a commit or a checkout.
pub trait FileSource {
    /// Reads the file at `path`. Fails without reading it if it is larger than `limit` bytes.
    fn read_with_limit(&self, path: &str, limit: u64) -> Result<Option<Vec<u8>>>;

    fn read_file(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.read_with_limit(path, u64::MAX)
    }

    /// Returns the sorted names of the files and symlinks directly in `directory`.
    fn list_files(&self, directory: &str) -> Result<Vec<String>>;

    /// Returns the target of `path` if it is a symlink.
    fn read_link(&self, path: &str) -> Result<Option<String>>;

    /// Returns the type of the entry at `path`, or `None` if it does not exist.
    fn get_path_type(&self, path: &str) -> Result<Option<PathType>>;

    /// Fails if a symlink traversed while resolving `path` does not resolve inside the repository,
    /// or if `path` exists and does not resolve to the `expected` type.
    fn validate_path(&self, path: &str, expected: PathType) -> Result<()> {
        let mut target_type = None;
        let chain = self.resolve_symlink_chain(path)?;
        for step in &chain {
            let target = self.resolve_symlink_chain(step)?.pop().unwrap_or_default();
            let is_link = self.read_link(step)?.is_some();
            ensure!(
                self.read_link(&target)?.is_none() && !(is_link && Some(step) == chain.last()),
                "cannot read {path}: the symbolic link {step} {}",
                describe_unresolved_chain(&chain)
            );
            target_type = self.get_path_type(&target)?;
            ensure!(
                !is_link || target_type.is_some(),
                "cannot read {path}: the symbolic link {step} points to {target}, which does not exist"
            );
        }
        let type_name = if expected == PathType::Directory { "directory" } else { "regular file" };
        ensure!(
            target_type.is_none_or(|actual| actual == expected),
            "cannot read {path}: it is not a {type_name}"
        );
        Ok(())
    }

    /// Resolves `path`, returning each symlink traversed, followed by the resolved path. If
    /// resolution leaves the repository or exceeds `MAX_SYMLINK_DEPTH`, the list ends with the last
    /// symlink.
    fn resolve_symlink_chain(&self, path: &str) -> Result<Vec<String>> {
        let mut chain = Vec::new();
        let mut resolved_segments = Vec::new();
        let mut pending_segments: Vec<String> = path.rsplit('/').map(str::to_owned).collect();
        while let Some(segment) = pending_segments.pop() {
            match &*segment {
                "" | "." => continue,
                ".." if resolved_segments.pop().is_some() => continue,
                ".." => return Ok(chain),
                _ => resolved_segments.push(segment),
            }
            if let Some(target) = self.read_link(&resolved_segments.join("/"))? {
                chain.push(resolved_segments.join("/"));
                if target.starts_with('/') || chain.len() > MAX_SYMLINK_DEPTH {
                    return Ok(chain);
                }
                resolved_segments.pop();
                pending_segments.extend(target.rsplit('/').map(str::to_owned));
            }
        }
        chain.push(resolved_segments.join("/"));
        Ok(chain)
    }

    /// Like [`list_files`](Self::list_files), but fails if `directory` is behind a broken symlink.
    fn list_sources(&self, directory: &str) -> Result<Vec<String>> {
        self.validate_path(directory, PathType::Directory)?;
        self.list_files(directory)
    }

    /// Reads the text file at `path`. Fails on a broken symlink, because treating it as an absent
    /// file would disable the file's settings.
    fn read_source(&self, path: &str) -> Result<Option<SourceFile>> {
        self.validate_path(path, PathType::File)?;
        let bytes = self.read_with_limit(path, SourceFile::MAX_BYTES as u64)?;
        Ok(bytes.map(|bytes| SourceFile::decode(path, &bytes)).transpose()?)
    }
}

/// The files on disk under a checkout's root directory.
pub struct DirectoryFiles<'a>(pub &'a Path);

impl FileSource for DirectoryFiles<'_> {
    fn read_with_limit(&self, path: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let file = self.0.join(path);
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        ensure!(size <= limit, SourceFile::create_size_error(path, size));
        match fs_err::read(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some).with_context(|| format!("cannot read {path}")),
        }
    }

    fn read_link(&self, path: &str) -> Result<Option<String>> {
        Ok(fs_err::read_link(self.0.join(path))
            .ok()
            .map(|target| target.to_string_lossy().into_owned()))
    }

    fn get_path_type(&self, path: &str) -> Result<Option<PathType>> {
        match self.0.join(path).symlink_metadata() {
            Ok(metadata) if metadata.is_file() => Ok(Some(PathType::File)),
            Ok(metadata) if metadata.is_dir() => Ok(Some(PathType::Directory)),
            Ok(_) => Ok(Some(PathType::Other)),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            Err(error) => Err(error).with_context(|| format!("cannot read {path}")),
        }
    }

    fn list_files(&self, directory: &str) -> Result<Vec<String>> {
        let entries = match fs_err::read_dir(self.0.join(directory)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot list {directory}"))?,
        };
        let mut names = Vec::new();
        for entry in entries {
            let entry = entry?;
            if entry.file_type()?.is_file() || entry.file_type()?.is_symlink() {
                names.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
        names.sort();
        Ok(names)
    }
}

/// Describes why the symbolic links in `chain` do not resolve to a path in the repository.
fn describe_unresolved_chain(chain: &[String]) -> String {
    match chain.split_last() {
        _ if chain.len() <= MAX_SYMLINK_DEPTH => "leaves the repository".to_owned(),
        Some((last_link, previous_links)) if previous_links.contains(last_link) => {
            format!("loops through {last_link}")
        }
        _ => format!("is part of a chain of more than {MAX_SYMLINK_DEPTH} links"),
    }
}
