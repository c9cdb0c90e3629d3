"""An MCP server over streamable HTTP, with its default checks of Host and Origin."""

import asyncio

from harness import Lockstep
from mcp.server.mcpserver import Context, MCPServer
from servers.http_app import serve

STEPS = 20
server = MCPServer("counter")


@server.tool()
def echo(text: str) -> str:
    return text


@server.tool()
async def count(directory: str, ctx: Context) -> str:
    for step in range(STEPS):
        await ctx.report_progress(step, STEPS, f"step {step}")
        await Lockstep(directory).until_seen(step)
    return "done"


@server.tool()
async def hang(label: str) -> None:
    print(f"{label} began")
    try:
        await asyncio.Event().wait()
    finally:
        print(f"{label} was cancelled")


async def main():
    await serve(lambda _: server.streamable_http_app())
