//! Word expansion: converts parsed words to the argument values that a program receives.

use super::Analyzer;
use crate::shell::syntax::{Expansion, Word, WordPart, is_identifier, is_identifier_char};
use crate::shell::value::Stream;
use crate::shell::{AnalysisError, ShellValue, wildcard};

impl Analyzer<'_> {
    /// Expands a command's `words`, each of which may produce any number of arguments.
    pub(super) fn expand_words(&mut self, words: &[Word]) -> Vec<ShellValue> {
        let mut fields = FieldBuilder::default();
        for word in words {
            for word in self.expand_braces(word) {
                self.expand_word_parts(&mut fields, &word, SplitMode::Words);
                fields.finish_field();
            }
        }
        fields.completed
    }

    /// Expands `word` without field splitting or pathname expansion.
    pub(super) fn expand_word_without_splitting(&mut self, word: &Word) -> ShellValue {
        let mut fields = FieldBuilder::default();
        self.expand_word_parts(&mut fields, word, SplitMode::None);
        fields.finish_field();
        match fields.completed.len() {
            0 => "".into(),
            1 => fields.completed.remove(0),
            _ => ShellValue::Unknown {
                prefix: fields.completed[0].get_known_prefix().to_owned(),
                may_split: false,
            },
        }
    }

    fn expand_word_parts(&mut self, fields: &mut FieldBuilder, word: &Word, split_mode: SplitMode) {
        for (part_index, part) in word.0.iter().enumerate() {
            match part {
                WordPart::Quoted(text) if self.consume_fuel(text.len()) => {
                    fields.push_literal(text)
                }
                WordPart::Unquoted(text) if self.consume_fuel(text.len()) => {
                    let rest =
                        if part_index == 0 { self.expand_tilde(fields, word, text) } else { text };
                    fields.push_value(rest.into(), split_mode);
                }
                WordPart::Expansion { expansion, quoted } => {
                    let split_mode = if *quoted { SplitMode::None } else { split_mode };
                    for (index, value) in self.evaluate_expansion(expansion).into_iter().enumerate()
                    {
                        if index > 0 {
                            fields.finish_field();
                        }
                        let has_fuel = self.consume_fuel(value.estimate_size());
                        fields.push_value(
                            if has_fuel { value } else { ShellValue::ANY_WORD },
                            split_mode,
                        );
                    }
                }
                WordPart::Quoted(_) | WordPart::Unquoted(_) => {
                    fields.push_value(ShellValue::ANY_WORD, split_mode)
                }
            }
        }
    }

    /// Expands a `~` at the start of `text`, or at the start of its value if `word` is an
    /// assignment. Returns the remaining text.
    fn expand_tilde<'t>(&self, fields: &mut FieldBuilder, word: &Word, text: &'t str) -> &'t str {
        let start = text.find('=').filter(|_| word.is_assignment()).map_or(0, |equals| equals + 1);
        let Some(tilde) = text[start..].strip_prefix('~') else { return text };
        let (user, rest) = tilde.split_at(tilde.find('/').unwrap_or(tilde.len()));
        let home =
            if user.is_empty() { self.state.get_variable("HOME") } else { ShellValue::ANY_WORD };
        fields.push_literal(&text[..start]);
        fields.push_value(home, SplitMode::None);
        rest
    }

    fn evaluate_expansion(&mut self, expansion: &Expansion) -> Vec<ShellValue> {
        vec![match expansion {
            Expansion::Variable(name) if name == "@" => {
                return self.state.arguments.clone().unwrap_or_else(|| vec![ShellValue::ANY_WORDS]);
            }
            Expansion::Variable(name) => self.state.get_variable(name),
            Expansion::Fallback { name, fallback } => {
                self.expand_word_without_splitting(fallback);
                let value = self.state.get_variable(name);
                if value.get_known_prefix().is_empty() { ShellValue::ANY_WORD } else { value }
            }
            Expansion::Trim { name, suffix } => {
                let value = self.state.get_variable(name);
                value.remove_suffix(&self.expand_word_without_splitting(suffix))
            }
            Expansion::Assign { name, value } => {
                let value = self.expand_word_without_splitting(value);
                self.assign_variable(name, value);
                ShellValue::ANY_WORD
            }
            Expansion::Opaque(words) => {
                words.iter().for_each(|word| _ = self.expand_word_without_splitting(word));
                // Even in quotes, `${array[@]}` expands to several words.
                ShellValue::ANY_WORDS
            }
            Expansion::Arithmetic(expression) => {
                let expression = self.expand_word_without_splitting(expression);
                self.analyze_arithmetic(&expression);
                ShellValue::new_unknown_number()
            }
            Expansion::Process(node) => {
                self.analyze_in_subshell(|analyzer| analyzer.analyze_node(node, &Stream::Unknown));
                "/dev/fd/63".into()
            }
            Expansion::Command(node) => {
                match self
                    .analyze_in_subshell(|analyzer| analyzer.analyze_node(node, &Stream::Unknown))
                {
                    Stream::Text(text) => {
                        ShellValue::Text(text.trim_end_matches('\n').replace('\0', ""))
                    }
                    Stream::Lines(lines) => return lines,
                    Stream::File(_) | Stream::Unknown => ShellValue::ANY_WORD,
                }
            }
        }]
    }

    /// Analyses the arithmetic `expression`. The shell evaluates the values of its variables
    /// recursively, and an array subscript in them can run commands.
    pub(super) fn analyze_arithmetic(&mut self, expression: &ShellValue) {
        let text = expression
            .to_sample_text()
            .filter(|text| !text.contains(['$', '`']) && !expression.is_glob());
        let Some(text) = text else {
            self.record_error(AnalysisError::from_dynamic_value(format!(
                "an operand of the arithmetic expression `{}`",
                expression.format_excerpt()
            )));
            return;
        };
        let has_assignment = ["=", "++", "--"].iter().any(|operator| text.contains(operator));
        for name in text.split(|c| !is_identifier_char(c)).filter(|word| is_identifier(word)) {
            if name == "_" || self.state.variables.get(name).is_some_and(|value| !value.is_number())
            {
                self.record_error(AnalysisError::from_dynamic_value(format!(
                    "whether `${name}` is a number"
                )));
            } else if has_assignment {
                self.assign_variable(name, ShellValue::new_unknown_number());
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SplitMode {
    /// Apply field splitting and pathname expansion.
    Words,
    None,
}

/// Accumulates the fields that word expansion produces.
#[derive(Default)]
struct FieldBuilder {
    completed: Vec<ShellValue>,
    /// The field being built. Literal text is stored as an escaped pattern until the field is
    /// complete.
    current: Option<ShellValue>,
}

impl FieldBuilder {
    fn push_value(&mut self, value: ShellValue, split_mode: SplitMode) {
        match (value, split_mode) {
            (ShellValue::Text(text), SplitMode::None) => self.push_literal(&text),
            (ShellValue::Text(text), SplitMode::Words) => {
                for (index, word) in text.split([' ', '\t', '\n']).enumerate() {
                    if index > 0 {
                        self.finish_field();
                    }
                    if !word.is_empty() {
                        self.append_to_field(ShellValue::Pattern(word.replace('\\', "\\\\")));
                    }
                }
            }
            (ShellValue::Pattern(pattern), SplitMode::Words)
                if pattern.contains([' ', '\t', '\n', '\\']) =>
            {
                self.append_to_field(ShellValue::ANY_WORDS);
            }
            (ShellValue::Unknown { .. }, SplitMode::Words) => {
                self.append_to_field(ShellValue::ANY_WORDS)
            }
            (value, _) => self.append_to_field(value),
        }
    }

    fn push_literal(&mut self, text: &str) {
        self.append_to_field(ShellValue::Pattern(wildcard::escape_pattern(text)));
    }

    fn append_to_field(&mut self, next: ShellValue) {
        self.current = Some(match (self.current.take(), next) {
            (None, next) => next,
            (Some(ShellValue::Pattern(head)), next) if head.is_empty() => next,
            (Some(ShellValue::Pattern(head)), ShellValue::Pattern(tail)) => {
                ShellValue::Pattern(head + &tail)
            }
            (
                Some(ShellValue::Unknown { prefix: literal_prefix, may_split: is_splittable }),
                next,
            ) => ShellValue::Unknown {
                prefix: literal_prefix,
                may_split: is_splittable || next.may_split(),
            },
            (Some(head), next) => ShellValue::Unknown {
                prefix: head.get_known_prefix().to_owned(),
                may_split: next.may_split(),
            },
        });
    }

    fn finish_field(&mut self) {
        self.completed.extend(self.current.take().map(|value| match value {
            ShellValue::Pattern(text) if !wildcard::has_wildcard(&text) => {
                ShellValue::Text(wildcard::unescape_pattern(&text))
            }
            value => value,
        }));
    }
}
