//! Stores the window embeddings, quantized to one byte per dimension, and searches them
//! exhaustively.
//!
//! Each model has one append-only file that all processes share. A record is keyed by the hash of
//! its text and has a checksum, so no text is embedded twice and corruption affects only that
//! record.

use std::collections::HashMap;
use std::io::{BufReader, BufWriter, Read as _, Seek as _, SeekFrom, Write as _};
use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use fs_err::File;

use super::lexical::PassageAddress;
use crate::knowledge::ContentHash;
use crate::knowledge::embedding::{DIMENSIONS, Embedding};
use crate::util::file_lock::FileLock;
use crate::util::fs::replace_file_atomically;

/// Record layout: key, scale, values, and a checksum of these.
const RECORD_BYTES: usize = 8 + 4 + DIMENSIONS + 4;
/// The file is compacted when it exceeds twice the records in use plus this many, which allows for
/// other branches.
const COMPACTION_MARGIN_RECORDS: usize = 20_000;

#[derive(Clone, Copy)]
struct QuantizedVector {
    scale: f32,
    values: [i8; DIMENSIONS],
}

pub struct VectorStore {
    path: PathBuf,
    windows: Vec<(PassageAddress, ContentHash)>,
    /// The vector of each element of `windows`.
    vectors: Vec<Option<QuantizedVector>>,
    /// The indexes of the windows that have no vector, keyed by content hash.
    missing: HashMap<ContentHash, Vec<usize>>,
    /// The inode of the file and the offset up to which it has been read.
    read_position: (u64, u64),
}

impl VectorStore {
    pub fn new(path: PathBuf, windows: Vec<(PassageAddress, ContentHash)>) -> Self {
        let mut missing: HashMap<ContentHash, Vec<usize>> = HashMap::with_capacity(windows.len());
        for (index, (_, key)) in windows.iter().enumerate() {
            missing.entry(*key).or_default().push(index);
        }
        Self { path, vectors: vec![None; windows.len()], windows, missing, read_position: (0, 0) }
    }

    /// Returns the path of the lock required by [`append`](Self::append).
    pub fn get_lock_path(&self) -> PathBuf {
        self.path.with_extension("lock")
    }

    /// Returns the number of distinct texts that have no vector.
    pub fn missing_count(&self) -> usize {
        self.missing.len()
    }

    /// Iterates over one window for each text that has no vector.
    pub fn iter_missing_windows(&self) -> impl Iterator<Item = (PassageAddress, ContentHash)> {
        self.missing.values().map(|indexes| self.windows[indexes[0]])
    }

    /// Iterates over the indexes of documents that have a window without a vector. May yield
    /// duplicates.
    pub fn iter_unembedded_documents(&self) -> impl Iterator<Item = u32> {
        self.missing.values().flatten().map(|&index| self.windows[index].0.document_index)
    }

    /// Loads the records that any process has appended since the last call.
    pub fn load_new_records(&mut self) -> Result<()> {
        let Ok(mut file) = File::open(&self.path) else { return Ok(()) };
        let metadata = file.metadata()?;
        if self.read_position.0 != metadata.ino() || self.read_position.1 > metadata.len() {
            self.read_position = (metadata.ino(), 0);
        }
        file.seek(SeekFrom::Start(self.read_position.1))?;
        let mut file = BufReader::with_capacity(64 << 10, file);
        let mut record = [0; RECORD_BYTES];
        while file.read_exact(&mut record).is_ok() {
            self.read_position.1 += RECORD_BYTES as u64;
            if let Some((key, vector)) = decode_record(&record) {
                self.assign_vector(key, vector);
            }
        }
        Ok(())
    }

    pub fn append(
        &mut self,
        _lock: &FileLock,
        embeddings: &[(ContentHash, Embedding)],
    ) -> Result<()> {
        let error_context = || format!("cannot write {}", self.path.display());
        let file = File::options().create(true).append(true).open(&self.path);
        let mut file = file.with_context(error_context)?;
        let record_count = file.metadata()?.len() as usize / RECORD_BYTES;
        // Truncate any partial record left by a killed writer.
        file.set_len((record_count * RECORD_BYTES) as u64)?;
        let quantized: Vec<_> = embeddings
            .iter()
            .map(|(key, embedding)| (*key, quantize_embedding(embedding)))
            .collect();
        let bytes: Vec<u8> =
            quantized.iter().flat_map(|(key, vector)| encode_record(*key, vector)).collect();
        file.write_all(&bytes).with_context(error_context)?;
        quantized.into_iter().for_each(|(key, vector)| self.assign_vector(key, vector));
        if record_count > 2 * self.windows.len() + COMPACTION_MARGIN_RECORDS {
            self.compact()
        } else {
            Ok(())
        }
    }

