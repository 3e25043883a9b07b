//! Resolves the remote and the branch of trunk.

use std::fmt;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::git::command::LISTING_TIMEOUT;
use crate::git::{CommitId, Repo};
use crate::util::fs::{load_json_or_warn, save_json};
use crate::util::state_dir::StateDir;
use crate::util::text::{HintedError, quote_shell_word};

/// The values of `--remote` and `--branch`.
#[derive(Clone, Debug, Default)]
pub struct TrunkOptions {
    pub remote: Option<String>,
    pub branch: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrunkName {
    /// If `None`, orch lands on the branch `orch/<branch>` of the checkout.
    pub remote: Option<String>,
    pub branch: String,
}

impl TrunkName {
    /// Common trunk branch names, most likely first.
    pub const COMMON_BRANCH_NAMES: [&str; 3] = ["main", "master", "trunk"];

    /// Loads the name of the trunk that the engine last used.
    pub fn load(state: &StateDir) -> Option<Self> {
        load_json_or_warn(
            &state.get_trunk_name_path(),
            "pass --remote and --branch if trunk is not the default branch",
        )
    }

    pub fn save(&self, state: &StateDir) -> Result<()> {
        save_json(&state.get_trunk_name_path(), self)
    }

    /// Resolves the trunk name. Also returns its tip if the remote advertised it.
    pub async fn resolve(repo: &Repo, options: &TrunkOptions) -> Result<(Self, Option<CommitId>)> {
        let remote = select_remote(&repo.remotes, options.remote.as_deref())?;
        let saved = Self::load(&repo.state);
        let saved = saved.filter(|saved| saved.remote == remote).map(|saved| saved.branch);
        let (branch, tip) = match (&options.branch, &remote) {
            (Some(branch), _) => (Some(branch.clone()), None),
            (None, Some(remote)) => query_default_branch(repo, remote, saved).await?,
            (None, None) => (saved, None),
        };
        let branch = match branch {
            Some(branch) => branch,
            None => repo.checkout.get_current_branch().await?.ok_or_else(|| {
                HintedError::new(
                    "cannot determine the trunk branch because HEAD is detached",
                    "specify the branch with --branch",
                )
            })?,
        };
        if gix::validate::reference::name(format!("refs/heads/{branch}").as_str().into()).is_err() {
            bail!(HintedError::new(
                format!("`{branch}` is not a valid branch name"),
                "pass a valid name to --branch"
            ));
        }
        Ok((Self { remote, branch }, tip))
    }

    /// Returns the name of the ref that tracks `branch` in the checkout.
    pub fn format_checkout_ref(&self, branch: &str) -> String {
        match &self.remote {
            Some(remote) => format!("refs/remotes/{remote}/{branch}"),
            None => format!("refs/heads/{branch}"),
        }
    }

    /// Returns the branch that orch pushes to.
    pub fn get_landing_branch(&self) -> String {
        match self.remote {
            Some(_) => self.branch.clone(),
            None => format!("orch/{}", self.branch),
        }
    }

    /// Returns the command that publishes the commits of the checkout to trunk.
    pub fn format_push_command(&self) -> String {
        let branch = quote_shell_word(&self.branch);
        match &self.remote {
            Some(remote) => format!("git push {} HEAD:{branch}", quote_shell_word(remote)),
            None => format!("merge it into {branch}"),
        }
    }

    /// Returns the command that merges landed commits into the user's checkout.
    pub fn format_pull_command(&self) -> String {
        match &self.remote {
            Some(remote) => {
                format!("git pull {} {}", quote_shell_word(remote), quote_shell_word(&self.branch))
            }
            None => format!("git merge {}", quote_shell_word(&self.get_landing_branch())),
        }
    }
}

impl fmt::Display for TrunkName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.remote.as_deref().unwrap_or("orch"), self.branch)
    }
}

fn select_remote(
    remotes: &[String],
    requested: Option<&str>,
) -> Result<Option<String>, HintedError> {
    let find = |name: &str| remotes.iter().find(|remote| *remote == name).cloned();
    let format_hint = || format!("pass --remote with one of: {}", remotes.join(", "));
    match (requested, remotes) {
        (None, []) => Ok(None),
        (None, [sole_remote]) => Ok(Some(sole_remote.clone())),
        (Some(name), []) => Err(HintedError::new(
            format!("there is no remote `{name}`"),
            format!("add it with `git remote add {name} URL`"),
        )),
        (requested, _) => {
            let name = requested.unwrap_or("origin");
            find(name).map(Some).ok_or_else(|| {
                HintedError::new(format!("there is no remote `{name}`"), format_hint())
            })
        }
    }
}

/// Queries the default branch of `remote` and its tip. Falls back to `saved`, then to the
/// remote-tracking HEAD.
async fn query_default_branch(
    repo: &Repo,
    remote: &str,
    saved: Option<String>,
) -> Result<(Option<String>, Option<CommitId>)> {
    let args = ["ls-remote", "--symref", "--", remote, "HEAD"];
    let listing = repo.git.run_supervised(&args, LISTING_TIMEOUT).await?.stdout;
    let mut head = listing.lines().filter_map(|line| line.strip_suffix("\tHEAD"));
    if let Some(branch) = head.next().and_then(|line| line.strip_prefix("ref: refs/heads/")) {
        let tip = head.next().and_then(|id| id.to_owned().try_into().ok());
        return Ok((Some(branch.to_owned()), tip));
    }
    let prefix = format!("refs/remotes/{remote}/");
    match saved {
        Some(saved) => Ok((Some(saved), None)),
        None => {
            Ok((repo.checkout.resolve_symbolic_ref(&format!("{prefix}HEAD"), &prefix).await?, None))
        }
    }
}
