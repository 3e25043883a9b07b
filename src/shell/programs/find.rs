//! Analysis of `find`, whose actions can run commands on matches, delete them, or write files.

use super::{ProgramCall, xargs};
use crate::shell::analyzer::Analyzer;
use crate::shell::value::Stream;
use crate::shell::wildcard::is_listed;
use crate::shell::{AnalysisError, FileAccess, PathFilter, RequiredRule, ShellValue};

/// Tests and options that are followed by one value.
const VALUE_OPTIONS: &str = "-name -iname -path -ipath -wholename -iwholename -regex -iregex -regextype \
    -lname -ilname -type -xtype -size -perm -user -group -uid -gid -links -inum -samefile -newer \
    -newermt -anewer -cnewer -mtime -mmin -atime -amin -ctime -cmin -maxdepth -mindepth -printf";

pub fn analyze_find(analyzer: &mut Analyzer<'_>, call: ProgramCall<'_>) -> Stream {
    call.record_invocation(analyzer, RequiredRule::AnyRule);
    let is_option = |arg: &&ShellValue| {
        ["-H", "-L", "-P", "-E", "--"].iter().any(|option| arg.equals_text(option))
    };
    let args = &call.args()[call.args().iter().take_while(is_option).count()..];
    let roots =
        args.iter().take_while(|arg| !arg.get_known_prefix().starts_with(['-', '(', '!'])).count();
    let (roots, expression) = args.split_at(roots);
    let dynamic_argument = args
        .iter()
        .find(|arg| arg.may_split())
        .or_else(|| roots.iter().find(|root| root.to_sample_text().is_none()));
    if let Some(argument) = dynamic_argument {
        return analyzer
            .record_error(AnalysisError::from_dynamic_argument("the `find` argument", argument));
    }

    let (base_filter, expression) = parse_global_filter(expression);
    let mut evaluator = FindEvaluator::new(roots, base_filter);
    let mut prints_paths = true;
    let mut rest = expression.iter();
    while let Some(word) = rest.next() {
        if !analyzer.consume_fuel(evaluator.estimate_size()) {
            return Stream::Unknown;
        }
        let is_negated = std::mem::take(&mut evaluator.negates_next);
        match word.as_text().unwrap_or_default() {
            action @ ("-exec" | "-ok" | "-execdir" | "-okdir") => {
                let command = take_command(&mut rest);
                evaluator.analyze_action(analyzer, &command, action.ends_with("dir"));
            }
            "-delete" => evaluator.analyze_action(analyzer, &["rm".into(), "{}".into()], false),
            "-fprint" | "-fprint0" | "-fprintf" | "-fls" => {
                rest.next().inspect(|file| analyzer.record_file_access(file, &FileAccess::Change));
            }
            "-files0-from" => {
                return analyzer.record_error(AnalysisError::from_dynamic_argument(
                    "the content of the `find -files0-from` file",
                    rest.next().unwrap_or(word),
                ));
            }
            "" => {
                return analyzer.record_error(AnalysisError::from_dynamic_argument(
                    "the `find` expression",
                    word,
                ));
            }
            test if is_listed(test, VALUE_OPTIONS) => {
                evaluator.apply_test(test, rest.next(), is_negated);
            }
            operator => evaluator.apply_operator(operator, is_negated),
        }
        prints_paths &= !["-exec", "-ok", "-printf", "-ls"]
            .iter()
            .any(|a| word.get_known_prefix().starts_with(a));
    }
    if prints_paths {
        Stream::Lines(evaluator.list_printed_paths(analyzer))
    } else {
        Stream::Unknown
    }
}

/// Parses leading `-maxdepth N` and `-path GLOB -prune -o` clauses, which apply to the whole
/// search. Returns their filter and the remaining expression.
fn parse_global_filter(mut expression: &[ShellValue]) -> (PathFilter, &[ShellValue]) {
    let mut base_filter = PathFilter::default();
    // `-depth` and `-delete` visit a directory after its contents, which disables `-prune`.
    let can_prune =
        !expression.iter().any(|word| word.equals_text("-depth") || word.equals_text("-delete"));
    loop {
        let words: Vec<&str> = expression.iter().take(4).map_while(ShellValue::as_text).collect();
        let length = match words[..] {
            ["-maxdepth", depth, ..] => {
                base_filter.max_depth = depth.parse().ok();
                2
            }
            [_, glob, ..] if !can_prune || glob.contains('[') => break,
            ["-path", glob, "-prune", "-o"] => {
                base_filter.excluded_paths.extend([glob.to_owned(), format!("{glob}/*")]);
                4
            }
            ["-name", glob, "-prune", "-o"] if !glob.contains('/') => {
                base_filter.excluded_names.push(glob.to_owned());
                base_filter.pruned_directories.push(glob.to_owned());
                4
            }
            _ => break,
        };
        expression = &expression[length..];
    }
    (base_filter, expression)
}

fn take_command(rest: &mut std::slice::Iter<'_, ShellValue>) -> Vec<ShellValue> {
    let mut command: Vec<ShellValue> = Vec::new();
    for word in rest {
        if word.equals_text(";")
            || (word.equals_text("+") && command.last().is_some_and(|last| last.equals_text("{}")))
        {
            break;
        }
        command.push(word.clone());
    }
    command
}

