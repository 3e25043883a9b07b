//! Tests for `orch verify` in CI, which execute the workflow scripts as a CI runner would.

use std::process::Command;

use serde_json::{Value, json};

use super::RULE;
use crate::support::{CommandOutput, TestRepo, assert_contains};

fn create_ci_repo() -> TestRepo {
    let repo = TestRepo::new();
    repo.push_rules(RULE);
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_orch"), repo.resolve_path("bin/orch")).unwrap();
    repo
}

fn parse_yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// Builds a workflow step that runs `script` with the payload `event` and no token.
fn build_step_command(repo: &TestRepo, script: &Value, event: Value) -> Command {
    std::fs::write(repo.resolve_path("event.json"), event.to_string()).unwrap();
    let mut step = repo.build_command("bash");
    step.args(["-eo", "pipefail", "-c", script.as_str().unwrap()]).env("GITHUB_ACTIONS", "true");
    for (name, file) in
        [("EVENT_PATH", "event.json"), ("STEP_SUMMARY", "summary"), ("OUTPUT", "output")]
    {
        step.env(format!("GITHUB_{name}"), repo.resolve_path(file));
    }
    step
}

fn build_pull_request_event(head: &str, stale_base: &str) -> Value {
    let base = json!({"ref": "main", "sha": stale_base});
    json!({"pull_request": {"title": "Add x", "body": "It is needed.", "head": {"sha": head}, "base": base}})
}

/// Returns the lines of `log` that a runner would interpret as workflow commands.
fn extract_workflow_commands(log: &str) -> Vec<&str> {
    let mut workflow_commands = Vec::new();
    let mut resume_token = None;
    for line in log.lines().map(str::trim) {
        if resume_token.is_some() {
            resume_token.take_if(|token| *token == line);
        } else if let Some(token) = line.strip_prefix("::stop-commands::") {
            resume_token = Some(format!("::{token}::"));
        } else if line.starts_with("::") || line.contains("##[") {
            workflow_commands.push(line);
        }
    }
    workflow_commands
}

#[test]
fn workflow_reports_verdict_for_pull_request_and_merge_group() {
    let repo = create_ci_repo();
    repo.run_orch(&["init", "--ci", "github"])
        .assert_exit_code(0)
        .assert_stdout_contains("ORCH_IMAGE")
        .assert_stdout_contains("required check");
    repo.commit_and_push();
    let workflow = parse_yaml(&repo.read_file(".github/workflows/orch-verify.yml"));
    let events = workflow["on"].as_object().unwrap();
    let job = &workflow["jobs"]["orch-verify"];
    assert_eq!(Vec::from_iter(events.keys()), ["pull_request", "merge_group"]);
    assert_eq!(workflow["permissions"], json!({"contents": "read"}));
    assert!(
        !["\"if\"", "\"paths", "\"needs\""].iter().any(|key| workflow.to_string().contains(key))
    );

    let script = &job["steps"][1]["run"];
    let base = repo.resolve_trunk();
    let [failing_head, passing_head] = [("bad", "echo SHOUT >x.txt"), ("good", "echo x >x.txt")]
        .map(|(name, script)| repo.push_branch(name, script));
    for (head, exit_code) in [(&failing_head, 1), (&passing_head, 0)] {
        let merge_group = json!({"merge_group": {"head_sha": head, "base_sha": base}});
        for event in [build_pull_request_event(head, &base), merge_group] {
            CommandOutput::from_command(&mut build_step_command(&repo, script, event))
                .assert_exit_code(exit_code);
        }
    }
    assert_eq!(repo.count_runs("judge"), 0);
    CommandOutput::from_command(
        build_step_command(&repo, script, build_pull_request_event(&passing_head, &base))
            .env("ANTHROPIC_API_KEY", "dummy"),
    )
    .assert_exit_code(0);
    assert_contains(repo.read_prompt("judge"), "Add x\n\nIt is needed.");
}

