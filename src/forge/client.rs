//! The HTTP client for forge APIs. Requests are serialized, conditional where possible, and
//! suspended during a rate limit.

use std::any::Any;
use std::collections::HashMap;
use std::io::{BufRead as _, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use axum::body::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, AUTHORIZATION, ETAG, HeaderMap, HeaderValue, IF_NONE_MATCH, LINK};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::Instant;
use url::Url;

use super::http;
use super::location::ForgeLocation;
use super::token::ForgeToken;
use crate::util::fs::{load_json, save_json};
use crate::util::state_dir::StateDir;
use crate::util::text::to_single_line;

const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 200;
const MAX_CACHED_PAGES: usize = 2000;
const MIN_WRITE_INTERVAL: Duration = Duration::from_secs(1);
/// Initial backoff after a rate limit response without a reset time. It doubles on each repeat.
const INITIAL_BACKOFF: Duration = Duration::from_mins(1);
const MAX_RATE_LIMIT_WAIT: Duration = Duration::from_hours(24);

/// Keyed by host, because all repositories of a process share the quota of one account.
static HOST_LIMITERS: LazyLock<Mutex<HashMap<String, Arc<tokio::sync::Mutex<HostLimiter>>>>> =
    LazyLock::new(Mutex::default);

pub struct ForgeClient {
    http: reqwest::Client,
    host: String,
    token: Option<ForgeToken>,
    limiter: Arc<tokio::sync::Mutex<HostLimiter>>,
    /// Stores the end time of a rate limit, so that it persists across restarts.
    rate_limit_file: PathBuf,
    response_cache: Mutex<HashMap<Url, CachedResponse>>,
}

#[derive(Default)]
struct HostLimiter {
    paused_until: Option<Timestamp>,
    /// The number of consecutive rate limit responses without a reset time.
    backoff_count: u32,
    next_write_at: Option<Instant>,
}

/// A response cached in parsed form, because the raw body is many times larger than the fields that
/// orch uses.
#[derive(Clone)]
struct CachedResponse {
    etag: HeaderValue,
    value: Arc<dyn Any + Send + Sync>,
    next: Option<Url>,
}

/// An error response from the forge, with its message and status code.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct ApiError(String, StatusCode);

/// Maps an API error with one of the status `codes` to `Ok(None)`.
pub fn ignore_statuses<T>(codes: &[u16], result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|ApiError(_, code)| codes.contains(&code.as_u16())) =>
        {
            Ok(None)
        }
        result => result.map(Some),
    }
}

