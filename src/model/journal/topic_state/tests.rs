//! Unit tests of the fold. Events are written in their stored JSON form.

use serde_json::{Value, json};

use super::{SuspendReason, TodoState, TopicState};
use crate::model::journal::Event;
use crate::model::topic::plan;
use crate::policy::config::role::Role;

fn apply_events<const COUNT: usize>(topic_state: &mut TopicState, events: [Value; COUNT]) {
    for event in events {
        topic_state.apply(&serde_json::from_value(event).unwrap());
    }
}

/// Returns an opened topic with two milestones, each with the todos `a` and `b`.
fn create_planned_topic() -> TopicState {
    let drafts = ["One", "Two"].map(|title| {
        let todos = json!([{"id": "a", "task": "x"}, {"id": "b", "task": "y"}]);
        serde_json::from_value(json!({"title": title, "todos": todos})).unwrap()
    });
    let mut topic_state = TopicState::default();
    apply_events(&mut topic_state, [build_opened_event("original")]);
    topic_state.apply(&Event::Planned { milestones: plan::validate_plan(&drafts).unwrap() });
    topic_state
}

fn build_event(name: &str) -> Value {
    json!({"event": name})
}

fn build_opened_event(intent_digest: &str) -> Value {
    let blob = "1".repeat(40);
    json!({"event": "opened", "topic": "t", "title": "T", "blob": blob, "wish": intent_digest})
}

fn build_run_started_event(role: &str, todo: Option<&str>, log: &str) -> Value {
    json!({"event": "run_started", "role": role, "todo": todo, "log": log})
}

fn build_run_ended_event(role: &str, log: Option<&str>) -> Value {
    json!({"event": "run_ended", "role": role, "cost_usd": 0.5, "counts": true, "log": log})
}

fn build_todo_done_event(todo: &str) -> Value {
    json!({"event": "todo_ended", "todo": todo, "outcome": {"done": {}}})
}

fn build_todo_failed_event(todo: &str) -> Value {
    let outcome = json!({"failed": {"reason": "exited with code 1", "output": ""}});
    json!({"event": "todo_ended", "todo": todo, "outcome": outcome})
}

fn build_rejected_event() -> Value {
    json!({"event": "rejected", "problem": "check failed"})
}

fn build_landed_event(title: &str) -> Value {
    json!({"event": "landed", "landed": {"title": title, "commit": "2".repeat(40)}})
}

fn list_todo_states(topic_state: &TopicState) -> Vec<TodoState> {
    topic_state.iter_todos().map(|(_, record)| record.state).collect()
}

#[test]
fn keeps_concurrent_runs_active_until_last_run_ends() {
    // Old journals have no `log` in `run_ended`.
    for logs in [[Some("1.log"), Some("2.log")], [None, None]] {
        let mut topic_state = TopicState::default();
        apply_events(
            &mut topic_state,
            [
                build_run_started_event("researcher", None, "1.log"),
                build_run_started_event("researcher", None, "2.log"),
                build_run_ended_event("researcher", logs[0]),
            ],
        );
        assert!(topic_state.active_runs.contains_role(Role::Researcher));

        apply_events(&mut topic_state, [build_run_ended_event("researcher", logs[1])]);
        assert!(topic_state.active_runs.is_empty());
        assert_eq!(topic_state.budget_usage.run_count, 2);
        assert_eq!(topic_state.budget_usage.usd, 1.0);
    }
}

#[test]
fn removes_killed_run_on_later_events() {
    let mut topic_state = create_planned_topic();
    apply_events(
        &mut topic_state,
        [
            build_run_started_event("planner", None, "killed.log"),
            build_run_started_event("planner", None, "restarted.log"),
            build_run_ended_event("planner", Some("restarted.log")),
        ],
    );
    assert!(topic_state.active_runs.is_empty());

    apply_events(
        &mut topic_state,
        [build_run_started_event("todo", Some("a"), "a.log"), build_todo_done_event("b")],
    );
    assert!(!topic_state.active_runs.is_empty());
    apply_events(&mut topic_state, [build_todo_failed_event("a")]);
    assert!(topic_state.active_runs.is_empty());

    apply_events(
        &mut topic_state,
        [
            build_run_started_event("specialist", None, "critic.log"),
            json!({"event": "verification_started", "round": 1}),
        ],
    );
    assert!(topic_state.active_runs.is_empty());
}

#[test]
fn excludes_provider_rejected_run_from_budget() {
    let mut topic_state = TopicState::default();
    apply_events(
        &mut topic_state,
        [
            build_run_started_event("planner", None, "1.log"),
            json!({"event": "run_ended", "role": "planner", "counts": false}),
        ],
    );
    assert_eq!(topic_state.budget_usage.run_count, 0);
}

