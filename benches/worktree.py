"""Compares the latency between two todos with `git worktree add`, on 50,000 files of 1 KB.

The latency is measured from the last instruction of one todo's command to the first of the next.
It includes the snapshot of ten edited files, the journal write, the merge, the worktree reset and
sandbox startup.
"""

import os
from collections.abc import Iterator
from statistics import median

from bench_repo import BenchRepo, build_config, create_repo, require
from measurements import Measurement, Options, expect_speedup

FILE_COUNT = 50_000
TODO_COUNT = 21
TODO_SCRIPT = """
date +%s.%N >>"$1"
for n in 0 1 2 3 4 5 6 7 8 9; do echo "$2" >>"part$n/unit$2"; done
date +%s.%N >>"$1"
"""


def time_worktree_add(repo: BenchRepo, index: int) -> float:
    os.sync()
    return repo.time_command("git", "worktree", "add", "--detach", repo.root / f"fresh{index}")


def bench_todo_transition(options: Options) -> Iterator[Measurement]:
    with create_repo() as repo:
        timestamp_file, writable_config = repo.create_timestamp_file()
        todos = "".join(
            f"- {{id: s{n}, run: sh step.sh {timestamp_file} {n}}}\n" for n in range(TODO_COUNT)
        )
        repo.write_files(
            {"step.sh": TODO_SCRIPT, ".orch/topics/steps.md": f"---\ntodos:\n{todos}---\n# Steps\n"}
        )
        repo.write_files(
            {f"part{n // 100}/unit{n % 100}": f"{n:>15}\n" * 64 for n in range(FILE_COUNT)}
        )
        repo.init_project(build_config(extra=f"{writable_config}\nverify.judge = false"))
        repo.run_git("gc")
        git_time = median(time_worktree_add(repo, index) for index in range(5))
        os.sync()
        repo.run_command(options.orch, "watch", "--once")
        repo.run_git("fetch")
        edited = repo.run_git("diff", "--name-only", "main", "origin/main", "--", "part*").split()
        require(
            len(edited) == 10 * TODO_COUNT,
            f"{len(edited)} edited files landed, expected {10 * TODO_COUNT}",
        )
        timestamps = [float(timestamp) for timestamp in timestamp_file.read_text().split()]
    orch_time = median(start - end for end, start in zip(timestamps[1::2], timestamps[2::2]))
    yield Measurement(
        f"from todo to todo, {FILE_COUNT:,} files",
        orch_time,
        ("git worktree add", git_time),
        expect_speedup(10),
    )
