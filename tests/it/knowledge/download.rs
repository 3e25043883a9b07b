//! Tests for the embedding model download, using a mock Hugging Face Hub on loopback.

use std::fs;
use std::io::Cursor;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use tiny_http::{Response, Server};

use super::{create_env_with_documents, extract_ids};
use crate::support::{CommandOutput, TestEnv, wait_until};

pub struct MockHub {
    server: Arc<Server>,
    /// The path and start offset of each request.
    requests: Arc<Mutex<Vec<(String, usize)>>>,
}

impl MockHub {
    /// Starts the server. `read_file` returns the content at a path in the model repository, or
    /// `None` to leave the request pending.
    pub fn start(read_file: impl Fn(&str) -> Option<Vec<u8>> + Send + 'static) -> Self {
        let hub = Self {
            server: Arc::new(Server::http("127.0.0.1:0").unwrap()),
            requests: Arc::default(),
        };
        let server = Arc::clone(&hub.server);
        let requests = Arc::clone(&hub.requests);
        std::thread::spawn(move || {
            let mut pending_requests = Vec::new();
            for request in server.incoming_requests() {
                let path =
                    request.url().strip_prefix("/Xenova/all-MiniLM-L6-v2/resolve/main/").unwrap();
                let range = request.headers().iter().find(|header| header.field.equiv("range"));
                let offset = range.map_or(0, |range| {
                    range.value.as_str()[6..].trim_end_matches('-').parse().unwrap()
                });
                requests.lock().unwrap().push((path.to_owned(), offset));
                let Some(mut content) = read_file(path) else {
                    pending_requests.push(request);
                    continue;
                };
                let body = content.split_off(offset.min(content.len()));
                let status = if offset > 0 { 206 } else { 200 };
                request
                    .respond(Response::new(status.into(), vec![], Cursor::new(body), None, None))
                    .ok();
            }
        });
        hub
    }

    pub fn build_orch_command(&self, env: &TestEnv, args: &[&str]) -> Command {
        let mut orch = env.build_orch_command(args);
        orch.env_remove("HF_HUB_OFFLINE")
            .env("HF_ENDPOINT", format!("http://{}", self.server.server_addr()));
        orch
    }

    pub fn list_requests(&self) -> Vec<(String, usize)> {
        self.requests.lock().unwrap().clone()
    }
}

impl Drop for MockHub {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

pub fn resolve_model_cache_dir(env: &TestEnv) -> PathBuf {
    env.resolve_path("home/.cache/orch/models/all-MiniLM-L6-v2")
}

#[test]
fn search_starts_download_without_blocking() {
    let env = create_env_with_documents();
    let hub = MockHub::start(|_| None);
    let search = CommandOutput::from_command(
        &mut hub.build_orch_command(&env, &["context", "search", "arrows", "--json"]),
    );
    let response = search
        .assert_exit_code(0)
        .assert_stdout_contains("the model is being downloaded")
        .parse_json();
    assert_eq!(extract_ids(&response["results"]), ["game/archers"]);
    wait_until("the download request", || hub.list_requests().len() == 1);
    drop(hub);
    wait_until("the download to fail", || {
        resolve_model_cache_dir(&env).join("failure.txt").exists()
    });
}

#[test]
fn discards_invalid_download_and_delays_retry() {
    let env = create_env_with_documents();
    let hub = MockHub::start(|_| Some(b"<html>Log in to the Wi-Fi</html>".into()));
    for args in [&["context", "rebuild"][..], &["context", "search", "arrows"]] {
        CommandOutput::from_command(&mut hub.build_orch_command(&env, args))
            .assert_exit_code(0)
            .assert_stderr_contains("does not have the expected size and SHA-256 digest");
    }
    assert_eq!(hub.list_requests().len(), 1);
    assert!(
        fs::read_dir(resolve_model_cache_dir(&env)).unwrap().all(|file| !file
            .unwrap()
            .path()
            .to_str()
            .unwrap()
            .contains("tokenizer"))
    );
}

#[test]
fn search_reports_unwritable_model_cache() {
    let env = create_env_with_documents();
    let hub = MockHub::start(|_| None);
    fs::write(env.resolve_path("home/cache"), "not a directory").unwrap();
    let mut search = hub.build_orch_command(&env, &["context", "search", "arrows", "--json"]);
    let output =
        CommandOutput::from_command(search.env("XDG_CACHE_HOME", env.resolve_path("home/cache")));
    let response = output
        .assert_exit_code(0)
        .assert_stdout_contains("set XDG_CACHE_HOME to a writable directory")
        .parse_json();
    assert_eq!(extract_ids(&response["results"]), ["game/archers"]);
    assert!(response["pending"].is_null());
}

#[test]
fn skips_download_when_disabled_or_model_is_local() {
    let env = create_env_with_documents();
    let hub = MockHub::start(|_| Some(vec![]));
    env.write_file("broken/model.onnx", "not a model");
    env.write_file("broken/tokenizer.json", "{}");
    let cases = [
        ("embeddings = false", "context.embeddings is false"),
        ("model = 'nowhere'", "cannot read"),
        ("model = 'broken'", "cannot load"),
    ];
    for (setting, notice) in cases {
        env.write_file(".orch/config.toml", format!("[context]\n{setting}"));
        CommandOutput::from_command(&mut hub.build_orch_command(&env, &["context", "rebuild"]))
            .assert_exit_code(0)
            .assert_stderr_contains(notice);
    }
    assert!(hub.list_requests().is_empty());
}
