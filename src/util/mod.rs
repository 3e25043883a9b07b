//! Text, globs, files, locks and the environment. Depends on no other module of orch.

pub mod blocking;
pub mod env;
pub mod file_lock;
pub mod format_version;
pub mod fs;
pub mod glob;
pub mod idle_trim;
pub mod socket;
pub mod state_dir;
pub mod text;
pub mod wakeup;
