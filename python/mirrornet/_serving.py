"""Runs a handler for each message. The library decides when, and what follows from the outcome."""

import asyncio
import contextvars
import inspect
import logging
import threading
import traceback
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from types import AsyncGeneratorType, GeneratorType
from typing import Any, Protocol, TypeAlias

from . import _native, _process
from ._errors import Closed
from ._headers import is_tracing
from ._message import Message, readable
from ._records import Names
from ._waiting import YIELD_EVERY, Watch, run, run_blocking

Handler: TypeAlias = Callable[[Message], Any]
_CallHandler: TypeAlias = Callable[[_native.Attempt, Message], Awaitable[None]]

# The result of a handler that has yielded all it had. An empty one is no chunk.
_NO_MORE = b""
_GENERATORS = (GeneratorType, AsyncGeneratorType)

_logger = logging.getLogger("mirrornet")


class _Awaited(Protocol):
    def skip_drain(self) -> None: ...


# The attempt that the running code is making, as a handler or as the body of a loop.
own_attempt: contextvars.ContextVar[_Awaited] = contextvars.ContextVar("own_attempt")


def skip_own_drain() -> None:
    """Keeps a handler that closes its own inbox or agent from waiting for itself to finish."""
    with suppress(LookupError, ReferenceError):
        own_attempt.get().skip_drain()


def check_serving(
    handler: Handler, concurrency: int | None, allow: Names | None, *, can_await: bool
) -> list[str] | None:
    """Refuses the arguments of `serve` that would do harm, and returns who is allowed."""
    if not callable(handler):
        raise TypeError(f"the handler must be a function, not {type(handler).__name__}")
    if not can_await and _is_async(handler):
        raise TypeError("an async handler needs mirrornet.connect, not mirrornet.blocking.connect")
    if concurrency is not None and concurrency < 1:
        raise ValueError(f"concurrency must be 1 or more, not {concurrency}")
    if allow is None:
        return None
    if not (allowed := [allow] if isinstance(allow, str) else list(allow)):
        raise ValueError("allow is empty, so every message would be rejected")
    return allowed


async def serve_in_tasks(
    inbox: _native.Inbox, handler: Handler, concurrency: int | None, allow: list[str] | None
) -> None:
    _process.close_on_sigterm()
    server = inbox.serve(concurrency, allow)
    tasks = _HandlerTasks(handler)
    try:
        with suppress(Closed):
            while True:
                await tasks.start(await run(server.next()))
    finally:
        await tasks.stop_after(inbox.drain())
    await _process.stay_if_terminating()


def serve_in_threads(
    inbox: _native.Inbox, handler: Handler, concurrency: int | None, allow: list[str] | None
) -> None:
    _process.close_on_sigterm()
    server = inbox.serve(concurrency, allow)
    exits: list[BaseException] = []

    def handle(attempt: _native.Attempt) -> None:
        own_attempt.set(attempt)
        try:
            if (message := readable(attempt.message())) is not None:
                with _span(message):
                    _finish(attempt, _call_plain(attempt, handler, message))
        except (SystemExit, KeyboardInterrupt) as error:
            # It would end only this thread, so `serve` raises it instead.
            exits.append(error)
            attempt.skip_drain()
            run_blocking(inbox.close())
        except BaseException as error:
            _fail(attempt, error)
        finally:
            attempt.stop()

    try:
        while True:
            for attempt in run_blocking(server.next()):
                threading.Thread(target=handle, args=[attempt], name="handler", daemon=True).start()
    except Closed:
        pass
    finally:
        with suppress(Closed):
            run_blocking(inbox.drain())
    _process.block_if_terminating()
    if exits:
        raise exits[0]


