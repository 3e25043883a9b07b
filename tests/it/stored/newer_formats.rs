//! Tests that data in a newer format is left unmodified and rejected with an upgrade hint.

use std::fs;

use serde_json::json;

use crate::support::{TestRepo, assert_contains};

const VERSION_ERROR: &str = "unsupported `version` 2: this orch reads version 1; upgrade orch";

#[test]
fn accepts_version_1_and_reports_newer_version_first() {
    let toml = |extra_keys: &str| extra_keys.replace(':', " =");
    let yaml = |extra_keys: &str| format!("---\n{extra_keys}---\n# Text\n");
    let json = |extra_keys: &str| {
        let keys = extra_keys.lines().map(|line| format!("\"{},\n", line.replace(':', "\":")));
        format!(r#"{{{}"title": "T", "sections": []}}"#, keys.collect::<String>())
    };
    type Writer<'a> = &'a dyn Fn(&str) -> String;
    let files: [(&str, Writer, &str, &[&str]); 6] = [
        (".orch/rules/r.toml", &toml, "2", &["check", "--all"]),
        (".orch/topics/t.md", &yaml, "3", &["status"]),
        (".orch/team/p.md", &yaml, "3", &["team"]),
        (".orch/context/d.json", &json, "2", &["context", "browse"]),
        (".orch/context/lessons/l.json", &json, "2", &["context", "browse"]),
        (".orch/config.toml", &toml, "2", &["check", "--all"]),
    ];
    let repo = TestRepo::new();
    let read_diagnostics = |command: &[&str]| {
        let output = repo.run_orch(command);
        // An invalid topic is part of the status report, and not an error of the command.
        if command == ["status"] { output.stdout } else { output.stderr }
    };
    for (path, render, line, command) in files {
        repo.write_file(path, render("added: true\nversion: 2\n"));
        repo.commit_and_push();
        assert_contains(read_diagnostics(command), &format!("{path}:{line}: {VERSION_ERROR}"));
        repo.write_file(path, render("version: \"1.0\"\n"));
        repo.commit_and_push();
        assert_contains(
            read_diagnostics(command),
            "`version` must be an integer format version, got \"1.0\"; write 1",
        );
        repo.write_file(path, render("version: 1\n"));
        repo.commit_and_push();
        let output = repo.run_orch(command).assert_exit_code(0).to_combined_text();
        assert!(!output.contains(path), "{output}");
    }
}

#[test]
fn does_not_overwrite_newer_document() {
    let repo = TestRepo::new();
    let path = ".orch/context/team/dev/journal.json";
    let newer_document = r#"{"version": 2, "pages": []}"#;
    repo.write_file(path, newer_document);
    repo.set_role_script("todo", r#"touch t.txt; echo '{"summary": "Made it."}'"#);
    repo.push_topic_with_front_matter("t", "assignee: dev");
    repo.run_watch_once()
        .assert_exit_code(0)
        .assert_stderr_contains(&format!("{path}:1: {VERSION_ERROR}"));
    assert_eq!(repo.read_trunk_file(path).unwrap(), newer_document);
}

#[test]
fn rejects_newer_state_directory_in_every_command() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.run_orch(&["status"]).assert_exit_code(0);
    let format_path = repo.find_state_dir().join("format.json");
    assert_eq!(fs::read_to_string(&format_path).unwrap(), r#"{"format":1}"#);
    fs::write(&format_path, r#"{"format":2}"#).unwrap();
    for command in ["status", "watch --once", "cancel t", "verify", "context browse", "metrics"] {
        let args: Vec<&str> = command.split(' ').collect();
        let output = repo.run_orch(&args).assert_exit_code(2);
        // `verify` prints errors as part of its report.
        let message = if command == "verify" { output.stdout } else { output.stderr };
        assert_contains(&message, "a newer orch wrote");
        assert_contains(&message, "upgrade orch");
    }
    assert_eq!(fs::read_to_string(&format_path).unwrap(), r#"{"format":2}"#);
    assert!(repo.list_runs().is_empty());
}

#[test]
fn rejects_newer_journal_without_appending() {
    let records = [
        json!({"format": 2, "index": 1, "at": "2030-01-01T00:00:00Z", "events": []}),
        json!({"format": 2, "entries": "of another shape"}),
        json!({"format": 1, "index": 1, "at": "2030-01-01T00:00:00Z", "events": [{"event": "new"}]}),
    ];
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.run_orch(&["cancel", "t"]).assert_exit_code(0);
    let journal = repo.run_clone_git(&["for-each-ref", "--format=%(refname)", "refs/orch/topics"]);
    let head = repo.run_clone_git(&["rev-parse", &journal]);
    let tree = format!("{journal}^{{tree}}");
    for record in records {
        let commit =
            repo.run_clone_git(&["commit-tree", "-p", &head, "-m", &record.to_string(), &tree]);
        repo.run_clone_git(&["update-ref", &journal, &commit]);
        for command in [&["log", "t"], &["retry", "t"]] {
            repo.run_orch(command).assert_exit_code(2).assert_stderr_contains("upgrade orch");
        }
        repo.run_watch_once().assert_stderr_contains("upgrade orch");
        assert_eq!(repo.run_clone_git(&["rev-parse", &journal]), commit);
    }
}

#[test]
fn blocks_only_topic_with_newer_claim() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.run_orch(&["cancel", "t"]).assert_exit_code(0);
    let claim = repo.run_remote_git(&["for-each-ref", "--format=%(refname)", "refs/orch/claims"]);
    assert!(repo.run_remote_git(&["log", "-1", "--format=%s", &claim]).contains(r#""format":1"#));
    repo.run_orch(&["retry", "t"]).assert_exit_code(0);
    let newer_claim = repo.run_remote_git(&["commit-tree", "-m", r#"{"format":2}"#, "HEAD^{tree}"]);
    repo.run_remote_git(&["update-ref", &claim, &newer_claim]);
    repo.push_topic("other");

    repo.run_watch_once().assert_exit_code(1);
    assert_eq!(repo.list_landed_milestones(), ["other 1"]);
    repo.assert_state("t", "blocked", "a newer orch version has claimed `t`; upgrade orch");
    repo.run_orch(&["cancel", "t"]).assert_exit_code(2).assert_stderr_contains("upgrade orch");
    assert_eq!(repo.run_remote_git(&["rev-parse", &claim]), newer_claim);
}

#[test]
fn ignores_unknown_trailer() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.run_watch_once().assert_exit_code(0);
    repo.run_shell(
        "git pull -q; git commit -q --amend --no-edit --trailer 'Orch-Later: yes'; git push -qf",
    );
    fs::remove_dir_all(repo.find_state_dir()).unwrap();
    assert_eq!(repo.query_status("t")["milestones"][0]["commit"], repo.resolve_trunk());
    repo.run_orch(&["why", &repo.resolve_trunk()]).assert_exit_code(0);
}
