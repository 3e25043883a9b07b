//! Classifies the untracked paths of a worktree using git's ignore rules.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;

use anyhow::Result;
use bstr::{BStr, BString, ByteSlice as _};
use gix::glob::pattern::Case;
use gix::index::State;
use gix::validate::path::component::Mode;

use super::disk::{DiskFile, list_directory};
use super::{Worktree, iter_ancestors};
use crate::git::store::PATH_VALIDATION_OPTIONS;

impl Worktree {
    /// Maximum depth of an untracked directory. Deeper nesting indicates a runaway process, and
    /// recursing into it would overflow the stack.
    pub const MAX_DIRECTORY_DEPTH: usize = 256;
    /// Maximum length of a directory path; much longer paths exceed `PATH_MAX` and cannot be opened.
    pub const MAX_DIRECTORY_PATH_BYTES: usize = 3000;
}

pub fn is_too_deep(directory: &[u8]) -> bool {
    directory.len() > Worktree::MAX_DIRECTORY_PATH_BYTES
        || iter_ancestors(directory).count() >= Worktree::MAX_DIRECTORY_DEPTH
}

#[derive(Default)]
pub struct UntrackedPaths {
    /// Files and symlinks that are part of the change.
    pub files: Vec<BString>,
    /// Nested repositories and directories that are [too deep](is_too_deep). Each ends in a slash.
    pub repositories: Vec<BString>,
    /// Ignored paths. A directory that contains only ignored files is listed as one path.
    pub ignored: Vec<BString>,
    /// Paths that a tree cannot represent: directories themselves, FIFOs and reserved names such as
    /// `.git`.
    pub unsupported: Vec<BString>,
}

impl Worktree {
    /// Classifies the paths at or under `candidates` that are not in `index`. Starts from the
    /// outermost untracked ancestor of each, because it may have become a symlink.
    pub(super) fn classify_untracked(
        &self,
        index: &State,
        candidates: &[BString],
    ) -> Result<UntrackedPaths> {
        let mut classifier = UntrackedClassifier {
            worktree: self,
            index,
            rules: Default::default(),
            ignored_directories: HashMap::new(),
            untracked: UntrackedPaths::default(),
        };
        let outermost = candidates.iter().map(|candidate| {
            let untracked =
                iter_ancestors(candidate).find(|ancestor| !index.path_is_directory(ancestor));
            untracked.unwrap_or(candidate.as_bstr())
        });
        if !candidates.is_empty() {
            classifier.load_ignore_file(&self.excludes, None)?;
            classifier.load_ignore_file(&self.root.join(".gitignore"), Some(&self.root))?;
        }
        outermost
            .collect::<BTreeSet<_>>()
            .into_iter()
            .try_for_each(|path| classifier.classify_path(path))?;
        Ok(classifier.untracked)
    }
}

struct UntrackedClassifier<'a> {
    worktree: &'a Worktree,
    index: &'a State,
    rules: gix::ignore::Search,
    /// Whether each visited directory is ignored. If it is not, `rules` includes its `.gitignore`.
    ignored_directories: HashMap<BString, bool>,
    untracked: UntrackedPaths,
}

impl UntrackedClassifier<'_> {
    fn classify_path(&mut self, path: &BStr) -> Result<()> {
        let absolute_path = self.worktree.resolve_path(path);
        let Ok(file_type) = absolute_path.symlink_metadata().map(|value| value.file_type()) else {
            return Ok(());
        };
        let entry = self.index.entry_by_path(path);
        if entry.is_some_and(|entry| entry.mode.is_submodule() == file_type.is_dir()) {
            return Ok(());
        }
        if file_type.is_dir() && self.index.path_is_directory(path) {
            return self.classify_children(path);
        }
        let name = absolute_path.file_name().unwrap_or_default().as_bytes().as_bstr();
        let mode = file_type.is_symlink().then_some(Mode::Symlink);
        // Git treats a backslash as a separator here, and would refuse to check out a `.git`
        // component after one.
        let components =
            name.split_str("\\").filter(|component| !matches!(*component, b"" | b"." | b".."));
        let is_invalid = |component: &[u8]| {
            gix::validate::path::component(component.as_bstr(), mode, PATH_VALIDATION_OPTIONS)
                .is_err()
        };
        if components.into_iter().any(is_invalid) {
            self.untracked.unsupported.push(path.into());
        } else if self.is_ignored(path, file_type.is_dir())? {
            self.untracked.ignored.push(path.into());
        } else if file_type.is_file() || file_type.is_symlink() {
            self.untracked.files.push(path.into());
        } else if is_repository(&absolute_path) || (file_type.is_dir() && is_too_deep(path)) {
            self.untracked.repositories.push([path, &b"/"[..]].concat().into());
        } else {
            let count_additions =
                |value: &UntrackedPaths| value.files.len() + value.repositories.len();
            let additions_before = count_additions(&self.untracked);
            let ignored_before = self.untracked.ignored.len();
            self.classify_children(path)?;
            if self.untracked.ignored.len() == ignored_before {
                self.untracked.unsupported.push(path.into());
            } else if count_additions(&self.untracked) == additions_before {
                self.untracked.ignored.splice(ignored_before.., [path.into()]);
            }
        }
        Ok(())
    }

    fn classify_children(&mut self, directory: &BStr) -> Result<()> {
        let items = list_directory(&self.worktree.resolve_path(directory));
        let paths: Vec<Vec<u8>> = items
            .map(|item| [directory, &b"/"[..], item.file_name().as_bytes()].concat())
            .collect();
        paths.iter().try_for_each(|path| self.classify_path(path.as_bstr()))
    }

    /// Returns whether `path` is ignored. As in git, a negated rule cannot re-include a path in an
    /// ignored directory.
    fn is_ignored(&mut self, path: &BStr, is_directory: bool) -> Result<bool> {
        for directory in iter_ancestors(path) {
            if !self.ignored_directories.contains_key(directory) {
                let is_ignored = self.matches_ignore_rule(directory, true);
                let worktree = self.worktree;
                if !is_ignored {
                    self.load_ignore_file(
                        &worktree.resolve_path(directory).join(".gitignore"),
                        Some(&worktree.root),
                    )?;
                }
                self.ignored_directories.insert(directory.into(), is_ignored);
            }
            if self.ignored_directories[directory] {
                return Ok(true);
            }
        }
        Ok(self.matches_ignore_rule(path, is_directory))
    }

    fn matches_ignore_rule(&self, path: &BStr, is_directory: bool) -> bool {
        let last_match =
            self.rules.pattern_matching_relative_path(path, Some(is_directory), Case::Sensitive);
        last_match.is_some_and(|rule| !rule.pattern.is_negative())
    }

    /// Loads the ignore rules in `file`. If `root` is set, they are relative to the directory of
    /// `file`.
    fn load_ignore_file(&mut self, file: &Path, root: Option<&Path>) -> Result<()> {
        if let Some(DiskFile { bytes, .. }) =
            DiskFile::read(file)?.filter(|disk_file| disk_file.metadata.is_file())
        {
            self.rules.add_patterns_buffer(&bytes, file, root, Default::default())?;
        }
        Ok(())
    }
}

fn is_repository(directory: &Path) -> bool {
    let gitfile = DiskFile::read(&directory.join(".git")).ok().flatten();
    gitfile.is_some_and(|file| file.bytes.starts_with(b"gitdir:"))
        || directory.join(".git/HEAD").exists()
}
