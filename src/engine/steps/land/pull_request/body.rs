//! The description of a topic's pull request: its plan, its verification and its deviations.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::engine::runtime::Job;
use crate::engine::steps::verify;
use crate::forge::MAX_COMMENT_BYTES;
use crate::git::CommitId;
use crate::model::journal::{CheckVerdict, Event};
use crate::util::text::markdown::{MarkdownBuilder, escape_text, format_code_span};
use crate::util::text::truncate_middle;

const START_MARKER: &str = "<!-- orch rewrites from here -->";
const END_MARKER: &str = "<!-- to here -->";
const MAX_TOPIC_BYTES: usize = 16 << 10;

/// Returns `old_body` with the section between the markers regenerated. Text outside the markers is
/// preserved.
pub fn update_body(job: &Job, head: CommitId, old_body: &str) -> Result<String> {
    let (before, rest) = old_body.split_once(START_MARKER).unwrap_or((old_body, ""));
    let after = rest.rsplit_once(END_MARKER).map_or("", |(_, after)| after);
    let available_bytes = MAX_COMMENT_BYTES.saturating_sub(before.len() + after.len());
    let separator = if before.is_empty() || before.ends_with('\n') { "" } else { "\n\n" };
    Ok(format!(
        "{before}{separator}{START_MARKER}\n\n{}{END_MARKER}{after}",
        render_generated_section(job, head)?.render_with_limit(available_bytes)
    ))
}

fn render_generated_section(job: &Job, head: CommitId) -> Result<MarkdownBuilder> {
    let topic_state = job.load_topic_state()?;
    let topic = job.topic();
    let mut page = MarkdownBuilder::default();
    page.push_paragraph(format!(
        "orch built this for the topic {}. Request changes in a review and it makes them; your own \
         commits to the branch are kept. Merging finishes the topic, and closing cancels it.",
        format_code_span(topic.id.as_str())
    ));
    let for_review = verify::list_files_for_review(
        &job.run_context.base,
        job.get_current_work(&topic_state).tree,
    )?;
    let for_review = for_review.iter().map(|violation| {
        format!("{}: {}", format_code_span(&violation.path), escape_text(&violation.message))
    });
    page.push_list("Review these first", for_review.take(100));
    page.push_list(
        "Deviations that the agents declare",
        topic_state.iter_deviations().map(|text| escape_text(text)),
    );

    let mut checks = BTreeMap::new();
    let tree = job.store().get_commit_tree(head)?;
    for event in job
        .run_context
        .engine
        .journal
        .read_history(&topic.id)?
        .into_iter()
        .flat_map(|record| record.events)
    {
        if let Event::Checked { name, tree: checked_tree, verdict } = event
            && checked_tree == tree
        {
            *checks.entry(name).or_default() |= verdict == CheckVerdict::Flaky;
        }
    }
    let checks = checks.into_iter().map(|(name, is_flaky): (String, bool)| {
        format!(
            "Check {} passed{}.",
            format_code_span(&name),
            if is_flaky { " on a retry" } else { "" }
        )
    });
    let judge = job.policy().config.verify.judge.then(|| "The judge passed it.".to_owned());
    let rules =
        format!("Head {head} complies with the rules of base {}.", job.run_context.base.commit);
    page.push_list("Verification", [rules].into_iter().chain(checks).chain(judge));

    let milestones = topic_state
        .completed_milestones
        .iter()
        .map(|(completed, _)| completed)
        .chain(topic_state.current_milestone());
    let milestones = milestones.filter(|milestone| !milestone.todos.is_empty()).map(|milestone| {
        let todos = milestone.todos.iter().map(|todo| {
            format!(
                "\n  - {}: {}",
                format_code_span(&todo.id.to_string()),
                escape_text(&todo.action.to_string())
            )
        });
        escape_text(&milestone.title) + &todos.collect::<String>()
    });
    page.push_list("Plan", milestones);
    page.push_code_block("**Topic**", &truncate_middle(&topic.body, MAX_TOPIC_BYTES));
    Ok(page)
}
