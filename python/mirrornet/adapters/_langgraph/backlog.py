"""The events of a served task that wait for its caller. LangGraph's writers cannot wait."""

import asyncio
import json
import threading
from collections import deque
from collections.abc import AsyncGenerator, Coroutine
from contextlib import suppress
from typing import Any

from .._events import Result

# The most bytes of events, as JSON, that wait for one call. One event can pass it.
MAX_BACKLOG = 64 << 20


class Backlog:
    """Any thread may add an event."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._lock = threading.Lock()
        self._events: deque[tuple[Any, int]] = deque()
        self._size = 0
        self._has_overflowed = False

    def add(self, event: Any) -> None:
        size = len(json.dumps(event))
        with self._lock:
            self._has_overflowed |= self._size > MAX_BACKLOG
            if self._has_overflowed:
                raise _overflow()
            self._size += size
            self._events.append((event, size))
        # A function runs on when its call is cancelled, perhaps until the loop has closed.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._changed.set)

    async def during(self, work: Coroutine[Any, Any, Any]) -> AsyncGenerator[Any, None]:
        """Runs `work`, and yields each event and then its `Result`. Closing this cancels it."""
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._changed.set())
        try:
            while self._events or not task.done():
                if self._events:
                    yield self._take()
                else:
                    await self._changed.wait()
                    self._changed.clear()
                # LangChain swallows what its callbacks raise.
                if self._has_overflowed:
                    raise _overflow()
            yield Result(task.result())
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    def _take(self) -> Any:
        with self._lock:
            event, size = self._events.popleft()
            self._size -= size
        return event


def _overflow() -> BufferError:
    return BufferError(f"the caller is more than {MAX_BACKLOG} bytes of events behind")
