//! Selects the credentials for a Copilot run: a GitHub account or a custom provider.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Map, Value};

use crate::engine::agent::backend::config_dir::ClientConfigDir;
use crate::engine::agent::backend::login::{self, CredentialPrecedence, Login, LoginMethods};
use crate::policy::BackendKind;
use crate::sandbox::Process;
use crate::util::env::{get_env_var, resolve_env_directory};

const TOKEN_VARIABLE: &str = "COPILOT_GITHUB_TOKEN";
/// Prefix of the environment variables that configure a custom provider.
const PROVIDER_VARIABLE_PREFIX: &str = "COPILOT_PROVIDER_";
const STATE_FILE: &str = "config.json";

pub static LOGINS: LoginMethods = LoginMethods {
    backend: BackendKind::Copilot,
    variables: &[
        (TOKEN_VARIABLE, CredentialPrecedence::Always),
        ("COPILOT_PROVIDER_API_KEY", CredentialPrecedence::UnlessLoggedIn),
        ("COPILOT_PROVIDER_BEARER_TOKEN", CredentialPrecedence::UnlessLoggedIn),
        // A local provider needs no key.
        ("COPILOT_PROVIDER_BASE_URL", CredentialPrecedence::UnlessLoggedIn),
        ("GH_TOKEN", CredentialPrecedence::Never),
        ("GITHUB_TOKEN", CredentialPrecedence::Never),
    ],
    is_stored: || load_stored_login().contains_key("lastLoggedInUser"),
    command: "copilot login",
};

/// Keys of `STATE_FILE` that store the login. The list of trusted directories is excluded.
const LOGIN_KEYS: [&str; 4] = ["lastLoggedInUser", "loggedInUsers", "authTokens", "copilotTokens"];

/// Removes all custom provider variables from `process`, since even the headers can contain a key.
pub fn remove_provider_variables(process: &mut Process) {
    process.env.retain(|name, _| !name.to_string_lossy().starts_with(PROVIDER_VARIABLE_PREFIX));
}

pub fn apply_login(
    login: &Login,
    process: &mut Process,
    config_dir: &ClientConfigDir,
) -> Result<()> {
    for name in ["COPILOT_MODEL", "COPILOT_GH_HOST", "GH_HOST"] {
        login::inherit_variable(name, process);
    }
    match login.variable() {
        Some(name) if name.starts_with(PROVIDER_VARIABLE_PREFIX) => {
            let variables = std::env::vars_os();
            process.env.extend(
                variables.filter(|(name, _)| {
                    name.to_string_lossy().starts_with(PROVIDER_VARIABLE_PREFIX)
                }),
            );
            // A run with a custom provider does not need to contact GitHub.
            process.set_env("COPILOT_OFFLINE", "true");
        }
        Some(name) => process.set_env(TOKEN_VARIABLE, get_env_var(name).unwrap_or_default()),
        None => {
            config_dir.write_file(STATE_FILE, &Value::from(load_stored_login()))?;
            // With a keyring, `STATE_FILE` has only the account name; the token is read over D-Bus.
            login::inherit_variable("DBUS_SESSION_BUS_ADDRESS", process);
        }
    }
    Ok(())
}

pub fn resolve_config_dir() -> PathBuf {
    resolve_env_directory("COPILOT_HOME", ".copilot")
}

fn load_stored_login() -> Map<String, Value> {
    let text = fs_err::read_to_string(resolve_config_dir().join(STATE_FILE)).unwrap_or_default();
    // The file starts with `//` comments, which are not valid JSON.
    let json: String = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let mut state: Map<String, Value> = serde_json::from_str(&json).unwrap_or_default();
    state.retain(|key, value| LOGIN_KEYS.contains(&key.as_str()) && !value.is_null());
    state
}
