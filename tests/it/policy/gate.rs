//! Tests for the gate through `orch hook`, both inside and outside an agent run.

use serde_json::{Value, json};

use crate::support::{CommandOutput, TestRepo, assert_contains};

const RULES: &str = "
[[forbid]]\nid = 'calm'\npaths = ['*.txt']\npattern = '!'\nmessage = 'Use a full stop.'
[[protect]]\nid = 'migrations'\npaths = ['migrations/**']
[[codegen]]\nid = 'units'\nsources = ['units.csv']\noutputs = ['out/**']\nrun = 'true'";

fn build_write_call(path: &str, content: &str) -> (&'static str, Value) {
    ("Write", json!({"file_path": path, "content": content}))
}

fn build_bash_call(command: &str) -> (&'static str, Value) {
    ("Bash", json!({"command": command}))
}

/// Returns tool calls, each with its expected decision and a substring of the expected reason.
fn build_test_cases() -> Vec<((&'static str, Value), &'static str)> {
    let edit = json!({"file_path": "greeting.txt", "old_string": "hello", "new_string": "hello!"});
    vec![
        (build_write_call("a.txt", "Fine."), "allow"),
        (build_bash_call("cargo test 2>&1 | tail -n 5"), "allow"),
        (build_bash_call("echo \"git push\""), "allow"),
        (build_write_call("a.txt", "Hey!"), "deny a.txt:1: Use a full stop."),
        (("Edit", edit), "deny Use a full stop."),
        (build_write_call("out/a", ""), "deny edit units.csv instead"),
        (build_write_call("check.sh", ""), "deny check `test` runs it"),
        (build_bash_call("echo x > .orch/config.toml"), "deny protected"),
        (build_bash_call("ls && git -C . push"), "deny git push"),
        (build_bash_call("nmap localhost"), "deny nmap"),
        (("Read", json!({"file_path": ".env"})), "deny .env"),
        (("CronCreate", json!({})), "deny CronCreate"),
    ]
}

#[track_caller]
fn assert_reply(reply: &str, expected: &str) {
    let reply = &serde_json::from_str::<Value>(reply).unwrap()["hookSpecificOutput"];
    let (decision, reason) = expected.split_once(' ').unwrap_or((expected, ""));
    assert_eq!(
        (&reply["hookEventName"], &reply["permissionDecision"]),
        (&json!("PreToolUse"), &json!(decision)),
        "{expected}: {reply}"
    );
    assert_contains(reply["permissionDecisionReason"].as_str().unwrap_or_default(), reason);
}

fn run_hook(repo: &TestRepo, options: &[&str], (tool, input): &(&str, Value)) -> String {
    let payload = json!({"cwd": repo.resolve_path("repo"), "tool_name": tool, "tool_input": input});
    let mut hook = repo.build_orch_command(&[&["hook", "pre-tool-use"], options].concat());
    CommandOutput::from_command_with_stdin(hook.current_dir("/"), payload.to_string())
        .assert_exit_code(0)
        .stdout
}

/// Runs a todo agent that executes `prelude` and submits `calls` to the gate. Returns the replies.
fn submit_calls_in_run(repo: &TestRepo, prelude: &str, calls: &[(&str, Value)]) -> Vec<String> {
    let calls: String = calls
        .iter()
        .map(|(tool, input)| format!("gate {tool} '{input}' >>\"$NOTES/replies\"\n"))
        .collect();
    repo.set_role_script("todo", &format!("{prelude}\n{calls}git checkout -q .; touch t.txt"));
    repo.run_watch_once().assert_exit_code(0);
    repo.read_note("replies").lines().map(str::to_owned).collect()
}

#[test]
fn applies_checkout_policy_outside_run() {
    let repo = TestRepo::new();
    repo.write_file(".orch/rules/uncommitted.toml", RULES);
    for (call, expected) in build_test_cases() {
        assert_reply(&run_hook(&repo, &[], &call), expected);
    }
    assert_reply(
        &run_hook(&repo, &["--unlisted", "ask"], &build_bash_call("nmap localhost")),
        "ask",
    );
    assert_reply(&run_hook(&repo, &["--unlisted", "ask"], &build_bash_call("git push")), "deny");
}

#[test]
fn applies_base_commit_policy_inside_run() {
    let repo = TestRepo::new();
    repo.push_rules(RULES);
    repo.push_topic("t");
    let (calls, expected): (Vec<_>, Vec<_>) = build_test_cases().into_iter().unzip();
    let replies = submit_calls_in_run(&repo, "rm .orch/rules/*", &calls);
    assert_eq!(replies.len(), expected.len());
    replies.iter().zip(expected).for_each(|(reply, expected)| assert_reply(reply, expected));
    assert_eq!(repo.read_events("t", "call_denied").len(), 9);
}

#[test]
fn honors_may_change_and_denies_ask_inside_run() {
    let repo = TestRepo::new();
    repo.write_file(
        ".claude/settings.agents.json",
        r#"{"permissions": {"allow": ["Edit(**)"], "ask": ["Bash(ls *)"]}}"#,
    );
    repo.push_rules(RULES);
    repo.push_topic_with_front_matter("t", "may_change: [migrations/new.sql]");
    let calls = [
        build_write_call("migrations/new.sql", ""),
        build_write_call("migrations/old.sql", ""),
        build_bash_call("ls"),
    ];
    for (reply, expected) in
        submit_calls_in_run(&repo, "", &calls).iter().zip(["allow", "deny may_change", "deny"])
    {
        assert_reply(reply, expected);
    }
    assert_reply(&run_hook(&repo, &[], &calls[0]), "deny");
    assert_reply(&run_hook(&repo, &[], &calls[2]), "ask");
}

#[test]
fn denies_edits_for_read_only_role() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script(
        "judge",
        r#"gate Write '{"file_path":"a","content":""}' >"$NOTES/reply"; echo '{"verdict":"pass"}'"#,
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_reply(&repo.read_note("reply"), "deny");
}

#[test]
fn warns_then_stops_spiral_and_preserves_work() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    let search_loop = r#"for n in $(seq 20); do gate Grep '{"pattern":"x"}' >>"$NOTES/replies"; sleep 0.05; done"#;
    repo.set_role_script(
        "todo",
        &format!("echo $TRY >>t.txt; [ $TRY = 2 ] || {{ {search_loop}; }}"),
    );
    repo.run_watch_once().assert_exit_code(0);
    let replies = repo.read_note("replies");
    let warning_flags: Vec<bool> =
        replies.lines().take(11).map(|reply| reply.contains("additionalContext")).collect();
    assert_eq!(warning_flags, [[false; 7].as_slice(), &[true; 4]].concat());
    assert_eq!(replies.matches(r#""allow""#).count(), 11);
    assert_contains(
        repo.read_prompt("synthesizer"),
        "stopped after 12 searches or commands in a row with no edit",
    );
    assert_eq!(repo.read_trunk_file("t.txt").unwrap(), "1\n2\n");
}

#[test]
fn counts_file_modifying_shell_call_as_edit() {
    let repo = TestRepo::new();
    repo.write_file("old-1", "");
    repo.push_topic("t");
    let script = r#"
        call() { sleep 0.02; gate Bash '{"command":"make"}' >>"$NOTES/replies"; }
        for change in 'touch t.txt' 'echo more >>t.txt' 'rm old-1' true; do
            for n in 1 2 3 4 5 6; do call; done; eval "$change"
        done"#;
    repo.set_role_script("todo", script);
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.read_note("replies").lines().count(), 24);
    assert!(!repo.read_note("replies").contains("additionalContext"));
}

#[test]
fn stop_hook_blocks_while_diff_violates_rule() {
    let repo = TestRepo::new();
    repo.push_rules(RULES);
    repo.push_topic("t");
    let stop_hook_prefix = r#"echo '{}' | "$ORCH_BIN" hook stop >"$NOTES/stop-"#;
    repo.set_role_script(
        "todo",
        &format!("echo 'hi!' >t.txt; {stop_hook_prefix}1\"; echo hi >t.txt; {stop_hook_prefix}2\""),
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_contains(repo.read_note("stop-1"), r#""decision":"block""#);
    assert_contains(repo.read_note("stop-1"), "t.txt:1: Use a full stop.");
    assert_eq!(repo.read_note("stop-2"), "");
}

#[test]
fn defers_calls_outside_repository_to_interactive_client() {
    let repo = TestRepo::new();
    repo.write_file("vendor/.git/HEAD", "");
    let run_hook_in = |cwd: &str, project: &str, (tool, input): (&str, Value)| {
        let payload =
            json!({"cwd": repo.resolve_path(cwd), "tool_name": tool, "tool_input": input});
        let mut hook = repo.build_orch_command(&["hook", "pre-tool-use", "--unlisted", "ask"]);
        CommandOutput::from_command_with_stdin(
            hook.env("CLAUDE_PROJECT_DIR", repo.resolve_path(project)),
            payload.to_string(),
        )
    };
    for call in [
        build_write_call("/elsewhere/plans/a.md", ""),
        build_bash_call("ls > /tmp/a; ls > $TMPDIR/a; ls > $(mktemp)"),
        ("TodoWrite", json!({})),
        ("Task", json!({})),
    ] {
        assert_reply(&run_hook(&repo, &[], &call), "deny");
        assert_eq!(run_hook_in("repo", "", call).assert_exit_code(0).stdout, "");
    }
    for (cwd, project, call, expected) in [
        ("repo", "", build_bash_call("nmap x > /tmp/a"), "ask"),
        ("repo", "", ("PowerShell", json!({"command": "ls"})), "ask"),
        ("repo", "", build_bash_call("ls > /tmp/a; git push"), "deny"),
        ("repo", "", build_bash_call("ls > ~/.ssh/config"), "deny"),
        ("repo/vendor", "", build_bash_call("ls > ../.orch/config.toml"), "deny"),
        ("", "repo", build_bash_call("git push"), "deny"),
    ] {
        assert_reply(&run_hook_in(cwd, project, call).assert_exit_code(0).stdout, expected);
    }
    assert_eq!(run_hook_in("", "", build_bash_call("git push")).assert_exit_code(0).stdout, "");
    repo.write_file(".orch/config.toml", "broken");
    run_hook_in("repo/vendor", "", build_bash_call("ls")).assert_exit_code(2);
}

#[test]
fn resolves_cache_variables_of_current_run() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    // The symlinks are denied only if the gate expands each variable to the directory that the
    // agent received.
    let link_script = r#"mkdir -p "$GOPATH"; for d in "$CARGO_HOME" "$GOPATH"; do ln -s "$PWD/.env" "$d/x"; done"#;
    let calls =
        ["cat $CARGO_HOME/registry/a", "cat $CARGO_HOME/x", "cat $GOPATH/x"].map(build_bash_call);
    let replies = submit_calls_in_run(&repo, link_script, &calls);
    for (index, expected) in ["allow", "deny .env", "deny .env"].into_iter().enumerate() {
        assert_reply(&replies[index], expected);
    }
}
