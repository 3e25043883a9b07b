//! Notifies a running daemon that trunk may have moved.

use anyhow::Result;

use crate::git::{TrunkName, UserRepo};
use crate::util::state_dir::StateDir;
use crate::util::wakeup::WakeupPipe;

/// Wakes each daemon whose trunk ref was updated. `input` has one line per ref: `OLD NEW NAME`. A
/// push appears as an update of the remote-tracking branch.
pub fn notify_daemons(user_repo: &UserRepo, input: &str) -> Result<()> {
    let updated_refs: Vec<&str> =
        input.lines().filter_map(|line| line.rsplit(' ').next()).collect();
    // Worktrees share their refs, and the daemon may have been started in any of them.
    for state in user_repo.list_checkouts()?.iter().map(|root| StateDir::from_checkout_root(root)) {
        let Some(TrunkName { remote, branch }) = TrunkName::load(&state) else {
            continue;
        };
        let tracking_ref = remote.map(|remote| format!("refs/remotes/{remote}/{branch}"));
        let mut names = tracking_ref.into_iter().chain([format!("refs/heads/{branch}")]);
        if names.any(|name| updated_refs.contains(&&*name)) {
            WakeupPipe::send_wakeup(state.path());
        }
    }
    Ok(())
}
