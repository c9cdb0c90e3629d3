"""The base classes of the asyncio and blocking interfaces, with the methods that never wait."""

import asyncio
import sys
import weakref
from collections.abc import Iterable
from datetime import datetime, timezone
from typing import Generic, TypeVar

from . import _native, _process
from ._errors import Closed
from ._grants import Grant, wrap_grant
from ._message import Message
from ._quarantine import Quarantine
from ._records import Card, Dissent, Names, Notice, RelayStatus
from ._serving import own_attempt, skip_own_drain


class AgentBase:
    def __init__(self, native: _native.Agent) -> None:
        self._native = native
        self._name = native.name

    @property
    def name(self) -> str:
        return self._name

    @property
    def quarantine(self) -> Quarantine:
        """The messages that this agent holds."""
        return Quarantine(self._native.quarantine())

    def grant(
        self,
        to: str,
        scopes: Names,
        *,
        ttl: float = 600,
        steps: int = 10,
        depth: int = 0,
        under: Grant | None = None,
    ) -> Grant:
        """Grants the agent `to` those of `scopes` that this one holds and that `to` may hold.

        It lasts `ttl` seconds and `steps` uses, and can be passed on `depth` times. With `under` it
        is part of a grant that this agent was given. It raises `Denied` if no scope is left.
        Nothing is sent: `attach` the grant to a message.
        """
        asked = [scopes] if isinstance(scopes, str) else list(scopes)
        parent = None if under is None else under._native
        return wrap_grant(self._native.grant(to, asked, ttl, steps, depth, parent))

    def grant_in(self, message: Message) -> Grant:
        """The grant that came with a message, or `Denied`. It authorizes nothing by itself."""
        return wrap_grant(self._native.grant_in(message._native))

    def read_grant(self, token: str) -> Grant:
        """The grant that `str(grant)` stands for, or `Denied`."""
        return wrap_grant(self._native.read_grant(token))

    def relays(self) -> list[RelayStatus]:
        """How the link to each relay stands, in the topology's order."""
        return [RelayStatus(*status) for status in self._native.relays()]

    def revision(self) -> int | None:
        """The revision of the topology in force, if that has ever been signed."""
        return self._native.revision()

    def metrics_address(self) -> tuple[str, int] | None:
        """The IP address and the port where it serves metrics, if it was asked to."""
        return self._native.metrics_address()

    def card(self, agent: str) -> Card | None:
        """The card that the topology in force has for an agent, even if it has expired."""
        if (card := self._native.card(agent)) is None:
            return None
        version, artifact, capabilities, expiry = card
        expires = None if expiry is None else datetime.fromtimestamp(expiry, timezone.utc)
        return Card(version, artifact, frozenset(capabilities), expires)

    def _close(self) -> _native.Call[None]:
        """In a `finally` or an `except`, it is an exception that has dropped the last calls."""
        skip_own_drain()
        if sys.exc_info()[1] is not None:
            self._native.keep_keyed_calls()
        return self._native.close()

    def _close_after(self, raised: BaseException | None) -> _native.Call[None]:
        """Closes the agent at the end of a `with` block, and hides no exception that ended it."""
        skip_own_drain()
        if raised is None:
            return self._native.close()
        self._native.keep_keyed_calls()
        if isinstance(raised, SystemExit) and raised.code in (None, 0):
            return self._native.close()
        return self._native.abort(isinstance(raised, KeyboardInterrupt | asyncio.CancelledError))

    def __repr__(self) -> str:
        return f"<Agent {self._name}>"


class InboxBase:
    def __init__(self, native: _native.Inbox, address: str, auto_ack: bool) -> None:
        self._native = native
        self._address = address
        self._auto_ack = auto_ack

    @property
    def address(self) -> str:
        return self._address

    def notices(self) -> list[Notice]:
        """What has gone wrong since the last call. Notices are also logged, as warnings."""
        return [Notice(*notice) for notice in self._native.notices()]

    def dissent(self) -> list[Dissent]:
        """Every relay that has contradicted a majority since the inbox was opened."""
        return [Dissent(relay, n, tuple(senders)) for relay, n, senders in self._native.dissent()]

    def _close(self) -> _native.Call[None]:
        skip_own_drain()
        return self._native.close()

    def __repr__(self) -> str:
        return f"<Inbox {self._address}>"


AnyInbox = TypeVar("AnyInbox", bound=InboxBase)


class LoopBase(Generic[AnyInbox]):
    """It must be the native loop's only owner, which learns of an exception as it is dropped."""

    __slots__ = ("__weakref__", "_inbox", "_native")

    def __init__(self, inbox: AnyInbox) -> None:
        if inbox._auto_ack:
            _process.close_on_sigterm()
        self._inbox = inbox
        self._native = inbox._native.iterate() if inbox._auto_ack else None
        own_attempt.set(weakref.proxy(self))

    def skip_drain(self) -> None:
        if self._native is not None:
            self._native.skip_drain()

    def _next(self) -> _native.Call[_native.Message]:
        return self._inbox._native.recv(None) if self._native is None else self._native.next()

    def _enter_again(self) -> None:
        """An iterator that was kept begins another loop, so its last one was left early."""
        if self._native is not None:
            self._native.leave()


class StreamBase:
    __slots__ = ("_native", "_taken")

    def __init__(self, native: _native.Stream) -> None:
        self._native = native
        self._taken = 0

    def _for_a_loop(self) -> _native.Stream:
        """Another loop must not take what is left of a reply that was cut short for all of it."""
        if self._native.was_given_up():
            raise Closed("this stream was given up: it was closed, or a loop over it was left")
        return self._native


def distinct_addresses(addresses: Iterable[str]) -> list[str]:
    if isinstance(addresses, str):
        raise TypeError("send_each takes a list of addresses, and send takes one")
    return list(dict.fromkeys(addresses))


def inbox_address(agent: str, inbox: str | None) -> str:
    return agent if inbox is None else f"{agent}/{inbox}"
