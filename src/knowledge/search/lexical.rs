//! The tantivy index of passages, ranked by BM25. Each passage stores the content hash of its
//! document, so the index describes its own contents and needs no separate manifest.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, ensure};
use fs_err as fs;
use tantivy::query::{BooleanQuery, EnableScoring, Query as _};
use tantivy::schema::{
    FAST, Field, INDEXED, IndexRecordOption, STORED, Schema, TextFieldIndexing, TextOptions,
    Value as _,
};
use tantivy::{
    DocAddress, IndexSettings, IndexWriter, ReloadPolicy, Searcher, TantivyDocument, Term,
};

use super::passage::Passage;
use crate::knowledge::document_store::DocumentStore;
use crate::knowledge::tokenize;
use crate::knowledge::{ContentHash, KnowledgeBaseLocation, cache_file, hash_content};
use crate::util::file_lock::FileLock;
use crate::util::fs::remove_path;

/// Increment the suffix when the schema, passage splitting or tokenization changes.
const INDEX_DIR: &str = "index-1";
/// The tantivy files that list its other files. They have no built-in checksum.
const METADATA_FILES: [&str; 2] = ["meta.json", ".managed.json"];
/// Stores the hash of `METADATA_FILES` as of the last write.
const METADATA_HASH_FILE: &str = "seal";
const LOCK_FILE: &str = "index.lock";
/// Term frequency multiplier for words in a title.
const TITLE_WEIGHT: usize = 3;
const MAX_TERMS: usize = 256;
const WRITER_MEMORY_BYTES: usize = 40 << 20;

// Field ids, in the order in which `build_schema` adds them.
const DOCUMENT_FIELD: Field = Field::from_field_id(0);
const WINDOWS_FIELD: Field = Field::from_field_id(1);
const WORDS_FIELD: Field = Field::from_field_id(2);
const STORED_TEXT_FIELD: Field = Field::from_field_id(3);

fn build_schema() -> Schema {
    let indexing = TextFieldIndexing::default()
        .set_tokenizer("words")
        .set_index_option(IndexRecordOption::WithFreqs);
    let mut schema = Schema::builder();
    schema.add_u64_field("document", INDEXED | FAST);
    schema.add_u64_field("windows", FAST);
    schema.add_text_field("words", TextOptions::default().set_indexing_options(indexing));
    schema.add_text_field("text", STORED);
    schema.build()
}

/// A snapshot of the index at the time it was opened, unaffected by other processes.
pub struct LexicalIndex {
    searcher: Searcher,
    /// The catalog index of the document of each passage, per segment. `None` for a deleted
    /// passage.
    document_indexes: Vec<Vec<Option<u32>>>,
}

/// The address of a passage and the catalog index of its document.
#[derive(Clone, Copy, Debug)]
pub struct PassageAddress {
    pub document_index: u32,
    passage: DocAddress,
}

impl LexicalIndex {
    /// Opens the index and synchronizes it with `store`. A corrupt index is rebuilt.
    pub fn open(store: &DocumentStore) -> Result<Self> {
        let _writer_lock = FileLock::acquire_blocking(&store.location.get_cache_path(LOCK_FILE))?;
        let directory = store.location.get_cache_path(INDEX_DIR);
        let lexical = Self::open_existing_index(&directory, store).or_else(|error| {
            tracing::debug!("rebuilding the search index: {error:#}");
            Self::synchronize_index(&create_index(&directory)?, store)
        })?;
        let key = hash_metadata_files(&directory)?;
        if cache_file::load_with_checksum(&directory.join(METADATA_HASH_FILE)) != Some(key) {
            cache_file::save_with_checksum(&directory.join(METADATA_HASH_FILE), &key)?;
        }
        Ok(lexical)
    }

    pub fn delete(location: &KnowledgeBaseLocation) -> Result<()> {
        let _writer_lock = FileLock::acquire_blocking(&location.get_cache_path(LOCK_FILE))?;
        Ok(remove_path(&location.get_cache_path(INDEX_DIR))?)
    }

    fn open_existing_index(directory: &Path, store: &DocumentStore) -> Result<Self> {
        let stored_hash =
            cache_file::load_with_checksum::<ContentHash>(&directory.join(METADATA_HASH_FILE));
        ensure!(
            stored_hash == Some(hash_metadata_files(directory)?),
            "the index metadata in {} does not match its stored hash",
            directory.display()
        );
        let index = tantivy::Index::open_in_dir(directory)?;
        ensure!(
            index.schema() == build_schema() && index.validate_checksum()?.is_empty(),
            "the index in {} has an unexpected schema or an invalid checksum",
            directory.display()
        );
        Self::synchronize_index(&index, store)
    }

