"""Which of a server's agents holds which conversation."""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

from ._serving import Call

# The most conversations kept for one calling agent. Each holds an agent and its history.
MAX_SESSIONS = 1024

T = TypeVar("T")


class Sessions(Generic[T]):
    """One agent for every conversation, or one for each if given a function that makes them."""

    def __init__(self, source: Any, kind: type[Any]) -> None:
        self.open: Callable[[], tuple[T, asyncio.Lock]]
        if isinstance(source, kind):
            shared = source, asyncio.Lock()
            self.open = lambda: shared
        elif callable(source):
            self.open = lambda: (source(), asyncio.Lock())
        else:
            raise TypeError(f"expected a {kind.__name__} or a function that makes one: {source!r}")
        self.held: dict[str, OrderedDict[str, tuple[T, asyncio.Lock]]] = defaultdict(OrderedDict)

    @asynccontextmanager
    async def turn(self, call: Call) -> AsyncIterator[T]:
        """The call's agent, which no other call has meanwhile."""
        held = self.held[call.sender]
        if call.session not in held:
            if call.resumes:
                raise LookupError(
                    f"this conversation is forgotten, after a restart or {MAX_SESSIONS} newer "
                    "ones: reset the agent or load its state"
                )
            held[call.session] = self.open()
        held.move_to_end(call.session)
        if len(held) > MAX_SESSIONS:
            held.popitem(last=False)
        agent, lock = held[call.session]
        async with lock:
            yield agent
