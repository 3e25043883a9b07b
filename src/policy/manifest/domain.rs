//! Domain patterns of `WebFetch(domain:…)` rules.

use url::{Host, Url};

use crate::shell::wildcard;

/// Converts `host` to the form that URL parsing produces: lowercase, punycode, no trailing dot.
pub fn normalize_host(host: &str) -> String {
    let host = host.trim().trim_end_matches('.');
    Host::parse(host).map_or_else(|_| host.to_lowercase(), |parsed| parsed.to_string())
}

/// Returns `None` unless `url` is valid and its host is a domain name or an IPv4 address.
pub fn parse_host(url: &str) -> Option<String> {
    let host = normalize_host(Url::parse(url).ok()?.host_str()?);
    let is_valid = host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    (is_valid && !host.is_empty()).then_some(host)
}

/// Returns whether `host` matches `pattern`. A leading `*.` matches one or more labels; any other
/// `*` matches within one label.
pub fn matches_host(pattern: &str, host: &str) -> bool {
    let (has_subdomain, domain) =
        pattern.strip_prefix("*.").map_or((false, pattern), |suffix| (true, suffix));
    let mut labels = host.rsplit('.');
    let matches_next_label = |label_pattern| {
        labels.next().is_some_and(|label| wildcard::matches_pattern(label_pattern, label))
    };
    pattern == "*"
        || (domain.rsplit('.').all(matches_next_label) && labels.next().is_some() == has_subdomain)
}
