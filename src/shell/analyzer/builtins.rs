//! Builtins that only change shell state, and therefore need no allow rule.

use std::path::Path;

use super::Analyzer;
use super::state::ShellFunction;
use crate::shell::programs::ParsedArguments;
use crate::shell::value::Stream;
use crate::shell::{AnalysisError, RequiredRule, ShellValue, normalize_path_lexically};

const NUMERIC_COMPARISON_OPERATORS: [&str; 6] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];

impl Analyzer<'_> {
    /// Analyses `words` as a builtin. Returns `None` if it is not one of the builtins handled here.
    pub(super) fn analyze_builtin(
        &mut self,
        words: &[ShellValue],
        input: &Stream,
    ) -> Option<Stream> {
        let name = words[0].as_text()?;
        let args = &words[1..];
        match name {
            ":" | "true" | "false" | "exit" | "wait" => {}
            "break" | "continue" | "return" => self.record_jump(),
            "test" | "[" | "[[" => self.analyze_test(args, name == "[["),
            "cd" | "pushd" | "popd" => self.analyze_cd(name, args),
            "export" | "local" | "readonly" | "declare" | "typeset" if !args.is_empty() => {
                self.analyze_declaration(name, args);
            }
            "unset" => self.analyze_unset(args),
            "read" => self.analyze_read(args, input),
            "printf"
                if args.first().is_some_and(|first| first.get_known_prefix().starts_with("-v")) =>
            {
                let args = ParsedArguments::parse_leading_options(args, "-v");
                args.iter_option_values("-v")
                    .for_each(|name| self.assign_dynamic_variable(name, ShellValue::ANY_WORD));
            }
            "set" if !args.is_empty() => self.analyze_set(args),
            "shift" => self.state.arguments = None,
            "eval" => self.analyze_eval(args, input),
            "trap" => self.register_trap(args),
            _ => return None,
        }
        self.record_invocation(words, None, RequiredRule::NotRequired);
        Some(Stream::Unknown)
    }

    fn analyze_test(&mut self, args: &[ShellValue], evaluates_arithmetic: bool) {
        for pair in args.windows(2) {
            let is_comparison = |word: &ShellValue| {
                evaluates_arithmetic
                    && NUMERIC_COMPARISON_OPERATORS.iter().any(|op| word.equals_text(op))
            };
            if pair[0].equals_text("-v") || is_comparison(&pair[0]) {
                self.analyze_arithmetic(&pair[1]);
            } else if is_comparison(&pair[1]) {
                self.analyze_arithmetic(&pair[0]);
            }
        }
    }

    fn analyze_cd(&mut self, builtin: &str, args: &[ShellValue]) {
        let args = ParsedArguments::parse_leading_options(args, "");
        let home = self.state.get_variable("HOME");
        let target = args.operands.first().or((builtin == "cd").then_some(&home));
        let previous_directories = self.state.working_directories.clone();
        match target.filter(|target| {
            !target.equals_text("-") && !target.get_known_prefix().starts_with('+')
        }) {
            Some(target) if builtin != "popd" && !args.has_option("-n") => {
                self.change_directory(target);
                let mut always_succeeds = true;
                for directory in &mut self.state.working_directories {
                    if let (ShellValue::Text(path), false) =
                        (&mut *directory, args.has_option("-P"))
                    {
                        // Without `-P`, `cd` resolves `..` lexically, even after a symlink.
                        *path = normalize_path_lexically(Path::new(path))
                            .to_string_lossy()
                            .into_owned();
                    }
                    always_succeeds &= directory.as_text().is_some_and(|directory_path| {
                        (self.environment.is_directory)(Path::new(directory_path))
                    });
                }
                if !always_succeeds {
                    self.state.fallback_directories.clone_from(&previous_directories);
                }
            }
            _ if self.directory_history.is_empty() => {
                self.state.working_directories = vec![ShellValue::ANY_WORD]
            }
            _ => {
                self.consume_fuel(
                    self.directory_history.iter().map(ShellValue::estimate_size).sum(),
                );
                self.state.add_working_directories(&self.directory_history);
            }
        }
        self.state.variables.remove("PWD");
        self.consume_fuel(self.directory_history.len());
        self.directory_history.retain(|directory| !previous_directories.contains(directory));
        self.directory_history.extend(previous_directories);
    }

    fn analyze_declaration(&mut self, builtin: &str, args: &[ShellValue]) {
        let args = ParsedArguments::parse_leading_options(args, "");
        // These attributes change the semantics of later assignments.
        if builtin != "export"
            && let Some(attribute) =
                ["-n", "-i", "-l", "-u", "-c"].into_iter().find(|option| args.has_option(option))
        {
            self.record_error(AnalysisError::new(
                format!("the variable attribute `{builtin} {attribute}` cannot be checked"),
                "use variables without attributes",
            ));
        }
        for operand in &args.operands {
            match (operand.split_assignment(), operand) {
                (Some((_, value)), _) if args.has_option("-a -A") && value.as_text().is_some() => {
                    self.record_error(AnalysisError::new(
                        format!(
                            "the quoted array `{}` cannot be checked",
                            operand.format_excerpt()
                        ),
                        "remove the quotes",
                    ));
                }
                (Some((name, value)), _) => self.assign_variable(name, value),
                (None, ShellValue::Text(_)) if builtin == "export" => {}
                _ => self.assign_dynamic_variable(operand, ShellValue::ANY_WORD),
            }
        }
    }

    fn analyze_unset(&mut self, args: &[ShellValue]) {
        let args = ParsedArguments::parse_leading_options(args, "");
        for name in &args.operands {
            if let Some(function) =
                name.as_text().and_then(|name| self.state.functions.get_mut(name))
            {
                *function = ShellFunction::Uncertain;
            }
            self.assign_dynamic_variable(
                name,
                if args.has_option("-f") { ShellValue::ANY_WORD } else { "".into() },
            );
        }
    }

    fn analyze_read(&mut self, args: &[ShellValue], input: &Stream) {
        let args = ParsedArguments::parse_leading_options(args, "-a -d -i -n -N -p -t -u");
        let reads_whole_lines = args.operands.len() == 1 && !args.has_option("-a -n -N -u");
        let line = match input {
            Stream::Lines(lines) if reads_whole_lines && lines.len() == 1 => lines[0].clone(),
            _ => ShellValue::ANY_WORD,
        };
        let default = args.operands.is_empty().then(|| ShellValue::from("REPLY"));
        for name in args.operands.iter().chain(args.iter_option_values("-a")).chain(&default) {
            self.assign_dynamic_variable(name, line.clone());
        }
    }

    fn assign_dynamic_variable(&mut self, name: &ShellValue, value: ShellValue) {
        match name.as_text() {
            Some(name) => self.assign_variable(name, value),
            None => {
                _ = self.record_error(AnalysisError::from_dynamic_argument(
                    "the assigned variable name",
                    name,
                ))
            }
        }
    }

    fn analyze_set(&mut self, args: &[ShellValue]) {
        let options = ParsedArguments::parse_leading_options(args, "-o");
        if options.has_option("-k")
            || options.iter_option_values("-o").any(|name| name.equals_text("keyword"))
        {
            self.record_error(AnalysisError::new(
                "`set -k` changes how commands are parsed",
                "remove the option",
            ));
        }
        if !options.operands.is_empty() || args.iter().any(|arg| arg.equals_text("--")) {
            self.state.arguments = None;
        }
    }

    fn analyze_eval(&mut self, args: &[ShellValue], input: &Stream) {
        let args = args.trim_prefix(&["--".into()]);
        match args.iter().map(ShellValue::as_text).collect::<Option<Vec<_>>>() {
            Some(words) => self.analyze_source(&words.join(" "), input),
            None => {
                let words: Vec<_> = args.iter().map(ShellValue::to_string).collect();
                self.record_error(AnalysisError::from_dynamic_argument(
                    "the `eval` script",
                    &ShellValue::Text(words.join(" ")),
                ))
            }
        };
    }
}
