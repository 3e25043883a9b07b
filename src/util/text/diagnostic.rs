//! User-facing errors with a source location or a suggested fix.

use std::fmt;

use super::truncate_middle;

/// Limit on the length of a message, which may quote most of the invalid file.
const MAX_MESSAGE_BYTES: usize = 2000;

/// An error in a repository file, with an optional line number.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Diagnostic {
    pub file: String,
    pub line: Option<usize>,
    pub message: String,
}

impl Diagnostic {
    pub fn new(file: &str, line: Option<usize>, message: impl fmt::Display) -> Self {
        Self {
            file: file.to_owned(),
            line,
            message: truncate_middle(&message.to_string(), MAX_MESSAGE_BYTES),
        }
    }

    /// Wraps a deserializer's `message`. For an unknown field or variant, suggests the closest
    /// valid name.
    pub fn from_serde(file: &str, line: Option<usize>, message: &str) -> Self {
        let message = message.trim();
        let message = rewrite_unknown_name_error(message).unwrap_or_else(|| message.to_owned());
        Self::new(file, line, message)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

/// Rewrites serde's ``unknown field `x`, expected one of `a`, `b` ``.
fn rewrite_unknown_name_error(message: &str) -> Option<String> {
    let (kind, rest) = [("key", "unknown field `"), ("value", "unknown variant `")]
        .into_iter()
        .find_map(|(kind, prefix)| Some((kind, message.split_once(prefix)?.1)))?;
    let (name, expected) = rest.split_once("`, expected ")?;
    let valid_names: Vec<&str> = expected
        .trim_start_matches("one of ")
        .split([' ', ',', '`'])
        .filter(|word| !word.is_empty() && *word != "or")
        .collect();
    let suggestion = find_closest_match(name, valid_names.iter().copied())?;
    Some(format!(
        "unknown {kind} `{name}`; did you mean `{suggestion}`? (valid: {})",
        valid_names.join(", ")
    ))
}

/// Returns the candidate most similar to `name` by Jaro-Winkler similarity, ignoring case.
pub fn find_closest_match<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let name = name.to_lowercase();
    let similarity = |candidate: &str| strsim::jaro_winkler(&name, &candidate.to_lowercase());
    candidates.into_iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
}

/// Like [`find_closest_match`], but considers only candidates with a normalised Damerau-Levenshtein
/// similarity of at least 0.5.
pub fn find_similar_name<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let lowercase_name = name.to_lowercase();
    let length = name.chars().count();
    // The length comparison only skips the edit distance calculation, which is slow for a long
    // `name`.
    let is_similar = |candidate: &&str| {
        length <= 2 * candidate.len()
            && strsim::normalized_damerau_levenshtein(&lowercase_name, &candidate.to_lowercase())
                >= 0.5
    };
    find_closest_match(name, candidates.into_iter().filter(is_similar))
}

/// An error message with a hint that suggests a fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}; {hint}")]
pub struct HintedError {
    pub message: String,
    pub hint: String,
}

impl HintedError {
    pub fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { message: message.into(), hint: hint.into() }
    }
}
