//! Generates `docs/reference.md` from the CLI definition and the JSON schemas.

use std::fs;

use clap::builder::StyledStr;
use clap::{Arg, Command};
use orch::internals::SchemaKind;
use serde_json::Value;

use super::get_project_root;

const INTRODUCTION: &str = "\
# Reference

[Commands](#commands), [config](#config) and [rules](#rules). This page is generated from the code by
`ORCH_TEST_WRITE=1 cargo test reference`.

## Commands

Exit code 0 is success, 1 is a negative result, and 2 is an error. [JSON output](json.md) describes the output of `--json`.
`ORCH_LOG=debug` shows each program that orch runs.
";

const TRUNK_OPTIONS_INTRODUCTION: &str = "
Commands whose synopsis has `[TRUNK]` also accept these options. They work whether or not the engine is running, and default to
the trunk that the engine last used.
";

const CONFIG_INTRODUCTION: &str = "
## Config

orch reads `.orch/config.toml` from trunk, so a change applies once it is pushed. An unknown key is an error that names
the file, the line and the nearest valid key. While the policy on trunk is invalid no new work starts; `orch watch` reports
the error, keeps running, and resumes when it is fixed. Durations and sizes have a unit, as in `\"90s\"` and `\"2 GiB\"`.

Globs start at the repository's root. `*` stays within a segment, `**` crosses segments, and a directory name matches all of
its contents.
";

const RULES_INTRODUCTION: &str = "
## Rules

The keys of `.orch/rules/*.toml`. [Rules and the manifest](rules.md) has examples.
";

#[test]
fn reference_matches_generated_page() {
    let mut orch = orch::internals::build_public_command().disable_help_subcommand(true);
    orch.build();
    let global_options = orch.get_arguments().filter(|arg| arg.is_global_set());
    let trunk_options =
        orch.find_subcommand("status").unwrap().get_arguments().filter(is_trunk_option);
    let index = orch.get_subcommands().map(|name| format!("[{name}](#orch-{name})"));
    let page = [
        INTRODUCTION,
        &format!("\n{}\n", index.collect::<Vec<_>>().join(" · ")),
        "\nEvery command takes these options.\n",
        &render_arguments(global_options),
        TRUNK_OPTIONS_INTRODUCTION,
        &render_arguments(trunk_options),
        &render_commands(&orch),
        CONFIG_INTRODUCTION,
        &render_config_keys("", &SchemaKind::Config.generate_schema()),
        RULES_INTRODUCTION,
        &render_config_keys("", &SchemaKind::Rules.generate_schema()),
    ]
    .concat();

    let path = get_project_root().join("docs/reference.md");
    if std::env::var_os("ORCH_TEST_WRITE").is_some() {
        fs::write(&path, &page).unwrap();
    }
    let stored_page = fs::read_to_string(path).unwrap();
    let diff = similar::TextDiff::from_lines(&stored_page, &page).unified_diff().to_string();
    assert!(
        diff.is_empty(),
        "docs/reference.md is out of date; run `ORCH_TEST_WRITE=1 cargo test reference`:\n{diff}"
    );
}

fn is_trunk_option(arg: &&Arg) -> bool {
    matches!(arg.get_long(), Some("remote" | "branch"))
}

fn render_commands(parent: &Command) -> String {
    let render_section = |command: &Command| {
        let name = command.get_bin_name().unwrap();
        let is_local = |arg: &&Arg| {
            let is_inherited = parent.get_arguments().any(|other| other.get_id() == arg.get_id());
            !(is_inherited || arg.is_hide_set() || is_trunk_option(arg) || arg.get_id() == "help")
        };
        let local_arguments = || command.get_arguments().filter(is_local);
        let mut synopsis = vec![name.to_owned()];
        synopsis.extend(
            local_arguments().any(|arg| !arg.is_positional()).then(|| "[OPTIONS]".to_owned()),
        );
        synopsis
            .extend(command.get_arguments().find(is_trunk_option).map(|_| "[TRUNK]".to_owned()));
        synopsis.extend(local_arguments().filter(|arg| arg.is_positional()).map(Arg::to_string));
        synopsis.extend(command.is_subcommand_required_set().then(|| "<COMMAND>".to_owned()));
        let description = format_help(command.get_long_about().or(command.get_about()), name);
        let text = format!("`{}`: {description}.", synopsis.join(" "));
        format!(
            "\n### {name}\n\n{text}\n{}{}",
            render_arguments(local_arguments()),
            render_commands(command)
        )
    };
    parent.get_subcommands().map(render_section).collect()
}

fn format_help(help: Option<&StyledStr>, name: &str) -> String {
    let help = help.unwrap_or_else(|| panic!("{name} has no help text")).to_string();
    help.split("\n\n").map(|part| part.trim_end_matches('.')).collect::<Vec<_>>().join(". ")
}

fn render_arguments<'a>(arguments: impl Iterator<Item = &'a Arg>) -> String {
    let build_row = |arg: &Arg| {
        let name = match (arg.get_short(), arg.get_long()) {
            (Some(short), Some(_)) => format!("`-{short}`, `{arg}`"),
            _ => format!("`{arg}`"),
        };
        let mut description = format_help(arg.get_long_help().or(arg.get_help()), &name);
        if arg.get_action().takes_values() {
            let values = arg.get_possible_values();
            description += &format_allowed_values(values.iter().map(|value| value.get_name()));
            for default in arg.get_default_values() {
                description += &format!(" [default: {}]", default.display());
            }
        }
        description.extend(arg.get_env().map(|variable| format!(" [env: {}]", variable.display())));
        vec![name, description]
    };
    render_table(&["Argument", "Meaning"], arguments.map(build_row))
}

