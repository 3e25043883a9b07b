//! Tests for the `[notify]` config table.

use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::support::{CommandOutput, TestRepo, assert_contains};

#[test]
fn runs_command_once_per_wait_failure_and_landing() {
    let repo = TestRepo::new();
    let command = format!(
        r#"echo "$ORCH_TOPIC $ORCH_STATE $ORCH_NEXT" >>{:?}"#,
        repo.resolve_note_path("told")
    );
    repo.push_config(&format!("[notify]\ncommand = '{command}'\n[planning]\napprove = true"));
    repo.push_topic("t");
    repo.push_topic_with_front_matter("broken", "priority: $(touch pwned)");
    repo.run_watch_once().assert_exit_code(1);
    repo.run_watch_once().assert_exit_code(1);
    // The new plan requires approval again, which sends a second notification.
    repo.run_orch(&["retry", "t"]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(1);
    repo.run_orch(&["approve", "t"]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(1);
    repo.run_watch_once().assert_exit_code(1);

    let mut notifications: Vec<String> =
        repo.read_note("told").lines().map(|line| line.trim().to_owned()).collect();
    notifications.sort();
    let failure_notification = "broken failed edit .orch/topics/broken.md, then commit and push";
    assert_eq!(
        notifications,
        [failure_notification, "t done", "t waiting orch approve t", "t waiting orch approve t"]
    );
}

#[test]
fn retries_slack_webhook_without_leaking_url() {
    let server = Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap());
    let url = format!("http://{}/hunter2", server.server_addr());
    let bodies = Arc::new(Mutex::new(Vec::<Value>::new()));
    let listener = Arc::clone(&server);
    let received_bodies = Arc::clone(&bodies);
    std::thread::spawn(move || {
        for (mut request, status) in listener.incoming_requests().zip([500, 200, 200]) {
            received_bodies
                .lock()
                .unwrap()
                .push(serde_json::from_reader(request.as_reader()).unwrap());
            request.respond(tiny_http::Response::empty(status)).unwrap();
        }
    });
    let repo = TestRepo::new();
    repo.push_config("[watch]\npoll = '1h'\n[notify]\nwebhook = '$HOOK'");
    repo.set_role_script("todo", "env >t.txt");
    repo.write_file(".orch/topics/t.md", "# Tell <!channel> & co");
    repo.commit_and_push();
    let run_once = || {
        CommandOutput::from_command(repo.build_orch_command(&["watch", "--once"]).env("HOOK", &url))
            .assert_exit_code(0)
    };
    let first_output = run_once()
        .assert_stderr_contains("cannot post to notify.webhook: the webhook returned HTTP 500");
    assert!(
        !first_output.to_combined_text().contains("hunter2")
            && !repo.read_trunk_file("t.txt").unwrap().contains("hunter2")
    );
    run_once();
    run_once();
    server.unblock();

    let bodies = bodies.lock().unwrap();
    assert_eq!(bodies.len(), 2);
    assert_contains(
        bodies[1]["text"].as_str().unwrap(),
        "repo: \"Tell &lt;!channel&gt; &amp; co\" has landed",
    );
}
