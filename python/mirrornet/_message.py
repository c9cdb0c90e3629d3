"""A message that a majority of relays agreed on."""

import json
from datetime import datetime, timezone
from typing import Any, Literal

from . import _native
from ._errors import BadPayload
from ._records import Finding, Source, Tier
from ._waiting import Pending

_UNREAD = object()


class Message:
    """A delivered message. Until it is acknowledged, it comes again when its inbox is reopened."""

    __slots__ = ("_native", "_payload")

    def __init__(self, native: _native.Message) -> None:
        self._native = native
        self._payload: Any = _UNREAD

    @property
    def payload(self) -> Any:
        """What was sent: a `str` for text, `bytes` for bytes, and the decoded value for JSON."""
        if self._payload is not _UNREAD:
            self._native.note_read()
        elif (plain := self._native.read()) is not None:
            self._payload = plain
        else:
            self._payload = decode("json", self._native.data(), self.sender)
        return self._payload

    @property
    def data(self) -> bytes:
        """The payload as it travelled."""
        self._native.note_read()
        return self._native.data()

    @property
    def format(self) -> Literal["bytes", "text", "json"]:
        return self._native.format()

    @property
    def headers(self) -> dict[str, str]:
        """The headers that its sender gave it. A forward does not keep them."""
        return self._native.headers()

    @property
    def idempotency_key(self) -> str | None:
        """The key that its sender gave it. A forward does not keep it."""
        return self._native.idempotency_key()

    @property
    def cancelled(self) -> bool:
        """Whether it is a request whose answer is no longer wanted.

        `serve` cancels an async handler by itself. Other long work should look at this.
        """
        return self._native.is_cancelled()

    @property
    def id(self) -> str:
        """The same each time that the message is delivered, and no other message's."""
        return self._native.id()

    @property
    def attempt(self) -> int:
        """Which attempt at the message this is, counting from 1."""
        return self._native.attempt()

    @property
    def sender(self) -> str:
        return self._native.sender()

    @property
    def to(self) -> str:
        return self._native.to()

    @property
    def reply_to(self) -> str | None:
        """Where the answer goes, if this is a request."""
        return self._native.reply_to()

    @property
    def agreed(self) -> tuple[str, ...]:
        """The relays that had voted for it by the time it was delivered."""
        return tuple(self._native.agreed())

    @property
    def dissented(self) -> tuple[str, ...]:
        """The relays that had voted for something else by then. `Inbox.dissent` has later votes."""
        return tuple(self._native.dissented())

    @property
    def digest(self) -> str:
        """The digest that was voted on. Messages that travelled in one round share it."""
        return self._native.digest()

    @property
    def sent_at(self) -> datetime:
        """When it left, by its sender's clock."""
        return datetime.fromtimestamp(self._native.sent_at(), timezone.utc)

    @property
    def expires_at(self) -> datetime:
        """When its time to live runs out. For a request, that is when its sender stops waiting."""
        return datetime.fromtimestamp(self._native.expires_at(), timezone.utc)

    @property
    def late(self) -> bool:
        """Whether messages that were sent after it have gone before it."""
        return self._native.late()

    @property
    def tier(self) -> Tier:
        """The lowest of its sender's tier in this agent's topology, and those of its sources."""
        return self._native.tier()

    @property
    def kind(self) -> str | None:
        """The contract that it names, such as `summary/1`."""
        return self._native.labels()[0]

    @property
    def context(self) -> str | None:
        """The hash of the conversation that it is bound to."""
        return self._native.labels()[1]

    @property
    def sources(self) -> tuple[Source, ...]:
        """What it was derived from, the least trusted first."""
        return tuple(Source(*source) for source in self._native.labels()[2])

    @property
    def flags(self) -> tuple[Finding, ...]:
        """What checks had against it. For a released message, that includes why it was held."""
        return tuple(Finding(*flag) for flag in self._native.flags())

    @property
    def was_held(self) -> bool:
        """Whether it was held in quarantine, and released."""
        return self._native.was_held()

    def ack(self) -> Pending[None]:
        """Says that the message has been dealt with. Its first verdict stands.

        That takes effect whether or not the result is waited for. Once it has been, the message
        cannot come again, even after a crash.
        """
        return Pending(self._native.settle(None))

    def reject(self, reason: str) -> Pending[None]:
        """Like `ack`, but a sender that is still waiting gets `Rejected`.

        It is told the first 255 bytes of `reason`, which relays can read unless it is sealed.
        """
        return Pending(self._native.settle(str(reason)))

    def retry(self, after: float | None = None, *, reason: str = "retry was called") -> None:
        """Says that this attempt has failed, so that the message comes again.

        That is in `after` seconds, or else after a pause that grows, and its sender's later
        messages wait for it. After its last attempt it becomes a dead letter, with `reason`. A
        request is not tried again: its caller gets `reason` as an error.
        """
        self._native.retry(str(reason), after)

    def __repr__(self) -> str:
        return f"<Message {self.id} to {self.to}, {len(self.data)} bytes of {self.format}>"


def readable(native: _native.Message) -> Message | None:
    """A message for a loop or a handler. JSON that Python cannot read is a dead letter instead."""
    message = Message(native)
    if native.format() == "json":
        try:
            message._payload = decode("json", native.data(), native.sender())
        except BadPayload as error:
            native.give_up(str(error))
            return None
    return message


def decode(format: str, data: bytes, sender: str) -> Any:
    if format == "bytes":
        return data
    if format == "text":
        return data.decode()
    try:
        return json.loads(data.decode())
    except (ValueError, RecursionError) as error:
        raise BadPayload(f"Python cannot read the JSON from {sender}: {error}") from None
