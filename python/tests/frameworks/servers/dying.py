"""A server whose calls never end, to be killed during one."""

import asyncio

import mirrornet
from mirrornet.adapters._server import serve_calls


async def hang(call):
    print("the call began")
    await asyncio.Event().wait()


async def main(topology):
    async with mirrornet.connect(topology, name="bob") as link:
        await serve_calls(link, "notes", ["alice"], "test", hang)
