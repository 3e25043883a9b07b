//! Variable assignment, including variables that affect which programs later commands run.

use super::Analyzer;
use crate::shell::syntax::is_identifier;
use crate::shell::value::Stream;
use crate::shell::wildcard::is_listed;
use crate::shell::{AnalysisError, RequiredRule, ShellValue};

/// Variables that can make an allowed command run a different program, or change how the shell
/// parses commands.
const SENSITIVE_VARIABLES: &str = "PATH CDPATH IFS ENV BASH_* SHELL SHELLOPTS BASHOPTS GLOBIGNORE EXECIGNORE \
    PS4 PROMPT_COMMAND ZDOTDIR LD_* DYLD_* LESSOPEN LESSCLOSE RIPGREP_CONFIG_PATH \
    GIT_CONFIG* GIT_DIR GIT_COMMON_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_EXEC_PATH GIT_TEMPLATE_DIR \
    GIT_SSH* GIT_PROXY_COMMAND GIT_EXTERNAL_DIFF *_ASKPASS PERL5OPT RUBYOPT PYTHONSTARTUP \
    RUSTC RUSTC_*WRAPPER CARGO_*_RUNNER CARGO_*_WRAPPER CARGO_*_LINKER CARGO_ALIAS_* \
    npm_config_script_shell";

/// Variables whose value is a command.
const COMMAND_VARIABLES: &str = "PAGER *_PAGER MANPAGER EDITOR GIT_*EDITOR VISUAL BROWSER";

impl Analyzer<'_> {
    pub fn assign_variable(&mut self, name: &str, value: ShellValue) {
        self.assign_command_variable(name, value, &[]);
    }

    /// Assigns `value` to `name` as a prefix of `command`, which may be empty. A trailing `+` in
    /// `name` means append.
    pub fn assign_command_variable(
        &mut self,
        name: &str,
        value: ShellValue,
        command: &[ShellValue],
    ) {
        let (name, value) =
            name.strip_suffix('+').map_or((name, value), |name| (name, ShellValue::ANY_WORD));
        if !is_identifier(name) {
            // An array subscript is arithmetic, which can run commands.
            self.record_error(AnalysisError::new(
                format!("`{name}` is not a valid scalar variable name"),
                "use only letters, digits and underscores",
            ));
            return;
        }
        self.assignments.insert(name.to_owned(), value.clone());
        let only_splits_input =
            name == "IFS" && command.first().is_some_and(|word| word.equals_text("read"));
        if is_listed(name, SENSITIVE_VARIABLES) && !only_splits_input
            || may_preload_code(name, &value)
        {
            let assignment = ShellValue::Text(format!("{name}={value}"));
            let words = [&[assignment], command].concat();
            self.record_invocation(&words, None, RequiredRule::Variable(name.to_owned()));
        } else if is_listed(name, COMMAND_VARIABLES) {
            self.analyze_helper_command(&value);
        }
        self.consume_fuel(value.estimate_size());
        self.state.variables.insert(name.to_owned(), value);
    }

    /// Analyses a helper `command`, such as a pager, that a program runs with unknown arguments.
    pub fn analyze_helper_command(&mut self, command: &ShellValue) {
        match command.as_text() {
            Some("" | "cat" | "less" | "true" | ":") => {}
            Some(text) => {
                self.analyze_in_new_shell(
                    &ShellValue::Text(format!("{text} \"$@\"")),
                    None,
                    &Stream::Unknown,
                );
            }
            None => self.analyze_in_new_shell(command, None, &Stream::Unknown),
        }
    }
}

/// Returns whether the assignment preloads code. `NODE_OPTIONS` usually sets memory limits, but can
/// also load a module into every process.
fn may_preload_code(name: &str, value: &ShellValue) -> bool {
    let is_loader_option = |option: &str| {
        ["-r", "--require", "--import", "loader"].iter().any(|flag| option.contains(flag))
    };
    name == "NODE_OPTIONS" && value.as_text().is_none_or(is_loader_option)
}
