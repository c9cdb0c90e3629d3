"""What happens once in a process: its logs, a fork, and its exit."""

import asyncio
import atexit
import logging
import multiprocessing
import multiprocessing.util
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any, TextIO

from . import _native
from ._waiting import SIGNAL_INTERVAL, Pending, freeze_threads, is_main_thread, run_blocking

# What Python itself exits with when it cannot write out buffered data at the end.
_EXIT_UNSENT = 120
# After `multiprocessing` has joined a child's own children and flushed its queues.
_EXIT_PRIORITY = -1000
# How many seconds the agents get to close after SIGTERM.
_SIGTERM_TIMEOUT = 3
# A SIGTERM this many seconds after the first is the same request: `timeout` and others signal a
# process and then its group.
_DUPLICATE_WINDOW = 0.1

_logger = logging.getLogger("mirrornet")
_starting = threading.Lock()
_log_thread: threading.Thread | None = None
# Once SIGTERM has come: the time until which another is ignored.
_duplicates_until: float | None = None


def start() -> None:
    """Hands the libraries' logs to `logging`, from the first connection on."""
    global _log_thread
    with _starting:
        if _log_thread is None:
            _native.start_logs(_logger.isEnabledFor(logging.DEBUG))
            thread = threading.Thread(target=_forward_logs, name="mirrornet-logs", daemon=True)
            thread.start()
            _log_thread = thread
            if multiprocessing.parent_process() and multiprocessing.get_start_method() != "spawn":
                multiprocessing.util.Finalize(None, _at_forked_exit, exitpriority=_EXIT_PRIORITY)


def close_on_sigterm() -> None:
    """Has SIGTERM close the agents before it ends the process, unless the program handles it.

    An attempt that it cuts short would otherwise count as a crash. Workers drain first.
    """
    if is_main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _on_sigterm)


async def stay_if_terminating() -> None:
    """SIGTERM ends the process, so a program does not go on from a consumer that it has stopped."""
    if _duplicates_until is not None:
        await asyncio.Event().wait()


def block_if_terminating() -> None:
    while _duplicates_until is not None:
        time.sleep(SIGNAL_INTERVAL)


def _on_sigterm(*_: object) -> None:
    global _duplicates_until
    if _duplicates_until is not None:
        if _duplicates_until <= time.monotonic():
            _terminate()
        return
    _duplicates_until = time.monotonic() + _DUPLICATE_WINDOW
    if (drain := _native.drain_all()) is None:
        _terminate()
    else:
        # The handlers may need the main thread, so another waits for them.
        threading.Thread(target=_signal_after, args=[drain], name="drain", daemon=True).start()


def _signal_after(drain: _native.Call[None]) -> None:
    global _duplicates_until
    run_blocking(drain)
    _duplicates_until = 0
    # The main thread misses a signal that comes just as it begins one of the program's own waits.
    while True:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        time.sleep(SIGNAL_INTERVAL)
        if signal.getsignal(signal.SIGTERM) is not _on_sigterm:
            return


def _terminate() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        freeze_threads(but=[threading.current_thread()])
        Pending(_native.close_all(False, True)).result(_SIGTERM_TIMEOUT)
    finally:
        os.kill(os.getpid(), signal.SIGTERM)
        # The first process of a container is not ended by a signal that it does not handle.
        os._exit(128 + signal.SIGTERM)


def _forward_logs() -> None:
    while lines := run_blocking(_native.next_logs()):
        for level, line in lines:
            _logger.log(level, "%s", line)


def _after_fork() -> None:
    global _starting, _log_thread, _duplicates_until
    _duplicates_until = None
    _starting = threading.Lock()
    _log_thread = None
    _native.after_fork()


def _at_exit() -> None:
    uncaught = getattr(sys, "last_value", None)
    if _close_agents(uncaught) and uncaught is None:
        sys.stderr = _FailsLastFlush(sys.stderr)


def _at_forked_exit() -> None:
    """Stands in for `_at_exit` in a child of `multiprocessing`, which ends with `os._exit`."""
    uncaught = sys.exc_info()[1]
    # The child would join its threads next, and they may still be sending.
    threading._shutdown()  # type: ignore[attr-defined]
    if _close_agents(uncaught) and uncaught is None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        os._exit(_EXIT_UNSENT)


def _close_agents(uncaught: BaseException | None) -> bool:
    """Closes the agents that are still open, and says whether submitted messages have failed."""
    if _log_thread is None:
        return False
    freeze_threads(but=[threading.current_thread(), _log_thread])
    interrupted = isinstance(uncaught, KeyboardInterrupt)
    try:
        return run_blocking(_native.close_all(uncaught is not None, interrupted))
    except KeyboardInterrupt:
        return run_blocking(_native.close_all(True, True))
    finally:
        # A daemon thread that is writing to standard error as Python ends makes it abort.
        _native.end_logs()
        _log_thread.join()


class _FailsLastFlush:
    """Standard error, except that the interpreter's last flush of it fails.

    That makes the exit status 120. An exit handler has no other way to change the status that does
    not skip the other handlers and lose what open files have buffered.
    """

    closed = False

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._is_finalizing = sys.is_finalizing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def flush(self) -> None:
        if self._stream is not None:
            self._stream.flush()
        if self._is_finalizing():
            raise OSError("submitted messages failed")


os.register_at_fork(after_in_child=_after_fork)
atexit.register(_at_exit)
