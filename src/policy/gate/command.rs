//! Evaluates each effect of a shell command against the policy.

use std::path::Path;

use super::denial::{Denial, GateResult};
use super::evaluator::Evaluator;
use super::fs_view::ScanDepth;
use super::paths::GIT_DIRECTORY_RULE_ID;
use super::{ContentChange, GateScope, read_only};
use crate::policy::manifest::RuleMatch;
use crate::shell::{
    self, FileAccess, Invocation, RequiredRule, ShellEffect, ShellEnvironment, ShellValue,
};
use crate::util::text::{format_truncated_list, to_single_line};

impl Evaluator<'_> {
    pub fn check_command(&mut self, command: &str, cwd: &Path) -> GateResult {
        let GateScope {
            root, temp_directory, caches, is_interactive: is_interactive_session, ..
        } = self.scope;
        let system_temp = is_interactive_session.then(std::env::temp_dir);
        let temp = temp_directory.or(system_temp.as_deref());
        let environment = ShellEnvironment {
            cwd,
            root,
            home: self.home,
            temp,
            caches,
            is_directory: Path::is_dir,
        };
        let effects = shell::analyze_command(command, environment);
        let subject =
            std::fmt::from_fn(|f| write!(f, "the command line `{}`", to_single_line(command, 80)));
        self.apply_rule_match(self.manifest.match_compound_command(&effects), subject)?;
        for effect in effects {
            match effect {
                ShellEffect::Unknown(error) => {
                    return Err(Denial::from_analysis_failure(to_single_line(
                        &error.to_string(),
                        300,
                    )));
                }
                _ if self.scope.read_only && !read_only::is_read_only_effect(&effect) => {
                    let reason = format!(
                        "`{}` is denied: {}",
                        to_single_line(command, 80),
                        read_only::READ_ONLY_HINT
                    );
                    return Err(Denial::new("read-only", reason));
                }
                ShellEffect::Run(invocation) => self.check_invocation(&invocation)?,
                ShellEffect::File { path, access } => self.check_access(&path, &access)?,
                ShellEffect::Control { .. } | ShellEffect::Redirection { .. } => {}
            }
        }
        Ok(())
    }

    fn check_invocation(&mut self, invocation: &Invocation) -> GateResult {
        let rule_match = self.manifest.match_command(invocation);
        let subject = std::fmt::from_fn(|f| {
            let words: Vec<_> = invocation.words.iter().map(ShellValue::to_string).collect();
            write!(f, "`{}`", to_single_line(&words.join(" "), 80))
        });
        match (rule_match, &invocation.required_rule) {
            (RuleMatch::Allow(_) | RuleMatch::Unlisted, RequiredRule::NotRequired) => {}
            (RuleMatch::Unlisted, RequiredRule::Variable(name)) => {
                self.record_unlisted(
                    format!("setting `{name}`"),
                    "the variable changes which programs run, so do not set it",
                );
            }
            (RuleMatch::Unlisted, RequiredRule::ExactRule) => {
                self.record_unlisted(
                    subject,
                    format!("run the command without `{}`", invocation.program()),
                );
            }
            (RuleMatch::Unlisted, RequiredRule::AnyRule) => {
                let manifest = self.manifest;
                let hint = std::fmt::from_fn(|f| {
                    match &manifest.list_allowed_commands(invocation.program())[..] {
                        [] => f.write_str("no command is allowed, so use the other tools"),
                        allowed_commands => {
                            write!(
                                f,
                                "use an allowed command: {}",
                                format_truncated_list(allowed_commands, 12)
                            )
                        }
                    }
                });
                self.record_unlisted(subject, hint);
            }
            _ => _ = self.apply_rule_match(rule_match, subject)?,
        }
        Ok(())
    }

    fn check_access(&mut self, path: &ShellValue, access: &FileAccess) -> GateResult {
        let is_read_only =
            matches!(access, FileAccess::Mention | FileAccess::Execute | FileAccess::Read);
        let depth = if is_read_only { ScanDepth::Shallow } else { ScanDepth::Complete };
        let (ShellValue::SearchResults { directory, filter }, false) = (path, is_read_only) else {
            return self.check_expanded_paths(path, access, depth);
        };
        // Check the directory before traversing it, since it may be an entire file system.
        self.check_write(Path::new(directory), &ContentChange::Unknown)?;
        self.check_expanded_paths(path, access, depth).map_err(|denial| {
            if denial.rule == GIT_DIRECTORY_RULE_ID {
                return denial.with_reason(format!("the search of {} also matches files in `.git`, which is managed by git; narrow the directory, or add `-not -path './.git/*'` to find or `--exclude-dir=.git` to grep", self.format_path(&shell::normalize_path_lexically(Path::new(directory)))));
            }
            if filter.is_selective() || filter.required_text.is_some() {
                return denial;
            }
            // The search is unfiltered, so the denied file may not be one that the command changes.
            // Report the directory instead.
            denial.with_reason(format!(
                "the command may change any file in {}, including files that must not be modified; narrow the directory or name the files",
                self.format_path(&shell::normalize_path_lexically(Path::new(directory)))
            ))
        })
    }

    fn check_expanded_paths(
        &mut self,
        paths: &ShellValue,
        access: &FileAccess,
        depth: ScanDepth,
    ) -> GateResult {
        for path in self.fs_view.expand_value(paths, depth)? {
            if let Err(denial) = self.check_path(&path, access)
                && !self.fs_view.is_excluded_by_content(paths, &path)?
            {
                return Err(denial);
            }
        }
        Ok(())
    }

    fn check_path(&mut self, path: &Path, access: &FileAccess) -> GateResult {
        match access {
            FileAccess::Mention | FileAccess::Execute => self.check_mention(path),
            FileAccess::Read => self.check_read(path),
            FileAccess::Change => self.check_write(path, &ContentChange::Unknown),
            FileAccess::Write(text) => self.check_write(path, &ContentChange::Write(text.clone())),
            FileAccess::Append(text) => {
                self.check_write(path, &ContentChange::Append(text.clone()))
            }
            FileAccess::Unlink => self.check_unlink(path),
            FileAccess::Remove => {
                self.check_unlink(path)?;
                self.check_descendants(path)
            }
            FileAccess::ChangeTree => {
                self.check_write(path, &ContentChange::Unknown)?;
                self.check_descendants(&path.join(""))
            }
            FileAccess::CopyFrom(sources) => {
                let sources = self.fs_view.expand_value(sources, ScanDepth::Complete)?;
                sources.iter().try_for_each(|source| self.check_copy(source, path))
            }
        }
    }

    fn check_copy(&mut self, source: &Path, destination: &Path) -> GateResult {
        let name =
            source.file_name().filter(|_| !source.as_os_str().as_encoded_bytes().ends_with(b"/."));
        let nested_destination = destination.join(name.unwrap_or_default());
        if destination.is_dir() {
            return self.check_copy_target(source, &nested_destination);
        }
        // An earlier part of the command may create `destination` as a directory.
        if !destination.exists() && destination.extension().is_none() {
            self.check_write(&nested_destination, &ContentChange::Unknown)?;
        }
        self.check_copy_target(source, destination)
    }

    fn check_copy_target(&mut self, source: &Path, target: &Path) -> GateResult {
        if !source.is_dir() {
            let text =
                self.fs_view.read_file(source)?.and_then(|bytes| String::from_utf8(bytes).ok());
            return self
                .check_write(target, &text.map_or(ContentChange::Unknown, ContentChange::Write));
        }
        self.check_write(target, &ContentChange::Unknown)?;
        for path in self.fs_view.list_descendants(source, ScanDepth::Complete)? {
            self.check_read(&path)?;
            self.check_write(&target.join(path.trim_prefix(source)), &ContentChange::Unknown)?;
        }
        Ok(())
    }
}
