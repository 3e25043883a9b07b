//! Text utilities: decoding of user files, and formatting for prompts and terminals.

mod diagnostic;
mod digest;
pub mod literal;
pub mod markdown;
mod source;

pub use diagnostic::{Diagnostic, HintedError, find_closest_match, find_similar_name};
pub use digest::Digest;
pub use source::SourceFile;

use std::collections::BTreeSet;

/// Truncates `text` to about `limit` bytes by removing its middle. Three quarters of `limit` go to
/// the tail, where build and test logs report errors.
pub fn truncate_middle(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(limit / 4);
    let tail = text.ceil_char_boundary(text.len() - (limit - limit / 4));
    format!("{}\n[… {} bytes left out …]\n{}", &text[..head], tail - head, &text[tail..])
}

/// Collapses `text` to one line of at most `limit` characters, without control characters.
pub fn to_single_line(text: &str, limit: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    if line.chars().count() <= limit {
        return line;
    }
    line.chars().take(limit - 1).chain(['…']).collect()
}

/// Returns the lowercase alphanumeric words of `text` joined by dashes, for use in a file name.
pub fn slugify(text: &str) -> String {
    let slug: String =
        split_words(&text.to_lowercase()).collect::<Vec<_>>().join("-").chars().take(48).collect();
    slug.trim_end_matches('-').to_owned()
}

/// Normalises an optional text field of an agent's reply to one line. Returns `None` for
/// placeholders such as "none" or "n/a".
pub fn normalize_optional_text(text: Option<&str>) -> Option<String> {
    let is_placeholder = |text: &str| {
        let slug = slugify(text);
        let prefixes =
            ["none-", "nothing-", "no-objection", "no-fix", "no-question", "not-blocked"];
        ["", "none", "nothing", "n-a", "not-applicable", "null", "no", "false"].contains(&&*slug)
            || (split_words(text).count() <= 4
                && prefixes.iter().any(|prefix| slug.starts_with(prefix)))
    };
    text.filter(|text| !is_placeholder(text)).map(|text| to_single_line(text, 1500))
}

/// Splits `text` into lowercase alphanumeric words.
pub fn split_words(text: &str) -> impl Iterator<Item = String> {
    let runs = text.split(|c: char| !c.is_alphanumeric());
    runs.filter(|word| !word.is_empty()).map(str::to_lowercase)
}

/// Returns the Jaccard similarity of the word sets of `left` and `right`, from 0 to 1.
pub fn compute_jaccard_similarity(left: &str, right: &str) -> f64 {
    let [left, right] = [left, right].map(|text| split_words(text).collect::<BTreeSet<_>>());
    left.intersection(&right).count() as f64 / left.union(&right).count().max(1) as f64
}

/// Returns the words of `text` (prose or a command line) that contain `/` or `.`.
pub fn extract_path_candidates(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || "`'\"()<>,;:=|&#*".contains(c));
    words
        .map(|word| word.trim_end_matches(['.', '!', '?']))
        .filter(|word| word.contains(['/', '.']))
}

/// Formats at most `max_items` of `items` and counts the rest: `a, b, c and 4 more`.
pub fn format_truncated_list<T: ToString>(
    items: impl IntoIterator<Item = T>,
    max_items: usize,
) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.len().saturating_sub(max_items) {
        0 => items.join(", "),
        omitted_count => format!("{} and {omitted_count} more", items[..max_items].join(", ")),
    }
}

/// Formats `number` with the singular or plural of `noun`: `1 todo`, `2 todos`.
pub fn format_count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Formats `time` in the system time zone with the `strftime` string `format`.
pub fn format_local_time(time: jiff::Timestamp, format: &str) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime(format).to_string()
}

/// Quotes `word`, if necessary, for use as one shell argument. Replaces NUL, which an argument
/// cannot contain, with U+FFFD.
pub fn quote_shell_word(word: &str) -> String {
    let word = word.replace('\0', "\u{fffd}");
    shlex::try_quote(&word).expect("quoting fails only if `word` contains NUL").into_owned()
}

/// Creates a template environment in which undefined variables are errors and lines that contain
/// only a block tag are removed.
pub fn create_template_environment() -> Result<minijinja::Environment<'static>, minijinja::Error> {
    let mut syntax = minijinja::syntax::SyntaxConfig::builder();
    let mut environment = minijinja::Environment::new();
    environment.set_syntax(
        syntax.trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true).build()?,
    );
    environment.set_undefined_behavior(minijinja::UndefinedBehavior::Strict);
    Ok(environment)
}

/// Replaces the control characters in `text`, except newlines and tabs, with U+FFFD.
pub fn replace_control_characters(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn quotes_expansions_in_word_with_nul() {
        let script = format!("printf %s {}", quote_shell_word("$(echo a)\0`echo b` '$HOME'"));
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), "$(echo a)\u{fffd}`echo b` '$HOME'");
    }

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn truncates_to_limit_and_preserves_tail(body in "\\PC{0,300}", limit in 16usize..200) {
            let clipped = truncate_middle(&format!("{body}END"), limit);
            prop_assert!(clipped.len() <= limit + 40);
            prop_assert!(clipped.ends_with("END"));
        }

        #[test]
        fn removes_control_characters_from_single_line(text in "(?s).{0,200}") {
            let line = to_single_line(&text, 50);
            prop_assert!(line.chars().count() <= 50);
            prop_assert!(!line.contains(char::is_control));
        }
    }
}
