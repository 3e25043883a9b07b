//! Command patterns of `Bash(…)` rules.
//!
//! Every rule is matched against the command text. Deny and ask rules are also matched against the
//! parsed options and operands, so that `rm -rf` matches `rm -f x -R`.

mod compound;

use std::borrow::Cow;

use crate::shell::wildcard::{self, is_listed};
use crate::shell::{Invocation, ShellEffect, ShellValue};
use compound::CompoundPattern;

/// Placeholder for a space inside a word, to distinguish it from a word separator.
const INNER_SPACE: char = '\u{1}';
/// Placeholder for statically unknown text, which only `*` matches.
const UNKNOWN_TEXT: char = '\0';

/// Pairs of a space-separated program list and a group of equivalent options.
const OPTION_ALIASES: [(&str, &[&str]); 5] = [
    ("rm cp", &["-r", "-R", "--recursive"]),
    ("chmod chown chgrp", &["-R", "--recursive"]),
    ("rm cp mv git npm", &["-f", "--force"]),
    ("npm pnpm yarn", &["-g", "--global"]),
    ("sed", &["-i", "--in-place"]),
];

/// Groups of equivalent npm subcommands. npm also accepts a prefix of any other subcommand.
const NPM_ALIASES: [&str; 8] = [
    "install add i in ins inst insta instal isnt isnta isntal isntall",
    "uninstall unlink remove rm r un",
    "update upgrade up udpate",
    "ci clean-install install-clean ic",
    "run run-script rum urn",
    "exec exe x",
    "test tst t",
    "config c",
];

/// Short options of `git commit` whose value is either the rest of the word or the next word.
const COMMIT_VALUE_OPTIONS: [char; 5] = ['m', 'F', 'C', 'c', 't'];
/// Short options of `git commit` whose value can only be the rest of the word.
const COMMIT_ATTACHED_VALUE_OPTIONS: [char; 2] = ['u', 'S'];

#[derive(Debug)]
pub struct CommandPattern {
    /// A [`wildcard`] pattern, with quotes and the trailing ` *` or `:*` removed.
    text: String,
    /// Whether the pattern ended in ` *` or `:*`, and therefore accepts further arguments.
    is_prefix: bool,
    /// The segments of a pattern that contains an unquoted operator, and therefore cannot match a
    /// single invocation.
    compound: Option<CompoundPattern>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MatchCertainty {
    No,
    /// The match depends on a statically unknown word.
    Maybe,
    Yes,
}

/// An invocation with its text precomputed for matching against many patterns.
pub struct CommandText<'a> {
    invocation: &'a Invocation,
    original: String,
    /// The command without the program's directory and the options before its subcommand.
    normalized: String,
}

impl<'a> CommandText<'a> {
    pub fn new(invocation: &'a Invocation) -> Self {
        let program = ShellValue::from(invocation.program());
        let normalized = join_words([&program].into_iter().chain(invocation.arguments()));
        Self { invocation, original: join_words(&invocation.words), normalized }
    }
}

fn join_words<'v>(words: impl IntoIterator<Item = &'v ShellValue>) -> String {
    let encoded_words = words.into_iter().map(|word| {
        let text = match word {
            ShellValue::Text(text) | ShellValue::Pattern(text) => Cow::from(text),
            other => format!("{}{UNKNOWN_TEXT}", other.get_known_prefix()).into(),
        };
        text.chars().map(|c| if c == ' ' { INNER_SPACE } else { c }).collect::<String>()
    });
    encoded_words.collect::<Vec<_>>().join(" ")
}

impl CommandPattern {
    pub fn parse(raw_pattern: &str) -> Self {
        Self { compound: CompoundPattern::parse(raw_pattern), ..Self::parse_segment(raw_pattern) }
    }

    /// Parses `raw_pattern` as the pattern of one invocation, in which operators are literal text.
    pub(super) fn parse_segment(raw_pattern: &str) -> Self {
        // A rule pasted from a web page may have no-break spaces between its words.
        let raw_pattern = &raw_pattern.replace(char::is_whitespace, " ");
        let prefix = raw_pattern.strip_suffix(":*").or_else(|| raw_pattern.strip_suffix(" *"));
        let mut text = String::with_capacity(raw_pattern.len());
        let mut quote = None;
        for c in prefix.unwrap_or(raw_pattern).trim().chars() {
            match c {
                '\'' | '"' if quote.is_none() => quote = Some(c),
                _ if quote == Some(c) => quote = None,
                ' ' if quote.is_some() => text.push(INNER_SPACE),
                ' ' if text.ends_with(' ') => {}
                '?' | '[' | '\\' => text.extend(['\\', c]),
                _ => text.push(c),
            }
        }
        // With an unclosed quote, as in `git commit -m ':*`, the wildcard continues the last word.
        if quote.is_some() && prefix.is_some() {
            text.push('*');
        }
        Self { text, is_prefix: prefix.is_some(), compound: None }
    }

