//! Parsing and matching of one manifest rule: `Tool` or `Tool(specifier)`.

use std::fmt;

use super::command::CommandPattern;
use super::path::PathPattern;
use super::{PathAccess, PathContext, RuleEffect, ToolUse, domain};
use crate::shell::wildcard;

/// A tool name within edit distance 1 of these is rejected as a typo. Other names are accepted,
/// since they may be new tools.
const COMMON_TOOLS: [&str; 9] =
    ["Bash", "Read", "Edit", "Write", "Grep", "Glob", "WebFetch", "WebSearch", "Agent"];

#[derive(Debug)]
pub struct ManifestRule {
    text: String,
    effect: RuleEffect,
    pub(super) tool: String,
    pub(super) specifier: Specifier,
}

#[derive(Debug)]
pub(super) enum Specifier {
    Any,
    Command(CommandPattern),
    Path(PathAccess, PathPattern),
    Domain(String),
    /// A subagent's or skill's name.
    Name(String),
    /// Accepted for compatibility with Claude Code settings, but never matched.
    Ignored,
}

impl ManifestRule {
    /// Parses the rule `text`. An error is a message fragment that the caller prefixes with the
    /// rule.
    pub(super) fn parse(text: &str, effect: RuleEffect) -> Result<Self, String> {
        let (tool, specifier) = match text.split_once('(') {
            None => (text, None),
            Some((tool, rest)) => {
                (tool, Some(rest.strip_suffix(')').ok_or("has no closing `)`; add it")?))
            }
        };
        validate_tool_name(tool, effect)?;
        let parse_path_specifier = |access, pattern| {
            PathPattern::parse(pattern, effect).map(|p| Specifier::Path(access, p))
        };
        let specifier = match (tool, specifier.map(str::trim)) {
            (_, Some("")) => {
                return Err(format!("has empty parentheses; write `{tool}` to match every call"));
            }
            (_, None) | ("Bash" | "WebFetch", Some("*")) => Specifier::Any,
            ("Bash" | "Monitor", Some(command)) => {
                Specifier::Command(CommandPattern::parse(command))
            }
            ("Read", Some(pattern)) => parse_path_specifier(PathAccess::Read, pattern)?,
            ("Edit", Some(pattern)) => parse_path_specifier(PathAccess::Edit, pattern)?,
            ("Grep" | "Glob" | "Write" | "MultiEdit" | "NotebookEdit", Some(pattern)) => {
                match effect {
                    RuleEffect::Grant => Specifier::Ignored,
                    RuleEffect::Restrict if tool.starts_with('G') => {
                        parse_path_specifier(PathAccess::Read, pattern)?
                    }
                    RuleEffect::Restrict => parse_path_specifier(PathAccess::Edit, pattern)?,
                }
            }
            ("WebFetch", Some(host)) => match host.strip_prefix("domain:") {
                Some(host) => Specifier::Domain(domain::normalize_host(host)),
                None if host.starts_with("prompt:") => Specifier::Ignored,
                None => {
                    return Err("specifies no domain; write `WebFetch(domain:example.com)`".into());
                }
            },
            (_, Some(name)) => Specifier::Name(name.to_owned()),
        };
        Ok(Self { text: text.to_owned(), effect, tool: tool.to_owned(), specifier })
    }

    /// Returns whether the rule's path pattern is absolute or relative to the home directory.
    pub fn is_absolute(&self) -> bool {
        matches!(&self.specifier, Specifier::Path(_, pattern) if pattern.is_absolute())
    }

    pub(super) fn get_raw_specifier(&self) -> Option<&str> {
        self.text.split_once('(')?.1.strip_suffix(')')
    }

    pub(super) fn matches_tool(&self, tool_use: ToolUse<'_>) -> bool {
        let matches_subject = || match (&self.specifier, tool_use.subject) {
            (Specifier::Any, _) => true,
            (Specifier::Domain(pattern), Some(url)) => match domain::parse_host(url) {
                Some(host) => domain::matches_host(pattern, &host),
                None => self.effect == RuleEffect::Restrict,
            },
            (Specifier::Name(pattern), subject) => {
                let pattern =
                    pattern.strip_suffix(" *").or(pattern.strip_suffix(":*")).unwrap_or(pattern);
                pattern == "*"
                    || subject.is_some_and(|name| wildcard::matches_pattern(pattern, name))
            }
            _ => false,
        };
        (self.matches_tool_name(tool_use.tool) || self.matches_tool_name(tool_use.family))
            && (matches_subject() || self.matches_field(tool_use.fields))
    }

    pub(super) fn matches_path(&self, access: PathAccess, path_context: PathContext<'_>) -> bool {
        match &self.specifier {
            Specifier::Path(rule_access, pattern) => {
                *rule_access == access && pattern.matches(path_context)
            }
            Specifier::Any => self.tool == if access == PathAccess::Read { "Read" } else { "Edit" },
            _ => false,
        }
    }

    fn matches_tool_name(&self, tool: &str) -> bool {
        let is_server = || tool.strip_prefix(&self.tool).is_some_and(|rest| rest.starts_with("__"));
        wildcard::matches_pattern(&self.tool, tool)
            || (self.tool.matches("__").count() == 1 && is_server())
    }

    /// Matches the form `Tool(field:value)` against `fields`. Only deny and ask rules support this
    /// form.
    fn matches_field(&self, fields: &[(String, String)]) -> bool {
        let condition = self.get_raw_specifier().and_then(|text| text.split_once(':'));
        condition.is_some_and(|(field, pattern)| {
            let is_match = |(name, value): &(String, String)| {
                name == field.trim() && wildcard::matches_pattern(pattern.trim(), value)
            };
            self.effect == RuleEffect::Restrict && fields.iter().any(is_match)
        })
    }
}

fn validate_tool_name(tool: &str, effect: RuleEffect) -> Result<(), String> {
    if tool.is_empty() || !tool.chars().all(|c| c.is_ascii_alphanumeric() || "_-.*".contains(c)) {
        return Err("is not a rule; write `Tool` or `Tool(specifier)`, as in `Bash(make *)`".into());
    }
    if let Some((prefix, _)) = tool.split_once('*') {
        let has_server_name = prefix.strip_prefix("mcp__").is_some_and(|rest| rest.contains("__"));
        return if effect == RuleEffect::Restrict || has_server_name {
            Ok(())
        } else {
            Err("allows tools by wildcard; name the tool, or write `mcp__server__*`".into())
        };
    }
    if COMMON_TOOLS.contains(&tool) {
        return Ok(());
    }
    let lowercase = tool.to_lowercase();
    let is_similar =
        |candidate: &&str| strsim::osa_distance(&candidate.to_lowercase(), &lowercase) <= 1;
    match COMMON_TOOLS.into_iter().find(is_similar) {
        Some(suggestion) => Err(format!("specifies an unknown tool; did you mean `{suggestion}`?")),
        None => Ok(()),
    }
}

impl fmt::Display for ManifestRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
