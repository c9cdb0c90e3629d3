"""The exceptions. The Rust library chooses among them by name."""


class MirrorError(Exception):
    """The base of every exception here."""

    __module__ = "mirrornet"

    def __init_subclass__(cls) -> None:
        # Tracebacks and pickles name them as programs do.
        if cls.__module__ == __name__:
            cls.__module__ = "mirrornet"


class ConfigError(MirrorError):
    """The topology, the key, the agent's name or a setting is wrong."""


class UnsafeTopology(ConfigError):
    """The topology fails its shared-failure check."""


class NoQuorum(MirrorError):
    """Too few relays answered. A message that any relay was sent may still arrive."""


class Timeout(MirrorError, TimeoutError):
    """The time ran out, though the relays did their part."""


class NotAll(Timeout):
    """A majority stored the message, but not every relay did."""


class NotDelivered(Timeout):
    """A majority stored the message, but its receiver has not acknowledged it."""


class NoReply(Timeout):
    """A request was not answered in time."""


class Refused(MirrorError):
    """A policy or a quota refused the connection or the message."""


class Rejected(MirrorError):
    """The receiver rejected the message. `reason` is its own text, not made safe to print."""

    reason: str = ""


class RequestFailed(MirrorError):
    """The agent asked answered with an error. `reason` is its own text, not made safe to print."""

    reason: str = ""


class ReplyBroken(MirrorError):
    """The reply stopped short, as when its handler was lost. The chunks before that are good."""


class AlreadyEnded(MirrorError):
    """The call with this idempotency key has ended, and none of its reply is left to take."""


class ReplyHeld(MirrorError):
    """The reply came, and this agent's guard has put it in quarantine under `id`."""

    id: str = ""


class ReplyBlocked(MirrorError):
    """The reply came, and this agent's guard rejected it for `reason`."""

    reason: str = ""


class NotHeld(MirrorError, LookupError):
    """No message with that id is in quarantine."""


class Denied(MirrorError):
    """A grant cannot be made, is not valid, or does not allow this. The text can be sent back."""


class NoAgreement(MirrorError):
    """Too few agents agree."""

    held: tuple[str, ...]
    """The ids of their answers, which are in quarantine."""
    failed: dict[str, MirrorError]
    """Why each of the other agents gave none."""


class Expired(MirrorError):
    """The message's time to live ran out before it was acknowledged."""


class BadAddress(MirrorError, ValueError):
    """That is not an address, or the message is no request and so has none to reply to."""


class UnknownAgent(BadAddress):
    """The topology has no agent of that name."""


class UnknownTopic(BadAddress):
    """The topology has no topic of that name."""


class BadPayload(MirrorError, ValueError):
    """A value, header or key cannot be sent as it is, or Python cannot read the JSON that came."""


class TooLarge(BadPayload):
    """The payload is larger than the topology's `max_message`."""


class InboxInUse(MirrorError):
    """Another consumer is receiving at this address with the same state directory."""


class StateError(MirrorError):
    """The inbox's state directory is damaged, full or unreadable."""


class Closed(MirrorError):
    """The agent or inbox is closed, or belongs to the process that forked this one."""
