//! Parsing of the optional YAML front matter of a topic or persona file.

use std::ops::Range;

use serde::Deserialize;
use serde::de::{self, DeserializeOwned, Deserializer};

use crate::util::format_version::FormatVersion;
use crate::util::text::{Diagnostic, SourceFile};

/// Parses the front matter of `source` and returns it with the Markdown body.
pub fn parse_document<T: Default + DeserializeOwned>(
    source: &SourceFile,
) -> Result<(T, &str), Diagnostic> {
    let Some((yaml, body)) = find_yaml_range(source)? else {
        return Ok((T::default(), &source.text));
    };
    let line_offset = source.get_line_number(yaml.start) - 1;
    let yaml = &source.text[yaml];
    let keys = FormatVersion::prefer_version_error(parse_yaml(source, yaml, line_offset), || {
        parse_yaml(source, yaml, line_offset)
    })?;
    Ok((keys, &source.text[body..]))
}

/// Returns the byte range of the YAML and the offset of the Markdown body, or `None` if `source`
/// has no front matter.
pub fn find_yaml_range(source: &SourceFile) -> Result<Option<(Range<usize>, usize)>, Diagnostic> {
    let text = &*source.text;
    let start = text.len() - text.trim_start().len();
    let mut lines = text[start..].split_inclusive('\n');
    let Some(opening_delimiter) = lines.next().filter(|line| line.trim_end() == "---") else {
        return Ok(None);
    };
    let mut yaml = start + opening_delimiter.len()..start + opening_delimiter.len();
    for line in lines {
        if matches!(line.trim_end(), "---" | "...") {
            return Ok(Some((yaml.clone(), yaml.end + line.len())));
        }
        yaml.end += line.len();
    }
    Err(source.create_error_at_offset(
        start,
        "the front matter is not terminated; close it with a line of `---`",
    ))
}

fn parse_yaml<T: Default + DeserializeOwned>(
    source: &SourceFile,
    yaml: &str,
    line_offset: usize,
) -> Result<T, Diagnostic> {
    let parsed = serde_saphyr::from_str::<Option<T>>(yaml);
    parsed.map(Option::unwrap_or_default).map_err(|error| {
        let line = error.location().map(|location| line_offset + location.line() as usize);
        let message = error.without_snippet().to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        let mut diagnostic = source.create_parse_error(line, cause);
        if diagnostic.message == "invalid i32" {
            diagnostic.message = "`priority` must be an integer, such as 1".to_owned();
        } else if !diagnostic.message.contains("; ") {
            diagnostic.message +=
                "; correct the YAML (quote text that contains `: ` or starts with `*`)";
        }
        diagnostic
    })
}

/// Deserialises a list of strings, also accepting a single string or null.
pub fn deserialize_string_list<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<String>, D::Error> {
    deserialize_list(deserializer, |value| value)
}

/// Like [`deserialize_string_list`], but a single string may contain commas.
pub fn deserialize_prose_list<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<String>, D::Error> {
    deserializer.deserialize_any(ListVisitor { from_string: |value| value, allows_commas: true })
}

/// Like [`deserialize_string_list`], but for items of type `T`; `from_string` converts a single
/// string.
pub(super) fn deserialize_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
    from_string: fn(String) -> T,
) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_any(ListVisitor { from_string, allows_commas: false })
}

struct ListVisitor<T> {
    from_string: fn(String) -> T,
    allows_commas: bool,
}

impl<'de, T: Deserialize<'de>> de::Visitor<'de> for ListVisitor<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list such as [a, b]")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Self::Value, E> {
        // Parsed as a single glob, `a/**, b/**` would silently match nothing.
        if value.contains(", ") && !self.allows_commas {
            return Err(E::custom(format!(
                "expected a list, got a comma-separated string; write it as [{value}]"
            )));
        }
        Ok(vec![(self.from_string)(value.to_owned())])
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, sequence: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(sequence))
    }
}
