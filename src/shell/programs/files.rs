//! Analysis of programs whose operands are files to read, modify or remove.

use super::{ParsedArguments, ProgramCall, awk, record_mentions, search, sed, stdout};
use crate::shell::analyzer::Analyzer;
use crate::shell::effect::get_file_name;
use crate::shell::value::Stream;
use crate::shell::{AnalysisError, FileAccess, ShellValue};

#[derive(Clone, Copy)]
enum OperandKind {
    /// Only the names and metadata of the files are accessed.
    MetadataOnly,
    /// Read only to compute a count or checksum, so an unknown file name is accepted.
    Summarized,
    Read,
    /// A pattern or script, unless one of these options supplies it, followed by files to read.
    ReadAfterScript(&'static str),
    /// An input file and an optional output file.
    InputOutput,
    Changed,
    /// A mode or owner, followed by files to modify.
    ChangedAfterMode,
    /// Written with the content of stdin.
    WrittenFromStdin,
    Removed,
    Copied,
    Moved,
    Linked,
    /// Operands of the form `if=FILE` and `of=FILE`.
    KeyValue,
}

struct FileTool {
    names: &'static str,
    operands: OperandKind,
    /// All options that take a value, including those in the fields below.
    value_options: &'static str,
    /// Options whose value is a file to read.
    input_options: &'static str,
    /// Options whose value is a file to write.
    output_options: &'static str,
    /// Options whose value is a program to run.
    program_options: &'static str,
}

const fn define_tool(
    names: &'static str,
    operands: OperandKind,
    value_options: &'static str,
) -> FileTool {
    FileTool {
        names,
        operands,
        value_options,
        input_options: "",
        output_options: "",
        program_options: "",
    }
}

const FILE_TOOLS: &[FileTool] = &[
    define_tool(
        "ls stat du df realpath readlink basename dirname which type tr",
        OperandKind::MetadataOnly,
        "",
    ),
    FileTool {
        output_options: "-o",
        ..define_tool("tree", OperandKind::MetadataOnly, "-o -L -I -P")
    },
    FileTool {
        input_options: "--files0-from",
        ..define_tool(
            "wc file cksum md5sum sha1sum sha256sum shasum",
            OperandKind::Summarized,
            "--files0-from",
        )
    },
    define_tool("cat tac rev less more bat cmp comm base64 base32", OperandKind::Read, ""),
    define_tool("head tail", OperandKind::Read, "-n -c --lines --bytes"),
    define_tool(
        "cut paste",
        OperandKind::Read,
        "-b -c -d -f --bytes --characters --delimiter --fields",
    ),
    define_tool("nl od hexdump strings fold fmt column expand join", OperandKind::Read, "-w -j -N"),
    FileTool {
        input_options: "--from-file --to-file",
        ..define_tool(
            "diff",
            OperandKind::Read,
            "-U -C -I -x --exclude --label --from-file --to-file",
        )
    },
    FileTool {
        input_options: "--files0-from --random-source",
        output_options: "-o --output",
        program_options: "--compress-program",
        ..define_tool(
            "sort shuf",
            OperandKind::Read,
            "-k -t -S -T -o --key --field-separator --output --files0-from --compress-program",
        )
    },
    define_tool("uniq xxd", OperandKind::InputOutput, "-f -s -w -l -g"),
    FileTool {
        input_options: "-f --file --exclude-from",
        ..define_tool(
            "grep egrep fgrep",
            OperandKind::ReadAfterScript("-e -f --regexp --file"),
            "-e -f -m -A -B -C -d -D --regexp --file --max-count --after-context --before-context \
             --context --include --exclude --exclude-dir --exclude-from",
        )
    },
    FileTool {
        input_options: "-f --file --ignore-file",
        program_options: "--pre --hostname-bin",
        ..define_tool(
            "rg",
            OperandKind::ReadAfterScript("-e -f --regexp --file --files"),
            "-e -f -g -m -t -T -r -j -d -A -B -C -E -M --regexp --file --glob --iglob --type \
             --type-not --type-add --replace --max-count --max-depth --context --after-context \
             --before-context --color --sort --ignore-file --pre --hostname-bin",
        )
    },
    FileTool {
        input_options: "-f --file",
        ..define_tool(
            "sed gsed",
            OperandKind::ReadAfterScript(sed::SCRIPT_OPTIONS),
            "-e -f -l -i? --expression --file",
        )
    },
    define_tool(
        awk::PROGRAM_NAMES,
        OperandKind::ReadAfterScript("-f -e -E --file --source --exec"),
        "-f -e -E -F -v -i --file --source --exec",
    ),
    define_tool("touch truncate", OperandKind::Changed, "-d -r -s -t --date --reference --size"),
    define_tool("mkdir mkfifo shred", OperandKind::Changed, "-m -n --mode"),
    define_tool("chmod chown chgrp", OperandKind::ChangedAfterMode, ""),
    define_tool("tee sponge", OperandKind::WrittenFromStdin, ""),
    define_tool("rm rmdir unlink", OperandKind::Removed, ""),
    define_tool("cp install", OperandKind::Copied, "-t -S -m --target-directory --suffix --mode"),
    define_tool("mv", OperandKind::Moved, "-t -S --target-directory --suffix"),
    define_tool("ln", OperandKind::Linked, "-t -S --target-directory --suffix"),
    define_tool("dd", OperandKind::KeyValue, ""),
];

/// Analyses `call` and returns its stdout, or `None` if the program is not in `FILE_TOOLS`.
pub fn analyze_file_tool(analyzer: &mut Analyzer<'_>, call: ProgramCall<'_>) -> Option<Stream> {
    let tool = FILE_TOOLS.iter().find(|tool| call.matches_program(tool.names))?;
    let args = ParsedArguments::parse_interspersed(call.args(), tool.value_options);
    record_accesses(analyzer, args.iter_option_values(tool.input_options), &FileAccess::Read);
    if call.matches_program("sort")
        && let Some(list_file) = args.iter_option_values("--files0-from").next()
    {
        analyzer.record_error(AnalysisError::from_dynamic_argument(
            "the content of the `sort --files0-from` file",
            list_file,
        ));
    }
    record_accesses(analyzer, args.iter_option_values(tool.output_options), &FileAccess::Change);
    args.iter_option_values(tool.program_options)
        .for_each(|program| analyzer.analyze_helper_command(program));
    if !matches!(tool.operands, OperandKind::MetadataOnly) {
        // The value of an unknown option may be a file name.
        record_accesses(
            analyzer,
            args.iter_values_except(tool.value_options),
            &FileAccess::Mention,
        );
    }

    let mut files = &args.operands[..];
    match tool.operands {
        OperandKind::MetadataOnly => {}
        OperandKind::Summarized => record_mentions(analyzer, files),
        OperandKind::Read => record_accesses(analyzer, files, &FileAccess::Read),
        OperandKind::ReadAfterScript(options) => {
            files = analyze_scripted_tool(analyzer, call, &args, options)
        }
        OperandKind::InputOutput => {
            record_accesses(analyzer, files.first(), &FileAccess::Read);
            record_accesses(analyzer, files.get(1), &FileAccess::Change);
        }
        OperandKind::Changed => record_accesses(analyzer, files, &FileAccess::Change),
        OperandKind::ChangedAfterMode => {
            // In `chmod -x file`, the mode is parsed as an option.
            let has_mode = !args.has_option("-r -w -x --reference")
                && files.first().is_some_and(ShellValue::is_single_word);
            let access = if args.has_option("-R --recursive") {
                FileAccess::ChangeTree
            } else {
                FileAccess::Change
            };
            record_accesses(analyzer, &files[usize::from(has_mode)..], &access);
        }
        OperandKind::WrittenFromStdin => {
            let access = match call.input {
                Stream::Text(text) if args.has_option("-a --append") => {
                    FileAccess::Append(text.clone())
                }
                Stream::Text(text) => FileAccess::Write(text.clone()),
                _ => FileAccess::Change,
            };
            record_accesses(analyzer, files, &access);
        }
        OperandKind::Removed if args.has_option("-r -R --recursive") => {
            record_accesses(analyzer, files, &FileAccess::Remove)
        }
        OperandKind::Removed => record_accesses(analyzer, files, &FileAccess::Unlink),
        OperandKind::Copied if args.has_option("-l -s --link --symbolic-link") => {
            analyze_link(analyzer, &args)
        }
        OperandKind::Copied => analyze_transfer(analyzer, &args, &FileAccess::Read),
        OperandKind::Moved => analyze_transfer(analyzer, &args, &FileAccess::Remove),
        OperandKind::Linked => analyze_link(analyzer, &args),
        OperandKind::KeyValue => {
            files.iter().for_each(|operand| match operand.split_assignment() {
                Some(("if", file)) => analyzer.record_file_access(&file, &FileAccess::Read),
                Some(("of", file)) => analyzer.record_file_access(&file, &FileAccess::Change),
                Some(_) => {}
                None => {
                    _ = analyzer.record_error(AnalysisError::from_dynamic_argument(
                        "the `dd` operand",
                        operand,
                    ))
                }
            })
        }
    }
    Some(stdout::infer_file_tool_stdout(call, &args, files))
}

fn record_accesses<'v>(
    analyzer: &mut Analyzer<'_>,
    files: impl IntoIterator<Item = &'v ShellValue>,
    access: &FileAccess,
) {
    // `-` is standard input or output.
    files
        .into_iter()
        .filter(|file| !file.equals_text("-"))
        .for_each(|file| analyzer.record_file_access(file, access));
}

