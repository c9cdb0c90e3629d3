"""Each system's Python client, behind one interface."""

import asyncio
import itertools
import json
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

import nats
from nats.aio.msg import Msg
from nats.js.errors import NoStreamResponseError

import mirrornet

# The subject, the stream and the consumer, as src/nats.rs made them.
NAME = "bench"
ACK_EVERY = 256
REPLY_TO = "Reply-To"
# Seconds that a call may take, which is MIRROR's default.
TIMEOUT = 30
# Seconds between the tries of a JetStream client that is waiting for a new leader.
RETRY = 0.05

# Gives a request's reply, or None for a plain message.
Answer = Callable[[bytes], bytes | None]
# Gives the chunks of a request's reply.
Generate = Callable[[bytes], list[bytes]]
# Does one task of a pool.
Work = Callable[[bytes], Awaitable[None]]


class Mirror:
    def __init__(self, topology: str, name: str) -> None:
        self.connecting = mirrornet.connect(topology, name=name)
        self.serving: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        self.agent = await self.connecting

    async def close(self) -> None:
        await self.agent.close()
        if self.serving:
            await self.serving

    async def call(self, payload: bytes) -> object:
        reply = await self.agent.request("bob", payload)
        return reply.payload

    async def send(self, payload: bytes) -> None:
        await self.agent.send("bob", payload)

    async def stream(self, payload: bytes) -> list[bytes]:
        return [chunk.payload async for chunk in self.agent.stream("bob", payload)]

    async def serve(self, answer: Answer) -> None:
        async def handle(message: mirrornet.Message) -> bytes | None:
            return answer(message.payload)

        self.serving = asyncio.create_task(self.agent.serve(None, handle))

    async def serve_streams(self, generate: Generate) -> None:
        async def handle(message: mirrornet.Message) -> AsyncIterator[bytes]:
            for chunk in generate(message.payload):
                yield chunk

        self.serving = asyncio.create_task(self.agent.serve(None, handle))

    async def work(self, work: Work) -> None:
        async def handle(message: mirrornet.Message) -> None:
            await work(message.payload)

        serving = self.agent.serve(None, handle, concurrency=1, shared=True)
        self.serving = asyncio.create_task(serving)


class Core:
    """It reads through callbacks, since nats-py's iterators start a task for each message."""

    def __init__(self, address: str, certificate: str) -> None:
        self.address = address
        self.tls = ssl.create_default_context(cafile=certificate)

    async def connect(self) -> None:
        self.client = await nats.connect(
            f"tls://{self.address}", tls=self.tls, error_cb=self.fail, skip_subject_validation=True
        )

    async def fail(self, error: Exception) -> None:
        """Among these errors is a message that was dropped because its reader was slow."""
        sys.exit(f"the NATS client failed: {error!r}")

    async def close(self) -> None:
        await self.client.flush()
        await self.client.close()

    async def call(self, payload: bytes) -> object:
        reply = await self.client.request(NAME, payload, timeout=TIMEOUT)
        return reply.data

    async def send(self, payload: bytes) -> None:
        raise NotImplementedError("core NATS stores nothing")

    async def work(self, work: Work) -> None:
        raise NotImplementedError("core NATS stores nothing")

    async def stream(self, payload: bytes) -> list[bytes]:
        chunks: list[bytes] = []
        ended = asyncio.Event()

        async def take(message: Msg) -> None:
            if message.data:
                chunks.append(message.data)
            else:
                ended.set()

        inbox = self.client.new_inbox()
        subscription = await self.client.subscribe(inbox, cb=take)
        await self.client.publish(NAME, payload, reply=inbox)
        await ended.wait()
        await subscription.unsubscribe()
        return chunks

    async def serve(self, answer: Answer) -> None:
        async def handle(message: Msg) -> None:
            await self.client.publish(message.reply, answer(message.data) or b"")

        await self.client.subscribe(NAME, cb=handle)
        await self.client.flush()

    async def serve_streams(self, generate: Generate) -> None:
        async def handle(message: Msg) -> None:
            for chunk in generate(message.data):
                await self.client.publish(message.reply, chunk)
            await self.client.publish(message.reply, b"")
            # The client writes when its loop turns, and the caller should not idle until then.
            await asyncio.sleep(0)

        await self.client.subscribe(NAME, cb=handle)
        await self.client.flush()


