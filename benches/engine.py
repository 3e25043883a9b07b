"""Benchmarks the engine with scripted agents: cold starts, wakeups, idling and long histories."""

import json
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from statistics import median

from bench_repo import (
    AGENTS_DIRECTORY,
    CHECK_COMMAND,
    BenchRepo,
    Daemon,
    build_config,
    build_topic_files,
    create_repo,
    create_trash_directory,
    require,
    wait_until,
)
from fixtures import add_journals, generate_finished_topics, generate_topic_ids
from measurements import (
    Measurement,
    Options,
    Target,
    expect_at_most,
    expect_ratio_within,
    expect_speedup,
)
from peers import ensure_peer


def time_orch(
    orch: Path, config: str, topics: list[str], trash_directory: Path | None = None
) -> float:
    """Times a cold start, which includes creating orch's clone and worktrees."""
    with create_repo(trash_directory) as repo:
        repo.init_project(config, topics)
        duration = repo.time_command(orch, "watch", "--once")
        require(repo.has_landed(topics), f"orch did not land all of {topics}")
        return duration


def time_sequential_script(topics: list[str], trash_directory: Path) -> float:
    with create_repo(trash_directory) as repo:
        repo.init_project(build_config(), topics)
        duration = repo.time_command(
            AGENTS_DIRECTORY / "sequential.sh", AGENTS_DIRECTORY / "orch.sh", CHECK_COMMAND, *topics
        )
        require(repo.has_landed(topics), f"sequential.sh did not land all of {topics}")
        return duration


def time_orkestra(orkestra: Path, topics: list[str], trash_directory: Path) -> float:
    """Like orch, Orkestra plans, gates and reviews with a concurrency of 3. It does not push."""
    tasks = [
        {
            "task": {"key": topic, "title": topic, "kind": "implement"},
            "assignment": {"primary": "writer", "reviewers": ["reviewer"]},
        }
        for topic in topics
    ]
    with create_repo(trash_directory) as repo:
        plan_path = repo.root / "plan.json"
        plan_path.write_text(json.dumps({"tasks": tasks}) + "\n")
        command = json.dumps([str(AGENTS_DIRECTORY / "orkestra.sh"), str(plan_path)])
        config = f"""
            version = 1
            project.name = "bench"
            agents.writer = {{ adapter = "external", command = {command} }}
            agents.reviewer = {{ adapter = "external", command = {command} }}
            director.agent = "writer"
            policy.max_concurrency = 3
            verify.commands = ["{CHECK_COMMAND}"]
            probes.mode = "off"
        """
        repo.commit_files(
            {
                "README.md": "",
                "SPEC.md": "".join(build_topic_files(topics).values()),
                ".gitignore": ".orkestra/\n",
                ".orkestra/config.toml": config,
            }
        )
        duration = repo.time_command(orkestra, "run")
        branch = repo.run_git("branch", "--format=%(refname)", "--list", "*integration*").strip()
        paths = repo.run_git("ls-tree", "--name-only", branch).split()
        require(
            all(f"{topic}.txt" in paths for topic in topics),
            f"Orkestra did not complete all of {topics}",
        )
        return duration


def bench_five_topics(options: Options) -> Iterator[Measurement]:
    orkestra = ensure_peer(options, "orkestra")
    topics = generate_topic_ids(5)
    with create_trash_directory() as trash_directory:
        rounds = [
            (
                time_orch(options.orch, build_config(), topics, trash_directory),
                time_orkestra(orkestra, topics, trash_directory),
                time_sequential_script(topics, trash_directory),
            )
            for _ in range(1 + options.run_count)
        ]
    # The first round only warms the page cache.
    orch_time, orkestra_time, script_time = map(median, zip(*rounds[1:], strict=True))
    label = "5 free-form topics"
    yield Measurement(
        label, orch_time, ("Orkestra, with no push", orkestra_time), expect_speedup(4)
    )
    yield Measurement(label, orch_time, ("sequential script", script_time))


def bench_twelve_topics(options: Options) -> Iterator[Measurement]:
    config = build_config(
        agent=[AGENTS_DIRECTORY / "orch.sh", "2"],
        check="sleep 1",
        extra="watch = { topics = 12, agents = 6 }\nverify.parallel = 6",
    )
    topics = generate_topic_ids(12)
    orch_time = median(time_orch(options.orch, config, topics) for _ in range(options.run_count))
    with create_repo() as repo:
        # The critical path: two batches of agents, then the second batch's checks.
        lower_bound = repo.time_command("sh", "-c", "sleep 2; sleep 2; sleep 1")
    yield Measurement(
        "12 topics, 2 s of agent and 1 s of check",
        orch_time,
        ("lower bound", lower_bound),
        expect_ratio_within(1.4),
    )


def build_timestamping_config(repo: BenchRepo) -> tuple[str, Path]:
    """Returns a config whose agent appends its start time to a file, and that file's path."""
    timestamp_file, writable_config = repo.create_timestamp_file()
    wrapper: list[str | Path] = ["sh", "-c", 'date +%s.%N >>"$0"; exec "$1"']
    agent = [*wrapper, timestamp_file, AGENTS_DIRECTORY / "orch.sh"]
    return build_config(agent, extra=writable_config), timestamp_file


