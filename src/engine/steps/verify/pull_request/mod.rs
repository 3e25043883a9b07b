//! Verifies the merge result of a pull request with the same stages as a milestone. Changes that
//! would require approval in a milestone are listed for the reviewer instead.

mod judge;
mod report;
mod target;

pub use report::PullRequestReport;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow};
use tokio_util::sync::CancellationToken;

use super::pipeline::{list_guarded_files, run_pipeline};
use super::{Candidate, Verification};
use crate::engine::rule_check::RuleFinding;
use crate::engine::runtime::{Engine, Job, OpenTopic, StepError, TopicKind};
use crate::git::{CommitId, ObjectStore, TreeId, TreeMergeResult};
use crate::model::journal::TopicState;
use crate::model::topic::TopicId;
use crate::policy::{BaseCommit, CONFIG_PATH, Config, Policy, Severity, Violation};
use crate::util::glob::Globs;
use target::PullRequestTarget;

const MAX_DESCRIPTION_COMMITS: usize = 100;

/// A request to verify the merge of `head` into `base`. Both commits must exist in the clone.
pub struct MergeVerificationRequest<'a> {
    /// Identifies the log directory and the budget.
    pub name: String,
    pub base: CommitId,
    pub head: CommitId,
    /// If `None`, the commit messages are used.
    pub description: Option<String>,
    /// The head is untrusted, so its policy cannot grant access to this machine.
    pub is_untrusted: bool,
    /// `false` disables `judge` or `sandbox`, regardless of the policy.
    pub judge: bool,
    pub sandbox: bool,
    /// Called at the start of each potentially slow step.
    pub on_step: &'a (dyn Fn(&str) + Sync),
}

impl MergeVerificationRequest<'_> {
    /// Runs the verification. Errors are recorded in the report.
    pub async fn verify(
        &self,
        engine: &Arc<Engine>,
        stop: &CancellationToken,
    ) -> PullRequestReport {
        let mut report = PullRequestReport::new(self.base, self.head);
        if let Err(error) = self.populate_report(&mut report, engine, stop).await {
            report.rule_report.errors.push(anyhow!("{error}"));
        }
        report
    }

    async fn populate_report(
        &self,
        report: &mut PullRequestReport,
        engine: &Arc<Engine>,
        stop: &CancellationToken,
    ) -> Result<(), StepError> {
        let store = &engine.repo.store;
        let TreeMergeResult { tree, conflicts } =
            engine.trunk.branch_remote().deepen_and_merge(self.base, self.head).await?;
        for path in &conflicts {
            let message = "this file conflicts with the base; merge the base in, or rebase";
            report.rule_report.findings.push(create_denied_finding(
                "merge-conflict",
                path.to_string(),
                message,
            ));
        }
        if !conflicts.is_empty() {
            return Ok(());
        }
        let base = Arc::new(self.load_base(store, report)?);
        let job = Job::new(engine, &base, &self.create_synthetic_topic(store)?, stop.clone());
        let changes = base.diff_tree(tree)?;
        let candidate = Candidate { work: tree, tree };
        let topic_state = &TopicState::default();
        let verification =
            Verification { job: &job, topic_state, candidate: &candidate, changes: &changes };
        run_pipeline(
            verification,
            &job.run_context,
            &mut PullRequestTarget::new(self, verification, report),
        )
        .await
    }

    fn load_base(&self, store: &ObjectStore, report: &mut PullRequestReport) -> Result<BaseCommit> {
        let mut base = if Policy::exists_in_tree(store, store.get_commit_tree(self.base)?)? {
            BaseCommit::load(store, self.base).with_context(|| {
                format!("cannot load the policy of the base commit {}", self.base.to_short_hex())
            })?
        } else {
            let mut policy = BaseCommit::load(store, self.head)?.policy;
            report
                .notes
                .push(format!("the base has no {CONFIG_PATH} yet, so the head's policy was used"));
            if self.is_untrusted {
                let Config { workspace, verify, .. } = &mut policy.config;
                (workspace.env, workspace.copy, workspace.writable) = Default::default();
                (workspace.sandbox, verify.judge) = (true, false);
                let note =
                    "the head is untrusted, so it ran without variables, copied files or the judge";
                report.notes.push(note.to_owned());
            }
            BaseCommit::with_policy(policy, store, self.base)?
        };
        base.policy.config.workspace.sandbox &= self.sandbox;
        Ok(base)
    }

    fn build_description(&self, store: &ObjectStore) -> Result<String> {
        if let Some(description) = self.description.as_ref().filter(|text| !text.trim().is_empty())
        {
            return Ok(description.clone());
        }
        // Traverse all parents, because a merge queue's commit message does not describe the
        // change.
        let mut queue = VecDeque::from([self.head]);
        let mut seen = HashSet::new();
        let mut messages = Vec::new();
        while let Some(id) = queue.pop_front().filter(|_| messages.len() < MAX_DESCRIPTION_COMMITS)
        {
            if seen.insert(id)
                && store.has_commit(id)?
                && !store.is_reachable_from(self.base, id)?
            {
                let commit = store.read_commit(id)?;
                queue.extend(commit.parents.iter().copied());
                messages.insert(0, commit.message.clone());
            }
        }
        Ok(messages.join("\n"))
    }

    /// Creates the synthetic topic. Its id contains a slash, so it cannot collide with a topic
    /// file.
    fn create_synthetic_topic(&self, store: &ObjectStore) -> Result<Arc<OpenTopic>> {
        let id = TopicId::from_file_name(&format!("pull/{}.md", self.name))
            .with_context(|| format!("invalid pull request name `{}`", self.name))?;
        OpenTopic::create_synthetic(store, id, TopicKind::PullRequest, "# Verify a pull request\n")
            .map(Arc::new)
    }
}

fn create_denied_finding(rule: &str, path: String, message: &str) -> RuleFinding {
    let rule = rule.to_owned();
    let message = message.to_owned();
    RuleFinding::new(
        Violation { rule, path, line: None, message, severity: Severity::Denied },
        None,
    )
}

/// Returns the protected and guarded files that differ between `base` and `tree`.
pub fn list_files_for_review(base: &BaseCommit, tree: TreeId) -> Result<Vec<Violation>> {
    let mut files = base.evaluate_tree(tree, &Globs::default())?;
    files.retain(|violation| violation.severity == Severity::RequiresApproval);
    files.extend(list_guarded_files(&base.policy, &base.diff_tree(tree)?, &files));
    Ok(files)
}

/// Redacts each line of `text` that matches a secret rule, because a report can be public.
fn redact_secrets(policy: &Policy, text: &str) -> String {
    let has_secret =
        |line: &str| policy.rules.forbid.iter().any(|rule| rule.redacts_line(line.as_bytes()));
    let lines = text.lines().map(|line| if has_secret(line) { "[redacted]" } else { line });
    lines.collect::<Vec<_>>().join("\n")
}
