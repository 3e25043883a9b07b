//! Tests for input that exceeds size, depth or count limits, and for the values in
//! `docs/limits.md`.

use std::fs;
use std::path::Path;

use crate::support::{CommandOutput, TestRepo, assert_contains};

/// For each row of `docs/limits.md`: its prefix, the source file and the constant that defines the
/// limit.
const DOCUMENTED_LIMITS: [(&str, &str, &str); 45] = [
    ("A config, rule file", "util/text/source.rs", "MAX_BYTES"),
    ("Milestones in", "model/topic/plan.rs", "MAX_MILESTONES"),
    ("Todos in", "model/topic/plan.rs", "MAX_TODOS"),
    ("The text of a plan", "util/text/source.rs", "MAX_BYTES"),
    ("A todo's `run`", "model/topic/plan.rs", "MAX_COMMAND_BYTES"),
    ("A glob", "util/glob.rs", "MAX_PATTERN_BYTES"),
    ("Rules, over", "policy/rules/mod.rs", "MAX_RULES"),
    ("A rule's `pattern`", "policy/rules/pattern.rs", "MAX_PATTERN_BYTES"),
    ("Steps in", "policy/rules/mod.rs", "MAX_REGEX_STATES"),
    ("Links on", "policy/file_source.rs", "MAX_SYMLINK_DEPTH"),
    ("Files in the roster", "model/team/mod.rs", "MAX_PERSONAS"),
    ("A persona's", "model/team/persona.rs", "MAX_BRIEF_BYTES"),
    ("Files and directories", "git/store/diff/bounded.rs", "MAX_PATHS"),
    ("The depth of", "git/worktree/untracked.rs", "MAX_DIRECTORY_DEPTH"),
    ("The path of", "git/worktree/untracked.rs", "MAX_DIRECTORY_PATH_BYTES"),
    ("Lines reported", "policy/rules/evaluate.rs", "MAX_REPORTED_LINES"),
    ("A file whose diff", "git/store/diff/mod.rs", "MAX_PATCH_FILE_BYTES"),
    ("The diff in", "engine/steps/verify/judge.rs", "MAX_DIFF_BYTES"),
    ("The diff that", "engine/control/commands.rs", "MAX_DIFF_BYTES"),
    ("Parts that", "engine/steps/council/review.rs", "MAX_CHUNKS"),
    ("All todos", "engine/steps/execute/mod.rs", "MAX_TODOS"),
    ("New commits", "engine/steps/execute/manual_todo.rs", "MAX_COMMITS"),
    ("A hook payload", "policy/gate/hook/payload.rs", "MAX_PAYLOAD_BYTES"),
    ("A command", "shell/syntax/mod.rs", "MAX_COMMAND_BYTES"),
    ("Tokens in", "shell/syntax/cursor.rs", "MAX_TOKENS"),
    ("Nesting in", "shell/syntax/cursor.rs", "MAX_DEPTH"),
    ("Nesting with", "shell/analyzer/mod.rs", "MAX_DEPTH"),
    ("Work, with", "shell/analyzer/mod.rs", "INITIAL_FUEL"),
    ("Directory entries", "policy/gate/fs_view.rs", "WORK_BUDGET"),
    ("The text that one edit", "policy/gate/change.rs", "MAX_REPLACEMENT_BYTES"),
    ("A line of output", "sandbox/output.rs", "MAX_LINE_BYTES"),
    ("One run's log", "sandbox/output.rs", "MAX_LOG_BYTES"),
    ("The output that", "engine/steps/verify/verdict.rs", "MAX_EVIDENCE_BYTES"),
    ("Messages and", "engine/agent/messaging.rs", "MAX_MESSAGES_PER_RUN"),
    ("Topics in the", "engine/steps/manager/draft.rs", "MAX_TOPICS"),
    ("A file in that", "engine/steps/manager/draft.rs", "MAX_FILE_BYTES"),
    ("A message to", "engine/agent/tools/server.rs", "MAX_MESSAGE_BYTES"),
    ("A query", "knowledge/session.rs", "MAX_QUERY_BYTES"),
    ("Distinct words", "knowledge/search/lexical.rs", "MAX_TERMS"),
    ("Results of", "knowledge/request.rs", "MAX_LIMIT"),
    ("A document fetched", "mcp/tools.rs", "MAX_RESULT_TEXT_BYTES"),
    ("Pages of", "forge/client.rs", "MAX_PAGES"),
    ("A webhook's", "forge/webhook.rs", "MAX_PAYLOAD_BYTES"),
    ("A log on", "web/pages/topic/mod.rs", "MAX_LOG_FILE_BYTES"),
    ("Diffs on", "web/pages/topic/changes.rs", "MAX_PAGE_BYTES"),
];

