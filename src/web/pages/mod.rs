//! The dashboard's pages. maud escapes every interpolated value; `PreEscaped` is never used.

pub mod board;
mod chart;
pub mod chat;
mod components;
pub mod knowledge;
pub mod layout;
pub mod metrics;
pub mod topic;
pub mod topics;
