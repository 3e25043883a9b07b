//! Tests for forge rate limits, size limits and token handling.

use std::time::{Duration, Instant};

use super::mock_github::{MockGitHub, MockResponse, TOKEN};
use crate::support::{CommandOutput, TestRepo, assert_contains, wait_until};

#[test]
fn reads_all_pages_and_polls_with_conditional_requests() {
    let (repo, github) = MockGitHub::start_with_repo(|_| String::new());
    repo.push_branch("fork/work", "echo x >x.txt");
    for number in 1..=200 {
        github.open_pull_request("stranger", "fork/work", "");
        github.set_pull_request_field(number, "updated_at", "2020-01-01T00:00:00Z");
    }
    let _daemon = repo.start_daemon_with_token();
    for comment_count in [50, 100, 150, 200] {
        wait_until("the next 50 comments that request approval", || {
            github.lock_state().comments.len() >= comment_count
        });
    }
    wait_until("20 consecutive polls with status 304", || {
        github
            .lock_state()
            .requests
            .iter()
            .rev()
            .take(20)
            .all(|request| request.is_poll() && request.status == 304)
    });
    assert!((1..=200).all(|number| github.list_bot_comments(number).len() == 1));
}

#[test]
fn honors_rate_limit_across_restarts() {
    let reset_time = (jiff::Timestamp::now().as_second() + 3600).to_string();
    let exhausted_headers =
        vec![("x-ratelimit-remaining", "0".to_owned()), ("x-ratelimit-reset", reset_time)];
    for (status, message, headers) in [
        (403, "API rate limit exceeded", exhausted_headers),
        (429, "", vec![("retry-after", "3600".to_owned())]),
        (403, "You have exceeded a secondary rate limit", vec![]),
    ] {
        let (repo, github) = MockGitHub::start_with_repo(|_| String::new());
        let body = serde_json::json!({"message": message});
        github.lock_state().interceptor =
            Some(Box::new(move |_| Some(MockResponse(status, body.clone(), headers.clone()))));
        for _ in 0..2 {
            let output = repo
                .run_watch_once_with_token()
                .assert_stderr_contains("has rate limited orch")
                .to_combined_text();
            assert!(!output.contains("token"), "{output}");
        }
        assert_eq!(github.lock_state().requests.len(), 1);
    }
}

#[test]
fn resumes_after_rate_limit_and_throttles_writes() {
    let (repo, github) = MockGitHub::start_with_repo(|_| String::new());
    let head = repo.push_branch("work", "echo x >x.txt");
    github.open_pull_request("maintainer", "work", "");
    let mut rate_limit_response =
        Some(MockResponse(429, "".into(), vec![("retry-after", "2".to_owned())]));
    github.lock_state().interceptor = Some(Box::new(move |_| rate_limit_response.take()));
    github.lock_state().sends_rate_limit_headers = true;
    let _daemon = repo.start_daemon_with_token();
    github.wait_for_status(&head, "success");

    let requests = &github.lock_state().requests;
    assert!(requests[1].received_at - requests[0].received_at >= Duration::from_secs(2));
    let writes = requests.iter().filter(|request| !request.request_line.starts_with("GET"));
    let writes: Vec<Instant> = writes.map(|request| request.received_at).collect();
    assert_eq!(writes.len(), 3);
    assert!(writes.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_secs(1)));
}

#[test]
fn truncates_reports_to_forge_limits() {
    let format_check = |n| {
        format!(
            "[[check]]\nname = '🎉{n} {}'\nrun = 'seq 9000 | sed s/^/é/; exit 1'\n",
            "é".repeat(150)
        )
    };
    let (repo, github) = MockGitHub::start_with_repo(|_| (0..14).map(format_check).collect());
    let head = repo.push_branch("work", "echo x >x.txt");
    github.open_pull_request("maintainer", "work", "");
    (0..120).for_each(|_| github.add_comment(1, "stranger", "+1"));
    repo.run_watch_once_with_token().assert_exit_code(0);
    assert_contains(&github.list_statuses(&head)[1], "failure: 14 problems; check");
    assert!(github.list_bot_comments(1)[0].ends_with("_Truncated: the size limit was reached._"));

    // orch's comment is on the second page.
    repo.push_branch("work", "echo SHOUT >x.txt");
    repo.run_watch_once_with_token().assert_exit_code(0);
    assert_eq!(github.list_bot_comments(1).len(), 1);
    assert!(github.lock_state().requests.iter().all(|request| request.status != 422));
}

#[test]
fn resends_failed_report_without_rerunning_checks() {
    let (repo, github) = MockGitHub::start_with_repo(|repo| repo.build_recording_check(""));
    let head = repo.push_branch("work", "echo bye >greeting.txt");
    github.open_pull_request("maintainer", "work", "");
    github.lock_state().interceptor = Some(Box::new(|line| {
        line.starts_with("POST").then(|| MockResponse::from_error(500, "Oops"))
    }));
    repo.run_watch_once_with_token().assert_stderr_contains("500 Oops");
    github.lock_state().interceptor = None;
    repo.run_watch_once_with_token().assert_exit_code(0);
    assert_eq!(
        (github.list_statuses(&head), repo.count_check_runs()),
        (vec!["failure: check test exited with code 1".into()], 1)
    );
}

