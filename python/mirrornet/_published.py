"""What `Agent.publish` gives."""

from dataclasses import dataclass

from ._errors import MirrorError
from ._native import Sent


@dataclass(frozen=True)
class Published:
    """The outcome of each subscriber's copy, by the subscriber's name. At least one was sent."""

    sent: dict[str, Sent]
    failed: dict[str, MirrorError]
