//! Analysis of wrapper programs, which run the command that follows their own arguments.

use super::{ParsedArguments, ProgramCall, record_mentions};
use crate::shell::analyzer::Analyzer;
use crate::shell::value::Stream;
use crate::shell::wildcard::is_listed;
use crate::shell::{AnalysisError, FileAccess, RequiredRule, ShellValue};

#[derive(Clone, Copy, PartialEq, Eq)]
enum WrapperKind {
    /// Requires no rule; the wrapped command is evaluated as if it were unwrapped.
    Transparent,
    /// Like `Transparent`, but runs the command in the current shell.
    Builtin,
    /// Both the wrapper and the command require a rule.
    Privileged,
    /// Requires an exact rule, which also covers the command.
    Detaching,
    /// Requires a rule, which also covers the command.
    Runner,
}

struct Wrapper {
    /// The program names, each followed by its subcommands, if any.
    names: &'static [&'static str],
    kind: WrapperKind,
    /// Options that take a value.
    value_options: &'static str,
    /// Options whose value is the working directory.
    directory_options: &'static str,
    /// Options whose value is a shell command.
    script_options: &'static str,
    /// The number of operands before the command.
    operand_count: usize,
    /// The wrapper's built-in subcommands, which are not wrapped commands.
    builtin_subcommands: &'static str,
}

const fn define_wrapper(
    names: &'static [&'static str],
    kind: WrapperKind,
    value_options: &'static str,
) -> Wrapper {
    Wrapper {
        names,
        kind,
        value_options,
        directory_options: "",
        script_options: "",
        operand_count: 0,
        builtin_subcommands: "",
    }
}

const WRAPPERS: &[Wrapper] = &[
    define_wrapper(&["command", "builtin"], WrapperKind::Builtin, ""),
    define_wrapper(&["exec"], WrapperKind::Transparent, "-a"),
    define_wrapper(&["nohup", "noglob"], WrapperKind::Transparent, ""),
    define_wrapper(&["nice"], WrapperKind::Transparent, "-n --adjustment"),
    define_wrapper(&["time"], WrapperKind::Transparent, "-f --format -o --output"),
    define_wrapper(&["stdbuf"], WrapperKind::Transparent, "-i -o -e --input --output --error"),
    Wrapper {
        operand_count: 1,
        ..define_wrapper(&["timeout"], WrapperKind::Transparent, "-k -s --kill-after --signal")
    },
    Wrapper {
        directory_options: "-C --chdir",
        ..define_wrapper(
            &["env"],
            WrapperKind::Transparent,
            "-a -u -C -P -S --argv0 --unset --chdir --split-string",
        )
    },
    Wrapper {
        directory_options: "-D --chdir",
        ..define_wrapper(
            &["sudo", "doas"],
            WrapperKind::Privileged,
            "-u -g -h -p -C -D -R -T -U --user --group --chdir",
        )
    },
    define_wrapper(&["setsid"], WrapperKind::Detaching, ""),
    define_wrapper(&["ionice"], WrapperKind::Detaching, "-c -n -p --class --classdata"),
    define_wrapper(&["watch"], WrapperKind::Detaching, "-n --interval"),
    Wrapper {
        operand_count: 1,
        ..define_wrapper(&["flock"], WrapperKind::Detaching, "-w -E --timeout")
    },
    Wrapper {
        script_options: "-c --call",
        directory_options: "--dir --cwd",
        ..define_wrapper(
            &[
                "npx",
                "pnpx",
                "bunx",
                "bun x",
                "npm exec",
                "npm exe",
                "npm x",
                "pnpm exec",
                "pnpm dlx",
                "yarn exec",
                "yarn dlx",
            ],
            WrapperKind::Runner,
            "-c -p -w -C -F --call --package --workspace --prefix --dir --cwd --filter --loglevel \
             --registry --cache --userconfig --reporter --script-shell --node-options",
        )
    },
    Wrapper {
        directory_options: "--directory",
        ..define_wrapper(
            &[
                "uv run",
                "uv tool run",
                "uv tool uvx",
                "uvx",
                "pipx run",
                "poetry run",
                "pipenv run",
                "pdm run",
                "hatch run",
                "coverage run",
            ],
            WrapperKind::Runner,
            "-p --python --with --with-requirements --with-editable --from --group --extra \
             --package --project --directory --env-file --source --spec --color --cache-dir \
             --config-file --index --default-index --index-url --extra-index-url --find-links \
             --only-group --no-group --no-extra --resolution --prerelease --exclude-newer \
             --link-mode --python-preference -w -i -f",
        )
    },
    // pnpm runs any name that is not a subcommand or a package script as a program.
    Wrapper {
        directory_options: "-C --dir",
        builtin_subcommands: "add audit bin config create dedupe deploy doctor env fetch i import init install \
              licenses link list ln ls outdated pack patch* prune publish rb rebuild remove rm root \
              run setup start store t test un uninstall unlink up update upgrade why",
        ..define_wrapper(
            &["pnpm"],
            WrapperKind::Runner,
            "-C -F --dir --filter --loglevel --reporter",
        )
    },
    Wrapper { operand_count: 1, ..define_wrapper(&["npm explore"], WrapperKind::Runner, "") },
    define_wrapper(
        &["bundle exec", "devbox run", "xvfb-run", "busybox", "cross-env"],
        WrapperKind::Runner,
        "",
    ),
    Wrapper {
        operand_count: 1,
        ..define_wrapper(&["direnv exec", "rustup run"], WrapperKind::Runner, "")
    },
];

