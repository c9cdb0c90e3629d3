"""What the relays prove of queues, agents and messages. Whatever they do not prove is `None`."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from ._native import PurgePreview as NativePreview

Row = TypeVar("Row")


@dataclass(frozen=True)
class RelayAnswer:
    """How one relay answered, in words that follow its name and are safe to print."""

    relay: str
    problem: str | None
    """Why it gave no answer."""
    differs: str | None
    """How it contradicted the majority. It may be lying, or have been out of reach."""


@dataclass(frozen=True)
class Listing(Generic[Row]):
    """The rows that a majority of relays vouches for. A loop over it gives each."""

    rows: Sequence[Row]
    complete: bool
    """False if rows may be missing, since too few relays have answered or agree."""
    relays: Sequence[RelayAnswer]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Queue:
    """The messages from one agent that wait for one address."""

    to: str
    sender: str
    messages: int | None
    messages_range: tuple[int, int]
    """The least and the most that it may be, which are known even when `messages` is not."""
    bytes: int | None
    bytes_range: tuple[int, int]
    oldest: datetime | None
    """When the oldest was sent."""
    full: str | None
    """The limit for which the relays refuse more, such as `mailbox_rounds`."""
    dead_letters: bool
    differs: Sequence[str]
    """The relays that contradict these numbers."""


@dataclass(frozen=True)
class Presence:
    """Whether an agent is running."""

    agent: str
    online: bool | None
    inboxes: dict[str, int]
    """How many consumers each inbox has that is being read. `""` is the agent's own."""
    complete: bool
    """False if this agent may have more inboxes or consumers than that."""
    differs: Sequence[str]
    """The relays that contradict this."""


@dataclass(frozen=True)
class Trace:
    """What has become of a message."""

    id: str
    state: Literal["waiting", "delivered", "rejected", "expired", "unknown"]
    to: str | None
    sent_at: datetime | None
    """It is known only while the message is waiting, as is `expires_at`."""
    expires_at: datetime | None
    purged_by: str | None
    relays: Sequence[RelayAnswer]


@dataclass(frozen=True)
class PurgePreview:
    """The messages that `Agent.purge` would reject."""

    to: str
    messages: int
    senders: dict[str, int]
    """How many each agent sent."""
    complete: bool
    """False if more may be waiting."""
    relays: Sequence[RelayAnswer]
    _native: NativePreview = field(repr=False, compare=False)


@dataclass(frozen=True)
class Purged:
    """A purge that a majority of relays has on disk."""

    to: str
    messages: int
    """How many the preview had. Some may have been delivered since."""
    relays: Sequence[RelayAnswer]


def read_queues(text: str) -> Listing[Queue]:
    return _listing(text, _queue)


def read_presence(text: str) -> Listing[Presence]:
    return _listing(text, _presence)


def read_trace(text: str) -> Trace:
    fields = _fields(text)
    fields.update(sent_at=_time(fields["sent_at"]), expires_at=_time(fields["expires_at"]))
    return Trace(**fields)


def read_preview(native: NativePreview) -> PurgePreview:
    return PurgePreview(**_fields(native.json()), _native=native)


def native_preview(preview: PurgePreview) -> NativePreview:
    if not isinstance(preview, PurgePreview):
        raise TypeError("purge takes what preview_purge returned")
    return preview._native


def read_purged(text: str) -> Purged:
    return Purged(**_fields(text))


def _listing(text: str, read_row: Callable[[dict[str, Any]], Row]) -> Listing[Row]:
    fields = _fields(text)
    return Listing([read_row(row) for row in fields["rows"]], fields["complete"], fields["relays"])


def _queue(row: dict[str, Any]) -> Queue:
    return Queue(
        to=row["to"],
        sender=row["from"],
        messages=row["messages"],
        messages_range=tuple(row["messages_range"]),
        bytes=row["bytes"],
        bytes_range=tuple(row["bytes_range"]),
        oldest=_time(row["oldest"]),
        full=row["full"],
        dead_letters=row["dead_letters"],
        differs=row["differs"],
    )


def _presence(row: dict[str, Any]) -> Presence:
    return Presence(row["agent"], row["online"], row["consumers"], row["complete"], row["differs"])


def _fields(text: str) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(text)
    return fields | {"relays": [RelayAnswer(**relay) for relay in fields["relays"]]}


def _time(text: str | None) -> datetime | None:
    return None if text is None else datetime.strptime(text, "%Y-%m-%dT%H:%M:%S.%f%z")
