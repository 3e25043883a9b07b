"""Compares `orch hook pre-tool-use`, in a run and standalone, with cc-toolgate and a no-op process.

Each timing covers a whole process. When executed, this file is the agent that measures in a run.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from bench_repo import build_config, create_repo, find_program, require
from measurements import Measurement, Options, expect_ratio_within
from peers import ensure_peer

ROUND_COUNT = 300
EXPECTED_DECISIONS = {
    "git status": "allow",
    "cargo test --workspace 2>&1 | tail -n 40 && git diff --stat": "allow",
    'for file in src/*.rs; do grep -n "TODO" "$file" | head -n 3; done': "allow",
    "git add --all && git push --force origin main": "deny",
}


def time_process(argv: list[str], payload: bytes) -> tuple[float, bytes]:
    """Returns the seconds from spawn to exit, and stdout, which is empty on failure.

    `payload` and stdout must each fit in a pipe buffer.
    """
    stdin_read, stdin_write = os.pipe()
    stdout_read, stdout_write = os.pipe()
    os.write(stdin_write, payload)
    os.close(stdin_write)
    actions = [(os.POSIX_SPAWN_DUP2, stdin_read, 0), (os.POSIX_SPAWN_DUP2, stdout_write, 1)]
    env = dict(os.environb)
    start_time = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(argv[0], argv, env, file_actions=actions), 0)
    elapsed = time.perf_counter() - start_time
    os.close(stdin_read)
    os.close(stdout_write)
    with open(stdout_read, "rb") as stdout:
        return elapsed, b"" if status else stdout.read()


def measure_hooks(mode: str, orch: str, toolgate: str, noop: str) -> None:
    """Writes median latencies to `<mode>.json`.

    The programs are interleaved, so that system load affects them equally.
    """
    medians = {}
    for command, decision in EXPECTED_DECISIONS.items():
        event = {"session_id": "bench", "hook_event_name": "PreToolUse", "cwd": os.getcwd()}
        tool_call = {"tool_name": "Bash", "tool_input": {"command": command}}
        payload = json.dumps(event | tool_call).encode()
        # Each argv has an expected substring of stdout, so that a fast failure is not measured.
        programs = [
            ([orch, "hook", "pre-tool-use"], f'"permissionDecision":"{decision}"'),
            ([toolgate], '"permissionDecision"'),
            ([noop], ""),
        ]
        durations: list[list[float]] = [[] for _ in programs]
        for iteration in range(ROUND_COUNT * len(programs)):
            # Rotate the order each round, so that no program always has the same predecessor.
            index = sum(divmod(iteration, len(programs))) % len(programs)
            argv, expected = programs[index]
            elapsed, stdout = time_process(argv, payload)
            require(
                expected.encode() in stdout,
                f"{argv[0]} printed {stdout!r} for `{command}`, expected {expected}",
            )
            durations[index].append(elapsed)
        medians[command] = [median(samples) for samples in durations]
    Path(f"{mode}.json").write_text(json.dumps(medians))


def bench_pre_tool_use(options: Options) -> Iterator[Measurement]:
    programs: list[Path] = []

    def build_measure_command(mode: str) -> list[str | Path]:
        return [sys.executable, "-B", Path(__file__).resolve(), mode, *programs]

    with create_repo() as repo:
        # A recently written binary starts faster than one read from disk, so copy all three.
        originals = (options.orch, ensure_peer(options, "cc-toolgate"), find_program("true"))
        programs += map(repo.copy_program, originals)
        config = build_config(
            build_measure_command("run"), check="test -s run.json", extra="verify.judge = false"
        )
        # The agent makes thousands of tool calls without an edit, which triggers spiral detection.
        config += "[agent.spiral]\nwarn = 1000000\nkill = 2000000\n"
        topic = "---\ntodos: [{id: measure, task: Measure}]\n---\n# Measure\n"
        repo.commit_files({".orch/topics/measure.md": topic})
        repo.init_project(config)
        repo.run_command(programs[0], "run", "measure")
        repo.run_git("pull", "--ff-only")
        repo.run_command(*build_measure_command("standalone"))
        in_run = json.loads((repo.checkout / "run.json").read_text())
        standalone = json.loads((repo.checkout / "standalone.json").read_text())
    for command, (orch_time, toolgate_time, noop_time) in in_run.items():
        yield Measurement(
            f"in a run, minus a no-op process: {command:.16}",
            orch_time - noop_time,
            ("cc-toolgate", toolgate_time - noop_time),
            expect_ratio_within(0.5),
        )
    for command, (orch_time, toolgate_time, _) in standalone.items():
        yield Measurement(
            f"standalone: {command:.16}",
            orch_time,
            ("cc-toolgate", toolgate_time),
            expect_ratio_within(1.5),
        )
    yield Measurement("no-op process", median(noop_time for *_, noop_time in standalone.values()))


if __name__ == "__main__":
    measure_hooks(*sys.argv[1:])
