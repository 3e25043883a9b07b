//! Access control. Agents and other websites can both reach loopback: the token blocks agents, and
//! the `Host` and `Origin` checks block websites.
//!
//! The token is passed in each URL instead of a cookie, because browsers send cookies to every port
//! of a host.

use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse as _, Response};
use serde::Deserialize;

use super::error::HttpError;
use super::pages::layout;
use super::state::AppState;
use crate::util::text::to_single_line;

const LOOPBACK_HOSTS: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

const SECURITY_HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // With `no-referrer`, browsers send `Origin: null` for the dashboard's own forms.
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub async fn require_same_origin(
    State(app): State<Arc<AppState>>,
    request: Request,
    next: Next,
) -> Response {
    app.activity.notify_one();
    let host = get_header_text(&request, header::HOST).unwrap_or_default();
    let is_same_origin = |origin: &str| {
        let rest = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
        rest.is_some_and(|rest| {
            rest.eq_ignore_ascii_case(host) || app.is_proxy_host(&parse_host_name(rest))
        })
    };
    let name = parse_host_name(host);
    let mut response = if !LOOPBACK_HOSTS.contains(&&*name) && !app.is_proxy_host(&name) {
        let message = format!(
            "The Host header {host:?} is not allowed. To use a proxy, add its host name to web.hosts.\n"
        );
        (StatusCode::FORBIDDEN, message).into_response()
    } else if let Some(origin) = get_header_text(&request, header::ORIGIN)
        && !is_same_origin(origin)
    {
        let message = format!(
            "Cross-origin requests are not allowed: the Origin header {:?} must match the Host header {host:?} or web.hosts.\n",
            to_single_line(origin, 200)
        );
        (StatusCode::FORBIDDEN, message).into_response()
    } else {
        next.run(request).await
    };
    let headers = SECURITY_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

#[derive(Deserialize)]
struct TokenQuery {
    token: String,
}

pub async fn require_token(
    State(app): State<Arc<AppState>>,
    request: Request,
    next: Next,
) -> Response {
    let token_query = Query::<TokenQuery>::try_from_uri(request.uri()).ok();
    let bearer = get_header_text(&request, header::AUTHORIZATION)
        .and_then(|text| text.strip_prefix("Bearer "));
    if !bearer
        .into_iter()
        .chain(token_query.as_ref().map(|candidate| &*candidate.token))
        .any(|candidate| app.token.matches_token(candidate))
    {
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        return (StatusCode::UNAUTHORIZED, challenge, layout::render_unauthorized_page())
            .into_response();
    }
    // Spawn the handler, so that a client disconnect cannot cancel an action midway.
    let task_result = tokio::spawn(next.run(request)).await;
    // Error pages contain links with the token, so they are rendered here, after authentication.
    let mut response = task_result
        .unwrap_or_else(|error| HttpError::from(anyhow::Error::new(error)).into_response());
    match response.extensions_mut().remove::<HttpError>() {
        Some(http_error) => {
            (http_error.status, layout::render_error_page(&app, &http_error)).into_response()
        }
        None => response,
    }
}

/// Returns the header `name`. A value that is not valid text yields `Some("")`, not `None`.
fn get_header_text(request: &Request, name: HeaderName) -> Option<&str> {
    Some(request.headers().get(name)?.to_str().unwrap_or_default())
}

/// Returns the lowercase host name in `host`, without the port, which a tunnel may have changed.
fn parse_host_name(host: &str) -> String {
    let authority = host.parse::<Authority>().ok().filter(|_| !host.contains('@'));
    authority.map_or_default(|authority| authority.host().to_lowercase())
}
