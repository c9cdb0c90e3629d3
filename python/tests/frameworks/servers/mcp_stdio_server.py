"""An MCP server on standard input and output, which knows nothing of MIRROR."""

import asyncio
import os
import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("tools")


@server.tool()
def echo(text: str) -> str:
    return text


@server.tool()
def getenv(name: str) -> str:
    return os.environ[name]


@server.tool()
async def hang() -> None:
    print("the call began", file=sys.stderr, flush=True)
    try:
        await asyncio.Event().wait()
    finally:
        print("the call was cancelled", file=sys.stderr, flush=True)


@server.tool()
def crash() -> None:
    os._exit(1)


server.run()
