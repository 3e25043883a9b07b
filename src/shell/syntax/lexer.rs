//! Tokenises a command list and identifies reserved words.

use super::cursor::TextCursor;
use super::grammar::TokenStream;
use super::heredoc::HereDocument;
use super::{
    Redirect, RedirectKind, SyntaxNode, Word, WordPart, create_syntax_error, is_identifier, words,
};
use crate::shell::AnalysisError;
use crate::util::text::to_single_line;

type Result<T> = std::result::Result<T, AnalysisError>;

/// Redirection operators as `(operator, kind, default file descriptor)`. Each operator is listed
/// before its prefixes.
const REDIRECTIONS: [(&str, RedirectKind, u32); 12] = [
    ("<<<", RedirectKind::HereDocument, 0),
    ("<<-", RedirectKind::HereDocument, 0),
    ("<<", RedirectKind::HereDocument, 0),
    ("<&", RedirectKind::Duplicate, 0),
    ("<>", RedirectKind::Append, 0),
    ("<", RedirectKind::Read, 0),
    ("&>>", RedirectKind::Append, 1),
    ("&>", RedirectKind::Write, 1),
    (">>", RedirectKind::Append, 1),
    (">&", RedirectKind::Duplicate, 1),
    (">|", RedirectKind::Write, 1),
    (">", RedirectKind::Write, 1),
];

const SEPARATORS: [&str; 9] = [";;&", ";;", ";&", ";", "&&", "&", "||", "|&", "|"];

/// Parses all remaining text as a command list.
pub fn parse_program(cursor: &mut TextCursor<'_>) -> Result<SyntaxNode> {
    Lexer::new(cursor, false).parse_commands()
}

/// Parses a command substitution after its `$(`, consuming the closing `)`.
pub fn parse_substitution(cursor: &mut TextCursor<'_>) -> Result<SyntaxNode> {
    cursor.increase_depth(1)?;
    let node = Lexer::new(cursor, true).parse_commands()?;
    cursor.decrease_depth(1);
    Ok(node)
}

/// The syntactic role of the next word.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LexerState {
    Command,
    Argument,
    FunctionName,
    LoopVariable,
    LoopIn,
    CaseSubject,
    CaseIn,
    FirstPattern,
    Pattern,
}

struct Lexer<'c, 'a> {
    cursor: &'c mut TextCursor<'a>,
    in_substitution: bool,
    tokens: TokenStream,
    state: LexerState,
    /// The stack of closing tokens for the open constructs.
    closing_tokens: Vec<&'static str>,
    /// Here-documents whose body starts after the current line, each with the index of its
    /// redirection.
    pending_heredocs: Vec<(usize, HereDocument)>,
}

impl<'c, 'a> Lexer<'c, 'a> {
    fn new(cursor: &'c mut TextCursor<'a>, in_substitution: bool) -> Self {
        let (tokens, closing_tokens, pending_heredocs) = Default::default();
        Self {
            cursor,
            in_substitution,
            tokens,
            state: LexerState::Command,
            closing_tokens,
            pending_heredocs,
        }
    }

    fn parse_commands(mut self) -> Result<SyntaxNode> {
        loop {
            self.cursor.count_token()?;
            self.cursor.skip_blanks_and_comment();
            match self.cursor.peek() {
                None if self.in_substitution => {
                    return Err(create_syntax_error("unterminated `$(`"));
                }
                None => break,
                Some(')') if self.in_substitution && self.closing_tokens.is_empty() => {
                    self.cursor.take_char();
                    break;
                }
                Some('\n') => self.lex_newline()?,
                Some('(') => self.lex_open_parenthesis()?,
                Some(')') => self.lex_close_parenthesis()?,
                Some(_) if self.lex_redirection()? || self.lex_separator() => {}
                Some(_) => self.lex_word()?,
            }
        }
        if let Some((_, document)) = self.pending_heredocs.first() {
            return Err(create_syntax_error(&format!(
                "the here-document with the delimiter `{}` has no body",
                to_single_line(&document.delimiter, 60)
            )));
        }
        if let Some(closing_token) = self.closing_tokens.last() {
            return Err(create_syntax_error(&format!("the closing `{closing_token}` is missing")));
        }
        self.tokens.parse()
    }

    fn lex_newline(&mut self) -> Result<()> {
        self.cursor.take_char();
        for (redirect, document) in std::mem::take(&mut self.pending_heredocs) {
            self.tokens
                .set_target(redirect, document.read_body(self.cursor, self.in_substitution)?);
        }
        self.tokens.push_operator("\n");
        if self.state == LexerState::Argument {
            self.state = LexerState::Command;
        }
        Ok(())
    }

