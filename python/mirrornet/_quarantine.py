"""The messages that an agent's guard has held for a person to decide on."""

import builtins
import os
from dataclasses import dataclass
from datetime import datetime, timezone

from . import _native
from ._checks import Candidate, make_candidate
from ._records import Finding, Tier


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
        summary, parts, attached = self._native.show(id)
        return make_candidate(summary[0], summary[1], summary[2], parts, attached)

    def release(self, id: str) -> None:
        """Lets a message go on to its inbox. A reply goes to the agent's default inbox."""
        self._native.release(id)

    def discard(self, id: str) -> None:
        """Deletes a message. Its sender is not told."""
        self._native.discard(id)


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)
