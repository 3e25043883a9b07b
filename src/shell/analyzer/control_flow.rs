//! Analysis of control flow: lists, pipelines, branches, loops and functions.

use std::rc::Rc;

use super::Analyzer;
use super::state::{ShellFunction, ShellState};
use crate::shell::syntax::{AndOrOperator, SyntaxNode, Word};
use crate::shell::value::Stream;
use crate::shell::{AnalysisError, ControlOperator, ShellValue};

impl Analyzer<'_> {
    /// Analyses `node` with `input` as its stdin, and returns its stdout.
    pub(super) fn analyze_node(&mut self, node: &SyntaxNode, input: &Stream) -> Stream {
        self.state.merge_fallback_directories();
        self.analyze_nested(|analyzer| {
            let output = analyzer.dispatch_node(node, input);
            analyzer.analyze_trap_handlers();
            output
        })
    }

    fn dispatch_node(&mut self, node: &SyntaxNode, input: &Stream) -> Stream {
        match node {
            SyntaxNode::Simple { words, redirects } => {
                self.analyze_simple_command(words, redirects, input)
            }
            SyntaxNode::Redirected(body, redirects) => {
                self.analyze_with_redirects(redirects, input, |analyzer, input| {
                    analyzer.analyze_node(body, input)
                })
            }
            SyntaxNode::Subshell(body) => {
                self.analyze_in_subshell(|analyzer| analyzer.analyze_node(body, input))
            }
            SyntaxNode::Background(body) => self.analyze_background_command(body, input),
            SyntaxNode::Sequence(steps) => self.analyze_sequence(steps, &input.to_shared_input()),
            SyntaxNode::Pipeline(stages) => self.analyze_pipeline(stages, input),
            SyntaxNode::AndOrList(first, rest) => {
                self.analyze_and_or_list(first, rest, &input.to_shared_input())
            }
            SyntaxNode::Optional(body) => {
                self.analyze_conditionally(|analyzer| analyzer.analyze_node(body, input))
            }
            SyntaxNode::Loop(body) => {
                self.analyze_loop(|analyzer| analyzer.analyze_node(body, &input.to_shared_input()))
            }
            SyntaxNode::For { name, values, body } => {
                self.analyze_for_loop(name, values, body, &input.to_shared_input())
            }
            SyntaxNode::Function { name, body } => self.define_function(name, body),
            SyntaxNode::Words(words) => {
                words.iter().for_each(|word| _ = self.expand_word_without_splitting(word));
                Stream::Text(String::new())
            }
        }
    }

    fn analyze_sequence(&mut self, steps: &[SyntaxNode], input: &Stream) -> Stream {
        let empty_output = Stream::Text(String::new());
        let start_index = self.effects.len();
        let output = steps.iter().fold(empty_output, |accumulated, step| {
            accumulated.concat(self.analyze_operand(
                ControlOperator::Sequence,
                start_index,
                |analyzer| analyzer.analyze_node(step, input),
            ))
        });
        self.state.merge_fallback_directories();
        output
    }

    fn analyze_pipeline(&mut self, stages: &[SyntaxNode], input: &Stream) -> Stream {
        let start_index = self.effects.len();
        let stage = |input, stage| {
            self.analyze_operand(ControlOperator::Pipe, start_index, |analyzer| {
                analyzer.analyze_in_subshell(|analyzer| analyzer.analyze_node(stage, &input))
            })
        };
        stages.iter().fold(input.clone(), stage)
    }

    /// Analyses an `&&`/`||` list. Tracks the success and failure states separately, so that a
    /// command after `cd sub &&` is known to run in `sub`.
    fn analyze_and_or_list(
        &mut self,
        first: &SyntaxNode,
        rest: &[(AndOrOperator, SyntaxNode)],
        input: &Stream,
    ) -> Stream {
        let start_index = self.effects.len();
        let (mut success_state, mut failure_state) = self.analyze_exit_states(first, input);
        for (operator, node) in rest {
            let analyze_right = |analyzer: &mut Self| analyzer.analyze_exit_states(node, input);
            match operator {
                AndOrOperator::And => {
                    self.state = success_state;
                    let (next_success, next_failure) =
                        self.analyze_operand(ControlOperator::And, start_index, analyze_right);
                    success_state = next_success;
                    self.merge_state(&mut failure_state, &next_failure);
                }
                AndOrOperator::Or => {
                    self.state = failure_state;
                    let (next_success, next_failure) =
                        self.analyze_operand(ControlOperator::Or, start_index, analyze_right);
                    failure_state = next_failure;
                    self.merge_state(&mut success_state, &next_success);
                }
            }
        }
        success_state.merge(&failure_state);
        self.state = success_state;
        Stream::Unknown
    }

    /// Analyses `node` and returns the states after it succeeds and after it fails.
    fn analyze_exit_states(
        &mut self,
        node: &SyntaxNode,
        input: &Stream,
    ) -> (ShellState, ShellState) {
        self.analyze_node(node, input);
        let mut success_state = self.snapshot_state();
        let mut failure_state = self.snapshot_state();
        success_state.fallback_directories.clear();
        failure_state.merge_fallback_directories();
        (success_state, failure_state)
    }

    fn merge_state(&mut self, state: &mut ShellState, other: &ShellState) {
        if self.consume_fuel(state.estimate_size()) {
            state.merge(other);
        }
    }

    pub(super) fn analyze_conditionally(
        &mut self,
        analyze: impl FnOnce(&mut Self) -> Stream,
    ) -> Stream {
        let initial_state = self.snapshot_state();
        analyze(self);
        self.state.merge(&initial_state);
        Stream::Unknown
    }

    /// Analyses `iteration` repeatedly until the state reaches a fixed point.
    fn analyze_loop(&mut self, iteration: impl Fn(&mut Self) -> Stream) -> Stream {
        loop {
            let previous_state = self.snapshot_state();
            self.analyze_jump_scope(&iteration);
            self.state.merge(&previous_state);
            if self.state == previous_state || self.fuel.is_none() {
                return Stream::Unknown;
            }
        }
    }

    fn analyze_for_loop(
        &mut self,
        name: &str,
        values: &[Word],
        body: &SyntaxNode,
        input: &Stream,
    ) -> Stream {
        for value in self.expand_words(values) {
            let iteration = |analyzer: &mut Self| {
                let element = if value.may_split() { ShellValue::ANY_WORD } else { value.clone() };
                analyzer.assign_variable(name, element);
                analyzer.analyze_node(body, input)
            };
            match value {
                ShellValue::Text(_) => {
                    self.analyze_conditionally(|analyzer| analyzer.analyze_jump_scope(iteration))
                }
                _ => self.analyze_loop(iteration),
            };
        }
        Stream::Unknown
    }

    fn define_function(&mut self, name: &str, body: &Rc<SyntaxNode>) -> Stream {
        self.state.functions.insert(name.to_owned(), ShellFunction::Defined(Rc::clone(body)));
        self.uncalled_functions.push(Rc::clone(body));
        Stream::Text(String::new())
    }

    pub(super) fn analyze_function_call(
        &mut self,
        function: &ShellFunction,
        words: &[ShellValue],
        input: &Stream,
    ) -> Stream {
        let ShellFunction::Defined(body) = function else {
            return self.record_error(AnalysisError::from_dynamic_value(format!(
                "whether `{}` is a function",
                words[0]
            )));
        };
        self.consume_fuel(self.uncalled_functions.len());
        self.uncalled_functions.retain(|other| !Rc::ptr_eq(other, body));
        let caller_arguments = self.state.arguments.replace(words[1..].to_vec());
        // Analyse the body conditionally, because assignments to `local` variables are reverted on
        // return.
        self.analyze_conditionally(|analyzer| {
            analyzer.analyze_jump_scope(|analyzer| analyzer.analyze_node(body, input))
        });
        self.state.arguments = caller_arguments;
        Stream::Unknown
    }

    /// Records the state at a `break`, `continue` or `return`.
    pub(super) fn record_jump(&mut self) {
        let mut current_state = self.snapshot_state();
        if let Some(previous_jump_state) = self.jump_state.take() {
            self.merge_state(&mut current_state, &previous_jump_state);
        }
        self.jump_state = Some(current_state);
    }

    fn analyze_jump_scope(&mut self, analyze: impl FnOnce(&mut Self) -> Stream) -> Stream {
        let outer_jump_state = self.jump_state.take();
        analyze(self);
        if let Some(jump_state) = self
            .jump_state
            .take()
            .filter(|jump_state| self.consume_fuel(jump_state.estimate_size()))
        {
            self.state.merge(&jump_state);
            // Propagate the jump, because `break 2` and `return` also exit the enclosing loop.
            self.jump_state = outer_jump_state;
            self.record_jump();
        } else {
            self.jump_state = outer_jump_state;
        }
        Stream::Unknown
    }
}
