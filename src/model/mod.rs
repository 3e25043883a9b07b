//! The stored formats: topics, the team and the journals.

pub mod journal;
pub mod team;
pub mod topic;
