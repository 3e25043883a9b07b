//! Wakes the daemon when the trunk ref changes in a local repository.

use std::path::Path;

use notify::event::{EventKind, ModifyKind};
use notify::{RecommendedWatcher, RecursiveMode, Watcher as _};

use crate::util::wakeup::WakeupPipe;

/// Watches `branch` until the returned watcher is dropped. Returns `None` if watching is
/// unavailable; polling still detects every change.
pub fn watch_branch(
    git_dir: &Path,
    branch: &str,
    wakeup_directory: &Path,
) -> Option<RecommendedWatcher> {
    let loose_ref = git_dir.join("refs/heads").join(branch);
    let reftable_list = git_dir.join("reftable/tables.list");
    let files = [loose_ref, reftable_list];
    let wakeup_directory = wakeup_directory.to_owned();
    let directories = files.clone().map(|file| file.parent().map(Path::to_owned));
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        // git updates a ref by renaming a file. Ignore read events, such as those from orch's own
        // fetch.
        if let Ok(notify::Event {
            kind: EventKind::Create(_) | EventKind::Modify(ModifyKind::Name(_)),
            paths,
            ..
        }) = event
            && paths.iter().any(|path| files.contains(path))
        {
            WakeupPipe::send_wakeup(&wakeup_directory);
        }
    })
    .ok()?;
    let watched = directories
        .iter()
        .flatten()
        .filter(|directory| watcher.watch(directory, RecursiveMode::NonRecursive).is_ok());
    (watched.count() > 0).then_some(watcher)
}
