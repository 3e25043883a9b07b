//! Renders a topic's landed, current and future milestones.

use maud::{Html, html};

use super::TopicView;
use super::graph::{self, TodoGraphNode};
use crate::engine::backlog::TopicPhase;
use crate::model::journal::{ApprovalSubject, LandedMilestone, TodoOutcome, TodoRecord, TodoState};
use crate::model::topic::{Milestone, Todo};
use crate::util::text::{format_truncated_list, truncate_middle};
use crate::web::pages::components::{
    get_todo_style, render_badge, render_bullet_list, render_text,
};

/// A todo and its execution record.
struct TodoItem<'a> {
    todo: &'a Todo,
    record: &'a TodoRecord,
    /// Whether the todo is waiting for an answer, or for a person to complete it.
    is_waiting: bool,
}

pub fn render_plan(view: &TopicView) -> Html {
    let topic_state = &view.history.topic_state;
    let state = view.status.detail.state;
    let remaining_count = if state == TopicPhase::Done { 0 } else { topic_state.plan.len() };
    let landed = view.landed_milestones();
    let awaits_approval = topic_state
        .pending_approval
        .as_ref()
        .is_some_and(|approval| approval.subject == ApprovalSubject::Plan);
    let default_record = TodoRecord::default();
    html! {
        section.panel #plan {
            h3 { "Plan" }
            @if landed.is_empty() && remaining_count == 0 {
                p.faint { "This topic has not been planned yet." }
            }
            @for (number, milestone) in (1..).zip(landed) { (render_landed_milestone(view, number, milestone)) }
            @for (index, entry) in topic_state.plan.iter().take(remaining_count).enumerate() {
                @let todos = entry.todos.iter().map(|todo| match index {
                    0 => TodoItem { todo, record: topic_state.get_todo_record(&todo.id), is_waiting: topic_state.current.waits.contains_key(&todo.id) },
                    _ => TodoItem { todo, record: &default_record, is_waiting: false },
                });
                @let status_badge = html! { @if index == 0 && state.is_active() { (render_badge("active", "in progress")) } };
                (render_milestone(landed.len() + index + 1, &entry.title, status_badge, Some(entry), &todos.collect::<Vec<_>>(), awaits_approval))
            }
        }
    }
}

fn render_landed_milestone(view: &TopicView, number: usize, landed: &LandedMilestone) -> Html {
    let history_entry =
        view.history.landed.iter().rfind(|(milestone, _)| milestone.title == landed.title);
    let todos = history_entry.iter().flat_map(|(_, todos)| todos).map(|(todo, record)| TodoItem {
        todo,
        record,
        is_waiting: false,
    });
    let status_badge = match landed.commit {
        Some(commit) => html! {
            a.badge.good href={ (view.app.build_tab_url(view.id(), "changes")) "#commit-" (commit.to_short_hex()) } {
                (if view.history.topic_state.branch.tip.is_some() { "on its branch " } else { "landed " }) span.mono { (commit.to_short_hex()) }
            }
        },
        None => render_badge("aside", "needed no change"),
    };
    render_milestone(number, &landed.title, status_badge, None, &todos.collect::<Vec<_>>(), false)
}

fn render_milestone(
    number: usize,
    title: &str,
    status_badge: Html,
    planned: Option<&Milestone>,
    todos: &[TodoItem],
    awaits_approval: bool,
) -> Html {
    let is_expanded =
        awaits_approval || todos.iter().any(|entry| entry.record.state == TodoState::Failed);
    let nodes = todos.iter().map(|TodoItem { todo, record, is_waiting }| {
        let (class, state) = get_todo_style(record.state, *is_waiting);
        TodoGraphNode { todo, class, state }
    });
    html! {
        article.milestone {
            h4 { span.count { (number) } span.title { (title) } (status_badge) }
            @if !todos.is_empty() {
                (graph::render_graph(&nodes.collect::<Vec<_>>()))
                details id={ "todos-" (number) @if is_expanded { "-unfolded" } } open[is_expanded] {
                    summary { "Tasks and results" }
                    dl.todos { @for item in todos { (render_todo(item)) } }
                    @if let Some(planned) = planned.filter(|planned| !planned.acceptance.is_empty()) {
                        h5 { "Acceptance criteria" } (render_bullet_list(&planned.acceptance))
                    }
                }
            }
        }
    }
}

fn render_todo(TodoItem { todo, record, is_waiting }: &TodoItem) -> Html {
    html! {
        dt { span.dot.(get_todo_style(record.state, *is_waiting).0) {} span.mono { (todo.id) } }
        dd {
            p.text { (render_text(&todo.action.to_string())) }
            @if let Some(assignee) = &todo.assignee { p.faint { "Assigned to " (assignee) } }
            @if !todo.files.is_empty() { p.faint.mono { (format_truncated_list(todo.files.patterns(), usize::MAX)) } }
            @match &record.last_outcome {
                Some(TodoOutcome::Done(report)) => {
                    @if !report.summary.is_empty() { p.result.good { (render_text(&report.summary)) } }
                    @for concern in &report.concerns { p.result.warning { (render_text(concern)) } }
                }
                Some(TodoOutcome::Failed { reason, output }) => {
                    p.result.bad { "It " (render_text(reason)) }
                    @if !output.trim().is_empty() { pre.output tabindex="0" { (truncate_middle(output.trim(), 4 << 10)) } }
                }
                _ => {}
            }
        }
    }
}