#[test]
fn ignores_stale_test_merge_and_event_base() {
    let repo = create_ci_repo();
    let stale_base = repo.resolve_trunk();
    let head = repo.push_branch("work", "echo x >x.txt");
    repo.run_shell("git checkout -q --detach; git merge -q --no-ff --no-edit work; git push -q origin HEAD:refs/pull/1/merge; git checkout -q main");
    repo.write_file("tests/no-x.sh", "test ! -e x.txt\n");
    repo.commit_and_push();
    let url = format!("file://{}", repo.resolve_path("origin.git").display());
    repo.run_shell(&format!("git init -q ../ci; cd ../ci; git remote add origin {url}; git fetch -q --depth=1 origin refs/pull/1/merge; git checkout -q FETCH_HEAD"));

    let mut step = build_step_command(
        &repo,
        &json!("orch verify --json"),
        build_pull_request_event(&head, &stale_base),
    );
    let report = CommandOutput::from_command(step.current_dir(repo.resolve_path("ci")))
        .assert_exit_code(1)
        .parse_json();
    assert_eq!((&report["head"], &report["base"]), (&json!(head), &json!(repo.resolve_trunk())));
    assert_contains(
        repo.read_file("../summary"),
        &format!("Head {head}, merged into base {}", repo.resolve_trunk()),
    );
}

#[test]
fn escapes_pull_request_content_in_commands_and_markup() {
    let repo = create_ci_repo();
    let head =
        repo.push_branch("names", "echo SHOUT >'a,b:c%0A`.txt'; echo SHOUT >'x\n::add-mask::y'");
    let log = CommandOutput::from_command(&mut build_step_command(
        &repo,
        &json!("orch verify"),
        build_pull_request_event(&head, ""),
    ))
    .assert_exit_code(1);
    assert_eq!(
        extract_workflow_commands(&log.stdout),
        [
            "::error file=a%2Cb%3Ac%250A`.txt,line=1,title=no-shouting::Say it quietly.",
            "::error file=x%0A%3A%3Aadd-mask%3A%3Ay,line=1,title=no-shouting::Say it quietly.",
        ]
    );
    assert_contains(repo.read_file("../summary"), "- `` a,b:c%0A`.txt:1 ``: Say it quietly");

    let script = "printf '::set-output name=x::y\\n##[warning]z\\n```\\n<img src=x>\\n'; exit 1";
    repo.write_file("tests/loud.sh", script);
    let head = repo.push_branch("output", "");
    for script in ["orch verify", "orch verify --json"] {
        let log = CommandOutput::from_command(&mut build_step_command(
            &repo,
            &json!(script),
            build_pull_request_event(&head, ""),
        ))
        .assert_exit_code(1);
        let workflow_commands =
            [extract_workflow_commands(&log.stdout), extract_workflow_commands(&log.stderr)]
                .concat();
        assert_eq!(
            workflow_commands,
            [
                "::error title=check test exited with code 1::::set-output name=x::y%0A## [warning]z%0A```%0A<img src=x>"
            ]
        );
    }
    assert_contains(
        repo.read_file("../summary"),
        "````\n::set-output name=x::y\n##[warning]z\n```\n<img src=x>\n````",
    );
}

#[test]
fn limits_annotations_and_summary_for_many_violations() {
    let repo = create_ci_repo();
    let head = repo.push_branch("flood", "yes SHOUT | head -n 30000 >loud.txt");
    let log = CommandOutput::from_command(&mut build_step_command(
        &repo,
        &json!("orch verify"),
        build_pull_request_event(&head, ""),
    ))
    .assert_exit_code(1);
    assert_eq!(extract_workflow_commands(&log.stdout).len(), 10);
    assert_contains(repo.read_file("../summary"), "The file has 30000 such lines");
    assert_contains(repo.read_file("../summary"), "- and 50 more");
}

#[test]
fn action_forwards_inputs_and_outputs_verdict() {
    let repo = create_ci_repo();
    let action = parse_yaml(include_str!("../../../../hooks/verify/action.yml"));
    let [install_script, verify_script] =
        [0, 1].map(|index| &action["runs"]["steps"][index]["run"]);
    CommandOutput::from_command(&mut build_step_command(&repo, install_script, json!({})))
        .assert_exit_code(0);
    let [failing_head, passing_head] = [("bad", "echo SHOUT >x.txt"), ("good", "echo x >x.txt")]
        .map(|(name, script)| repo.push_branch(name, script));
    for (head, exit_code) in [(passing_head, 0), (failing_head, 1), ("0".repeat(40), 2)] {
        let inputs = [("JUDGE", "false"), ("SANDBOX", "false"), ("SARIF", "../a b.sarif")];
        CommandOutput::from_command(
            build_step_command(&repo, verify_script, build_pull_request_event(&head, ""))
                .envs(inputs),
        )
        .assert_exit_code(exit_code);
    }
    assert_eq!(repo.read_file("../output"), "verdict=pass\nverdict=fail\nverdict=error\n");
    assert_contains(repo.read_file("../a b.sarif"), "\"executionSuccessful\": false");
    assert_eq!(repo.count_runs("judge"), 0);
}

