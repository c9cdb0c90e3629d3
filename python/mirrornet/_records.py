"""Plain values that the package takes and gives."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Iterable[str]

Payload: TypeAlias = (
    str | bytes | bytearray | memoryview | dict[str, Any] | list[Any] | tuple[Any, ...]
) | (int | float | None)
"""A `str` is text, anything like `bytes` is bytes, and the rest is JSON."""

Wait: TypeAlias = Literal["stored", "all", "delivered"]
"""How far a message must get before its send succeeds."""

Tier: TypeAlias = Literal["untrusted", "sandboxed", "internal", "privileged", "supervisor"]

TIERS: tuple[Tier, ...] = ("untrusted", "sandboxed", "internal", "privileged", "supervisor")
"""From the least trusted. Compare tiers by `TIERS.index`, since strings compare by spelling."""


@dataclass(frozen=True)
class RelayStatus:
    """How the link to one relay stands."""

    relay: str
    problem: str | None
    """Why it is not connected, in words that follow its name."""


@dataclass(frozen=True)
class Card:
    """What the topology says of an agent. Relays hold what the agent presents against it."""

    version: str | None
    artifact: str | None
    capabilities: frozenset[str]
    expires: datetime | None


@dataclass(frozen=True)
class Route:
    """What one relay did with a message."""

    relay: str
    carrier: bool
    """Whether it was picked for a full copy, rather than a digest."""
    problem: str | None
    """Why it has not stored the message, in words that follow its name."""


@dataclass(frozen=True)
class Notice:
    """Something that went wrong at an inbox."""

    kind: str
    """Such as `dissent`, `gap` or `expired`. Later versions may add kinds."""
    text: str
    """A line that is safe to print."""

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Dissent:
    """A relay whose votes have differed from the majority's since the inbox was opened."""

    relay: str
    rounds: int
    senders: tuple[str, ...]
    """Whose rounds they were. While there is only one, that sender may be at fault instead."""


@dataclass(frozen=True)
class Source:
    """Something that a payload was derived from."""

    name: str
    """An agent's name, or a sender's own words, which are not made safe to print."""
    tier: Tier
    is_agent: bool


@dataclass(frozen=True)
class Finding:
    """What one check had against a message."""

    check: str
    reason: str
    """The check's own words, which may quote the payload."""
