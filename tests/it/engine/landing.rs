//! End-to-end tests from a pushed topic to commits on trunk.

use serde_json::json;

use crate::support::{DaemonProcess, TestEnv, TestRepo, assert_contains, wait_until};

#[test]
fn lands_topic_as_verified_commit_with_trailers() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script("todo", r#"touch t.txt; echo '{"summary":"Added t.","deviations":["Left it empty."],"cost_usd":0.25}'"#);
    let base = repo.resolve_trunk();
    let blob = repo.run_git(&["rev-parse", "HEAD:.orch/topics/t.md"]);

    let output = repo.run_watch_once().assert_exit_code(0);
    assert!(
        !output.to_combined_text().contains('\u{1b}'),
        "piped output must not contain escape sequences"
    );
    let tree = repo.run_remote_git(&["rev-parse", "HEAD^{tree}"]);
    assert_eq!(
        repo.run_remote_git(&["log", "-1", "--format=%P%n%an%n%B"]),
        format!(
            "{base}\nTester\nDo it\n\n- Added t.\n\nOrch-Topic: t\nOrch-Attempt: {blob}.0\nOrch-Milestone: 1\nOrch-Verified-Tree: {tree}"
        )
    );
    assert_eq!(repo.read_trunk_file(".orch/topics/t.md"), None);
    assert!(
        repo.read_trunk_file(".orch/topics/done/t.md")
            .unwrap()
            .ends_with("# The t topic\n\n## Deviations\n\n- Left it empty.\n")
    );
    assert_eq!(repo.list_runs(), ["planner t", "todo t work", "judge t"]);
    assert_contains(repo.read_prompt("judge"), "Left it empty.");
    let milestones = json!([{"title": "Do it", "commit": repo.resolve_trunk()}]);
    assert_eq!(
        repo.query_status("t"),
        json!({"id": "t", "state": "done", "reason": "", "next": null, "cost_usd": 0.25, "unpriced_runs": 2, "milestones": milestones})
    );
}

#[test]
fn commits_each_milestone_and_archives_topic_last() {
    let repo = TestRepo::new();
    repo.push_topic_with_front_matter("t", "milestones:\n- {title: One, todos: [{id: a, run: touch a}]}\n- {title: Two, todos: [{id: b, run: cp a b}]}");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.list_landed_milestones(), ["t 1", "t 2"]);
    assert_eq!(
        repo.run_remote_git(&["diff", "--name-only", "--no-renames", "HEAD~2", "HEAD~"]),
        "a"
    );
    assert_eq!(
        repo.run_remote_git(&["diff", "--name-only", "--no-renames", "HEAD~", "HEAD"]),
        ".orch/topics/done/t.md\n.orch/topics/t.md\nb"
    );
    assert_eq!(repo.list_runs(), ["judge t", "judge t"]);
}

#[test]
fn orders_topics_by_priority_and_dependencies() {
    let repo = TestRepo::new();
    repo.push_config("[watch]\ntopics = 1");
    repo.push_topic_with_front_matter("a", "priority: 9");
    repo.push_topic_with_front_matter("b", "priority: 1\nafter: [c]");
    repo.push_topic("c");
    repo.push_topic_with_front_matter("d", "priority: 2");
    repo.assert_state("b", "blocked", "depends on `c`");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.list_landed_milestones(), ["d 1", "c 1", "b 1", "a 1"]);
}

#[test]
fn passes_check_output_and_judge_gaps_to_repair() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script("todo", "case $TRY in 1) echo bye;; 2) echo hello there;; 3) echo hello there.;; esac >greeting.txt");
    repo.set_role_script("judge", r#"[ $TRY = 1 ] && echo '{"verdict":"gaps","gaps":["End with a full stop."]}' || echo '{"verdict":"pass"}'"#);
    repo.run_watch_once().assert_exit_code(0);
    assert_contains(repo.read_prompt("repair"), "no hello in the greeting");
    assert_contains(repo.read_prompt("repair-2"), "End with a full stop.");
    assert_eq!(repo.read_trunk_file("greeting.txt").unwrap(), "hello there.\n");
}

