//! Receives signed forge webhooks. A webhook only triggers a poll and its body is never parsed, so
//! a replay is harmless and a lost one only adds latency.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use axum::Router;
use axum::body::{Body, HttpBody as _};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use hmac::{Hmac, KeyInit as _, Mac as _};
use sha2::Sha256;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::policy::config::forge::WEBHOOK_SECRET_VARIABLE;
use crate::util::env::get_env_var;
use crate::util::text::HintedError;

pub const WEBHOOK_PATH: &str = "/webhook";
/// GitHub's limits on payload size and delivery time.
const MAX_PAYLOAD_BYTES: usize = 25 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// The webhook server, which runs until this value is dropped.
pub struct WebhookListener {
    pub address: SocketAddr,
    _shutdown_guard: DropGuard,
}

impl WebhookListener {
    pub fn start(
        address: SocketAddr,
        on_webhook: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        let secret = get_env_var(WEBHOOK_SECRET_VARIABLE).ok_or_else(|| {
            let hint = format!(
                "set {WEBHOOK_SECRET_VARIABLE} to the secret that is configured on the forge"
            );
            HintedError::new("forge.webhook needs a secret", hint)
        })?;
        let socket = std::net::TcpListener::bind(address)
            .with_context(|| format!("cannot listen for webhooks on {address}"))?;
        socket.set_nonblocking(true)?;
        let address = socket.local_addr()?;
        let shutdown = CancellationToken::new();
        let server = axum::serve(
            tokio::net::TcpListener::from_std(socket)?,
            build_router(&secret, on_webhook),
        );
        tokio::spawn(
            server.with_graceful_shutdown(shutdown.clone().cancelled_owned()).into_future(),
        );
        Ok(Self { address, _shutdown_guard: shutdown.drop_guard() })
    }
}

fn build_router(secret: &str, on_webhook: impl Fn() + Send + Sync + 'static) -> Router {
    let key = Hmac::<Sha256>::new_from_slice(secret.trim().as_bytes())
        .expect("HMAC accepts a key of any length");
    let on_webhook = Arc::new(on_webhook);
    let receive = move |headers: HeaderMap, body: Body| async move {
        match tokio::time::timeout(REQUEST_TIMEOUT, verify_signature(key, &headers, body)).await {
            Ok(Some(())) => {
                on_webhook();
                StatusCode::NO_CONTENT
            }
            _ => StatusCode::UNAUTHORIZED,
        }
    };
    Router::new().route(WEBHOOK_PATH, post(receive))
}

/// Verifies the HMAC signature of `body`. The body is hashed as a stream, so an unauthenticated
/// request is never buffered.
async fn verify_signature(
    mut mac: Hmac<Sha256>,
    headers: &HeaderMap,
    mut body: Body,
) -> Option<()> {
    // Gitea and Forgejo send GitHub's header too.
    let signature = headers.get("x-hub-signature-256")?.to_str().ok()?.strip_prefix("sha256=")?;
    let signature = hex::decode(signature).ok()?;
    let mut remaining_bytes = MAX_PAYLOAD_BYTES;
    while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
        let bytes = frame.ok()?.into_data().unwrap_or_default();
        remaining_bytes = remaining_bytes.checked_sub(bytes.len())?;
        mac.update(&bytes);
    }
    mac.verify_slice(&signature).ok()
}
