//! Analysis of programs that execute a script file. The script's content is not analysed.

use super::{ParsedArguments, ProgramCall};
use crate::shell::analyzer::Analyzer;
use crate::shell::value::Stream;
use crate::shell::wildcard::is_listed;
use crate::shell::{FileAccess, ShellValue};

const SCRIPT_EXTENSIONS: &str = "sh bash py js mjs cjs ts mts rb pl php lua go R ps1";

struct Interpreter {
    names: &'static str,
    /// All options that take a value, including those in the fields below.
    value_options: &'static str,
    /// Options that supply inline code, in which case no operand is a script.
    inline_code_options: &'static str,
    /// Options whose value is a source file to load.
    preload_options: &'static str,
}

const INTERPRETERS: &[Interpreter] = &[
    Interpreter {
        names: "python pypy",
        value_options: "-c -m -W -X",
        inline_code_options: "-c -m",
        preload_options: "",
    },
    Interpreter {
        names: "node nodejs tsx ts-node zx",
        value_options: "-e -p -r -C --eval --print --require --import --loader --conditions --env-file \
                 --test-reporter --test-name-pattern --tsconfig --project",
        inline_code_options: "-e -p --eval --print",
        preload_options: "-r --require --import --loader",
    },
    Interpreter {
        names: "ruby",
        value_options: "-e -r -I -i?",
        inline_code_options: "-e",
        preload_options: "-r",
    },
    Interpreter {
        names: "perl",
        value_options: "-e -E -I -M -i?",
        inline_code_options: "-e -E",
        preload_options: "",
    },
    Interpreter {
        names: "php",
        value_options: "-r -d -c",
        inline_code_options: "-r",
        preload_options: "",
    },
    Interpreter {
        names: "lua luajit Rscript julia elixir",
        value_options: "-e",
        inline_code_options: "-e",
        preload_options: "",
    },
];

pub fn analyze_interpreter(analyzer: &mut Analyzer<'_>, call: ProgramCall<'_>) {
    // Strip the version suffix, so that `python3.12` matches `python`.
    let program = call.program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let call = ProgramCall { program, ..call };
    if let Some(interpreter) =
        INTERPRETERS.iter().find(|candidate| call.matches_program(candidate.names))
    {
        interpreter.analyze_call(analyzer, call);
    } else if call.matches_program("make gmake just") {
        let args = ParsedArguments::parse_interspersed(
            call.args(),
            "-f -C --file --makefile --justfile --directory",
        );
        analyzer.analyze_in_subshell(|analyzer| {
            args.iter_option_values("-C --directory")
                .for_each(|directory| analyzer.change_directory(directory));
            let files = args.iter_option_values("-f --file --makefile --justfile");
            files.for_each(|file| analyzer.record_file_access(file, &FileAccess::Execute));
        });
    } else if call.matches_program("jq") {
        let args = ParsedArguments::parse_interspersed(call.args(), "-f --from-file");
        args.iter_option_values("-f --from-file")
            .for_each(|file| analyzer.record_file_access(file, &FileAccess::Execute));
    } else if call.matches_program("deno bun go pwsh yarn pnpm") {
        let is_test = call
            .args()
            .iter()
            .any(|arg| ["test", "vet", "fmt", "lint", "check"].iter().any(|s| arg.equals_text(s)));
        let has_run_subcommand = call
            .args()
            .iter()
            .take(2)
            .any(|arg| ["run", "node", "tsx"].iter().any(|s| arg.equals_text(s)));
        if !is_test && (has_run_subcommand || call.matches_program("deno bun pwsh")) {
            record_probable_script(analyzer, call.args());
        }
    }
}

/// Records the first of `args` that has a script extension as executed.
pub fn record_probable_script(analyzer: &mut Analyzer<'_>, args: &[ShellValue]) {
    let is_script = |arg: &&ShellValue| {
        let extension =
            arg.as_text().and_then(|text| text.rsplit_once('.')).map(|(_, suffix)| suffix);
        extension.is_some_and(|extension| is_listed(extension, SCRIPT_EXTENSIONS))
    };
    args.iter()
        .find(is_script)
        .inspect(|script| analyzer.record_file_access(script, &FileAccess::Execute));
}

impl Interpreter {
    fn analyze_call(&self, analyzer: &mut Analyzer<'_>, call: ProgramCall<'_>) {
        let args = ParsedArguments::parse_leading_options(call.args(), self.value_options);
        args.iter_option_values(self.preload_options)
            .for_each(|file| analyzer.record_file_access(file, &FileAccess::Execute));
        if let Some(module) = args.iter_option_values("-m").next().and_then(ShellValue::as_text) {
            let path = module.replace('.', "/");
            for file in [format!("{path}.py"), format!("{path}/__main__.py")] {
                analyzer.record_file_access(&ShellValue::Text(file), &FileAccess::Execute);
            }
        }
        let mut input_files = &args.operands[..];
        if !args.has_option(self.inline_code_options) {
            match (input_files.split_first(), call.input) {
                (Some((script, rest)), _) if !script.equals_text("-") => {
                    analyzer.record_file_access(script, &FileAccess::Execute);
                    input_files = rest;
                }
                (_, Stream::File(script)) => {
                    analyzer.record_file_access(script, &FileAccess::Execute)
                }
                _ => {}
            }
        }
        if call.matches_program("perl ruby") && args.has_option("-i") {
            input_files
                .iter()
                .for_each(|file| analyzer.record_file_access(file, &FileAccess::Change));
        }
    }
}
