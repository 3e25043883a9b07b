//! The gitignore-style patterns of `Read(…)` and `Edit(…)`.

use std::path::Path;

use gix::utils::str::precompose;

use super::RuleEffect;
use crate::shell::wildcard;

/// An absolute, normalised path, with the directories at which patterns are anchored.
#[derive(Clone, Copy)]
pub struct PathContext<'a> {
    pub path: &'a Path,
    pub root: &'a Path,
    pub home: Option<&'a Path>,
}

#[derive(Debug)]
pub struct PathPattern {
    anchor: Anchor,
    /// The number of leading `..` segments, relative to `anchor`.
    parent_levels: usize,
    segments: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Anchor {
    FileSystem,
    Home,
    Repository,
}

impl PathPattern {
    pub(super) fn parse(text: &str, effect: RuleEffect) -> Result<Self, String> {
        if text.starts_with('!') {
            return Err("cannot be negated; list the paths that it should match".to_owned());
        }
        let (anchor, rest) = match (text.strip_prefix("//"), text.strip_prefix("~/")) {
            (Some(rest), _) => (Anchor::FileSystem, rest),
            (_, Some(rest)) => (Anchor::Home, rest),
            _ => (Anchor::Repository, text),
        };
        let mut segments: Vec<_> = rest.split('/').filter(|s| !matches!(*s, "" | ".")).collect();
        let parent_levels = segments.iter().take_while(|&&segment| segment == "..").count();
        segments.drain(..parent_levels);
        if segments.contains(&"..") {
            return Err(
                "has a `..` segment after a directory name; write the path without it".to_owned()
            );
        }

        let is_bare = anchor == Anchor::Repository
            && parent_levels == 0
            && !rest.starts_with('/')
            && !rest.starts_with("./");
        let matches_at_any_depth =
            matches!((&segments[..], effect), ([_], _) | ([_, "**"], RuleEffect::Restrict));
        if is_bare && matches_at_any_depth {
            segments.insert(0, "**");
        }
        // A directory pattern also matches its contents, except that an allow rule ending in a
        // wildcard, such as `src/*`, is not recursive.
        if effect == RuleEffect::Restrict
            || text.ends_with('/')
            || !segments.last().is_some_and(|s| wildcard::has_wildcard(s))
        {
            segments.push("**");
        }
        let segments = segments.into_iter().map(|segment| precompose(segment.into()).into_owned());
        Ok(Self { anchor, parent_levels, segments: segments.collect() })
    }

    pub fn is_absolute(&self) -> bool {
        self.anchor != Anchor::Repository
    }

    pub fn matches(&self, path_context: PathContext<'_>) -> bool {
        let anchor = match self.anchor {
            Anchor::FileSystem => Some(Path::new("/")),
            Anchor::Home => path_context.home,
            Anchor::Repository => Some(path_context.root),
        };
        let base_directory = anchor.and_then(|anchor| anchor.ancestors().nth(self.parent_levels));
        let Some(relative_path) = base_directory
            .and_then(|base_directory| path_context.path.strip_prefix(base_directory).ok())
        else {
            return false;
        };
        self.matches_components(relative_path.iter())
    }

    /// Matches path components with the backtracking algorithm of [`wildcard::matches_pattern`],
    /// using `**` as the star.
    fn matches_components(&self, mut components: std::path::Iter<'_>) -> bool {
        let mut segments = &self.segments[..];
        let mut star = None;
        loop {
            if let [first, rest @ ..] = segments
                && first == "**"
            {
                (segments, star) = (rest, Some((rest, components.clone())));
                continue;
            }
            let Some(name) = components.next() else { return segments.is_empty() };
            // Normalise to NFC, so that composed and decomposed file names compare equal.
            let name = precompose(name.to_string_lossy());
            match (segments, &mut star) {
                ([first, rest @ ..], _) if wildcard::matches_pattern(first, &name) => {
                    segments = rest;
                }
                (_, Some((rest, backtrack_position))) => {
                    backtrack_position.next();
                    (segments, components) = (rest, backtrack_position.clone());
                }
                (_, None) => return false,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resolves_patterns_relative_to_anchor() {
        // Columns: pattern, path, matches as an allow rule, matches as a deny rule.
        let cases = [
            (".env", "/r/a/.env", true, true),
            (".env", "/.env", false, false),
            ("./.env", "/r/a/.env", false, false),
            ("/src/**", "/r/src/a/b", true, true),
            ("/src/**", "/src/a", false, false),
            ("src/**", "/r/lib/src/a", false, true),
            ("a/b/**", "/r/x/a/b/c", false, false),
            ("src/*", "/r/src/a/b", false, true),
            ("src/**/*.rs", "/r/src/a.rs", true, true),
            ("docs", "/r/docs/a.md", true, true),
            ("**", "/r", true, true),
            ("//etc/*.conf", "/etc/a.conf", true, true),
            ("~/.ssh/**", "/home/u/.ssh/id", true, true),
            ("~/notes", "/home/u/a/notes", false, false),
            ("cafe\u{301}/**", "/r/café/a", true, true),
            ("café/**", "/r/cafe\u{301}/a", true, true),
            ("../shared/**", "/shared/a", true, true),
        ];
        for (text, path, grants, restricts) in cases {
            let root = Path::new("/r");
            let home = Some(Path::new("/home/u"));
            let path_context = PathContext { path: Path::new(path), root, home };
            let matches = |effect| PathPattern::parse(text, effect).unwrap().matches(path_context);
            let actual = (matches(RuleEffect::Grant), matches(RuleEffect::Restrict));
            assert_eq!(actual, (grants, restricts), "{text} {path}");
        }
    }
}
