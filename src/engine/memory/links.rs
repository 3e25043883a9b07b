//! Collects the repository files that a topic links to or mentions, transitively.

use std::collections::{BTreeSet, VecDeque};

use anyhow::Result;
use bstr::ByteSlice as _;
use pulldown_cmark::{Event::Start, Parser, Tag};

use crate::engine::runtime::Job;
use crate::git::{ObjectStore, TreeEntry};
use crate::model::journal::Event;
use crate::model::topic::TOPICS_DIR;
use crate::policy::{BaseCommit, FileSource as _};
use crate::util::text::{SourceFile, extract_path_candidates, to_single_line, truncate_middle};

pub const MAX_LINK_DEPTH: usize = 5;
const MAX_FILES: usize = 40;
const MAX_FILE_BYTES: usize = 32 << 10;
const MAX_TOTAL_BYTES: usize = 160 << 10;
/// Maximum number of references resolved per file.
const MAX_REFERENCES_PER_FILE: usize = 500;
const MAX_LINK_ERRORS: usize = 20;

enum ReadOutcome {
    Added,
    /// The file was not added; the value is the reason.
    Skipped(&'static str),
}

#[derive(Default)]
pub struct LinkedFiles {
    /// Sorted by increasing depth.
    pub files: Vec<LinkedFile>,
    /// One message for each link that was not followed, with the reason.
    pub errors: Vec<String>,
}

pub struct LinkedFile {
    pub path: String,
    pub text: String,
    pub is_complete: bool,
    /// Link distance from the topic; 1 for a direct reference.
    pub depth: usize,
}

/// A reference to a file. Path-like words are often not paths, so only an unresolved `Link` is an
/// error.
enum FileReference {
    Link(String),
    PathLikeWord(String),
}

/// Reads the files within `depth` links of the topic. `extra_links` are treated as links in the
/// topic body.
pub fn collect_linked_files(
    job: &Job,
    extra_links: &[String],
    depth: usize,
) -> Result<LinkedFiles> {
    let extra_links = extra_links.iter().cloned().map(FileReference::Link);
    traverse_references(
        job,
        extract_references(&job.topic().body, true).into_iter().chain(extra_links).collect(),
        depth,
    )
}

/// Records the broken links of a topic for which no council runs. Path-like words are not resolved.
pub fn report_broken_links(job: &Job) -> Result<()> {
    let mut links = extract_references(&job.topic().body, true);
    links.retain(|reference| matches!(reference, FileReference::Link(_)));
    traverse_references(job, links, 1)?.record_errors(job)
}

impl LinkedFiles {
    /// Records the links that were not followed in the journal.
    pub fn record_errors(&self, job: &Job) -> Result<()> {
        let errors = self.errors.clone();
        if errors.is_empty() { Ok(()) } else { job.record_event(Event::LinksUnresolved { errors }) }
    }
}

fn traverse_references(
    job: &Job,
    initial_references: Vec<FileReference>,
    depth: usize,
) -> Result<LinkedFiles> {
    let (linked_files, visited_paths, total_bytes, all_paths) = Default::default();
    let mut walker = LinkWalker {
        store: job.store(),
        base: &job.run_context.base,
        linked_files,
        visited_paths,
        total_bytes,
        all_paths,
    };
    let mut queue = VecDeque::from([(None::<String>, initial_references, 1)]);
    while let Some((source, references, level)) = queue.pop_front() {
        for reference in references {
            if let Some(file) = walker
                .visit_reference(source.as_deref(), &reference, level)?
                .filter(|_| level < depth)
            {
                let is_markdown = file.path.to_lowercase().ends_with(".md");
                queue.push_back((
                    Some(file.path.clone()),
                    extract_references(&file.text, is_markdown),
                    level + 1,
                ));
            }
        }
    }
    Ok(walker.linked_files)
}

fn extract_references(text: &str, is_markdown: bool) -> Vec<FileReference> {
    let links = is_markdown.then(|| Parser::new(text)).into_iter().flatten().filter_map(|event| {
        let Start(Tag::Link { dest_url, link_type, .. }) = event else { return None };
        let target = dest_url.split(['#', '?']).next()?;
        let is_web = url::Url::parse(target).is_ok_and(|url| url.scheme() != "file")
            || link_type == pulldown_cmark::LinkType::Email;
        let target = percent_encoding::percent_decode_str(target).decode_utf8_lossy();
        (!is_web && !target.is_empty()).then(|| FileReference::Link(target.into_owned()))
    });
    let names = extract_path_candidates(text)
        .map(|word| FileReference::PathLikeWord(word.trim_matches(['[', ']']).to_owned()));
    links.chain(names).take(MAX_REFERENCES_PER_FILE).collect()
}

struct LinkWalker<'a> {
    store: &'a ObjectStore,
    base: &'a BaseCommit,
    linked_files: LinkedFiles,
    visited_paths: BTreeSet<String>,
    total_bytes: usize,
    /// All paths on trunk. Loaded only if the topic refers to a file by a path suffix.
    all_paths: Option<Vec<String>>,
}

enum ResolvedTarget {
    File(String, TreeEntry),
    Directory,
    Missing,
    OutsideRepository,
}

