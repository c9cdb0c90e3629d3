"""The serving side of every adapter: the form of a call, and its limits."""

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import mirrornet

from ._caller import VERSION, AnyAgent, as_async_agent

# The most calls that one agent may have running or waiting here. Each holds its payload.
MAX_CALLS = 256
# The most characters in the id of a conversation.
MAX_ID = 64


@dataclass(frozen=True)
class Call:
    sender: str
    session: str
    resumes: bool
    timeout: float
    method: str
    body: Any


Handler = Callable[[Call], Awaitable[Any]]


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

    async def handle(self, message: mirrornet.Message) -> None:
        if (call := self.parse(message)) is None:
            message.reject(f"this inbox takes only calls of the {self.adapter} adapter, version 1")
        elif self.running[call.sender] >= MAX_CALLS:
            message.reject(f"{call.sender} already has {MAX_CALLS} calls running here")
        else:
            await self.answer(message, call)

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
                "timeout": int(timeout) | float(timeout),
                "method": str(method),
                "body": body,
            } if message.reply_to and timeout > 0 and len(session) <= MAX_ID:
                return Call(message.sender, session, resumes, timeout, method, body)
        return None

    async def answer(self, message: mirrornet.Message, call: Call) -> None:
        self.running[call.sender] += 1
        try:
            result = await asyncio.wait_for(self.handler(call), call.timeout)
            await self.link.reply(message, json.dumps({"version": VERSION, "result": result}))
        except asyncio.CancelledError:
            if not message.cancelled:
                # A call that has no stored answer would come again, and so would its work.
                with suppress(mirrornet.MirrorError):
                    await self.link.reply_error(message, "its server stopped")
            raise
        finally:
            self.running[call.sender] -= 1
