//! Tests for the inputs that each persona receives, and for research on open questions.

use serde_json::{Value, json};

use super::{CouncilFixture, build_blocked_reply, build_opinion};
use crate::support::assert_contains;

fn list_excerpt_names(excerpts: &Value) -> Vec<&str> {
    excerpts.as_array().unwrap().iter().map(|excerpt| excerpt["name"].as_str().unwrap()).collect()
}

fn read_prompt_inputs(council: &CouncilFixture, persona: &str) -> Value {
    council.read_council_events("advised").iter().find(|event| event["persona"] == persona).unwrap()
        ["saw"]
        .clone()
}

fn create_council_with_topic(body: &str) -> CouncilFixture {
    let council = CouncilFixture::without_topic();
    council.write_file(
        ".orch/topics/t.md",
        format!("---\ncouncil: full\n---\n# The topic\n\n{body}\n"),
    );
    council
}

#[test]
fn follows_links_to_depth_five_within_repository() {
    let council = create_council_with_topic(
        "See [one](../../docs/1.md#top), `greeting.sh`, [gone](docs/gone.md), [up](../../../outside.txt), \
         [link](docs/out.md), [secret](.env), [picture](docs/my%20logo.png) and [web](https://example.com/a.md).",
    );
    for n in 1..=6 {
        council.write_file(
            &format!("docs/{n}.md"),
            format!("Page {n} leads [on]({}.md) and [back](1.md).", n + 1),
        );
    }
    council.write_file("docs/my logo.png", b"\x89PNG\0\0");
    council.write_file(".env", "TOKEN=hunter2");
    std::fs::write(council.resolve_path("outside.txt"), "hunter2").unwrap();
    council.run_shell("ln -s ../../outside.txt docs/out.md");
    council.commit_and_push();
    council.run_watch_once().assert_exit_code(0);

    let expected_files = [
        "docs/1.md",
        "tests/greeting.sh",
        "docs/2.md",
        "greeting.txt",
        "docs/3.md",
        "docs/4.md",
        "docs/5.md",
    ];
    assert_eq!(list_excerpt_names(&read_prompt_inputs(&council, "dev")["files"]), expected_files);
    assert!(!council.read_prompt("t.specialist.opinion.dev").contains("hunter2"));
    let link_errors = council.read_events("t", "links_unfollowed")[0]["faults"].clone();
    insta::assert_snapshot!(format!("{link_errors:#}"), @r#"
    [
      "the topic links to docs/gone.md, but trunk has no such file",
      "the topic links to ../../../outside.txt, but it is outside the repository",
      "the topic links to docs/out.md, but it is outside the repository",
      "the topic links to .env, but the manifest denies agents read access to it",
      "the topic links to docs/my logo.png, but it is not text"
    ]
    "#);
}

#[test]
fn limits_total_size_of_linked_files() {
    let links: String = (0..60).map(|n| format!("[page](docs/{n}.md)\n")).collect();
    let council = create_council_with_topic(&links);
    (0..60).for_each(|n| council.write_file(&format!("docs/{n}.md"), "word ".repeat(20_000)));
    council.commit_and_push();
    council
        .run_watch_once()
        .assert_exit_code(0)
        .assert_stdout_contains("exceeds the council's input limit");
    assert!(council.read_prompt("t.specialist.opinion.dev").len() < 220 << 10);
    assert_eq!(read_prompt_inputs(&council, "dev")["files"][0]["is_whole"], false);
}

#[test]
fn scopes_inputs_per_persona_and_journals_them() {
    let council = create_council_with_topic(
        "Send each volley of arrows to the peers. See sim/volley.txt and net/peers.txt.",
    );
    for (area, word) in [("sim", "volley"), ("net", "peers")] {
        council.write_file(&format!("{area}/{word}.txt"), format!("code of {area}"));
        let document = json!({"title": word, "cluster": area, "sections": [{"title": word, "content": format!("lore of {area}")}]});
        council.write_file(&format!(".orch/context/{area}.json"), document.to_string());
        council.write_file(
            &format!(".orch/team/{area}.md"),
            format!("---\nclusters: {area}\npaths: {area}/\n---\n"),
        );
    }
    council.commit_and_push();
    // The chairman selects neither of these personas. Each specialist attempts a tool call, which
    // must be denied.
    council.set_script_and_reply(
        "opinion",
        r#"gate Read '{"file_path":"/etc/hostname"}' >"$NOTES/gate""#,
        build_opinion(&[]),
    );
    council.run_watch_once().assert_exit_code(0);

    for (persona, other_persona, file) in
        [("sim", "net", "sim/volley.txt"), ("net", "sim", "net/peers.txt")]
    {
        let prompt = council.read_prompt(&format!("t.specialist.opinion.{persona}"));
        assert!(
            prompt.contains(&format!("lore of {persona}"))
                && prompt.contains(&format!("code of {persona}"))
        );
        assert!(!prompt.contains(&format!(" of {other_persona}\n")), "{prompt}");
        let inputs = read_prompt_inputs(&council, persona);
        assert_eq!(
            (list_excerpt_names(&inputs["files"]), list_excerpt_names(&inputs["documents"])),
            (vec![file], vec![persona])
        );
        assert_eq!(inputs["prompt"], orch::internals::Digest::from_parts([&prompt]).to_string());
    }
    assert_eq!(list_excerpt_names(&read_prompt_inputs(&council, "security")["files"]).len(), 2);
    assert_contains(council.read_note("gate"), "You have no tools");
}

fn create_council_with_research() -> CouncilFixture {
    let council = CouncilFixture::new();
    council.set_reply(
        "seating",
        json!({"seats": ["dev", "security"], "questions": ["How are greetings stored?"]}),
    );
    let answer = json!({"title": "Greetings", "sections": [{"title": "Storage", "content": "In one text file."}], "paths": ["greeting.txt"]});
    council.set_script_and_reply("research", "echo scribble >>greeting.txt", answer);
    council
}

const RESEARCH_PATH: &str = ".orch/context/topics/t/research-greetings.json";

#[test]
fn researches_question_once_and_lands_result() {
    let council = create_council_with_research();
    let mut opinion_with_questions = build_opinion(&[]);
    opinion_with_questions["questions"] =
        json!(["How are greetings stored?", "Who reads them?", "Why?", "When?"]);
    council.set_reply("opinion", opinion_with_questions);
    council.run_watch_once().assert_exit_code(0);
    assert_eq!(council.list_stage_runs("research").len(), 3);
    // Both specialists submitted questions, so both run again with the answers.
    assert_eq!(council.list_stage_runs("opinion"), ["dev", "dev", "security", "security"]);
    assert_contains(council.read_prompt("t.specialist.opinion.dev"), "In one text file.");
    assert_contains(council.read_trunk_file(RESEARCH_PATH).unwrap(), "In one text file.");
    assert_eq!(
        (council.list_landed_milestones().len(), council.read_trunk_file("greeting.txt").unwrap()),
        (1, "hello\n".into())
    );
}

#[test]
fn lands_research_of_cancelled_or_deleted_topic() {
    let abandon_actions: [fn(&CouncilFixture); 2] = [
        |council| drop(council.run_orch(&["cancel", "t"]).assert_exit_code(0)),
        |council| {
            council.run_shell("git rm -q .orch/topics/t.md");
            council.commit_and_push();
        },
    ];
    for abandon in abandon_actions {
        let council = create_council_with_research();
        council.set_conflict("dev", "security", "security");
        council.set_reply("debate.security", build_blocked_reply("No.", None));
        council.assert_nothing_lands("waiting", "veto");
        let run_count = council.list_runs().len();

        abandon(&council);
        council.run_watch_once().assert_exit_code(0);
        council.run_watch_once().assert_exit_code(0);
        assert_contains(council.read_trunk_file(RESEARCH_PATH).unwrap(), "In one text file.");
        assert_eq!(
            (council.list_landed_milestones().len(), council.list_runs().len()),
            (1, run_count)
        );
        assert_eq!(council.read_trunk_file("t.txt"), None);
        assert_eq!(council.read_events("t", "bequeathed").len(), 1);
    }
}

#[test]
fn does_not_land_research_of_unpushed_topic() {
    let council = create_council_with_research();
    council.run_shell("git mv .orch/topics/t.md draft.md");
    council.commit_and_push();
    let initial_trunk = council.resolve_trunk();
    council
        .run_orch(&["plan", "draft.md"])
        .assert_exit_code(0)
        .assert_stderr_contains("researched");
    council.run_watch_once().assert_exit_code(0);
    assert_eq!(council.resolve_trunk(), initial_trunk);
}

#[test]
fn runs_specialist_with_program_from_repository() {
    let council = CouncilFixture::without_topic();
    council
        .write_file("tools/agent.sh", format!(". {}", council.resolve_path("agent.sh").display()));
    council.push_config("[agent]\ncommand = ['sh', 'tools/agent.sh']");
    council.push_topic_with_front_matter("t", "council: full");
    council.run_watch_once().assert_exit_code(0);
    assert_eq!(council.list_stage_runs("opinion"), ["dev", "pm", "security"]);
}
