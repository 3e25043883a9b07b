//! Converts a report to SARIF 2.1.0, for code scanning and editors.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::engine::rule_check::RuleCheckVerdict;
use crate::engine::steps::verify::PullRequestReport;
use crate::policy::{CONFIG_PATH, Violation};
use crate::util::text::markdown;

pub fn build_sarif_log(report: &PullRequestReport) -> Value {
    let build_file_result = |level, violation: &Violation| {
        build_result(&violation.rule, level, &violation.message, &violation.path, violation.line)
    };
    // Code scanning drops results without a location, so check failures and gaps use `CONFIG_PATH`.
    let failed_checks =
        report.checks.iter().filter(|check| check.verdict == RuleCheckVerdict::Fail).map(|check| {
            let message = format!("check {} {}", check.name, check.reason);
            build_result(&format!("check/{}", check.name), "error", &message, CONFIG_PATH, None)
        });
    let gaps = report
        .gaps
        .iter()
        .flatten()
        .map(|gap| build_result("judge", "error", gap, CONFIG_PATH, None));
    let results: Vec<Value> =
        (report.for_review.iter().map(|violation| build_file_result("note", violation)))
            .chain(report.iter_violations().map(|violation| build_file_result("error", violation)))
            .chain(failed_checks)
            .chain(gaps)
            .collect();
    let rules: BTreeSet<_> =
        results.iter().filter_map(|result| result["ruleId"].as_str()).collect();

    let errored_checks =
        report.checks.iter().filter(|check| check.verdict == RuleCheckVerdict::Error);
    let notifications =
        errored_checks.map(|check| format!("check {} {}", check.name, check.reason));
    let notifications: Vec<Value> = (notifications.chain(report.format_errors()))
        .map(|text| json!({"level": "error", "message": build_message(&text)}))
        .collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "orch",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": Value::from_iter(rules.iter().map(|id| json!({"id": id}))),
            }},
            "invocations": [{
                "executionSuccessful": notifications.is_empty(),
                "toolExecutionNotifications": notifications,
            }],
            "results": results,
        }],
    })
}

fn build_result(rule: &str, level: &str, text: &str, path: &str, line: Option<usize>) -> Value {
    let encode =
        |name: &str| String::from_iter(url::form_urlencoded::byte_serialize(name.as_bytes()));
    let uri = path.split('/').map(encode).collect::<Vec<_>>().join("/").replace('+', "%20");
    let location =
        json!({"artifactLocation": {"uri": uri}, "region": {"startLine": line.unwrap_or(1)}});
    json!({"ruleId": rule, "level": level, "message": build_message(text), "locations": [{"physicalLocation": location}]})
}

/// Builds a SARIF message. Escapes brackets and braces, which denote links and placeholders even in
/// plain text.
fn build_message(text: &str) -> Value {
    let escape_braces = |text: String| text.replace('{', "{{").replace('}', "}}");
    let escaped_text = text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    json!({"text": escape_braces(escaped_text), "markdown": escape_braces(markdown::escape_text(text))})
}
