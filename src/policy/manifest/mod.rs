//! The manifest: the tool calls that an agent may make, in Claude Code's rule syntax.
//!
//! A hook loads every rule but evaluates only a few, so patterns are stored as text and never
//! compiled.

mod command;
mod domain;
mod file;
mod path;
mod rule;

pub use path::PathContext;
pub use rule::ManifestRule;

use crate::shell::{Invocation, RequiredRule, ShellEffect};
use crate::util::text::{Diagnostic, SourceFile};
use command::{CommandText, MatchCertainty};
use rule::Specifier;

#[derive(Debug)]
pub struct Manifest {
    allow: Vec<ManifestRule>,
    ask: Vec<ManifestRule>,
    deny: Vec<ManifestRule>,
}

/// The result of matching a request against the manifest. Deny takes precedence over ask, and ask
/// over allow.
#[derive(Clone, Copy, Debug)]
pub enum RuleMatch<'a> {
    Deny(&'a ManifestRule),
    Ask(&'a ManifestRule),
    /// Whether this deny or ask rule matches depends on a statically unknown word.
    Undecidable(&'a ManifestRule),
    Allow(&'a ManifestRule),
    Unlisted,
}

/// The properties of a tool call that are matched by rules other than command and path rules.
#[derive(Clone, Copy)]
pub struct ToolUse<'a> {
    pub tool: &'a str,
    /// The tool whose rules also apply to this one; for example, `Read` for `Grep`.
    pub family: &'a str,
    /// The URL to fetch, or the name of the subagent or skill.
    pub subject: Option<&'a str>,
    pub fields: &'a [(String, String)],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathAccess {
    Read,
    Edit,
}

/// The effect of a rule. Restricting rules are matched broadly, and granting rules narrowly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RuleEffect {
    Grant,
    Restrict,
}

impl Manifest {
    pub fn parse(source: &SourceFile) -> Result<Self, Diagnostic> {
        file::parse_manifest(source)
    }

    pub fn match_tool(&self, tool: ToolUse<'_>) -> RuleMatch<'_> {
        self.find_matching_rule(|rule| rule.matches_tool(tool), |rule| rule.matches_tool(tool))
    }

    pub fn has_rules_for(&self, tool: &str) -> bool {
        self.allow.iter().chain(&self.ask).chain(&self.deny).any(|rule| rule.tool == tool)
    }

    pub fn match_command(&self, invocation: &Invocation) -> RuleMatch<'_> {
        let command = CommandText::new(invocation);
        let get_certainty = |rule: &ManifestRule| match &rule.specifier {
            Specifier::Command(pattern) => pattern.match_as_deny_rule(&command),
            _ => MatchCertainty::No,
        };
        let allows = |rule: &ManifestRule| match (&rule.specifier, &invocation.required_rule) {
            (Specifier::Any, _) => rule.tool == "Bash",
            (Specifier::Command(pattern), RequiredRule::ExactRule) if !pattern.is_exact() => false,
            (Specifier::Command(pattern), RequiredRule::Variable(name))
                if !pattern.assigns_variable(name) =>
            {
                false
            }
            (Specifier::Command(pattern), _) => pattern.matches_as_allow_rule(&command),
            _ => false,
        };
        match self.find_matching_rule(|rule| get_certainty(rule) == MatchCertainty::Yes, allows) {
            definite_match @ (RuleMatch::Deny(_) | RuleMatch::Ask(_)) => definite_match,
            other => {
                let possible_rule = self
                    .deny
                    .iter()
                    .chain(&self.ask)
                    .find(|rule| get_certainty(rule) == MatchCertainty::Maybe);
                possible_rule.map_or(other, RuleMatch::Undecidable)
            }
        }
    }

    /// Matches the deny and ask rules that contain a shell operator against the `effects` of one
    /// command line.
    pub fn match_compound_command(&self, effects: &[ShellEffect]) -> RuleMatch<'_> {
        let restricts = |rule: &ManifestRule, min_certainty| match &rule.specifier {
            Specifier::Command(pattern) => pattern.matches_effects(effects, min_certainty),
            _ => false,
        };
        match self.find_matching_rule(|rule| restricts(rule, MatchCertainty::Yes), |_| false) {
            RuleMatch::Unlisted => (self.deny.iter().chain(&self.ask))
                .find(|rule| restricts(rule, MatchCertainty::Maybe))
                .map_or(RuleMatch::Unlisted, RuleMatch::Undecidable),
            definite_match => definite_match,
        }
    }

    /// Matches an `access` to `path_context` against the path rules. A rule that denies reading
    /// also denies editing.
    pub fn match_path(&self, access: PathAccess, path_context: PathContext<'_>) -> RuleMatch<'_> {
        let matches_rule = |rule: &ManifestRule, access| rule.matches_path(access, path_context);
        let find_read_denial =
            || self.deny.iter().find(|rule| matches_rule(rule, PathAccess::Read));
        match (access == PathAccess::Edit).then(find_read_denial).flatten() {
            Some(rule) => RuleMatch::Deny(rule),
            None => self.find_matching_rule(
                |rule| matches_rule(rule, access),
                |rule| matches_rule(rule, access),
            ),
        }
    }

    /// Returns the commands of all allow rules, with those for `program` first.
    pub fn list_allowed_commands(&self, program: &str) -> Vec<&str> {
        let patterns = self.allow.iter().filter_map(|rule| match &rule.specifier {
            Specifier::Command(_) => rule.get_raw_specifier(),
            _ => None,
        });
        let mut commands: Vec<_> =
            patterns.map(|text| text.trim_end_matches([' ', ':', '*'])).collect();
        commands.sort_by_key(|command| command.split(' ').next() != Some(program));
        commands
    }

    fn find_matching_rule(
        &self,
        restricts: impl Fn(&ManifestRule) -> bool,
        grants: impl Fn(&ManifestRule) -> bool,
    ) -> RuleMatch<'_> {
        (self.deny.iter().find(|rule| restricts(rule)).map(RuleMatch::Deny))
            .or_else(|| self.ask.iter().find(|rule| restricts(rule)).map(RuleMatch::Ask))
            .or_else(|| self.allow.iter().find(|rule| grants(rule)).map(RuleMatch::Allow))
            .unwrap_or(RuleMatch::Unlisted)
    }
}
