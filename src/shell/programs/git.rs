//! Analysis of `git`: its global options, the files that it modifies by name, and the commands that
//! it runs.

use super::{ParsedArguments, ProgramCall, files, record_mentions, search};
use crate::shell::analyzer::Analyzer;
use crate::shell::value::Stream;
use crate::shell::wildcard::{self, is_listed};
use crate::shell::{AnalysisError, FileAccess, PathFilter, RequiredRule, ShellValue};

const GLOBAL_VALUE_OPTIONS: &str =
    "-C -c --git-dir --work-tree --namespace --config-env --attr-source";

/// Config keys whose value is a command, which is analysed.
const HELPER_CONFIG_KEYS: &str = "core.pager core.editor sequence.editor pager.*";

/// Config keys that change which programs git runs.
const SENSITIVE_CONFIG_KEYS: &str = "alias.* include* filter.* protocol.* url.* help.autocorrect diff.external \
    core.hookspath core.fsmonitor core.askpass core.gitproxy core.worktree init.templatedir \
    *command *.cmd *.helper *.program *.textconv *.driver *.uploadpack *.receivepack *.difffilter";

/// Options whose value is never a file name. The value of any other option may be one.
const TEXT_OPTIONS: &str = "-m -e -G --message --grep --author --format --pretty --exclude";

/// Pairs of subcommands and their options whose value is a command.
const COMMAND_OPTIONS: [(&str, &str); 5] = [
    ("rebase", "-x --exec"),
    ("difftool", "-x --extcmd"),
    ("clone", "-u --upload-pack"),
    ("fetch pull ls-remote push archive", "--upload-pack --receive-pack --exec"),
    ("filter-branch", "--tree-filter --index-filter --env-filter --msg-filter --commit-filter"),
];

pub fn analyze_git(analyzer: &mut Analyzer<'_>, call: ProgramCall<'_>) -> Stream {
    let global_args = ParsedArguments::parse_leading_options(call.args(), GLOBAL_VALUE_OPTIONS);
    analyzer.record_invocation(
        call.words,
        Some(call.words.len() - global_args.operands.len()),
        RequiredRule::AnyRule,
    );
    analyzer.analyze_in_subshell(|analyzer| {
        if global_args.has_option("--config-env") {
            let setting = global_args.iter_option_values("--config-env").next();
            analyzer.record_error(AnalysisError::from_dynamic_argument(
                "the value of the `git --config-env` setting",
                setting.unwrap_or(&"".into()),
            ));
        } else if let Some(directory) = global_args.iter_option_values("--exec-path").next() {
            analyzer.record_error(AnalysisError::from_dynamic_argument(
                "the program that git runs from the `--exec-path` directory",
                directory,
            ));
        }
        global_args
            .iter_option_values("-c")
            .for_each(|setting| analyze_config_assignment(analyzer, setting));
        for directory in global_args.iter_option_values("-C") {
            analyzer.record_file_access(directory, &FileAccess::Mention);
            analyzer.change_directory(directory);
        }
        global_args
            .iter_option_values("--git-dir --work-tree")
            .for_each(|directory| analyzer.record_file_access(directory, &FileAccess::Mention));
        match global_args.operands.split_first() {
            Some((ShellValue::Text(name), args)) => analyze_subcommand(analyzer, name, args),
            Some((subcommand, _)) => analyzer.record_error(AnalysisError::from_dynamic_argument(
                "the git subcommand",
                subcommand,
            )),
            None => Stream::Unknown,
        }
    })
}

