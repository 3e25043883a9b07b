//! Locates the model files on disk and verifies their integrity.

use std::collections::BTreeMap;
use std::io::{BufRead as _, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use fs_err::{self as fs, File};
use sha2::{Digest as _, Sha256};

use crate::knowledge::KnowledgeBaseLocation;
use crate::knowledge::source::compute_file_stamp;
use crate::util::env::{get_env_var, resolve_env_directory};
use crate::util::fs::{load_json, save_json};
use crate::util::text::Digest;

pub const REPOSITORY: &str = "Xenova/all-MiniLM-L6-v2";
/// The file that stores the error of the last failed download.
pub const FAILURE_FILE: &str = "failure.txt";
/// After a failed download, searches do not start another for this long.
const DOWNLOAD_RETRY_DELAY: Duration = Duration::from_mins(10);

/// The path, size and digest of a published model file.
pub struct ModelArtifact {
    pub path: &'static str,
    pub bytes: u64,
    pub sha256: &'static str,
}

pub const TOKENIZER_FILE: ModelArtifact = ModelArtifact {
    path: "tokenizer.json",
    bytes: 711_661,
    sha256: "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
};
pub const ONNX_MODEL: ModelArtifact = ModelArtifact {
    path: "onnx/model.onnx",
    bytes: 90_387_606,
    sha256: "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",
};

impl ModelArtifact {
    pub fn matches_file(&self, file: &Path) -> bool {
        fs::metadata(file).is_ok_and(|actual| actual.len() == self.bytes)
            && compute_sha256(file).is_ok_and(|actual| actual == self.sha256)
    }

    pub fn is_downloaded(&self) -> bool {
        self.matches_file(&get_download_dir().join(self.path))
    }
}

/// The reason why the model is unavailable.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ModelUnavailable {
    #[error("context.embeddings is false")]
    Disabled,
    #[error("the model is not cached, and HF_HUB_OFFLINE disables downloads")]
    Offline,
    #[error("the model is being downloaded; run `orch context rebuild` to wait for completion")]
    DownloadPending,
    #[error("{0}; run `orch context rebuild` to retry")]
    DownloadFailed(String),
    #[error(
        "{0}; specify a directory with the {paths} of {REPOSITORY}",
        paths = "onnx/model.onnx and tokenizer.json"
    )]
    LoadFailed(String),
}

pub struct ModelFiles {
    pub name: String,
    pub network: PathBuf,
    pub tokenizer: PathBuf,
}

impl ModelFiles {
    pub fn locate(location: &KnowledgeBaseLocation) -> Result<Self, ModelUnavailable> {
        if !location.config.embeddings {
            return Err(ModelUnavailable::Disabled);
        }
        let directory = match &location.model {
            Some(directory) => directory.clone(),
            None if TOKENIZER_FILE.is_downloaded() && ONNX_MODEL.is_downloaded() => {
                get_download_dir()
            }
            None if is_offline() => return Err(ModelUnavailable::Offline),
            None => {
                // A download cannot record its failure in an unwritable directory, so check for
                // that here.
                let write_error = create_download_dir().err().map(|error| format!("{error:#}"));
                let failure = write_error.or_else(read_recent_failure);
                return Err(failure
                    .map_or(ModelUnavailable::DownloadPending, ModelUnavailable::DownloadFailed));
            }
        };
        // Manually downloaded files are usually in one directory, without the `onnx` subdirectory.
        let flat_layout_path = Some(directory.join("model.onnx")).filter(|file| file.exists());
        let network = flat_layout_path.unwrap_or_else(|| directory.join(ONNX_MODEL.path));
        let tokenizer = directory.join(TOKENIZER_FILE.path);
        let digests: Result<Vec<String>> =
            [&network, &tokenizer].map(|file| compute_sha256(file)).into_iter().collect();
        let digests =
            digests.map_err(|error| ModelUnavailable::LoadFailed(format!("{error:#}")))?;
        Ok(Self { name: Digest::from_parts(digests).as_short_hex().to_owned(), network, tokenizer })
    }
}

/// Returns the download directory, which all repositories of this user share.
pub fn get_download_dir() -> PathBuf {
    get_models_dir().join("all-MiniLM-L6-v2")
}

pub fn create_download_dir() -> Result<PathBuf> {
    let directory = get_download_dir();
    let is_writable = |()| Ok(rustix::fs::access(&directory, rustix::fs::Access::WRITE_OK)?);
    fs::create_dir_all(directory.join("onnx")).and_then(is_writable).with_context(|| {
        format!(
            "cannot write to {}; set XDG_CACHE_HOME to a writable directory",
            directory.display()
        )
    })?;
    Ok(directory)
}

fn get_models_dir() -> PathBuf {
    resolve_env_directory("XDG_CACHE_HOME", ".cache").join("orch/models")
}

/// Returns whether `HF_HUB_OFFLINE` is set, parsed as the Hugging Face clients do.
pub fn is_offline() -> bool {
    let is_truthy = |value: String| matches!(&*value.to_lowercase(), "1" | "true" | "yes" | "on");
    get_env_var("HF_HUB_OFFLINE").is_some_and(is_truthy)
}

fn read_recent_failure() -> Option<String> {
    let file = get_download_dir().join(FAILURE_FILE);
    let age = fs::metadata(&file).ok()?.modified().ok()?.elapsed().ok()?;
    fs::read_to_string(file).ok().filter(|_| age < DOWNLOAD_RETRY_DELAY)
}

/// Returns the SHA-256 of `file`, cached while its metadata is unchanged: hashing would double the
/// cold start time.
fn compute_sha256(file: &Path) -> Result<String> {
    let handle = File::open(file)
        .with_context(|| format!("cannot read the embedding model file {}", file.display()))?;
    let stamp = compute_file_stamp(&handle.metadata()?);
    let cache_path = get_models_dir().join("digests.json");
    let mut digest_cache: BTreeMap<PathBuf, (String, String)> =
        load_json(&cache_path).unwrap_or_default();
    if let Some((_, digest)) =
        digest_cache.get(file).filter(|(cached_stamp, _)| Some(cached_stamp) == stamp.as_ref())
    {
        return Ok(digest.clone());
    }
    let mut reader = BufReader::with_capacity(256 << 10, handle);
    let mut hasher = Sha256::new();
    while let chunk @ [_, ..] = reader.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    let digest = hex::encode(hasher.finalize());
    if let Some(stamp) = stamp {
        digest_cache.insert(file.to_owned(), (stamp, digest.clone()));
        digest_cache.retain(|file, _| file.exists());
        // Ignore write errors: the cache is only an optimization.
        fs::create_dir_all(get_models_dir()).ok();
        save_json(&cache_path, &digest_cache).ok();
    }
    Ok(digest)
}
