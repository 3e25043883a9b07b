//! The overview tab of a topic page.

use std::collections::BTreeMap;

use anyhow::Result;
use maud::{Html, html};

use super::{TopicView, plan, question, runs};
use crate::engine::backlog::TopicPhase;
use crate::engine::metrics::format_token_count;
use crate::model::journal::messages::MessageEvent;
use crate::model::journal::{Cost, Event, TokenUsage};
use crate::model::topic::{Spec, Topic};
use crate::util::text::{format_count, format_truncated_list, truncate_middle};
use crate::web::pages::components::{
    render_bullet_list, render_message, render_message_form, render_text,
};
use crate::web::pages::metrics::render_usd_cost;

const MAX_MESSAGES: usize = 10;
const MAX_TOPIC_BODY_BYTES: usize = 64 << 10;

pub fn render_overview_tab(view: &TopicView) -> Result<Html> {
    let topic_state = &view.history.topic_state;
    let open_topic = view.control.backlog.get_valid_topic(view.id());
    let council_spec = || topic_state.council.as_ref()?.spec.clone();
    let spec = open_topic
        .map(|open_topic| open_topic.resolve_spec(topic_state))
        .or_else(council_spec)
        .unwrap_or_default();
    let topic_body = open_topic.map_or_else(
        || load_finished_topic_body(view),
        |open_topic| Ok(Some(open_topic.topic.body.clone())),
    )?;
    let deviations: Vec<&String> = topic_state.iter_deviations().collect();
    Ok(html! {
        (question::render_pending_requests(view)?)
        div.split {
            div.stack {
                @if spec != Spec::default() { (render_spec(&spec)) }
                (plan::render_plan(view))
                (runs::render_timeline(view))
            }
            aside.stack {
                (render_messages(view))
                @if !deviations.is_empty() {
                    section.panel #deviations { h3 { "Deviations that agents declared" } (render_bullet_list(deviations)) }
                }
                @if let Some(description) = topic_body.as_deref().map(strip_title).filter(|text| !text.is_empty()) {
                    section.panel #wish { h3 { "Description" } p.text { (render_text(&truncate_middle(description, MAX_TOPIC_BODY_BYTES))) } }
                }
                (render_cost_panel(view))
            }
        }
    })
}

fn render_messages(view: &TopicView) -> Html {
    let sent_messages = view.entries.iter().filter_map(|entry| match &entry.event {
        Event::Message(MessageEvent::Sent(message)) => Some((entry.at, message)),
        _ => None,
    });
    let sent_messages: Vec<_> = sent_messages.collect();
    let omitted_count = sent_messages.len().saturating_sub(MAX_MESSAGES);
    let is_done = view.status.detail.state == TopicPhase::Done;
    html! {
        @if !(is_done && sent_messages.is_empty()) {
            section.panel #messages {
                h3 { "Messages" @if omitted_count > 0 { span.legend { (omitted_count) " more in the log" } } }
                @if !sent_messages.is_empty() { ol.talk { @for (at, message) in &sent_messages[omitted_count..] { (render_message(*at, message)) } } }
                @if !is_done { (render_message_form("say", &view.build_action_url("say"), "Send a message to the topic's agents", "Say", None)) }
            }
        }
    }
}

fn load_finished_topic_body(view: &TopicView) -> Result<Option<String>> {
    let store = &view.app.engine.repo.store;
    let path = view.id().to_done_path();
    let bytes = store.read_file(store.get_commit_tree(view.control.backlog.tip)?, &path)?;
    Ok(bytes.and_then(|bytes| Some(Topic::parse(view.id().clone(), &path, &bytes).ok()?.body)))
}

fn strip_title(body: &str) -> &str {
    let rest = body.strip_prefix("# ").map(|rest| rest.split_once('\n').unwrap_or_default().1);
    rest.unwrap_or(body).trim()
}

fn render_spec(Spec { text, constraints, critics }: &Spec) -> Html {
    html! {
        section.panel #spec {
            h3 { "Spec" }
            @if !text.is_empty() { p.text { (render_text(text)) } }
            @if !constraints.is_empty() { h4 { "Constraints" } (render_bullet_list(constraints)) }
            @if !critics.is_empty() {
                p.faint { "Reviewed by " (format_truncated_list(critics.iter().map(|critic| critic.name()), 11)) "." }
            }
        }
    }
}

fn render_cost_panel(view: &TopicView) -> Html {
    let runs = &view.history.runs;
    let mut by_role = BTreeMap::<_, (usize, Cost)>::new();
    let mut total = Cost::default();
    let mut tokens = None::<TokenUsage>;
    let mut unmetered_count = 0;
    for (_, run) in runs.iter().enumerate().filter(|(index, _)| !view.is_run_in_progress(*index)) {
        let (count, cost) = by_role.entry(run.role).or_default();
        *count += 1;
        *cost += run.cost;
        total += run.cost;
        unmetered_count += u64::from(run.tokens.is_none());
        run.tokens.into_iter().for_each(|run_tokens| *tokens.get_or_insert_default() += run_tokens);
    }
    let budget =
        view.control.backlog.base.as_ref().map(|base| base.policy.config.budget.topic_usd.0);
    html! {
        @if !by_role.is_empty() {
            section.panel #cost {
                h3 { "Cost" }
                p.figure { (render_usd_cost(total)) }
                p.faint {
                    @if let Ok(usd) = budget { (format!("of a budget of ${usd:.2}")) }
                    @if let Some(tokens) = tokens { ", " (format_token_count(Some(tokens.total()), unmetered_count)) " tokens" }
                }
                table {
                    @for (role, (runs, cost)) in by_role {
                        tr { th { (role) } td.number.faint { (format_count(runs, "run")) } td.number { (render_usd_cost(cost)) } }
                    }
                }
            }
        }
    }
}
