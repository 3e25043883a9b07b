//! Runs blocking work without stalling the async runtime.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Runs `work` on the current thread, after moving the runtime's other tasks to another thread. Use
/// it for work that blocks on a lock or whose cost depends on the repository size. Futures that are
/// joined or selected within the calling task are still blocked.
pub fn run_blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|handle| handle.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
