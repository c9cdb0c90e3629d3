"""What happens once in a process: its logs, a fork, and its exit."""

import atexit
import logging
import os
import threading

from . import _native
from ._waiting import freeze_threads, run_blocking

_logger = logging.getLogger("mirrornet")
_starting = threading.Lock()
_log_thread: threading.Thread | None = None


def start() -> None:
    """Hands the libraries' logs to `logging`, from the first connection on."""
    global _log_thread
    with _starting:
        if _log_thread is None:
            _native.start_logs(_logger.isEnabledFor(logging.DEBUG))
            thread = threading.Thread(target=_forward_logs, name="mirrornet-logs", daemon=True)
            thread.start()
            _log_thread = thread


def _forward_logs() -> None:
    while lines := run_blocking(_native.next_logs()):
        for level, line in lines:
            _logger.log(level, "%s", line)


def _after_fork() -> None:
    global _starting, _log_thread
    _starting, _log_thread = threading.Lock(), None
    _native.after_fork()


def _at_exit() -> None:
    """Closes the agents that are still open, so that their acknowledgements are not lost."""
    if _log_thread is None:
        return
    freeze_threads(but=[threading.current_thread(), _log_thread])
    try:
        run_blocking(_native.close_all())
    finally:
        # A daemon thread that is writing to standard error as Python ends makes it abort.
        _native.end_logs()
        _log_thread.join()


os.register_at_fork(after_in_child=_after_fork)
atexit.register(_at_exit)
