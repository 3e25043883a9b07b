//! Abstract interpreter that analyses every control flow path of a command and records its effects.

mod braces;
mod builtins;
mod control_flow;
mod expand;
mod operators;
mod simple_command;
mod state;
mod traps;
mod variables;

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use super::syntax::{self, SyntaxNode};
use super::value::Stream;
use super::{
    AnalysisError, FileAccess, Invocation, RequiredRule, ShellEffect, ShellEnvironment, ShellValue,
    normalize_path_lexically,
};
use state::ShellState;

/// The work limit for one command. One unit is approximately one byte copied.
pub(super) const INITIAL_FUEL: usize = 2_000_000;
const FUEL_PER_STEP: usize = 100;
/// Recursion limit. It exceeds the parser's limit because functions, wrappers and `sh -c` add
/// nesting.
pub(super) const MAX_DEPTH: usize = 64;

/// Names under `/dev` that are streams, not regular files.
const STREAM_DEVICES: [&str; 8] =
    ["null", "zero", "random", "urandom", "tty", "stdin", "stdout", "stderr"];

pub struct Analyzer<'a> {
    pub environment: ShellEnvironment<'a>,
    state: ShellState,
    effects: Vec<ShellEffect>,
    /// The indices in `effects` of the errors that are not yet attributed to a simple command.
    unlocated_errors: Vec<usize>,
    /// The remaining work budget, or `None` once a limit has been exceeded.
    fuel: Option<usize>,
    depth: usize,
    /// Whether the analysis stopped because `depth` reached `MAX_DEPTH`.
    has_exceeded_depth: bool,
    /// Whether the analysis is inside a runner such as `npx`, whose allow rule also covers the
    /// command that it runs.
    is_inside_runner: bool,
    /// The merged state of every `break`, `continue` and `return` in the enclosing loops and
    /// functions.
    jump_state: Option<ShellState>,
    /// All previous working directories, which are the possible targets of `cd -` and `popd`.
    directory_history: Vec<ShellValue>,
    uncalled_functions: Vec<Rc<SyntaxNode>>,
    traps: Vec<traps::Trap>,
    /// The latest assignment in scope to each variable, for deny and ask rules that match
    /// assignments.
    assignments: BTreeMap<String, ShellValue>,
}

impl<'a> Analyzer<'a> {
    pub fn new(environment: ShellEnvironment<'a>) -> Self {
        let (effects, directory_history, uncalled_functions) = Default::default();
        let state = ShellState::new(&environment);
        let fuel = Some(INITIAL_FUEL);
        Self {
            environment,
            state,
            effects,
            unlocated_errors: Vec::new(),
            fuel,
            depth: 0,
            has_exceeded_depth: false,
            is_inside_runner: false,
            jump_state: None,
            directory_history,
            uncalled_functions,
            traps: Vec::new(),
            assignments: BTreeMap::new(),
        }
    }

    pub fn into_effects(mut self) -> Vec<ShellEffect> {
        // Analyse uncalled functions too: the shell calls some implicitly, such as
        // `command_not_found_handle`.
        while let Some(body) = self.uncalled_functions.pop() {
            self.analyze_in_subshell(|analyzer| analyzer.analyze_node(&body, &Stream::Unknown));
        }
        if self.fuel.is_none() {
            // The insertion invalidates the index ranges in these effects.
            self.effects.retain(|effect| {
                !matches!(effect, ShellEffect::Control { .. } | ShellEffect::Redirection { .. })
            });
            let error = if self.has_exceeded_depth {
                AnalysisError::from_nesting_limit()
            } else {
                AnalysisError::from_size_limit()
            };
            self.effects.insert(0, ShellEffect::Unknown(error));
        }
        self.effects
    }

    /// Parses and analyses `text` in the current shell, as `eval` does.
    pub fn analyze_source(&mut self, text: &str, input: &Stream) -> Stream {
        if !self.consume_fuel(FUEL_PER_STEP + 8 * text.len().min(INITIAL_FUEL / 16)) {
            return Stream::Unknown;
        }
        match syntax::parse_command(text) {
            Ok(node) => self.analyze_node(&node, input),
            Err(error) => {
                // A syntax error already has a location.
                self.record_effect(ShellEffect::Unknown(error), 0);
                self.analyze_node(&syntax::parse_best_effort(text), input);
                Stream::Unknown
            }
        }
    }