    fn lex_open_parenthesis(&mut self) -> Result<()> {
        if self.cursor.starts_with("((") {
            // `((` is arithmetic in some shells and two nested subshells in others.
            let hint = "use `$(( ))` for arithmetic, or `( (` for subshells";
            return Err(AnalysisError::new("`(( ))` cannot be checked", hint));
        }
        self.cursor.take_char();
        if self.state == LexerState::FirstPattern {
            self.state = LexerState::Pattern;
            return Ok(());
        }
        self.cursor.skip_blanks();
        self.tokens.push_operator("(");
        self.state = LexerState::Command;
        if self.cursor.consume_prefix(")") {
            self.tokens.push_operator(")");
            return Ok(());
        }
        // Insert a newline inside each parenthesis. It does not change the semantics, and prevents
        // the parser from reading `( (` as arithmetic and `esac )` as a pattern.
        self.tokens.push_operator("\n");
        self.open_construct(")")
    }

    fn lex_close_parenthesis(&mut self) -> Result<()> {
        self.cursor.take_char();
        if self.state != LexerState::Pattern {
            self.close_construct(")")?;
            self.tokens.push_operator("\n");
        }
        self.tokens.push_operator(")");
        self.state = LexerState::Command;
        Ok(())
    }

    fn lex_separator(&mut self) -> bool {
        let Some(separator) = SEPARATORS.into_iter().find(|text| self.cursor.consume_prefix(text))
        else {
            return false;
        };
        self.tokens.push_operator(if separator == "|&" { "|" } else { separator });
        self.state = match separator {
            ";;" | ";&" | ";;&" => LexerState::FirstPattern,
            "|" if self.state == LexerState::Pattern => LexerState::Pattern,
            _ => LexerState::Command,
        };
        true
    }

    fn lex_redirection(&mut self) -> Result<bool> {
        let mut lookahead = *self.cursor;
        let digits = lookahead.take_while(|c| c.is_ascii_digit());
        let is_redirection =
            matches!((lookahead.peek(), &*digits), (Some('<' | '>'), _) | (Some('&'), ""));
        if !is_redirection || lookahead.starts_with("<(") || lookahead.starts_with(">(") {
            return Ok(false);
        }
        let Some((operator, redirect_kind, default_descriptor)) =
            REDIRECTIONS.into_iter().find(|(operator, ..)| lookahead.consume_prefix(operator))
        else {
            return Ok(false);
        };
        *self.cursor = lookahead;
        self.cursor.skip_blanks_and_comment();
        let mut target = words::parse_word(self.cursor)?;
        if target.0.is_empty() || digits.len() > 4 {
            let cause = if target.0.is_empty() {
                "no target"
            } else {
                "a file descriptor of more than 4 digits"
            };
            return Err(create_syntax_error(&format!(
                "the redirection `{}{operator}` has {cause}",
                to_single_line(&digits, 20)
            )));
        }
        let document = match operator {
            "<<" | "<<-" => Some(HereDocument::new(&target, operator == "<<-")?),
            "<<<" => {
                target.0.push(WordPart::Quoted("\n".to_owned()));
                None
            }
            _ => None,
        };
        let descriptor = digits.parse().unwrap_or(default_descriptor);
        let redirect =
            self.tokens.push_redirect(Redirect { descriptor, kind: redirect_kind, target });
        self.pending_heredocs.extend(document.map(|document| (redirect, document)));
        self.state = LexerState::Argument;
        Ok(true)
    }

    fn lex_word(&mut self) -> Result<()> {
        let word = words::parse_word(self.cursor)?;
        if matches!(self.cursor.peek(), Some('<' | '>'))
            && matches!(&word.0[..], [open, .., close] if open.is_unquoted_text("{") && close.is_unquoted_text("}"))
            && word.0.len() > 2
        {
            return Err(create_syntax_error(&format!(
                "the redirection prefix `{}` allocates a file descriptor dynamically; use a descriptor number",
                word.format_excerpt()
            )));
        }
        // bash reads an array subscript up to `]`, including blanks and operators.
        if let (LexerState::Command, Some(WordPart::Unquoted(text))) = (self.state, word.0.first())
            && text.split_once('[').is_some_and(|(name, _)| is_identifier(name))
        {
            return Err(AnalysisError::new(
                format!("the array element `{}` cannot be checked", word.format_excerpt()),
                "use scalar variables",
            ));
        }
        let text = word.as_unquoted().unwrap_or_default();
        if let Some(next) = self.lex_keyword(&word)? {
            self.tokens.push_keyword(text);
            self.state = next;
            return Ok(());
        }
        self.state = match (self.state, text) {
            (LexerState::Command, "[[") => return self.lex_extended_test(word),
            (LexerState::Command, "time") if self.skip_time_keyword() => return Ok(()),
            (LexerState::FunctionName, _) => LexerState::Command,
            (LexerState::CaseSubject, _) => LexerState::CaseIn,
            (LexerState::FirstPattern | LexerState::Pattern, _) => LexerState::Pattern,
            _ => LexerState::Argument,
        };
        self.tokens.push_word(word);
        Ok(())
    }

