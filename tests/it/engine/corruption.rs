//! Tests for recovery from state files that are empty or zeroed, as after a power loss.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use regex::Regex;
use walkdir::WalkDir;

use crate::support::{DaemonProcess, TestRepo, assert_contains};

const TWO_TODOS: &str = "todos: [{id: one, task: x}, {id: two, task: y, after: [one]}]";

/// A todo script that blocks the topic with exit code 75 at todo `two`, so that the journal has a
/// snapshot of todo `one`.
const BLOCK_AT_SECOND_TODO: &str = r#"[ "$ORCH_TODO" != two ] || [ -e $NOTES/unblocked ] || exit 75
echo "$ORCH_TOPIC $ORCH_TODO" >$ORCH_TOPIC-$ORCH_TODO.txt"#;

fn truncate_file(path: &Path) {
    overwrite_file(path, &[]);
}

fn zero_file(path: &Path) {
    overwrite_file(path, &vec![0; fs::read(path).unwrap().len()]);
}

/// Replaces the file at `path` with `content`. It is removed first, because object files are
/// read-only.
fn overwrite_file(path: &Path, content: &[u8]) {
    fs::remove_file(path).unwrap();
    fs::write(path, content).unwrap();
}

const TWO_MILESTONES: &str = "milestones:
- {title: First, todos: [{id: one, task: x}]}
- {title: Second, todos: [{id: two, task: y}]}";

fn get_clone_path(repo: &TestRepo, name: &str) -> PathBuf {
    repo.find_state_dir().join("clone.git").join(name)
}

/// Makes the next command scan all objects, as it does after a power loss.
fn simulate_reboot(repo: &TestRepo) {
    fs::write(get_clone_path(repo, "scanned-boot-id"), "previous").unwrap();
}

/// Removes the reflogs, which version 0.1.0 did not write.
fn remove_reflogs(repo: &TestRepo) {
    fs::remove_dir_all(get_clone_path(repo, "logs")).unwrap();
}

/// Empties the first record of the journal of `topic` that has a `todo_ended` event.
fn truncate_first_todo_record(repo: &TestRepo, topic: &str) {
    let journal_ref = get_journal_ref(topic);
    let records =
        repo.run_clone_git(&["rev-list", "--first-parent", "--grep=todo_ended", &journal_ref]);
    truncate_file(&get_object_path(repo, records.lines().last().unwrap()));
}

fn get_journal_ref(topic: &str) -> String {
    format!("refs/orch/topics/{}", orch::internals::TopicId::from_reference(topic).to_storage_key())
}

fn get_object_path(repo: &TestRepo, revision: &str) -> PathBuf {
    let id = repo.run_clone_git(&["rev-parse", revision]);
    repo.find_state_dir().join("clone.git/objects").join(&id[..2]).join(&id[2..])
}

/// Creates a repository in which the topics `a` and `b` have completed one of two todos,
/// `cancelled` is cancelled, and `packed` and `loose` have landed. The clone has packed and loose
/// objects and refs, and trunk commits that the checkout lacks.
fn create_populated_repo() -> TestRepo {
    let repo = TestRepo::new();
    repo.push_config("[watch]\npoll = '1h'\n[notify]\ncommand = 'true'");
    repo.set_role_script("todo", BLOCK_AT_SECOND_TODO);
    repo.write_file("packed.md", "---\ntodos: [{id: one, task: x}]\n---\n# Packed\n");
    repo.run_orch(&["run", "packed.md"]).assert_exit_code(0);
    repo.run_clone_git(&["pack-refs", "--all"]);
    repo.run_shell("touch -t 200001010000 ~/.local/state/orch/*/tidied");
    repo.run_watch_once().assert_exit_code(0);
    for topic in ["a", "b", "cancelled"] {
        repo.push_topic_with_front_matter(topic, TWO_TODOS);
    }
    repo.run_orch(&["cancel", "cancelled"]).assert_exit_code(0);
    repo.push_topic_with_front_matter("loose", "todos: [{id: one, task: x}]");
    repo.run_watch_once().assert_exit_code(1);
    repo.run_orch(&["status"]).assert_exit_code(0);
    repo.run_orch(&["metrics"]).assert_exit_code(0);
    repo.send_signal("unblocked");
    repo
}

