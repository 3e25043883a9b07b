//! Analysis of sed scripts, which can read and write files and run commands.

use crate::shell::analyzer::Analyzer;
use crate::shell::{AnalysisError, FileAccess, ShellValue};
use crate::util::text::to_single_line;

pub const SCRIPT_OPTIONS: &str = "-e -f --expression --file";

pub fn analyze_script(analyzer: &mut Analyzer<'_>, script: &ShellValue) {
    let Some(script) = script.to_sample_text() else {
        analyzer.record_error(AnalysisError::from_dynamic_argument("the sed script", script));
        return;
    };
    let mut scanner = SedScanner(&script);
    match scanner.collect_file_accesses() {
        Some(files) => files
            .iter()
            .for_each(|(path, access)| analyzer.record_file_access(&(*path).into(), access)),
        None => {
            let reason = format!(
                "the sed script `{}` has unsupported syntax ending at byte offset {}",
                to_single_line(&script, 60),
                script.len() - scanner.0.len()
            );
            analyzer.record_error(AnalysisError::new(
                reason,
                "simplify the script, or use the editing tools",
            ));
        }
    }
}

/// A scanner over the unparsed remainder of a sed script.
struct SedScanner<'a>(&'a str);

impl<'a> SedScanner<'a> {
    /// Returns the files that the script opens, or `None` if it runs a command or cannot be parsed.
    fn collect_file_accesses(&mut self) -> Option<Vec<(&'a str, FileAccess)>> {
        let mut files = Vec::new();
        while let Some(c) = self.take_char() {
            match c {
                '/' => self.skip_regex('/')?,
                '\\' => self.take_char().and_then(|delimiter| self.skip_regex(delimiter))?,
                // The remaining flags are parsed as commands: `w` and `e` have the same effect as
                // flags and as commands.
                's' | 'y' => {
                    let delimiter = self.take_char()?;
                    if c == 's' {
                        self.skip_regex(delimiter)?;
                    } else {
                        self.skip_past_delimiter(delimiter)?;
                    }
                    self.skip_past_delimiter(delimiter)?;
                    self.0 = self.0.trim_start_matches(|c| " gpiImM0123456789".contains(c));
                }
                'r' | 'R' => files.push((self.take_until(&['\n']).trim(), FileAccess::Read)),
                'w' | 'W' => files.push((self.take_until(&['\n']).trim(), FileAccess::Change)),
                'a' | 'i' | 'c' => _ = self.skip_past_delimiter('\n'),
                '#' => _ = self.take_until(&['\n']),
                ':' | 'b' | 't' | 'T' => _ = self.take_until(&['\n', ';']),
                _ if " \t\n;{}!,~+$=0123456789IMdDFgGhHlnNpPqQxz".contains(c) => {}
                _ => return None,
            }
        }
        Some(files)
    }

    fn take_char(&mut self) -> Option<char> {
        let c = self.0.chars().next()?;
        self.0 = &self.0[c.len_utf8()..];
        Some(c)
    }

    fn take_until(&mut self, delimiters: &[char]) -> &'a str {
        let (prefix, rest) = self.0.split_at(self.0.find(delimiters).unwrap_or(self.0.len()));
        self.0 = rest;
        prefix
    }

    fn skip_past_delimiter(&mut self, delimiter: char) -> Option<()> {
        loop {
            match self.take_char()? {
                c if c == delimiter => return Some(()),
                '\\' => _ = self.take_char(),
                _ => {}
            }
        }
    }

    /// Skips a regular expression up to `delimiter`, which is literal inside a bracket expression.
    fn skip_regex(&mut self, delimiter: char) -> Option<()> {
        loop {
            match self.take_char()? {
                c if c == delimiter => return Some(()),
                '\\' => _ = self.take_char(),
                '[' => self.skip_brackets()?,
                _ => {}
            }
        }
    }

    fn skip_brackets(&mut self) -> Option<()> {
        self.0 = self.0.trim_prefix('^');
        self.0 = self.0.trim_prefix(']');
        loop {
            match self.take_char()? {
                ']' => return Some(()),
                '[' if self.0.starts_with([':', '.', '=']) => self.0 = self.0.split_once(']')?.1,
                _ => {}
            }
        }
    }
}