/// Analyses `call` and returns its stdout, or `None` if the program is not a wrapper.
pub fn analyze_wrapper(analyzer: &mut Analyzer<'_>, call: ProgramCall<'_>) -> Option<Stream> {
    let (wrapper, args) =
        WRAPPERS.iter().find_map(|wrapper| Some((wrapper, wrapper.extract_arguments(call)?)))?;
    let args = ParsedArguments::parse_leading_options(&args, wrapper.value_options);
    if args
        .operands
        .first()
        .and_then(ShellValue::as_text)
        .is_some_and(|word| is_listed(word, wrapper.builtin_subcommands))
    {
        return None;
    }
    if call.program == "command" && args.has_option("-v -V") {
        call.record_invocation(analyzer, RequiredRule::NotRequired);
        return Some(Stream::Unknown);
    }
    let (wrapper_operands, command) =
        args.operands.split_at(wrapper.operand_count.min(args.operands.len()));
    let command = command.trim_prefix(&["--".into()]);
    let assignments = command
        .iter()
        .take_while(|word| word.split_assignment().is_some() || word.equals_text("-"))
        .count();
    let (assignments, command) =
        command.split_at(if wrapper.kind == WrapperKind::Builtin { 0 } else { assignments });
    call.record_invocation(analyzer, wrapper.get_required_rule(call, command));

    if let Some(operand) =
        wrapper_operands.iter().chain(assignments).find(|word| !word.is_single_word())
    {
        return Some(analyzer.record_error(AnalysisError::from_dynamic_value(format!(
            "the command that `{}` runs after the operand `{}`",
            call.program,
            operand.format_excerpt()
        ))));
    }
    if call.program == "env" && args.has_option("-S --split-string") {
        return Some(analyzer.record_error(AnalysisError::new(
            "`env -S` cannot be checked",
            "remove the `-S` option",
        )));
    }
    if call.program == "time" {
        args.iter_option_values("-o --output")
            .for_each(|file| analyzer.record_file_access(file, &FileAccess::Change));
    }
    let analyze_inner = |analyzer: &mut Analyzer<'_>| {
        args.iter_option_values(wrapper.directory_options)
            .for_each(|directory| analyzer.change_directory(directory));
        for (name, value) in assignments.iter().filter_map(ShellValue::split_assignment) {
            analyzer.assign_command_variable(name, value, command);
        }
        args.iter_option_values(wrapper.script_options)
            .for_each(|script| analyzer.analyze_in_new_shell(script, None, call.input));
        analyze_wrapped_command(analyzer, call, &args, command)
    };
    Some(match wrapper.kind {
        WrapperKind::Builtin => analyze_inner(analyzer),
        WrapperKind::Transparent | WrapperKind::Privileged => {
            analyzer.analyze_in_subshell(analyze_inner)
        }
        WrapperKind::Detaching | WrapperKind::Runner => {
            analyzer.analyze_in_subshell(|analyzer| analyzer.analyze_in_runner(analyze_inner))
        }
    })
}

