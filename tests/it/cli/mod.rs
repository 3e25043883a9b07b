//! Tests for the commands that inspect and control a repository, and for their input handling.

pub mod check;
mod completions;
mod control;
mod explain;
mod input_files;
mod limits;
mod linking;
