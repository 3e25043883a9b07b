//! Renders the diffs of the unlanded work and of each landed commit.

use anyhow::Result;
use bstr::ByteSlice as _;
use maud::{Html, html};

use super::TopicView;
use crate::git::{CommitId, ObjectStore, TreeChange};
use crate::util::text::format_count;
use crate::web::pages::components::{render_badge, render_empty_state, render_text};

/// Maximum total patch size per page. Files beyond the limit are omitted.
const MAX_PAGE_BYTES: usize = 1 << 20;
const MAX_FILE_BYTES: usize = 256 << 10;
const MAX_FILES: usize = 300;
/// A diff with more lines is initially collapsed.
const MAX_EXPANDED_LINES: usize = 400;

struct DiffRenderer<'a> {
    store: &'a ObjectStore,
    remaining_bytes: usize,
}

pub fn render_changes_tab(view: &TopicView) -> Result<Html> {
    let mut renderer = DiffRenderer::new(view);
    let store = renderer.store;
    let mut sections = Vec::new();
    if let Some(work) = view.history.topic_state.current.work {
        let changes = work.list_changes(store)?;
        sections.push(html! {
            section #work {
                h2 { "Work in progress " (render_badge("aside", "not landed")) span.meta { (format_count(changes.len(), "file")) } }
                (renderer.render_files(&changes, &[], &view.id().format_command("log"))?)
            }
        });
    }
    for landed in view.landed_milestones().iter().rev() {
        let Some(commit) = store.filter_existing_commits(landed.commit.as_slice())?.pop() else {
            continue;
        };
        let changes = list_commit_changes(store, commit)?;
        sections.push(html! {
            section id={ "commit-" (commit.to_short_hex()) } {
                h2 {
                    span.title { (landed.title) } " " span.badge.good.mono { (commit.to_short_hex()) }
                    span.meta { (format_count(changes.len(), "file")) }
                }
                (renderer.render_files(&changes, &[], &format!("git show {}", commit.to_short_hex()))?)
            }
        });
    }
    Ok(html! {
        @if sections.is_empty() { (render_empty_state("Nothing has changed yet", "The diff is updated when each todo ends.")) }
        @for section in sections { (section) }
    })
}

/// Renders the diff of the unlanded work, with the `paths` that require approval first.
pub fn render_approval_diff(view: &TopicView, paths: &[String]) -> Result<Html> {
    let mut renderer = DiffRenderer::new(view);
    let work = view.history.topic_state.current.work;
    let changes = work.map(|work| work.list_changes(renderer.store)).transpose()?;
    renderer.render_files(&changes.unwrap_or_default(), paths, &view.id().format_command("approve"))
}

fn list_commit_changes(store: &ObjectStore, id: CommitId) -> Result<Vec<TreeChange>> {
    let commit = store.read_commit(id)?;
    let parent = store.filter_existing_commits(&commit.parents)?.into_iter().next();
    parent.map_or(Ok(Vec::new()), |parent| {
        store.diff_trees(store.get_commit_tree(parent)?, commit.tree)
    })
}

impl<'a> DiffRenderer<'a> {
    fn new(view: &TopicView<'a>) -> Self {
        Self { store: &view.app.engine.repo.store, remaining_bytes: MAX_PAGE_BYTES }
    }