/// Maps each object id to the label of the first root from which it is reachable, followed by its
/// object type.
fn classify_objects(repo: &TestRepo) -> HashMap<String, String> {
    let mut kinds = HashMap::new();
    let types = repo.run_clone_git(&["cat-file", "--batch-all-objects", "--batch-check"]);
    let types: HashMap<&str, &str> = types
        .lines()
        .map(|line| line.split(' '))
        .map(|mut fields| (fields.next().unwrap(), fields.next().unwrap()))
        .collect();
    let journal_ref = get_journal_ref("a");
    let roots = [
        ("trunk", "--glob=refs/orch/trunks/*/tip".to_owned()),
        (
            "first record",
            repo.run_clone_git(&["rev-list", "--first-parent", "--max-parents=0", &journal_ref]),
        ),
        ("earlier record or snapshot", format!("{journal_ref}^")),
        ("last record", journal_ref),
        ("cancelled topic", get_journal_ref("cancelled")),
        ("claim", "--glob=refs/orch/trunks".to_owned()),
    ];
    for (label, root) in roots {
        let listing = repo.run_clone_git(&["rev-list", "--objects", "--no-object-names", &root]);
        for id in listing.lines() {
            kinds.entry(id.to_owned()).or_insert_with(|| format!("{label} {}", types[id]));
        }
    }
    kinds
}

/// Walks the state directory and selects one non-empty file of each kind.
fn select_representative_files(repo: &TestRepo) -> BTreeMap<String, PathBuf> {
    let object_kinds = classify_objects(repo);
    let normalization_rules = [
        (r"^(agents|verify|readers|specialists)/\d+/", "SLOT/"),
        (r"^SLOT/tree/\.git/.*", "SLOT/tree/.git/FILE"),
        (r"^SLOT/tree/([^.]|\.orch).*", "SLOT/tree/FILE"),
        (r"^(logs|context|passes|\w+/caches|SLOT/home)/.*", "$1/FILE"),
        (r"(topics|claims)/[^/]+$", "$1/TOPIC"),
        (r"[0-9a-f]{12,}", "HASH"),
    ]
    .map(|(pattern, replacement)| (Regex::new(pattern).unwrap(), replacement));
    let state_directory = repo.find_state_dir();
    let mut files = BTreeMap::new();
    for entry in WalkDir::new(&state_directory).sort_by_file_name() {
        let entry = entry.unwrap();
        if !entry.file_type().is_file() || entry.metadata().unwrap().len() == 0 {
            continue;
        }
        let name = entry.path().strip_prefix(&state_directory).unwrap().to_str().unwrap();
        let kind = match name.strip_prefix("clone.git/objects/") {
            Some(object) if object.find('/') == Some(2) => {
                let Some(kind) = object_kinds.get(&object.replace('/', "")) else { continue };
                format!("object: {kind}")
            }
            _ => {
                normalization_rules.iter().fold(name.to_owned(), |name, (pattern, replacement)| {
                    pattern.replace(&name, *replacement).into_owned()
                })
            }
        };
        files.entry(kind).or_insert_with(|| entry.path().to_owned());
    }
    files
}

/// Groups `files`, given as pairs of kind and path, into batches that have at most one file each of
/// the clone, the slots and the other state. Their repairs are independent, so one run tests all.
fn batch_files(files: impl Iterator<Item = (String, PathBuf)>) -> Vec<Vec<(String, PathBuf)>> {
    let mut components: [Vec<_>; 3] = Default::default();
    for (kind, file) in files {
        let is_in_clone = kind.starts_with("object") || kind.starts_with("clone.git");
        let index = if is_in_clone { 0 } else { 1 + usize::from(kind.starts_with("SLOT")) };
        components[index].push((kind, file));
    }
    let take_batch = || {
        let batch: Vec<_> = components.iter_mut().filter_map(Vec::pop).collect();
        (!batch.is_empty()).then_some(batch)
    };
    std::iter::from_fn(take_batch).collect()
}

