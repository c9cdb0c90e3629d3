"""A planner, a pool of workers that stream their reviews, and a topic for their events.

Run it with `python examples/pool.py`. It starts its own network, and a process for each worker.
"""

import asyncio
import os
import sys
from collections.abc import AsyncIterator

import mirrornet

PARTS = ["parser", "lexer", "linker", "manual", "cache", "build"]
WORKERS = 3


async def work(topology: str) -> None:
    async with mirrornet.connect(topology, name="coder") as coder:

        async def review(message: mirrornet.Message) -> AsyncIterator[str]:
            for word in f"The {message.payload} looks good.".split():
                await asyncio.sleep(0.1)  # A model would be thinking here.
                yield word
            await coder.publish("events", f"worker {os.getpid()} reviewed {message.payload}")

        await coder.serve("reviews", review, shared=True, concurrency=1)


async def plan(topology: str) -> None:
    async with mirrornet.connect(topology, name="planner") as planner:

        async def ask(part: str) -> None:
            words = [chunk.payload async for chunk in planner.stream("coder/reviews", part)]
            print("planner:", *words)

        await asyncio.gather(*map(ask, PARTS))


async def watch(topology: str) -> None:
    async with mirrornet.connect(topology, name="monitor") as monitor:
        events = monitor.inbox("events")
        for _ in PARTS:
            event = await events.recv()
            print("monitor:", event.payload)
            event.ack()


async def main() -> None:
    topics = {"events": {"publishers": ["coder"], "subscribers": ["monitor"]}}
    async with mirrornet.testing.network(["planner", "coder", "monitor"], topics=topics) as net:
        topology = str(net.topology)
        command = [sys.executable, __file__, topology]
        workers = [await asyncio.create_subprocess_exec(*command) for _ in range(WORKERS)]
        try:
            await asyncio.gather(plan(topology), watch(topology))
        finally:
            for worker in workers:
                worker.terminate()
            await asyncio.gather(*(worker.wait() for worker in workers))


if __name__ == "__main__":
    asyncio.run(work(sys.argv[1]) if sys.argv[1:] else main())
