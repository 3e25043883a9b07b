//! Selects the credentials for a run, with the same precedence rules for every client.

use std::ffi::OsStr;
use std::fmt;
use std::path::PathBuf;

use crate::engine::agent::shell_wrapper::Confinement;
use crate::policy::{AgentSettings, BackendKind};
use crate::sandbox::Process;
use crate::util::env::{get_env_var, get_home_directory};

/// The authentication methods that one client supports.
pub struct LoginMethods {
    pub backend: BackendKind,
    /// Credential variables, in order of preference.
    pub variables: &'static [(&'static str, CredentialPrecedence)],
    /// Returns whether the client has a stored login for the user.
    pub is_stored: fn() -> bool,
    /// The command that a user runs to log in.
    pub command: &'static str,
}

/// When to use a credential variable that is set but not listed in `agent.env`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CredentialPrecedence {
    Always,
    /// Only without a stored login, so that an exported key does not switch a subscriber to metered
    /// billing.
    UnlessLoggedIn,
    /// For variables that are usually exported for another program.
    Never,
}

#[derive(Clone)]
pub struct Login {
    pub methods: &'static LoginMethods,
    /// The selected credential variable, or `None` for the client's stored login.
    variable: Option<String>,
    /// A credential variable that is set but ignored in favor of the stored login.
    ignored_variable: Option<&'static str>,
}

impl LoginMethods {
    pub fn select_login(&'static self, settings: &AgentSettings) -> Login {
        let defined_variables =
            || self.variables.iter().filter(|(name, _)| get_env_var(name).is_some());
        let listed_variable =
            defined_variables().find(|(name, _)| settings.env.iter().any(|entry| entry == name));
        let find_default_variable = || {
            defined_variables().find(|(_, precedence)| match precedence {
                CredentialPrecedence::Always => true,
                CredentialPrecedence::UnlessLoggedIn => !(self.is_stored)(),
                CredentialPrecedence::Never => false,
            })
        };
        match listed_variable.or_else(find_default_variable) {
            Some((name, _)) => self.create_login(Some(name)),
            None => Login {
                ignored_variable: defined_variables().next().map(|(name, _)| *name),
                ..self.create_login(None)
            },
        }
    }

    pub fn create_login(&'static self, variable: Option<&str>) -> Login {
        Login { methods: self, variable: variable.map(str::to_owned), ignored_variable: None }
    }
}

impl Login {
    pub fn variable(&self) -> Option<&str> {
        self.variable.as_deref()
    }

    /// Removes every credential variable from `process` and returns the resulting confinement for
    /// the agent's commands. Must be called before the credentials are passed to the client.
    pub fn confine_commands(&self, process: &mut Process) -> Confinement {
        for secret in self.methods.variables.iter().map(|(name, _)| *name).chain(self.variable()) {
            process.env.remove(OsStr::new(secret));
        }
        let confinement = Confinement::from_process(process);
        // The client refreshes its login in the real `HOME`, and must not load files written by
        // agent commands.
        process.set_env("HOME", get_home_directory());
        confinement
    }

    /// Returns the hint to show when the provider rejects this login.
    pub fn format_fix_hint(&self) -> String {
        if let Some(name) = &self.variable {
            return format!("correct {name} and restart orch");
        }
        let LoginMethods { command, variables, .. } = self.methods;
        let key = variables
            .iter()
            .find(|(_, precedence)| *precedence == CredentialPrecedence::UnlessLoggedIn);
        let key_hint = key.map(|(name, _)| format!(", or set {name} and list it in agent.env"));
        format!("log in by running `{command}`{}", key_hint.unwrap_or_default())
    }
}

impl fmt::Display for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.variable, self.ignored_variable) {
            (Some(name), _) => f.write_str(name),
            (None, Some(name)) => {
                write!(
                    f,
                    "its stored login ({name} is withheld; list it in agent.env to use API key billing)"
                )
            }
            (None, None) => f.write_str("its stored login"),
        }
    }
}

/// Copies the variable `name` from orch's environment to `process`, if it is set.
pub fn inherit_variable(name: &str, process: &mut Process) {
    process.env.extend(get_env_var(name).map(|value| (name.into(), value.into())));
}

/// Grants `process` read and write access to `paths`.
pub fn grant_write_access(paths: impl IntoIterator<Item = PathBuf>, process: &mut Process) {
    if let Some(sandbox) = &mut process.spec.sandbox {
        sandbox.writable.extend(paths);
    }
}
