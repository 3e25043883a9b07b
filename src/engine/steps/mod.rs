//! The steps of a topic: plan, council, execute, verify and land, and the manager's runs.

mod council;
pub mod execute;
pub mod land;
pub mod manager;
pub mod plan;
pub mod verify;
