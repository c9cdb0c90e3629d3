"""Runs a handler for each message. The library decides when, and what follows from the outcome."""

import asyncio
import contextvars
import inspect
import logging
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

from . import _native, _process
from ._errors import Closed
from ._message import Message, readable
from ._records import Names
from ._waiting import run, run_blocking

Handler: TypeAlias = Callable[[Message], Any]

_logger = logging.getLogger("mirrornet")


def check_serving(
    handler: Handler, concurrency: int | None, allow: Names | None, *, can_await: bool
) -> list[str] | None:
    """Refuses the arguments of `serve` that would do harm, and returns who is allowed."""
    if not callable(handler):
        raise TypeError(f"the handler must be a function, not {type(handler).__name__}")
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise TypeError("the handler must return its reply, and this one yields")
    if not can_await and inspect.iscoroutinefunction(handler):
        raise TypeError("an async handler needs mirrornet.connect, not mirrornet.blocking.connect")
    if concurrency is not None and concurrency < 1:
        raise ValueError(f"concurrency must be 1 or more, not {concurrency}")
    if allow is None:
        return None
    if not (allowed := [allow] if isinstance(allow, str) else list(allow)):
        raise ValueError("allow is empty, so every message would be rejected")
    return allowed


async def serve_in_tasks(server: _native.Server, handler: Handler) -> None:
    _process.close_on_sigterm()
    tasks: set[asyncio.Task[None]] = set()
    stopping = False

    async def handle(attempt: _native.Attempt) -> None:
        with _reporting_outcome(attempt):
            try:
                await _call_in_task(attempt, handler)
            except asyncio.CancelledError:
                # It may be only something that the handler awaited, which would happen again. If
                # every task was cancelled at once, the server has heard of that after one turn.
                await asyncio.sleep(0)
                if not stopping:
                    raise

    try:
        with suppress(Closed):
            while True:
                task = asyncio.create_task(handle(await run(server.next())))
                tasks.add(task)
                task.add_done_callback(tasks.discard)
    finally:
        stopping = True
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def serve_in_threads(server: _native.Server, handler: Handler, close: Callable[[], None]) -> None:
    _process.close_on_sigterm()
    exits: list[BaseException] = []

    def handle(attempt: _native.Attempt) -> None:
        with _reporting_outcome(attempt):
            try:
                if (message := readable(attempt.message())) is not None:
                    _finish(attempt, handler(message))
            except (SystemExit, KeyboardInterrupt) as error:
                # It would end only this thread, so `serve` raises it instead.
                exits.append(error)
                close()

    with suppress(Closed):
        while True:
            attempt = run_blocking(server.next())
            threading.Thread(target=handle, args=[attempt], name="handler", daemon=True).start()
    if exits:
        raise exits[0]


async def _call_in_task(attempt: _native.Attempt, handler: Handler) -> None:
    if (message := readable(attempt.message())) is None:
        return
    if inspect.iscoroutinefunction(handler):
        result = handler(message)
    else:
        result = await asyncio.wrap_future(_on_a_thread(handler, message))
    _finish(attempt, await result if inspect.isawaitable(result) else result)


def _on_a_thread(handler: Handler, message: Message) -> Future[Any]:
    """It has one of its own, since a shared pool would run fewer handlers than were started."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def call() -> None:
        try:
            outcome.set_result(handler(message))
        except StopIteration:
            # An asyncio future cannot hold it.
            outcome.set_exception(RuntimeError("the handler raised StopIteration"))
        except BaseException as error:
            outcome.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[call], name="handler", daemon=True).start()
    return outcome


def _finish(attempt: _native.Attempt, result: Any) -> None:
    if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError(f"the handler returned a {type(result).__name__}, which has not run")
    attempt.finish(result)


@contextmanager
def _reporting_outcome(attempt: _native.Attempt) -> Iterator[None]:
    try:
        yield
    except (SystemExit, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        _logger.error("a handler raised:\n%s", _printable(traceback.format_exc()))
        attempt.fail(error)
    finally:
        attempt.stop()


def _printable(text: str) -> str:
    """An exception may quote a sender, whose text must not drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text.rstrip())
