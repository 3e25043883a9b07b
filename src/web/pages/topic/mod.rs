//! The topic page: status, pending questions and approvals, and the detail tabs.

mod changes;
mod checks;
mod debate;
mod graph;
mod overview;
mod plan;
mod question;
mod runs;

use std::sync::Arc;

use anyhow::Result;
use axum::extract::{self, Path, Query};
use maud::{Html, html};
use serde::Deserialize;

use super::components::{
    self, render_button_form, render_empty_state, render_event_line, render_relative_time,
    render_text, render_time, resolve_topic_title,
};
use super::layout::{self, NavSection};
use crate::engine::backlog::TopicPhase;
use crate::engine::control::event_text::{EventLevel, TopicLogEntry};
use crate::engine::control::{Control, TopicStatus};
use crate::model::journal::LandedMilestone;
use crate::model::topic::TopicId;
use crate::util::text::format_local_time;
use crate::web::error::{HttpError, HttpResult};
use crate::web::logs::TopicLogs;
use crate::web::state::{AppState, encode_url_component};
use crate::web::topic_history::TopicHistory;

const MAX_LOG_FILE_BYTES: u64 = 4 << 20;
const MAX_LOG_LINES: usize = 2000;

#[derive(Deserialize)]
pub struct TopicPageQuery {
    #[serde(default)]
    tab: String,
}

/// The data that the sections of a topic page are rendered from.
struct TopicView<'a> {
    app: &'a AppState,
    control: Control,
    status: TopicStatus,
    entries: Vec<TopicLogEntry>,
    history: TopicHistory,
    logs: TopicLogs,
}

type Tab = (&'static str, &'static str, fn(&TopicView) -> Result<Html>);

const TABS: [Tab; 6] = [
    ("", "Overview", overview::render_overview_tab),
    ("debate", "Debate", debate::render_debate_tab),
    ("calls", "Tool calls", runs::render_calls_tab),
    ("changes", "Changes", changes::render_changes_tab),
    ("checks", "Checks", checks::render_checks_tab),
    ("log", "Log", render_log_tab),
];

pub async fn handle_topic_page(
    extract::State(app): extract::State<Arc<AppState>>,
    Path(id): Path<String>,
    Query(TopicPageQuery { tab }): Query<TopicPageQuery>,
) -> HttpResult {
    let view = TopicView::load(&app, &id)?;
    let (tab, _, render_tab_content) =
        TABS.into_iter().find(|(key, ..)| *key == tab).unwrap_or(TABS[0]);
    let journal_title = view.history.topic_state.version.as_ref().map(|version| &*version.title);
    let title = resolve_topic_title(&view.control.backlog, view.id(), journal_title);
    let is_busy = view.status.detail.state.is_active() && app.is_engine_running();
    let content = html! {
        (render_heading(&view, &title))
        nav.tabs aria-label="About this topic" {
            @for (key, name, _) in TABS { (components::render_tab(&app.build_tab_url(view.id(), key), name, None, key == tab)) }
        }
        // `data-busy` enables periodic refresh, because tool calls and run durations change without
        // a journal event.
        div #tab data-busy[is_busy] { (render_tab_content(&view)?) }
    };
    Ok(layout::render_page(&app, NavSection::Topics, &title, content))
}

pub async fn handle_log_file(
    extract::State(app): extract::State<Arc<AppState>>,
    Path((id, name)): Path<(String, String)>,
) -> HttpResult<String> {
    let logs = list_topic_logs(&app, &app.resolve_topic(&id)?.1);
    logs.read_tail(&name, MAX_LOG_FILE_BYTES).ok_or_else(|| {
        HttpError::not_found(format!(
            "the log file `{name}` of topic `{id}` does not exist on this machine"
        ))
    })
}

fn list_topic_logs(app: &AppState, id: &TopicId) -> TopicLogs {
    TopicLogs::from_directory(app.engine.repo.state.get_log_path(&id.to_storage_key()))
}

