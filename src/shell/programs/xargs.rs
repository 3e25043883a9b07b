//! Analysis of `xargs`, which converts its stdin to arguments.

use super::{ParsedArguments, ProgramCall};
use crate::shell::analyzer::Analyzer;
use crate::shell::value::Stream;
use crate::shell::{FileAccess, RequiredRule, ShellValue};

const VALUE_OPTIONS: &str = "-a -d -E -I -J -L -n -P -s -e? -i? -l? --arg-file --delimiter --max-args \
    --max-procs --max-chars --process-slot-var";

/// Options that split or group the input in ways that are not modelled.
const UNSUPPORTED_SPLIT_OPTIONS: &str =
    "-0 -d -E -e -J -L -l -s --null --delimiter --eof --max-lines --max-chars";

pub fn analyze_xargs(analyzer: &mut Analyzer<'_>, call: ProgramCall<'_>) -> Stream {
    call.record_invocation(analyzer, RequiredRule::NotRequired);
    let args = ParsedArguments::parse_leading_options(call.args(), VALUE_OPTIONS);
    args.iter_option_values("-a --arg-file")
        .for_each(|file| analyzer.record_file_access(file, &FileAccess::Read));
    let echo = ["echo".into()];
    let command = if args.operands.is_empty() { &echo } else { &args.operands[..] };
    let is_replace_mode = args.has_option("-I -i --replace");

    let items = match call.input {
        _ if args.has_option("-a --arg-file") => vec![ShellValue::ANY_WORDS],
        Stream::Lines(lines) => lines.clone(),
        Stream::Text(text)
            if !args.has_option(UNSUPPORTED_SPLIT_OPTIONS) && !text.contains(['\'', '"', '\\']) =>
        {
            let items = text.split(|c| c == '\n' || (!is_replace_mode && matches!(c, ' ' | '\t')));
            items
                .map(str::trim_start)
                .filter(|item| !item.is_empty())
                .map(ShellValue::from)
                .collect()
        }
        _ if is_replace_mode => vec![ShellValue::ANY_WORD],
        _ => vec![ShellValue::ANY_WORDS],
    };
    if is_replace_mode {
        let placeholder = args
            .iter_option_values("-I -i --replace")
            .last()
            .map_or(Some("{}"), ShellValue::as_text);
        items
            .iter()
            .for_each(|item| analyze_with_substitution(analyzer, command, placeholder, item));
    } else {
        let batch_size = args
            .iter_option_values("-n --max-args")
            .last()
            .and_then(|batch_size| batch_size.as_text()?.parse().ok());
        let batches = items.chunks(batch_size.unwrap_or(usize::MAX).max(1));
        for batch in batches.chain(items.is_empty().then_some(&[][..])) {
            if analyzer.consume_fuel(command.iter().map(ShellValue::estimate_size).sum()) {
                analyzer.analyze_in_subshell(|analyzer| {
                    analyzer.analyze_invocation(&[command, batch].concat(), &Stream::Unknown)
                });
            }
        }
    }
    Stream::Unknown
}

/// Analyses `command` with each `placeholder` replaced by `item`. `placeholder` is `None` if it is
/// unknown.
pub fn analyze_with_substitution(
    analyzer: &mut Analyzer<'_>,
    command: &[ShellValue],
    placeholder: Option<&str>,
    item: &ShellValue,
) {
    let mut substitute = |word: &ShellValue| {
        let Some(placeholder) = placeholder.filter(|_| analyzer.consume_fuel(word.estimate_size()))
        else {
            return ShellValue::ANY_WORD;
        };
        let text = word.to_string();
        let Some((prefix, _)) = text.split_once(placeholder) else { return word.clone() };
        let has_fuel =
            analyzer.consume_fuel(text.matches(placeholder).count() * item.estimate_size());
        match (word, item) {
            _ if has_fuel && word.equals_text(placeholder) => item.clone(),
            (ShellValue::Text(_), ShellValue::Text(item)) if has_fuel => {
                ShellValue::Text(text.replace(placeholder, item))
            }
            _ => ShellValue::Unknown { prefix: prefix.to_owned(), may_split: word.may_split() },
        }
    };
    let words: Vec<_> = command.iter().map(&mut substitute).collect();
    analyzer.analyze_in_subshell(|analyzer| analyzer.analyze_invocation(&words, &Stream::Unknown));
}