def bench_wakeup_latency(options: Options) -> Iterator[Measurement]:
    """Measures from just before `git push` starts until the planner starts."""
    with create_repo() as repo:
        config, timestamp_file = build_timestamping_config(repo)
        repo.init_project(config)

        def time_topic_push(daemon: Daemon, topic: str) -> tuple[float, float]:
            repo.run_git("pull", "--ff-only")
            repo.commit_files(build_topic_files([topic]))
            timestamp_file.write_text("")
            push_start = time.time()
            repo.push_trunk()
            push_end = time.time()
            daemon.wait_until_idle()
            wait_until(lambda: repo.has_landed([topic]), f"{topic} to land")
            daemon.wait_until_idle()
            agent_start = float(timestamp_file.read_text().split()[0])
            return agent_start - push_start, push_end - push_start

        with repo.run_daemon(options.orch) as daemon:
            topics = generate_topic_ids(options.run_count)
            rounds = [time_topic_push(daemon, topic) for topic in topics]
    latency, push_time = map(median, zip(*rounds, strict=True))
    yield Measurement(
        "from `git push` to the agent's start",
        latency,
        ("git push only", push_time),
        expect_at_most(250),
    )


def bench_idle_daemon(options: Options) -> Iterator[Measurement]:
    """Measures after five topics have landed. CPU time includes each poll's git processes."""
    with create_repo() as repo:
        config, timestamp_file = build_timestamping_config(repo)
        topics = generate_topic_ids(5)
        repo.init_project(config, topics)
        with repo.run_daemon(options.orch) as daemon:
            wait_until(lambda: repo.has_landed(topics), "the topics to land")
            daemon.wait_until_idle()
            timestamp_file.write_text("")
            cpu_before = daemon.read_cpu_seconds() + daemon.read_children_cpu_seconds()
            time.sleep(options.idle_seconds)
            cpu_after = daemon.read_cpu_seconds() + daemon.read_children_cpu_seconds()
            yield Measurement(
                "resident memory", daemon.read_rss_mb(), target=expect_at_most(30), unit="MB"
            )
        cpu_percent = 100 * (cpu_after - cpu_before) / options.idle_seconds
        yield Measurement("CPU", cpu_percent, target=expect_at_most(0.1), unit="%")
        agent_run_count = len(timestamp_file.read_text().split())
        yield Measurement("agent runs", agent_run_count, target=expect_at_most(0), unit="")


def time_wakeup(daemon: Daemon, trigger: Callable[[], object]) -> tuple[float, float]:
    """Calls `trigger`, and returns the wall time and the CPU time of the resulting wakeup.

    Wall time is from the first tick to the tick after the fetch. CPU time covers the whole wakeup
    and excludes child processes.
    """
    log_offset = len(daemon.log_path.read_text())
    cpu_before = daemon.read_cpu_seconds()

    def read_tick_times() -> list[datetime]:
        lines = daemon.log_path.read_text()[log_offset:].splitlines()
        return [datetime.fromisoformat(line.split()[0]) for line in lines if line.endswith(" tick")]

    trigger()
    daemon.wait_until_idle()
    wait_until(lambda: len(read_tick_times()) >= 2, f"two ticks in {daemon.log_path}")
    wall_time = (read_tick_times()[-1] - read_tick_times()[0]).total_seconds()
    return wall_time, daemon.read_cpu_seconds() - cpu_before


def time_history(options: Options, topic_count: int) -> dict[str, float]:
    with create_repo() as repo:
        # The long interval prevents a poll during a measurement.
        repo.init_project(build_config(extra="watch.poll = '1h'"))
        repo.extend_trunk(generate_finished_topics(topic_count))

        timings = {"status, first call": repo.time_command(options.orch, "status")}
        add_journals(repo, options.orch, open_count=0)
        repo.run_command(options.orch, "status")
        timings["status, later calls"] = repo.time_command(
            options.orch, "status", run_count=options.run_count
        )
        topics = json.loads(repo.run_command(options.orch, "status", "--json"))["topics"]
        landed = [topic for topic in topics if topic["state"] == "done" and topic["milestones"]]
        require(
            len(landed) == topic_count,
            f"`orch status` lists {len(landed)} done topics with a commit, expected {topic_count}",
        )

        def write_wakeup_pipe() -> None:
            (repo.find_state_directory() / "wake").write_text("\n")

        def advance_trunk() -> None:
            repo.commit_files({"README.md": str(time.time())})
            repo.push_trunk()

        triggers = {"tick": write_wakeup_pipe, "tick after a push": advance_trunk}
        with repo.run_daemon(options.orch, "orch::engine::daemon=trace") as daemon:
            for label, trigger in triggers.items():
                rounds = [time_wakeup(daemon, trigger) for _ in range(options.run_count)]
                wall_time, cpu_time = map(median, zip(*rounds, strict=True))
                timings |= {f"{label}, with its fetch": wall_time, f"{label}, daemon CPU": cpu_time}
        return timings


def bench_history_scaling(options: Options) -> Iterator[Measurement]:
    baseline = time_history(options, 100)
    target: Target | None
    for topic_count in (1_000, 10_000):
        for label, duration in time_history(options, topic_count).items():
            if "tick" in label:
                # A tick should take constant time, and noise accounts for a factor of 2 at most.
                target = expect_ratio_within(2)
            else:
                target = expect_at_most(100) if topic_count == 1_000 else None
            reference = ("100 finished", baseline[label])
            yield Measurement(f"{topic_count:,} finished: {label}", duration, reference, target)