/// Corrupts one file of each kind that `includes_kind` selects, restoring the initial state between
/// batches, and asserts that each of `commands` then succeeds.
fn assert_recovery_from_each_file(
    corrupt_file: fn(&Path),
    includes_kind: fn(&str) -> bool,
    commands: &[&[&str]],
) {
    let repo = create_populated_repo();
    let files = select_representative_files(&repo);
    for expected in [
        "object: trunk blob",
        "object: last record commit",
        "object: earlier record or snapshot blob",
        "clone.git/objects/pack/pack-HASH.pack",
        "clone.git/packed-refs",
        "clone.git/refs/orch/topics/TOPIC",
        "clone.git/view/HEAD",
        "SLOT/index",
        "handed.json",
    ] {
        assert!(
            files.contains_key(expected),
            "expected a file of kind `{expected}`, got the kinds {:#?}",
            files.keys()
        );
    }
    let run_count_before = repo.list_runs().len();
    repo.run_shell("cd ..; mkdir backup; cp -a home notes origin.git backup");
    for batch in batch_files(files.into_iter().filter(|(kind, _)| includes_kind(kind))) {
        simulate_reboot(&repo);
        batch.iter().for_each(|(_, file)| corrupt_file(file));
        // A file of the clone is first in its batch.
        let file = &batch[0].1;
        let kind = Vec::from_iter(batch.iter().map(|(kind, _)| kind.as_str())).join(", ");
        let mut output = String::new();
        for command in commands {
            let result = repo.run_orch(command);
            output += &result.to_combined_text();
            assert_eq!(result.exit_code, Some(0), "{kind}: {command:?}\n{output}");
        }
        assert!(!output.contains("cannot reach"), "{kind}\n{output}");
        let mut landed_milestones = repo.list_landed_milestones();
        landed_milestones.sort();
        assert_eq!(landed_milestones, ["a 1", "b 1", "loose 1", "packed 1"], "{kind}\n{output}");
        let runs = repo.list_runs().split_off(run_count_before);
        assert!(!runs.contains(&"todo b one".to_owned()), "{kind}: {runs:?}\n{output}");
        // A completed todo may be rerun only if the corrupted file is a git object.
        let has_lost_work = runs.contains(&"todo a one".to_owned());
        assert!(!has_lost_work || kind.starts_with("object"), "{kind}: {runs:?}\n{output}");
        if has_lost_work {
            assert_contains(&output, file.to_str().unwrap());
        }
        repo.run_clone_git(&["rev-list", "--objects", "--all", "--quiet"]);
        repo.run_shell("cd ..; rm -rf home notes origin.git; cp -a backup/* .");
    }
}

#[test]
fn recovers_from_any_empty_state_file() {
    // Empty and zeroed objects share one code path, so one empty object is enough.
    let includes_kind =
        |kind: &str| !kind.starts_with("object") || kind == "object: last record commit";
    assert_recovery_from_each_file(
        truncate_file,
        includes_kind,
        &[&["status"], &["watch", "--once"]],
    );
}

#[test]
fn recovers_from_any_zeroed_state_file() {
    assert_recovery_from_each_file(zero_file, |_| true, &[&["watch", "--once"]]);
}

#[test]
fn restores_packed_journals_from_reflogs() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.run_orch(&["cancel", "t"]).assert_exit_code(0);
    let journal_refs = repo.run_clone_git(&["for-each-ref", "refs/orch/topics"]);
    for corrupt_file in [truncate_file, zero_file] {
        repo.run_clone_git(&["pack-refs", "--all"]);
        corrupt_file(&repo.find_state_dir().join("clone.git/packed-refs"));
        repo.assert_state("t", "cancelled", "");
        assert_eq!(repo.run_clone_git(&["for-each-ref", "refs/orch/topics"]), journal_refs);
    }
}

#[test]
fn enforces_daily_budget_after_spending_record_corruption() {
    let repo = TestRepo::new();
    repo.push_config("[budget]\nday_usd = 1");
    repo.set_role_script("todo", r#"touch $ORCH_TOPIC.txt; echo '{"cost_usd": 2}'"#);
    repo.push_topic_with_front_matter("first", "todos: [{id: one, task: x}]");
    repo.run_watch_once();
    let day_ref = repo.run_clone_git(&["for-each-ref", "--format=%(refname)", "refs/orch/days"]);
    truncate_file(&get_object_path(&repo, &day_ref));
    repo.push_topic_with_front_matter("second", "todos: [{id: one, task: x}]");
    repo.run_watch_once().assert_exit_code(1).assert_stderr_contains("is missing objects");
    assert_eq!(repo.list_runs(), ["todo first one"]);
}

#[test]
fn reports_and_repairs_truncated_journal_object() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.run_orch(&["cancel", "t"]).assert_exit_code(0);
    let object_path = get_object_path(&repo, &get_journal_ref("t"));
    overwrite_file(&object_path, &fs::read(&object_path).unwrap()[..100]);
    repo.run_orch(&["log", "t"])
        .assert_exit_code(2)
        .assert_stderr_contains("the local journal")
        .assert_stderr_contains("run `orch status`");
    repo.assert_state("t", "cancelled", "");
}

