//! The topic list page, with filters and search.

use std::sync::Arc;

use axum::extract::{self, Query};
use maud::{Html, html};
use serde::Deserialize;

use super::components::{self, ListedTopic, render_empty_state, render_relative_time, render_text};
use super::layout::{self, NavSection};
use crate::engine::backlog::TopicPhase;
use crate::web::error::HttpResult;
use crate::web::state::AppState;

const PAGE_SIZE: usize = 50;

type Filter = (&'static str, &'static str, fn(TopicPhase) -> bool);

const FILTERS: [Filter; 5] = [
    ("", "All", |_| true),
    ("needs", "Needs you", TopicPhase::needs_user_action),
    ("open", "In progress", |state| state.is_active() || state == TopicPhase::Blocked),
    ("done", "Done", |state| state == TopicPhase::Done),
    ("cancelled", "Cancelled", |state| state == TopicPhase::Cancelled),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TopicListQuery {
    q: String,
    show: String,
    page: usize,
}

pub async fn handle_topic_list_page(
    extract::State(app): extract::State<Arc<AppState>>,
    Query(TopicListQuery { q, show, page }): Query<TopicListQuery>,
) -> HttpResult {
    let control = app.open_control()?;
    let status = control.load_status().await?;
    let mut topics = app.with_metrics_cache(|metrics_cache| {
        Ok(ListedTopic::build_list(status.topics, &control.backlog, metrics_cache))
    })?;
    let is_empty = topics.is_empty();
    let query = q.to_lowercase();
    topics.retain(|topic| {
        let text = format!("{} {}", topic.status.id, topic.title).to_lowercase();
        query.split_whitespace().all(|word| text.contains(word))
    });
    let (show, _, matches_filter) =
        FILTERS.into_iter().find(|(key, ..)| *key == show).unwrap_or(FILTERS[0]);
    let filtered_topics: Vec<&ListedTopic> =
        topics.iter().filter(|topic| matches_filter(topic.state())).collect();
    let page_count = filtered_topics.len().div_ceil(PAGE_SIZE).max(1);
    let page = page.clamp(1, page_count);
    let link = |show, page: &str| {
        app.build_url_with_query("/topics", &[("q", &q), ("show", show), ("page", page)])
    };

    let content = html! {
        div.heading {
            h1 { "Topics" }
            (components::render_search_form(&app, "/topics", "Title or id", &q, &[("show", show)]))
        }
        nav.tabs aria-label="Filter" {
            @for (key, name, predicate) in FILTERS {
                @let count = topics.iter().filter(|topic| predicate(topic.state())).count();
                (components::render_tab(&link(key, ""), name, Some(count), key == show))
            }
        }
        @if is_empty {
            (render_empty_state("No topics yet", "Write one with `orch new TITLE` and push it, or ask the manager in the chat."))
        } @else if filtered_topics.is_empty() {
            (render_empty_state("No topic matches", "Try fewer words, or another tab."))
        } @else {
            ul.rows { @for topic in filtered_topics.iter().skip((page - 1) * PAGE_SIZE).take(PAGE_SIZE) { (render_topic_row(&app, topic)) } }
        }
        @if page_count > 1 {
            nav.pager aria-label="Pages" {
                @if page > 1 { a.button rel="prev" href=(link(show, &(page - 1).to_string())) { "Previous" } }
                span.faint { "Page " (page) " of " (page_count) }
                @if page < page_count { a.button rel="next" href=(link(show, &(page + 1).to_string())) { "Next" } }
            }
        }
    };
    Ok(layout::render_page(&app, NavSection::Topics, "Topics", content))
}

fn render_topic_row(app: &AppState, topic: &ListedTopic) -> Html {
    let status = &topic.status;
    html! {
        li id=(topic.format_element_id()) {
            a.topic data-item href=(app.build_topic_url(&status.id, "")) {
                (components::render_state_badge(topic.state()))
                span.what {
                    strong { (topic.title) }
                    span.reason { span.mono { (status.id) } " " (render_text(&status.detail.reason)) }
                }
                span.meta {
                    span { @if !status.milestones.is_empty() { (topic.count_landed_milestones()) " of " (status.milestones.len()) " landed" } }
                    span { (components::render_cost(status.cost)) }
                    span { @if let Some(at) = topic.last_event_at { (render_relative_time(at)) } }
                }
            }
        }
    }
}
