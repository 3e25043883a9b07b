//! Selects the credentials for a Claude Code run.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::engine::agent::backend::login::{self, CredentialPrecedence, Login, LoginMethods};
use crate::policy::BackendKind;
use crate::sandbox::{PipedSecret, Process};
use crate::util::env::{get_env_var, get_home_directory, resolve_env_directory};

const API_KEY: &str = "ANTHROPIC_API_KEY";
const OAUTH_TOKEN: &str = "CLAUDE_CODE_OAUTH_TOKEN";
const GATEWAY_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";

pub static LOGINS: LoginMethods = LoginMethods {
    backend: BackendKind::Claude,
    variables: &[
        (OAUTH_TOKEN, CredentialPrecedence::Always),
        (GATEWAY_TOKEN, CredentialPrecedence::Always),
        (API_KEY, CredentialPrecedence::UnlessLoggedIn),
    ],
    is_stored: has_stored_login,
    command: "claude",
};

/// Returns the names of the provider endpoint variables that are set.
pub fn list_provider_variables() -> impl Iterator<Item = &'static str> {
    ["ANTHROPIC_BASE_URL"].into_iter().filter(|name| get_env_var(name).is_some())
}

/// Passes `login` to `process`. `run_config_dir` becomes the client's config directory, unless
/// `login` is stored in the user's config directory.
pub fn apply_login(login: &Login, process: &mut Process, run_config_dir: &Path) -> Result<()> {
    list_provider_variables().for_each(|name| login::inherit_variable(name, process));
    let Some(name) = login.variable() else {
        // Setting `CLAUDE_CONFIG_DIR` to any value, even the default directory, logs the client
        // out.
        login::inherit_variable("CLAUDE_CONFIG_DIR", process);
        login::grant_write_access(
            [resolve_config_dir(), get_home_directory().join(".claude.json")],
            process,
        );
        return Ok(());
    };
    if name == GATEWAY_TOKEN {
        login::inherit_variable(name, process);
    } else {
        let descriptor_variable =
            format!("CLAUDE_CODE_{}_FILE_DESCRIPTOR", strip_vendor_prefix(name));
        let value = get_env_var(name).unwrap_or_default();
        process.spec.secret = Some(PipedSecret { descriptor_variable, value });
    }
    fs_err::create_dir_all(run_config_dir)?;
    process.set_env("CLAUDE_CONFIG_DIR", run_config_dir);
    login::grant_write_access([run_config_dir.to_owned()], process);
    Ok(())
}

fn strip_vendor_prefix(name: &str) -> &str {
    name.trim_start_matches("ANTHROPIC_").trim_start_matches("CLAUDE_CODE_")
}

fn resolve_config_dir() -> PathBuf {
    resolve_env_directory("CLAUDE_CONFIG_DIR", ".claude")
}

fn has_stored_login() -> bool {
    // If the tokens are in the macOS keychain, `~/.claude.json` still records the account.
    let has_json_key = |file: PathBuf, key: &str| {
        crate::util::fs::load_json::<serde_json::Value>(&file)
            .is_some_and(|json| !json[key].is_null())
    };
    has_json_key(resolve_config_dir().join(".credentials.json"), "claudeAiOauth")
        || (cfg!(target_os = "macos")
            && has_json_key(get_home_directory().join(".claude.json"), "oauthAccount"))
}
