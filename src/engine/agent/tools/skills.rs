//! Exposes skills to every backend through one MCP tool. Skills are read from the base commit as
//! plain text; the clients' native loaders would also execute a skill's commands and hooks.

use anyhow::{Context as _, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::topic::front_matter;
use crate::policy::{FileSource, RelativePath};
use crate::util::text::{HintedError, format_truncated_list, to_single_line};

pub const TOOL_NAME: &str = "skill";
const MAX_DESCRIPTION_CHARS: usize = 1024;

pub struct Skill {
    name: String,
    directory: String,
    description: String,
    instructions: String,
}

#[derive(Default, Deserialize)]
struct FrontMatter {
    #[serde(default)]
    description: String,
}

impl Skill {
    pub fn load(files: &impl FileSource, directory: &RelativePath) -> Result<Self> {
        let (directory, path) = (directory.as_str(), format!("{}/SKILL.md", directory.as_str()));
        let source = files.read_source(&path)?.ok_or_else(|| {
            HintedError::new(
                format!("the skill file {path} does not exist in the base commit"),
                "commit it, or correct agent.skills",
            )
        })?;
        let (FrontMatter { description }, instructions) = front_matter::parse_document(&source)?;
        Ok(Self {
            name: directory.rsplit('/').next().unwrap_or(directory).to_owned(),
            directory: directory.to_owned(),
            description: to_single_line(&description, MAX_DESCRIPTION_CHARS),
            instructions: instructions.trim().to_owned(),
        })
    }
}

pub fn build_tool_definition(skills: &[Skill]) -> Option<Value> {
    let skill_list: String =
        skills.iter().map(|s| format!("\n- {}: {}", s.name, s.description)).collect();
    let names: Vec<&str> = skills.iter().map(|skill| &*skill.name).collect();
    (!skills.is_empty()).then(|| {
        json!({
            "name": TOOL_NAME,
            "description": format!(
                "Load a skill: this repository's instructions for one kind of work. If one fits \
                 your task, load it before you start.{skill_list}"
            ),
            "inputSchema": {
                "type": "object",
                "properties": {"name": {"type": "string", "enum": names}},
                "required": ["name"],
            },
            "annotations": {"readOnlyHint": true},
        })
    })
}

pub fn call_tool(skills: &[Skill], arguments: &Value) -> Result<Value> {
    let skill =
        skills.iter().find(|skill| arguments["name"] == *skill.name).with_context(|| {
            format!(
                "unknown skill {}; expected one of the skills: {}",
                arguments["name"],
                format_truncated_list(skills.iter().map(|skill| &skill.name), 50)
            )
        })?;
    Ok(json!({"folder": skill.directory, "instructions": skill.instructions}))
}
