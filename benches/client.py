"""Clients for orch's servers: MCP over stdio, and the dashboard over HTTP.

When executed, this file acts as a todo's agent and times the MCP tools of its run.
"""

import json
import os
import subprocess
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from bench_repo import require, time_call

TOPIC_TABS = ("debate", "calls", "changes", "checks", "log")


class McpClient:
    def __init__(self, server: "subprocess.Popen[bytes]") -> None:
        self.server = server
        self.request_id = 0
        client_info = {"name": "bench", "version": "1"}
        self.send_request(
            "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client_info
        )
        self.send_message("notifications/initialized")

    def send_message(self, method: str, **fields: Any) -> None:
        assert self.server.stdin
        line = json.dumps({"jsonrpc": "2.0", "method": method, **fields})
        self.server.stdin.write(f"{line}\n".encode())
        self.server.stdin.flush()

    def send_request(self, method: str, **params: Any) -> Any:
        assert self.server.stdout
        self.request_id += 1
        self.send_message(method, id=self.request_id, params=params)
        return json.loads(self.server.stdout.readline())["result"]

    def call_tool(self, tool: str, **arguments: Any) -> Any:
        result = self.send_request("tools/call", name=tool, arguments=arguments)
        require(not result.get("isError"), f"tool {tool} returned an error: {result}")
        return result["structuredContent"]


@contextmanager
def connect_mcp(orch: Path, checkout: Path, env: Mapping[str, str]) -> Iterator[McpClient]:
    pipe = subprocess.PIPE
    with subprocess.Popen([orch, "mcp"], cwd=checkout, env=env, stdin=pipe, stdout=pipe) as server:
        yield McpClient(server)


def list_page_paths(topic: str) -> list[str]:
    """Returns the dashboard's URL paths, including the pages of `topic` except its log files."""
    topic_paths = [f"/topics/{topic}", *(f"/topics/{topic}?tab={tab}" for tab in TOPIC_TABS)]
    knowledge_paths = ["/knowledge", "/knowledge?q=write"]
    return ["/", "/topics", *topic_paths, "/chat", *knowledge_paths, "/charts?days=0", "/metrics"]


def fetch_page(dashboard_url: str, path: str, form_body: bytes | None = None) -> None:
    """Requests `path`, or posts `form_body` to it and follows the redirect.

    `dashboard_url` is the output of `orch ui`.
    """
    origin, token_query = dashboard_url.split("/?")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    url = f"{origin}{path}{'&' if '?' in path else '?'}{token_query}"
    with opener.open(url, form_body) as response:
        response.read()


def time_agent_tools() -> None:
    """Writes each tool's median latency to tools.json."""
    with connect_mcp(Path(os.environ["ORCH_BIN"]), Path.cwd(), os.environ) as client:
        require(client.call_tool("search", query="word7")["results"], "no search results for word7")
        arguments_by_tool: dict[str, dict[str, str]] = {
            "search": {"query": "word7"},
            "browse": {},
            "fetch": {"id": "note-7"},
            "send": {"to": "director", "text": "Hello"},
        }
        timings = {
            tool: time_call(partial(client.call_tool, tool, **arguments), run_count=3)
            for tool, arguments in arguments_by_tool.items()
        }
    Path("tools.json").write_text(json.dumps(timings))


if __name__ == "__main__":
    time_agent_tools()
