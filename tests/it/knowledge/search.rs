//! Tests for lexical search, browse and fetch.

use serde_json::json;

use super::{KnowledgeTestExt as _, create_env_with_documents, extract_ids};
use crate::support::{CommandOutput, TestEnv, assert_contains};

#[test]
fn falls_back_to_bm25_with_notice_without_model() {
    let env = create_env_with_documents();
    let output = env
        .run_orch(&["context", "search", "shooting", "an", "arrow", "--json"])
        .assert_exit_code(0);
    assert_contains(&output.stderr, "lexical search only (BM25)");
    let response = output.parse_json();
    assert_eq!(
        (extract_ids(&response["results"]), &response["mode"]),
        (vec!["game/archers".into()], &json!("bm25"))
    );
    assert_eq!(
        (&response["results"][0]["title"], &response["results"][0]["score"]),
        (&json!("Archers"), &json!(1.0))
    );
    env.run_orch(&["context", "search", "invoice"])
        .assert_exit_code(0)
        .assert_stdout_contains("1.00  docs/billing.md  Billing");
}

#[test]
fn matches_identifiers_by_component_words() {
    let env = create_env_with_documents();
    env.write_document("snake", "Loading", "See load_world_map for the details.");
    env.write_document("prose", "Manual", "Hit points are shown above each unit.");
    for query in ["PlayerInfo", "player_info", "player info", "playerinfo", "PLAYER_INFO"] {
        assert_eq!(env.search_ids(query), ["game/saves"], "{query}");
    }
    assert_eq!(env.search_ids("WorldMap"), ["snake"]);
    assert_eq!(env.search_ids("hitPoints"), ["prose"]);
}

#[test]
fn ranks_title_matches_above_body_matches() {
    let env = TestEnv::new();
    env.write_document("a", "Movement rules", "Cavalry is fast.");
    env.write_document("b", "Cavalry rules", "Movement is fast.");
    assert_eq!(env.search_ids("cavalry"), ["b", "a"]);
    assert_eq!(
        extract_ids(&env.run_context(&["search", "movement", "--limit", "1"])["results"]),
        ["a"]
    );
}

#[test]
fn returns_long_document_once_with_matching_section() {
    let env = create_env_with_documents();
    let format_filler_section =
        |n| format!("## Part {n}\n\n{}\n\n", "Nothing of note happens here. ".repeat(60));
    let parts: String = (0..20).map(format_filler_section).collect();
    env.write_file(
        "manual.md",
        format!("# Manual\n\n{parts}## Sieges\n\nA trebuchet breaks walls.\n"),
    );
    let hit = &env.run_context(&["search", "trebuchet"])["results"][0];
    assert_eq!([&hit["section"], &hit["excerpt"]], ["Sieges", "A trebuchet breaks walls."]);
    assert_eq!(env.search_ids("nothing happens"), ["manual.md"]);
    let document = env.run_context(&["fetch", "manual.md", "--section", "sieges"]);
    assert_eq!(
        document["sections"],
        json!([{"title": "Sieges", "content": "A trebuchet breaks walls."}])
    );
}

#[test]
fn fetches_section_with_subsections() {
    let env = TestEnv::new();
    env.write_file(
        "war.md",
        "# War\n## Sieges\n### Walls\na\n#### Gates\nb\n### Rams\nc\n## Raids\nd",
    );
    let all_titles = "Sieges Walls Gates Rams Raids";
    let cases = [
        ("Sieges", "Sieges Walls Gates Rams"),
        ("walls", "Walls Gates"),
        ("War", all_titles),
        ("", all_titles),
    ];
    for (section, expected) in cases {
        let document = env.run_context(&["fetch", "war.md", "--section", section]);
        let sections = document["sections"].as_array().unwrap().iter();
        let titles: Vec<_> = sections.map(|section| section["title"].as_str().unwrap()).collect();
        assert_eq!(titles.join(" "), expected);
    }
    let unknown_section_args = ["context", "fetch", "war.md", "--section", "Peace"];
    env.run_orch(&unknown_section_args)
        .assert_exit_code(2)
        .assert_stderr_contains("available sections: `Sieges`, `Walls`");
}

