"""Waiting for a native call, on an event loop or on a thread."""

import asyncio
import itertools
import math
import os
import select
import threading
import time
from collections.abc import Collection, Generator
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from ._errors import Closed, Timeout
from ._native import Call, Wakeup

T = TypeVar("T")

# `poll` takes no more than about 24 days.
_LONGEST_POLL = 3600.0


class Pending(Generic[T]):
    """An outcome that is on its way. Await it, or call `result` where there is no event loop.

    Giving up the wait cancels nothing, and you can wait for it again.
    """

    __slots__ = ("_call",)

    def __init__(self, call: Call[T]) -> None:
        self._call = call

    def __await__(self) -> Generator[Any, None, T]:
        return _outcome(self._call).__await__()

    def done(self) -> bool:
        """Whether the outcome has come."""
        return self._call.poll()

    def result(self, timeout: float | None = None) -> T:
        """Blocks until the outcome has come, or raises `Timeout` after `timeout` seconds."""
        if not self._call.poll():
            _block(self._call, math.inf if timeout is None else timeout)
        return self._call.result()


async def run(call: Call[T]) -> T:
    """Sees a call through on the running event loop, or drops it if the task is cancelled."""
    if not call.poll():
        try:
            await _loop_waker().wait(call)
        except BaseException:
            call.cancel()
            raise
    return call.result()


def run_blocking(call: Call[T]) -> T:
    """Sees a call through on this thread, or drops it if a signal handler raises."""
    if not call.poll():
        try:
            _block(call, math.inf)
        except BaseException:
            call.cancel()
            raise
    return call.result()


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


async def _outcome(call: Call[T]) -> T:
    if not call.poll():
        await _loop_waker().wait(call)
    return call.result()


class _LoopWaker:
    """Wakes the tasks of one event loop. The loop keeps it alive, until it closes."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._wakeup = Wakeup()
        self._tokens = itertools.count()
        self._waiting: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self._wakeup.fileno(), self._on_readable)

    async def wait(self, call: Call[Any]) -> None:
        while True:
            token = next(self._tokens)
            call.watch(self._wakeup, token)
            woken = self._waiting[token] = self._loop.create_future()
            try:
                await woken
            finally:
                del self._waiting[token]
            if call.poll():
                return

    def _on_readable(self) -> None:
        _stop_if_frozen()
        for token in self._wakeup.take():
            woken = self._waiting.get(token)
            if woken is not None and not woken.done():
                woken.set_result(None)


def _loop_waker() -> _LoopWaker:
    loop = asyncio.get_running_loop()
    waker = _loop_wakers.get(id(loop))
    if waker is None:
        waker = _loop_wakers[id(loop)] = _LoopWaker(loop)
    return waker


def _block(call: Call[Any], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    # Taken while in use, since a signal handler or a greenlet may wait on this thread meanwhile.
    wakeup = _take_wakeup()
    readable = select.poll()
    readable.register(wakeup, select.POLLIN)
    while True:
        call.watch(wakeup, 0)
        while not wakeup.take():
            left = deadline - time.monotonic()
            if not left > 0:
                raise Timeout(f"there is no outcome after {timeout} s")
            readable.poll(min(left, _LONGEST_POLL) * 1000)
        _stop_if_frozen()
        if call.poll():
            _spare.wakeup = wakeup
            return


def _take_wakeup() -> Wakeup:
    wakeup: Wakeup | None = vars(_spare).pop("wakeup", None)
    return wakeup or Wakeup()


def _forget_wakeups() -> None:
    """A child shares its parent's descriptors, and would take the parent's wake-ups."""
    _loop_wakers.clear()
    vars(_spare).clear()


_loop_wakers: WeakValueDictionary[int, _LoopWaker] = WeakValueDictionary()
_spare = threading.local()
_frozen: set[threading.Thread] = set()
os.register_at_fork(after_in_child=_forget_wakeups)
