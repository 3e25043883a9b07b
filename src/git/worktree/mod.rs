//! A directory in which a tree is checked out for an agent or a check.
//!
//! The directory has its own `.git`, which orch never trusts: orch reads the files through the
//! clone, with an index stored outside the worktree.

mod disk;
mod files;
mod git_dir;
mod status;
mod submodule;
mod untracked;

pub use untracked::is_too_deep;

use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use bstr::{BStr, BString, ByteSlice as _};
use fs_err as fs;

use super::{CommitId, Git, Repo, TreeId};
use crate::util::blocking::run_blocking;
use crate::util::fs::{remove_path, write_atomically};
use crate::util::glob::is_within;
use status::{WorktreeStatus, read_index};
use submodule::Submodule;
use untracked::UntrackedPaths;

/// Git matches every file against every pathspec, so with more paths than this a full scan is
/// faster.
const MAX_PATHSPECS: usize = 32;

/// Build output that is excluded from changes even if the repository does not ignore it. Each item
/// is a pattern and an optional marker file that indicates use of the build tool.
const BUILD_OUTPUT_PATTERNS: [(&str, Option<&str>); 12] = [
    ("/target", Some("Cargo.toml")),
    ("node_modules", None),
    ("/coverage", Some("package.json")),
    (".nyc_output", None),
    (".eslintcache", None),
    ("/.venv", None),
    ("/.coverage", None),
    ("/htmlcov", None),
    ("/.hypothesis", None),
    ("/.tox", None),
    ("__pycache__", None),
    ("*.egg-info", None),
];

pub struct Worktree {
    pub root: PathBuf,
    index: PathBuf,
    excludes: PathBuf,
    git: Git,
    repo: Repo,
}

/// The contents of a worktree.
pub struct WorktreeSnapshot {
    pub tree: TreeId,
    /// Directories that a tree cannot represent: nested repositories, modified submodules and
    /// directories that are [too deep](is_too_deep). Each ends in a slash.
    pub nested_paths: Vec<BString>,
}

impl Worktree {
    /// Returns the worktree in `base_dir`, which also holds its index and exclude file.
    pub fn new(repo: &Repo, base_dir: &Path) -> Self {
        Self::with_root(repo, base_dir.join("tree"), base_dir)
    }

    fn with_root(repo: &Repo, root: PathBuf, base_dir: &Path) -> Self {
        let index = base_dir.join("index");
        let excludes = base_dir.join("exclude");
        let git = (repo.git.clone().with_current_dir(&root))
            .with_env("GIT_WORK_TREE", &root)
            .with_env("GIT_INDEX_FILE", &index)
            // Read LFS files only from the clone, because a `.lfsconfig` in the worktree could
            // specify any server.
            .with_config("lfs.url", "file:///dev/null")
            .with_env("GIT_LFS_SKIP_SMUDGE", "0")
            .with_env("GIT_ATTR_NOSYSTEM", "1");
        Self { root, index, excludes, git, repo: repo.clone() }
    }

    /// Resets the files to `commit`. Ignored files are kept, and unchanged files keep their mtimes.
    /// `private_paths` are also treated as ignored. Returns the [ignored](Self::list_ignored_paths)
    /// paths.
    pub async fn reset(&self, commit: CommitId, private_paths: &[&str]) -> Result<Vec<BString>> {
        let tree = self.repo.store.get_commit_tree(commit)?;
        fs::create_dir_all(&self.root)?;
        self.index.parent().map(fs::create_dir_all).transpose()?;
        let patterns = self.build_exclude_patterns(tree, private_paths)?;
        if !fs::read_to_string(&self.excludes).is_ok_and(|old| old == patterns) {
            write_atomically(&self.excludes, patterns.as_bytes())?;
        }
        let mut status = self.scan_status();
        let delegated_paths = run_blocking(|| self.check_out_tree(&mut status, tree))?;
        status.modified.clear();
        self.run_index_command(&["checkout-index", "--force", "--index"], &delegated_paths).await?;
        let mut ignored = run_blocking(|| self.remove_untracked(&status))?;
        run_blocking(|| self.reset_git_dir(commit))
            .with_context(|| format!("cannot initialize {}", self.root.join(".git").display()))?;
        for submodule in self.list_submodules(&status) {
            ignored.extend(submodule.reset(private_paths).await?);
        }
        Ok(ignored)
    }

