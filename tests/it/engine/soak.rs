//! Soak test: runs batches of topics through two daemons while injecting failures.
//!
//! One daemon is killed at random. The other is never killed, so that a restart cannot hide its
//! resource leaks.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use proptest::prelude::RngExt as _;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::{CommandOutput, DaemonProcess, TestRepo, wait_until};

const STABLE_WORKER: &str = "steady";
const KILLED_WORKER: &str = "victim";

/// Topic id suffixes, which select the behavior of the agent scripts. Every kind except `hopeless`
/// must land.
const TOPIC_KINDS: [&str; 12] = [
    "plain", "long", "crash", "limited", "babble", "wrong", "gaps", "hopeless", "left", "right",
    "append", "append",
];

/// A `left` topic and its `right` topic create files with the same stem in `seats/`, so each passes
/// alone and they fail together.
const CHECK_SCRIPT: &str = r#"
! grep -rq wrong work && ! grep -q '^[<=>|]' shared.txt || exit 1
for seat in seats/*.left; do [ ! -e "${seat%left}right" ] || exit 1; done
"#;

const SCRIPT_PRELUDE: &str = r#"
kind=${ORCH_TOPIC#*-}; number=${ORCH_TOPIC%-*}; seat=seats/$((number / 12)).$kind
first() { mkdir "$NOTES/$ORCH_TOPIC.$ORCH_ROLE" 2>/dev/null; }
"#;

/// A worker that takes over a topic may run the planner again for the milestones that have not
/// landed.
const PLANNER_SCRIPT: &str = r#"
one='{"title":"Do it","todos":[{"id":"work","task":"Do it"}]}'
two='{"title":"More","todos":[{"id":"more","task":"More"}]}'
case $kind in
    babble) first && echo 'No plan today.' && exit ;;
    long) [ -e work/$ORCH_TOPIC ] && one=$two || one=$one,$two ;;
esac
echo "{\"milestones\":[$one]}"
"#;

const TODO_SCRIPT: &str = r#"
gate Read '{"file_path":"greeting.txt"}' >/dev/null
setsid sleep 600 &
case $ORCH_TODO/$kind in
    work/crash) first && exit 1 ;;
    work/limited) first && exit 75 ;;
    work/wrong | work/hopeless) echo wrong >>work/$ORCH_TOPIC ;;
    work/left | work/right) touch $seat ;;
    work/append) echo $ORCH_TOPIC >>shared.txt ;;
    work/* | more/*) ;;
    */hopeless) echo "wrong $$" >>work/$ORCH_TOPIC; exit ;;
    *) sed -i /wrong/d work/$ORCH_TOPIC; sed -i '/^[<=>|]/d' shared.txt; rm -f $seat; exit ;;
esac
echo $ORCH_TODO >>work/$ORCH_TOPIC
"#;

const JUDGE_SCRIPT: &str = r#"
[ $kind = gaps ] && first && echo '{"verdict":"gaps","gaps":["Look again."]}' && exit
echo '{"verdict":"pass"}'
"#;

/// Resource usage of the stable daemon after a batch of topics.
struct ResourceUsage {
    /// Anonymous resident memory (`RssAnon`) immediately after a batch.
    busy_memory_kib: u64,
    /// Minimum anonymous resident memory during the idle period.
    idle_memory_kib: u64,
    open_file_count: u64,
    /// Number of files in both state directories, excluding clones, worktrees and logs.
    state_file_count: u64,
}

struct SoakTest {
    stable_daemon: DaemonProcess,
    killable_daemon: Option<DaemonProcess>,
    repo: TestRepo,
    rng: TestRng,
    topics: Vec<String>,
    /// The line that each user push appended to `shared.txt`.
    user_lines: Vec<String>,
    kill_count: usize,
}

fn start_worker_daemon(repo: &TestRepo, worker: &str) -> DaemonProcess {
    DaemonProcess::start_with_command(repo, &mut repo.build_worker_command(worker, &["watch"]))
}

/// Writes the config. Cleanup runs hourly, so the `[storage]` limits apply only to the final,
/// forced cleanup.
fn write_config(repo: &TestRepo, share: bool) {
    repo.write_config(&format!(
        "[watch]\npoll = '500ms'\nlease = '6s'\nshare = {share}\n[verify]\nparallel = 2
         [planning]\ncouncil = 'off'\n[storage]\nlogs = 0\nworktrees = 0"
    ));
}

