//! Relays requests from `orch mcp` and `orch context` in a run's sandbox to the engine. Wire format
//! in both directions: one JSON value, terminated by end of stream.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::policy::gate::hook;
use crate::util::socket::send_request;

/// File name of the tool socket, in the same directory as the gate socket.
pub(super) const SOCKET_NAME: &str = "tools";
/// The engine serves requests sequentially, and a search may take up to two minutes.
const RESPONSE_TIMEOUT: Duration = Duration::from_mins(10);

#[derive(Serialize, Deserialize)]
pub enum ToolRequest {
    /// Lists the run's tools in MCP format, excluding the knowledge base tools.
    Tools,
    Call {
        name: String,
        arguments: Value,
    },
}

/// Returns the path of the tool socket, if this process is part of a run.
pub fn find_tool_socket() -> Option<PathBuf> {
    Some(hook::find_gate_socket()?.with_file_name(SOCKET_NAME))
}

pub fn send_tool_request(socket: &Path, message: &ToolRequest) -> Result<Value> {
    let response: Result<Value, String> = exchange_message(socket, message)
        .and_then(|response| Ok(serde_json::from_str(&response)?))
        .with_context(|| {
            format!("no valid response from the engine on the tool socket {}", socket.display())
        })?;
    response.map_err(|message| anyhow!(message))
}

/// Sends `message` to `socket` and returns the unparsed response.
fn exchange_message(socket: &Path, message: &ToolRequest) -> Result<String> {
    Ok(send_request(socket, &serde_json::to_vec(message)?, RESPONSE_TIMEOUT)?)
}
