//! Creates a repository's initial orch files and new topics. Never overwrites a file.

use std::io::{ErrorKind, Write as _};
use std::path::Path;

use anyhow::{Result, bail};
use fs_err::{self as fs, File};
use serde_json::{Value, json};

use super::detect::{self, Toolchain};
use super::{CiProvider, RulePack};
use crate::model::topic::{TOPICS_DIR, TopicId};
use crate::policy::schema::SchemaKind;
use crate::policy::{CONFIG_PATH, DEFAULT_MANIFEST, MANIFEST_PATH};
use crate::util::text::{self, HintedError, slugify, to_single_line};

pub struct InitOutcome {
    pub files: Vec<InitFile>,
    /// The detected test commands.
    pub checks: Vec<String>,
}

pub struct InitFile {
    pub path: &'static str,
    /// False if the file already existed and was not modified.
    pub created: bool,
}

pub struct InitOptions<'a> {
    pub agents: bool,
    pub packs: &'a [RulePack],
    pub ci: Option<CiProvider>,
    /// Whether topics land by pull request, because trunk is protected.
    pub by_pull_request: bool,
}

pub fn init_repository(
    root: &Path,
    InitOptions { agents, packs, ci, by_pull_request }: InitOptions<'_>,
) -> Result<InitOutcome> {
    let toolchains = detect::detect_toolchains(root);
    let config = render_config(&toolchains, agents, by_pull_request)?;
    let mut files =
        vec![(CONFIG_PATH, SchemaKind::Config.get_schema_directive().to_owned() + &config)];
    if agents {
        files.push((MANIFEST_PATH, render_manifest(&toolchains)));
    }
    let with_schema_directive =
        |pack: &RulePack| SchemaKind::Rules.get_schema_directive().to_owned() + pack.text();
    files.extend(packs.iter().map(|pack| (pack.path(), with_schema_directive(pack))));
    files.extend(
        [SchemaKind::Config, SchemaKind::Rules]
            .map(|kind| (kind.path(), format!("{:#}\n", kind.generate_schema()))),
    );
    files.extend(ci.iter().flat_map(|ci| ci.generate_files(root)));
    let files = files.into_iter().map(|(path, text)| {
        Ok(InitFile { path, created: create_file_if_absent(root, path, &text)? })
    });
    let checks = toolchains.iter().filter_map(|toolchain| toolchain.check.clone()).collect();
    Ok(InitOutcome { files: files.collect::<Result<_>>()?, checks })
}

fn render_config(toolchains: &[Toolchain], agents: bool, by_pull_request: bool) -> Result<String> {
    let tested_toolchains: Vec<&Toolchain> =
        toolchains.iter().filter(|toolchain| toolchain.check.is_some()).collect();
    let checks = tested_toolchains.iter().map(|toolchain| {
        json!({"name": if tested_toolchains.len() == 1 { "test" } else { toolchain.name }, "run": toolchain.check})
    });
    let setup: Vec<&str> =
        toolchains.iter().filter_map(|toolchain| toolchain.setup.as_deref()).collect();
    let fields = json!({"checks": Value::from_iter(checks), "setup": setup.join(" && "), "agents": agents, "by_pull_request": by_pull_request});
    let mut templates = text::create_template_environment()?;
    templates.add_filter("toml", |text: &str| toml::Value::from(text).to_string());
    Ok(templates.render_str(include_str!("config.toml.jinja"), minijinja::value::Serde(&fields))?)
}

/// Returns the default manifest without the programs of undetected toolchains. If `toolchains` is
/// empty, all programs are kept.
fn render_manifest(toolchains: &[Toolchain]) -> String {
    let is_used = |program| {
        toolchains.iter().any(|toolchain| toolchain.programs.split(' ').any(|name| name == program))
    };
    let unused = detect::TOOLCHAIN_PROGRAMS
        .split(' ')
        .filter(|program| !toolchains.is_empty() && !is_used(*program));
    // Edit as text to preserve the compact formatting.
    let text = unused.fold(DEFAULT_MANIFEST.to_owned(), |text, program| {
        text.replace(&format!(" \"Bash({program} *)\","), "")
    });
    text.lines()
        .filter(|line| line.is_empty() || !line.trim().is_empty())
        .flat_map(|line| [line, "\n"])
        .collect()
}

/// Returns `title`, prefixed with a number if a topic with the same id exists.
pub fn make_unique_title(root: &Path, title: &str) -> String {
    let is_unused = |title: &String| {
        let id = TopicId::from_reference(&slugify(title));
        [format!("{TOPICS_DIR}/{id}.md"), id.to_done_path()]
            .iter()
            .all(|path| !root.join(path).exists())
    };
    let numbered_titles = (2..).map(|number| format!("({number}) {title}"));
    [title.to_owned()].into_iter().chain(numbered_titles).find(is_unused).unwrap_or_default()
}

/// Creates a topic file and returns its path relative to `root`.
pub fn create_topic(root: &Path, title: &str, body: Option<&str>) -> Result<String> {
    let (title, name) = (to_single_line(title, 200), slugify(title));
    if name.is_empty() {
        bail!(HintedError::new(
            format!("the topic title `{title}` must contain a letter or a digit"),
            "try `orch new \"Add a --json flag\"`"
        ));
    }
    let path = format!("{TOPICS_DIR}/{name}.md");
    if root.join(TopicId::from_reference(&name).to_done_path()).exists() {
        bail!(HintedError::new(
            format!("a finished topic is already named `{name}`"),
            "choose another title"
        ));
    }
    let body = body.map_or_default(|body| format!("\n{}\n", body.trim()));
    if !create_file_if_absent(root, &path, &format!("# {title}\n{body}"))? {
        bail!(HintedError::new(
            format!("{path} already exists"),
            "edit it, or choose another title"
        ));
    }
    Ok(path)
}

/// Creates the file `path` with `text`. Returns `false` if it already exists.
fn create_file_if_absent(root: &Path, path: &str, text: &str) -> Result<bool> {
    let file = root.join(path);
    let write = || {
        fs::create_dir_all(file.parent().unwrap_or(root))?;
        File::create_new(&file)?.write_all(text.as_bytes())
    };
    match write() {
        Err(error)
            if error.kind() == ErrorKind::AlreadyExists && file.symlink_metadata().is_ok() =>
        {
            Ok(false)
        }
        result => Ok(result.map(|()| true)?),
    }
}
