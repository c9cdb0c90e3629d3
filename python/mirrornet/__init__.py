"""Messages between agents, accepted only when a majority of independent relays agree.

Start at `connect`. `mirrornet.blocking` has the same names for programs without asyncio, and
`mirrornet.testing` runs relays for tests.
"""

from . import _native, blocking, testing
from ._asyncio import Agent, Connecting, Inbox, Stream, connect
from ._checks import Candidate, Check, Verdict
from ._errors import (
    AlreadyEnded,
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
    ReplyBroken,
    ReplyHeld,
    RequestFailed,
    StateError,
    Timeout,
    TooLarge,
    UnknownAgent,
    UnknownTopic,
    UnsafeTopology,
)
from ._frame import frame
from ._grants import Grant
from ._inspection import Listing, Presence, Purged, PurgePreview, Queue, RelayAnswer, Trace
from ._labels import Labelled
from ._message import Message
from ._native import Sent
from ._published import Published
from ._quarantine import Held, Quarantine
from ._records import (
    TIERS,
    Card,
    Dissent,
    Finding,
    Notice,
    Payload,
    RelayStatus,
    Route,
    Source,
    Tier,
    Wait,
)
from ._verify import Verified
from ._waiting import Pending

__version__ = _native.VERSION

__all__ = [
    "Agent",
    "AlreadyEnded",
    "BadAddress",
    "BadPayload",
    "Candidate",
    "Card",
    "Check",
    "Closed",
    "ConfigError",
    "Connecting",
    "Denied",
    "Dissent",
    "Expired",
    "Finding",
    "Grant",
    "Held",
    "Inbox",
    "InboxInUse",
    "Labelled",
    "Listing",
    "Message",
    "MirrorError",
    "NoAgreement",
    "NoQuorum",
    "NoReply",
    "NotAll",
    "NotDelivered",
    "NotHeld",
    "Notice",
    "Payload",
    "Pending",
    "Presence",
    "Published",
    "PurgePreview",
    "Purged",
    "Quarantine",
    "Queue",
    "Refused",
    "Rejected",
    "RelayAnswer",
    "RelayStatus",
    "ReplyBlocked",
    "ReplyBroken",
    "ReplyHeld",
    "RequestFailed",
    "Route",
    "Sent",
    "Source",
    "StateError",
    "Stream",
    "TIERS",
    "Tier",
    "Timeout",
    "TooLarge",
    "Trace",
    "UnknownAgent",
    "UnknownTopic",
    "UnsafeTopology",
    "Verdict",
    "Verified",
    "Wait",
    "blocking",
    "connect",
    "frame",
    "testing",
]
