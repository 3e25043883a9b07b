//! Here-documents, whose body starts on the line after the operator.

use super::cursor::TextCursor;
use super::{Word, WordPart, create_syntax_error, words};
use crate::shell::AnalysisError;
use crate::util::text::to_single_line;

pub struct HereDocument {
    pub delimiter: String,
    expands: bool,
    strips_tabs: bool,
}

impl HereDocument {
    pub fn new(delimiter: &Word, strips_tabs: bool) -> Result<Self, AnalysisError> {
        let mut document = Self { delimiter: String::new(), expands: true, strips_tabs };
        for part in &delimiter.0 {
            let (WordPart::Unquoted(text) | WordPart::Quoted(text)) = part else {
                return Err(create_syntax_error(&format!(
                    "the here-document delimiter `{}` contains an expansion",
                    delimiter.format_excerpt()
                )));
            };
            document.delimiter.push_str(text);
            document.expands &= matches!(part, WordPart::Unquoted(_));
        }
        Ok(document)
    }

    pub fn read_body(
        &self,
        cursor: &mut TextCursor<'_>,
        in_substitution: bool,
    ) -> Result<Word, AnalysisError> {
        let mut body = String::new();
        while let Some(line) = self.read_line(cursor) {
            let line = if self.strips_tabs { line.trim_start_matches('\t') } else { &line };
            match line.strip_prefix(&self.delimiter) {
                Some("") => break,
                // Some versions of bash end the here-document at this line and execute the
                // remaining text.
                Some(rest) if in_substitution && rest.contains(')') => {
                    return Err(create_syntax_error(&format!(
                        "the here-document delimiter `{}` must be on its own line",
                        to_single_line(&self.delimiter, 60)
                    )));
                }
                _ => body.extend([line, "\n"]),
            }
        }
        if self.expands {
            cursor.parse_nested(&body, words::parse_heredoc_body)
        } else {
            Ok(Word(vec![WordPart::Quoted(body)]))
        }
    }

    fn read_line(&self, cursor: &mut TextCursor<'_>) -> Option<String> {
        let mut line = String::new();
        loop {
            let segment = cursor.take_raw_until('\n');
            line.push_str(segment);
            if cursor.take_raw_char().is_none() {
                return Some(line).filter(|line| !line.is_empty());
            }
            let backslash_count = segment.len() - segment.trim_end_matches('\\').len();
            if !self.expands || backslash_count.is_multiple_of(2) {
                return Some(line);
            }
            line.pop();
        }
    }
}
