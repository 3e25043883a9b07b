//! Formats journal events as text, for `orch log`, the progress display and the dashboard.

pub mod council;
mod messages;

use anyhow::Result;
use jiff::Timestamp;

use super::Control;
use crate::engine::backlog::TopicPhase;
use crate::model::journal::{
    CheckVerdict, Event, LandedMilestone, SynthesisVerdict, TodoOutcome, TopicState,
};
use crate::model::topic::{Milestone, Spec, TodoAction, TopicId};
use crate::policy::config::role::Role;
use crate::util::text::{format_count, format_truncated_list, to_single_line};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventLevel {
    Info,
    Success,
    Warning,
    Failure,
    /// Displayed only in the full log.
    Verbose,
}

impl EventLevel {
    pub fn from_state(state: TopicPhase) -> Self {
        match state {
            TopicPhase::Done => Self::Success,
            TopicPhase::Failed => Self::Failure,
            TopicPhase::Waiting | TopicPhase::Blocked => Self::Warning,
            TopicPhase::Cancelled => Self::Verbose,
            _ => Self::Info,
        }
    }
}

pub struct EventLine {
    pub level: EventLevel,
    pub text: String,
    pub details: Vec<String>,
}

pub struct TopicLogEntry {
    pub at: Timestamp,
    pub event: Event,
    pub line: Option<EventLine>,
}

/// Number of trailing output lines displayed for a failure.
const MAX_OUTPUT_LINES: usize = 6;

impl Control {
    pub fn load_log(&self, id: &TopicId) -> Result<Vec<TopicLogEntry>> {
        let mut topic_state = TopicState::default();
        let mut entries = Vec::new();
        for record in self.engine.journal.read_history(id)? {
            for event in record.events {
                let line = format_event(id, &event, &topic_state);
                topic_state.apply(&event);
                entries.push(TopicLogEntry { at: record.at, event, line });
            }
        }
        Ok(entries)
    }
}

