//! The workflow engine: the daemon, its steps, and the services that the steps share.

pub mod agent;
pub mod backlog;
pub mod control;
pub mod daemon;
mod memory;
pub mod metrics;
pub mod pull_requests;
pub mod rule_check;
pub mod runtime;
pub mod steps;
pub mod workspace;
