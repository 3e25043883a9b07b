//! The abstract state of one shell process between commands.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use crate::shell::syntax::SyntaxNode;
use crate::shell::{ShellEnvironment, ShellValue};

/// With more possible working directories than this, the working directory becomes unknown.
const MAX_WORKING_DIRECTORIES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct ShellState {
    /// All possible working directories.
    pub working_directories: Vec<ShellValue>,
    /// The working directories if the last command was a `cd` that failed.
    pub fallback_directories: Vec<ShellValue>,
    /// The tracked variables. Any other variable has an unknown value from the environment.
    pub variables: BTreeMap<String, ShellValue>,
    /// The positional parameters, starting at `$1`, if known.
    pub arguments: Option<Vec<ShellValue>>,
    pub functions: BTreeMap<String, ShellFunction>,
}

#[derive(Clone, Debug)]
pub enum ShellFunction {
    Defined(Rc<SyntaxNode>),
    /// Defined on only some control flow paths, or differently on each.
    Uncertain,
}

impl ShellState {
    pub fn new(environment: &ShellEnvironment<'_>) -> Self {
        let value = |path: &Path| path.to_str().map_or(ShellValue::ANY_WORD, ShellValue::from);
        let [cargo, go] =
            ["cargo", "go"].map(|name| environment.caches.map(|caches| caches.join(name)));
        let initial_variables = [
            ("HOME", environment.home),
            ("TMPDIR", environment.temp),
            ("CARGO_HOME", cargo.as_deref()),
            ("GOPATH", go.as_deref()),
        ]
        .into_iter();
        Self {
            working_directories: vec![value(environment.cwd)],
            fallback_directories: Vec::new(),
            variables: initial_variables
                .filter_map(|(name, path)| Some((name.into(), value(path?))))
                .collect(),
            arguments: None,
            functions: BTreeMap::new(),
        }
    }

    pub fn get_working_directory(&self) -> ShellValue {
        match &self.working_directories[..] {
            [directory] => directory.clone(),
            _ => ShellValue::ANY_WORD,
        }
    }

    pub fn get_variable(&self, name: &str) -> ShellValue {
        if let Some(value) = self.variables.get(name) {
            return value.clone();
        }
        match (name, name.parse::<usize>(), &self.arguments) {
            ("?" | "$" | "!" | "#" | "RANDOM" | "SECONDS" | "LINENO", ..) => {
                ShellValue::new_unknown_number()
            }
            ("PWD", ..) => self.get_working_directory(),
            // A glob in an earlier argument could expand to several words and shift this position.
            (_, Ok(position @ 1..), Some(arguments))
                if arguments.iter().take(position - 1).all(ShellValue::is_single_word) =>
            {
                arguments.get(position - 1).cloned().unwrap_or_else(|| "".into())
            }
            _ => ShellValue::ANY_WORD,
        }
    }

    /// Merges `fallback_directories` into `working_directories`, discarding the distinction between
    /// a successful and a failed `cd`.
    pub fn merge_fallback_directories(&mut self) {
        let fallback_directories = std::mem::take(&mut self.fallback_directories);
        self.add_working_directories(&fallback_directories);
    }

    pub fn add_working_directories(&mut self, directories: &[ShellValue]) {
        for directory in directories {
            if !self.working_directories.contains(directory) {
                self.working_directories.push(directory.clone());
            }
        }
        if self.working_directories.len() > MAX_WORKING_DIRECTORIES
            || self.working_directories.contains(&ShellValue::ANY_WORD)
        {
            self.working_directories = vec![ShellValue::ANY_WORD];
        }
    }

    /// Widens this state to also cover `other`.
    pub fn merge(&mut self, other: &Self) {
        self.merge_fallback_directories();
        self.add_working_directories(&other.working_directories);
        self.add_working_directories(&other.fallback_directories);
        if self.arguments != other.arguments {
            self.arguments = None;
        }
        // A variable set in only one state is treated as empty in the other, which counts as the
        // number zero.
        let unset = ShellValue::from("");
        for name in other.variables.keys() {
            self.variables.entry(name.clone()).or_insert_with(|| unset.clone());
        }
        for (name, value) in &mut self.variables {
            *value = value.merge(other.variables.get(name).unwrap_or(&unset));
        }
        for name in other.functions.keys() {
            self.functions.entry(name.clone()).or_insert(ShellFunction::Uncertain);
        }
        for (name, function) in &mut self.functions {
            if other.functions.get(name) != Some(function) {
                *function = ShellFunction::Uncertain;
            }
        }
    }

    /// Estimates the cost of cloning this state, in fuel units.
    pub fn estimate_size(&self) -> usize {
        let values = self.working_directories.iter().chain(self.variables.values());
        let names = self.variables.keys().chain(self.functions.keys());
        values.chain(self.arguments.iter().flatten()).map(ShellValue::estimate_size).sum::<usize>()
            + names.map(|name| 8 + name.len()).sum::<usize>()
    }
}

impl PartialEq for ShellFunction {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Defined(left), Self::Defined(right)) => Rc::ptr_eq(left, right),
            (Self::Uncertain, Self::Uncertain) => true,
            _ => false,
        }
    }
}