    /// Analyses `script` in a new shell process. `arguments` are the positional parameters,
    /// starting at `$1`.
    pub fn analyze_in_new_shell(
        &mut self,
        script: &ShellValue,
        arguments: Option<&[ShellValue]>,
        input: &Stream,
    ) {
        let Some(script) = script.as_text() else {
            self.record_error(AnalysisError::from_dynamic_value(format!(
                "the shell script `{}`",
                script.format_excerpt()
            )));
            return;
        };
        self.analyze_in_subshell(|analyzer| {
            // Exports are not tracked, so only variables that still have their inherited value
            // remain known.
            let inherited = ShellState::new(&analyzer.environment).variables;
            for (name, value) in &mut analyzer.state.variables {
                *value = value.merge(inherited.get(name).unwrap_or(&"".into()));
            }
            analyzer
                .state
                .functions
                .values_mut()
                .for_each(|f| *f = state::ShellFunction::Uncertain);
            analyzer.state.arguments = arguments.map(<[ShellValue]>::to_vec);
            analyzer.analyze_source(script, input)
        });
    }

    /// Calls `analyze` in a subshell, discarding its changes to variables and the working
    /// directory.
    pub fn analyze_in_subshell<T>(&mut self, analyze: impl FnOnce(&mut Self) -> T) -> T {
        let parent_state = self.snapshot_state();
        self.consume_fuel(self.traps.len());
        let inherited_traps =
            self.traps.iter().filter(|trap| trap.is_inherited_by_subshells).cloned().collect();
        let traps = std::mem::replace(&mut self.traps, inherited_traps);
        let assignments = self.assignments.clone();
        let result = analyze(self);
        (self.state, self.traps) = (parent_state, traps);
        self.assignments = assignments;
        result
    }

    pub fn analyze_in_runner<T>(&mut self, analyze: impl FnOnce(&mut Self) -> T) -> T {
        let was_inside_runner = std::mem::replace(&mut self.is_inside_runner, true);
        let result = analyze(self);
        self.is_inside_runner = was_inside_runner;
        result
    }

    pub fn get_working_directory(&self) -> ShellValue {
        self.state.get_working_directory()
    }

    pub fn get_variable(&self, name: &str) -> ShellValue {
        self.state.get_variable(name)
    }

    pub fn is_directory(&self, path: &ShellValue) -> bool {
        path.resolve_against(&self.get_working_directory())
            .as_text()
            .is_some_and(|path| (self.environment.is_directory)(Path::new(path)))
    }

    /// Returns whether `path` may resolve to a pipe or a file descriptor instead of a regular file.
    pub fn may_be_stream(&mut self, path: &ShellValue) -> bool {
        let is_stream = |path: String| {
            let path = normalize_path_lexically(Path::new(&path));
            path.starts_with("/proc") || (path.starts_with("/dev") && !path.starts_with("/dev/shm"))
        };
        path.to_sample_text().is_none()
            || self
                .resolve_absolute_paths(path)
                .iter()
                .filter_map(ShellValue::to_sample_text)
                .any(is_stream)
    }

    /// Changes the working directory as a program's `-C` option does. Failure is not modelled,
    /// since the program would exit.
    pub fn change_directory(&mut self, directory: &ShellValue) {
        self.state.working_directories = self.resolve_absolute_paths(directory);
    }

    pub fn resolve_absolute_paths(&mut self, path: &ShellValue) -> Vec<ShellValue> {
        let mut paths: Vec<_> = self
            .state
            .working_directories
            .iter()
            .map(|directory| path.resolve_against(directory))
            .collect();
        paths.dedup();
        if self.consume_fuel(paths.iter().map(ShellValue::estimate_size).sum()) {
            paths
        } else {
            vec![ShellValue::ANY_WORD]
        }
    }

