//! The engine side of orch's MCP server. Serves requests from the run's base commit.

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::relay::{SOCKET_NAME, ToolRequest};
use super::skills::{self, Skill};
use crate::engine::agent::RunSpec;
use crate::engine::agent::messaging::RunMessages;
use crate::engine::agent::socket::RequestSocket;
use crate::knowledge::{KnowledgeBaseLocation, KnowledgeRequest, worker};
use crate::util::blocking::run_blocking;

const MAX_MESSAGE_BYTES: u64 = 1 << 20;

pub struct ToolServer<'a> {
    run_spec: &'a RunSpec<'a>,
    socket: RequestSocket,
    skills: Vec<Skill>,
    knowledge: OnceCell<KnowledgeBaseLocation>,
}

impl<'a> ToolServer<'a> {
    pub fn bind(run_spec: &'a RunSpec<'a>) -> Result<Self> {
        let socket = RequestSocket::bind(
            run_spec.workspace.private_dir().join(SOCKET_NAME),
            MAX_MESSAGE_BYTES,
        )?;
        let files = run_spec.workspace.base.as_file_source();
        let skills =
            run_spec.settings.skills.iter().map(|directory| Skill::load(&files, directory));
        let skills = skills.collect::<Result<_>>()?;
        Ok(Self { run_spec, socket, skills, knowledge: OnceCell::new() })
    }

    /// Handles requests sequentially, so that an agent cannot load several embedding models at
    /// once.
    pub async fn serve(&self) -> ! {
        loop {
            let (message, connection) = self.socket.accept_request().await;
            let response =
                self.handle_request(&message).await.map_err(|error| format!("{error:#}"));
            if let Err(error) =
                connection.send_response(json!(response).to_string().as_bytes()).await
            {
                tracing::debug!("cannot send the response to a tool call: {error:#}");
            }
        }
    }

    async fn handle_request(&self, message: &[u8]) -> Result<Value> {
        let run_messages = self.run_spec.observer.messages();
        match serde_json::from_slice(message).with_context(|| {
            format!(
                "cannot parse the tool request as JSON ({} bytes, limit {MAX_MESSAGE_BYTES})",
                message.len()
            )
        })? {
            ToolRequest::Tools => Ok(RunMessages::build_tool_definitions()
                .into_iter()
                .filter(|_| run_messages.is_some())
                .chain(skills::build_tool_definition(&self.skills))
                .collect()),
            ToolRequest::Call { name, arguments } if name == skills::TOOL_NAME => {
                skills::call_tool(&self.skills, &arguments)
            }
            ToolRequest::Call { name, arguments } => {
                if let Some(result) =
                    run_messages.and_then(|run_messages| run_messages.call_tool(&name, &arguments))
                {
                    return result;
                }
                let request = KnowledgeRequest::from_tool_call(&name, arguments)?;
                worker::send_request(self.load_knowledge_base().await?, request).await
            }
        }
    }

    /// Returns the knowledge base, restricted to the files that the manifest allows the agent to
    /// read.
    async fn load_knowledge_base(&self) -> Result<&KnowledgeBaseLocation> {
        let workspace = &self.run_spec.workspace;
        let is_readable = |file: &str| workspace.base.policy.is_readable_by_agents(file);
        let restrict = || async {
            run_blocking(|| workspace.get_knowledge_location().with_read_filter(is_readable))
        };
        self.knowledge.get_or_try_init(restrict).await
    }
}
