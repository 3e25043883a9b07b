//! Encodes a `ModelTurn` in each provider's wire format. Each format has one client, so tool calls
//! use that client's tool names.

use serde_json::{Value, json};

use super::{ModelTurn, ToolAction};

#[derive(Clone, Copy)]
pub enum WireFormat {
    /// The Anthropic Messages API, used by Claude Code.
    Messages,
    /// The OpenAI Responses API, used by Codex.
    Responses,
    /// The OpenAI Chat Completions API, used by Copilot.
    Completions,
}

enum ModelOutput {
    Text(String),
    Call(&'static str, Value),
    Custom(&'static str, String),
}

impl WireFormat {
    pub fn from_path(path: &str) -> Option<Self> {
        match path.rsplit('/').next()? {
            "messages" => Some(Self::Messages),
            "responses" => Some(Self::Responses),
            "completions" => Some(Self::Completions),
            _ => None,
        }
    }

    pub fn encode_stream(self, id: usize, model: &Value, turn: ModelTurn) -> String {
        let output = match (turn, self) {
            (ModelTurn::Text(text), _) => ModelOutput::Text(text.to_owned()),
            (ModelTurn::StructuredReply(reply), Self::Messages) => {
                ModelOutput::Call("StructuredOutput", reply)
            }
            (ModelTurn::StructuredReply(reply), _) => ModelOutput::Text(reply.to_string()),
            (ModelTurn::Action(action), Self::Messages) => build_claude_call(action),
            (ModelTurn::Action(action), Self::Responses) => build_codex_call(action),
            (ModelTurn::Action(action), Self::Completions) => build_copilot_call(action),
            (ModelTurn::ToolCall(name, input), _) => ModelOutput::Call(name, input),
            (ModelTurn::McpCall { server, tool, input }, Self::Messages) => {
                ModelOutput::Call(format!("mcp__{server}__{tool}").leak(), input)
            }
            (ModelTurn::McpCall { server, tool, input }, Self::Responses) => {
                ModelOutput::Call(format!("mcp__{server}.{tool}").leak(), input)
            }
            (ModelTurn::McpCall { server, tool, input }, Self::Completions) => {
                ModelOutput::Call(format!("{server}-{tool}").leak(), input)
            }
            (ModelTurn::CustomToolCall(name, input), _) => ModelOutput::Custom(name, input),
            (ModelTurn::HttpError(..), _) => unreachable!("an HTTP error turn has no event stream"),
        };
        match self {
            Self::Messages => encode_messages_stream(id, model, output),
            Self::Responses => encode_responses_stream(id, output),
            Self::Completions => encode_completions_stream(id, model, output),
        }
    }
}

fn build_claude_call(action: ToolAction) -> ModelOutput {
    let (tool, input) = match action {
        ToolAction::Bash(command) => ("Bash", json!({"command": command})),
        ToolAction::Read(path) => ("Read", json!({"file_path": path})),
        ToolAction::Search(pattern) => ("Grep", json!({"pattern": pattern})),
        ToolAction::Write { path, content } => {
            ("Write", json!({"file_path": path, "content": content}))
        }
        ToolAction::Edit { path, old, new } => {
            ("Edit", json!({"file_path": path, "old_string": old, "new_string": new}))
        }
    };
    ModelOutput::Call(tool, input)
}

fn build_codex_call(action: ToolAction) -> ModelOutput {
    let shell = |command| ModelOutput::Call("exec_command", json!({"cmd": command}));
    let patch =
        |body| ModelOutput::Custom("apply_patch", format!("*** Begin Patch\n{body}*** End Patch"));
    match action {
        ToolAction::Bash(command) => shell(command),
        ToolAction::Read(path) => shell(format!("sed -n 1,200p {path}")),
        ToolAction::Search(pattern) => shell(format!("rg {pattern}")),
        ToolAction::Write { path, content } => {
            let lines: String = content.lines().flat_map(|line| ["+", line, "\n"]).collect();
            patch(format!("*** Add File: {path}\n{lines}"))
        }
        ToolAction::Edit { path, old, new } => {
            patch(format!("*** Update File: {path}\n@@\n-{old}\n+{new}\n"))
        }
    }
}

fn build_copilot_call(action: ToolAction) -> ModelOutput {
    let (tool, input) = match action {
        ToolAction::Bash(command) => ("bash", json!({"command": command, "description": "Run it"})),
        ToolAction::Read(path) => ("view", json!({"path": path})),
        ToolAction::Search(pattern) => ("grep", json!({"pattern": pattern})),
        ToolAction::Write { path, content } => {
            ("create", json!({"path": path, "file_text": content}))
        }
        ToolAction::Edit { path, old, new } => {
            ("edit", json!({"path": path, "old_str": old, "new_str": new}))
        }
    };
    ModelOutput::Call(tool, input)
}

fn encode_messages_stream(id: usize, model: &Value, output: ModelOutput) -> String {
    let (block, delta, stop_reason) = match output {
        ModelOutput::Call(name, input) => (
            json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        ),
        ModelOutput::Text(text) => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": text}),
            "end_turn",
        ),
        ModelOutput::Custom(..) => unimplemented!("the Messages API has no custom tool calls"),
    };
    let usage = json!({"input_tokens": 10_000, "output_tokens": 100});
    let message = json!({"id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage});
    encode_named_events([
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ])
}

fn encode_responses_stream(id: usize, output: ModelOutput) -> String {
    let call = format!("call_{id}");
    let item = match output {
        ModelOutput::Text(text) => {
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})
        }
        ModelOutput::Call(name, input) => {
            let (namespace, name) =
                name.split_once('.').map_or((None, name), |(a, b)| (Some(a), b));
            json!({"type": "function_call", "call_id": call, "namespace": namespace, "name": name, "arguments": input.to_string()})
        }
        ModelOutput::Custom(name, input) => {
            json!({"type": "custom_tool_call", "call_id": call, "name": name, "input": input})
        }
    };
    let response = json!({"id": format!("resp_{id}")});
    encode_named_events([
        json!({"type": "response.created", "response": response}),
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": response}),
    ])
}

fn encode_completions_stream(id: usize, model: &Value, output: ModelOutput) -> String {
    let (delta, finish_reason) = match output {
        ModelOutput::Text(text) => (json!({"role": "assistant", "content": text}), "stop"),
        ModelOutput::Call(name, input) => {
            let function = json!({"name": name, "arguments": input.to_string()});
            let call = json!({"index": 0, "id": format!("call_{id}"), "type": "function", "function": function});
            (json!({"role": "assistant", "tool_calls": [call]}), "tool_calls")
        }
        ModelOutput::Custom(..) => {
            unimplemented!("the Chat Completions API has no custom tool calls")
        }
    };
    let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
    let chunk = json!({"id": format!("chat_{id}"), "object": "chat.completion.chunk", "created": 0, "model": model, "choices": [choice]});
    format!("data: {chunk}\n\ndata: [DONE]\n\n")
}

fn encode_named_events(events: impl IntoIterator<Item = Value>) -> String {
    let encode_event =
        |event: Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
    events.into_iter().map(encode_event).collect()
}
