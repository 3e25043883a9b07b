//! Finds the paths at which a worktree may differ from its index, without spawning git.
//!
//! A scan may report false positives but never false negatives. Only the reported paths are then
//! read.

use std::collections::{BTreeSet, HashMap};
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use bstr::{BStr, BString, ByteSlice as _};
use fs_err as fs;
use gix::index::entry::Stat;
use gix::index::{Entry, State};
use rayon::prelude::*;

use super::disk::{DiskFile, build_index_stat};
use crate::git::CommitId;

pub struct WorktreeStatus {
    pub index: State,
    /// `false` if the index is unreadable, in which case every path is untracked.
    pub has_index: bool,
    /// Tracked paths whose files are missing or possibly modified.
    pub modified: BTreeSet<BString>,
    /// Paths that may be or contain untracked files, including ignored ones.
    pub untracked: Vec<BString>,
}

impl WorktreeStatus {
    pub fn scan(root: &Path, index: &Path, hash: gix::hash::Kind) -> Self {
        let loaded_index = read_index(index, hash).ok();
        let has_index = loaded_index.is_some();
        let index = loaded_index.unwrap_or_else(|| State::new(hash));
        let directories = list_index_directories(&index);
        let scanner = StatusScanner { root, index: &index };
        let ScanResult { modified, mut untracked } = directories
            .par_iter()
            .fold(ScanResult::default, |mut result, directory| {
                scanner.scan_directory(directory, &mut result);
                result
            })
            .reduce(ScanResult::default, |mut merged, result| {
                merged.modified.extend(result.modified);
                merged.untracked.extend(result.untracked);
                merged
            });
        // Discard paths found through a symlink that replaced a directory: they are outside the
        // worktree.
        let untracked_set: BTreeSet<BString> = untracked.iter().cloned().collect();
        untracked.retain(|path| {
            !super::iter_ancestors(path).any(|directory| untracked_set.contains(directory))
        });
        let modified = modified.into_iter().map(|entry| entry.path(&index).to_owned()).collect();
        Self { index, has_index, modified, untracked }
    }

    /// Lists the submodules whose directories exist.
    pub fn list_submodules(&self) -> Vec<(BString, CommitId)> {
        let gitlinks = self.index.entries().iter().filter(|entry| entry.mode.is_submodule());
        let gitlinks =
            gitlinks.map(|entry| (entry.path(&self.index).to_owned(), CommitId(entry.id)));
        gitlinks.filter(|(path, _)| !self.modified.contains(path)).collect()
    }
}

pub fn read_index(file: &Path, hash: gix::hash::Kind) -> anyhow::Result<State> {
    // Multithreaded decoding costs more than it saves.
    let options = gix::index::decode::Options { thread_limit: Some(1), ..Default::default() };
    Ok(gix::index::File::at(file, hash, true, options)?.into_parts().0)
}

#[derive(Default)]
struct ScanResult<'a> {
    modified: Vec<&'a Entry>,
    untracked: Vec<BString>,
}

/// A tracked directory.
struct IndexDirectory<'a> {
    /// Empty for the root; otherwise ends in a slash.
    prefix: &'a BStr,
    /// All index entries under the directory, recursively.
    entries: &'a [Entry],
}

enum IndexNode<'a> {
    File(&'a Entry),
    Directory(IndexDirectory<'a>),
}

impl<'a> IndexNode<'a> {
    fn entries(&self) -> &'a [Entry] {
        match self {
            Self::File(entry) => std::slice::from_ref(entry),
            Self::Directory(directory) => directory.entries,
        }
    }
}

impl<'a> IndexDirectory<'a> {
    /// Iterates over the direct children. The index is sorted by path, so the entries of a
    /// directory are contiguous.
    fn iter_children(
        &self,
        index: &'a State,
    ) -> impl Iterator<Item = (&'a [u8], IndexNode<'a>)> + use<'a> {
        let mut rest = self.entries;
        let start = self.prefix.len();
        std::iter::from_fn(move || {
            let path: &[u8] = rest.first()?.path(index);
            let Some(length) = path[start..].find_byte(b'/') else {
                return Some((&path[start..], IndexNode::File(rest.split_off_first()?)));
            };
            let prefix = path[..=start + length].as_bstr();
            let entry_count = rest.partition_point(|entry| entry.path(index).starts_with(prefix));
            let directory = IndexDirectory { prefix, entries: rest.split_off(..entry_count)? };
            Some((&path[start..start + length], IndexNode::Directory(directory)))
        })
    }
}

fn list_index_directories(index: &State) -> Vec<IndexDirectory<'_>> {
    let mut directories = vec![IndexDirectory { prefix: "".into(), entries: index.entries() }];
    let mut next = 0;
    while let Some(children) = directories.get(next).map(|directory| directory.iter_children(index))
    {
        directories.extend(children.filter_map(|(_, child)| match child {
            IndexNode::Directory(directory) => Some(directory),
            IndexNode::File(_) => None,
        }));
        next += 1;
    }
    directories
}

struct StatusScanner<'a> {
    root: &'a Path,
    index: &'a State,
}

impl<'a> StatusScanner<'a> {
    fn scan_directory(&self, directory: &IndexDirectory<'a>, result: &mut ScanResult<'a>) {
        let mut expected: HashMap<_, _> = directory.iter_children(self.index).collect();
        let path: PathBuf = self.root.join(std::ffi::OsStr::from_bytes(directory.prefix));
        for dir_entry in super::disk::list_directory(&path) {
            let name = dir_entry.file_name();
            let (name, child) = (name.as_bytes(), expected.remove(name.as_bytes()));
            let is_as_expected = match child {
                Some(IndexNode::File(entry)) if !entry.mode.is_submodule() => dir_entry
                    .metadata()
                    .is_ok_and(|file| self.is_unmodified(entry, &dir_entry, &file)),
                Some(_) => dir_entry.file_type().is_ok_and(|kind| kind.is_dir()),
                None => directory.prefix.is_empty() && name == b".git",
            };
            if !is_as_expected {
                result.modified.extend(child.iter().flat_map(IndexNode::entries));
                result.untracked.push([directory.prefix, name].concat().into());
            }
        }
        result.modified.extend(expected.values().flat_map(IndexNode::entries));
    }

    /// Returns whether `file` matches `entry`. Every write updates the ctime, which a process
    /// cannot set.
    fn is_unmodified(&self, entry: &Entry, dir_entry: &fs::DirEntry, file: &Metadata) -> bool {
        let stat_key = |stat: Stat| (stat.ctime, stat.mtime, stat.size, stat.ino);
        // A second write within the same clock tick does not change the timestamps.
        let index_mtime = self.index.timestamp();
        let is_older_than_index = (file.ctime(), file.ctime_nsec())
            < (index_mtime.unix_seconds(), index_mtime.nanoseconds().into());
        stat_key(entry.stat) == stat_key(build_index_stat(file))
            && (is_older_than_index || matches_index_entry(&dir_entry.path(), entry))
    }
}

/// Returns whether the file at `path` has exactly the content and mode of `entry`.
fn matches_index_entry(path: &Path, entry: &Entry) -> bool {
    DiskFile::read(path).ok().flatten().is_some_and(|file| {
        let id = gix::objs::compute_hash(entry.id.kind(), gix::objs::Kind::Blob, &file.bytes);
        file.mode() == entry.mode && id.ok() == Some(entry.id)
    })
}
