"""Messages between agents, accepted only when a majority of independent relays agree.

Start at `connect`. `mirrornet.blocking` has the same names for programs without asyncio, and
`mirrornet.testing` runs relays for tests.
"""

from . import _native, blocking, testing
from ._asyncio import Agent, Connecting, Inbox, connect
from ._errors import (
    BadAddress,
    BadPayload,
    Closed,
    ConfigError,
    Denied,
    Expired,
    InboxInUse,
    MirrorError,
    NoAgreement,
    NoQuorum,
    NoReply,
    NotAll,
    NotDelivered,
    NotHeld,
    Refused,
    Rejected,
    ReplyBlocked,
    ReplyHeld,
    RequestFailed,
    StateError,
    Timeout,
    TooLarge,
    UnknownAgent,
    UnsafeTopology,
)
from ._guard import Candidate, Check, Held, Quarantine, Verdict
from ._labels import TIERS, Finding, Labelled, Source, Tier
from ._message import Message
from ._native import Sent
from ._records import Card, Dissent, Notice, Payload, RelayStatus, Route, Wait
from ._trust import Grant, Verified, frame
from ._waiting import Pending

__version__ = _native.VERSION

__all__ = [
    "Agent",
    "BadAddress",
    "BadPayload",
    "Card",
    "Closed",
    "ConfigError",
    "Connecting",
    "Dissent",
    "Expired",
    "Inbox",
    "InboxInUse",
    "Message",
    "MirrorError",
    "NoQuorum",
    "NoReply",
    "NotAll",
    "NotDelivered",
    "Notice",
    "Payload",
    "Pending",
    "Refused",
    "Rejected",
    "RelayStatus",
    "RequestFailed",
    "Route",
    "Sent",
    "StateError",
    "Timeout",
    "TooLarge",
    "UnknownAgent",
    "UnsafeTopology",
    "Wait",
    "blocking",
    "connect",
    "testing",
    "TIERS",
    "Candidate",
    "Check",
    "Finding",
    "Held",
    "Labelled",
    "NotHeld",
    "Quarantine",
    "ReplyBlocked",
    "ReplyHeld",
    "Source",
    "Tier",
    "Verdict",
    "Denied",
    "Grant",
    "NoAgreement",
    "Verified",
    "frame",
]
