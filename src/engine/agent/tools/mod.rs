//! Tools available to a todo agent in addition to its client's built-in tools: orch's MCP server,
//! the configured MCP servers, and skills. Every call goes through the gate first.

mod mcp_config;
pub mod relay;
mod server;
mod skills;

pub use mcp_config::RunMcpServers;
pub use server::ToolServer;
