"""AutoGen's cancellation tokens, joined to asyncio's cancellation."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from autogen_core import CancellationToken

T = TypeVar("T")


async def unless_cancelled(token: CancellationToken, call: Coroutine[Any, Any, T]) -> T:
    task = asyncio.create_task(call)
    token.link_future(task)
    return await task


@contextmanager
def task_token() -> Iterator[CancellationToken]:
    """A token that is cancelled with the current task."""
    token = CancellationToken()
    try:
        yield token
    except asyncio.CancelledError:
        token.cancel()
        raise
