//! Records which invocations each operator applies to, for rules that contain an operator.

use std::path::Path;

use super::Analyzer;
use crate::shell::syntax::SyntaxNode;
use crate::shell::value::Stream;
use crate::shell::{
    ControlOperator, RedirectionOperator, ShellEffect, ShellValue, normalize_path_lexically,
};

impl Analyzer<'_> {
    /// Calls `analyze` for the right operand of `operator`. The left operand consists of the
    /// effects from `start_index` on.
    pub(super) fn analyze_operand<T>(
        &mut self,
        operator: ControlOperator,
        start_index: usize,
        analyze: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let left = start_index..self.effects.len();
        let result = analyze(self);
        let right = left.end..self.effects.len();
        // The operand's node has already consumed fuel, which bounds the number of these effects.
        if !left.is_empty() && !right.is_empty() {
            self.effects.push(ShellEffect::Control { operator, left, right });
        }
        result
    }

    pub(super) fn analyze_background_command(
        &mut self,
        body: &SyntaxNode,
        input: &Stream,
    ) -> Stream {
        let start_index = self.effects.len();
        let output = self.analyze_in_subshell(|analyzer| analyzer.analyze_node(body, input));
        self.record_redirection(RedirectionOperator::Background, start_index, Vec::new());
        output
    }

    /// Records that `operator` applies to the effects from `start_index` on.
    pub(super) fn record_redirection(
        &mut self,
        operator: RedirectionOperator,
        start_index: usize,
        targets: Vec<ShellValue>,
    ) {
        let body = start_index..self.effects.len();
        let size = targets.iter().map(ShellValue::estimate_size).sum();
        self.record_effect(ShellEffect::Redirection { operator, body, targets }, size);
    }

    /// Returns `path` as written, as an absolute path, and relative to the repository root and `~`.
    pub(super) fn list_path_spellings(&mut self, path: &ShellValue) -> Vec<ShellValue> {
        let mut spellings = vec![path.clone()];
        let bases = [("", Some(self.environment.root)), ("~/", self.environment.home)];
        for absolute in self.resolve_absolute_paths(path).iter().filter_map(ShellValue::as_text) {
            let absolute = normalize_path_lexically(Path::new(absolute));
            spellings.push(ShellValue::Text(absolute.display().to_string()));
            spellings.extend(bases.iter().filter_map(|&(prefix, base)| {
                let relative = absolute.strip_prefix(base?).ok()?;
                Some(ShellValue::Text(format!("{prefix}{}", relative.display())))
            }));
        }
        spellings
    }
}
