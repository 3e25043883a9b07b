//! The environment of untrusted programs: an allowlist of variables, and the credential paths to
//! hide from them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use fs_err as fs;

use crate::git::Checkout;
use crate::util::env::{get_home_directory, resolve_env_directory};

/// Allowed variable names, separated by spaces. A trailing `*` matches any suffix.
const ALLOWED_VARIABLES: &[&str] = &[
    // User, locale and base directories.
    "PATH HOME USER LOGNAME SHELL TERM TZ LANG LANGUAGE LC_* XDG_CONFIG_HOME XDG_DATA_HOME",
    // Proxies, certificates and package registries.
    "HTTP_PROXY HTTPS_PROXY NO_PROXY ALL_PROXY http_proxy https_proxy no_proxy all_proxy",
    "SSL_CERT_FILE SSL_CERT_DIR NIX_SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS CARGO_HTTP_* CARGO_NET_* npm_config_registry NPM_CONFIG_REGISTRY",
    "COREPACK_NPM_REGISTRY COREPACK_INTEGRITY_KEYS PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_CERT",
    "PIP_FIND_LINKS PIP_CONFIG_FILE UV_DEFAULT_INDEX UV_INDEX_URL UV_NATIVE_TLS",
    "GOPROXY GOPRIVATE GONOSUMDB GOSUMDB GOFLAGS",
    // Toolchain locations.
    "RUSTUP_HOME RUSTUP_TOOLCHAIN GOROOT GOTOOLCHAIN JAVA_HOME PYENV_ROOT PYENV_VERSION NVM_DIR",
    "VOLTA_HOME ASDF_DIR ASDF_DATA_DIR MISE_DATA_DIR CC CXX PKG_CONFIG_PATH LD_LIBRARY_PATH",
    "SDKROOT DEVELOPER_DIR",
];

const CREDENTIALS_IN_HOME: &str = ".ssh .gnupg .netrc .git-credentials .password-store .pypirc \
    .aws .azure .kube .oci .docker/config.json .vault-token .terraform.d .local/share/keyrings \
    .claude.json .claude/.credentials.json .claude/backups .codex/auth.json .copilot .mozilla \
    snap/firefox snap/chromium snap/brave .var/app/org.mozilla.firefox .var/app/com.google.Chrome \
    .var/app/org.chromium.Chromium .var/app/com.brave.Browser .var/app/com.microsoft.Edge";
const CREDENTIALS_IN_CONFIG: &str = "git/credentials gh hub glab-cli tea gcloud doctl rclone op github-copilot \
    google-chrome chromium BraveSoftware microsoft-edge mozilla";

const MAX_SEARCHED_DIRECTORIES: usize = 300;

/// Returns the environment variables that match `ALLOWED_VARIABLES` or `extra_patterns`.
pub fn collect_allowed_variables(extra_patterns: &[String]) -> BTreeMap<OsString, OsString> {
    let allowed = ALLOWED_VARIABLES.iter().flat_map(|line| line.split(' '));
    let allowed: Vec<&str> = allowed.chain(extra_patterns.iter().map(String::as_str)).collect();
    let is_allowed = |name: &str| {
        allowed.iter().any(|pattern| {
            pattern.strip_suffix('*').map_or(name == *pattern, |prefix| name.starts_with(prefix))
        })
    };
    std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_allowed)).collect()
}