/// The evaluation state of a `find` expression. Each list of filters is a disjunction.
struct FindEvaluator<'a> {
    roots: &'a [ShellValue],
    current_filters: Vec<PathFilter>,
    group: ExpressionGroup,
    enclosing_groups: Vec<ExpressionGroup>,
    /// The filters that have reached a `-print` action.
    printed_filters: Vec<PathFilter>,
    is_pruned: bool,
    negates_next: bool,
}

/// The whole expression, or a parenthesised subexpression.
struct ExpressionGroup {
    /// The filters in effect at the start of the group.
    entry_filters: Vec<PathFilter>,
    /// The filters of the group's completed `-o` alternatives.
    completed_alternatives: Vec<PathFilter>,
    is_negated: bool,
}

impl<'a> FindEvaluator<'a> {
    fn new(roots: &'a [ShellValue], base_filter: PathFilter) -> Self {
        let filters = vec![base_filter];
        Self {
            roots,
            current_filters: filters.clone(),
            group: ExpressionGroup {
                entry_filters: filters,
                completed_alternatives: Vec::new(),
                is_negated: false,
            },
            enclosing_groups: Vec::new(),
            printed_filters: Vec::new(),
            is_pruned: false,
            negates_next: false,
        }
    }

    fn estimate_size(&self) -> usize {
        self.current_filters
            .iter()
            .chain(&self.group.entry_filters)
            .map(PathFilter::estimate_size)
            .sum()
    }

    fn apply_test(&mut self, test: &str, value: Option<&ShellValue>, is_negated: bool) {
        let Some(value) = value else { return };
        // Skip globs with a character class: class matching over-approximates, which would exclude
        // too many paths.
        let exact_glob = value.as_text().filter(|glob| !glob.contains('[')).map(str::to_owned);
        for filter in &mut self.current_filters {
            match (test, is_negated) {
                ("-name" | "-iname", false) if filter.name.is_none() => {
                    filter.name = value.to_sample_text()
                }
                ("-name" | "-iname", true) => filter.excluded_names.extend(exact_glob.clone()),
                ("-path" | "-ipath" | "-wholename", true) => {
                    filter.excluded_paths.extend(exact_glob.clone())
                }
                ("-type", false) => {
                    filter.only_directories |= value.equals_text("d");
                    filter.only_files |= value.equals_text("f");
                }
                _ => {}
            }
        }
    }

    fn apply_operator(&mut self, operator: &str, is_negated: bool) {
        match operator {
            "!" | "-not" => self.negates_next = !is_negated,
            "-o" | "-or" | "," => {
                let alternative =
                    std::mem::replace(&mut self.current_filters, self.group.entry_filters.clone());
                if !std::mem::take(&mut self.is_pruned) || !self.enclosing_groups.is_empty() {
                    self.group.completed_alternatives.extend(alternative);
                }
            }
            "(" => {
                let inner = ExpressionGroup {
                    entry_filters: self.current_filters.clone(),
                    completed_alternatives: Vec::new(),
                    is_negated,
                };
                self.enclosing_groups.push(std::mem::replace(&mut self.group, inner));
            }
            ")" if let Some(outer) = self.enclosing_groups.pop() => {
                let inner = std::mem::replace(&mut self.group, outer);
                if inner.is_negated {
                    self.current_filters = inner.entry_filters;
                } else {
                    self.current_filters.extend(inner.completed_alternatives);
                }
            }
            "-prune" => self.is_pruned = true,
            "-print" | "-print0" => self.printed_filters.extend(self.current_filters.clone()),
            "-empty" if !is_negated => {
                self.current_filters.iter_mut().for_each(|filter| filter.only_empty = true)
            }
            _ => {}
        }
    }

    fn list_printed_paths(&self, analyzer: &mut Analyzer<'_>) -> Vec<ShellValue> {
        if self.printed_filters.is_empty() {
            self.build_search_results(
                analyzer,
                &[&self.group.completed_alternatives[..], &self.current_filters].concat(),
            )
        } else {
            self.build_search_results(analyzer, &self.printed_filters)
        }
    }

    fn build_search_results(
        &self,
        analyzer: &mut Analyzer<'_>,
        filters: &[PathFilter],
    ) -> Vec<ShellValue> {
        let current_directory = [ShellValue::from(".")];
        let roots = if self.roots.is_empty() { &current_directory } else { self.roots };
        let results = filters.iter().flat_map(|filter| {
            roots.iter().map(move |root| match root.as_text() {
                Some(directory) => {
                    let name = filter.name.clone().or_else(|| Some("*".to_owned()));
                    PathFilter { name, root_argument: directory.to_owned(), ..filter.clone() }
                        .into_search_results(directory)
                }
                None => ShellValue::Unknown { prefix: "./".to_owned(), may_split: false },
            })
        });
        results.take_while(|value| analyzer.consume_fuel(value.estimate_size())).collect()
    }

    fn analyze_action(
        &self,
        analyzer: &mut Analyzer<'_>,
        command: &[ShellValue],
        is_execdir: bool,
    ) {
        if command.is_empty() {
            return;
        }
        for item in self.build_search_results(analyzer, &self.current_filters) {
            analyzer.analyze_in_subshell(|analyzer| {
                let mut items = vec![item];
                if is_execdir {
                    items = analyzer.resolve_absolute_paths(&items[0]);
                    analyzer.change_directory(&ShellValue::ANY_WORD);
                }
                items.iter().for_each(|item| {
                    xargs::analyze_with_substitution(analyzer, command, Some("{}"), item)
                });
            });
        }
    }
}
