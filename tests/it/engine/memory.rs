//! Tests for the documents and lessons that one topic stores for later topics.

use serde_json::{Value, json};

use crate::support::{CommandOutput, TestRepo, assert_contains};

const NO_EXCLAMATION_RULE: &str =
    "[[forbid]]\nid = 'calm'\npaths = ['**/*.txt']\npattern = '!'\nmessage = 'Stay calm.'";

/// Returns the paths under `.orch/context/` on trunk.
fn list_context_files(repo: &TestRepo) -> Vec<String> {
    let listing = repo.run_remote_git(&["ls-tree", "-r", "--name-only", "HEAD", ".orch/context"]);
    listing.lines().map(str::to_owned).collect()
}

fn read_document(repo: &TestRepo, path: &str) -> Value {
    serde_json::from_str(&repo.read_trunk_file(path).unwrap()).unwrap()
}

fn read_single_lesson(repo: &TestRepo) -> Value {
    let [path] = &list_context_files(repo)[..] else {
        panic!("expected exactly one context file, got {:?}", list_context_files(repo))
    };
    read_document(repo, path)
}

/// Pushes the topic `id` with one todo that declares `file` in `files`.
fn push_topic_for_file(repo: &TestRepo, id: &str, file: &str) {
    repo.push_topic_with_front_matter(
        id,
        &format!("todos: [{{id: work, task: Do it, files: [{file}]}}]"),
    );
}

fn build_document_proposal(content: &str) -> Value {
    json!({"sections": [{"title": content, "content": content}]})
}

