//! A position in a command's text, with limits on nesting depth and token count.

use crate::shell::AnalysisError;

/// Maximum nesting depth of groups, loops, conditionals and substitutions.
const MAX_DEPTH: usize = 24;
const MAX_TOKENS: usize = 8192;

/// A character cursor. All methods except the `raw` ones skip line continuations, as the shell
/// does.
#[derive(Clone, Copy)]
pub struct TextCursor<'a> {
    rest: &'a str,
    depth: usize,
    token_count: usize,
}

impl<'a> TextCursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, depth: 0, token_count: 0 }
    }

    pub fn remaining_bytes(&self) -> usize {
        self.rest.len()
    }

    pub fn peek(&mut self) -> Option<char> {
        while let Some(rest) = self.rest.strip_prefix("\\\n") {
            self.rest = rest;
        }
        self.rest.chars().next()
    }

    pub fn take_char(&mut self) -> Option<char> {
        self.peek()?;
        self.take_raw_char()
    }

    pub fn take_raw_char(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    pub fn take_while(&mut self, predicate: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.peek().filter(|&c| predicate(c)).and_then(|_| self.take_char()))
            .collect()
    }

    /// Consumes and returns the text before the next `end`, or all remaining text if there is none.
    pub fn take_raw_until(&mut self, end: char) -> &'a str {
        let (prefix, rest) = self.rest.split_at(self.rest.find(end).unwrap_or(self.rest.len()));
        self.rest = rest;
        prefix
    }

    pub fn consume_prefix(&mut self, text: &str) -> bool {
        let mut lookahead = *self;
        let is_match = text.chars().all(|c| lookahead.take_char() == Some(c));
        if is_match {
            *self = lookahead;
        }
        is_match
    }

    pub fn starts_with(&self, text: &str) -> bool {
        { *self }.consume_prefix(text)
    }

    pub fn skip_blanks(&mut self) {
        while matches!(self.peek(), Some(' ' | '\t')) {
            self.take_char();
        }
    }

    pub fn skip_blanks_and_comment(&mut self) {
        self.skip_blanks();
        if self.peek() == Some('#') {
            self.take_raw_until('\n');
        }
    }

    pub fn count_token(&mut self) -> Result<(), AnalysisError> {
        self.token_count += 1;
        if self.token_count > MAX_TOKENS {
            Err(create_limit_error("size", MAX_TOKENS, "tokens"))
        } else {
            Ok(())
        }
    }

    pub fn increase_depth(&mut self, levels: usize) -> Result<(), AnalysisError> {
        self.depth += levels;
        if self.depth > MAX_DEPTH {
            Err(create_limit_error("nesting", MAX_DEPTH, "levels"))
        } else {
            Ok(())
        }
    }

    pub fn decrease_depth(&mut self, levels: usize) {
        self.depth -= levels;
    }

    /// Calls `parse` with a cursor over `text`, an extracted fragment, that shares this cursor's
    /// depth and token count.
    pub fn parse_nested<T>(
        &mut self,
        text: &str,
        parse: impl FnOnce(&mut TextCursor<'_>) -> T,
    ) -> T {
        let mut inner = TextCursor { rest: text, depth: self.depth, token_count: self.token_count };
        let result = parse(&mut inner);
        self.token_count = inner.token_count;
        result
    }
}

fn create_limit_error(limit_name: &str, limit: usize, unit: &str) -> AnalysisError {
    AnalysisError::new(
        format!("the command exceeds the shell parser's {limit_name} limit of {limit} {unit}"),
        "split it into several commands",
    )
}
