//! Formats parsed words as approximate source text, for error messages.

use super::{Expansion, Redirect, RedirectKind, Word, WordPart};
use crate::util::text::to_single_line;

const MAX_EXCERPT_CHARACTERS: usize = 60;

impl Word {
    /// Returns the start of the word on one line, without quotes.
    pub fn format_excerpt(&self) -> String {
        format_command_excerpt(std::slice::from_ref(self), &[])
    }

    fn iter_fragments(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|part| match part {
            WordPart::Unquoted(text) | WordPart::Quoted(text) => ["", text.as_str(), ""],
            WordPart::Expansion { expansion, .. } => match &**expansion {
                Expansion::Variable(name) => ["$", name.as_str(), ""],
                Expansion::Fallback { name, .. }
                | Expansion::Assign { name, .. }
                | Expansion::Trim { name, .. } => ["${", name.as_str(), "…}"],
                Expansion::Opaque(_) => ["${", "…", "}"],
                Expansion::Arithmetic(_) => ["$((", "…", "))"],
                Expansion::Command(_) => ["$(", "…", ")"],
                Expansion::Process(_) => ["<(", "…", ")"],
            },
        })
    }
}

/// Returns the start of a simple command on one line, without quotes or here-documents.
pub fn format_command_excerpt(words: &[Word], redirects: &[Redirect]) -> String {
    let targets = redirects.iter().filter_map(|redirect| {
        let operator = match redirect.kind {
            RedirectKind::Read => " < ",
            RedirectKind::Write => " > ",
            RedirectKind::Append => " >> ",
            RedirectKind::Duplicate | RedirectKind::HereDocument => return None,
        };
        Some((operator, &redirect.target))
    });
    let text: String = words
        .iter()
        .map(|word| (" ", word))
        .chain(targets)
        .flat_map(|(separator, word)| std::iter::once(separator).chain(word.iter_fragments()))
        .flat_map(str::chars)
        .take(2 * MAX_EXCERPT_CHARACTERS)
        .collect();
    to_single_line(&text, MAX_EXCERPT_CHARACTERS)
}