impl<'a> TopicView<'a> {
    fn load(app: &'a AppState, id: &str) -> HttpResult<Self> {
        let (control, id) = app.resolve_topic(id)?;
        let entries = control.load_log(&id)?;
        let logs = list_topic_logs(app, &id);
        let mut status = control.load_topic_status(id, app.is_engine_running())?;
        // Read the milestones from trunk, since another machine may have finished the topic.
        if status.detail.state == TopicPhase::Done
            && let Some(summary) =
                control.backlog.load_finished_summaries(&app.engine)?.remove(&status.id)
        {
            status.milestones = summary.milestones;
        }
        Ok(Self {
            app,
            history: TopicHistory::from_entries(&entries),
            control,
            status,
            entries,
            logs,
        })
    }

    fn id(&self) -> &TopicId {
        &self.status.id
    }

    /// Returns the milestones that have landed on trunk or on the topic's branch.
    fn landed_milestones(&self) -> &[LandedMilestone] {
        match self.status.detail.state {
            TopicPhase::Done => &self.status.milestones,
            _ => &self.history.topic_state.landed,
        }
    }

    fn build_action_url(&self, verb: &str) -> String {
        self.app.build_topic_url(self.id(), &format!("/{verb}"))
    }

    fn build_log_url(&self, name: &str) -> String {
        self.app.build_topic_url(self.id(), &format!("/logs/{}", encode_url_component(name)))
    }
}

fn render_heading(view: &TopicView, title: &str) -> Html {
    let TopicStatus { id, detail, since, cost, .. } = &view.status;
    let state = detail.state;
    let pull_request = view.history.topic_state.branch.pull_request.as_ref();
    let pull_request = pull_request.filter(|pull_request| {
        ["https://", "http://"].iter().any(|scheme| pull_request.url.starts_with(scheme))
    });
    html! {
        div.heading {
            h1 { (title) }
            div.actions {
                @if matches!(state, TopicPhase::Failed | TopicPhase::Blocked | TopicPhase::Cancelled) {
                    (render_button_form(&view.build_action_url("retry"), "primary", if state == TopicPhase::Cancelled { "Resume" } else { "Retry" }, &[]))
                }
                @if !matches!(state, TopicPhase::Done | TopicPhase::Cancelled) {
                    (render_button_form(&view.build_action_url("cancel"), "", "Cancel", &[]))
                }
            }
        }
        p.facts {
            (components::render_state_badge(state))
            @if state.is_active() { span.doing { (render_text(&detail.reason)) } }
            span.mono { (id) }
            @if let Some(at) = since { (render_relative_time(*at)) }
            (components::render_cost(*cost))
            @if let Some(pull_request) = pull_request { a.tint.active href=(pull_request.url) { "pull request #" (pull_request.number) } }
        }
        @if !detail.reason.is_empty() && state != TopicPhase::Waiting && !state.is_active() {
            p.standing.(components::get_state_class(state)) { (render_text(&detail.reason)) }
        }
    }
}

fn render_log_tab(view: &TopicView) -> Result<Html> {
    let event_lines =
        view.entries.iter().filter_map(|entry| Some((entry.at, entry.line.as_ref()?)));
    let event_lines: Vec<_> =
        event_lines.filter(|(_, line)| line.level != EventLevel::Verbose).collect();
    let omitted_count = event_lines.len().saturating_sub(MAX_LOG_LINES);
    Ok(html! {
        @if event_lines.is_empty() {
            (render_empty_state("No events yet", "This machine's journal has no event for this topic."))
        } @else {
            @if omitted_count > 0 { p.faint { code { (view.id().format_command("log")) } " also prints the " (omitted_count) " earlier lines." } }
            ol.story.panel {
                @for (at, line) in &event_lines[omitted_count..] { (render_event_line(render_time(*at, &format_local_time(*at, "%b %d %H:%M:%S")), line)) }
            }
        }
    })
}
