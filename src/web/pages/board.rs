//! The board page: topics that require user action, followed by all topics grouped by state.

use std::sync::Arc;

use axum::extract;
use maud::{Html, html};

use super::components::{
    self, ListedTopic, render_note, render_relative_time, render_stat, render_text,
};
use super::layout::{self, NavSection};
use super::metrics::{build_recent_report, render_usd_cost};
use crate::engine::backlog::TopicPhase;
use crate::engine::control::Control;
use crate::engine::metrics::{MetricsReport, format_duration, format_percent};
use crate::engine::runtime::get_current_utc_date;
use crate::model::journal::messages::{ManagerDraft, WaitCondition};
use crate::model::journal::{ApprovalSubject, Cost};
use crate::model::topic::TopicId;
use crate::web::error::HttpResult;
use crate::web::state::AppState;

/// Maximum number of topics listed as requiring user action. A link leads to the others.
const MAX_ACTION_ITEMS: usize = 12;
const MAX_CARDS_PER_COLUMN: usize = 6;

/// Each column's name, topic list filter, states, and placeholder text for when it is empty.
const COLUMNS: [(&str, &str, &[TopicPhase], &str); 5] = [
    ("Queued", "open", &[TopicPhase::Blocked, TopicPhase::Queued], "No topic is queued"),
    ("Planning", "open", &[TopicPhase::Planning], "Nothing is being planned"),
    ("Building", "open", &[TopicPhase::Executing], "No agent is building"),
    (
        "Verifying",
        "open",
        &[TopicPhase::Verifying, TopicPhase::Landing],
        "Nothing is being checked",
    ),
    ("Done", "done", &[TopicPhase::Done], "Nothing has landed yet"),
];

pub async fn handle_board_page(extract::State(app): extract::State<Arc<AppState>>) -> HttpResult {
    let control = app.open_control()?;
    let status = control.load_status().await?;
    let (topics, report) = app.with_metrics_cache(|metrics_cache| {
        Ok((
            ListedTopic::build_list(status.topics, &control.backlog, metrics_cache),
            build_recent_report(&app, metrics_cache, 7)?,
        ))
    })?;
    let cost_today = report
        .days
        .iter()
        .find(|day| day.date == get_current_utc_date())
        .map(|day| day.usage.to_cost());

    let action_topics: Vec<&ListedTopic> =
        topics.iter().filter(|topic| topic.state().needs_user_action()).collect();
    let action_rows = action_topics
        .iter()
        .take(MAX_ACTION_ITEMS)
        .map(|topic| render_action_row(&app, &control, topic));
    let action_rows = action_rows.collect::<anyhow::Result<Vec<_>>>()?;
    let draft = app.engine.journal.load_topic_state(&TopicId::for_chat())?.mailbox.draft.clone();
    let action_count = action_topics.len() + usize::from(draft.is_some());
    let content = html! {
        h1.unseen { "Board" }
        @if !status.running && topics.iter().any(|topic| topic.state().is_active()) {
            (render_note("orch is not running, so no topic is processed", Some("orch watch")))
        }
        @for note in &status.notes { (render_note(&note.message, note.next.as_deref())) }
        @if topics.is_empty() && action_count == 0 {
            (render_welcome(&app))
        } @else {
            section #needs {
                h2 { "Needs you" @if action_count > 0 { " " span.count.warning { (action_count) } } }
                @if action_count == 0 {
                    p.calm { span.dot.good {} "Nothing needs you. Pending approvals, questions and failures are listed here." }
                } @else {
                    ul.rows {
                        @if let Some(draft) = &draft { (render_draft_row(&app, draft)) }
                        @for row in &action_rows { (row) }
                    }
                    (render_more_link(&app, action_topics.len(), MAX_ACTION_ITEMS, "needs"))
                }
            }
            section.board #board aria-label="Topics" {
                @for (name, filter, states, placeholder) in COLUMNS {
                    @let column_topics: Vec<_> = topics.iter().filter(|topic| states.contains(&topic.state())).collect();
                    div.column.vacant[column_topics.is_empty()] {
                        h2 { (name) " " span.count { (column_topics.len()) } }
                        @if column_topics.is_empty() { p.faint { (placeholder) } }
                        @for topic in column_topics.iter().take(MAX_CARDS_PER_COLUMN) { (render_topic_card(&app, topic)?) }
                        (render_more_link(&app, column_topics.len(), MAX_CARDS_PER_COLUMN, filter))
                    }
                }
            }
            section #week {
                h2 { "The last 7 days" }
                (render_weekly_stats(&control, &report, cost_today.unwrap_or_default()))
            }
        }
    };
    let title =
        if action_count == 0 { "Board".to_owned() } else { format!("({action_count}) Board") };
    Ok(layout::render_page(&app, NavSection::Board, &title, content))
}

fn render_welcome(app: &AppState) -> Html {
    html! {
        div.empty {
            h2 { "No topics yet" }
            p { "A topic is a Markdown file that describes a change. Request one from the manager, or write one and push it." }
            pre { "orch new \"Add a --json flag\"\ngit add .orch && git commit -m \"Ask for --json\" && git push" }
            a.button.primary href=(app.build_url("/chat")) { "Talk to the manager" }
        }
    }
}

