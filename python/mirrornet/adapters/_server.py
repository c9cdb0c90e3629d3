"""The serving side of every adapter: the form of a call and of its answer."""

import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import mirrornet

from ._admission import Admission
from ._caller import VERSION, AnyAgent
from ._events import Result, pack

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
    admission = Admission(link, allow)
    await admission.serve(inbox, Server(admission, adapter, handler).handle, shared)


class Server:
    def __init__(self, admission: Admission, adapter: str, handler: Handler) -> None:
        self.admission = admission
        self.adapter = adapter
        self.handler = handler

    async def handle(self, message: mirrornet.Message) -> AsyncGenerator[Any, None] | None:
        if (call := self.parse(message)) is None:
            message.reject(f"this inbox takes only calls of the {self.adapter} adapter, version 1")
        elif isinstance(answer := self.handler(call), AsyncGenerator):
            return self.stream(message, answer)
        else:
            async with self.admission.answering(message):
                await self.admission.agent.reply(message, _reply(await answer))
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
        async with self.admission.answering(message), aclosing(items):
            async for item in items:
                yield _reply(item.value) if isinstance(item, Result) else pack(item)


def _reply(result: Any) -> str:
    return json.dumps({"version": VERSION, "result": result})
