//! Selects the provider and credentials for a Codex run. Nothing else is inherited from the user's
//! configuration.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use fs_err as fs;
use toml::{Table, Value};

use crate::engine::agent::backend::config_dir::ClientConfigDir;
use crate::engine::agent::backend::login::{self, CredentialPrecedence, Login, LoginMethods};
use crate::policy::{AgentSettings, BackendKind};
use crate::sandbox::Process;
use crate::util::env::{get_env_var, resolve_env_directory};
use crate::util::text::HintedError;

const API_KEY: &str = "CODEX_API_KEY";
const AUTH_FILE: &str = "auth.json";

static LOGINS: LoginMethods = LoginMethods {
    backend: BackendKind::Codex,
    variables: &[
        (API_KEY, CredentialPrecedence::UnlessLoggedIn),
        ("OPENAI_API_KEY", CredentialPrecedence::UnlessLoggedIn),
    ],
    is_stored: || resolve_config_dir().join(AUTH_FILE).exists() || uses_keyring(),
    command: "codex login",
};

/// Keys of the user's `config.toml` that a run inherits. Hooks, MCP servers and trust settings are
/// excluded.
const INHERITED_KEYS: &str = "model model_reasoning_effort model_context_window service_tier model_provider \
    model_providers openai_base_url chatgpt_base_url forced_login_method \
    forced_chatgpt_workspace_id";

pub struct CodexAccount {
    pub login: Login,
    pub config: Table,
}

impl CodexAccount {
    pub fn load(settings: &AgentSettings) -> Result<Self> {
        let mut config = load_user_config()?;
        config.retain(|key, _| {
            INHERITED_KEYS.split_whitespace().any(|inherited_key| inherited_key == key)
        });
        let login = match find_custom_provider(&config) {
            // A custom provider uses its own `env_key` and must not receive the OpenAI key.
            Some(provider) if provider.get("requires_openai_auth") != Some(&true.into()) => {
                LOGINS.create_login(provider.get("env_key").and_then(Value::as_str))
            }
            _ => {
                let login = LOGINS.select_login(settings);
                ensure!(
                    login.variable().is_some()
                        || resolve_config_dir().join(AUTH_FILE).exists()
                        || !uses_keyring(),
                    HintedError::new(
                        "codex stores its login in a keyring, which a run cannot access",
                        format!(
                            "set cli_auth_credentials_store = \"file\" in {} and run `codex login`",
                            resolve_config_dir().join("config.toml").display()
                        )
                    )
                );
                if let (Some(_), Some(url)) = (login.variable(), get_env_var("OPENAI_BASE_URL")) {
                    config.entry("openai_base_url").or_insert(url.into());
                }
                login
            }
        };
        Ok(Self { login, config })
    }

    pub fn apply(&self, process: &mut Process, config_dir: &ClientConfigDir) -> Result<()> {
        let get_setting = |key| find_custom_provider(&self.config)?.get(key);
        let headers = get_setting("env_http_headers").and_then(Value::as_table).into_iter();
        let variable_names = headers.flat_map(Table::values).chain(get_setting("env_key"));
        variable_names
            .filter_map(Value::as_str)
            .for_each(|name| login::inherit_variable(name, process));

        let auth_path = resolve_config_dir().join(AUTH_FILE);
        match self.login.variable() {
            Some(_) if get_setting("env_key").is_some() => {}
            Some(name) => process.set_env(API_KEY, get_env_var(name).unwrap_or_default()),
            // Symlink instead of copying: a refresh invalidates the old token, so the user's file
            // must receive the new one.
            None if auth_path.exists() => {
                fs::os::unix::fs::symlink(&auth_path, config_dir.path().join(AUTH_FILE))?;
                // Codex saves the file with a lock and a rename in the target's directory.
                login::grant_write_access(
                    fs::canonicalize(&auth_path)?.parent().map(PathBuf::from),
                    process,
                );
            }
            None => {}
        }
        Ok(())
    }
}

/// Returns the user's Codex files that can contain secrets. The whole directory cannot be hidden,
/// because Codex may be installed in it.
pub fn list_secret_files() -> [PathBuf; 5] {
    [AUTH_FILE, "config.toml", "hooks.json", ".env", ".credentials.json"]
        .map(|name| resolve_config_dir().join(name))
}

fn resolve_config_dir() -> PathBuf {
    resolve_env_directory("CODEX_HOME", ".codex")
}

fn load_user_config() -> Result<Table> {
    let file = resolve_config_dir().join("config.toml");
    match fs::read_to_string(&file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Table::new()),
        // Use only `message()`: the full parse error quotes the line, which may contain a secret.
        text => text?.parse().map_err(|error: toml::de::Error| {
            let message = format!("cannot parse {} as TOML ({})", file.display(), error.message());
            anyhow!(HintedError::new(message, "correct the file"))
        }),
    }
}

/// Returns the custom provider that `model_provider` selects in `config`.
fn find_custom_provider(config: &Table) -> Option<&Value> {
    config.get("model_providers")?.get(config.get("model_provider")?.as_str()?)
}

fn uses_keyring() -> bool {
    let config = load_user_config().unwrap_or_default();
    let store = config.get("cli_auth_credentials_store").and_then(Value::as_str);
    matches!(store, Some("keyring" | "auto"))
}
