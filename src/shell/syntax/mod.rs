//! Parses a command into a syntax tree.
//!
//! The grammar is brush-parser's, but tokenisation is implemented here. brush-parser's tokenizer
//! and word parser have unbounded recursion, take exponential time on some short inputs, and
//! misparse a here-document inside `$( )`, which agents use for commit messages. This lexer runs in
//! linear time, limits nesting depth, and passes only keywords, operators and placeholders to the
//! parser.

mod cursor;
mod excerpt;
mod grammar;
mod heredoc;
mod lexer;
mod words;

use std::rc::Rc;

pub use excerpt::format_command_excerpt;

use super::AnalysisError;
use crate::util::text::to_single_line;

const MAX_COMMAND_BYTES: usize = 64 << 10;

pub fn parse_command(text: &str) -> Result<SyntaxNode, AnalysisError> {
    if text.len() > MAX_COMMAND_BYTES {
        let reason =
            format!("the command is over {} KiB ({} bytes)", MAX_COMMAND_BYTES >> 10, text.len());
        return Err(AnalysisError::new(
            reason,
            "split it into several commands, and write long files with the editing tools",
        ));
    }
    if let Some(offset) = text.find('\0') {
        return Err(create_syntax_error(&format!("NUL character at byte offset {offset}")));
    }
    let mut cursor = cursor::TextCursor::new(text);
    lexer::parse_program(&mut cursor).map_err(|mut error| {
        let offset = text.len() - cursor.remaining_bytes();
        let start = text.ceil_char_boundary(offset.saturating_sub(40));
        let excerpt = to_single_line(&text[start..offset], 40);
        error.set_location(&format!("detected at byte offset {offset}, after `{excerpt}`"));
        error
    })
}

/// Heuristically extracts the simple commands from a `text` that [`parse_command`] rejects.
pub fn parse_best_effort(text: &str) -> SyntaxNode {
    const KEYWORDS: [&str; 8] = ["if", "then", "elif", "else", "while", "until", "do", "{"];
    let text = &text[..text.floor_char_boundary(MAX_COMMAND_BYTES)];
    let commands = text.split([';', '&', '|', '(', ')', '`', '\n']).filter_map(|fragment| {
        let words = fragment.split_whitespace().skip_while(|word| KEYWORDS.contains(word));
        let command = words.collect::<Vec<_>>().join(" ").replace(['\'', '"'], "");
        (!command.is_empty()).then(|| parse_command(&command).ok())?
    });
    SyntaxNode::Sequence(commands.take(100).collect())
}

fn create_syntax_error(reason: &str) -> AnalysisError {
    AnalysisError::new(
        format!("the command cannot be parsed: {reason}"),
        "fix or simplify the syntax",
    )
}

/// A syntax tree node. Control flow is reduced to which commands may run, and in which order.
#[derive(Debug)]
pub enum SyntaxNode {
    Simple {
        words: Vec<Word>,
        redirects: Vec<Redirect>,
    },
    Sequence(Vec<SyntaxNode>),
    AndOrList(Box<SyntaxNode>, Vec<(AndOrOperator, SyntaxNode)>),
    Pipeline(Vec<SyntaxNode>),
    Subshell(Box<SyntaxNode>),
    /// A command that `&` terminates.
    Background(Box<SyntaxNode>),
    Redirected(Box<SyntaxNode>, Vec<Redirect>),
    /// A branch of an `if` or a `case`.
    Optional(Box<SyntaxNode>),
    /// The condition and body of a `while` or an `until`.
    Loop(Box<SyntaxNode>),
    For {
        name: String,
        values: Vec<Word>,
        body: Box<SyntaxNode>,
    },
    Function {
        name: String,
        body: Rc<SyntaxNode>,
    },
    /// The subject and patterns of a `case`, which are expanded but not executed.
    Words(Vec<Word>),
}

#[derive(Clone, Copy, Debug)]
pub enum AndOrOperator {
    And,
    Or,
}

#[derive(Debug)]
pub struct Redirect {
    pub descriptor: u32,
    pub kind: RedirectKind,
    pub target: Word,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RedirectKind {
    Read,
    Write,
    Append,
    /// `>&` and `<&`.
    Duplicate,
    /// A here-document or here-string; the target is its content.
    HereDocument,
}

#[derive(Clone, Debug, Default)]
pub struct Word(pub Vec<WordPart>);

#[derive(Clone, Debug)]
pub enum WordPart {
    /// Unquoted text. Each `{`, `,` and `}` is a separate part.
    Unquoted(String),
    Quoted(String),
    Expansion {
        expansion: Rc<Expansion>,
        quoted: bool,
    },
}

#[derive(Debug)]
pub enum Expansion {
    Variable(String),
    /// `${name:-fallback}`.
    Fallback {
        name: String,
        fallback: Word,
    },
    /// `${name:=value}`.
    Assign {
        name: String,
        value: Word,
    },
    /// `${name%suffix}`.
    Trim {
        name: String,
        suffix: Word,
    },
    /// An array or another `${…}` form. The words are expanded, and the result is unknown.
    Opaque(Vec<Word>),
    Arithmetic(Word),
    Command(SyntaxNode),
    /// `<( )` and `>( )`.
    Process(SyntaxNode),
}

impl Word {
    /// Returns the text if the word is a single unquoted part.
    pub fn as_unquoted(&self) -> Option<&str> {
        match &self.0[..] {
            [WordPart::Unquoted(text)] => Some(text),
            _ => None,
        }
    }

    /// Returns whether the word has the form `name=value` or `name+=value`.
    pub fn is_assignment(&self) -> bool {
        let Some(WordPart::Unquoted(text)) = self.0.first() else { return false };
        text.split_once('=').is_some_and(|(name, _)| is_identifier(name.trim_suffix('+')))
    }
}

impl WordPart {
    pub fn is_unquoted_text(&self, text: &str) -> bool {
        matches!(self, Self::Unquoted(unquoted) if unquoted == text)
    }
}

impl Expansion {
    pub fn into_part(self, quoted: bool) -> WordPart {
        WordPart::Expansion { expansion: Rc::new(self), quoted }
    }
}

pub fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_identifier_char)
}

pub fn is_identifier_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
