//! Analysis of build tools that accept inline code as arguments, which would bypass file review.

use super::{ParsedArguments, ProgramCall};
use crate::shell::analyzer::Analyzer;
use crate::shell::wildcard::is_listed;
use crate::shell::{AnalysisError, ShellValue};

/// Components of Cargo config keys whose value is a program or a subcommand.
const SENSITIVE_CARGO_KEYS: &str =
    "alias runner linker browser rustc rustdoc rustc-* *credential-*";

pub fn analyze_build_tool(analyzer: &mut Analyzer<'_>, call: ProgramCall<'_>) {
    if call.matches_program("make gmake") {
        analyze_make(analyzer, call);
    } else if call.matches_program("cargo") {
        analyze_cargo(analyzer, call);
    }
}

fn analyze_make(analyzer: &mut Analyzer<'_>, call: ProgramCall<'_>) {
    let args = ParsedArguments::parse_interspersed(
        call.args(),
        "-C -E -f -I -o -W -j? -l? -O? --eval --file",
    );
    let is_code = |(name, value): (&str, ShellValue)| {
        name.ends_with('!')
            || ["$(shell", "${shell"]
                .iter()
                .any(|function| value.get_known_prefix().contains(function))
    };
    let source =
        if let Some(option) = ["-E", "--eval"].into_iter().find(|option| args.has_option(option)) {
            format!("the option `{option}`")
        } else if let Some(file) = args
            .iter_option_values("-f --file")
            .find(|file| file.equals_text("-") || analyzer.may_be_stream(file))
        {
            format!("the stream `{}`", file.format_excerpt())
        } else if let Some(operand) =
            args.operands.iter().find(|operand| operand.split_assignment().is_some_and(is_code))
        {
            format!("the assignment `{}`", operand.format_excerpt())
        } else {
            return;
        };
    let reason = format!("`make` receives code from {source} instead of a makefile");
    analyzer.record_error(AnalysisError::new(reason, "run the commands directly"));
}

fn analyze_cargo(analyzer: &mut Analyzer<'_>, call: ProgramCall<'_>) {
    let is_sensitive = |setting: &str| {
        let mut words = setting.split(|c: char| !c.is_alphanumeric() && c != '-');
        words.any(|word| is_listed(word, SENSITIVE_CARGO_KEYS))
    };
    let args = ParsedArguments::parse_interspersed(call.args(), "--config");
    if let Some(setting) = args
        .iter_option_values("--config")
        .find(|setting| setting.as_text().is_none_or(is_sensitive))
    {
        let reason = format!(
            "the `--config` value `{}` can change which programs cargo runs",
            setting.format_excerpt()
        );
        analyzer.record_error(AnalysisError::new(
            reason,
            "run the cargo command without this `--config` option",
        ));
    }
}
