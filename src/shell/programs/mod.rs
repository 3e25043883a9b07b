//! Models of how programs use their arguments. For an unknown program, every argument is recorded
//! only as a possible file name.

mod arguments;
mod awk;
mod build_tools;
mod files;
mod find;
mod git;
mod interpreters;
mod search;
mod sed;
mod shells;
mod stdout;
mod wrappers;
mod xargs;

pub use arguments::ParsedArguments;

use super::analyzer::Analyzer;
use super::effect::{get_file_name, is_system_program};
use super::value::Stream;
use super::{AnalysisError, FileAccess, RequiredRule, ShellValue, wildcard};

/// One invocation of a program.
#[derive(Clone, Copy)]
struct ProgramCall<'c> {
    /// The program's file name, without its directory.
    program: &'c str,
    words: &'c [ShellValue],
    input: &'c Stream,
}

impl<'c> ProgramCall<'c> {
    fn args(self) -> &'c [ShellValue] {
        &self.words[1..]
    }

    fn matches_program(self, programs: &str) -> bool {
        wildcard::is_listed(self.program, programs)
    }

    /// Records the invocation. A program outside the system directories, such as `./env`, is not
    /// the modelled program and always requires a rule.
    fn record_invocation(self, analyzer: &mut Analyzer<'_>, required_rule: RequiredRule) {
        let is_modelled_program = self.words[0].as_text().is_some_and(is_system_program);
        analyzer.record_invocation(
            self.words,
            None,
            if is_modelled_program { required_rule } else { RequiredRule::AnyRule },
        );
    }
}

/// Analyses the program invocation `words` and returns its stdout.
pub fn analyze_program(
    analyzer: &mut Analyzer<'_>,
    words: &[ShellValue],
    input: &Stream,
) -> Stream {
    let Some(path) = words[0].as_text() else {
        interpreters::record_probable_script(analyzer, &words[1..]);
        return analyzer
            .record_error(AnalysisError::from_dynamic_argument("the program name", &words[0]));
    };
    if path.contains('/') {
        analyzer.record_file_access(&words[0], &FileAccess::Execute);
    }
    let call = ProgramCall { program: get_file_name(path), words, input };
    match call.program {
        "git" => git::analyze_git(analyzer, call),
        "find" => find::analyze_find(analyzer, call),
        "xargs" => xargs::analyze_xargs(analyzer, call),
        _ if call.matches_program(shells::PROGRAM_NAMES) => shells::analyze_shell(analyzer, call),
        _ => wrappers::analyze_wrapper(analyzer, call)
            .unwrap_or_else(|| analyze_generic_program(analyzer, call)),
    }
}

fn analyze_generic_program(analyzer: &mut Analyzer<'_>, call: ProgramCall<'_>) -> Stream {
    call.record_invocation(analyzer, RequiredRule::AnyRule);
    if let Some(output) = files::analyze_file_tool(analyzer, call) {
        return output;
    }
    if !call.matches_program(stdout::PRINT_PROGRAMS) {
        build_tools::analyze_build_tool(analyzer, call);
        interpreters::analyze_interpreter(analyzer, call);
        record_mentions(analyzer, call.args());
    }
    stdout::infer_program_stdout(analyzer, call)
}

/// Records each argument as a possible file name, including the forms `--from=file` and `@file`.
fn record_mentions(analyzer: &mut Analyzer<'_>, args: &[ShellValue]) {
    // Search results do not count as mentions, unless the search was for a literal file name.
    let is_wildcard_result = |arg: &&ShellValue| match arg {
        ShellValue::SearchResults { filter, .. } => {
            filter.path.is_some() || filter.name.as_deref().is_some_and(wildcard::has_wildcard)
        }
        _ => false,
    };
    for arg in args.iter().filter(|arg| !is_wildcard_result(arg)) {
        let prefix = arg.get_known_prefix();
        if let Some(separator_index) = prefix.rfind(['=', '@', ':']) {
            analyzer.record_file_access(
                &arg.skip_prefix_bytes(separator_index + 1),
                &FileAccess::Mention,
            );
        }
        if !prefix.starts_with('-') {
            analyzer.record_file_access(arg, &FileAccess::Mention);
        }
    }
}