impl ForgeClient {
    pub fn new(
        location: &ForgeLocation,
        token: Option<ForgeToken>,
        checkout: &Path,
    ) -> Result<Self> {
        let host = location.host().to_owned();
        let mut limiters = HOST_LIMITERS.lock();
        Ok(Self {
            http: http::build_client(&location.web_url)?,
            limiter: Arc::clone(limiters.entry(host.clone()).or_default()),
            rate_limit_file: StateDir::from_checkout_root(checkout).get_rate_limit_path(&host),
            response_cache: Mutex::default(),
            host,
            token,
        })
    }

    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }

    pub async fn get<T: ApiResponse>(&self, url: Url) -> Result<T> {
        Ok(self.fetch_page(url, |_| false).await?.0)
    }

    /// Fetches all pages of an endpoint that wraps its list in an object with a count.
    pub async fn fetch_pages<T: ApiResponse>(&self, url: Url) -> Result<Vec<T>> {
        self.follow_pagination(url, |_| false).await
    }

    /// Fetches every page, or fails; never returns a partial result.
    async fn follow_pagination<T: ApiResponse>(
        &self,
        mut url: Url,
        is_full: fn(&T) -> bool,
    ) -> Result<Vec<T>> {
        // GitHub reads `per_page` and Gitea reads `limit`; each caps the value.
        url.query_pairs_mut()
            .extend_pairs(["per_page", "limit"].map(|key| (key, PAGE_SIZE.to_string())));
        let mut pages = Vec::new();
        while pages.len() < MAX_PAGES {
            let (page, next) = self.fetch_page(url, is_full).await?;
            pages.push(page);
            let Some(next) = next else { return Ok(pages) };
            url = next;
        }
        bail!(
            "the paginated response from {} for {} exceeds the limit of {MAX_PAGES} pages",
            self.host,
            url.path()
        )
    }

    pub async fn fetch_list<T: ApiResponse>(&self, url: Url) -> Result<Vec<T>> {
        let is_full = |page: &Option<Vec<T>>| page.iter().flatten().count() >= PAGE_SIZE;
        Ok(self.follow_pagination(url, is_full).await?.into_iter().flatten().flatten().collect())
    }

    pub async fn send_json<T: ApiResponse>(
        &self,
        method: Method,
        url: Url,
        body: &Value,
    ) -> Result<T> {
        self.parse_response(self.send_request(self.http.request(method, url).json(body)).await?)
            .await
    }

    async fn fetch_page<T: ApiResponse>(
        &self,
        url: Url,
        is_full: fn(&T) -> bool,
    ) -> Result<(T, Option<Url>)> {
        let cache = || self.response_cache.lock();
        let cached = cache().get(&url).cloned();
        let cached = cached
            .and_then(|entry| Some((entry.value.downcast::<T>().ok()?, entry.etag, entry.next)));
        let mut request = self.http.get(url.clone());
        if let Some((_, etag, _)) = &cached {
            request = request.header(IF_NONE_MATCH, etag);
        }
        let response = self.send_request(request).await?;
        let next = parse_next_page_url(&url, response.headers());
        if let Some((value, _, next)) =
            cached.filter(|_| response.status() == StatusCode::NOT_MODIFIED)
        {
            return Ok((T::clone(&value), next));
        }
        let etag = response.headers().get(ETAG).cloned();
        let value: T = self.parse_response(response).await?;
        // Do not cache a full last page: its ETag does not change when a page is appended.
        if let Some(etag) = etag.filter(|_| next.is_some() || !is_full(&value)) {
            let mut cache = cache();
            if cache.len() >= MAX_CACHED_PAGES {
                cache.clear();
            }
            let cache_entry =
                CachedResponse { etag, value: Arc::new(value.clone()), next: next.clone() };
            cache.insert(url, cache_entry);
        }
        Ok((value, next))
    }

    async fn send_request(&self, mut request: RequestBuilder) -> Result<Response> {
        if let Some(token) = self.token.as_ref().and_then(ForgeToken::to_header_value) {
            request = request.header(AUTHORIZATION, token);
        }
        let request = request.header(ACCEPT, "application/json").build()?;
        let method = request.method().clone();
        let path = request.url().path().to_owned();
        let mut limiter = self.limiter.lock().await;
        limiter.paused_until = limiter.paused_until.max(load_json(&self.rate_limit_file));
        self.ensure_not_rate_limited(&limiter)?;
        if let Some(next_write_at) = limiter.next_write_at.filter(|_| method != Method::GET) {
            tokio::time::sleep_until(next_write_at).await;
        }

        let response = self.http.execute(request).await;
        let response = response.map_err(reqwest::Error::without_url);
        let response = response.with_context(|| format!("cannot reach {}", self.host))?;
        let status = response.status();
        let reset_time = parse_rate_limit_reset(response.headers());
        tracing::debug!(%method, path, %status, "forge");
        // Throttle writes only if the server reports a quota.
        if method != Method::GET && response.headers().contains_key("x-ratelimit-remaining") {
            limiter.next_write_at = Some(Instant::now() + MIN_WRITE_INTERVAL);
        }
        if let Some(end) = reset_time {
            self.pause_requests(&mut limiter, end);
        }
        if status.is_success() || status == StatusCode::NOT_MODIFIED {
            limiter.backoff_count = 0;
            return Ok(response);
        }

        let body: Value = response.json().await.unwrap_or_default();
        let detail = body["errors"][0]["message"].as_str().unwrap_or_default();
        let mut message = format!("{} {detail}", body["message"].as_str().unwrap_or_default());
        let is_rate_limited = status == StatusCode::TOO_MANY_REQUESTS
            || (status == StatusCode::FORBIDDEN && message.to_lowercase().contains("rate limit"));
        if is_rate_limited && reset_time.is_none_or(|end| end <= Timestamp::now()) {
            let end = Timestamp::now() + INITIAL_BACKOFF * (1 << limiter.backoff_count.min(6));
            limiter.backoff_count += 1;
            self.pause_requests(&mut limiter, end);
        }
        self.ensure_not_rate_limited(&limiter)?;
        self.token.iter().for_each(|token| message = token.redact(&message));
        let hint = match status.as_u16() {
            401 => "; the token is invalid or has expired",
            403 | 404 => "; check that the token has permission for this method and path",
            _ => "",
        };
        let status_line = to_single_line(&format!("{} {message}", status.as_u16()), 200);
        let text = format!("{} responded to {method} {path} with {status_line}{hint}", self.host);
        Err(ApiError(text, status).into())
    }

    fn pause_requests(&self, limiter: &mut HostLimiter, end: Timestamp) {
        limiter.paused_until = Some(end);
        save_json(&self.rate_limit_file, &end).ok();
    }

    fn ensure_not_rate_limited(&self, limiter: &HostLimiter) -> Result<()> {
        match limiter.paused_until.filter(|end| *end > Timestamp::now()) {
            Some(end) => {
                let end = end.strftime("%H:%M:%S UTC");
                Err(anyhow!("{} has rate limited orch; requests are paused until {end}", self.host))
            }
            None => Ok(()),
        }
    }

    /// Deserializes `response` as a stream. A page can be several megabytes, which the allocator
    /// would retain if it were buffered.
    async fn parse_response<T: ApiResponse>(&self, mut response: Response) -> Result<T> {
        let (sender, chunks) = mpsc::channel(1);
        let body = BufReader::new(BodyReader { chunks, current: Cursor::default() });
        let parse_task = tokio::task::spawn_blocking(|| serde_json::from_reader(body));
        let path = response.url().path().to_owned();
        let error_context = || format!("cannot read the response from {} for {path}", self.host);
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(reqwest::Error::without_url)
            .with_context(error_context)?
            && sender.send(chunk).await.is_ok()
        {}
        drop(sender);
        parse_task.await?.with_context(error_context)
    }
}

