"""One process of one run of a pool row. It does not know which system it drives.

Usage: workers.py {producer,worker} TASKS CLIENT WHERE WHO, where the last three are as for end.py

The producer sends the tasks, prints a line, and exits. A worker prints a line once it holds its
first task, and waits with it for the order `go`. It answers each `count` with how many tasks it has
done, and `stop` with which they were and when.
"""

import asyncio
import json
import sys
import time

from clients import CLIENTS, Client
from end import TIMEOUT, check, payload, read_input

IN_FLIGHT = 256


async def main() -> None:
    role, tasks, system, *where = sys.argv[1:]
    async with asyncio.timeout(TIMEOUT):
        client = CLIENTS[system](*where)
        await client.connect()
        if role == "producer":
            await produce(client, int(tasks))
        else:
            await Worker().run(client)
        await client.close()


async def produce(client: Client, tasks: int) -> None:
    numbers = iter(range(tasks))

    async def send() -> None:
        for number in numbers:
            await client.send(payload(number))

    await asyncio.gather(*(send() for _ in range(IN_FLIGHT)))
    print("sent", flush=True)


class Worker:
    def __init__(self) -> None:
        self.may_go = asyncio.Event()
        self.done: list[int] = []
        # By `time.monotonic`, which all processes share.
        self.began_at = 0.0
        self.ended_at = 0.0

    async def run(self, client: Client) -> None:
        orders = await read_input()
        await client.work(self.handle)
        while (order := await orders.readline()) not in (b"stop\n", b""):
            if order == b"go\n":
                self.began_at = time.monotonic()
                self.may_go.set()
            else:
                print(len(self.done), flush=True)
        figures = {"done": self.done, "began_at": self.began_at, "ended_at": self.ended_at}
        print(json.dumps(figures), flush=True)

    async def handle(self, task: bytes) -> None:
        if not self.may_go.is_set():
            print("ready", flush=True)
            await self.may_go.wait()
        self.done.append(check(task))
        self.ended_at = time.monotonic()


if __name__ == "__main__":
    asyncio.run(main())
