//! Tests for `orch metrics`, unknown costs and structured logs.

use serde_json::{Value, json};

use crate::support::{DaemonProcess, TestRepo, assert_contains};

const RULES: &str = r#"
[[forbid]]
id = "no-fixme"
paths = ["*.txt"]
pattern = "FIXME"
message = "Finish it."

[[forbid]]
id = "idle"
paths = ["*.c"]
pattern = "gets"
message = "Use fgets."
"#;

fn query_metrics(repo: &TestRepo, args: &[&str]) -> Value {
    repo.run_orch(&[&["metrics", "--json"], args].concat()).assert_exit_code(0).parse_json()
}

/// Lands two topics. `clean` passes on the first attempt. `messy` has a call denied, violates the
/// rule anyway, and is repaired. The judge reports no cost.
fn create_repo_with_two_landed_topics() -> TestRepo {
    let repo = TestRepo::new();
    repo.push_config("[agent.roles.todo]\nmodel = 'small'");
    repo.push_rules(RULES);
    repo.set_role_script(
        "todo",
        r#"
        if [ "$ORCH_TOPIC $TRY" = "messy 1" ]; then
            gate Write '{"file_path":"messy.txt","content":"FIXME"}' >/dev/null
            echo FIXME >messy.txt
        else
            echo done >"$ORCH_TOPIC.txt"
        fi
        echo '{"cost_usd":0.25,"tokens":{"input":1000,"cached":400,"output":200}}'"#,
    );
    for id in ["clean", "messy"] {
        repo.push_topic_with_front_matter(id, "todos: [{id: work, task: x}]");
        repo.run_watch_once().assert_exit_code(0);
    }
    repo
}

