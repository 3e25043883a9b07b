"""Times the commands, MCP tools and pages on a small repository, and as one dimension grows 10x."""

import json
import random
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import client
from bench_repo import (
    AGENTS_DIRECTORY,
    BenchRepo,
    build_config,
    build_topic_files,
    create_repo,
    require,
    time_call,
    wait_until,
)
from client import connect_mcp, fetch_page, list_page_paths
from fixtures import add_journals, add_topics, build_forbid_rules, encode_commit, encode_file
from measurements import Benchmark, Measurement, Options, expect_ratio_within

# A label and a duration in seconds.
Timing = tuple[str, float]

HUMAN_PERSONA = "---\nperson: true\n---\nDraws.\n"
# `guarded` waits for `orch approve`, and `drawn` waits for `orch done`.
WAITING_TOPICS = {
    ".orch/topics/guarded.md": "---\ntodos: [{id: a, run: echo >.gitmodules}]\n---\n# Guarded\n",
    ".orch/topics/drawn.md": "---\ntodos: [{id: a, task: Draw, assignee: artist}]\n---\n# Drawn\n",
}
# The todo of the topic `asking` runs client.py, which times its MCP tools. All others run orch.sh.
AGENT_COMMAND: list[str | Path] = [
    *("sh", "-c", '[ "$ORCH_TOPIC/$ORCH_ROLE" = asking/todo ] && exec "$@"; exec "$0"'),
    *(AGENTS_DIRECTORY / "orch.sh", sys.executable, "-B", Path(client.__file__).resolve()),
]
# `watch.topics = 1` minimizes the number of worktrees, which take 2 GB each at the largest size.
CONFIG = build_config(
    AGENT_COMMAND, extra="watch.topics = 1\nweb.port = 0\ncontext.embeddings = false"
)


@dataclass(frozen=True)
class RepoDimensions:
    """The size of a generated repository. Field names are also row names on the command line."""

    files: int = 100
    # One topic in twenty is open. Each has a journal of 100 events.
    topics: int = 20
    documents: int = 20
    # The number of directories in each source file's path.
    depth: int = 2
    # The total size of four files of random bytes.
    megabytes: int = 0
    commits: int = 20
    rules: int = 3

    def get_source_path(self, index: int) -> str:
        return f"src/{'d/' * (self.depth - 2)}part{index // 100}/unit{index % 100}.rs"

    def generate_import_stream(self) -> Iterator[str | bytes]:
        """Yields the repository's contents as input for `git fast-import`."""
        rng = random.Random(1)
        yield encode_commit("Start\n")
        patterns = (rf"\bbanned_{index}\b" for index in range(self.rules))
        yield encode_file(".orch/rules/all.toml", build_forbid_rules(patterns))
        yield encode_file(".orch/team/artist.md", HUMAN_PERSONA)
        for index in range(self.files):
            yield encode_file(self.get_source_path(index), f"pub fn step_{index}() {{}}\n" * 20)
        for index in range(4):
            yield encode_file(f"assets/{index}.bin", rng.randbytes(self.megabytes * 250_000))
        for index in range(self.documents):
            text = " ".join(f"word{int(rng.paretovariate(0.5))}" for _ in range(100))
            sections = [{"title": "How to write it", "content": text}]
            document = {"title": f"Note {index}", "sections": sections, "paths": ["src/**"]}
            path = f".orch/context/{index // 100}/note-{index}.json"
            yield encode_file(path, json.dumps(document))
        for index in range(self.commits):
            yield from (encode_commit("Count\n"), encode_file("count.txt", f"{index}\n"))


