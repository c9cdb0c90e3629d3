"""One end of one run of a row in "What agents do". It does not know which system it drives.

Usage: end.py {caller,server} {call,send,stream} IN_FLIGHT CHUNKS mirror TOPOLOGY AGENT
       end.py {caller,server} {call,send,stream} IN_FLIGHT CHUNKS NATS_CLIENT ADDRESS CERTIFICATE

Each end prints a line when it is ready, and then reads one. The caller works until that line comes,
prints its figures, and stays until its input ends, so that its processor time can be read. The
server's line is the number of messages that were sent, and it exits when it has had them all.
"""

import asyncio
import itertools
import json
import random
import statistics
import sys
import time

from clients import CLIENTS, Client

SIZE = 1024
TOKEN_SIZE = 16
NUMBER_SIZE = 8
POOL = random.Random(1).randbytes((1 << 20) + 1)
TOKENS = [POOL[at : at + TOKEN_SIZE] for at in range(0, 1 << 18, TOKEN_SIZE)]
WARM_UP = 20
# A run that takes this many seconds has lost a message.
TIMEOUT = 180


async def main() -> None:
    role, work, in_flight, chunks, system, *where = sys.argv[1:]
    orders = await read_input()
    async with asyncio.timeout(TIMEOUT):
        client = CLIENTS[system](*where)
        await client.connect()
        if role == "caller":
            await Caller(client, work, int(chunks)).run(int(in_flight), orders)
        else:
            await Server(client, work, int(chunks)).run(orders)
        await client.close()


class Caller:
    def __init__(self, client: Client, work: str, chunks: int) -> None:
        self.client = client
        self.work = {"call": self.call, "send": self.send, "stream": self.stream}[work]
        self.chunks = chunks
        self.numbers = itertools.count()

    async def run(self, in_flight: int, orders: asyncio.StreamReader) -> None:
        for _ in range(WARM_UP):
            await self.work(next(self.numbers))
        print("ready", flush=True)
        stop = asyncio.create_task(orders.readline())
        durations: list[float] = []

        async def repeat() -> None:
            while not stop.done():
                began = time.perf_counter()
                await self.work(next(self.numbers))
                durations.append(time.perf_counter() - began)

        start = time.perf_counter()
        await asyncio.gather(*(repeat() for _ in range(in_flight)))
        figures = {
            "seconds": time.perf_counter() - start,
            "timed": len(durations),
            "sent": WARM_UP + len(durations),
            "median": statistics.median(durations),
            "longest": max(durations),
        }
        print(json.dumps(figures), flush=True)
        await orders.read()

    async def call(self, number: int) -> None:
        request = payload(number)
        if await self.client.call(request) != request:
            sys.exit(f"call {number} got the wrong reply")

    async def send(self, number: int) -> None:
        await self.client.send(payload(number))

    async def stream(self, number: int) -> None:
        if await self.client.stream(payload(number)) != tokens(number, self.chunks):
            sys.exit(f"stream {number} has a chunk that is wrong, missing or out of order")


class Server:
    def __init__(self, client: Client, work: str, chunks: int) -> None:
        self.client = client
        self.work = work
        self.chunks = chunks
        self.received = 0

    async def run(self, orders: asyncio.StreamReader) -> None:
        if self.work == "stream":
            await self.client.serve_streams(self.generate)
        else:
            await self.client.serve(self.echo if self.work == "call" else self.take_in_order)
        print("ready", flush=True)
        sent = int(await orders.readline())
        while self.received < sent:
            await asyncio.sleep(0.005)

    def echo(self, request: bytes) -> bytes:
        self.check(request)
        return request

    def take_in_order(self, message: bytes) -> None:
        expected = self.received
        if self.check(message) != expected:
            sys.exit(f"message {expected} is missing or out of order")

    def generate(self, request: bytes) -> list[bytes]:
        return tokens(self.check(request), self.chunks)

    def check(self, message: bytes) -> int:
        """Counts a message, and returns its number."""
        self.received += 1
        return check(message)


async def read_input() -> asyncio.StreamReader:
    lines = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(lines)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    return lines


def check(message: bytes) -> int:
    """The number of a message that is as it was sent."""
    number = int.from_bytes(message[:NUMBER_SIZE])
    if message != payload(number):
        sys.exit(f"message {number} is not the one that was sent")
    return number


def payload(number: int) -> bytes:
    start = number * SIZE % (len(POOL) - SIZE)
    return number.to_bytes(NUMBER_SIZE) + POOL[start + NUMBER_SIZE : start + SIZE]


def tokens(number: int, count: int) -> list[bytes]:
    start = number % (len(TOKENS) - count)
    return TOKENS[start : start + count]


if __name__ == "__main__":
    asyncio.run(main())
