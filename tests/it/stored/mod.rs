//! Compatibility tests: data from earlier releases loads without loss, and data from later releases
//! is rejected.

mod newer_formats;
mod releases;

use orch::internals::{Event, Record, TopicState};
use serde_json::Value;

#[test]
fn replays_format_1_journal_without_losing_fields() {
    let mut state = TopicState::default();
    for line in include_str!("../../../fixtures/stored/journal-format-1.jsonl").lines() {
        let record: Record<Event> = serde_json::from_str(line).unwrap();
        let stored: Value = serde_json::from_str(line).unwrap();
        for (event, stored) in record.events.iter().zip(stored["events"].as_array().unwrap()) {
            let reserialized = serde_json::to_value(event).unwrap();
            stored
                .as_object()
                .unwrap()
                .iter()
                .for_each(|(key, value)| assert_eq!(&reserialized[key], value));
            state.apply(event);
        }
    }
    assert_eq!((state.finished, state.landed.len()), (true, 2));
}
