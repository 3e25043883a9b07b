//! The manager: the agent that communicates with the director. It runs only for a chat message or
//! an agent's question. It is read-only; its drafts are committed only after the director confirms
//! them.

mod chat;
mod draft;
mod question;

pub use chat::{has_unread_messages, process_messages};
pub use draft::commit_draft;
pub use question::answer_question;
