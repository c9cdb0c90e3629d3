"""One run of the `python-rate` row, which prints its messages a second.

Usage: python_rate.py WINDOW SECONDS mirror TOPOLOGY
       python_rate.py WINDOW SECONDS jetstream CERTIFICATE STREAM_ADDRESS CONSUMER_ADDRESS

It drives either system as `Threads::stream` in src/workload.rs does, with a process for the
producer and one for the consumer where that has threads.
"""

import asyncio
import json
import multiprocessing
import random
import socket
import ssl
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import nats
from nats.aio.client import Client
from nats.aio.msg import Msg

import mirrornet

SIZE = 1024
POOL = random.Random(1).randbytes((4 << 20) + 1)
# The subject, the stream and the consumer.
NAME = "bench"
ACK_EVERY = 256
WARM_UP = 20
# The consumer gives the window back in this many parts.
SHARES = 8
# A run that takes this long has lost a message.
TIMEOUT = 180
# It follows the last payload, and is not counted.
END = b"end"

Submit = Callable[[bytes], Awaitable[Awaitable[object]]]
# Is given each payload, and says whether it was the last.
Take = Callable[[bytes], bool]


@dataclass
class Mirror:
    topology: str

    @asynccontextmanager
    async def producer(self) -> AsyncIterator[Submit]:
        async with mirrornet.connect(self.topology, name="alice") as alice:
            yield lambda payload: alice.submit("bob", payload)

    async def consume(self, take: Take) -> None:
        async with mirrornet.connect(self.topology, name="bob") as bob:
            async for message in bob.inbox():
                if take(message.payload):
                    message.ack()
                    break


@dataclass
class JetStream:
    certificate: str
    stream_address: str
    consumer_address: str

    @asynccontextmanager
    async def producer(self) -> AsyncIterator[Submit]:
        async with await self.connect(self.stream_address) as client:
            # The benchmark's own window is the only limit.
            stream = client.jetstream(publish_async_max_pending=1 << 20)
            yield lambda payload: stream.publish_async(NAME, payload)

    async def consume(self, take: Take) -> None:
        ended = asyncio.get_running_loop().create_future()

        async def handle(message: Msg) -> None:
            last = take(message.data)
            # One acknowledgement covers all before it, as one of our receipts covers a range. The
            # subject ends in the consumer's sequence, a time and the count of waiting messages.
            _, sequence, _, waiting = message.reply.rsplit(".", 3)
            if waiting == "0" or int(sequence) % ACK_EVERY == 0:
                await message.ack()
            if last:
                ended.set_result(None)

        async def fail(error: Exception) -> None:
            ended.set_exception(error)

        async with await self.connect(self.consumer_address, fail) as client:
            # One endless pull into a callback, since `fetch` idles the server between batches.
            inbox = client.new_inbox()
            await client.subscribe(inbox, cb=handle)
            pull = json.dumps({"batch": 1 << 30}).encode()
            await client.publish(f"$JS.API.CONSUMER.MSG.NEXT.{NAME}.{NAME}", pull, reply=inbox)
            await ended

    async def connect(
        self, address: str, fail: Callable[[Exception], Awaitable[None]] | None = None
    ) -> Client:
        tls = ssl.create_default_context(cafile=self.certificate)
        return await nats.connect(f"tls://{address}", tls=tls, error_cb=fail)


def main() -> None:
    window, seconds, name, *where = sys.argv[1:]
    system = Mirror(*where) if name == "mirror" else JetStream(*where)
    share = -(-int(window) // SHARES)
    ours, theirs = socket.socketpair()
    consumer = multiprocessing.get_context("spawn").Process(
        target=consume, args=(system, share, theirs), daemon=True
    )
    consumer.start()
    theirs.close()
    run = produce(system, share, float(seconds), ours)
    rate = asyncio.run(asyncio.wait_for(run, TIMEOUT))
    consumer.join(TIMEOUT)
    if consumer.exitcode != 0:
        sys.exit("the consumer failed")
    print(rate)


async def produce(
    system: Mirror | JetStream, share: int, seconds: float, consumer: socket.socket
) -> float:
    """Keeps at most the window unreceived or unconfirmed, and times until the last is both."""
    credit, writer = await asyncio.open_connection(sock=consumer)
    async with system.producer() as submit:
        for number in range(WARM_UP):
            await (await submit(payload(number)))
        await credit.readexactly(1)
        unconfirmed: deque[Awaitable[object]] = deque()
        sent = 0
        start = time.monotonic()
        while time.monotonic() - start < seconds:
            if sent >= share * SHARES:
                await credit.readexactly(1)
            for number in range(WARM_UP + sent, WARM_UP + sent + share):
                if len(unconfirmed) == share * SHARES:
                    await unconfirmed.popleft()
                unconfirmed.append(await submit(payload(number)))
            sent += share
        end = await submit(END)
        for confirmation in unconfirmed:
            await confirmation
        confirmed = time.monotonic()
        await end
    received, count = json.loads(await credit.readline())
    writer.close()
    if count != sent:
        sys.exit(f"{sent} messages were sent, and {count} arrived")
    return sent / (max(confirmed, float(received)) - start)


def consume(system: Mirror | JetStream, share: int, producer: socket.socket) -> None:
    """Checks each payload. It writes a space after the warm-up and each share, then a report."""
    taken = 0
    last = 0.0

    def take(data: bytes) -> bool:
        nonlocal taken, last
        if data == END:
            producer.sendall(json.dumps([last, taken - WARM_UP]).encode() + b"\n")
            return True
        if data != payload(taken):
            raise ValueError(f"message {taken} is not the one that was sent")
        taken += 1
        if taken >= WARM_UP and (taken - WARM_UP) % share == 0:
            last = time.monotonic()
            producer.sendall(b" ")
        return False

    asyncio.run(asyncio.wait_for(system.consume(take), TIMEOUT))


def payload(number: int) -> bytes:
    start = number * SIZE % (len(POOL) - SIZE)
    return POOL[start : start + SIZE]


if __name__ == "__main__":
    main()