struct BodyReader {
    chunks: mpsc::Receiver<Bytes>,
    current: Cursor<Bytes>,
}

impl Read for BodyReader {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        while self.current.fill_buf()?.is_empty()
            && let Some(next) = self.chunks.blocking_recv()
        {
            self.current = Cursor::new(next);
        }
        self.current.read(buffer)
    }
}

pub trait ApiResponse: DeserializeOwned + Clone + Send + Sync + 'static {}

impl<T: DeserializeOwned + Clone + Send + Sync + 'static> ApiResponse for T {}

/// Returns the URL of the next page. Only the query of the `Link` header is used, so the token is
/// never sent to a URL from a response.
fn parse_next_page_url(url: &Url, headers: &HeaderMap) -> Option<Url> {
    let links = headers.get_all(LINK).iter().filter_map(|value| value.to_str().ok());
    let mut links =
        links.flat_map(|value| value.split('<')).filter_map(|link| link.split_once('>'));
    let (link, _) = links.find(|(_, relation)| relation.contains("rel=\"next\""))?;
    let mut next = url.clone();
    next.set_query(url.join(link).ok()?.query());
    Some(next)
}

fn parse_rate_limit_reset(headers: &HeaderMap) -> Option<Timestamp> {
    let get_header = |name: &str| headers.get(name)?.to_str().ok();
    let parse_date =
        |name| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(get_header(name)?).ok();
    let parse_number = |name| get_header(name)?.parse::<i64>().ok();
    // Compute the delay against the server's clock, which may differ from the local one.
    let server_now = parse_date("date").unwrap_or_else(Timestamp::now).as_second();
    let reset = parse_number("x-ratelimit-reset")
        .filter(|_| parse_number("x-ratelimit-remaining") == Some(0));
    let end = parse_date("retry-after").map(|end| end.as_second()).or(reset);
    let seconds = parse_number("retry-after").or(end.map(|end| end.saturating_sub(server_now)))?;
    Some(Timestamp::now() + Duration::from_secs(seconds.try_into().ok()?).min(MAX_RATE_LIMIT_WAIT))
}
