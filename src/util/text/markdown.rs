//! Markdown generation for forge pages. Text from users and agents is escaped, so that it cannot
//! create links, markup or mentions, or close issues.

use std::sync::LazyLock;

use regex::Regex;

use super::{replace_control_characters, to_single_line};

const MAX_LINE_CHARACTERS: usize = 600;
const TRUNCATION_NOTICE: &str = "_Truncated: the size limit was reached._\n";

/// Matches the prefixes of mentions, issue references and URLs. Forges detect these after
/// unescaping, so a zero-width U+2060 is inserted after each match.
static AUTOLINK_PATTERN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)[@#!]|www\.|gh-|:/").expect("the autolink regex is valid"));

/// Escapes `text` as a single line of Markdown with no markup.
pub fn escape_text(text: &str) -> String {
    let line = to_single_line(text, MAX_LINE_CHARACTERS);
    let mut escaped = String::new();
    for character in AUTOLINK_PATTERN.replace_all(&line, "${0}\u{2060}").chars() {
        if character.is_ascii_punctuation() {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// Formats `text` as a single-line code span.
pub fn format_code_span(text: &str) -> String {
    let line = to_single_line(text, MAX_LINE_CHARACTERS);
    let delimiter = "`".repeat(measure_longest_backtick_run(&line) + 1);
    let padding = if delimiter.len() > 1 || line.is_empty() { " " } else { "" };
    format!("{delimiter}{padding}{line}{padding}{delimiter}")
}

/// Formats `text` as a code block whose fence is longer than any backtick run in `text`.
pub fn format_code_block(text: &str) -> String {
    let fence = "`".repeat(measure_longest_backtick_run(text).max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end_matches('\n'))
}

fn measure_longest_backtick_run(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or(0)
}

/// A Markdown document stored as complete blocks, so that truncation never leaves a code fence
/// unclosed.
#[derive(Default)]
pub struct MarkdownBuilder(Vec<String>);

impl MarkdownBuilder {
    pub fn push_paragraph(&mut self, markdown: impl AsRef<str>) {
        self.0.push(format!("{}\n\n", markdown.as_ref()));
    }

    /// Appends a bullet list under `heading`. Does nothing if `items` is empty.
    pub fn push_list(&mut self, heading: &str, items: impl IntoIterator<Item = String>) {
        let items: Vec<String> = items.into_iter().map(|item| format!("- {item}\n")).collect();
        if !items.is_empty() {
            self.push_paragraph(format!("**{heading}**"));
            self.0.extend(items);
            self.0.push("\n".to_owned());
        }
    }

    /// Appends `caption`, then `text` (program output or user input) as a code block. Does nothing
    /// if `text` is blank.
    pub fn push_code_block(&mut self, caption: &str, text: &str) {
        if !text.trim().is_empty() {
            let text = replace_control_characters(&strip_ansi_escapes::strip_str(
                text.replace('\t', "    "),
            ));
            self.push_paragraph(format!("{caption}\n\n{}", format_code_block(&text)));
        }
    }

    /// Renders the leading blocks that fit in `limit` bytes.
    pub fn render_with_limit(&self, limit: usize) -> String {
        let mut text = String::new();
        for block in &self.0 {
            if text.len() + block.len() + TRUNCATION_NOTICE.len() >= limit {
                return format!("{text}\n{TRUNCATION_NOTICE}");
            }
            text += block;
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use pulldown_cmark::{Event, Options, Parser, Tag};

    use super::*;

    const MARKUP_INPUT_PATTERN: &str =
        r"(`|```|[-*_~\[\]()<>!#@|&\\$:. \n\r]|a|1|<img src=x>|https://x|www\.x){0,40}";

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn prevents_content_from_closing_code_fence(text in "[`a\n]{0,40}") {
            let fenced = format_code_block(&text);
            let fence = fenced.lines().next().unwrap();
            prop_assert_eq!(fenced.matches(fence).count(), 2);
        }

        #[test]
        fn escapes_markup_in_untrusted_text(text in MARKUP_INPUT_PATTERN, limit in 50usize..400) {
            let mut page = MarkdownBuilder::default();
            page.push_paragraph(escape_text(&text));
            page.push_paragraph(format!("x {}", format_code_span(&text)));
            page.push_code_block("x", &text);
            let markdown = page.render_with_limit(limit);
            prop_assert!(markdown.len() <= limit);
            for event in Parser::new_ext(markdown.trim_end_matches(TRUNCATION_NOTICE), Options::all()) {
                let is_expected_block = matches!(event, Event::Start(Tag::Paragraph | Tag::CodeBlock(_)));
                prop_assert!(is_expected_block || matches!(event, Event::Text(_) | Event::Code(_) | Event::End(_)), "{event:?}");
            }
            let prose = escape_text(&text).replace('\\', "");
            prop_assert!(!["@a", "#1", "://", "www.x"].iter().any(|autolink| prose.contains(autolink)));
        }
    }
}