    /// Renders `changes`, with `flagged_paths` first. `command` is suggested for viewing omitted
    /// files.
    fn render_files(
        &mut self,
        changes: &[TreeChange],
        flagged_paths: &[String],
        command: &str,
    ) -> Result<Html> {
        let is_flagged =
            |change: &TreeChange| flagged_paths.iter().any(|path| change.path == **path);
        // Files that orch writes under `.orch/` are sorted last.
        let is_orch_file =
            |change: &TreeChange| !is_flagged(change) && change.path.starts_with(b".orch/");
        let mut changes: Vec<&TreeChange> = changes.iter().collect();
        changes.sort_by_key(|change| (!is_flagged(change), is_orch_file(change)));
        let mut rendered_files = Vec::new();
        for change in changes.iter().take(MAX_FILES) {
            if self.remaining_bytes == 0 {
                break;
            }
            let patch = self.store.format_patch(std::slice::from_ref(*change), MAX_FILE_BYTES)?;
            self.remaining_bytes = self.remaining_bytes.saturating_sub(patch.len());
            rendered_files.push(render_file_diff(
                change,
                &parse_patch_lines(&patch),
                is_flagged(change),
                is_orch_file(change),
            ));
        }
        let omitted_count = changes.len() - rendered_files.len();
        Ok(html! {
            div.stack.tight {
                @for file in rendered_files { (file) }
                @if omitted_count > 0 {
                    p.note { span { (render_text(&format!("The page size limit excludes {}. See `{command}`.", format_count(omitted_count, "more file")))) } }
                }
            }
        })
    }
}

fn render_file_diff(
    change: &TreeChange,
    lines: &[DiffLine],
    is_flagged: bool,
    is_orch_file: bool,
) -> Html {
    let count_lines = |kind| lines.iter().filter(|line| line.kind == kind).count();
    let is_expanded = is_flagged || (!is_orch_file && lines.len() <= MAX_EXPANDED_LINES);
    html! {
        details.fold open[is_expanded] {
            summary data-item {
                strong.mono { (change.path.to_str_lossy()) }
                @if is_flagged { (render_badge("warning", "requires approval")) }
                @if change.before.is_none() { (render_badge("aside", "new")) }
                @if change.after.is_none() { (render_badge("aside", "deleted")) }
                span.meta.mono { span.tint.good { "+" (count_lines("added")) } span.tint.bad { "−" (count_lines("removed")) } }
            }
            table.diff {
                @for DiffLine { kind, numbers, text } in lines {
                    tr class=(kind) {
                        @for number in numbers { td data-number=[number] {} }
                        td { (text) }
                    }
                }
            }
        }
    }
}

#[derive(Debug, PartialEq)]
struct DiffLine<'a> {
    kind: &'static str,
    /// Line numbers in the old and the new file.
    numbers: [Option<usize>; 2],
    text: &'a str,
}

/// Parses the patch of one file, skipping its two header lines.
fn parse_patch_lines(patch: &str) -> Vec<DiffLine<'_>> {
    let mut next_line_numbers = [None::<usize>; 2];
    let lines = patch.lines().skip(2).map(|text| {
        let (kind, sides) = match text.as_bytes().first() {
            Some(b'+') => ("added", [false, true]),
            Some(b'-') => ("removed", [true, false]),
            Some(b' ') => ("same", [true, true]),
            Some(b'\\') => ("remark", [false, false]),
            // A hunk header sets the next line numbers. After a truncation marker they are unknown.
            _ => {
                let parse_range_start =
                    |range: &str| range.get(1..)?.split(',').next()?.parse().ok();
                let mut ranges = text.strip_prefix("@@ ").unwrap_or_default().split(' ');
                next_line_numbers = [(); 2].map(|()| ranges.next().and_then(parse_range_start));
                ("remark", [false, false])
            }
        };
        let numbers = [0, 1].map(|side| {
            let number = next_line_numbers[side].filter(|_| sides[side])?;
            next_line_numbers[side].replace(number + 1)
        });
        DiffLine { kind, numbers, text }
    });
    lines.collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_old_and_new_lines_independently() {
        let patch = "--- a/f\n+++ b/f\n@@ -7,2 +9,2 @@\n same\n--- a/trick\n+++ b/trick\n[… cut …]\n+later\n";
        let lines: Vec<_> =
            super::parse_patch_lines(patch).iter().map(|line| (line.kind, line.numbers)).collect();
        let marker = ("remark", [None, None]);
        let removed = ("removed", [Some(8), None]);
        let added = ("added", [None, Some(10)]);
        assert_eq!(
            lines,
            [marker, ("same", [Some(7), Some(9)]), removed, added, marker, ("added", [None, None])]
        );
    }
}
