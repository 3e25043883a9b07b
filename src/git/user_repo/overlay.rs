//! Writable object stores that can read all objects of a [`UserRepo`] without modifying it.

use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fs_err as fs;
use tempfile::TempDir;

use crate::git::{Checkout, Git, ObjectStore, Repo, UserRepo, block_on};
use crate::util::file_lock::FileLock;
use crate::util::state_dir::StateDir;

/// A temporary bare repository.
pub struct ObjectOverlay {
    pub store: ObjectStore,
    directory: TempDir,
}

impl ObjectOverlay {
    pub(super) fn new(repo: &UserRepo, extra_object_directory: Option<PathBuf>) -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("orch-").tempdir()?;
        let options =
            gix::create::Options { object_hash: Some(repo.hash_kind()), ..Default::default() };
        gix::create::into(directory.path(), gix::create::Kind::Bare, options)?;
        let store = open_with_alternates(
            directory.path(),
            [repo.get_object_directory()].into_iter().chain(extra_object_directory),
        )?;
        Ok(Self { store, directory })
    }
}

impl UserRepo {
    pub fn create_overlay(&self) -> Result<ObjectOverlay> {
        ObjectOverlay::new(self, None)
    }

    /// Returns the checkout as it would be after `git add --all`. Runs git, so that ignore rules,
    /// filters and line endings apply as in a commit.
    pub fn with_all_files_staged(self) -> Result<Self> {
        let overlay = self.create_overlay()?;
        let index = overlay.directory.path().join("index");
        if let Ok(original) = fs::metadata(&self.index) {
            fs::copy(&self.index, &index)?;
            // Git treats entries that are as new as the index as racily clean, so the copy must
            // keep the original mtime.
            fs::File::options().write(true).open(&index)?.set_modified(original.modified()?)?;
        }
        let git = (self.build_git_command().with_env("GIT_WORK_TREE", &self.root))
            .with_env("GIT_INDEX_FILE", &index)
            .with_env("GIT_OBJECT_DIRECTORY", overlay.directory.path().join("objects"))
            .with_config("core.splitIndex", "false")
            .with_config("core.safecrlf", "false")
            .with_config("core.hooksPath", "/dev/null");
        block_on(stage_all_files(git))?;
        Ok(Self { index, store: overlay.store.clone(), overlay: Some(overlay), ..self })
    }

    /// Opens a clone under `state_home` in which worktrees can be created. Its alternates change on
    /// each use, so it is valid only while the returned lock is held.
    pub async fn open_shared_clone(&self, state_home: &Path) -> Result<(Repo, FileLock)> {
        let checkout = Checkout {
            root: self.root.clone(),
            common_dir: self.common_dir.clone(),
            object_format: self.hash_kind().to_string(),
            git: Git::new(&self.root).with_env("GIT_DIR", &self.git_dir),
        };
        let repo =
            Repo::open_with_state_dir(checkout, StateDir::from_state_home(state_home, &self.root))
                .await?;
        let timeout = std::time::Duration::from_mins(20);
        let lock = FileLock::acquire(&repo.state.get_alternates_lock_path(), timeout).await?;
        let store = open_with_alternates(repo.store.git_dir(), [self.get_object_directory()])?;
        // Hooks never download, so an LFS file whose object is missing remains a pointer.
        let git = repo.git.clone().with_config("lfs.skipDownloadErrors", "true");
        Ok((Repo { store, git, ..repo }, lock))
    }

    fn get_object_directory(&self) -> PathBuf {
        let overlay = self.overlay.as_ref().map(|overlay| overlay.directory.path());
        overlay.unwrap_or(&self.common_dir).join("objects")
    }
}

/// Stages all files except untracked nested repositories: their files belong to another repository,
/// and `git add` fails on one that has no commit.
async fn stage_all_files(git: Git) -> Result<()> {
    let untracked =
        git.run_for_bytes(&["ls-files", "--others", "--exclude-standard", "-z"]).await?;
    // Only nested repositories end in a slash; for other directories git lists the individual
    // files.
    let nested = untracked.split_inclusive(|&byte| byte == 0).filter(|path| path.ends_with(b"/\0"));
    let excluded: Vec<u8> =
        nested.flat_map(|path| [b":(exclude,literal)", path].concat()).collect();
    let add = ["add", "--all", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul"];
    git.with_env("GIT_LITERAL_PATHSPECS", "0").run_with_stdin(&add, &excluded).await?;
    Ok(())
}

/// Opens the bare repository at `git_dir` with `object_directories` as its alternates.
fn open_with_alternates(
    git_dir: &Path,
    object_directories: impl IntoIterator<Item = PathBuf>,
) -> Result<ObjectStore> {
    let lines = object_directories
        .into_iter()
        .map(|directory| [directory.as_os_str().as_bytes(), b"\n"].concat());
    fs::write(git_dir.join("objects/info/alternates"), lines.flatten().collect::<Vec<u8>>())?;
    ObjectStore::open(git_dir)
}
