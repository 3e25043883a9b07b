//! Tokenizes documents and queries into search terms.

use tantivy::tokenizer::{
    AsciiFoldingFilter, LowerCaser, RemoveLongFilter, Stemmer, TextAnalyzer, WhitespaceTokenizer,
};

/// English stop words. They are indexed, because `where` or `into` may be the search target, but
/// are dropped from a query that has other words.
const STOP_WORDS: &str = "a about am an and any are as at be been being but by can could did \
    do does for from had has have how i if in into is it its may me might must my of on or our s \
    shall should so some such than that the their them then there these they this those to was we \
    were what when where which who whom whose why will with would you your";

/// Builds the analyzer for the output of [`expand_tokens`].
pub fn build_analyzer() -> TextAnalyzer {
    TextAnalyzer::builder(WhitespaceTokenizer::default())
        .filter(RemoveLongFilter::limit(120))
        .filter(LowerCaser)
        .filter(AsciiFoldingFilter)
        .filter(Stemmer::default())
        .build()
}

/// Returns the words of `text`, separated by spaces. An identifier yields its words and their
/// concatenation, so `PlayerInfo`, `player_info` and "player info" all match, and the first two
/// score higher.
pub fn expand_tokens(text: &str) -> String {
    // Remove combining accents, which would otherwise split a word.
    let text = text.replace(|c| matches!(c, '\u{300}'..='\u{36f}'), "");
    let mut words = String::with_capacity(text.len() * 5 / 4);
    for token in text.split(|c: char| !c.is_alphanumeric() && c != '_') {
        let parts = split_token(token);
        words.extend(parts.iter().flat_map(|part| [part, " "]));
        if parts.len() > 1 && !token.contains(is_kana_or_han) {
            words.extend(parts.into_iter().chain([" "]));
        } else {
            // Emit bigrams: most words in scripts without spaces have two characters.
            words.extend(parts.windows(2).flat_map(|pair| [pair[0], pair[1], " "]));
        }
    }
    words
}

/// Inserts spaces between the words of each identifier in `text`, so that the model tokenizes them
/// as words.
pub fn split_identifiers(text: &str) -> String {
    let is_separator = |c: char| !c.is_alphanumeric() && c != '_';
    let segments = text.split_inclusive(is_separator).map(|segment| {
        let token = segment.trim_end_matches(is_separator);
        split_token(token).join(" ") + &segment[token.len()..]
    });
    segments.collect()
}

/// Returns at most `limit` distinct terms of `query`.
pub fn extract_query_terms(query: &str, limit: usize) -> Vec<String> {
    let expanded = expand_tokens(query);
    let is_content_word =
        |word: &&str| !STOP_WORDS.split(' ').any(|w| w.eq_ignore_ascii_case(word));
    let content = expanded.split_whitespace().filter(is_content_word).collect::<Vec<_>>().join(" ");
    let mut analyzer = build_analyzer();
    let mut terms = Vec::new();
    let mut tokens = analyzer.token_stream(if content.is_empty() { &expanded } else { &content });
    while terms.len() < limit
        && let Some(token) = tokens.next()
    {
        if !terms.contains(&token.text) {
            terms.push(token.text.clone());
        }
    }
    terms
}

fn split_token(token: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for word in token.split('_').filter(|word| !word.is_empty()) {
        let mut start = 0;
        let mut previous = None;
        for (offset, c) in word.char_indices() {
            if previous.is_some_and(|previous| {
                is_word_boundary(previous, c, &word[offset + c.len_utf8()..])
            }) {
                parts.push(&word[start..offset]);
                start = offset;
            }
            previous = Some(c);
        }
        parts.push(&word[start..]);
    }
    parts
}

fn is_word_boundary(previous: char, c: char, rest: &str) -> bool {
    // `HTTPServer` has two words, and `URLs` one.
    let is_followed_by_lowercase = || rest.starts_with(char::is_lowercase) && rest != "s";
    (c.is_uppercase() && (previous.is_lowercase() || is_followed_by_lowercase()))
        || is_kana_or_han(previous)
        || is_kana_or_han(c)
}

/// Returns whether `c` is a Kana or Han character.
fn is_kana_or_han(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extracts_terms_from_queries() {
        let cases = [
            ("PlayerInfo", "player info playerinfo"),
            ("player_info", "player info playerinfo"),
            ("__PLAYER_INFO", "player info playerinfo"),
            ("player-info", "player info"),
            ("HTTPServer URLs", "http server httpserver url"),
            ("sha256 Utf8Error", "sha256 utf8 error utf8error"),
            ("how do the archers shoot?", "archer shoot"),
            ("where", "where"),
            ("title:(+cafe\u{301} -\"café\"~2*", "titl cafe 2"),
            ("検索機能", "検 索 機 能 検索 索機 機能"),
        ];
        for (query, expected) in cases {
            assert_eq!(extract_query_terms(query, 99).join(" "), expected);
        }
    }

    #[test]
    fn preserves_punctuation_when_splitting_identifiers() {
        assert_eq!(split_identifiers("Call loadPlayer(max_hp)."), "Call load Player(max hp).");
    }
}