class JetStream(Core):
    """A request goes through the stream, and names the subject of its plain reply in a header."""

    async def connect(self) -> None:
        await super().connect()
        self.context = self.client.jetstream()
        self.inbox = self.client.new_inbox()
        self.numbers = itertools.count()
        self.replies: dict[str, asyncio.Future[bytes]] = {}
        await self.client.subscribe(f"{self.inbox}.*", cb=self.take_reply)

    async def take_reply(self, message: Msg) -> None:
        reply = self.replies.get(message.subject)
        if reply and not reply.done():
            reply.set_result(message.data)

    async def call(self, payload: bytes, timeout: float = TIMEOUT) -> object:
        subject = f"{self.inbox}.{next(self.numbers)}"
        reply = self.replies[subject] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(timeout):
                await (await self.context.publish_async(NAME, payload, headers={REPLY_TO: subject}))
                return await reply
        finally:
            del self.replies[subject]

    async def send(self, payload: bytes) -> None:
        await self.context.publish(NAME, payload, timeout=TIMEOUT)

    async def serve(self, answer: Answer) -> None:
        async def handle(message: Msg) -> None:
            # The server's notes about a pull have no payload.
            if not message.data:
                return
            reply = answer(message.data)
            if reply and message.headers:
                await self.client.publish(message.headers[REPLY_TO], reply)
            # One acknowledgement covers all before it, as one of our receipts covers a range. The
            # subject ends in the consumer's sequence, a time and the count of waiting messages.
            _, sequence, _, waiting = message.reply.rsplit(".", 3)
            if waiting == "0" or int(sequence) % ACK_EVERY == 0:
                await message.ack()

        self.deliveries = await self.client.subscribe(self.client.new_inbox(), cb=handle)
        await self.pull()
        await self.client.flush()

    async def work(self, work: Work) -> None:
        async def handle(message: Msg) -> None:
            if message.data:
                await work(message.data)
                # This acknowledges the task and pulls the next, which costs less than `fetch`.
                await self.client.publish(message.reply, b"+NXT", reply=self.deliveries.subject)

        self.deliveries = await self.client.subscribe(self.client.new_inbox(), cb=handle)
        await self.pull(1)

    async def pull(self, batch: int = 1 << 30) -> None:
        """By default one endless pull, since `fetch` idles the server between batches."""
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{NAME}.{NAME}"
        request = json.dumps({"batch": batch}).encode()
        await self.client.publish(subject, request, reply=self.deliveries.subject)


class RetryingJetStream(JetStream):
    """Repeats its calls and its pull, so that both go on as soon as there is a new leader."""

    async def fail(self, error: Exception) -> None:
        print(f"the NATS client goes on after {error!r}", file=sys.stderr)

    async def call(self, payload: bytes, timeout: float = RETRY) -> object:
        while True:
            try:
                return await super().call(payload, timeout)
            except NoStreamResponseError:
                await asyncio.sleep(RETRY / 10)
            except TimeoutError:
                pass

    async def serve(self, answer: Answer) -> None:
        answered = asyncio.Event()

        def answer_and_note(request: bytes) -> bytes | None:
            answered.set()
            return answer(request)

        async def pull_when_idle() -> None:
            with suppress(nats.errors.ConnectionClosedError):
                while True:
                    answered.clear()
                    await asyncio.sleep(RETRY)
                    if not answered.is_set():
                        await self.pull()

        await super().serve(answer_and_note)
        self.pulling = asyncio.create_task(pull_when_idle())


Client = Mirror | Core
CLIENTS: dict[str, Callable[[str, str], Client]] = {
    "mirror": Mirror,
    "core": Core,
    "jetstream": JetStream,
    "retrying-jetstream": RetryingJetStream,
}
