//! Analysis of a simple command: its assignments, words and redirections.

use super::Analyzer;
use crate::shell::syntax::{Redirect, RedirectKind, Word, format_command_excerpt};
use crate::shell::value::Stream;
use crate::shell::{
    AnalysisError, FileAccess, RedirectionOperator, RequiredRule, ShellEffect, ShellValue, programs,
};

/// Builtins whose `name=value` arguments are not subject to field splitting.
const DECLARATION_BUILTINS: [&str; 5] = ["export", "local", "readonly", "declare", "typeset"];

impl Analyzer<'_> {
    /// Analyses a simple command, and sets it as the location of the errors that it causes.
    pub(super) fn analyze_simple_command(
        &mut self,
        words: &[Word],
        redirects: &[Redirect],
        input: &Stream,
    ) -> Stream {
        let outer_error_count = self.unlocated_errors.len();
        let output = self.expand_and_analyze_command(words, redirects, input);
        if self.unlocated_errors.len() > outer_error_count {
            self.locate_errors(outer_error_count, words, redirects);
        }
        output
    }

    /// Attributes the entries of `unlocated_errors` from `start_index` onwards to this command.
    fn locate_errors(&mut self, start_index: usize, words: &[Word], redirects: &[Redirect]) {
        let location = format!("in `{}`", format_command_excerpt(words, redirects));
        for index in self.unlocated_errors.drain(start_index..) {
            if let Some(ShellEffect::Unknown(error)) = self.effects.get_mut(index) {
                error.set_location(&location);
            }
        }
    }

    fn expand_and_analyze_command(
        &mut self,
        words: &[Word],
        redirects: &[Redirect],
        input: &Stream,
    ) -> Stream {
        let assignments = words.iter().take_while(|word| word.is_assignment()).count();
        let (assignments, words) = words.split_at(assignments);
        let is_declaration = words
            .first()
            .and_then(Word::as_unquoted)
            .is_some_and(|w| DECLARATION_BUILTINS.contains(&w));
        let is_test =
            assignments.is_empty() && words.first().and_then(Word::as_unquoted) == Some("[[");
        let mut command = Vec::new();
        for word in words {
            match is_declaration && word.is_assignment() {
                true => {
                    command.extend(
                        self.expand_braces(word)
                            .iter()
                            .map(|w| self.expand_word_without_splitting(w)),
                    );
                }
                // The operands of `[[ ]]` are not split, so each one is a complete arithmetic
                // expression.
                false if is_test => command.push(self.expand_word_without_splitting(word)),
                false => command.extend(self.expand_words(std::slice::from_ref(word))),
            }
        }

        if command.is_empty() {
            // Without a command, the assignments persist and apply to the redirections.
            let mut words = self.apply_assignments(assignments, &[]);
            if !words.is_empty() {
                words.insert(0, "".into());
                self.record_invocation(&words, None, RequiredRule::NotRequired);
            }
            return self.analyze_with_redirects(redirects, input, |analyzer, _| {
                // Record an empty invocation, so that a rule such as `* > file` matches `> file`.
                if !redirects.is_empty() {
                    analyzer.record_invocation(&["".into()], None, RequiredRule::NotRequired);
                }
                Stream::Unknown
            });
        }
        self.analyze_with_redirects(redirects, input, |analyzer, input| {
            let outer_assignments = (!assignments.is_empty()).then(|| analyzer.assignments.clone());
            if !assignments.is_empty() {
                // Whether the assignments persist after the command depends on the command and on
                // the shell.
                analyzer.analyze_conditionally(|analyzer| {
                    analyzer.apply_assignments(assignments, &command);
                    Stream::Unknown
                });
            }
            let output = match command[0]
                .as_text()
                .and_then(|name| analyzer.state.functions.get(name))
                .cloned()
            {
                Some(function) => {
                    analyzer.record_invocation(&command, None, RequiredRule::NotRequired);
                    analyzer.analyze_function_call(&function, &command, input)
                }
                None => analyzer.analyze_invocation(&command, input),
            };
            if let Some(outer_assignments) = outer_assignments {
                analyzer.assignments = outer_assignments;
            }
            output
        })
    }

    /// Applies `assignments`, and returns them as expanded `name=value` words.
    fn apply_assignments(
        &mut self,
        assignments: &[Word],
        command: &[ShellValue],
    ) -> Vec<ShellValue> {
        let mut expanded_words = Vec::new();
        for word in assignments {
            let expanded = self.expand_word_without_splitting(word);
            if let Some((name, value)) = expanded.split_assignment() {
                self.assign_command_variable(name, value, command);
            }
            expanded_words.push(expanded);
        }
        expanded_words
    }

    /// Analyses `words` as a builtin or an external program, bypassing function lookup.
    pub fn analyze_invocation(&mut self, words: &[ShellValue], input: &Stream) -> Stream {
        self.analyze_nested(|analyzer| {
            analyzer
                .analyze_builtin(words, input)
                .unwrap_or_else(|| programs::analyze_program(analyzer, words, input))
        })
    }

    pub(super) fn analyze_with_redirects(
        &mut self,
        redirects: &[Redirect],
        input: &Stream,
        command: impl FnOnce(&mut Self, &Stream) -> Stream,
    ) -> Stream {
        let mut new_input = None;
        let mut outputs = Vec::new();
        let mut redirections = Vec::new();
        for redirect in redirects {
            let mut targets = Vec::new();
            let redirected_input = self.analyze_redirect(redirect, &mut outputs, &mut targets);
            let operator = match (redirect.kind, redirect.descriptor) {
                (RedirectKind::HereDocument, _) => RedirectionOperator::HereDocument,
                (RedirectKind::Read, _) | (RedirectKind::Duplicate, 0) => {
                    RedirectionOperator::Input
                }
                _ => RedirectionOperator::Output,
            };
            redirections.push((operator, targets));
            if redirect.descriptor == 0 {
                new_input = Some(redirected_input);
            }
        }
        let start_index = self.effects.len();
        let output = command(self, new_input.as_ref().unwrap_or(input));
        for (operator, targets) in redirections {
            self.record_redirection(operator, start_index, targets);
        }

        for (redirect, path) in outputs {
            let access = match (&output, redirect.descriptor, redirect.kind) {
                (Stream::Text(text), 1, RedirectKind::Append) => FileAccess::Append(text.clone()),
                (Stream::Text(text), 1, _) => FileAccess::Write(text.clone()),
                _ => FileAccess::Change,
            };
            self.record_file_access(&path, &access);
        }
        let is_stdout_redirected = redirects.iter().any(|redirect| redirect.descriptor == 1);
        if is_stdout_redirected { Stream::Unknown } else { output }
    }

    /// Analyses `redirect` and returns the stream that its file descriptor would read. Appends
    /// write targets to `outputs`, and the spellings of every target to `targets`.
    fn analyze_redirect<'r>(
        &mut self,
        redirect: &'r Redirect,
        outputs: &mut Vec<(&'r Redirect, ShellValue)>,
        targets: &mut Vec<ShellValue>,
    ) -> Stream {
        if redirect.kind == RedirectKind::HereDocument {
            return match self.expand_word_without_splitting(&redirect.target) {
                ShellValue::Text(text) => Stream::Text(text),
                _ => Stream::Unknown,
            };
        }
        let mut redirected_input = Stream::Unknown;
        for target in self.expand_words(std::slice::from_ref(&redirect.target)) {
            if ["/dev/tcp/", "/dev/udp/"]
                .iter()
                .any(|socket| target.get_known_prefix().starts_with(socket))
            {
                self.record_error(AnalysisError::new(
                    format!("the redirection target `{target}` is a network socket"),
                    "remove the redirection",
                ));
            }
            targets.extend(self.list_path_spellings(&target));
            match redirect.kind {
                RedirectKind::Duplicate if target.is_number() => {}
                RedirectKind::Read => {
                    self.record_file_access(&target, &FileAccess::Read);
                    redirected_input = Stream::File(target);
                }
                // Resolve the path now, since the command may change the working directory.
                _ => {
                    outputs.extend(
                        self.resolve_absolute_paths(&target)
                            .into_iter()
                            .map(|path| (redirect, path)),
                    );
                }
            }
        }
        redirected_input
    }
}
