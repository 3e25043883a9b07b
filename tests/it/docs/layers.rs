//! Checks that the module map in `docs/architecture.md` matches `src/`, and that imports are
//! acyclic and point only to lower layers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

/// Directories whose files may import each other cyclically, because they model recursive
/// structures: a command's words contain commands, and programs such as `xargs` run other programs.
const CYCLIC_DIRECTORIES: [&str; 2] = ["shell", "shell::syntax"];

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A path from the crate root, split into segments.
type ModulePath = Vec<String>;

/// Maps each module to the paths in this crate that it references.
struct ModuleGraph(BTreeMap<ModulePath, Vec<ModulePath>>);

impl ModuleGraph {
    fn load() -> Self {
        let src = Path::new(ROOT).join("src");
        let files = walkdir::WalkDir::new(&src).into_iter().map(|file| file.unwrap().into_path());
        let sources = files.filter_map(|file| {
            let module = file.strip_prefix(&src).ok()?.to_str()?.strip_suffix(".rs")?;
            let module = module.trim_end_matches("/mod").replace('/', "::");
            Some((module, fs::read_to_string(&file).unwrap()))
        });
        Self::from_sources(sources.filter(|(module, _)| !["lib", "main"].contains(&&**module)))
    }

    fn from_sources(sources: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Self {
        let modules = sources.into_iter().map(|(module, source)| {
            let module = split_path(module.as_ref());
            // An inline `mod tests` is a child module, so its `super` is the enclosing file.
            let source = source.as_ref();
            let (code, tests) = source.split_once("\nmod tests {").unwrap_or((source, ""));
            let tests_module = [&module[..], &["tests".to_owned()]].concat();
            let references =
                [(&module, code), (&tests_module, tests)].into_iter().flat_map(|(from, code)| {
                    extract_paths(code).into_iter().map(|path| resolve_path(from, &path))
                });
            let references = references.collect();
            (module, references)
        });
        Self(modules.collect())
    }

    /// Returns the module that defines `name`, following `pub use` re-exports.
    fn find_defining_module(&self, name: &[String]) -> ModulePath {
        let depth = (1..=name.len()).rfind(|&depth| self.0.contains_key(&name[..depth]));
        let (module, item) = name.split_at(depth.unwrap_or(0));
        let is_source = |other: &&ModulePath| {
            other.last() == item.first()
                && other.len() > module.len() + 1
                && self.0.contains_key(&other[..=module.len()])
                && other.starts_with(module)
        };
        let source = self.0.get(module).and_then(|references| references.iter().find(is_source));
        source.map_or(module.to_vec(), |source| self.find_defining_module(source))
    }

    /// Returns the import edges between sibling modules. A `mod.rs` and its submodules count as one
    /// node.
    fn collect_imports(&self) -> BTreeSet<(ModulePath, ModulePath)> {
        let edges = self
            .0
            .iter()
            .flat_map(|(from, references)| references.iter().map(move |to| (from, to)));
        let sibling_edges = edges.filter_map(|(from, name)| {
            let to = self.find_defining_module(name);
            let divergence_index = from
                .iter()
                .zip(&to)
                .position(|(from_segment, to_segment)| from_segment != to_segment)?;
            Some((from[..=divergence_index].to_vec(), to[..=divergence_index].to_vec()))
        });
        sibling_edges.collect()
    }

    /// Returns the imports that remain after repeatedly removing every edge that cannot be part of
    /// a cycle.
    fn find_cycles(&self) -> Vec<String> {
        let mut remaining_edges = self.collect_imports();
        remaining_edges
            .retain(|(from, _)| !CYCLIC_DIRECTORIES.contains(&&*from[..from.len() - 1].join("::")));
        loop {
            let (importers, imported): (BTreeSet<_>, BTreeSet<_>) =
                remaining_edges.iter().cloned().unzip();
            let previous_edge_count = remaining_edges.len();
            remaining_edges.retain(|(from, to)| imported.contains(from) && importers.contains(to));
            if remaining_edges.len() == previous_edge_count {
                return remaining_edges.iter().map(format_import).collect();
            }
        }
    }
}

fn format_import((from, to): &(ModulePath, ModulePath)) -> String {
    format!("{} -> {}", from.join("::"), to.join("::"))
}

fn split_path(path: &str) -> ModulePath {
    path.split("::").map(|segment| segment.trim().to_owned()).collect()
}

/// Returns the paths in `use` declarations, and all other paths in `code` that start with `crate`
/// or `super`.
fn extract_paths(code: &str) -> Vec<String> {
    static PATH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^\s*//.*|^\s*(?:pub\S* )?use ([^;]+);|\b((?:crate|super)(?:::\w+)+)")
            .unwrap()
    });
    let matches = PATH.captures_iter(code).filter_map(|matches| matches.get(1).or(matches.get(2)));
    matches.flat_map(|tree| expand_use_tree(tree.as_str())).collect()
}