    pub fn record_invocation(
        &mut self,
        words: &[ShellValue],
        subcommand: Option<usize>,
        required_rule: RequiredRule,
    ) {
        let required_rule = match required_rule {
            RequiredRule::AnyRule | RequiredRule::ExactRule if self.is_inside_runner => {
                RequiredRule::NotRequired
            }
            required_rule => required_rule,
        };
        let assignments = self.assignments.clone();
        let size = words.iter().chain(assignments.values()).map(ShellValue::estimate_size).sum();
        let invocation =
            Invocation { words: words.to_vec(), subcommand, required_rule, assignments };
        self.record_effect(ShellEffect::Run(invocation), size);
    }

    pub fn record_file_access(&mut self, path: &ShellValue, access: &FileAccess) {
        let size = match access {
            FileAccess::Write(text) | FileAccess::Append(text) => text.len(),
            FileAccess::CopyFrom(source) => source.estimate_size(),
            _ => 0,
        };
        if let Some(device) = path.as_text().and_then(|path| path.strip_prefix("/dev/")) {
            let is_descriptor = device.strip_prefix("fd/").is_some_and(|n| n.parse::<u8>().is_ok());
            if (is_descriptor || STREAM_DEVICES.contains(&device))
                && !matches!(access, FileAccess::Unlink | FileAccess::Remove)
            {
                return;
            }
        }
        for absolute in self.resolve_absolute_paths(path) {
            match (absolute, access) {
                // The working directory is unknown, so fall back to the command's initial
                // directory.
                (ShellValue::Unknown { .. }, FileAccess::Mention | FileAccess::Execute) => {
                    if let path @ ShellValue::Text(_) = path.resolve_against(
                        &ShellState::new(&self.environment).get_working_directory(),
                    ) {
                        self.record_effect(ShellEffect::File { path, access: access.clone() }, 0);
                    }
                }
                (ShellValue::Unknown { .. }, _) => {
                    let verb = if *access == FileAccess::Read { "read" } else { "change" };
                    let excerpt = path.format_excerpt();
                    self.record_error(AnalysisError::from_dynamic_value(match path {
                        ShellValue::Unknown { .. } => {
                            format!("the path `{excerpt}` of a file to {verb}")
                        }
                        _ => format!("the working directory in which to {verb} `{excerpt}`"),
                    }));
                }
                (path, access) => {
                    self.record_effect(ShellEffect::File { path, access: access.clone() }, size);
                }
            }
        }
    }

    pub fn record_error(&mut self, error: AnalysisError) -> Stream {
        self.unlocated_errors.push(self.effects.len());
        self.record_effect(ShellEffect::Unknown(error), 0);
        Stream::Unknown
    }

    fn record_effect(&mut self, effect: ShellEffect, size: usize) {
        if self.consume_fuel(FUEL_PER_STEP + size) {
            self.effects.push(effect);
        }
    }

    fn snapshot_state(&mut self) -> ShellState {
        if !self.consume_fuel(self.state.estimate_size()) {
            // Fuel is exhausted, so the result is already an error. Reset the state to make further
            // clones cheap.
            self.state = ShellState::new(&self.environment);
        }
        self.state.clone()
    }

    /// Subtracts `amount` from the remaining fuel. Returns `false` if the fuel is exhausted.
    pub fn consume_fuel(&mut self, amount: usize) -> bool {
        self.fuel = self.fuel.and_then(|remaining| remaining.checked_sub(amount));
        self.fuel.is_some()
    }

    /// Calls `analyze` one level deeper. All recursion uses this function, which bounds both stack
    /// depth and running time.
    fn analyze_nested(&mut self, analyze: impl FnOnce(&mut Self) -> Stream) -> Stream {
        if self.depth == MAX_DEPTH {
            self.has_exceeded_depth |= self.fuel.is_some();
            self.fuel = None;
        }
        if !self.consume_fuel(FUEL_PER_STEP) {
            return Stream::Unknown;
        }
        self.depth += 1;
        let output = analyze(self);
        self.depth -= 1;
        if self.consume_fuel(output.estimate_size()) { output } else { Stream::Unknown }
    }
}
