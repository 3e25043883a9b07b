//! Tests for commands that operate on the paths output by another command.

use super::GateFixture;
use crate::policy::gate::GateDecision;

#[test]
fn propagates_path_filter_through_pipeline() {
    let fixture = GateFixture::new();
    fixture.assert_outcome(
        "allow",
        &[
            "git ls-files '*.md' src | xargs sed -i s/a/b/",
            "git diff --name-only -- '*.md' | xargs sed -i s/a/b/",
            "grep -rl foo --include='*.md' . | xargs sed -i s/a/b/",
            "rg -l foo -t md | xargs sed -i s/a/b/",
            "find . -name '*.toml' -not -path './.orch/*' -exec sed -i s/a/b/ {} +",
            "find . \\( -name '*.rs' -o -name '*.md' \\) ! -path '*/out/*' | xargs sed -i s/a/b/",
            "find . -type d -empty -delete",
            "for f in src/*.rs; do mv \"$f\" \"${f%.rs}.txt\"; done",
        ],
    );
    fixture.assert_outcome(
        "units",
        &[
            "git ls-files '*.rs' | xargs sed -i s/a/b/",
            "git ls-files 'ou*s' | xargs sed -i s/a/b/",
            "rg -l 'a|b' -t rust | xargs sed -i s/a/b/",
            "find . -name '*.rs' ! ! -path './out/*' -delete",
            "find . -name '*.rs' ! \\( ! -path './out/*' \\) -delete",
        ],
    );
    fixture.assert_outcome(
        "Read(.env)",
        &["f=.env.x; cat ${f%.x}", "for f in .e*.example; do cat \"${f%.example}\"; done"],
    );
    let GateDecision::Deny { reason, .. } =
        fixture.evaluate_command("git diff --name-only | xargs sed -i s/a/b/")
    else {
        panic!("expected a denial: the command may change any file")
    };
    assert!(reason.ends_with("narrow the directory or name the files") && !reason.contains(".env"));
}

#[test]
fn evaluates_replacement_only_on_files_containing_pattern() {
    let fixture = GateFixture::new();
    for (path, text) in [(".git/index", "sim/old.rs"), ("db/migrations/1.sql", "CREATE users")] {
        std::fs::write(fixture.get_root_path().join(path), text).unwrap();
    }
    let assert_searches = |outcome: &str, searches: &[&str]| {
        for search in searches {
            fixture.assert_outcome(outcome, &[&format!("{search} | xargs sed -i s/a/b/")]);
        }
    };
    assert_searches(
        "allow",
        &[
            "grep -rl 'let a' .",
            "grep -rlE -e '\\blet a\\b'",
            "grep -rl old.rs --exclude-dir={.git,.orch} .",
            "git grep -l 'sim/old'",
            "git grep -l 'a|b' src",
            "rg -l HashMap",
        ],
    );
    assert_searches(
        "migrations",
        &[
            "grep -rli create .",
            "git grep -l 'CRE.TE users$'",
            "rg -l users",
            "rg -l 'none|users' db",
            "rg -l 'usersx?' db",
            "grep -rl -e none -e users db",
            "grep -rlv none db",
            "grep -rL none db",
        ],
    );
    assert_searches("git-folder", &["grep -rl sim/old ."]);
    assert_searches("orch-files", &["rg -l --hidden HashMap", "git grep -l HashMap"]);
    assert_searches("orch-files", &["rg -l -g '*.o*' -g '*.toml' HashMap"]);
    fixture.assert_outcome("allow", &["grep -rl KEY . | xargs wc -l"]);
}

#[test]
fn ignores_file_content_outside_worktree() {
    let fixture = GateFixture::new();
    let outside = tempfile::tempdir().unwrap();
    std::fs::write(outside.path().join("key"), "zebra").unwrap();
    std::fs::create_dir(fixture.get_root_path().join("links")).unwrap();
    for (link, target) in [("links/file", "key"), ("links/directory", "")] {
        std::os::unix::fs::symlink(outside.path().join(target), fixture.get_root_path().join(link))
            .unwrap();
    }
    for search_root in
        ["links", "links/file", "links/directory", "links/directory/", "links/directory/key"]
    {
        let [denied_with_match, denied_without_match] = ["zebra", "horse"].map(|pattern| {
            let command = format!("grep -rl {pattern} {search_root} | xargs sed -i s/a/b/");
            matches!(fixture.evaluate_command(&command), GateDecision::Deny { .. })
        });
        assert_eq!(denied_with_match, denied_without_match, "{search_root}");
    }
}

#[test]
fn evaluates_find_by_traversed_paths() {
    let fixture = GateFixture::new();
    std::fs::write(fixture.get_root_path().join(".git/HEAD"), "ref").unwrap();
    std::fs::create_dir(fixture.get_root_path().join(".git/refs")).unwrap();
    fixture.assert_outcome(
        "allow",
        &[
            "find . -type d -empty -not -path './.git/*' -delete",
            "find . -path ./.git -prune -o -type d -empty -exec rmdir {} +",
            "find . -name out -prune -o -name '*.rs' -print | xargs sed -i s/a/b/",
            "find . -maxdepth 2 -name '*.rs' | xargs sed -i s/a/b/",
            "find . -type f -empty -name 'ref*' -delete",
        ],
    );
    fixture.assert_outcome(
        "units",
        &[
            "find . -maxdepth 3 -name '*.rs' -delete",
            "find . -name out -prune -o -name '*.rs' -delete",
        ],
    );
    // Without `refs`, git no longer recognises the directory as a repository.
    let GateDecision::Deny { reason, .. } =
        fixture.evaluate_command("find . -type d -empty -delete")
    else {
        panic!("expected a denial: the command would delete .git/refs")
    };
    assert!(reason.contains("-not -path './.git/*'"), "{reason}");
}

#[test]
fn checks_copied_content_only_for_readable_sources() {
    let fixture =
        GateFixture::with_permissions(serde_json::json!({"allow": ["Bash", "Read", "Edit(**)"]}));
    for directory in ["scratch", "home"] {
        std::fs::write(fixture.directory.path().join(directory).join("map.rs"), "use HashMap;")
            .unwrap();
    }
    fixture.assert_outcome(
        "no-hashmap",
        &["cp $TMPDIR/map.rs sim/new.rs", "cp src/lib.rs sim/new.rs"],
    );
    fixture.assert_outcome("allow", &["cp ../home/map.rs sim/new.rs"]);
}
