//! Parses one word, including its quotes and expansions.

use super::cursor::TextCursor;
use super::{Expansion, Word, WordPart, create_syntax_error, is_identifier_char, lexer};
use crate::shell::{AnalysisError, escapes};
use crate::util::text::to_single_line;

type Result<T> = std::result::Result<T, AnalysisError>;

/// The quoting context of an expansion.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Quoting {
    None,
    Double,
    HereDocument,
}

/// Parses the word at `cursor`. The word is empty if an operator or the end of input comes first.
pub fn parse_word(cursor: &mut TextCursor<'_>) -> Result<Word> {
    let mut word = Word::default();
    while let Some(c) = cursor.peek() {
        if matches!(c, '<' | '>') && (cursor.consume_prefix("<(") || cursor.consume_prefix(">(")) {
            word.0.push(Expansion::Process(lexer::parse_substitution(cursor)?).into_part(true));
        } else if c == '('
            && word.is_assignment()
            && word.as_unquoted().is_some_and(|w| w.ends_with('='))
        {
            word.0.push(parse_array(cursor)?.into_part(true));
        } else if " \t\n;&|()<>".contains(c) {
            break;
        } else {
            word.read_unquoted(cursor)?;
        }
    }
    Ok(word)
}

/// Parses the body of a here-document with an unquoted delimiter.
pub fn parse_heredoc_body(cursor: &mut TextCursor<'_>) -> Result<Word> {
    let mut word = Word::default();
    while cursor.peek().is_some() {
        word.read_quoted(cursor, Quoting::HereDocument)?;
    }
    Ok(word)
}

impl Word {
    /// Reads one character, quoted string or expansion.
    fn read_unquoted(&mut self, cursor: &mut TextCursor<'_>) -> Result<()> {
        match cursor
            .take_char()
            .ok_or_else(|| create_unterminated_error("parameter expansion `${`"))?
        {
            '\\' => self.push_quoted(cursor.take_raw_char().unwrap_or('\\')),
            '\'' => {
                self.0.push(WordPart::Quoted(cursor.take_raw_until('\'').to_owned()));
                cursor
                    .take_raw_char()
                    .ok_or_else(|| create_unterminated_error("single quote `'`"))?;
            }
            '"' => self.read_double_quotes(cursor)?,
            '$' if cursor.consume_prefix("\"") => self.read_double_quotes(cursor)?,
            '$' if cursor.consume_prefix("'") => {
                self.0.push(WordPart::Quoted(parse_ansi_c_string(cursor)?))
            }
            '$' => self.0.push(parse_dollar_expansion(cursor, Quoting::None)?),
            '`' => self.0.push(parse_backtick_substitution(cursor, Quoting::None)?),
            c => self.push_unquoted(c),
        }
        Ok(())
    }

    fn read_double_quotes(&mut self, cursor: &mut TextCursor<'_>) -> Result<()> {
        if cursor.starts_with("\"") {
            self.0.push(WordPart::Quoted(String::new()));
        }
        while !cursor.consume_prefix("\"") {
            self.read_quoted(cursor, Quoting::Double)?;
        }
        Ok(())
    }

    fn read_quoted(&mut self, cursor: &mut TextCursor<'_>, quoting: Quoting) -> Result<()> {
        match cursor.take_char().ok_or_else(|| create_unterminated_error("double quote `\"`"))? {
            '\\' => self.0.push(WordPart::Quoted(parse_escape(cursor, quoting)?)),
            '$' => self.0.push(parse_dollar_expansion(cursor, quoting)?),
            '`' => self.0.push(parse_backtick_substitution(cursor, quoting)?),
            c => self.push_quoted(c),
        }
        Ok(())
    }

    fn push_unquoted(&mut self, c: char) {
        const BRACES: [char; 3] = ['{', ',', '}'];
        match self.0.last_mut() {
            Some(WordPart::Unquoted(text)) if !BRACES.contains(&c) && !text.ends_with(BRACES) => {
                text.push(c);
            }
            _ => self.0.push(WordPart::Unquoted(c.into())),
        }
    }

    fn push_quoted(&mut self, c: char) {
        match self.0.last_mut() {
            Some(WordPart::Quoted(text)) => text.push(c),
            _ => self.0.push(WordPart::Quoted(c.into())),
        }
    }
}

/// Decodes the character after a backslash inside double quotes, backticks or a here-document.
fn parse_escape(cursor: &mut TextCursor<'_>, quoting: Quoting) -> Result<String> {
    Ok(
        match cursor
            .take_raw_char()
            .ok_or_else(|| create_unterminated_error("escape sequence `\\`"))?
        {
            c @ ('$' | '`' | '\\') => c.into(),
            '"' if quoting == Quoting::Double => "\"".into(),
            c => format!("\\{c}"),
        },
    )
}

