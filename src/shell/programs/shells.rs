//! Analysis of shells, which read their script from an argument, a file or stdin.

use super::{ParsedArguments, ProgramCall, record_mentions};
use crate::shell::analyzer::Analyzer;
use crate::shell::value::Stream;
use crate::shell::{AnalysisError, FileAccess, RequiredRule, ShellValue};

pub const PROGRAM_NAMES: &str = "sh bash dash zsh ksh ash source .";

/// Syntax that a POSIX shell parses differently, so that it may execute commands that bash would
/// not.
const BASHISMS: [&str; 3] = ["[[ ", "$'", "&>"];

pub fn analyze_shell(analyzer: &mut Analyzer<'_>, call: ProgramCall<'_>) -> Stream {
    // Shell options can also start with `+`, as in `+o errexit`.
    let as_option = |arg: &ShellValue| match arg.as_text().and_then(|text| text.strip_prefix('+')) {
        Some(letters) => ShellValue::Text(format!("-{letters}")),
        None => arg.clone(),
    };
    let args: Vec<_> = call.args().iter().map(as_option).collect();
    let options = ParsedArguments::parse_leading_options(&args, "-o -O --rcfile --init-file");
    let operands = &call.args()[args.len().saturating_sub(options.operands.len())..];
    let operands = operands.trim_prefix(&["-".into()]);
    // Other shells have syntax that the parser does not support, and these options can load further
    // code.
    let is_supported = call.matches_program("sh bash dash")
        && !options.has_option("-i -k -O --rcfile --init-file");
    let inline_script_rule =
        if is_supported { RequiredRule::NotRequired } else { RequiredRule::AnyRule };

    match (operands, call.input) {
        ([script, rest @ ..], _) if options.has_option("-c") => {
            call.record_invocation(analyzer, inline_script_rule);
            analyze_inline_script(
                analyzer,
                call,
                script,
                Some(rest.get(1..).unwrap_or_default()),
                call.input,
            );
        }
        ([file, rest @ ..], _) if !options.has_option("-s") => {
            call.record_invocation(analyzer, RequiredRule::AnyRule);
            record_script_file(analyzer, file);
            record_mentions(analyzer, rest);
        }
        (_, Stream::Text(script)) => {
            call.record_invocation(analyzer, inline_script_rule);
            analyze_inline_script(analyzer, call, &script.as_str().into(), None, &Stream::Unknown);
        }
        (_, Stream::File(file)) => {
            call.record_invocation(analyzer, RequiredRule::AnyRule);
            record_script_file(analyzer, file);
        }
        _ => {
            call.record_invocation(analyzer, RequiredRule::AnyRule);
            if !options.has_option("--version --help") {
                analyzer.record_error(AnalysisError::from_dynamic_value(format!(
                    "the script that `{}` reads",
                    call.program
                )));
            }
        }
    }
    Stream::Unknown
}

fn analyze_inline_script(
    analyzer: &mut Analyzer<'_>,
    call: ProgramCall<'_>,
    script: &ShellValue,
    args: Option<&[ShellValue]>,
    input: &Stream,
) {
    let bashism = BASHISMS.into_iter().find(|syntax| script.get_known_prefix().contains(syntax));
    if let (Some(syntax), false) = (bashism, call.program == "bash") {
        let reason =
            format!("`{}` may parse `{}` differently from bash", call.program, syntax.trim());
        analyzer.record_error(AnalysisError::new(reason, "use `bash`"));
    }
    analyzer.analyze_in_new_shell(script, args, input);
}

fn record_script_file(analyzer: &mut Analyzer<'_>, file: &ShellValue) {
    if analyzer.may_be_stream(file) {
        analyzer.record_error(AnalysisError::from_dynamic_value(format!(
            "the content of the script `{}`",
            file.format_excerpt()
        )));
    } else {
        analyzer.record_file_access(file, &FileAccess::Execute);
    }
}