/// Expands a use tree: `a::{b, c::{d as e}}` becomes `a::b` and `a::c::d`.
fn expand_use_tree(tree: &str) -> Vec<String> {
    let mut prefixes = vec![String::new()];
    let mut paths = Vec::new();
    for piece in tree.split_inclusive(['{', '}', ',']) {
        let segment = piece.trim_end_matches(['{', '}', ',']).split_whitespace().next();
        let path = format!("{}{}", prefixes.last().unwrap(), segment.unwrap_or_default());
        match piece.chars().last() {
            Some('{') => prefixes.push(path),
            end => {
                paths.extend(segment.map(|_| path));
                prefixes.truncate(prefixes.len() - usize::from(end == Some('}')));
            }
        }
    }
    paths
}

/// Resolves `path` relative to `module`. A path into another crate resolves to a child of `module`,
/// which adds no import edge.
fn resolve_path(module: &ModulePath, path: &str) -> ModulePath {
    let mut name = module.clone();
    for segment in split_path(path) {
        match &*segment {
            "crate" => name.clear(),
            "super" => drop(name.pop()),
            "self" => {}
            _ => name.push(segment),
        }
    }
    name
}

/// Returns the row index, from the top, of each module in the module map of `directory`.
fn parse_module_layers(directory: &str) -> BTreeMap<String, usize> {
    let docs = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let map = docs.split_once(&format!("```text\n{directory}\n")).expect(directory).1;
    let rows = map.lines().take_while(|line| line.starts_with(' ')).enumerate();
    let modules = rows.flat_map(|(row, line)| {
        let names = line.trim().split("  ").next().unwrap().split(' ');
        names.map(move |name| (name.split(['/', '.']).next().unwrap().to_owned(), row))
    });
    modules.collect()
}

#[test]
fn modules_import_only_from_lower_layers() {
    let graph = ModuleGraph::load();
    for directory in ["src/", "src/engine/", "src/engine/steps/"] {
        let rows = parse_module_layers(directory);
        let parent: ModulePath = directory.split_terminator('/').skip(1).map(Into::into).collect();
        let get_row = |module: &ModulePath| match module.strip_prefix(&parent[..])? {
            [name] => Some(*rows.get(name).unwrap_or_else(|| {
                panic!("the module map of {directory} in docs/architecture.md lacks `{name}`")
            })),
            _ => None,
        };
        assert_eq!(
            graph.0.keys().filter_map(get_row).count(),
            rows.len(),
            "the module map of {directory} in docs/architecture.md lists a module that does not exist"
        );

        let mut upward_imports = graph.collect_imports();
        upward_imports.retain(|(from, to)| get_row(from).is_some() && get_row(to) <= get_row(from));
        assert_eq!(Vec::from_iter(upward_imports.iter().map(format_import)), [""; 0]);
    }
}

#[test]
fn sibling_modules_have_no_import_cycles() {
    assert_eq!(ModuleGraph::load().find_cycles(), [""; 0]);
}

#[test]
fn detects_cycles_in_every_import_syntax() {
    let find_cycles_with = |code| {
        let files = [("a", "pub use c::C;"), ("a::b", code), ("a::c", "use super::b::B;")];
        ModuleGraph::from_sources(files).find_cycles()
    };
    for code in [
        "use crate::a::c::C;",
        "use super::C;",
        "use super::super::a::c as other;",
        "use crate::{\n    z::{Y, Z},\n    a::{self, c::{C as _}},\n};",
        "fn f() { super::c::g() }",
        "\nmod tests {\n    use super::super::C;\n}",
    ] {
        assert_eq!(find_cycles_with(code), ["a::b -> a::c", "a::c -> a::b"], "{code}");
    }
    for code in ["/// See [`super::C`].", "use super::A;", "use other::c::C;"] {
        assert_eq!(find_cycles_with(code), [""; 0], "{code}");
    }
}
