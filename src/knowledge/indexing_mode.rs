//! Controls how long a request waits for embedding, and reports its progress.

pub enum IndexingMode {
    /// Responds using the existing embeddings, and sets `pending` if work remains.
    BestEffort,
    /// Embeds all changed documents before responding, reporting progress to the callback.
    Complete(Box<dyn Fn(IndexingProgress) + Send>),
}

#[derive(Clone, Copy, Debug)]
pub enum IndexingProgress {
    /// `done` and `total` are in bytes.
    Downloading {
        done: u64,
        total: u64,
    },
    Embedding {
        done: u64,
        total: u64,
    },
}