#[test]
fn gitlab_job_verifies_merge_request() {
    let repo = create_ci_repo();
    repo.write_file(".gitlab-ci.yml", "stages: [test]\n");
    repo.run_orch(&["init", "--ci", "gitlab"])
        .assert_exit_code(0)
        .assert_stdout_contains("kept your .gitlab-ci.yml")
        .assert_stdout_contains("under `include:`");
    repo.commit_and_push();
    let job = parse_yaml(&repo.read_file(".gitlab/ci/orch.yml"));
    let head = repo.push_branch("work", "echo x >x.txt");
    let variables = [
        ("EVENT_TYPE", "merged_result"),
        ("SOURCE_BRANCH_SHA", &*head),
        ("TARGET_BRANCH_NAME", "main"),
        ("TITLE", "--add $(x)"),
    ];
    let mut shell = repo.build_command("sh");
    shell
        .args(["-ec", job["orch-verify"]["script"][0].as_str().unwrap()])
        .env("ANTHROPIC_API_KEY", "dummy");
    shell.envs(variables.map(|(name, value)| (format!("CI_MERGE_REQUEST_{name}"), value)));
    CommandOutput::from_command(&mut shell).assert_exit_code(0).assert_stdout_contains(&head[..7]);
    assert_contains(repo.read_prompt("judge"), "--add $(x)");

    repo.run_git(&["checkout", "-q", "work"]);
    CommandOutput::from_command(shell.env("CI_MERGE_REQUEST_EVENT_TYPE", "merge_train"))
        .assert_exit_code(0);
    assert_contains(repo.read_prompt("judge"), "A change by a person");
}

#[test]
fn gitea_workflow_does_not_shadow_existing_workflows() {
    let repo = create_ci_repo();
    repo.write_file(".github/workflows/test.yml", "");
    repo.run_orch(&["init", "--ci", "gitea"])
        .assert_exit_code(0)
        .assert_stdout_contains("wrote .github/workflows/orch-verify.yml");
    repo.run_shell("rm -r .github");
    repo.run_orch(&["init", "--ci", "forgejo"])
        .assert_exit_code(0)
        .assert_stdout_contains("git add .orch .claude/settings.agents.json .gitea/");
    let workflow = parse_yaml(&repo.read_file(".gitea/workflows/orch-verify.yml"));
    assert_eq!(Vec::from_iter(workflow["on"].as_object().unwrap().keys()), ["pull_request"]);
}

#[test]
fn passes_original_commit_messages_to_judge_in_merge_queue() {
    let repo = create_ci_repo();
    repo.push_branch("work", "echo x >x.txt; git add .; git commit -qm 'Add x, which is needed'");
    repo.run_shell(
        "git checkout -q --detach; git merge -q --no-ff -m 'Merge pull request #1' work",
    );
    let merge_group =
        json!({"head_sha": repo.run_git(&["rev-parse", "HEAD"]), "base_sha": repo.resolve_trunk()});
    CommandOutput::from_command(&mut build_step_command(
        &repo,
        &json!("orch verify"),
        json!({"merge_group": merge_group}),
    ))
    .assert_exit_code(0);
    assert_contains(repo.read_prompt("judge"), "Add x, which is needed");
}

#[test]
fn workflow_supports_checkout_owned_by_another_user() {
    let repo = create_ci_repo();
    let workflow = parse_yaml(include_str!("../../../../hooks/ci/github.yml"));
    let event = build_pull_request_event(&repo.push_branch("work", "echo x >x.txt"), "");
    for (script, exit_code) in
        [(&json!("orch verify"), 2), (&workflow["jobs"]["orch-verify"]["steps"][1]["run"], 0)]
    {
        let mut step = build_step_command(&repo, script, event.clone());
        CommandOutput::from_command(step.env("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1"))
            .assert_exit_code(exit_code);
    }
}
