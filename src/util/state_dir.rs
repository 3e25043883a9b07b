//! The directory that holds all of orch's state for one checkout.

use std::fs::DirBuilder;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use fs_err as fs;

use super::env::resolve_env_directory;
use super::format_version;
use super::fs::{load_json, save_json, sync_path};
use super::text::{Digest, HintedError, slugify};

/// Version of the directory layout and of every file that cannot be rebuilt from trunk and the
/// journals.
const FORMAT_VERSION: u32 = 1;

const PULL_REQUESTS_DIRECTORY_NAME: &str = "pulls";

#[derive(Clone, Debug)]
pub struct StateDir {
    root: PathBuf,
    /// `root`, or the subdirectory of it that holds the current namespace's worktrees, caches and
    /// check results.
    namespace_dir: PathBuf,
}

impl StateDir {
    /// Returns the state directory of the checkout at `root`.
    pub fn from_checkout_root(root: &Path) -> Self {
        Self::from_state_home(&resolve_env_directory("XDG_STATE_HOME", ".local/state"), root)
    }

    /// Returns the state directory of the checkout at `root`, with `state_home` in place of
    /// `$XDG_STATE_HOME`.
    pub fn from_state_home(state_home: &Path, root: &Path) -> Self {
        let name = slugify(&root.file_name().unwrap_or_default().to_string_lossy());
        let digest = Digest::from_parts([root.as_os_str().as_bytes()]);
        Self::from_path(state_home.join("orch").join(format!("{name}-{}", digest.as_short_hex())))
    }

    fn from_path(root: PathBuf) -> Self {
        Self { namespace_dir: root.clone(), root }
    }

    /// Returns the same state directory with the nested namespace `name`, for work whose artifacts
    /// must not affect the checks of other work.
    fn with_namespace(&self, name: impl AsRef<Path>) -> Self {
        Self { root: self.root.clone(), namespace_dir: self.namespace_dir.join(name) }
    }

    /// Returns the namespace for pull requests, whose worktrees, caches and check results are never
    /// used to land a topic.
    pub fn with_pull_request_namespace(&self) -> Self {
        self.with_namespace(PULL_REQUESTS_DIRECTORY_NAME)
    }

    /// Returns a namespace used only by pull request `number`, for isolating an untrusted author's
    /// code.
    pub fn with_isolated_namespace(&self, number: u64) -> Self {
        self.with_pull_request_namespace().with_namespace(format!("cold-{number}"))
    }

    /// Returns the namespace for a separate shallow clone of trunk.
    pub fn with_shallow_clone_namespace(&self) -> Self {
        self.with_namespace("shallow")
    }

    /// Creates the directory if it is missing. Fails without modifying it if it has a newer format
    /// version.
    pub fn create(self) -> Result<Self> {
        let file = self.root.join("format.json");
        let format_json = fs::read_to_string(&file).unwrap_or_default();
        let format_message = || {
            format!(
                "a newer orch wrote the state directory {} (format version {}, supported format version: {FORMAT_VERSION})",
                self.root.display(),
                load_json::<serde_json::Value>(&file).unwrap_or_default()["format"]
            )
        };
        ensure!(
            !format_version::is_newer_format(&format_json, FORMAT_VERSION),
            HintedError::new(format_message(), "upgrade orch")
        );
        let create_result =
            DirBuilder::new().recursive(true).mode(0o700).create(&self.namespace_dir);
        if load_json::<serde_json::Value>(&file).is_none() {
            // Sync the ancestors, so that the entries of the new directories are durable too.
            for directory in self.root.ancestors().skip(1).take(3) {
                sync_path(directory).ok();
            }
            // Ignore write errors, so that read-only commands work on a full disk.
            save_json(&file, &serde_json::json!({"format": FORMAT_VERSION})).ok();
        }
        let canonicalize = |()| {
            Ok(Self {
                root: fs::canonicalize(&self.root)?,
                namespace_dir: fs::canonicalize(&self.namespace_dir)?,
            })
        };
        create_result.and_then(canonicalize).with_context(|| {
            format!(
                "cannot create {}; set XDG_STATE_HOME to a writable directory",
                self.root.display()
            )
        })
    }

    pub fn path(&self) -> &Path {
        &self.root
    }

    pub fn get_log_path(&self, name: &str) -> PathBuf {
        self.get_logs_directory().join(name)
    }

    /// Returns a new timestamped path for files of the topic `name` that cannot be committed.
    /// Cleanup never removes it.
    pub fn generate_recovery_path(&self, name: &str) -> PathBuf {
        let now = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S%.6f");
        self.root.join("rescued").join(name).join(now.to_string())
    }

    pub fn get_trunk_name_path(&self) -> PathBuf {
        self.root.join("trunk.json")
    }