    /// Returns this pattern, accepting further arguments.
    pub(super) fn into_prefix(self) -> Self {
        Self { is_prefix: true, ..self }
    }

    /// Matches the first word of this pattern against `word`.
    pub(super) fn match_first_word(&self, word: &ShellValue) -> MatchCertainty {
        match_word(self.text.split(' ').next().unwrap_or_default(), word)
    }

    pub fn is_exact(&self) -> bool {
        !self.is_prefix && !self.text.contains('*')
    }

    pub fn assigns_variable(&self, variable: &str) -> bool {
        self.text.strip_prefix(variable).is_some_and(|rest| rest.starts_with('='))
    }

    /// Matches `command` with the semantics of an allow rule.
    pub fn matches_as_allow_rule(&self, command: &CommandText<'_>) -> bool {
        self.matches_text(&command.original)
            || (command.invocation.is_system_program() && self.matches_text(&command.normalized))
    }

    /// Matches `command` with the semantics of a deny or ask rule.
    pub fn match_as_deny_rule(&self, command: &CommandText<'_>) -> MatchCertainty {
        if self.compound.is_some() {
            return MatchCertainty::No;
        }
        if self.matches_text(&command.original)
            || self.matches_text(&command.normalized)
            || self.matches_text_with_assignment(command)
        {
            return MatchCertainty::Yes;
        }
        self.match_arguments(command.invocation).max(self.match_leading_assignment(command))
    }

    /// Returns whether a deny or ask rule with an operator, such as `curl * | sh`, matches
    /// `effects` with at least `min_certainty`.
    pub fn matches_effects(&self, effects: &[ShellEffect], min_certainty: MatchCertainty) -> bool {
        self.compound
            .as_ref()
            .is_some_and(|pattern| pattern.matches_effects(effects, min_certainty))
    }

    /// Returns whether a pattern with a leading `*` matches `command` when an assignment precedes
    /// it.
    fn matches_text_with_assignment(&self, command: &CommandText<'_>) -> bool {
        self.text.starts_with('*')
            && command.invocation.assignments.iter().any(|(name, value)| {
                self.matches_text(&format!("{name}={} {}", join_words([value]), command.original))
            })
    }

    /// Matches a pattern `NAME=VALUE REST`: some assignment of `command` must match the first word,
    /// and `command` must match `REST`, if there is one.
    fn match_leading_assignment(&self, command: &CommandText<'_>) -> MatchCertainty {
        let text = self.text.trim_prefix("* ");
        let (first_word, rest) = text.split_once(' ').unwrap_or((text, ""));
        let Some((name_pattern, value_pattern)) = first_word.split_once('=') else {
            return MatchCertainty::No;
        };
        let assignments = command.invocation.assignments.iter();
        let assignment_certainty = assignments
            .filter(|(name, _)| wildcard::matches_pattern(name_pattern, name))
            .map(|(_, value)| match_word(value_pattern, value))
            .fold(MatchCertainty::No, MatchCertainty::max);
        if assignment_certainty == MatchCertainty::No || rest.is_empty() {
            return assignment_certainty;
        }
        assignment_certainty.min(
            Self { text: rest.to_owned(), compound: None, ..*self }.match_as_deny_rule(command),
        )
    }

    fn matches_text(&self, text: &str) -> bool {
        // Compare the literal prefix first: most rules are for another program, and this avoids the
        // allocation below.
        text.starts_with(self.text.split(wildcard::METACHARACTERS).next().unwrap_or_default())
            && (wildcard::matches_pattern(&self.text, text)
                || self.is_prefix && wildcard::matches_pattern(&format!("{} *", self.text), text))
    }

