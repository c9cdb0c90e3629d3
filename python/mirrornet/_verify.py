"""What both interfaces need for `Agent.verify`, which compares several agents' answers."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from . import _native
from ._errors import NoAgreement
from ._headers import attachments
from ._labels import Outgoing
from ._message import Message

Compare: TypeAlias = Callable[[Message, Message], bool]


@dataclass(frozen=True)
class Verified:
    """The answers that had come by the time enough agreed, in the order of the agents asked."""

    agreed: tuple[Message, ...]
    others: tuple[Message, ...]

    @property
    def answer(self) -> Message:
        """The first of those that agree. Agreement does not raise its tier."""
        return self.agreed[0]


class Verification:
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
        return agent.verify(
            list(to), payload, attachments(None, None), max(agree, 0), timeout, same
        )

    @staticmethod
    def result(answers: _native._Answers) -> Verified:
        agreed, others, disagreement = answers
        if disagreement is None:
            return Verified(tuple(map(Message, agreed)), tuple(map(Message, others)))
        reason, held, failed = disagreement
        error = NoAgreement(reason)
        error.held = tuple(held)
        error.failed = dict(failed)
        raise error

    def __enter__(self) -> Verification:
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
