"""Grants, verification by several agents, and the frame for a prompt."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import TYPE_CHECKING, TypeAlias

from . import _native
from ._errors import NoAgreement
from ._labels import Labelled
from ._message import Message

if TYPE_CHECKING:
    from ._shared import Outgoing

Compare: TypeAlias = Callable[[Message, Message], bool]


def frame(content: str, source: str) -> str:
    """Wraps low-trust `content` for a prompt, unchanged, between two lines that it cannot contain.

    `source` says where it came from. Whether a model respects the frame is up to the model.
    """
    return _native.frame(content, source)


@dataclass(frozen=True)
class Grant:
    """A grant whose signatures have been verified, with what it allowed at that moment.

    `str(grant)` is its token. That is no secret, since only its grantee can use it.
    """

    id: str
    issuer: str
    grantee: str
    scopes: frozenset[str]
    """What it allows, which may be less than was asked for."""
    expires_at: datetime
    steps: int
    """How many it allows in all, used or not."""
    depth: int
    """How many more times it can be passed on."""
    _native: _native.Grant = field(repr=False, compare=False)

    def attach(self, payload: Outgoing) -> Labelled:
        """Puts the grant on a payload: to hand it to its grantee, or for the grantee to use it."""
        labelled = Labelled(payload)
        labelled._native = self._native.attach(labelled._native)
        return labelled

    def __str__(self) -> str:
        return self._native.token()


def grant_of(native: _native.Grant) -> Grant:
    id, issuer, grantee, scopes, expires, steps, depth = native.terms()
    expires_at = datetime.fromtimestamp(expires, timezone.utc)
    return Grant(id, issuer, grantee, frozenset(scopes), expires_at, steps, depth, native)


@dataclass(frozen=True)
class Verified:
    """The answers that had come by the time enough agreed, in the order of the agents asked."""

    agreed: tuple[Message, ...]
    others: tuple[Message, ...]

    @property
    def answer(self) -> Message:
        """The first of those that agree. Agreement does not raise its tier."""
        return self.agreed[0]


class Verifying:
    """One call of `verify`. Leaving its `with` raises what interrupted the comparison, if any."""

    def __init__(self, compare: Compare | None) -> None:
        if compare is not None and (not callable(compare) or inspect.iscoroutinefunction(compare)):
            raise TypeError("compare is a function of two messages, and not an async one")
        self._compare = compare
        self._interruption: BaseException | None = None

    def start(
        self,
        agent: _native.Agent,
        to: Iterable[str],
        payload: Outgoing,
        agree: int,
        timeout: float | None,
    ) -> _native.Call[_native._Answers]:
        if isinstance(to, str):
            raise TypeError("verify takes a list of addresses")
        same = None if self._compare is None else self._same
        return _native.Trust(agent).verify(list(to), payload, max(agree, 0), timeout, same)

    @staticmethod
    def result(answers: _native._Answers) -> Verified:
        agreed, others, discord = answers
        if discord is None:
            return Verified(tuple(map(Message, agreed)), tuple(map(Message, others)))
        error = NoAgreement(discord[0])
        error.held = tuple(discord[1])
        error.failed = dict(discord[2])
        raise error

    def __enter__(self) -> Verifying:
        return self

    def __exit__(self, *_: object) -> None:
        if self._interruption is not None:
            raise self._interruption from None

    def _same(self, one: _native.Message, other: _native.Message) -> bool:
        assert self._compare is not None
        try:
            same = self._compare(Message(one), Message(other))
            if inspect.isawaitable(same):
                raise TypeError("an awaitable is always true")
            return bool(same)
        except Exception as error:
            # One hostile answer must not end the call for the others. The text may quote it.
            logging.getLogger("mirrornet").warning("compare raised %s", type(error).__name__)
            return False
        except BaseException as error:
            self._interruption = error
            raise
