//! Tests for `orch hook` in each client's protocol, and for the cases in which it must fail closed.

use std::fs;
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{CommandOutput, TestRepo};

const CLIENTS: [&str; 3] = ["claude", "codex", "copilot"];

fn build_hook_command(repo: &TestRepo, client: &str) -> Command {
    repo.build_orch_command(&["hook", "pre-tool-use", "--client", client])
}

fn build_shell_payload(repo: &TestRepo, client: &str, command: &str) -> String {
    let cwd = repo.resolve_path("repo");
    let input = json!({"command": command});
    match client {
        "copilot" => json!({"cwd": cwd, "toolName": "bash", "toolArgs": input}),
        _ => json!({"cwd": cwd, "tool_name": "Bash", "tool_input": input}),
    }
    .to_string()
}

#[track_caller]
fn assert_fails_closed(output: CommandOutput, reason: &str) {
    assert_eq!(output.assert_exit_code(2).assert_stderr_contains(reason).stdout, "");
}

#[test]
fn replies_in_each_client_protocol() {
    let repo = TestRepo::without_remote();
    let rules = json!({"allow": ["Bash(ls)"], "ask": ["Bash(make)"], "deny": ["Bash(pwd)"]});
    repo.write_file(".claude/settings.agents.json", json!({"permissions": rules}).to_string());
    for (command, unlisted, expected) in [
        ("ls", "deny", ["allow", "", "allow"]),
        ("pwd", "ask", ["deny", "deny", "deny"]),
        ("make", "ask", ["ask", "deny", "ask"]),
        ("date", "deny", ["deny", "deny", "deny"]),
        ("date", "ask", ["ask", "", "ask"]),
    ] {
        let decisions = CLIENTS.map(|client| {
            let payload = build_shell_payload(&repo, client, command);
            let output = CommandOutput::from_command_with_stdin(
                build_hook_command(&repo, client).args(["--unlisted", unlisted]),
                payload,
            );
            match (client, output.assert_exit_code(0)) {
                (_, output) if output.stdout.is_empty() => Value::from(""),
                ("copilot", output) => output.parse_json()["permissionDecision"].take(),
                (_, output) => {
                    output.parse_json()["hookSpecificOutput"]["permissionDecision"].take()
                }
            }
        });
        assert_eq!(decisions, expected, "{command}");
    }
}

#[test]
fn exits_2_with_reason_on_invalid_input() {
    let repo = TestRepo::without_remote();
    for client in CLIENTS {
        let payload_without_command =
            build_shell_payload(&repo, client, "ls").replace("command", "cmd");
        for (payload, reason) in [
            (&b""[..], "not a hook payload"),
            (b"{\"cwd\": \"\xff", "not a hook payload"),
            (payload_without_command.as_bytes(), "`command` is missing"),
            (&vec![b' '; 33 << 20], "too large"),
        ] {
            assert_fails_closed(
                CommandOutput::from_command_with_stdin(
                    &mut build_hook_command(&repo, client),
                    payload,
                ),
                reason,
            );
        }
    }
}

#[test]
fn denies_call_when_engine_is_missing_or_unresponsive() {
    let repo = TestRepo::without_remote();
    let _unresponsive_listener = UnixListener::bind(repo.resolve_path("silent")).unwrap();
    for client in CLIENTS {
        for socket in ["missing", "silent"] {
            let mut hook = build_hook_command(&repo, client);
            hook.args(["--deadline", "100ms"]).env("ORCH_GATE", repo.resolve_path(socket));
            let output = CommandOutput::from_command_with_stdin(
                &mut hook,
                build_shell_payload(&repo, client, "ls"),
            );
            assert_fails_closed(output, "does not respond");
        }
    }
}

#[test]
fn times_out_before_client_deadline() {
    let repo = TestRepo::without_remote();
    let mut hook = build_hook_command(&repo, "claude");
    hook.args(["--deadline", "100ms"]);
    let mut child =
        hook.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _open_stdin = child.stdin.take();
    assert_fails_closed(CommandOutput::wait_with_timeout(child, &hook), "timed out after 100ms");
}

/// The planner replaces the orch binary, simulating a failed upgrade, so the hook is broken when
/// the todo starts.
#[test]
fn starts_no_agent_when_hook_self_test_fails() {
    let orch = env!("CARGO_BIN_EXE_orch");
    for (backend, hook_script, reason) in [
        ("claude", "exit 1", "exited with code 1"),
        ("codex", "exit 0", "did not return the expected denial"),
        ("copilot", "exec sleep 600", "timed out after 2s"),
        ("claude", "exec /missing/orch", "a command was not found"),
    ] {
        let repo = TestRepo::new();
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let orch_path = directory.path().join("orch");
        let broken_path = directory.path().join("broken");
        fs::hard_link(orch, &orch_path).unwrap();
        fs::write(
            &broken_path,
            format!("#!/bin/sh\n[ $1 != hook ] || {hook_script}\nexec '{orch}' \"$@\"\n"),
        )
        .unwrap();
        let plan = json!({"milestones": [{"title": "x", "todos": [{"id": "a", "task": "x"}]}]});
        repo.set_role_script(
            "planner",
            &format!("chmod +x {broken_path:?}; mv {broken_path:?} {orch_path:?}; echo '{plan}'"),
        );
        repo.push_config(&format!(
            "[agent.roles.todo]\nbackend = '{backend}'\ncommand = ['sh', {:?}]\nidle = '2s'\n\
             [workspace]\nwritable = [{:?}, {:?}]",
            repo.resolve_path("agent.sh"),
            repo.resolve_path("notes"),
            directory.path()
        ));
        repo.push_topic("t");

        CommandOutput::from_command(repo.build_command(&orch_path).args(["watch", "--once"]))
            .assert_exit_code(1);
        repo.assert_state("t", "blocked", "the gate's hook failed its self-test");
        repo.assert_state("t", "blocked", reason);
        assert_eq!(repo.count_runs("todo"), 0);
    }
}

#[test]
fn rejects_change_that_bypassed_hook() {
    let repo = TestRepo::new();
    repo.push_rules(
        "[[forbid]]\nid = 'calm'\npaths = ['*.txt']\npattern = '!'\nmessage = 'Stay calm.'",
    );
    repo.push_config("[verify]\nrounds = 1");
    repo.set_role_script("todo", "echo 'hello!' >greeting.txt");
    repo.push_topic("t");
    repo.assert_nothing_lands("failed", "Stay calm.");
}
