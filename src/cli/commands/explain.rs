//! The `orch explain` command.

use std::path::Path;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use serde_json::json;

use crate::cli::CommandStatus;
use crate::cli::output::{self, BOLD, apply_style, print_line};
use crate::engine::control::event_text::EventLevel;
use crate::git::Checkout;
use crate::policy::gate::{self, GateDecision, GateScope, ToolCall};
use crate::policy::{DirectoryFiles, Policy};
use crate::util::glob::Globs;
use crate::util::text::replace_control_characters;

#[derive(Args)]
pub struct ExplainArgs {
    /// A quoted shell command, or a path. The command is not executed
    #[arg(value_name = "COMMAND|PATH")]
    subject: String,
    /// Treat the argument as a command, even if it looks like a path
    #[arg(long, conflicts_with = "path")]
    command: bool,
    /// Treat the argument as a path, even if it looks like a command
    #[arg(long)]
    path: bool,
    /// Print the output as JSON
    #[arg(long)]
    json: bool,
}

/// A gate decision, ordered from least to most restrictive.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum DecisionKind {
    Allow,
    Ask,
    Deny,
}

#[derive(Serialize)]
struct Explanation {
    action: &'static str,
    decision: DecisionKind,
    rule: String,
    reason: Option<String>,
}

/// A rule that applies to the content of a path.
#[derive(Serialize)]
struct ContentRule<'a> {
    rule: &'a str,
    message: String,
}

pub fn run_explain_command(
    ExplainArgs { subject, command, path, json }: ExplainArgs,
) -> Result<CommandStatus> {
    let current_dir = fs_err::canonicalize(std::env::current_dir()?)?;
    let root = Checkout::find_root(&current_dir)?;
    let policy = Policy::load(&DirectoryFiles(&root))?;
    let allowed_globs = Globs::default();
    let scope = GateScope::for_checkout(&policy, &root, &allowed_globs);
    let explain_call =
        |action, call| Explanation::new(action, gate::evaluate_tool_call(&scope, &call));

    let (explanations, rules) = if path || (!command && is_path_like(&subject)) {
        let file = gix::path::normalize(current_dir.join(&subject).into(), &current_dir)
            .unwrap_or_default();
        let path_rules = file.strip_prefix(&root).map(|path| find_content_rules(&policy, path));
        let read = explain_call("read", ToolCall::from_read_path(subject.as_ref(), &current_dir));
        let edit = explain_call("edit", ToolCall::from_edit_path(subject.as_ref(), &current_dir));
        (vec![read, edit], path_rules.unwrap_or_default())
    } else {
        (vec![explain_call("run", ToolCall::from_command(&subject, &current_dir))], Vec::new())
    };

    let strictest = explanations.iter().map(|explanation| explanation.decision).max();
    if json {
        output::print_json(
            &json!({"decision": strictest, "actions": explanations, "rules": rules}),
        )?;
    } else {
        explanations.iter().for_each(Explanation::print);
        for ContentRule { rule, message } in &rules {
            print_line(format_args!(
                "{} {}: {}",
                output::format_level_icon(EventLevel::Info),
                apply_style(BOLD, rule),
                replace_control_characters(message)
            ));
        }
    }
    Ok((strictest == Some(DecisionKind::Allow)).into())
}

fn is_path_like(subject: &str) -> bool {
    let is_one_word = !subject.contains(|c: char| c.is_whitespace() || ";&|<>$`".contains(c));
    Path::new(subject).exists() || (is_one_word && subject.contains(['/', '.']))
}

fn find_content_rules<'a>(policy: &'a Policy, path: &Path) -> Vec<ContentRule<'a>> {
    let path = path.as_os_str().as_encoded_bytes();
    let forbid_rules = policy.rules.forbid.iter().filter(|rule| rule.applies_to_path(path));
    let forbid_rules = forbid_rules
        .map(|rule| ContentRule { rule: rule.id.as_str(), message: rule.message.clone() });
    let codegen_rules = policy.rules.codegen.iter().filter(|pair| pair.sources.matches(path));
    let codegen_rules = codegen_rules.map(|pair| ContentRule {
        rule: pair.id.as_str(),
        message: format!("After a change, run `{}`.", pair.run.as_str()),
    });
    forbid_rules.chain(codegen_rules).collect()
}

impl Explanation {
    fn new(action: &'static str, decision: GateDecision) -> Self {
        let (decision, rule, reason) = match decision {
            GateDecision::Allow { rule } => (DecisionKind::Allow, rule, None),
            GateDecision::Ask { rule, reason } => (DecisionKind::Ask, rule, Some(reason)),
            GateDecision::Deny { rule, reason } => (DecisionKind::Deny, rule, Some(reason)),
        };
        Self { action, decision, rule, reason }
    }

    fn print(&self) {
        let (level, label) = match self.decision {
            DecisionKind::Allow => (EventLevel::Success, "allow"),
            DecisionKind::Ask => (EventLevel::Warning, "ask (in a run, deny)"),
            DecisionKind::Deny => (EventLevel::Failure, "deny"),
        };
        let action = self.action;
        let rule = apply_style(BOLD, &self.rule);
        print_line(format_args!(
            "{} {action}: {label}, by rule {rule}",
            output::format_level_icon(level)
        ));
        self.reason.iter().for_each(|reason| {
            print_line(textwrap::indent(&replace_control_characters(reason), "  "))
        });
    }
}
