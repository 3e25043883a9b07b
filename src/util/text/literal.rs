//! Formats values as Rust literals. Stored cache keys are digests of this text, so it must not change.

/// Returns `text` in double quotes, with quotes, backslashes and unprintable characters escaped.
pub fn format_string_literal(text: &str) -> String {
    let mut literal = String::from('"');
    for character in text.chars() {
        if character == '\'' {
            literal.push(character);
        } else {
            literal.extend(character.escape_debug());
        }
    }
    literal + "\""
}

/// Returns `[first, second]` for the already formatted `items`.
pub fn format_list_literal(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(", "))
}

/// Returns `Some(value)` for an already formatted `value`, or `None`.
pub fn format_option_literal(value: Option<impl std::fmt::Display>) -> String {
    value.map_or_else(|| "None".to_owned(), |value| format!("Some({value})"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_literals_in_stored_format() {
        let items = ["it's \"é\"", "a\\b\n\0", "e\u{301}"].map(format_string_literal);
        assert_eq!(format_list_literal(items), r#"["it's \"é\"", "a\\b\n\0", "e\u{301}"]"#);
        assert_eq!(
            format_option_literal(Some(format_string_literal("sonnet"))),
            r#"Some("sonnet")"#
        );
        assert_eq!(format_option_literal(None::<u64>), "None");
    }
}
