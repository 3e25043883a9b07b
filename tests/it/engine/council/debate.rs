//! Tests for conflict resolution in the council.

use serde_json::json;

use super::{CouncilFixture, build_blocked_reply, build_opinion, build_satisfied_reply};
use crate::support::{DaemonProcess, assert_contains, wait_until};

#[test]
fn passes_council_constraints_to_todos_and_judge() {
    let council = CouncilFixture::new();
    council.set_reply("opinion.security", build_opinion(&["Never log the token."]));
    let plan = json!({"milestones": [{"title": "Do it", "acceptance": ["t.txt exists."], "todos": [{"id": "work", "task": "Do it"}]}]});
    council.set_role_script("planner", &format!("echo '{plan}'"));
    council.run_watch_once().assert_exit_code(0);

    assert_eq!(council.list_stage_runs("opinion"), ["dev", "pm", "security"]);
    assert!(
        council.list_stage_runs("debate").is_empty()
            && council.list_stage_runs("closing").is_empty()
    );
    for prompt_name in ["planner", "work", "judge"] {
        assert_contains(council.read_prompt(prompt_name), "- Never log the token.");
        assert_contains(council.read_prompt(prompt_name), "Build it plainly.");
    }
    assert_contains(council.read_prompt("judge"), "- t.txt exists.");
    assert_contains(
        council.read_trunk_file(".orch/context/topics/t/spec.json").unwrap(),
        "Never log the token.",
    );
}

#[test]
fn ends_debate_when_all_members_are_satisfied() {
    let council = CouncilFixture::new();
    council.set_conflict("Dev", "@pm", "scope");
    council.run_watch_once().assert_exit_code(0);
    assert_eq!(council.list_stage_runs("debate"), ["dev", "pm"]);
    assert_contains(
        council.read_prompt("work"),
        "- Decided, over any other constraint: Meet halfway.",
    );
}

#[test]
fn resolves_conflict_by_fix_and_adds_mentioned_member() {
    let council = CouncilFixture::new();
    council.set_reply("seating", json!({"seats": ["dev", "security", "pm", "qa", "sre"]}));
    council.set_conflict("dev", "qa", "testing");
    council.set_reply("opinion.dev", build_opinion(&["Write no tests."]));
    council.set_reply("opinion.security", build_opinion(&["Never log the token."]));
    council.set_reply(
        "debate.qa.1",
        build_blocked_reply(
            "Untested. What does @SRE think? Mail me at a@pm.example.",
            Some("Add one test."),
        ),
    );
    // The chairman may drop the constraint that Dev conceded, but not that of Security, which was
    // not in the debate.
    council.set_reply("closing", json!({"spec": "Build it, with a test.", "dropped": [1, 2]}));
    council.run_watch_once().assert_exit_code(0);

    assert_eq!(council.list_stage_runs("debate"), ["dev", "dev", "qa", "qa", "sre"]);
    assert_contains(council.read_prompt("t.specialist.debate.sre"), "@qa blocks: Untested.");
    let todo_prompt = council.read_prompt("work");
    for expected in ["Add one test.", "Build it, with a test.", "- Never log the token."] {
        assert_contains(&todo_prompt, expected);
    }
    assert!(!todo_prompt.contains("Write no tests."));
    assert_contains(council.read_log(), "conflict 1, round 1: QA blocks");
}

#[test]
fn requires_fix_or_dissent_after_second_block() {
    let council = CouncilFixture::new();
    council.set_conflict("dev", "pm", "scope");
    council.set_reply("debate.dev.1", build_blocked_reply("Too slow.", None));
    council.set_reply("debate.dev", build_blocked_reply("In other words, it lacks speed.", None));
    council.run_watch_once().assert_exit_code(0);

    // Dev's second block was retried once, and no third round ran.
    assert_eq!(council.list_stage_runs("debate"), ["dev", "dev", "dev", "pm", "pm"]);
    assert_contains(council.read_prompt("t.specialist.debate.dev"), "you must propose a `fix`");
    let decision = &council.read_council_events("decided")[0]["decision"];
    assert_eq!(
        decision["dissent"],
        json!([{"persona": "dev", "reason": "In other words, it lacks speed."}])
    );
    assert_contains(council.read_log(), "Dev dissents");
}

