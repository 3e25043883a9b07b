//! Glob matching without a compilation step. Supports `*`, `?`, `[a-z]` and `\` escapes. `/` is not
//! special, so callers match paths one segment at a time.

pub const METACHARACTERS: [char; 4] = ['*', '?', '[', '\\'];

pub fn matches_pattern(pattern: &str, text: &str) -> bool {
    let mut pattern = pattern;
    let mut text = text;
    // Backtrack only to the most recent `*`, which bounds the running time to quadratic.
    let mut star: Option<(&str, &str)> = None;
    loop {
        if let Some(rest) = pattern.strip_prefix('*') {
            (pattern, star) = (rest, Some((rest, text)));
            continue;
        }
        let Some((next, remaining)) = split_first_char(text) else { return pattern.is_empty() };
        if let Some(rest) = match_first_element(pattern, next) {
            (pattern, text) = (rest, remaining);
            continue;
        }
        let Some((rest, backtrack_text)) = star else { return false };
        (pattern, text) = (rest, split_first_char(backtrack_text).map_or("", |(_, tail)| tail));
        star = Some((pattern, text));
    }
}

/// Returns whether `name` matches an entry of `list`, a space-separated list of names or globs.
pub fn is_listed(name: &str, list: &str) -> bool {
    list.split(' ').any(|entry| matches_pattern(entry, name))
}

/// Returns the rest of `pattern` if its first element matches `c`.
fn match_first_element(pattern: &str, c: char) -> Option<&str> {
    let (first, rest) = split_first_char(pattern)?;
    let (is_match, rest) = match first {
        '?' => (true, rest),
        '[' => match_character_class(rest, c).unwrap_or((c == '[', rest)),
        '\\' => {
            split_first_char(rest).map_or((c == '\\', rest), |(literal, rest)| (c == literal, rest))
        }
        literal => (c == literal, rest),
    };
    is_match.then_some(rest)
}

/// Matches `c` against the character class at the start of `body`. Returns the result and the text
/// after the class, or `None` if the class is unterminated.
fn match_character_class(body: &str, c: char) -> Option<(bool, &str)> {
    let is_negated = body.starts_with(['!', '^']);
    let mut rest = &body[usize::from(is_negated)..];
    let mut is_member = false;
    let mut has_named_class = false;
    loop {
        let name = rest.strip_prefix("[:").map(|name| name.trim_start_matches(char::is_alphabetic));
        if let Some(after) = name.and_then(|after| after.strip_prefix(":]")) {
            // Named classes such as `[:alpha:]` depend on the locale, so assume that they match.
            (has_named_class, rest) = (true, after);
        } else {
            let (low, after) = split_first_char(rest.trim_prefix('\\'))?;
            let range =
                after.strip_prefix('-').and_then(split_first_char).filter(|(end, _)| *end != ']');
            let (high, after) = range.unwrap_or((low, after));
            is_member |= (low..=high).contains(&c);
            rest = after;
        }
        if let Some(after) = rest.strip_prefix(']') {
            return Some((has_named_class || is_member != is_negated, after));
        }
    }
}

fn split_first_char(text: &str) -> Option<(char, &str)> {
    let mut chars = text.chars();
    Some((chars.next()?, chars.as_str()))
}

/// Returns whether `pattern` contains an unescaped wildcard.
pub fn has_wildcard(pattern: &str) -> bool {
    let mut chars = pattern.chars();
    let mut in_class = false;
    while let Some(c) = chars.next() {
        match c {
            '*' | '?' => return true,
            ']' if in_class => return true,
            '[' => in_class = true,
            '\\' => _ = chars.next(),
            _ => {}
        }
    }
    false
}

/// Escapes `text` into a pattern that matches only `text`.
pub fn escape_pattern(text: &str) -> String {
    let mut pattern = String::with_capacity(text.len());
    for c in text.chars() {
        if METACHARACTERS.contains(&c) {
            pattern.push('\\');
        }
        pattern.push(c);
    }
    pattern
}

pub fn unescape_pattern(pattern: &str) -> String {
    let mut chars = pattern.chars();
    std::iter::from_fn(|| chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) }))
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn matches_same_inputs_as_globset(pattern in r"(a|b|\*[ab]|\?|\[ab\]|\[!a\]|\[a-c\]){0,5}\*?", text in "[a-d]{1,6}") {
            let reference = globset::Glob::new(&pattern).unwrap().compile_matcher();
            prop_assert_eq!(matches_pattern(&pattern, &text), reference.is_match(&text));
        }

        #[test]
        fn round_trips_escaped_text_as_literal(text in r"[a*?\[\]\\é]{0,8}") {
            let pattern = escape_pattern(&text);
            prop_assert!(matches_pattern(&pattern, &text) && !has_wildcard(&pattern));
            prop_assert_eq!(unescape_pattern(&pattern), text);
        }
    }
}