/// Lists the paths that hold credentials, except those of [`find_secret_git_configs`].
pub fn list_credential_paths(checkout: &Checkout) -> Vec<PathBuf> {
    let join_all = |directory: PathBuf, names: &'static str| {
        names.split_whitespace().map(move |name| directory.join(name))
    };
    let path_variables =
        ["AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "KUBECONFIG"];
    let mut hidden_paths: Vec<PathBuf> = join_all(get_home_directory(), CREDENTIALS_IN_HOME)
        .chain(join_all(resolve_env_directory("XDG_CONFIG_HOME", ".config"), CREDENTIALS_IN_CONFIG))
        .chain(join_all(get_cargo_home(), "credentials credentials.toml"))
        .chain(join_all(resolve_env_directory("CLAUDE_CONFIG_DIR", ".claude"), ".credentials.json"))
        .chain(join_all(resolve_env_directory("CODEX_HOME", ".codex"), "auth.json config.toml"))
        .chain([resolve_env_directory("COPILOT_HOME", ".copilot")])
        .chain(path_variables.into_iter().filter_map(std::env::var_os).map(PathBuf::from))
        // A remote URL or an HTTP header in these files can contain a token.
        .chain(join_all(checkout.common_dir.clone(), "config config.worktree modules worktrees"))
        .chain(find_env_files(&checkout.root))
        .collect();
    // Dotfile managers fill these directories with symlinks, whose targets must be hidden too.
    let entries = hidden_paths.iter().flat_map(fs::read_dir).flatten().flatten();
    let links: Vec<PathBuf> = entries
        .map(|entry| entry.path())
        .filter(|path| path.is_symlink() && path.is_file())
        .collect();
    hidden_paths.extend(links);
    hidden_paths
}

/// Returns the user's global git config files that may contain a token. The others remain readable,
/// because some tools that embed git fail on an unreadable config file.
pub fn find_secret_git_configs() -> Vec<PathBuf> {
    let default_files = [
        get_home_directory().join(".gitconfig"),
        resolve_env_directory("XDG_CONFIG_HOME", ".config").join("git/config"),
    ];
    let mut pending_files: Vec<PathBuf> = default_files
        .into_iter()
        .chain(std::env::var_os("GIT_CONFIG_GLOBAL").map(PathBuf::from))
        .collect();
    let mut visited = BTreeSet::new();
    let mut secret_files = Vec::new();
    while let Some(file) = pending_files.pop() {
        let Ok(bytes) = fs::read(&file) else { continue };
        if !visited.insert(file.canonicalize().ok()) {
            continue;
        }
        let text = String::from_utf8_lossy(&bytes);
        // Treat every `path` key as an include, regardless of its condition.
        let settings = text.lines().filter_map(|line| line.split_once('='));
        for (_, path) in settings.filter(|(key, _)| key.trim().eq_ignore_ascii_case("path")) {
            let path = Path::new(path.trim().trim_matches('"'));
            pending_files.push(path.strip_prefix("~").map_or_else(
                |_| file.with_file_name("").join(path),
                |rest| get_home_directory().join(rest),
            ));
        }
        let has_url_credentials = |word: &str| {
            word.split_once("http")
                .and_then(|(_, url)| url.split('/').nth(2))
                .is_some_and(|host| host.contains('@'))
        };
        let text = text.to_lowercase();
        if ["extraheader", "passw", "token", "secret"].iter().any(|word| text.contains(word))
            || text.split_whitespace().any(has_url_credentials)
        {
            secret_files.push(file);
        }
    }
    secret_files
}

/// Finds the `.env*` files in the first `MAX_SEARCHED_DIRECTORIES` directories under `root`,
/// breadth first.
fn find_env_files(root: &Path) -> Vec<PathBuf> {
    let mut directories = VecDeque::from([root.to_owned()]);
    let mut files = Vec::new();
    for _ in 0..MAX_SEARCHED_DIRECTORIES {
        let Some(directory) = directories.pop_front() else { break };
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
            match name.as_encoded_bytes() {
                [b'.', b'e', b'n', b'v', ..] if !is_directory => files.push(entry.path()),
                [b'.', ..] | b"node_modules" | b"target" => {}
                _ if is_directory => directories.push_back(entry.path()),
                _ => {}
            }
        }
    }
    files
}

pub fn get_cargo_home() -> PathBuf {
    resolve_env_directory("CARGO_HOME", ".cargo")
}

/// Returns `name=value` for each variable that `extra_patterns` allows in addition to
/// `ALLOWED_VARIABLES`.
pub fn format_declared_variables(extra_patterns: &[String]) -> Vec<Vec<u8>> {
    let base = collect_allowed_variables(&[]);
    let declared = collect_allowed_variables(extra_patterns)
        .into_iter()
        .filter(|(name, _)| !base.contains_key(name));
    declared
        .map(|(name, value)| [name.as_encoded_bytes(), b"=", value.as_encoded_bytes()].concat())
        .collect()
}
