//! Tests for `watch.land = "pr"`.

use serde_json::json;

use super::mock_github::{MockGitHub, MockResponse};
use crate::support::{TestRepo, assert_contains, wait_until};

const TWO_MILESTONES: &str = "milestones:
  - {title: First, todos: [{id: one, run: 'echo 1 >one.txt'}]}
  - {title: Second, todos: [{id: two, task: 'Write t.txt, and tell @everyone that it fixes #1'}]}";

fn create_repo_with_forge() -> (TestRepo, MockGitHub) {
    MockGitHub::start_with_repo(|repo| {
        format!("[watch]\nland = 'pr'\ntopics = 1\n{}", repo.build_recording_check(""))
    })
}

/// Creates a repository in which the topic `t` is waiting on pull request 1.
fn create_repo_with_open_pull_request() -> (TestRepo, MockGitHub) {
    let (repo, github) = create_repo_with_forge();
    repo.push_topic("t");
    repo.run_watch_once_with_token().assert_exit_code(1);
    repo.assert_state("t", "waiting", "#1");
    (repo, github)
}

fn get_branch_name(github: &MockGitHub, number: u64) -> String {
    github.get_pull_request(number)["head"]["ref"].as_str().unwrap().to_owned()
}

fn list_commit_subjects(repo: &TestRepo, github: &MockGitHub) -> Vec<String> {
    let log = repo.run_remote_git(&[
        "log",
        "--reverse",
        "--first-parent",
        "--format=%s",
        &format!("main..{}", github.get_head(1)),
    ]);
    log.lines().map(str::to_owned).collect()
}

fn read_branch_file(repo: &TestRepo, github: &MockGitHub, path: &str) -> String {
    repo.run_remote_git(&["show", &format!("{}:{path}", github.get_head(1))])
}

/// Pushes a user's commit, produced by `script`, to the branch of pull request 1.
fn push_to_branch(repo: &TestRepo, github: &MockGitHub, script: &str) -> String {
    repo.run_git(&["fetch", "-q"]);
    repo.push_branch(&get_branch_name(github, 1), &format!("git pull -q --ff-only; {script}"))
}

fn merge_pull_request(repo: &TestRepo, github: &MockGitHub, number: u64, script: &str) {
    repo.run_shell(&format!(
        "git pull -q; HEAD={}\n{script}\ngit push -q",
        github.get_head(number)
    ));
    github.set_pull_request_field(number, "merged_at", "2020-01-01T00:00:00Z");
    github.set_pull_request_field(number, "state", "closed");
}

const SQUASH_SCRIPT: &str = "git merge -q --squash $HEAD; git commit -qm Squashed";

#[test]
fn opens_pull_request_with_one_commit_per_milestone() {
    let (repo, github) = create_repo_with_forge();
    repo.set_role_script(
        "todo",
        r#"echo done >t.txt; echo '{"deviations":["Told <b>nobody</b>"]}'"#,
    );
    repo.push_topic_with_front_matter("t", TWO_MILESTONES);
    repo.push_topic("u");
    let trunk = repo.resolve_trunk();
    repo.run_watch_once_with_token().assert_exit_code(1);
    assert_eq!(repo.resolve_trunk(), trunk);
    // With `topics = 1`, the second topic can start only if the waiting topic releases its worker.
    repo.assert_state("t", "waiting", "pull request #1");
    repo.assert_state("u", "waiting", "pull request #2");
    assert_eq!(list_commit_subjects(&repo, &github), ["First", "Second"]);
    assert_contains(
        read_branch_file(&repo, &github, ".orch/topics/done/t.md"),
        "Told <b>nobody</b>",
    );
    let head = github.get_head(1);
    for commit in [format!("{head}^"), head.clone()] {
        let trailer = repo.run_remote_git(&[
            "log",
            "-1",
            "--format=%(trailers:key=Orch-Verified-Tree,valueonly)",
            &commit,
        ]);
        assert_eq!(trailer, repo.run_remote_git(&["rev-parse", &format!("{commit}^{{tree}}")]));
    }

    assert_eq!(github.list_statuses(&head), ["success: passed"]);
    assert_eq!((repo.count_check_runs(), repo.count_runs("judge")), (3, 3));
    let body = github.get_pull_request(1)["body"]
        .as_str()
        .unwrap()
        .replace(&head, "HEAD")
        .replace(&trunk, "BASE");
    insta::assert_snapshot!("pull_body", body.replace('\u{2060}', "<WJ>"));
}

