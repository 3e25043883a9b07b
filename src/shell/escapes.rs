//! Backslash escapes, as in `$'…'` and in the format of `printf`.

use bstr::ByteVec as _;

/// Decodes the backslash escapes in `text`. Returns `None` if the result is not UTF-8 or an escape
/// is shell-dependent.
pub fn decode_escapes(text: &str) -> Option<String> {
    let mut decoded = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some((literal, escape)) = rest.split_once('\\') {
        decoded.push_str(literal);
        let letter = escape.chars().next();
        let (code, length) = match letter {
            Some('a') => (0x07, 1),
            Some('b') => (0x08, 1),
            Some('t') => (0x09, 1),
            Some('n') => (0x0a, 1),
            Some('v') => (0x0b, 1),
            Some('f') => (0x0c, 1),
            Some('r') => (0x0d, 1),
            Some('e' | 'E') => (0x1b, 1),
            Some(c @ ('\\' | '\'' | '"' | '?')) => (c.into(), 1),
            Some('0'..='7') => parse_numeric_escape(escape, 0, 8, 3)?,
            Some('x') => parse_numeric_escape(escape, 1, 16, 2)?,
            Some('u') => parse_numeric_escape(escape, 1, 16, 4)?,
            Some('U') => parse_numeric_escape(escape, 1, 16, 8)?,
            Some('c') => return None,
            _ => ('\\'.into(), 0),
        };
        match letter {
            Some('u' | 'U') => decoded.push_char(char::from_u32(code)?),
            _ => decoded.push(code.try_into().ok()?),
        }
        rest = &escape[length..];
    }
    decoded.push_str(rest);
    String::from_utf8(decoded).ok()
}

/// Parses up to `max_digits` digits after the first `prefix_length` bytes of `escape`. Returns the
/// value and the total length of the escape.
fn parse_numeric_escape(
    escape: &str,
    prefix_length: usize,
    radix: u32,
    max_digits: usize,
) -> Option<(u32, usize)> {
    let end = prefix_length
        + escape[prefix_length..]
            .chars()
            .take(max_digits)
            .take_while(|c| c.is_digit(radix))
            .count();
    Some((u32::from_str_radix(&escape[prefix_length..end], radix).ok()?, end))
}