#[test]
fn archives_topic_when_judge_accepts_empty_diff() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script("todo", "true");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(
        repo.run_remote_git(&["diff", "--name-only", "--no-renames", "HEAD~", "HEAD"]),
        ".orch/topics/done/t.md\n.orch/topics/t.md"
    );
}

#[test]
fn allows_may_change_paths_and_compatible_test_edits() {
    let repo = TestRepo::new();
    repo.push_config("[verify]\njudge = false");
    repo.push_topic_with_front_matter("opens", "may_change: [tests/**, check.sh]\ntodos: [{id: a, run: 'echo hi >greeting.txt; sed -i s/hello/hi/ tests/*; echo >>check.sh'}]");
    repo.push_topic_with_front_matter("adds", "after: opens\ntodos: [{id: a, run: 'echo true >>tests/greeting.sh; echo true >tests/new.sh'}]");
    repo.run_watch_once().assert_exit_code(0);
}

#[test]
fn ignores_preexisting_forbidden_line() {
    let repo = TestRepo::new();
    repo.push_rules("[[forbid]]\nid = 'no-hello'\npaths = ['*.txt']\npattern = 'hello'\nexcept = '^#'\nmessage = 'No.'");
    repo.push_topic("t");
    repo.set_role_script("todo", "echo '# hello' >>greeting.txt");
    repo.run_watch_once().assert_exit_code(0);
}

#[test]
fn preserves_concurrent_commits_and_verifies_merged_tree() {
    let repo = TestRepo::new();
    let checked_trees_path = repo.resolve_note_path("checked");
    repo.push_config(&format!(
        "[[check]]\nname = 'test'\nrun = 'git rev-parse HEAD^{{tree}} >>{}'",
        checked_trees_path.display()
    ));
    repo.push_topic("t");
    repo.set_role_script("judge", r#"signal judging; await pushed; echo '{"verdict":"pass"}'"#);
    let _daemon = DaemonProcess::start(&repo);
    repo.wait_for_signal("judging");
    repo.write_file("unrelated.txt", "a person's\n");
    repo.commit_and_push();
    repo.send_signal("pushed");
    repo.wait_for_state("t", "done");

    assert!(
        repo.read_trunk_file("unrelated.txt").is_some() && repo.read_trunk_file("t.txt").is_some()
    );
    let tree = repo.run_remote_git(&["rev-parse", "HEAD^{tree}"]);
    assert_eq!(repo.read_note("checked").lines().collect::<Vec<_>>()[1..], [&tree]);
    assert_contains(repo.run_remote_git(&["log", "-1"]), &format!("Orch-Verified-Tree: {tree}"));
    assert_eq!(repo.count_runs("judge"), 1, "the judge must not run again for an unchanged diff");
    assert!(
        repo.read_events("t", "rejected").is_empty(),
        "a lost push race must not consume a round"
    );
}

#[test]
fn ignores_tag_with_same_name_as_trunk() {
    let repo = TestRepo::new();
    repo.run_shell(
        "git tag main; git push -q origin refs/tags/main; git config push.default upstream",
    );
    let tag = repo.resolve_trunk();
    repo.push_topic("t");
    let base = repo.resolve_trunk();
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(
        repo.run_remote_git(&["rev-parse", "refs/heads/main~", "refs/tags/main"]),
        format!("{base}\n{tag}")
    );
}

/// Pushes a user's edit to `greeting.txt` while the agent edits the same line. The repair todo runs
/// `repair_script`.
fn create_merge_conflict(repair_script: &str) -> (TestRepo, DaemonProcess) {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script("todo", &format!("if [ $ORCH_TODO = work ]; then signal working; await pushed; echo hello agent >greeting.txt; touch $ORCH_TOPIC.txt; else {repair_script}; fi"));
    let daemon = DaemonProcess::start(&repo);
    repo.wait_for_signal("working");
    repo.write_file("greeting.txt", "hello person\n");
    repo.commit_and_push();
    repo.send_signal("pushed");
    (repo, daemon)
}

#[test]
fn passes_both_conflict_sides_to_repair() {
    let (repo, _daemon) =
        create_merge_conflict(r#"cp greeting.txt "$NOTES/seen"; echo hello both >greeting.txt"#);
    repo.wait_for_state("t", "done");
    assert_eq!(
        repo.read_note("seen"),
        "<<<<<<< trunk\nhello person\n=======\nhello agent\n>>>>>>> this topic\n"
    );
    assert_contains(repo.read_prompt("merge"), "+hello person");
    assert_contains(repo.read_prompt("merge"), "+hello agent");
    assert_eq!(repo.read_trunk_file("greeting.txt").unwrap(), "hello both\n");
}

#[test]
fn fails_unresolved_conflict_and_lands_next_topic() {
    let (repo, _daemon) = create_merge_conflict("true");
    repo.wait_for_state("t", "failed");
    repo.assert_state("t", "failed", "greeting.txt:1: a conflict marker");
    repo.push_topic("next");
    repo.wait_for_state("next", "done");
    assert_eq!(repo.list_landed_milestones(), ["next 1"]);
}

#[test]
fn keeps_trunk_version_in_conflict_without_markers() {
    let repo = TestRepo::new();
    repo.write_file("old.txt", "old\n");
    repo.push_topic("t");
    repo.set_role_script("todo", "[ $ORCH_TODO = merge ] || { signal working; await pushed; echo new >old.txt; touch t.txt; }");
    let _daemon = DaemonProcess::start(&repo);
    repo.wait_for_signal("working");
    repo.run_git(&["rm", "old.txt"]);
    repo.commit_and_push();
    repo.send_signal("pushed");
    repo.wait_for_state("t", "done");
    assert_contains(repo.read_prompt("merge"), "trunk and this topic conflict in old.txt");
    assert_eq!(repo.read_trunk_file("old.txt"), None);
}

#[test]
fn blocks_on_rejected_push_and_reuses_verification() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.install_remote_hook("pre-receive", "echo protected branch; exit 1");
    repo.assert_nothing_lands("blocked", "origin/main rejected the push (remote: protected branch");
    repo.run_shell("rm ../origin.git/hooks/pre-receive");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.list_runs(), ["planner t", "todo t work", "judge t"]);
}

