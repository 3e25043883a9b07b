//! The paths of orch's state that the sandbox hides.

use std::path::PathBuf;

use fs_err as fs;

use crate::util::state_dir::StateDir;

/// Lists the state directories of this user's other checkouts, which hold tokens and client
/// credentials.
pub(super) fn list_sibling_state_dirs(state: &StateDir) -> impl Iterator<Item = PathBuf> {
    let entries = state.path().parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path != state.path() && path.is_dir())
}