    /// Removes the untracked paths that are not ignored, and returns the ignored ones.
    fn remove_untracked(&self, status: &WorktreeStatus) -> Result<Vec<BString>> {
        loop {
            let UntrackedPaths { files, repositories, ignored, unsupported } =
                self.classify_untracked(&status.index, &status.untracked)?;
            let paths_to_remove = [files, repositories, unsupported].concat();
            paths_to_remove.iter().try_for_each(|path| remove_path(&self.resolve_path(path)))?;
            // An untracked `.gitignore` hides other untracked files, so repeat after removing one.
            if !paths_to_remove.iter().any(|path| path.ends_with(b".gitignore")) {
                return Ok(ignored);
            }
        }
    }

    fn scan_status(&self) -> WorktreeStatus {
        run_blocking(|| WorktreeStatus::scan(&self.root, &self.index, self.hash_kind()))
    }

    fn hash_kind(&self) -> gix::hash::Kind {
        self.repo.store.hash_kind()
    }

    fn list_submodules(&self, status: &WorktreeStatus) -> Vec<Submodule> {
        status.list_submodules().into_iter().map(|gitlink| Submodule::new(self, gitlink)).collect()
    }

    /// Runs the index-modifying git `command` on `paths`, unless `paths` is empty.
    async fn run_index_command(&self, command: &[&str], paths: &[BString]) -> Result<()> {
        if !paths.is_empty() {
            remove_path(&self.index.with_extension("lock"))?;
            let stdin: Vec<u8> =
                paths.iter().flat_map(|path| [path, &b"\0"[..]].concat()).collect();
            self.git.run_with_stdin(&[command, &["-z", "--stdin"]].concat(), &stdin).await?;
        }
        Ok(())
    }

    fn build_exclude_patterns(&self, tree: TreeId, private_paths: &[&str]) -> Result<String> {
        let exists = |path: &str| {
            anyhow::Ok(self.repo.store.find_entry(tree, path.trim_matches('/'))?.is_some())
        };
        let user_patterns = fs::read(&self.repo.ignore_file).unwrap_or_default();
        let mut patterns = format!("{}\n", user_patterns.as_bstr());
        for (pattern, marker_file) in BUILD_OUTPUT_PATTERNS {
            if !exists(pattern)? && marker_file.map_or(Ok(true), exists)? {
                patterns += &format!("{pattern}\n");
            }
        }
        for path in private_paths {
            let escaped = path
                .chars()
                .flat_map(|c| "*?[\\ ".contains(c).then_some('\\').into_iter().chain([c]));
            patterns += &format!("/{}\n", escaped.collect::<String>());
        }
        Ok(patterns)
    }

    /// Lists the paths modified, added or deleted since the last reset or snapshot, except
    /// `private_paths`. Each [nested](WorktreeSnapshot::nested_paths) directory is reported as one
    /// path.
    pub async fn list_dirty_paths(&self, private_paths: &[&str]) -> Result<Vec<BString>> {
        let worktree_status = self.scan_status();
        let (mut paths, nested) = self.list_added_paths(&worktree_status, private_paths).await?;
        paths.extend(nested);
        let is_submodule = |path: &&BString| {
            worktree_status
                .index
                .entry_by_path(path.as_bstr())
                .is_some_and(|entry| entry.mode.is_submodule())
        };
        paths.extend(worktree_status.modified.iter().filter(is_submodule).cloned());
        if !worktree_status.modified.is_empty() {
            let pathspecs: Option<Vec<&str>> =
                worktree_status.modified.iter().map(|path| path.to_str().ok()).collect();
            let pathspecs =
                pathspecs.filter(|pathspecs| pathspecs.len() <= MAX_PATHSPECS).unwrap_or_default();
            let options = ["--untracked-files=no", "--ignore-submodules=all", "--no-renames", "--"];
            let args = [&["status", "--porcelain", "-z"], &options[..], &pathspecs].concat();
            // The second column compares the file with the index.
            let listing = self.git.run_for_bytes(&args).await?;
            paths.extend(listing.split_str("\0").filter_map(|line| match line {
                [_, state, b' ', path @ ..] if *state != b' ' => Some(path.into()),
                _ => None,
            }));
        }
        paths.sort();
        Ok(paths)
    }

