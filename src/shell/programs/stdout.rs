//! Infers the stdout of programs where it is statically known. It can become the content of a file,
//! the arguments of `xargs`, or the value of `$( )`.

use super::{ParsedArguments, ProgramCall, search};
use crate::shell::analyzer::Analyzer;
use crate::shell::value::Stream;
use crate::shell::{ShellValue, escapes};

/// Programs whose arguments are only text, never file names.
pub const PRINT_PROGRAMS: &str = "echo printf";

/// Output larger than this is treated as unknown.
const MAX_OUTPUT_BYTES: usize = 128 << 10;

/// Infers the stdout of a program that reads no files.
pub fn infer_program_stdout(analyzer: &Analyzer<'_>, call: ProgramCall<'_>) -> Stream {
    let texts = || call.args().iter().map(ShellValue::as_text).collect::<Option<Vec<_>>>();
    let is_numeric_format = |format: &ShellValue| {
        format.equals_text("+%s") || format.equals_text("+%N") || format.equals_text("+%s%N")
    };
    let text = match (call.program, call.args()) {
        ("echo", _) => texts().and_then(|words| evaluate_echo(&words)),
        ("printf", _) => texts().and_then(|words| evaluate_printf(&words)),
        ("pwd", []) => return Stream::Lines(vec![analyzer.get_working_directory()]),
        ("nproc", _) => return create_number_stream(),
        ("seq", args) if args.iter().all(ShellValue::is_number) => return create_number_stream(),
        ("date", [format]) if is_numeric_format(format) => return create_number_stream(),
        ("mktemp", args) if args.iter().all(|arg| arg.equals_text("-d")) => {
            return Stream::Lines(vec![
                ShellValue::from("tmp.XXXXXXXXXX")
                    .resolve_against(&analyzer.get_variable("TMPDIR")),
            ]);
        }
        _ => None,
    };
    text.map_or(Stream::Unknown, Stream::Text)
}

/// Infers the stdout of a file tool. `files` are its operands that are file names.
pub fn infer_file_tool_stdout(
    call: ProgramCall<'_>,
    args: &ParsedArguments,
    files: &[ShellValue],
) -> Stream {
    let is_search = call.matches_program("grep egrep fgrep rg");
    let filters_lines = call.matches_program("sort uniq head tail")
        && !args.has_option("-c --bytes --count")
        || is_search && !args.has_option("-o -n -b -r --only-matching --line-number --replace");
    match (call.program, files) {
        ("tee", _) => call.input.clone(),
        ("cat", []) if !args.has_options() => call.input.clone(),
        ("cat", [file]) if !args.has_options() => Stream::File(file.clone()),
        ("wc", []) => create_number_stream(),
        ("ls", _) if args.has_option("-a -A -l -R --all --almost-all") => Stream::Unknown,
        ("ls", []) => Stream::Lines(vec![ShellValue::Pattern("*".to_owned())]),
        ("ls", globs) if globs.iter().all(ShellValue::is_glob) => Stream::Lines(globs.to_vec()),
        ("basename" | "dirname", [ShellValue::Text(path)]) if !args.has_options() => {
            let Some((directory, name)) =
                path.rsplit_once('/').filter(|(f, n)| !f.is_empty() && !n.is_empty())
            else {
                return Stream::Unknown;
            };
            Stream::Text(format!("{}\n", if call.program == "dirname" { directory } else { name }))
        }
        (_, [] | [ShellValue::Text(_)])
            if call.program == "grep" && args.has_option("-c") && !args.has_option("-r -R -H") =>
        {
            create_number_stream()
        }
        _ if is_search
            && args.has_option("-l -L --files --files-with-matches --files-without-match") =>
        {
            Stream::Lines(search::infer_listed_paths(call, args, files))
        }
        (_, []) if filters_lines => call.input.to_shared_input(),
        _ => Stream::Unknown,
    }
}

fn create_number_stream() -> Stream {
    Stream::Lines(vec![ShellValue::new_unknown_number()])
}

fn evaluate_echo(words: &[&str]) -> Option<String> {
    let is_option = |word: &&&str| {
        word.strip_prefix('-')
            .is_some_and(|rest| !rest.is_empty() && rest.chars().all(|c| "neE".contains(c)))
    };
    let (options, words) = words.split_at(words.iter().take_while(is_option).count());
    let options = options.concat();
    let line = words.join(" ");
    // Shells handle escapes differently, especially numeric ones.
    if line.split('\\').skip(1).any(|escape| escape.starts_with(|c: char| c.is_ascii_digit())) {
        return None;
    }
    let line = if options.contains('e') { escapes::decode_escapes(&line)? } else { line };
    Some(if options.contains('n') { line } else { line + "\n" })
}

/// Evaluates `printf`. Supports only `%s`, `%d` and `%%`.
fn evaluate_printf(words: &[&str]) -> Option<String> {
    let (format, values) = match words {
        ["--", format, values @ ..] => (format, values),
        [format, values @ ..] if !format.starts_with('-') => (format, values),
        _ => return None,
    };
    let mut values = values.iter();
    let mut output = String::new();
    for _ in 0..MAX_OUTPUT_BYTES / (format.len() + 1) {
        let remaining_count = values.len();
        let mut rest = *format;
        while let Some((text, directive)) = rest.split_once('%') {
            output += &escapes::decode_escapes(text)?;
            output += match directive.chars().next()? {
                's' => values.next().unwrap_or(&""),
                'd' => values.next().filter(|value| value.parse::<i64>().is_ok())?,
                '%' => "%",
                _ => return None,
            };
            rest = &directive[1..];
        }
        output += &escapes::decode_escapes(rest)?;
        // `printf` reuses the format until all values are consumed.
        if values.len() == 0 || values.len() == remaining_count {
            return Some(output);
        }
    }
    None
}
