"""Makes each request on standard input through the official Python SDK, 1.x or 2.x."""

import json
import os
import sys
from contextlib import AsyncExitStack
from importlib.metadata import version

import anyio
import mcp
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

OLD = version("mcp").startswith("1.")
offered = []


async def open_page(_context, params):
    offered.append(params.url)
    return mcp.types.ElicitResult(action="accept")


def transport(kind, binary):
    if kind == "stdio":
        return stdio_client(mcp.StdioServerParameters(command=binary, args=["mcp"], env=dict(os.environ)))
    http = __import__("httpx" if OLD else "httpx2")
    client = http.AsyncClient(headers={"Authorization": f"Bearer {os.environ['IFMATCH_TOKEN']}"}, timeout=60)
    return streamable_http_client(f"{os.environ['IFMATCH_URL']}/mcp", http_client=client)


async def main():
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        if OLD:
            read, write, *_ = await enter(transport(*sys.argv[1:]))
            client = await enter(mcp.ClientSession(read, write, elicitation_callback=open_page))
            print((await client.initialize()).protocolVersion, flush=True)
        else:
            client = await enter(mcp.Client(transport(*sys.argv[1:]), elicitation_callback=open_page))
            print(client.protocol_version, flush=True)
        async for line in anyio.wrap_file(sys.stdin):
            request = json.loads(line)
            listing = request["method"] == "tools/list"
            result = await (client.list_tools() if listing else client.call_tool(**request["params"]))
            result = result.model_dump(mode="json", by_alias=True)
            print(json.dumps({"result": result, "offered": offered}), flush=True)


anyio.run(main)