#[test]
fn repairs_clone_in_daemon_without_reporting_remote_error() {
    let repo = TestRepo::new();
    repo.push_config("[planning]\napprove = true");
    repo.push_topic("waiting");
    let daemon = DaemonProcess::start(&repo);
    repo.wait_for_state("waiting", "waiting");
    truncate_file(&get_object_path(&repo, &get_journal_ref("waiting")));
    repo.push_config("");
    daemon.wait_for_output("is missing objects");
    repo.push_topic("other");
    daemon.wait_for_output("the topic is done");
    assert!(!daemon.read_output().contains("cannot reach"), "{}", daemon.read_output());
}

#[test]
fn resumes_repair_after_remote_outage_without_losing_work() {
    let repo = create_populated_repo();
    let tip = repo.resolve_trunk();
    truncate_file(&get_object_path(&repo, &format!("{tip}:loose-one.txt")));
    simulate_reboot(&repo);
    repo.run_shell("mv ../origin.git ../offline.git");
    repo.run_orch(&["status"])
        .assert_exit_code(2)
        .assert_stderr_contains("the local clone")
        .assert_stderr_contains("git fetch");
    repo.run_shell("mv ../offline.git ../origin.git");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!([repo.count_runs("todo a one"), repo.count_runs("todo b one")], [1, 1]);
}

#[test]
fn lands_milestone_once_after_rollback_in_running_daemon() {
    let repo = TestRepo::new();
    repo.set_role_script("todo", BLOCK_AT_SECOND_TODO);
    repo.push_topic_with_front_matter("t", TWO_MILESTONES);
    let daemon = DaemonProcess::start(&repo);
    repo.wait_for_state("t", "blocked");
    truncate_first_todo_record(&repo, "t");
    simulate_reboot(&repo);
    repo.run_orch(&["status"]);
    repo.send_signal("unblocked");
    daemon.wait_for_output("the topic is done");
    assert_eq!(repo.list_landed_milestones(), ["t 1", "t 2"]);
    assert_eq!(repo.count_runs("todo t one"), 1);
}

#[test]
fn lands_local_topic_milestone_once_after_rollback() {
    for has_reflog in [true, false] {
        let repo = TestRepo::new();
        repo.set_role_script("todo", BLOCK_AT_SECOND_TODO);
        repo.write_file("t.md", format!("---\n{TWO_MILESTONES}\n---\n# Local\n"));
        repo.run_orch(&["run", "t.md"]).assert_exit_code(1);
        truncate_first_todo_record(&repo, "t");
        repo.send_signal("unblocked");
        if !has_reflog {
            remove_reflogs(&repo);
            simulate_reboot(&repo);
            repo.run_orch(&["retry", "t"]).assert_exit_code(0);
        }
        repo.run_orch(&["run", "t.md"]).assert_exit_code(0);
        assert_eq!(repo.list_landed_milestones(), ["t 1", "t 2"]);
        assert_eq!(repo.count_runs("todo t one"), 1);
        repo.run_clone_git(&["fsck", "--no-dangling"]);
    }
}

#[test]
fn keeps_cancellation_without_reflog_if_records_are_readable() {
    let repo = TestRepo::new();
    repo.set_role_script("todo", BLOCK_AT_SECOND_TODO);
    repo.push_topic_with_front_matter("t", TWO_TODOS);
    repo.run_watch_once().assert_exit_code(1);
    repo.run_orch(&["cancel", "t"]).assert_exit_code(0);
    let objects = repo.run_clone_git(&["rev-list", "--objects", &get_journal_ref("t")]);
    let blob = objects.lines().find_map(|line| line.strip_suffix(" t-one.txt")).unwrap();
    truncate_file(&get_object_path(&repo, blob));
    remove_reflogs(&repo);
    repo.send_signal("unblocked");
    repo.run_watch_once().assert_stderr_contains("resuming from its last complete record");
    repo.assert_state("t", "cancelled", "");
}