fn is_expected_to_fail(topic: &str) -> bool {
    topic.ends_with("hopeless")
}

impl SoakTest {
    fn new(seed: u8) -> Self {
        let repo = TestRepo::new();
        for file in ["shared.txt", "work/.keep", "seats/.keep"] {
            repo.write_file(file, "");
        }
        repo.write_file("tests/all.sh", CHECK_SCRIPT);
        write_config(&repo, false);
        repo.commit_and_push();
        for (role, script) in
            [("planner", PLANNER_SCRIPT), ("todo", TODO_SCRIPT), ("judge", JUDGE_SCRIPT)]
        {
            repo.set_role_script(role, &format!("{SCRIPT_PRELUDE}{script}"));
        }
        let (killable_daemon, topics, user_lines, kill_count) = Default::default();
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        Self {
            stable_daemon: start_worker_daemon(&repo, STABLE_WORKER),
            killable_daemon,
            repo,
            rng,
            topics,
            user_lines,
            kill_count,
        }
    }

    /// Applies `change` to the latest trunk as a user, retrying until the push succeeds.
    fn push_change(&self, change: impl Fn(&TestRepo)) {
        wait_until("the user's push to succeed", || {
            self.repo.run_shell("git fetch -q; git reset -q --hard origin/main");
            change(&self.repo);
            self.repo.commit_all();
            self.repo.run_shell("git push -q || echo lost").is_empty()
        });
    }

    fn list_open_topics(&self) -> Vec<String> {
        let files = self.repo.run_remote_git(&["ls-tree", "--name-only", "HEAD", ".orch/topics/"]);
        let ids = files.lines().filter_map(|file| file.rsplit('/').next()?.strip_suffix(".md"));
        ids.map(str::to_owned).collect()
    }

    /// Pushes `batch_size` topics and waits for them. Faults are injected per landing, not per unit
    /// of time, so their number does not depend on machine speed.
    fn run_batch(&mut self, batch_size: usize) {
        let topic_numbers = self.topics.len()..self.topics.len() + batch_size;
        let batch: Vec<_> =
            topic_numbers.map(|n| format!("{n}-{}", TOPIC_KINDS[n % TOPIC_KINDS.len()])).collect();
        let share = self.rng.random();
        self.killable_daemon.get_or_insert_with(|| start_worker_daemon(&self.repo, KILLED_WORKER));
        self.push_change(|repo| {
            write_config(repo, share);
            batch
                .iter()
                .for_each(|id| repo.write_file(&format!(".orch/topics/{id}.md"), "# A wish\n"));
        });
        for remaining_count in (0..batch.iter().filter(|id| !is_expected_to_fail(id)).count()).rev()
        {
            wait_until(
                &format!("at most {remaining_count} open topics in the batch {batch:?}"),
                || {
                    std::thread::sleep(Duration::from_millis(50));
                    self.list_open_topics().iter().filter(|id| !is_expected_to_fail(id)).count()
                        <= remaining_count
                },
            );
            std::thread::sleep(Duration::from_millis(self.rng.random_range(0..150)));
            match self.rng.random_range(0..5) {
                0 => self.push_user_line(),
                1 => self.kill_daemon(),
                _ => {}
            }
        }
        self.killable_daemon.get_or_insert_with(|| start_worker_daemon(&self.repo, KILLED_WORKER));
        self.delete_failed_topics();
        self.topics.extend(batch);
    }

    fn push_user_line(&mut self) {
        let line = format!("remark {}", self.user_lines.len());
        self.push_change(|repo| {
            repo.write_file("shared.txt", repo.read_file("shared.txt") + &line + "\n")
        });
        self.user_lines.push(line);
    }

    /// Kills `killable_daemon`. With probability 0.2 it is not restarted immediately, so that its
    /// topics are taken over.
    fn kill_daemon(&mut self) {
        self.kill_count += self.killable_daemon.take().map(DaemonProcess::kill).iter().count();
        self.killable_daemon =
            self.rng.random_bool(0.8).then(|| start_worker_daemon(&self.repo, KILLED_WORKER));
    }

    fn delete_failed_topics(&self) {
        let failed_topics = self.list_open_topics();
        failed_topics.iter().for_each(|id| self.repo.wait_for_state(id, "failed"));
        self.push_change(|repo| {
            for id in &failed_topics {
                fs::remove_file(repo.resolve_path(&format!("repo/.orch/topics/{id}.md"))).unwrap();
            }
        });
    }

