"""Who may call an adapter's server, and how many calls each of them may have running."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

import mirrornet

from ._caller import AnyAgent, as_async_agent

# The most calls that one agent may have running or waiting here. Each holds its payload.
MAX_CALLS = 256


class Admission:
    def __init__(self, link: AnyAgent, allow: Iterable[str]) -> None:
        self._allowed = sorted(set(allow))
        if isinstance(allow, str) or not self._allowed:
            raise ValueError('allow must list the agents that may call, such as allow=["alice"]')
        self.agent = as_async_agent(link)
        self._running: Counter[str] = Counter()

    async def serve(
        self, inbox: str, handle: Callable[[mirrornet.Message], Awaitable[Any]], shared: bool
    ) -> None:
        """Gives `handle` each message whose sender has room for another call."""

        async def admit(message: mirrornet.Message) -> Any:
            if self._running[message.sender] < MAX_CALLS:
                return await handle(message)
            message.reject(f"{message.sender} already has {MAX_CALLS} calls running here")
            return None

        # Each caller has room for its calls and one to reject. With one attempt, a call that was
        # cut short by a crash fails, and its tools do not run again.
        concurrency = len(self._allowed) * (MAX_CALLS + 1)
        await self.agent.serve(
            inbox, admit, concurrency=concurrency, shared=shared, attempts=1, allow=self._allowed
        )

    @asynccontextmanager
    async def answering(self, message: mirrornet.Message) -> AsyncIterator[None]:
        """Counts a call as running, and tells its caller if the server stops meanwhile."""
        self._running[message.sender] += 1
        try:
            yield
        except asyncio.CancelledError:
            if not message.cancelled:
                # A call that has no stored answer would come again, and so would its work.
                with suppress(mirrornet.MirrorError):
                    await self.agent.reply_error(message, "its server stopped")
            raise
        finally:
            self._running[message.sender] -= 1