fn analyze_subcommand(analyzer: &mut Analyzer<'_>, name: &str, words: &[ShellValue]) -> Stream {
    let command_options = COMMAND_OPTIONS.iter().find(|(names, _)| is_listed(name, names));
    let command_options = command_options.map_or("", |(_, options)| options);
    let value_options = match name {
        "commit" | "tag" | "merge" | "stash" | "notes" => "-m --message -F --file -t",
        "blame" | "annotate" => "-S -L",
        "ls-files" => "-x -X --exclude --exclude-from --exclude-per-directory --with-tree --format",
        "log" | "show" | "diff" | "format-patch" => "-S -G --grep --author --output",
        "grep" => "-e -f -m -A -B -C -O? --max-count --max-depth --threads --context",
        "restore" => "-s --source",
        "config" => "-f --file --type",
        "archive" => "-o --output --exec",
        "clone" => "-c --config -u --upload-pack",
        _ => command_options,
    };
    let args = ParsedArguments::parse_interspersed(words, value_options);
    args.iter_option_values(command_options)
        .for_each(|command| analyzer.analyze_in_new_shell(command, None, &Stream::Unknown));
    // `-S` takes a search string, except in `blame`, where it takes a file.
    let pickaxe = if is_listed(name, "blame annotate") { "" } else { "-S" };
    args.iter_values_except(&format!("{TEXT_OPTIONS} {pickaxe}"))
        .for_each(|file| analyzer.record_file_access(file, &FileAccess::Mention));
    let outputs = if name == "archive" { "-o --output" } else { "--output" };
    args.iter_option_values(outputs)
        .for_each(|file| analyzer.record_file_access(file, &FileAccess::Change));

    let words_after = |word: &str| {
        words.iter().position(|w| w.equals_text(word)).map(|index| &words[index + 1..])
    };
    match (name, &args.operands[..]) {
        // With `--cached` the file remains on disk, but the next commit still deletes it.
        ("rm", paths) => record_pathspec_changes(analyzer, &args, paths, &FileAccess::Remove),
        // Restoring from `HEAD` or the index only reverts edits, so it is allowed for every file.
        ("restore", paths)
            if args.iter_option_values("-s --source").any(|source| !source.equals_text("HEAD")) =>
        {
            record_pathspec_changes(analyzer, &args, paths, &FileAccess::ChangeTree);
        }
        ("checkout", [source, ..])
            if let Some(paths) = words_after("--")
                && paths.len() < args.operands.len()
                && !source.equals_text("HEAD") =>
        {
            record_pathspec_changes(analyzer, &args, paths, &FileAccess::ChangeTree);
        }
        // A path outside the repository implies `--no-index`.
        ("diff", files)
            if args.has_option("--no-index") || files.iter().any(may_be_outside_repository) =>
        {
            files.iter().for_each(|file| analyzer.record_file_access(file, &FileAccess::Read));
        }
        ("mv", _) => files::analyze_transfer(analyzer, &args, &FileAccess::Remove),
        ("config", [verb, key, value, ..]) if verb.equals_text("set") => {
            analyze_config_entry(analyzer, key, value)
        }
        ("config", [key, value, ..]) => analyze_config_entry(analyzer, key, value),
        ("clone", _) => args
            .iter_option_values("-c --config")
            .for_each(|s| analyze_config_assignment(analyzer, s)),
        ("bisect", _) if let Some(command @ [_, ..]) = words_after("run") => {
            analyzer.analyze_invocation(command, &Stream::Unknown);
        }
        ("submodule", _) if let Some(command) = words_after("foreach") => {
            let command = ParsedArguments::parse_leading_options(command, "").operands;
            analyzer.change_directory(&ShellValue::ANY_WORD);
            analyzer
                .analyze_invocation(&[&["eval".into()], &command[..]].concat(), &Stream::Unknown);
        }
        ("grep", _) => {
            args.iter_option_values("-O --open-files-in-pager")
                .for_each(|pager| analyzer.analyze_helper_command(pager));
            args.iter_option_values("-f")
                .for_each(|file| analyzer.record_file_access(file, &FileAccess::Read));
            if args.has_option("--no-index") {
                // With `--no-index` this is equivalent to `grep -r`, which also reads outside a
                // repository.
                analyzer.record_file_access(&".".into(), &FileAccess::Read);
            }
            record_pathspec_mentions(analyzer, get_grep_pathspecs(&args));
        }
        ("status" | "ls-files" | "check-ignore", _) => {}
        (_, operands) => record_pathspec_mentions(analyzer, operands),
    }
    infer_stdout(analyzer, name, words, &args)
}

fn record_pathspec_changes(
    analyzer: &mut Analyzer<'_>,
    args: &ParsedArguments,
    pathspecs: &[ShellValue],
    access: &FileAccess,
) {
    if args.has_option("--pathspec-from-file") {
        let list_file =
            args.iter_option_values("--pathspec-from-file").next().or(pathspecs.first());
        analyzer.record_error(AnalysisError::from_dynamic_argument(
            "the content of the `--pathspec-from-file` file",
            list_file.unwrap_or(&"".into()),
        ));
    }
    pathspecs.iter().for_each(|path| analyzer.record_file_access(&parse_pathspec(path), access));
}

/// Returns the operands of `git grep` that follow its pattern.
fn get_grep_pathspecs(args: &ParsedArguments) -> &[ShellValue] {
    args.operands.get(usize::from(!args.has_option("-e -f"))..).unwrap_or_default()
}

fn infer_stdout(
    analyzer: &Analyzer<'_>,
    subcommand: &str,
    words: &[ShellValue],
    args: &ParsedArguments,
) -> Stream {
    match subcommand {
        "ls-files"
            if args.has_option("-o -i --others --ignored")
                && !args.has_option("--exclude-standard") =>
        {
            Stream::Unknown
        }
        "ls-files" if !args.has_option("-i --ignored") => infer_listed_files(&args.operands, None),
        "grep" if args.has_option("--name-only -l --files-with-matches") => {
            infer_listed_files(get_grep_pathspecs(args), search::extract_required_text("git", args))
        }
        // Without `--`, paths cannot be distinguished from revisions.
        "diff" if args.has_option("--name-only") => {
            let paths = words
                .iter()
                .position(|word| word.equals_text("--"))
                .map(|index| &words[index + 1..]);
            // `diff` prints paths relative to the repository root, regardless of the working
            // directory.
            let is_at_root = analyzer
                .get_working_directory()
                .as_text()
                .is_some_and(|cwd| analyzer.environment.root == cwd);
            infer_listed_files(paths.filter(|_| is_at_root).unwrap_or_default(), None)
        }
        "rev-parse" if args.has_option("--show-toplevel") && is_inside_repository(analyzer) => {
            Stream::Text(format!("{}\n", analyzer.environment.root.display()))
        }
        // Model an object id as a number: neither is an option or a file name.
        "merge-base" => Stream::Lines(vec![ShellValue::new_unknown_number()]),
        "rev-parse"
            if args.operands.iter().map(ShellValue::as_text).eq([Some("HEAD")])
                && !args.has_options() =>
        {
            Stream::Lines(vec![ShellValue::new_unknown_number()])
        }
        _ => Stream::Unknown,
    }
}