    /// Asserts that no claims and no processes other than the daemons remain, then measures
    /// resource usage for `idle_duration`.
    fn measure_idle_usage(&self, idle_duration: Duration) -> ResourceUsage {
        wait_until("all claims to be released", || {
            self.repo.run_remote_git(&["for-each-ref", "refs/orch/claims"]).is_empty()
        });
        let daemon_pids = self
            .killable_daemon
            .iter()
            .chain([&self.stable_daemon])
            .map(DaemonProcess::pid)
            .collect();
        wait_until("all processes except the daemons to exit", || {
            list_processes_under(&self.repo.resolve_path("")) == daemon_pids
        });

        let proc_directory = Path::new("/proc").join(self.stable_daemon.pid().to_string());
        let read_memory_kib = || -> u64 {
            let status = fs::read_to_string(proc_directory.join("status")).unwrap();
            let suffix = status.split_once("RssAnon:").unwrap().1;
            suffix.split_whitespace().next().unwrap().parse().unwrap()
        };
        let start_time = Instant::now();
        let busy_memory_kib = read_memory_kib();
        let mut idle_memory_kib = busy_memory_kib;
        while start_time.elapsed() < idle_duration {
            std::thread::sleep(Duration::from_millis(200));
            idle_memory_kib = idle_memory_kib.min(read_memory_kib());
        }
        // A poll briefly opens a few pipes, so use the minimum of several samples.
        let descriptor_counts = (0..10).map(|_| {
            std::thread::sleep(Duration::from_millis(50));
            fs::read_dir(proc_directory.join("fd")).unwrap().count()
        });
        let find_state_files = r"find ../*-state \( -name clone.git -o -name tree -o -name logs \) -prune -o -type f -print";
        ResourceUsage {
            busy_memory_kib,
            idle_memory_kib,
            open_file_count: descriptor_counts.min().unwrap() as u64,
            state_file_count: self
                .repo
                .run_shell(&format!("{find_state_files} || true"))
                .lines()
                .count() as u64,
        }
    }

    fn assert_all_landed_once(&self) {
        let mut expected_milestones = Vec::new();
        let mut expected_shared_lines = self.user_lines.clone();
        self.repo.run_shell("git pull -q");
        for topic in self.topics.iter().filter(|topic| !is_expected_to_fail(topic)) {
            let is_long = topic.ends_with("long");
            expected_milestones
                .extend((1..=1 + usize::from(is_long)).map(|n| format!("{topic} {n}")));
            expected_shared_lines.extend(topic.ends_with("append").then(|| topic.clone()));
            let work = self.repo.read_file(&format!("work/{topic}"));
            assert_eq!(work, if is_long { "work\nmore\n" } else { "work\n" }, "{topic}");
        }
        // A worker whose topic was taken over lands the lessons from its own attempt in a separate
        // commit.
        let notes_milestones = self
            .repo
            .list_landed_milestones()
            .into_iter()
            .filter(|milestone| milestone.starts_with("notes-of-"));
        expected_milestones.extend(notes_milestones.collect::<BTreeSet<_>>());
        assert_eq!(sort_lines(self.repo.list_landed_milestones()), sort_lines(expected_milestones));
        let lines = self.repo.read_file("shared.txt").lines().map(str::to_owned).collect();
        assert_eq!(sort_lines(lines), sort_lines(expected_shared_lines));
    }

    fn assert_every_trunk_commit_passes(&self) {
        let failing_commits = self.repo.run_shell(
            "for commit in $(git rev-list origin/main); do
                 git checkout -q $commit; sh check.sh || echo $commit
             done",
        );
        assert_eq!(failing_commits, "");
        let format = "--format=%T %(trailers:key=Orch-Verified-Tree,valueonly,separator=)";
        for line in self.repo.run_remote_git(&["log", "--grep=Orch-Topic", format]).lines() {
            let (tree, verified_tree) = line.split_once(' ').unwrap();
            assert_eq!(tree, verified_tree);
        }
    }

