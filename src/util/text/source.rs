//! Decoding and parsing of user-written files, with line numbers in errors.

use std::fmt::Display;

use serde::de::DeserializeOwned;

use super::Diagnostic;

/// The decoded text of a config, rule, manifest or topic file, with line endings normalised to LF.
#[derive(Clone, Debug)]
pub struct SourceFile {
    pub name: String,
    pub text: String,
}

impl SourceFile {
    pub const MAX_BYTES: usize = 1 << 20;

    /// Decodes `bytes` as UTF-8, or in the encoding indicated by a byte-order mark.
    pub fn decode(name: &str, bytes: &[u8]) -> Result<Self, Diagnostic> {
        if bytes.len() > Self::MAX_BYTES {
            return Err(Self::create_size_error(name, bytes.len() as u64));
        }
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let source = Self { name: name.to_owned(), text };
        let is_invalid = |c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER);
        match source.text.find(is_invalid) {
            Some(offset) if source.text[offset..].starts_with('\0') => Err(source
                .create_error_at_offset(
                    offset,
                    "the file is not UTF-8 text (NUL character); save it as UTF-8",
                )),
            Some(offset) => {
                Err(source
                    .create_error_at_offset(offset, "the file is not UTF-8; save it as UTF-8"))
            }
            None => Ok(source),
        }
    }

    pub fn create_size_error(name: &str, size_bytes: u64) -> Diagnostic {
        Diagnostic::new(
            name,
            None,
            format!("the file is over 1 MiB ({size_bytes} bytes); shorten or split it"),
        )
    }

    pub fn get_line_number(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }

    pub fn create_error_at_offset(&self, offset: usize, message: impl Display) -> Diagnostic {
        Diagnostic::new(&self.name, Some(self.get_line_number(offset)), message)
    }

    /// Creates a diagnostic on the first line that contains `needle`, for validation errors
    /// detected after parsing.
    pub fn create_error_at_match(&self, needle: &str, message: impl Display) -> Diagnostic {
        let line = self.text.find(needle).map(|offset| self.get_line_number(offset));
        Diagnostic::new(&self.name, line, message)
    }

    pub fn parse_toml<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        toml::from_str(&self.text).map_err(|error| {
            let line = error.span().map(|span| self.get_line_number(span.start));
            self.create_parse_error(line, error.message())
        })
    }

    pub fn parse_json<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        serde_json::from_str(&self.text).map_err(|error| {
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
            self.create_parse_error(Some(error.line()), cause)
        })
    }

    /// Creates a diagnostic from `parser_message`, appending a hint if `line` contains a common
    /// syntax mistake.
    pub fn create_parse_error(&self, line: Option<usize>, parser_message: &str) -> Diagnostic {
        let mut diagnostic = Diagnostic::from_serde(&self.name, line, parser_message);
        let text = line.and_then(|line| self.text.lines().nth(line.saturating_sub(1)));
        if self.text.trim().is_empty() {
            diagnostic.message = "the file is empty; add content or remove it".to_owned();
        } else if let Some(hint) = text.and_then(|text| suggest_syntax_fix(text, parser_message)) {
            diagnostic.message = format!("{}; {hint}", diagnostic.message);
        }
        diagnostic
    }
}

/// Returns a fix for a common mistake in `line`: an artifact of pasting from a web page or chat, or
/// syntax from another format.
fn suggest_syntax_fix(line: &str, parser_message: &str) -> Option<String> {
    let is_invisible = |c: &char| {
        (c.is_whitespace() && !c.is_ascii()) || matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}')
    };
    let find_quoted_scalar = || {
        let value = parser_message.strip_prefix("invalid type: string \"")?.split('"').next()?;
        (value.parse::<f64>().is_ok() || value.parse::<bool>().is_ok()).then_some(value)
    };
    Some(if line.trim_start().starts_with("```") {
        "remove the Markdown fence around the text".to_owned()
    } else if ["//", "/*"].iter().any(|prefix| line.trim_start().starts_with(prefix)) {
        "remove the comment; this format does not support `//` or `/*` comments".to_owned()
    } else if let Some(value) =
        find_quoted_scalar().filter(|_| !parser_message.contains("sequence"))
    {
        format!("write {value} without quotes")
    } else if let Some(c) = line.chars().find(is_invisible) {
        format!(
            "the line contains the invisible character U+{:04X}; replace it with a space or remove it",
            c as u32
        )
    } else if line.contains(['“', '”', '‘']) {
        "the line contains curly quotes; replace them with straight quotes".to_owned()
    } else {
        return None;
    })
}