/// Renders the keys of the TOML table at `path`, followed by its subtables.
fn render_config_keys(path: &str, schema: &Value) -> String {
    let mut rows = Vec::new();
    let mut sections = String::new();
    for (key, property) in schema["properties"].as_object().unwrap() {
        let key_path = format!("{path}.{key}").trim_start_matches('.').to_owned();
        let description = property["description"]
            .as_str()
            .unwrap_or_else(|| panic!("the schema key `{key_path}` has no description"));
        let mut append_section = |heading: String, path: &str, schema: &Value| {
            sections += &format!(
                "\n### `{heading}`\n\n{description}.\n{}",
                render_config_keys(path, schema)
            );
        };
        let items = &property["items"];
        let entry_schema = &property["additionalProperties"];
        if items["properties"].is_object() {
            append_section(format!("[[{key_path}]]"), &key_path, items);
        } else if entry_schema["properties"].is_object() {
            append_section(format!("[{key_path}.NAME]"), &key_path, entry_schema);
        } else if property["properties"].is_object() && key != "roles" {
            append_section(format!("[{key_path}]"), &key_path, property);
        } else {
            let is_required =
                schema["required"].as_array().is_some_and(|keys| keys.contains(&(&**key).into()));
            let default = match &property["default"] {
                Value::Null if is_required => "Required".to_owned(),
                Value::Null => String::new(),
                value => {
                    format!("`{}`", serde_json::from_value::<toml::Value>(value.clone()).unwrap())
                }
            };
            let kind = property["type"].as_str().unwrap_or("string").replace("object", "table");
            let description = description.to_owned()
                + &format_allowed_values(list_enum_values(property).chain(list_enum_values(items)));
            rows.push(vec![format!("`{key}`"), kind, default, description]);
        }
    }
    render_table(&["Key", "Type", "Default", "Meaning"], rows.into_iter()) + &sections
}

fn list_enum_values(schema: &Value) -> impl Iterator<Item = &str> {
    let list = |keyword| schema[keyword].as_array().into_iter().flatten();
    list("enum").chain(list("oneOf").map(|choice| &choice["const"])).filter_map(Value::as_str)
}

fn format_allowed_values<'a>(values: impl Iterator<Item = &'a str>) -> String {
    let values: Vec<String> = values.map(|value| format!("`{value}`")).collect();
    if values.is_empty() { String::new() } else { format!(" ({})", values.join(", ")) }
}

fn render_table(headers: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let format_row = |cells: Vec<String>| {
        let cells: Vec<String> = cells.iter().map(|cell| cell.replace('|', "\\|")).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    match rows.map(format_row).collect::<String>() {
        body if body.is_empty() => body,
        body => format!("\n| {} |\n|{}\n{body}", headers.join(" | "), "---|".repeat(headers.len())),
    }
}
