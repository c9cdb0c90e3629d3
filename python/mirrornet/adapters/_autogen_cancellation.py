"""AutoGen's cancellation tokens, joined to asyncio's cancellation."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, TypeVar

from autogen_core import CancellationToken

T = TypeVar("T")


async def unless_cancelled(token: CancellationToken, call: Coroutine[Any, Any, T]) -> T:
    task = asyncio.create_task(call)
    token.link_future(task)
    return await task


async def until_cancelled(
    token: CancellationToken, items: AsyncGenerator[T, None]
) -> AsyncGenerator[T, None]:
    """A token never forgets a callback, so all the items share one."""
    step: asyncio.Future[T] | None = None
    token.add_callback(lambda: step is not None and step.cancel())
    async with aclosing(items):
        while not token.is_cancelled():
            step = asyncio.ensure_future(anext(items))
            try:
                yield await step
            except StopAsyncIteration:
                return
    raise asyncio.CancelledError


@contextmanager
def task_token() -> Iterator[CancellationToken]:
    """A token that is cancelled with the current task, or as its generator is closed."""
    token = CancellationToken()
    try:
        yield token
    except (asyncio.CancelledError, GeneratorExit):
        token.cancel()
        raise
