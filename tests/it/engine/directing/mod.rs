//! Tests for messages, the manager, assignees, nudges and notifications.

mod escalation;
mod manager;
mod messages;
mod notifications;
mod team;

use serde_json::Value;

use crate::support::TestRepo;

/// Creates the topic `t` with one todo, `work`, that runs `script`.
fn create_repo_with_todo(script: &str) -> TestRepo {
    let repo = TestRepo::new();
    repo.set_role_script("todo", script);
    repo.push_topic_with_front_matter("t", "todos: [{id: work, task: Upload the report}]");
    repo
}

fn set_role_reply(repo: &TestRepo, role: &str, reply: Value) {
    repo.set_role_script(role, &format!("cat <<'END'\n{reply}\nEND"));
}

fn read_message_events(repo: &TestRepo, kind: &str) -> Vec<Value> {
    let mut events = repo.read_events("t", "mail");
    events.retain(|event| event["post"] == kind);
    events
}
