//! Tests that source files and their generated files land atomically.

use serde_json::json;

use crate::support::{TestRepo, assert_contains};

/// Creates a repository whose `gen.sh` writes one file in `out/` for each line of `units.txt`.
fn create_codegen_repo() -> TestRepo {
    let repo = TestRepo::new();
    repo.write_file("units.txt", "knight\n");
    repo.write_file("gen.sh", "mkdir -p out\n! grep ' ' units.txt || exit 1\nwhile read unit; do echo $unit >out/$unit; done <units.txt\n");
    repo.run_shell("sh gen.sh");
    repo.push_rules("[[codegen]]\nid = 'units'\nsources = ['units.txt']\noutputs = ['out/**']\nrun = 'sh gen.sh'");
    repo.push_topic("t");
    repo
}

fn list_generated_files(repo: &TestRepo) -> String {
    repo.run_remote_git(&["ls-tree", "--name-only", "HEAD:out"])
}

#[test]
fn inserts_generator_todo_before_dependent_todos() {
    let repo = create_codegen_repo();
    repo.set_plan(json!([{"id": "edit", "task": "x", "files": ["units.txt"]}, {"id": "use", "task": "y", "after": ["edit"]}]));
    repo.set_role_script(
        "todo",
        "case $ORCH_TODO in edit) echo archer >>units.txt;; use) cp out/archer used.txt;; esac",
    );
    repo.run_watch_once().assert_exit_code(0);
    let started_todos: Vec<_> =
        repo.read_events("t", "todo_started").iter().map(|event| event["todo"].clone()).collect();
    assert_eq!(started_todos, ["edit", "generate-units", "use"]);
    assert_contains(repo.read_prompt("edit"), "`generate-units` (not started)");
    assert_eq!(repo.read_trunk_file("used.txt").unwrap(), "archer\n");
}

#[test]
fn does_not_duplicate_planned_generator_todo() {
    let repo = create_codegen_repo();
    repo.set_plan(json!([{"id": "edit", "task": "x", "files": ["units.txt"]}, {"id": "gen", "run": "sh gen.sh", "after": ["edit"]}]));
    repo.set_role_script("todo", "echo archer >>units.txt");
    repo.run_watch_once().assert_exit_code(0);
    assert!(repo.read_events("t", "todo_added").is_empty());
    assert_eq!(list_generated_files(&repo), "archer\nknight");
}

#[test]
fn regenerates_outputs_when_diff_changes_sources() {
    let repo = create_codegen_repo();
    repo.set_role_script("todo", "echo archer >units.txt");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(list_generated_files(&repo), "archer");
    assert!(repo.read_events("t", "rejected").is_empty());
}

#[test]
fn regenerates_manually_edited_outputs() {
    for edit in ["echo by hand >out/knight", "touch out/extra", "rm out/knight"] {
        let repo = create_codegen_repo();
        repo.set_role_script("todo", &format!("touch t.txt; {edit}"));
        repo.run_watch_once()
            .assert_exit_code(0)
            .assert_stdout_contains("differs from what the generator `units` produces");
        assert_eq!(
            (&*list_generated_files(&repo), &*repo.read_trunk_file("out/knight").unwrap()),
            ("knight", "knight\n")
        );
    }
}

#[test]
fn repairs_sources_after_generator_failure() {
    let repo = create_codegen_repo();
    repo.set_role_script(
        "todo",
        "[ $TRY = 1 ] && echo 'long bow' >units.txt || echo longbow >units.txt",
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_contains(repo.read_prompt("repair"), "long bow");
    assert_eq!(list_generated_files(&repo), "longbow");
}

#[test]
fn lands_nothing_with_nondeterministic_generator() {
    let repo = create_codegen_repo();
    repo.write_file("gen.sh", "mkdir -p out; echo $TMPDIR >out/knight\n");
    repo.commit_and_push();
    repo.assert_nothing_lands(
        "failed",
        "out/knight differs from what the generator `units` produces",
    );
}

#[test]
fn requires_approval_to_modify_generator() {
    let repo = create_codegen_repo();
    repo.set_role_script("todo", "echo true >gen.sh");
    repo.assert_nothing_lands("waiting", "generator `units` runs it");
}
