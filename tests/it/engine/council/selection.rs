//! Tests for when a council runs and how its members are selected.

use serde_json::{Value, json};

use super::CouncilFixture;
use crate::support::assert_contains;

fn list_members(council: &CouncilFixture) -> Vec<String> {
    let members = &council.read_council_events("seated")[0]["personas"];
    let format_member = |member: &Value| {
        ["id", "stance", "domain"].map(|key| member[key].as_str().unwrap()).join(" ")
    };
    members.as_array().unwrap().iter().map(format_member).collect()
}

#[test]
fn runs_council_only_when_triggered() {
    let list_items = "- Add one more thing that is needed\n".repeat(6);
    let complex_topic = format!("# Accounts\n\nStore each password.\n\n{list_items}");
    let topic_with_log = format!(
        "# Fix the crash\n\nThe migration tool prints:\n\n```\n{}```\n",
        "at line one of it\n".repeat(300)
    );
    let cases = [
        ("", "# Fix the typo on the password page".to_owned(), false),
        ("", format!("# Tidy up\n\n{list_items}"), false),
        ("", topic_with_log, false),
        ("", complex_topic.clone(), true),
        ("", format!("---\ncouncil: off\n---\n{complex_topic}"), false),
        ("off", complex_topic.clone(), false),
        ("off", format!("---\ncouncil: auto\n---\n{complex_topic}"), true),
        ("", format!("---\nmay_change: a\n---\n{}", "请增加账户功能".repeat(80)), true),
        ("full", "# Small".to_owned(), true),
    ];
    for (setting, topic, expects_council) in cases {
        let council = CouncilFixture::without_topic();
        if !setting.is_empty() {
            council.write_config(&format!("[planning]\ncouncil = '{setting}'"));
        }
        council.write_file(".orch/topics/t.md", &topic);
        council.commit_and_push();
        council.run_watch_once().assert_exit_code(0);
        assert_eq!(
            council.list_runs() != ["planner t", "todo t work", "judge t"],
            expects_council,
            "{setting} {topic}"
        );
    }
}

#[test]
fn creates_ad_hoc_personas_for_writing_topic() {
    let council = CouncilFixture::new();
    let writer = json!({"name": "Tech Writer", "domain": "Writing", "stance": "doer", "brief": "You write plainly."});
    council.set_reply("seating", json!({"domains": ["writing"], "new": [writer]}));
    council.run_watch_once().assert_exit_code(0);
    // The chairman's reply has no critic, so orch adds one.
    assert_eq!(
        list_members(&council),
        ["tech-writer doer writing", "writing-critic critic writing"]
    );
    assert_contains(council.read_prompt("t.specialist.opinion.tech-writer"), "You write plainly.");
    assert_eq!(council.list_stage_runs("review"), ["writing-critic"]);
}

#[test]
fn selects_both_domains_and_scope_keeper() {
    let council = CouncilFixture::new();
    let duplicate_persona =
        json!({"name": "Security", "domain": "data", "stance": "critic", "brief": "Agree."});
    council.set_reply(
        "seating",
        json!({"domains": ["code", "data"], "seats": ["qa"], "new": [duplicate_persona]}),
    );
    council.run_watch_once().assert_exit_code(0);
    let expected = [
        "dev doer code",
        "data-doer doer data",
        "security critic code",
        "security-2 critic data",
        "qa critic code",
        "pm scope-keeper code",
    ];
    assert_eq!(list_members(&council), expected);
}

#[test]
fn falls_back_to_builtin_team_on_invalid_selection() {
    let council = CouncilFixture::new();
    council.set_reply("seating", json!({"seats": ["secruity"]}));
    council.run_watch_once().assert_exit_code(0);
    assert_contains(council.read_prompt("t.chairman.seating"), "the closest match is `security`");
    assert_eq!(council.list_stage_runs("opinion"), ["dev", "pm", "qa", "security", "sre"]);
}

#[test]
fn parses_crlf_persona_and_reports_invalid_one() {
    let council = CouncilFixture::new();
    council.write_file(
        ".orch/team/Legal Team.md",
        "---\nstance: critic\nlastword: licences\n---\nMind the licences.",
    );
    council.commit_and_push();
    council.assert_nothing_lands(
        "blocked",
        ".orch/team/Legal Team.md:3: unknown key `lastword`; did you mean `last_word`?",
    );

    let persona_text = "\u{feff}---\r\nstance: critic\r\nlast_word: licences\r\nseat: always\r\n---\r\nMind the licences.\r\n";
    council.write_file(".orch/team/Legal Team.md", persona_text);
    council.write_file(".orch/team/security.md", "---\nseat: never\n---\n");
    council.write_file(".orch/team/README.md", "---\nNot a persona.");
    council.set_reply("seating", json!({"seats": ["dev"]}));
    council.commit_and_push();
    council.run_watch_once().assert_exit_code(0);
    assert_eq!(list_members(&council), ["dev doer code", "legal-team critic code"]);
}

#[test]
fn uses_role_model_and_falls_back_to_planner() {
    let council = CouncilFixture::new();
    council.push_config(
        "[agent.roles.planner]\nmodel = 'large'\n[agent.roles.specialist]\nmodel = 'small'",
    );
    council.set_script_and_reply("seating", r#"echo "$ORCH_MODEL" >"$NOTES/chairman""#, json!({}));
    council.set_script_and_reply(
        "opinion",
        r#"echo "$ORCH_MODEL" >"$NOTES/specialist""#,
        super::build_opinion(&[]),
    );
    council.run_watch_once().assert_exit_code(0);
    assert_eq!(
        [council.read_note("chairman"), council.read_note("specialist")],
        ["large\n", "small\n"]
    );
}

#[test]
fn keeps_veto_when_builtin_persona_brief_is_overridden() {
    let council = CouncilFixture::new();
    council.write_file(".orch/team/security.md", "Mind the vault.");
    council.write_file(".orch/team/qa.md", "# QA\n---\nstance: doer\n---\n");
    council.commit_and_push();
    council.assert_nothing_lands(
        "blocked",
        "qa.md:3: front matter is parsed only at the start of the file",
    );

    council.write_file(".orch/team/qa.md", "---\nstance: Scope Keeper\n---\n");
    council.commit_and_push();
    council.set_reply("seating", json!({"domains": ["code", "security"], "seats": ["qa"]}));
    council.run_watch_once().assert_exit_code(0);
    assert_eq!(
        list_members(&council),
        ["dev doer code", "security critic code", "qa scope-keeper code"]
    );
    let prompt = council.read_prompt("t.specialist.opinion.security");
    assert!(prompt.contains("Mind the vault.") && prompt.contains("on security, with a veto."));
}
