//! Decides whether a tool call is allowed. Reads the file system, but never modifies it or runs a
//! program.
//!
//! The gate provides early feedback and is not a security boundary: it evaluates the declared
//! effects of a call, and cannot inspect the programs that the call starts.

mod call;
mod change;
mod command;
mod denial;
mod evaluator;
mod fs_view;
pub mod hook;
mod paths;
mod read_only;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

pub use call::{CallKind, FileEdit, ToolAction, ToolCall};
pub use change::{ContentChange, Replacement};
pub use hook::payload::{ClientKind, HookPayload};

use super::Policy;
use crate::util::glob::Globs;
use evaluator::Evaluator;

/// The directories and policy that apply to an agent's tool calls. All paths are canonical.
#[derive(Clone, Copy)]
pub struct GateScope<'a> {
    pub policy: &'a Policy,
    /// The root of the worktree or checkout.
    pub root: &'a Path,
    /// The topic's `may_change` globs, which exempt paths from protection.
    pub may_change: &'a Globs,
    /// Denies edits, and denies the shell unless the client has no other way to read files.
    pub read_only: bool,
    /// The run's private temporary directory, `$TMPDIR`. Always readable and writable.
    pub temp_directory: Option<&'a Path>,
    /// The run's toolchain caches, which contain the sources of dependencies. Always readable.
    pub caches: Option<&'a Path>,
    /// Whether this is a user's interactive session, whose client decides on calls that no
    /// repository rule covers.
    pub is_interactive: bool,
}

impl<'a> GateScope<'a> {
    /// Creates the scope for a checkout, outside an agent run.
    pub fn for_checkout(policy: &'a Policy, root: &'a Path, may_change: &'a Globs) -> Self {
        Self {
            policy,
            root,
            may_change,
            read_only: false,
            temp_directory: None,
            caches: None,
            is_interactive: false,
        }
    }
}

/// The rule id of a [`GateDecision::Ask`] for a call that matches no allow rule.
pub const UNLISTED_RULE_ID: &str = "unlisted";
/// The rule id of a [`GateDecision::Ask`] that defers to the client. Returned only if
/// `is_interactive` is set.
pub const DEFER_TO_CLIENT_RULE_ID: &str = "left-to-client";

/// The gate's result. `rule` is the text of a manifest rule or the id of a policy rule; `reason` is
/// shown to the agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GateDecision {
    Allow {
        rule: String,
    },
    /// An `ask` rule matched, or no allow rule matched.
    Ask {
        rule: String,
        reason: String,
    },
    Deny {
        rule: String,
        reason: String,
    },
}

/// Evaluates `call` in `scope`. Never panics: an internal panic is caught and denies the call.
pub fn evaluate_tool_call(scope: &GateScope<'_>, call: &ToolCall) -> GateDecision {
    let home = std::env::home_dir();
    let evaluate = || Evaluator::new(*scope, home.as_deref()).evaluate_call(call);
    catch_unwind(AssertUnwindSafe(evaluate)).unwrap_or_else(|_| GateDecision::Deny {
        rule: "gate-fault".to_owned(),
        reason: format!("internal error: the gate panicked while evaluating this `{}` tool call; retry with a simpler call", call.tool()),
    })
}
