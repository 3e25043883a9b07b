//! The dashboard: pages rendered from trunk and the journals, and an event stream that triggers
//! refreshes. It has no persistent state, so it works whether or not the engine is running.

mod actions;
mod address;
mod auth;
mod error;
mod logs;
mod pages;
mod sse;
mod state;
mod topic_history;

pub use address::DashboardAddress;

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::engine::backlog::Backlog;
use crate::engine::runtime::Engine;
use crate::policy::WebConfig;
use crate::util::idle_trim::trim_memory_when_idle;
use error::HttpError;
use state::AppState;

const STYLES: &str = concat!(
    include_str!("assets/css/base.css"),
    include_str!("assets/css/layout.css"),
    include_str!("assets/css/components.css"),
    include_str!("assets/css/board.css"),
    include_str!("assets/css/topic.css"),
    include_str!("assets/css/chat.css"),
    include_str!("assets/css/charts.css"),
    include_str!("assets/css/narrow.css"),
);

pub struct Dashboard {
    pub address: DashboardAddress,
    listener: TcpListener,
    app: Arc<AppState>,
}

impl Dashboard {
    /// Returns the `[web]` config, or the defaults if the policy is invalid, so that the dashboard
    /// can display the error.
    pub fn resolve_config(backlog: &Backlog) -> WebConfig {
        backlog.base.as_ref().map_or_default(|base| base.policy.config.web.clone())
    }

    pub async fn bind(engine: Arc<Engine>, config: WebConfig) -> Result<Self> {
        let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, config.port)).await {
            Err(_) => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await,
            result => result,
        };
        let listener = listener.with_context(|| {
            format!("cannot listen on 127.0.0.1, on port {} or an ephemeral port", config.port)
        })?;
        let address = DashboardAddress::new(listener.local_addr()?.port())?;
        let app = Arc::new(AppState::new(engine, address.token.clone(), config));
        Ok(Self { address, listener, app })
    }

    /// Serves until the future is dropped, which also closes open event streams.
    ///
    /// Pages are rendered on a dedicated thread, so that a slow page does not block the engine.
    pub async fn serve(self) -> Result<()> {
        let _shutdown_guard = self.app.shutdown.clone().drop_guard();
        let listener = self.listener.into_std()?;
        let (result_sender, result_receiver) = oneshot::channel();
        let serve = async move {
            let shutdown = self.app.shutdown.clone().cancelled_owned();
            let server =
                axum::serve(TcpListener::from_std(listener)?, build_router(Arc::clone(&self.app)));
            tokio::select! {
                result = server.with_graceful_shutdown(shutdown) => result,
                never = trim_memory_when_idle(&self.app.activity, || self.app.clear_caches()) => never,
            }
        };
        std::thread::Builder::new().name("dashboard".to_owned()).spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            result_sender.send(runtime.and_then(|runtime| runtime.block_on(serve))).ok();
        })?;
        Ok(result_receiver.await??)
    }
}

fn build_router(app: Arc<AppState>) -> Router {
    let asset = |content_type: &'static str, text: &'static str| {
        get(([(CONTENT_TYPE, content_type)], text))
    };
    Router::new()
        .route("/", get(pages::board::handle_board_page))
        .route("/topics", get(pages::topics::handle_topic_list_page))
        .route("/topics/{id}", get(pages::topic::handle_topic_page))
        .route("/topics/{id}/logs/{name}", get(pages::topic::handle_log_file))
        .route("/topics/{id}/approve", post(actions::handle_approve))
        .route("/topics/{id}/retry", post(actions::handle_retry))
        .route("/topics/{id}/cancel", post(actions::handle_cancel))
        .route("/topics/{id}/say", post(actions::handle_say))
        .route("/topics/{id}/done", post(actions::handle_todo_done))
        .route("/chat", get(pages::chat::handle_chat_page).post(actions::handle_chat_message))
        .route("/chat/confirm", post(actions::handle_confirm_draft))
        .route("/chat/decline", post(actions::handle_decline_draft))
        .route("/knowledge", get(pages::knowledge::handle_knowledge_page))
        .route("/charts", get(pages::metrics::handle_metrics_page))
        .route("/metrics", get(pages::metrics::handle_prometheus_metrics))
        .route("/events", get(sse::handle_event_stream))
        .fallback(async |uri: axum::http::Uri| {
            HttpError::not_found(format!("no page exists at {}", uri.path()))
        })
        .layer(from_fn_with_state(Arc::clone(&app), auth::require_token))
        .route("/app.css", asset("text/css; charset=utf-8", STYLES))
        .route("/app.js", asset("text/javascript; charset=utf-8", include_str!("assets/app.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .layer(from_fn_with_state(Arc::clone(&app), auth::require_same_origin))
        .with_state(app)
}
