//! Patterns of deny and ask rules that contain shell operators, such as `curl * | sh`.

use std::collections::BTreeSet;

use super::{CommandPattern, CommandText, MatchCertainty};
use crate::shell::{ControlOperator, RedirectionOperator, ShellEffect};

#[derive(Clone, Copy, Debug)]
enum PatternOperator {
    Control(ControlOperator),
    Redirection(RedirectionOperator),
}

/// Each operator with its spellings. A spelling precedes every spelling that is a prefix of it.
const OPERATOR_SPELLINGS: [(PatternOperator, &[&str]); 8] = [
    (PatternOperator::Control(ControlOperator::And), &["&&"]),
    (PatternOperator::Control(ControlOperator::Or), &["||"]),
    (PatternOperator::Control(ControlOperator::Pipe), &["|&", "|"]),
    (PatternOperator::Control(ControlOperator::Sequence), &[";"]),
    (PatternOperator::Redirection(RedirectionOperator::HereDocument), &["<<<", "<<"]),
    (
        PatternOperator::Redirection(RedirectionOperator::Output),
        &["&>>", "&>", ">>", ">|", ">&", "<>", ">"],
    ),
    (PatternOperator::Redirection(RedirectionOperator::Input), &["<&", "<"]),
    (PatternOperator::Redirection(RedirectionOperator::Background), &["&"]),
];

#[derive(Debug)]
pub struct CompoundPattern {
    first: Box<CommandPattern>,
    /// Each operator, with the pattern of the following invocation or of the redirection target.
    rest: Vec<(PatternOperator, CommandPattern)>,
}

impl CompoundPattern {
    /// Returns `None` if `raw_pattern` has no operator outside quotes.
    pub fn parse(raw_pattern: &str) -> Option<Self> {
        let (segments, operators) = split_segments(raw_pattern)?;
        let mut patterns = segments.iter().enumerate().map(|(index, segment)| {
            let text = if segment.trim().is_empty() { "*" } else { segment.trim() };
            let pattern = CommandPattern::parse_segment(text);
            if index == operators.len() { pattern.into_prefix() } else { pattern }
        });
        let first = Box::new(patterns.next()?);
        let mut rest = Vec::new();
        for ((&operator, pattern), segment) in operators.iter().zip(patterns).zip(&segments[1..]) {
            match operator {
                // In `a & b`, the `&` also separates two commands.
                PatternOperator::Redirection(RedirectionOperator::Background)
                    if !segment.trim().is_empty() =>
                {
                    rest.push((operator, CommandPattern::parse_segment("*")));
                    rest.push((PatternOperator::Control(ControlOperator::Sequence), pattern));
                }
                _ => rest.push((operator, pattern)),
            }
        }
        Some(Self { first, rest })
    }

    /// Returns whether every segment matches an invocation in `effects` with at least
    /// `min_certainty`, and the pattern's operators connect those invocations.
    pub fn matches_effects(&self, effects: &[ShellEffect], min_certainty: MatchCertainty) -> bool {
        let matches_invocation = |pattern: &CommandPattern, index: usize| {
            matches!(&effects[index], ShellEffect::Run(invocation)
                if pattern.match_as_deny_rule(&CommandText::new(invocation)) >= min_certainty)
        };
        // The indexes of the invocations at which a match of the preceding segments ends.
        let mut indexes: BTreeSet<usize> =
            (0..effects.len()).filter(|&index| matches_invocation(&self.first, index)).collect();
        for (expected, pattern) in &self.rest {
            let mut next_indexes = BTreeSet::new();
            for effect in effects {
                match (effect, expected) {
                    (
                        ShellEffect::Control { operator, left, right },
                        PatternOperator::Control(expected),
                    ) if operator == expected && indexes.range(left.clone()).next().is_some() => {
                        next_indexes.extend(
                            right.clone().filter(|&index| matches_invocation(pattern, index)),
                        );
                    }
                    (
                        ShellEffect::Redirection { operator, body, targets },
                        PatternOperator::Redirection(expected),
                    ) if operator == expected => {
                        let certainty =
                            targets.iter().map(|target| pattern.match_first_word(target)).max();
                        if certainty.is_none_or(|certainty| certainty >= min_certainty) {
                            next_indexes.extend(indexes.range(body.clone()).copied());
                        }
                    }
                    _ => {}
                }
            }
            indexes = next_indexes;
        }
        !indexes.is_empty()
    }
}

/// Splits `raw_pattern` into segments and the operators between them. Returns `None` if it has no
/// operator outside quotes.
fn split_segments(raw_pattern: &str) -> Option<(Vec<String>, Vec<PatternOperator>)> {
    let (mut segments, mut operators) = (Vec::new(), Vec::new());
    let mut segment = String::new();
    let mut quote = None;
    let mut has_operator = false;
    let mut remainder = raw_pattern;
    while let Some(character) = remainder.chars().next() {
        let operator = OPERATOR_SPELLINGS.iter().find_map(|(operator, spellings)| {
            Some((*operator, *spellings.iter().find(|text| remainder.starts_with(**text))?))
        });
        let Some((operator, spelling)) = operator.filter(|_| quote.is_none()) else {
            match character {
                '\'' | '"' if quote.is_none() => quote = Some(character),
                _ if quote == Some(character) => quote = None,
                _ => {}
            }
            segment.push(character);
            remainder = &remainder[character.len_utf8()..];
            continue;
        };
        has_operator = true;
        remainder = &remainder[spelling.len()..];
        // An escaped operator, as in `find * \;`, is an argument.
        if segment.ends_with('\\') {
            segment.pop();
            segment.push_str(spelling);
            continue;
        }
        // Remove the file descriptor of a redirection such as `2>`.
        let without_digits = segment.trim_end_matches(|c: char| c.is_ascii_digit());
        if spelling.starts_with(['<', '>']) && without_digits.ends_with(' ') {
            segment.truncate(without_digits.len());
        }
        segments.push(std::mem::take(&mut segment));
        operators.push(operator);
    }
    segments.push(segment);
    has_operator.then_some((segments, operators))
}