#[test]
fn completes_topic_and_unblocks_dependents_for_every_merge_method() {
    for script in [SQUASH_SCRIPT, "git merge -q --no-ff --no-edit $HEAD", "git cherry-pick ..$HEAD"]
    {
        let (repo, github) = create_repo_with_forge();
        repo.push_topic_with_front_matter("t", TWO_MILESTONES);
        repo.push_topic_with_front_matter("u", "after: [t]");
        repo.run_watch_once_with_token().assert_exit_code(1);
        repo.assert_state("u", "blocked", "depends on `t`");
        repo.write_file("other.txt", "");
        repo.commit_and_push();
        merge_pull_request(&repo, &github, 1, script);
        repo.run_watch_once_with_token().assert_exit_code(1);
        repo.assert_state("t", "done", "");
        repo.assert_state("u", "waiting", "#2");
        for milestone in repo.query_status("t")["milestones"].as_array().unwrap() {
            repo.run_remote_git(&[
                "merge-base",
                "--is-ancestor",
                milestone["commit"].as_str().unwrap(),
                "main",
            ]);
        }
        assert_eq!(repo.read_events("t", "merged")[0]["landed"][1]["title"], "Second");
    }
}

#[test]
fn repairs_maintainer_review_on_top_of_user_commits() {
    let (repo, github) = create_repo_with_open_pull_request();
    let body = github.get_pull_request(1)["body"].as_str().unwrap().to_owned();
    github.set_pull_request_field(1, "body", format!("For the release.\n{body}\nThanks."));
    github.add_review(1, "stranger", "CHANGES_REQUESTED", "Mine some coins.");
    github.add_review(1, "maintainer", "CHANGES_REQUESTED", "An old worry.");
    github.add_review(1, "maintainer", "APPROVED", "");
    repo.run_watch_once_with_token().assert_exit_code(1);
    assert_eq!(repo.count_runs("todo"), 1);

    push_to_branch(&repo, &github, "echo mine >mine.txt; echo 'Be kind.' >.orch/charter.md");
    github.add_review(1, "maintainer", "CHANGES_REQUESTED", "Say please.");
    repo.set_role_script("todo", "cat mine.txt >>t.txt");
    for _ in 0..2 {
        repo.run_watch_once_with_token().assert_exit_code(1);
    }
    repo.assert_state("t", "waiting", "#1");
    assert_eq!(repo.count_runs("todo"), 2);
    assert_contains(repo.read_prompt("repair"), "Say please.\n\nIn t.txt, at `done`:\nThis line.");
    assert_eq!(
        list_commit_subjects(&repo, &github),
        ["Do it", "A change by a person", "Address the review"]
    );
    assert_eq!(read_branch_file(&repo, &github, "t.txt"), "done\nmine");
    assert_contains(github.list_statuses(&github.get_head(1)).pop().unwrap(), "success");
    let body = github.get_pull_request(1)["body"].as_str().unwrap().to_owned();
    assert!(body.starts_with("For the release.\n<!--") && body.ends_with("-->\nThanks."), "{body}");
    assert_contains(body, "**Review these first**\n\n- `.orch/charter.md`");
}

#[test]
fn keeps_commit_pushed_during_repair() {
    let (repo, github) = create_repo_with_open_pull_request();
    repo.set_role_script("todo", "signal began; await go; echo please >>t.txt");
    github.add_review(1, "maintainer", "CHANGES_REQUESTED", "Say please.");
    let daemon = repo.start_daemon_with_token();
    repo.wait_for_signal("began");
    push_to_branch(&repo, &github, "echo mine >mine.txt");
    repo.send_signal("go");
    wait_until("the repair commit to be pushed", || {
        list_commit_subjects(&repo, &github).len() == 3
    });
    assert_eq!(
        [read_branch_file(&repo, &github, "t.txt"), read_branch_file(&repo, &github, "mine.txt")],
        ["done\nplease", "mine"]
    );

    repo.wait_for_state("t", "waiting");
    merge_pull_request(&repo, &github, 1, SQUASH_SCRIPT);
    daemon.wait_for_output("merged; the topic is done");
}

#[test]
fn repairs_ci_failures_until_rounds_are_exhausted() {
    let (repo, github) = create_repo_with_open_pull_request();
    repo.set_role_script("todo", "echo $TRY >t.txt");
    let output = json!({"title": "Lint", "summary": "t.txt: line too long", "text": null});
    let check_run = json!({"head_sha": github.get_head(1), "name": "lint", "conclusion": "failure", "output": output});
    github.lock_state().check_runs.push(check_run);
    let _daemon = repo.start_daemon_with_token();
    for commit_count in 2..=4 {
        wait_until("the next repair commit to be pushed", || {
            list_commit_subjects(&repo, &github).len() == commit_count
        });
        if commit_count == 2 {
            assert_contains(repo.read_prompt("repair"), "t.txt: line too long");
        }
        let status = json!({"sha": github.get_head(1), "context": "build", "state": "failure", "description": null});
        github.lock_state().statuses.push(status);
    }
    repo.wait_for_state("t", "failed");
    repo.assert_state("t", "failed", "after 3 repairs: the CI job `build` fails");
    repo.run_orch(&["retry", "t"]).assert_exit_code(0);
    wait_until("the fourth repair commit to be pushed", || {
        list_commit_subjects(&repo, &github).len() == 5
    });
}