#[test]
fn skips_reverted_topic_until_retry() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.run_watch_once().assert_exit_code(0);
    repo.run_shell("git pull -q; git revert --no-edit HEAD; git push -q");
    repo.run_watch_once().assert_exit_code(0);
    repo.assert_state("t", "cancelled", "reverted");
    repo.run_orch(&["retry", "t"]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.list_landed_milestones(), ["t 1", "t 1"]);
    assert_contains(repo.run_remote_git(&["log", "-1"]), ".1\n");
}

#[test]
fn lands_on_separate_branch_without_remote() {
    let repo = TestRepo::without_remote();
    repo.push_topic("a");
    let head = repo.run_git(&["rev-parse", "main"]);
    repo.run_watch_once().assert_exit_code(0).assert_stderr_contains("git merge orch/main");
    assert_eq!(repo.run_git(&["rev-parse", "main", "orch/main~"]), format!("{head}\n{head}"));

    let _daemon = DaemonProcess::start(&repo);
    repo.push_topic("b");
    wait_until("topic `b` to land", || repo.run_git(&["ls-tree", "orch/main"]).contains("b.txt"));
    repo.run_git(&["merge", "--ff-only", "orch/main"]);
    assert_eq!(repo.read_file("a.txt") + &repo.read_file("b.txt"), "done\ndone\n");
}

