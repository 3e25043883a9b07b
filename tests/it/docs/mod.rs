//! Checks that the README and the documentation match this build.

mod examples;
mod layers;
mod links;
mod reference;

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

fn get_project_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub struct DocPage {
    path: PathBuf,
    text: String,
}

impl DocPage {
    fn load(path: PathBuf) -> Self {
        Self { text: fs::read_to_string(&path).unwrap(), path }
    }

    pub fn load_all() -> Vec<Self> {
        let files = [get_project_root(), &get_project_root().join("docs")]
            .map(|directory| fs::read_dir(directory).unwrap());
        let paths = files.into_iter().flatten().map(|entry| entry.unwrap().path());
        paths
            .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
            .map(Self::load)
            .collect()
    }

    fn name(&self) -> &str {
        self.path.file_name().unwrap().to_str().unwrap()
    }

    fn parse_events(&self) -> Parser<'_> {
        Parser::new_ext(&self.text, Options::ENABLE_TABLES)
    }

    /// Returns the text of each fenced code block in `language`.
    pub fn extract_code_blocks(&self, language: &str) -> Vec<String> {
        let mut events = self.parse_events();
        let mut blocks = Vec::new();
        while let Some(event) = events.next() {
            if event == Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language.into()))) {
                blocks.push(collect_text(&mut events));
            }
        }
        blocks
    }

    /// Returns the text of each inline code span.
    fn extract_code_spans(&self) -> impl Iterator<Item = String> {
        self.parse_events().filter_map(|event| match event {
            Event::Code(code) => Some(code.into_string()),
            _ => None,
        })
    }
}

/// Concatenates the text and code events at the start of `events`.
fn collect_text(events: &mut Parser<'_>) -> String {
    let texts = events.map_while(|event| match event {
        Event::Text(text) | Event::Code(text) => Some(text.into_string()),
        _ => None,
    });
    texts.collect()
}

/// Returns whether the TOML example `toml` is a rule file rather than a config file.
pub fn is_rule_file(toml: &str) -> bool {
    ["[[forbid]]", "[[codegen]]", "[[protect]]"].iter().any(|table| toml.contains(table))
}
