//! Expands and resolves paths on the file system, within a per-call work budget.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::io::Read as _;
use std::os::fd::AsRawFd as _;
use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice as _;
use fs_err::os::unix::fs::OpenOptionsExt as _;
use fs_err::{self as fs, File};
use rustix::fs::OFlags;

use super::GateScope;
use super::denial::{Denial, GateResult};
use crate::shell::{AnalysisError, PathFilter, ShellValue, wildcard};

/// The work budget of one call, counted in directory entries, path segments and KiB read.
const WORK_BUDGET: usize = 300_000;
const MAX_SHALLOW_ENTRIES: usize = 5_000;
/// Equal to the Linux limit on symlinks in one path resolution.
const MAX_SYMLINK_DEPTH: usize = 40;
const MAX_PATH_BYTES: usize = 4096;
const MAX_GLOB_BYTES: usize = 255;
/// The content of a larger file is treated as unknown.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// How much of a directory tree to traverse.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScanDepth {
    /// Only the top levels, up to `MAX_SHALLOW_ENTRIES`, so that a read-only search is not denied
    /// because of the size of the tree.
    Shallow,
    Complete,
}

struct DirectoryEntry {
    path: PathBuf,
    is_directory: bool,
}

pub struct FsView<'a> {
    scope: GateScope<'a>,
    budget: usize,
}

impl<'a> FsView<'a> {
    pub fn new(scope: GateScope<'a>) -> Self {
        Self { scope, budget: WORK_BUDGET }
    }

    /// Returns the paths to which the absolute `value` may expand.
    pub fn expand_value(
        &mut self,
        value: &ShellValue,
        depth: ScanDepth,
    ) -> GateResult<Vec<PathBuf>> {
        match value {
            ShellValue::Text(path) => Ok(vec![path.into()]),
            ShellValue::Pattern(pattern) => {
                let mut paths = self.expand_glob(pattern)?;
                if paths.is_empty() {
                    paths.extend(value.to_sample_text().map(PathBuf::from));
                }
                Ok(paths)
            }
            ShellValue::SearchResults { directory, filter }
                if depth == ScanDepth::Shallow
                    && filter.name.is_none()
                    && filter.path.is_none() =>
            {
                Ok(vec![directory.into()])
            }
            ShellValue::SearchResults { directory, filter } => {
                self.find_matching_paths(Path::new(directory), filter, depth)
            }
            ShellValue::Unknown { .. } => Err(Denial::from_analysis_failure(
                AnalysisError::from_dynamic_value(format!("the path `{}`", value.format_excerpt())),
            )),
        }
    }

    fn find_matching_paths(
        &mut self,
        directory: &Path,
        filter: &PathFilter,
        depth: ScanDepth,
    ) -> GateResult<Vec<PathBuf>> {
        let to_relative_path =
            |path: &Path| path.trim_prefix(directory).to_string_lossy().into_owned();
        filter.iter_globs().try_for_each(|glob| self.charge_glob_cost(glob, 1))?;
        let descendants = self.walk_directory(directory, depth, |path| {
            filter.should_descend(&to_relative_path(path))
        })?;
        filter.iter_globs().try_for_each(|glob| self.charge_glob_cost(glob, descendants.len()))?;
        // Deleting empty entries can make their parent empty, so only files with content exclude a
        // directory.
        let has_content = |path: &&PathBuf| {
            filter.only_empty
                && !path.is_dir()
                && (filter.only_directories
                    || path.metadata().is_ok_and(|metadata| metadata.len() > 0))
        };
        let non_empty_paths: BTreeSet<_> =
            descendants.iter().filter(has_content).flat_map(|path| path.ancestors()).collect();
        let is_match = |path: &&PathBuf| {
            filter.matches_path(&to_relative_path(path))
                && !non_empty_paths.contains(path.as_path())
                && (!filter.only_directories || path.is_dir())
                && (!filter.only_files || !path.is_dir() || path.is_symlink())
        };
        let mut paths: Vec<_> = descendants.iter().filter(is_match).cloned().collect();
        let name = filter.name.as_ref().or(filter.path.as_ref()).map_or("*", String::as_str);
        // Include the search root too: it may be a file, or inside a protected directory.
        paths.push(if directory.is_dir() {
            directory.join(wildcard::unescape_pattern(name))
        } else {
            directory.into()
        });
        Ok(paths)
    }

