//! Analysis of `trap`. A handler may run after any later command, with the working directory and
//! variables at that point.

use std::rc::Rc;

use super::Analyzer;
use super::state::ShellState;
use crate::shell::programs::ParsedArguments;
use crate::shell::value::Stream;
use crate::shell::wildcard::is_listed;
use crate::shell::{AnalysisError, ShellValue};

#[derive(Clone)]
pub struct Trap {
    handler: Rc<str>,
    /// Whether the handler runs only on exit, in which case its state changes are discarded.
    is_exit_only: bool,
    pub is_inherited_by_subshells: bool,
    last_analyzed_state: Option<Rc<ShellState>>,
}

impl Analyzer<'_> {
    pub(super) fn register_trap(&mut self, args: &[ShellValue]) {
        let operands = ParsedArguments::parse_leading_options(args, "").operands;
        let Some((handler, signals)) = operands.split_first() else { return };
        let Some(handler) = handler.as_text() else {
            self.record_error(AnalysisError::from_dynamic_argument("the `trap` handler", handler));
            return;
        };
        if handler == "-" || signals.is_empty() {
            return;
        }
        let may_match = |signal: &ShellValue, names| {
            signal.as_text().is_none_or(|name| is_listed(&name.to_uppercase(), names))
        };
        self.traps.push(Trap {
            handler: handler.into(),
            is_exit_only: signals
                .iter()
                .all(|signal| signal.equals_text("EXIT") || signal.equals_text("0")),
            is_inherited_by_subshells: signals
                .iter()
                .any(|signal| may_match(signal, "DEBUG ERR RETURN")),
            last_analyzed_state: None,
        });
    }

    /// Analyses each handler that has not yet been analysed in the current state.
    pub(super) fn analyze_trap_handlers(&mut self) {
        // Clear `self.traps` while the handlers are analysed, to prevent recursion.
        let mut traps = std::mem::take(&mut self.traps);
        for trap in &mut traps {
            if !self.consume_fuel(self.state.estimate_size())
                || trap.last_analyzed_state.as_deref() == Some(&self.state)
            {
                continue;
            }
            trap.last_analyzed_state = Some(Rc::new(self.snapshot_state()));
            let analyze_handler =
                |analyzer: &mut Self| analyzer.analyze_source(&trap.handler, &Stream::Unknown);
            if trap.is_exit_only {
                self.analyze_in_subshell(analyze_handler);
            } else {
                self.analyze_conditionally(analyze_handler);
            }
        }
        self.traps.append(&mut traps);
    }
}
