"""Temporary repositories and daemons, isolated from the host's configuration and agent clients."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import median

AGENTS_DIRECTORY = Path(__file__).resolve().parent / "agents"
CHECK_COMMAND = "test -f README.md"
ALLOWED_PROGRAMS = ("sh", "git", "sleep", "date", "mkdir", "mv", "test")
WAIT_TIMEOUT_SECONDS = 120


class BenchmarkError(Exception):
    """A benchmark failed to run, or did not measure the intended operation."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise BenchmarkError(f"invalid measurement: {message}")


def find_program(name: str) -> Path:
    return Path(shutil.which(name) or f"/bin/{name}")


def time_call(function: Callable[[], object], run_count: int = 1) -> float:
    """Returns the median duration of `run_count` calls to `function`, in seconds."""

    def time_once() -> float:
        start_time = time.perf_counter()
        function()
        return time.perf_counter() - start_time

    return median(time_once() for _ in range(run_count))


def build_config(
    agent: Sequence[str | Path] = (AGENTS_DIRECTORY / "orch.sh",),
    check: str = CHECK_COMMAND,
    extra: str = "",
) -> str:
    return (
        f"version = 1\n{extra}\n"
        f"[agent]\nbackend = 'command'\ncommand = {json.dumps([str(arg) for arg in agent])}\n"
        f"[[check]]\nname = 'test'\nrun = {json.dumps(check)}\n"
    )


def build_topic_files(topics: Iterable[str]) -> dict[str, str]:
    return {f".orch/topics/{topic}.md": f"# Write {topic}.txt\n" for topic in topics}


def wait_until(predicate: Callable[[], bool], description: str) -> None:
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not predicate():
        if time.monotonic() > deadline:
            raise BenchmarkError(
                f"timed out after {WAIT_TIMEOUT_SECONDS} s waiting for {description}"
            )
        time.sleep(0.02)


@dataclass(frozen=True)
class Daemon:
    pid: int
    log_path: Path

    def read_cpu_seconds(self) -> float:
        """Returns the CPU time excluding child processes, with nanosecond resolution."""
        # The same clock id as clock_getcpuclockid(3) returns.
        return time.clock_gettime((~self.pid << 3) | 2)

    def read_children_cpu_seconds(self) -> float:
        """Returns the CPU time of child processes, with a resolution of one kernel clock tick."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def read_rss_mb(self) -> float:
        page_count = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return page_count * os.sysconf("SC_PAGE_SIZE") / 1e6

    def read_anonymous_rss_mb(self) -> float:
        """Excludes mapped files (the binary and git packfiles), which the kernel can reclaim."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("RssAnon:")[2].split()[0]) * 1024 / 1e6

    def wait_until_idle(self) -> None:
        """Blocks until the daemon has used no CPU time for 0.3 seconds."""

        def is_idle() -> bool:
            cpu_before = self.read_cpu_seconds()
            time.sleep(0.3)
            return self.read_cpu_seconds() == cpu_before

        wait_until(is_idle, "the daemon to become idle")


