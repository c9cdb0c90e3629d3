"""The calling side of every adapter. docs/internals/protocol.md specifies the messages.

They travel as text, since canonical JSON would reorder keys and turn 1.0 into 1.
"""

import asyncio
import base64
import json
import secrets
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

import mirrornet
import mirrornet.blocking

VERSION = 1
# Seconds that a call may take, unless the caller says otherwise. Models are slow.
TIMEOUT = 300.0
# What stands for no limit, since a call's JSON holds a finite number.
CENTURY = 100 * 365 * 86_400.0

T = TypeVar("T")
AnyAgent: TypeAlias = mirrornet.Agent | mirrornet.blocking.Agent


def as_async_agent(link: AnyAgent) -> mirrornet.Agent:
    return link if isinstance(link, mirrornet.Agent) else mirrornet.Agent(link._native)


class Caller:
    """One conversation with the adapter that serves an address."""

    def __init__(self, link: AnyAgent, to: str, adapter: str, timeout: float | None) -> None:
        self.link = as_async_agent(link)
        self.to = to
        self.adapter = adapter
        self.timeout = CENTURY if timeout is None else min(timeout, CENTURY)
        self.session = secrets.token_hex(8)
        # Whether the server must already know the conversation.
        self.resumes = False

    @property
    def name(self) -> str:
        """The inbox's name, as an identifier."""
        return self.to.rpartition("/")[2].replace("-", "_").replace(".", "_")

    async def call(self, method: str, body: Any) -> Any:
        """Cancelling this cancels the work on the other side too."""
        head = {"version": VERSION, "adapter": self.adapter}
        conversation = {"session": self.session, "resumes": self.resumes}
        call = {**head, **conversation, "timeout": self.timeout, "method": method, "body": body}
        reply = await self.link.request(self.to, json.dumps(call), timeout=self.timeout)
        self.resumes = True
        with decoding(self.to):
            return json.loads(reply.data)["result"]

    async def begin(self, method: str, body: Any) -> Any:
        """A call that replaces the conversation, and so may follow the server's forgetting it."""
        self.resumes = False
        return await self.call(method, body)


@contextmanager
def decoding(to: str) -> Iterator[None]:
    """Blames the other side for a result that the framework's classes do not accept."""
    try:
        yield
    except Exception as error:
        raise mirrornet.BadPayload(f"the answer from {to} is unusable: {str(error)!r}") from error


def from_base64(text: str) -> bytes:
    """Skips no character, since base64 that is broken up would get past the guard's checks."""
    return base64.b64decode(text, validate=True)


def blocking(call: Coroutine[Any, Any, T]) -> T:
    """Runs a call on another thread, since this one may have an event loop. Ctrl-C cancels it."""
    interrupted: Future[None] = Future()

    async def run() -> T:
        task = asyncio.create_task(call)
        asyncio.wrap_future(interrupted).add_done_callback(lambda _: task.cancel())
        return await task

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(asyncio.run, run()).result()
        except (KeyboardInterrupt, SystemExit):
            interrupted.set_result(None)
            raise
