"""Checks of a program's own, and the quarantine that they can put a message in."""

from __future__ import annotations

import asyncio
import builtins
import contextlib
import inspect
import logging
import os
import threading
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Literal, TypeAlias

from . import _native
from ._labels import Finding, Source, Tier
from ._message import decode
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
    """A message that the guard has not let through yet. Its payload may be hostile."""

    id: str
    sender: str
    to: str
    tier: Tier
    format: Literal["bytes", "text", "json"]
    data: bytes = field(repr=False)
    kind: str | None
    context: str | None
    sources: tuple[Source, ...]

    @property
    def payload(self) -> Any:
        """As `Message.payload` would give it."""
        return decode(self.format, self.data, self.sender)


Check: TypeAlias = Callable[[Candidate], Verdict | Awaitable[Verdict]]
"""It runs on a thread of its own, or if it is async, on the event loop that connected."""


@dataclass(frozen=True)
class Held:
    """A message in quarantine."""

    id: str
    to: str
    tier: Tier
    size: int
    held_at: datetime
    findings: tuple[Finding, ...]
    released: bool
    """Whether it waits for its consumer, rather than for a decision."""


class Quarantine:
    """The held messages in an agent's state directory, whether or not the agent is running.

    Each method blocks for one disk operation, and raises `NotHeld` for an id that is not there.
    """

    def __init__(self, state: str | os.PathLike[str] | _native.Quarantine) -> None:
        self._native = state if isinstance(state, _native.Quarantine) else _native.Quarantine(state)

    def list(self) -> builtins.list[Held]:
        """What is held, or released and not yet acknowledged, the oldest first."""
        return [
            Held(id, to, tier, size, _time(at), tuple(Finding(*one) for one in found), released)
            for id, to, tier, size, at, found, released in self._native.all()
        ]

    def show(self, id: str) -> Candidate:
        """One message with its payload."""
        summary, parts = self._native.show(id)
        return _candidate(summary[0], summary[1], summary[2], parts)

    def release(self, id: str) -> None:
        """Lets a message go on to its inbox. A reply goes to the agent's default inbox."""
        self._native.release(id)

    def discard(self, id: str) -> None:
        """Deletes a message. Its sender is not told."""
        self._native.discard(id)


def start_checks(checks: Mapping[str, Check], timeout: float | None) -> list[_native.Questions]:
    """Starts the threads that answer for each check. They end when their agent is dropped."""
    loop = None
    with contextlib.suppress(RuntimeError):
        loop = asyncio.get_running_loop()
    for name, check in checks.items():
        if not callable(check):
            raise TypeError(f"the check {name!r} is not callable")
    queues = [_native.Questions(name, timeout) for name in checks]
    for queue, (name, check) in zip(queues, checks.items(), strict=True):
        for _ in range(_THREADS):
            work = (queue, name, check, loop, timeout)
            threading.Thread(target=_answer, args=work, name=f"check {name}", daemon=True).start()
    return queues


def _answer(
    queue: _native.Questions,
    name: str,
    check: Check,
    loop: asyncio.AbstractEventLoop | None,
    timeout: float | None,
) -> None:
    while question := run_blocking(queue.next()):
        try:
            verdict = _wait_for(check(_candidate(*question.candidate())), loop, timeout)
            if not isinstance(verdict, Verdict):
                raise TypeError(f"it returned a {type(verdict).__name__}, and not a Verdict")
            question.answer(verdict.action, _text(verdict.reason))
        except BaseException as error:
            # Its text may quote the payload, so only the quarantine gets that.
            kind = type(error).__name__
            logging.getLogger("mirrornet").warning("the check %s raised %s", name, kind)
            question.answer("hold", _text(f"the check raised {kind}: {error}"))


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


def _candidate(id: str, to: str, tier: Tier, parts: _native._Parts) -> Candidate:
    data, format, (kind, context, found) = parts
    sources = tuple(Source(*source) for source in found)
    return Candidate(id, id.partition(":")[0], to, tier, format, data, kind, context, sources)


def _text(reason: object) -> str:
    return str(reason).encode(errors="replace").decode()


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)
