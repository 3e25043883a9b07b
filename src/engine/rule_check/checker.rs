//! Checks change sets against one policy.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use super::change_set::ChangeSet;
use super::generators::{self, GeneratorHost, InvalidatedGenerators};
use super::{RuleCheckReport, RuleFinding};
use crate::git::{EntryKind, TreeChange, UserRepo};
use crate::policy::{Policy, Severity, Violation};
use crate::util::glob::Globs;

pub struct RuleChecker<'a> {
    user_repo: &'a UserRepo,
    policy: Policy,
    host: GeneratorHost,
    report: RuleCheckReport,
    invalidated: InvalidatedGenerators,
}

impl<'a> RuleChecker<'a> {
    pub fn new(user_repo: &'a UserRepo, policy: Policy, host: GeneratorHost) -> Self {
        Self {
            user_repo,
            policy,
            host,
            report: RuleCheckReport::default(),
            invalidated: BTreeMap::new(),
        }
    }

    /// Checks `change_sets` in order. Rules apply to each, because history retains content that a
    /// later one reverts. Generated files and the policy are validated only after the last.
    pub fn check_change_sets(
        mut self,
        change_sets: impl IntoIterator<Item = Result<ChangeSet>>,
    ) -> Result<RuleCheckReport> {
        let mut last_change_set = None;
        let mut policy_change = None;
        for change_set in change_sets {
            let change_set = change_set?;
            self.check_rules(&change_set)?;
            self.record_invalidated_generators(&change_set);
            let mut changes = change_set.changes.iter();
            policy_change = changes
                .find(|change| Policy::is_policy_path(&change.path))
                .cloned()
                .or(policy_change);
            last_change_set = Some(change_set);
        }
        let Some(last_change_set) = last_change_set else { return Ok(self.report) };
        if let Some(change) = policy_change {
            self.validate_policy(&last_change_set, &change)?;
        }
        let Self { user_repo, policy, host, mut report, invalidated } = self;
        if !invalidated.is_empty() {
            report.merge(generators::verify_generated_files(
                user_repo,
                policy,
                host,
                &last_change_set,
                &invalidated,
            ));
        }
        Ok(report)
    }

    fn check_rules(&mut self, change_set: &ChangeSet) -> Result<()> {
        let store = &self.user_repo.store;
        let changes = &change_set.changes;
        self.report.file_count += changes.len();
        // Most changes pass, so run the fast check on all files and reread only those with
        // violations.
        let violations = self.policy.evaluate_changes(store, changes, &Globs::default())?;
        let violating_paths: HashSet<_> =
            violations.into_iter().filter(is_denied).map(|v| v.path).collect();
        if violating_paths.is_empty() {
            return Ok(());
        }
        let mut changes =
            changes.iter().filter(|change| violating_paths.contains(&change.path.to_string()));
        changes.try_for_each(|change| self.report_violations(change_set, change))
    }

    fn report_violations(&mut self, change_set: &ChangeSet, change: &TreeChange) -> Result<()> {
        let store = &self.user_repo.store;
        let evaluate_change = |change: &TreeChange| {
            self.policy.evaluate_change(&mut store.create_blob_reader(), change, &Globs::default())
        };
        let mut violations = evaluate_change(change)?;
        violations.retain(is_denied);
        for &merge_parent in &change_set.merge_parents {
            let before =
                store.find_entry(merge_parent, &change.path)?.filter(|e| e.kind != EntryKind::Tree);
            if before == change.after {
                return Ok(());
            }
            let parent_violations = evaluate_change(&TreeChange { before, ..change.clone() })?;
            violations.retain(|violation| parent_violations.contains(violation));
        }

        let text =
            change.after.map(|entry| store.read_blob(entry.id)).transpose()?.unwrap_or_default();
        let findings = RuleFinding::from_violations(&violations, &text, &self.policy).into_iter();
        self.report
            .findings
            .extend(findings.map(|finding| RuleFinding { commit: change_set.commit, ..finding }));
        Ok(())
    }

    fn record_invalidated_generators(&mut self, change_set: &ChangeSet) {
        for (index, codegen) in self.policy.rules.codegen.iter().enumerate() {
            let mut paths = change_set.changes.iter().map(|change| &change.path);
            if let Some(path) = paths.find(|path| self.policy.invalidates_outputs(codegen, path)) {
                self.invalidated.insert(index, path.to_string());
            }
        }
    }

    /// Reports a policy that fails to load, which would block every later change. Removing the
    /// policy is allowed.
    fn validate_policy(&mut self, change_set: &ChangeSet, change: &TreeChange) -> Result<()> {
        let overlay = self.user_repo.create_overlay()?;
        let tree = change_set.write_tree(&overlay.store)?;
        if Policy::exists_in_tree(&overlay.store, tree)? {
            let violation = Policy::check_policy_loads(&overlay.store, tree, change);
            self.report
                .findings
                .extend(violation.map(|violation| RuleFinding::new(violation, change_set.commit)));
        }
        Ok(())
    }
}

fn is_denied(violation: &Violation) -> bool {
    violation.severity == Severity::Denied
}
