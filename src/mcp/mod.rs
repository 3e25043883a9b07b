//! `orch mcp`: serves the knowledge base as MCP tools over stdio. Standalone, it serves the
//! checkout; inside an agent run, it relays calls to the engine.

mod tools;

use std::path::PathBuf;

use anyhow::Result;
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt as _};
use serde_json::Value;
use tokio::task::block_in_place;

use crate::engine::agent::tools::relay::{self, ToolRequest};
use crate::git::Checkout;
use crate::knowledge::{
    IndexingMode, KnowledgeBaseLocation, KnowledgeRequest, KnowledgeSession, worker,
};
use crate::policy::{CONFIG_PATH, DirectoryFiles, FileSource as _, McpServerName};

/// Serves requests until the client closes the connection.
pub async fn serve_stdio() -> Result<()> {
    let server = match relay::find_tool_socket() {
        Some(socket) => McpServer::Relay(socket),
        None => {
            let root = Checkout::find_root(&std::env::current_dir()?)?;
            McpServer::Standalone(Box::new(Mutex::new(StandaloneState::open(root)?)))
        }
    };
    match server.serve(rmcp::transport::stdio()).await {
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        service => Ok(service?.waiting().await.map(drop)?),
    }
}

enum McpServer {
    Standalone(Box<Mutex<StandaloneState>>),
    Relay(PathBuf),
}

/// The knowledge base session of a checkout, and the config with which it was opened.
struct StandaloneState {
    root: PathBuf,
    config: Option<Vec<u8>>,
    session: KnowledgeSession,
}

impl StandaloneState {
    fn open(root: PathBuf) -> Result<Self> {
        let config = DirectoryFiles(&root).read_file(CONFIG_PATH)?;
        let session = KnowledgeSession::new(
            KnowledgeBaseLocation::from_checkout(&root)?,
            IndexingMode::BestEffort,
        )
        .with_prepacked_model();
        Ok(Self { root, config, session })
    }

    /// Returns the session, reopening it if the config file changed.
    fn refresh_session(&mut self) -> Result<&mut KnowledgeSession> {
        if DirectoryFiles(&self.root).read_file(CONFIG_PATH)? != self.config {
            *self = Self::open(self.root.clone())?;
        }
        Ok(&mut self.session)
    }
}

impl McpServer {
    fn collect_tools(&self) -> Result<Vec<Tool>> {
        let mut tools = tools::build_tool_definitions();
        if let Self::Relay(socket) = self {
            tools.extend(serde_json::from_value::<Vec<Tool>>(relay::send_tool_request(
                socket,
                &ToolRequest::Tools,
            )?)?);
        }
        Ok(tools)
    }

    fn dispatch_tool_call(&self, name: String, arguments: Value) -> Result<Value> {
        let response = match self {
            Self::Relay(socket) => {
                relay::send_tool_request(socket, &ToolRequest::Call { name, arguments })?
            }
            Self::Standalone(state) => {
                let mut state = state.lock();
                let session = state.refresh_session()?;
                let response =
                    session.handle_request(&KnowledgeRequest::from_tool_call(&name, arguments)?)?;
                worker::spawn_pending_indexing(session.location(), &response);
                response
            }
        };
        Ok(tools::truncate_response(response))
    }
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(McpServerName::ORCH, env!("CARGO_PKG_VERSION")))
            .with_instructions(tools::INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = block_in_place(|| self.collect_tools());
        let tools = tools.map_err(|error| ErrorData::internal_error(format!("{error:#}"), None))?;
        Ok(ListToolsResult::with_all_items(tools))
    }

    /// Returns a failure as a tool result, so that the model can read the error and correct its
    /// call.
    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = Value::Object(call.arguments.unwrap_or_default());
        Ok(match block_in_place(|| self.dispatch_tool_call(call.name.into_owned(), arguments)) {
            Ok(response) => CallToolResult::structured(response),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]),
        }
        .into())
    }
}
