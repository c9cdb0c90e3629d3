"""The serving side of every adapter: the form of a call, its time limit and its cancellation."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import mirrornet

from ._caller import VERSION, AnyAgent, as_async_agent

# The most calls that one agent may have running or waiting here. Each holds its payload.
MAX_CALLS = 256
# The most characters in the id of a call or of a conversation.
MAX_ID = 64


@dataclass(frozen=True)
class Call:
    sender: str
    id: str
    session: str
    resumes: bool
    timeout: float
    method: str
    body: Any


Handler = Callable[[Call], Awaitable[Any]]


async def serve_calls(
    link: AnyAgent, inbox: str, allow: Iterable[str], adapter: str, handler: Handler
) -> None:
    """Answers calls, several at a time, until it is cancelled or `link` closes."""
    allowed = sorted(set(allow))
    if isinstance(allow, str) or not allowed:
        raise ValueError('allow must list the agents that may call, such as allow=["alice"]')
    server = Server(as_async_agent(link), adapter, handler)
    # Each caller has room for its calls and a cancellation. With one attempt, a call that was cut
    # short by a crash fails, and its tools do not run again.
    concurrency = len(allowed) * (MAX_CALLS + 1)
    await server.link.serve(
        inbox, server.handle, concurrency=concurrency, attempts=1, allow=allowed
    )


class Server:
    def __init__(self, link: mirrornet.Agent, adapter: str, handler: Handler) -> None:
        self.link = link
        self.adapter = adapter
        self.handler = handler
        self.running: defaultdict[str, dict[str, asyncio.Future[Any]]] = defaultdict(dict)

    async def handle(self, message: mirrornet.Message) -> None:
        running = self.running[message.sender]
        match self.parse(message):
            case None:
                message.reject(
                    f"this inbox takes only calls of the {self.adapter} adapter, version 1"
                )
            case str(cancelled):
                if cancelled in running:
                    running[cancelled].cancel()
            case Call() if len(running) >= MAX_CALLS:
                message.reject(f"{message.sender} already has {MAX_CALLS} calls running here")
            case Call(id=id) if id in running:
                message.reject("a call with this id is already running")
            case Call() as call:
                await self.answer(message, call)

    def parse(self, message: mirrornet.Message) -> Call | str | None:
        """A call, the id of one to cancel, or neither."""
        try:
            fields = json.loads(message.data)
        except (ValueError, RecursionError):
            fields = None
        match fields:
            case {"version": 1, "adapter": self.adapter, "call": str(id), "method": "cancel"}:
                return id
            case {
                "version": 1,
                "adapter": self.adapter,
                "call": str(id),
                "session": str(session),
                "resumes": bool(resumes),
                "timeout": int(timeout) | float(timeout),
                "method": str(method),
                "body": body,
            } if message.reply_to and timeout > 0 and max(len(id), len(session)) <= MAX_ID:
                return Call(message.sender, id, session, resumes, timeout, method, body)
        return None

    async def answer(self, message: mirrornet.Message, call: Call) -> None:
        work = asyncio.ensure_future(self.handler(call))
        self.running[call.sender][call.id] = work
        try:
            # The caller has given up by then, and may have died without cancelling.
            result = await asyncio.wait_for(work, call.timeout)
            await self.link.reply(message, json.dumps({"version": VERSION, "result": result}))
        except asyncio.CancelledError:
            # A call that has no stored answer would come again, and so would its work.
            with suppress(mirrornet.MirrorError):
                await self.link.reply_error(
                    message, "the call was cancelled, or its server stopped"
                )
            raise
        finally:
            del self.running[call.sender][call.id]
