//! Evaluates reads and writes of a single path, for all tools.

use std::os::unix::ffi::OsStrExt as _;
use std::path::{Component, Path, PathBuf};

use super::ContentChange;
use super::denial::{Denial, GateResult};
use super::evaluator::Evaluator;
use super::fs_view::ScanDepth;
use crate::policy::manifest::{PathAccess, PathContext, RuleMatch};
use crate::policy::{EditContent, ProposedEdit, Severity, Violation};
use crate::shell::{PathFilter, wildcard};
use crate::util::text::{format_truncated_list, to_single_line};

/// The id of the rule that denies writes to `.git`.
pub const GIT_DIRECTORY_RULE_ID: &str = "git-folder";

enum PathRegion<'p> {
    /// Inside the repository; contains the path relative to the root.
    Repository(&'p Path),
    TempDirectory,
    Outside,
}

impl<'a> Evaluator<'a> {
    /// Checks a read by a file tool, which requires an allow rule for `path`.
    pub fn check_read_tool(&mut self, path: &Path) -> GateResult {
        self.resolve_aliases(PathAccess::Read, path)?
            .iter()
            .try_for_each(|alias| self.apply_read_rules(alias, true))
    }

    /// Checks a read by a shell command. Inside the repository, the command's allow rule also
    /// covers the read.
    pub fn check_read(&mut self, path: &Path) -> GateResult {
        for alias in self.resolve_aliases(PathAccess::Read, path)? {
            self.apply_read_rules(
                &alias,
                matches!(self.classify_path(&alias), PathRegion::Outside),
            )?;
        }
        Ok(())
    }

    /// Checks an argument that may be a path. Only deny and ask rules apply, and only if `path`
    /// exists.
    pub fn check_mention(&mut self, path: &Path) -> GateResult {
        if path.symlink_metadata().is_err() {
            return Ok(());
        }
        self.resolve_aliases(PathAccess::Read, path)?
            .iter()
            .try_for_each(|alias| self.apply_read_rules(alias, false))
    }

    /// Checks a search of `directory` filtered by `globs`. If `lists_names_only` is set, the search
    /// returns no file content.
    pub fn check_search(
        &mut self,
        directory: &Path,
        globs: Option<&str>,
        lists_names_only: bool,
    ) -> GateResult {
        self.check_read_tool(directory)?;
        // Claude Code splits the list on whitespace, and on commas in words without braces.
        let words = globs.unwrap_or_default().split_whitespace();
        let globs = words.flat_map(|word| {
            let has_braces = word.contains('{');
            word.split(move |c| c == ',' && !has_braces)
        });
        for glob in globs.filter(|glob| !glob.starts_with('!')) {
            // A glob can change the search root or select specific files.
            let literal = glob.split(wildcard::METACHARACTERS).next().unwrap_or_default();
            let literal = literal.split('{').next().unwrap_or_default();
            let search_root = directory.join(literal.rfind('/').map_or("", |end| &literal[..=end]));
            self.check_read_tool(&search_root)?;
            for filter in PathFilter::from_glob(glob).into_iter().filter(PathFilter::is_selective) {
                if lists_names_only && filter.name.as_deref().is_some_and(wildcard::has_wildcard) {
                    continue;
                }
                let search_results = filter.into_search_results(&search_root.to_string_lossy());
                self.fs_view
                    .expand_value(&search_results, ScanDepth::Shallow)?
                    .iter()
                    .try_for_each(|path| self.check_mention(path))?;
            }
        }
        Ok(())
    }

    fn apply_read_rules(&mut self, path: &Path, needs_rule: bool) -> GateResult {
        if matches!(self.classify_path(path), PathRegion::TempDirectory) {
            return Ok(());
        }
        let rule_match = self.match_path_rules(PathAccess::Read, path);
        let display_path = self.format_path(path);
        let subject = format_args!("reading {display_path}");
        match rule_match {
            RuleMatch::Allow(_) | RuleMatch::Unlisted if !needs_rule => {}
            RuleMatch::Unlisted if self.is_tool_allowed => {}
            RuleMatch::Unlisted
                if self.scope.caches.is_some_and(|caches| path.starts_with(caches)) => {}
            RuleMatch::Unlisted => {
                self.record_unlisted(subject, "read only allowed files, or report a concern");
            }
            rule_match => _ = self.apply_rule_match(rule_match, subject)?,
        }
        Ok(())
    }

