"""Synthetic rules, histories and journals. Large fixtures are streams for `git fast-import`."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from bench_repo import BenchRepo, build_topic_files, require

EVENTS_PER_TOPIC = 100
EMPTY_TREE = hashlib.sha1(b"tree 0\0").hexdigest()
BLOCKED_TOPIC = "---\nafter: [never]\n---\n# Write it\n"

Event = dict[str, object]


def generate_topic_ids(count: int) -> list[str]:
    return [f"topic-{index}" for index in range(count)]


def build_forbid_rules(patterns: Iterable[str]) -> str:
    return "".join(
        f"[[forbid]]\nid = 'rule-{index}'\npaths = ['src/**/*.rs']\n"
        f"pattern = '{pattern}'\nmessage = 'No.'\n"
        for index, pattern in enumerate(patterns)
    )


def encode_commit(
    message: str, ref: str = "refs/heads/main", timestamp: int = 1_700_000_000
) -> str:
    committer = f"committer bench <bench@example.com> {timestamp} +0000"
    return f"commit {ref}\n{committer}\ndata {len(message)}\n{message}\n"


def encode_file(path: str, content: str | bytes) -> bytes:
    data = content.encode() if isinstance(content, str) else content
    return f"M 644 inline {path}\ndata {len(data)}\n".encode() + data + b"\n"


def generate_finished_topics(count: int) -> Iterator[str | bytes]:
    """Yields two commits per topic: one that adds its file, and one that lands it.

    The trailers match orch's, except that `Orch-Verified-Tree` is always the empty tree.
    """
    for topic in generate_topic_ids(count):
        [(path, content)] = build_topic_files([topic]).items()
        blob = hashlib.sha1(f"blob {len(content)}\0{content}".encode()).hexdigest()
        yield from (encode_commit(f"Ask for {topic}\n"), encode_file(path, content))
        yield encode_commit(
            f"Write the file\n\nOrch-Topic: {topic}\nOrch-Attempt: {blob}.0\n"
            f"Orch-Milestone: 1\nOrch-Verified-Tree: {EMPTY_TREE}\n"
        )
        yield f"R {path} .orch/topics/done/{topic}.md\n\n"


def generate_topic_events(
    topic_index: int, topic: str, blob: str, landed_commit: str | None
) -> Iterator[Event]:
    """Yields the events of a topic with many todos, some denied calls and a repair.

    `landed_commit` is None for a topic that failed.
    """
    todos = [f"step-{step}" for step in range(17)]

    def generate_run_events(
        role: str, todo: str | None, inner_events: list[Event]
    ) -> Iterator[Event]:
        log_path = f"/logs/{topic}/{todo or role}.log"
        model = {"backend": "claude", "model": "sonnet" if todo else "opus"}
        tokens = {"input": 52_000, "cached": 40_000, "output": 1_800}
        yield {"event": "run_started", "role": role, "todo": todo, "log": log_path, **model}
        yield from inner_events
        usage = {"cost_usd": 0.05 + topic_index % 7 / 50, "tokens": tokens}
        yield {"event": "run_ended", "role": role, "counts": True, "log": log_path, **usage}

    yield {"event": "opened", "topic": topic, "title": f"Write {topic}", "blob": blob, "wish": blob}
    yield from generate_run_events("planner", None, [])
    plan = [{"id": todo, "action": {"task": "Do it"}, "files": [], "after": []} for todo in todos]
    yield {"event": "planned", "milestones": [{"title": "Write the file", "todos": plan}]}
    for step, todo in enumerate(todos):
        call = {"todo": todo, "tool": "Write", "call": "src/main.rs", "reason": "Not here."}
        yield {"event": "todo_started", "todo": todo}
        yield from generate_run_events(
            "todo", todo, [{"event": "call_denied", "rule": f"rule-{step % 5}", **call}]
        )
        done = {"done": {"summary": "Did what the task says, with a test."}}
        yield {"event": "todo_ended", "todo": todo, "outcome": done, "snapshot": None}
    verdicts = ("failed" if topic_index % 4 == 0 else "passed", "passed")
    for attempt, verdict in enumerate(verdicts, 1):
        yield {"event": "verification_started", "round": attempt}
        yield {"event": "checked", "name": "lint", "tree": EMPTY_TREE, "verdict": "passed"}
        yield {"event": "checked", "name": "test", "tree": EMPTY_TREE, "verdict": verdict}
        is_rejected = verdict == "failed"
        yield {"event": "rejected", "problem": "test"} if is_rejected else {"event": "overtaken"}
    yield from generate_run_events("judge", None, [])
    if landed_commit:
        yield {"event": "landed", "landed": {"title": "Write the file", "commit": landed_commit}}
    else:
        yield {"event": "failed", "reason": "No."}


def generate_journals(topics: list[tuple[str, str, str | None]]) -> Iterator[str]:
    """Yields a fast-import stream with one record per event, spread over the last 90 days."""
    start_time = datetime.now(UTC) - timedelta(days=90, hours=2)
    for topic_index, (topic, blob, landed_commit) in enumerate(topics):
        encoded = topic.encode()
        digest = hashlib.sha256(len(encoded).to_bytes(8, "little") + encoded).hexdigest()
        events = list(generate_topic_events(topic_index, topic, blob, landed_commit))
        require(
            len(events) == EVENTS_PER_TOPIC,
            f"generated {len(events)} events for {topic}, expected {EVENTS_PER_TOPIC}",
        )
        for event_index, event in enumerate(events):
            event_time = start_time + timedelta(
                days=90 * topic_index / len(topics), seconds=event_index * 20
            )
            record = json.dumps(
                {"format": 1, "index": event_index, "at": event_time.isoformat(), "events": [event]}
            )
            yield encode_commit(
                record, f"refs/orch/topics/{topic}-{digest[:12]}", int(event_time.timestamp())
            )


def add_topics(repo: BenchRepo, finished_count: int, open_count: int) -> None:
    """Adds finished and open topics. Open ones depend on a missing topic, so no agent starts."""
    repo.extend_trunk(generate_finished_topics(finished_count))
    topics = generate_topic_ids(finished_count + open_count)[finished_count:]
    repo.commit_files({f".orch/topics/{topic}.md": BLOCKED_TOPIC for topic in topics})
    repo.push_trunk()


def add_journals(repo: BenchRepo, orch: Path, open_count: int) -> None:
    """Imports a journal for each topic of `add_topics`. orch's state directory must exist."""
    blob = repo.run_git("hash-object", "--stdin", stdin=BLOCKED_TOPIC).strip()
    commits = repo.run_git("log", "--reverse", "--format=%H", "--grep=Orch-Topic").split()
    landed_commits: list[str | None] = [*commits, *[None] * open_count]
    ids = generate_topic_ids(len(landed_commits))
    topics = [(topic, blob, commit) for topic, commit in zip(ids, landed_commits, strict=True)]
    state_directory = repo.find_state_directory()
    repo.run_fast_import(state_directory / "clone.git", generate_journals(topics))
    (state_directory / "finished.json").unlink()
    # A daemon that wrote this many records would have run its cleanup, so force one.
    # `watch --once` exits with code 1 if a topic remains open.
    (state_directory / "tidied").touch()
    os.utime(state_directory / "tidied", (0, 0))
    repo.run_command(orch, "watch", "--once", expected_code=int(open_count > 0))
    (state_directory / "metrics.json").unlink()
    require(
        "landed" in repo.run_command(orch, "log", "topic-0"),
        "`orch log topic-0` does not show the imported journal",
    )
