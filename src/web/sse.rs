//! Server-sent events that signal a browser to refresh. Every state change, from any process,
//! updates a ref in orch's clone, so `refs/` is watched while a browser is connected.

use std::sync::Arc;

use anyhow::Context as _;
use axum::extract::State;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Sse};
use futures_util::stream;
use notify::{RecursiveMode, Watcher as _};
use tokio::sync::Notify;

use super::error::HttpResult;
use super::state::AppState;

pub async fn handle_event_stream(
    State(app): State<Arc<AppState>>,
) -> HttpResult<impl IntoResponse> {
    let refs = app.engine.repo.store.git_dir().join("refs");
    let refs_changed = Arc::new(Notify::new());
    let notifier = Arc::clone(&refs_changed);
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        if !event.is_ok_and(|event| event.kind.is_access()) {
            notifier.notify_one();
        }
    })
    .with_context(|| format!("cannot create a file watcher for {}", refs.display()))?;
    watcher
        .watch(&refs, RecursiveMode::Recursive)
        .with_context(|| format!("cannot watch {} for changes", refs.display()))?;
    // Send an initial event: the state may have changed since the page was rendered.
    refs_changed.notify_one();

    let changes = stream::unfold((app, refs_changed, watcher), async |state| {
        let (app, refs_changed, _) = &state;
        app.shutdown.run_until_cancelled(refs_changed.notified()).await?;
        Some((Ok::<_, !>(Event::default().data("changed")), state))
    });
    Ok(Sse::new(changes).keep_alive(KeepAlive::default()))
}