    pub fn check_write(&mut self, path: &Path, change: &ContentChange) -> GateResult {
        let aliases = self.resolve_aliases(PathAccess::Edit, path)?;
        aliases.iter().try_for_each(|alias| self.apply_write_rules(alias))?;
        if matches!(change, ContentChange::Unknown) {
            return Ok(());
        }
        let before = self.fs_view.read_file(path)?.unwrap_or_default();
        let create_size_error = || {
            Denial::from_analysis_failure(format!(
                "the edit makes the file too large to check (limit 64 MiB, file {}); make a smaller edit",
                path.display()
            ))
        };
        let after = change.apply(&before).ok_or_else(create_size_error)?;
        let content = EditContent::Text { before: &before, after: &after };
        aliases.iter().try_for_each(|alias| self.apply_policy_rules(alias, content))
    }

    /// Checks the removal of `path`. Removing a symlink does not affect its target.
    pub fn check_unlink(&mut self, path: &Path) -> GateResult {
        let entry = self.resolve_entry(path)?;
        self.apply_write_rules(&entry)
    }

    /// Checks a write to every descendant of `path`, if it is a directory.
    pub fn check_descendants(&mut self, path: &Path) -> GateResult {
        let directory = self.resolve_entry(path)?;
        if directory.is_symlink()
            || matches!(self.classify_path(&directory), PathRegion::TempDirectory)
        {
            return Ok(());
        }
        for path in self.fs_view.list_descendants(&directory, ScanDepth::Complete)? {
            self.apply_write_rules(&path)?;
        }
        Ok(())
    }

    fn apply_write_rules(&mut self, path: &Path) -> GateResult {
        let display_path = self.format_path(path);
        let subject = format_args!("changing {display_path}");
        let is_outside = match self.classify_path(path) {
            PathRegion::TempDirectory => return Ok(()),
            PathRegion::Repository(relative) if is_in_git_directory(relative) => {
                let reason = format!(
                    "{display_path} is managed by git; use git commands instead of modifying it"
                );
                return Err(Denial::new(GIT_DIRECTORY_RULE_ID, reason));
            }
            PathRegion::Repository(_) => false,
            PathRegion::Outside => true,
        };
        self.apply_policy_rules(path, EditContent::Unknown)?;
        match self.match_path_rules(PathAccess::Edit, path) {
            RuleMatch::Unlisted if is_outside => self.check_outside_write(path),
            RuleMatch::Allow(rule) if is_outside && !rule.is_absolute() => {
                self.check_outside_write(path)
            }
            RuleMatch::Unlisted if self.is_tool_allowed => Ok(()),
            RuleMatch::Unlisted => {
                self.record_unlisted(
                    subject,
                    "do not modify it, and report it as a concern if the task needs it",
                );
                Ok(())
            }
            rule_match => self.apply_rule_match(rule_match, subject).map(drop),
        }
    }

    fn check_outside_write(&mut self, path: &Path) -> GateResult {
        if self.scope.is_interactive {
            self.is_deferred_to_client = true;
            return Ok(());
        }
        let hint = if self.scope.temp_directory.is_some() {
            ", or in $TMPDIR for temporary files"
        } else {
            ""
        };
        let reason =
            format!("{} is outside the worktree; write inside it{hint}", self.format_path(path));
        Err(Denial::new("outside-worktree", reason))
    }

    /// Checks `content` at `path` against the codegen, protect and forbid rules.
    fn apply_policy_rules(&self, path: &Path, content: EditContent<'_>) -> GateResult {
        let PathRegion::Repository(relative) = self.classify_path(path) else { return Ok(()) };
        let policy = self.scope.policy;
        let path = relative.as_os_str().as_bytes();
        if let Some(codegen_rule) = policy.find_codegen_by_output(path) {
            let sources = format_truncated_list(codegen_rule.sources.patterns(), 5);
            let reason = format!(
                "{} is generated; edit {sources} instead, and orch will run the generator \
                 afterwards",
                relative.display()
            );
            return Err(Denial::new(&codegen_rule.id, reason));
        }
        let violations =
            policy.evaluate_edit(ProposedEdit { path, content }, self.scope.may_change);
        let Some(first) = violations.first() else { return Ok(()) };
        let reasons: Vec<_> = violations.iter().take(5).map(format_violation).collect();
        Err(Denial::new(&first.rule, reasons.join("\n")))
    }