#[test]
fn documented_limits_match_source_constants() {
    let read = |path: &str| {
        fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).expect(path)
    };
    let page = read("docs/limits.md");
    for (row_prefix, file, constant) in DOCUMENTED_LIMITS {
        let source = read(&format!("src/{file}"));
        let declaration = source.split_once(&format!("const {constant}:")).expect(constant).1;
        let value = declaration.split(['=', ';']).nth(1).unwrap().trim();
        let expected = value.replace("<< 10", "KiB").replace("<< 20", "MiB").replace('_', "");
        let row =
            page.lines().find(|row| row.starts_with(&format!("| {row_prefix}"))).expect(row_prefix);
        let documented = row.split('|').nth(2).unwrap().replace(',', "").replace(". ", " ");
        assert!(
            documented.starts_with(&format!(" {expected} ")),
            "{constant} in {file} is {value}, but docs/limits.md has: {row}"
        );
    }
}

fn concat_generated_strings(count: usize, generate: impl Fn(usize) -> String) -> String {
    (0..count).map(generate).collect()
}

fn format_forbid_rule(id: usize, paths: &str, pattern: &str) -> String {
    format!("[[forbid]]\nid = 'r{id}'\npaths = [{paths}]\npattern = '{pattern}'\nmessage = 'No.'\n")
}

#[test]
fn rejects_oversized_policy_with_short_error() {
    let repo = TestRepo::without_remote();
    for (rules, expected_error) in [
        ("#".repeat(2 << 20), "a.toml: the file is over 1 MiB"),
        (format!("a = {}", "[".repeat(100_000)), "a.toml:1: cannot recurse further"),
        (
            format_forbid_rule(0, &format!("'{}'", "*a".repeat(100_000)), "x"),
            "a.toml:3: a glob is over 4 KiB",
        ),
        (
            format_forbid_rule(0, "'*'", &"x".repeat(100_000)),
            "a.toml:4: the pattern is over 32 KiB",
        ),
        (format_forbid_rule(0, "'*'", &"(".repeat(30_000)), "is not a regular expression"),
        (
            format_forbid_rule(0, "'*'", r"((\w{1000}){1000}){1000}"),
            "a.toml:2: rule `r0` makes the patterns",
        ),
        (
            concat_generated_strings(99, |id| format_forbid_rule(id, "'*'", r"\w{150}")),
            "makes the patterns too large",
        ),
        (
            concat_generated_strings(5001, |id| format_forbid_rule(id, "'*'", "x")),
            "rule `r5000` exceeds the limit of 5,000 rules",
        ),
    ] {
        repo.write_file(".orch/rules/a.toml", rules);
        assert!(
            repo.run_orch(&["check"])
                .assert_exit_code(2)
                .assert_stderr_contains(expected_error)
                .to_combined_text()
                .len()
                < 3000
        );
    }
    // A sparse 1 TiB file uses no disk space but would not fit in memory.
    let file = fs::File::create(repo.resolve_path("repo/.orch/rules/a.toml")).unwrap();
    file.set_len(1 << 40).unwrap();
    repo.run_orch(&["check", "--staged"])
        .assert_exit_code(2)
        .assert_stderr_contains("a.toml: the file is over 1 MiB");
}

#[test]
fn rejects_oversized_topic_with_short_error() {
    let repo = TestRepo::without_remote();
    let todos = |count| concat_generated_strings(count, |id| format!("{{id: a{id}, task: x}},"));
    let cases = [
        (format!("after: {}", "[".repeat(100_000)), "recursion limit"),
        (format!("todos: [{}]", todos(201)), "needs 1 to 200 todos"),
        (format!("todos: [{{id: {}, task: x}}]", "a".repeat(100_000)), "1 to 64 characters"),
        (format!("todos: [{{id: a, run: {}}}]", "a".repeat(200_000)), "move it into a script"),
    ];
    for (front_matter, expected_error) in cases {
        repo.push_topic_with_front_matter("t", &front_matter);
        repo.assert_state("t", "failed", expected_error);
        assert!(repo.query_status("t").to_string().len() < 3000);
    }
}

