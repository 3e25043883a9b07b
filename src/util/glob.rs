//! Glob patterns in orch's own files. Patterns are relative to the repository root; `*` matches
//! within one path segment and `**` matches across segments. A pattern that names a directory
//! matches everything below it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::sync::OnceLock;

use gix::utils::str::{decompose, precompose};
use globset::{Glob, GlobBuilder, GlobSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const WILDCARDS: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];

/// Maximum length of one pattern, equal to `PATH_MAX`.
const MAX_PATTERN_BYTES: usize = 4 << 10;
/// Maximum total length of the patterns in one `GlobSet`, which keeps its automaton within the size
/// limit.
const MAX_SET_BYTES: usize = 4 * MAX_PATTERN_BYTES;
/// Above this many pattern pairs, `may_overlap` returns `true` without comparing them.
const MAX_COMPARED_PAIRS: usize = 100_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Globs {
    patterns: Vec<String>,
    // Compiled lazily: a hook loads every rule of the policy but evaluates only a few.
    matcher: OnceLock<Vec<GlobSet>>,
}

impl Globs {
    pub fn new<S: AsRef<str>>(patterns: impl IntoIterator<Item = S>) -> Result<Self, String> {
        let patterns = patterns.into_iter().map(|pattern| normalize_pattern(pattern.as_ref()));
        Ok(Self { patterns: patterns.collect::<Result<_, _>>()?, matcher: OnceLock::new() })
    }

    /// Creates a list from built-in `patterns`, without normalising or validating them.
    pub fn from_builtin(patterns: &[&str]) -> Self {
        let patterns = patterns.iter().map(|&pattern| pattern.to_owned()).collect();
        Self { patterns, matcher: OnceLock::new() }
    }

    pub fn patterns(&self) -> &[String] {
        &self.patterns
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    pub fn union(&self, other: &Self) -> Self {
        Self { patterns: [&*self.patterns, &*other.patterns].concat(), matcher: OnceLock::new() }
    }

    /// Returns whether any pattern matches `path` as given or in its NFC or NFD Unicode
    /// normalisation form.
    pub fn matches(&self, path: impl AsRef<[u8]>) -> bool {
        let path = path.as_ref();
        let matches_normalized = |text: &str| {
            let normal_forms = [precompose(text.into()), decompose(text.into())];
            normal_forms.iter().any(|form| form != text && self.matches_bytes(form.as_bytes()))
        };
        self.matches_bytes(path)
            || (!path.is_ascii() && str::from_utf8(path).is_ok_and(matches_normalized))
    }

    fn matches_bytes(&self, path: &[u8]) -> bool {
        let mut candidates =
            self.patterns.iter().filter(|pattern| matches_literal_prefix(pattern, path));
        // Also compare each pattern literally, so that `app/[id].tsx` matches the file of that
        // name.
        candidates.clone().any(|pattern| is_within(path, pattern))
            || (candidates.any(|pattern| pattern.contains(WILDCARDS))
                && self
                    .get_or_compile_sets()
                    .iter()
                    .any(|set| set.is_match(OsStr::from_bytes(path))))
    }

    /// Returns the literal base path of each pattern: the file or directory that contains all of
    /// its matches. The repository root is the empty string.
    pub fn iter_base_paths(&self) -> impl Iterator<Item = &str> {
        self.patterns.iter().map(|pattern| match get_literal_prefix(pattern) {
            literal if literal == pattern => literal,
            prefix => prefix.rsplit_once('/').map_or("", |(directory, _)| directory),
        })
    }

    /// Returns whether some path could match both `self` and `other`. May return false positives.
    pub fn may_overlap(&self, other: &Self) -> bool {
        if self.patterns.len() * other.patterns.len() > MAX_COMPARED_PAIRS {
            return true;
        }
        let can_intersect = |a: &str, b: &str| {
            let a_prefix = get_literal_prefix(a);
            let b_prefix = get_literal_prefix(b);
            let a_suffix = get_literal_suffix(a);
            let b_suffix = get_literal_suffix(b);
            // Different literal prefixes are compatible only if a wildcard follows the shorter one.
            let can_extend_to = |pattern: &str, prefix: &str, other_prefix: &str| {
                other_prefix == prefix || (pattern != prefix && other_prefix.starts_with(prefix))
            };
            (can_extend_to(a, a_prefix, b_prefix) || can_extend_to(b, b_prefix, a_prefix))
                && (a_suffix.ends_with(b_suffix) || b_suffix.ends_with(a_suffix))
        };
        // A literal pattern names a file or a directory; assume a directory if it has no extension.
        let expand_directory = |pattern: &String| {
            if is_literal_directory(pattern) {
                vec![pattern.clone(), format!("{pattern}/**")]
            } else {
                vec![pattern.clone()]
            }
        };
        let other_patterns: Vec<String> =
            other.patterns.iter().flat_map(expand_directory).collect();
        self.patterns
            .iter()
            .flat_map(expand_directory)
            .any(|a| other_patterns.iter().any(|b| can_intersect(&a, b)))
    }

    fn get_or_compile_sets(&self) -> &[GlobSet] {
        let compile_set = |patterns: &[String]| {
            let globs = patterns.iter().map(|pattern| compile_glob(pattern));
            GlobSet::new(globs.map(|glob| glob.expect("patterns are validated in `Globs::new`")))
                .expect("valid globs within `MAX_SET_BYTES` compile to a set")
        };
        self.matcher.get_or_init(|| {
            let max_length = self.patterns.iter().map(String::len).max().unwrap_or(1);
            self.patterns.chunks(MAX_SET_BYTES / max_length).map(compile_set).collect()
        })
    }
}

fn normalize_pattern(raw_pattern: &str) -> Result<String, String> {
    let pattern = raw_pattern.trim_start_matches("./").trim_matches('/');
    if raw_pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!(
            "a glob is over 4 KiB ({} bytes, starting with `{}`); split it into several globs",
            raw_pattern.len(),
            crate::util::text::to_single_line(raw_pattern, 20)
        ));
    }
    if raw_pattern.starts_with('!') {
        return Err(format!(
            "`{raw_pattern}`: patterns cannot be negated; list the paths to match"
        ));
    }
    if pattern.is_empty() || pattern.split('/').any(|segment| segment == "..") {
        return Err(format!("`{raw_pattern}` is not a path inside the repository"));
    }
    let pattern = match pattern {
        "." => "**".to_owned(),
        directory if raw_pattern.ends_with('/') => format!("{directory}/**"),
        pattern => pattern.to_owned(),
    };
    compile_glob(&pattern)
        .map_err(|error| format!("`{raw_pattern}` is not a glob: {}", error.kind()))?;
    Ok(pattern)
}