impl LinkWalker<'_> {
    /// Returns the referenced file if it is readable and not yet visited. `source` is `None` for
    /// the topic itself.
    fn visit_reference(
        &mut self,
        source: Option<&str>,
        reference: &FileReference,
        depth: usize,
    ) -> Result<Option<&LinkedFile>> {
        let (FileReference::Link(link_target) | FileReference::PathLikeWord(link_target)) =
            reference;
        let is_link = matches!(reference, FileReference::Link(_));
        let reason = match self.resolve_reference(source, link_target)? {
            ResolvedTarget::File(path, entry) if self.visited_paths.insert(path.clone()) => {
                match self.read_file(path, entry, depth)? {
                    ReadOutcome::Added => return Ok(self.linked_files.files.last()),
                    ReadOutcome::Skipped(reason) => reason,
                }
            }
            ResolvedTarget::Missing if is_link => "trunk has no such file",
            ResolvedTarget::OutsideRepository if is_link => "it is outside the repository",
            _ => return Ok(None),
        };
        let message = format!(
            "{} links to {}, but {reason}",
            source.unwrap_or("the topic"),
            to_single_line(link_target, 200)
        );
        let errors = &mut self.linked_files.errors;
        if (is_link || source.is_none())
            && errors.len() < MAX_LINK_ERRORS
            && !errors.contains(&message)
        {
            errors.push(message);
        }
        Ok(None)
    }

    /// Resolves `link_target` relative to the directory of `source`, then relative to the
    /// repository root.
    fn resolve_reference(
        &mut self,
        source: Option<&str>,
        link_target: &str,
    ) -> Result<ResolvedTarget> {
        if link_target.starts_with("file:") || link_target.starts_with('~') {
            return Ok(ResolvedTarget::OutsideRepository);
        }
        let directory = source.map_or(TOPICS_DIR, |path| {
            path.rsplit_once('/').map_or("", |(directory, _)| directory)
        });
        let relative_target = if link_target.starts_with('/') {
            ResolvedTarget::Missing
        } else {
            self.resolve_path(&format!("{directory}/{link_target}"))?
        };
        match (relative_target, self.resolve_path(link_target)?) {
            (target @ ResolvedTarget::File(..), _)
            | (_, target @ (ResolvedTarget::File(..) | ResolvedTarget::Directory)) => Ok(target),
            (ResolvedTarget::Missing, ResolvedTarget::Missing) if source.is_none() => {
                self.resolve_by_suffix(link_target)
            }
            (ResolvedTarget::Missing, ResolvedTarget::OutsideRepository)
                if !link_target.starts_with("..") =>
            {
                Ok(ResolvedTarget::OutsideRepository)
            }
            (relative_target, _) => Ok(relative_target),
        }
    }

    fn resolve_path(&self, path: &str) -> Result<ResolvedTarget> {
        let Some(resolved_path) = self.base.as_file_source().resolve_symlink_chain(path)?.pop()
        else {
            return Ok(ResolvedTarget::OutsideRepository);
        };
        Ok(match self.store.find_entry(self.base.tree, &resolved_path)? {
            Some(entry) if entry.is_file() => ResolvedTarget::File(resolved_path, entry),
            // Resolution stops at a symlink only if it leaves the repository or forms a cycle.
            Some(_) if self.base.as_file_source().read_link(&resolved_path)?.is_some() => {
                ResolvedTarget::OutsideRepository
            }
            None if !resolved_path.is_empty() => ResolvedTarget::Missing,
            _ => ResolvedTarget::Directory,
        })
    }

    fn resolve_by_suffix(&mut self, name: &str) -> Result<ResolvedTarget> {
        let is_extension = |extension: &str| {
            (1..=5).contains(&extension.len()) && extension.starts_with(char::is_alphabetic)
        };
        if !name
            .rsplit_once('.')
            .is_some_and(|(stem, extension)| stem.len() > 1 && is_extension(extension))
        {
            return Ok(ResolvedTarget::Missing);
        }
        if self.all_paths.is_none() {
            let files = self.store.diff_trees(self.store.write_empty_tree()?, self.base.tree)?;
            self.all_paths =
                Some(files.iter().map(|file| file.path.to_str_lossy().into_owned()).collect());
        }
        let suffix = format!("/{name}");
        let mut matching_paths =
            self.all_paths.iter().flatten().filter(|path| path.ends_with(&suffix));
        match (matching_paths.next(), matching_paths.next()) {
            (Some(sole_match), None) => self.resolve_path(sole_match),
            _ => Ok(ResolvedTarget::Missing),
        }
    }

    /// Adds the file at `path` to `linked_files`, if the manifest and the size limits allow it.
    fn read_file(&mut self, path: String, entry: TreeEntry, depth: usize) -> Result<ReadOutcome> {
        if !self.base.policy.is_readable_by_agents(&path) {
            return Ok(ReadOutcome::Skipped("the manifest denies agents read access to it"));
        }
        if self.linked_files.files.len() == MAX_FILES || self.total_bytes + 1024 > MAX_TOTAL_BYTES {
            return Ok(ReadOutcome::Skipped(
                "it exceeds the council's input limit (40 files, 160 KiB)",
            ));
        }
        if self.store.get_blob_size(entry.id)? > SourceFile::MAX_BYTES as u64 {
            return Ok(ReadOutcome::Skipped("it exceeds the file size limit of 1 MiB"));
        }
        let Ok(source) = SourceFile::decode(&path, &self.store.read_blob(entry.id)?) else {
            return Ok(ReadOutcome::Skipped("it is not text"));
        };
        let limit = MAX_FILE_BYTES.min(MAX_TOTAL_BYTES - self.total_bytes);
        let text = truncate_middle(&source.text, limit);
        let is_complete = source.text.len() <= limit;
        self.total_bytes += text.len();
        self.linked_files.files.push(LinkedFile { path, text, is_complete, depth });
        Ok(ReadOutcome::Added)
    }
}
