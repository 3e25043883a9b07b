//! Tests against the archives in `fixtures/stored/`, each of which contains a repository and a
//! state directory written by one release.

use std::fs;
use std::path::Path;
use std::process::Command;

use orch::internals::StateDir;
use serde_json::Value;
use walkdir::WalkDir;

use crate::support::{CommandOutput, TestEnv, assert_contains};

/// The directory in which `fixtures/stored/make` created the archived files.
const ORIGINAL_ROOT: &str = "/tmp/orch-stored";
/// JSON keys with human-readable values, which may differ from an archive only as listed in
/// `REWORDED_MESSAGES`.
const HUMAN_READABLE_KEYS: [&str; 3] = ["reason", "next", "message"];
/// Pairs of a complete message in an archive and its current text.
const REWORDED_MESSAGES: [(&str, &str); 4] = [
    ("a person cancelled it", "cancelled by a user"),
    ("comes after `lamp`", "depends on `lamp`"),
    (
        "The repository does not say. It asks: Which colour?",
        "The repository does not say. Question: Which colour?",
    ),
    (
        "todo draw is for artist; a commit on trunk with `logo/draw` in its message ends it",
        "todo draw is assigned to artist; a commit on trunk with `logo/draw` in its message completes it",
    ),
];

fn for_each_release(test: impl Fn(&TestEnv)) {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/stored");
    assert!(
        directory.join(concat!(env!("CARGO_PKG_VERSION"), ".tar.gz")).exists(),
        "version {} has no archive in {}; run fixtures/stored/make",
        env!("CARGO_PKG_VERSION"),
        directory.display()
    );
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|extension| extension == "gz") {
            test(&unpack_archive(&path));
        }
    }
}

fn unpack_archive(archive: &Path) -> TestEnv {
    let env = TestEnv::new();
    fs::remove_dir_all(env.resolve_path("repo")).unwrap();
    // `-m` resets modification times, so that cleanup does not remove files because of their age.
    CommandOutput::from_command(
        Command::new("tar").arg("-xmzf").arg(archive).current_dir(env.resolve_path("")),
    )
    .assert_exit_code(0);

    // The name of a state directory is derived from the checkout path, and its worktrees contain
    // the clone path.
    let resolve_state_dir =
        |root: &Path, home| StateDir::from_state_home(&root.join(home), &root.join("repo"));
    let old_state_dir = resolve_state_dir(Path::new(ORIGINAL_ROOT), "state").path().to_owned();
    let new_state_dir =
        resolve_state_dir(&env.resolve_path(""), "home/.local/state").path().to_owned();
    fs::create_dir_all(new_state_dir.parent().unwrap()).unwrap();
    fs::rename(
        env.resolve_path("state/orch").join(old_state_dir.file_name().unwrap()),
        &new_state_dir,
    )
    .unwrap();
    for file in WalkDir::new(&new_state_dir).into_iter().map(Result::unwrap) {
        if let Ok(text) = fs::read_to_string(file.path())
            && text.contains(ORIGINAL_ROOT)
        {
            let text =
                text.replace(old_state_dir.to_str().unwrap(), new_state_dir.to_str().unwrap());
            let root = env.resolve_path("tmp").parent().unwrap().to_owned();
            fs::write(file.path(), text.replace(ORIGINAL_ROOT, root.to_str().unwrap())).unwrap();
        }
    }
    env
}

/// Deletes all claims. Worker identity is host-specific, so the stored claims belong to a different
/// worker.
fn delete_claims(env: &TestEnv) {
    env.run_shell(
        "git -C ../origin.git for-each-ref --format='delete %(refname)' refs/orch/claims |
                git -C ../origin.git update-ref --stdin",
    );
}

/// Asserts that `actual` contains every field of `expected`, after applying `REWORDED_MESSAGES`
/// to the values of `HUMAN_READABLE_KEYS`. Additional fields are allowed.
#[track_caller]
fn assert_json_subset(expected: &Value, actual: &Value, json_path: &str) {
    match (expected, actual) {
        (Value::Object(fields), _) => {
            for (key, expected) in fields {
                let reworded = REWORDED_MESSAGES
                    .iter()
                    .filter(|_| HUMAN_READABLE_KEYS.contains(&key.as_str()))
                    .find(|(archived, _)| expected.as_str() == Some(*archived))
                    .map(|(_, current)| Value::from(*current));
                let expected = reworded.as_ref().unwrap_or(expected);
                assert_json_subset(expected, &actual[key], &format!("{json_path}.{key}"));
            }
        }
        (Value::Array(expected), Value::Array(actual)) if expected.len() == actual.len() => {
            for (index, (expected, actual)) in expected.iter().zip(actual).enumerate() {
                assert_json_subset(expected, actual, &format!("{json_path}[{index}]"));
            }
        }
        _ => assert_eq!(expected, actual, "{json_path}"),
    }
}

