//! Reads many blobs through one gix handle, so that they share its pack cache.
//!
//! Small loose blobs are read with `read(2)` and inflated here. gix memory-maps a loose object once
//! for its header and once for its content, and each `munmap` interrupts the other threads. For
//! 1,000 staged files, this reduces the pre-commit hook from 40 ms to 16 ms.

use std::io::Read as _;

use anyhow::Result;
use gix::objs::Kind;
use gix::odb::loose;
use gix::zlib::{Inflate, Status};

use crate::git::{BlobId, ObjectStore};

/// A loose object of more bytes than this, compressed or not, is read through gix.
const BUFFER_BYTES: usize = 64 << 10;

/// A blob reader for one thread.
pub struct BlobReader {
    repo: gix::Repository,
    loose_objects: loose::Store,
    inflate: Inflate,
    compressed: Vec<u8>,
    inflated: Vec<u8>,
}

impl ObjectStore {
    pub fn create_blob_reader(&self) -> BlobReader {
        let repo = self.to_thread_local();
        BlobReader {
            loose_objects: loose::Store::at(repo.common_dir().join("objects"), repo.object_hash()),
            repo,
            inflate: Inflate::default(),
            compressed: vec![0; BUFFER_BYTES],
            inflated: vec![0; BUFFER_BYTES],
        }
    }
}

impl BlobReader {
    pub fn read(&mut self, id: BlobId) -> Result<Vec<u8>> {
        match self.read_small_blob(id) {
            Some(content) => Ok(content),
            None => Ok(self.repo.find_blob(id.0)?.take_data()),
        }
    }

    /// Reads the blob `id`. Returns `None` if it is larger than `limit` bytes; a large blob is
    /// rejected by its header.
    pub fn read_with_limit(&mut self, id: BlobId, limit: u64) -> Result<Option<Vec<u8>>> {
        match self.read_small_blob(id) {
            Some(content) => Ok((content.len() as u64 <= limit).then_some(content)),
            None if self.repo.find_header(id.0)?.size() > limit => Ok(None),
            None => Ok(Some(self.repo.find_blob(id.0)?.take_data())),
        }
    }

    /// Returns `None` if the blob is packed, borrowed, corrupt or over `BUFFER_BYTES`.
    fn read_small_blob(&mut self, id: BlobId) -> Option<Vec<u8>> {
        // The empty blob need not be stored.
        if id.0.is_empty_blob() {
            return Some(Vec::new());
        }
        let mut file = std::fs::File::open(self.loose_objects.object_path(&id.0)).ok()?;
        let compressed_size = file.read(&mut self.compressed).ok()?;
        self.inflate.reset();
        let (status, _, inflated_size) =
            self.inflate.once(&self.compressed[..compressed_size], &mut self.inflated).ok()?;
        let object = &self.inflated[..inflated_size];
        let (kind, size, header_size) = gix::objs::decode::loose_header(object).ok()?;
        let content = &object[header_size..];
        (status == Status::StreamEnd && kind == Kind::Blob && content.len() as u64 == size)
            .then(|| content.to_vec())
    }
}
