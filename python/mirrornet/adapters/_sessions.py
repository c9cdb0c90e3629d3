"""Which of a server's agents holds which conversation."""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

from ._server import Call

# The most conversations kept for one calling agent. Each holds an agent and its history.
MAX_SESSIONS = 1024

T = TypeVar("T")
# An agent, and the lock that gives it one call at a time.
Session = tuple[T, asyncio.Lock]


class Sessions(Generic[T]):
    """One agent for every conversation, or one for each if given a function that makes them."""

    def __init__(self, source: Any, kind: type[Any]) -> None:
        self.new_session: Callable[[], Session[T]]
        if isinstance(source, kind):
            shared = source, asyncio.Lock()
            self.new_session = lambda: shared
        elif callable(source):
            self.new_session = lambda: (source(), asyncio.Lock())
        else:
            raise TypeError(f"expected a {kind.__name__} or a function that makes one: {source!r}")
        self.by_sender: dict[str, OrderedDict[str, Session[T]]] = defaultdict(OrderedDict)

    @asynccontextmanager
    async def agent_for(self, call: Call) -> AsyncIterator[T]:
        """The call's agent, which no other call has meanwhile."""
        sessions = self.by_sender[call.sender]
        if call.session not in sessions:
            if call.resumes:
                raise LookupError(
                    f"this conversation is forgotten, after a restart or {MAX_SESSIONS} newer "
                    "ones: reset the agent or load its state"
                )
            sessions[call.session] = self.new_session()
        sessions.move_to_end(call.session)
        if len(sessions) > MAX_SESSIONS:
            sessions.popitem(last=False)
        agent, lock = sessions[call.session]
        async with lock:
            yield agent
