"""The serving side of every adapter: the form of a call, and its limits."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import mirrornet

from ._caller import VERSION, AnyAgent, as_async_agent
from ._events import Result, pack

# The most calls that one agent may have running or waiting here. Each holds its payload.
MAX_CALLS = 256
# The most characters in the id of a conversation.
MAX_ID = 64


@dataclass(frozen=True)
class Call:
    sender: str
    session: str
    resumes: bool
    method: str
    body: Any


# It gives a result to await, or a generator of events, which are lists and dictionaries, that ends
# with a `Result`.
Handler = Callable[[Call], Awaitable[Any] | AsyncGenerator[Any, None]]


async def serve_calls(
    link: AnyAgent,
    inbox: str,
    allow: Iterable[str],
    adapter: str,
    handler: Handler,
    *,
    shared: bool = False,
) -> None:
    """Answers calls, several at a time, until it is cancelled or `link` closes."""
    allowed = sorted(set(allow))
    if isinstance(allow, str) or not allowed:
        raise ValueError('allow must list the agents that may call, such as allow=["alice"]')
    server = Server(as_async_agent(link), adapter, handler)
    # Each caller has room for its calls and one to reject. With one attempt, a call that was cut
    # short by a crash fails, and its tools do not run again.
    concurrency = len(allowed) * (MAX_CALLS + 1)
    await server.link.serve(
        inbox, server.handle, concurrency=concurrency, shared=shared, attempts=1, allow=allowed
    )


class Server:
    def __init__(self, link: mirrornet.Agent, adapter: str, handler: Handler) -> None:
        self.link = link
        self.adapter = adapter
        self.handler = handler
        self.running: Counter[str] = Counter()

    async def handle(self, message: mirrornet.Message) -> AsyncGenerator[Any, None] | None:
        if (call := self.parse(message)) is None:
            message.reject(f"this inbox takes only calls of the {self.adapter} adapter, version 1")
        elif self.running[call.sender] >= MAX_CALLS:
            message.reject(f"{call.sender} already has {MAX_CALLS} calls running here")
        elif isinstance(answer := self.handler(call), AsyncGenerator):
            return self.stream(message, answer)
        else:
            async with self.answering(message):
                await self.link.reply(message, _reply(await answer))
        return None

    def parse(self, message: mirrornet.Message) -> Call | None:
        try:
            fields = json.loads(message.data)
        except (ValueError, RecursionError):
            fields = None
        match fields:
            case {
                "version": 1,
                "adapter": self.adapter,
                "session": str(session),
                "resumes": bool(resumes),
                "method": str(method),
                "body": body,
            } if message.reply_to and len(session) <= MAX_ID:
                return Call(message.sender, session, resumes, method, body)
        return None

    async def stream(
        self, message: mirrornet.Message, items: AsyncGenerator[Any, None]
    ) -> AsyncGenerator[Any, None]:
        async with self.answering(message), aclosing(items):
            async for item in items:
                yield _reply(item.value) if isinstance(item, Result) else pack(item)

    @asynccontextmanager
    async def answering(self, message: mirrornet.Message) -> AsyncIterator[None]:
        self.running[message.sender] += 1
        try:
            yield
        except asyncio.CancelledError:
            if not message.cancelled:
                # A call that has no stored answer would come again, and so would its work.
                with suppress(mirrornet.MirrorError):
                    await self.link.reply_error(message, "its server stopped")
            raise
        finally:
            self.running[message.sender] -= 1


def _reply(result: Any) -> str:
    return json.dumps({"version": VERSION, "result": result})
