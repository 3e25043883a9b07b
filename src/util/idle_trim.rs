//! Releases cached data and free heap memory while the daemon is idle.

use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

const IDLE_THRESHOLD: Duration = Duration::from_secs(5);
/// Upper bound on the delay before a trim. With a short poll interval or an open dashboard, the
/// daemon may never reach `IDLE_THRESHOLD`.
const MAX_TRIM_DELAY: Duration = Duration::from_mins(1);

/// Calls `clear_caches` and returns free heap memory to the operating system each time `activity`
/// has had no notification for `IDLE_THRESHOLD`.
pub async fn trim_memory_when_idle(activity: &Notify, clear_caches: impl Fn()) -> ! {
    loop {
        activity.notified().await;
        let idle = async { while timeout(IDLE_THRESHOLD, activity.notified()).await.is_ok() {} };
        timeout(MAX_TRIM_DELAY, idle).await.ok();
        clear_caches();
        trim_heap();
    }
}

/// Calls `malloc_trim`. Without it, glibc retains free pages located below an allocated page.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code)]
fn trim_heap() {
    // SAFETY: `malloc_trim` takes no pointer, locks each arena, and only releases free memory.
    unsafe { libc::malloc_trim(0) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn trim_heap() {}