/// Formats `event`, given the topic's state before it. Returns `None` for events that are not
/// displayed.
pub fn format_event(id: &TopicId, event: &Event, previous_state: &TopicState) -> Option<EventLine> {
    use EventLevel::{Failure, Info, Success, Verbose, Warning};
    let mut details = Vec::new();
    let (level, text) = match event {
        Event::Opened { title, .. } if previous_state.version.is_none() => {
            (Info, format!("opened: {title}"))
        }
        Event::Opened { blob, .. }
            if previous_state.version.as_ref().is_some_and(|previous| previous.blob == *blob) =>
        {
            (Info, "the topic file is now on trunk".to_owned())
        }
        Event::Opened { .. } => (Info, "the topic file has changed".to_owned()),
        Event::LinksUnresolved { errors } => {
            details.clone_from(errors);
            (Warning, format!("{} not followed", format_count(errors.len(), "link")))
        }
        Event::Message(message_event) => {
            return messages::format_message_event(id, message_event, previous_state);
        }
        Event::BudgetReset => return None,
        Event::NotificationSent { .. } => (Verbose, "a notification was sent".to_owned()),
        Event::Council(council_event) => {
            return Some(council::format_council_event(
                council_event,
                &previous_state.get_council_state(),
            ));
        }
        Event::Planned { milestones } => {
            details = format_plan(milestones.iter(), 90);
            let todos = format_count(
                milestones.iter().map(|milestone| milestone.todos.len()).sum(),
                "todo",
            );
            (Info, format!("planned {}, {todos}", format_count(milestones.len(), "milestone")))
        }
        Event::TodoAdded { todo, .. } => match &todo.action {
            TodoAction::Repair { problem, evidence, .. } => {
                details = format_output_tail(evidence);
                (Info, format!("added todo {} for: {problem}", todo.id))
            }
            _ if todo.after.is_empty() => {
                (Info, format!("added todo {} to regenerate its outputs", todo.id))
            }
            _ => (
                Info,
                format!(
                    "added todo {}: {} changes its sources",
                    todo.id,
                    format_truncated_list(&todo.after, 3)
                ),
            ),
        },
        Event::SetupStarted { todo, command } => (
            Info,
            format!("setting up a worktree for todo {todo}: {}", to_single_line(command, 120)),
        ),
        Event::TodoStarted { todo } => (Info, format!("todo {todo} started")),
        Event::TodoEnded { todo, outcome, snapshot } => match outcome {
            TodoOutcome::Done(report) => {
                details.extend(report.concerns.iter().map(|text| format!("concern: {text}")));
                details.extend(report.deviations.iter().map(|text| format!("deviation: {text}")));
                let unchanged_suffix = if snapshot.is_none() { ", with no change" } else { "" };
                let colon = if report.summary.is_empty() { "" } else { ": " };
                (Success, format!("todo {todo} done{unchanged_suffix}{colon}{}", report.summary))
            }
            TodoOutcome::Failed { reason, output } => {
                details = format_output_tail(output);
                (Failure, format!("todo {todo} {reason}"))
            }
            TodoOutcome::Interrupted { .. } => {
                let snapshot_suffix = snapshot.map(|commit| {
                    format!("; its edits are kept for the next run in {}", commit.to_short_hex())
                });
                (
                    Warning,
                    format!("todo {todo} was interrupted{}", snapshot_suffix.unwrap_or_default()),
                )
            }
        },
        Event::WorkChanged { work }
            if previous_state.current.work.is_some_and(|previous| previous.base != work.base) =>
        {
            (Info, format!("merged trunk at {}", work.base.to_short_hex()))
        }
        Event::WorkChanged { .. } => return None,
        Event::RunStarted { role: Role::Todo | Role::Specialist, log, .. } => {
            (Verbose, format!("transcript: {log}"))
        }
        Event::RunStarted { role, .. } => (Info, format!("running the {role}")),
        Event::RunEnded { role, cost_usd, .. } => {
            (Verbose, format!("the {role} run cost ${:.2}", (*cost_usd)?))
        }
        Event::CallDenied { tool, call, reason, .. } => {
            details.push(reason.clone());
            (Warning, format!("denied {tool} {}", to_single_line(call, 100)))
        }
        Event::Synthesized { verdict: SynthesisVerdict::Continue, reason } if reason.is_empty() => {
            (Info, "the synthesizer returned no verdict, so the plan continues".to_owned())
        }
        Event::Synthesized { verdict, reason } => {
            let verdict = match verdict {
                SynthesisVerdict::Continue => "continue",
                SynthesisVerdict::Replan => "replan",
                SynthesisVerdict::Done => "the milestone is done",
                SynthesisVerdict::Failed => "fail the topic",
            };
            details.extend(Some(reason.clone()).filter(|reason| !reason.is_empty()));
            (Info, format!("synthesizer verdict: {verdict}"))
        }
        Event::VerificationStarted { round } => (
            Info,
            format!("verifying \"{}\", round {round}", previous_state.current_milestone()?.title),
        ),
        Event::Checked { name, verdict, .. } => match verdict {
            CheckVerdict::Passed => (Success, format!("check {name} passed")),
            CheckVerdict::Cached => (Success, format!("check {name} has passed on these inputs")),
            CheckVerdict::Flaky => {
                (Warning, format!("check {name} is flaky: it passed on a retry"))
            }
            CheckVerdict::Failed => (Failure, format!("check {name} failed")),
            CheckVerdict::CouldNotRun => (Failure, format!("check {name} could not run")),
        },
        Event::Judged { .. } => (Success, "the judge passed it".to_owned()),
        Event::Reviewed { persona, blocking, remarks, .. } => {
            details.extend(
                blocking
                    .iter()
                    .cloned()
                    .chain(remarks.iter().map(|text| format!("remark: {text}"))),
            );
            let name = previous_state
                .council
                .as_ref()
                .map_or(&**persona, |council| council.get_display_name(persona));
            match blocking.len() {
                0 => (Success, format!("{name} passed it")),
                finding_count => (
                    Failure,
                    format!("{name} blocked it, with {}", format_count(finding_count, "finding")),
                ),
            }
        }
        Event::DocumentWritten { kind: document_kind, document } => (
            Verbose,
            format!(
                "recorded {} for the document `{document_kind}`",
                format_count(document.sections.len(), "section")
            ),
        ),
        Event::LessonRecorded { lesson } => (
            Verbose,
            format!(
                "recorded a lesson for {}: {}",
                format_truncated_list(&lesson.paths, 3),
                lesson.text
            ),
        ),
        Event::NotesDropped => {
            (Info, "the topic was finished elsewhere, so its local notes are discarded".to_owned())
        }
        Event::NotesTransferred { notes_topic } => {
            (Info, format!("its notes have landed with `{notes_topic}`"))
        }
        Event::Rejected { problem, .. } => (Failure, format!("not landing: {problem}")),
        Event::ApprovalNeeded { approval } => {
            details.push(format!("next: {}", id.format_command("approve")));
            (Warning, format!("waiting for a person: {}", approval.reason))
        }
        Event::Approved { .. } => (Success, "approved by a person".to_owned()),
        Event::Committed { commit } => (Verbose, format!("committed {}", commit.to_short_hex())),
        Event::Landed { landed } => {
            let done_suffix =
                if previous_state.is_on_last_milestone() { "; the topic is done" } else { "" };
            (Success, format!("{}{done_suffix}", format_landed_milestone(landed)))
        }
        Event::PushRaceLost => (
            Info,
            "trunk moved before the push, so the work is merged and checked again".to_owned(),
        ),
        Event::BlockedByFailingTrunk => (
            Warning,
            "blocked: trunk fails the same checks, so the round is not counted".to_owned(),
        ),
        Event::FoundOnTrunk { landed } => {
            details.extend(landed.iter().map(format_landed_milestone));
            (Info, format!("trunk has {} of this topic", format_count(landed.len(), "milestone")))
        }
        Event::Staged { landed, .. } => match landed.commit {
            Some(commit) => (
                Success,
                format!("{} \"{}\" is on its branch", commit.to_short_hex(), landed.title),
            ),
            None => (Success, format_landed_milestone(landed)),
        },
        Event::BranchMoved { name, head } => {
            (Info, format!("{name} is at {}", head.to_short_hex()))
        }
        Event::PullRequestOpened { pull_request, .. } => (
            Warning,
            format!("waiting in pull request #{}: {}", pull_request.number, pull_request.url),
        ),
        Event::ChangesRequested { reason, .. } => (Warning, format!("changes requested: {reason}")),
        Event::PullRequestClosed { number } => {
            (Warning, format!("cancelled: #{number} was closed"))
        }
        Event::Merged { .. } => {
            (Success, "its pull request was merged; the topic is done".to_owned())
        }
        Event::FinishedEarlier => (
            Warning,
            "the topic landed earlier and has been reverted, so it is not run again".to_owned(),
        ),
        Event::RolledBack { reason, .. } => (Warning, format!("rolled back: {reason}")),
        Event::RollbackAcknowledged => {
            (Warning, "no step from before the rollback is running".to_owned())
        }
        Event::Blocked { reason, .. } => (Warning, format!("blocked: {reason}")),
        Event::Failed { reason } => {
            details.push(format!(
                "next: {}, then {}",
                id.format_command("log"),
                id.format_command("retry")
            ));
            (Failure, format!("failed: {reason}"))
        }
        Event::Cancelled => (Warning, "cancelled by a person".to_owned()),
        Event::Retried => (Info, "retried by a person".to_owned()),
    };
    Some(EventLine { level, text: to_single_line(&text, 600), details })
}

