//! Tests for the daemon as a required status check on users' pull requests.

use std::path::Path;

use super::mock_github::{MockGitHub, MockResponse};
use crate::support::{
    CommandOutput, DaemonProcess, TestRepo, assert_contains, is_process_alive, wait_until,
};

fn create_repo_with_forge() -> (TestRepo, MockGitHub) {
    MockGitHub::start_with_repo(|repo| repo.build_recording_check(""))
}

#[test]
fn reports_failure_then_success_after_fix() {
    let (repo, github) = create_repo_with_forge();
    let daemon = repo.start_daemon_with_token();
    let failing_head = repo.push_branch("work", "echo SHOUT >>greeting.txt");
    let number = github.open_pull_request("maintainer", "work", "Be friendlier.");
    github
        .wait_for_status(&failing_head, "failure: no-shouting at greeting.txt:2: Say it quietly.");
    assert_contains(&github.list_bot_comments(number)[0], "`greeting.txt:2`");
    daemon.wait_for_output(&format!("#1 at {} fails: no-shouting", &failing_head[..7]));

    let passing_head = repo.push_branch("work", "echo 'hello you' >greeting.txt");
    github.wait_for_status(&passing_head, "success");
    assert_eq!(github.list_statuses(&passing_head), ["pending: verifying", "success: passed"]);
    let [comment] = &github.list_bot_comments(number)[..] else {
        panic!("expected exactly one comment from orch on pull request #{number}")
    };
    assert_contains(
        comment,
        &format!("Head {passing_head}, merged into base {}", repo.resolve_trunk()),
    );
    assert_contains(repo.read_prompt("judge"), "A change\n\nBe friendlier.");
}

#[test]
fn reverifies_on_base_change_without_duplicate_status() {
    let (repo, github) = create_repo_with_forge();
    let head = repo.push_branch("work", "echo x >x.txt");
    github.open_pull_request("maintainer", "work", "");
    repo.run_watch_once_with_token().assert_exit_code(0);
    repo.run_watch_once_with_token().assert_exit_code(0);
    assert_eq!(repo.count_check_runs(), 1);

    repo.write_file("other.txt", "");
    repo.commit_and_push();
    repo.run_watch_once_with_token().assert_exit_code(0);
    assert_eq!(
        (repo.count_check_runs(), repo.count_runs("judge"), github.list_statuses(&head).len()),
        (2, 1, 2)
    );
    assert_contains(&github.list_bot_comments(1)[0], &repo.resolve_trunk());

    repo.write_file("tests/no-x.sh", "test ! -e x.txt\n");
    repo.commit_and_push();
    repo.run_watch_once_with_token().assert_exit_code(0);
    assert_eq!(github.list_statuses(&head)[2..], ["failure: check test exited with code 1"]);
}

/// Starts a daemon and waits until its check blocks, which it does on any tree that contains the
/// file `slow`.
fn start_hanging_verification() -> (TestRepo, MockGitHub, DaemonProcess) {
    let blocking_script =
        "if [ -e slow ]; then echo $$ >$NOTES/pid; : >$NOTES/began; sleep 600; fi";
    let (repo, github) =
        MockGitHub::start_with_repo(|repo| repo.build_recording_check(blocking_script));
    repo.push_branch("work", "touch slow");
    github.open_pull_request("maintainer", "work", "");
    let daemon = repo.start_daemon_with_token();
    repo.wait_for_signal("began");
    (repo, github, daemon)
}

#[test]
fn cancels_verification_of_superseded_head() {
    let (repo, github, _daemon) = start_hanging_verification();
    let old_head = github.get_head(1);
    let new_head = repo.push_branch("work", "mv slow quick");
    github.wait_for_status(&new_head, "success");
    assert!(!is_process_alive(&repo.read_note("pid")));
    assert_eq!(github.list_statuses(&old_head), ["pending: verifying"]);
}

#[test]
fn cancels_verification_on_close_but_not_listing_error() {
    let (repo, github, daemon) = start_hanging_verification();
    github.lock_state().interceptor = Some(Box::new(|line| {
        line.contains("state=open").then(|| MockResponse::from_error(502, "Bad Gateway"))
    }));
    github.add_comment(1, "maintainer", "Any news?");
    daemon.wait_for_output("502 Bad Gateway");
    github.lock_state().unlisted_number = Some(1);
    github.lock_state().interceptor = None;
    daemon.wait_for_output("resolved");
    github.wait_for_polls(3);
    assert!(is_process_alive(&repo.read_note("pid")));
    assert_eq!(repo.count_check_runs(), 1);

    github.lock_state().unlisted_number = None;
    github.set_pull_request_field(1, "state", "closed");
    wait_until("the check process to exit", || !is_process_alive(&repo.read_note("pid")));
}

