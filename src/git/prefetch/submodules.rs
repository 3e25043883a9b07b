//! Fetches submodule commits into orch's clone.

use anyhow::{Result, bail};

use super::Upstream;
use crate::git::command::TRANSFER_TIMEOUT;
use crate::git::trunk::format_git_error;
use crate::git::{CommitId, EntryKind, Git, GitConfig, TreeId};
use crate::util::file_lock::FileLock;
use crate::util::text::{Digest, HintedError};

/// A ref under this prefix marks its commit as completely fetched and keeps it reachable.
const SUBMODULE_REF_PREFIX: &str = "refs/orch/submodules";

struct SubmoduleSource {
    path: String,
    url: String,
    git: Git,
    local_git_dir: std::path::PathBuf,
}

impl Upstream<'_> {
    /// Fetches the submodules of `tree` that trunk declares. Returns the upstream and the tree of
    /// each.
    pub async fn fetch_submodules(&self, tree: TreeId) -> Result<Vec<(Self, TreeId)>> {
        let store = &self.repo.store;
        let gitmodules = self.read_committed_config(".gitmodules").await?;
        let mut upstreams = Vec::new();
        for submodule in self.list_enabled_submodules(&gitmodules) {
            let find_gitlink = |tree| {
                let entry = store.find_entry(tree, &submodule.path)?;
                anyhow::Ok(entry.filter(|e| e.kind == EntryKind::Commit).map(|e| CommitId(e.id.0)))
            };
            let (Some(trusted), Some(commit)) =
                (find_gitlink(self.trusted_tree)?, find_gitlink(tree)?)
            else {
                continue;
            };
            self.fetch_submodule_commit(&submodule, trusted).await?;
            self.fetch_submodule_commit(&submodule, commit).await?;
            let SubmoduleSource { url, git, local_git_dir, .. } = submodule;
            let trusted = store.get_commit_tree(trusted)?;
            let upstream = Upstream {
                repo: self.repo,
                git,
                url,
                remote: None,
                trusted_tree: trusted,
                local_git_dir,
            };
            upstreams.push((upstream, store.get_commit_tree(commit)?));
        }
        Ok(upstreams)
    }

    /// Lists the submodules that neither `gitmodules` nor the user's config disables.
    fn list_enabled_submodules(&self, gitmodules: &GitConfig) -> Vec<SubmoduleSource> {
        let user_config = self.user_config();
        let submodules =
            gitmodules.iter_subsections("submodule", "path").filter_map(|(name, path)| {
                gix::validate::submodule::name(name.into()).ok()?;
                let key = |key| format!("submodule.{name}.{key}");
                let get_user_setting = |name| user_config?.get(&key(name));
                if get_user_setting("update").or(gitmodules.get(&key("update"))) == Some("none")
                    || user_config.and_then(|config| config.get_bool(&key("active"))) == Some(false)
                {
                    return None;
                }
                let (url, git) = match get_user_setting("url") {
                    Some(url) => (url.to_owned(), self.repo.git.clone()),
                    // As in git, a committed URL may be a local path only if the user's protocol
                    // config allows it.
                    None => (
                        resolve_relative_url(&self.url, gitmodules.get(&key("url"))?),
                        self.repo.git.clone().with_env("GIT_PROTOCOL_FROM_USER", "0"),
                    ),
                };
                let local_git_dir =
                    self.local_git_dir.join("modules").join(name.trim_start_matches('/'));
                Some(SubmoduleSource { path: path.to_owned(), url, git, local_git_dir })
            });
        submodules.collect()
    }

    async fn fetch_submodule_commit(
        &self,
        submodule: &SubmoduleSource,
        commit: CommitId,
    ) -> Result<()> {
        let repo = self.repo;
        let ref_name = format!("{SUBMODULE_REF_PREFIX}/{commit}");
        if repo.store.find_ref(&ref_name)?.is_some() {
            return Ok(());
        }
        let lock =
            FileLock::acquire(&repo.state.get_submodules_lock_path(), 3 * TRANSFER_TIMEOUT).await?;
        repo.store.remove_stale_lock(&ref_name)?;
        let SubmoduleSource { path, url, git, local_git_dir } = submodule;
        let commit_refspec = format!("+{commit}:{ref_name}");
        if local_git_dir.is_dir() {
            repo.git
                .run_fetch(&local_git_dir.to_string_lossy(), &commit_refspec, &[], TRANSFER_TIMEOUT)
                .await?;
        }
        if repo.store.find_ref(&ref_name)?.is_some() {
            return Ok(());
        }
        let output =
            git.run_fetch(url, &commit_refspec, &["--update-shallow"], TRANSFER_TIMEOUT).await?;
        if output.is_success() {
            return Ok(());
        }
        // Some servers reject a fetch by commit id, so fall back to fetching all branches.
        let branches_refspec = format!(
            "+refs/heads/*:{SUBMODULE_REF_PREFIX}/{}/*",
            Digest::from_parts([url]).as_short_hex()
        );
        let fetch_all = git.run_fetch(
            url,
            &branches_refspec,
            &["--update-shallow", "--prune"],
            TRANSFER_TIMEOUT,
        );
        if !fetch_all.await?.is_success() || !repo.store.has_commit(commit)? {
            bail!(HintedError::new(
                format!(
                    "cannot fetch commit {} of the submodule {path}: {}",
                    commit.to_short_hex(),
                    format_git_error(&output)
                ),
                "check that the commit is pushed, and that `git submodule update --init` works without a prompt",
            ));
        }
        repo.store.set_ref(&lock, &ref_name, Some(commit))
    }
}

/// Resolves `url`, which may be relative to `parent`, the URL of the superproject.
fn resolve_relative_url(parent: &str, mut url: &str) -> String {
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.to_owned();
    }
    let mut base_url = format!("{}/", parent.trim_end_matches('/'));
    while let Some((segment @ ("." | ".."), rest)) = url.split_once('/') {
        if segment == ".." {
            let start = base_url[..base_url.len().saturating_sub(1)]
                .rfind(['/', ':'])
                .map_or(0, |index| index + 1);
            match &base_url[start..] {
                "" | "./" | "../" => base_url.push_str("../"),
                _ => base_url.truncate(start),
            }
        }
        url = rest;
    }
    base_url + url
}

#[cfg(test)]
mod tests {
    #[test]
    fn resolves_relative_urls_against_parent_url() {
        let cases = [
            ("https://example.com/a/b.git", "../c.git", "https://example.com/a/c.git"),
            ("https://example.com/a/b/", "../../x/c", "https://example.com/x/c"),
            ("git@example.com:a/b", "./c", "git@example.com:a/b/c"),
            ("git@example.com:b", "../c", "git@example.com:c"),
            ("../b.git", "../../c", "../../c"),
            ("/a/b", "ssh://example.com/c", "ssh://example.com/c"),
        ];
        for (parent, url, expected) in cases {
            assert_eq!(super::resolve_relative_url(parent, url), expected);
        }
    }
}
