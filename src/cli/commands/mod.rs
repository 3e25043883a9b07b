//! One module for each command.

pub mod chat;
pub mod check;
pub mod context;
pub mod explain;
pub mod git_hook;
pub mod hook;
pub mod hooks;
mod interview;
pub mod look;
pub mod mail;
pub mod manual;
pub mod metrics;
pub mod plan;
pub mod setup;
pub mod steer;
pub mod ui;
pub mod verify;
pub mod watch;