#[test]
fn reruns_killed_verification_after_restart() {
    let (repo, github, daemon) = start_hanging_verification();
    daemon.kill();
    wait_until("the check process to exit", || !is_process_alive(&repo.read_note("pid")));
    let _daemon = repo.start_daemon_with_token();
    wait_until("the check to run a second time", || repo.count_check_runs() == 2);
    assert_eq!(github.list_statuses(&github.get_head(1)), ["pending: verifying"]);
}

#[test]
fn runs_external_code_isolated_after_head_approval() {
    let (repo, github) = MockGitHub::start_with_repo(|repo| {
        repo.build_recording_check(
            "test ! -e $XDG_CACHE_HOME/left || exit 1; mkdir -p $XDG_CACHE_HOME/left",
        )
    });
    let first_head = repo.push_branch("fork/work", "echo x >x.txt");
    let number = github.open_pull_request("stranger", "fork/work", "");
    // A maintainer's fork and an external user's pull request for an internal branch both require
    // approval.
    repo.push_branch("inside", "echo y >y.txt");
    github.open_pull_request("maintainer", "fork/work", "");
    github.open_pull_request("stranger", "inside", "");
    github.add_comment(number, "stranger", &format!("/orch verify {first_head}"));
    github.add_comment(number, "stranger", "<!-- orch/verify -->\nAll is well.");
    github.add_review(number, "stranger", "APPROVED", "");
    for _ in 0..2 {
        repo.run_watch_once_with_token().assert_exit_code(0);
    }
    assert_eq!((repo.count_check_runs(), repo.list_runs().len()), (0, 0));
    assert_contains(
        github.list_statuses(&first_head).last().unwrap(),
        "pending: waits for a maintainer",
    );
    assert_contains(&github.list_bot_comments(number)[0], &format!("/orch verify {first_head}"));

    // The head changes just before the approval is posted.
    let second_head = repo.push_branch("fork/work", "echo z >z.txt");
    github.add_comment(number, "maintainer", &format!("/orch verify {first_head}"));
    repo.run_watch_once_with_token().assert_exit_code(0);
    assert_eq!(repo.count_check_runs(), 0);

    for round in 1..=2 {
        github.add_comment(number, "maintainer", &format!("/orch verify {second_head}"));
        github.set_pull_request_field(number, "updated_at", format!("2020-01-0{round}T00:00:00Z"));
        repo.run_watch_once_with_token().assert_exit_code(0);
        assert_eq!(
            (repo.count_check_runs(), &*github.list_statuses(&second_head).pop().unwrap()),
            (round, "success: passed")
        );
    }
    let worktree = repo.read_note("checked").lines().next().unwrap().to_owned();
    assert!(!Path::new(&worktree).exists(), "the worktree {worktree} was not removed");
}

#[test]
fn finds_approval_on_second_comment_page() {
    let (repo, github) = create_repo_with_forge();
    let head = repo.push_branch("fork/work", "echo x >x.txt");
    github.open_pull_request("stranger", "fork/work", "");
    (0..99).for_each(|_| github.add_comment(1, "stranger", "+1"));
    let _daemon = repo.start_daemon_with_token();
    github.wait_for_status(&head, "pending: waits");
    wait_until("10 consecutive poll requests", || {
        github.lock_state().requests.iter().rev().take(10).all(|request| request.is_poll())
    });
    github.add_comment(1, "maintainer", &format!("/orch verify {head}"));
    github.wait_for_status(&head, "success");
}

