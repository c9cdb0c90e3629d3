"""Reads a request handler's events ahead of the caller that they are for.

The SDK's handler drops a reader that is 1,024 events behind, and ends its stream as if it were
whole. A caller that is slow, or is starting again, would lose the rest and not be told.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from a2a.server.events import Event
from a2a.types import StreamResponse
from a2a.utils.errors import InternalError
from a2a.utils.proto_utils import to_stream_response

# The most bytes of events that wait here for one call. One event can pass it.
MAX_BACKLOG = 16 << 20
# What an event costs in memory besides its bytes.
_OVERHEAD = 64


async def read_ahead(events: AsyncGenerator[Event, None]) -> AsyncGenerator[StreamResponse, None]:
    """Yields each event in order, and then raises whatever ended them."""
    backlog = _Backlog()
    reading = asyncio.create_task(backlog.fill(events))
    try:
        while (event := await backlog.take()) is not None:
            yield event
        await reading
    finally:
        reading.cancel()
        await asyncio.gather(reading, return_exceptions=True)


class _Backlog:
    def __init__(self) -> None:
        self._events: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._size = 0

    async def fill(self, events: AsyncGenerator[Event, None]) -> None:
        try:
            async with aclosing(events):
                async for event in events:
                    response = to_stream_response(event)
                    self._put(response.SerializeToString())
                    if response.HasField("message"):
                        # A message is a whole answer.
                        return
        finally:
            self._events.put_nowait(None)

    async def take(self) -> StreamResponse | None:
        if (event := await self._events.get()) is None:
            return None
        self._size -= len(event) + _OVERHEAD
        response: StreamResponse = StreamResponse.FromString(event)
        return response

    def _put(self, event: bytes) -> None:
        if self._size >= MAX_BACKLOG:
            problem = f"the caller fell {MAX_BACKLOG >> 20} MiB behind the task's events"
            raise InternalError(f"{problem}: get the task, or subscribe to it")
        self._size += len(event) + _OVERHEAD
        self._events.put_nowait(event)
