//! Parses the `apply_patch` format, in which one call changes several files. An unrecognised line
//! rejects the whole patch, because the client might parse it as a file header.

use anyhow::{Context as _, Result, bail, ensure};

use super::payload::ToolInput;
use crate::policy::gate::{ContentChange, FileEdit, Replacement, ToolAction};
use crate::util::text::to_single_line;

const HEADER_PREFIX: &str = "*** ";
const END_OF_FILE: &str = "*** End of File";

pub fn parse_patch(patch: &str, input: &ToolInput<'_>) -> Result<ToolAction> {
    let body = patch.trim().strip_prefix("*** Begin Patch");
    let format_line = |line: Option<&str>| to_single_line(line.unwrap_or_default(), 80);
    let body = body.with_context(|| {
        format!(
            "the patch must start with `*** Begin Patch`, got `{}`",
            format_line(patch.trim().lines().next())
        )
    })?;
    let body = body.strip_suffix("*** End Patch").with_context(|| {
        format!(
            "the patch must end with `*** End Patch`, got `{}`",
            format_line(patch.trim().lines().last())
        )
    })?;
    let lines: Vec<&str> = body.trim_start().lines().collect();
    let sections = lines.chunk_by(|_, line| !is_header(line));

    let mut edits = Vec::new();
    for section in sections {
        let header = section[0].trim();
        let lines = &section[1..];
        let mut push_edit = |path: &str, change| {
            input.resolve_path(path.trim()).map(|path| edits.push(FileEdit { path, change }))
        };
        match header.split_once(':') {
            Some(("*** Add File", path)) => {
                push_edit(path, ContentChange::Write(collect_added_lines(lines)?))?
            }
            Some(("*** Delete File", path)) => push_edit(path, ContentChange::Unknown)?,
            Some(("*** Update File", path)) => {
                match lines.first().copied().and_then(parse_move_destination) {
                    Some(destination) => {
                        push_edit(path, ContentChange::Unknown)?;
                        push_edit(
                            destination,
                            ContentChange::Write(collect_added_lines(&lines[1..])?),
                        )?;
                    }
                    None => push_edit(path, ContentChange::Replace(parse_hunks(lines)?))?,
                }
            }
            _ => bail!(
                "`{}` does not name a file to add, update or delete",
                to_single_line(header, 80)
            ),
        }
    }
    ensure!(
        !edits.is_empty(),
        "the patch contains no file section; add an `*** Add File:`, `*** Update File:` or `*** Delete File:` header"
    );
    Ok(ToolAction::Edit(edits))
}

/// Returns whether `line` is a file header. Clients ignore leading whitespace, so even a context
/// line can be one.
fn is_header(line: &str) -> bool {
    let line = line.trim();
    line.starts_with(HEADER_PREFIX) && line.contains(" File:")
}

fn parse_move_destination(line: &str) -> Option<&str> {
    line.strip_prefix("*** Move to:")
}

fn collect_added_lines(lines: &[&str]) -> Result<String> {
    lines.iter().try_for_each(|line| validate_content_line(line))?;
    let added_lines = lines.iter().filter_map(|line| line.strip_prefix('+'));
    Ok(added_lines.flat_map(|line| [line, "\n"]).collect())
}

fn parse_hunks(lines: &[&str]) -> Result<Vec<Replacement>> {
    lines.iter().try_for_each(|line| validate_content_line(line))?;
    let hunks = lines.split(|line| line.starts_with("@@") || line.trim_end() == END_OF_FILE);
    let parse_hunk = |hunk: &[&str]| {
        let join_lines_except = |sign: char| {
            let retained_lines = hunk.iter().filter(|line| !line.starts_with(sign));
            retained_lines
                .map(|line| line.get(1..).unwrap_or_default())
                .collect::<Vec<_>>()
                .join("\n")
        };
        Replacement { old: join_lines_except('+'), new: join_lines_except('-'), replace_all: false }
    };
    Ok(hunks.filter(|hunk| !hunk.is_empty()).map(parse_hunk).collect())
}

fn validate_content_line(line: &str) -> Result<()> {
    let has_valid_prefix =
        line.is_empty() || line.starts_with(['+', '-', ' ']) || line.starts_with("@@");
    ensure!(
        parse_move_destination(line.trim()).is_none(),
        "`{}` is not a valid patch line here; put it, unindented, directly after `*** Update File:`",
        to_single_line(line, 80)
    );
    ensure!(
        has_valid_prefix || line.trim_end() == END_OF_FILE,
        "`{}` is not a valid patch line; start each line with `+`, `-` or a space",
        to_single_line(line, 80)
    );
    Ok(())
}
