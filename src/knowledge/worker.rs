//! Runs search and embedding in a subprocess, whose memory is released on exit. It terminates with
//! its parent.

use std::io::Write as _;
use std::os::unix::process::CommandExt as _;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{IndexingMode, KnowledgeBaseLocation, KnowledgeRequest, KnowledgeSession, embedding};
use crate::sandbox::{LivenessDeadline, Process};
use crate::util::env::get_orch_executable;
use crate::util::file_lock::FileLock;
use crate::util::text::to_single_line;

pub const SUBCOMMAND: &str = "__context";
pub const DOWNLOAD_SUBCOMMAND: &str = "__download-model";

const REQUEST_TIMEOUT: Duration = Duration::from_mins(2);
const INDEXING_TIMEOUT: Duration = Duration::from_hours(12);

#[derive(Serialize, Deserialize)]
struct WorkerInput {
    #[serde(rename = "place")]
    location: KnowledgeBaseLocation,
    /// If `None`, the worker downloads the model and embeds all new text.
    request: Option<KnowledgeRequest>,
}

/// Runs `request` in a worker process, in best-effort indexing mode.
pub async fn send_request(
    location: &KnowledgeBaseLocation,
    request: KnowledgeRequest,
) -> Result<Value> {
    let response = run_worker(
        WorkerInput { location: location.clone(), request: Some(request) },
        REQUEST_TIMEOUT,
    )
    .await?;
    spawn_pending_indexing(location, &response);
    Ok(response)
}

/// Starts the download or embedding that `response` reports as pending, unless it is already
/// running.
pub fn spawn_pending_indexing(location: &KnowledgeBaseLocation, response: &Value) {
    if response["pending"] == true
        && let Ok(Some(lock)) = FileLock::try_acquire(&location.get_cache_path("worker.lock"))
    {
        let input = WorkerInput { location: location.clone(), request: None };
        tokio::spawn(async move {
            if let Err(error) = run_worker(input, INDEXING_TIMEOUT).await {
                tracing::warn!(
                    "background indexing failed, so search remains lexical only: {error:#}"
                );
            }
            drop(lock);
        });
    }
}

async fn run_worker(input: WorkerInput, timeout: Duration) -> Result<Value> {
    fs_err::create_dir_all(&input.location.cache)?;
    let mut file = tempfile::NamedTempFile::new_in(&input.location.cache)?;
    file.write_all(&serde_json::to_vec(&input)?)?;
    let argv = vec![get_orch_executable().to_string_lossy().into_owned(), SUBCOMMAND.to_owned()];
    let mut process = Process::new(argv, &input.location.cache, timeout);
    process.env = std::env::vars_os().collect();
    process.spec.stdin = Some(file.path().to_owned());

    let mut line = Vec::new();
    let store_line = |last_line: &[u8]| {
        last_line.clone_into(&mut line);
        LivenessDeadline::Disabled
    };
    let output = process
        .run_streaming(&CancellationToken::new(), LivenessDeadline::Disabled, store_line)
        .await?;
    match serde_json::from_slice::<Result<Value, String>>(&line) {
        Ok(response) => response.map_err(|message| anyhow!(message)),
        Err(_) => {
            bail!(
                "the search worker process {} without a valid response: {}",
                output.exit,
                to_single_line(&output.stderr, 300)
            )
        }
    }
}

/// Entry point of the worker process. Handles `input` from stdin and returns the line to print.
pub fn run_worker_main(input: &str) -> Result<String> {
    let WorkerInput { location, request } = serde_json::from_str(input)?;
    let response = match request {
        Some(request) => {
            KnowledgeSession::new(location, IndexingMode::BestEffort).handle_request(&request)
        }
        None => {
            // Lower the priority, so that agents and checks take precedence.
            rustix::process::nice(10).ok();
            KnowledgeSession::new(location, IndexingMode::Complete(Box::new(|_| {})))
                .complete_pending_work()
                .map(|()| Value::Null)
        }
    };
    Ok(serde_json::to_string(&response.map_err(|error| format!("{error:#}")))?)
}

/// Starts the model download in a detached process that outlives a short command.
pub fn spawn_detached_download() -> Result<()> {
    let mut command = std::process::Command::new(get_orch_executable());
    command.arg(DOWNLOAD_SUBCOMMAND).current_dir("/").process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(())
}

/// Entry point of the detached download process.
pub fn run_download_main() -> Result<()> {
    embedding::download_model_unless_in_progress()
}
