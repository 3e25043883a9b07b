//! The trailers of a milestone's commit message, which make trunk the record of what has landed.

use std::fmt;

use crate::git::{BlobId, TreeId};
use crate::model::topic::TopicId;

#[derive(Debug, PartialEq, Eq)]
pub struct Trailers {
    pub topic: TopicId,
    pub blob: BlobId,
    pub retry: u32,
    /// The 1-based milestone number.
    pub milestone: usize,
    pub verified_tree: TreeId,
}

impl Trailers {
    /// Parses the last paragraph of `message` only, so that quoted text is not mistaken for
    /// trailers.
    pub fn parse(message: &str) -> Option<Self> {
        let paragraph = message.trim_end().rsplit("\n\n").next()?;
        let find_value = |key: &str| {
            paragraph.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "))
        };
        let (blob, retry) = find_value("Orch-Attempt")?.split_once('.')?;
        Some(Self {
            topic: TopicId::from_file_name(&format!("{}.md", find_value("Orch-Topic")?))?,
            blob: blob.to_owned().try_into().ok()?,
            retry: retry.parse().ok()?,
            milestone: find_value("Orch-Milestone")?.parse().ok()?,
            verified_tree: find_value("Orch-Verified-Tree")?.to_owned().try_into().ok()?,
        })
    }

    /// Returns whether any paragraph of `message` contains milestone trailers. A squash merge moves
    /// them out of the last paragraph.
    pub fn is_present_in_message(message: &str) -> bool {
        message.split("\n\n").any(|paragraph| Self::parse(paragraph).is_some())
    }
}

impl fmt::Display for Trailers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Orch-Topic: {}", self.topic)?;
        writeln!(f, "Orch-Attempt: {}.{}", self.blob, self.retry)?;
        writeln!(f, "Orch-Milestone: {}", self.milestone)?;
        writeln!(f, "Orch-Verified-Tree: {}", self.verified_tree)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn detects_but_does_not_parse_squashed_trailers() {
        let id = "ab".repeat(20);
        let original = format!(
            "Do it\n\nOrch-Topic: t\nOrch-Attempt: {id}.0\nOrch-Milestone: 1\nOrch-Verified-Tree: {id}\n"
        );
        let squashed = format!("{original}\nCo-authored-by: A <a@example.com>\n");
        let read = |message: &str| {
            (Trailers::parse(message).is_some(), Trailers::is_present_in_message(message))
        };
        assert_eq!(
            [&original, &squashed, "Do it\n"].map(read),
            [(true, true), (false, true), (false, false)]
        );
    }
}
