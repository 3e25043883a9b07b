//! The all-MiniLM-L6-v2 embedding model, which maps semantically similar texts to similar vectors.

mod download;
mod files;

pub use download::{download_model_if_needed, download_model_unless_in_progress};
pub use files::ModelUnavailable;

use std::collections::HashMap;
use std::panic::resume_unwind;
use std::thread;

use anyhow::{Context as _, Result, anyhow, ensure};
use rayon::prelude::*;
use rten::ModelOptions;
use rten_tensor::NdTensor;
use tokenizers::{EncodeOptions, Tokenizer};

use super::KnowledgeBaseLocation;
use super::tokenize;
use files::ModelFiles;

pub const DIMENSIONS: usize = 384;
const MAX_TOKENS: usize = 256;
const MAX_CACHED_QUERIES: usize = 1000;

/// A vector with an L2 norm of 1.
pub type Embedding = [f32; DIMENSIONS];

pub struct EmbeddingModel {
    name: String,
    network: rten::Model,
    tokenizer: Tokenizer,
    query_cache: HashMap<String, Embedding>,
}

impl EmbeddingModel {
    /// Loads the model without downloading it. If `prepack` is set, the weights are packed once
    /// instead of for each text.
    pub fn load(location: &KnowledgeBaseLocation, prepack: bool) -> Result<Self, ModelUnavailable> {
        let files = ModelFiles::locate(location)?;
        Self::from_files(&files, prepack).map_err(|error| {
            ModelUnavailable::LoadFailed(format!(
                "cannot load {}: {error:#}",
                files.network.display()
            ))
        })
    }

    fn from_files(files: &ModelFiles, prepack: bool) -> Result<Self> {
        let (network, tokenizer) = thread::scope(|scope| {
            let tokenizer = scope.spawn(|| tokenizers::from_file(&files.tokenizer));
            let network =
                ModelOptions::with_all_ops().prepack_weights(prepack).load_file(&files.network);
            (network, tokenizer.join().unwrap_or_else(|panic| resume_unwind(panic)))
        });
        let network = network?;
        let tokenizer = tokenizer.map_err(|error| anyhow!(error))?;
        let shape = network.output_ids().first().and_then(|&id| network.node_info(id)?.shape());
        ensure!(
            shape.is_some_and(|shape| shape.get(2) == Some(&rten::Dimension::Fixed(DIMENSIONS))),
            "the model is not all-MiniLM-L6-v2: its output does not have {DIMENSIONS} dimensions"
        );
        Ok(Self { name: files.name.clone(), network, tokenizer, query_cache: HashMap::new() })
    }

    /// Returns an identifier that differs between models with incompatible vectors.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the number of texts per batch that saturates all cores.
    pub fn compute_batch_size(&self) -> usize {
        2 * thread::available_parallelism().map_or(1, usize::from)
    }

    pub fn embed_query(&mut self, query: &str) -> Result<Embedding> {
        if let Some(cached) = self.query_cache.get(query) {
            return Ok(*cached);
        }
        if self.query_cache.len() == MAX_CACHED_QUERIES {
            self.query_cache.clear();
        }
        let embedding = self.embed_text(query)?;
        self.query_cache.insert(query.to_owned(), embedding);
        Ok(embedding)
    }

    /// Embeds `texts` on parallel threads, because a single batched tensor would require padding.
    pub fn embed_batch(&self, texts: &[String]) -> Result<Vec<Embedding>> {
        texts.par_iter().map(|text| self.embed_text(text)).collect()
    }

    fn embed_text(&self, text: &str) -> Result<Embedding> {
        let tokens = self.tokenize_text(&tokenize::split_identifiers(text))?;
        let shape = [1, tokens.len()];
        let mut inputs = Vec::new();
        for &id in self.network.input_ids() {
            let input = match self.network.node_info(id).and_then(|info| info.name()) {
                Some("input_ids") => NdTensor::from_data(shape, tokens.clone()),
                Some("attention_mask") => NdTensor::full(shape, 1),
                _ => NdTensor::zeros(shape),
            };
            inputs.push((id, input.into()));
        }
        let [output] = self.network.run_n(inputs, [self.network.output_ids()[0]], None)?;
        let output = NdTensor::<f32, 3>::try_from(output)?.into_data();

        let mut sum = [0.0; DIMENSIONS];
        for token in output.as_chunks::<DIMENSIONS>().0 {
            sum.iter_mut().zip(token).for_each(|(sum, value)| *sum += value);
        }
        let norm = sum.iter().map(|value| value * value).sum::<f32>().sqrt();
        Ok(sum.map(|value| value / norm))
    }

    fn tokenize_text(&self, text: &str) -> Result<Vec<i32>> {
        // By default, `tokenizer.json` pads and truncates every text to 128 tokens.
        let options = EncodeOptions::default().without_padding().without_truncation();
        let encoded =
            self.tokenizer.encode(text, &options).wait().map_err(|error| anyhow!(error))?;
        let ids = encoded
            .first()
            .with_context(|| {
                format!("the tokenizer returned no encoding for a text of {} bytes", text.len())
            })?
            .ids();
        let mut tokens: Vec<i32> = ids.iter().map(|id| id.cast_signed()).collect();
        if tokens.len() > MAX_TOKENS {
            // Keep the last token, which is the end-of-sequence marker.
            tokens.drain(MAX_TOKENS - 1..tokens.len() - 1);
        }
        Ok(tokens)
    }
}
