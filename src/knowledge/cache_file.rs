//! Cache files that consist of a checksum followed by JSON, because corrupt JSON may still parse.

use std::path::Path;

use anyhow::Result;
use fs_err as fs;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::util::fs::write_atomically;

pub fn save_with_checksum(path: &Path, value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec(value)?;
    Ok(write_atomically(path, &[&crc32fast::hash(&json).to_le_bytes()[..], &json].concat())?)
}

/// Reads a value written by [`save_with_checksum`]. Returns `None` if the file is missing or
/// corrupt.
pub fn load_with_checksum<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let bytes = fs::read(path).ok()?;
    let (checksum, json) = bytes.split_first_chunk()?;
    (crc32fast::hash(json) == u32::from_le_bytes(*checksum)).then_some(())?;
    serde_json::from_slice(json).ok()
}