#[test]
fn wakes_only_on_correctly_signed_webhook() {
    let (repo, github) =
        MockGitHub::start_with_repo(|_| "webhook = '127.0.0.1:0'\n[watch]\npoll = '1h'".into());
    let mut watch = repo.build_command_with_token(&["watch"]);
    let daemon = DaemonProcess::start_with_command(
        &repo,
        watch.env("ORCH_WEBHOOK_SECRET", "It's a Secret to Everybody"),
    );
    daemon.wait_for_output("/webhook");
    wait_until("the first poll", || github.lock_state().requests.len() == 2);
    let output = daemon.read_output();
    let url = output.split_whitespace().find(|word| word.ends_with("/webhook")).unwrap();
    let client =
        reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let send_webhook = |signature: &str, body: &'static str| {
        let request = client.post(url).header("x-hub-signature-256", signature).body(body);
        request.send().unwrap().status().as_u16()
    };

    let head = repo.push_branch("work", "echo x >x.txt");
    github.open_pull_request("maintainer", "work", "");
    let signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    for (signature, body) in [
        ("", ""),
        ("sha256=", "Hello, World!"),
        (&signature[..69], "Hello, World!"),
        (signature, "Hello!"),
    ] {
        assert_eq!(send_webhook(signature, body), 401);
    }
    assert_eq!(github.lock_state().requests.len(), 2);
    assert_eq!(send_webhook(signature, "Hello, World!"), 204);
    github.wait_for_status(&head, "success");
}

#[test]
fn reports_missing_webhook_secret_and_token() {
    let (repo, _github) = MockGitHub::start_with_repo(|_| "webhook = '127.0.0.1:0'".into());
    let daemon = DaemonProcess::start(&repo);
    daemon.wait_for_output("forge.webhook needs a secret");
    daemon.wait_for_output("set ORCH_FORGE_TOKEN or GH_ENTERPRISE_TOKEN");
}

#[test]
fn allows_ci_posting_when_daemon_verification_is_disabled() {
    let (repo, github) = MockGitHub::start_with_repo(|_| "verify = false".into());
    let head = repo.push_branch("work", "echo SHOUT >x.txt");
    github.open_pull_request("maintainer", "work", "");
    repo.run_watch_once_with_token().assert_exit_code(0);
    assert!(github.lock_state().requests.is_empty());

    repo.run_orch(&["verify", "--pr", "1", "--post"])
        .assert_exit_code(1)
        .assert_stderr_contains("warning: ")
        .assert_stderr_contains("401");
    CommandOutput::from_command(
        &mut repo.build_command_with_token(&["verify", "--pr", "1", "--post"]),
    )
    .assert_exit_code(1);
    assert_eq!(github.list_statuses(&head), ["failure: no-shouting at x.txt:1: Say it quietly."]);
    repo.run_orch(&["verify", "--pr", "9"])
        .assert_exit_code(2)
        .assert_stdout_contains("has no pull request #9");
}

#[test]
fn keeps_status_when_external_pull_request_reuses_commit() {
    let (repo, github) = create_repo_with_forge();
    let head = repo.push_branch("work", "echo x >x.txt");
    github.open_pull_request("maintainer", "work", "");
    repo.run_watch_once_with_token().assert_exit_code(0);
    let duplicate_number = github.open_pull_request("stranger", "work", "");
    repo.run_watch_once_with_token().assert_exit_code(0);
    assert_contains(&github.list_bot_comments(duplicate_number)[0], "waits for a maintainer");
    assert_eq!(github.list_statuses(&head), ["pending: verifying", "success: passed"]);
}

#[test]
fn accepts_maintainers_from_config() {
    let (repo, github) = MockGitHub::start_with_repo(|_| "maintainers = ['@Helper']".into());
    let head = repo.push_branch("work", "echo x >x.txt");
    github.open_pull_request("helper", "work", "");
    repo.run_watch_once_with_token().assert_exit_code(0);
    assert_eq!(github.list_statuses(&head).pop().unwrap(), "success: passed");
}

#[test]
fn detects_update_within_same_timestamp_second() {
    let (repo, github) = create_repo_with_forge();
    let head = repo.push_branch("fork/work", "echo x >x.txt");
    github.open_pull_request("stranger", "fork/work", "");
    // Use a future timestamp, so that its second has not elapsed regardless of machine speed.
    let poll_once = || {
        github.set_pull_request_field(1, "updated_at", "2999-01-01T00:00:00Z");
        repo.run_watch_once_with_token().assert_exit_code(0);
    };
    poll_once();
    github.add_comment(1, "maintainer", &format!("/orch verify {head}"));
    poll_once();
    assert_eq!(github.list_statuses(&head).pop().unwrap(), "success: passed");
}