/// Makes the judge report `gap` for the first diff of each topic whose id starts with `bad`.
fn set_judge_gap(repo: &TestRepo, gap: &str) {
    let gaps = json!({"verdict": "gaps", "gaps": [gap]});
    repo.set_role_script("judge", &format!(r#"case $ORCH_TOPIC$TRY in bad*1) echo '{gaps}' ;; *) echo '{{"verdict":"pass"}}' ;; esac"#));
}

#[test]
fn passes_lesson_only_to_topics_on_related_files() {
    let repo = TestRepo::new();
    repo.set_role_script(
        "todo",
        r#"mkdir -p sim; echo "$ORCH_TOPIC $TRY" >>sim/duel.txt; echo $TRY >"$ORCH_TOPIC.log""#,
    );
    set_judge_gap(&repo, "duel.txt forgets the second player.");
    push_topic_for_file(&repo, "bad", "sim/duel.txt");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(read_single_lesson(&repo)["paths"], json!(["sim/duel.txt"]));

    repo.set_role_script("todo", r#"echo done >"$ORCH_TOPIC.log""#);
    push_topic_for_file(&repo, "same", "sim/**");
    push_topic_for_file(&repo, "other", "docs/**");
    repo.write_file(".orch/topics/named.md", "# Make duels shorter");
    repo.write_file(".orch/topics/unrelated.md", "# Translate the manual");
    repo.commit_and_push();
    repo.run_watch_once().assert_exit_code(0);
    for (prompt, has_lesson) in [
        ("same.todo", true),
        ("other.todo", false),
        ("named.planner", true),
        ("unrelated.planner", false),
        ("unrelated.todo", false),
    ] {
        assert_eq!(
            repo.read_prompt(prompt).contains("forgets the second player"),
            has_lesson,
            "{prompt}"
        );
    }
}

#[test]
fn increments_lesson_count_for_concurrent_topics() {
    let repo = TestRepo::new();
    repo.push_rules(NO_EXCLAMATION_RULE);
    repo.push_config("[verify]\nparallel = 3");
    repo.set_role_script("todo", r#"gate Write "{\"file_path\":\"$ORCH_TOPIC.txt\",\"content\":\"hunter2!\"}" >/dev/null; echo ok >"$ORCH_TOPIC.txt""#);
    ["a", "b", "c"].iter().for_each(|id| repo.push_topic(id));
    repo.run_watch_once().assert_exit_code(0);

    let lesson = read_single_lesson(&repo);
    assert_eq!((&lesson["count"], &lesson["rules"]), (&json!(3), &json!(["calm"])));
    assert_eq!(lesson["paths"].as_array().unwrap().len(), 3);
    assert!(!lesson.to_string().contains("hunter2"));
    assert_eq!(repo.count_runs("todo"), 3);
}

#[test]
fn merges_reworded_gaps_into_one_lesson() {
    let repo = TestRepo::new();
    repo.set_role_script("todo", r#"echo "$ORCH_TOPIC $TRY" >>notes.txt"#);
    for (id, gap) in [
        ("bad-a", "notes.txt has no test for empty input."),
        ("bad-b", "There is no test for empty input in notes.txt."),
    ] {
        set_judge_gap(&repo, gap);
        repo.push_topic(id);
        repo.run_watch_once().assert_exit_code(0);
    }
    assert_eq!(read_single_lesson(&repo)["count"], 2);
}

#[test]
fn records_replans_spirals_and_violations_as_lessons() {
    let replan_script = r#"[ $TRY = 1 ] && echo '{"verdict":"replan","reason":"The cache must go first."}' || echo '{"verdict":"continue","reason":""}'"#;
    let cases = [
        ("[ $TRY = 1 ] && exit 1", replan_script, "The cache must go first."),
        (
            r#"[ $TRY = 1 ] && for n in $(seq 13); do gate Grep '{"pattern":"x"}' >/dev/null; done"#,
            "",
            "was stopped here for searching",
        ),
        (
            "[ $TRY = 1 ] && { echo 'no!' >t.txt; exit; }",
            "",
            "broke the rule `calm` here. Stay calm.",
        ),
    ];
    for (failing_script, synthesizer_script, expected_lesson) in cases {
        let repo = TestRepo::new();
        repo.push_rules(NO_EXCLAMATION_RULE);
        repo.set_plan(json!([{"id": "work", "task": "Do it", "files": ["t.txt"]}]));
        repo.set_role_script("todo", &format!("{failing_script}\necho fine >t.txt"));
        if !synthesizer_script.is_empty() {
            repo.set_role_script("synthesizer", synthesizer_script);
        }
        repo.push_topic("t");
        repo.run_watch_once().assert_exit_code(0);
        assert_contains(read_single_lesson(&repo).to_string(), expected_lesson);
        assert_eq!(read_single_lesson(&repo)["paths"], json!(["t.txt"]));
    }
}

#[test]
fn delivers_lesson_once_when_agent_reads_path() {
    let repo = TestRepo::new();
    let lesson = json!({"title": "T", "sections": [{"title": "S", "content": "Keep the hello."}], "paths": ["greeting.txt"]});
    repo.write_file(".orch/context/lessons/mine.json", lesson.to_string());
    repo.set_role_script("todo", r#"for file in check.sh greeting.txt greeting.txt; do gate Read "{\"file_path\":\"$file\"}" >>"$NOTES/answers"; done; touch t.txt"#);
    push_topic_for_file(&repo, "t", "t.txt");
    repo.run_watch_once().assert_exit_code(0);
    assert!(!repo.read_prompt("work").contains("Keep the hello."));
    let lesson_flags: Vec<bool> = repo
        .read_note("answers")
        .lines()
        .map(|answer| answer.contains("Keep the hello."))
        .collect();
    assert_eq!(lesson_flags, [false, true, false]);
}

#[test]
fn applies_failed_topic_lesson_and_lands_on_cancel() {
    let repo = TestRepo::new();
    repo.push_config("[verify]\nrounds = 1");
    set_judge_gap(&repo, "bad.txt is empty of meaning.");
    push_topic_for_file(&repo, "bad", "bad.txt");
    repo.run_watch_once().assert_exit_code(1);
    push_topic_for_file(&repo, "next", "bad.txt");
    repo.run_watch_once().assert_exit_code(1);
    assert_contains(repo.read_prompt("next.todo"), "empty of meaning");
    assert_eq!(list_context_files(&repo), [""; 0]);

    repo.run_orch(&["cancel", "bad"]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0);
    assert_contains(read_single_lesson(&repo).to_string(), "empty of meaning");
    assert_eq!(repo.read_trunk_file("bad.txt"), None);
}

/// Creates a repository in which the topic `bad` has failed and its lesson has not landed.
fn create_repo_with_unlanded_lesson() -> TestRepo {
    let repo = TestRepo::new();
    repo.push_config("[verify]\nrounds = 1");
    set_judge_gap(&repo, "bad.txt is empty of meaning.");
    push_topic_for_file(&repo, "bad", "bad.txt");
    repo.run_watch_once().assert_exit_code(1);
    repo
}

#[test]
fn lands_lesson_of_deleted_topic() {
    let repo = create_repo_with_unlanded_lesson();
    repo.run_git(&["rm", "--quiet", ".orch/topics/bad.md"]);
    repo.commit_and_push();
    repo.run_watch_once().assert_exit_code(0);
    assert_contains(read_single_lesson(&repo).to_string(), "empty of meaning");
}

#[test]
fn discards_lesson_when_another_worker_finishes_topic() {
    let repo = create_repo_with_unlanded_lesson();
    let run_other_worker =
        |args| CommandOutput::from_command(&mut repo.build_worker_command("two", args));
    run_other_worker(&["retry", "bad"]).assert_exit_code(0);
    run_other_worker(&["run", "bad"]).assert_exit_code(0);
    let final_trunk = repo.resolve_trunk();

    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.resolve_trunk(), final_trunk, "{:?}", repo.list_landed_milestones());
    push_topic_for_file(&repo, "next", "bad.txt");
    repo.run_watch_once().assert_exit_code(0);
    assert!(!repo.read_prompt("next.todo").contains("empty of meaning"));
}

fn set_proposals_for_all_roles(repo: &TestRepo, todos: Value) {
    let plan = json!({"milestones": [{"title": "Do it", "todos": todos}], "context": build_document_proposal("How it is laid out")});
    repo.set_role_script("planner", &format!("echo '{plan}'"));
    let todo_proposal =
        build_document_proposal("How $ORCH_TODO works").to_string().replace('"', "\\\"");
    repo.set_role_script("todo", &format!(r#"mkdir -p sim; echo done >"sim/$ORCH_TOPIC-$ORCH_TODO.txt"; echo "{{\"context\":{todo_proposal}}}""#));
    repo.set_role_script(
        "judge",
        &format!(
            "echo '{}'",
            json!({"verdict": "pass", "context": build_document_proposal("Where it is weak")})
        ),
    );
}

#[test]
fn lands_documents_and_passes_them_to_next_planner() {
    let repo = TestRepo::new();
    set_proposals_for_all_roles(
        &repo,
        json!([{"id": "a", "task": "x", "files": ["sim/*a.txt"]}, {"id": "b", "task": "y", "files": ["sim/*b.txt"]}]),
    );
    repo.push_topic("one");
    repo.push_topic("two");
    repo.run_watch_once().assert_exit_code(0);

    assert_eq!(
        (
            repo.list_landed_milestones().len(),
            list_context_files(&repo).len(),
            repo.count_runs("judge")
        ),
        (2, 6, 2)
    );
    let feature = read_document(&repo, ".orch/context/topics/one/feature.json");
    assert_eq!(
        (&feature["cluster"], &feature["paths"]),
        (&json!("sim"), &json!(["sim/one-a.txt", "sim/one-b.txt"]))
    );
    assert_eq!(feature["sections"].as_array().unwrap().len(), 2);
    assert_eq!(
        repo.run_remote_git(&[
            "log",
            "-1",
            "--format=%(trailers:key=Orch-Verified-Tree,valueonly)"
        ]),
        repo.run_remote_git(&["rev-parse", "HEAD^{tree}"])
    );

    repo.run_git(&["pull", "--quiet"]);
    repo.write_file("sim/one-a.txt", "changed by a person");
    repo.write_file(".orch/topics/three.md", "# Fix what is weak");
    repo.commit_and_push();
    repo.run_watch_once().assert_exit_code(0);
    let prompt = repo.read_prompt("three.planner");
    assert_contains(&prompt, "`topics/one/review`, whose files have changed since it was written:");
    assert_contains(&prompt, "`topics/two/review`:");
}

#[test]
fn adds_no_documents_for_small_topic() {
    let repo = TestRepo::new();
    set_proposals_for_all_roles(&repo, json!([{"id": "a", "task": "x"}]));
    repo.push_topic("t");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(list_context_files(&repo), [""; 0]);
}

#[test]
fn omits_document_that_violates_rule() {
    let repo = TestRepo::new();
    repo.push_rules("[[forbid]]\nid = 'secret'\npaths = ['**']\nexclude = ['.orch/rules/**']\npattern = 'weak$'\nmessage = 'No.'");
    set_proposals_for_all_roles(&repo, json!([{"id": "a", "task": "x"}, {"id": "b", "task": "y"}]));
    repo.push_topic("t");
    repo.run_watch_once()
        .assert_exit_code(0)
        .assert_stderr_contains("review.json is not written because it violates the rule `secret`");
    assert_eq!(list_context_files(&repo).len(), 2);
}

#[test]
fn bounds_prompt_size_with_many_documents() {
    let repo = TestRepo::new();
    for n in 0..300 {
        let sections =
            json!([{"title": "Topic", "content": format!("The t topic, take {n}. ").repeat(600)}]);
        let document =
            json!({"title": "The topic", "sections": sections, "paths": ["t.txt"], "count": n})
                .to_string();
        repo.write_file(
            &format!(".orch/context/{}/{n}.json", if n < 30 { "notes" } else { "lessons" }),
            document,
        );
    }
    push_topic_for_file(&repo, "t", "t.txt");
    repo.run_watch_once().assert_exit_code(0);
    let prompt = repo.read_prompt("work");
    assert!(
        prompt.len() < 30 << 10,
        "the prompt has {} bytes; expected less than 30 KiB",
        prompt.len()
    );
    assert!(prompt.contains("in 299 topics") && prompt.contains("`notes/"));
}

#[test]
fn redacts_rejected_diff_secrets_from_lesson() {
    let repo = TestRepo::new();
    repo.set_role_script("todo", r#"[ $TRY = 1 ] && echo 'a = "correct horse"; b=hunter2-prod-9f8e' >config2fa.txt || echo ok >config2fa.txt"#);
    set_judge_gap(&repo, "config2fa.txt hard-codes correct horse and hunter2-prod-9f8e.");
    repo.push_topic("bad");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(
        read_single_lesson(&repo)["sections"][0]["content"],
        "config2fa.txt hard-codes … and …"
    );
}