    fn synchronize_index(index: &tantivy::Index, store: &DocumentStore) -> Result<Self> {
        index.tokenizers().register("words", tokenize::build_analyzer());
        let documents = &store.catalog.documents;
        let expected: HashMap<ContentHash, u32> =
            documents.iter().map(|metadata| metadata.key).zip(0..).collect();
        let (mut searcher, mut keys) = open_searcher(index)?;
        let indexed: HashSet<ContentHash> = keys.iter().flatten().flatten().copied().collect();
        if indexed.len() != expected.len() || !indexed.iter().all(|key| expected.contains_key(key))
        {
            let mut writer: IndexWriter = index.writer_with_num_threads(1, WRITER_MEMORY_BYTES)?;
            for &removed_key in indexed.iter().filter(|key| !expected.contains_key(key)) {
                writer.delete_term(Term::from_field_u64(DOCUMENT_FIELD, removed_key));
            }
            for metadata in documents.iter().filter(|metadata| !indexed.contains(&metadata.key)) {
                // Skip a file that changed after it was listed; the next refresh indexes it.
                if let Ok((document, key)) = metadata.read_document(&store.source)
                    && key == metadata.key
                {
                    for passage in Passage::split_document(&document) {
                        writer.add_document(build_index_entry(key, &passage))?;
                    }
                }
            }
            writer.commit()?;
            writer.wait_merging_threads()?;
            (searcher, keys) = open_searcher(index)?;
        }
        let find_document_index = |key: Option<ContentHash>| expected.get(&key?).copied();
        let documents = keys
            .into_iter()
            .map(|keys| keys.into_iter().map(find_document_index).collect())
            .collect();
        Ok(Self { searcher, document_indexes: documents })
    }

    pub fn passage_count(&self) -> usize {
        self.searcher.num_docs() as usize
    }

    /// Lists every embedding window as its passage address and the hash of its text.
    pub fn list_windows(&self) -> Result<Vec<(PassageAddress, ContentHash)>> {
        let mut windows = Vec::with_capacity(self.passage_count());
        for (segment, reader) in (0..).zip(self.searcher.segment_readers()) {
            let keys = reader.fast_fields().u64("windows")?;
            for address in
                (0..reader.max_doc()).filter_map(|doc_id| self.get_address(segment, doc_id))
            {
                windows
                    .extend(keys.values_for_doc(address.passage.doc_id).map(|key| (address, key)));
            }
        }
        Ok(windows)
    }

    /// Calls `on_match` with the address and score of each passage that contains a term of `query`.
    pub fn score_passages(
        &self,
        query: &str,
        mut on_match: impl FnMut(PassageAddress, f32),
    ) -> Result<()> {
        let terms = tokenize::extract_query_terms(query, MAX_TERMS);
        let terms = terms.iter().map(|term| Term::from_field_text(WORDS_FIELD, term)).collect();
        let scoring = EnableScoring::enabled_from_searcher(&self.searcher);
        let weight = BooleanQuery::new_multiterms_query(terms).weight(scoring)?;
        for (segment, reader) in (0..).zip(self.searcher.segment_readers()) {
            weight.for_each(reader, &mut |doc_id, score| {
                if let Some(address) = self.get_address(segment, doc_id) {
                    on_match(address, score);
                }
            })?;
        }
        Ok(())
    }

    pub fn read_passage(&self, address: PassageAddress) -> Result<Passage> {
        let stored: TantivyDocument = self.searcher.doc(address.passage)?;
        let mut texts = stored.get_all(STORED_TEXT_FIELD).filter_map(|value| value.as_str());
        let mut next_text = || texts.next().unwrap_or_default().to_owned();
        Ok(Passage { title: next_text(), section: next_text(), text: next_text() })
    }

    fn get_address(&self, segment: u32, doc_id: u32) -> Option<PassageAddress> {
        let document_index = self.document_indexes[segment as usize][doc_id as usize]?;
        Some(PassageAddress { document_index, passage: DocAddress::new(segment, doc_id) })
    }
}

fn hash_metadata_files(directory: &Path) -> Result<ContentHash> {
    let [meta, managed] = METADATA_FILES.map(|name| fs::read(directory.join(name)));
    Ok(hash_content([&meta?[..], &managed?[..]]))
}

fn create_index(directory: &Path) -> Result<tantivy::Index> {
    remove_path(directory)?;
    fs::create_dir_all(directory)?;
    // Use small blocks, because each hit decompresses one.
    let settings = IndexSettings { docstore_blocksize: 2 << 10, ..IndexSettings::default() };
    Ok(tantivy::Index::builder()
        .schema(build_schema())
        .settings(settings)
        .create_in_dir(directory)?)
}

/// The content hash of the document of each passage, per segment. `None` for a deleted passage.
type SegmentHashes = Vec<Vec<Option<ContentHash>>>;

fn open_searcher(index: &tantivy::Index) -> Result<(Searcher, SegmentHashes)> {
    let reader: tantivy::IndexReader =
        index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?;
    let searcher = reader.searcher();
    let mut keys = Vec::new();
    for segment in searcher.segment_readers() {
        let column = segment.fast_fields().u64("document")?;
        let key = |doc_id| column.first(doc_id).filter(|_| !segment.is_deleted(doc_id));
        keys.push((0..segment.max_doc()).map(key).collect());
    }
    Ok((searcher, keys))
}

fn build_index_entry(document: ContentHash, passage: &Passage) -> TantivyDocument {
    let mut entry = TantivyDocument::new();
    entry.add_u64(DOCUMENT_FIELD, document);
    for window in passage.split_into_windows() {
        entry.add_u64(WINDOWS_FIELD, hash_content([window.as_bytes()]));
    }
    entry.add_text(
        WORDS_FIELD,
        tokenize::expand_tokens(&passage.format_heading()).repeat(TITLE_WEIGHT),
    );
    entry.add_text(WORDS_FIELD, tokenize::expand_tokens(&passage.text));
    for text in [&passage.title, &passage.section, &passage.text] {
        entry.add_text(STORED_TEXT_FIELD, text);
    }
    entry
}
