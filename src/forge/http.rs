//! Builds the HTTP client for all forge requests.

use std::time::Duration;

use anyhow::{Context as _, Result};
use reqwest::redirect;
use url::Url;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Builds a client that follows only same-origin redirects.
pub fn build_client(url: &Url) -> Result<reqwest::Client> {
    let policy = redirect::Policy::custom(|attempt| {
        let is_same_origin = attempt.url().origin() == attempt.previous()[0].origin();
        if is_same_origin && attempt.previous().len() < 5 {
            attempt.follow()
        } else {
            attempt.stop()
        }
    });
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("orch/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(10))
        .timeout(REQUEST_TIMEOUT)
        .redirect(policy);
    if url.scheme() == "http" {
        builder = builder.tls_certs_only([]);
    }
    builder
        .build()
        .context("cannot initialize the HTTPS client; install the system's CA certificates")
}