fn analyze_wrapped_command(
    analyzer: &mut Analyzer<'_>,
    call: ProgramCall<'_>,
    args: &ParsedArguments,
    command: &[ShellValue],
) -> Stream {
    match (call.program, command) {
        (_, []) => {}
        ("watch", _) if !args.has_option("-x --exec") => {
            return analyzer.analyze_invocation(&[&["eval".into()], command].concat(), call.input);
        }
        ("flock", [flag, script, ..])
            if flag.equals_text("-c") || flag.equals_text("--command") =>
        {
            analyzer.analyze_in_new_shell(script, None, call.input);
        }
        // These run Python implicitly when given a script or a module.
        ("uv" | "coverage", [first, ..])
            if args.has_option("-m --module") || first.get_known_prefix().ends_with(".py") =>
        {
            let module = args.has_option("-m --module").then(|| ShellValue::from("-m"));
            let python: Vec<_> = [ShellValue::from("python")].into_iter().chain(module).collect();
            return analyzer.analyze_invocation(&[&python, command].concat(), call.input);
        }
        _ => return analyzer.analyze_invocation(command, call.input),
    }
    record_mentions(analyzer, call.args());
    Stream::Unknown
}

impl Wrapper {
    /// If `call` invokes this wrapper, returns its arguments without the program name and
    /// subcommands.
    fn extract_arguments(&self, call: ProgramCall<'_>) -> Option<Vec<ShellValue>> {
        self.names.iter().find_map(|name| {
            let mut words = name.split(' ');
            words.next().filter(|program| *program == call.program)?;
            let mut options = Vec::new();
            let mut rest = call.args();
            for subcommand in words {
                rest = self.skip_subcommand(subcommand, rest, &mut options)?;
            }
            Some([&options, rest].concat())
        })
    }

    /// Returns the arguments after `subcommand`, if only options precede it. Appends the recognised
    /// options to `options`.
    fn skip_subcommand<'v>(
        &self,
        subcommand: &str,
        args: &'v [ShellValue],
        options: &mut Vec<ShellValue>,
    ) -> Option<&'v [ShellValue]> {
        let mut rest = args.iter();
        let mut may_be_value = false;
        while let Some(arg) = rest.next() {
            let is_option = arg.get_known_prefix().starts_with('-');
            if arg.equals_text(subcommand) {
                return Some(rest.as_slice());
            } else if is_option && arg.split_assignment().is_some() {
                options.push(arg.clone());
            } else if is_option
                && is_listed(arg.get_known_prefix(), self.value_options)
                && !rest.as_slice().first()?.equals_text(subcommand)
            {
                options.extend([arg.clone(), rest.next()?.clone()]);
            } else if is_option {
                may_be_value = true;
                continue;
            } else if !may_be_value {
                break;
            }
            may_be_value = false;
        }
        None
    }

    fn get_required_rule(&self, call: ProgramCall<'_>, command: &[ShellValue]) -> RequiredRule {
        match self.kind {
            // Without a command the wrapper has its own effect; for example, `env` prints the
            // environment.
            WrapperKind::Transparent if command.is_empty() && call.program != "exec" => {
                RequiredRule::AnyRule
            }
            WrapperKind::Transparent | WrapperKind::Builtin => RequiredRule::NotRequired,
            WrapperKind::Privileged | WrapperKind::Runner => RequiredRule::AnyRule,
            WrapperKind::Detaching => RequiredRule::ExactRule,
        }
    }
}
