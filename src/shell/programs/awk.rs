//! Analysis of awk programs, which can run commands and open files.

use crate::shell::analyzer::Analyzer;
use crate::shell::wildcard::is_listed;
use crate::shell::{AnalysisError, ShellValue};

pub const PROGRAM_NAMES: &str = "awk gawk mawk nawk";

/// Records an error if the awk `program` may run commands or open files.
pub fn analyze_script(analyzer: &mut Analyzer<'_>, program: &ShellValue) {
    let Some(text) = program.to_sample_text() else {
        analyzer.record_error(AnalysisError::from_dynamic_argument("the awk program", program));
        return;
    };
    let mut rest = text.as_str();
    if scan_program(&mut rest).is_none() {
        let hint = "use the shell instead of awk's `system`, `getline`, pipes and redirections";
        analyzer.record_error(AnalysisError::new(
            format!(
                "the awk program `{}` may run commands or open files (detected at byte offset {})",
                program.format_excerpt(),
                text.len() - rest.len()
            ),
            hint,
        ));
    }
}

/// Scans an awk program, advancing `rest`. Returns `None` if the program may do more than filter
/// its input, or cannot be tokenised.
fn scan_program(rest: &mut &str) -> Option<()> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    // For each open bracket, whether it encloses a condition, which is followed by a statement.
    let mut brackets = Vec::new();
    let mut previous = "";
    let mut after_operand = false;
    let mut is_printing = false;
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' => measure_literal(rest, '"')?,
            // Implementations differ on whether this `/` is division or starts a regular
            // expression.
            '/' if is_listed(previous, "++ -- length") => return None,
            '/' if !after_operand => measure_literal(rest, '/')?,
            '#' => rest.find('\n').unwrap_or(rest.len()),
            _ if first.is_ascii_digit() => {
                rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len())
            }
            _ if is_word(first) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
            _ if ["||", "++", "--", "\\\n"].iter().any(|pair| rest.starts_with(pair)) => 2,
            _ => first.len_utf8(),
        };
        let token;
        (token, *rest) = rest.split_at(length);
        let mut is_operand = false;
        match token {
            " " | "\t" | "\r" | "\\\n" => continue,
            _ if first == '#' => continue,
            // `@` loads code, or calls a function by a computed name.
            "|" | "@" | "\\" => return None,
            _ if is_builtin(token, previous, "getline")
                || is_builtin(token, previous, "system") =>
            {
                return None;
            }
            // Modifying `ARGV` opens other files.
            "ARGV" if previous != "=" || !is_read_only_access(rest) => return None,
            ">" if is_printing && brackets.is_empty() => return None,
            "print" | "printf" => is_printing = true,
            ";" | "}" => is_printing = false,
            "\n" => is_printing &= !after_operand && !is_listed(previous, "print printf"),
            "(" | "[" => brackets.push(is_listed(previous, "if while for")),
            ")" | "]" => is_operand = !brackets.pop()?,
            _ if is_listed(token, "return else do in case exit") => {}
            _ => is_operand = is_word(first) || first == '"' || (first == '/' && length > 1),
        }
        (previous, after_operand) = (token, is_operand);
    }
    Some(())
}

/// Returns whether the array element whose subscript starts `rest` ends its expression, and is
/// therefore not assigned to.
fn is_read_only_access(rest: &str) -> bool {
    let after = rest.trim_start_matches(|c: char| c == '[' || c.is_ascii_digit()).strip_prefix(']');
    after.is_some_and(|after| after.trim_start().starts_with(['{', '}', ')', ';', '&', '|']))
}

/// Returns whether `token` is the builtin `name`. A number such as `1e3` may directly precede the
/// name without a separator.
fn is_builtin(token: &str, previous: &str, name: &str) -> bool {
    token == name || (previous.starts_with(|c: char| c.is_ascii_digit()) && token.ends_with(name))
}

/// Returns the length of the string or regular expression literal at the start of `text`.
fn measure_literal(text: &str, delimiter: char) -> Option<usize> {
    let mut rest = &text[1..];
    let mut in_class = false;
    loop {
        let mut chars = rest.chars();
        let c = chars.next()?;
        rest = chars.as_str();
        match c {
            '\\' => rest = &rest[chars.next()?.len_utf8()..],
            '[' if in_class && rest.starts_with(':') => rest = rest.split_once(":]")?.1,
            '[' if delimiter == '/' && !in_class => {
                in_class = true;
                rest = rest.trim_prefix('^');
                rest = rest.trim_prefix(']');
            }
            ']' => in_class = false,
            _ if c == delimiter && !in_class => return Some(text.len() - rest.len()),
            _ => {}
        }
    }
}