    /// Returns the path of the file that lists the topic files passed to `orch run`.
    pub fn get_local_topics_path(&self) -> PathBuf {
        self.root.join("handed.json")
    }

    /// Returns the path of the file that lists the topics that were open at the last notification
    /// check.
    pub fn get_tracked_topics_path(&self) -> PathBuf {
        self.root.join("followed.json")
    }

    pub fn get_seen_pull_requests_path(&self) -> PathBuf {
        self.root.join("pulls-seen.json")
    }

    pub fn get_finished_cache_path(&self) -> PathBuf {
        self.root.join("finished.json")
    }

    pub fn get_metrics_cache_path(&self) -> PathBuf {
        self.root.join("metrics.json")
    }

    /// Returns the path of the file whose modification time is the start of the last cleanup by any
    /// orch process.
    pub fn get_cleanup_stamp_path(&self) -> PathBuf {
        self.root.join("tidied")
    }

    pub fn get_logs_directory(&self) -> PathBuf {
        self.root.join("logs")
    }

    pub fn get_knowledge_cache_directory(&self) -> PathBuf {
        self.root.join("context")
    }

    /// Returns the directory that stores the dashboard's port and token. The sandbox hides it.
    pub fn get_dashboard_directory(&self) -> PathBuf {
        self.root.join("dashboard")
    }

    pub fn get_client_caches_directory(&self) -> PathBuf {
        self.root.join("client-caches")
    }

    pub fn get_client_homes_directory(&self) -> PathBuf {
        self.root.join("client-homes")
    }

    pub fn get_engine_lock_path(&self) -> PathBuf {
        self.root.join("engine.lock")
    }

    pub fn get_journal_lock_path(&self) -> PathBuf {
        self.root.join("journal.lock")
    }

    pub fn get_trunk_lock_path(&self) -> PathBuf {
        self.root.join("trunk.lock")
    }

    pub fn get_claims_lock_path(&self) -> PathBuf {
        self.root.join("claims.lock")
    }

    pub fn get_branches_lock_path(&self) -> PathBuf {
        self.root.join("heads.lock")
    }

    pub fn get_submodules_lock_path(&self) -> PathBuf {
        self.root.join("submodules.lock")
    }

    /// Returns the path of the lock that is held while the clone uses the checkout's objects as
    /// alternates.
    pub fn get_alternates_lock_path(&self) -> PathBuf {
        self.root.join("borrowed.lock")
    }

    pub fn get_chat_lock_path(&self) -> PathBuf {
        self.root.join("chat.lock")
    }

    pub fn get_draft_confirmation_lock_path(&self) -> PathBuf {
        self.root.join("confirm.lock")
    }

    pub fn get_planning_lock_path(&self, topic_key: &str) -> PathBuf {
        self.get_log_path(topic_key).join("planning.lock")
    }

    /// Returns the path of the lock for `resource`. It is a sibling of the state directory, so that
    /// all of the user's checkouts share it.
    pub fn get_resource_lock_path(&self, resource: &str) -> PathBuf {
        self.root.with_file_name(format!(
            "resource-{}.lock",
            Digest::from_parts([resource]).as_short_hex()
        ))
    }

    /// Returns the state home of the separate clone in which `orch check` and git hooks run
    /// generators.
    pub fn get_generator_state_home(&self) -> PathBuf {
        self.root.join("check")
    }

    pub fn get_rate_limit_path(&self, host: &str) -> PathBuf {
        self.root.join(format!("rate-limit-{}.json", Digest::from_parts([host]).as_short_hex()))
    }

    pub fn get_pull_requests_directory(&self) -> PathBuf {
        self.root.join(PULL_REQUESTS_DIRECTORY_NAME)
    }

    pub fn get_pull_request_judgement_path(&self, request_name: &str) -> PathBuf {
        self.get_pull_requests_directory().join(format!("{request_name}.judged.json"))
    }

    pub fn get_pull_request_record_path(&self, number: u64) -> PathBuf {
        self.get_pull_requests_directory().join(format!("{number}.json"))
    }

    /// Returns the root of the current namespace, which contains the clone, the check cache and the
    /// worktree pools.
    pub fn namespace_directory(&self) -> &Path {
        &self.namespace_dir
    }

    pub fn get_clone_directory(&self) -> PathBuf {
        self.namespace_dir.join("clone.git")
    }

    pub fn get_check_cache_directory(&self) -> PathBuf {
        self.namespace_dir.join("passes")
    }

    /// Returns the directory into which a repair moves the clone's corrupt files.
    pub fn get_quarantine_directory(&self) -> PathBuf {
        self.namespace_dir.join("corrupt")
    }

    pub fn get_repair_lock_path(&self) -> PathBuf {
        self.namespace_dir.join("repair.lock")
    }

    pub fn get_pool_directory(&self, pool_name: &str) -> PathBuf {
        self.namespace_dir.join(pool_name)
    }
}