#[test]
fn reports_oversized_plan_to_planner() {
    let repo = TestRepo::new();
    repo.set_plan(serde_json::json!([{"id": "a", "task": "a".repeat(2 << 20)}]));
    repo.push_topic("t");
    repo.assert_nothing_lands("failed", "the plan has over 1 MiB of text");
}

#[test]
fn matches_globs_beyond_single_automaton_capacity() {
    let repo = TestRepo::without_remote();
    let globs = concat_generated_strings(120, |n| format!("'**/{}{n}',", "a?".repeat(2000)));
    repo.write_file(
        ".orch/rules/a.toml",
        format_forbid_rule(0, &format!("{globs} '*.txt'"), "bye"),
    );
    repo.write_file("greeting.txt", "bye\n");
    repo.run_orch(&["check"]).assert_exit_code(1).assert_stdout_contains("greeting.txt:1");
}

#[test]
fn truncates_long_dependency_cycle_in_error() {
    let repo = TestRepo::without_remote();
    for n in 0..2000 {
        repo.write_file(
            &format!(".orch/topics/{n}.md"),
            format!("---\nafter: '{}'\n---\n# A", (n + 1) % 2000),
        );
    }
    repo.commit_all();
    repo.assert_state("5", "failed", "(5 → 6 → 7 → 8 → 9 → 10 → 11 → 12 → … → 5)");
}

#[test]
fn reports_first_100_added_lines_per_rule() {
    let repo = TestRepo::without_remote();
    repo.write_file("a.txt", "x\n".repeat(500));
    repo.push_rules(
        &(format_forbid_rule(0, "'a.txt'", "x") + &format_forbid_rule(1, "'a.txt'", "y")),
    );
    repo.write_file("a.txt", "x\n".repeat(500) + &"x!\n".repeat(50_000) + "y\n");
    let report = repo.run_orch(&["check", "--json"]).assert_exit_code(1).parse_json();
    let violations = report["violations"].as_array().unwrap();
    let lines: Vec<u64> =
        violations.iter().map(|violation| violation["line"].as_u64().unwrap()).collect();
    assert_eq!(lines, (501..=600).chain([50_501]).collect::<Vec<_>>());
}

#[test]
fn fails_only_todo_on_excessive_directory_depth() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    let nest_directories = "mkdir -p $(yes a | head -n 1500 | tr '\\n' /)";
    repo.set_role_script("todo", &format!("touch t.txt; [ $TRY != 1 ] || {nest_directories}"));
    repo.run_watch_once()
        .assert_exit_code(0)
        .assert_stdout_contains("nesting limit (depth 256, or 3000 path bytes) in a/a/a/");
    assert_eq!(repo.list_landed_milestones(), ["t 1"]);
    repo.run_shell("rm -r ~/.local/state/orch/*/rescued");
}

#[test]
fn rejects_tree_with_excessive_path_count() {
    let repo = TestRepo::new();
    let write_tree = |entries: String| {
        CommandOutput::from_command_with_stdin(repo.build_command("git").arg("mktree"), entries)
            .assert_exit_code(0)
            .stdout
            .trim()
            .to_owned()
    };
    let mut tree_entry =
        format!("100644 blob {}", repo.run_git(&["rev-parse", "HEAD:greeting.txt"]));
    for _ in 0..12 {
        tree_entry = format!(
            "040000 tree {}",
            write_tree(concat_generated_strings(10, |n| format!("{tree_entry}\t{n:0>200}\n")))
        );
    }
    let tree = write_tree(format!("{}\n{tree_entry}\tbomb\n", repo.run_git(&["ls-tree", "HEAD"])));
    let head = repo.run_git(&["commit-tree", "-p", "HEAD", "-m", "Grow", &tree]);
    repo.push_topic("moves-trunk");
    let error_text =
        repo.run_orch(&["verify", "--head", &head]).assert_exit_code(2).to_combined_text();
    assert_contains(error_text, "over 2,000,000 files and directories differ");
}

