//! Parses a Markdown file into a document with one section per heading.

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use super::{Document, DocumentSection};
use crate::util::text::SourceFile;

pub fn is_markdown(path: &str) -> bool {
    let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
    ["md", "markdown", "mdx"].iter().any(|candidate| extension.eq_ignore_ascii_case(candidate))
}

/// Parses `source`. The title is the first heading if it is an H1, otherwise the front-matter title
/// or the file name.
pub fn parse_document(source: &SourceFile) -> Document {
    parse_with_levels(source).0
}

/// Returns the heading level of each section.
pub fn parse_heading_levels(source: &SourceFile) -> Vec<HeadingLevel> {
    parse_with_levels(source).1
}

fn parse_with_levels(source: &SourceFile) -> (Document, Vec<HeadingLevel>) {
    let text = &source.text;
    let mut title = None;
    let mut sections = Vec::new();
    let mut levels = Vec::new();
    let mut heading = String::new();
    let mut start = 0;
    let mut in_heading = false;
    let mut level = HeadingLevel::H1;
    let mut push_section = |title: String, level: HeadingLevel, content: &str| {
        let content = content.trim_matches('\n').trim_end().to_owned();
        if !title.is_empty() || !content.is_empty() {
            sections.push(DocumentSection { title, content });
            levels.push(level);
        }
    };
    let mut is_first = true;
    let parser = Parser::new_ext(text, Options::ENABLE_YAML_STYLE_METADATA_BLOCKS);
    for (event, range) in parser.into_offset_iter() {
        match event {
            Event::Start(Tag::MetadataBlock(_)) if range.start == 0 => {
                let title_value =
                    text[..range.end].lines().find_map(|line| line.strip_prefix("title:"));
                title = title_value
                    .map(|get_file_name| get_file_name.trim().trim_matches(['"', '\'']).to_owned());
                start = range.end;
            }
            Event::Start(Tag::Heading { level: next_level, .. }) => {
                push_section(std::mem::take(&mut heading), level, &text[start..range.start]);
                (start, level, in_heading) = (range.end, next_level, true);
            }
            Event::Text(heading_text) | Event::Code(heading_text) if in_heading => {
                heading.push_str(&heading_text)
            }
            Event::SoftBreak if in_heading => heading.push(' '),
            Event::End(TagEnd::Heading(_)) => {
                in_heading = false;
                if std::mem::take(&mut is_first) && level == HeadingLevel::H1 {
                    title = Some(std::mem::take(&mut heading));
                }
            }
            _ => {}
        }
    }
    push_section(heading, level, &text[start..]);
    let get_file_name = || source.name.rsplit('/').next().unwrap_or_default().to_owned();
    let title = title.filter(|title| !title.is_empty()).unwrap_or_else(get_file_name);
    (Document { title, sections, ..Document::default() }, levels)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn format_outline(text: &str) -> String {
        let document = parse_document(&SourceFile { name: "docs/a.md".into(), text: text.into() });
        let sections = document.sections.iter().map(|s| format!("|{}={}", s.title, s.content));
        [document.title.clone()].into_iter().chain(sections).collect()
    }

    #[test]
    fn derives_title_and_sections_from_headings() {
        let cases = [
            ("# The `gate`\nintro\n## Use\nhow\n", "The gate|=intro|Use=how"),
            ("Title\n=====\n\n```sh\n# no heading\n```\n", "Title|=```sh\n# no heading\n```"),
            ("---\ntitle: \"Named\"\n---\n## One\n1\n", "Named|One=1"),
            ("## Late\n# Top\n", "a.md|Late=|Top="),
            ("", "a.md"),
        ];
        for (text, expected) in cases {
            assert_eq!(format_outline(text), expected);
        }
    }

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn preserves_all_words(lines in prop::collection::vec("(#{1,2} |> |> # |- |    |===|```)?(é )?", 0..12)) {
            let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
            prop_assert_eq!(format_outline(&text).matches('é').count(), text.matches('é').count());
        }
    }
}
