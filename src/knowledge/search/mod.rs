//! Ranks documents by combining lexical and semantic search.

mod fusion;
mod lexical;
mod passage;
mod vectors;

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context as _, Result};

use super::document_store::DocumentStore;
use super::embedding::{Embedding, EmbeddingModel};
use super::{ContentHash, IndexingProgress, KnowledgeBaseLocation, hash_content};
use crate::policy::FusionMethod;
use crate::util::file_lock::FileLock;
use fusion::{FusedHit, Ranking, STRONG_SIMILARITY, UNRELATED_SIMILARITY};
use lexical::{LexicalIndex, PassageAddress};
use passage::Passage;
use vectors::VectorStore;

/// The search index of one document store. Documents are identified by their catalog index.
pub struct SearchIndex {
    cache: PathBuf,
    document_count: usize,
    /// The catalog indexes of the documents that are excluded from results.
    hidden_documents: Vec<usize>,
    lexical: LexicalIndex,
    /// `None` until a model is loaded.
    vectors: Option<VectorStore>,
}

pub struct RankedPassage {
    pub document_index: usize,
    pub score: f32,
    pub passage: Passage,
}

impl SearchIndex {
    pub fn open(store: &DocumentStore) -> Result<Self> {
        let location = &store.location;
        let catalog_entries = &store.catalog.documents;
        Ok(Self {
            cache: location.cache.clone(),
            document_count: catalog_entries.len(),
            hidden_documents: (0..catalog_entries.len())
                .filter(|&document_index| {
                    !location.is_visible(&catalog_entries[document_index].file)
                })
                .collect(),
            lexical: LexicalIndex::open(store)?,
            vectors: None,
        })
    }

    pub fn delete(location: &KnowledgeBaseLocation) -> Result<()> {
        LexicalIndex::delete(location)
    }

    pub fn passage_count(&self) -> usize {
        self.lexical.passage_count()
    }

    pub fn count_unembedded_documents(&self) -> usize {
        self.collect_unembedded_documents().len()
    }

    fn collect_unembedded_documents(&self) -> HashSet<u32> {
        self.vectors.iter().flat_map(VectorStore::iter_unembedded_documents).collect()
    }

    /// Embeds the windows that have no stored vector, and returns their count. The lock is taken
    /// per batch; with a `deadline`, it stops instead of waiting for the lock.
    pub fn embed_missing_windows(
        &mut self,
        model: &EmbeddingModel,
        deadline: Option<Instant>,
        on_progress: &dyn Fn(IndexingProgress),
    ) -> Result<usize> {
        let vectors = match &mut self.vectors {
            Some(vectors) if vectors.missing_count() == 0 => return Ok(0),
            Some(vectors) => vectors,
            none => {
                let path = self.cache.join(format!("vectors-1-{}", model.name()));
                none.insert(VectorStore::new(path, self.lexical.list_windows()?))
            }
        };
        vectors.load_new_records()?;
        let total = vectors.missing_count() as u64;
        let mut embedded_count = 0;
        while vectors.missing_count() > 0 && deadline.is_none_or(|time| Instant::now() < time) {
            let lock = match deadline {
                None => Some(FileLock::acquire_blocking(&vectors.get_lock_path())?),
                Some(_) => FileLock::try_acquire(&vectors.get_lock_path())?,
            };
            let Some(lock) = lock else { break };
            vectors.load_new_records()?;
            let batch: Vec<_> =
                vectors.iter_missing_windows().take(model.compute_batch_size()).collect();
            let texts =
                batch.iter().map(|&(address, key)| read_window_text(&self.lexical, address, key));
            let embeddings = model.embed_batch(&texts.collect::<Result<Vec<_>>>()?)?;
            let keys = batch.iter().map(|&(_, key)| key);
            vectors.append(&lock, &keys.zip(embeddings).collect::<Vec<_>>())?;
            embedded_count += batch.len();
            on_progress(IndexingProgress::Embedding {
                done: total - vectors.missing_count() as u64,
                total,
            });
        }
        Ok(embedded_count)
    }

    /// Returns the top `limit` documents for `query`. `semantic` is the embedding of `query`.
    pub fn search(
        &self,
        query: &str,
        semantic: Option<&Embedding>,
        fusion: FusionMethod,
        limit: usize,
    ) -> Result<Vec<RankedPassage>> {
        let [mut lexical_best, mut semantic_best] =
            [(); 2].map(|()| BestPassages::new(self.document_count));
        self.lexical
            .score_passages(query, |address, score| lexical_best.record_score(address, score))?;
        let dense = self.vectors.as_ref().zip(semantic);
        if let Some((vectors, semantic)) = dense {
            vectors.score_windows(semantic, |address, score| {
                semantic_best.record_score(address, score)
            });
        }
        for &document_index in &self.hidden_documents {
            (lexical_best.scores[document_index], semantic_best.scores[document_index]) =
                (0.0, 0.0);
        }

        let lexical = Ranking::new(&lexical_best.scores, 0.0, 0.0, limit);
        let semantic =
            Ranking::new(&semantic_best.scores, UNRELATED_SIMILARITY, STRONG_SIMILARITY, limit);
        let unembedded = self.collect_unembedded_documents();
        let is_embedded = |document_index| dense.is_some() && !unembedded.contains(&document_index);
        let to_ranked_passage = |FusedHit { document, score, is_semantic_match }| {
            let document_index = document as usize;
            let [lexical, semantic] =
                [&lexical_best, &semantic_best].map(|best| best.passages[document_index]);
            let address =
                if is_semantic_match { semantic.or(lexical) } else { lexical.or(semantic) };
            let passage = self
                .lexical
                .read_passage(address.expect("a ranked document has a best passage"))?;
            Ok(RankedPassage { document_index, score, passage })
        };
        fusion::fuse_rankings(fusion, [&lexical, &semantic], is_embedded, limit)
            .into_iter()
            .map(to_ranked_passage)
            .collect()
    }
}

fn read_window_text(
    lexical: &LexicalIndex,
    address: PassageAddress,
    key: ContentHash,
) -> Result<String> {
    let mut windows = lexical.read_passage(address)?.split_into_windows().into_iter();
    let window_text = windows.find(|text| hash_content([text.as_bytes()]) == key);
    window_text.with_context(|| {
        format!("the index has no window with the hash {key:016x}; run `orch context rebuild`")
    })
}

/// The highest-scoring passage of each document, which determines its rank.
struct BestPassages {
    scores: Vec<f32>,
    passages: Vec<Option<PassageAddress>>,
}

impl BestPassages {
    fn new(document_count: usize) -> Self {
        Self { scores: vec![0.0; document_count], passages: vec![None; document_count] }
    }

    fn record_score(&mut self, address: PassageAddress, score: f32) {
        let document_index = address.document_index as usize;
        if score > self.scores[document_index] {
            (self.scores[document_index], self.passages[document_index]) = (score, Some(address));
        }
    }
}
