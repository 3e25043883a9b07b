//! Downloads the embedding model. A file is renamed to its final path only after its digest is
//! verified, and an interrupted download is resumed.

use std::io::{Read as _, Write as _};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use fs_err::{self as fs, File};
use reqwest::StatusCode;
use reqwest::blocking::Client;
use reqwest::header::RANGE;

use super::files::{
    FAILURE_FILE, ModelArtifact, ONNX_MODEL, REPOSITORY, TOKENIZER_FILE, create_download_dir,
    get_download_dir, is_offline,
};
use crate::knowledge::{IndexingProgress, KnowledgeBaseLocation};
use crate::util::env::get_env_var;
use crate::util::file_lock::FileLock;
use crate::util::fs::remove_path;
use crate::util::text::to_single_line;

const DEFAULT_HUB_URL: &str = "https://huggingface.co";
/// Timeout of each connect or read operation, not of the whole request.
const IO_TIMEOUT: Duration = Duration::from_secs(30);
const LOCK_FILE: &str = "download.lock";

/// Downloads the model if `location` needs it, waiting for any download by another process.
pub fn download_model_if_needed(
    location: &KnowledgeBaseLocation,
    on_progress: &dyn Fn(IndexingProgress),
) -> Result<()> {
    if !location.config.embeddings || location.model.is_some() || is_offline() {
        return Ok(());
    }
    download_model(&FileLock::acquire_blocking(&prepare_lock_path()?)?, on_progress)
}

pub fn download_model_unless_in_progress() -> Result<()> {
    FileLock::try_acquire(&prepare_lock_path()?)?
        .map_or(Ok(()), |lock| download_model(&lock, &|_| {}))
}

fn prepare_lock_path() -> Result<std::path::PathBuf> {
    Ok(create_download_dir()?.join(LOCK_FILE))
}

fn download_model(_lock: &FileLock, on_progress: &dyn Fn(IndexingProgress)) -> Result<()> {
    let directory = get_download_dir();
    remove_path(&directory.join(FAILURE_FILE))?;
    let mut missing_files =
        [TOKENIZER_FILE, ONNX_MODEL].into_iter().filter(|file| !file.is_downloaded());
    let outcome = missing_files
        .try_for_each(|file| download_artifact(&file, &directory.join(file.path), on_progress));
    let outcome =
        outcome.with_context(|| format!("cannot download the embedding model {REPOSITORY}"));
    if let Err(error) = &outcome {
        fs::write(directory.join(FAILURE_FILE), to_single_line(&format!("{error:#}"), 400))?;
    }
    outcome
}

fn download_artifact(
    artifact: &ModelArtifact,
    destination: &Path,
    on_progress: &dyn Fn(IndexingProgress),
) -> Result<()> {
    let partial_path = destination.with_extension("part");
    // Allow a second attempt if a partial file exists, because that file may be corrupt.
    let mut remaining_attempts = if partial_path.exists() { 2 } else { 1 };
    while !artifact.matches_file(&partial_path) {
        if remaining_attempts == 0 {
            bail!(
                "the downloaded file {} does not have the expected size and SHA-256 digest ({} bytes, {})",
                artifact.path,
                artifact.bytes,
                artifact.sha256
            );
        }
        remaining_attempts -= 1;
        resume_download(artifact, &partial_path, on_progress)?;
        if !artifact.matches_file(&partial_path) {
            remove_path(&partial_path)?;
        }
    }
    Ok(fs::rename(partial_path, destination)?)
}

/// Appends the remaining bytes of `artifact` to `partial_path`.
fn resume_download(
    artifact: &ModelArtifact,
    partial_path: &Path,
    on_progress: &dyn Fn(IndexingProgress),
) -> Result<()> {
    let mut file = File::options().create(true).append(true).open(partial_path)?;
    let mut downloaded_bytes = file.metadata()?.len();
    let total_bytes = artifact.bytes;
    if downloaded_bytes >= total_bytes {
        return Ok(());
    }
    let hub = get_env_var("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_HUB_URL.to_owned());
    let url = format!("{}/{REPOSITORY}/resolve/main/{}", hub.trim_end_matches('/'), artifact.path);
    let user_agent = concat!("orch/", env!("CARGO_PKG_VERSION"));
    let mut request =
        Client::builder().user_agent(user_agent).timeout(IO_TIMEOUT).build()?.get(url);
    if downloaded_bytes > 0 {
        request = request.header(RANGE, format!("bytes={downloaded_bytes}-"));
    }
    // Omit the URL from errors, because a mirror URL may contain credentials.
    let response = request.send().and_then(|response| response.error_for_status());
    let mut response = response.map_err(reqwest::Error::without_url)?;
    if response.status() != StatusCode::PARTIAL_CONTENT {
        file.set_len(0)?;
        downloaded_bytes = 0;
    }
    let mut chunk = vec![0; 256 << 10];
    while let length @ 1.. = response.read(&mut chunk)? {
        downloaded_bytes += length as u64;
        ensure!(
            downloaded_bytes <= total_bytes,
            "the downloaded file {} is larger than the expected {total_bytes} bytes",
            artifact.path
        );
        file.write_all(&chunk[..length])?;
        on_progress(IndexingProgress::Downloading { done: downloaded_bytes, total: total_bytes });
    }
    Ok(())
}
