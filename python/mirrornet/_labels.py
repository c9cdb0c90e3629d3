"""What a payload says about itself, and what the guard says about it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from . import _native

if TYPE_CHECKING:
    from ._message import Message
    from ._records import Payload

Tier: TypeAlias = Literal["untrusted", "sandboxed", "internal", "privileged", "supervisor"]

TIERS: tuple[Tier, ...] = ("untrusted", "sandboxed", "internal", "privileged", "supervisor")
"""From the least trusted. Compare tiers by `TIERS.index`, since strings compare by spelling."""


class Labelled:
    """A payload with labels, to send, request or reply with.

    `kind` names its contract, such as `"summary/1"`. `sources` gives the tier of each thing outside
    the network that it was made from, and `derived_from` the messages. `context` binds it to the
    conversation with that id.
    """

    __slots__ = ("_native",)

    def __init__(
        self,
        payload: Payload | Message | Labelled,
        *,
        kind: str | None = None,
        sources: Mapping[str, Tier] | None = None,
        derived_from: Iterable[Message] = (),
        context: str | bytes | None = None,
    ) -> None:
        messages = [message._native for message in derived_from]
        declared = list((sources or {}).items())
        self._native = _native.Labelled(payload, kind, declared, messages, conversation(context))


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


def conversation(context: str | bytes | None) -> bytes | None:
    if context in ("", b""):
        raise ValueError("a conversation's id cannot be empty")
    return context.encode() if isinstance(context, str) else context
