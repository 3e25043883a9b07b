//! Reads and writes the refs of orch's clone in process.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use fs_err as fs;
use gix::lock::acquire::Fail;
use gix::refs::file::transaction::PackedRefs;
use gix::refs::store::WriteReflog;
use gix::refs::transaction::{LogChange, PreviousValue, RefEdit};
use walkdir::WalkDir;

use super::corruption::REPAIR_HINT;
use crate::git::{CommitId, ObjectStore};
use crate::util::blocking::run_blocking;
use crate::util::file_lock::FileLock;
use crate::util::fs::{remove_path, sync_path};
use crate::util::text::HintedError;

/// A git directory inside the clone that consists of symlinks to the entries of the clone.
pub const VIEW_DIR: &str = "view";

/// A `packed-refs.lock` of this age belongs to a killed process. Git holds it for milliseconds.
const PACKED_REFS_LOCK_TIMEOUT: Duration = Duration::from_secs(10);

impl ObjectStore {
    /// Returns the target of the ref with the full name `name`.
    pub fn find_ref(&self, name: &str) -> Result<Option<CommitId>> {
        self.find_loose_ref(name)?.map_or_else(|| self.find_packed_ref(name), |id| Ok(Some(id)))
    }

    fn find_packed_ref(&self, name: &str) -> Result<Option<CommitId>> {
        let Some(packed) = self.lock_shared_repo().refs.cached_packed_buffer()? else {
            return Ok(None);
        };
        Ok(packed.try_find(name)?.map(|reference| CommitId(reference.target())))
    }

    /// Reads the loose ref `name` directly. Every tick looks up dozens of refs, and gix would also
    /// try each as a tag, a branch and so on.
    fn find_loose_ref(&self, name: &str) -> Result<Option<CommitId>> {
        let id = self.read_loose_ref(name)?.map(CommitId::try_from).transpose();
        id.map_err(|_| {
            let path = self.git_dir().join(name);
            HintedError::new(format!("the local file {} is corrupt", path.display()), REPAIR_HINT)
                .into()
        })
    }