    /// Returns every path that refers to the file at `path`: the path as given, its resolved
    /// directory entry, and its symlink target.
    fn resolve_aliases(&mut self, access: PathAccess, path: &Path) -> GateResult<Vec<PathBuf>> {
        let entry = self.resolve_entry(path)?;
        let target = entry.is_symlink().then(|| self.fs_view.resolve_path(&entry)).transpose()?;
        let has_no_parent_component =
            !path.components().any(|component| component == Component::ParentDir);
        let mut original_path =
            has_no_parent_component.then(|| path.components().collect::<PathBuf>());
        // A path through a symlink outside the repository, such as `/tmp` on macOS, is only an
        // alias: deny and ask rules apply to it, but it needs no allow rule.
        if let Some(external_alias) =
            original_path.take_if(|path| *path != entry && !path.starts_with(self.scope.root))
            && let rule_match @ (RuleMatch::Deny(_) | RuleMatch::Ask(_)) =
                self.match_path_rules(access, &external_alias)
        {
            self.apply_rule_match(rule_match, self.format_path(&external_alias))?;
        }
        let mut aliases: Vec<_> = original_path.into_iter().chain([entry]).chain(target).collect();
        aliases.dedup();
        Ok(aliases)
    }

    /// Resolves the symlinks in `path`, except in the last component unless `path` has a trailing
    /// slash.
    fn resolve_entry(&mut self, path: &Path) -> GateResult<PathBuf> {
        let text = path.as_os_str().as_bytes();
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) if !text.ends_with(b"/") && !text.ends_with(b"/.") => {
                Ok(self.fs_view.resolve_path(parent)?.join(name))
            }
            _ => self.fs_view.resolve_path(path),
        }
    }

    fn classify_path<'p>(&self, path: &'p Path) -> PathRegion<'p> {
        let root = self.scope.root;
        let enclosing_temp_directory =
            self.scope.temp_directory.filter(|temp_directory| path.starts_with(temp_directory));
        match (path.strip_prefix(root), enclosing_temp_directory) {
            (_, Some(temp_directory)) if !root.starts_with(temp_directory) => {
                PathRegion::TempDirectory
            }
            (Ok(relative), _) => PathRegion::Repository(relative),
            (Err(_), Some(_)) if !root.starts_with(path) => PathRegion::TempDirectory,
            (Err(_), _) => PathRegion::Outside,
        }
    }

    fn match_path_rules(&self, access: PathAccess, path: &Path) -> RuleMatch<'a> {
        self.manifest
            .match_path(access, PathContext { path, root: self.scope.root, home: self.home })
    }

    pub fn format_path<'p>(&self, path: &'p Path) -> impl std::fmt::Display + use<'p> {
        let relative = path.trim_prefix(self.scope.root);
        let relative = if relative.as_os_str().is_empty() { Path::new(".") } else { relative };
        std::fmt::from_fn(move |f| {
            write!(f, "`{}`", to_single_line(&relative.to_string_lossy(), 200))
        })
    }
}

fn is_in_git_directory(relative: &Path) -> bool {
    relative.iter().next().is_some_and(|first| first.eq_ignore_ascii_case(".git"))
}

fn format_violation(violation: &Violation) -> String {
    let Violation { path, line, message, severity, .. } = violation;
    match (severity, line) {
        (Severity::RequiresApproval, _) => format!(
            "{path} is {message}; do not modify it, and report it as a concern: a user can allow the change with the topic's `may_change`"
        ),
        (Severity::Denied, Some(line)) => format!("{path}:{line}: {message}"),
        (Severity::Denied, None) => format!("{path}: {message}"),
    }
}