@dataclass(frozen=True)
class CommandSuite:
    """Times every orch operation, in an order that ensures that none of them is a no-op."""

    repo: BenchRepo
    orch: Path
    dimensions: RepoDimensions
    run_count: int

    def time_once(
        self, command: str, note: str = "", stdin: str = "", expected_code: int = 0
    ) -> Timing:
        argv: list[str | Path] = [self.orch, *command.split()]
        run = partial(self.repo.run_command, *argv, stdin=stdin, expected_code=expected_code)
        return f"orch {command}{note and ', '}{note}", time_call(run)

    def time_repeated(self, command: str, stdin: str = "") -> Timing:
        run = partial(self.repo.run_command, self.orch, *command.split(), stdin=stdin)
        return f"orch {command}", time_call(run, self.run_count)

    def edit_sources(self, text: str) -> None:
        """Overwrites ten source files, evenly distributed over the repository."""
        indices = range(0, self.dimensions.files, self.dimensions.files // 10)
        self.repo.write_files(
            {self.dimensions.get_source_path(index): f"// {text}\n" for index in indices}
        )

    def time_queries(self) -> Iterator[Timing]:
        yield self.time_once("status", "with no state")
        add_journals(self.repo, self.orch, self.dimensions.topics // 20)
        yield self.time_once("metrics", "with no cache")
        self.repo.run_command(self.orch, "status")
        for command in ("status", "status --all --json", "status --ready", "metrics", "team"):
            yield self.time_repeated(command)
        yield self.time_repeated("log topic-0")

    def time_knowledge_base(self) -> Iterator[Timing]:
        yield self.time_once("context search word7", "with no index")
        for command in ("search word7", "browse", "fetch note-7"):
            yield self.time_repeated(f"context {command}")
        yield self.time_once("context rebuild")
        with connect_mcp(self.orch, self.repo.checkout, self.repo.env) as mcp:
            search = partial(mcp.call_tool, "search", query="word7")
            require(search()["results"], "no search results for word7")
            yield "MCP search", time_call(search, self.run_count)
            time.sleep(1)
            yield "MCP search, after a pause", time_call(search)
            yield "MCP browse", time_call(partial(mcp.call_tool, "browse"), self.run_count)
            fetch = partial(mcp.call_tool, "fetch", id="note-7")
            yield "MCP fetch", time_call(fetch, self.run_count)
            yield "MCP rebuild", time_call(partial(mcp.call_tool, "rebuild"))

    def time_hooks_and_checks(self) -> Iterator[Timing]:
        tool_call = {"tool_name": "Bash", "tool_input": {"command": "git status && cat README.md"}}
        payload = json.dumps({"cwd": str(self.repo.checkout), **tool_call})
        for event in ("session-start", "pre-tool-use", "permission-request", "stop"):
            yield self.time_repeated(f"hook {event}", payload)
        yield self.time_repeated("explain README.md")
        self.edit_sources("One")
        yield from map(self.time_repeated, ("check", "check --all"))
        self.repo.run_git("add", "--all")
        yield from map(self.time_repeated, ("check --staged", "hook pre-commit"))
        self.repo.commit_files({})
        yield self.time_repeated("check origin/main..HEAD")
        head, trunk = self.repo.run_git("rev-parse", "HEAD", "origin/main").split()
        ref_update = f"refs/heads/main {head} refs/heads/main {trunk}\n"
        yield self.time_repeated("hook pre-push origin ../remote.git", ref_update)
        for hook in ("pre-receive", "reference-transaction committed"):
            yield self.time_repeated(f"hook {hook}", f"{trunk} {head} refs/heads/main\n")
        yield self.time_once("verify", "with no worktree")
        self.edit_sources("Two")
        self.repo.commit_files({})
        yield self.time_once("verify")
        yield from map(self.time_once, ("hooks install", "hooks status", "hooks uninstall"))
        for subcommand in ("install", "uninstall"):
            yield self.time_once(f"hooks {subcommand} --client claude")

    def time_topic_lifecycle(self) -> Iterator[Timing]:
        yield self.time_once("new Third")
        self.repo.commit_files(build_topic_files(["first", "second", "asking"]) | WAITING_TOPICS)
        self.repo.push_trunk()
        yield self.time_once("run first", "with no worktree")
        yield from map(self.time_once, ("plan second", "run second"))
        self.repo.run_command(self.orch, "run", "asking")
        timings = json.loads(self.repo.run_git("-C", self.repo.remote, "show", "main:tools.json"))
        yield from ((f"MCP {tool}, in a run", duration) for tool, duration in timings.items())
        yield self.time_once("watch --once", "with three topics", expected_code=1)
        topics = ["first", "second", "third"]
        require(self.repo.has_landed(topics), f"orch did not land all of {topics}")
        control_commands = ("approve guarded", "say drawn Hello", "done drawn", "cancel drawn")
        yield from map(self.time_once, (*control_commands, "retry drawn", "chat Hello"))
        self.repo.run_command(self.orch, "cancel", "drawn")
        self.repo.run_command(self.orch, "run", "guarded")
        self.repo.run_git("pull", "--ff-only")
        yield self.time_repeated("why HEAD")
        yield from map(self.time_once, ("doctor", "init"))

    def time_dashboard(self) -> Iterator[Timing]:
        with self.repo.run_daemon(self.orch) as daemon:
            wait_until(
                lambda: "dashboard: " in daemon.log_path.read_text(), "the dashboard to start"
            )
            yield self.time_repeated("ui")
            url = self.repo.run_command(self.orch, "ui").strip()
            for path in list_page_paths("second"):
                fetch_page(url, path)
                yield path, time_call(partial(fetch_page, url, path), self.run_count)
            log_file = next(self.repo.find_state_directory().glob("logs/second-*/*.prompt.md"))
            log_page = f"/topics/second/logs/{log_file.name}"
            yield "log file page", time_call(partial(fetch_page, url, log_page))
            blocked_topic = f"/topics/topic-{self.dimensions.topics - 1}"
            topic_forms = (f"{blocked_topic}/{action}" for action in ("retry", "say", "cancel"))
            for path in (*topic_forms, "/chat"):
                duration = time_call(partial(fetch_page, url, path, b"text=Hello"))
                yield f"POST {path.rpartition('/')[2]}", duration


def run_suite(options: Options, dimensions: RepoDimensions, run_count: int) -> Iterator[Timing]:
    with create_repo() as repo:
        repo.init_project(CONFIG)
        repo.extend_trunk(dimensions.generate_import_stream())
        open_count = dimensions.topics // 20
        add_topics(repo, dimensions.topics - open_count, open_count)
        suite = CommandSuite(repo, options.orch, dimensions, run_count)
        yield from suite.time_queries()
        yield from suite.time_knowledge_base()
        yield from suite.time_hooks_and_checks()
        yield from suite.time_topic_lifecycle()
        yield from suite.time_dashboard()


def bench_small_repo(options: Options) -> Iterator[Measurement]:
    for label, duration in run_suite(options, RepoDimensions(), options.run_count):
        yield Measurement(label, duration)
    with create_repo() as repo:
        for command in ("--version", "completions bash", "man", "schema config"):
            duration = repo.time_command(
                options.orch, *command.split(), run_count=options.run_count
            )
            yield Measurement(f"orch {command}", duration)
        # The demo's scripts need programs that are not in ALLOWED_PROGRAMS.
        repo.env["PATH"] += ":/usr/bin:/bin"
        yield Measurement("orch demo", repo.time_command(options.orch, "demo", repo.root / "demo"))


def bench_scaling(dimension: str, size: int, options: Options) -> Iterator[Measurement]:
    """Compares `size` with a tenth of it. The 15x target is linear scaling plus 50% for noise."""
    small = replace(RepoDimensions(), **{dimension: size // 10})
    large = replace(RepoDimensions(), **{dimension: size})
    baseline = dict(run_suite(options, small, run_count=3))
    for label, duration in run_suite(options, large, run_count=3):
        reference = (f"{dimension}: {size // 10:,}", baseline[label])
        yield Measurement(label, duration, reference, expect_ratio_within(15))


MAX_SIZES = {
    "files": 500_000,
    "topics": 10_000,
    "documents": 200_000,
    "depth": 500,
    "megabytes": 1_000,
    "commits": 500_000,
    "rules": 1_000,
}
SCALING_BENCHMARKS: dict[str, Benchmark] = {
    dimension: partial(bench_scaling, dimension, size) for dimension, size in MAX_SIZES.items()
}