#[test]
fn resets_milestone_state_on_landing_and_finishes_topic() {
    let mut topic_state = create_planned_topic();
    apply_events(
        &mut topic_state,
        [build_todo_done_event("a"), build_rejected_event(), build_landed_event("One")],
    );
    assert_eq!(topic_state.current_milestone().unwrap().title, "Two");
    assert_eq!(list_todo_states(&topic_state), [TodoState::Pending; 2]);
    assert_eq!(topic_state.current.rejection_count, 0);
    assert!(!topic_state.finished);

    apply_events(&mut topic_state, [build_event("cancelled"), build_landed_event("Two")]);
    assert!(topic_state.finished);
    assert_eq!(topic_state.suspend_reason, None);
}

#[test]
fn resets_limits_but_keeps_completed_todos_on_retry() {
    let mut topic_state = create_planned_topic();
    apply_events(
        &mut topic_state,
        [
            build_run_started_event("todo", Some("a"), "a.log"),
            build_todo_done_event("a"),
            build_todo_failed_event("b"),
            build_rejected_event(),
            json!({"event": "failed", "reason": "out of rounds"}),
        ],
    );
    assert!(topic_state.is_failed_or_cancelled());

    apply_events(&mut topic_state, [build_event("retried")]);
    assert_eq!(topic_state.suspend_reason, None);
    assert_eq!(list_todo_states(&topic_state), [TodoState::Done, TodoState::Pending]);
    assert_eq!(topic_state.current.rejection_count, 0);
    assert_eq!(topic_state.budget_usage.run_count, 0);
}

#[test]
fn clears_block_but_not_cancellation_on_progress() {
    let blocked = json!({"event": "blocked", "reason": "rate limit"});
    let todo_started = json!({"event": "todo_started", "todo": "a"});
    let mut topic_state = create_planned_topic();
    apply_events(&mut topic_state, [blocked.clone()]);
    assert!(matches!(topic_state.suspend_reason, Some(SuspendReason::Blocked { .. })));
    apply_events(&mut topic_state, [todo_started.clone()]);
    assert_eq!(topic_state.suspend_reason, None);

    apply_events(&mut topic_state, [build_event("cancelled"), blocked, todo_started]);
    assert_eq!(topic_state.suspend_reason, Some(SuspendReason::Cancelled));
}

#[test]
fn discards_plan_only_if_intent_digest_changes() {
    let mut topic_state = create_planned_topic();
    apply_events(&mut topic_state, [build_todo_done_event("a"), build_opened_event("original")]);
    assert_eq!(list_todo_states(&topic_state), [TodoState::Done, TodoState::Pending]);

    apply_events(&mut topic_state, [build_opened_event("edited")]);
    assert!(topic_state.needs_plan());
}

#[test]
fn resolves_approval_request_only_with_matching_digest() {
    let approval = json!({"digest": "current", "subject": "plan", "reason": "approve the plan"});
    let mut topic_state = create_planned_topic();
    apply_events(
        &mut topic_state,
        [
            json!({"event": "approval_needed", "approval": approval}),
            json!({"event": "approved", "digest": "outdated"}),
        ],
    );
    assert!(topic_state.pending_approval.is_some());

    apply_events(&mut topic_state, [json!({"event": "approved", "digest": "current"})]);
    assert_eq!(topic_state.pending_approval, None);
}

#[test]
fn derives_unfinished_todo_state_from_synthesis_verdict() {
    for (verdict, expected_state, expects_replan) in [
        ("continue", TodoState::Pending, false),
        ("done", TodoState::Skipped, false),
        ("replan", TodoState::Failed, true),
    ] {
        let mut topic_state = create_planned_topic();
        apply_events(
            &mut topic_state,
            [
                build_todo_done_event("a"),
                build_todo_failed_event("b"),
                json!({"event": "synthesized", "verdict": verdict, "reason": ""}),
            ],
        );
        assert_eq!(list_todo_states(&topic_state), [TodoState::Done, expected_state], "{verdict}");
        assert_eq!(topic_state.needs_plan(), expects_replan, "{verdict}");
    }
}

#[test]
fn keeps_plan_only_if_trunk_milestone_matches_next() {
    for (title, expected_next) in [("One", Some("Two")), ("Unrelated", None)] {
        let landed = json!([{"title": title, "commit": "2".repeat(40)}]);
        let mut topic_state = create_planned_topic();
        apply_events(&mut topic_state, [json!({"event": "found_on_trunk", "landed": landed})]);
        assert_eq!(
            topic_state.current_milestone().map(|milestone| &*milestone.title),
            expected_next
        );
    }
}
