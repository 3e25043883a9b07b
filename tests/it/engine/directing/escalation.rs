//! Tests for the escalation of agents that make no progress.

use super::{create_repo_with_todo, read_message_events};
use crate::support::assert_contains;

#[test]
fn does_not_reset_nudge_count_on_agent_activity() {
    // After each nudge the agent calls a tool, edits a file and reports a differently worded
    // blocker.
    let repo = create_repo_with_todo(
        r#"gate Read '{"file_path":"greeting.txt"}' >/dev/null; echo $TRY >>t.txt
        [ $TRY = 6 ] || echo "{\"blocked\":\"Which bucket, take $TRY?\"}""#,
    );
    repo.assert_nothing_lands("waiting", "todo work (\"Upload the report\") made no progress after 3 nudges. Question: Which bucket, take 4?");
    assert_eq!((repo.list_runs().len(), read_message_events(&repo, "nudged").len()), (4, 3));
    assert_contains(repo.read_prompt("work"), "This is nudge 3 of 3");

    // A restart does not reset the nudge count, but an answer does.
    repo.run_watch_once().assert_exit_code(1);
    assert_eq!(repo.list_runs().len(), 4);
    repo.run_orch(&["say", "t", "The archive."]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0);
    assert_contains(repo.read_prompt("work"), "This is nudge 1 of 3");
    assert_eq!((repo.count_runs("todo"), repo.count_runs("synthesizer")), (6, 0));
    assert_eq!(repo.read_trunk_file("t.txt").unwrap().lines().count(), 6);
}

#[test]
fn releases_worker_while_topic_is_waiting() {
    let repo = create_repo_with_todo(
        r#"touch $ORCH_TOPIC.txt; [ $ORCH_TOPIC = t ] && echo '{"blocked":"Stuck."}'; true"#,
    );
    repo.push_config("[watch]\ntopics = 1");
    repo.push_topic("u");
    repo.run_watch_once().assert_exit_code(1);
    assert_eq!(repo.list_landed_milestones(), ["u 1"]);
}