fn compile_glob(pattern: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(pattern).literal_separator(true).build()
}

/// Returns whether `path` equals `directory` or is a descendant of it.
pub fn is_within(path: &[u8], directory: &str) -> bool {
    matches!(path.strip_prefix(directory.as_bytes()), Some([] | [b'/', ..]))
}

fn matches_literal_prefix(pattern: &str, path: &[u8]) -> bool {
    path.starts_with(get_literal_prefix(pattern).as_bytes())
}

fn is_literal_directory(pattern: &str) -> bool {
    !pattern.contains(WILDCARDS) && std::path::Path::new(pattern).extension().is_none()
}

fn get_literal_prefix(pattern: &str) -> &str {
    pattern.split(WILDCARDS).next().unwrap_or_default()
}

fn get_literal_suffix(pattern: &str) -> &str {
    // `**/x` also matches `x`, so the leading slash is not part of the required suffix.
    pattern.rsplit(WILDCARDS).next().unwrap_or_default().trim_start_matches('/')
}

impl PartialEq for Globs {
    fn eq(&self, other: &Self) -> bool {
        self.patterns == other.patterns
    }
}

impl TryFrom<Vec<String>> for Globs {
    type Error = String;

    fn try_from(patterns: Vec<String>) -> Result<Self, String> {
        Self::new(patterns)
    }
}

impl From<Globs> for Vec<String> {
    fn from(globs: Globs) -> Self {
        globs.patterns
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn anchors_patterns_at_repository_root() {
        let cases = [
            ("*.rs", "lib.rs", true),
            ("*.rs", "src/lib.rs", false),
            ("**/*.rs", "lib.rs", true),
            ("sim/**/*.rs", "sim/a/b.rs", true),
            ("sim/**", "sim/line\nbreak", true),
            ("migrations", "migrations/1.sql", true),
            ("migrations", "migrations-old/1.sql", false),
            ("./migrations/", "migrations/1.sql", true),
            ("cafe\u{301}/**", "café/menu", true),
            ("**/café", "a/cafe\u{301}", true),
            ("app/[id].tsx", "app/[id].tsx", true),
        ];
        for (pattern, path, expected) in cases {
            assert_eq!(Globs::new([pattern]).unwrap().matches(path), expected, "{pattern} {path}");
        }
    }

    #[test]
    fn reports_no_overlap_for_disjoint_patterns() {
        let globs = |pattern| Globs::new([pattern]).unwrap();
        assert!(!globs("src/**").may_overlap(&globs("docs/**")));
        assert!(!globs("**/*.rs").may_overlap(&globs("README.md")));
        assert!(!globs("n1").may_overlap(&globs("n10")));
        assert!(!globs("a.txt").may_overlap(&globs("b.txt")));
    }

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn reports_overlap_when_patterns_match_same_path(
            a in r"((a|b|\*|\*\*)/){0,2}(a|b\.x|\*\.x|\*|\*\*)",
            b in r"((a|b|\*|\*\*)/){0,2}(a|b\.x|\*\.x|\*|\*\*)",
            path in r"([ab]/){0,2}(a|b\.x)",
        ) {
            let (a, b) = (Globs::new([a]).unwrap(), Globs::new([b]).unwrap());
            prop_assert!(!(a.matches(&path) && b.matches(&path)) || a.may_overlap(&b));
        }
    }
}