    /// Returns the new files and the [nested](WorktreeSnapshot::nested_paths) directories.
    async fn list_added_paths(
        &self,
        status: &WorktreeStatus,
        private_paths: &[&str],
    ) -> Result<(Vec<BString>, Vec<BString>)> {
        let UntrackedPaths { mut files, repositories: mut nested, .. } =
            run_blocking(|| self.classify_untracked(&status.index, &status.untracked))?;
        for submodule in self.list_submodules(status) {
            if submodule.has_local_changes().await? {
                nested.push([&submodule.path[..], b"/"].concat().into());
            }
        }
        // `private_paths` are in the exclude file too, but a `.gitignore` in the tree can override
        // it.
        for paths in [&mut files, &mut nested] {
            paths.retain(|path| {
                !private_paths.iter().any(|private_path| is_within(path, private_path))
            });
        }
        Ok((files, nested))
    }

    /// Writes the current files, except `private_paths`, as a tree. The cost grows with the
    /// difference between the files and `base_tree`.
    pub async fn take_snapshot(
        &self,
        base_tree: TreeId,
        private_paths: &[&str],
    ) -> Result<WorktreeSnapshot> {
        let mut status = self.scan_status();
        ensure!(
            status.has_index || !self.index.exists(),
            "cannot read the worktree index {}",
            self.index.display()
        );
        let (files, nested) = self.list_added_paths(&status, private_paths).await?;
        let delegated_paths = run_blocking(|| self.stage_files(&mut status, files))?;
        self.run_index_command(&["update-index", "--add", "--replace"], &delegated_paths).await?;
        if !delegated_paths.is_empty() {
            status.index = run_blocking(|| read_index(&self.index, self.hash_kind()))?;
        }
        let tree = run_blocking(|| self.write_index_tree(&status.index, base_tree))?;
        Ok(WorktreeSnapshot { tree, nested_paths: nested })
    }

    /// Lists the files tracked as of the last reset or snapshot.
    pub fn list_tracked_paths(&self) -> Result<Vec<BString>> {
        let index = run_blocking(|| read_index(&self.index, self.hash_kind()))?;
        Ok(index.entries().iter().map(|entry| entry.path(&index).to_owned()).collect())
    }

    /// Lists the ignored paths. A directory that contains only ignored files is reported as one
    /// path.
    pub fn list_ignored_paths(&self) -> Result<Vec<BString>> {
        let status = self.scan_status();
        let mut paths =
            run_blocking(|| self.classify_untracked(&status.index, &status.untracked))?.ignored;
        for submodule in
            self.list_submodules(&status).iter().filter(|submodule| submodule.is_checked_out())
        {
            paths.extend(submodule.prefix_paths(submodule.worktree.list_ignored_paths()?));
        }
        Ok(paths)
    }

    /// Moves `paths` from the worktree into `directory`, so that a reset does not delete them.
    pub fn move_paths_to(&self, paths: &[BString], directory: &Path) -> Result<()> {
        for from in paths.iter().map(|path| self.resolve_path(path)) {
            let to = directory.join(from.strip_prefix(&self.root)?);
            fs::create_dir_all(to.parent().unwrap_or(directory))?;
            fs::rename(&from, to)?;
        }
        Ok(())
    }

    pub fn resolve_path(&self, relative: &[u8]) -> PathBuf {
        self.root.join(std::ffi::OsStr::from_bytes(relative))
    }
}

/// Iterates over the ancestor directories of `path`, outermost first.
fn iter_ancestors(path: &[u8]) -> impl Iterator<Item = &BStr> {
    path.find_iter("/").map(|slash| path[..slash].as_bstr())
}