/// Analyses a call to grep, rg, sed or awk, and returns the operands that are files.
fn analyze_scripted_tool<'a>(
    analyzer: &mut Analyzer<'_>,
    call: ProgramCall<'_>,
    args: &'a ParsedArguments,
    options: &str,
) -> &'a [ShellValue] {
    // BSD sed takes the suffix for `-i` as a separate argument, which is usually empty.
    let has_empty_suffix =
        call.program == "sed" && args.has_option("-i") && args.operands.starts_with(&["".into()]);
    let operands = &args.operands[usize::from(has_empty_suffix)..];
    let (script, files) =
        operands.split_at(usize::from(!args.has_option(options)).min(operands.len()));
    // If the first operand expands to several words, the later ones are files.
    record_accesses(
        analyzer,
        script.iter().filter(|word| word.may_split() || word.is_glob()),
        &FileAccess::Read,
    );
    let mut scripts: Vec<_> =
        script.iter().chain(args.iter_option_values("-e --expression --source")).cloned().collect();

    let mut access = FileAccess::Read;
    if call.matches_program("sed gsed") {
        scripts.extend(
            args.iter_option_values("-f --file")
                .filter_map(|file| resolve_script_source(analyzer, call, file)),
        );
        scripts.iter().for_each(|script| sed::analyze_script(analyzer, script));
        if args.has_option("-i --in-place") {
            access = FileAccess::Change;
        }
    } else if call.matches_program(awk::PROGRAM_NAMES) {
        let sources = args.iter_option_values("-f -E -i --file --exec");
        scripts.extend(sources.filter_map(|file| resolve_script_source(analyzer, call, file)));
        scripts.iter().for_each(|program| awk::analyze_script(analyzer, program));
        if args.iter_option_values("-i").any(|library| library.equals_text("inplace")) {
            access = FileAccess::Change;
        }
    } else {
        search::record_glob_mentions(analyzer, args, files);
    }
    record_accesses(analyzer, files, &access);
    files
}

