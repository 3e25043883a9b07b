//! Limits the size of the state directory. Unlanded work is never removed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result};
use bytesize::ByteSize;
use fs_err as fs;

use crate::engine::backlog::Backlog;
use crate::engine::metrics::MetricsCache;
use crate::engine::runtime::Engine;
use crate::engine::workspace::{self, disk_usage};
use crate::policy::StorageConfig;
use crate::util::blocking::run_blocking;
use crate::util::state_dir::StateDir;

pub const CLEANUP_INTERVAL: Duration = Duration::from_hours(1);
/// A shorter interval for low disk space, during which no step can start.
pub const LOW_SPACE_CLEANUP_INTERVAL: Duration = Duration::from_mins(1);

/// Returns whether `interval` has elapsed since the last cleanup. If so, records the start of a new
/// one.
pub fn try_start_cleanup(state: &StateDir, interval: Duration) -> bool {
    let timestamp_file = state.get_cleanup_stamp_path();
    let last_cleanup =
        fs::metadata(&timestamp_file).and_then(|timestamp_file| timestamp_file.modified()).ok();
    // A new state directory needs no cleanup.
    let is_due = last_cleanup.is_some_and(|last_cleanup| {
        !last_cleanup.elapsed().is_ok_and(|elapsed| elapsed < interval)
    });
    if is_due || last_cleanup.is_none() {
        // This write can fail on a full disk, in which case a cleanup is needed.
        return fs::File::create(timestamp_file)
            .and_then(|file| file.set_modified(SystemTime::now()))
            .is_err()
            || is_due;
    }
    false
}

pub async fn run_cleanup(engine: Arc<Engine>, backlog: Arc<Backlog>) -> Result<()> {
    // The storage limits are unknown while the policy is invalid.
    let Ok(base) = backlog.base.as_ref().map(Arc::clone) else { return Ok(()) };
    let (result, is_low_on_space) = run_blocking(|| {
        let repo = &engine.repo;
        let limits = &base.policy.config.storage;
        let open_topic_keys =
            backlog.open_topics.keys().map(|topic| topic.to_storage_key()).collect();
        let logs_result =
            delete_old_logs(&repo.state, limits, &open_topic_keys).with_context(|| {
                format!("cannot remove old logs from {}", repo.state.get_logs_directory().display())
            });
        let pull_request_result = workspace::enforce_storage_limits(
            &engine.with_state(repo.state.with_pull_request_namespace()).repo,
            limits,
        );
        let result = logs_result
            .and(workspace::enforce_storage_limits(repo, limits))
            .and(pull_request_result);
        let result = result.and(engine.journal.pack_heads());
        // Update the metrics cache, so that the first metrics query does not have to read every
        // journal.
        MetricsCache::open(&engine).ok();
        (result, is_low_on_space(&repo.state, &backlog))
    });
    // Packing temporarily needs additional disk space.
    result.and(if is_low_on_space { Ok(()) } else { engine.repo.repack_objects().await })
}

pub fn is_low_on_space(state: &StateDir, backlog: &Backlog) -> bool {
    let limits = backlog.base.as_ref().map(|base| &base.policy.config.storage);
    limits.is_ok_and(|limits| disk_usage::is_disk_space_low(state, limits).unwrap_or(false))
}

/// Deletes logs, oldest first. Logs of the topics in `open_topic_keys` count toward `limits.logs`
/// but are never deleted.
fn delete_old_logs(
    state: &StateDir,
    limits: &StorageConfig,
    open_topic_keys: &BTreeSet<String>,
) -> std::io::Result<()> {
    let mut logs = Vec::new();
    let mut total_size = ByteSize(0);
    for directory in fs::read_dir(state.get_logs_directory()).into_iter().flatten().flatten() {
        let is_open = open_topic_keys.contains(&*directory.file_name().to_string_lossy());
        for log in fs::read_dir(directory.path()).into_iter().flatten().flatten() {
            let Some(file) = log.metadata().ok().filter(|file| file.is_file()) else { continue };
            total_size += ByteSize(file.len());
            if !is_open {
                logs.push((file.modified()?, ByteSize(file.len()), log.path()));
            }
        }
    }
    logs.sort();
    for (modified_at, size, path) in logs {
        if total_size > limits.logs || limits.is_expired(modified_at) {
            fs::remove_file(&path)?;
            total_size -= size;
            // `remove_dir` succeeds only once the directory is empty.
            path.parent().and_then(|directory| fs::remove_dir(directory).ok());
        }
    }
    Ok(())
}
