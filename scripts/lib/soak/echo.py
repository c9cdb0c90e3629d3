"""The agents of the `calls` soak. Usage: echo.py TOPOLOGY {alice,bob}

Bob echoes each request. Alice reads a count, makes that many calls, prints `done`, and reads again.
"""

import asyncio
import os
import sys
from collections.abc import Iterator

import mirrornet

SIZE = 1024
IN_FLIGHT = 64


async def main(topology: str, name: str) -> None:
    async with mirrornet.connect(topology, name=name) as agent:
        if name == "bob":
            await agent.serve(None, echo)
            return
        while count := await asyncio.to_thread(sys.stdin.readline):
            remaining = iter(range(int(count)))
            await asyncio.gather(*(call(agent, remaining) for _ in range(IN_FLIGHT)))
            print("done", flush=True)


async def echo(message: mirrornet.Message) -> object:
    return message.payload


async def call(agent: mirrornet.Agent, remaining: Iterator[int]) -> None:
    for _ in remaining:
        request = os.urandom(SIZE)
        reply = await agent.request("bob", request)
        if reply.payload != request:
            raise ValueError("a call got the wrong reply")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