fn assert_outputs_match_archive(env: &TestEnv) {
    for file in fs::read_dir(env.resolve_path("said")).unwrap().map(Result::unwrap) {
        let command = file.file_name().into_string().unwrap();
        let expected = serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap();
        let args: Vec<&str> = command.split(' ').chain(["--json"]).collect();
        assert_json_subset(
            &expected,
            &env.run_orch(&args).assert_exit_code(0).parse_json(),
            &command,
        );
    }
}

#[test]
fn loads_each_release_with_old_and_newer_caches() {
    for_each_release(|env| {
        delete_claims(env);
        assert_outputs_match_archive(env);

        let state = env.find_state_dir();
        let cache_paths = ["finished.json", "metrics.json", "passes", "context"];
        for file in cache_paths.iter().flat_map(|name| WalkDir::new(state.join(name))) {
            let file = file.unwrap();
            if file.file_type().is_file() {
                fs::write(file.path(), r#"{"version": 99, "format": 99}"#).unwrap();
            }
        }
        assert_outputs_match_archive(env);
        let response =
            env.run_orch(&["context", "search", "tea", "--json"]).assert_exit_code(0).parse_json();
        assert_eq!(
            (&response["skipped"], response["results"][0].is_object()),
            (&Value::Null, true)
        );
        env.run_orch(&["check", "--all"]).assert_exit_code(0);
    });
}

#[test]
fn finishes_stored_work_without_repeating_runs() {
    for_each_release(|env| {
        delete_claims(env);
        for command in ["approve price", "retry sign", "done logo", "chat --confirm"] {
            env.run_orch(&command.split(' ').collect::<Vec<_>>()).assert_exit_code(0);
        }
        env.run_orch(&["say", "colour", "Make it green."]).assert_exit_code(0);
        env.run_orch(&["watch", "--once"]).assert_exit_code(0);

        let mut landed = env.list_landed_milestones();
        landed.sort();
        assert_eq!(
            landed.join(", "),
            "colour 1, greet 1, hours 1, lamp 1, lamp 2, later 1, logo 1, price 1, sign 1"
        );
        env.assert_state("dropped", "cancelled", "");
        // The archive has an unjournaled edit from a killed todo, and an unread message for the
        // topic `sign`.
        let snapshot = &env.read_events("lamp", "todo_ended")[2]["snapshot"];
        let blob_revision = format!("{}:bulb.txt", snapshot.as_str().unwrap());
        assert_eq!(env.run_clone_git(&["show", &blob_revision]), "half");
        assert_eq!(env.read_trunk_file("sign.txt").unwrap(), "open\n");
        let list_todo_runs = |id| {
            let runs = env.read_events(id, "run_started");
            Value::from_iter(runs.iter().filter_map(|run| run["todo"].as_str())).to_string()
        };
        assert_eq!(list_todo_runs("lamp"), r#"["stand","wire","bulb","bulb"]"#);
        assert_eq!(list_todo_runs("price"), r#"["work"]"#);
        // Lessons that were unlanded in the archive must now be on trunk.
        assert_contains(
            env.run_remote_git(&["grep", "wrong word", "HEAD"]),
            ".orch/context/lessons/",
        );
    });
}

#[test]
fn reads_stored_claims_from_another_worker() {
    for_each_release(|env| {
        let run_second_worker = |args: &[&str]| {
            CommandOutput::from_command(&mut env.build_worker_command("second", args))
        };
        run_second_worker(&["status"])
            .assert_exit_code(0)
            .assert_stdout_contains("on first: after 2 rounds");
        run_second_worker(&["approve", "price"]).assert_exit_code(0);
        run_second_worker(&["run", "price"]).assert_exit_code(0);
        let status = run_second_worker(&["status", "--json"]).parse_json();
        let price =
            status["topics"].as_array().unwrap().iter().find(|topic| topic["id"] == "price");
        assert_eq!(
            price.unwrap()["cost_usd"],
            0.75,
            "the second worker must add only the cost of the judge run"
        );
    });
}
