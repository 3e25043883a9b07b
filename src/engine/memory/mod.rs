//! Knowledge that persists across topics: documents proposed by agents and lessons from failures.
//! Agents never write these files; orch writes them when a milestone lands.

pub mod lesson;
mod lesson_hints;
mod lesson_store;
pub mod links;
mod paths;
pub mod persona;
mod proposal;
mod retrieve;
mod search;
mod write;

pub use lesson_hints::LessonHints;
pub use lesson_store::LessonList;
pub use proposal::DocumentProposal;
pub use retrieve::{RetrievalQuery, RetrievedKnowledge, retrieve_knowledge};
pub use search::{
    RelatedDocument, find_context_documents, find_related_documents, has_context_documents,
};
pub use write::write_notes;