    fn read_loose_ref(&self, name: &str) -> Result<Option<String>> {
        match fs::read(self.git_dir().join(name)) {
            Ok(content) => Ok(Some(String::from_utf8_lossy(content.trim_ascii_end()).into_owned())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Lists the refs under `prefix`, keyed by name. A corrupt loose ref falls back to its packed
    /// value.
    pub fn list_refs(&self, prefix: &str) -> Result<BTreeMap<String, CommitId>> {
        let mut refs = BTreeMap::new();
        // Read loose refs first: one that disappears concurrently has been moved to `packed-refs`.
        for file in WalkDir::new(self.git_dir().join(prefix)) {
            let file = match file.map_err(io::Error::from) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                file => file.with_context(|| format!("cannot list the refs under {prefix}"))?,
            };
            let name = file.path().strip_prefix(self.git_dir())?.to_string_lossy();
            if file.file_type().is_file()
                && gix::validate::reference::name((*name).into()).is_ok()
                && let Some(Ok(id)) = self.read_loose_ref(&name)?.map(CommitId::try_from)
            {
                refs.insert(name.into_owned(), id);
            }
        }
        let mut packed = self.list_packed_refs(prefix)?;
        packed.append(&mut refs);
        Ok(packed)
    }

    pub fn list_packed_refs(&self, prefix: &str) -> Result<BTreeMap<String, CommitId>> {
        let Some(packed) = self.lock_shared_repo().refs.cached_packed_buffer()? else {
            return Ok(BTreeMap::new());
        };
        let reference = packed.iter_prefixed(prefix.into())?.flatten();
        Ok(reference
            .map(|reference| (reference.name.as_bstr().to_string(), CommitId(reference.target())))
            .collect())
    }

    /// Sets the ref `name` to `to` unconditionally, or deletes it if `to` is `None`.
    pub fn set_ref(&self, _lock: &FileLock, name: &str, to: Option<CommitId>) -> Result<()> {
        if self.find_ref(name)? == to {
            return Ok(());
        }
        let edit = match to {
            Some(to) => build_ref_update(name, PreviousValue::Any, to, None)?,
            None => RefEdit::delete(name.try_into()?, PreviousValue::Any),
        };
        self.commit_ref_edits(&self.lock_refs()?, &[edit], None)
            .with_context(|| format!("cannot update the ref {name}"))
    }

    /// Sets the ref `name` to `to` only if it is still at `from`, and appends `reflog_message` to
    /// its reflog.
    pub fn compare_and_swap_ref(
        &self,
        _lock: &FileLock,
        name: &str,
        from: Option<CommitId>,
        to: CommitId,
        reflog_message: &str,
    ) -> Result<()> {
        let expected = from.map_or(PreviousValue::MustNotExist, |from| {
            PreviousValue::MustExistAndMatch(from.0.into())
        });
        let edit = build_ref_update(name, expected, to, Some(reflog_message))?;
        self.commit_ref_edits(&self.lock_refs()?, &[edit], None)
            .with_context(|| format!("cannot update the ref {name}"))
    }

    /// Serializes ref transactions across orch processes. Git subprocesses do not take this lock.
    pub fn lock_refs(&self) -> Result<FileLock> {
        FileLock::acquire_blocking(&self.git_dir().join("orch-refs.lock"))
    }

    /// Commits `edits` in one gix transaction. All objects are durable before a ref changes, and
    /// the refs are durable on return. `packing` also writes the new values to `packed-refs`.
    pub fn commit_ref_edits(
        &self,
        _refs_lock: &FileLock,
        edits: &[RefEdit],
        packing: Option<PackedRefs<'_>>,
    ) -> Result<()> {
        let git_dir = self.git_dir();
        let names: Vec<String> = edits.iter().map(|edit| edit.name.to_string()).collect();
        self.wait_for_packed_refs_lock("packed-refs")?;
        names.iter().try_for_each(|name| self.remove_stale_lock(name))?;
        self.syncer.sync_with_children(&git_dir.join("objects"))?;

        let mut refs = self.lock_shared_repo().refs.clone();
        refs.write_reflog = WriteReflog::Normal;
        let time = format!("{} +0000", jiff::Timestamp::now().as_second());
        let committer =
            gix::actor::SignatureRef { name: "orch".into(), email: "".into(), time: &time };
        refs.transaction()
            .packed_refs(packing.unwrap_or_default())
            .prepare(
                edits.iter().cloned(),
                Fail::Immediately,
                Fail::AfterDurationWithBackoff(PACKED_REFS_LOCK_TIMEOUT),
            )?
            .commit(committer)?;

        for name in names {
            let reflog = git_dir.join("logs").join(&name);
            if reflog.is_file() {
                sync_path(&reflog)?;
                self.syncer.sync_ancestors(&reflog, &git_dir.join("logs"))?;
            }
            self.syncer.sync_ancestors(&git_dir.join(name), git_dir)?;
        }
        Ok(())
    }

    pub fn remove_stale_locks(&self, prefix: &str) -> Result<()> {
        let _refs_lock = self.lock_refs()?;
        let files = fs::read_dir(self.git_dir().join(prefix)).into_iter().flatten().flatten();
        let mut locks =
            files.map(|file| file.path()).filter(|path| path.extension() == Some("lock".as_ref()));
        locks.try_for_each(fs::remove_file)?;
        // Deleting a ref also locks `packed-refs`.
        ["packed-refs", &format!("{VIEW_DIR}/packed-refs")]
            .into_iter()
            .try_for_each(|name| self.wait_for_packed_refs_lock(name))
    }

    /// Waits until the lock of the file `name` is released, or is stale and can be removed. A
    /// concurrent `git fetch --prune` may hold it.
    fn wait_for_packed_refs_lock(&self, name: &str) -> Result<()> {
        let path = self.git_dir().join(format!("{name}.lock"));
        let start = Instant::now();
        while let Ok(metadata) = fs::metadata(&path) {
            // The modification time is in the future if the clock was set back.
            let age = metadata.modified()?.elapsed().unwrap_or_else(|_| start.elapsed());
            if age >= PACKED_REFS_LOCK_TIMEOUT {
                return self.remove_stale_lock(name);
            }
            run_blocking(|| std::thread::sleep(Duration::from_millis(10)));
        }
        Ok(())
    }

    pub fn remove_stale_lock(&self, name: &str) -> Result<()> {
        Ok(remove_path(&self.git_dir().join(format!("{name}.lock")))?)
    }
}

/// Builds the edit that sets the ref `name` to `to`. With a `reflog_message`, the edit creates the
/// reflog if there is none.
pub fn build_ref_update(
    name: &str,
    expected: PreviousValue,
    to: CommitId,
    reflog_message: Option<&str>,
) -> Result<RefEdit> {
    let log = LogChange {
        force_create_reflog: reflog_message.is_some(),
        message: reflog_message.unwrap_or_default().into(),
        ..LogChange::default()
    };
    Ok(RefEdit::update_with_log(name.try_into()?, to.0, expected, log))
}