class _HandlerTasks:
    """The tasks that run one server's handler, one for each attempt."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._is_async = _is_async(handler)
        self._loop = asyncio.get_running_loop()
        self._running: dict[asyncio.Task[None], Watch] = {}
        # Those that a caller does not interrupt: they wait for a thread, or close a generator.
        self._shielded: set[_native.Attempt] = set()
        self._is_stopping = False

    async def start(self, attempts: list[_native.Attempt]) -> None:
        call = self._call_in_span if is_tracing() else self._call
        tasks = [self._loop.create_task(self._handle(attempt, call)) for attempt in attempts]
        try:
            # They run first, and those that end without waiting need no watching.
            await asyncio.sleep(0)
        finally:
            for attempt, task in zip(attempts, tasks, strict=True):
                if not task.done():
                    self._watch(attempt, task)

    async def stop_after(self, drain: _native.Call[None]) -> None:
        self._is_stopping = True
        try:
            with suppress(Closed):
                await run(drain)
        finally:
            for task, watch in self._running.items():
                watch.close()
                task.cancel()
            await asyncio.gather(*self._running, return_exceptions=True)

    def _watch(self, attempt: _native.Attempt, task: asyncio.Task[None]) -> None:
        def cancel() -> None:
            if attempt not in self._shielded:
                task.cancel()

        self._running[task] = Watch(attempt.message().cancelled(), cancel)
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._running.pop(task).close()

    async def _handle(self, attempt: _native.Attempt, call: _CallHandler) -> None:
        own_attempt.set(attempt)
        try:
            if (message := readable(attempt.message())) is not None:
                await call(attempt, message)
        except asyncio.CancelledError as error:
            if not attempt.message().is_cancelled():
                # It may be only something that the handler awaited, which would happen again. If
                # every task was cancelled at once, the server has heard of that after one turn.
                await asyncio.sleep(0)
                if not self._is_stopping:
                    _fail(attempt, error)
        except (SystemExit, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            _fail(attempt, error)
        finally:
            attempt.stop()

    async def _call_in_span(self, attempt: _native.Attempt, message: Message) -> None:
        with _span(message):
            await self._call(attempt, message)

    async def _call(self, attempt: _native.Attempt, message: Message) -> None:
        if self._is_async:
            result = self._handler(message)
        else:
            result = await self._call_on_a_thread(attempt, message)
        if hasattr(result, "__await__"):
            result = await result
        if isinstance(result, AsyncGeneratorType):
            await self._stream(attempt, result)
            result = _NO_MORE
        _finish(attempt, result)

    async def _call_on_a_thread(self, attempt: _native.Attempt, message: Message) -> Any:
        """A thread cannot be interrupted, so its attempt counts as running until it returns."""
        self._shielded.add(attempt)
        try:
            outcome = _on_a_thread(lambda: _call_plain(attempt, self._handler, message))
            result = await asyncio.wrap_future(outcome)
        finally:
            self._shielded.discard(attempt)
        if message.cancelled and (task := asyncio.current_task()):
            # That stops what it has returned, if that is still to be awaited.
            task.cancel()
        return result

    async def _stream(self, attempt: _native.Attempt, chunks: AsyncGenerator[Any, None]) -> None:
        sent = 0
        try:
            async for chunk in chunks:
                if (sending := attempt.send(chunk)) is not None and not await run(sending):
                    break
                sent += 1
                if sent % YIELD_EVERY == 0:
                    await asyncio.sleep(0)
        finally:
            self._shielded.add(attempt)
            try:
                await chunks.aclose()
            finally:
                self._shielded.discard(attempt)


def _is_async(handler: Handler) -> bool:
    return inspect.iscoroutinefunction(handler) or inspect.isasyncgenfunction(handler)


def _span(message: Message) -> AbstractContextManager[None]:
    if not is_tracing():
        return nullcontext()
    from ._tracing import handler_span

    return handler_span(message)


def _call_plain(attempt: _native.Attempt, handler: Handler, message: Message) -> Any:
    """Runs a handler that is not async on this thread, to its end if it is a generator."""
    result = handler(message)
    if not isinstance(result, GeneratorType):
        return result
    with closing(result):
        return _stream_blocking(attempt, result)


def _stream_blocking(attempt: _native.Attempt, chunks: Generator[Any, None, Any]) -> Any:
    while True:
        try:
            chunk = next(chunks)
        except StopIteration as end:
            return _NO_MORE if end.value is None else end.value
        if (sending := attempt.send(chunk)) is not None and not run_blocking(sending):
            return _NO_MORE


def _on_a_thread(work: Callable[[], Any]) -> Future[Any]:
    """It has one of its own, since a shared pool would run fewer handlers than were started."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def call() -> None:
        try:
            outcome.set_result(work())
        except StopIteration:
            # An asyncio future cannot hold it.
            outcome.set_exception(RuntimeError("the handler raised StopIteration"))
        except BaseException as error:
            outcome.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[call], name="handler", daemon=True).start()
    return outcome


def _finish(attempt: _native.Attempt, result: Any) -> None:
    if hasattr(result, "__await__") or isinstance(result, _GENERATORS):
        raise TypeError(f"the handler returned a {type(result).__name__}, which has not run")
    attempt.finish(result)


def _fail(attempt: _native.Attempt, error: BaseException) -> None:
    _logger.error("a handler raised:\n%s", _printable("".join(traceback.format_exception(error))))
    attempt.fail(error)


def _printable(text: str) -> str:
    """An exception may quote a sender, whose text must not drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text.rstrip())