    /// If `word` is a reserved word in the current state, returns the next state.
    fn lex_keyword(&mut self, word: &Word) -> Result<Option<LexerState>> {
        let text = word.as_unquoted().unwrap_or_default();
        let (closing_token, next) = match (self.state, text) {
            (LexerState::Command, "if") => (Some("fi"), LexerState::Command),
            (LexerState::Command, "{") => (Some("}"), LexerState::Command),
            (LexerState::Command, "while" | "until") => (Some("done"), LexerState::Command),
            (LexerState::Command, "for") => (Some("done"), LexerState::LoopVariable),
            (LexerState::Command, "case") => (Some("esac"), LexerState::CaseSubject),
            (LexerState::Command, "function") => (None, LexerState::FunctionName),
            (LexerState::Command, "then" | "elif" | "else" | "do" | "!") => {
                (None, LexerState::Command)
            }
            (LexerState::Command, "fi" | "}" | "done" | "esac")
            | (LexerState::FirstPattern, "esac") => {
                self.close_construct(text)?;
                (None, LexerState::Command)
            }
            (LexerState::Command, "coproc" | "select") => {
                return Err(AnalysisError::new(
                    format!("`{text}` cannot be checked"),
                    "rewrite the command without it",
                ));
            }
            (LexerState::LoopVariable, name) if is_identifier(name) => (None, LexerState::LoopIn),
            (LexerState::LoopVariable, _) => {
                return Err(create_syntax_error(&format!(
                    "expected a variable name after `for`, got `{}`",
                    word.format_excerpt()
                )));
            }
            (LexerState::LoopIn, "in") => (None, LexerState::Argument),
            (LexerState::LoopIn, "do") => (None, LexerState::Command),
            (LexerState::CaseIn, "in") => (None, LexerState::FirstPattern),
            _ => return Ok(None),
        };
        closing_token.map_or(Ok(()), |closing_token| self.open_construct(closing_token))?;
        Ok(Some(next))
    }

    /// Skips the `time` keyword and its `-p` option, which do not affect what runs. Returns `false`
    /// if another option follows, in which case `time` is the external program.
    fn skip_time_keyword(&mut self) -> bool {
        self.cursor.skip_blanks();
        self.cursor.consume_prefix("-p ") || !self.cursor.starts_with("-")
    }

    /// Tokenises `[[ … ]]` as a simple command whose operators are arguments.
    fn lex_extended_test(&mut self, opening_word: Word) -> Result<()> {
        self.tokens.push_word(opening_word);
        loop {
            self.cursor.count_token()?;
            self.cursor.skip_blanks();
            let is_ambiguous = self.cursor.starts_with("#");
            let word = words::parse_word(self.cursor)?;
            match word.as_unquoted() {
                _ if is_ambiguous => {
                    return Err(create_syntax_error("`[[ ]]` contains an unquoted `#`"));
                }
                Some("]]") => break,
                _ if !word.0.is_empty() => self.tokens.push_word(word),
                _ => match self.cursor.take_char() {
                    Some('\n') if self.pending_heredocs.is_empty() => {}
                    Some('&' | '|' | '(' | ')' | '<' | '>') => {}
                    Some(character) => {
                        return Err(create_syntax_error(&format!(
                            "the closing `]]` is missing before {character:?}"
                        )));
                    }
                    None => return Err(create_syntax_error("the closing `]]` is missing")),
                },
            }
        }
        self.state = LexerState::Argument;
        Ok(())
    }

    fn open_construct(&mut self, closing_token: &'static str) -> Result<()> {
        self.closing_tokens.push(closing_token);
        self.cursor.increase_depth(get_depth_cost(closing_token))
    }

    fn close_construct(&mut self, closing_token: &str) -> Result<()> {
        if self.closing_tokens.pop() != Some(closing_token) {
            return Err(create_syntax_error(&format!("unexpected `{closing_token}`")));
        }
        self.cursor.decrease_depth(get_depth_cost(closing_token));
        Ok(())
    }
}

/// Returns the nesting depth charged for the construct that `closing_token` ends. The parser may
/// parse the last branch of a `case` twice, so each nested `case` doubles the work.
fn get_depth_cost(closing_token: &str) -> usize {
    if closing_token == "esac" { 6 } else { 1 }
}
