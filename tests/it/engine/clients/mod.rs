//! Tests for the agent client backends, and for the hook that those clients call.

mod claude_streams;
mod hook;
mod real;
mod ungated;