    /// Checks that `invocation` has all of the pattern's options, in any position, and starts with
    /// the pattern's operands.
    fn match_arguments(&self, invocation: &Invocation) -> MatchCertainty {
        let program = invocation.program();
        let mut words = self.text.split(' ');
        if words.next() != Some(program) {
            return MatchCertainty::No;
        }
        let (options, operands): (Vec<_>, Vec<_>) = words.partition(|word| is_option(word));
        let arguments = ClassifiedArguments::from_invocation(invocation);
        let is_prefix = self.is_prefix || self.text.ends_with('*');
        let required_options: Vec<_> =
            options.iter().flat_map(|option| split_pattern_options(option)).collect();
        if !is_prefix && arguments.options.len() > required_options.len() {
            return MatchCertainty::No;
        }
        let option_matches =
            required_options.iter().map(|option| arguments.match_option(program, option));
        option_matches
            .fold(arguments.match_operands(program, &operands, is_prefix), MatchCertainty::min)
    }
}

/// A command's arguments, classified as options or operands.
#[derive(Default)]
struct ClassifiedArguments<'a> {
    options: Vec<Cow<'a, str>>,
    /// The option words before clusters are split.
    raw_options: Vec<&'a str>,
    has_unknown_option: bool,
    /// Each operand, and whether it may be the value of the preceding option.
    operands: Vec<(&'a ShellValue, bool)>,
}

impl<'a> ClassifiedArguments<'a> {
    fn from_invocation(invocation: &'a Invocation) -> Self {
        let mut classified = Self::default();
        let mut previous = "";
        let mut options_ended = false;
        let is_git_commit = invocation.program() == "git"
            && invocation.arguments().first().is_some_and(|word| word.equals_text("commit"));
        let mut value_is_next = false;
        for word in invocation.arguments() {
            let is_value = std::mem::take(&mut value_is_next) && !word.may_split();
            // The value of `-m` is often a command substitution, and is never parsed as an option.
            let is_message = !is_git_commit
                && matches!(previous, "-m" | "--message")
                && matches!(word, ShellValue::Unknown { may_split: false, .. });
            match word {
                _ if options_ended || is_message => classified.operands.push((word, is_message)),
                _ if is_value => classified.operands.push((word, true)),
                // In `-mDone`, the letters after `m` are the value, not further options.
                _ if is_git_commit
                    && is_option(word.get_known_prefix())
                    && !word.may_split()
                    && (word.as_text().is_some()
                        || parse_commit_options(word.get_known_prefix()).0
                            != word.get_known_prefix()) =>
                {
                    let options;
                    (options, value_is_next) = parse_commit_options(word.get_known_prefix());
                    classified.raw_options.push(options);
                    classified.options.extend(split_command_options(options));
                }
                ShellValue::Text(text) if text == "--" => options_ended = true,
                // A toolchain override, as in `cargo +nightly publish`.
                ShellValue::Text(text) if text.starts_with('+') => {
                    classified.operands.push((word, true))
                }
                ShellValue::Text(text) if is_option(text) => {
                    classified.raw_options.push(text);
                    classified.options.extend(split_command_options(text));
                }
                _ => {
                    classified.has_unknown_option |= may_be_option(word);
                    let may_be_value = is_option(previous) && !previous.contains('=');
                    classified.operands.push((word, may_be_value));
                }
            }
            previous = word.as_text().unwrap_or_default();
        }
        classified
    }

    fn match_option(&self, program: &str, expected: &str) -> MatchCertainty {
        let aliases = OPTION_ALIASES
            .iter()
            .find(|(programs, group)| is_listed(program, programs) && group.contains(&expected));
        let without_aliases = [expected];
        let spellings = aliases.map_or(&without_aliases[..], |(_, group)| group);
        let actual = self.options.iter().map(AsRef::as_ref).chain(self.raw_options.iter().copied());
        let is_equivalent = |actual: &str, spelling: &str| {
            let is_abbreviation =
                actual.len() > 2 && actual.starts_with("--") && spelling.starts_with(actual);
            is_abbreviation || wildcard::matches_pattern(spelling, actual)
        };
        match actual
            .into_iter()
            .any(|actual| spellings.iter().any(|spelling| is_equivalent(actual, spelling)))
        {
            true => MatchCertainty::Yes,
            false if self.has_unknown_option => MatchCertainty::Maybe,
            false => MatchCertainty::No,
        }
    }

