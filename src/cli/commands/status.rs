//! The `orch status` command.

use std::cmp::Ordering;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;

use crate::cli::output::{self, BOLD, DIM, apply_style, print_line};
use crate::cli::{CommandStatus, TrunkArgs};
use crate::engine::backlog::TopicPhase;
use crate::engine::control::event_text::EventLevel;
use crate::engine::control::{StatusNote, TopicStatus};
use crate::model::journal::LandedMilestone;
use crate::util::text::{replace_control_characters, to_single_line};

/// Above this number of finished topics, only their count is printed.
const MAX_LISTED_DONE_TOPICS: usize = 10;

#[derive(Args)]
pub struct StatusArgs {
    /// Print the output as JSON
    #[arg(long)]
    json: bool,
    /// List all finished topics
    #[arg(long)]
    all: bool,
    /// List only the topics that `orch run` can start now
    #[arg(long, conflicts_with = "all")]
    ready: bool,
    #[command(flatten)]
    trunk: TrunkArgs,
}

pub async fn run_status_command(
    StatusArgs { json, all, ready, trunk }: StatusArgs,
) -> Result<CommandStatus> {
    let control = trunk.open_control().await?;
    let status = if ready { control.load_ready_status()? } else { control.load_status().await? };
    if json {
        return output::print_json(&status).map(|()| CommandStatus::Success);
    }
    let engine_status = if status.running { "orch is running" } else { "orch is not running" };
    print_line(format_args!(
        "{} {}",
        apply_style(BOLD, &status.trunk),
        apply_style(DIM, format_args!("({engine_status})"))
    ));
    let open_count = status.topics.partition_point(|topic| topic.detail.state != TopicPhase::Done);
    match status.topics.len() - open_count {
        0 if open_count == 0 && ready => print_line("No topic is ready."),
        0 if open_count == 0 => print_line("No topics yet. Create one with `orch new TITLE`."),
        done_count if done_count > MAX_LISTED_DONE_TOPICS && !all => {
            print_topics(&status.topics[..open_count]);
            print_line(format_args!(
                "{} {done_count} topics are done; --all lists them",
                output::format_level_icon(EventLevel::Success)
            ));
        }
        _ => print_topics(&status.topics),
    }
    for StatusNote { message, next } in &status.notes {
        print_line(format_args!(
            "{} {}",
            output::format_level_icon(EventLevel::Warning),
            replace_control_characters(message)
        ));
        next.iter()
            .for_each(|next| print_line(format_args!("  next: {}", apply_style(BOLD, next))));
    }
    Ok(CommandStatus::Success)
}

pub fn print_topics(topics: &[TopicStatus]) {
    let width = topics.iter().map(|topic| topic.id.as_str().chars().count()).max().unwrap_or(0);
    for TopicStatus { id, detail, since, cost, milestones } in topics {
        let level = EventLevel::from_state(detail.state);
        let commits =
            milestones.iter().filter_map(|milestone| Some(milestone.commit?.to_short_hex()));
        let summary = match detail.state {
            TopicPhase::Done => commits.collect::<Vec<_>>().join(" "),
            _ => to_single_line(&detail.reason, 1000),
        };
        let cost = match cost.usd > 0.0 {
            true => apply_style(DIM, format_args!("  {cost}")),
            false if cost.is_zero() => String::new(),
            false => apply_style(DIM, "  cost unknown"),
        };
        // Show the time only if the state is at least one minute old.
        let since = since.filter(|since| {
            detail.state != TopicPhase::Done
                && Timestamp::now().duration_since(*since).as_mins() > 0
        });
        let age = since.map_or_default(|since| output::format_timestamp(since, "  since %a %H:%M"));
        let id = apply_style(BOLD, format_args!("{:width$}", id.as_str()));
        let state = apply_style(output::get_level_style(level), format_args!("{:9}", detail.state));
        print_line(format_args!(
            "{} {id}  {state}  {summary}{age}{cost}",
            output::format_level_icon(level)
        ));
        if milestones.len() > 1 && detail.state != TopicPhase::Done {
            print_milestones(milestones, width);
        }
        detail.next.iter().for_each(|next| {
            print_line(format_args!("  {:width$}  next: {}", "", apply_style(BOLD, next)))
        });
    }
}

fn print_milestones(milestones: &[LandedMilestone], indent: usize) {
    let landed_count = milestones
        .iter()
        .rposition(|milestone| milestone.commit.is_some())
        .map_or(0, |last| last + 1);
    for (index, LandedMilestone { title, commit }) in milestones.iter().enumerate() {
        let (icon, title) = match index.cmp(&landed_count) {
            Ordering::Less => {
                (output::format_level_icon(EventLevel::Success), replace_control_characters(title))
            }
            Ordering::Equal => ("▸".to_owned(), replace_control_characters(title)),
            Ordering::Greater => {
                (output::format_level_icon(EventLevel::Verbose), apply_style(DIM, title))
            }
        };
        let commit =
            commit.map(|commit| apply_style(DIM, format_args!("  {}", commit.to_short_hex())));
        print_line(format_args!("  {:indent$}  {icon} {title}{}", "", commit.unwrap_or_default()));
    }
}
