"""Runs a program's own checks on the messages that its agent receives."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from . import _native
from ._message import decode
from ._records import Source, Tier
from ._waiting import run_blocking

# How many messages one check can be asked about at once: one for each inbox or request.
_THREADS = 4


@dataclass(frozen=True)
class Verdict:
    """What a check returns: `Verdict("pass")`, or another action with its reason.

    A flagged message is delivered with the reason, a held one waits in quarantine, and the sender
    of a rejected one is told the reason.
    """

    action: Literal["pass", "flag", "hold", "reject"]
    reason: str = ""

    def __post_init__(self) -> None:
        if self.action not in ("pass", "flag", "hold", "reject"):
            raise ValueError(f"{self.action!r} is not pass, flag, hold or reject")


@dataclass(frozen=True)
class Candidate:
    """A message that the guard has not let through yet. Its payload may be hostile.

    A stream's chunk comes joined to the latest before it, and in a list with them if it is JSON.
    """

    id: str
    sender: str
    to: str
    tier: Tier
    format: Literal["bytes", "text", "json"]
    data: bytes = field(repr=False)
    kind: str | None
    context: str | None
    sources: tuple[Source, ...]
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    idempotency_key: str | None = field(default=None, repr=False)

    @property
    def payload(self) -> Any:
        """As `Message.payload` would give it."""
        return decode(self.format, self.data, self.sender)


Check: TypeAlias = Callable[[Candidate], Verdict | Awaitable[Verdict]]
"""It runs on a thread of its own, or if it is async, on the event loop that connected."""


def start_checks(checks: Mapping[str, Check], timeout: float | None) -> list[_native.CheckQueue]:
    """Starts the threads that answer for each check. They end when their agent is dropped."""
    loop = None
    with contextlib.suppress(RuntimeError):
        loop = asyncio.get_running_loop()
    for name, check in checks.items():
        if not callable(check):
            raise TypeError(f"the check {name!r} is not callable")
    queues = [_native.CheckQueue(name, timeout) for name in checks]
    for queue, (name, check) in zip(queues, checks.items(), strict=True):
        for _ in range(_THREADS):
            work = (queue, name, check, loop, timeout)
            threading.Thread(
                target=_run_check, args=work, name=f"check {name}", daemon=True
            ).start()
    return queues


def _run_check(
    queue: _native.CheckQueue,
    name: str,
    check: Check,
    loop: asyncio.AbstractEventLoop | None,
    timeout: float | None,
) -> None:
    while request := run_blocking(queue.next()):
        try:
            verdict = _wait_for(check(make_candidate(*request.candidate())), loop, timeout)
            if not isinstance(verdict, Verdict):
                raise TypeError(f"it returned a {type(verdict).__name__}, and not a Verdict")
            request.answer(verdict.action, _valid_utf8(verdict.reason))
        except BaseException as error:
            # Its text may quote the payload, so only the quarantine gets that.
            kind = type(error).__name__
            logging.getLogger("mirrornet").warning("the check %s raised %s", name, kind)
            request.answer("hold", _valid_utf8(f"the check raised {kind}: {error}"))


def _wait_for(
    result: object, loop: asyncio.AbstractEventLoop | None, timeout: float | None
) -> object:
    if not inspect.isawaitable(result):
        return result

    async def outcome() -> object:
        # A check that never returns would keep its thread for good.
        return await asyncio.wait_for(result, timeout)

    if loop is None or loop.is_closed():
        return asyncio.run(outcome())
    return asyncio.run_coroutine_threadsafe(outcome(), loop).result()


def make_candidate(
    id: str, to: str, tier: Tier, parts: _native._PayloadParts, attached: _native._Attached
) -> Candidate:
    data, format, (kind, context, found) = parts
    sources = tuple(Source(*source) for source in found)
    sender = id.partition(":")[0]
    return Candidate(id, sender, to, tier, format, data, kind, context, sources, *attached)


def _valid_utf8(reason: object) -> str:
    return str(reason).encode(errors="replace").decode()