    fn compact(&self) -> Result<()> {
        Ok(replace_file_atomically(&self.path, |temp_file| {
            let mut writer = BufWriter::new(temp_file);
            for ((_, key), vector) in self.windows.iter().zip(&self.vectors) {
                vector
                    .iter()
                    .try_for_each(|vector| writer.write_all(&encode_record(*key, vector)))?;
            }
            writer.flush()
        })?)
    }

    fn assign_vector(&mut self, key: ContentHash, vector: QuantizedVector) {
        for index in self.missing.remove(&key).unwrap_or_default() {
            self.vectors[index] = Some(vector);
        }
    }

    /// Calls `on_match` with the address of each embedded window and its cosine similarity to
    /// `query`.
    pub fn score_windows(&self, query: &Embedding, mut on_match: impl FnMut(PassageAddress, f32)) {
        // Use `i16`, for which every SIMD instruction set has a multiply-add instruction.
        let factor = f32::from(i16::MAX);
        let query = query.map(|value| (value * factor).round() as i16);
        for ((address, _), vector) in self.windows.iter().zip(&self.vectors) {
            if let Some(QuantizedVector { scale, values }) = vector {
                on_match(*address, compute_dot_product(&query, values) as f32 * scale / factor);
            }
        }
    }
}

fn compute_dot_product(query: &[i16; DIMENSIONS], values: &[i8; DIMENSIONS]) -> i32 {
    query.iter().zip(values).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum()
}

fn quantize_embedding(embedding: &Embedding) -> QuantizedVector {
    let largest =
        embedding.iter().fold(f32::MIN_POSITIVE, |largest, value| value.abs().max(largest));
    let scale = largest / f32::from(i8::MAX);
    QuantizedVector { scale, values: embedding.map(|value| (value / scale).round() as i8) }
}

fn encode_record(key: ContentHash, QuantizedVector { scale, values }: &QuantizedVector) -> Vec<u8> {
    let mut record =
        [&key.to_le_bytes()[..], &scale.to_le_bytes(), &values.map(i8::cast_unsigned)].concat();
    record.extend(crc32fast::hash(&record).to_le_bytes());
    record
}

fn decode_record(record: &[u8]) -> Option<(ContentHash, QuantizedVector)> {
    let (body, checksum) = record.split_last_chunk()?;
    let (key, rest) = body.split_first_chunk()?;
    let (scale, values) = rest.split_first_chunk()?;
    let values = <[u8; DIMENSIONS]>::try_from(values).ok()?.map(u8::cast_signed);
    (crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then(|| {
        (
            ContentHash::from_le_bytes(*key),
            QuantizedVector { scale: f32::from_le_bytes(*scale), values },
        )
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn generate_embedding() -> impl Strategy<Value = Embedding> {
        prop::collection::vec(-1f32..1.0, DIMENSIONS).prop_map(|values| {
            let norm = values.iter().map(|value| value * value).sum::<f32>().sqrt();
            std::array::from_fn(|index| values[index] / norm)
        })
    }

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn round_trips_vector_within_tolerance(embedding in generate_embedding(), key: ContentHash) {
            let (decoded_key, QuantizedVector { scale, values }) = decode_record(&encode_record(key, &quantize_embedding(&embedding))).unwrap();
            let cosine: f32 = embedding.iter().zip(values).map(|(a, b)| a * f32::from(b) * scale).sum();
            prop_assert_eq!(decoded_key, key);
            prop_assert!((cosine - 1.0).abs() < 0.002);
        }

        #[test]
        fn rejects_corrupt_record(embedding in generate_embedding(), index in 0..RECORD_BYTES, flip in 1u8..) {
            let mut record = encode_record(7, &quantize_embedding(&embedding));
            record[index] ^= flip;
            prop_assert!(decode_record(&record).is_none());
        }
    }
}
