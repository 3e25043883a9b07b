//! Parses the events of `copilot --output-format json`.

use serde_json::Value;

use crate::engine::agent::backend::provider_error::ProviderErrorKind;
use crate::engine::agent::backend::stream_monitor::{ProviderError, StreamEvent};

pub fn parse_event(event: &Value) -> Option<StreamEvent> {
    let data = &event["data"];
    let get_text = |field: &str| data[field].as_str().unwrap_or_default().to_owned();
    Some(match event["type"].as_str()? {
        "assistant.turn_start" => StreamEvent::Active,
        // The start event precedes the hook call; a denied call completes with `success: false`.
        "tool.execution_start" => StreamEvent::CallStarted { approved: false },
        "tool.execution_complete" => StreamEvent::CallEnded { approved: data["success"] == true },
        "assistant.message" => StreamEvent::Message(get_text("content")),
        "session.error" => StreamEvent::Error(ProviderError {
            kind: classify_error(data),
            message: get_text("message"),
        }),
        "result" if event["exitCode"] == 0 => StreamEvent::Completed(None),
        "result" => StreamEvent::Failed(None),
        _ => return None,
    })
}

fn classify_error(error: &Value) -> Option<ProviderErrorKind> {
    let status = error["statusCode"].as_u64().and_then(|status| status.try_into().ok());
    match error["errorType"].as_str() {
        Some("authentication" | "authorization") => Some(ProviderErrorKind::Authentication),
        Some("rate_limit" | "quota") => Some(ProviderErrorKind::RateLimit),
        _ => status
            .and_then(ProviderErrorKind::from_http_status)
            .or_else(|| ProviderErrorKind::from_message(error["message"].as_str()?)),
    }
}
