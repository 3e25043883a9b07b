//! Creates trunk commits with the user's identity, signed if `commit.gpgsign` is set.

use anyhow::Result;
use gix::actor::{Signature, SignatureRef};

use super::{CommitId, Repo, TreeId};
use crate::util::text::{HintedError, to_single_line};

impl Repo {
    pub async fn create_commit(
        &self,
        tree: TreeId,
        parents: &[CommitId],
        message: &str,
    ) -> Result<CommitId> {
        // Git allows no NUL byte in a message.
        let message = message.replace('\0', "");
        if self.git_config.get_bool("commit.gpgsign") == Some(true) {
            return self.create_signed_commit(tree, parents, &message).await;
        }
        let time = gix::date::Time::now_local_or_utc();
        let identity =
            self.load_identity().await?.clone().map(|signature| Signature { time, ..signature });
        self.store.write_commit_with_identity(identity, tree, parents, &message)
    }

    /// Returns the author and the committer. The result of `git var` is cached.
    pub async fn load_identity(&self) -> Result<&[Signature; 2]> {
        let query = async || {
            let author = self.query_signature("AUTHOR");
            let committer = self.query_signature("COMMITTER");
            tokio::try_join!(author, committer).map(Into::into)
        };
        self.identity.get_or_try_init(query).await
    }

    async fn query_signature(&self, role: &str) -> Result<Signature> {
        let line = self.git.run_for_bytes(&["var", &format!("GIT_{role}_IDENT")]).await?;
        Ok(SignatureRef::from_bytes(line.trim_ascii())?.to_owned()?)
    }

    async fn create_signed_commit(
        &self,
        tree: TreeId,
        parents: &[CommitId],
        message: &str,
    ) -> Result<CommitId> {
        let mut args = vec!["commit-tree".to_owned(), "-S".to_owned(), tree.to_string()];
        args.extend(parents.iter().flat_map(|parent| ["-p".to_owned(), parent.to_string()]));
        let args: Vec<&str> = args.iter().map(String::as_str).collect();
        let id = self.git.run_with_stdin(&args, message.as_bytes()).await.map_err(|error| {
            HintedError::new(
                format!(
                    "cannot sign the commit of tree {tree} ({})",
                    to_single_line(&format!("{error:#}"), 300)
                ),
                "check that `git commit` can sign without a prompt",
            )
        })?;
        String::from_utf8_lossy(id.trim_ascii()).into_owned().try_into()
    }
}
