"""Waiting for a native call or stream, on an event loop or on a thread."""

import asyncio
import math
import os
import select
import threading
import time
from collections.abc import Callable, Collection, Generator, Iterator
from contextvars import Context, copy_context
from functools import partial
from types import NoneType, coroutine
from typing import Any, Generic, TypeAlias, TypeVar
from weakref import ref

from ._errors import Closed, Timeout
from ._native import Call, Stream, Wakeup

T = TypeVar("T")
_Step: TypeAlias = Callable[["Waiter"], object]

# A task that never has to wait lets the others run once in this many messages or chunks.
YIELD_EVERY = 128
# `poll` takes no more than about 24 days.
_LONGEST_POLL = 3600.0
# Python handles a signal that comes just as the main thread begins a wait only when that wait ends.
# So that thread waits at most this many seconds at a time.
SIGNAL_INTERVAL = 0.25


class Pending(Generic[T]):
    """An outcome that is on its way. Await it, or call `result` where there is no event loop.

    Giving up the wait cancels nothing, and you can wait for it again.
    """

    __slots__ = ("_call",)

    def __init__(self, call: Call[T]) -> None:
        self._call = call

    def __await__(self) -> Generator[Any, None, T]:
        while not self._call.poll():
            yield Waiter(self._call)
        return self._call.result()

    def done(self) -> bool:
        """Whether the outcome has come."""
        return self._call.poll()

    def result(self, timeout: float | None = None) -> T:
        """Blocks until the outcome has come, or raises `Timeout` after `timeout` seconds."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not self._call.poll():
            if not block(self._call, deadline):
                raise Timeout(f"there is no outcome after {timeout} s")
        return self._call.result()


@coroutine
def run(call: Call[T]) -> Generator[Any, None, T]:
    """Sees a call through on the running event loop, or drops it if the task is cancelled."""
    try:
        while not call.poll():
            yield Waiter(call)
    except BaseException:
        call.cancel()
        raise
    return call.result()


def run_blocking(call: Call[T]) -> T:
    """Sees a call through on this thread, or drops it if a signal handler raises."""
    try:
        while not call.poll():
            block(call)
    except BaseException:
        call.cancel()
        raise
    return call.result()


class Waiter:
    """Suspends a task until a call or a stream may be worth polling again.

    The task takes it for a future, by the protocol of `asyncio.isfuture`. A real one would resume
    the task a turn of the event loop later, and this does so as soon as the descriptor is read.
    """

    __slots__ = ("_asyncio_future_blocking", "_loop", "_source", "_waker")

    def __init__(self, source: Call[Any] | Stream) -> None:
        self._source = source
        self._loop = loop = asyncio.get_running_loop()
        known = _loop_wakers.get(id(loop))
        self._waker = (known and known()) or _LoopWaker(loop)
        self._asyncio_future_blocking = True

    def __await__(self) -> Generator[Any, None, None]:
        yield self

    def add_done_callback(self, step: _Step, *, context: Context) -> None:
        token = id(self)
        self._source.watch(self._waker.wakeup, token)
        self._waker.waiting[token] = (context, step, self)

    def remove_done_callback(self, step: _Step) -> None:
        self._waker.waiting.pop(id(self), None)

    # It returns `None`, at less cost than a method would.
    result: Callable[[], None] = staticmethod(NoneType)

    def cancel(self, msg: object = None) -> bool:
        """It declines, so the task raises `CancelledError` by itself as it is resumed."""
        self._loop.call_soon(self._waker.resume, iter([id(self)]))
        return False


class Watch:
    """Has the running event loop call a function once a call has its result. It needs no task."""

    __slots__ = ("_call", "_callback", "_waiter")

    def __init__(self, call: Call[Any], callback: Callable[[], object]) -> None:
        self._call = call
        self._callback = callback
        self._waiter = Waiter(call)
        self._poll(self._waiter)

    def close(self) -> None:
        self._waiter.remove_done_callback(self._poll)

    def _poll(self, waiter: Waiter) -> None:
        if self._call.poll():
            self._callback()
        else:
            waiter.add_done_callback(self._poll, context=copy_context())


def block(source: Call[Any] | Stream, deadline: float = math.inf) -> bool:
    """Blocks until a call or a stream may be worth polling again. False means the deadline came."""
    # Taken while in use, since a signal handler or a greenlet may wait on this thread meanwhile.
    wakeup = _take_wakeup()
    readable = select.poll()
    readable.register(wakeup, select.POLLIN)
    source.watch(wakeup, 0)
    while not readable.poll(_milliseconds_until(deadline)):
        if not time.monotonic() < deadline:
            return False
    wakeup.take()
    _stop_if_frozen()
    _spare.wakeup = wakeup
    return True


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def freeze_threads(but: Collection[threading.Thread]) -> None:
    """At exit, leaves daemon threads waiting: closing their agents would only make them raise."""
    _frozen.update(thread for thread in threading.enumerate() if thread not in but)
    report = threading.excepthook

    # One that is busy rather than waiting may still meet a closed agent.
    def excepthook(raised: threading.ExceptHookArgs) -> None:
        if not isinstance(raised.exc_value, Closed):
            report(raised)

    threading.excepthook = excepthook


def _stop_if_frozen() -> None:
    if _frozen and threading.current_thread() in _frozen:
        threading.Event().wait()


class _LoopWaker:
    """Wakes the tasks of one event loop. The loop keeps it alive, until it closes."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.wakeup = Wakeup()
        # Each waiter is under its `id`. A stale token may resume another, which only polls in vain.
        self.waiting: dict[int, tuple[Context, _Step, Waiter]] = {}
        loop.add_reader(self.wakeup.fileno(), self._on_readable)
        _loop_wakers[id(loop)] = ref(self, partial(_loop_wakers.pop, id(loop)))
        if is_main_thread():
            _keep_waking(loop)

    def resume(self, tokens: Iterator[int]) -> None:
        try:
            for token in tokens:
                if (waiting := self.waiting.pop(token, None)) is not None:
                    context, step, waiter = waiting
                    context.run(step, waiter)
        except BaseException:
            # A task's Ctrl-C or exit comes through here, and the loop may be run again after it.
            self.loop.call_soon(self.resume, tokens)
            raise

    def _on_readable(self) -> None:
        _stop_if_frozen()
        self.resume(iter(self.wakeup.take()))


def _keep_waking(loop: asyncio.AbstractEventLoop) -> None:
    loop.call_later(SIGNAL_INTERVAL, _keep_waking, loop, context=Context())


def _milliseconds_until(deadline: float) -> float:
    longest = SIGNAL_INTERVAL if is_main_thread() else _LONGEST_POLL
    return max(0.0, min(deadline - time.monotonic(), longest)) * 1000


def _take_wakeup() -> Wakeup:
    wakeup: Wakeup | None = vars(_spare).pop("wakeup", None)
    return wakeup or Wakeup()


def _forget_wakeups() -> None:
    """A child shares its parent's descriptors, and would take the parent's wake-ups."""
    _loop_wakers.clear()
    vars(_spare).clear()


# Each is under the `id` of its loop. A `WeakValueDictionary` would slow every call.
_loop_wakers: dict[int, ref[_LoopWaker]] = {}
_spare = threading.local()
_frozen: set[threading.Thread] = set()
os.register_at_fork(after_in_child=_forget_wakeups)