#[test]
fn applies_tie_breaker_after_three_rounds() {
    let council = CouncilFixture::new();
    council.set_reply("seating", json!({"seats": ["dev", "qa", "pm", "sre"]}));
    council.set_conflict("dev", "qa", "scope");
    council.set_reply(
        "debate.dev",
        json!({"status": "blocked", "reason": "Mine.", "fix": "Do less.", "veto": true}),
    );
    council.set_reply("debate.qa", build_blocked_reply("No, mine.", Some("Do more.")));
    council.set_reply("debate.pm", build_blocked_reply("Neither.", Some("Do what was asked.")));
    council.run_watch_once().assert_exit_code(0);

    assert_eq!(council.list_stage_runs("debate"), ["dev", "dev", "dev", "pm", "qa", "qa", "qa"]);
    assert_contains(council.read_log(), "settled by the decision of PM");
    assert_contains(council.read_prompt("work"), ": Do what was asked.");
}

#[test]
fn escalates_tie_without_tie_breaker() {
    let council = CouncilFixture::new();
    council.set_conflict("dev", "pm", "the weather");
    council.set_reply("debate", build_blocked_reply("No.", Some("My way.")));
    council.assert_nothing_lands("waiting", "nobody has the last word on: They differ.");
}

#[test]
fn escalates_unresolved_veto() {
    let council = CouncilFixture::new();
    council.set_conflict("dev", "security", "security");
    council.set_reply(
        "debate.security",
        build_blocked_reply("It leaks the key.", Some("Drop the feature.")),
    );
    council.assert_nothing_lands("waiting", "the veto of Security stands: It leaks the key.");
    assert_eq!(council.list_stage_runs("debate").len(), 6);
    assert_eq!(council.count_runs("planner") + council.count_runs("todo"), 0);

    // No agent runs while the topic is waiting. A retry repeats only the debate.
    let run_count = council.list_runs().len();
    council.run_watch_once().assert_exit_code(1);
    assert_eq!(council.list_runs().len(), run_count);
    council.run_orch(&["retry", "t"]).assert_exit_code(0);
    council.assert_nothing_lands("waiting", "the veto of Security stands");
    assert_eq!(council.list_runs().len(), run_count + 6);

    council
        .run_orch(&["approve", "t"])
        .assert_exit_code(0)
        .assert_stdout_contains("proposes: Drop the feature.");
    council.run_watch_once().assert_exit_code(0);
    assert_contains(council.read_log(), "settled by a person");
}

#[test]
fn enforces_veto_despite_chairman_synthesis() {
    let mut objection = build_opinion(&[]);
    objection["objection"] = "It leaks the key.".into();
    let veto_reply = build_blocked_reply("It leaks the key.", None);

    // The chairman either reports no conflict or classifies the conflict as `scope`.
    for subject in [None, Some("scope")] {
        let council = CouncilFixture::new();
        council.set_reply("seating", json!({"seats": ["dev", "pm"]}));
        council.set_reply("opinion.security", objection.clone());
        subject.inspect(|subject| council.set_conflict("security", "pm", subject));
        council.set_reply("debate.security", veto_reply.clone());
        council.assert_nothing_lands("waiting", "the veto of Security stands");
        assert_contains(
            council.read_prompt("t.specialist.debate.security"),
            "Security objects: It leaks",
        );
    }
}

#[test]
fn keeps_veto_and_escalates_unreviewed_fix() {
    let council = CouncilFixture::new();
    council.set_conflict("dev", "security", "design");
    council.set_reply(
        "debate.security.1",
        json!({"status": "blocked", "reason": "No.", "veto": true}),
    );
    council.set_reply("debate.security", build_blocked_reply("Still no.", None));
    council.assert_nothing_lands("waiting", "the veto of Security stands: Still no.");

    let council = CouncilFixture::new();
    council.set_conflict("dev", "security", "design");
    council.set_reply("debate.dev", build_blocked_reply("Too slow.", Some("Hash it faster.")));
    council.set_reply("debate.dev.3", build_blocked_reply("Too slow.", Some("Keep plain text.")));
    council.assert_nothing_lands("waiting", "a fix that Security has not seen");
}

#[test]
fn prefers_tie_breaker_constraints_over_chairman_draft() {
    let council = CouncilFixture::new();
    council.set_conflict("dev", "pm", "scope");
    council.set_reply("opinion.pm", build_opinion(&["No admin page."]));
    council
        .set_reply("debate.pm", build_blocked_reply("Out of scope.", Some("No fix is possible.")));
    council.set_reply("closing", json!({"dropped": [1]}));
    council.run_watch_once().assert_exit_code(0);
    let todo_prompt = council.read_prompt("work");
    assert!(
        todo_prompt.contains("constraint: Out of scope.")
            && todo_prompt.contains("- No admin page.")
    );
    assert!(!todo_prompt.contains("Build it plainly.") && !todo_prompt.contains("Meet halfway."));
}

