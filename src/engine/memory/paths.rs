//! Compiles and matches the path patterns of a note. Agents supply them, so invalid patterns are
//! dropped instead of rejected.

use crate::util::glob::Globs;
use crate::util::text::extract_path_candidates;

pub const MAX_PATTERNS: usize = 20;

/// Compiles the first `MAX_PATTERNS` distinct valid `patterns`.
pub fn compile_valid_globs<'a>(patterns: impl IntoIterator<Item = &'a String>) -> Globs {
    let mut compiled = Globs::default();
    for glob in
        patterns.into_iter().filter(|text| text.len() < 300).flat_map(|text| Globs::new([text]))
    {
        if compiled.patterns().len() < MAX_PATTERNS
            && !compiled.patterns().contains(&glob.patterns()[0])
        {
            compiled = compiled.union(&glob);
        }
    }
    compiled
}

/// Returns whether `text` contains `path` or a suffix of its components.
pub fn mentions_path(text: &str, path: &str) -> bool {
    extract_path_candidates(text).any(|word| std::path::Path::new(path).ends_with(word))
}
