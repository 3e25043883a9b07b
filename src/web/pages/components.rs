//! HTML components shared by the pages.

use jiff::Timestamp;
use maud::{Html, html};

use crate::engine::backlog::{Backlog, TopicPhase};
use crate::engine::control::TopicStatus;
use crate::engine::control::event_text::{EventLevel, EventLine};
use crate::engine::metrics::MetricsCache;
use crate::model::journal::messages::{Message, Participant};
use crate::model::journal::{Cost, TodoState};
use crate::model::topic::TopicId;
use crate::util::text::{Digest, format_local_time};
use crate::web::state::AppState;

/// A topic in a list.
pub struct ListedTopic {
    pub status: TopicStatus,
    pub title: String,
    /// Time of the topic's last event on this machine.
    pub last_event_at: Option<Timestamp>,
}

impl ListedTopic {
    /// Builds the list in the order of `orch status`, except that finished topics are sorted newest
    /// first.
    pub fn build_list(
        topics: Vec<TopicStatus>,
        backlog: &Backlog,
        metrics_cache: &MetricsCache,
    ) -> Vec<Self> {
        let listed_topics = topics.into_iter().map(|status| {
            let metrics = metrics_cache.get_topic_metrics(&status.id);
            let title =
                resolve_topic_title(backlog, &status.id, metrics.map(|metrics| &*metrics.title));
            Self { title, last_event_at: metrics.map(|metrics| metrics.last_event_at), status }
        });
        let mut listed_topics: Vec<Self> = listed_topics.collect();
        let open_count = listed_topics.partition_point(|topic| topic.state() != TopicPhase::Done);
        listed_topics[open_count..].sort_by_key(|topic| std::cmp::Reverse(topic.last_event_at));
        listed_topics
    }

    pub fn state(&self) -> TopicPhase {
        self.status.detail.state
    }

    /// Returns a stable element id, so that a page update preserves the focus.
    pub fn format_element_id(&self) -> String {
        format!("topic-{}", self.status.id.to_storage_key())
    }

    pub fn count_landed_milestones(&self) -> usize {
        self.status.milestones.iter().filter(|milestone| milestone.commit.is_some()).count()
    }
}

pub fn resolve_topic_title(backlog: &Backlog, id: &TopicId, journal_title: Option<&str>) -> String {
    let open_topic = backlog.get_valid_topic(id);
    let title = open_topic.map(|open_topic| &*open_topic.topic.title).or(journal_title);
    title.filter(|title| !title.is_empty()).unwrap_or(id.as_str()).to_owned()
}

/// Renders `text` verbatim, except that backtick-delimited spans within a line become `<code>`.
pub fn render_text(text: &str) -> Html {
    html! {
        @for line in text.split_inclusive('\n') {
            @if line.matches('`').count() % 2 == 1 || line.contains("``") {
                (line)
            } @else {
                @for (index, segment) in line.split('`').enumerate() {
                    @if index % 2 == 1 { code { (segment) } } @else { (segment) }
                }
            }
        }
    }
}

pub fn render_bullet_list<'a>(items: impl IntoIterator<Item = &'a String>) -> Html {
    html! { ul.bullets { @for item in items { li { (render_text(item)) } } } }
}

/// Renders a notice. `next` is the command to suggest.
pub fn render_note(message: &str, next: Option<&str>) -> Html {
    html! { p.note { span { (render_text(message)) } @if let Some(next) = next { code.command { (next) } } } }
}

pub fn render_empty_state(heading: &str, hint: &str) -> Html {
    html! { div.empty { h2 { (heading) } p { (render_text(hint)) } } }
}

pub fn get_level_class(level: EventLevel) -> &'static str {
    match level {
        EventLevel::Info => "plain",
        EventLevel::Success => "good",
        EventLevel::Warning => "warning",
        EventLevel::Failure => "bad",
        EventLevel::Verbose => "aside",
    }
}

pub fn get_state_class(state: TopicPhase) -> &'static str {
    match state {
        TopicPhase::Queued => "aside",
        _ if state.is_active() => "active",
        _ => get_level_class(EventLevel::from_state(state)),
    }
}

/// Returns the CSS class and the label for a todo's state.
pub fn get_todo_style(state: TodoState, is_waiting: bool) -> (&'static str, &'static str) {
    match state {
        TodoState::Pending if is_waiting => ("warning", "waiting"),
        TodoState::Pending => ("aside", "to do"),
        TodoState::Running => ("active", "running"),
        TodoState::Failed => ("bad", "failed"),
        TodoState::DoneWithConcerns => ("warning", "has concerns"),
        TodoState::Done => ("good", "done"),
        TodoState::Skipped => ("aside", "skipped"),
    }
}

pub fn render_badge(class: &str, text: impl std::fmt::Display) -> Html {
    html! { span.badge.(class) { (text) } }
}

