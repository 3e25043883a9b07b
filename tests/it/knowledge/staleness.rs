//! Tests for document staleness. A document is stale if files that match its `paths` changed after
//! its last change.

use super::KnowledgeTestExt as _;
use crate::support::TestEnv;

fn list_stale_ids(env: &TestEnv) -> String {
    let listing = env.run_context(&["browse"]);
    let documents = listing["clusters"][0]["documents"].as_array().unwrap().iter();
    let stale_documents = documents.filter(|document| document["stale"] == true);
    stale_documents.map(|document| document["id"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

fn commit_documents_with_paths(env: TestEnv) -> TestEnv {
    env.write_file("sim/unit.rs", "1");
    env.write_file("ui/menu.ts", "1");
    env.write_document_for_paths("file", &["sim/unit.rs"]);
    env.write_document_for_paths("tree", &["sim"]);
    env.write_document_for_paths("glob", &["**/*.ts"]);
    env.write_document_for_paths("none", &[]);
    assert_eq!(list_stale_ids(&env), "");
    env.commit_all();
    env
}

#[test]
fn derives_staleness_from_git_history() {
    for format in ["--object-format=sha1", "--object-format=sha256"] {
        let env = commit_documents_with_paths(TestEnv::with_init_options(&[format]));
        assert_eq!(list_stale_ids(&env), "");
        let steps = [
            ("echo 1 >other.txt", ""),
            ("echo 1 >sim/new.rs", "tree"),
            ("echo 2 >sim/unit.rs", "file tree"),
            ("echo >>.orch/context/tree.json", "file"),
            ("printf 1 >sim/unit.rs; git commit -qam Revert; echo >>.orch/context/tree.json", ""),
            ("rm -r ui", "glob"),
        ];
        for (change, expected) in steps {
            env.run_shell(change);
            assert_eq!(list_stale_ids(&env), expected, "before committing `{change}`");
            env.commit_all();
            assert_eq!(list_stale_ids(&env), expected, "after committing `{change}`");
        }
        env.run_orch(&["context", "search", "glob"])
            .assert_exit_code(0)
            .assert_stdout_contains("glob  glob  stale");
        env.run_orch(&["context", "fetch", "glob"])
            .assert_exit_code(0)
            .assert_stdout_contains("Stale");
        env.run_git(&["checkout", "--quiet", "HEAD~4"]);
        assert_eq!(list_stale_ids(&env), "file tree");
    }
}

#[test]
fn marks_document_stale_after_merge() {
    let env = commit_documents_with_paths(TestEnv::new());
    env.run_shell(
        "git checkout -qb side; echo 2 >ui/menu.ts; git commit -qam side; git checkout -q main",
    );
    assert_eq!(list_stale_ids(&env), "");
    env.run_git(&["merge", "--quiet", "--no-ff", "-m", "Merge", "side"]);
    assert_eq!(list_stale_ids(&env), "glob");
}
