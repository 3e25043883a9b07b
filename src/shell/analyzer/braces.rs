//! Brace expansion: `a{b,c}` and `{1..3}`.

use super::Analyzer;
use crate::shell::AnalysisError;
use crate::shell::syntax::{Expansion, Word, WordPart, is_identifier_char};

/// A numeric range of this length or more is analysed once, as an unknown number.
const MAX_RANGE_LENGTH: u64 = 32;

impl Analyzer<'_> {
    pub(super) fn expand_braces(&mut self, word: &Word) -> Vec<Word> {
        let mut expanded = Vec::new();
        let mut pending = vec![word.clone()];
        while let Some(Word(parts)) = pending.pop() {
            let size: usize = parts.iter().map(estimate_part_size).sum();
            // A leading `{}` is not expanded, so that it can be passed to `find`.
            let starts_with_empty_braces =
                parts.get(1).is_some_and(|second| second.is_unquoted_text("}"));
            let group = (0..parts.len())
                .filter(|&index| {
                    parts[index].is_unquoted_text("{") && !(index == 0 && starts_with_empty_braces)
                })
                .take_while(|_| self.consume_fuel(parts.len()))
                .find_map(|open| Some((open, parse_alternatives(&parts[open + 1..])?)));
            let Some((open, (alternatives, length))) = group else {
                expanded.push(Word(parts));
                continue;
            };
            if !self.consume_fuel(size * alternatives.len()) {
                break;
            }
            for alternative in alternatives.iter().rev() {
                let before = &parts[..open];
                let after = &parts[open + 1 + length..];
                let joined = [before, alternative, after].concat();
                if [open, open + alternative.len()]
                    .iter()
                    .any(|&boundary| forms_variable_name(&joined, boundary))
                {
                    self.record_error(AnalysisError::new(
                        format!(
                            "brace expansion forms a variable name in `{}`",
                            word.format_excerpt()
                        ),
                        "list the words explicitly",
                    ));
                }
                pending.push(Word(joined));
            }
        }
        expanded
    }
}

/// Returns whether joining `parts` at `boundary` forms a variable name. Braces are expanded first,
/// so `$a{b,c}` reads `$ab` and `$ac`.
fn forms_variable_name(parts: &[WordPart], boundary: usize) -> bool {
    match (parts[..boundary].last(), parts.get(boundary)) {
        (Some(WordPart::Unquoted(text)), Some(_)) => text.ends_with('$'),
        (
            Some(WordPart::Expansion { expansion, quoted: false }),
            Some(WordPart::Unquoted(text) | WordPart::Quoted(text)),
        ) => matches!(**expansion, Expansion::Variable(_)) && text.starts_with(is_identifier_char),
        _ => false,
    }
}

fn estimate_part_size(part: &WordPart) -> usize {
    8 + match part {
        WordPart::Unquoted(text) | WordPart::Quoted(text) => text.len(),
        WordPart::Expansion { .. } => 0,
    }
}

/// Parses the brace group whose `{` precedes `parts`. Returns its alternatives and the number of
/// parts consumed.
fn parse_alternatives(parts: &[WordPart]) -> Option<(Vec<Vec<WordPart>>, usize)> {
    if let [WordPart::Unquoted(text), close, ..] = parts
        && close.is_unquoted_text("}")
        && let Some(range) = expand_range(text)
    {
        return Some((range.into_iter().map(|part| vec![part]).collect(), 2));
    }
    let mut alternatives = Vec::new();
    let mut start = 0;
    let mut depth = 0usize;
    for (index, part) in parts.iter().enumerate() {
        if part.is_unquoted_text("{") {
            depth += 1;
        } else if part.is_unquoted_text(",") && depth == 0 {
            alternatives.push(parts[start..index].to_vec());
            start = index + 1;
        } else if part.is_unquoted_text("}") && depth == 0 && !alternatives.is_empty() {
            alternatives.push(parts[start..index].to_vec());
            return Some((alternatives, index + 1));
        } else if part.is_unquoted_text("}") {
            // Before the first comma, bash treats an unmatched `}` as literal text.
            depth = depth.saturating_sub(1);
        }
    }
    None
}

fn expand_range(text: &str) -> Option<Vec<WordPart>> {
    let mut bounds = text.split("..");
    let from = bounds.next()?;
    let to = bounds.next()?;
    let step: i64 = bounds.next().map_or(Some(1), |step| step.parse().ok())?;
    let iter_range = |from: i64, to: i64| {
        let offsets = (0..=from.abs_diff(to)).step_by(step.unsigned_abs().max(1) as usize);
        offsets.map(move |offset| from + (to - from).signum() * offset as i64)
    };
    if let (&[from], &[to]) = (from.as_bytes(), to.as_bytes())
        && from.is_ascii_alphabetic()
        && to.is_ascii_alphabetic()
    {
        let letter = |code| WordPart::Quoted(char::from(code as u8).into());
        return Some(iter_range(from.into(), to.into()).map(letter).collect());
    }
    let is_padded = |bound: &str| bound.len() > 1 && bound.starts_with('0');
    let (first, last): (i64, i64) = (from.parse().ok()?, to.parse().ok()?);
    Some(if first.abs_diff(last) >= MAX_RANGE_LENGTH || is_padded(from) || is_padded(to) {
        vec![Expansion::Arithmetic(Word::default()).into_part(true)]
    } else {
        iter_range(first, last).map(|number| WordPart::Quoted(number.to_string())).collect()
    })
}