pub fn render_state_badge(state: TopicPhase) -> Html {
    html! { span.badge.state.(get_state_class(state)) { span.dot {} (state) } }
}

pub fn render_cost(cost: Cost) -> Html {
    let tooltip = (cost.unpriced_runs > 0).then(|| {
        format!(
            "{} reported no cost",
            crate::util::text::format_count(cost.unpriced_runs as usize, "run")
        )
    });
    html! {
        @if !cost.is_zero() {
            span.cost title=[tooltip] { @if cost.usd == 0.0 { "cost " } (cost) }
        }
    }
}

pub fn render_time(at: Timestamp, text: &str) -> Html {
    html! { time datetime=(format!("{at:.0}")) title=(format_local_time(at, "%a %d %b %Y, %H:%M:%S %Z")) { (text) } }
}

pub fn render_relative_time(at: Timestamp) -> Html {
    let text = match Timestamp::now().duration_since(at).as_mins() {
        ..1 => "just now".to_owned(),
        minutes @ 1..60 => format!("{minutes}m ago"),
        minutes @ 60..1440 => format!("{}h ago", minutes / 60),
        minutes @ 1440..43_200 => format!("{}d ago", minutes / 1440),
        _ => format_local_time(at, "%-d %b %Y"),
    };
    render_time(at, &text)
}

/// Renders one event as an item of a list with the CSS class `story`.
pub fn render_event_line(margin: Html, line: &EventLine) -> Html {
    html! {
        li.(get_level_class(line.level)) {
            span.margin { (margin) }
            span.dot {}
            div {
                (render_text(&line.text))
                @if !line.details.is_empty() { pre.details { (line.details.join("\n")) } }
            }
        }
    }
}

/// Renders a statistic with `name` above the value and `caption` below it.
pub fn render_stat(name: &str, figure: impl maud::ToHtml, caption: impl maud::ToHtml) -> Html {
    html! { div.stat { dt { (name) } dd.figure { (figure) } dd.faint { (caption) } } }
}

/// Renders a form that has one submit button and hidden `fields`.
pub fn render_button_form(action: &str, class: &str, label: &str, fields: &[(&str, &str)]) -> Html {
    html! {
        form method="post" action=(action) {
            @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
            button class=(class) { (label) }
        }
    }
}

/// Renders a message form. A stable `id` preserves typed text across page updates; `digest`
/// identifies the question being answered.
pub fn render_message_form(
    id: &str,
    action: &str,
    hint: &str,
    label: &str,
    digest: Option<&Digest>,
) -> Html {
    html! {
        form.compose id=(id) method="post" action=(action) {
            @if let Some(digest) = digest { input type="hidden" name="digest" value=(digest); }
            textarea name="text" required placeholder=(hint) aria-label=(hint) {}
            div.actions { span.faint.keys { kbd { "Ctrl" } " " kbd { "Enter" } } button.primary { (label) } }
        }
    }
}

/// Renders a message as an item of a list with the CSS class `talk`. The sender, which the engine
/// determines, is displayed separately from the untrusted text.
pub fn render_message(at: Timestamp, Message { from, to, text, .. }: &Message) -> Html {
    let render_participant = |participant: &Participant| match participant {
        Participant::Director => html! { "You" },
        Participant::Manager => html! { "Manager" },
        Participant::Agent { topic, todo } => html! { "Agent " span.mono { (topic) "/" (todo) } },
    };
    let is_implicit = |to: &&Participant| {
        !matches!(from, Participant::Agent { .. }) && !matches!(to, Participant::Agent { .. })
    };
    html! {
        li.across[*from == Participant::Director] {
            header {
                strong { (render_participant(from)) }
                @if let Some(to) = to.as_ref().filter(|to| !is_implicit(to)) { span.faint { "→ " (render_participant(to)) } }
                span.faint { (render_relative_time(at)) }
            }
            p.text { (render_text(text)) }
        }
    }
}

/// Renders a form that requests `path` with the search query in the parameter `q`.
pub fn render_search_form(
    app: &AppState,
    path: &str,
    hint: &str,
    query: &str,
    hidden_fields: &[(&str, &str)],
) -> Html {
    html! {
        form.search role="search" action=(path) {
            input #q type="search" name="q" value=(query) placeholder=(hint) aria-label=(hint) autocomplete="off";
            @for (name, value) in hidden_fields.iter().filter(|(_, value)| !value.is_empty()) {
                input type="hidden" name=(name) value=(value);
            }
            input type="hidden" name="token" value=(app.token.expose_secret());
            button { "Search" }
        }
    }
}

/// Renders one link of a navigation bar with the CSS class `tabs`.
pub fn render_tab(link: &str, name: &str, count: Option<usize>, is_current: bool) -> Html {
    html! {
        a href=(link) aria-current=[is_current.then_some("page")] {
            (name)
            @if let Some(count) = count { " " span.count { (count) } }
        }
    }
}