fn parse_ansi_c_string(cursor: &mut TextCursor<'_>) -> Result<String> {
    let mut raw = String::new();
    loop {
        match cursor.take_raw_char().ok_or_else(|| create_unterminated_error("string `$'`"))? {
            '\'' => break,
            '\\' => raw.extend([
                '\\',
                cursor.take_raw_char().ok_or_else(|| create_unterminated_error("string `$'`"))?,
            ]),
            c => raw.push(c),
        }
    }
    let mut text = escapes::decode_escapes(&raw).ok_or_else(|| {
        create_syntax_error(&format!(
            "`$'{}'` has an unsupported escape sequence",
            to_single_line(&raw, 60)
        ))
    })?;
    text.truncate(text.find('\0').unwrap_or(text.len()));
    Ok(text)
}

fn parse_backtick_substitution(cursor: &mut TextCursor<'_>, quoting: Quoting) -> Result<WordPart> {
    let mut command = String::new();
    loop {
        match cursor
            .take_char()
            .ok_or_else(|| create_unterminated_error("backtick substitution"))?
        {
            '`' => break,
            '\\' => command.push_str(&parse_escape(cursor, quoting)?),
            c => command.push(c),
        }
    }
    cursor.increase_depth(1)?;
    let node = cursor.parse_nested(&command, lexer::parse_program)?;
    cursor.decrease_depth(1);
    Ok(Expansion::Command(node).into_part(quoting != Quoting::None))
}

/// Parses the expansion after a `$`.
fn parse_dollar_expansion(cursor: &mut TextCursor<'_>, quoting: Quoting) -> Result<WordPart> {
    cursor.count_token()?;
    let expansion = if cursor.consume_prefix("((") {
        let expression = parse_arithmetic(cursor, '(', ')')?;
        if !cursor.consume_prefix(")") {
            return Err(create_syntax_error(
                "`$((` is not closed by `))`; write `$( (` for a subshell in a substitution",
            ));
        }
        expression
    } else if cursor.consume_prefix("(") {
        Expansion::Command(lexer::parse_substitution(cursor)?)
    } else if cursor.consume_prefix("[") {
        parse_arithmetic(cursor, '[', ']')?
    } else if cursor.consume_prefix("{") {
        cursor.increase_depth(1)?;
        let expansion = parse_parameter_expansion(cursor, quoting)?;
        cursor.decrease_depth(1);
        expansion
    } else {
        let name = match cursor.peek() {
            Some('0'..='9') => cursor.take_char().map(String::from),
            _ => parse_parameter_name(cursor),
        };
        match name {
            Some(name) => Expansion::Variable(name),
            None if quoting == Quoting::None => return Ok(WordPart::Unquoted("$".to_owned())),
            None => return Ok(WordPart::Quoted("$".to_owned())),
        }
    };
    Ok(expansion.into_part(quoting != Quoting::None))
}

fn parse_parameter_name(cursor: &mut TextCursor<'_>) -> Option<String> {
    match cursor.peek()? {
        '@' | '*' | '#' | '?' | '-' | '$' | '!' => cursor.take_char().map(String::from),
        c => is_identifier_char(c).then(|| cursor.take_while(is_identifier_char)),
    }
}

