"""The calling side of every adapter. docs/internals/protocol.md specifies the messages.

They travel as text, since canonical JSON would reorder keys and turn 1.0 into 1.
"""

import base64
import json
import secrets
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import mirrornet
import mirrornet.blocking

from ._events import Result, unpack

VERSION = 1
# Seconds to wait for an answer or an event, unless the caller says otherwise. Models are slow.
TIMEOUT = 300.0

AnyAgent: TypeAlias = mirrornet.Agent | mirrornet.blocking.Agent


def as_async_agent(link: AnyAgent) -> mirrornet.Agent:
    return link if isinstance(link, mirrornet.Agent) else mirrornet.Agent(link._native)


class Caller:
    """One conversation with the adapter that serves an address, with or without an event loop."""

    def __init__(self, link: AnyAgent, to: str, adapter: str, timeout: float | None) -> None:
        self.link = as_async_agent(link)
        self.blocking_link = mirrornet.blocking.Agent(link._native)
        self.to = to
        self.adapter = adapter
        self.timeout = timeout
        self.session = secrets.token_hex(8)
        # Whether the server must already know the conversation.
        self.resumes = False

    @property
    def name(self) -> str:
        """The inbox's name, as an identifier."""
        return self.to.rpartition("/")[2].replace("-", "_").replace(".", "_")

    async def call(self, method: str, body: Any) -> Any:
        request = self._request(method, body)
        return self._result(await self.link.request(self.to, request, timeout=self.timeout))

    def call_blocking(self, method: str, body: Any) -> Any:
        request = self._request(method, body)
        return self._result(self.blocking_link.request(self.to, request, timeout=self.timeout))

    async def stream(self, method: str, body: Any) -> AsyncGenerator[Any, None]:
        """Each event as it comes, and once the call has ended well, its `Result`."""
        request = self._request(method, body)
        last = None
        async with self.link.stream(self.to, request, timeout=self.timeout) as chunks:
            with _broken_as_failed():
                async for last in chunks:
                    if last.format == "json":
                        yield self._event(last)
        yield Result(self._result(last))

    def stream_blocking(self, method: str, body: Any) -> Generator[Any, None, None]:
        request = self._request(method, body)
        last = None
        chunks = self.blocking_link.stream(self.to, request, timeout=self.timeout)
        with chunks, _broken_as_failed():
            for last in chunks:
                if last.format == "json":
                    yield self._event(last)
        yield Result(self._result(last))

    def begin(self) -> None:
        """Lets the next call follow the server's forgetting the conversation, which it replaces."""
        self.resumes = False

    def _request(self, method: str, body: Any) -> str:
        head = {"version": VERSION, "adapter": self.adapter}
        conversation = {"session": self.session, "resumes": self.resumes}
        return json.dumps({**head, **conversation, "method": method, "body": body})

    def _event(self, chunk: mirrornet.Message) -> Any:
        with decoding(self.to):
            return unpack(chunk.payload)

    def _result(self, reply: mirrornet.Message | None) -> Any:
        self.resumes = True
        with decoding(self.to):
            if reply is None or reply.format == "json":
                raise ValueError("it has no result")
            return json.loads(reply.data)["result"]


@contextmanager
def _broken_as_failed() -> Iterator[None]:
    """A server that stops gives one error, whether or not its work had sent an event."""
    try:
        yield
    except mirrornet.ReplyBroken as error:
        failed = mirrornet.RequestFailed(str(error))
        failed.reason = "its server stopped"
        raise failed from error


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
