//! Evaluates one tool call against the rules. The first denial ends the evaluation; if there is
//! none, the first `Ask` result is returned.

use std::fmt::Display;
use std::path::Path;

use super::call::SKILL_TOOL;
use super::denial::{Denial, GateResult};
use super::fs_view::FsView;
use super::{
    DEFER_TO_CLIENT_RULE_ID, GateDecision, GateScope, ToolAction, ToolCall, UNLISTED_RULE_ID,
};
use crate::policy::MANIFEST_PATH;
use crate::policy::manifest::{Manifest, RuleMatch, ToolUse};

pub struct Evaluator<'a> {
    pub scope: GateScope<'a>,
    pub manifest: &'a Manifest,
    pub home: Option<&'a Path>,
    pub fs_view: FsView<'a>,
    /// Whether a rule without a specifier, such as `Write`, allows the tool for every path.
    pub is_tool_allowed: bool,
    /// Whether the decision on part of the call is deferred to the user's client.
    pub is_deferred_to_client: bool,
    allow_rule: Option<String>,
    first_ask: Option<Denial>,
}

impl<'a> Evaluator<'a> {
    pub fn new(scope: GateScope<'a>, home: Option<&'a Path>) -> Self {
        Self {
            scope,
            manifest: &scope.policy.manifest,
            home,
            is_deferred_to_client: false,
            fs_view: FsView::new(scope),
            is_tool_allowed: false,
            allow_rule: None,
            first_ask: None,
        }
    }

    pub fn evaluate_call(mut self, call: &ToolCall) -> GateDecision {
        match (self.check_call(call), self.first_ask) {
            (Err(Denial { rule, reason }), _) => GateDecision::Deny { rule, reason },
            (Ok(()), Some(Denial { rule, reason })) => GateDecision::Ask { rule, reason },
            (Ok(()), None) if self.is_deferred_to_client => GateDecision::Ask {
                rule: DEFER_TO_CLIENT_RULE_ID.to_owned(),
                reason: format!("no repository rule applies to this call of {}", call.tool()),
            },
            (Ok(()), None) => GateDecision::Allow {
                rule: self.allow_rule.unwrap_or_else(|| "always-allowed".to_owned()),
            },
        }
    }

    fn check_call(&mut self, call: &ToolCall) -> GateResult {
        let (family, subject) = match &call.action {
            ToolAction::Reply | ToolAction::ClientInternal => return Ok(()),
            ToolAction::Shell { .. } if call.reads_via_shell => ("Bash", None),
            ToolAction::Shell { .. } | ToolAction::Edit(_) if self.scope.read_only => {
                let reason = format!(
                    "{} is denied: this run is read-only; use the read and search tools, then reply",
                    call.tool()
                );
                return Err(Denial::new("read-only", reason));
            }
            ToolAction::Shell { .. } => ("Bash", None),
            ToolAction::Read { .. } | ToolAction::Search { .. } => ("Read", None),
            ToolAction::Edit(_) => ("Edit", None),
            ToolAction::Fetch { url: subject } => (call.tool(), Some(subject.as_str())),
            ToolAction::Invoke { name } if call.tool() == "Task" => ("Agent", Some(name.as_str())),
            ToolAction::Invoke { name } if call.tool() == SKILL_TOOL => {
                ("Skill", Some(name.as_str()))
            }
            ToolAction::Invoke { name } => (call.tool(), Some(name.as_str())),
            ToolAction::Other => (call.tool(), None),
        };
        let rule_match = self.manifest.match_tool(ToolUse {
            tool: call.tool(),
            family,
            subject,
            fields: &call.fields,
        });
        let description = format!("this use of {}", call.tool());
        let is_allowed = self.apply_rule_match(rule_match, &description)?;
        self.is_tool_allowed = is_allowed && family != "Bash";

        let lists_names_only = call.tool() == "Glob";
        match &call.action {
            ToolAction::Shell { command } => self.check_command(command, &call.cwd),
            ToolAction::Read { path } => self.check_read_tool(&call.cwd.join(path)),
            ToolAction::Search { paths, filter, .. } if paths.is_empty() => {
                self.check_search(&call.cwd.join(""), filter.as_deref(), lists_names_only)
            }
            ToolAction::Search { paths, filter, .. } => paths.iter().try_for_each(|path| {
                self.check_search(&call.cwd.join(path), filter.as_deref(), lists_names_only)
            }),
            ToolAction::Edit(edits) => edits
                .iter()
                .try_for_each(|edit| self.check_write(&call.cwd.join(&edit.path), &edit.change)),
            _ if is_allowed || call.is_orch_tool() => Ok(()),
            _ => {
                if self.scope.is_interactive
                    && !call.has_target
                    && !self.manifest.has_rules_for(family)
                {
                    self.is_deferred_to_client = true;
                } else {
                    self.record_unlisted(description, "use one of the allowed tools");
                }
                Ok(())
            }
        }
    }

    /// Applies `rule_match` for `subject`: returns a denial, or records an ask or allow rule.
    /// Returns whether any rule matched.
    pub fn apply_rule_match(
        &mut self,
        rule_match: RuleMatch<'_>,
        subject: impl Display,
    ) -> GateResult<bool> {
        const DENIAL_HINT: &str =
            "continue without it, and report it as a concern if the task needs it";
        match rule_match {
            RuleMatch::Deny(rule) => {
                return Err(Denial::new(
                    rule,
                    format!("{subject} is denied by `{rule}`; {DENIAL_HINT}"),
                ));
            }
            RuleMatch::Undecidable(rule) => {
                return Err(Denial::from_analysis_failure(format!(
                    "{subject} may match `{rule}`, depending on a value that is only known at run time; use a literal value"
                )));
            }
            RuleMatch::Ask(rule) => self.first_ask.get_or_insert_with(|| {
                Denial::new(
                    rule,
                    format!("{subject} needs a user's approval under `{rule}`; {DENIAL_HINT}"),
                )
            }),
            RuleMatch::Allow(rule) => {
                self.allow_rule.get_or_insert_with(|| rule.to_string());
                return Ok(true);
            }
            RuleMatch::Unlisted => return Ok(false),
        };
        Ok(true)
    }

    pub fn record_unlisted(&mut self, subject: impl Display, hint: impl Display) {
        self.first_ask.get_or_insert_with(|| {
            Denial::new(
                UNLISTED_RULE_ID,
                format!("{subject} is not allowed by {MANIFEST_PATH}; {hint}"),
            )
        });
    }
}
