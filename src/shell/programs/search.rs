//! Analysis of the file selection options of `grep` and `rg`.

use super::{ParsedArguments, ProgramCall};
use crate::shell::analyzer::Analyzer;
use crate::shell::{FileAccess, PathFilter, ShellValue};

const GLOB_OPTIONS: &str = "-g --glob --iglob --include";

/// Directories that git rarely or never tracks, and that are the most expensive to traverse.
pub const UNTRACKED_DIRECTORIES: [&str; 4] = [".git", "node_modules", ".venv", "/target"];

/// Hidden directory names without the dot. A glob such as `*.git` resembles an extension filter but
/// also matches the directory.
const HIDDEN_DIRECTORY_NAMES: [&str; 4] = ["git", "orch", "claude", "venv"];

/// Options with which a listed file may not contain the pattern, or may be reached through a
/// symlink.
const INDIRECT_MATCH_OPTIONS: &str = "-v -L -R -f --invert-match --files-without-match --dereference-recursive \
    --file --files --follow --pre --not --cached --textconv";

/// The most common ripgrep file types and their globs.
const RIPGREP_FILE_TYPES: [(&str, &str); 8] = [
    ("rust", "*.rs"),
    ("go", "*.go"),
    ("py", "*.{py,pyi}"),
    ("js", "*.{js,jsx,vue,cjs,mjs}"),
    ("ts", "*.{ts,tsx,cts,mts}"),
    ("md", "*.{markdown,md,mdown,mdwn,mkd,mkdn,mdx}"),
    ("toml", "{*.toml,Cargo.lock}"),
    ("yaml", "*.{yaml,yml}"),
];

/// Records the files selected by a glob option as mentioned, as if they were operands.
pub fn record_glob_mentions(
    analyzer: &mut Analyzer<'_>,
    args: &ParsedArguments,
    search_roots: &[ShellValue],
) {
    let globs = args
        .iter_option_values(GLOB_OPTIONS)
        .filter_map(ShellValue::to_sample_text)
        .filter(|glob| !glob.starts_with('!'));
    for filter in
        globs.flat_map(|glob| PathFilter::from_glob(&glob)).filter(PathFilter::is_selective)
    {
        for search_root in resolve_search_roots(search_roots) {
            // A glob in `search_roots` may expand to any directory under the working directory.
            let results = filter.clone().into_search_results(search_root.as_text().unwrap_or("."));
            analyzer.record_file_access(&results, &FileAccess::Mention);
        }
    }
}

/// Returns the paths that a search of `search_roots` may list.
pub fn infer_listed_paths(
    call: ProgramCall<'_>,
    args: &ParsedArguments,
    search_roots: &[ShellValue],
) -> Vec<ShellValue> {
    let filters = build_filters(call, args).filter(|filters| (1..=32).contains(&filters.len()));
    let filters = filters.unwrap_or_else(|| vec![PathFilter::default()]);
    let pruned = list_pruned_directories(call, args);
    let required_text = extract_required_text(call.program, args);
    let narrow_filter = |filter: &PathFilter| PathFilter {
        pruned_directories: pruned.clone(),
        only_files: true,
        required_text: required_text.clone(),
        ..filter.clone()
    };
    let to_results = |search_root: ShellValue| match search_root {
        ShellValue::Text(directory) => filters
            .iter()
            .map(|glob_filter| narrow_filter(glob_filter).into_search_results(&directory))
            .collect(),
        other => vec![other],
    };
    resolve_search_roots(search_roots).into_iter().flat_map(to_results).collect()
}

/// Returns text that every listed file must contain, in the form required by
/// [`PathFilter::required_text`].
pub fn extract_required_text(program: &str, args: &ParsedArguments) -> Option<String> {
    if args.has_option(INDIRECT_MATCH_OPTIONS)
        || (program == "rg" && args.has_option("-z -E --search-zip --encoding"))
    {
        return None;
    }
    let pattern = match args.iter_option_values("-e --regexp").collect::<Vec<_>>()[..] {
        [] => args.operands.first()?,
        [single_pattern] => single_pattern,
        _ => return None,
    };
    // In every regex dialect, these match a position or one character and do not affect the
    // adjacent literals.
    let separators = [r"\b", r"\<", r"\>", r"\."].into_iter();
    let pattern = separators
        .fold(pattern.as_text()?.to_owned(), |text, separator| text.replace(separator, "."));
    if !pattern.is_ascii() || pattern.contains(['\\', '|', '*', '?', '+', '{', '[', '\n']) {
        return None;
    }
    let literals = pattern.split(['.', '^', '$', '(', ')']).filter(|literal| !literal.is_empty());
    literals.max_by_key(|literal| literal.len()).map(str::to_ascii_lowercase)
}

fn list_pruned_directories(call: ProgramCall<'_>, args: &ParsedArguments) -> Vec<String> {
    if call.program != "rg" {
        let globs = args.iter_option_values("--exclude-dir").filter_map(ShellValue::as_text);
        return globs.filter(|glob| !glob.contains(['[', '/'])).map(str::to_owned).collect();
    }
    // ripgrep descends into any directory that matches a glob, even a hidden or ignored one.
    let mut globs = args.iter_option_values(GLOB_OPTIONS).map(ShellValue::as_text);
    let matches_only_files = |glob: &str| {
        let is_extension = |suffix: &str| {
            !suffix.contains(['*', '?', '['])
                && !HIDDEN_DIRECTORY_NAMES.iter().any(|name| suffix.contains(name))
        };
        glob.starts_with('!')
            || glob.rsplit_once("*.").is_some_and(|(_, suffix)| is_extension(suffix))
    };
    if args.has_option("-u -. --hidden --unrestricted --no-ignore --no-ignore-vcs")
        || !globs.all(|glob| glob.is_some_and(matches_only_files))
    {
        return Vec::new();
    }
    UNTRACKED_DIRECTORIES.into_iter().chain([".*"]).map(str::to_owned).collect()
}

/// Builds the filters for the glob and type options. Returns `None` if files that match none of
/// them may also be searched.
fn build_filters(call: ProgramCall<'_>, args: &ParsedArguments) -> Option<Vec<PathFilter>> {
    // With `--exclude`, grep includes every file that matches no option.
    if args.has_option("--exclude --exclude-from --type-add") {
        return None;
    }
    let mut globs = args
        .iter_option_values(GLOB_OPTIONS)
        .map(ShellValue::to_sample_text)
        .collect::<Option<Vec<_>>>()?;
    globs.retain(|glob| call.program != "rg" || !glob.starts_with('!'));
    for name in args.iter_option_values("-t --type") {
        globs.push(
            RIPGREP_FILE_TYPES
                .iter()
                .find(|(type_name, _)| name.equals_text(type_name))?
                .1
                .to_owned(),
        );
    }
    Some(globs.iter().flat_map(|glob| PathFilter::from_glob(glob)).collect())
}

fn resolve_search_roots(search_roots: &[ShellValue]) -> Vec<ShellValue> {
    if search_roots.is_empty() { vec![".".into()] } else { search_roots.to_vec() }
}