#[test]
fn treats_query_as_literal_text() {
    let env = create_env_with_documents();
    let long_query = format!("arrows {}", "x ".repeat(30_000));
    for query in
        ["-arrows", "title:(arrows", "\"arrows", "NOT arrows", "arrows^9~ AND [a TO", &long_query]
    {
        assert_eq!(env.search_ids(query), ["game/archers"]);
    }
    assert!(env.search_ids("*").is_empty());
    env.run_orch(&["context", "search", " "])
        .assert_exit_code(2)
        .assert_stderr_contains("the query is empty");
    env.run_orch(&["context", "search", "a", "--limit", "0"])
        .assert_exit_code(2)
        .assert_stderr_contains("from 1 to 1000");
}

#[test]
fn updates_index_when_files_change() {
    let env = create_env_with_documents();
    assert_eq!(env.search_ids("arrows"), ["game/archers"]);
    // The new content has the same length, so only the modification time differs.
    env.write_document("game/archers", "Archers", "They shoot stones at enemies from far away.");
    assert_eq!((env.search_ids("arrows").len(), env.search_ids("stones").len()), (0, 1));
    env.run_shell(
        "mv .orch/context/game/archers.json .orch/context/slingers.json; rm docs/billing.md",
    );
    assert_eq!(env.search_ids("stones invoices"), ["slingers"]);
}

#[test]
fn indexes_only_configured_repository_docs() {
    let env = TestEnv::new();
    let files = [
        "README.md",
        "built/a.md",
        "vendor/b.md",
        ".orch/topics/c.md",
        "old/d.md",
        "e.txt",
        "../f.md",
    ];
    files.iter().for_each(|file| env.write_file(file, "needle"));
    env.write_file(".gitignore", "built/\n");
    env.run_shell("ln -s ../f.md link.md");
    assert_eq!(env.search_ids("needle"), ["README.md", "old/d.md"]);
    env.write_file(".orch/config.toml", "[context]\nexclude = ['old', 'vendor']");
    assert_eq!(env.search_ids("needle"), ["README.md"]);
    env.write_file(".orch/config.toml", "[context]\ndocs = ['old']");
    assert_eq!(env.search_ids("needle"), ["old/d.md"]);
    for id in ["../f.md", "link.md", "e.txt"] {
        env.run_orch(&["context", "fetch", id])
            .assert_exit_code(2)
            .assert_stderr_contains("there is no document");
    }
    env.write_file(".orch/config.toml", "[context]\nfusion = 'rff'");
    env.run_orch(&["context", "browse"])
        .assert_exit_code(2)
        .assert_stderr_contains("config.toml:2: unknown value `rff`; did you mean `rrf`");
}

#[test]
fn browse_lists_clusters_and_fetch_prints_document() {
    let env = create_env_with_documents();
    env.write_file(
        ".orch/context/a.json",
        r#"{"title": "A\u001b[2J", "cluster": "docs", "sections": []}"#,
    );
    let listing = env.run_orch(&["context", "browse"]).assert_exit_code(0).stdout;
    let expected = "docs  2 documents\n  a  A [2J\n  docs/billing.md  Billing\n\
                    game  2 documents\n  game/archers  Archers\n  game/saves  Saved games\n";
    assert_eq!(listing, expected);
    assert_eq!(env.run_context(&["browse", "game"])["clusters"].as_array().unwrap().len(), 1);
    assert_eq!(env.run_context(&["browse", ""]), env.run_context(&["browse"]));
    env.run_orch(&["context", "browse", "gmae"])
        .assert_exit_code(2)
        .assert_stderr_contains("did you mean `game`?");
    for id in ["game/archers", "archers", ".orch/context/game/archers.json"] {
        env.run_orch(&["context", "fetch", id])
            .assert_exit_code(0)
            .assert_stdout_contains("# Archers\n\nThey shoot arrows");
    }
    env.run_orch(&["context", "fetch", "game/archer"])
        .assert_exit_code(2)
        .assert_stderr_contains("did you mean `game/archers`?");
}

#[test]
fn returns_no_results_in_empty_repository() {
    let env = TestEnv::new();
    assert!(env.search_ids("anything").is_empty());
    assert_eq!(env.run_context(&["rebuild"])["documents"], 0);
}

#[test]
fn supports_concurrent_index_access_from_multiple_processes() {
    let env = create_env_with_documents();
    std::thread::scope(|scope| {
        for index in 0..6 {
            let env = &env;
            scope.spawn(move || {
                env.write_document(&format!("new{index}"), "New", &format!("word{index}"));
                if index % 3 == 0 {
                    CommandOutput::from_command(
                        &mut env.build_orch_command(&["context", "rebuild"]),
                    )
                    .assert_exit_code(0);
                }
                assert_eq!(env.search_ids(&format!("word{index}")), [format!("new{index}")]);
            });
        }
    });
}