/// Parses the parameter expansion after a `${`.
fn parse_parameter_expansion(cursor: &mut TextCursor<'_>, quoting: Quoting) -> Result<Expansion> {
    // Indirection, `@P` and `${ cmd; }` can all run commands.
    let create_unsupported_error = |cause: &str| {
        create_syntax_error(&format!("unsupported `${{…}}` parameter expansion: {cause}"))
    };
    let is_length = !cursor.starts_with("#}") && cursor.consume_prefix("#");
    let name = parse_parameter_name(cursor).ok_or_else(|| match cursor.peek() {
        Some(character) => {
            create_unsupported_error(&format!("expected a parameter name, got {character:?}"))
        }
        None => create_unterminated_error("parameter expansion `${`"),
    })?;
    if name == "!" {
        return Err(create_unsupported_error("the indirection operator `!`"));
    }
    let create_operand_error =
        |token: &str| create_unsupported_error(&format!("`{token}` in the operand for `{name}`"));
    let mut operands = Vec::new();
    let is_element = cursor.consume_prefix("[");
    if is_element && !cursor.consume_prefix("@]") && !cursor.consume_prefix("*]") {
        operands.push(Word(vec![parse_arithmetic(cursor, '[', ']')?.into_part(true)]));
    }
    let is_scalar = !is_length && !is_element;

    if cursor.consume_prefix("}") {
        return Ok(match operands.pop() {
            _ if is_scalar => Expansion::Variable(name),
            index if is_length => Expansion::Arithmetic(index.unwrap_or_default()),
            index => Expansion::Opaque(Vec::from_iter(index)),
        });
    }
    let has_colon = cursor.consume_prefix(":");
    let operator =
        cursor.peek().ok_or_else(|| create_unterminated_error("parameter expansion `${`"))?;
    if has_colon && !"-=?+".contains(operator) {
        operands.push(Word(vec![parse_arithmetic(cursor, '{', '}')?.into_part(true)]));
        return Ok(Expansion::Opaque(operands));
    }
    if !"-=?+#%/^,".contains(operator) {
        return Err(create_unsupported_error(&format!("the operator {operator:?} after `{name}`")));
    }
    cursor.take_char();
    let is_suffix_removal = operator == '%'
        && !cursor.starts_with("%")
        && is_scalar
        && name.chars().all(is_identifier_char);
    let mut operand = Word::default();
    while !cursor.consume_prefix("}") {
        if cursor.peek().is_none() {
            return Err(create_unterminated_error(&format!("parameter expansion `${{{name}`")));
        }
        match quoting {
            // Brace expansion matches this `{` with a `}`, but parameter expansion does not.
            Quoting::None if cursor.starts_with("{") => return Err(create_operand_error("{")),
            Quoting::None if cursor.starts_with("<(") => return Err(create_operand_error("<(")),
            Quoting::None if cursor.starts_with(">(") => return Err(create_operand_error(">(")),
            Quoting::None => operand.read_unquoted(cursor)?,
            // Whether single quotes are special here depends on the operator and on the shell.
            _ if cursor.starts_with("'") => return Err(create_operand_error("'")),
            _ if cursor.consume_prefix("\"") => operand.read_double_quotes(cursor)?,
            _ => operand.read_quoted(cursor, quoting)?,
        }
    }

    Ok(match operator {
        '-' if is_scalar => Expansion::Fallback { name, fallback: operand },
        '%' if is_suffix_removal => Expansion::Trim { name, suffix: operand },
        '=' => {
            operands.push(operand);
            Expansion::Assign {
                name,
                value: Word(vec![Expansion::Opaque(operands).into_part(true)]),
            }
        }
        _ => Expansion::Opaque(operands.into_iter().chain([operand]).collect()),
    })
}

/// Parses an arithmetic expression, consuming the matching `close`.
fn parse_arithmetic(cursor: &mut TextCursor<'_>, open: char, close: char) -> Result<Expansion> {
    cursor.increase_depth(1)?;
    let mut expression = Word::default();
    let mut unclosed_groups = 0;
    loop {
        match cursor.peek().ok_or_else(|| {
            create_unterminated_error(&format!("arithmetic expression, expected `{close}`"))
        })? {
            c @ ('\'' | '"' | '\\') => {
                return Err(create_syntax_error(&format!(
                    "unsupported character `{c}` in the arithmetic expression `{}`",
                    expression.format_excerpt()
                )));
            }
            c if c == open => unclosed_groups += 1,
            c if c == close && unclosed_groups == 0 => break,
            c if c == close => unclosed_groups -= 1,
            _ => {}
        }
        expression.read_quoted(cursor, Quoting::Double)?;
    }
    cursor.take_char();
    cursor.decrease_depth(1);
    Ok(Expansion::Arithmetic(expression))
}

/// Parses the array literal `(a b c)` of an assignment.
fn parse_array(cursor: &mut TextCursor<'_>) -> Result<Expansion> {
    cursor.take_char();
    cursor.increase_depth(1)?;
    let mut elements = Vec::new();
    loop {
        cursor.count_token()?;
        cursor.skip_blanks_and_comment();
        if cursor.consume_prefix(")") {
            break;
        }
        if !cursor.consume_prefix("\n") {
            // A subscript is arithmetic, which can run commands.
            let has_subscript = cursor.starts_with("[");
            let element = parse_word(cursor)?;
            if has_subscript {
                return Err(create_syntax_error(&format!(
                    "the array literal contains the subscript `{}` at index {}",
                    element.format_excerpt(),
                    elements.len()
                )));
            }
            if element.0.is_empty() {
                return Err(match cursor.peek() {
                    Some(operator) => create_syntax_error(&format!(
                        "the array literal contains the operator `{operator}` at index {}",
                        elements.len()
                    )),
                    None => create_unterminated_error("array literal `(`"),
                });
            }
            elements.push(element);
        }
    }
    cursor.decrease_depth(1);
    Ok(Expansion::Opaque(elements))
}

fn create_unterminated_error(construct: &str) -> AnalysisError {
    create_syntax_error(&format!("unterminated {construct}"))
}
