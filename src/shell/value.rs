//! Abstract values of words and streams, as known before a command runs.

use std::fmt;

use super::{PathFilter, wildcard};
use crate::util::text::to_single_line;

/// The glob that represents an unknown number, such as `$?`.
const NUMBER_PATTERN: &str = "[0-9]*";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShellValue {
    Text(String),
    /// Any words that match this glob.
    Pattern(String),
    /// The paths that a search of `directory` outputs.
    SearchResults {
        directory: String,
        filter: Box<PathFilter>,
    },
    /// Any word that starts with `prefix`, followed by further words if `may_split` is set.
    Unknown {
        prefix: String,
        may_split: bool,
    },
}

impl ShellValue {
    pub const ANY_WORD: Self = Self::Unknown { prefix: String::new(), may_split: false };
    pub const ANY_WORDS: Self = Self::Unknown { prefix: String::new(), may_split: true };

    pub(super) fn new_unknown_number() -> Self {
        Self::Pattern(NUMBER_PATTERN.to_owned())
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Returns the start of this value on one line, for an error message.
    pub fn format_excerpt(&self) -> String {
        to_single_line(&self.to_string(), 60)
    }

    pub fn equals_text(&self, word: &str) -> bool {
        self.as_text() == Some(word)
    }

    /// Returns one possible text of this value. The shell passes a glob that matches no file
    /// through unchanged.
    pub fn to_sample_text(&self) -> Option<String> {
        match self {
            Self::Text(text) => Some(text.clone()),
            Self::Pattern(pattern) => {
                Some(wildcard::unescape_pattern(&pattern.replace(NUMBER_PATTERN, "0")))
            }
            Self::SearchResults { .. } | Self::Unknown { .. } => None,
        }
    }

    /// Returns the literal prefix that every possible text of this value has.
    pub fn get_known_prefix(&self) -> &str {
        match self {
            Self::Text(prefix) | Self::Unknown { prefix, .. } => prefix,
            Self::Pattern(pattern) => {
                pattern.split(wildcard::METACHARACTERS).next().unwrap_or_default()
            }
            Self::SearchResults { .. } => "",
        }
    }

    pub fn may_split(&self) -> bool {
        matches!(self, Self::Unknown { may_split: true, .. })
    }

    pub(super) fn is_glob(&self) -> bool {
        matches!(self, Self::Pattern(pattern) if wildcard::has_wildcard(&pattern.replace(NUMBER_PATTERN, "0")))
    }

    pub(super) fn is_single_word(&self) -> bool {
        !(self.may_split() || self.is_glob() || matches!(self, Self::SearchResults { .. }))
    }

    pub(super) fn is_number(&self) -> bool {
        match self {
            Self::Text(text) => text.trim_start_matches('-').bytes().all(|b| b.is_ascii_digit()),
            Self::Pattern(pattern) => pattern == NUMBER_PATTERN,
            Self::SearchResults { .. } | Self::Unknown { .. } => false,
        }
    }

    /// Removes the first `length` bytes, which must be within
    /// [`get_known_prefix`](Self::get_known_prefix).
    pub(super) fn skip_prefix_bytes(&self, length: usize) -> Self {
        match self {
            Self::Text(text) => text[length..].into(),
            Self::Pattern(pattern) => Self::Pattern(pattern[length..].to_owned()),
            Self::SearchResults { .. } => self.clone(),
            Self::Unknown { prefix, may_split } => {
                Self::Unknown { prefix: prefix[length..].to_owned(), may_split: *may_split }
            }
        }
    }

    /// Returns the result of `${name%suffix}` for this value.
    pub(super) fn remove_suffix(&self, suffix: &Self) -> Self {
        // Quoting does not always disable these metacharacters in a suffix pattern.
        let is_literal =
            |text: &&str| !text.contains(wildcard::METACHARACTERS) && !text.contains(['~', '(']);
        match (self, suffix.as_text().filter(is_literal)) {
            (Self::Text(text), Some(suffix)) => text.trim_suffix(suffix).into(),
            // Remove only an extension: a longer suffix could leave an empty stem, and appended
            // text could then form a hidden file name.
            (Self::Pattern(pattern), Some(suffix)) if suffix.starts_with('.') => pattern
                .strip_suffix(suffix)
                .map_or(Self::ANY_WORD, |stem| Self::Pattern(stem.into())),
            _ => Self::ANY_WORD,
        }
    }

    /// Splits `name=value` into the name and the value.
    pub(super) fn split_assignment(&self) -> Option<(&str, Self)> {
        let (name, _) = self.get_known_prefix().split_once('=')?;
        Some((name, self.skip_prefix_bytes(name.len() + 1)))
    }

    /// Resolves this path relative to `directory`.
    pub(super) fn resolve_against(&self, directory: &Self) -> Self {
        match (directory, self) {
            (_, Self::Unknown { .. }) => self.clone(),
            (
                _,
                Self::Text(path)
                | Self::Pattern(path)
                | Self::SearchResults { directory: path, .. },
            ) if path.starts_with('/') => self.clone(),
            (Self::Text(base), Self::Text(path)) => Self::Text(format!("{base}/{path}")),
            (Self::Text(base), Self::SearchResults { directory, filter }) => Self::SearchResults {
                directory: format!("{base}/{directory}"),
                filter: filter.clone(),
            },
            _ => match (directory.to_pattern(), self.to_pattern()) {
                (Some(base), Some(path)) => Self::Pattern(format!("{base}/{path}")),
                _ => Self::ANY_WORD,
            },
        }
    }

    fn to_pattern(&self) -> Option<String> {
        match self {
            Self::Text(text) => Some(wildcard::escape_pattern(text)),
            Self::Pattern(pattern) => Some(pattern.clone()),
            Self::SearchResults { .. } | Self::Unknown { .. } => None,
        }
    }

    /// Returns a value that over-approximates both `self` and `other`.
    pub(super) fn merge(&self, other: &Self) -> Self {
        match self == other {
            true => self.clone(),
            false if self.is_number() && other.is_number() => Self::new_unknown_number(),
            false => Self::ANY_WORD,
        }
    }

    /// Estimates the cost of cloning this value, in fuel units.
    pub(super) fn estimate_size(&self) -> usize {
        8 + match self {
            Self::Text(text) | Self::Pattern(text) | Self::Unknown { prefix: text, .. } => {
                text.len()
            }
            Self::SearchResults { directory, filter } => directory.len() + filter.estimate_size(),
        }
    }
}

impl From<&str> for ShellValue {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl fmt::Display for ShellValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) | Self::Pattern(text) => f.write_str(text),
            Self::SearchResults { directory: prefix, .. } | Self::Unknown { prefix, .. } => {
                write!(f, "{prefix}…")
            }
        }
    }
}

/// The abstract content of a command's stdin or stdout.
#[derive(Clone, Debug)]
pub(super) enum Stream {
    Text(String),
    /// Any number of lines, each of which matches one of these values.
    Lines(Vec<ShellValue>),
    /// The content of a file.
    File(ShellValue),
    Unknown,
}

impl Stream {
    /// Returns the input of one command when several commands read from this stream.
    pub fn to_shared_input(&self) -> Self {
        match self {
            Self::Lines(_) => self.clone(),
            _ => Self::Unknown,
        }
    }

    pub fn concat(self, next: Self) -> Self {
        match (self, next) {
            (Self::Text(first), Self::Text(second)) => Self::Text(first + &second),
            (Self::Text(first), next) if first.is_empty() => next,
            _ => Self::Unknown,
        }
    }

    pub fn estimate_size(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Lines(lines) => lines.iter().map(ShellValue::estimate_size).sum(),
            Self::File(path) => path.estimate_size(),
            Self::Unknown => 0,
        }
    }
}