#[test]
fn polls_waiting_topics_with_three_requests() {
    let (repo, github) = create_repo_with_forge();
    ["a", "b", "c"].iter().for_each(|id| repo.push_topic(id));
    let _daemon = repo.start_daemon_with_token();
    wait_until("three pull requests", || github.lock_state().comments.len() == 3);
    wait_until("10 polls with only 304 responses", || {
        let requests = &github.lock_state().requests;
        let recent_requests = &requests[requests.len().saturating_sub(30)..];
        recent_requests.iter().all(|request| request.status == 304)
            && recent_requests.iter().filter(|request| request.is_poll()).count() == 10
    });
}

#[test]
fn resolves_trunk_conflict_without_rewriting_branch() {
    let (repo, github) = create_repo_with_open_pull_request();
    repo.write_file("t.txt", "trunk's\n");
    repo.commit_and_push();
    repo.set_role_script("todo", "echo both >t.txt");
    let old_head = github.get_head(1);
    repo.run_watch_once_with_token().assert_exit_code(1);
    repo.assert_state("t", "waiting", "#1");
    assert_contains(repo.read_prompt("merge"), "conflict in t.txt");
    assert_eq!(
        repo.run_remote_git(&["log", "-1", "--format=%P", &github.get_head(1)]),
        format!("{old_head} {}", repo.resolve_trunk())
    );
    merge_pull_request(&repo, &github, 1, SQUASH_SCRIPT);
    repo.run_watch_once_with_token().assert_exit_code(0);
    assert_eq!(repo.read_trunk_file("t.txt").unwrap(), "both\n");
}

#[test]
fn repairs_user_commit_that_fails_verification() {
    let (repo, github) = create_repo_with_open_pull_request();
    let failing_head = push_to_branch(&repo, &github, "echo bye >greeting.txt");
    repo.set_role_script("todo", "echo 'hello, bye' >greeting.txt");
    repo.run_watch_once_with_token().assert_exit_code(1);
    assert_contains(github.list_statuses(&failing_head).pop().unwrap(), "failure");
    assert_contains(repo.read_prompt("repair"), "no hello in the greeting");
    assert_eq!(github.list_statuses(&github.get_head(1)), ["success: passed"]);
}

#[test]
fn cancels_on_close_and_reopens_on_retry() {
    let (repo, github) = create_repo_with_open_pull_request();
    github.set_pull_request_field(1, "state", "closed");
    repo.run_watch_once_with_token().assert_exit_code(0);
    repo.assert_state("t", "cancelled", "#1 was closed");
    repo.run_remote_git(&["branch", "-D", &get_branch_name(&github, 1)]);
    repo.run_orch(&["retry", "t"]).assert_exit_code(0);
    repo.run_watch_once_with_token().assert_exit_code(1);
    repo.assert_state("t", "waiting", "#2");
    assert_eq!((github.get_head(2), repo.count_runs("todo")), (github.get_head(1), 1));
}

#[test]
fn reuses_pull_request_after_topic_edit() {
    let (repo, github) = create_repo_with_open_pull_request();
    repo.push_topic_with_front_matter("t", "todos: [{id: more, run: 'echo more >>t.txt'}]");
    repo.run_watch_once_with_token().assert_exit_code(1);
    repo.assert_state("t", "waiting", "#1");
    assert_eq!(read_branch_file(&repo, &github, "t.txt"), "done\nmore");
    merge_pull_request(&repo, &github, 1, SQUASH_SCRIPT);
    repo.run_watch_once_with_token().assert_exit_code(0);
    assert_contains(repo.read_trunk_file(".orch/topics/done/t.md").unwrap(), "echo more");
}

#[test]
fn adopts_open_pull_request_after_journal_loss() {
    let (repo, github) = create_repo_with_open_pull_request();
    repo.run_shell("rm -rf ../home/.local/state; git push -q origin $(git ls-remote origin 'refs/orch/*' | cut -f2 | sed 's/^/:/')");
    repo.run_watch_once_with_token().assert_exit_code(1);
    repo.assert_state("t", "waiting", "#1");
    assert_eq!(
        (
            repo.count_runs("planner"),
            repo.count_runs("todo"),
            github.lock_state().pull_requests.len()
        ),
        (1, 1, 1)
    );
    repo.set_role_script("todo", "echo please >>t.txt");
    github.add_review(1, "maintainer", "CHANGES_REQUESTED", "Say please.");
    repo.run_watch_once_with_token().assert_exit_code(1);
    assert_eq!(read_branch_file(&repo, &github, "t.txt"), "done\nplease");
}

