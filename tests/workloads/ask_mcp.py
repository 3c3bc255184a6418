"""Asks as an assistant would, with MCP's official client: ask_mcp.py URL TOKEN, or -- COMMAND...

It calls `regressions`, then the tool that the answer names, and then each tool in $CALLS, which is
JSON. It prints the tools and every answer as JSON.
"""
import asyncio
import json
import os
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


def transport():
    if sys.argv[1] == "--":
        return StdioServerParameters(command=sys.argv[2], args=sys.argv[3:])
    http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {sys.argv[2]}"}, trust_env=False, timeout=60)
    return streamable_http_client(sys.argv[1], http_client=http)


async def main():
    async with Client(transport()) as session:
        tools = (await session.list_tools()).model_dump(by_alias=True)["tools"]
        answers = []

        async def call(name, arguments):
            result = (await session.call_tool(name, arguments)).model_dump(by_alias=True)
            answers.append({"text": result["content"][0]["text"], "failed": bool(result["isError"])})
            return answers[-1]["text"]

        slower = await call("regressions", {})
        for line in slower.splitlines():
            if "call function with " in line:
                await call("function", json.loads(line.split("call function with ")[1]))
        for name, arguments in json.loads(os.environ["CALLS"]):
            await call(name, arguments)
        print(json.dumps({"tools": tools, "answers": answers}))


asyncio.run(main())