    /// Returns whether the content filter of `value` excludes `path`, one of its expansions. Reads
    /// the file, so call it only when the result affects the decision.
    pub fn is_excluded_by_content(&mut self, value: &ShellValue, path: &Path) -> GateResult<bool> {
        let ShellValue::SearchResults { directory, filter } = value else { return Ok(false) };
        let Some(text) = &filter.required_text else { return Ok(false) };
        if path.is_symlink() {
            // A search follows a symlink only if it is the search root.
            return Ok(path != Path::new(directory));
        }
        Ok(self
            .read_file(path)?
            .is_some_and(|bytes| !bytes.to_ascii_lowercase().contains_str(text)))
    }

    /// Expands the absolute glob `pattern`. Literal segments need not exist, since the command may
    /// create them.
    fn expand_glob(&mut self, pattern: &str) -> GateResult<Vec<PathBuf>> {
        let mut paths = vec![PathBuf::from("/")];
        for segment in pattern.split('/') {
            self.consume_budget(paths.len() * (1 + segment.len() / 32), Path::new(pattern))?;
            if !wildcard::has_wildcard(segment) {
                let name = wildcard::unescape_pattern(segment);
                paths.iter_mut().for_each(|path| path.push(&name));
                continue;
            }
            let is_match = |entry: &DirectoryEntry| {
                let name = entry.path.file_name().unwrap_or_default().to_string_lossy();
                (segment.starts_with('.') || !name.starts_with('.'))
                    && wildcard::matches_pattern(segment, &name)
            };
            for directory in std::mem::take(&mut paths) {
                let entries = self.list_entries(&directory)?;
                self.charge_glob_cost(segment, entries.len())?;
                paths.extend(entries.into_iter().filter(is_match).map(|entry| entry.path));
            }
        }
        Ok(paths)
    }

    /// Lists the descendants of `directory` in breadth-first order, without following symlinks.
    pub fn list_descendants(
        &mut self,
        directory: &Path,
        depth: ScanDepth,
    ) -> GateResult<Vec<PathBuf>> {
        self.walk_directory(directory, depth, |_| true)
    }

    fn walk_directory(
        &mut self,
        directory: &Path,
        depth: ScanDepth,
        should_descend: impl Fn(&Path) -> bool,
    ) -> GateResult<Vec<PathBuf>> {
        let mut paths = Vec::new();
        let mut queue = VecDeque::from([directory.to_owned()]);
        while let Some(directory) = queue.pop_front() {
            let entries = self.list_entries(&directory)?;
            let directories =
                entries.iter().filter(|entry| entry.is_directory && should_descend(&entry.path));
            queue.extend(directories.map(|entry| entry.path.clone()));
            paths.extend(entries.into_iter().map(|entry| entry.path));
            if depth == ScanDepth::Shallow && paths.len() > MAX_SHALLOW_ENTRIES {
                break;
            }
        }
        Ok(paths)
    }