#[test]
fn retries_opinion_with_oversized_constraints() {
    let council = CouncilFixture::new();
    council.set_reply("opinion.security.1", build_opinion(&[&"Do this, ".repeat(60)]));
    council.run_watch_once().assert_exit_code(0);
    assert_contains(
        council.read_prompt("t.specialist.opinion.security"),
        "specify at most 10 constraints",
    );
}

#[test]
fn reruns_council_after_edit_to_partially_landed_topic() {
    let council = CouncilFixture::new();
    let build_milestone = |id| json!({"title": id, "todos": [{"id": id, "task": "x"}]});
    let plan = json!({"milestones": [build_milestone("one"), build_milestone("two")]});
    council.set_role_script("planner", &format!("echo '{plan}'"));
    council.set_role_script("todo", "[ $TRY = 2 ] && exit 75; echo $TRY >t.txt");
    council.run_watch_once().assert_exit_code(1);
    council.write_file(".orch/topics/t.md", "---\ncouncil: full\n---\n# Reworded\n");
    council.commit_and_push();
    council.run_watch_once().assert_exit_code(0);
    assert_eq!(
        (council.list_stage_runs("seating").len(), council.list_stage_runs("review").len()),
        (2, 3)
    );
}

#[test]
fn escalates_when_critic_gives_no_valid_reply() {
    let council = CouncilFixture::new();
    council.set_reply("opinion.security", json!({}));
    council.set_reply("opinion.dev", json!("I would rather chat."));
    council.assert_nothing_lands("waiting", "no valid opinion came from Security in two tries");
    assert_eq!(council.list_stage_runs("opinion"), ["dev", "dev", "pm", "security", "security"]);

    council.set_reply("opinion.security", build_opinion(&[]));
    council.set_conflict("pm", "security", "scope");
    council.set_script_and_reply("debate.security", "exit 1", build_satisfied_reply());
    council.run_orch(&["retry", "t"]).assert_exit_code(0);
    council.assert_nothing_lands("waiting", "Security stayed silent");
    assert_eq!(council.list_stage_runs("opinion").iter().filter(|name| *name == "pm").count(), 1);
}

#[test]
fn retries_invalid_synthesis_once() {
    let council = CouncilFixture::new();
    council.set_conflict("dev", "legal", "scope");
    council.assert_nothing_lands("failed", "`legal` is not a member of this council");
    assert_eq!(council.list_stage_runs("synthesis").len(), 2);
}

#[test]
fn runs_specialists_concurrently() {
    let council = CouncilFixture::new();
    // Each specialist blocks until all have started.
    let build_barrier =
        |names: &str| format!("signal $WHO; for who in {names}; do await $ORCH_STAGE.$who; done");
    council.set_script_and_reply("opinion", &build_barrier("dev pm security"), build_opinion(&[]));
    council.set_conflict("dev", "pm", "scope");
    council.set_script_and_reply("debate", &build_barrier("dev pm"), build_satisfied_reply());
    council.push_config("[agent]\ntimeout = '60s'");
    council.run_watch_once().assert_exit_code(0);
    assert_eq!(
        council.list_stage_runs("opinion").len() + council.list_stage_runs("debate").len(),
        5
    );
}

#[test]
fn resumes_debate_after_crash_without_repeating_turns() {
    let council = CouncilFixture::new();
    council.set_conflict("dev", "pm", "scope");
    council.set_reply("debate.pm.1", build_blocked_reply("Too much.", Some("Do less.")));
    council.set_script_and_reply("debate.dev.2", "await never", build_satisfied_reply());
    let daemon = DaemonProcess::start(&council);
    wait_until("three debate turns to complete", || {
        council.list_stage_runs("debate").len() == 4
            && council.read_council_events("spoke").len() == 3
    });
    council.assert_state("t", "planning", "the council has resolved 0 of 1 conflict");
    daemon.kill();

    council.run_watch_once().assert_exit_code(0);
    assert_eq!(council.list_stage_runs("debate"), ["dev", "dev", "dev", "pm", "pm"]);
    assert_eq!(
        (council.list_stage_runs("seating").len(), council.list_stage_runs("opinion").len()),
        (1, 3)
    );
}
