//! Splits a program's arguments into options and operands, as getopt does.
//!
//! Options are specified in space-separated lists such as `"-n --lines"`. In `value_options`, a
//! trailing `?` marks an option whose value can only be attached, as in `sed -i.bak`.

use crate::shell::ShellValue;
use crate::shell::wildcard::is_listed;

#[derive(Default)]
pub struct ParsedArguments {
    options: Vec<(String, Option<ShellValue>)>,
    /// Long options that appeared unabbreviated, so that `--exclude` is not treated as an
    /// abbreviation of `--exclude-from`.
    exact_long_options: Vec<String>,
    pub operands: Vec<ShellValue>,
}

impl ParsedArguments {
    /// Parses `args`, accepting options anywhere before `--`.
    pub fn parse_interspersed(args: &[ShellValue], value_options: &str) -> Self {
        Self::parse(args, value_options, true)
    }

    /// Parses `args`, accepting options only before the first operand.
    pub fn parse_leading_options(args: &[ShellValue], value_options: &str) -> Self {
        Self::parse(args, value_options, false)
    }

    fn parse(args: &[ShellValue], value_options: &str, is_interspersed: bool) -> Self {
        let mut parsed = Self::default();
        let mut rest = args.iter();
        while let Some(arg) = rest.next() {
            if arg.equals_text("--") {
                break;
            } else if arg.get_known_prefix().starts_with("--") && !arg.may_split() {
                parsed.parse_long_option(arg, value_options, &mut rest);
            } else if arg.get_known_prefix().starts_with('-')
                && !arg.equals_text("-")
                && !arg.may_split()
            {
                parsed.parse_short_options(arg, value_options, &mut rest);
            } else {
                parsed.operands.push(arg.clone());
                if !is_interspersed {
                    break;
                }
            }
        }
        parsed.operands.extend(rest.cloned());
        parsed
    }

    fn parse_long_option(
        &mut self,
        arg: &ShellValue,
        value_options: &str,
        rest: &mut std::slice::Iter<'_, ShellValue>,
    ) {
        let name = arg.get_known_prefix().split('=').next().unwrap_or_default();
        if is_listed(name, value_options)
            && !self.exact_long_options.iter().any(|existing| existing == name)
        {
            self.exact_long_options.push(name.to_owned());
        }
        match arg.split_assignment() {
            Some((name, value)) => self.options.push((name.to_owned(), Some(value))),
            None if is_listed(arg.get_known_prefix(), value_options) => {
                self.push_option_with_value(arg.get_known_prefix().to_owned(), rest);
            }
            // This may abbreviate an option that takes a value, so treat the next word as both its
            // value and a separate argument.
            None if is_listed_or_abbreviated(arg.get_known_prefix(), value_options) => {
                self.options
                    .push((arg.get_known_prefix().to_owned(), rest.clone().next().cloned()));
            }
            None => self.options.push((arg.get_known_prefix().to_owned(), None)),
        }
    }

    fn parse_short_options(
        &mut self,
        arg: &ShellValue,
        value_options: &str,
        rest: &mut std::slice::Iter<'_, ShellValue>,
    ) {
        for (index, letter) in arg.get_known_prefix().char_indices().skip(1) {
            let name = format!("-{letter}");
            let mut markers =
                value_options.split(' ').filter_map(|option| option.strip_prefix(&name));
            let Some(marker) = markers.find(|marker| matches!(*marker, "" | "?")) else {
                self.options.push((name, None));
                continue;
            };
            let attached = Some(arg.skip_prefix_bytes(index + letter.len_utf8()))
                .filter(|value| !value.equals_text(""));
            return match (attached, marker) {
                (None, "") => self.push_option_with_value(name, rest),
                (attached, _) => self.options.push((name, attached)),
            };
        }
    }

    fn push_option_with_value(
        &mut self,
        name: String,
        rest: &mut std::slice::Iter<'_, ShellValue>,
    ) {
        let value = rest.next().cloned();
        // If the value expands to several words, the option takes the first and the rest are
        // operands.
        self.operands.extend(value.clone().filter(|value| value.may_split() || value.is_glob()));
        self.options.push((name, value));
    }

    fn matches_option(&self, option: &str, names: &str) -> bool {
        if self.exact_long_options.iter().any(|name| name == option) {
            is_listed(option, names)
        } else {
            is_listed_or_abbreviated(option, names)
        }
    }

    pub fn has_option(&self, names: &str) -> bool {
        self.options.iter().any(|(option, _)| self.matches_option(option, names))
    }

    pub fn has_options(&self) -> bool {
        !self.options.is_empty()
    }

    pub fn iter_option_values(&self, names: &str) -> impl Iterator<Item = &ShellValue> {
        let matching_options =
            self.options.iter().filter(move |(option, _)| self.matches_option(option, names));
        matching_options.filter_map(|(_, value)| value.as_ref())
    }

    /// Iterates over the values of all options not listed in `names`.
    pub fn iter_values_except(&self, names: &str) -> impl Iterator<Item = &ShellValue> {
        let other_options =
            self.options.iter().filter(move |(option, _)| !self.matches_option(option, names));
        other_options.filter_map(|(_, value)| value.as_ref())
    }
}

/// Returns whether `option` equals an entry of `names` or abbreviates a long option in it.
fn is_listed_or_abbreviated(option: &str, names: &str) -> bool {
    let is_abbreviation = |name: &str| option.len() > 3 && name.starts_with(option);
    names.split(' ').any(|name| name == option || is_abbreviation(name))
}
