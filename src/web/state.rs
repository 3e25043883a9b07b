//! State shared by all request handlers.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::address::DashboardToken;
use super::error::{HttpError, HttpResult};
use crate::engine::backlog::Backlog;
use crate::engine::control::Control;
use crate::engine::metrics::MetricsCache;
use crate::engine::runtime::Engine;
use crate::model::topic::TopicId;
use crate::policy::WebConfig;
use crate::util::text::HintedError;

const PERCENT_ENCODE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct AppState {
    pub engine: Arc<Engine>,
    pub token: DashboardToken,
    pub shutdown: CancellationToken,
    /// Status of the most recent manager run started by the dashboard.
    pub manager_run: watch::Sender<ManagerRunStatus>,
    /// The engine's runtime, for background tasks.
    pub runtime: Handle,
    /// Notified on each request.
    pub activity: Notify,
    config: WebConfig,
    /// Opened on first use.
    metrics_cache: Mutex<Option<MetricsCache>>,
}

#[derive(Clone, Default)]
pub enum ManagerRunStatus {
    #[default]
    Idle,
    Running,
    Failed(String),
}

impl AppState {
    pub fn new(engine: Arc<Engine>, token: DashboardToken, config: WebConfig) -> Self {
        let (shutdown, manager_run, activity, metrics_cache) = Default::default();
        Self {
            engine,
            token,
            shutdown,
            manager_run,
            runtime: Handle::current(),
            activity,
            config,
            metrics_cache,
        }
    }

    pub fn is_proxy_host(&self, host: &str) -> bool {
        self.config.hosts.iter().any(|proxy_host| proxy_host.0 == host)
    }

    pub fn is_engine_running(&self) -> bool {
        self.engine.is_daemon_running()
    }

    /// Opens a `Control` on the last fetched trunk commit, so that pages never wait for the
    /// network.
    pub fn open_control(&self) -> Result<Control> {
        let tip = self.engine.trunk.read_tip()?.with_context(|| {
            format!(
                "{} has not been fetched yet; run `orch status` or `orch watch` to fetch it",
                self.engine.trunk.name
            )
        })?;
        let backlog = Arc::new(Backlog::load(&self.engine, tip, None)?);
        Ok(Control::new(Arc::clone(&self.engine), backlog))
    }

    /// Resolves the topic `id` from a URL.
    pub fn resolve_topic(&self, id: &str) -> HttpResult<(Control, TopicId)> {
        let control = self.open_control()?;
        // Append `.md`, so that an id that itself ends in `.md` keeps its suffix.
        match control.resolve_topic(&format!("{id}.md")) {
            Ok(id) => Ok((control, id)),
            Err(error) if error.is::<HintedError>() => Err(HttpError::not_found(error)),
            Err(error) => Err(error.into()),
        }
    }

    pub fn with_metrics_cache<T>(
        &self,
        read: impl FnOnce(&MetricsCache) -> Result<T>,
    ) -> Result<T> {
        let mut guard = self.metrics_cache.lock();
        match &mut *guard {
            Some(metrics_cache) => {
                metrics_cache.refresh(&self.engine).and_then(|()| read(metrics_cache))
            }
            None => read(guard.insert(MetricsCache::open(&self.engine)?)),
        }
    }

    /// Drops the metrics cache and the engine's caches.
    pub fn clear_caches(&self) {
        self.metrics_cache.lock().take();
        self.engine.clear_caches();
    }

    pub fn build_url(&self, path: &str) -> String {
        self.build_url_with_query(path, &[])
    }

    /// Builds a URL from `path`, `query` and the token. Parameters with empty values are omitted.
    pub fn build_url_with_query(&self, path: &str, query: &[(&str, &str)]) -> String {
        let query = query.iter().filter(|(_, value)| !value.is_empty());
        let query: String =
            query.map(|(name, value)| format!("{name}={}&", encode_url_component(value))).collect();
        format!("{path}?{query}token={}", self.token.expose_secret())
    }

    /// Builds the URL of topic `id`. `suffix` is empty or starts with `/`.
    pub fn build_topic_url(&self, id: &TopicId, suffix: &str) -> String {
        self.build_url(&format!("{}{suffix}", format_topic_path(id)))
    }

    pub fn build_tab_url(&self, id: &TopicId, tab: &str) -> String {
        self.build_url_with_query(&format_topic_path(id), &[("tab", tab)])
    }
}

fn format_topic_path(id: &TopicId) -> String {
    format!("/topics/{}", encode_url_component(id.as_str()))
}

/// Percent-encodes `text` as one path segment or query value.
pub fn encode_url_component(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, PERCENT_ENCODE_SET)
}
