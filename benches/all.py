#!/usr/bin/env python3
"""Runs the benchmarks for orch and comparable tools (peers), and prints one table. Linux only.

    cargo build --profile dist
    benches/all.py target/dist/orch [ROW...]

The ratio is orch's value divided by the reference value. The exit code is 0 if every target was
met, 1 if any target was missed, and 2 if a benchmark failed to run.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import commands
import dashboard
import engine
import hook
import pre_commit
import pull_requests
import search
import worktree
from bench_repo import BenchmarkError
from measurements import TABLE_HEADER, Benchmark, BenchmarkSkipped, Options
from peers import PEERS

DEFAULT_BENCHMARKS: dict[str, Benchmark] = {
    "five": engine.bench_five_topics,
    "twelve": engine.bench_twelve_topics,
    "wake": engine.bench_wakeup_latency,
    "idle": engine.bench_idle_daemon,
    "history": engine.bench_history_scaling,
    "worktree": worktree.bench_todo_transition,
    "hook": hook.bench_pre_tool_use,
    "pre-commit": pre_commit.bench_staged_files,
    "verify": pull_requests.bench_verify,
    "polling": pull_requests.bench_polling,
    "dashboard": dashboard.bench_dashboard,
    "search": search.bench_collection,
    "commands": commands.bench_small_repo,
}
# Each of these takes minutes and needs gigabytes, so it runs only when named.
OPTIONAL_BENCHMARKS: dict[str, Benchmark] = {
    "search-sizes": search.bench_collection_sizes,
    **commands.SCALING_BENCHMARKS,
}
BENCHMARKS = DEFAULT_BENCHMARKS | OPTIONAL_BENCHMARKS


def parse_arguments() -> tuple[Options, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("orch", type=Path, help="the binary to benchmark")
    parser.add_argument(
        "rows",
        nargs="*",
        default=list(DEFAULT_BENCHMARKS),
        metavar="ROW",
        help=f"default: {', '.join(DEFAULT_BENCHMARKS)}; "
        f"optional: {', '.join(OPTIONAL_BENCHMARKS)}",
    )
    parser.add_argument("--runs", type=int, default=7, help="sample count for most medians")
    parser.add_argument(
        "--idle-seconds", type=int, default=125, help="default: 125, which covers four polls"
    )
    parser.add_argument(
        "--work",
        type=Path,
        default=Path(__file__).resolve().parent.parent / "target/benches",
        help="cache directory for peers and embeddings",
    )
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        metavar="NAME=PROGRAM",
        help=f"use PROGRAM instead of installing NAME, one of {', '.join(PEERS)} "
        "(for lancedb, a Python interpreter that can import it)",
    )
    parser.add_argument("--collection", type=Path, help="labelled documents; see search.py")
    parser.add_argument(
        "--lancedb", type=Path, help="the script that benchmarks LanceDB on --collection"
    )
    args = parser.parse_intermixed_args()

    peer_overrides = {
        name: Path(path).absolute() for name, _, path in (peer.partition("=") for peer in args.peer)
    }
    for kind, names, valid in (("row", args.rows, BENCHMARKS), ("peer", peer_overrides, PEERS)):
        if unknown := [name for name in names if name not in valid]:
            parser.error(f"unknown {kind} {unknown[0]!r}; expected one of {', '.join(valid)}")
    if not args.orch.is_file():
        parser.error(
            f"{args.orch} is not a file; build target/dist/orch with `cargo build --profile dist`"
        )
    options = Options(
        orch=args.orch.resolve(),
        run_count=args.runs,
        idle_seconds=args.idle_seconds,
        cache_directory=args.work.resolve(),
        peer_overrides=peer_overrides,
        collection_directory=args.collection,
        lancedb_script=args.lancedb,
    )
    return options, args.rows


def main() -> int:
    options, rows = parse_arguments()
    # Handle SIGTERM like Ctrl-C, so that daemons are stopped and gigabytes of fixtures are deleted.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    start_time = time.monotonic()
    met_count = missed_count = error_count = 0
    print(TABLE_HEADER)
    for row in rows:
        print(f"{row} (load {os.getloadavg()[0]:.1f})", flush=True)
        try:
            for measurement in BENCHMARKS[row](options):
                print(measurement, flush=True)
                met_count += measurement.target is not None and not measurement.misses_target
                missed_count += measurement.misses_target
        except BenchmarkSkipped as reason:
            print(f"  skipped: {reason}")
        except (BenchmarkError, OSError, subprocess.CalledProcessError) as error:
            print(f"  error: {error}")
            error_count += 1
    minutes = (time.monotonic() - start_time) / 60
    print(
        f"\nTargets met: {met_count} of {met_count + missed_count}. "
        f"Errors: {error_count}. Minutes: {minutes:.1f}."
    )
    return 2 if error_count else 1 if missed_count else 0


if __name__ == "__main__":
    sys.exit(main())