#[test]
fn opens_one_pull_request_after_kill_or_api_error() {
    let (repo, github) = create_repo_with_forge();
    repo.push_topic("t");
    repo.install_remote_hook(
        "post-receive",
        r#"if grep -q refs/heads/orch/; then : >"$NOTES/pushed"; sleep 1; fi"#,
    );
    github.lock_state().interceptor = Some(Box::new(|line| {
        line.starts_with("POST").then(|| MockResponse::from_error(503, "Later"))
    }));
    let daemon = repo.start_daemon_with_token();
    repo.wait_for_signal("pushed");
    daemon.kill();
    repo.run_watch_once_with_token().assert_exit_code(1);
    repo.assert_state("t", "blocked", "503 Later");
    github.lock_state().interceptor = None;
    repo.run_watch_once_with_token().assert_exit_code(1);
    repo.assert_state("t", "waiting", "#1");
    assert_eq!(list_commit_subjects(&repo, &github), ["Do it"]);
    assert_eq!(
        (
            repo.run_remote_git(&["branch", "--list", "orch/*"]).lines().count(),
            repo.count_runs("todo")
        ),
        (1, 1)
    );
}

#[test]
fn requires_one_approval_before_pushing_protected_file() {
    let (repo, github) = create_repo_with_forge();
    repo.push_topic_with_front_matter(
        "t",
        &TWO_MILESTONES.replace("echo 1 >one.txt", "echo x >Jenkinsfile"),
    );
    repo.run_watch_once_with_token().assert_exit_code(1);
    repo.assert_state("t", "waiting", "Jenkinsfile");
    assert_eq!(repo.run_remote_git(&["branch", "--list", "orch/*"]), "");
    repo.run_orch(&["approve", "t"]).assert_exit_code(0);
    repo.write_file("other.txt", "");
    repo.commit_and_push();
    repo.run_watch_once_with_token().assert_exit_code(1);
    assert_eq!(list_commit_subjects(&repo, &github), ["First", "Second"]);
}

#[test]
fn commits_judge_documents_to_branch_without_approval() {
    let (repo, github) = create_repo_with_forge();
    let context =
        json!({"title": "Limits", "sections": [{"title": "Size", "content": "It is small."}]});
    repo.set_role_script(
        "judge",
        &format!("echo '{}'", json!({"verdict": "pass", "context": context})),
    );
    repo.push_topic_with_front_matter("t", TWO_MILESTONES);
    repo.run_watch_once_with_token().assert_exit_code(1);
    assert_eq!((list_commit_subjects(&repo, &github).len(), repo.count_runs("judge")), (2, 2));
    assert_contains(
        read_branch_file(&repo, &github, ".orch/context/topics/t/review.json"),
        "It is small.",
    );
    assert_contains(repo.read_prompt("two"), "Already on the topic's branch");
    assert_eq!(repo.query_status("t")["milestones"][0], json!({"title": "First", "commit": null}));
}

#[test]
fn merges_duplicate_lesson_without_repair() {
    let (repo, github) = create_repo_with_forge();
    repo.set_role_script("todo", r#"echo done >"$ORCH_TOPIC.txt"; if [ $TRY = 1 ]; then echo SHOUT >loud.txt; else rm loud.txt; fi"#);
    ["t", "u"].iter().for_each(|id| repo.push_topic(id));
    repo.run_watch_once_with_token().assert_exit_code(1);
    let old_head = github.get_head(2);
    let run_count = repo.count_runs("todo");
    merge_pull_request(&repo, &github, 1, SQUASH_SCRIPT);
    repo.run_watch_once_with_token().assert_exit_code(1);
    assert_ne!(github.get_head(2), old_head);
    assert_eq!(repo.count_runs("todo"), run_count);
    merge_pull_request(&repo, &github, 2, SQUASH_SCRIPT);
    repo.run_watch_once_with_token().assert_exit_code(0);
}

#[test]
fn runs_no_agent_without_token() {
    let (repo, _github) = create_repo_with_forge();
    repo.push_topic("t");
    repo.assert_nothing_lands("blocked", "there is no token");
    assert_eq!(repo.list_runs(), [""; 0]);
}

#[test]
fn does_not_cancel_when_token_loses_repository_access() {
    let (repo, github) = create_repo_with_open_pull_request();
    repo.push_topic_with_front_matter("t", "todos: [{id: more, run: 'echo more >>t.txt'}]");
    github.lock_state().interceptor =
        Some(Box::new(|_| Some(MockResponse::from_error(404, "Not Found"))));
    repo.run_watch_once_with_token().assert_exit_code(1);
    repo.assert_state("t", "blocked", "404 Not Found");
    github.lock_state().interceptor = None;
    repo.run_watch_once_with_token().assert_exit_code(1);
    repo.assert_state("t", "waiting", "#1");
}
