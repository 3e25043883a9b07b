//! A mock model server on loopback that returns scripted responses to real agent clients.

mod wire_format;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tiny_http::{Header, Method, Response, Server};

use wire_format::WireFormat;

/// One scripted response. A `ToolAction` is translated to the equivalent tool of each client.
#[derive(Clone)]
pub enum ModelTurn {
    Text(&'static str),
    StructuredReply(Value),
    Action(ToolAction),
    ToolCall(&'static str, Value),
    McpCall {
        server: &'static str,
        tool: &'static str,
        input: Value,
    },
    /// A tool call whose input is plain text instead of JSON.
    CustomToolCall(&'static str, String),
    /// An HTTP status and headers, returned for this request and every later one that matches the
    /// script.
    HttpError(u16, Vec<(&'static str, String)>),
}

#[derive(Clone)]
pub enum ToolAction {
    Bash(String),
    Read(String),
    Search(String),
    Write {
        path: String,
        content: String,
    },
    /// Replaces one whole line.
    Edit {
        path: String,
        old: String,
        new: String,
    },
}

impl ModelTurn {
    pub fn from_bash_command(command: &str) -> Self {
        Self::Action(ToolAction::Bash(command.into()))
    }

    pub fn from_read_path(path: &str) -> Self {
        Self::Action(ToolAction::Read(path.into()))
    }

    pub fn from_search_pattern(pattern: &str) -> Self {
        Self::Action(ToolAction::Search(pattern.into()))
    }

    pub fn from_file_write(path: &str, content: &str) -> Self {
        Self::Action(ToolAction::Write { path: path.into(), content: content.into() })
    }

    pub fn from_file_edit(path: &str, old: &str, new: &str) -> Self {
        Self::Action(ToolAction::Edit { path: path.into(), old: old.into(), new: new.into() })
    }
}

#[derive(Clone)]
pub struct RecordedModelRequest {
    pub headers: Vec<String>,
    pub body: Value,
}

#[derive(Default)]
struct MockModelState {
    /// Each request consumes the next turn of the first script whose marker occurs in its messages.
    scripts: Vec<(String, VecDeque<ModelTurn>)>,
    requests: Vec<RecordedModelRequest>,
    static_responses: HashMap<&'static str, Value>,
}

pub struct MockModel {
    server: Arc<Server>,
    state: Arc<Mutex<MockModelState>>,
}

impl MockModel {
    pub fn start() -> Self {
        let devices = std::fs::read_to_string("/proc/net/dev").unwrap();
        let routes = std::fs::read_to_string("/proc/net/route").unwrap();
        assert!(
            routes.lines().count() <= 1,
            "the network namespace must contain only loopback; run this test with .ci/real-clients. Devices:\n{devices}"
        );
        let model =
            Self { server: Arc::new(Server::http("127.0.0.1:0").unwrap()), state: Arc::default() };
        let server = Arc::clone(&model.server);
        let state = Arc::clone(&model.state);
        std::thread::spawn(move || {
            server.incoming_requests().for_each(|request| handle_request(request, &state))
        });
        model
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.server.server_addr())
    }

    /// Replaces the script for prompts that contain `marker`.
    pub fn set_script(&self, marker: &str, turns: impl IntoIterator<Item = ModelTurn>) {
        let scripts = &mut self.state.lock().unwrap().scripts;
        scripts.retain(|(other, _)| other != marker);
        scripts.insert(0, (marker.to_owned(), turns.into_iter().collect()));
    }

    /// Serves `response` at `path`, for clients that also query an account server.
    pub fn set_static_response(&self, path: &'static str, response: Value) {
        self.state.lock().unwrap().static_responses.insert(path, response);
    }

    pub fn list_requests(&self) -> Vec<RecordedModelRequest> {
        self.state.lock().unwrap().requests.clone()
    }

    /// Returns the concatenated bodies of all requests received so far.
    pub fn concat_request_bodies(&self) -> String {
        self.list_requests().iter().map(|request| request.body.to_string()).collect()
    }
}

impl Drop for MockModel {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

fn handle_request(mut request: tiny_http::Request, state: &Mutex<MockModelState>) {
    let path = request.url().split('?').next().unwrap().to_owned();
    let mut state = state.lock().unwrap();
    let wire_format = match (state.static_responses.get(&*path), WireFormat::from_path(&path)) {
        (Some(static_response), _) => {
            return drop(request.respond(Response::from_data(static_response.to_string())));
        }
        (None, None) => return drop(request.respond(Response::empty(404))),
        // Status 426 makes Codex abandon its WebSocket connection attempt immediately.
        _ if *request.method() != Method::Post => {
            return drop(request.respond(Response::empty(426)));
        }
        (None, Some(wire_format)) => wire_format,
    };
    let body: Value = serde_json::from_reader(request.as_reader()).unwrap_or_default();
    let messages = body.get("messages").unwrap_or(&body["input"]).to_string();
    let script = state
        .scripts
        .iter_mut()
        .find(|(marker, _)| messages.contains(marker))
        .map(|(_, turns)| turns);
    let turn = script.and_then(|turns| match turns.front() {
        Some(http_error @ ModelTurn::HttpError(..)) => Some(http_error.clone()),
        _ => turns.pop_front(),
    });
    let id = state.requests.len();
    let (status, headers, text) = match turn.unwrap_or(ModelTurn::Text("Done.")) {
        ModelTurn::HttpError(status, headers) => (
            status,
            headers,
            json!({"type": "error", "error": {"type": "api_error", "message": "scripted"}})
                .to_string(),
        ),
        turn => (
            200,
            vec![("content-type", "text/event-stream".to_owned())],
            wire_format.encode_stream(id, &body["model"], turn),
        ),
    };
    state.requests.push(RecordedModelRequest {
        headers: request.headers().iter().map(Header::to_string).collect(),
        body,
    });
    let mut response = Response::from_data(text).with_status_code(status);
    for (name, value) in headers {
        response.add_header(Header::from_bytes(name, value).unwrap());
    }
    request.respond(response).ok();
}
