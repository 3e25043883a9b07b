//! Splits a document into passages for search.

use crate::knowledge::{Document, DocumentSection};
use crate::util::text::to_single_line;

/// Approximately the input length that the model was trained on: 256 tokens of prose.
const MAX_WINDOW_BYTES: usize = 1200;
/// A longer section is split, so that the score of one relevant paragraph is not diluted.
const MAX_PASSAGE_BYTES: usize = 4 * MAX_WINDOW_BYTES;
const MAX_TITLE_CHARS: usize = 300;

/// The unit of ranking: a short document, or one section of a long one.
#[derive(Debug, PartialEq, Eq)]
pub struct Passage {
    pub title: String,
    pub section: String,
    pub text: String,
}

impl Passage {
    /// Splits `document` into at least one passage.
    pub fn split_document(document: &Document) -> Vec<Self> {
        let title = to_single_line(&document.title, MAX_TITLE_CHARS);
        let passage = |section: &str, text: &str| Self {
            title: title.clone(),
            section: to_single_line(section, MAX_TITLE_CHARS),
            text: text.to_owned(),
        };
        let sections = &document.sections;
        let bytes: usize = sections.iter().map(|s| s.title.len() + s.content.len()).sum();
        if sections.len() != 1 && bytes <= MAX_WINDOW_BYTES {
            let texts = sections.iter().flat_map(|s| [&*s.title, &*s.content]);
            return vec![passage("", texts.collect::<Vec<_>>().join("\n").trim())];
        }
        let parts = sections.iter().flat_map(|DocumentSection { title, content }| {
            split_text(content, MAX_PASSAGE_BYTES).into_iter().map(|part| passage(title, part))
        });
        parts.collect()
    }

    /// Returns the document title, followed by the section title if it differs.
    pub fn format_heading(&self) -> String {
        if self.section.is_empty() || self.section == self.title {
            self.title.clone()
        } else {
            format!("{}\n{}", self.title, self.section)
        }
    }

    /// Returns the texts to embed. Each starts with the heading, which provides its context.
    pub fn split_into_windows(&self) -> Vec<String> {
        let heading = self.format_heading();
        split_text(&self.text, MAX_WINDOW_BYTES)
            .iter()
            .map(|part| format!("{heading}\n{part}"))
            .collect()
    }

    pub fn format_excerpt(&self, max_chars: usize) -> String {
        to_single_line(&self.text[..self.text.ceil_char_boundary(max_chars * 2)], max_chars)
    }
}

/// Splits `text` into parts of similar size and at most `limit` bytes, preferably at sentence
/// boundaries.
fn split_text(mut text: &str, limit: usize) -> Vec<&str> {
    let mut parts = Vec::new();
    while text.len() > limit {
        let target_length = text.len() / text.len().div_ceil(limit);
        let search_start = text.floor_char_boundary(target_length * 3 / 4);
        let search_range =
            &text[search_start..text.floor_char_boundary(limit.min(target_length * 5 / 4))];
        let separator = ["\n\n", ". ", "\n", " "]
            .iter()
            .find_map(|separator| Some(search_range.rfind(separator)? + separator.len()));
        let (part, rest) = text.split_at(search_start + separator.unwrap_or(search_range.len()));
        parts.push(part);
        text = rest;
    }
    parts.push(text);
    parts
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn splits_text_losslessly_within_limit(text in "[aé語 .\n]{0,400}", limit in 24usize..90) {
            let parts = split_text(&text, limit);
            prop_assert!(parts.iter().all(|part| part.len() <= limit));
            prop_assert_eq!(parts.concat(), text.clone());
        }
    }
}
