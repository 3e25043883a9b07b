//! Loads the example files in the docs with the real parsers, and runs the example commands with
//! the real binary.

use std::collections::BTreeSet;

use clap::error::ErrorKind;
use orch::internals::{Config, Document, Manifest, Rules, SchemaKind, SourceFile, Topic, TopicId};
use regex::Regex;
use serde_json::{Value, json};

use super::{DocPage, get_project_root, is_rule_file};
use crate::support::{CommandOutput, TestEnv, TestRepo};

/// Returns every fenced code block in `language`, with the page's file name as its source name.
fn collect_examples(language: &str) -> Vec<SourceFile> {
    let extract_sources = |page: &DocPage| {
        let name = page.name().to_owned();
        page.extract_code_blocks(language)
            .into_iter()
            .map(move |text| SourceFile { name: name.clone(), text })
    };
    let examples: Vec<SourceFile> = DocPage::load_all().iter().flat_map(extract_sources).collect();
    assert!(!examples.is_empty(), "the docs contain no `{language}` code block");
    examples
}

#[test]
fn loads_every_example_file() {
    for source in collect_examples("toml") {
        if is_rule_file(&source.text) {
            Rules::default().add_file(&source).unwrap()
        } else {
            drop(Config::parse(&source).unwrap())
        }
    }
    for source in collect_examples("json") {
        let value: Value = source.parse_json().unwrap();
        if value["permissions"].is_object() {
            Manifest::parse(&source).unwrap();
        } else if value["sections"].is_array() {
            Document::parse(&source.name, source.text.as_bytes()).unwrap();
        }
    }
    let repo = TestRepo::without_remote();
    for SourceFile { name, text } in collect_examples("markdown") {
        if text.contains("\n# ") {
            Topic::parse(TopicId::from_reference("example"), &name, text.as_bytes()).unwrap();
        } else {
            repo.write_file(".orch/team/example.md", text);
            repo.run_orch(&["team"]).assert_exit_code(0).assert_stdout_contains("example");
        }
    }
    for SourceFile { name, text } in collect_examples("yaml") {
        serde_saphyr::from_str::<Value>(&text).expect(&name);
    }
}

#[test]
fn parses_every_documented_command_line() {
    let command_pattern = Regex::new(r"(?m)(?:^\$? *|&& |-- )(orch [^#>&\n]*)").unwrap();
    let mut lines: Vec<(String, String, bool)> = Vec::new();
    for SourceFile { name, text } in
        collect_examples("sh").into_iter().chain(collect_examples("console"))
    {
        let commands = command_pattern.captures_iter(&text).map(|captures| captures[1].to_owned());
        lines.extend(commands.map(|line| (name.clone(), line, true)));
    }
    // Inline code may omit a command's required arguments. Brackets and `|` denote synopsis syntax.
    for page in DocPage::load_all().iter().filter(|page| page.name() != "reference.md") {
        let is_command = |span: &String| span.starts_with("orch ") && !span.contains("COMMAND");
        let spans =
            page.extract_code_spans().filter(is_command).filter(|span| !span.contains(['|', '…']));
        lines.extend(
            spans.map(|span| (page.name().to_owned(), span.replace(['[', ']'], ""), false)),
        );
    }
    assert!(lines.len() > 100, "expected more than 100 command lines, got {}", lines.len());
    let allowed_errors = [
        ErrorKind::MissingRequiredArgument,
        ErrorKind::MissingSubcommand,
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand,
    ];
    let errors = lines.iter().filter_map(|(page, line, is_complete)| {
        let words = shlex::split(line.split(" >").next().unwrap()).unwrap();
        let error = orch::internals::build_public_command().try_get_matches_from(words).err()?;
        let is_valid =
            error.exit_code() == 0 || !is_complete && allowed_errors.contains(&error.kind());
        (!is_valid).then(|| format!("{page}: {line}\n{error}"))
    });
    assert_eq!(errors.collect::<String>(), "");
}

#[test]
fn documented_settings_exist_in_schema() {
    let schema = SchemaKind::Config.generate_schema();
    let setting_pattern = Regex::new(r"^(\w+)\.(\w+)( = .*)?$").unwrap();
    let file_extensions = ["md", "json", "toml", "rs", "py", "sh"];
    for page in DocPage::load_all() {
        for span in page.extract_code_spans() {
            let Some(captures) = setting_pattern.captures(&span) else { continue };
            let table = &schema["properties"][&captures[1]];
            if table["properties"].is_object() && !file_extensions.contains(&&captures[2]) {
                assert!(
                    table["properties"][&captures[2]].is_object(),
                    "{}: the setting `{span}` is not in the config schema",
                    page.name()
                );
            }
        }
    }
}

