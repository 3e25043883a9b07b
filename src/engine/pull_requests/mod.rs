//! Pull requests: resolving the target of `orch verify`, and processing open pull requests in the
//! daemon.

mod authorization;
mod managed;
mod poller;
mod process;
mod resolve;
mod snapshot;
mod status_report;

pub use authorization::IsolatedEngine;
pub use poller::{PollerScope, PullRequestPoller};
pub use resolve::{ResolvedVerifyTarget, VerifyTargetQuery};
pub use status_report::ForgeStatusReport;
