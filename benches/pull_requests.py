"""Benchmarks `orch verify` on 20,000 files, and an idle daemon that polls a mock forge."""

import json
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from urllib.parse import parse_qs, urlsplit

from bench_repo import CHECK_COMMAND, BenchRepo, build_config, create_repo, require, wait_until
from fixtures import build_forbid_rules
from measurements import Measurement, Options, expect_at_most

FILE_COUNT = 20_000
PULL_REQUEST_COUNT = 200
POLL_COUNT = 10


def get_source_path(index: int) -> str:
    return f"src/{index % 200}/{index}.rs"


def time_verify(repo: BenchRepo, orch: Path, expect_cached: bool) -> float:
    start_time = time.perf_counter()
    report = json.loads(repo.run_command(orch, "verify", "--json"))
    duration = time.perf_counter() - start_time
    is_cached = report["checks"][0]["cached"]
    require(
        is_cached == expect_cached, f"checks[0].cached is {is_cached}, expected {expect_cached}"
    )
    return duration


def bench_verify(options: Options) -> Iterator[Measurement]:
    """Measures orch's overhead, with a warm worktree."""
    with create_repo() as repo:
        files = {get_source_path(index): f"{index}\n" * 200 for index in range(FILE_COUNT)}
        repo.commit_files({**files, ".orch/rules/style.toml": build_forbid_rules(["TODO"])})
        repo.init_project(build_config(extra="verify.judge = false"))
        repo.run_git("branch", "change")
        # Advance trunk after branching, so that the merge is not a fast-forward.
        repo.commit_files({get_source_path(FILE_COUNT - 1): "on trunk\n"})
        repo.push_trunk()
        repo.run_git("checkout", "change")
        repo.run_git("gc")
        time_verify(repo, options.orch, expect_cached=False)

        uncached_times, cached_times, script_times = [], [], []
        for run_index in range(options.run_count):
            repo.commit_files(
                {get_source_path(run_index * 10 + offset): "changed\n" for offset in range(10)}
            )
            uncached_times.append(time_verify(repo, options.orch, expect_cached=False))
            cached_times.append(time_verify(repo, options.orch, expect_cached=True))
            script = f"git fetch -q && git merge -q --no-edit origin/main && {CHECK_COMMAND}"
            script_times.append(repo.time_command("sh", "-c", script))
            repo.run_git("reset", "--hard", "HEAD^")
    reference = ("git fetch, merge, check", median(script_times))
    for label, times in (("new head", uncached_times), ("unchanged inputs", cached_times)):
        yield Measurement(f"orch verify: {label}", median(times), reference, expect_at_most(300))


def build_pull_request(number: int) -> dict[str, object]:
    """Returns an external contributor's pull request, padded to the size of a GitHub response."""
    return {
        "number": number,
        "title": "A change",
        "body": "Why. " * 200,
        "html_url": "",
        "state": "open",
        "updated_at": "2020-01-01T00:00:00Z",
        "head": {"ref": "work", "sha": f"{number:040}"},
        "base": {"ref": "main", "sha": ""},
        "unread": "x" * 20_000,
    }


class MockForgeHandler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        if url.path.endswith("/pulls"):
            page_size = int(query["per_page"])
            page = int(query.get("page", 1))
            has_next_page = page_size * page < PULL_REQUEST_COUNT
            link = f'<?per_page={page_size}&page={page + 1}>; rel="next"' if has_next_page else ""
            first_number = page_size * (page - 1) + 1
            self.send_json([build_pull_request(first_number + n) for n in range(page_size)], link)
        else:
            self.send_json([] if url.path.endswith("/comments") else {"login": "orch"})

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_json({"id": 1})

    def send_json(self, body: object, link: str = "") -> None:
        REQUEST_LOG.append(f"{self.command} {self.path}")
        self.send_response(200)
        self.send_header("etag", '"1"')
        self.send_header("link", link)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_: object) -> None:
        pass


REQUEST_LOG: list[str] = []


def count_requests(substring: str) -> int:
    return sum(substring in request for request in REQUEST_LOG)


def bench_polling(options: Options) -> Iterator[Measurement]:
    with ThreadingHTTPServer(("127.0.0.1", 0), MockForgeHandler) as server, create_repo() as repo:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        forge_config = f"forge = {{ kind = 'github', url = '{url}', repository = 'a/b' }}"
        repo.init_project(build_config(extra=f"watch.poll = '1s'\n{forge_config}"))
        repo.env["ORCH_FORGE_TOKEN"] = "dummy"
        with repo.run_daemon(options.orch) as daemon:
            wait_until(
                lambda: count_requests("/statuses/") == PULL_REQUEST_COUNT,
                "a status on each pull request",
            )
            REQUEST_LOG.clear()
            wait_until(lambda: count_requests("sort=updated") == POLL_COUNT, f"{POLL_COUNT} polls")
            requests_per_poll = len(REQUEST_LOG) / POLL_COUNT
            rss_mb = daemon.read_rss_mb()
        server.shutdown()
    label = f"requests per poll, with {PULL_REQUEST_COUNT} open pull requests"
    yield Measurement(label, requests_per_poll, target=expect_at_most(3), unit="")
    yield Measurement("daemon RSS while polling", rss_mb, target=expect_at_most(30), unit="MB")