/// Runs the examples of each page in order, in one repository. Those that require another program
/// are only checked for syntax.
#[test]
fn runs_or_syntax_checks_every_shell_example() {
    let mut executed_count = 0;
    for page in DocPage::load_all().iter().filter(|page| !page.extract_code_blocks("sh").is_empty())
    {
        let repo = create_example_repo();
        for block in page.extract_code_blocks("sh") {
            let is_runnable_line = |line: &str| {
                ["orch ", "git ", "mkdir "].iter().any(|program| line.starts_with(program))
                    && !line.starts_with("orch ui")
            };
            let is_runnable = block.lines().filter(|line| !line.is_empty()).all(is_runnable_line);
            let script = block.replace("orch watch", "orch watch --once");
            let flags = if is_runnable { "-ec" } else { "-nc" };
            let output =
                CommandOutput::from_command(repo.build_command("sh").args([flags, &script]));
            assert_eq!(
                output.exit_code,
                Some(0),
                "{}:\n{block}\n{}",
                page.name(),
                output.to_combined_text()
            );
            executed_count += usize::from(is_runnable);
        }
        if page.name() == "README.md" {
            assert_eq!(repo.list_landed_milestones(), ["add-a-json-flag 1"]);
        }
    }
    assert!(
        executed_count >= 10,
        "expected at least 10 shell examples to run, got {executed_count}"
    );
}

fn create_example_repo() -> TestRepo {
    let repo = TestRepo::new();
    let orch = repo.build_orch_command(&[]).get_program().to_owned();
    std::os::unix::fs::symlink(orch, repo.resolve_path("bin/orch")).unwrap();
    let draft =
        json!({"reply": "Here.", "topics": [{"title": "Export CSV", "body": "As a file."}]});
    repo.set_role_script("manager", &format!("echo '{draft}'"));
    repo.write_file(".orch/context/game/saves.json", r#"{"title": "Saved games", "sections": []}"#);
    repo.push_config("context.embeddings = false");
    repo
}

#[test]
fn documented_json_keys_match_output() {
    let repo = TestRepo::new();
    let page = DocPage::load(get_project_root().join("docs/json.md"));
    repo.push_topic("t");
    repo.run_watch_once().assert_exit_code(0);
    repo.push_topic("open");
    let nested_value_pattern = Regex::new(r"\[[^\[\]]*\]|: \{[^{}]*\}").unwrap();
    let key = Regex::new(r#"[{,] ?"(\w+)""#).unwrap();
    let landed_commit = repo.run_git(&["rev-parse", "HEAD~"]);
    let commands = format!(
        "status, plan open, chat, team, log t, why {landed_commit}, verify, hooks status, doctor"
    );
    for command in commands.split(", ") {
        let args: Vec<&str> = command.split(' ').chain(["--json"]).collect();
        let row = page.text.split(&format!("| `{}` | `", args[0])).nth(1).unwrap();
        let mut shape = row.split('`').next().unwrap().to_owned();
        while nested_value_pattern.is_match(&shape) {
            shape = nested_value_pattern.replace_all(&shape, "").into_owned();
        }
        let documented_keys: BTreeSet<_> =
            key.captures_iter(&shape).map(|key| key[1].to_owned()).collect();
        let actual_keys =
            repo.run_orch(&args).parse_json().as_object().unwrap().keys().cloned().collect();
        assert_eq!(documented_keys, actual_keys, "{command}");
    }
}

#[test]
fn readme_transcript_matches_demo_output() {
    let clock = r"^\d\d:\d\d:\d\d";
    let commit = r"\b[0-9a-f]{7}\b";
    let volatile_pattern = Regex::new(&format!("{clock}|{commit}")).unwrap();
    let normalize = |line: &str| volatile_pattern.replace_all(line, "").trim().to_owned();
    let demo_output = TestEnv::new().run_orch(&["demo", "../demo"]).assert_exit_code(0).stdout;
    let mut remaining_lines = demo_output.lines().map(normalize);
    for expected_line in
        DocPage::load(get_project_root().join("README.md")).extract_code_blocks("text")[0].lines()
    {
        assert!(
            remaining_lines.any(|line| line == normalize(expected_line)),
            "expected the README line `{expected_line}` at this position in the demo output:\n{demo_output}"
        );
    }
}
