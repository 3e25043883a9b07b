//! Tests for the daemon and its steps, from a pushed topic to commits on trunk.

mod budgets;
mod claims;
mod clients;
mod codegen;
mod corruption;
mod council;
mod crash_recovery;
mod directing;
mod disk_usage;
mod external_failures;
mod landing;
mod memory;
mod merge_queue;
mod metrics;
mod planning;
mod prompts;
mod pull_requests;
mod restart;
mod soak;
mod todos;
mod trunk_health;
mod verification;
mod workspaces;
