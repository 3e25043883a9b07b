//! Tests for the limits on rounds, runs and cost, and for resource use while idle.

use serde_json::json;

use crate::support::{DaemonProcess, TestRepo, assert_contains, wait_until};

#[test]
fn starts_no_agent_during_1000_idle_ticks() {
    let repo = TestRepo::new();
    repo.push_config("[watch]\npoll = '1ms'");
    repo.push_topic("t");
    let mut command = repo.build_orch_command(&["watch"]);
    let daemon = DaemonProcess::start_with_command(
        &repo,
        command.env("ORCH_LOG", "orch::engine::daemon=trace"),
    );
    daemon.wait_for_output("the topic is done");
    let initial_tick_count = daemon.read_output().matches("tick").count();
    let journal_refs = repo.run_clone_git(&["for-each-ref", "refs/orch/topics"]);
    wait_until("1,000 ticks", || {
        for _ in 0..20 {
            orch::internals::WakeupPipe::send_wakeup(&repo.find_state_dir());
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
        daemon.read_output().matches("tick").count() > initial_tick_count + 1000
    });
    assert_eq!(repo.list_runs(), ["planner t", "todo t work", "judge t"]);
    assert_eq!(repo.run_clone_git(&["for-each-ref", "refs/orch/topics"]), journal_refs);
}

#[test]
fn fails_topic_after_repeated_agent_crashes() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script("todo", "kill -SEGV $$");
    repo.assert_nothing_lands("failed", "todo `work` failed 3 times");
    repo.assert_nothing_lands("failed", "todo `work` failed 3 times");
    assert_eq!(repo.count_runs("todo"), 3);
}

#[test]
fn counts_runs_before_start_and_across_restarts() {
    let repo = TestRepo::new();
    repo.push_config("[budget]\ntopic_runs = 3");
    repo.push_topic("t");
    repo.set_role_script("todo", "signal try-$TRY; sleep 600");
    for attempt in ["try-1", "try-2"] {
        let daemon = DaemonProcess::start(&repo);
        repo.wait_for_signal(attempt);
        daemon.kill();
    }
    repo.assert_nothing_lands("failed", "the limit of 3 agent runs is reached");
    assert_eq!(repo.list_runs().len(), 3);
}

#[test]
fn rejects_misspelled_or_unbounded_limits() {
    let limits = [
        ("[budget]\ntopic_run = 5", "did you mean `topic_runs`?"),
        ("[budget]\nday_usd = inf", "a finite, non-negative number"),
        ("[verify]\nrounds = 0", "nonzero"),
        ("[agent]\ntimeout = 30", "specify a unit"),
    ];
    for (toml, reason) in limits {
        let repo = TestRepo::new();
        repo.push_config(toml);
        repo.push_topic("t");
        repo.assert_nothing_lands("blocked", reason);
        assert!(repo.list_runs().is_empty());
    }
}

#[test]
fn lands_topic_that_passes_in_final_round() {
    let repo = TestRepo::new();
    repo.write_file(
        "tests/three.sh",
        "[ ! -e count ] || [ $(wc -l <count) = 3 ] || { echo 'not yet'; exit 1; }\n",
    );
    repo.push_topic("t");
    repo.set_role_script("todo", "echo one more >>count");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.read_events("t", "rejected").len(), 2);
}

#[test]
fn retry_resets_exhausted_topic_budget_and_preserves_work() {
    let repo = TestRepo::new();
    repo.push_config("[budget]\ntopic_usd = 1.5");
    repo.push_topic_with_front_matter(
        "t",
        "todos: [{id: a, task: x}, {id: b, task: y}, {id: c, task: z}]",
    );
    repo.set_role_script("todo", r#"touch $ORCH_TODO.txt; echo '{"cost_usd":1}'"#);
    repo.assert_nothing_lands("failed", "$2.00 of $1.50");
    repo.run_orch(&["retry", "t"]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.list_runs(), ["todo t a", "todo t b", "todo t c", "judge t"]);
    assert_eq!(repo.query_status("t")["cost_usd"], json!(3.0));
}

#[test]
fn blocks_all_topics_until_daily_budget_is_raised() {
    let repo = TestRepo::new();
    repo.push_config("[budget]\nday_usd = 2");
    repo.push_topic("first");
    repo.set_role_script("judge", r#"echo '{"verdict":"pass","cost_usd":2}'"#);
    repo.run_watch_once().assert_exit_code(0);
    repo.push_topic("t");
    repo.assert_nothing_lands("blocked", "the daily budget of $2.00 is exhausted");
    assert_eq!(repo.list_runs().len(), 3);
    repo.push_config("[budget]\nday_usd = 5");
    repo.run_watch_once().assert_exit_code(0);
}

#[test]
fn ignores_negative_reported_cost() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script("todo", r#"touch t.txt; echo '{"cost_usd":-100}'"#);
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.query_status("t")["cost_usd"], json!(0.0));
}

#[test]
fn resumes_rate_limited_run_without_consuming_attempt() {
    let repo = TestRepo::new();
    repo.push_config("[budget]\ntopic_runs = 3");
    repo.push_topic("t");
    repo.set_role_script("todo", "[ $TRY -gt 4 ] || exit 75; touch t.txt");
    let daemon = DaemonProcess::start(&repo);
    repo.wait_for_state("t", "done");
    assert_contains(daemon.read_output(), "blocked: the agent is rate limited");
    assert_eq!(repo.count_runs("synthesizer"), 0);
}
