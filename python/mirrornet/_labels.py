"""Labels, with which a sender says what a payload is and where it came from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from . import _native
from ._message import Message
from ._records import Payload, Tier


class Labelled:
    """A payload with labels, to send, request or reply with.

    `kind` names its contract, such as `"summary/1"`. `sources` gives the tier of each thing outside
    the network that it was made from, and `derived_from` the messages. `context` binds it to the
    conversation with that id.
    """

    __slots__ = ("_native",)

    def __init__(
        self,
        payload: Outgoing,
        *,
        kind: str | None = None,
        sources: Mapping[str, Tier] | None = None,
        derived_from: Iterable[Message] = (),
        context: str | bytes | None = None,
    ) -> None:
        messages = [message._native for message in derived_from]
        declared = list((sources or {}).items())
        self._native = _native.Labelled(payload, kind, declared, messages, context_bytes(context))


Outgoing: TypeAlias = Payload | Labelled | Message
"""Sending a received message is a forward, which keeps its kind, context and sources."""


def context_bytes(context: str | bytes | None) -> bytes | None:
    if context in ("", b""):
        raise ValueError("a conversation's id cannot be empty")
    return context.encode() if isinstance(context, str) else context
