"""Benchmarks the dashboard and `orch metrics` on 1,000 topics with 100,000 events."""

import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from statistics import median

from bench_repo import BenchRepo, Daemon, build_config, create_repo, require, time_call, wait_until
from client import fetch_page, list_page_paths
from fixtures import add_journals, add_topics
from measurements import BenchmarkSkipped, Measurement, Options, expect_at_most

FINISHED_TOPIC_COUNT = 950
OPEN_TOPIC_COUNT = 50
BROWSER_TESTS_DIRECTORY = Path(__file__).resolve().parent.parent / "tests/browser"
LATENCY_TARGET = expect_at_most(200)


def time_metrics(repo: BenchRepo, orch: Path, run_count: int) -> Iterator[Measurement]:
    yield Measurement("orch metrics, with no cache", repo.time_command(orch, "metrics"))
    metrics = json.loads(repo.run_command(orch, "metrics", "--json"))
    landed_count = metrics["completion"]["milestones_landed"]
    require(
        landed_count == FINISHED_TOPIC_COUNT,
        f"milestones_landed is {landed_count}, expected {FINISHED_TOPIC_COUNT}",
    )
    for command in ("metrics", "metrics --json", "metrics --since 7d"):
        duration = repo.time_command(orch, *command.split(), run_count=run_count)
        yield Measurement(f"orch {command}", duration, target=LATENCY_TARGET)


def measure_event_latency(repo: BenchRepo, orch: Path, url: str, run_count: int) -> float:
    """Returns the median seconds from an event's timestamp to the board frame that renders it."""
    topic = f"topic-{FINISHED_TOPIC_COUNT}"
    latencies = []
    command = ["node", "changes.js", url]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, cwd=BROWSER_TESTS_DIRECTORY, stdin=pipe, stdout=pipe, text=True
    ) as browser:
        assert browser.stdout
        require(browser.stdout.readline() == "ready\n", "the browser did not start")
        for action in ["cancel", "retry"] * run_count:
            time.sleep(1)
            repo.run_command(orch, action, topic)
            render_time = float(browser.stdout.readline()) / 1000
            events = json.loads(repo.run_command(orch, "log", topic, "--json"))["events"]
            latencies.append(render_time - datetime.fromisoformat(events[-1]["at"]).timestamp())
    return median(latencies)


def measure_idle_memory(phase: str, daemon: Daemon) -> Iterator[Measurement]:
    time.sleep(15)
    yield Measurement(
        f"idle daemon RSS, {phase}", daemon.read_rss_mb(), target=expect_at_most(30), unit="MB"
    )
    yield Measurement("  anonymous RSS", daemon.read_anonymous_rss_mb(), unit="MB")


def bench_dashboard(options: Options) -> Iterator[Measurement]:
    orch = options.orch
    has_browser = shutil.which("npm") and shutil.which("chromium")
    if has_browser and not (BROWSER_TESTS_DIRECTORY / "node_modules").exists():
        subprocess.run(
            ["npm", "ci", "--silent", "--ignore-scripts"], cwd=BROWSER_TESTS_DIRECTORY, check=True
        )
    with create_repo() as repo:
        repo.init_project(build_config(extra="web.port = 0\ncontext.embeddings = false"))
        add_topics(repo, FINISHED_TOPIC_COUNT, OPEN_TOPIC_COUNT)
        repo.run_command(orch, "status")
        add_journals(repo, orch, OPEN_TOPIC_COUNT)
        yield from time_metrics(repo, orch, options.run_count)
        with repo.run_daemon(orch) as daemon:
            wait_until(
                lambda: "dashboard: " in daemon.log_path.read_text(), "the dashboard to start"
            )
            yield from measure_idle_memory("before any page", daemon)
            url = repo.run_command(orch, "ui").strip()
            for path in list_page_paths("topic-900"):
                fetch = partial(fetch_page, url, path)
                cold_time = time_call(fetch)
                warm_time = time_call(fetch, options.run_count)
                yield Measurement(path, warm_time, ("first load", cold_time), LATENCY_TARGET)
            if has_browser:
                latency = measure_event_latency(repo, orch, url, options.run_count)
                yield Measurement(
                    "from an event to the board in Chromium", latency, target=LATENCY_TARGET
                )
            yield from measure_idle_memory("after every page", daemon)
    if not has_browser:
        raise BenchmarkSkipped("measuring event latency requires npm and chromium")