fn render_more_link(
    app: &AppState,
    total_count: usize,
    visible_count: usize,
    filter: &str,
) -> Html {
    html! {
        @if total_count > visible_count {
            a.more href=(app.build_url_with_query("/topics", &[("show", filter)])) { (total_count - visible_count) " more" }
        }
    }
}

fn render_draft_row(app: &AppState, draft: &ManagerDraft) -> Html {
    html! {
        li #draft {
            a.need data-item href=(app.build_url("/chat")) {
                (components::render_state_badge(TopicPhase::Waiting))
                span.what { strong { (draft.title) } span.reason { "the manager commits it once you confirm" } }
                span.meta {}
                span.button { "Review the draft" }
            }
        }
    }
}

fn render_action_row(
    app: &AppState,
    control: &Control,
    topic: &ListedTopic,
) -> anyhow::Result<Html> {
    let id = &topic.status.id;
    let detail = &topic.status.detail;
    let topic_state = control.engine.journal.load_topic_state(id)?;
    // A topic that exists only in the checkout has no page.
    let has_page = control.backlog.open_topics.contains_key(id) || topic_state.version.is_some();
    let button_label = match (
        detail.state,
        topic_state.pending_approval.as_ref().map(|approval| &approval.subject),
    ) {
        (TopicPhase::Failed, _) => "View the failure",
        (_, Some(ApprovalSubject::Plan)) => "Review the plan",
        (_, Some(ApprovalSubject::Diff { .. })) => "Review the diff",
        (_, Some(ApprovalSubject::Council)) => "Decide",
        _ if topic_state.branch.is_awaiting_review => "Review",
        _ if topic_state
            .current
            .waits
            .values()
            .any(|condition| matches!(condition, WaitCondition::Director { .. })) =>
        {
            "Answer"
        }
        _ => "Open",
    };
    let content = html! {
        (components::render_state_badge(detail.state))
        span.what { strong { (topic.title) } span.reason { (render_text(&detail.reason)) } }
        span.meta { (components::render_cost(topic.status.cost)) @if let Some(at) = topic.last_event_at { (render_relative_time(at)) } }
    };
    Ok(html! {
        li id=(topic.format_element_id()) {
            @if has_page {
                a.need data-item href=(app.build_topic_url(id, "")) { (content) span.button { (button_label) } }
            } @else {
                div.need { (content) @if let Some(next) = &detail.next { code.command { (next) } } }
            }
        }
    })
}

fn render_topic_card(app: &AppState, topic: &ListedTopic) -> anyhow::Result<Html> {
    let status = &topic.status;
    let state = topic.state();
    let topic_state = (state != TopicPhase::Done)
        .then(|| app.engine.journal.load_topic_state(&status.id))
        .transpose()?;
    Ok(html! {
        a.card id=(topic.format_element_id()) data-item href=(app.build_topic_url(&status.id, "")) {
            strong { (topic.title) }
            @if let Some(topic_state) = topic_state {
                span.reason {
                    @if matches!(state, TopicPhase::Blocked | TopicPhase::Landing) { (components::render_state_badge(state)) " " }
                    (render_text(&status.detail.reason))
                }
                @if topic_state.current_milestone().is_some() {
                    span.steps aria-hidden="true" {
                        @for (todo, record) in topic_state.iter_todos() { i class=(components::get_todo_style(record.state, topic_state.current.waits.contains_key(&todo.id)).0) {} }
                    }
                }
            }
            span.meta {
                @match (topic.last_event_at, status.milestones.last().and_then(|last| last.commit)) {
                    (Some(at), _) => (render_relative_time(at)),
                    (None, Some(commit)) => span.mono { (commit.to_short_hex()) },
                    (None, None) => span.mono { (status.id) },
                }
                (components::render_cost(status.cost))
            }
        }
    })
}

fn render_weekly_stats(control: &Control, report: &MetricsReport, today: Cost) -> Html {
    let completion = &report.completion;
    let budget = control.backlog.base.as_ref().map(|base| base.policy.config.budget.day_usd.0);
    let lead_time = completion.lead_time_seconds.map(|time| format_duration(time.median));
    html! {
        dl.stats {
            (render_stat("Landed", completion.milestones_landed, match completion.first_pass_rate {
                Some(rate) => format!("milestones, {} on the first attempt", format_percent(rate)),
                None => "milestones".to_owned(),
            }))
            (render_stat("Lead time", lead_time.as_deref().unwrap_or("–"), "median, from opened to done"))
            (render_stat("Spent", render_usd_cost(report.cost.total.to_cost()), match report.cost.get_cost_per_milestone() {
                Some(average_cost) => format!("per milestone: {average_cost}"),
                None => "no milestone has landed".to_owned(),
            }))
            (render_stat("Today", render_usd_cost(today), budget.map_or_default(|usd| format!("of a budget of ${usd:.2}"))))
        }
    }
}
