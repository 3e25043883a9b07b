//! Callbacks for the gate events of one run.

use serde::{Deserialize, Serialize};

use super::messaging::RunMessages;
use crate::policy::Violation;

/// One tool call and the gate's decision.
#[derive(Serialize, Deserialize)]
pub struct ToolCallRecord {
    pub tool: String,
    pub summary: String,
    /// The rule id and the reason, if the call was denied.
    pub denial: Option<(String, String)>,
    /// Paths that the call references, relative to the worktree root.
    #[serde(skip)]
    pub paths: Vec<String>,
}

/// Receives the gate events of one run.
pub trait GateObserver: Sync {
    /// Handles a tool call. The returned text is sent to the agent with the gate's response.
    fn handle_tool_call(&self, call: &ToolCallRecord) -> Option<String>;

    /// Returns the run's message state, or `None` outside a topic.
    fn messages(&self) -> Option<&RunMessages<'_>> {
        None
    }

    /// Returns the undelivered messages as text. After a read error they are delivered with a later
    /// call.
    fn take_unread_messages(&self) -> Option<String> {
        self.messages()?.take_unread().ok()?
    }

    /// Called when the agent's stop is blocked because its changes have rule violations.
    fn handle_stop_blocked(&self, _violations: &[Violation]) {}
}

impl<Listener: Fn(&ToolCallRecord) + Sync> GateObserver for Listener {
    fn handle_tool_call(&self, call: &ToolCallRecord) -> Option<String> {
        self(call);
        None
    }
}