fn format_landed_milestone(LandedMilestone { title, commit }: &LandedMilestone) -> String {
    match commit {
        Some(commit) => format!("landed {} \"{title}\"", commit.to_short_hex()),
        None => format!("\"{title}\" needed no change"),
    }
}

/// Formats the complete spec and plan, for approval or editing.
pub fn format_full_plan<'a>(
    spec: &Spec,
    milestones: impl Iterator<Item = &'a Milestone>,
) -> String {
    [council::format_spec(spec), format_plan(milestones, usize::MAX)].concat().join("\n")
}

/// Formats one line per milestone and todo, truncating tasks to `width` characters.
fn format_plan<'a>(milestones: impl Iterator<Item = &'a Milestone>, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for (number, milestone) in (1..).zip(milestones) {
        lines.push(format!("{number}. {}", milestone.title));
        lines.extend(
            milestone
                .acceptance
                .iter()
                .map(|text| format!("   accepted if: {}", to_single_line(text, width))),
        );
        lines.extend(milestone.todos.iter().map(|todo| {
            let after = if todo.after.is_empty() {
                String::new()
            } else {
                format!(" (after {})", format_truncated_list(&todo.after, 9))
            };
            let assignee = todo.assignee.as_ref().map_or_default(|name| format!(", for {name}"));
            format!(
                "   {}{after}{assignee}: {}",
                todo.id,
                to_single_line(&todo.action.to_string(), width)
            )
        }));
    }
    lines
}

fn format_output_tail(output: &str) -> Vec<String> {
    let lines: Vec<&str> = output.lines().filter(|line| !line.trim().is_empty()).collect();
    let tail = &lines[lines.len().saturating_sub(MAX_OUTPUT_LINES)..];
    tail.iter().map(|line| format!("| {}", to_single_line(line, 160))).collect()
}
