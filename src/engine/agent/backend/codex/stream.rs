//! Parses the events of `codex exec --json`.

use serde_json::Value;

use crate::engine::agent::backend::provider_error::ProviderErrorKind;
use crate::engine::agent::backend::stream_monitor::{ProviderError, StreamEvent};
use crate::model::journal::TokenUsage;

pub fn parse_event(event: &Value) -> Option<StreamEvent> {
    let get_text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let parse_error = |error: &Value| {
        let message = get_text(&error["message"]);
        ProviderError { kind: ProviderErrorKind::from_message(&message), message }
    };
    let item = &event["item"];
    Some(match (event["type"].as_str()?, item["type"].as_str()) {
        // A call that the hook denies produces no item, so a started item was approved.
        ("item.started", Some("command_execution" | "file_change")) => {
            StreamEvent::CallStarted { approved: true }
        }
        ("item.completed", Some("command_execution" | "file_change")) => {
            StreamEvent::CallEnded { approved: false }
        }
        ("item.completed", Some("agent_message")) => StreamEvent::Message(get_text(&item["text"])),
        ("item.completed", Some("reasoning")) => StreamEvent::Active,
        ("error", _) => StreamEvent::Error(parse_error(event)),
        ("turn.completed", _) => StreamEvent::Completed(parse_token_usage(&event["usage"])),
        ("turn.failed", _) => StreamEvent::Failed(Some(parse_error(&event["error"]))),
        // Includes items of type `error`, which are informational.
        _ => return None,
    })
}

fn parse_token_usage(usage: &Value) -> Option<TokenUsage> {
    Some(TokenUsage {
        input: usage["input_tokens"].as_u64()?,
        cached: usage["cached_input_tokens"].as_u64().unwrap_or(0),
        output: usage["output_tokens"].as_u64()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_optional_token_usage_of_completed_turn() {
        let parse_turn_tokens = |usage| match parse_event(
            &serde_json::json!({"type": "turn.completed", "usage": usage}),
        ) {
            Some(StreamEvent::Completed(tokens)) => tokens,
            _ => panic!("expected StreamEvent::Completed for a turn.completed event"),
        };
        let usage =
            serde_json::json!({"input_tokens": 60, "cached_input_tokens": 40, "output_tokens": 3});
        assert_eq!(parse_turn_tokens(usage), Some(TokenUsage { input: 60, cached: 40, output: 3 }));
        assert_eq!(parse_turn_tokens(Value::Null), None);
    }
}
