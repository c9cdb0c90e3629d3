"""The serving side of every adapter: who may call, how much, and for how long."""

import asyncio
import json
import logging
import traceback
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

import mirrornet

from ._calls import VERSION, Link, asynchronous

# The most calls that one agent may have running or waiting here. Each holds its payload.
MAX_CALLS = 256
# The most characters in the id of a call or of a conversation.
MAX_ID = 64
# The most characters of an exception that its caller is told.
MAX_ERROR = 2000

log = logging.getLogger("mirrornet.adapters")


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
    link: Link, inbox: str, allow: Iterable[str], adapter: str, handler: Handler
) -> None:
    """Answers calls, several at a time, until it is cancelled or `link` closes."""
    allowed = frozenset(allow)
    if isinstance(allow, str) or not allowed:
        raise ValueError('allow must list the agents that may call, such as allow=["alice"]')
    server = Server(asynchronous(link), allowed, adapter, handler)
    async with server.link.inbox(inbox, auto_ack=False) as messages:
        try:
            async for message in messages:
                server.take(message)
        finally:
            await server.stop()


class Server:
    def __init__(
        self, link: mirrornet.Agent, allowed: frozenset[str], adapter: str, handler: Handler
    ) -> None:
        self.link = link
        self.allowed = allowed
        self.adapter = adapter
        self.handler = handler
        self.running: defaultdict[str, dict[str, asyncio.Task[None]]] = defaultdict(dict)

    def take(self, message: mirrornet.Message) -> None:
        """Acknowledges before the work, so that a restart does not run a call's tools again."""
        try:
            self.admit(message)
        except ValueError as refusal:
            log.warning("refused a call from %s: %s", message.sender, refusal)
            message.reject(str(refusal))
        else:
            message.ack()

    def admit(self, message: mirrornet.Message) -> None:
        if message.sender not in self.allowed:
            raise ValueError(f"{message.sender} is not in this inbox's allow list")
        running = self.running[message.sender]
        match self.parse(message):
            case str(cancelled):
                if cancelled in running:
                    running[cancelled].cancel()
            case Call() if len(running) >= MAX_CALLS:
                raise ValueError(f"{message.sender} already has {MAX_CALLS} calls running here")
            case Call() as call:
                if call.id in running:
                    raise ValueError("a call with this id is already running")
                running[call.id] = asyncio.create_task(self.answer(message, call))
                running[call.id].add_done_callback(lambda _: running.pop(call.id))

    def parse(self, message: mirrornet.Message) -> Call | str:
        """A call, or the id of one to cancel."""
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
        raise ValueError(f"this inbox takes only calls of the {self.adapter} adapter, version 1")

    async def answer(self, message: mirrornet.Message, call: Call) -> None:
        try:
            # The caller has given up by then, and may have died without cancelling.
            result = await asyncio.wait_for(self.handler(call), call.timeout)
            await self.link.reply(message, json.dumps({"version": VERSION, "result": result}))
        except Exception as error:
            log.error("a call from %s failed:\n%s", call.sender, printable(traceback.format_exc()))
            await self.fail(message, f"{type(error).__name__}: {error}")
        except asyncio.CancelledError:
            await self.fail(message, "the call was cancelled, or its server stopped")
            raise

    async def fail(self, message: mirrornet.Message, reason: str) -> None:
        try:
            await self.link.reply_error(
                message, reason[:MAX_ERROR].encode(errors="replace").decode()
            )
        except mirrornet.MirrorError as error:
            log.warning("could not answer %s: %s", message.sender, error)

    async def stop(self) -> None:
        tasks = [task for running in self.running.values() for task in running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def printable(text: str) -> str:
    """An exception may quote its caller, whose text must not drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text.rstrip())
