"""Compares `orch hook pre-commit` with prek's built-in deny-pattern: three rules, 20,000 files."""

import time
from collections.abc import Iterator
from statistics import median

from bench_repo import BenchRepo, create_repo
from fixtures import build_forbid_rules
from measurements import Measurement, Options, expect_speedup
from peers import ensure_peer

FILE_COUNT = 20_000
RUN_COUNT = 50
PATTERNS = (r"\bHashMap\b", r"\bf32::sqrt\b", r"\bSystemTime::now\b")


def get_source_path(index: int) -> str:
    return f"src/part{index // 100}/unit{index}.rs"


def generate_source(index: int) -> str:
    """Returns about 1.7 KB of Rust code."""
    return "".join(f"pub fn step_{index}_{n}(x: u32) -> u32 {{ x + {n} }}\n" for n in range(40))


def stage_changes(repo: BenchRepo, file_count: int, line: str) -> None:
    """Appends `line` to `file_count` files, evenly distributed over the directories."""
    repo.run_git("reset", "--hard")
    indices = range(0, FILE_COUNT, FILE_COUNT // file_count)
    repo.write_files(
        {get_source_path(index): f"{generate_source(index)}{line}\n" for index in indices}
    )
    repo.run_git("add", "--all")
    # git rereads files whose mtime is not older than the index, which would penalize prek.
    time.sleep(1)
    repo.run_git("update-index", "--refresh", "--force-write-index")


def bench_staged_files(options: Options) -> Iterator[Measurement]:
    commands = (
        [str(options.orch), "hook", "pre-commit"],
        [str(ensure_peer(options, "prek")), "run"],
    )
    hooks = (
        f"  - {{id: deny-pattern, files: '^src/.*[.]rs$', args: ['{pattern}']}}\n"
        for pattern in PATTERNS
    )
    config_files = {
        ".orch/config.toml": "version = 1\n",
        ".orch/rules/bench.toml": build_forbid_rules(PATTERNS),
        ".pre-commit-config.yaml": "repos:\n- repo: builtin\n  hooks:\n" + "".join(hooks),
    }
    with create_repo() as repo:
        sources = {get_source_path(index): generate_source(index) for index in range(FILE_COUNT)}
        repo.commit_files(config_files | sources)
        repo.run_git("gc")
        stage_changes(repo, 10, "use std::collections::HashMap;")
        for command in commands:
            repo.run_command(*command, expected_code=1)
        for staged_count in (10, 1_000):
            stage_changes(repo, staged_count, "pub fn added() {}")
            rounds = [
                [repo.time_command(*command) for command in commands] for _ in range(RUN_COUNT)
            ]
            orch_time, prek_time = map(median, zip(*rounds, strict=True))
            label = f"{staged_count:,} staged files of {FILE_COUNT:,}"
            yield Measurement(label, orch_time, ("prek", prek_time), expect_speedup(4))