#[test]
fn reports_cost_breakdown_and_violations_per_rule() {
    let repo = create_repo_with_two_landed_topics();
    let report = query_metrics(&repo, &[]);
    let completion = &report["completion"];
    assert_eq!([&completion["topics_done"], &completion["milestones_landed"]], [2, 2]);
    assert_eq!(completion["first_pass_rate"], 0.5);
    let lead_times = [0, 1].map(|row| report["topics"][row]["lead_time_seconds"].as_f64().unwrap());
    let median = completion["lead_time_seconds"]["median"].as_f64().unwrap();
    assert!(median > 0.0 && (median - f64::midpoint(lead_times[0], lead_times[1])).abs() < 1e-6);
    let tokens = json!({"input": 3000, "cached": 1200, "output": 600});
    assert_eq!(
        report["cost"],
        json!({"runs": 5, "usd": 0.75, "unpriced_runs": 2, "tokens": tokens, "unmetered_runs": 2,
               "per_milestone": {"usd": 0.375, "tokens": 1800, "runs": 2.5}})
    );
    assert_eq!(
        report["safety"]["rules"],
        json!([{"name": "no-fixme", "denials": 1, "violations": 1},
               {"name": "idle", "denials": 0, "violations": 0}])
    );
    let extract_column = |table: &str, field: &str| {
        Value::from_iter(report[table].as_array().unwrap().iter().map(|row| row[field].clone()))
    };
    assert_eq!(extract_column("topics", "id"), json!(["messy", "clean"]));
    assert_eq!(extract_column("roles", "name"), json!(["todo", "judge"]));
    assert_eq!(extract_column("roles", "usd"), json!([0.75, null]));
    assert_eq!(extract_column("models", "name"), json!(["command/small", "command"]));

    repo.run_orch(&["metrics"])
        .assert_exit_code(0)
        .assert_stdout_contains("$0.75 + unknown")
        .assert_stdout_contains("2 runs reported no cost");
    repo.run_orch(&["metrics"])
        .assert_stdout_contains("per landed milestone: $0.38 + unknown; tokens: 1.8k+;");
    insta::assert_snapshot!(repo.run_orch(&["metrics", "--by", "role"]).stdout, @r"
    Role      Cost   Tokens  Runs
    todo     $0.75     3.6k     3
    judge  unknown  unknown     2
    ");
    repo.run_orch(&["status"]).assert_stdout_contains("$0.50 + unknown");
    let status = repo.query_status("messy");
    assert_eq!((&status["cost_usd"], &status["unpriced_runs"]), (&json!(0.5), &json!(1)));
}

#[test]
fn counts_protected_path_approval_as_rule_violation() {
    let repo = TestRepo::new();
    repo.push_rules("[[protect]]\nid = 'precious'\npaths = ['t.txt']");
    repo.push_topic("t");
    repo.assert_nothing_lands("waiting", "t.txt");
    let expected_rules = json!([{"name": "precious", "denials": 0, "violations": 1}]);
    assert_eq!(query_metrics(&repo, &[])["safety"]["rules"], expected_rules);
}

#[test]
fn filters_events_by_since_within_topic() {
    let repo = create_repo_with_two_landed_topics();
    let repair_start_time = repo.read_events("messy", "run_started")[1]["at"].clone();
    let report = query_metrics(&repo, &["--since", repair_start_time.as_str().unwrap()]);
    assert_eq!(report["cost"]["usd"], 0.25);
    assert_eq!(report["safety"]["denials"], 0);
    assert_eq!(
        report["completion"]["first_pass_rate"], 0.0,
        "a rejection before `--since` must still count against first_pass_rate"
    );
    assert_eq!(report["topics"].as_array().unwrap().len(), 1);

    for since in ["7d", "1 week ago", "2001-01-01", "2001-01-01 09:00", "900000y"] {
        assert_eq!(query_metrics(&repo, &["--since", since])["cost"]["runs"], 5, "{since}");
    }
    repo.run_orch(&["metrics", "--since", "2999-01-01"])
        .assert_exit_code(0)
        .assert_stdout_contains("No events were recorded");
    repo.run_orch(&["metrics", "--since", "Tuesday"])
        .assert_exit_code(2)
        .assert_stderr_contains("such as 7d");
}

#[test]
fn keeps_cache_consistent_with_journals_after_corruption() {
    let repo = TestRepo::new();
    repo.run_orch(&["metrics"]).assert_exit_code(0).assert_stdout_contains("No metrics yet");
    repo.push_config("[planning]\napprove = true");
    repo.push_topic("t");
    repo.run_watch_once().assert_exit_code(1);
    assert_eq!(query_metrics(&repo, &[])["cost"]["runs"], 1);
    repo.run_orch(&["approve", "t"]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0);
    let cached_report = query_metrics(&repo, &[]);
    assert_eq!(
        (&cached_report["cost"]["runs"], &cached_report["cost"]["usd"]),
        (&json!(3), &Value::Null)
    );
    repo.run_orch(&["status"]).assert_stdout_contains("cost unknown");

    std::fs::write(repo.find_state_dir().join("metrics.json"), "{damaged").unwrap();
    assert_eq!(query_metrics(&repo, &[]), cached_report);
    let journal_ref =
        repo.run_clone_git(&["for-each-ref", "--format=%(refname)", "refs/orch/topics"]);
    repo.run_clone_git(&["update-ref", "-d", &journal_ref]);
    assert_eq!(query_metrics(&repo, &[])["cost"]["runs"], 0);
}

#[test]
fn counts_restarts_replans_and_flaky_checks() {
    let repo = TestRepo::new();
    let marker_path = repo.resolve_note_path("checked");
    repo.push_config(&format!(
        "[[check]]\nname = 'shaky'\nretries = 1\nrun = 'test -e {0} || ! touch {0}'",
        marker_path.display()
    ));
    repo.set_role_script(
        "todo",
        r#"case $TRY in 1) signal started; await never;; 2) exit 1;; esac
        echo done >t.txt; echo '{"cost_usd":1}'"#,
    );
    repo.set_role_script("synthesizer", r#"echo '{"verdict":"replan","reason":"Another way."}'"#);
    repo.push_topic("t");
    let daemon = DaemonProcess::start(&repo);
    repo.wait_for_signal("started");
    daemon.kill();
    repo.run_watch_once().assert_exit_code(0);

    let report = query_metrics(&repo, &[]);
    let counts = ["restarts", "replans", "flaky_checks"].map(|name| &report["robustness"][name]);
    assert_eq!(counts, [1, 1, 1], "{report:#}");
    let todo_row = &report["roles"][0];
    assert_eq!(
        [&todo_row["runs"], &todo_row["unpriced_runs"]],
        [3, 2],
        "a killed run must be counted as a run with unknown cost"
    );
    assert_eq!(repo.query_status("t")["unpriced_runs"], report["cost"]["unpriced_runs"]);
}

#[test]
fn treats_negative_cost_as_unknown() {
    let repo = TestRepo::new();
    repo.set_role_script("todo", r#"touch t.txt; echo '{"cost_usd":-5}'"#);
    repo.push_topic("t");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(query_metrics(&repo, &[])["cost"]["usd"], Value::Null);
}

#[test]
fn writes_one_json_object_per_log_line() {
    let repo = TestRepo::new();
    repo.set_role_script("todo", r#"echo done >t.txt; echo '{"cost_usd":0.5}'"#);
    repo.push_topic("t");
    let output = repo.run_orch(&["watch", "--once", "--log-format", "json"]).assert_exit_code(0);
    assert_eq!(output.stdout, "");
    let lines: Vec<Value> =
        output.stderr.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let find_record =
        |field: &str, value: Value| lines.iter().find(|line| line[field] == value).unwrap();
    assert_eq!(find_record("cost_usd", json!(0.5))["role"], "todo");
    let landed_record = find_record("event", json!("landed"));
    assert_eq!([&landed_record["topic"], &landed_record["level"]], ["t", "INFO"]);
    assert_contains(landed_record["message"].as_str().unwrap(), "the topic is done");

    let failure_output =
        repo.run_orch(&["--log-format", "json", "log", "missing"]).assert_exit_code(2);
    assert_eq!(serde_json::from_str::<Value>(&failure_output.stderr).unwrap()["level"], "ERROR");
}
