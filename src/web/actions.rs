//! Handlers for form submissions. Each one responds with a redirect to a page.

use std::sync::Arc;

use axum::Form;
use axum::extract::{Path, State};
use axum::response::Redirect;
use serde::Deserialize;

use super::error::{HttpError, HttpResult};
use super::state::{AppState, ManagerRunStatus};
use crate::engine::backlog;
use crate::engine::control::{Control, MessageIntent, TopicCommandOutcome};
use crate::model::journal::ApprovalRequest;
use crate::model::topic::TopicId;
use crate::util::text::Digest;

/// Digest of the approval request that the page displayed, or empty if there was none.
#[derive(Deserialize)]
pub struct ApprovalForm {
    #[serde(default)]
    digest: String,
}

impl ApprovalForm {
    /// Returns the pending approval of topic `id`, or a conflict error if its digest differs from
    /// `self.digest`.
    fn match_pending_approval(
        &self,
        control: &Control,
        id: &TopicId,
    ) -> HttpResult<Option<ApprovalRequest>> {
        let approval = control.load_pending_approval(id)?.map(|pending| pending.approval);
        match approval.as_ref().map_or_default(|approval| approval.digest.to_string()) {
            digest if digest == self.digest => Ok(approval),
            _ => Err(build_stale_page_error(id)),
        }
    }
}

fn build_stale_page_error(id: &TopicId) -> HttpError {
    HttpError::conflict(format!("`{id}` has changed since it was shown; reload the page"))
}

pub async fn handle_approve(
    State(app): State<Arc<AppState>>,
    Path(id): Path<String>,
    Form(form): Form<ApprovalForm>,
) -> HttpResult<Redirect> {
    let (control, id) = app.resolve_topic(&id)?;
    let approval = form.match_pending_approval(&control, &id)?;
    let approval =
        approval.ok_or_else(|| HttpError::conflict(format!("`{id}` has no pending approval")))?;
    control.approve_topic(&id, &approval).await?;
    Ok(redirect_to_topic(&app, &id))
}

/// Retries the topic `id`. A retry declines the pending approval, so it also requires a matching
/// digest.
pub async fn handle_retry(
    State(app): State<Arc<AppState>>,
    Path(id): Path<String>,
    Form(form): Form<ApprovalForm>,
) -> HttpResult<Redirect> {
    let (control, id) = app.resolve_topic(&id)?;
    // If the topic started waiting for an answer after the page was rendered, a retry would decline
    // that question.
    let state = control.load_topic_status(id.clone(), app.is_engine_running())?.detail.state;
    if form.match_pending_approval(&control, &id)?.is_none()
        && state == backlog::TopicPhase::Waiting
    {
        return Err(build_stale_page_error(&id));
    }
    let result = control.retry_topic(&id).await?;
    require_applied(&result, &id, "nothing to retry")?;
    Ok(redirect_to_topic(&app, &id))
}

pub async fn handle_cancel(
    State(app): State<Arc<AppState>>,
    Path(id): Path<String>,
) -> HttpResult<Redirect> {
    let (control, id) = app.resolve_topic(&id)?;
    let result = control.cancel_topic(&id).await?;
    require_applied(&result, &id, "nothing to cancel")?;
    Ok(redirect_to_topic(&app, &id))
}

#[derive(Deserialize)]
pub struct MessageForm {
    text: String,
    /// Digest of the question that this message answers, if any.
    digest: Option<Digest>,
}

impl MessageForm {
    /// Returns `text` with the CRLF line breaks that browsers send converted to LF.
    fn normalize_text(&self) -> String {
        self.text.replace("\r\n", "\n")
    }
}

pub async fn handle_say(
    State(app): State<Arc<AppState>>,
    Path(id): Path<String>,
    Form(form): Form<MessageForm>,
) -> HttpResult<Redirect> {
    let (control, id) = app.resolve_topic(&id)?;
    let text = form.normalize_text();
    let result = control
        .send_to_topic(
            &id,
            &text,
            form.digest.map_or(MessageIntent::Comment, MessageIntent::Answer),
        )
        .await?;
    require_applied(&result, &id, "cannot deliver the message")?;
    Ok(redirect_to_topic(&app, &id))
}

#[derive(Deserialize)]
pub struct TodoDoneForm {
    todo: String,
}

pub async fn handle_todo_done(
    State(app): State<Arc<AppState>>,
    Path(id): Path<String>,
    Form(TodoDoneForm { todo }): Form<TodoDoneForm>,
) -> HttpResult<Redirect> {
    let (control, id) = app.resolve_topic(&id)?;
    control.mark_todo_done(&id, Some(&todo), None).await?;
    Ok(redirect_to_topic(&app, &id))
}

/// Sends the message and runs the manager, even if a daemon is running, so that the page can
/// display any error. The manager replies to each message only once.
pub async fn handle_chat_message(
    State(app): State<Arc<AppState>>,
    Form(form): Form<MessageForm>,
) -> HttpResult<Redirect> {
    let control = app.open_control()?;
    let redirect = Redirect::to(&app.build_url("/chat"));
    control.send_to_manager(&form.normalize_text())?;
    app.manager_run.send_replace(ManagerRunStatus::Running);
    app.runtime.clone().spawn(async move {
        let manager_error = control.wait_for_manager(&app.shutdown).await.err();
        app.manager_run.send_replace(manager_error.map_or(ManagerRunStatus::Idle, |error| {
            ManagerRunStatus::Failed(format!("{error:#}"))
        }));
    });
    Ok(redirect)
}

#[derive(Deserialize)]
pub struct DraftForm {
    digest: Digest,
}

pub async fn handle_confirm_draft(
    State(app): State<Arc<AppState>>,
    Form(DraftForm { digest }): Form<DraftForm>,
) -> HttpResult<Redirect> {
    app.open_control()?.confirm_draft(&digest).await?;
    Ok(Redirect::to(&app.build_url("/chat")))
}

pub async fn handle_decline_draft(
    State(app): State<Arc<AppState>>,
    Form(DraftForm { digest }): Form<DraftForm>,
) -> HttpResult<Redirect> {
    app.open_control()?.decline_draft(&digest)?;
    Ok(Redirect::to(&app.build_url("/chat")))
}

fn redirect_to_topic(app: &AppState, id: &TopicId) -> Redirect {
    Redirect::to(&app.build_topic_url(id, ""))
}

/// Fails with a conflict that starts with `summary` if the command did not apply to the topic `id`.
fn require_applied<T>(
    outcome: &TopicCommandOutcome<T>,
    id: &TopicId,
    summary: &str,
) -> HttpResult<()> {
    match outcome {
        TopicCommandOutcome::Applied(_) => Ok(()),
        TopicCommandOutcome::NotApplicable(state) => {
            Err(HttpError::conflict(format!("{summary}: `{id}` is {state}")))
        }
    }
}
