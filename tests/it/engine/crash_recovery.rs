//! Crash recovery tests: SIGKILL after every type of journal event, and before and after the push.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead as _, BufReader};
use std::process::Stdio;
use std::time::Duration;

use proptest::prelude::{Rng as _, RngExt as _};
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::{CommandOutput, TestRepo, is_process_alive, wait_until};

/// The event types that the scenario journals, and the two markers that the remote's hooks emit.
const KILL_POINTS: [&str; 25] = [
    "opened",
    "run_started",
    "run_ended",
    "council",
    "planned",
    "documented",
    "todo_added",
    "todo_started",
    "mail",
    "call_denied",
    "learned",
    "todo_ended",
    "work_changed",
    "synthesized",
    "verification_started",
    "checked",
    "rejected",
    "approval_needed",
    "reviewed",
    "judged",
    "committed",
    "landed",
    "blocked",
    "before_push",
    "after_push",
];

const CHECK_SCRIPT: &str =
    "! grep -q wrong *.log && [ \"$(cat units.txt)\" = \"$(cat units.out)\" ]\n";

/// Creates three topics that together cover parallel todos, a codegen rule, a council, a question,
/// a nudge, a concern, a repair and an approval.
fn create_scenario() -> TestRepo {
    let repo = TestRepo::new();
    for file in ["units.txt", "units.out", "start.log"] {
        repo.write_file(file, "");
    }
    repo.write_file("tests/all.sh", CHECK_SCRIPT);
    repo.push_rules("[[codegen]]\nid = 'units'\nsources = ['units.txt']\noutputs = ['units.out']\nrun = 'cp units.txt units.out'
                 [[protect]]\nid = 'guarded'\npaths = ['asks.log']");
    repo.push_config("[verify]\nparallel = 2\nrounds = 2\n[budget]\ntopic_runs = 1000");
    repo.push_topic_with_front_matter(
        "long",
        "milestones:
- {title: One, todos: [{id: a, task: x, files: a.log}, {id: b, task: x, files: b.log}]}
- {title: Two, todos: [{id: units, task: x, files: units.txt}]}",
    );
    repo.push_topic_with_front_matter("free", "council: full");
    let conflict = r#"{"role_a":"dev","role_b":"security","description":"How."}"#;
    repo.set_role_script(
        "chairman",
        &format!(r#"echo '{{"seats":["dev"],"spec":"Plainly.","conflicts":[{conflict}]}}'"#),
    );
    let specialist_reply = r#"{"sections":[],"constraints":[],"concerns":[],"status":"satisfied","reason":"Fine.","blocking":[]}"#;
    repo.set_role_script("specialist", &format!("echo '{specialist_reply}'"));
    repo.set_role_script("manager", r#"echo '{"answer":"You may."}'"#);
    repo.push_topic_with_front_matter("asks", "todos: [{id: asks, task: x}]");
    repo.set_role_script(
        "todo",
        r#"
        echo $$ >>"$NOTES/pids"; setsid sleep 600 & echo $! >>"$NOTES/pids"
        case $ORCH_TODO in
            units) gate Write '{"file_path":"units.out","content":""}'; echo archer >>units.txt ;;
            work) echo wrong >>work.log; echo '{"concerns":["Unsure."]}' ;;
            repair) sed -i s/wrong/work/ work.log ;;
            asks) mkdir "$NOTES/limited" 2>/dev/null && exit 75; echo asks >>asks.log ;;
            a) grep -q 'You may' "$PROMPT" && echo a >>a.log || echo '{"question":"May I?"}' ;;
            b) grep -q 'This is nudge' "$PROMPT" && echo b >>b.log || echo '{"blocked":"How?"}' ;;
        esac"#,
    );
    for (hook, kill_point) in [("pre-receive", "before_push"), ("post-receive", "after_push")] {
        let hook_script = format!(
            r#"grep -q refs/heads || exit 0; [ -e $NOTES/stream ] && echo 'journaled {{"event":"{kill_point}"' 1<>$NOTES/stream; true"#
        );
        repo.install_remote_hook(hook, &hook_script);
    }
    repo.run_shell("mkfifo ../notes/stream");
    repo
}