#[test]
fn hides_token_from_logs_agents_and_checks() {
    let (repo, github) = MockGitHub::start_with_repo(|repo| {
        format!(
            "[workspace]\nenv = ['GH_*', 'ORCH_*']\n[agent]\nenv = ['*']\n{}",
            repo.build_recording_check("env >$NOTES/check-env")
        )
    });
    repo.set_role_script("judge", r#"env >"$NOTES/judge-env"; echo '{"verdict":"pass"}'"#);
    repo.push_branch("work", "echo x >x.txt");
    github.open_pull_request("maintainer", "work", "");
    github.lock_state().interceptor = Some(Box::new(|line| {
        line.starts_with("POST")
            .then(|| MockResponse::from_error(400, &format!("bad header: {TOKEN}")))
    }));
    let mut watch = repo.build_command_with_token(&["watch", "--once"]);
    watch.envs([("ORCH_LOG", "trace"), ("ORCH_WEBHOOK_SECRET", TOKEN), ("GH_OTHER", "passed")]);
    let output = CommandOutput::from_command(&mut watch)
        .assert_stderr_contains("bad header: [token]")
        .to_combined_text();
    assert!(!output.contains(TOKEN));
    for note_name in ["check-env", "judge-env"] {
        assert_contains(repo.read_note(note_name), "GH_OTHER=passed");
    }
    assert_eq!(repo.run_shell(&format!("grep -rl {TOKEN} ../home ../notes || true")), "");
}

#[test]
fn scopes_token_to_host_and_ignores_external_redirects() {
    let (repo, github) = MockGitHub::start_with_repo(|_| String::new());
    let mut watch = repo.build_orch_command(&["watch", "--once"]);
    watch.envs([("GITHUB_TOKEN", "for-another-host"), ("GITEA_TOKEN", "for-another-kind")]);
    CommandOutput::from_command(&mut watch).assert_stderr_contains("there is no token");
    assert!(github.lock_state().requests.is_empty());

    let script = format!(
        "#!/bin/sh\n[ \"$*\" = 'auth token --hostname {}' ] && echo {TOKEN}\n",
        &github.url()[7..]
    );
    orch::internals::write_executable(&repo.resolve_path("bin/gh"), &script).unwrap();
    let other_host = MockGitHub::start(&repo);
    let location = vec![("location", other_host.url())];
    github.lock_state().interceptor =
        Some(Box::new(move |_| Some(MockResponse(307, "".into(), location.clone()))));
    CommandOutput::from_command(&mut watch).assert_stderr_contains("307");
    assert_eq!(github.lock_state().requests[0].authorization, Some(format!("token {TOKEN}")));
    assert!(other_host.lock_state().requests.is_empty());
}

#[test]
fn reports_line_of_forge_config_errors() {
    let repo = TestRepo::new();
    for (line, expected_error) in [
        ("kind = 'githb'", "did you mean `github`"),
        ("url = 'git.example.com'", "`forge.url` must be an http or https URL"),
        ("url = 'https://me:hush@git.example.com'", "must not contain credentials"),
        ("repository = 'app'", "owner/name"),
    ] {
        repo.write_file(".orch/config.toml", format!("[forge]\n{line}\n"));
        repo.run_orch(&["check"])
            .assert_exit_code(2)
            .assert_stderr_contains("config.toml:2")
            .assert_stderr_contains(expected_error);
    }
}

#[test]
fn init_and_doctor_detect_protected_trunk() {
    let (repo, github) = MockGitHub::start_with_repo(|_| String::new());
    let run_doctor =
        || CommandOutput::from_command(&mut repo.build_command_with_token(&["doctor"]));
    run_doctor().assert_exit_code(0).assert_stdout_contains("origin/main accepts pushes");
    github.lock_state().is_protected = true;
    run_doctor()
        .assert_stdout_contains("origin/main is protected")
        .assert_stdout_contains("land = \"pr\"");
    let run_count = repo.list_runs().len();
    repo.run_orch(&["doctor"]).assert_exit_code(1).assert_stdout_contains("there is no token");
    assert_eq!(repo.list_runs().len(), run_count);

    // Without a config, the forge kind is detected from the remote.
    repo.run_shell(&format!(
        "rm -r .orch; git remote set-url origin {}/team/app.git",
        github.url()
    ));
    repo.run_orch(&["init"]).assert_exit_code(0).assert_stdout_contains("main is protected");
    assert_contains(repo.read_file(".orch/config.toml"), "[watch]\nland = \"pr\"");
    repo.run_orch(&["check"]).assert_exit_code(0);
}