#[test]
fn supports_custom_remote_branch_and_object_format() {
    let repo = TestRepo::from_env(TestEnv::with_init_options(&[
        "--object-format=sha256",
        "--initial-branch=trunk",
    ]));
    repo.add_remote();
    repo.run_shell(
        "git remote rename origin upstream; git switch -qc dev; git push -qu upstream dev",
    );
    repo.push_topic("t");
    repo.run_watch_once().assert_exit_code(0);
    assert!(
        repo.list_runs().is_empty(),
        "no agent must run, because the default branch has no topic"
    );
    repo.run_orch(&["watch", "--once", "--remote", "upstream", "--branch", "dev"])
        .assert_exit_code(0);
    assert_eq!(repo.run_remote_git(&["show", "dev:t.txt"]), "done");
    repo.assert_state("t", "done", "");
}

#[test]
fn runs_topic_by_id_or_from_unpushed_file() {
    let repo = TestRepo::new();
    repo.push_topic("a");
    repo.push_topic("b");
    repo.run_orch(&["run", "b"]).assert_exit_code(0);
    repo.write_file("../wish.md", "# A wish\n");
    repo.run_orch(&["run", "../wish.md"]).assert_exit_code(0);
    repo.run_orch(&["run", "../wish.md"]).assert_exit_code(0);
    assert_eq!(repo.list_landed_milestones(), ["b 1", "wish 1"]);
    assert_eq!(repo.read_trunk_file(".orch/topics/done/wish.md").unwrap(), "# A wish\n");
    repo.run_orch(&["run", "wihs"])
        .assert_exit_code(2)
        .assert_stderr_contains("did you mean `wish`?");
}

#[test]
fn prevents_duplicate_landing_after_state_is_deleted() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.write_file("../wish.md", "# A wish\n");
    repo.run_watch_once().assert_exit_code(0);
    repo.run_shell("git pull -q; git revert --no-edit HEAD; git push -q");
    repo.run_orch(&["run", "../wish.md"]).assert_exit_code(0);
    std::fs::remove_dir_all(repo.find_state_dir()).unwrap();
    repo.run_watch_once().assert_exit_code(0).assert_stdout_contains("has been reverted");
    repo.run_orch(&["run", "../wish.md"]).assert_exit_code(0);
    assert_eq!(repo.list_landed_milestones(), ["t 1", "wish 1"]);
}

#[test]
fn topic_edit_keeps_only_landed_milestones_and_deviations() {
    let repo = TestRepo::new();
    let format_plan = |first_title, task| {
        format!(
            "milestones:\n- {{title: {first_title}, todos: [{{id: a, task: x}}]}}\n- {{title: Two, todos: [{{id: b, task: {task}}}]}}"
        )
    };
    repo.push_config("[verify]\nrounds = 1");
    repo.push_topic_with_front_matter("t", &format_plan("One", "old"));
    repo.set_role_script("todo", r#"echo $ORCH_TODO >>log.txt; [ $TRY != 2 ] || echo bye >greeting.txt; echo "{\"deviations\":[\"Try $TRY.\"]}""#);
    repo.run_watch_once().assert_exit_code(1);
    repo.push_topic_with_front_matter("t", &format_plan("Reworded", "new"));
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.read_trunk_file("log.txt").unwrap(), "a\nb\n");
    assert!(
        repo.read_trunk_file(".orch/topics/done/t.md")
            .unwrap()
            .ends_with("\n\n- Try 1.\n- Try 3.\n")
    );
}

#[test]
fn does_not_reopen_topic_after_local_amend() {
    let repo = TestRepo::without_remote();
    repo.push_topic("t");
    repo.run_watch_once().assert_exit_code(0);
    repo.run_shell("touch forgotten; git add .; git commit -q --amend --no-edit");
    repo.run_watch_once().assert_exit_code(0);
    repo.assert_state("t", "done", "");
    assert_eq!(
        repo.run_git(&["diff", "--name-only", "main", "orch/main", "--", ":!.orch"]),
        "t.txt"
    );
}

#[test]
fn reports_flaky_check_that_fails_then_passes() {
    let repo = TestRepo::new();
    repo.write_file(
        "tests/moody.sh",
        format!("[ ! -e t.txt ] || ! mkdir {}\n", repo.resolve_note_path("once").display()),
    );
    repo.push_topic("t");
    repo.run_watch_once().assert_exit_code(0).assert_stdout_contains("check test is flaky");
}
