"""Calls each `orch mcp` tool through the official MCP SDK and prints the results as JSON."""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters, stdio_client

CALLS = {
    "search": {"query": "player info", "limit": 3},
    "browse": {},
    "fetch": {"id": "docs/billing.md"},
    "rebuild": None,
}


async def main():
    server = StdioServerParameters(command=sys.argv[1], args=["mcp"], env=dict(os.environ))
    async with Client(stdio_client(server)) as client:
        results = {"tools": [tool.name for tool in (await client.list_tools()).tools]}
        for name, arguments in CALLS.items():
            result = await client.call_tool(name, arguments)
            assert json.loads(result.content[0].text) == result.structured_content
            results[name] = result.structured_content
        results["unknown_id_is_an_error"] = (await client.call_tool("fetch", {"id": "x"})).is_error
    print(json.dumps(results))


asyncio.run(main())
