//! Tests for the critics' review of each milestone.

use serde_json::json;

use super::CouncilFixture;
use crate::support::assert_contains;

#[test]
fn merges_blocking_findings_with_judge_gaps() {
    let council = CouncilFixture::new();
    council.set_role_script("todo", "echo $TRY >t.txt");
    // The judge and the critic each block until the other has started.
    council.set_role_script("judge", r#"signal judge; await critic; [ $TRY = 1 ] && echo '{"verdict":"gaps","gaps":["Too short."]}' || echo '{"verdict":"pass"}'"#);
    council.set_script_and_reply(
        "review.security.1",
        "signal critic; await judge",
        json!({"blocking": ["t.txt holds a key."], "concerns": ["Odd name."]}),
    );
    council.run_watch_once().assert_exit_code(0);

    assert_contains(council.read_prompt("repair"), "- Too short.\n- Security: t.txt holds a key.");
    assert_contains(council.read_prompt("t.specialist.review.security"), "t.txt holds a key.");
    assert_eq!(council.list_stage_runs("review"), ["security", "security"]);
    assert_eq!(council.read_trunk_file("t.txt").unwrap(), "2\n");
    assert_contains(council.read_log(), "remark: Odd name.");
}

#[test]
fn fails_when_critic_gives_no_review_without_judge() {
    let council = CouncilFixture::new();
    council.push_config("[verify]\njudge = false\nrounds = 2");
    council.set_reply("seating", json!({"seats": ["dev", "security", "qa"]}));
    council.set_reply("review.qa", json!({}));
    council.assert_nothing_lands("failed", "QA returned no valid verdict");
    assert_eq!(council.list_stage_runs("review"), ["qa", "qa", "qa", "qa", "security"]);
}

#[test]
fn reads_critics_and_constraints_from_front_matter() {
    let council = CouncilFixture::without_topic();
    council.push_topic_with_front_matter("t", "critics: qaa\ntodos: [{id: work, task: Do it}]");
    council.assert_nothing_lands(
        "failed",
        ".orch/topics/t.md:2: `qaa` is not in .orch/team/; the closest match is `qa`",
    );
    council.push_topic_with_front_matter(
        "t",
        "critics: QA\nconstraints: Be brief, and kind.\ntodos: [{id: work, task: Do it}]",
    );
    council.run_watch_once().assert_exit_code(0);
    assert_eq!(council.read_note("asked"), "review.qa\n");
    assert_contains(council.read_prompt("work"), "- Be brief, and kind.");
}

#[test]
fn keeps_finding_when_another_reviewer_is_rate_limited() {
    let council = CouncilFixture::new();
    council.set_role_script("todo", "echo $TRY >t.txt");
    council.set_role_script("judge", r#"[ $TRY = 1 ] && exit 75; echo '{"verdict":"pass"}'"#);
    council.set_reply(
        "review.security.1",
        json!({"concerns": [], "role": "security", "objection": "Injection."}),
    );
    council.run_watch_once().assert_exit_code(0);
    assert_contains(council.read_prompt("repair"), "- Security: Injection.");
}

#[test]
fn reviews_entire_long_diff_or_requires_approval() {
    let council = CouncilFixture::new();
    council.set_role_script(
        "todo",
        "{ seq 20000; echo backdoor; seq 20000; } >t.txt; [ $TRY = 1 ] || seq 200000 >t.txt",
    );
    council.set_script_and_reply(
        "review",
        r#"grep -q backdoor "$PROMPT" && echo '{"blocking":["A backdoor."]}' && exit"#,
        json!({"blocking": []}),
    );
    council.assert_nothing_lands("waiting", "exceeds the limit for review by critics");
    assert_contains(council.read_prompt("repair"), "A backdoor.");
    assert_eq!(council.list_stage_runs("review").len(), 3);
}
