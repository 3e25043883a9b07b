//! Tests for the gate, the git hooks and the rule packs.

mod gate;
pub mod git_hooks;
mod rule_packs;