/// Returns the script if `file` is a stream supplied by the command. For a regular file, records
/// its execution and returns `None`.
fn resolve_script_source(
    analyzer: &mut Analyzer<'_>,
    call: ProgramCall<'_>,
    file: &ShellValue,
) -> Option<ShellValue> {
    let is_stdin = file.equals_text("-") || file.equals_text("/dev/stdin");
    match call.input {
        Stream::Text(script) if is_stdin => return Some(script.as_str().into()),
        Stream::File(source) if is_stdin && !analyzer.may_be_stream(source) => {
            analyzer.record_file_access(source, &FileAccess::Execute);
        }
        _ if is_stdin || analyzer.may_be_stream(file) => return Some(ShellValue::ANY_WORD),
        _ => analyzer.record_file_access(file, &FileAccess::Execute),
    }
    None
}

/// Returns the sources and the destination of `cp`, `mv` or `ln`.
fn split_sources_and_destination(args: &ParsedArguments) -> Option<(&[ShellValue], &ShellValue)> {
    match args.iter_option_values("-t --target-directory").last() {
        Some(directory) => Some((&args.operands, directory)),
        None => args.operands.split_last().map(|(destination, sources)| (sources, destination)),
    }
}

/// Analyses a copy or a move. `source_access` is the access applied to each source.
pub fn analyze_transfer(
    analyzer: &mut Analyzer<'_>,
    args: &ParsedArguments,
    source_access: &FileAccess,
) {
    let Some((sources, destination)) = split_sources_and_destination(args) else { return };
    if !destination.is_single_word() {
        // If `destination` expands to several words, all but the last are sources.
        analyzer.record_file_access(destination, source_access);
    }
    record_accesses(analyzer, sources, source_access);
    for source in sources {
        let source = if args.has_option("-T --no-target-directory") {
            ShellValue::from(".").resolve_against(source)
        } else {
            source.clone()
        };
        for source in analyzer.resolve_absolute_paths(&source) {
            analyzer.record_file_access(destination, &FileAccess::CopyFrom(source));
        }
    }
}

/// Analyses link creation. The target counts as modified, because a later part of the command could
/// write through the link.
fn analyze_link(analyzer: &mut Analyzer<'_>, args: &ParsedArguments) {
    let current_directory = ShellValue::from(".");
    let (targets, link) = match split_sources_and_destination(args) {
        Some(([], _)) | None => (&args.operands[..], &current_directory),
        Some(endpoints) => endpoints,
    };
    let is_relative_to_link = args.has_option("-s --symbolic") && !args.has_option("-r --relative");
    for target in targets {
        let name = target.as_text().map_or(ShellValue::ANY_WORD, |path| get_file_name(path).into());
        let (link, directory) = if analyzer.is_directory(link) && !args.has_option("-n -T") {
            (name.resolve_against(link), link.clone())
        } else {
            (link.clone(), get_parent_directory(link))
        };
        analyzer.record_file_access(&link, &FileAccess::Unlink);
        let target =
            if is_relative_to_link { target.resolve_against(&directory) } else { target.clone() };
        analyzer.record_file_access(&target, &FileAccess::ChangeTree);
    }
}

fn get_parent_directory(path: &ShellValue) -> ShellValue {
    let parent = |path: &str| path.rsplit_once('/').map_or(".", |(directory, _)| directory).into();
    path.as_text().map_or(ShellValue::ANY_WORD, parent)
}