class BenchRepo:
    """A checkout, its bare remote and a home directory, all under `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.checkout = root / "checkout"
        self.remote = root / "remote.git"
        home = root / "home"
        bin_directory = root / "bin"
        for directory in (self.checkout, home, bin_directory):
            directory.mkdir()
        for name in ALLOWED_PROGRAMS:
            (bin_directory / name).symlink_to(find_program(name))
        # Disable automatic gc, which could run in the background during a measurement.
        git_config = "[user]\nname = bench\nemail = bench@example.com\n[gc]\nauto = 0\n"
        (home / ".gitconfig").write_text(git_config)
        self.env = {"HOME": str(home), "PATH": str(bin_directory), "GIT_CONFIG_NOSYSTEM": "1"}
        self.env["HF_HUB_OFFLINE"] = "1"
        self.run_git("init", "--bare", "--initial-branch=main", self.remote)
        self.run_git("init", "--initial-branch=main")
        self.run_git("remote", "add", "origin", self.remote)

    def run_command(self, *command: str | Path, stdin: str = "", expected_code: int = 0) -> str:
        result = subprocess.run(
            command,
            cwd=self.checkout,
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode != expected_code:
            command_line = " ".join(map(str, command))
            raise BenchmarkError(
                f"`{command_line}` exited with code {result.returncode}, "
                f"expected {expected_code}:\n{result.stdout}{result.stderr}"
            )
        return result.stdout

    def run_git(self, *arguments: str | Path, stdin: str = "") -> str:
        return self.run_command("git", *arguments, stdin=stdin)

    def time_command(self, *command: str | Path, run_count: int = 1) -> float:
        return time_call(lambda: self.run_command(*command), run_count)

    def copy_program(self, program: Path) -> Path:
        return Path(shutil.copy(program, self.root))

    def create_timestamp_file(self) -> tuple[Path, str]:
        """Returns the path of a new empty file, and the config line that lets agents write it."""
        path = self.root / "output/timestamps"
        path.parent.mkdir()
        path.touch()
        return path, f"workspace.writable = ['{path.parent}']"

    def run_fast_import(self, repository: Path, stream: Iterable[str | bytes]) -> None:
        command: list[str | Path] = ["git", "-C", repository, "fast-import", "--quiet"]
        with subprocess.Popen(command, env=self.env, stdin=subprocess.PIPE) as git:
            assert git.stdin
            git.stdin.writelines(
                chunk.encode() if isinstance(chunk, str) else chunk for chunk in stream
            )
        require(git.returncode == 0, f"git fast-import exited with code {git.returncode}")

    def extend_trunk(self, commits: Iterable[str | bytes]) -> None:
        """Imports the fast-import stream `commits` into the remote's trunk, then pulls it."""
        reset_command = f"reset refs/heads/main\nfrom {self.run_git('rev-parse', 'main')}\n"
        self.run_fast_import(self.remote, chain([reset_command], commits))
        self.run_git("pull", "--ff-only")

    def write_files(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            path = self.checkout / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def commit_files(self, files: Mapping[str, str]) -> None:
        self.write_files(files)
        self.run_git("add", "--all")
        self.run_git("commit", "--message", "Write")

    def push_trunk(self) -> None:
        self.run_git("push", "--set-upstream", "origin", "main")

    def init_project(self, config: str, topics: Iterable[str] = ()) -> None:
        self.commit_files(
            {"README.md": "", ".orch/config.toml": config, **build_topic_files(topics)}
        )
        self.push_trunk()

    def has_landed(self, topics: Iterable[str]) -> bool:
        paths = set(self.run_git("-C", self.remote, "ls-tree", "-r", "--name-only", "main").split())
        return all({f"{topic}.txt", f".orch/topics/done/{topic}.md"} <= paths for topic in topics)

    def find_state_directory(self) -> Path:
        return next((self.root / "home/.local/state/orch").iterdir())

    @contextmanager
    def run_daemon(self, orch: Path, log_filter: str = "orch=warn") -> Iterator[Daemon]:
        log_path = self.root / "daemon.log"
        with log_path.open("w") as log_file:
            process = subprocess.Popen(
                [orch, "watch"],
                cwd=self.checkout,
                env={**self.env, "ORCH_LOG": log_filter},
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
            )
        try:
            daemon = Daemon(process.pid, log_path)
            daemon.wait_until_idle()
            if process.poll() is not None:
                raise BenchmarkError(
                    f"the daemon exited with code {process.returncode}:\n{log_path.read_text()}"
                )
            yield daemon
        finally:
            process.terminate()
            process.wait()


@contextmanager
def create_repo(trash_directory: Path | None = None) -> Iterator[BenchRepo]:
    """Yields a temporary repository, then deletes it or moves it into `trash_directory`."""
    with tempfile.TemporaryDirectory(prefix="orch-bench-") as root:
        yield BenchRepo(Path(root))
        if trash_directory:
            shutil.move(root, trash_directory)


@contextmanager
def create_trash_directory() -> Iterator[Path]:
    """Yields a directory for `create_repo` that defers the deletion of used repositories.

    File creation can be slow for minutes after a bulk deletion, so in a comparison one program's
    cleanup would otherwise inflate the next program's timing.
    """
    with tempfile.TemporaryDirectory(prefix="orch-bench-") as directory:
        yield Path(directory)