    /// Lists the entries of `directory`, sorted so that decisions are deterministic.
    fn list_entries(&mut self, directory: &Path) -> GateResult<Vec<DirectoryEntry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            self.consume_budget(1, directory)?;
            let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
            entries.push(DirectoryEntry { path: entry.path(), is_directory });
        }
        entries.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        Ok(entries)
    }

    /// Resolves all symlinks in `path`. Neither `path` nor the symlink targets need to exist.
    pub fn resolve_path(&mut self, path: &Path) -> GateResult<PathBuf> {
        if path.as_os_str().len() > MAX_PATH_BYTES {
            return Err(Denial::from_analysis_failure(format!(
                "the path `{}` is too long to check ({} bytes, limit {MAX_PATH_BYTES}); use a shorter path",
                crate::util::text::to_single_line(&path.to_string_lossy(), 60),
                path.as_os_str().len()
            )));
        }
        let reverse_components =
            |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut real_path, mut pending_components) = match path.strip_prefix(self.scope.root) {
            Ok(rest) => (self.scope.root.to_owned(), reverse_components(rest)),
            Err(_) => (PathBuf::new(), reverse_components(path)),
        };
        let mut symlink_count = 0;
        while let Some(name) = pending_components.pop() {
            self.consume_budget(1, path)?;
            match Path::new(&name).components().next() {
                Some(Component::ParentDir) => _ = real_path.pop(),
                Some(Component::CurDir) | None => {}
                Some(_) => {
                    real_path.push(name);
                    let Ok(target) = fs::read_link(&real_path) else { continue };
                    symlink_count += 1;
                    if symlink_count > MAX_SYMLINK_DEPTH {
                        return Err(Denial::from_analysis_failure(format!(
                            "resolving `{}` exceeds {MAX_SYMLINK_DEPTH} symlinks, probably a loop; use the target's path",
                            crate::util::text::to_single_line(&path.to_string_lossy(), 200)
                        )));
                    }
                    real_path.pop();
                    pending_components.extend(reverse_components(&target));
                }
            }
        }
        Ok(real_path)
    }

    /// Reads `path`. Returns `None` unless it resolves to a readable regular file of at most
    /// `MAX_FILE_BYTES`.
    pub fn read_file(&mut self, path: &Path) -> GateResult<Option<Vec<u8>>> {
        let Some((file, size)) = self.open_regular_file(path) else { return Ok(None) };
        self.consume_budget(size as usize >> 10, path)?;
        let mut bytes = Vec::with_capacity(size as usize);
        Ok(file.take(size).read_to_end(&mut bytes).ok().map(|_| bytes))
    }

    /// Opens `path` and validates the open file instead of the path, because a running command may
    /// replace a symlink at any time.
    fn open_regular_file(&self, path: &Path) -> Option<(File, u64)> {
        let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
        let file =
            path.is_file().then(|| File::options().read(true).custom_flags(flags).open(path));
        let file = file?.ok()?;
        let real_path = if cfg!(target_os = "linux") {
            fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))
        } else {
            path.canonicalize()
        };
        let real_path = real_path.ok()?;
        let metadata = file.metadata().ok()?;
        (self.may_read(&real_path) && metadata.is_file() && metadata.len() <= MAX_FILE_BYTES)
            .then_some((file, metadata.len()))
    }

    /// Returns whether the gate may read `real_path`. During a run the gate is outside the sandbox,
    /// so its decisions must not depend on the content of a file that the sandbox may hide.
    fn may_read(&self, real_path: &Path) -> bool {
        let GateScope { root, temp_directory, caches, .. } = self.scope;
        let mut directories = [Some(root), temp_directory, caches].into_iter().flatten();
        temp_directory.is_none() || directories.any(|directory| real_path.starts_with(directory))
    }

    fn charge_glob_cost(&mut self, glob: &str, name_count: usize) -> GateResult {
        if glob.len() > MAX_GLOB_BYTES {
            return Err(Denial::from_analysis_failure(format!(
                "the glob `{}` is too long to check ({} bytes, limit {MAX_GLOB_BYTES}); quote or shorten it",
                crate::util::text::to_single_line(glob, 60),
                glob.len()
            )));
        }
        self.consume_budget(name_count * (glob.len() / 16), Path::new(glob))
    }

    fn consume_budget(&mut self, cost: usize, path: &Path) -> GateResult {
        let exhausted_error = || {
            Denial::from_analysis_failure(format!(
                "the call accesses too many files to check (limit {WORK_BUDGET} entries, reached at `{}`); split it into several calls",
                crate::util::text::to_single_line(&path.to_string_lossy(), 200)
            ))
        };
        self.budget = self.budget.checked_sub(cost).ok_or_else(exhausted_error)?;
        Ok(())
    }
}