/// Returns the stream of files that git may list for `pathspecs`.
fn infer_listed_files(pathspecs: &[ShellValue], required_text: Option<String>) -> Stream {
    let pruned_directories = search::UNTRACKED_DIRECTORIES.map(String::from).into();
    let tracked_filter = PathFilter {
        pruned_directories,
        only_files: required_text.is_some(),
        required_text,
        ..PathFilter::default()
    };
    let to_results = |path: &ShellValue| match parse_pathspec(path) {
        ShellValue::Text(path) => Some(tracked_filter.clone().into_search_results(&path)),
        ShellValue::SearchResults { directory, filter } if path.as_text().is_some() => Some(
            PathFilter { path: filter.path, ..tracked_filter.clone() }
                .into_search_results(&directory),
        ),
        value @ ShellValue::SearchResults { .. } => Some(value),
        ShellValue::Pattern(_) | ShellValue::Unknown { .. } => None,
    };
    let results = pathspecs.iter().map(to_results).collect::<Option<Vec<_>>>();
    let all_files = || vec![tracked_filter.clone().into_search_results(".")];
    Stream::Lines(results.filter(|values| !values.is_empty()).unwrap_or_else(all_files))
}

fn record_pathspec_mentions(analyzer: &mut Analyzer<'_>, operands: &[ShellValue]) {
    let is_exclusion =
        |text: &str| [":!", ":^", ":(exclude"].iter().any(|magic| text.starts_with(magic));
    for operand in operands.iter().filter(|operand| !is_exclusion(operand.get_known_prefix())) {
        record_mentions(analyzer, std::slice::from_ref(operand));
        let Some(text) = operand.as_text() else { continue };
        let without_magic = match text.strip_prefix(':') {
            Some(long) if long.starts_with('(') => {
                long.split_once(')').map_or(long, |(_, path)| path)
            }
            Some(short) => short.trim_start_matches(['/', ':']),
            None => text,
        };
        match parse_pathspec(&without_magic.trim_start_matches("**/").into()) {
            ShellValue::SearchResults { filter, .. } if !filter.is_selective() => {}
            ShellValue::Text(path) if path == text => {}
            resolved => analyzer.record_file_access(&resolved, &FileAccess::Mention),
        }
    }
}

fn is_inside_repository(analyzer: &Analyzer<'_>) -> bool {
    analyzer
        .get_working_directory()
        .as_text()
        .is_some_and(|cwd| std::path::Path::new(cwd).starts_with(analyzer.environment.root))
}

/// Converts a pathspec to a value. git expands globs itself, and its `*` also matches `/`.
fn parse_pathspec(path: &ShellValue) -> ShellValue {
    match path.as_text() {
        Some(text) if text.starts_with(':') => ShellValue::ANY_WORD,
        Some(text) if wildcard::has_wildcard(text) => {
            let literal = text.split(wildcard::METACHARACTERS).next().unwrap_or_default();
            let (directory, glob) = text.split_at(literal.rfind('/').map_or(0, |slash| slash + 1));
            let filter = PathFilter { path: Some(glob.to_owned()), ..PathFilter::default() };
            filter.into_search_results(if directory.is_empty() { "." } else { directory })
        }
        _ => path.clone(),
    }
}

fn analyze_config_assignment(analyzer: &mut Analyzer<'_>, setting: &ShellValue) {
    match setting.split_assignment() {
        Some((key, value)) => analyze_config_entry(analyzer, &key.into(), &value),
        None => analyze_config_entry(analyzer, setting, &"true".into()),
    }
}

fn analyze_config_entry(analyzer: &mut Analyzer<'_>, key: &ShellValue, value: &ShellValue) {
    let Some(key) = key.as_text().map(str::to_lowercase) else {
        analyzer.record_error(AnalysisError::from_dynamic_argument("the git config key", key));
        return;
    };
    if is_listed(&key, SENSITIVE_CONFIG_KEYS) {
        let reason = format!("setting `{key}` changes which programs git runs");
        analyzer
            .record_error(AnalysisError::new(reason, "run the git command without this setting"));
    } else if is_listed(&key, HELPER_CONFIG_KEYS) && !value.equals_text("false") {
        analyzer.analyze_helper_command(value);
    }
}

fn may_be_outside_repository(operand: &ShellValue) -> bool {
    operand
        .as_text()
        .is_some_and(|path| path.starts_with('/') || path.split('/').any(|name| name == ".."))
}
