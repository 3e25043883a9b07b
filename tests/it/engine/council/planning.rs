//! Tests for `orch plan`, `orch new --interview` and the council's prompts.

use serde_json::json;

use super::{CouncilFixture, build_blocked_reply, build_opinion};
use crate::support::{CommandOutput, DaemonProcess, TestRepo, assert_contains, wait_until};

#[test]
fn prints_plan_without_executing_and_reuses_it() {
    let council = CouncilFixture::without_topic();
    council.write_file(".orch/topics/t.md", "---\ncouncil: full\n---\n# Do it\n");
    council.set_reply("opinion.security", build_opinion(&["Never log the token."]));
    let initial_trunk = council.resolve_trunk();
    let output = council.run_orch(&["plan", "t"]).assert_exit_code(0);
    insta::assert_snapshot!(output.stdout, @r"
    Build it plainly.

    Constraints:
    - Never log the token.

    Reviewed by security.

    1. Do it
       work: Do it
    ");
    assert_contains(output.stderr, "Security advises");
    assert_eq!((council.resolve_trunk(), council.count_runs("todo")), (initial_trunk, 0));

    let json = council.run_orch(&["plan", "t", "--json"]).assert_exit_code(0).parse_json();
    assert_eq!(json["milestones"][0]["todos"][0], json!({"id": "work", "task": "Do it"}));
    council.commit_and_push();
    council.run_watch_once().assert_exit_code(0);
    assert_eq!((council.count_runs("planner"), council.list_stage_runs("seating").len()), (1, 1));
}

#[test]
fn writes_editable_plan_into_topic_file() {
    let council = CouncilFixture::without_topic();
    council
        .write_file(".orch/topics/t.md", "---\r\n# Soon.\r\ncouncil: full\r\n---\r\n# Do it\r\n");
    council.set_reply("opinion.security", build_opinion(&["Never log the token."]));
    council.run_orch(&["plan", ".orch/topics/t.md", "--write"]).assert_exit_code(0);
    let topic_text = council.read_file(".orch/topics/t.md");
    assert_eq!(topic_text.matches('\n').count(), topic_text.matches("\r\n").count());
    insta::assert_snapshot!(topic_text, @r"
    ---
    # Soon.
    council: full
    spec: Build it plainly.
    constraints:
    - Never log the token.
    critics:
    - security
    milestones:
    - title: Do it
      todos:
      - id: work
        task: Do it
    ---
    # Do it
    ");

    council
        .write_file(".orch/topics/t.md", topic_text.replace("task: Do it", "task: Do it my way"));
    council.commit_and_push();
    council.run_watch_once().assert_exit_code(0);
    for expected in ["Do it my way", "- Never log the token.", "Build it plainly."] {
        assert_contains(council.read_prompt("work"), expected);
    }
    assert_eq!(
        (council.count_runs("planner"), council.list_stage_runs("review")),
        (1, vec!["security".into()])
    );
}

#[test]
fn planning_local_edit_leaves_pushed_topic_unchanged() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.run_orch(&["cancel", "t"]).assert_exit_code(0);
    repo.run_orch(&["plan", "t"])
        .assert_exit_code(1)
        .assert_stderr_contains("cancelled by a user; next: orch retry t");
    repo.write_file(".orch/topics/t.md", "# Something else\n");
    repo.run_orch(&["plan", "t"]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!((repo.list_runs().len(), repo.list_landed_milestones().len()), (1, 0));
    repo.run_orch(&["plan", "nothing"])
        .assert_exit_code(2)
        .assert_stderr_contains("has no topic `nothing`");
}

#[test]
fn discards_plan_for_outdated_topic_text() {
    let repo = TestRepo::new();
    let plan = r#"{"milestones":[{"title":"Plan '$TRY'","todos":[{"id":"work","task":"x"}]}]}"#;
    repo.set_role_script(
        "planner",
        &format!("[ $TRY = 1 ] && {{ signal planning; await pushed; }}; echo '{plan}'"),
    );
    repo.write_file(".orch/topics/t.md", "# Old\n");
    std::thread::scope(|scope| {
        scope.spawn(|| repo.run_orch(&["plan", "t"]).assert_exit_code(2));
        repo.wait_for_signal("planning");
        repo.push_topic("t");
        let _daemon = DaemonProcess::start(&repo);
        wait_until("the edited topic to be opened", || repo.read_events("t", "opened").len() == 2);
        repo.send_signal("pushed");
        repo.wait_for_state("t", "done");
    });
    assert_eq!(repo.run_remote_git(&["log", "-1", "--format=%s"]), "Plan 2");
}

#[test]
fn writes_no_plan_after_veto() {
    let council = CouncilFixture::new();
    council.set_conflict("dev", "security", "security");
    council.set_reply("debate.security", build_blocked_reply("It leaks.", None));
    council
        .run_orch(&["plan", "t", "--write"])
        .assert_exit_code(1)
        .assert_stderr_contains("the veto of Security stands: It leaks.");
    assert_eq!(council.run_git(&["status", "--porcelain"]), "");
}

#[test]
fn status_shows_progress_by_milestone() {
    let repo = TestRepo::new();
    let format_milestone =
        |title, run| format!("  - {{title: {title}, todos: [{{id: a, run: {run}}}]}}\n");
    let plan = [
        format_milestone("First", "touch a"),
        format_milestone("Second", "rm greeting.txt"),
        format_milestone("Third", "touch c"),
    ];
    repo.push_config("[verify]\nrounds = 1");
    repo.push_topic_with_front_matter("t", &format!("milestones:\n{}", plan.concat()));
    repo.run_watch_once().assert_exit_code(1);
    let status = repo.run_orch(&["status"]).assert_exit_code(0).stdout;
    for line in ["✓ First  ", "▸ Second\n", "· Third\n"] {
        assert_contains(&status, line);
    }
}

#[test]
fn interview_writes_topic_with_all_answers() {
    let repo = TestRepo::new();
    let answers = "Greet in French\r\nFrench visitors are greeted.\n\nIt says bonjour\n- Tests pass\n\n\ngreeting.txt";
    for name in ["greet-in-french", "2-greet-in-french"] {
        let path = format!(".orch/topics/{name}.md");
        CommandOutput::from_command_with_stdin(
            &mut repo.build_orch_command(&["new", "--interview"]),
            answers,
        )
        .assert_exit_code(0)
        .assert_stdout_contains(&path);
        assert_contains(
            repo.read_file(&path),
            "Greet in French\n\nFrench visitors are greeted.\n\n## Done when\n\n- It says bonjour\n- Tests pass\n\n## Start from\n\n- greeting.txt\n",
        );
    }
    repo.run_orch(&["new", "--interview"])
        .assert_exit_code(2)
        .assert_stderr_contains("nothing was written");
}

#[test]
fn council_prompts_match_snapshots() {
    let council = CouncilFixture::without_topic();
    council.write_file(".orch/topics/t.md", "---\ncouncil: full\n---\n# Greet by name\n\nPut the visitor's name into greeting.txt, as [the design](design.md) says.\n");
    council.commit_and_push();
    council.set_reply(
        "seating",
        json!({"seats": ["dev", "security"], "questions": ["Who reads the greeting?"]}),
    );
    council.set_reply("research", json!({"title": "Readers", "sections": [{"title": "Readers", "content": "The home page."}]}));
    let build_opinion_reply = |text: &str, constraint: &str| json!({"sections": [{"title": "Approach", "content": text}], "constraints": [constraint], "concerns": ["Names can be long."]});
    council.set_reply(
        "opinion.dev",
        build_opinion_reply("Paste the name in.", "The name appears as it was typed."),
    );
    council.set_reply(
        "opinion.security",
        build_opinion_reply("The name is untrusted.", "No markup reaches the page."),
    );
    council.set_conflict("dev", "security", "security");
    council.set_reply(
        "debate.security.1",
        build_blocked_reply("Halfway still lets markup in.", Some("Escape the name.")),
    );
    council.run_watch_once().assert_exit_code(0);
    for name in [
        "chairman.seating",
        "researcher",
        "specialist.opinion.security",
        "chairman.synthesis",
        "specialist.debate.security",
        "chairman.closing",
        "planner",
        "specialist.review.security",
    ] {
        insta::assert_snapshot!(name, council.read_prompt(&format!("t.{name}")));
    }
}