/// Runs orch until it exits, or kills it `delay` after occurrence `nth` (0-based) of `kill_point`.
/// Returns whether it was killed.
fn run_until_kill_point(repo: &TestRepo, kill_point: &str, nth: usize, delay: Duration) -> bool {
    let fifo_path = repo.resolve_note_path("stream");
    let writer = std::fs::File::options().read(true).write(true).open(&fifo_path).unwrap();
    let lines = BufReader::new(std::fs::File::open(&fifo_path).unwrap()).lines();
    let mut orch = repo.build_orch_command(&["watch", "--once"]);
    let mut child = orch
        .env("ORCH_LOG", "orch::model::journal=trace")
        .stdout(Stdio::null())
        .stderr(writer)
        .spawn()
        .unwrap();
    drop(orch);
    let marker = format!(r#"journaled {{"event":"{kill_point}""#);
    let has_reached_kill_point =
        lines.map(Result::unwrap).filter(|line| line.contains(&marker)).nth(nth).is_some();
    std::thread::sleep(delay);
    child.kill().unwrap();
    std::os::unix::process::ExitStatusExt::signal(&child.wait().unwrap()).is_some()
        && has_reached_kill_point
}

fn assert_final_state(repo: &TestRepo, context: &str) {
    let mut landed_milestones = repo.list_landed_milestones();
    landed_milestones.sort();
    assert_eq!(landed_milestones, ["asks 1", "free 1", "long 1", "long 2"], "{context}");
    for (file, text) in [
        ("a.log", "a"),
        ("b.log", "b"),
        ("work.log", "work"),
        ("asks.log", "asks"),
        ("units.out", "archer"),
    ] {
        assert_eq!(repo.read_trunk_file(file).unwrap().trim_end(), text, "{context}");
    }
    assert_eq!(
        repo.run_remote_git(&["grep", "-h", "count", "HEAD", "--", ".orch/context/lessons"]).trim(),
        r#""count": 1"#,
        "{context}"
    );
    assert!(repo.read_trunk_file(".orch/context/topics/free/spec.json").is_some(), "{context}");
    let turns = repo
        .read_events("free", "council")
        .into_iter()
        .filter(|council_event| council_event["minute"] == "spoke");
    assert_eq!(turns.count(), 2, "{context}");
    repo.run_shell("git fetch -q; for commit in $(git rev-list --grep=Orch-Topic origin/main); do git checkout -q $commit; sh check.sh; done");
    for topic in ["asks", "free", "long"] {
        let log = repo.run_orch(&["log", topic, "--json"]).parse_json();
        let mut completed_todos = BTreeSet::new();
        let mut rejection_count = 0;
        for event in log["events"].as_array().unwrap() {
            rejection_count += usize::from(event["event"] == "rejected");
            assert!(
                event["event"] != "todo_started"
                    || !completed_todos.contains(&event["todo"].to_string()),
                "a completed todo was started again in topic `{topic}`: {context}"
            );
            completed_todos.extend(event["outcome"].get("done").map(|_| event["todo"].to_string()));
        }
        assert_eq!(
            rejection_count,
            usize::from(topic == "free"),
            "unexpected number of rejected rounds for topic `{topic}`: {context}"
        );
    }
    wait_until("all agent processes to exit", || {
        !repo.read_note("pids").lines().any(is_process_alive)
    });
}

/// Repeats the scenario with up to four kills each, until there have been `min_kills` kills and
/// every kill point is covered.
fn run_kill_scenarios(min_kills: usize, seed: u8) {
    let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    let mut kill_counts: BTreeMap<&str, usize> =
        KILL_POINTS.map(|kill_point| (kill_point, 0)).into();
    let mut scenario_count = 0;
    while kill_counts.values().sum::<usize>() < min_kills
        || kill_counts.values().any(|&count| count == 0)
    {
        scenario_count += 1;
        assert!(
            scenario_count <= 4 * min_kills,
            "a kill point was not reached in {scenario_count} scenarios; kill counts: {kill_counts:?}"
        );
        // Select the four kill points with the fewest kills, in their order of occurrence.
        let mut kill_points = KILL_POINTS.to_vec();
        kill_points.sort_by_cached_key(|kill_point| (kill_counts[kill_point], rng.next_u32()));
        kill_points.truncate(4);
        kill_points
            .sort_by_key(|kill_point| KILL_POINTS.iter().position(|other| other == kill_point));

        let repo = create_scenario();
        let mut context = format!("seed {seed}, scenario {scenario_count}:");
        for kill_point in kill_points {
            let nth = rng.random_range(0..3) / 2;
            let delay = Duration::from_micros(rng.random_range(0..4000));
            context += &format!(" {kill_point}#{nth}");
            if run_until_kill_point(&repo, kill_point, nth, delay) {
                *kill_counts.get_mut(kill_point).unwrap() += 1;
            }
        }
        std::fs::remove_file(repo.resolve_note_path("stream")).unwrap();
        let final_runs = (0..4).map(|_| {
            repo.run_orch(&["approve", "asks"]);
            repo.run_watch_once()
        });
        let outputs: Vec<CommandOutput> =
            final_runs.take_while(|output| output.exit_code != Some(0)).collect();
        assert!(outputs.len() < 4, "{context}\n{}", outputs[3].to_combined_text());
        assert_final_state(&repo, &context);
    }
    let report = format!(
        "{} kills in {scenario_count} scenarios: {kill_counts:?}\n",
        kill_counts.values().sum::<usize>()
    );
    std::io::Write::write_all(&mut std::io::stderr(), report.as_bytes()).unwrap();
}

#[test]
fn recovers_from_36_random_kills() {
    run_kill_scenarios(36, 1);
}

#[test]
#[ignore = "takes many minutes"]
fn recovers_from_1000_random_kills() {
    std::thread::scope(|scope| {
        for seed in 2..6 {
            scope.spawn(move || run_kill_scenarios(250, seed));
        }
    });
}
