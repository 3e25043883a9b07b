//! The regular expressions of rules. They are validated and their size is estimated at load time;
//! compilation is deferred to first use.

use std::ops::Range;
use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};
use regex_syntax::utf8::Utf8Sequences;
use schemars::JsonSchema;
use serde::Deserialize;

const MAX_PATTERN_BYTES: usize = 32 << 10;

/// A regular expression that is matched against one line at a time.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct LineRegex {
    text: String,
    /// The estimated number of automaton states, each of which takes about 60 bytes.
    pub steps: usize,
    // Compiled lazily: a hook loads every rule of the policy but evaluates only a few.
    regex: OnceLock<Regex>,
}

impl LineRegex {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn is_match(&self, text: &[u8]) -> bool {
        self.get_or_compile_regex().is_match(text)
    }

    pub fn find(&self, line: &[u8]) -> Option<Range<usize>> {
        self.get_or_compile_regex().find(line).map(|regex_match| regex_match.range())
    }

    /// Returns whether the pattern may contain an anchor. Only an anchored pattern can match a line
    /// without matching the whole text.
    pub fn may_be_anchored(&self) -> bool {
        let pattern = self.text.replace("[^", "");
        ["^", "$", r"\A", r"\z"].iter().any(|anchor| pattern.contains(anchor))
    }

    fn get_or_compile_regex(&self) -> &Regex {
        self.regex.get_or_init(|| {
            let regex = RegexBuilder::new(&self.text).size_limit(usize::MAX).build();
            regex.expect("the pattern's syntax and size were validated at load time")
        })
    }
}

impl TryFrom<String> for LineRegex {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // In a double-quoted TOML string, `\b` is a backspace character, so the rule would never
        // match.
        if let Some(offset) = text.find('\u{8}') {
            return Err(format!(
                "the pattern contains a backspace character at byte offset {offset}; write the pattern in 'single quotes', so that `\\b` is kept"
            ));
        }
        if text.len() > MAX_PATTERN_BYTES {
            return Err(format!(
                "the pattern is over 32 KiB ({} bytes); split it among several rules",
                text.len()
            ));
        }
        let parsed = ParserBuilder::new().utf8(false).build().parse(&text).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("`{text}` is not a regular expression: {cause}")
        })?;
        Ok(Self { text, steps: estimate_state_count(&parsed), regex: OnceLock::new() })
    }
}

fn estimate_state_count(node: &Hir) -> usize {
    let node_states = match node.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(Class::Bytes(class)) => class.ranges().len(),
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().flat_map(|range| Utf8Sequences::new(range.start(), range.end())).count()
        }
        _ => 1,
    };
    let repetition_count = match node.kind() {
        HirKind::Repetition(repetition) => repetition.max.unwrap_or(repetition.min).max(1) as usize,
        _ => 1,
    };
    node.kind()
        .subs()
        .iter()
        .map(estimate_state_count)
        .fold(node_states, usize::saturating_add)
        .saturating_mul(repetition_count)
}
