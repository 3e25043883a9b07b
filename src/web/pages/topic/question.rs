//! Renders a topic's pending approvals, questions and manual todos, with their forms.

use anyhow::Result;
use maud::{Html, html};

use super::{TopicView, changes};
use crate::engine::backlog::TopicPhase;
use crate::engine::control::PendingApproval;
use crate::model::journal::ApprovalSubject;
use crate::model::journal::messages::WaitCondition;
use crate::model::topic::TodoId;
use crate::web::pages::components::{
    render_button_form, render_message_form, render_note, render_text,
};

pub fn render_pending_requests(view: &TopicView) -> Result<Html> {
    let topic_state = &view.history.topic_state;
    // A todo can wait for a person while other todos continue.
    let waits = topic_state.current.waits.iter().filter(|_| {
        view.status.detail.state != TopicPhase::Done && !topic_state.is_failed_or_cancelled()
    });
    let waits: Vec<Html> =
        waits.filter_map(|(todo, condition)| render_todo_request(view, todo, condition)).collect();
    let has_approval = view.status.detail.state == TopicPhase::Waiting
        && (waits.is_empty() || topic_state.pending_approval.is_some());
    Ok(html! {
        @if has_approval { (render_approval(view)?) }
        @for wait in waits { (wait) }
    })
}

fn render_todo_request(view: &TopicView, todo: &TodoId, condition: &WaitCondition) -> Option<Html> {
    let task = view.history.topic_state.current_milestone()?.find_todo(todo)?;
    let content = match condition {
        WaitCondition::Manager { .. } => return None,
        // Only the oldest question is displayed, because an answer applies to the oldest one.
        WaitCondition::Director { .. }
            if view.history.topic_state.find_pending_question()?.0 != todo =>
        {
            return None;
        }
        WaitCondition::Director { summary, question } => html! {
            div { h2 { "Question from an agent" } p.faint { (render_text(summary)) } }
            p.text.result.warning { (render_text(question)) }
            @let digest = condition.compute_question_digest(todo)?;
            (render_message_form(&format!("answer-{digest}"), &view.build_action_url("say"), "Your answer", "Answer", Some(&digest)))
        },
        WaitCondition::Person { name, .. } => html! {
            div.heading {
                div { h2 { "A todo for " (name) } p.text { (render_text(&task.action.to_string())) } }
                (render_button_form(&view.build_action_url("done"), "primary", "Mark it done", &[("todo", &todo.to_string())]))
            }
            p.faint { "A commit on trunk with " code { (view.id()) "/" (todo) } " in its message also marks it done." }
        },
    };
    Some(html! { section.question id={ "wait-" (todo) } { (content) } })
}

fn render_approval(view: &TopicView) -> Result<Html> {
    let detail = &view.status.detail;
    // The page's plan and diff come from `view.history`, so display only an approval that matches
    // it.
    let is_shown = |pending: &PendingApproval| {
        view.history.topic_state.pending_approval.as_ref() == Some(&pending.approval)
    };
    let Some(PendingApproval { approval, content: approval_text }) =
        view.control.load_pending_approval(view.id()).ok().flatten().filter(is_shown)
    else {
        return Ok(render_note(&detail.reason, detail.next.as_deref()));
    };
    let (heading, approve_label, decline_label, details_html) = match &approval.subject {
        ApprovalSubject::Plan => ("Approve this plan?", "Approve the plan", "Plan again", html! {}),
        ApprovalSubject::Council => (
            "The council reached no agreement",
            "Continue as is",
            "Debate again",
            html! { @if !approval_text.is_empty() { pre { (approval_text) } } },
        ),
        ApprovalSubject::Diff { paths, .. } => (
            "Approve this change?",
            "Approve the change",
            "Revert those edits",
            changes::render_approval_diff(view, paths)?,
        ),
    };
    let digest = approval.digest.to_string();
    Ok(html! {
        section.question id={ "question-" (digest) } {
            div.heading {
                div { h2 { (heading) } p { "Approval is required because " (render_text(&approval.reason)) "." } }
                div.actions {
                    (render_button_form(&view.build_action_url("approve"), "primary", approve_label, &[("digest", &digest)]))
                    (render_button_form(&view.build_action_url("retry"), "", decline_label, &[("digest", &digest)]))
                }
            }
            (details_html)
        }
    })
}
