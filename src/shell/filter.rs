//! Static constraints on the paths that a search command outputs.

use super::{ShellValue, wildcard};

/// A glob with more brace alternatives than this is treated as `*`.
const MAX_ALTERNATIVES: usize = 32;

/// Conditions that every path in a search result satisfies. The search may have further conditions,
/// so this is an over-approximation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PathFilter {
    /// A glob for the last path segment.
    pub name: Option<String>,
    /// A glob for the path relative to the search root; its `*` also matches `/`.
    pub path: Option<String>,
    pub excluded_names: Vec<String>,
    /// Globs of excluded paths, matched against the path prefixed with `root_argument`.
    pub excluded_paths: Vec<String>,
    pub root_argument: String,
    /// Globs for the names of directories that are not traversed. A leading `/` matches only
    /// directly under the search root.
    pub pruned_directories: Vec<String>,
    pub max_depth: Option<usize>,
    pub only_directories: bool,
    pub only_files: bool,
    pub only_empty: bool,
    /// Lowercase ASCII text that every matching file contains, ignoring case.
    pub required_text: Option<String>,
}

impl PathFilter {
    /// Returns one filter for each brace alternative of a search tool's `glob`, such as
    /// `src/*.{rs,md}`.
    pub fn from_glob(glob: &str) -> Vec<Self> {
        let globs = expand_alternatives(glob).unwrap_or_else(|| vec!["*".to_owned()]);
        let name = |glob: &String| glob.rsplit('/').next().map(str::to_owned);
        globs.iter().map(|glob| Self { name: name(glob), ..Self::default() }).collect()
    }

    /// Returns whether the filter selects specific files. A glob of only `*` is equivalent to
    /// naming the directory.
    pub fn is_selective(&self) -> bool {
        self.name.iter().chain(&self.path).any(|glob| glob.contains(|c| c != '*'))
    }

    /// Returns whether the search descends into the directory at `relative`.
    pub fn should_descend(&self, relative: &str) -> bool {
        let name = relative.rsplit('/').next().unwrap_or(relative);
        let is_pruned = |glob: &String| match glob.strip_prefix('/') {
            Some(top_level_name) => top_level_name == relative,
            None => wildcard::matches_pattern(glob, name),
        };
        self.max_depth.is_none_or(|depth| relative.split('/').count() < depth)
            && !self.pruned_directories.iter().any(is_pruned)
    }

    /// Returns whether `relative`, a path relative to the search root, satisfies the name and path
    /// globs.
    pub fn matches_path(&self, relative: &str) -> bool {
        let name = relative.rsplit('/').next().unwrap_or(relative);
        // Some searches ignore case.
        let is_match = |glob: &str, text: &str| {
            wildcard::matches_pattern(glob, text)
                || wildcard::matches_pattern(&glob.to_lowercase(), &text.to_lowercase())
        };
        let separator = if self.root_argument.ends_with('/') { "" } else { "/" };
        let full_path = || format!("{}{separator}{relative}", self.root_argument);
        self.name.as_ref().is_none_or(|glob| is_match(glob, name))
            && self.path.as_ref().is_none_or(|glob| is_match(glob, relative))
            && !self.excluded_names.iter().any(|glob| wildcard::matches_pattern(glob, name))
            && !self.excluded_paths.iter().any(|glob| wildcard::matches_pattern(glob, &full_path()))
    }

    pub fn iter_globs(&self) -> impl Iterator<Item = &String> {
        let excluded = self.excluded_names.iter().chain(&self.excluded_paths);
        self.name.iter().chain(&self.path).chain(excluded).chain(&self.pruned_directories)
    }

    pub fn into_search_results(self, directory: &str) -> ShellValue {
        ShellValue::SearchResults { directory: directory.to_owned(), filter: Box::new(self) }
    }

    /// Estimates the cost of cloning this filter, in fuel units.
    pub(super) fn estimate_size(&self) -> usize {
        let texts = self.iter_globs().chain(&self.required_text);
        8 + self.root_argument.len() + texts.map(|text| 8 + text.len()).sum::<usize>()
    }
}

fn expand_alternatives(glob: &str) -> Option<Vec<String>> {
    let mut pending = vec![glob.to_owned()];
    let mut expanded = Vec::new();
    for _ in 0..2 * MAX_ALTERNATIVES {
        let Some(glob) = pending.pop() else { return Some(expanded) };
        let innermost = glob.split_once('}').and_then(|(head, after)| {
            head.rsplit_once('{').map(|(before, alternatives)| (before, alternatives, after))
        });
        match innermost {
            Some((_, alternatives, _)) if alternatives.matches(',').count() > MAX_ALTERNATIVES => {
                break;
            }
            Some((before, alternatives, after)) => {
                pending.extend(
                    alternatives
                        .split(',')
                        .map(|alternative| [before, alternative, after].concat()),
                );
            }
            None => expanded.push(glob),
        }
    }
    None
}