    /// Asserts that cleanup removes all temporary files, logs and worktrees. Returns the disk usage
    /// of the stable daemon's clone in bytes.
    fn assert_cleanup_and_measure_clone(self) -> u64 {
        let Self { stable_daemon, killable_daemon, repo, .. } = self;
        killable_daemon
            .into_iter()
            .chain([stable_daemon])
            .for_each(|daemon| assert_eq!(daemon.stop(), Some(0)));
        repo.run_shell("touch -t 200001010000 ../*-state/orch/*/tidied");
        for worker in [STABLE_WORKER, KILLED_WORKER] {
            CommandOutput::from_command(
                &mut repo.build_worker_command(worker, &["watch", "--once"]),
            )
            .assert_exit_code(0);
        }
        let find_leftovers =
            "find ../tmp -mindepth 1; find ../*-state -name '*.log' -size +0 -o -name tree";
        assert_eq!(repo.run_shell(find_leftovers), "");
        let blocks = repo.run_shell("find ../steady-state/orch/*/clone.git -printf '%b\\n'");
        blocks.lines().map(|count| 512 * count.parse::<u64>().unwrap()).sum()
    }
}

fn sort_lines(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

/// Returns the pids of the processes whose working directory is under `root`.
fn list_processes_under(root: &Path) -> BTreeSet<u32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries
        .filter(|entry| entry.path().join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(root)))
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

fn print_progress(line: String) {
    std::io::Write::write_all(&mut std::io::stderr(), format!("{line}\n").as_bytes()).unwrap();
}

/// Runs `batch_count` batches of `batch_size` topics. Returns the resource usage after each batch
/// and its `idle_duration`.
fn run_soak_test(
    batch_count: usize,
    batch_size: usize,
    idle_duration: Duration,
    seed: u8,
) -> Vec<ResourceUsage> {
    let mut soak = SoakTest::new(seed);
    let start_time = Instant::now();
    let mut usage_samples = Vec::new();
    for _ in 0..batch_count {
        soak.run_batch(batch_size);
        let usage @ ResourceUsage {
            busy_memory_kib,
            idle_memory_kib,
            open_file_count,
            state_file_count,
        } = soak.measure_idle_usage(idle_duration);
        print_progress(format!(
            "{} topics in {:.0?}: {busy_memory_kib} KiB busy, {idle_memory_kib} KiB idle, {open_file_count} open files, {state_file_count} state files",
            soak.topics.len(),
            start_time.elapsed(),
        ));
        usage_samples.push(usage);
    }
    soak.assert_all_landed_once();
    soak.assert_every_trunk_commit_passes();
    let kill_count = soak.kill_count;
    let push_count = soak.user_lines.len();
    let landed_count = soak.repo.list_landed_milestones().len();
    assert!(
        kill_count > 0 && push_count > 0,
        "seed {seed} must inject both faults, but produced {kill_count} kills and {push_count} pushes"
    );
    let clone_kib = soak.assert_cleanup_and_measure_clone() >> 10;
    print_progress(format!(
        "{landed_count} landings, {kill_count} kills, {push_count} pushes; clone size {clone_kib} KiB"
    ));
    usage_samples
}

#[test]
fn lands_24_topics_with_injected_faults() {
    run_soak_test(2, 12, Duration::ZERO, 1);
}

#[test]
#[ignore = "takes minutes"]
fn lands_five_hundred_topics_without_resource_leaks() {
    // With this poll interval, the daemon releases its caches and free heap once a minute.
    let usage_samples = run_soak_test(10, 50, Duration::from_secs(62), 2);
    // The first batch fills the pools and caches. Compare the next three batches with the last
    // three.
    let compute_growth_factor = |metric: fn(&ResourceUsage) -> u64| {
        let find_max_value =
            |samples: &[ResourceUsage]| samples.iter().map(metric).max().unwrap() as f64;
        find_max_value(&usage_samples[7..]) / find_max_value(&usage_samples[1..4])
    };
    assert!(
        compute_growth_factor(|sample| sample.idle_memory_kib) < 1.25,
        "idle memory grew by a factor of {:.2}; expected less than 1.25",
        compute_growth_factor(|sample| sample.idle_memory_kib)
    );
    assert!(
        compute_growth_factor(|sample| sample.open_file_count) < 1.1,
        "the open file count grew by a factor of {:.2}; expected less than 1.1",
        compute_growth_factor(|sample| sample.open_file_count)
    );
    assert!(
        compute_growth_factor(|sample| sample.state_file_count) < 1.25,
        "the state file count grew by a factor of {:.2}; expected less than 1.25",
        compute_growth_factor(|sample| sample.state_file_count)
    );
}