    fn match_operands(&self, program: &str, expected: &[&str], is_prefix: bool) -> MatchCertainty {
        // `prefix_matches[n]` is the highest certainty with which the operands so far match the
        // first `n` of `expected`.
        let mut prefix_matches = vec![MatchCertainty::No; expected.len() + 1];
        prefix_matches[0] = MatchCertainty::Yes;
        for &(operand, may_be_value) in &self.operands {
            let is_unknown = matches!(operand, ShellValue::Unknown { .. });
            for n in (0..=expected.len()).rev() {
                let skip_certainty = match (n == expected.len(), expected.get(n)) {
                    (true, _) if is_prefix => MatchCertainty::Yes,
                    (false, Some(&"*")) => MatchCertainty::Yes,
                    (false, _) if may_be_value => MatchCertainty::Yes,
                    _ if is_unknown && may_be_option(operand) => MatchCertainty::Maybe,
                    _ => MatchCertainty::No,
                };
                let mut max_certainty = prefix_matches[n].min(skip_certainty);
                if let Some(previous_index) = n.checked_sub(1) {
                    let is_alias = previous_index == 0
                        && program == "npm"
                        && operand.as_text().is_some_and(|word| is_npm_alias(word, expected[0]));
                    let certainty = if is_alias {
                        MatchCertainty::Yes
                    } else {
                        match_word(expected[previous_index], operand)
                    };
                    max_certainty =
                        max_certainty.max(prefix_matches[previous_index].min(certainty));
                }
                if operand.may_split() {
                    max_certainty = prefix_matches[..n].iter().fold(
                        max_certainty,
                        |max_certainty, &certainty| {
                            max_certainty.max(certainty.min(MatchCertainty::Maybe))
                        },
                    );
                }
                prefix_matches[n] = max_certainty;
            }
        }
        prefix_matches[expected.len()]
    }
}

fn is_npm_alias(word: &str, subcommand: &str) -> bool {
    match NPM_ALIASES.iter().find(|aliases| is_listed(word, aliases)) {
        Some(aliases) => is_listed(subcommand, aliases),
        None => word.len() > 1 && subcommand.starts_with(word),
    }
}

/// Parses one option `word` of `git commit`. Returns the options without an attached value, and
/// whether the next word is their value.
fn parse_commit_options(word: &str) -> (&str, bool) {
    if word.starts_with("--") {
        return (word, is_listed(word, "--message --file --author --date --fixup --squash"));
    }
    match word
        .find(|c| COMMIT_VALUE_OPTIONS.contains(&c) || COMMIT_ATTACHED_VALUE_OPTIONS.contains(&c))
    {
        Some(index) => {
            (&word[..=index], index + 1 == word.len() && word.ends_with(COMMIT_VALUE_OPTIONS))
        }
        None => (word, false),
    }
}

fn match_word(expected: &str, word: &ShellValue) -> MatchCertainty {
    let maybe_if =
        |is_possible| if is_possible { MatchCertainty::Maybe } else { MatchCertainty::No };
    match word {
        ShellValue::Text(_) | ShellValue::Pattern(_)
            if wildcard::matches_pattern(expected, &join_words([word])) =>
        {
            MatchCertainty::Yes
        }
        ShellValue::Text(_) => MatchCertainty::No,
        ShellValue::Pattern(pattern) => maybe_if(wildcard::matches_pattern(pattern, expected)),
        ShellValue::SearchResults { .. } => maybe_if(true),
        ShellValue::Unknown { prefix: literal_prefix, .. } => {
            maybe_if(expected.contains('*') || expected.starts_with(literal_prefix))
        }
    }
}

fn is_option(word: &str) -> bool {
    word.starts_with('-') && !matches!(word, "-" | "--")
}

/// Returns whether `word` could expand to an option. A glob is assumed to expand to file names
/// unless it starts with `-`.
fn may_be_option(word: &ShellValue) -> bool {
    let prefix = word.get_known_prefix();
    let is_incomplete_option = prefix.starts_with('-') && !prefix.contains('=');
    match word {
        ShellValue::Unknown { may_split: is_splittable, .. } => {
            *is_splittable || prefix.is_empty() || is_incomplete_option
        }
        ShellValue::Pattern(_) => is_incomplete_option,
        ShellValue::Text(_) | ShellValue::SearchResults { .. } => false,
    }
}

/// Splits a rule's short option cluster: `-rf` is two options, but `-delete` is one.
fn split_pattern_options(option: &str) -> Vec<Cow<'_, str>> {
    if option.len() <= 4 && option[1..].chars().all(|c| c.is_ascii_alphabetic()) {
        split_command_options(option)
    } else {
        vec![option.into()]
    }
}

/// Splits one command `word` into its options, discarding any attached value.
fn split_command_options(word: &str) -> Vec<Cow<'_, str>> {
    if word.starts_with("--") {
        return vec![word.split('=').next().unwrap_or(word).into()];
    }
    let letters = word[1..].chars().take_while(char::is_ascii_alphanumeric);
    letters.map(|letter| format!("-{letter}").into()).collect()
}