#[test]
fn requires_retry_if_journal_ref_is_empty_and_has_no_reflog() {
    let repo = TestRepo::new();
    repo.set_role_script("todo", BLOCK_AT_SECOND_TODO);
    repo.push_topic_with_front_matter("t", "todos: [{id: one, task: x}]");
    repo.run_orch(&["cancel", "t"]).assert_exit_code(0);
    remove_reflogs(&repo);
    truncate_file(&get_clone_path(&repo, &get_journal_ref("t")));
    repo.assert_state("t", "failed", "orch retry");
    repo.run_watch_once().assert_exit_code(1);
    assert_eq!(repo.count_runs("todo t one"), 0);
    repo.run_orch(&["retry", "t"]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.list_landed_milestones(), ["t 1"]);
}

#[test]
fn salvages_partly_zeroed_or_truncated_pack() {
    for is_truncated in [false, true] {
        let repo = create_populated_repo();
        repo.run_clone_git(&["repack", "-adq"]);
        let files = fs::read_dir(get_clone_path(&repo, "objects/pack")).unwrap();
        let mut paths = files.map(|file| file.unwrap().path());
        let pack = paths.find(|path| path.extension() == Some("pack".as_ref())).unwrap();
        let mut content = fs::read(&pack).unwrap();
        let size = content.len();
        content.truncate(size / 2);
        if !is_truncated {
            content.resize(size, 0);
        }
        overwrite_file(&pack, &content);
        // Without a reboot, the first command may fail, but must then request the repair.
        let first_output = repo.run_orch(&["status"]).to_combined_text();
        let output = repo.run_orch(&["status"]).assert_exit_code(0).to_combined_text();
        assert_contains(first_output + &output, pack.to_str().unwrap());
        repo.run_watch_once().assert_exit_code(0);
        let mut landed_milestones = repo.list_landed_milestones();
        landed_milestones.sort();
        assert_eq!(landed_milestones, ["a 1", "b 1", "loose 1", "packed 1"]);
    }
}

#[test]
fn restores_trunk_before_journals_if_tip_is_corrupt() {
    let repo = create_populated_repo();
    let tip_ref =
        repo.run_clone_git(&["for-each-ref", "--format=%(refname)", "refs/orch/trunks/*/tip"]);
    truncate_file(&get_object_path(&repo, &format!("{tip_ref}:.orch/topics/a.md")));
    truncate_file(&get_clone_path(&repo, &tip_ref));
    repo.run_shell("sed -i.bak '/tip$/d' ~/.local/state/orch/*/clone.git/packed-refs");
    let output = repo.run_orch(&["status"]).assert_exit_code(0).to_combined_text();
    assert!(!output.contains("is missing objects"), "{output}");
}

#[test]
fn scans_loose_objects_once_per_boot() {
    let repo = TestRepo::new();
    repo.run_orch(&["status"]).assert_exit_code(0);
    let object_path = get_clone_path(&repo, &format!("objects/00/{}", "1".repeat(38)));
    fs::create_dir_all(object_path.parent().unwrap()).unwrap();
    fs::write(&object_path, "").unwrap();
    repo.run_orch(&["status"]).assert_exit_code(0);
    assert!(object_path.exists());
    simulate_reboot(&repo);
    repo.run_orch(&["status"]).assert_exit_code(0);
    assert!(!object_path.exists());
}

#[test]
fn removes_packed_refs_lock_only_when_stale() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.run_orch(&["status"]).assert_exit_code(0);
    let lock_path = get_clone_path(&repo, "packed-refs.lock");
    // The lock becomes stale at the age of 10 seconds.
    let stale_at = SystemTime::now() + Duration::from_secs(3);
    fs::File::create(&lock_path).unwrap().set_modified(stale_at - Duration::from_secs(10)).unwrap();
    repo.run_orch(&["cancel", "t"]).assert_exit_code(0);
    assert!(SystemTime::now() >= stale_at);
    assert!(!lock_path.exists());
}
