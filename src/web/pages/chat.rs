//! The chat page: the conversation with the manager, and the recent events of all topics.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::State;
use jiff::Timestamp;
use maud::{Html, html};

use super::components::{
    render_badge, render_button_form, render_empty_state, render_event_line, render_message,
    render_message_form, render_text, render_time,
};
use super::layout::{self, NavSection};
use crate::engine::control::event_text::{EventLevel, EventLine};
use crate::engine::control::{Control, Conversation};
use crate::model::journal::messages::ManagerDraft;
use crate::model::topic::TopicId;
use crate::util::text::format_local_time;
use crate::web::error::HttpResult;
use crate::web::state::{AppState, ManagerRunStatus};

const MAX_MESSAGES: usize = 100;
const MAX_EVENTS: usize = 80;
/// Maximum number of journals read per page.
const MAX_JOURNALS: usize = 20;

pub async fn handle_chat_page(State(app): State<Arc<AppState>>) -> HttpResult {
    let control = app.open_control()?;
    let content = html! {
        h1.unseen { "Chat" }
        div.split.even { (render_conversation(&app, &control.load_conversation()?)) (render_activity(&app, &control)?) }
    };
    Ok(layout::render_page(&app, NavSection::Chat, "Chat", content))
}

fn render_conversation(
    app: &AppState,
    Conversation { messages, draft, is_unanswered }: &Conversation,
) -> Html {
    let omitted_count = messages.len().saturating_sub(MAX_MESSAGES);
    let manager_run = app.manager_run.borrow().clone();
    html! {
        section.panel.conversation #conversation data-busy[*is_unanswered] {
            h3 { "The manager" }
            div.scroll tabindex="0" role="log" aria-label="The conversation" {
                @if messages.is_empty() {
                    (render_empty_state("What do you want built?", "The manager drafts topics from your messages, and commits nothing until you confirm. You can also request the current status."))
                } @else {
                    div {
                        @if omitted_count > 0 { p.faint { code { "orch chat --json" } " also prints the " (omitted_count) " earlier messages." } }
                        ol.talk { @for message in &messages[omitted_count..] { (render_message(message.at, &message.message)) } }
                        @if let Some(draft) = draft { (render_draft(app, draft)) }
                        @if *is_unanswered {
                            @match manager_run {
                                ManagerRunStatus::Failed(error) => p.note.bad { span { "Your message is saved, but " (render_text(&error)) } },
                                ManagerRunStatus::Idle if !app.is_engine_running() => p.note { "The manager replies when you send another message or run `orch watch`." },
                                _ => p.calm.bare { span.dot.active.pulse {} "Waiting for the manager" },
                            }
                        }
                    }
                }
            }
            (render_message_form("compose", &app.build_url("/chat"), "Write to the manager", "Send", None))
        }
    }
}

fn render_draft(app: &AppState, draft: &ManagerDraft) -> Html {
    let digest = draft.compute_digest().to_string();
    html! {
        div.question id={ "draft-" (digest) } {
            h2 { (draft.title) }
            @for file in &draft.files {
                details.fold open {
                    summary { strong.mono { (file.path) } @if file.replaces.is_some() { (render_badge("warning", "replaces the file on trunk")) } }
                    pre.file { (file.text) }
                }
            }
            div.actions {
                (render_button_form(&app.build_url("/chat/confirm"), "primary", &format!("Commit to {}", app.engine.trunk.name), &[("digest", &digest)]))
                (render_button_form(&app.build_url("/chat/decline"), "", "Discard", &[("digest", &digest)]))
            }
        }
    }
}

fn render_activity(app: &AppState, control: &Control) -> Result<Html> {
    let events = collect_recent_events(app, control)?;
    Ok(html! {
        section.panel.feed #activity tabindex="0" aria-label="Messages and events" {
            h3 { "Messages and events" }
            @if events.is_empty() { p.faint { "No messages or events have been recorded yet." } }
            @for group in events.chunk_by(|left, right| left.1 == right.1) {
                h4 { a.mono href=(app.build_topic_url(&group[0].1, "")) { (group[0].1) } }
                ol.story { @for (at, _, line) in group { (render_event_line(render_time(*at, &format_local_time(*at, "%H:%M")), line)) } }
            }
        }
    })
}

/// Returns up to `MAX_EVENTS` recent events across topics, newest first.
fn collect_recent_events(
    app: &AppState,
    control: &Control,
) -> Result<Vec<(Timestamp, TopicId, EventLine)>> {
    let mut topics: Vec<(Timestamp, TopicId)> = app.with_metrics_cache(|metrics_cache| {
        Ok(metrics_cache
            .iter_topic_metrics()
            .filter_map(|metrics| Some((metrics.last_event_at, metrics.topic.clone()?)))
            .collect())
    })?;
    topics.sort_by_key(|(last_event_at, _)| Reverse(*last_event_at));
    let mut events: Vec<(Timestamp, TopicId, EventLine)> = Vec::new();
    for (last_event_at, id) in topics.into_iter().take(MAX_JOURNALS) {
        if events.get(MAX_EVENTS - 1).is_some_and(|(oldest, ..)| *oldest > last_event_at) {
            break;
        }
        let topic_events = control.load_log(&id)?.into_iter().rev();
        let topic_events =
            topic_events.filter_map(|entry| Some((entry.at, id.clone(), entry.line?)));
        events.extend(
            topic_events.filter(|(.., line)| line.level != EventLevel::Verbose).take(MAX_EVENTS),
        );
        events.sort_by_key(|(at, ..)| Reverse(*at));
        events.truncate(MAX_EVENTS);
    }
    Ok(events)
}