#[test]
fn packs_hundreds_of_journal_refs_and_continues() {
    let repo = TestRepo::new();
    repo.push_config("[planning]\napprove = true");
    repo.push_topic("t");
    repo.run_watch_once().assert_exit_code(1);
    let head = repo.run_clone_git(&["for-each-ref", "--format=%(objectname)", "refs/orch/topics"]);
    let journal_refs_directory = repo.find_state_dir().join("clone.git/refs/orch/topics");
    for round in 1..=2 {
        fs::create_dir_all(&journal_refs_directory).unwrap();
        for n in 0..150 {
            fs::write(journal_refs_directory.join(format!("old-{round}-{n}")), &head).unwrap();
        }
        let refs_before = repo.run_clone_git(&["for-each-ref", "refs/orch/topics"]);
        assert_eq!(refs_before.lines().count(), 1 + 150 * round);
        repo.run_shell("touch -t 200001010000 ~/.local/state/orch/*/tidied");
        repo.run_watch_once().assert_exit_code(1);
        assert_eq!(fs::read_dir(&journal_refs_directory).map_or(0, Iterator::count), 0);
        assert_eq!(repo.run_clone_git(&["for-each-ref", "refs/orch/topics"]), refs_before);
    }
    // A power loss can truncate the loose file of a recently updated ref. The journal must then
    // be rolled back to the packed value.
    fs::create_dir_all(&journal_refs_directory).unwrap();
    fs::write(journal_refs_directory.join("old-1-0"), "").unwrap();
    fs::write(journal_refs_directory.join("back-up~"), &head).unwrap();
    (0..150)
        .for_each(|n| fs::write(journal_refs_directory.join(format!("old-3-{n}")), &head).unwrap());
    repo.run_shell("touch -t 200001010000 ~/.local/state/orch/*/tidied");
    repo.run_watch_once().assert_exit_code(1);
    assert_eq!(repo.run_clone_git(&["rev-parse", "refs/orch/topics/old-1-0^"]).trim(), head.trim());
    fs::remove_file(journal_refs_directory.join("back-up~"))
        .expect("`back-up~` is not a valid ref name, so packing must not remove it");

    // Fetch and push do not read packed journal refs, so a dangling one must not make them fail.
    let packed_refs_path = repo.find_state_dir().join("clone.git/packed-refs");
    let original_refs = fs::read_to_string(&packed_refs_path).unwrap();
    let dangling_ref = format!("{} refs/orch/topics/zzz\n", "1".repeat(head.trim().len()));
    fs::write(&packed_refs_path, original_refs.clone() + &dangling_ref).unwrap();
    repo.write_file("news.txt", "");
    repo.commit_and_push();
    repo.run_orch(&["approve", "t"]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.list_runs(), ["planner t", "todo t work", "judge t"]);
    assert!(repo.read_trunk_file("news.txt").is_some());
    assert_eq!(repo.run_remote_git(&["for-each-ref", "refs/orch/claims"]), "");
    fs::write(&packed_refs_path, original_refs).unwrap();

    // If the state directory was copied with symlinks dereferenced, `view/refs` is a stale copy and
    // must not be used.
    repo.run_shell("cd ~/.local/state/orch/*/clone.git/view; rm refs; cp -r ../refs .");
    repo.push_topic("copied");
    repo.run_watch_once().assert_exit_code(1);
    repo.assert_state("copied", "waiting", "approval");
    repo.run_orch(&["approve", "copied"]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0);

    // `git gc` also packs the trunk refs, which fetch and push require.
    repo.run_clone_git(&["gc", "--quiet"]);
    repo.push_topic("later");
    repo.run_watch_once().assert_exit_code(1);
    repo.run_orch(&["approve", "later"]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0);
    repo.run_clone_git(&["fsck", "--no-dangling"]);
}

#[test]
fn applies_cache_size_limit_to_client_caches() {
    let repo = TestRepo::new();
    repo.run_watch_once().assert_exit_code(0);
    let cache_directory = repo.find_state_dir().join("client-caches/copilot");
    fs::create_dir_all(&cache_directory).unwrap();
    fs::write(cache_directory.join("code"), vec![1; 2 << 20]).unwrap();
    for (limit, is_retained) in [("3 MiB", true), ("1 MiB", false)] {
        repo.push_config(&format!("[storage]\ncaches = '{limit}'"));
        repo.run_shell("touch -t 200001010000 ~/.local/state/orch/*/tidied");
        repo.run_watch_once().assert_exit_code(0);
        assert_eq!(cache_directory.exists(), is_retained);
    }
}
